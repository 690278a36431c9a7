"""Exporting a case from a panel."""

from repair.errors import InputError
from RepAirLib import installer, settings, widgets
from RepAirLib.background import EXPECTED, explain
from RepAirLib.case import SceneCase
from RepAirLib.worker import Worker


class Exporter:
    """The review and its mask are written at once. The worker then adds the analysis and the report."""

    def __init__(self, message: widgets.Message) -> None:
        self.worker, self._message = Worker(), message

    def export(self, case: SceneCase) -> None:
        folder = widgets.askFolder("Export the case to an empty folder")
        if folder is None:
            return
        try:
            case.export(folder)
        except EXPECTED as error:
            self._message.warn(f"Nothing was exported. {explain(error)}")
            return
        said = f"{case.takeNotices()} The case is in {folder}".strip()

        def unanalysed(cause: str) -> None:
            self._message.warn(f"{said}, but without measurements or a report. {cause}")

        try:
            if not installer.ready():
                raise InputError("the engine is not installed")
            command = ["repair", "analyze", str(folder), *settings.atlasOptions(), "--progress", "json"]
        except InputError as error:
            unanalysed(explain(error))
            return
        self._message.show(f"{said}. Its measurements and its report follow…")
        self.worker.start(settings.enginePython(), command, lambda event: self._message.show(f"{said}."), unanalysed)
