"""The choice of model, depth and device, and of the Python that runs the engine."""

from pathlib import Path

import qt

from RepAirLib import installer, settings, widgets
from RepAirLib.worker import Event, Worker, engine

_BROWSE = "Another nnU-Net model folder…"


class Options:
    """The engine is asked which devices and models it has: only its own Python can tell."""

    def __init__(self, form: qt.QFormLayout, layout: qt.QVBoxLayout) -> None:
        self.worker = Worker()
        self._answered = False
        self._bytesToDownload: dict[str, int] = {}
        self.model, self.depth, self.device = (widgets.narrowCombo() for _ in range(3))
        self.model.addItem("Built in", "builtin")
        self.model.addItem(_BROWSE, "")
        self.model.connect("activated(int)", self._onModel)
        self.depth.addItem("Usual", "usual")
        self.depth.addItem("Deep: also branches with a faint wall", "deep")
        self.depth.setToolTip("Deep gains most on a smooth kernel. Compare only trees that were made with one setting.")
        self.device.addItem("Automatic", "auto")
        form.addRow("Model:", self.model)
        form.addRow("Depth:", self.depth)
        form.addRow("Device:", self.device)

        self.box, engine = widgets.section(layout, "Engine", collapsed=True)
        self.python = self._pathRow(engine, "Python:", settings.PYTHON, "Slicer's own")
        self.python.setToolTip("A Python program, or the folder of an environment, where RepAir's engine is installed.")
        self.cases = self._pathRow(engine, "Cases go to:", settings.CASES, str(settings.casesHome()))
        self.status = widgets.Message()
        engine.addRow(self.status.label)

    @property
    def bytesToDownload(self) -> int:
        return self._bytesToDownload.get(self.model.currentData, 0)

    def check(self, again: bool = False) -> None:
        if (self._answered or self.worker.pid) and not again:
            return
        self._answered = False
        if installer.ready():
            self._showDevices("Automatic (checking…)", {})
            self.worker.start(settings.enginePython(), engine("info"), self._onInfo, self._onFailure)
        else:
            self.worker.stop()
            self._showDevices("Automatic (known once the engine is installed)", {})
            self.status.show("The engine is not installed yet. Apply will offer to install it.")

    def _pathRow(self, form: qt.QFormLayout, title: str, key: str, placeholder: str) -> qt.QLineEdit:
        edit = qt.QLineEdit(settings.read(key))
        edit.setPlaceholderText(placeholder)

        def keep() -> None:
            if edit.text != settings.read(key):
                settings.write(key, edit.text)
                self.check(again=key == settings.PYTHON)

        def browse() -> None:
            if folder := widgets.askFolder(title):
                edit.setText(str(folder))
                keep()

        edit.connect("editingFinished()", keep)
        form.addRow(title, widgets.row(edit, widgets.button("Browse…", browse), stretch=0))
        return edit

    def _onModel(self, index: int) -> None:
        if not self.model.currentData:
            folder = widgets.askFolder("An nnU-Net v2 model folder")
            if folder:
                self.model.insertItem(index, Path(folder).name, str(folder))
            self.model.setCurrentIndex(index if folder else 0)

    def _onInfo(self, info: Event) -> None:
        self._answered, self._bytesToDownload = True, info["models"]
        self._showDevices(f"Automatic: {next(iter(info['devices'].values()))}", info["devices"])
        for name, size in list(info["models"].items())[1:]:
            if self.model.findData(name) < 0:
                self.model.insertItem(1, name, name)
            self.model.setItemText(
                self.model.findData(name), f"{name} ({size / 1e6:.0f} MB to download)" if size else name
            )
        self.status.show(f"RepAir {info['version']} is ready.")

    def _onFailure(self, cause: str) -> None:
        self._showDevices("Unknown: see Engine", {})
        self.status.warn(f"That Python cannot run the engine. {cause}")
        self.box.collapsed = False

    def _showDevices(self, automatic: str, devices: dict[str, str]) -> None:
        self.device.setItemText(0, automatic)
        for name, description in devices.items():
            if self.device.findData(name) < 0:
                self.device.addItem(description, name)
