"""The controls for tracking volume nodes as they are updated."""

from collections.abc import Callable
from typing import Any

import qt
import slicer

from crosstrack.errors import InputError
from crosstrack.live.session import State
from crosstrack.qa.formatting import format_quantity

from ..BlasThreads import limitBlasThreads
from ..LiveTracking import LiveTracking
from ..Tasks import Status, Steps
from .Layouts import IMAGES_LAYOUT
from .PanelControls import PanelControls, setLabelText

_POLL_INTERVAL_MS = 5
_STATE_STYLES = {
    State.VISIBLE: ("TRACKED", "#0072b2"),
    State.LOST: ("LOST", "#d55e00"),
    State.STALE: ("STALE: no new images", "#555555"),
}


class LiveSection:
    """Steps a `LiveTracking` from a timer, and displays its state.

    Parameters
    ----------
    startTracking : callable
        Takes the volumes and further keywords of `CrossTrackLogic.startLive`.
    onRecorded : callable
        Called with the tracking object if it has stopped with recorded frames.
    """

    widgetNames = ("live1Selector", "live2Selector", "horizonSpinBox", "recordCheckBox")

    def __init__(
        self,
        controls: PanelControls,
        startTracking: Callable[..., LiveTracking],
        onRecorded: Callable[[LiveTracking], None],
    ) -> None:
        self._controls = controls
        self._ui = controls.ui
        self._startTracking = startTracking
        self._onRecorded = onRecorded
        self.tracking: LiveTracking | None = None
        self._displayedState: State | None = None
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", self.onTimeout)
        controls.connectButton("liveButton", self.onStartOrStop)
        self._showState(None)

    @property
    def volumes(self) -> list[Any]:
        volumes = [self._ui.live1Selector.currentNode(), self._ui.live2Selector.currentNode()]
        return volumes[:1] if self._ui.singlePlaneCheckBox.checked else volumes

    def getVolumesError(self) -> str | None:
        volumes = self.volumes
        return "Select a different volume for each plane." if len(set(volumes) - {None}) < len(volumes) else None

    def updateControls(self, disabledReason: str | None) -> None:
        isRunning = self.tracking is not None
        self._controls.updateButtonState("liveButton", disabledReason, allowBusy=isRunning)
        self._ui.liveButton.text = "Stop" if isRunning else "Start"

    def onStartOrStop(self) -> None:
        if self.tracking is None:
            self._controls.runner.start(self._startSteps)
        else:
            self._finishTracking()

    def _startSteps(self) -> Steps[None]:
        yield Status("Preparing")
        setLabelText(self._ui.liveWarningLabel, None)
        self.tracking = self._startTracking(
            self.volumes,
            horizonS=self._ui.horizonSpinBox.value,
            record=self._ui.recordCheckBox.checked,
            onMessage=lambda message: setLabelText(self._ui.liveWarningLabel, f"Last warning: {message}"),
        )
        self._controls.views.showImages(IMAGES_LAYOUT, self.volumes, focusRas=self.tracking.run.model.centroid_ras)
        self._timer.start(_POLL_INTERVAL_MS)

    def onTimeout(self) -> None:
        assert self.tracking is not None
        try:
            with limitBlasThreads():
                update = self.tracking.step()
        except Exception as error:
            self._finishTracking()
            slicer.util.errorDisplay(f"Live tracking has stopped. {error}")
            if not isinstance(error, InputError):
                raise
            return
        self._showState(self.tracking.state)
        if update is not None:
            self._controls.views.updateSliceViews()
            counts = self.tracking.session.counts
            text = f"LR, AP, SI {format_quantity(update.displacement_ras.tolist(), 'mm')}; {counts.pairs} processed"
            text += f", {counts.incomplete} of them in one plane only." if counts.incomplete else "."
            if self._ui.recordCheckBox.checked and not self.tracking.recording:
                text += " The recording has ended."
            setLabelText(self._ui.liveDetailLabel, text)

    def stop(self) -> None:
        """Stop tracking, and discard any recorded frames."""
        self._timer.stop()
        tracking, self.tracking = self.tracking, None
        if tracking is not None:
            tracking.stop()
            self._showState(None)
            self._controls.notifyChanged()

    def _finishTracking(self) -> None:
        tracking = self.tracking
        self.stop()
        if tracking is not None and tracking.recorded:
            self._onRecorded(tracking)

    def _showState(self, state: State | None) -> None:
        if state is None:
            setLabelText(self._ui.liveStateLabel, None)
            setLabelText(self._ui.liveDetailLabel, None)
        elif state is not self._displayedState:
            text, color = _STATE_STYLES[state]
            setLabelText(self._ui.liveStateLabel, text)
            self._ui.liveStateLabel.styleSheet = f"background: {color}; color: white; font-weight: bold; padding: 6px"
        self._displayedState = state
