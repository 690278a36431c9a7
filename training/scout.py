"""Fitting a network's scout: a linear guess, from before its last stage, at where that stage will find lumen."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from repair.gaps.threads import LENIENCE
from repair.segment.decoder import BLOCK, block_peaks

_LIKELY = -3  # the score that the scout learns to foresee
RECALL = 0.99  # of the blocks that hold lumen; most of the rest lie beside one of those, and are followed into


@torch.no_grad()
def fit_scout(network: Any, stream: Iterable[torch.Tensor]) -> torch.Tensor:
    """From batches of `draw_patch`, whose labels are not used: the scout learns from the network itself."""
    rng, entering = np.random.default_rng(0), list[torch.Tensor]()
    features, peaks, blocks_with_lumen = [], [], []
    with network.decoder.transpconvs[-1].register_forward_pre_hook(lambda _, inputs: entering.extend(inputs)):
        for batch in stream:
            logits = network(batch[:, :1])
            peak = block_peaks(logits[:, 1] - logits[:, 0], 2).cpu().numpy()
            own = entering.pop().movedim(1, -1).cpu()
            # What nearly passes for airway has the most to teach, and is rare.
            chosen = rng.random(peak.shape) < np.select([peak > 1, peak > _LIKELY, peak > -8], [0.03, 0.3, 0.06], 0.003)
            features.append(own.numpy()[chosen])
            peaks.append(peak[chosen])
            by_block = own.unfold(1, *[BLOCK // 2] * 2).unfold(2, *[BLOCK // 2] * 2).unfold(3, *[BLOCK // 2] * 2)
            holding = block_peaks(torch.from_numpy(peak), BLOCK // 2) > -LENIENCE
            blocks_with_lumen.append(by_block[holding].flatten(2))
    fitted = LogisticRegression(solver="newton-cholesky").fit(np.concatenate(features), np.concatenate(peaks) > _LIKELY)
    weights = torch.from_numpy(fitted.coef_[0]).float()
    guesses = (weights @ torch.cat(blocks_with_lumen)).amax(1)
    return torch.cat([weights, -guesses.quantile(1 - RECALL)[None]])
