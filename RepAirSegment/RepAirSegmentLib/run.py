"""One run, from a CT in the scene to a case in the scene."""

import functools
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import slicer

from repair.imaging.files import write_volume
from repair.imaging.limits import check_ct, check_size
from repair.imaging.volume import Volume
from RepAirLib import cases, installer, settings
from RepAirLib.background import EXPECTED, Background, Failed, explain
from RepAirLib.case import SceneCase
from RepAirLib.nodes import acquiredAffine, merged, segmentLayers, volumeOf
from RepAirLib.worker import Event, Worker, engine

# What each step is called, and its stretch of the progress bar.
_STEPS = {
    "download": ("Downloading the model", 0.0, 1.0),
    "copy": ("Handing over the CT", 0.0, 0.05),
    "read": ("Reading the CT", 0.05, 0.1),
    "lungs": ("Finding the lungs", 0.1, 0.15),
    "segment": ("Segmenting the airways", 0.15, 0.7),
    "repair": ("Proposing links across gaps", 0.7, 0.76),
    "analyze": ("Measuring the tree", 0.76, 0.88),
    "write": ("Saving the case", 0.88, 0.93),
    "open": ("Opening the case", 0.93, 1.0),
}


@dataclass(frozen=True)
class Request:
    """With a `segmentationNode`, its `segmentIds` are repaired and no network runs. `folder` must be empty."""

    volumeNode: slicer.vtkMRMLVolumeNode
    model: str = "builtin"
    download: bool = False
    device: str = "auto"
    segmentationNode: slicer.vtkMRMLSegmentationNode | None = None
    segmentIds: list[str] = field(default_factory=list)
    folder: Path | None = None
    deep: bool = False


class Run:
    """Ends in one call of `done` or of `failed`. `progress` takes a share, or `None` where there is no telling."""

    def __init__(self, progress: Callable[[str, float | None], None], done: cases.Opened, failed: Failed) -> None:
        self.worker, self.active = Worker(), False
        self._progress, self._done, self._failed = progress, done, failed
        self._background = Background()
        self._leftovers: list[Path] = []

    def start(self, request: Request) -> None:
        self.active = True
        if installer.ready():
            self._download(request)
        else:
            installer.install(self.worker, lambda: self._download(request), self.stop, self._onEvent)
            if not self.active:  # stopped while PyTorch's installer, which cannot be interrupted, ran
                self.worker.stop()

    def open(self, folder: Path, volumeNode: slicer.vtkMRMLVolumeNode) -> None:
        self.active = True
        self._onEvent({"step": "open", "fraction": 0})
        cases.sceneCases().openFolder(folder, volumeNode, self._finish, self.stop)

    def stop(self, cause: str) -> None:
        if self.active:
            self.worker.stop()
            self._background.forget()
            cases.sceneCases().stopOpening()
            self._tidy()
            self._failed(cause)

    def _download(self, request: Request) -> None:
        if request.download:
            self._engine(["models", "download", request.model], lambda: self._handOver(request))
        else:
            self._handOver(request)

    def _handOver(self, request: Request) -> None:
        """Only voxels and geometry go to the worker."""
        self._onEvent({"step": "copy", "fraction": 0})
        try:
            ct, affine = volumeOf(request.volumeNode), acquiredAffine(request.volumeNode, refuseUneven=True)
            check_size(ct.shape[::-1])
            layers = request.segmentationNode and segmentLayers(
                request.segmentationNode, request.segmentIds, request.volumeNode
            )
            scratch = settings.newScratch()
            self._leftovers.append(scratch)
            folder = request.folder or cases.newFolder(request.volumeNode)
            self._leftovers += [] if request.folder else [folder]
        except EXPECTED as error:
            self.stop(explain(error))
            return
        arguments = ["run", str(scratch / "ct.nii"), "-o", str(folder), f"--model={request.model}"]
        forNetwork = ["--device", request.device] + ["--deep"] * request.deep
        arguments += ["--mask", str(scratch / "mask.nii.gz")] if layers else forNetwork

        def write() -> None:
            check_ct(ct)
            write_volume(Volume(ct.array, affine), scratch / "ct.nii")
            if layers:
                labels = merged(layers)
                mask = labels.with_array(labels.array > 0).resampled_like(ct)
                write_volume(Volume(mask.array, affine), scratch / "mask.nii.gz")

        def written() -> None:
            self._leftovers = [scratch]
            self.open(folder, request.volumeNode)

        self._background.run(write, lambda nothing: self._engine(arguments, written), self.stop)

    def _engine(self, arguments: list[str], done: Callable[[], None]) -> None:
        self.worker.start(settings.enginePython(), engine(*arguments), lambda event: done(), self.stop, self._onEvent)

    def _onEvent(self, event: Event) -> None:
        if "step" in event:
            text, start, end = _STEPS[event["step"]]
            self._progress(text, start + (end - start) * event["fraction"])
        elif not self._leftovers:  # the installer's lines; the engine's stray ones would only alarm
            self._progress(event["text"], None)

    def _finish(self, case: SceneCase) -> None:
        self._tidy()
        self._done(case)

    def _tidy(self) -> None:
        """Queued behind a copy of the CT that may still be under way."""
        leftovers, self._leftovers, self.active = self._leftovers, [], False
        for path in leftovers:
            self._background.run(functools.partial(shutil.rmtree, path, True), lambda nothing: None, self._failed)
