"""The SRSDP module's panel, in four steps."""

from collections.abc import Sequence
from enum import IntEnum
from html import escape
from typing import Any

import slicer

from crosstrack.contour.methods import METHODS
from CrossTrackLib.nodes import Candidates, Display
from CrossTrackLib.nodes.NodeGroup import Ownership
from CrossTrackLib.nodes.Sequences import (
    ensureCommonBrowser,
    getDisplayedItemIndex,
    getProxies,
    getSequenceForProxy,
    selectIndexValue,
)
from CrossTrackLib.Overlays import showOnly
from CrossTrackLib.Tasks import Steps
from CrossTrackLib.ui.BasePanel import BasePanel, getSelectionError
from CrossTrackLib.ui.Layouts import ONE_PLANE_LAYOUT
from CrossTrackLib.ui.NodeFilter import NodeFilter
from CrossTrackLib.ui.PanelControls import setLabelText
from CrossTrackLib.ui.RichText import formatColorKey, formatTable

from .ContourEvaluation import PLOT_MODES, ContourEvaluation
from .ContourResult import ContourResult, getSegmentColor
from .Example import Example
from .Logic import SRSDPLogic

_TOLERANCE_WIDGETS = {
    "dice": "diceToleranceSpinBox",
    "outline_mm": "distanceToleranceSpinBox",
    "hausdorff95_mm": "hausdorffToleranceSpinBox",
}
_MAIN_ROW_PREFIXES = ("Tracked", "Uncertain", "Dice", "Mean absolute distance", "HD95")


class Step(IntEnum):
    """The tabs of `stepTabWidget`."""

    FRAMES, TRACK, REVIEW, EXPORT = range(4)


