"""Check the labels of real trees that lean, are turned or bent, or have wrong directions in their header."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarks.labels import lobe_map, mask_trees, overlap, point_labels, sides_differ, sides_of
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import SEGMENTS
from repair.tree.labels import label_tree
from training.data import DATA

type Move = Callable[[np.ndarray, int], np.ndarray]


def _turning(axis: str, degrees: float) -> Move:
    return lambda points, sign: Rotation.from_euler(axis, sign * degrees, degrees=True).apply(points)


def pushed_aside(points: np.ndarray, sign: int) -> np.ndarray:
    """As by an effusion, which moves the mediastinum and not the chest wall."""
    return points + sign * np.exp(-((points[:, :1] / 75) ** 2) - ((points[:, 2:] + 20) / 90) ** 2) * [45, 0, 0]


# Each takes points from the carina, and a sign for its two directions.
MOVES: dict[str, Move] = {
    "leaning 15° to a side": _turning("y", 15),
    "leaning 25°": _turning("y", 25),
    "tipped 25° forwards or back": _turning("x", 25),
    "rolled by 30°": _turning("z", 30),
    "bent to an S, by 35 mm each way": lambda points, sign: points + sign * np.sin(points[:, 2:] / 55) * [35, 0, 0],
    "with its middle pushed 45 mm aside": pushed_aside,
}
HEADERS = {
    "as it is": np.eye(3),
    "mirrored": np.diag([-1, 1, 1]),
    "back to front": np.diag([1, -1, 1]),
    "upside down": np.diag([1, 1, -1]),
    "rows for columns": np.eye(3)[[1, 0, 2]],
    "slices for columns": np.eye(3)[[2, 1, 0]],
}


def _moved(tree: AirwayTree) -> dict[str, list[tuple[int, int, bool, float]]]:
    """For each move and direction: segments kept, of how many; whether a lung is misnamed; the share of lone ones."""
    labelling = label_tree(tree)
    carina, before = tree.points[labelling.carina], np.array(labelling.labels)[tree.branch_of]
    lone = [tree.subset(sides_of(before) != gone) for gone in "RL"]
    without_main = np.where(np.isin(before, ["RMB", "LMB"]), "Trachea", before)  # as a lone lung is labelled
    originals = [without_main[KDTree(tree.points).query(own.points)[1]] for own in lone]
    results: dict[str, list[tuple[int, int, bool, float]]] = {title: [] for title in MOVES}
    for title, move in MOVES.items():
        for sign in (1, -1):
            after, *alone = (
                point_labels(replace(own, points=move(own.points - carina, sign))) for own in (tree, *lone)
            )
            kept = [overlap(before, after, name) for name in SEGMENTS if name in before or name in after]
            lost = float(np.mean(list(map(sides_differ, originals, alone))))
            results[title].append((sum(kept), len(kept), sides_differ(before, after), lost))
    return results


def main(cases: list[Path]) -> None:
    trees = [*mask_trees(cases).values(), *(lobe_map(path)[1] for path in sorted(DATA.glob("lobes/*")))]
    print("| tree | segments that keep their label | a lung misnamed | with one lung alone |\n" + "|---" * 4 + "|")
    results = list(map(_moved, trees))
    for title in MOVES:
        kept, count, both, lone = np.concatenate([own[title] for own in results]).mean(axis=0)
        print(f"| {title} | {kept / count:.0%} | {both:.1%} | {lone:.1%} |")
    for title, matrix in HEADERS.items():
        warnings = [label_tree(replace(tree, points=tree.points @ matrix)).warnings for tree in trees]
        print(f"Of {len(trees)} trees {title}, {sum('header' in ''.join(own) for own in warnings)} doubt the header")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="*", help="cases whose trees to include")
    main(parser.parse_args().cases)
