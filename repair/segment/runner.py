"""From a CT and a model to the airway mask: nnU-Net's inference, computed only where the lungs are."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import torch
from nnunetv2.preprocessing.normalization.default_normalization_schemes import CTNormalization

from repair.imaging.volume import Box, Volume, voxel_indices
from repair.imaging.voxels import Voxels
from repair.segment.grid import Grid
from repair.segment.hardware import Hardware, tuned, window_mapper
from repair.segment.model import Lumen, Model
from repair.segment.resample import axis_orders, resample, support
from repair.segment.windows import Window, plan_windows

_SLAB = 32  # output slices resampled at a time


@dataclass(frozen=True)
class Prediction:
    """`mask` is the lumen inside `region` on the scan's grid, fragments kept. `affine` places the `scores`."""

    mask: Volume
    region: Volume
    scores: torch.Tensor
    affine: np.ndarray
    lumen: Lumen

    def likely(self, lenience: float) -> Voxels:
        """The lumen on the network's grid, with `lenience` added to its scores."""
        computed = self.scores[0].bool()  # no window reaches the zeros
        voxels = Voxels.of(Volume((self.lumen.chosen(self.scores + lenience) & computed).numpy(), self.affine))
        return voxels.subset(self.region.at(voxels.points))


def default_step(model: Model) -> float:
    """nnU-Net's half-window step hides seams that a window-independent network does not make."""
    return 0.875 if model.window_independent else 0.5


@torch.inference_mode()
def segment(
    ct: Volume,
    region: Volume,
    model: Model,
    hardware: Hardware,
    step: float,
    mirror: bool = False,
    progress: Callable[[float], None] = lambda share: None,
    landmark: np.ndarray | None = None,
) -> Prediction:
    """Run `model` over `region` of `ct`.

    nnU-Net fits its grid and windows to the scan's extent, so faint branches come and go with the field of view.
    Given a `landmark` in RAS, they are laid out from there instead.
    """
    scan = ct.oriented(model.directions)
    configuration = model.configuration
    flat = len(configuration.patch_size) == 2
    patch = [1] * flat + list(configuration.patch_size)
    spacing = np.array([scan.spacing[0]] * flat + list(configuration.spacing))
    spacing = spacing * np.maximum(scan.spacing / model.thickest_slice_mm, 1)
    grid = Grid.fitted(scan, spacing) if landmark is None else Grid.through(scan, spacing, landmark)

    # A GPU tunes its kernels for each new shape, which costs more than trimming saves.
    trim = model.window_independent and hardware.device.type == "cpu" and not flat
    strides = np.prod(configuration.pool_op_kernel_sizes, axis=0) if trim else None
    windows = plan_windows(grid.volume, region.oriented(model.directions), patch, step, strides, grid.anchor)
    box = tuple(
        slice(min(window.box[axis].start for window in windows), max(window.box[axis].stop for window in windows))
        for axis in range(3)
    )

    image = _network_input(scan, model, grid, box).to(hardware.storage, hardware.dtype)
    scores = _blend_windows(image, box, windows, model, hardware, model.mirror_axes if mirror else (), progress)
    del image
    lumen = _lumen_voxels(scores, model, grid, box, scan)
    mask = np.zeros(scan.shape, bool)
    mask[tuple(lumen[region.at(scan.to_ras(lumen))].T)] = True
    on_ct = ct.with_array(np.ascontiguousarray(scan.with_array(mask).oriented(ct.affine).array))
    return Prediction(on_ct, region, scores, grid.volume.crop(box).affine, model.lumen)


def _network_input(scan: Volume, model: Model, grid: Grid, box: Box) -> torch.Tensor:
    orders = axis_orders(model.configuration.configuration, "data", scan.spacing, grid.planned)
    matrices = [grid.from_scan(axis, box[axis], orders[axis]) for axis in range(3)]
    source = tuple(map(support, matrices))
    if isinstance(model.normalisation, CTNormalization):
        normalised = model.normalisation.run(scan.array[source].astype(np.float32, order="C"))
    else:  # the other schemes take their statistics from the whole scan
        normalised = np.ascontiguousarray(model.normalisation.run(scan.array.astype(np.float32))[source])
    image = resample(
        torch.from_numpy(normalised), [matrix[:, side] for matrix, side in zip(matrices, source, strict=True)]
    )
    return image.clamp_(float(normalised.min()), float(normalised.max()))


def _blend_windows(
    image: torch.Tensor,
    box: Box,
    windows: list[Window],
    model: Model,
    hardware: Hardware,
    mirror_axes: tuple[int, ...],
    progress: Callable[[float], None],
) -> torch.Tensor:
    """The model's scores over `box`, in half precision as nnU-Net keeps them."""
    dimensions = len(model.configuration.patch_size)
    networks = [tuned(fold, dimensions, hardware, model.scout) for fold in model.folds]
    flips = [[axis + 2 for axis in axes] for count in range(4) for axes in combinations(mirror_axes, count)]

    def place(window: Window) -> Box:
        pairs = zip(window.box, box, strict=True)
        return tuple(slice(own.start - outer.start, own.stop - outer.start) for own, outer in pairs)

    @torch.inference_mode()  # which holds for one thread
    def weighted(window: Window) -> torch.Tensor:
        patch = image[place(window)].to(hardware.device)
        inputs = patch.reshape(1, 1, *patch.shape[-dimensions:])
        logits = torch.zeros((), device=hardware.device)
        for network, axes in product(networks, flips):
            flipped = network(inputs.flip(axes).to(memory_format=hardware.layout(dimensions)))
            logits = logits + flipped.flip(axes).float()
        across, down, along = (torch.from_numpy(weights).to(hardware.device) for weights in window.weights)
        weights = across[:, None, None] / (len(networks) * len(flips)) * torch.outer(down, along)
        return (model.lumen.over_background(logits.reshape(-1, *patch.shape)) * weights).to(hardware.storage)

    scores = torch.zeros((model.lumen.count, *image.shape), dtype=torch.float16, device=hardware.storage)
    in_pairs = model.scout is not None and hardware.device.type == "cpu"  # a larger network's window takes gigabytes
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=True), window_mapper(in_pairs) as each:
        for index, own in enumerate(each(weighted, windows)):
            scores[:, *place(windows[index])] += own
            progress((index + 1) / len(windows))
    return scores.cpu()


def _lumen_voxels(scores: torch.Tensor, model: Model, grid: Grid, box: Box, scan: Volume) -> np.ndarray:
    """The (n, 3) indices in `scan` that are lumen once the scores are resampled to its grid."""
    orders = axis_orders(model.configuration.configuration, "probabilities", grid.planned, scan.spacing)
    matrices = [grid.to_scan(axis, box[axis], orders[axis]).T for axis in range(3)]
    slices, rows, columns = map(support, matrices)
    found = []
    for first in range(slices.start, slices.stop, _SLAB):
        through = matrices[0].T[first : min(first + _SLAB, slices.stop)]
        source = support(through)
        weights = [through[:, source], matrices[1].T[rows], matrices[2].T[columns]]
        slab = torch.stack([resample(channel[source].float(), weights) for channel in scores])
        found.append(voxel_indices(model.lumen.chosen(slab).numpy()) + np.array([first, rows.start, columns.start]))
    return np.concatenate(found)
