"""Initialize widgets from the core's option declarations, and read them back as options."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, cast

from crosstrack.options import Option, get_options


class OptionBinding[Options]:
    """Sets the default, limits and choices of widgets from the fields of a dataclass.

    A spin box at 0 and an empty line edit represent a default of None. A line edit is empty for any default.

    Parameters
    ----------
    optionsClass : type
    widgetNames : mapping
        For each field, the name of its widget, or of one spin box per component.
    """

    def __init__(self, ui: Any, optionsClass: type[Options], widgetNames: Mapping[str, str | tuple[str, ...]]) -> None:
        self._ui = ui
        self._optionsClass = optionsClass
        self._widgetNames = widgetNames
        self._defaults = {field.name: field.default for field in fields(cast(Any, optionsClass))}
        self.widgetNames: list[str] = []
        options = get_options(optionsClass)
        for keyword, names in widgetNames.items():
            default: Any = self._defaults[keyword]
            for name, value in [(names, default)] if isinstance(names, str) else zip(names, default, strict=True):
                self._initializeWidget(name, value, options.get(keyword) or Option(""))
                self.widgetNames.append(name)

    def readOptions(self, **overrides: Any) -> Options:
        """Return the widgets' values, and `overrides`, as an instance of the dataclass."""
        values = {
            keyword: self._readValue(names, self._defaults[keyword]) for keyword, names in self._widgetNames.items()
        }
        return self._optionsClass(**values, **overrides)

    def _initializeWidget(self, name: str, default: Any, option: Option) -> None:
        widget = getattr(self._ui, name)
        if name.endswith("SpinBox"):
            minimum, maximum = option.limits
            if math.isfinite(maximum):
                widget.minimum = 0.0 if default is None else float(minimum)
                widget.maximum = float(maximum)
            widget.value = float(default or 0)
        elif name.endswith("ComboBox"):
            widget.addItems(list(option.choices))
            widget.currentIndex = option.choices.index(default)
        elif name.endswith("CheckBox"):
            widget.checked = default
        elif name.endswith("LineEdit") and default:
            widget.placeholderText = default

    def _readValue(self, name: str | tuple[str, ...], default: Any) -> Any:
        if not isinstance(name, str):
            return tuple(map(self._readValue, name, default))
        widget = getattr(self._ui, name)
        if name.endswith("SpinBox"):
            return None if default is None and widget.value == 0 else widget.value
        if name.endswith("ComboBox"):
            return widget.currentText
        if name.endswith("CheckBox"):
            return widget.checked
        return (widget.currentPath if name.endswith("PathEdit") else widget.text) or default
