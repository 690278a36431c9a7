"""How the segmentation network's weights are moved: its loss, its optimisers, and a faster form of its forward pass."""

from functools import partial

import torch
from dynamic_network_architectures.building_blocks.simple_conv_blocks import ConvDropoutNormReLU
from torch import nn
from torch.nn import functional

from repair.segment.hardware import choose_hardware


def loss_of(logits: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, Dice, and recall of the thin centreline, which the first two would give up for a few voxels."""
    margin = (logits[:, 1] - logits[:, 0]).float()
    lumen, weight, centreline = batch[:, 1], batch[:, 2], batch[:, 3]
    entropy = functional.binary_cross_entropy_with_logits(margin, lumen, weight=weight)
    trust, each = weight.clamp(max=1), (1, 2, 3)
    predicted = margin.sigmoid() * trust
    dice = (2 * (predicted * lumen).sum(each) + 200) / ((predicted**2 + lumen**2 * trust).sum(each) + 200)
    missed = (functional.softplus(-margin) * centreline).sum() / (centreline.sum() + 50)
    return 4 * entropy + (1 - dice.mean()) + 0.45 * missed


class Fitter:
    """Muon for the hidden convolutions, and AdamW for the rest.

    Batch norm keeps the statistics that it starts with, since a few patches are too few to estimate them.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network.requires_grad_(True).to(memory_format=torch.channels_last_3d)
        blocks = [module for module in network.modules() if isinstance(module, ConvDropoutNormReLU)]
        for block in blocks:
            block.forward = partial(_folded, block)
        self._kernels = [block.conv.weight for block in blocks[1:]]
        self._half = choose_hardware(self._kernels[0].device.type).dtype != torch.float32
        self._matrices = [_as_matrix(kernel.data) for kernel in self._kernels]
        others = [weights for weights in network.parameters() if weights not in set(self._kernels)]
        self.optimisers = [
            torch.optim.Muon(self._matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.02, fused=True),
        ]

    def step(self, batch: torch.Tensor, rate: float) -> torch.Tensor:
        """Learn from one batch of `draw_patch`, and give its loss."""
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=self._half):
            logits = self.network(batch[:, :1].contiguous(memory_format=torch.channels_last_3d))
        loss = loss_of(logits, batch)
        self.network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = _as_matrix(kernel.grad)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        return loss.detach()  # a number would make the CPU wait for a GPU


def _as_matrix(kernel: torch.Tensor) -> torch.Tensor:
    """Muon takes only matrices. In channels-last, this one shares the kernel's memory."""
    return kernel.movedim(1, -1).view(len(kernel), -1)


def _folded(block: ConvDropoutNormReLU, inputs: torch.Tensor) -> torch.Tensor:
    """Scaling the kernel spares batch norm's passes over the patch."""
    conv, norm = block.conv, block.norm
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight, bias = conv.weight * scale.view(-1, 1, 1, 1, 1), (conv.bias - norm.running_mean) * scale + norm.bias
    return block.nonlin(functional.conv3d(inputs, weight, bias, conv.stride, conv.padding))
