"""The links that the network's own gaps and false fragments get, with and without counting the strays.

Each scan set aside is made worse, and judged by the tree of the scan as it was.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from benchmarks.links import calibration_error
from repair.gaps import clutter
from repair.gaps.candidates import candidates_along
from repair.gaps.classifier import load_classifier
from repair.gaps.link import LABELS, Link
from repair.gaps.pieces import Pieces
from repair.gaps.proposal import find_root, propose_links
from repair.gaps.sampler import CtSampler
from repair.gaps.threads import LENIENCE, mended
from repair.imaging.chest import Chest, find_chest
from repair.imaging.volume import Volume
from repair.segment.catalog import BUILT_IN
from repair.train.gap_samples import UNSURE, originals, true_labels
from repair.train.mistakes import worse_copy
from repair.train.subject import Subject
from repair.tree.centerlines import trace_centerlines
from training.data import SET_ASIDE_SCANS, load_scan
from training.gap_classifier import segmenter, source_of

CLUTTERED = 200  # pieces in the mask
WAYS = {"each link alone": np.inf, "among the strays": clutter.USUAL_STRAYS}
type Verdict = tuple[Link, str | None]


def worse_copies(name: str, count: int) -> Iterator[tuple[Subject, Chest]]:
    subject, chest = source_of(BUILT_IN, name).subject, find_chest(load_scan(name))
    for seed in range(count):
        copy = worse_copy(subject, np.random.default_rng([*name.encode(), 1000 + seed]), grainy=seed % 2 == 0)
        shrinking = copy.region.affine @ np.linalg.inv(subject.region.affine)
        masks = chest.lungs, chest.trachea, chest.region
        lungs, trachea, region = (Volume(mask.array, shrinking @ mask.affine) for mask in masks)
        yield copy, replace(chest, lungs=lungs, trachea=trachea, region=region)


def judged(subject: Subject, chest: Chest, pieces: Pieces) -> list[Verdict]:
    """Each first choice with its true label, where the clean scan tells."""
    links = propose_links(subject.ct, pieces, chest, find_root(pieces, chest), load_classifier())
    links = [link for link in links if link.first_choice]
    lines = trace_centerlines(pieces.voxels)
    candidates, sampler = candidates_along(lines, links), CtSampler(subject.ct, lines.points)
    truths = true_labels(subject.lines, candidates, originals(subject, lines), subject.plug_hu, sampler)
    return [(link, None if truth == UNSURE else LABELS[truth]) for link, truth in zip(links, truths, strict=True)]


def cells(verdicts: list[Verdict]) -> Iterator[str]:
    for label in ("airway", "obstruction"):
        truths = [truth for link, truth in verdicts if link.label == label]
        right, unknown = truths.count(label), truths.count(None)
        yield f"{right} / {len(truths) - right - unknown} / {unknown}"
    yield f"{calibration_error([(link.confidence, link.label == truth) for link, truth in verdicts if truth]):.3f}"


def main(copies: int) -> None:
    verdicts = defaultdict[tuple[str, str], list[Verdict]](list)
    for name in SET_ASIDE_SCANS:
        for subject, chest in worse_copies(name, copies):
            prediction = segmenter(BUILT_IN).predict(subject.ct, subject.region)
            pieces = Pieces(mended(subject.ct, prediction.mask, prediction.likely(LENIENCE)))
            kind = f"{'over' if len(pieces.sizes) > CLUTTERED else 'up to'} {CLUTTERED}"
            for way, usual in WAYS.items():
                with patch.object(clutter, "USUAL_STRAYS", usual):
                    verdicts[kind, way] += judged(subject, chest, pieces)
    print(
        "| pieces | judged | airway: right / wrong / unknown | obstruction | calibration error |\n" + "|---" * 5 + "|"
    )
    for key, own in verdicts.items():
        print("|", " | ".join([*key, *cells(own)]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=8, help="of each scan")
    main(parser.parse_args().copies)
