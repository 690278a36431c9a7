"""An analysis, and its files in a case. It needs only what Slicer bundles."""

import csv
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from repair.atlas.placement import Placement
from repair.imaging.files import write_volume
from repair.imaging.volume import Volume
from repair.tables import rows_of, write_csv
from repair.terminology import of_bronchus
from repair.topology.bars import Barcode, complexity_map
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import COLOURS, LABELS, rgb
from repair.tree.labels import Labelling
from repair.tree.measures import Branch
from repair.treespace.tree import Tree


@dataclass(frozen=True, eq=False)
class Analysis:
    """`cavity_surface` is "lobes", "lungs" or `None`; `encoding` is the tree in tree space, if it has two leaves."""

    tree: AirwayTree
    labelling: Labelling
    branches: list[Branch]
    metrics: dict[str, float | None]
    barcodes: dict[str, Barcode]
    cavity_surface: str | None
    cavity_error_mm: float | None
    encoding: Tree | None
    warnings: list[str]
    placement: Placement | None = None

    @cached_property
    def complexity(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return complexity_map(self.tree)

    def about_cavity(self) -> str:
        if self.cavity_surface is None:
            return "There is no cavity barcode: it was turned off, or there was no CT or lobe map to give it a surface."
        error = f"to within {self.cavity_error_mm} mm" if self.cavity_error_mm else "exactly"
        return f"From the surfaces of the airways and the {self.cavity_surface}, {error}."


@dataclass(frozen=True, eq=False)
class Summary:
    """What a study of many cases needs of an analysis. It is read from `SUMMARY_FILES` alone."""

    metrics: dict[str, float | None]
    bars: dict[str, np.ndarray]
    cavity_surface: str | None
    encoding: Tree | None
    missing: list[str]
    warnings: list[str]


SUMMARY_FILES = ("metrics.json", "barcodes.json", "analysis.json")


def write_analysis(analysis: Analysis, folder: Path) -> None:
    tree, labelling = analysis.tree, analysis.labelling
    azimuths, elevations, counts = analysis.complexity
    documents: dict[str, Any] = {
        "centerline.json": {
            "points": tree.points.tolist(),
            "parents": tree.parents.tolist(),
            "radius_mm": tree.radii.tolist(),
            "labels": [labelling.labels[branch] for branch in tree.branch_of],
            "branches": tree.branch_of.tolist(),
        },
        "barcodes.json": {
            name: [[birth, death if death < np.inf else None] for birth, death in barcode.bars.tolist()]
            for name, barcode in analysis.barcodes.items()
        },
        "placement.json": analysis.placement and analysis.placement.to_json(),
        "analysis.json": {
            "bronchi": {
                name: {"branch": branch, "confidence": round(labelling.confidences[name], 3)}
                for name, branch in labelling.bronchi.items()
            },
            "missing": labelling.missing,
            "carina": labelling.carina,
            "cavity_surface": analysis.cavity_surface,
            "cavity_error_mm": analysis.cavity_error_mm,
            "bar_places": {name: barcode.places.round(2).tolist() for name, barcode in analysis.barcodes.items()},
            "bar_ends": {
                name: barcode.ends.tolist() for name, barcode in analysis.barcodes.items() if barcode.ends is not None
            },
            "complexity": {
                "azimuth_deg": azimuths.tolist(),
                "elevation_deg": elevations.tolist(),
                "counts": counts.tolist(),
            },
            "encoding": analysis.encoding and analysis.encoding.to_records(),
            "warnings": analysis.warnings,
        },
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document, allow_nan=False, separators=(",", ":")), encoding="utf-8")
    (folder / "metrics.json").write_text(
        json.dumps(analysis.metrics, allow_nan=False, indent=2) + "\n", encoding="utf-8"
    )
    write_csv(rows_of(Branch, analysis.branches), folder / "branches.csv")


def parse_summary(files: Mapping[str, bytes]) -> Summary:
    return _summary(files, json.loads(files["analysis.json"]))


def _summary(files: Mapping[str, bytes], rest: Mapping[str, Any]) -> Summary:
    bars = {
        name: np.nan_to_num(np.array(own, float).reshape(-1, 2), nan=np.inf)
        for name, own in json.loads(files["barcodes.json"]).items()
    }
    encoding = rest["encoding"] and Tree.from_records(rest["encoding"])
    metrics = json.loads(files["metrics.json"])
    return Summary(metrics, bars, rest["cavity_surface"], encoding, rest["missing"], rest["warnings"])


def parse_analysis(files: Mapping[str, bytes]) -> Analysis:
    """From the contents of the files that `write_analysis` makes."""
    line, rest, placed = (json.loads(files[f"{name}.json"]) for name in ("centerline", "analysis", "placement"))
    summary = _summary(files, rest)
    tree = AirwayTree(np.array(line["points"]), np.array(line["parents"]), np.array(line["radius_mm"]))
    labelling = Labelling(
        [line["labels"][start] for start in tree.starts],
        bronchi={name: found["branch"] for name, found in rest["bronchi"].items()},
        confidences={name: found["confidence"] for name, found in rest["bronchi"].items()},
        carina=rest["carina"],
        warnings=[],
    )
    branches = [Branch(*map(_cell, row)) for row in csv.reader(files["branches.csv"].decode().splitlines()[1:])]
    barcodes = {
        name: Barcode(
            bars,
            np.array(rest["bar_places"][name]).reshape(-1, 3),
            np.array(rest["bar_ends"][name], int).reshape(-1, 2) if name in rest["bar_ends"] else None,
        )
        for name, bars in summary.bars.items()
    }
    return Analysis(
        tree,
        labelling,
        branches,
        summary.metrics,
        barcodes,
        summary.cavity_surface,
        rest["cavity_error_mm"],
        summary.encoding,
        summary.warnings,
        placed and Placement.from_json(placed),
    )


def _cell(text: str) -> Any:
    if not text or text[0].isalpha():
        return text or None
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def write_segments(grid: Volume, indices: np.ndarray, labels: np.ndarray, path: Path) -> None:
    """`labels` gives each voxel's position in `LABELS`; its value in the file is one more, in every case."""
    array = np.zeros(grid.shape, np.uint8)
    array[tuple(indices.T)] = labels + 1
    header = {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for number, label in enumerate(np.unique(labels).tolist()):
        name, own = LABELS[label], indices[labels == label, ::-1]
        entries = {
            "ID": name,
            "Name": name,
            "Color": " ".join(f"{share:.4f}" for share in rgb(COLOURS[name])),
            "NameAutoGenerated": 0,
            "ColorAutoGenerated": 0,
            "Layer": 0,
            "LabelValue": label + 1,
            "Extent": " ".join(map(str, np.column_stack([own.min(axis=0), own.max(axis=0)]).ravel())),
            "Tags": f"TerminologyEntry:{of_bronchus(name)}|",
        }
        header |= {f"Segment{number}_{key}": str(value) for key, value in entries.items()}
    write_volume(grid.with_array(array), path, header)
