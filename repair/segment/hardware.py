"""Choosing a device, and putting a network in its fastest form there."""

import copy
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from dynamic_network_architectures.building_blocks.simple_conv_blocks import ConvDropoutNormReLU
from dynamic_network_architectures.building_blocks.unet_decoder import UNetDecoder
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from repair.errors import InputError
from repair.segment import winograd
from repair.segment.decoder import Decoder, ScoutedDecoder


@dataclass(frozen=True)
class Hardware:
    """With `windows_only`, the scan and its scores stay in main memory, and a GPU holds one window at a time."""

    device: torch.device
    dtype: torch.dtype
    windows_only: bool = False

    @property
    def storage(self) -> torch.device:
        return torch.device("cpu") if self.windows_only else self.device

    def layout(self, dimensions: int) -> torch.memory_format:
        if self.device.type == "mps":  # no channels-last in 3D
            return torch.contiguous_format
        return torch.channels_last_3d if dimensions == 3 else torch.channels_last


def present_devices() -> list[str]:
    """The best first."""
    return ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available() + ["cpu"]


def describe_device(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    threads = torch.get_num_threads()
    return "Apple GPU" if device == "mps" else f"CPU, {threads} thread{'s' * (threads > 1)}"


def choose_hardware(device: str = "auto") -> Hardware:
    if device == "auto":
        device = present_devices()[0]
    elif device != "cpu" and device not in present_devices():
        raise InputError(f"this machine, or this build of torch, has no {device} device; use --device auto")
    if device == "cpu":
        # Where the processor lacks it, bfloat16 is emulated, and slower than float32.
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return Hardware(torch.device(device), torch.bfloat16 if native else torch.float32)
    return Hardware(torch.device(device), torch.float16 if device == "cuda" else torch.float32)


def within_memory[Result](job: Callable[[Hardware], Result], hardware: Hardware) -> tuple[Result, Hardware, list[str]]:
    """Run `job`, and again in a smaller form if a GPU runs out of memory. Also gives that form, and a warning."""
    warnings: list[str] = []
    while True:
        try:
            return job(hardware), hardware, warnings
        except RuntimeError as error:  # MPS and cuDNN have no class of their own for it
            if hardware.device.type == "cpu" or not re.search("out of memory|ALLOC_FAILED", str(error)):
                raise
        getattr(torch, hardware.device.type).empty_cache()
        if hardware.windows_only:
            hardware, warnings = choose_hardware("cpu"), ["The GPU ran out of memory, so the CPU ran the network."]
        else:
            hardware = replace(hardware, windows_only=True)
            warnings = ["The GPU ran out of memory, so it was given one window at a time."]


@contextmanager
def window_mapper(in_pairs: bool) -> Iterator[Callable[..., Iterator[torch.Tensor]]]:
    """A `map`. Two windows, with half of the threads each, waste less time between small layers than one with all."""
    threads = torch.get_num_threads()
    if not in_pairs or threads == 1:
        yield map
        return
    pool = ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=((threads + 1) // 2,))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # or each later thread would start with the half


def tuned(network: nn.Module, dimensions: int, hardware: Hardware, scout: torch.Tensor | None = None) -> nn.Module:
    """A copy of an evaluating network that computes the same function faster; with a `scout`, only near lumen."""
    network = copy.deepcopy(network)
    for block in [module for module in network.modules() if isinstance(module, ConvDropoutNormReLU)]:
        layers = [layer for layer in block.all_modules if "Dropout" not in type(layer).__name__]
        if len(layers) > 1 and isinstance(layers[1], (nn.BatchNorm2d, nn.BatchNorm3d)):
            layers[:2] = [fuse_conv_bn_eval(layers[0], layers[1])]
        if hardware.device.type == "cpu":
            layers = [_as_group_norm(layer) for layer in layers]
            layers = _in_float32(*layers) if hardware.dtype == torch.float32 else layers
        block.all_modules = nn.Sequential(*layers)
    if hardware.device.type == "cpu" and isinstance(decoder := network.decoder, UNetDecoder):
        head = _in_float32(decoder.seg_layers[-1])[0] if hardware.dtype == torch.float32 else decoder.seg_layers[-1]
        network.decoder = Decoder(decoder, head) if scout is None else ScoutedDecoder(decoder, head, scout)
    network.to(hardware.device, hardware.dtype)
    return network.to(memory_format=hardware.layout(dimensions))


def _in_float32(conv: nn.Module, *rest: nn.Module) -> list[nn.Module]:
    if winograd.suits(conv):
        if len(rest) == 1 and isinstance(rest[0], nn.LeakyReLU) and rest[0].negative_slope <= 1:
            return [winograd.Winograd(conv, rest[0].negative_slope)]
        return [winograd.Winograd(conv, 1), *rest]
    return [_ThroughOneDnn(conv) if torch.backends.mkldnn.is_available() else conv, *rest]


class _ThroughOneDnn(nn.Module):
    """torch would take a window of one channel for too small to be worth oneDNN, and be three times as slow."""

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv: Any = conv

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        conv = self.conv
        return torch.mkldnn_convolution(inputs, conv.weight, conv.bias, conv.padding, conv.stride, conv.dilation, 1)


def _as_group_norm(layer: nn.Module) -> nn.Module:
    """Instance norm copies its input out of channels-last; one group a channel is the same sum without the copy."""
    if not isinstance(layer, (nn.InstanceNorm2d, nn.InstanceNorm3d)) or layer.track_running_stats:
        return layer
    group = nn.GroupNorm(layer.num_features, layer.num_features, layer.eps, layer.affine)
    group.load_state_dict(layer.state_dict())
    return group.requires_grad_(False)
