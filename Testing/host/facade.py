"""PySide6 made to behave as PythonQt, and to refuse what PythonQt would.

Only the names in qt_names.txt get through, so a name that only PySide6 or Qt 6 has cannot slip into a module.
"""

import enum
import inspect
import re
import types
from pathlib import Path

import shiboken6
from PySide6 import QtCore, QtGui, QtWidgets

ALLOWED = {
    f"{line.split()[0]}.{member}"
    for line in (Path(__file__).parent / "qt_names.txt").read_text().splitlines()
    if line and not line.startswith("#")
    for member in ["", *line.split()[1:]]
}
_wrappers = {}


def check(raw_class, member):
    if not any(f"{base.__name__}.{member}" in ALLOWED for base in raw_class.__mro__[: None if member else 1]):
        raise AttributeError(f"{raw_class.__name__}.{member} is not in qt_names.txt: check it against Slicer's source")


class Enum(int):
    """PythonQt's enum values are integers."""

    def __new__(cls, raw):
        made = super().__new__(cls, raw.value)
        made.raw = raw
        return made

    def __or__(self, other):
        return Enum(self.raw | other.raw)


def wrap(value):
    if isinstance(value, enum.Enum):
        return Enum(value)
    if isinstance(value, list):
        return [wrap(item) for item in value]
    if not isinstance(value, shiboken6.Shiboken.Object):
        return value
    wrapper = object.__new__(wrapped_class(type(value)))
    vars(wrapper)["raw"] = value
    return wrapper


def unwrap(value):
    if type(value).__module__ == "numpy" or isinstance(value, Path):
        raise ValueError(f"PythonQt does not convert a {type(value).__name__}")
    return value.raw if isinstance(value, (Wrapper, Enum)) else value


def _callable(function):
    def call(*arguments, **keywords):
        if keywords:
            raise ValueError("Qt's methods take no keyword arguments")
        return wrap(function(*map(unwrap, arguments)))

    return call


def _trimmed(slot):
    """A slot gets as many of the signal's arguments as it has parameters, defaults included."""
    if inspect.isfunction(slot) or inspect.ismethod(slot):
        code = slot.__code__
        count = None if code.co_flags & inspect.CO_VARARGS else code.co_argcount - inspect.ismethod(slot)
    else:
        count = None
    return lambda *arguments: slot(*map(wrap, arguments[:count]))


class WrapperType(type):
    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        check(cls.raw_class, name)
        found = getattr(cls.raw_class, name)
        return wrap(found) if isinstance(found, enum.Enum) else _callable(found)


class Wrapper(metaclass=WrapperType):
    def __init__(self, *arguments):
        raw_class = self.raw_class
        if overrides := [name for name in dir(type(self)) if name.endswith("Event")]:
            forwards = {name: lambda raw, event, name=name: getattr(self, name)(wrap(event)) for name in overrides}
            raw_class = type(raw_class.__name__, (raw_class,), forwards)
        vars(self)["raw"] = raw_class(*map(unwrap, arguments))

    def _is_property(self, name):
        if not shiboken6.isValid(self.raw):
            raise ValueError(f"{name} of a destroyed {self.raw_class.__name__}")
        return isinstance(self.raw, QtCore.QObject) and self.raw.metaObject().indexOfProperty(name) >= 0

    def __getattr__(self, name):
        check(self.raw_class, name)
        return wrap(self.raw.property(name)) if self._is_property(name) else _callable(getattr(self.raw, name))

    def __setattr__(self, name, value):
        if self._is_property(name):
            check(self.raw_class, name)
            assert self.raw.setProperty(name, unwrap(value)), f"cannot set {name} to {value!r}"
        elif type(self) is wrapped_class(self.raw_class) or hasattr(self.raw, name):
            raise AttributeError(f"PythonQt does not allow setting {name} on a {self.raw_class.__name__}")
        else:
            vars(self)[name] = value

    def connect(self, signature, slot):
        check(self.raw_class, signature)
        name, parameters = re.fullmatch(r"(\w+)\((.*)\)", signature).groups()
        count, trimmed = len(parameters.split(",")) if parameters else 0, _trimmed(slot)
        getattr(self.raw, name).connect(lambda *arguments: trimmed(*arguments[:count]))
        return True


def wrapped_class(raw_class):
    if raw_class not in _wrappers:
        _wrappers[raw_class] = WrapperType(raw_class.__name__, (Wrapper,), {"raw_class": raw_class})
    return _wrappers[raw_class]


def module(name, *sources):
    """A module of the classes in `sources`, wrapped."""

    def find(class_name):
        found = next((getattr(source, class_name) for source in sources if hasattr(source, class_name)), None)
        if class_name.startswith("_") or found is None:
            raise AttributeError(f"{name} has no {class_name}")
        check(found, "")
        return wrapped_class(found)

    made = types.ModuleType(name)
    made.__getattr__ = find
    return made


qt = module("qt", QtWidgets, QtGui, QtCore)
