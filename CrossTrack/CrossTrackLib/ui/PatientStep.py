"""Step 1: the CT or 4DCT, the tumor, and its motion."""

from html import escape
from typing import Any

import numpy as np
import slicer
import vtk

from crosstrack.errors import InputError
from crosstrack.qa.formatting import format_quantity
from crosstrack.simulation.settings import DEFAULT_GATE_PERCENT

from ..Logic import CrossTrackLogic
from ..Motion import STRUCTURE_STYLES, MotionNodes
from ..nodes.NodeGroup import NodeGroup
from ..nodes.Phases import getPhaseSequence, readPhasePercents
from ..nodes.Segments import readModel
from ..nodes.Sequences import ensureCommonBrowser, getIndex, getProxies, selectIndexValue
from ..nodes.Volumes import getImageSequenceError
from ..Overlays import showOnly
from ..Simulation import SimulationSource
from ..Tasks import Status, Steps
from .PanelControls import PanelControls, setLabelText
from .RichText import formatCells, formatColorKey

SOURCE_WIDGET_NAMES = ("ctSelector", "phaseComboBox", "traceSelector", "tumorSegmentSelector")


class PatientStep(slicer.util.VTKObservationMixin):
    """Provides the source of the plan and the simulation, and propagates its contour through a 4DCT."""

    widgetNames = (
        *SOURCE_WIDGET_NAMES,
        *("traceColumnsLineEdit", "traceRateSpinBox", "gateFromSpinBox", "gateToSpinBox"),
    )

    def __init__(self, controls: PanelControls, logic: CrossTrackLogic) -> None:
        slicer.util.VTKObservationMixin.__init__(self)
        self._controls = controls
        self._ui = ui = controls.ui
        self._logic = logic
        self._latestMotion: MotionNodes | None = None  # keeps its displacement fields in memory
        ui.gateFromSpinBox.value, ui.gateToSpinBox.value = DEFAULT_GATE_PERCENT
        ui.ctSelector.connect("currentNodeChanged(vtkMRMLNode*)", self.onCtChanged)
        controls.connectTask("propagateButton", self._propagateSteps)
        controls.connectButton("loadTraceButton", self.onLoadTrace)
        self.onCtChanged(None)

    @property
    def ct(self) -> Any:
        """The selected CT volume or 4DCT sequence, or None."""
        node = self._ui.ctSelector.currentNode()
        return node and (getPhaseSequence(node) or node)

    @property
    def phaseSequence(self) -> Any:
        """The selected 4DCT, or None unless it is a sequence of images."""
        return self.ct if self.ct is not None and getImageSequenceError(self.ct) is None else None

    @property
    def motion(self) -> MotionNodes | None:
        """The propagated contour of the selected 4DCT and segment, if any."""
        return self.findGroup(MotionNodes, ctRole="4DCT")

    @property
    def phaseIndex(self) -> int | None:
        """The index of the contoured item of the 4DCT, or None."""
        return index - 1 if (index := self._ui.phaseComboBox.currentIndex) > 0 else None

    def findGroup[Group: NodeGroup](self, groupClass: type[Group], ctRole: str = "CT") -> Group | None:
        """Return the newest group of `groupClass` for the selected CT and segment, or None."""
        segmentation, segmentId = self._controls.segment
        if self.ct is None or segmentation is None:
            return None
        groups = groupClass.findByInputs({ctRole: self.ct, "segmentation": segmentation}, segmentId=segmentId)
        return groups[-1] if groups else None

    def getSourceError(self) -> str | None:
        """Return why `readSource` cannot be called, or None."""
        if (ct := self.ct) is None:
            return "Select a CT or a 4DCT in step 1."
        phaseError = None
        if getPhaseSequence(ct) is not None:
            phaseError = getImageSequenceError(ct)
            if phaseError is None and self.phaseIndex is None:
                phaseError = "Select the phase that was contoured, in step 1."
        return self._controls.getSegmentError() or phaseError

    def readSource(self) -> SimulationSource:
        trace = self._ui.traceSelector.currentNode()
        return SimulationSource(self.ct, *self._controls.segment, self.phaseIndex, trace=trace, motion=self.motion)

    def readSourceSteps(self) -> Steps[SimulationSource]:
        """Run `readSource`. A 4DCT without a valid registration is analyzed first, so that later tasks reuse it."""
        yield Status("Reading the CT")
        source = self.readSource()
        if source.phaseIndex is not None and source.motionAnalysis is None:
            yield from self._analyzeMotionSteps()
            source = self.readSource()
        return source

    def onCtChanged(self, _node: slicer.vtkMRMLNode | None) -> None:
        """List the phases, and preselect none: a wrong phase would offset the tumor by up to its whole excursion."""
        index = self.phaseSequence and getIndex(self.phaseSequence)
        items = ["Select", *(f"{value} {index.unit}".strip() for value in index.values)] if index else ["Static CT"]
        self._ui.phaseComboBox.clear()
        self._ui.phaseComboBox.addItems(items)

    def onLoadTrace(self) -> None:
        ui = self._ui
        columns, sampleRateHz = ui.traceColumnsLineEdit.text or None, ui.traceRateSpinBox.value or None
        self._controls.loadFile(
            "Load the breathing trace",
            ui.traceSelector,
            lambda path: self._logic.loadTruth(path, columns, sampleRateHz),
        )

    def onPhaseChanged(self, *_event: Any) -> None:
        if not slicer.mrmlScene.IsBatchProcessing() and (motion := self.motion) and motion.getInput("browser"):
            motion.updateCursor()

    def reset(self) -> None:
        self._latestMotion = None
        self.removeObservers()

    def updateControls(self) -> None:
        ui = self._ui
        hasPhases, hasTrace = self.phaseSequence is not None, ui.traceSelector.currentNode() is not None
        ui.phasesWidget.visible = hasPhases
        ui.staticMotionWidget.visible = not hasPhases
        ui.staticMotionWidget.enabled = ui.periodSpinBox.enabled = not hasTrace
        self._controls.updateButtonState("loadTraceButton")
        self._controls.updateButtonState("propagateButton", self.getSourceError() if hasPhases else "Select a 4DCT.")
        setLabelText(ui.patientHintLabel, self.ct and self.getSourceError())
        motion = self.motion
        setLabelText(ui.motionLabel, _formatMotion(motion) if motion else None)
        setLabelText(ui.motionWarningLabel, "\n".join(motion.summary["warnings"]) if motion else None)

    def showViews(self) -> None:
        """Show the CT through the tumor and, once they are computed, the propagated contour and the ITVs."""
        if self.ct is None or (self.phaseSequence is None and getPhaseSequence(self.ct) is not None):
            return
        volume = self.showContouredPhase()
        segmentation, segmentId = self._controls.segment
        motion = self.motion
        showOnly(motion, segmentation=segmentation)
        focusRas: np.ndarray | None
        try:
            focusRas = None if self._controls.getSegmentError() else readModel(segmentation, segmentId).centroid_ras
        except InputError:  # an empty segment, which the tasks report
            focusRas = None
        self.onPhaseChanged()
        self._controls.views.showCt(volume, focusRas, motion and motion.nodes.get("chart"))

    def showContouredPhase(self) -> slicer.vtkMRMLScalarVolumeNode:
        """Return the volume that displays the CT. For a 4DCT, select its browser and the contoured phase."""
        if (sequence := self.phaseSequence) is None:
            return self.ct
        browser = ensureCommonBrowser([sequence])
        if self.phaseIndex is not None:
            selectIndexValue(browser, sequence.GetNthIndexValue(self.phaseIndex))
        self._ui.phasePlayWidget.setMRMLSequenceBrowserNode(browser)
        self._ui.phaseSeekWidget.setMRMLSequenceBrowserNode(browser)
        self._controls.views.showBrowser(browser)
        self.removeObservers()
        self.addObserver(browser, vtk.vtkCommand.ModifiedEvent, self.onPhaseChanged)
        return getProxies(sequence)[0]

    def _propagateSteps(self) -> Steps[None]:
        yield from self._analyzeMotionSteps()
        self.showViews()

    def _analyzeMotionSteps(self) -> Steps[None]:
        assert self.phaseIndex is not None
        yield Status("Registering the phases")
        gatePercent = (self._ui.gateFromSpinBox.value, self._ui.gateToSpinBox.value)
        self._latestMotion = self._logic.analyzeMotion(
            self.phaseSequence,
            *self._controls.segment,
            referencePhase=readPhasePercents(self.phaseSequence)[self.phaseIndex],
            gatePercent=None if gatePercent == DEFAULT_GATE_PERCENT else gatePercent,
            progress=self._controls.runner.reportProgress,
        )


def _formatMotion(motion: MotionNodes) -> str:
    rows = [list(map(escape, row)) for row in motion.rows]
    for name, volumeMl in motion.summary["volumes_ml"].items():
        label, color = STRUCTURE_STYLES[name]
        rows.append([formatColorKey(color) + label, format_quantity(float(volumeMl), "mL", 1)])
    return formatCells(rows)
