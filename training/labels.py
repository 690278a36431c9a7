"""Deeper labels than the consensus: what a lenient network adds to it, kept only where connected and walled."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from repair.gaps.assembly import apply_links
from repair.gaps.classifier import load_classifier
from repair.gaps.pieces import Pieces
from repair.gaps.proposal import find_root, propose_links
from repair.imaging.chest import Chest
from repair.imaging.morphology import dilated
from repair.imaging.volume import Volume, voxel_indices
from repair.imaging.voxels import Voxels
from repair.segment.hardware import choose_hardware
from repair.segment.model import Model
from repair.segment.resample import interpolation_matrix, resample
from repair.train.mistakes import Segmenter
from repair.tree.centerlines import Centerlines, trace_centerlines, worth_keeping
from training.model_folder import SPACING_MM, WINDOW_HU
from training.walls import AROUND_MM, centred, parenchyma_contrast, tangents, tangled, wall_contrast

FAINTEST_WALL_HU, PLAIN_WALL_HU = 45, 200
_LUMEN_HU = -800


@dataclass(frozen=True)
class Subject:
    """A scan on the network's grid. `lumen` runs from 0 to 255, and `doubtful` is neither airway nor background.

    `centres` lists, for each kind of patch, the indices that it may be centred on.
    """

    ct: Volume
    lumen: np.ndarray
    doubtful: np.ndarray
    lines: Centerlines
    centres: dict[str, np.ndarray]
    slice_mm: float

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"hu": self.ct.array, "affine": self.ct.affine, "slice_mm": self.slice_mm}
        arrays |= {"lumen": self.lumen, "doubtful": self.doubtful, **asdict(self.lines), **self.centres}
        np.savez(path, **arrays)


def load_subject(path: Path) -> Subject:
    with np.load(path) as file:
        saved = dict(file)
    ct, slice_mm = Volume(saved.pop("hu"), saved.pop("affine")), float(saved.pop("slice_mm"))
    lines = Centerlines(*(saved.pop(field.name) for field in fields(Centerlines)))
    return Subject(ct, saved.pop("lumen"), saved.pop("doubtful"), lines, saved, slice_mm)


def label(scan: Volume, chest: Chest, consensus: Volume, model: Model, lenience: float) -> Subject:
    shape = np.rint(scan.shape * scan.spacing / SPACING_MM).astype(int)
    hu = _resized(scan.array.clip(*WINDOW_HU), shape, 3).clip(*WINDOW_HU).round().astype(np.int16)
    ct = scan.rescaled(hu, np.divide(scan.shape, shape))
    lumen = _resized(consensus.array, shape, 1)
    agreed = lumen > 0.45
    seen = Segmenter(model, choose_hardware()).predict(ct, chest.region, lenience).mask

    pieces = Pieces(ct.with_array(seen.array | agreed))
    root = find_root(pieces, chest)
    tree = Voxels.of(apply_links(pieces, root, propose_links(ct, pieces, chest, root, load_classifier()))[0])
    faintest = max(FAINTEST_WALL_HU, float(np.percentile(parenchyma_contrast(ct, chest), 95)))
    lines = trace_centerlines(tree)
    near_agreed = dilated(agreed, 2)
    evidence = _evidence(ct, lines, faintest)
    # A lenient mask is ragged. Each new branch must earn its place, and earns nothing while it hugs the consensus.
    forking = np.append(lines.degrees, 0)[lines.parents] > 2
    gains = np.where(ct.with_array(near_agreed).at(lines.anchors), np.minimum(evidence, 0), evidence) - 2.5 * forking
    axis = KDTree(trace_centerlines(Voxels.of(consensus)).points).query(lines.points)[0]
    on_consensus = axis < np.maximum(1.0, 0.5 * lines.radii)
    kept = worth_keeping(lines, np.where(on_consensus, 1, gains))
    knots = lines.points[kept][tangled(lines.points[kept], lines.steps_mm[kept])]
    leaking = (KDTree(knots).query(lines.points)[0] < AROUND_MM) | bulging(lines)
    evidence[leaking], gains[leaking] = -1, -3
    kept = worth_keeping(lines, np.where(on_consensus, 1, gains))

    # The consensus keeps its own outline, so that rounds of self-training cannot fatten the tree.
    owner = KDTree(lines.points).query(tree.points)[1]
    own = tuple(tree.indices[kept[owner]].T)
    plain = _evidence(ct, lines, PLAIN_WALL_HU)[owner[kept[owner]]] > 0
    lumen[own] = np.maximum(lumen[own], plain & ~near_agreed[own] & (hu[own] < _LUMEN_HU))

    # What is left out is not proven background: pruned twigs, walled fragments, and the way on from each tip.
    loose = trace_centerlines(
        pieces.voxels.subset((tree.find(pieces.voxels.indices) < 0) & ~pieces.specks[pieces.labels])
    )
    likely = (np.bincount(loose.pieces, _evidence(ct, loose, faintest)) > 2)[loose.pieces] & chest.lungs.at(
        loose.points
    )
    pruned = lines.points[~kept & (evidence > -0.5)]
    pruned, lines = pruned[KDTree(lines.points[kept | leaking]).query(pruned)[0] > 3.5], lines.subset(kept)
    lines = centred(ct, lines)
    tips = np.flatnonzero(lines.degrees == 1)
    onwards = lines.points[tips] + np.arange(1, 5)[:, None, None] * tangents(lines)[tips]
    unsure = ct.nearest_index(np.concatenate([pruned, loose.points[likely], *onwards]))
    doubtful = np.zeros(shape, bool)
    doubtful[tuple(unsure.T)] = True
    doubtful = dilated(doubtful, 2)

    air = voxel_indices((hu < -500) & ~near_agreed)
    in_trachea, in_lung = (_beside(mask).at(ct.to_ras(air)) for mask in (chest.trachea, chest.lungs))
    doubtful[tuple(air[in_trachea].T)] = True  # the consensus may stop short of the larynx
    other_air = air[~in_lung & ~in_trachea]
    rng = np.random.default_rng(0)
    wrong = seen.array & ~doubtful & ~dilated(lumen > 0, 2)
    wrong[own] = False
    centres = {
        "centreline": ct.to_index(lines.points),
        "trunk": voxel_indices(agreed),
        # Gas near the lungs (oesophagus, stomach, under the skin) is scarce beside room air, and matters more.
        "other air": np.concatenate(
            [rng.choice(other_air[chest.region.at(ct.to_ras(other_air))], 6000), rng.choice(other_air, 2000)]
        ),
        "lung": rng.choice(air[in_lung], 50_000),
        "mistake": _in_small_pockets(voxel_indices(wrong), hu),
    }
    return Subject(ct, (lumen * 255).round().astype(np.uint8), doubtful, lines, centres, float(scan.spacing[0]))


def bulging(lines: Centerlines) -> np.ndarray:
    """Where a twig widens again. On thick slices, lung between vessels has walls enough to pass for its lumen."""
    narrowest, parents = lines.radii.tolist(), lines.parents.tolist()
    for child in lines.children.tolist():
        narrowest[child] = min(narrowest[child], narrowest[parents[child]])
    return (lines.radii > 1.35) & (np.array(narrowest) < 0.9)


def _evidence(ct: Volume, lines: Centerlines, faintest: float) -> np.ndarray:
    return np.clip(wall_contrast(ct, lines.points, tangents(lines), lines.radii) / faintest - 1, -1, 1)


def _resized(array: np.ndarray, shape: np.ndarray, order: int) -> np.ndarray:
    matrices = [interpolation_matrix(old, new, order) for old, new in zip(array.shape, shape, strict=True)]
    return resample(torch.from_numpy(array.astype(np.float32)), matrices).numpy()


def _beside(mask: Volume) -> Volume:
    return mask.with_array(dilated(mask.array, 1))


def _in_small_pockets(indices: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """Within a patch a stomach looks like a wide trachea. To mark the first is harmless, to lose the second is not."""
    around = (indices[:, None] + np.vstack([6 * np.eye(3, dtype=int), -6 * np.eye(3, dtype=int)])).clip(
        0, np.subtract(hu.shape, 1)
    )
    return indices[(hu[tuple(around.T)] < -940).sum(axis=0) < 2]
