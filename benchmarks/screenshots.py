"""Make the pictures of the panels in docs/, by using the modules in the test host on a public scan."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmarks.slicer_host import start
from repair.gaps.link import LABELS
from repair.review.session import Review
from training.data import DICOM_SCAN, scan_path

DOCS = Path(__file__).parents[1] / "docs"


def plainest(review: Review, label: str) -> int:
    own = [link for link in review.offered() if link.label == label and link.length_mm < 20]
    return max(own, key=lambda link: link.confidence**30 * link.radius_mm**1.5 * link.length_mm).id


def draw_examples(user: Any, panel: Any, home: Path) -> None:
    """The panel's evidence for a plain link of each class, side by side."""
    pictures = []
    for label in LABELS:
        panel.select(plainest(panel.case.review, label))
        user.wait()
        panel.evidence.canvas.raw.grab().save(str(home / "link.png"))
        pictures.append(np.array(ImageOps.expand(Image.open(home / "link.png").convert("RGB"), 8, "#EFEFEF")))
    Image.fromarray(np.hstack(pictures)).save(DOCS / "links.png")


def main(home: Path) -> None:
    user = start(home)

    from RepAirLib import views

    with scan_path(DICOM_SCAN) as folder:
        views.showScan(user.load_volume(min(folder.rglob("*.dcm")), DICOM_SCAN), fit=True)
    segmenting = user.select_module("RepAirSegment")
    user.click(segmenting.apply)
    user.wait(lambda: not (segmenting.run.active or segmenting.case.busy))
    user.screenshot(DOCS / "segment.png")

    reviewing = user.select_module("GapReview")
    user.wait(lambda: reviewing.case)
    review = reviewing.case.review
    user.click_row(reviewing.links.table, next(key for key in reviewing.links.table.keys if review.link(key).applied))
    user.press("A")
    user.click_row(reviewing.links.table, plainest(review, "obstruction"))
    user.wait(lambda: not reviewing.case.busy)
    user.screenshot(DOCS / "review.png")
    draw_examples(user, reviewing, home)

    exploring = user.select_module("TreeTopology")
    user.wait(lambda: exploring.stage)
    user.click_row(exploring.tree.table, exploring.subject.analysis.labelling.bronchi["R8"])
    user.screenshot(DOCS / "topology.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
