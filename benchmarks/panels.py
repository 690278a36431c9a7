"""Time each action of the Slicer panels through real events: on the phantom, and on 512 x 512 x 700 voxels.

The large scan is a public one resampled to that size. Each tree is cut every 14 slices, to make more links.
The modules run in the test host, which draws without a GPU.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from scipy import ndimage

from benchmarks.slicer_host import start
from benchmarks.storage import write_dicom
from repair.cohort.manifest import FILE, Manifest
from repair.imaging.volume import Volume
from repair.phantom import make_phantom
from training.data import load_scan

SHAPE = (700, 512, 512)
SCAN = "LIDC-IDRI-0007"  # thick slices break its airways into the most pieces
KEYS = {"next link": "N", "accept, and on to the next": "A", "reject": "R", "undo": "Z", "redo": "Y", "hide": "H"}


def large_scan() -> Volume:
    ct = load_scan(SCAN)
    array = ndimage.zoom(ct.array, np.divide(SHAPE, ct.shape), order=1, mode="nearest", grid_mode=True)
    return ct.rescaled(array, np.divide(ct.shape, SHAPE))


class Visit:
    """`times` has, for each action, the seconds to its end and the longest that the interface was blocked."""

    def __init__(self, user: Any, ct: Volume, folder: Path) -> None:
        self.user, self.ct, self.folder, self.times = user, ct, folder, dict[str, tuple[float, float]]()

    def timed(self, name: str, act: Callable[[], object], finished: Callable[[], object] = lambda: True) -> None:
        """Of several actions with one name, the slowest counts."""
        self.user.wait()
        self.user.longest_block, started = 0.0, time.perf_counter()
        act()
        self.user.wait(finished)
        now = time.perf_counter() - started, self.user.longest_block
        self.times[name] = max(self.times.get(name, now), now)

    def click(self, name: str, button: Any, finished: Callable[[], object] = lambda: True, *answers: Path) -> None:
        self.user.answers += answers
        self.timed(name, partial(self.user.click, button), finished)

    def enter(self, name: str, module: str, ready: Callable[[Any], object]) -> Any:
        def select() -> None:
            with self.user.timed():
                self.user.select_module(module)

        self.timed(name, select, lambda: ready(self.user.panels[module][0].panel))
        return self.user.panels[module][0].panel

    def segment(self) -> None:
        slicer.util.addVolumeFromArray(self.ct.array, self.ct.affine, "CT")
        panel = self.enter(
            "open RepAir Segment, and list the devices", "RepAirSegment", lambda p: not p.options.worker.pid
        )

        self.user.click(panel.apply)
        self.user.wait(lambda: panel.run.worker.pid)
        self.click("Cancel", panel.cancel)
        self.click("Apply", panel.apply, partial(_shows_its_case, panel))
        write_dicom(self.ct, self.folder / "dicom")
        exporting = panel.exporter.worker
        self.click("Export the case", panel.export, lambda: not exporting.pid, self.folder / "cases" / "case")
        self.click(
            "Export as DICOM SEG",
            panel.exportDicom,
            lambda: not exporting.pid,
            *(self.folder / name for name in ("dicom", "seg")),
        )

    def repair(self) -> None:
        panel = self.user.select_module("RepAirSegment")
        volume, shown = panel.volume.currentNode(), partial(_shows_its_case, panel)
        self.click("Open a case", panel.open, shown, self.folder / "cases" / "case")
        source = panel.case.segments.node
        mask = slicer.util.arrayFromSegmentBinaryLabelmap(source, "RepAirAirway", volume)
        mask[np.arange(len(mask)) % 14 < 2] = 0
        slicer.util.updateSegmentBinaryLabelmapFromArray(mask, source, "RepAirAirway", volume)
        panel.start.setCurrentNode(source)
        self.click("Apply, on a segmentation", panel.apply, shown)

    def review(self) -> None:
        user, panel = self.user, self.enter("open Gap Review", "GapReview", lambda panel: panel.case)
        print(f"{len(panel.links.table.keys)} links, {len(panel.case.store.tree()):,} voxels in the tree\n")
        print("| key | scene changed, ms | slices drawn | 3D drawn |\n|---|---|---|---|")
        for name, key in KEYS.items():
            times = np.array([self.press(key) for _ in range(20)])
            print(
                f"| {name} | {' | '.join(f'{np.median(own):.0f} ({own.max():.0f})' for own in times.T)} |", flush=True
            )
        user.wait(lambda: not panel.case.busy)
        self.click("Accept all confident", panel.confident)
        self.timed("sort, filter or list the obstructions", partial(user.click_header, panel.links.table, 3))
        for state in ("Undecided", "All links"):
            self.timed("sort, filter or list the obstructions", partial(user.choose, panel.links.state, state))
        self.timed("sort, filter or list the obstructions", partial(user.open_tab, panel.tabs, "Obstructions"))
        self.click("Export findings", panel.findings.export, lambda: True, self.folder / "findings.csv")
        user.open_tab(panel.tabs, "Links")
        link = next(link for link in panel.case.review.links if link.decision == "rejected")
        panel.select(link.id)
        user.press("D")
        for point in (link.points[0], link.points[-1]):
            self.timed("draw a link, each click", partial(user.click_point, user.layout.three_d, point))
        user.wait(lambda: not panel.case.busy)

    def press(self, key: str) -> list[float]:
        """Milliseconds until the scene has changed, the panel and the slices are drawn, and the 3D view is too."""
        user, marks = self.user, [time.perf_counter()]
        user.press(key, then_wait=False)
        for widgets in ([], [user.stack, *user.layout.slices.values()], [user.layout.three_d]):
            for widget in widgets:
                widget.repaint()
            marks.append(time.perf_counter())
        user.wait(lambda: time.perf_counter() > marks[-1] + 0.4)
        return [1000 * (mark - marks[0]) for mark in marks[1:]]

    def explore(self) -> None:
        user, panel = (
            self.user,
            self.enter("open Tree Topology, which analyses", "TreeTopology", lambda panel: panel.stage),
        )
        self.timed("select a branch, or recolour", partial(user.choose, panel.tree.colouring, "Diameter"))
        self.timed("select a branch, or recolour", partial(user.click_row, panel.tree.table, 9))
        self.click("correct a label", panel.tree.buttons["R2"], lambda: " is R2" in panel.tree.chosen.text)
        self.timed("… and its analysis, in the background", lambda: None, lambda: not panel.job.active)
        sliders = {
            panel.direction: [panel.direction.plane, panel.direction.azimuth, panel.direction.elevation],
            panel.proximity: [panel.proximity.radius],
            panel.cavity: [panel.cavity.radius],
            panel.placement: [panel.placement.morph],
        }
        for tab, own in sliders.items():
            self.timed("change tab", partial(user.open_tab, panel.tabs, tab.title))
            if tab is not panel.placement or tab.chosen:
                for slider, share in [(slider, share) for slider in own for share in (0.8, 0.5, 0.2)]:
                    self.timed("move a slider", partial(user.drag, slider, share))
                user.click_plot(next(iter(tab.plots.values())), 1)
                self.timed("click in a plot", partial(user.click, next(iter(tab.plots.values()))))
        user.open_tab(panel.tabs, "Compare")
        self.click("compare with before repair", panel.compare.unrepaired, lambda: panel.compare.distances)
        self.click("Export the results", panel.export, lambda: True, self.folder)

    def worklist(self) -> None:
        self.user.close_scene()
        (self.folder / "cases" / "case" / "edits.json").unlink(missing_ok=True)
        (self.folder / "cases" / FILE).write_text(Manifest({}, {"case": str(self.folder / "dicom")}).encode())
        panel = self.user.select_module("GapReview")
        self.click("a batch's next case, from DICOM", panel.worklist.open, lambda: panel.case, self.folder / "cases")


def _shows_its_case(panel: Any) -> bool:
    return not (panel.run.active or panel.case.busy)


def main(home: Path, sizes: list[str]) -> None:
    user, visits = start(home), []
    for size in sizes:
        visits.append(visit := Visit(user, large_scan() if size == "large" else make_phantom().ct, home / size))
        user.keep_cases_in(visit.folder / "own")
        for part in (visit.segment, visit.explore, visit.repair, visit.review, visit.worklist):
            part()
        user.reset()
    print(f"\n| action | {' | '.join(f'{size}, s | blocked' for size in sizes)} |\n|---{'|---|---' * len(sizes)}|")
    for name in visits[0].times:
        print(f"| {name} | {' | '.join(f'{value:.2f}' for each in visits for value in each.times[name])} |")
    assert not user.take_problems()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["small", "large"])
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), [only] if only else ["small", "large"])
