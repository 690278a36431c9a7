"""The peer for the runner: nnUNetPredictor, unchanged. Arguments: MODEL SCAN OUTPUT DEVICE STEP MIRROR(0|1)."""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from repair.imaging.files import read_scan, write_volume
from repair.imaging.volume import Volume


def predict(model: Path, ct: Volume, device: str, step: float, mirror: bool) -> Volume:
    """The label map, with the array's axes taken as they come."""
    predictor = nnUNetPredictor(step, use_mirroring=mirror, device=torch.device(device), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model), ("all",) if (model / "fold_all").is_dir() else None)
    return ct.with_array(
        predictor.predict_single_npy_array(ct.array[None].astype(np.float32), {"spacing": ct.spacing.tolist()})
    )


if __name__ == "__main__":
    folder, scan, output, device_name, step_size, mirrored = sys.argv[1:]
    loaded = read_scan(Path(scan)).ct
    started = time.perf_counter()
    labels = predict(Path(folder), loaded, device_name, float(step_size), mirrored == "1")
    print(time.perf_counter() - started)
    write_volume(labels, Path(output))
