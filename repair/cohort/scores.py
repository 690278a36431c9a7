"""The RepAir paper's table I, for a folder of predictions and one of references."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from repair.cohort.pairing import masks_in, pair
from repair.errors import naming
from repair.evaluation import Scores, evaluate
from repair.imaging.files import read_mask
from repair.parallel import cores, mapped

_AT_ONCE = 4  # a large pair takes about 1 GB
_COLUMNS = {
    "Dice": "dice",
    "TPR": "tpr",
    "FPR (1e-4)": "fpr",
    "JI": "jaccard",
    "HD (mm)": "hausdorff_mm",
    "TD": "tree_detected",
}


def evaluate_folders(predictions: Path, references: Path) -> tuple[dict[str, Scores], list[str]]:
    """The scores of each pair, and the names that have no partner."""
    pairs, unpaired = pair(masks_in(predictions), masks_in(references))

    def score(name: str) -> Scores:
        with naming(name):
            return evaluate(*map(read_mask, pairs[name]))

    return dict(zip(pairs, mapped(score, pairs, min(cores(), _AT_ONCE)), strict=True)), unpaired


def table(scores: Mapping[str, Scores]) -> str:
    """A row for each pair, and then the mean and the sample's standard deviation."""
    columns = [["Scan", *scores, f"Mean ± SD of {len(scores)}"]]
    for title, key in _COLUMNS.items():
        own = [getattr(each, key) for each in scores.values()]
        values = [value if value is None or key != "fpr" else 1e4 * value for value in own]
        columns.append([title, *("-" if value is None else f"{value:.2f}" for value in values), _summary(values)])
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _summary(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return "-"
    spread = f" ± {statistics.stdev(known):.2f}" if len(known) > 1 else ""
    return f"{statistics.mean(known):.2f}{spread}" + f" (of {len(known)})" * (len(known) < len(values))
