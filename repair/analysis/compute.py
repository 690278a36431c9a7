"""From a case's final mask to its labelled tree, measurements and barcodes."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from repair.atlas.atlas import Atlas
from repair.atlas.placing import place
from repair.case import Case
from repair.gaps.assembly import Assembler
from repair.imaging.lungs import Boundary
from repair.imaging.volume import LPS
from repair.imaging.voxels import Voxels
from repair.results import Analysis
from repair.topology.barcodes import CAVITY_ERROR_MM, cavity_barcode, directional_barcode, proximity_barcode
from repair.topology.bars import Barcode
from repair.tree.airway_tree import AirwayTree
from repair.tree.labels import Labelling
from repair.tree.measures import measure_branches, tree_metrics
from repair.tree.skeleton import trace_tree, without_spurs
from repair.treespace.encoding import encode

_NOTABLE_SHARE = 0.02
CAVITY_ERRORS_MM = {"approximate": CAVITY_ERROR_MM, "exact": 0.0, "none": None}


@dataclass(frozen=True)
class Traced:
    """The final mask, its centreline, and each voxel's point of that."""

    voxels: Voxels
    tree: AirwayTree
    owners: np.ndarray
    cavity: Future[Barcode]
    cavity_error_mm: float | None


@contextmanager
def trace(voxels: Voxels, boundary: Boundary | None, cavity: str) -> Iterator[Traced]:
    """The cavity barcode is the slowest part, so it runs beside all that is done inside this."""
    error_mm = CAVITY_ERRORS_MM[cavity] if boundary else None
    upright = voxels.oriented(LPS)  # so that the file's axis order cannot change the result

    def void() -> Barcode:
        if boundary is None or error_mm is None:
            return Barcode(np.zeros((0, 2)), np.zeros((0, 3)))
        return cavity_barcode(np.concatenate([upright.points[upright.exposed()], boundary.points]), error_mm)

    with ThreadPoolExecutor(1) as background:
        voids = background.submit(void)
        tree, owners = trace_tree(upright)
        yield Traced(voxels, tree, owners[upright.find_points(voxels.points)], voids, error_mm)


def analyse(case: Case, assembler: Assembler, traced: Traced, labelling: Labelling, atlas: Atlas | None) -> Analysis:
    tree, measures = traced.tree, case.ct_measures
    branches = measure_branches(tree, labelling, measures.sections if measures else np.zeros((0, 5)))
    barcodes = {"upwards": directional_barcode(tree), "proximity": proximity_barcode(tree)}
    metrics = {
        **tree_metrics(tree, _before_repair(traced, assembler), branches),
        "lumen_volume_ml": round(len(traced.voxels) * traced.voxels.grid.voxel_mm3 / 1000, 3),
        "lung_volume_ml": round(measures.lung_volume_ml, 1) if measures else None,
        "emphysema_share": round(measures.emphysema_share, 5) if measures else None,
        "upwards_complexity": len(barcodes["upwards"].finite),
        "branch_proximity_mm": round(barcodes["proximity"].total_mm, 6),
    }
    encoding = encode(tree, labelling)
    placement = place(encoding, atlas, metrics) if atlas else None
    barcodes["cavity"] = traced.cavity.result()
    warnings = list(labelling.warnings)
    left_out = 1 - len(traced.voxels) / len(assembler.pieces.voxels)
    if not case.searched_for_gaps and left_out > _NOTABLE_SHARE:
        warnings.append(
            f"{left_out:.0%} of the mask is not joined to the tree, and is left out. Repair it with its CT first."
        )
    if case.boundary is None:
        warnings.append("With neither a CT nor lobes there is no lung surface, so the cavity barcode is empty.")
    surface = case.boundary.kind if case.boundary and traced.cavity_error_mm is not None else None
    return Analysis(
        tree, labelling, branches, metrics, barcodes, surface, traced.cavity_error_mm, encoding, warnings, placement
    )


def _before_repair(traced: Traced, assembler: Assembler) -> AirwayTree:
    """The part of the centreline that runs through the trachea's own piece of the mask."""
    tree, pieces = traced.tree, assembler.pieces
    native = pieces.of(pieces.voxels.find(traced.voxels.indices)) == assembler.root_piece
    shares = np.bincount(traced.owners, 2.0 * native - 1, len(tree.points))
    kept = shares > 0
    if not kept.any():
        return tree.subset(np.arange(len(kept)) == 0)
    # The piece may begin below the top of the trachea, and on thick slices some of its points own no voxel.
    top = int(kept.argmax())
    for point in range(len(kept) - 1, top, -1):
        kept[tree.parents[point]] |= kept[point]
    parents = np.where(kept, tree.parents, -2)
    parents[:top], parents[top] = -2, -1
    return without_spurs(AirwayTree.ordered(tree.points, parents, tree.radii))
