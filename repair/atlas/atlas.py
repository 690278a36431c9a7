"""An atlas and its file. It holds shapes and counts, and nothing that names a subject."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from repair.errors import InputError
from repair.replacing import replacing
from repair.treespace.encoding import LANDMARKS, LEAVES
from repair.treespace.tree import Packed, Tree

FORMAT, FILE = 1, "atlas.npz"
STARTER = Path(__file__).parents[1] / "assets" / "starter-atlas.npz"
MAX_BYTES = 2**30
NAMES = tuple(sorted(LEAVES))  # bit i of a mask
_ARRAYS = ("clusters", "centroid_distances", "embedding", "anchors", "projection")


@dataclass(frozen=True, eq=False)
class Atlas:
    """`members` are registered to `mean`. `clusters`, `centroid_distances` and `embedding` have a row for each.

    A tree's place in the embedding is `projection @ (1, its squared distances to the members in anchors)`.
    `about` holds `name`, `note`, `outlier_distance`, and the figures of how the atlas was built. It may hold
    `measures`: the cohort's values of each, sorted, so that nothing ties one to another or to a tree.
    """

    mean: Tree
    centroids: list[Tree]
    members: Packed
    clusters: np.ndarray
    centroid_distances: np.ndarray
    embedding: np.ndarray
    anchors: np.ndarray
    projection: np.ndarray
    about: dict[str, Any]

    def member(self, index: int) -> Tree:
        rows = slice(*self.members.starts[index : index + 2])
        return Tree.from_masks(NAMES, self.members.masks[rows], self.members.vectors[rows])


def write_atlas(atlas: Atlas, path: Path) -> None:
    trees = {"mean": atlas.mean.to_records(), "centroids": [centroid.to_records() for centroid in atlas.centroids]}
    arrays = {name: getattr(atlas, name) for name in _ARRAYS}
    arrays |= {"starts": atlas.members.starts, "masks": atlas.members.masks, "vectors": atlas.members.vectors}
    arrays["description"] = np.frombuffer(
        json.dumps({"format": FORMAT, **trees, "about": atlas.about}).encode(), np.uint8
    )
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        np.savez_compressed(file, **arrays)


def atlas_file(path: Path) -> Path:
    return path / FILE if path.is_dir() else path


def read_atlas(path: Path) -> Atlas:
    """From its file, or from the folder that `repair cohort` wrote."""
    if not (path := atlas_file(path)).is_file():
        raise InputError(f"the atlas {path} does not exist")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"the atlas {path} unpacks to over {MAX_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as arrays:
            description = json.loads(arrays["description"].tobytes())
            if description["format"] != FORMAT:
                raise InputError(f"{path} has atlas format {description['format']!r}, but this RepAir reads {FORMAT}")
            vectors = arrays["vectors"].astype(float)
            members = Packed(
                arrays["starts"].astype(np.int64), arrays["masks"].astype(np.int64), vectors, (vectors**2).sum(axis=1)
            )
            mean, *centroids = map(Tree.from_records, [description["mean"], *description["centroids"]])
            atlas = Atlas(
                mean, centroids, members, about=description["about"], **{name: arrays[name] for name in _ARRAYS}
            )
        _check(atlas)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a RepAir atlas, or is damaged ({error})") from error
    return atlas


def _check(atlas: Atlas) -> None:
    """The compiled code trusts its arrays, so a file must not be able to send it past their ends."""
    starts, masks, vectors, _ = atlas.members
    count, sizes = len(starts) - 1, np.diff(starts)
    sound = (
        starts[0] == 0
        and starts[-1] == len(masks)
        and ((sizes > 0) & (sizes < 2 * len(NAMES))).all()
        and masks.ndim == 1
        and vectors.shape == (len(masks), 3 * LANDMARKS)
        and np.isfinite(vectors).all()
        and all(
            tree.leaves == NAMES and tree.vectors.shape[1] == 3 * LANDMARKS for tree in (atlas.mean, *atlas.centroids)
        )
        and atlas.clusters.shape == atlas.centroid_distances.shape == (count,)
        and atlas.embedding.shape == (count, 2)
        and np.array_equal(np.unique(atlas.clusters), np.arange(len(atlas.centroids)))
        and 0 <= atlas.anchors.min() <= atlas.anchors.max() < count
        and atlas.projection.shape == (2, len(atlas.anchors) + 1)
        and all(isinstance(atlas.about[key], str) for key in ("name", "note"))
        and atlas.about["outlier_distance"] >= 0
        and all(len(own) and np.isfinite(own).all() for own in dict(atlas.about.get("measures", {})).values())
    )
    if not sound:
        raise ValueError("its parts do not fit together")
