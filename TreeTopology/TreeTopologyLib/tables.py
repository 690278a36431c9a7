"""The results as tables, in the scene and as CSV files."""

from collections.abc import Sequence
from pathlib import Path

import slicer
import vtk

from repair.results import Analysis
from repair.tables import rows_of, write_csv
from repair.tree.measures import Branch
from TreeTopologyLib.subject import Subject


def tablesOf(analysis: Analysis) -> dict[str, list[Sequence]]:
    """Each has its titles as its first row."""
    bars = [
        (kind, *bar, *place)
        for kind, barcode in analysis.barcodes.items()
        for bar, place in zip(barcode.bars.tolist(), barcode.places.tolist(), strict=True)
    ]
    placement = analysis.placement
    clusters = zip(placement.cluster_sizes, placement.distances, strict=False) if placement else ()
    ranks = [(key, *rank.values()) for key, rank in placement.percentiles.items()] if placement else []
    return {
        "percentiles": [("measure", "percentile", "subjects"), *ranks],
        "branches": rows_of(Branch, analysis.branches),
        "metrics": [("measure", "value"), *analysis.metrics.items()],
        "barcodes": [("barcode", "birth_mm", "death_mm", "r_mm", "a_mm", "s_mm"), *bars],
        "placement": [
            ("cluster", "subjects", "distance_mm"),
            *((number, *row) for number, row in enumerate(clusters, 1)),
        ],
    }


def publish(subject: Subject) -> None:
    assert subject.analysis
    for name, rows in tablesOf(subject.analysis).items():
        node = subject.node.GetNodeReference(f"RepAirTable{name}")
        if node is None:
            node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode", f"{subject.name} {name}")
            subject.node.SetNodeReferenceID(f"RepAirTable{name}", node.GetID())
        table = vtk.vtkTable()
        for title, *values in zip(*rows, strict=True):
            words = any(isinstance(value, str) for value in values)
            column = vtk.vtkStringArray() if words else vtk.vtkDoubleArray()
            column.SetName(title)
            for value in values:
                column.InsertNextValue(float("nan") if value is None else value)
            table.AddColumn(column)
        node.SetAndObserveTable(table)
        node.SetUseColumnTitleAsColumnHeader(True)
        node.SetLocked(True)


def writeTables(analysis: Analysis, folder: Path) -> None:
    for name, rows in tablesOf(analysis).items():
        write_csv(rows, folder / f"{name}.csv")
