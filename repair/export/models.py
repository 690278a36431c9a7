"""The surface and the centreline as model files. They are in LPS, which Slicer and most DICOM tools assume."""

import json
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from repair.imaging.curves import unit
from repair.imaging.surface import Surface
from repair.imaging.volume import LPS
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import COLOURS, LABELS, rgb

_MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
_POINTS_PER_CONTROL = 3


def write_stl(surface: Surface, path: Path) -> None:
    corners = (surface.points @ LPS)[surface.triangles]
    facets = np.zeros(len(corners), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
    facets["normal"] = unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    facets["corners"] = corners
    path.write_bytes(b"RepAir airways. SPACE=LPS".ljust(80) + len(facets).to_bytes(4, "little") + facets.tobytes())


def write_vtp(tree: AirwayTree, labels: Sequence[str], path: Path) -> None:
    """One line a branch. `Label` has the values of segments.seg.nrrd, and `Branch` the ids of branches.csv."""
    lines = [tree.path(branch) for branch in range(len(labels))]
    arrays = {
        "Points": {"Points": tree.points @ LPS},
        "PointData": {"Radius": tree.radii},
        "CellData": {"Label": np.array([LABELS.index(label) + 1 for label in labels]), "Branch": np.arange(len(lines))},
        "Lines": {"connectivity": np.concatenate(lines), "offsets": np.cumsum([len(line) for line in lines])},
    }
    root = ElementTree.Element("VTKFile", type="PolyData", version="0.1")
    counts = {"NumberOfPoints": str(len(tree.points)), "NumberOfLines": str(len(lines))}
    data = ElementTree.SubElement(root, "PolyData")
    space = {"type": "String", "Name": "SPACE", "NumberOfTuples": "1", "format": "ascii"}
    ElementTree.SubElement(ElementTree.SubElement(data, "FieldData"), "Array", space).text = " ".join(
        map(str, b"LPS\0")
    )
    piece = ElementTree.SubElement(data, "Piece", counts)
    for section, named in arrays.items():
        parent = ElementTree.SubElement(piece, section)
        for name, values in named.items():
            kind, width = "Float64" if values.dtype.kind == "f" else "Int64", str(values[0].size)
            entry = ElementTree.SubElement(parent, "DataArray", Name=name, type=kind, NumberOfComponents=width)
            entry.set("format", "ascii")
            entry.text = " ".join(map(str, values.ravel().tolist()))
    ElementTree.ElementTree(root).write(path)


def write_markups(tree: AirwayTree, labels: Sequence[str], path: Path) -> None:
    """One locked curve a branch, named by its label and its id."""
    curves = []
    for branch, label in enumerate(labels):
        line = tree.path(branch)
        points = tree.points[np.append(line[:-1:_POINTS_PER_CONTROL], line[-1])] @ LPS
        colour = list(rgb(COLOURS[label]))
        curves.append(
            {
                "type": "Curve",
                "name": f"{label} {branch}",
                "coordinateSystem": "LPS",
                "coordinateUnits": "mm",
                "locked": True,
                "controlPoints": [{"position": point} for point in points.tolist()],
                "display": {"selectedColor": colour, "glyphScale": 0.5, "propertiesLabelVisibility": False},
            }
        )
    path.write_text(json.dumps({"@schema": _MARKUPS_SCHEMA, "markups": curves}), encoding="utf-8")
