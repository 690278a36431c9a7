"""Keys that work wherever the focus is, but only while their module is shown."""

from collections.abc import Callable

import qt
import slicer

from RepAirLib import widgets


class Keys:
    """`usable` says whether there is anything for a key to act on."""

    def __init__(self, usable: Callable[[], bool]) -> None:
        self._usable = usable
        self._shortcuts: list[qt.QShortcut] = []

    def bind(self, key: str, action: widgets.Action, repeats: bool = False) -> None:
        if window := slicer.util.mainWindow():
            shortcut = qt.QShortcut(window)
            shortcut.setKey(qt.QKeySequence(key))
            shortcut.setAutoRepeat(repeats)
            shortcut.setEnabled(False)
            shortcut.connect("activated()", lambda: self._usable() and action())
            self._shortcuts.append(shortcut)

    def button(self, title: str, keys: list[str], action: widgets.Action, repeats: bool = False) -> qt.QPushButton:
        """A button for the same action, which names the first key."""
        for key in keys:
            self.bind(key, action, repeats)
        made = widgets.button(f"{title} ({keys[0]})", action, " or ".join(keys))
        made.setMinimumWidth(60)
        made.setFocusPolicy(qt.Qt.NoFocus)
        return made

    def setOn(self, on: bool) -> None:
        for shortcut in self._shortcuts:
            shortcut.setEnabled(on)

    def remove(self) -> None:
        while self._shortcuts:
            self._shortcuts.pop().deleteLater()
