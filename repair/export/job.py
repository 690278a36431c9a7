"""Writing all of a case's exports, or none."""

from importlib.util import find_spec
from pathlib import Path

from repair.case import finish_update, is_case, is_reviewed, read_analysis, read_description, update
from repair.errors import InputError
from repair.export.models import write_markups, write_stl, write_vtp
from repair.imaging.files import read_mask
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
    finish_update(case)
    read_description(case)  # refuses what is no case
    analysis = read_analysis(case)
    if analysis is None:  # a decision has been made since
        from repair import pipeline

        analysis = pipeline.analyze(case).analysis
    assert analysis
    tree, labels, airways = analysis.tree, analysis.labelling.labels, Voxels.of(read_mask(case / "airways.nii.gz"))
    with update(output) as staging:
        if dicom:
            if find_spec("highdicom") is None:
                raise InputError("a DICOM SEG needs the package highdicom, which Slicer has from version 5.12 on")
            from repair.export.dicom_seg import write_dicom_seg

            write_dicom_seg(airways, is_reviewed(case), Path(dicom), series, staging / DICOM_SEG)
        write_stl(surface_of(airways), staging / "airways.stl")
        write_vtp(tree, labels, staging / "centerline.vtp")
        write_markups(tree, labels, staging / "centerline.mrk.json")
        return sorted(path.name for path in staging.iterdir())
