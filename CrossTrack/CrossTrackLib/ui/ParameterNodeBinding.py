"""Synchronize widgets with the parameter node, so that a saved scene restores its settings."""

from collections.abc import Callable, Iterable
from typing import Any

import slicer

# The change signal and the value property, by the suffix of a widget's name.
_VALUE_WIDGETS = {
    "SpinBox": ("valueChanged(double)", "value"),
    "CheckBox": ("toggled(bool)", "checked"),
    "ComboBox": ("currentIndexChanged(int)", "currentText"),
    "LineEdit": ("textChanged(QString)", "text"),
    "TabWidget": ("currentChanged(int)", "currentIndex"),
}
_NODE_CHANGED = "currentNodeChanged(vtkMRMLNode*)"
_SEGMENT_CHANGED = "currentSegmentChanged(QString)"


class ParameterNodeBinding:
    """Stores each widget's value under the widget's name. The values at construction are the defaults.

    Parameters
    ----------
    widgetNames : iterable of str
        In the order in which they are restored.
    onChanged : callable
        Called with the names of the widgets that the user or the parameter node has changed.
    """

    def __init__(
        self, ui: Any, widgetNames: Iterable[str], getNode: Callable[[], Any], onChanged: Callable[[set[str]], None]
    ) -> None:
        self._widgets = {name: getattr(ui, name) for name in widgetNames}
        self._getNode = getNode
        self._onChanged = onChanged
        self._defaults = {name: self._readWidget(name) for name in self._widgets}
        self._lastValues = dict(self._defaults)
        self._isSynchronizing = False
        for name, widget in self._widgets.items():
            for signal in _getSignals(name):
                widget.connect(signal, lambda _value, name=name: self._updateNode(name))

    def updateWidgets(self) -> None:
        """Set all widgets from the parameter node."""
        if self._isSynchronizing:
            return
        node = self._getNode()
        self._isSynchronizing = True
        try:
            for name in self._widgets:
                self._writeWidget(name, node.GetNodeReference(name), node.GetParameter(name) or self._defaults[name][1])
        finally:
            self._isSynchronizing = False
        self._notifyChanges()

    def _updateNode(self, name: str) -> None:
        # Selectors change spuriously while a scene loads or closes.
        if self._isSynchronizing or slicer.mrmlScene.IsBatchProcessing():
            return
        selectedNode, text = self._readWidget(name)
        node = self._getNode()
        self._isSynchronizing = True
        try:
            if name.endswith("Selector"):
                node.SetNodeReferenceID(name, selectedNode and selectedNode.GetID())
            node.SetParameter(name, text)
        finally:
            self._isSynchronizing = False
        self._notifyChanges()

    def _notifyChanges(self) -> None:
        previousValues = self._lastValues
        self._lastValues = {name: self._readWidget(name) for name in self._widgets}
        if changedNames := {name for name, value in previousValues.items() if value != self._lastValues[name]}:
            self._onChanged(changedNames)

    def _readWidget(self, name: str) -> tuple[Any, str]:
        """Return a widget's selected node, if any, and its value as text."""
        widget = self._widgets[name]
        if name.endswith("Selector"):
            return widget.currentNode(), widget.currentSegmentID() if name.endswith("SegmentSelector") else ""
        return None, str(getattr(widget, _getSignalAndProperty(name)[1]))

    def _writeWidget(self, name: str, selectedNode: Any, text: str) -> None:
        widget = self._widgets[name]
        if self._readWidget(name) == (selectedNode, text):
            return
        if name.endswith("Selector"):
            widget.setCurrentNode(selectedNode)
            if name.endswith("SegmentSelector"):
                widget.setCurrentSegmentID(text)
        elif name.endswith("ComboBox"):
            widget.currentIndex = max(widget.findText(text), 0)
        elif name.endswith("SpinBox"):
            widget.value = float(text)
        elif name.endswith("TabWidget"):
            widget.currentIndex = int(text)
        elif name.endswith("CheckBox"):
            widget.checked = text == "True"
        else:
            widget.text = text


def _getSignalAndProperty(name: str) -> tuple[str, str]:
    return next(entry for suffix, entry in _VALUE_WIDGETS.items() if name.endswith(suffix))


def _getSignals(name: str) -> list[str]:
    if name.endswith("SegmentSelector"):
        return [_NODE_CHANGED, _SEGMENT_CHANGED]
    return [_NODE_CHANGED if name.endswith("Selector") else _getSignalAndProperty(name)[0]]
