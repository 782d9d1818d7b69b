"""The CrossTrack module's panel: its four steps, of which it implements the last, the review."""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import qt
import slicer

from crosstrack.qa.settings import ASSUMED_LATENCY_S, Alignment, Beam
from crosstrack.tracking.methods import METHODS

from ..Logic import CrossTrackLogic
from ..Motion import MotionNodes
from ..nodes import Candidates
from ..Overlays import showOnly
from ..Simulation import Simulation, loadExampleSteps
from ..Tasks import Steps
from ..TrackCurves import PLOT_MODES
from ..TrackEvaluation import TrackEvaluation
from ..TrackResult import TrackResult
from .BasePanel import BasePanel
from .Layouts import TWO_PLANE_LAYOUT
from .LocalizationSection import PROPOSAL_WIDGET_NAMES
from .NodeFilter import NodeFilter
from .OptionBinding import OptionBinding
from .PatientStep import SOURCE_WIDGET_NAMES, PatientStep
from .ProbeStep import ProbeStep
from .ResultCleanup import ResultCleanup
from .RichText import formatTable
from .TrackStep import TrackStep
from .ViewController import updateOffsetSliders

_TOLERANCE_WIDGETS = {
    "mean_mm": "meanToleranceSpinBox",
    "p95_mm": "p95ToleranceSpinBox",
    "false_lock_mm": "falseLockSpinBox",
    "precision": "precisionToleranceSpinBox",
    "recall": "recallToleranceSpinBox",
}
_ALIGNMENT_WIDGETS: dict[str, str | tuple[str, ...]] = {
    "time_offset_s": "timeOffsetSpinBox",
    "origin_ras": ("originRSpinBox", "originASpinBox", "originSSpinBox"),
    "axes": "axesLineEdit",
    "fit_offset": "fitOffsetCheckBox",
    "fit_origin": "fitOriginCheckBox",
}
_SELECTOR_PREDICATES = {
    "ctSelector": Candidates.isPatientImage,
    "tumorSegmentSelector": Candidates.isInputNode,
    "traceSelector": Candidates.isTraceTable,
    "plane1Selector": Candidates.isPlaneSequence,
    "plane2Selector": Candidates.isPlaneSequence,
    "live1Selector": Candidates.isLiveVolume,
    "live2Selector": Candidates.isLiveVolume,
    "referenceVolumeSelector": Candidates.isStaticVolume,
    "truthSelector": Candidates.isGroundTruth,
}


class Step(IntEnum):
    """The tabs of `stepTabWidget`."""

    PATIENT, PROBE, TRACK, REVIEW = range(4)


_VIEW_WIDGET_NAMES = {Step.PATIENT: frozenset(SOURCE_WIDGET_NAMES), Step.TRACK: PROPOSAL_WIDGET_NAMES}
"""The widgets on which a step's views depend."""


