"""The controls for the initial position, its confirmation, the reference volume and the sphere."""

from typing import TYPE_CHECKING, Any

import numpy as np
import slicer

from crosstrack.data import TumorModel
from crosstrack.errors import InputError
from crosstrack.qa.formatting import format_quantity
from crosstrack.tracking.start_proposal import StartProposal

from ..Logic import CrossTrackLogic
from ..nodes.Volumes import readPlane
from ..StartPoint import StartPoint
from ..Tasks import Status, Steps
from .PanelControls import PanelControls, setLabelText

if TYPE_CHECKING:
    from .TrackStep import TrackStep

# A proposal and a confirmation apply to one model on one set of images.
INPUT_WIDGET_NAMES = frozenset(
    {"tumorSegmentSelector", "sphereSpinBox", "sourceTabWidget", "singlePlaneCheckBox"}
    | {"plane1Selector", "plane2Selector", "live1Selector", "live2Selector"}
)
PROPOSAL_WIDGET_NAMES = INPUT_WIDGET_NAMES | {"referenceVolumeSelector", "frameRateSpinBox"}


class LocalizationSection(slicer.util.VTKObservationMixin):
    """Shows the model on the images of `step`, and provides the localization keywords of `CrossTrackLogic.track`."""

    widgetNames = ("sphereSpinBox", "referenceVolumeSelector")

    def __init__(self, controls: PanelControls, logic: CrossTrackLogic, step: "TrackStep") -> None:
        slicer.util.VTKObservationMixin.__init__(self)
        self._controls = controls
        self._ui = controls.ui
        self._logic = logic
        self._step = step
        self._isProposalDue = True
        self._proposalError: str | None = None
        controls.connectTask("initialPositionButton", self._proposeSteps)
        controls.connectButton("confirmStartCheckBox", self.onConfirmClicked)

    @property
    def _sphereMm(self) -> float:
        return self._ui.sphereSpinBox.value

    @property
    def startPoint(self) -> StartPoint | None:
        return StartPoint.findForSegment(*((None, "sphere") if self._sphereMm else self._controls.segment))

    def getModelError(self) -> str | None:
        """Return why no model is available for tracking, or None."""
        if self._sphereMm:
            return None if self.startPoint else "Click Propose, and drag the sphere to its initial position."
        return self._controls.getSegmentError()

    def prepareSegment(self) -> tuple[Any, str | None]:
        """Return the segmentation and segment ID to track. A sphere is created at the initial position."""
        if self._sphereMm and (start := self.startPoint):
            return self._logic.createSphere(start.positionRas, self._sphereMm), None
        return self._controls.segment

    def getTrackerOptions(self) -> dict[str, Any]:
        """An unconfirmed proposal is not passed: it was computed from later frames, which a tracker must not use."""
        start = self.startPoint
        if start is not None and self._ui.confirmStartCheckBox.checked:
            return {"confirmedStart": start.positionRas}
        startRas = start.positionRas if start and start.isMoved else None
        return {"startRas": startRas, "referenceVolume": self._ui.referenceVolumeSelector.currentNode()}

    def updateControls(self, disabledReason: str | None) -> None:
        start = self.startPoint
        disabledReason = disabledReason or self._step.getImagesError()
        segmentError = None if self._sphereMm else self._controls.getSegmentError()
        self._controls.updateButtonState("initialPositionButton", segmentError or disabledReason)
        startError = None if start else "Propose an initial position first."
        self._controls.updateButtonState("confirmStartCheckBox", startError or disabledReason)
        self._ui.confirmStartCheckBox.checked &= start is not None
        self._ui.referenceVolumeSelector.enabled = not self._ui.confirmStartCheckBox.checked
        setLabelText(self._ui.startLabel, None if disabledReason else self._describeStart())
        self.removeObservers()
        if start is not None:
            self.addObserver(start["point"], slicer.vtkMRMLMarkupsNode.PointModifiedEvent, self.onPointMoved)

    def onSettingsChanged(self, widgetNames: set[str]) -> None:
        if widgetNames & INPUT_WIDGET_NAMES:
            self.withdrawConfirmation()
        if widgetNames & PROPOSAL_WIDGET_NAMES:
            self._isProposalDue, self._proposalError = True, None
        if widgetNames == {"sphereSpinBox"} and self._sphereMm and (start := self.startPoint):
            start.showModel(TumorModel.sphere(start.positionRas, self._sphereMm))

    def reset(self) -> None:
        self.withdrawConfirmation()
        self.removeObservers()

    def withdrawConfirmation(self) -> None:
        self._ui.confirmStartCheckBox.checked = False

    def proposeIfDue(self) -> None:
        """Propose a position for new inputs, unless the user has chosen one. An error is shown without a dialog."""

        def proposeSteps() -> Steps[None]:
            try:
                yield from self._proposeSteps()
            except InputError as error:
                self._proposalError = str(error)

        start = self.startPoint
        isChosen = start is not None and (start.isMoved or self._ui.confirmStartCheckBox.checked)
        hasInputs = not (self._sphereMm or self._controls.getSegmentError() or self._step.getImagesError())
        if self._isProposalDue and hasInputs and not isChosen:
            self._controls.runner.start(proposeSteps)

    def onConfirmClicked(self) -> None:
        """Return to the first frame pair, to which the confirmation applies: the user may have browsed to another."""
        if self._ui.confirmStartCheckBox.checked:
            with self._controls.runner.runBlocking("Arranging the views"):
                self._step.showFirstFrames()
        self._controls.notifyChanged()

    def onPointMoved(self, *_event: Any) -> None:
        if start := self.startPoint:
            start.updateModelPosition()
            setLabelText(self._ui.startLabel, self._describeStart())

    def _describeStart(self) -> str | None:
        start = self.startPoint
        if self._proposalError or start is None or start.focusRas is None or "plannedRas" not in start.record:
            return self._proposalError
        offset = f"LR, AP, SI {format_quantity((start.positionRas - start.record['plannedRas']).tolist(), 'mm', 1)}"
        if self._sphereMm:
            return "Drag the sphere to the target."
        if self._ui.confirmStartCheckBox.checked:
            return f"Confirmed at {offset} from the plan. The surrounding tissue is tracked as a surrogate."
        if start.isMoved:
            return f"Dragged to {offset} from the plan. Unless you confirm it, this is only the center of the search."
        if start.record["isLocalized"]:
            return f"The tracker localizes the tumor at {offset} from the plan. If that is wrong, drag and confirm it."
        return "The tracker has not localized the tumor. Drag the model and confirm it, or select a reference volume."

    def _proposeSteps(self) -> Steps[None]:
        self._isProposalDue, self._proposalError = False, None
        self.withdrawConfirmation()
        if self._sphereMm:
            yield Status("Preparing")
            plane = readPlane(self._step.showFirstFrames()[0])
            model = TumorModel.sphere(plane.to_ras(np.subtract(plane.shape[::-1], 1) / 2), self._sphereMm)
            StartPoint.createForSegment(None, "sphere", model, StartProposal(model.centroid_ras, is_localized=False))
        else:
            if (start := self.startPoint) is not None:
                start.remove()  # it must not outlast an error or a cancellation
            yield from self._logic.proposeStartSteps(
                self._step.images,
                *self._controls.segment,
                referenceVolume=self._ui.referenceVolumeSelector.currentNode(),
                frameRateHz=self._ui.frameRateSpinBox.value or None,
            )
        self._step.showFirstFrames()
