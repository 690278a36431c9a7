"""What the modules use of `slicer.ScriptedLoadableModule`."""

import unittest


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent, self.moduleName = parent, type(self).__name__


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        """The original adds the developer's section here."""


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        self.shown = message
