"""The peer: the ATM'22 organisers' baseline network, as published. Prints its seconds alone, on the device named."""

import json
import sys
import time
from itertools import product

import numpy as np
import torch
from torch.nn import functional

from repair.imaging.volume import LPS
from training.data import DATA, DICOM_SCAN, load_mask, load_scan

WINDOW, STRIDE, SIGMA = 128, 96, 16


def forward(weights: dict[str, torch.Tensor], features: torch.Tensor) -> torch.Tensor:
    def level(name: str, features: torch.Tensor) -> torch.Tensor:
        for unit in (f"{name}.basic_module.Conv1", f"{name}.basic_module.Conv2"):
            features = functional.conv3d(
                features, weights[f"{unit}.conv.weight"], weights[f"{unit}.conv.bias"], padding=1
            )
            scale, shift = weights[f"{unit}.instancenorm.weight"], weights[f"{unit}.instancenorm.bias"]
            features = functional.instance_norm(features, weight=scale, bias=shift)
            features = functional.prelu(features, weights[f"{unit}.pReLU.weight"])
        return features

    skips = [level("EncoderLayer1", features)]
    for depth in (2, 3, 4):
        skips.append(level(f"EncoderLayer{depth}", functional.max_pool3d(skips[-1], 2)))
    features = skips.pop()
    for depth in (1, 2, 3):
        enlarged = functional.interpolate(features, scale_factor=2, mode="trilinear", align_corners=True)
        features = level(f"DecoderLayer{depth}", torch.cat([skips.pop(), enlarged], dim=1))
    return functional.conv3d(features, weights["final_conv.weight"], weights["final_conv.bias"]).sigmoid()


@torch.inference_mode()
def main(device: str) -> None:
    weights = torch.load(DATA / "atm22-baseline.pth", weights_only=True, map_location=device)
    image = torch.from_numpy((load_scan(DICOM_SCAN).oriented(LPS).array.clip(-1000, 400) + 1000) / np.float32(1400))
    bell = torch.exp(-0.5 * ((torch.arange(WINDOW) - (WINDOW - 1) / 2) / SIGMA) ** 2)
    blend = bell[:, None, None] * bell[:, None] * bell
    corners = list(product(*([*range(0, size - WINDOW, STRIDE), size - WINDOW] for size in image.shape)))
    votes, seconds = torch.zeros(image.shape), 0.0
    for corner in corners:
        box = tuple(slice(start, start + WINDOW) for start in corner)
        started = time.perf_counter()
        probability = forward(weights, image[box][None, None].to(device))[0, 1].cpu()
        seconds += time.perf_counter() - started
        votes[box] += (probability - 0.5) * blend

    # Finding most of `_raw`, the same network on the lung region, shows that it is rebuilt correctly.
    raw = load_mask(DICOM_SCAN, "raw").oriented(LPS).array
    print(
        json.dumps({"seconds": seconds, "windows": len(corners), "raw_recall": float((votes > 0).numpy()[raw].mean())})
    )


if __name__ == "__main__":
    main(sys.argv[1])
