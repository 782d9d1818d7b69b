"""The widgets, task runner and views that a panel shares with its sections."""

from collections.abc import Callable
from html import escape
from typing import Any

import qt
import slicer

from crosstrack.errors import InputError

from ..Tasks import Status, Steps
from .TaskRunner import Task, TaskRunner
from .ViewController import ViewController

_BUSY_MESSAGE = "Wait for the running task, or cancel it."


class PanelControls:
    """Connects and enables the buttons of `ui`. `onStatus` is as for `TaskRunner`."""

    def __init__(self, ui: Any, onStatus: Callable[[Status | None], None]) -> None:
        self.ui = ui
        self.runner = TaskRunner(ui, onStatus)
        self.views = ViewController()
        self._onStatus = onStatus
        self._toolTips: dict[str, str] = {}

    def notifyChanged(self) -> None:
        """Have the panel update all of its controls."""
        self._onStatus(None)

    @property
    def segment(self) -> tuple[Any, str]:
        """The selected segmentation and segment ID."""
        return self.ui.tumorSegmentSelector.currentNode(), self.ui.tumorSegmentSelector.currentSegmentID()

    def selectSegment(self, segmentation: slicer.vtkMRMLSegmentationNode, segmentId: str) -> None:
        self.ui.tumorSegmentSelector.setCurrentNode(segmentation)
        self.ui.tumorSegmentSelector.setCurrentSegmentID(segmentId)

    def getSegmentError(self) -> str | None:
        node, segmentId = self.segment
        return None if node and node.GetSegmentation().GetSegment(segmentId) else "Select the tumor's segment."

    def connectButton(self, buttonName: str, handler: Callable[[], object]) -> None:
        """Call `handler` on a click, and display any `InputError`."""

        def onClicked() -> None:
            try:
                handler()
            except InputError as error:
                slicer.util.errorDisplay(str(error))

        getattr(self.ui, buttonName).connect("clicked()", onClicked)

    def connectTask(self, buttonName: str, task: Task) -> None:
        """Start `task` on a click."""
        self.connectButton(buttonName, lambda: self.runner.start(task))

    def loadFile(self, title: str, selector: Any, loadNode: Callable[[str], slicer.vtkMRMLNode]) -> None:
        """Ask for a file, and select the node that `loadNode` returns for its path."""

        def loadSteps() -> Steps[None]:
            yield Status("Reading")
            selector.setCurrentNode(loadNode(path))

        if path := qt.QFileDialog.getOpenFileName(selector, title):
            self.runner.start(loadSteps)

    def updateButtonState(
        self, buttonName: str, disabledReason: str | None = None, hintLabel: Any = None, *, allowBusy: bool = False
    ) -> None:
        """Enable a button, or disable it and show `disabledReason` in its tool tip and in `hintLabel`."""
        if hintLabel is not None:
            setLabelText(hintLabel, disabledReason)
        if self.runner.isBusy and not allowBusy:
            disabledReason = _BUSY_MESSAGE
        button = getattr(self.ui, buttonName)
        defaultToolTip = self._toolTips.setdefault(buttonName, button.toolTip)
        button.enabled = disabledReason is None
        button.toolTip = escape(disabledReason, quote=False) if disabledReason else defaultToolTip


def setLabelText(label: Any, text: str | None) -> None:
    """Set a label's text, and hide the label if there is none."""
    label.text = text or ""
    label.visible = bool(text)
