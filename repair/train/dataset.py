"""Writing scans and masks as a raw nnU-Net dataset."""

import json
from pathlib import Path

from repair.imaging.files import write_volume
from repair.imaging.volume import LPS, Volume

NUMBER = 901
NAME = f"Dataset{NUMBER}_Airways"


def write_subject(ct: Volume, mask: Volume, number: int, raw: Path) -> None:
    """Under a number, since file names are often patients' identifiers."""
    for volume, path in ((ct, f"imagesTr/{number:05}_0000.nii.gz"), (mask, f"labelsTr/{number:05}.nii.gz")):
        (raw / NAME / path).parent.mkdir(parents=True, exist_ok=True)
        write_volume(volume.oriented(LPS), raw / NAME / path)  # nnU-Net takes arrays as stored; the runner shows LPS


def write_description(count: int, raw: Path) -> None:
    description = {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, "airway": 1},
        "numTraining": count,
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "SimpleITKIO",
    }
    (raw / NAME / "dataset.json").write_text(json.dumps(description, indent=1), encoding="utf-8")
