"""Wrappers with PythonQt's semantics: a property is not callable, and an unknown name is an error."""

import inspect
import traceback

from PyQt5 import QtCore

from .exposed_api import CLASSES, get_argument_counts, get_members

logged_errors = []
"""Errors that PythonQt would only print: exceptions in slots, and failed connections."""


class StrictWrapper:
    def __init__(self, target):
        class_name = next(base.__name__ for base in type(target).__mro__ if base.__name__ in CLASSES)
        vars(self).update(_target=target, _class=class_name)

    def __getattr__(self, name):
        if name in get_members(self._class, "properties"):
            name = "objectName" if name == "name" else name
            return self._target.property(name) if _is_qt_property(self._target, name) else getattr(self._target, name)
        if name in get_argument_counts(self._class):
            return lambda *arguments: self._call_method(name, arguments)  # PythonQt takes no keywords
        raise AttributeError(f"{self._class} has no attribute named '{name}'")

    def __setattr__(self, name, value):
        if name not in get_members(self._class, "properties"):
            raise AttributeError(f"'{name}' does not exist on {self._class} and creating new attributes is not allowed")
        current_value = getattr(self, name)
        accepted_types = {float: (int, float), tuple: (list, tuple)}.get(type(current_value), type(current_value))
        if not isinstance(value, accepted_types):
            raise AttributeError(f"Property '{name}' does not accept an object of type {type(value).__name__}")
        if not _is_qt_property(self._target, name):
            setattr(self._target, name, value)
        elif not self._target.setProperty(name, value):
            raise AttributeError(f"Property '{name}' of {self._class} is not writable")

    def _call_method(self, name, arguments):
        if len(arguments) not in get_argument_counts(self._class)[name]:
            raise ValueError(f"Could not find matching overload of {self._class}.{name} for {len(arguments)} arguments")
        if name == "connect":
            return self._connect(*arguments)
        return wrap(getattr(self._target, name)(*map(unwrap, arguments)))

    def _connect(self, signal, slot):
        if signal not in get_members(self._class, "signals"):
            logged_errors.append(f"PythonQt: QObject::connect() signal '{signal}' does not exist on {self._class}")
            return False
        signal_argument_count = 0 if signal.endswith("()") else signal.count(",") + 1
        parameters = inspect.signature(slot).parameters.values()
        is_variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
        argument_count = signal_argument_count if is_variadic else min(signal_argument_count, len(parameters))

        def call_slot(*arguments):
            try:
                slot(*arguments[:argument_count])
            except Exception:
                logged_errors.append(traceback.format_exc())

        getattr(self._target, signal.partition("(")[0]).connect(call_slot)
        return True


def wrap(value):
    if isinstance(value, list):
        return list(map(wrap, value))
    return StrictWrapper(value) if isinstance(value, QtCore.QObject) else value


def unwrap(value):
    """Return the PyQt object of a `StrictWrapper`."""
    return value._target if isinstance(value, StrictWrapper) else value


def _is_qt_property(target, name):
    return target.metaObject().indexOfProperty(name) >= 0
