"""Analysing a subject, and comparing two, in the worker."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import slicer

from repair.case import encode_corrections, read_corrections, read_results, update, write_files
from repair.errors import InputError
from repair.imaging.files import write_volume
from repair.imaging.limits import check_ct
from repair.imaging.volume import Volume
from RepAirLib import installer, settings
from RepAirLib.background import EXPECTED, Background, Failed, explain
from RepAirLib.nodes import merged, segmentLayers, visibleSegments, volumeOf
from RepAirLib.worker import Event, Worker, engine
from TreeTopologyLib import tables
from TreeTopologyLib.subject import CORRECTIONS, Subject


class Job:
    """One at a time: starting another ends the one before. `changed` is called when `active` does."""

    def __init__(self, changed: Callable[[], None], failed: Failed) -> None:
        self.worker, self.active = Worker(), False
        self._changed, self._failed = changed, failed
        self._background = Background()
        self._scratch: Path | None = None

    def analyse(
        self,
        subject: Subject,
        done: Callable[[], None],
        volumeNode: slicer.vtkMRMLVolumeNode | None = None,
        lobesNode: slicer.vtkMRMLSegmentationNode | None = None,
    ) -> None:
        """The CT and the lobes stay with the case, so they need only be given once."""
        self._begin(functools.partial(self._analyse, subject, done, volumeNode, lobesNode))

    def compare(self, subjects: list[Subject], done: Callable[[Event], None]) -> None:
        def start(scratch: Path) -> None:
            folders = [scratch / str(number) for number in range(2)]
            for subject, folder in zip(subjects, folders, strict=True):
                folder.mkdir()
                write_files(subject.files, folder)
            self._engine(
                ["compare", *map(str, folders)], lambda event: self._end(functools.partial(done, event["distances"]))
            )

        self._begin(start)

    def stop(self, cause: str = "") -> None:
        if self.active:
            self.worker.stop()
            self._background.forget()
            self._end(functools.partial(self._failed, cause))

    def _begin(self, start: Callable[[Path], None]) -> None:
        def ready() -> None:
            self._scratch = settings.newScratch()
            start(self._scratch)

        self.stop()
        self.active = True
        self._changed()
        if installer.ready():
            self._guarded(ready)
        else:
            installer.install(self.worker, functools.partial(self._guarded, ready), self.stop, lambda event: None)

    def _analyse(
        self,
        subject: Subject,
        done: Callable[[], None],
        volumeNode: slicer.vtkMRMLVolumeNode | None,
        lobesNode: slicer.vtkMRMLSegmentationNode | None,
        scratch: Path,
    ) -> None:
        node, inputs = subject.segmentationNode, dict[str, Callable[[], Volume]]()
        if subject.case:
            subject.case.refresh()
            if subject.case.unsaved:
                raise InputError(subject.case.trouble)
            folder = subject.case.store.saved_in
            if "ct.json" not in subject.case.store.others:
                inputs["ct.nii"] = functools.partial(_checked, subject.case.ct)
        else:
            folder = settings.casesHome() / f"mask_{subject.voxelStamp()}"
            if not (folder / "case.json").exists():
                inputs["mask.nii.gz"] = functools.partial(merged, subject.layers())
            elif not subject.node.GetParameter(CORRECTIONS):
                subject.correct(read_corrections(folder))
            if volumeNode and volumeNode.GetParentTransformNode() is not node.GetParentTransformNode():
                raise InputError("the CT and the segmentation must be under the same transform")
            if volumeNode:
                inputs["ct.nii"] = functools.partial(_checked, volumeOf(volumeNode))
        if lobesNode:
            back = np.linalg.inv(subject.placement)
            layers = segmentLayers(lobesNode, visibleSegments(lobesNode), node)
            inputs["lobes.nii.gz"] = functools.partial(
                merged, [(Volume(x.array, back @ x.affine), value) for x, value in layers]
            )
        stamp = subject.stamp()
        options = [f"--{name.split('.')[0]}={scratch / name}" for name in inputs if not name.startswith("mask")]
        options += settings.atlasOptions()

        def write() -> None:
            for name, make in inputs.items():
                write_volume(make(), scratch / name)

        def ofMask() -> None:
            self._engine(
                ["analyze", str(scratch / "mask.nii.gz"), "-o", str(folder), *options],
                lambda event: ofCase() if subject.corrections else finish(),
            )

        def ofCase() -> None:
            if not subject.case and subject.corrections != read_corrections(folder):
                with update(folder) as staging:
                    write_files({CORRECTIONS: encode_corrections(subject.corrections)}, staging)
            self._engine(["analyze", str(folder), *options], lambda event: finish())

        def finish() -> None:
            if node.GetScene() is None:
                raise InputError("the segmentation is no longer in the scene")
            subject.keep(read_results(folder), stamp)
            tables.publish(subject)
            self._end(done)

        self._background.run(write, lambda nothing: ofMask() if "mask.nii.gz" in inputs else ofCase(), self.stop)

    def _engine(self, arguments: list[str], done: Callable[[Event], None]) -> None:
        self.worker.start(
            settings.enginePython(),
            engine(*arguments),
            lambda event: self._guarded(functools.partial(done, event)),
            self.stop,
        )

    def _guarded(self, step: Callable[[], None]) -> None:
        try:
            step()
        except EXPECTED as error:
            self.stop(explain(error))

    def _end(self, then: Callable[[], None]) -> None:
        if self._scratch:
            self._background.run(
                functools.partial(shutil.rmtree, self._scratch, True), lambda nothing: None, self._failed
            )
        self._scratch, self.active = None, False
        self._changed()
        then()


def _checked(ct: Volume) -> Volume:
    check_ct(ct)
    return ct
