"""Step 3: the images, the initial position, and the start of tracking."""

from collections.abc import Callable, Sequence
from typing import Any

import slicer

from crosstrack.options import parse_parameters
from crosstrack.qa.evaluation import RunConditions

from ..LiveTracking import LiveTracking
from ..Logic import CrossTrackLogic
from ..nodes.Provenance import findSimulationDescription
from ..nodes.Sequences import ensureCommonBrowser, getFirstProxies, selectIndexValue
from ..Overlays import showOnly
from ..Tasks import Steps
from ..TrackResult import TrackResult
from .BasePanel import getSelectionError
from .Layouts import IMAGES_LAYOUT
from .LiveSection import LiveSection
from .LocalizationSection import LocalizationSection
from .PanelControls import PanelControls, setLabelText

SEQUENCES_TAB, LIVE_TAB = range(2)


class TrackStep:
    """`monitorSteps` displays a run as it progresses, like `BasePanel.monitorSteps`."""

    def __init__(
        self, controls: PanelControls, logic: CrossTrackLogic, monitorSteps: Callable[[Steps[TrackResult]], Steps[None]]
    ) -> None:
        self._controls = controls
        self._ui = controls.ui
        self._logic = logic
        self._monitorSteps = monitorSteps
        self.localization = LocalizationSection(controls, logic, self)
        self.live = LiveSection(controls, self._startLiveTracking, self._storeLiveRecording)
        self.widgetNames = (
            *("plane1Selector", "plane2Selector", "singlePlaneCheckBox", "frameRateSpinBox", "parametersLineEdit"),
            *("sourceTabWidget", *self.localization.widgetNames, *self.live.widgetNames),
        )
        controls.connectTask("applyButton", self._applySteps)

    @property
    def planes(self) -> list[Any]:
        planes = [self._ui.plane1Selector.currentNode(), self._ui.plane2Selector.currentNode()]
        return planes[:1] if self._ui.singlePlaneCheckBox.checked else planes

    @property
    def isLive(self) -> bool:
        return self._ui.sourceTabWidget.currentIndex == LIVE_TAB

    @property
    def images(self) -> list[Any]:
        """The selected live volumes or sequences, one per plane."""
        return self.live.volumes if self.isLive else self.planes

    def getImagesError(self) -> str | None:
        """Return why `images` cannot be tracked, or None."""
        if self.isLive:
            return self.live.getVolumesError()
        planes = self.planes
        errors = [getSelectionError(node, f"the sequence of plane {index + 1}") for index, node in enumerate(planes)]
        errors.append("Select two different sequences." if len(set(planes)) < len(planes) else None)
        return next(filter(None, errors), None)

    def selectPlanes(self, planes: Sequence[slicer.vtkMRMLSequenceNode]) -> None:
        self._ui.sourceTabWidget.currentIndex = SEQUENCES_TAB
        for selector, plane in zip((self._ui.plane1Selector, self._ui.plane2Selector), [*planes, None], strict=False):
            selector.setCurrentNode(plane)

    def reset(self) -> None:
        self.live.stop()
        self.localization.reset()

    def updateControls(self) -> None:
        ui = self._ui
        isRunning = self.live.tracking is not None
        disabledReason = None if isRunning else self.localization.getModelError() or self.getImagesError()
        setLabelText(ui.applyHintLabel, disabledReason)
        self._controls.updateButtonState("applyButton", "Stop live tracking first." if isRunning else disabledReason)
        ui.applyButton.visible = not self.isLive and not isRunning
        ui.liveButton.visible = self.isLive or isRunning
        ui.sourceTabWidget.enabled = not isRunning
        ui.plane2Selector.enabled = ui.live2Selector.enabled = not ui.singlePlaneCheckBox.checked
        description = self.images[0] and findSimulationDescription(self.images[0])
        setLabelText(ui.dataNoteLabel, " ".join(RunConditions(simulation=description).collect_warnings()))
        self.localization.updateControls("Stop live tracking first." if isRunning else None)
        self.live.updateControls(disabledReason)

    def showViews(self) -> None:
        """Show the first frame pair with the model, and have the tracker propose its position if that is due."""
        self.showFirstFrames()
        self.localization.proposeIfDue()

    def showFirstFrames(self) -> list[slicer.vtkMRMLVolumeNode]:
        """Show the live volumes or the first frames of the sequences, and return the displayed volumes."""
        volumes = list(filter(None, self.live.volumes)) if self.isLive else []
        if not self.isLive and (planes := [plane for plane in self.planes if getSelectionError(plane, "") is None]):
            browser = ensureCommonBrowser(planes)
            selectIndexValue(browser, planes[0].GetNthIndexValue(0))
            self._controls.views.showBrowser(browser)
            volumes = getFirstProxies(planes)
        if volumes:
            start = self.localization.startPoint
            showOnly(start, segmentation=self._controls.segment[0])
            focusRas = start.focusRas if start else None
            self._controls.views.showImages(IMAGES_LAYOUT, volumes, focusRas=focusRas, zoomIn=True)
        return volumes

    def _getTrackerOptions(self) -> dict[str, Any]:
        return {
            **self.localization.getTrackerOptions(),
            "parameters": parse_parameters(self._ui.parametersLineEdit.text),
        }

    def _applySteps(self) -> Steps[None]:
        options = {"frameRateHz": self._ui.frameRateSpinBox.value or None, **self._getTrackerOptions()}
        segment, method = self.localization.prepareSegment(), self._ui.methodComboBox.currentText
        yield from self._monitorSteps(self._logic.tracking(self.planes, *segment, method, **options))

    def _startLiveTracking(self, volumes: list[slicer.vtkMRMLVolumeNode], **options: Any) -> LiveTracking:
        options |= self._getTrackerOptions()
        segmentation, segmentId = self.localization.prepareSegment()
        tracking = self._logic.startLive(
            volumes, segmentation, segmentId, self._ui.methodComboBox.currentText, **options
        )
        self.localization.withdrawConfirmation()  # the next run starts on other images
        showOnly(tracking.nodes, segmentation=segmentation)
        return tracking

    def _storeLiveRecording(self, tracking: LiveTracking) -> None:
        self._ui.truthSelector.setCurrentNode(None)
        self._controls.runner.start(lambda: self._monitorSteps(tracking.storeRecordingSteps()))
