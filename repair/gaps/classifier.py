"""The 1D CNN that tells airway from parenchyma and obstruction, and the samples along a link that it reads."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from repair.errors import InputError
from repair.gaps.candidates import CONTEXT_POINTS, Candidates
from repair.gaps.link import LABELS
from repair.gaps.sampler import CtSampler
from repair.imaging.curves import cross_planes, evenly_spaced, lengths, ring, smoothed, unit
from repair.parallel import in_batches
from repair.segment.checkpoint import read_checkpoint

WEIGHTS = Path(__file__).parents[1] / "assets" / "gap_classifier.pt"
GAP_POINTS = 28
_RAYS, _NEAR_RINGS = 12, 5
_SUMMARIES = 35
CHANNELS, POSITIONS = _SUMMARIES + _NEAR_RINGS * _RAYS, GAP_POINTS + 2 * (CONTEXT_POINTS - 1)
_RANKS = [0, 2, 5, 11]  # of the rays' sorted values: sorting makes the channels independent of rotation
_BATCH = 512


def profiles(candidates: Candidates, sampler: CtSampler) -> np.ndarray:
    """(link, CHANNELS, position) along the airway before the gap, the gap, and the airway after it.

    The paper's channel is the HU on the path. Summaries of the wall around it and of the path's own shape follow,
    and then the near rings as they are.
    """
    before, after = candidates.contexts[:, 0, :0:-1], candidates.contexts[:, 1, 1:]
    path = np.concatenate([before, evenly_spaced(candidates.routes, GAP_POINTS), after], axis=1)
    even = smoothed(path, 3)
    calibre = candidates.calibres.min(axis=1)[:, None]
    distances = calibre * [0.6, 1, 1.15, 1.35, 1.6] + [0, 0.5, 1.1, 2.0, 3.4]
    # A frayed end says little about the lumen it lies in, so two rings are sized for the main bronchi and the trachea.
    distances = np.hstack([distances, np.full((len(path), 2), [6, 12])])
    offsets = (distances[:, :, None, None] * ring(_RAYS)).reshape(len(path), -1, 2)
    offsets = np.concatenate([np.zeros((len(path), 1, 2)), offsets], axis=1)
    samples = (np.minimum(sampler.in_planes(path, cross_planes(even), offsets), 200) + 700) / 300

    centre, rings = samples[..., :1], samples[..., 1:].reshape(*path.shape[:2], -1, _RAYS)
    crest = np.maximum(np.maximum(rings[:, :, 1], rings[:, :, 2]), rings[:, :, 3]) - centre
    around = np.sort(np.delete(rings, _NEAR_RINGS - 1, axis=2))[..., _RANKS].reshape(*path.shape[:2], -1)

    tangents = unit(np.gradient(even, axis=1))
    in_gap = np.pad(np.ones(GAP_POINTS), CONTEXT_POINTS - 1)
    shape = [
        in_gap,
        4 * np.linalg.norm(np.gradient(tangents, axis=1), axis=-1),
        np.log1p(lengths(candidates.routes))[:, None] - 2,
        np.log(calibre),
        np.log(candidates.calibres.max(axis=1)[:, None] / calibre),
        np.abs(tangents @ sampler.volume.affine[:3, :3]).max(axis=-1) - 1,  # how coarse the grid is along the path
    ]
    channels = [centre, around, 2 * np.sort(crest)[..., _RANKS], np.stack(np.broadcast_arrays(*shape), axis=-1)]
    near = samples[..., 1 : 1 + _NEAR_RINGS * _RAYS]
    return np.concatenate([*channels, near], axis=-1, dtype=np.float32).transpose(0, 2, 1)


def mirrored(samples: torch.Tensor) -> torch.Tensor:
    """`profiles` as they would be if the rays went round the other way."""
    rings = samples[:, _SUMMARIES:].unflatten(1, (-1, _RAYS))
    return torch.cat([samples[:, :_SUMMARIES], rings.flip(2).flatten(1, 2)], dim=1)


class _Sleeve(nn.Module):
    """Reads the rings as a picture of the wall, unrolled. Unlike sorted rays, it shows what runs on along the link."""

    def __init__(self, outputs: int, width: int = 16) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, stride in ((1 + _NEAR_RINGS, 2), (width, 1)):
            layers += [nn.Conv2d(inputs, width, 3, (stride, 1), (1, 0), bias=False), nn.BatchNorm2d(width), nn.ReLU()]
        self.around = nn.Sequential(*layers)
        self.along = nn.Conv1d(2 * width, outputs, 5, padding=2, bias=False)
        nn.init.zeros_(self.along.weight)

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        centre = samples[:, :1, None].expand(-1, -1, _RAYS, -1)
        picture = torch.cat([centre, samples[:, _SUMMARIES:].unflatten(1, (-1, _RAYS)) - centre], dim=1)
        wrapped = torch.cat([picture[:, :, -2:], picture, picture[:, :, :2]], dim=2).transpose(2, 3)
        features = self.around(wrapped.contiguous(memory_format=torch.channels_last))
        return self.along(torch.cat([features.amax(dim=3), features.mean(dim=3)], dim=1))


class GapNetwork(nn.Module):
    """Takes `profiles`, and gives a logit for each of `LABELS`."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, stride in ((_SUMMARIES, 32, 1), (32, 48, 2), (48, 48, 1), (48, 64, 2)):
            layers += [nn.Conv1d(inputs, outputs, 5, stride, 2, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]
        self.along = nn.Sequential(*layers)
        self.sleeve = _Sleeve(48)
        self.verdict = nn.Sequential(nn.Dropout(0.2), nn.Linear(128, 48), nn.ReLU(), nn.Linear(48, len(LABELS)))

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        features = self.along[7:](self.along[:7](samples[:, :_SUMMARIES]) + self.sleeve(samples))
        # The maximum finds one bad spot, such as a wall that the link crosses; the mean judges its whole length.
        return self.verdict(torch.cat([features.amax(dim=2), features.mean(dim=2)], dim=1))


def weights_for(model_folder: Path) -> Path:
    """A folder from `repair train` has a classifier of its own."""
    own = model_folder / WEIGHTS.name
    return own if own.exists() else WEIGHTS


def load_classifier(path: Path = WEIGHTS) -> GapNetwork:
    network = GapNetwork()
    silent_sleeve = network.sleeve.state_dict(prefix="sleeve.")  # for the classifiers that were trained without one
    try:
        network.load_state_dict(silent_sleeve | read_checkpoint(path))
    except (RuntimeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or is not a gap classifier of this version of RepAir") from error
    return network.eval()


def classify(candidates: Candidates, sampler: CtSampler, network: GapNetwork) -> np.ndarray:
    """(link, 3) probabilities of `LABELS`. Each link is read both ways, since its direction is not yet known."""

    @torch.inference_mode()  # which holds for one thread
    def batch(some: Candidates) -> np.ndarray:
        samples = torch.from_numpy(profiles(some, sampler))
        return ((network(samples) + network(samples.flip(2))) / 2).softmax(dim=1).numpy()

    return in_batches(batch, _BATCH, candidates) if len(candidates) else np.zeros((0, len(LABELS)))


def obstruction_as(label: str, probabilities: np.ndarray) -> np.ndarray:
    """With the probability of obstruction given over to `label`."""
    return probabilities @ np.eye(len(LABELS))[[LABELS.index(label if own == "obstruction" else own) for own in LABELS]]