class CrossTrackPanel(BasePanel[CrossTrackLogic, TrackResult]):
    layoutId = TWO_PLANE_LAYOUT
    playbackWidgetNames = ()  # the Sequences toolbar has the same controls, and the panel needs the height
    evaluation: TrackEvaluation | None

    def __init__(self, uiPath: str, logic: CrossTrackLogic) -> None:
        self._comparable: list[TrackEvaluation] = []
        self._isSelected = False
        self._browserTimer = qt.QTimer()
        self._browserTimer.setSingleShot(True)
        self._browserTimer.connect("timeout()", self._showResultBrowser)
        super().__init__(uiPath, logic, METHODS, _TOLERANCE_WIDGETS)

    def setupWidgets(self) -> list[str]:
        ui = self.ui
        self.patient = PatientStep(self.controls, self.logic)
        self.probe = ProbeStep(self.controls, self.patient, self._selectSimulation, self._signature.readOptions)
        self.track = TrackStep(self.controls, self.logic, self.monitorSteps)
        self._nodeFilter = NodeFilter([(getattr(ui, name), accepts) for name, accepts in _SELECTOR_PREDICATES.items()])
        self._motionCleanup = ResultCleanup(MotionNodes)
        self._alignment = OptionBinding(ui, Alignment, _ALIGNMENT_WIDGETS)
        self._beam = OptionBinding(ui, Beam, {"latency_s": "latencySpinBox", "gate_mm": "gateSpinBox"})
        ui.latencySpinBox.specialValueText = f"assume {ASSUMED_LATENCY_S:g} s"
        ui.plotComboBox.addItems(list(PLOT_MODES))
        self.evaluationWidgetNames = frozenset({"truthSelector", "falseLockSpinBox", *self._alignment.widgetNames})
        self.controls.connectButton("loadGroundTruthButton", self.onLoadGroundTruth)
        self.controls.connectButton("deleteResultButton", self.onDeleteResult)
        self.controls.connectButton("comparisonButton", self.onSaveComparison)
        ui.stepTabWidget.connect("currentChanged(int)", self.onStepChanged)
        widgetNames = ["truthSelector", "truthColumnsLineEdit", "plotComboBox", "compareCheckBox"]
        for part in (self.patient, self.probe, self.track, self._alignment, self._beam):
            widgetNames += part.widgetNames
        return widgetNames

    def cleanup(self) -> None:
        super().cleanup()
        self._browserTimer.stop()
        self._nodeFilter.cleanup()
        self._motionCleanup.removeObservers()

    def setSelected(self, isSelected: bool) -> None:
        """Make room on a small screen while the module is selected. The Data Probe takes a third of the height."""
        slicer.util.setDataProbeVisible(not isSelected)
        updateOffsetSliders(isModuleSelected=isSelected)
        self._isSelected = isSelected
        if isSelected:
            self._nodeFilter.updateSelectors()
            self.onStatus(None)

    @property
    def step(self) -> Step:
        return Step(self.ui.stepTabWidget.currentIndex)

    def onStepChanged(self) -> None:
        self._nodeFilter.updateSelectors()
        super().onStepChanged()

    def onSceneLoaded(self, *_event: Any) -> None:
        super().onSceneLoaded()
        updateOffsetSliders(isModuleSelected=self._isSelected)

    def _showResultBrowser(self) -> None:
        if self._isSelected and self.result is not None and (browser := self.result.getInput("browser")) is not None:
            self.views.showBrowser(browser)

    def canArrangeViews(self) -> bool:
        return super().canArrangeViews() and self._isSelected and self.track.live.tracking is None

    def _showViews(self) -> None:
        if self.step is not Step.REVIEW:
            (self.patient, self.probe, self.track)[self.step].showViews()
        elif self.result is not None and self.result.getInput("browser") is not None:
            self.showResult()
        elif not self.track.showFirstFrames():
            self.views.hideEmptyPlot()

    def updateControls(self) -> None:
        super().updateControls()
        self.controls.updateButtonState("loadGroundTruthButton")
        self.controls.updateButtonState("deleteResultButton", self.getResultError())
        hasOthers = self.ui.compareCheckBox.enabled = self.evaluation is not None and len(self._comparable) > 1
        comparisonError = None if hasOthers else "Track the same images again with other settings."
        self.controls.updateButtonState("comparisonButton", comparisonError)
        for step in (self.patient, self.probe, self.track):
            step.updateControls()

    def onSettingsChanged(self, widgetNames: set[str]) -> None:
        self.probe.onSettingsChanged(widgetNames)
        self.track.localization.onSettingsChanged(widgetNames)
        if self.isRestoringScene:
            if "resultSelector" in widgetNames and (table := self.ui.resultSelector.currentNode()) is not None:
                self._selectStep(Step.REVIEW)
                self._browserTimer.start(0)  # Slicer's toolbar selects the scene's last browser after this event
                # A scene that a script has saved has no view arrangement of its own.
                self._areViewsStale = not self.views.isShowingChart(TrackResult.fromTable(table).nodes.get("chart"))
        elif self.step is Step.REVIEW:
            self._areViewsStale |= bool(widgetNames & {"resultSelector", "compareCheckBox"}) and not self.runner.isBusy
        else:
            self._areViewsStale |= bool(widgetNames & _VIEW_WIDGET_NAMES.get(self.step, frozenset()))
        if widgetNames & {"plotComboBox", "compareCheckBox"}:
            with self.runner.runBlocking("Plotting"):
                self._updateChart()
        super().onSettingsChanged(widgetNames)

    def onSceneClosing(self, *_event: Any) -> None:
        self._areViewsStale = False  # stopping updates the panel
        self.track.live.stop()
        super().onSceneClosing()
        self._comparable = []
        for step in (self.patient, self.probe, self.track):
            step.reset()
        self._selectStep(Step.PATIENT)

    def loadExampleSteps(self) -> Steps[None]:
        example = yield from loadExampleSteps()
        self.ui.ctSelector.setCurrentNode(example.nodes.get("ct"))
        self._selectSimulation(example)

    def selectImportedImages(self, sequences: Sequence[slicer.vtkMRMLSequenceNode]) -> None:
        """A single imported view becomes plane 2 if only plane 1 is selected."""
        planes = self.track.planes
        isSecondPlane = len(sequences) == 1 and planes[0] is not None and planes[1:] == [None]
        self.ui.truthSelector.setCurrentNode(None)
        self._selectPlanes([planes[0], *sequences] if isSecondPlane else sequences[:2])

    def _selectSimulation(self, simulation: Simulation) -> None:
        self.controls.selectSegment(simulation.segmentation, simulation.segmentId)
        self.ui.sphereSpinBox.value = 0.0
        self.ui.referenceVolumeSelector.setCurrentNode(None)
        self.ui.truthSelector.setCurrentNode(simulation.truth)
        self._selectPlanes(simulation.planes)

    def _selectPlanes(self, planes: Sequence[slicer.vtkMRMLSequenceNode]) -> None:
        """Go to the step Track with new images, to which the selected result and the initial position do not apply."""
        if planes != self.track.planes:
            self.ui.resultSelector.setCurrentNode(None)
            if not self.ui.sphereSpinBox.value and (start := self.track.localization.startPoint) is not None:
                start.remove()
        self.track.selectPlanes(planes)
        self._selectStep(Step.TRACK)
        self._areViewsStale = True

    def showResult(self) -> None:
        if (result := self.result) is not None:
            self._selectStep(Step.REVIEW)
            self._areViewsStale = False
            with self.runner.runBlocking("Arranging the views"):
                showOnly(result)
                super().showResult()

    def isOverlaid(self, other: TrackResult) -> bool:
        return self.ui.compareCheckBox.checked or super().isOverlaid(other)

    def evaluateResult(self, result: TrackResult) -> TrackEvaluation:
        groundTruth = self.ui.truthSelector.currentNode()
        alignment = groundTruth and self._alignment.readOptions()
        falseLockMm = self.ui.falseLockSpinBox.value
        evaluation = self.logic.review(result, groundTruth, alignment=alignment, falseLockMm=falseLockMm)
        self._comparable = evaluation.evaluateComparable()
        if self.step is not Step.REVIEW:
            result.setVisible(result["path"].GetDisplayVisibility())  # the ground truth's surface is new
        self._updateChart(evaluation)
        return evaluation

    def _updateChart(self, evaluation: TrackEvaluation | None = None) -> None:
        if (evaluation := evaluation or self.evaluation) is not None:
            overlaid = self._comparable if self.ui.compareCheckBox.checked else []
            evaluation.updateChart(self.ui.plotComboBox.currentText, overlaid)
            self.onFrameChanged()
            self.views.fitPlot()

    def formatSummary(self) -> tuple[str, str]:
        """Return the comparison of all results on these images, and all metrics of the selected one."""
        if self.evaluation is None:
            return "", ""
        results = [evaluation.result for evaluation in self._comparable]
        columns = [dict(evaluation.mainRows) for evaluation in self._comparable]
        rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
        header = ["", *(result.label for result in results)]
        return formatTable(rows, header, [result.color for result in results]), formatTable(self.evaluation.rows)

    def getReportOptions(self) -> dict[str, Any]:
        return {**super().getReportOptions(), "beam": self._beam.readOptions()}

    def onLoadGroundTruth(self) -> None:
        columns = self.ui.truthColumnsLineEdit.text or None
        self.controls.loadFile(
            "Load the ground truth", self.ui.truthSelector, lambda path: self.logic.loadTruth(path, columns)
        )

    def onSaveComparison(self) -> None:
        def writeComparison(evaluation: TrackEvaluation, path: str) -> Path:
            return self.logic.reportComparison(evaluation, path, **BasePanel.getReportOptions(self))

        self.savePage("comparison", writeComparison)

    def onDeleteResult(self) -> None:
        """Remove the selected result, and select the newest of the others on its images."""
        if (result := self.result) is not None:
            others = [other for other in result.findComparable() if other is not result]
            self.ui.resultSelector.setCurrentNode(None)
            with self.runner.runBlocking("Deleting"):
                result.remove()
            self.ui.resultSelector.setCurrentNode(others[-1].table if others else None)
