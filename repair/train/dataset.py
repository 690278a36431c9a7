"""Writing scans and masks as a raw nnU-Net dataset."""

import json
from collections.abc import Iterable
from pathlib import Path

from repair.imaging.files import write_volume
from repair.imaging.volume import LPS, Volume

NUMBER = 901
NAME = f"Dataset{NUMBER}_Airways"


def write_dataset(subjects: Iterable[tuple[Volume, Volume]], raw: Path) -> None:
    """Each CT and its mask, on one grid. They are numbered, since file names are often patients' identifiers."""
    folder, count = raw / NAME, 0
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for count, (ct, mask) in enumerate(subjects, 1):
        # nnU-Net takes arrays as they are stored, and the runner will show its network LPS.
        write_volume(ct.oriented(LPS), folder / "imagesTr" / f"scan_{count:05}_0000.nii.gz")
        write_volume(mask.oriented(LPS), folder / "labelsTr" / f"scan_{count:05}.nii.gz")
    description = {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, "airway": 1},
        "numTraining": count,
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "SimpleITKIO",
    }
    (folder / "dataset.json").write_text(json.dumps(description, indent=1), encoding="utf-8")
