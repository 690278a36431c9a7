"""Time the Slicer panels through real events, on a 512 x 512 x 700 scan with at least 300 links.

The scan is a public one resampled to that size, and its airways are cut every 14 slices to make more links.
The modules run in the test host, which draws without a GPU.
"""

import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from scipy import ndimage

from benchmarks.slicer_host import start
from repair.imaging.volume import Volume
from training.data import load_scan

SHAPE = (700, 512, 512)
SCAN = "LIDC-IDRI-0007"  # thick slices break its airways into the most pieces


def large_scan() -> Volume:
    ct = load_scan(SCAN)
    array = ndimage.zoom(ct.array, np.divide(SHAPE, ct.shape), order=1, mode="nearest", grid_mode=True)
    return ct.rescaled(array, np.divide(ct.shape, SHAPE))


def press(user: Any, panel: Any, key: str) -> tuple[float, ...]:
    """Milliseconds until the scene has changed, the panel and the slices are drawn, and the 3D view is too."""
    marks = [time.perf_counter()]
    user.press(key, then_wait=False)
    marks.append(time.perf_counter())
    for widget in (user.stack, *user.layout.slices.values()):
        widget.repaint()
    marks.append(time.perf_counter())
    user.layout.three_d.repaint()
    marks.append(time.perf_counter())
    until = marks[-1] + 0.4
    user.wait(lambda: time.perf_counter() > until)
    return tuple(1000 * (mark - marks[0]) for mark in marks[1:])


def explore(user: Any, panel: Any) -> None:
    """Each control of TreeTopology, up to the point where the views would be drawn."""
    controls = {
        "Direction": [panel.direction.plane, panel.direction.azimuth, panel.direction.elevation],
        "Proximity": [panel.proximity.radius],
        "Cavity": [panel.cavity.radius],
        "Placement": [panel.placement.morph],
    }
    print("\n| tab | slider, slowest ms | click in a plot, slowest ms |\n|---|---|---|")
    for tab, (title, sliders) in zip(
        (panel.direction, panel.proximity, panel.cavity, panel.placement), controls.items(), strict=True
    ):
        user.open_tab(panel.tabs, title)
        dragged, clicked = [], []
        for slider, share in product(sliders, np.linspace(0.9, 0.1, 8)):
            user.drag(slider, share)
            dragged.append(user.last_block)
            user.wait()
        for wanted in (1, 1 + (tab is not panel.placement)) * 3:
            user.click_plot(next(iter(tab.plots.values())), wanted)
            clicked.append(user.last_click)
        print(f"| {title} | {1000 * max(dragged):.0f} | {1000 * max(clicked):.0f} |")


def main(home: Path) -> None:
    user, ct = start(home), large_scan()
    slicer.util.addVolumeFromArray(ct.array, ct.affine, SCAN)
    segmenting = user.select_module("RepAirSegment")
    blocks = {}

    def stage(name: str, act: Callable[[], object], finished: Callable[[], object] = lambda: True) -> None:
        user.longest_block, started = 0.0, time.perf_counter()
        with user.timed():
            act()
        user.wait(finished)
        blocks[name] = (time.perf_counter() - started, user.longest_block)

    def settled() -> bool:
        return not (segmenting.run.active or segmenting.case.busy)

    stage("Apply", lambda: user.click(segmenting.apply), settled)
    source = segmenting.case.segments.node
    mask = slicer.util.arrayFromSegmentBinaryLabelmap(source, "RepAirAirway", segmenting.case.volumeNode)
    mask[np.arange(SHAPE[0]) % 14 < 2] = 0
    slicer.util.updateSegmentBinaryLabelmapFromArray(mask, source, "RepAirAirway", segmenting.case.volumeNode)
    segmenting.start.setCurrentNode(source)
    stage("Apply, on a segmentation", lambda: user.click(segmenting.apply), settled)
    stage("opening GapReview", lambda: user.click(segmenting.review))
    panel = user.panels["GapReview"][0].panel
    user.wait(lambda: panel.case)
    print(f"{len(panel.links.table.keys)} links, {len(panel.case.store.tree()):,} voxels in the tree\n")
    print("| key | scene changed, ms | slices drawn | 3D drawn |\n|---|---|---|---|")
    user.longest_block, started = 0.0, time.perf_counter()
    for name, key in (("next link", "N"), ("accept, and on to the next", "A"), ("reject", "R"), ("undo", "Z")):
        times = np.array([press(user, panel, key) for _ in range(30)])
        cells = (f"{np.median(column):.0f} (at most {column.max():.0f})" for column in times.T)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    blocks["those keys"] = (time.perf_counter() - started, user.longest_block)
    stage("Accept all confident", lambda: user.click(panel.confident), lambda: not panel.case.busy)
    stage("sorting", lambda: user.click_header(panel.links.table, 3))
    user.answers.append(home / "exported")
    stage("Export", lambda: user.click(panel.export))
    user.wait(lambda: not panel.exporter.worker.pid)
    stage(
        "opening TreeTopology, which analyses",
        lambda: user.select_module("TreeTopology"),
        lambda: user.panels["TreeTopology"][0].panel.stage,
    )
    explore(user, user.panels["TreeTopology"][0].panel)
    print("\n| action | seconds | longest block, s |\n|---|---|---|")
    for name, (seconds, block) in blocks.items():
        print(f"| {name} | {seconds:.2f} | {block:.2f} |")
    assert not user.take_problems()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
