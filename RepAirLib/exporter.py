"""Exporting a case from a panel."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import slicer

from repair.errors import InputError
from RepAirLib import installer, settings, widgets
from RepAirLib.background import EXPECTED, Failed, explain
from RepAirLib.case import SceneCase
from RepAirLib.worker import Worker, engine


class Exporter:
    """The review and its mask are written at once. The worker then adds all that follows from them."""

    def __init__(self, message: widgets.Message) -> None:
        self.worker, self._message = Worker(), message

    def export(self, case: SceneCase) -> None:
        folder = widgets.askFolder("Export the case to an empty folder")
        if folder is None or not self._write(case, folder):
            return
        said = f"{case.takeNotices()} The case is in {folder}".strip()

        def without(what: str) -> Failed:
            return lambda cause: self._message.warn(f"{said}, but without {what}. {cause}")

        def addModels() -> None:
            arguments = ["export", str(folder), "-o", str(folder / "models")]
            self._run(lambda: arguments, lambda: self._message.show(f"{said}."), without("its surface and centreline"))

        self._message.show(f"{said}. Its measurements, its report and its models follow…")
        self._run(
            lambda: ["analyze", str(folder), *settings.atlasOptions()], addModels, without("measurements or a report")
        )

    def exportDicom(self, case: SceneCase) -> None:
        series = widgets.askFolder("Pick the folder with this scan's DICOM files")
        folder = series and widgets.askFolder("Export the DICOM segmentation to a folder")
        if not folder:
            return
        copy = tempfile.TemporaryDirectory(dir=slicer.app.temporaryPath, ignore_cleanup_errors=True)

        def end(show: Callable[[str], None], text: str) -> None:
            copy.cleanup()
            show(text)

        if self._write(case, Path(copy.name)):
            self._message.show(f"{case.takeNotices()} Writing the DICOM segmentation…".strip())
            self._run(
                lambda: ["export", copy.name, "-o", str(folder), "--dicom", str(series)],
                lambda: end(self._message.show, f"The DICOM segmentation is {folder / 'airways.dcm'}."),
                lambda cause: end(self._message.warn, f"Nothing was exported. {cause}"),
            )

    def _write(self, case: SceneCase, folder: Path) -> bool:
        try:
            case.export(folder)
        except EXPECTED as error:
            self._message.warn(f"Nothing was exported. {explain(error)}")
            return False
        return True

    def _run(self, arguments: Callable[[], list[str]], done: Callable[[], None], failed: Failed) -> None:
        try:
            if not installer.ready():
                raise InputError("the engine is not installed")
            command = arguments()
        except InputError as error:
            failed(explain(error))
            return
        self.worker.start(settings.enginePython(), engine(*command), lambda event: done(), failed)