class SRSDPPanel(BasePanel[SRSDPLogic, ContourResult]):
    layoutId = ONE_PLANE_LAYOUT
    evaluationWidgetNames = frozenset({"referenceSelector"})
    evaluation: ContourEvaluation | None

    def __init__(self, uiPath: str, logic: SRSDPLogic) -> None:
        super().__init__(uiPath, logic, METHODS, _TOLERANCE_WIDGETS)

    def setupWidgets(self) -> list[str]:
        self.controls.connectButton("drawButton", self.onDraw)
        self.controls.connectButton("correctButton", self.onCorrect)
        self.controls.connectTask("applyButton", self._applySteps)
        self.controls.connectTask("resumeButton", self._resumeSteps)
        ui = self.ui
        ui.plotComboBox.addItems(list(PLOT_MODES))
        ui.stepTabWidget.connect("currentChanged(int)", self.onStepChanged)
        self._nodeFilter = NodeFilter(
            [
                (ui.framesSelector, Candidates.isPlaneSequence),
                (ui.tumorSegmentSelector, Candidates.isInputNode),
                (ui.referenceSelector, self._isReference),
            ]
        )
        trackWidgetNames = ["framesSelector", "tumorSegmentSelector", "allSegmentsCheckBox", "frameSpinBox"]
        return [*trackWidgetNames, "referenceSelector", "plotComboBox"]

    def cleanup(self) -> None:
        super().cleanup()
        self._nodeFilter.cleanup()

    def _isReference(self, node: slicer.vtkMRMLSequenceNode, ownership: Ownership | None) -> bool:
        """Accept the user's 2D masks, the example's reference, and the contours of any result but the selected one."""
        if ownership is not None:
            isOtherResult = ownership.role == "segmentations" and not (self.result and self.result.owns(node))
            return isOtherResult or ownership == Ownership(Example.kind, "references")
        if node.GetNumberOfDataNodes() and node.GetNthDataNode(0).IsA("vtkMRMLSegmentationNode"):
            return True
        return node is not self.frames and Candidates.isPlaneSequence(node, ownership)

    @property
    def isReviewing(self) -> bool:
        return self.ui.stepTabWidget.currentIndex >= Step.REVIEW

    def _showViews(self) -> None:
        if self.isReviewing and self.result is not None and self.result.getInput("browser") is not None:
            self.showResult()
        else:
            self._showInitialContour()

    def showResult(self) -> None:
        if not self.isReviewing:
            self._selectStep(Step.REVIEW)
        self._areViewsStale = False
        with self.runner.runBlocking("Arranging the views"):
            showOnly()  # the CrossTrack module's contours have the same colors
            super().showResult()

    @property
    def frames(self) -> Any:
        return self.ui.framesSelector.currentNode()

    def updateControls(self) -> None:
        super().updateControls()
        controls = self.controls
        hasAllSegments = self.ui.allSegmentsCheckBox.checked and controls.segment[0] is not None
        segmentError = "Select a segment, or draw one." if not hasAllSegments and controls.getSegmentError() else None
        controls.updateButtonState("drawButton", self._getFramesError())
        controls.updateButtonState("applyButton", self._getFramesError() or segmentError, self.ui.applyHintLabel)
        controls.updateButtonState("correctButton", self.getResultError())
        controls.updateButtonState("resumeButton", self.getResultError())
        correctionText = None
        if self.result is not None and self.result.has("correction"):
            correctionText = f"Frame {self.result.record['correcting']} is being corrected."
        setLabelText(self.ui.correctionLabel, correctionText)
        setLabelText(self.ui.legendLabel, self._formatLegend())
        self.ui.plotComboBox.enabled = self.evaluation is not None and self.evaluation.groundTruthNode is not None
        self._nodeFilter.updateSelectors()

    def formatSummary(self) -> tuple[str, str]:
        rows = self.evaluation.rows if self.evaluation else []
        mainRows = [row for row in rows if row[0].startswith(_MAIN_ROW_PREFIXES)]
        return formatTable(mainRows), formatTable([row for row in rows if row not in mainRows])

    def _formatLegend(self) -> str:
        if self.result is None:
            return ""
        entries = [(getSegmentColor(index), name) for index, name in enumerate(self.result.record["segmentNames"])]
        entries += [(Display.GROUND_TRUTH_COLOR, "Reference")] * self.result.has("references")
        entries += [(Display.PLAN_COLOR, "Correction")] * self.result.has("correction")
        return " &nbsp; ".join(formatColorKey(color) + escape(name) for color, name in entries)

    def onSettingsChanged(self, widgetNames: set[str]) -> None:
        segmentation = self.controls.segment[0]
        event = slicer.vtkSegmentation.SourceRepresentationModified
        isNewSegmentation = segmentation is not None and not self.hasObserver(segmentation, event, self.onSegmentEdited)
        if isNewSegmentation or segmentation is None:
            self.removeObservers(self.onSegmentEdited)
        if isNewSegmentation:
            self.addObserver(segmentation, event, self.onSegmentEdited)
        if (isNewSegmentation or "framesSelector" in widgetNames) and "frameSpinBox" not in widgetNames:
            if results := ContourResult.findByInputs({"frames": self.frames, "segmentation": segmentation}):
                self.ui.frameSpinBox.value = results[-1].record["frame"]
            else:
                self.onSegmentEdited()
        if self.isRestoringScene:  # the scene has its own view arrangement
            if self.ui.resultSelector.currentNode() is not None:
                self._selectStep(Step.REVIEW)
        elif not self.runner.isBusy:
            self._areViewsStale |= ("resultSelector" if self.isReviewing else "framesSelector") in widgetNames
        if "plotComboBox" in widgetNames and self.evaluation is not None:
            with self.runner.runBlocking("Plotting"):
                self.evaluation.updateChart(self.ui.plotComboBox.currentText)
                self.onFrameChanged()
                self.views.fitPlot()
        super().onSettingsChanged(widgetNames)

    def onSegmentEdited(self, *_event: Any) -> None:
        """Record the displayed frame as the initial frame. Another may be displayed when the user clicks Apply."""
        if not self._getFramesError() and not self.runner.isBusy and not slicer.mrmlScene.IsBatchProcessing():
            self.ui.frameSpinBox.value = getDisplayedItemIndex(self.frames)

    def onSceneClosing(self, *_event: Any) -> None:
        self.removeObservers(self.onSegmentEdited)
        super().onSceneClosing()
        self._selectStep(Step.FRAMES)

    def loadExampleSteps(self) -> Steps[None]:
        example = yield from Example.loadSteps()
        self.selectImportedImages([example.frames])
        self.controls.selectSegment(example.segmentation, example.segmentId)
        self.ui.frameSpinBox.value = 0
        self.ui.referenceSelector.setCurrentNode(example.references)

    def selectImportedImages(self, sequences: Sequence[slicer.vtkMRMLSequenceNode]) -> None:
        if sequences[0] is not self.frames:
            self.ui.resultSelector.setCurrentNode(None)
        self.ui.framesSelector.setCurrentNode(sequences[0])
        self.ui.referenceSelector.setCurrentNode(None)
        self._selectStep(Step.TRACK)
        self._areViewsStale = True

    def evaluateResult(self, result: ContourResult) -> ContourEvaluation:
        result.storeReferences({})  # they must not outlive a reference that is rejected below
        evaluation = self.logic.review(result, self.ui.referenceSelector.currentNode())
        evaluation.updateChart(self.ui.plotComboBox.currentText)
        if not self.isReviewing:
            result.setVisible(False)
        return evaluation

    def onDraw(self) -> None:
        with self.runner.runBlocking("Opening Segment Editor"):
            segmentation, segmentId = self.logic.addInitialSegment(self.frames)
            if (previousSegmentation := self.controls.segment[0]) is not None:
                previousSegmentation.SetDisplayVisibility(False)  # it could be mistaken for the new contour
            self.controls.selectSegment(segmentation, segmentId)
            self._showInitialContour()
            _openSegmentEditor(segmentation, segmentId, getProxies(self.frames)[0])

    def onCorrect(self) -> None:
        if (result := self.result) is not None:
            result.browser.SetPlaybackActive(False)
            with self.runner.runBlocking("Opening Segment Editor"):
                correction = self.logic.beginCorrection(result)
                self.updateControls()
                _openSegmentEditor(correction, result.record["segmentIds"][0], result.images[0])

    def _getFramesError(self) -> str | None:
        return getSelectionError(self.frames, "the sequence of frames")

    def _showInitialContour(self) -> None:
        """Show the frames without a plot. The results are hidden, because they would cover the initial contour."""
        if self._getFramesError():
            return
        showOnly()
        for result in ContourResult.findAll():
            result.setVisible(False)
        browser = ensureCommonBrowser([self.frames])
        if (segmentation := self.controls.segment[0]) is not None:
            segmentation.SetDisplayVisibility(True)
            frameIndex = int(self.ui.frameSpinBox.value)
            if frameIndex < self.frames.GetNumberOfDataNodes() and not getSequenceForProxy(segmentation):
                selectIndexValue(browser, self.frames.GetNthIndexValue(frameIndex))
        self.views.showBrowser(browser)
        self.views.showImages(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView, getProxies(self.frames)[:1])

    def _applySteps(self) -> Steps[None]:
        segmentation, segmentId = self.controls.segment
        allSegmentIds = list(segmentation.GetSegmentation().GetSegmentIDs())
        segmentIds = allSegmentIds if self.ui.allSegmentsCheckBox.checked else [segmentId]
        # A proxy segmentation always holds the contour of the displayed frame.
        frame = None if getSequenceForProxy(segmentation) else int(self.ui.frameSpinBox.value)
        yield from self.monitorSteps(
            self.logic.tracking(self.frames, segmentation, segmentIds, self.method, frame=frame)
        )

    def _resumeSteps(self) -> Steps[None]:
        if self.result is not None:
            yield from self.monitorSteps(self.logic.resumeTrackingSteps(self.result))


def _openSegmentEditor(
    segmentation: slicer.vtkMRMLSegmentationNode, segmentId: str, sourceVolume: slicer.vtkMRMLVolumeNode
) -> None:
    slicer.util.selectModule("SegmentEditor")
    if (editor := slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")) is not None:
        editor.SetAndObserveSegmentationNode(segmentation)
        editor.SetAndObserveSourceVolumeNode(sourceVolume)
        editor.SetSelectedSegmentID(segmentId)
