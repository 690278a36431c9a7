"""Writing all of a case's exports, or none."""

from pathlib import Path

from repair import pipeline
from repair.case import is_case, is_reviewed, read_case, update
from repair.errors import InputError
from repair.export.models import write_markups, write_stl, write_vtp
from repair.imaging.surface import surface_of
from repair.imaging.voxels import Voxels

DICOM_SEG = "airways.dcm"


def export(
    case: str | Path, output: str | Path, dicom: str | Path | None = None, series: int | None = None
) -> list[str]:
    """The names of the files written to `output`. With `dicom`, the scan's own series, one is a DICOM SEG."""
    case, output = Path(case), Path(output)
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file; the exports need a folder")
    if dicom and any(map(is_case, (output, *output.absolute().parents))):
        raise InputError("a DICOM SEG names the patient, which a case must not: export to a folder outside any case")
    found = read_case(case)
    if found.analysis is None:  # a decision has been made since
        found = pipeline.analyze(case)
    assert found.analysis
    tree, labels = found.analysis.tree, found.analysis.labelling.labels
    with update(output) as staging:
        if dicom:
            from repair.export.dicom_seg import write_dicom_seg

            write_dicom_seg(found.airways, is_reviewed(case), Path(dicom), series, staging / DICOM_SEG)
        write_stl(surface_of(Voxels.of(found.airways)), staging / "airways.stl")
        write_vtp(tree, labels, staging / "centerline.vtp")
        write_markups(tree, labels, staging / "centerline.mrk.json")
        return sorted(path.name for path in staging.iterdir())
