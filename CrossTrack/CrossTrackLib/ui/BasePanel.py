"""The part of the panels that both modules share: settings, import, and the review and export of a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, cast

import qt
import slicer
import vtk

from crosstrack.errors import InputError
from crosstrack.options import ImageOptions
from crosstrack.qa.settings import Tolerances
from crosstrack.reports.signature import SignatureBlock

from ..BaseEvaluation import BaseEvaluation
from ..BaseLogic import BaseLogic
from ..BaseResult import BaseResult
from ..nodes.NodeGroup import KIND_ATTRIBUTE
from ..nodes.Tables import moveCursor
from ..nodes.Volumes import getImageSequenceError
from ..Tasks import Status, Steps
from .DependencyInstaller import findMissingModule, installModule
from .OptionBinding import OptionBinding
from .PanelControls import PanelControls, setLabelText
from .ParameterNodeBinding import ParameterNodeBinding
from .ResultCleanup import ResultCleanup
from .RichText import formatOutputLink, formatTable

_SUMMARY_ROW_COUNT = 11
_SIGNATURE_WIDGETS = {
    "case_label": "caseLabelLineEdit",
    "date": "dateLineEdit",
    "operator": "operatorLineEdit",
    "signer": "signerLineEdit",
}
_IMAGE_OPTION_WIDGETS = {
    "probe": "probePathEdit",
    "plus_config": "plusConfigPathEdit",
    "sound_speed": "soundSpeedSpinBox",
}


class BasePanel[Logic: BaseLogic, Result: BaseResult](slicer.util.VTKObservationMixin, ABC):
    """Connects the widgets of a `.ui` file to a Logic class.

    Parameters
    ----------
    methods : mapping
        The core's registry of tracking methods, whose first key is the default.
    toleranceWidgets : mapping
        The spin box for each field of `Tolerances`.
    """

    layoutId: ClassVar[int]
    playbackWidgetNames: ClassVar[tuple[str, ...]] = ("playWidget", "seekWidget")
    evaluationWidgetNames: frozenset[str]
    """The widgets on which the evaluation depends."""

    def __init__(
        self, uiPath: str, logic: Logic, methods: Mapping[str, tuple[str, ...]], toleranceWidgets: Mapping[str, str]
    ) -> None:
        slicer.util.VTKObservationMixin.__init__(self)
        self.logic = logic
        self.result: Result | None = None
        self.evaluation: BaseEvaluation | None = None
        self._isRunDisplayed = self._isEvaluationStale = self.isRestoringScene = False
        self._areViewsStale = self._isSelectingStep = False
        self.widget = slicer.util.loadUI(uiPath)
        self.ui = ui = slicer.util.childWidgetVariables(self.widget)
        ui.resultSelector.addAttribute("vtkMRMLTableNode", KIND_ATTRIBUTE, logic.resultClass.kind)
        self.widget.setMRMLScene(slicer.mrmlScene)
        ui.methodComboBox.addItems(list(methods))
        ui.methodComboBox.toolTip = "\n".join(f"{name}: {entry[-1]}" for name, entry in methods.items())
        self.controls = PanelControls(ui, self.onStatus)
        self.runner = self.controls.runner
        self.views = self.controls.views
        self._imageOptions = OptionBinding(ui, ImageOptions, _IMAGE_OPTION_WIDGETS)
        self._tolerances = OptionBinding(ui, Tolerances, toleranceWidgets)
        self._signature = OptionBinding(ui, SignatureBlock, _SIGNATURE_WIDGETS)
        self._resultCleanup = ResultCleanup(logic.resultClass)
        self._connectSharedWidgets()
        storedNames = [*self.setupWidgets(), *toleranceWidgets.values(), *self._signature.widgetNames]
        storedNames += ["soundSpeedSpinBox", "methodComboBox", "resultSelector"]
        self._parameters = ParameterNodeBinding(ui, storedNames, logic.getParameterNode, self.onSettingsChanged)
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.StartCloseEvent, self.onSceneClosing)
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.EndBatchProcessEvent, self.onSceneLoaded)
        self._updateSummary()
        self.onSceneLoaded()

    def _connectSharedWidgets(self) -> None:
        self.controls.connectTask("exampleButton", self.loadExampleSteps)
        self.controls.connectButton("importFilesButton", self.onImportFiles)
        self.controls.connectButton("importDirectoryButton", self.onImportDirectory)
        self.controls.connectButton("layoutButton", self.showResult)
        self.controls.connectButton("worstFrameButton", self.onWorstFrame)
        self.controls.connectButton("nextLostButton", self.onNextLostFrame)
        self.controls.connectButton("exportButton", self.onExport)
        self.controls.connectButton("reportButton", self.onReport)
        self.ui.tumorSegmentSelector.connect("currentNodeChanged(vtkMRMLNode*)", self.onSegmentationChanged)

    def cleanup(self) -> None:
        self.onSceneClosing()
        self.removeObservers()
        self._resultCleanup.removeObservers()

    @abstractmethod
    def setupWidgets(self) -> list[str]:
        """Connect the module's own widgets, and return the names of those that the parameter node stores."""

    @abstractmethod
    def loadExampleSteps(self) -> Steps[None]:
        """Load the example, and select its nodes."""

    @abstractmethod
    def selectImportedImages(self, sequences: Sequence[slicer.vtkMRMLSequenceNode]) -> None:
        """Select and display newly imported sequences."""

    @abstractmethod
    def evaluateResult(self, result: Result) -> BaseEvaluation:
        """Evaluate `result` with the current settings."""

    @abstractmethod
    def _showViews(self) -> None:
        """Arrange the views for the selected step."""

    def canArrangeViews(self) -> bool:
        return not self.runner.isBusy

    def _selectStep(self, stepIndex: int) -> None:
        """Select a tab without arranging the views."""
        self._isSelectingStep = True
        self.ui.stepTabWidget.currentIndex = int(stepIndex)
        self._isSelectingStep = False

    def onStepChanged(self) -> None:
        if not self._isSelectingStep:
            self._areViewsStale = True
            self.onStatus(None)

    def getReportOptions(self) -> dict[str, Any]:
        return {"tolerances": self._tolerances.readOptions(), "signature": self._signature.readOptions()}

    @property
    def method(self) -> str:
        return self.ui.methodComboBox.currentText

    def getResultError(self) -> str | None:
        return "Track first, or select a result." if self.result is None else None

    def onSceneClosing(self, *_event: Any) -> None:
        self._isEvaluationStale = self._areViewsStale = False
        self.runner.abort()
        self.views.reset()
        self._setResult(None)

    def onSceneLoaded(self, *_event: Any) -> None:
        # The evaluation below replaces nodes, so a loaded scene's hierarchy items must be resolved first.
        slicer.vtkMRMLSubjectHierarchyNode.ResolveSubjectHierarchy(slicer.mrmlScene)
        self.removeObservers(self.onParametersModified)
        self.addObserver(self.logic.getParameterNode(), vtk.vtkCommand.ModifiedEvent, self.onParametersModified)
        self.isRestoringScene = True
        try:
            self._parameters.updateWidgets()
        finally:
            self.isRestoringScene = False
        self.views.hideEmptyPlot()
        self.updateControls()

    def onParametersModified(self, *_event: Any) -> None:
        if not slicer.mrmlScene.IsBatchProcessing():
            self._parameters.updateWidgets()

    def onSegmentationChanged(self, node: slicer.vtkMRMLSegmentationNode | None) -> None:
        if node is not None and node.GetSegmentation().GetNumberOfSegments() == 1:
            self.ui.tumorSegmentSelector.setCurrentSegmentID(node.GetSegmentation().GetNthSegmentID(0))

    def onSettingsChanged(self, widgetNames: set[str]) -> None:
        if "resultSelector" in widgetNames:
            self._setResult(self.ui.resultSelector.currentNode())
        self._isEvaluationStale |= bool(widgetNames & {"resultSelector", *self.evaluationWidgetNames})
        self.onStatus(None)

    def onStatus(self, status: Status | None) -> None:
        if status is None:
            if self._isEvaluationStale and not self.runner.isBusy:
                self._updateEvaluation()
            self.updateControls()
            if self._areViewsStale and self.canArrangeViews():
                self._areViewsStale = False
                with self.runner.runBlocking("Arranging the views"), suppress(InputError):  # the step's task reports it
                    self._showViews()
        elif status.result is not None:
            self._displayRun(status.result)
            status.result.selectRow(status.rowIndex)
            self.views.fitPlot()

    def monitorSteps(self, steps: Steps[Result]) -> Steps[None]:
        """Display a run as it progresses, and evaluate it when it ends."""
        self._isRunDisplayed = False
        self._displayRun((yield from steps))

    def _displayRun(self, result: Result) -> None:
        if not self._isRunDisplayed:
            self._isRunDisplayed = self._isEvaluationStale = True
            self.logic.selectResult(result)
            self.evaluation = None
            self._updateSummary()
            self.showResult()

    def updateControls(self) -> None:
        """Enable the buttons whose inputs are available."""
        updateButtonState = self.controls.updateButtonState
        for buttonName in ("exampleButton", "importFilesButton", "importDirectoryButton"):
            updateButtonState(buttonName)
        updateButtonState("layoutButton", self.getResultError(), allowBusy=True)
        updateButtonState("exportButton", self.getResultError())
        if (evaluation := self.evaluation) is None:
            for buttonName in ("reportButton", "worstFrameButton", "nextLostButton"):
                updateButtonState(
                    buttonName, self.getResultError() or "Correct the error that is shown with the result."
                )
        else:
            updateButtonState("reportButton")
            updateButtonState(
                "worstFrameButton", "Select a ground truth." if evaluation.worstRowIndex is None else None
            )
            hasFlaggedRow = evaluation.findNextFlaggedRow(None) is not None
            updateButtonState("nextLostButton", None if hasFlaggedRow else "All processed frames are tracked.")
        self.ui.resultSelector.enabled = not self.runner.isBusy

    def _setResult(self, table: slicer.vtkMRMLTableNode | None) -> None:
        self.removeObservers(self.onFrameChanged)
        self.result = cast(Result, self.logic.resultClass.fromTable(table)) if table else None
        self.evaluation = None
        browser = self.result.getInput("browser") if self.result else None
        for name in self.playbackWidgetNames:
            getattr(self.ui, name).setMRMLSequenceBrowserNode(browser)
        self._updateSummary()
        if browser is not None:
            self.addObserver(browser, vtk.vtkCommand.ModifiedEvent, self.onFrameChanged)
            self.views.showBrowser(browser)

    def showResult(self) -> None:
        """Arrange the views for the result, and hide any contour that could be mistaken for it."""
        if (result := self.result) is None:
            return
        for other in result.findAll():
            hasSameBrowser = other.getInput("browser") is result.browser
            other.setVisible(other is result or (hasSameBrowser and self.isOverlaid(other)))
        if (segmentation := result.getInput("segmentation")) is not None:
            segmentation.SetDisplayVisibility(False)
        result.browser.Modified()  # restores the current frame's display state in the proxies
        self.views.showBrowser(result.browser)
        self.views.showImages(self.layoutId, result.images, result["chart"], result.focusRas, zoomIn=True)

    def isOverlaid(self, other: Result) -> bool:
        """Return whether `other`, which plays with the selected result, is shown with it."""
        return self.result is not None and other.segmentKey != self.result.segmentKey

    def formatSummary(self) -> tuple[str, str]:
        """Return the rich text of the main metrics, and that of the collapsed details."""
        rows = self.evaluation.rows if self.evaluation else []
        return formatTable(rows[:_SUMMARY_ROW_COUNT]), formatTable(rows[_SUMMARY_ROW_COUNT:])

    def _updateEvaluation(self) -> None:
        self.evaluation = errorMessage = None
        self._isEvaluationStale = False
        try:
            with self.runner.runBlocking("Evaluating"):
                self.evaluation = self.evaluateResult(self.result) if self.result else None
        except (InputError, ModuleNotFoundError) as error:
            moduleName = findMissingModule(error)
            if (errorMessage := installModule(moduleName) if moduleName else str(error)) is None:
                self._updateEvaluation()
        self._updateSummary(errorMessage)
        self.onFrameChanged()
        self.views.fitPlot()

    def _updateSummary(self, errorMessage: str | None = None) -> None:
        summary, details = self.formatSummary()
        warnings = self.evaluation.warnings if self.evaluation else []
        setLabelText(self.ui.summaryLabel, summary)
        self.ui.detailsLabel.text = details
        self.ui.detailsGroupBox.visible = bool(details)
        setLabelText(self.ui.warningLabel, errorMessage or "\n".join(warnings))
        setLabelText(self.ui.frameLabel, None)
        setLabelText(self.ui.exportedLabel, None)

    def onFrameChanged(self, *_event: Any) -> None:
        if self.result is None or self.result.getInput("browser") is None or slicer.mrmlScene.IsBatchProcessing():
            return
        self.views.updateSliceViews()
        try:
            text = "Not processed"
            if (rowIndex := self.result.currentRowIndex) is not None:
                moveCursor(self.result, rowIndex)
                text = f"Frame {rowIndex}. {self.evaluation.describeRow(rowIndex)}" if self.evaluation else ""
        except InputError as error:
            text = str(error)
        setLabelText(self.ui.frameLabel, text)

    def onWorstFrame(self) -> None:
        if self.evaluation is not None:
            self._selectRow(self.evaluation.result, self.evaluation.worstRowIndex)

    def onNextLostFrame(self) -> None:
        if self.evaluation is not None:
            result = self.evaluation.result
            self._selectRow(result, self.evaluation.findNextFlaggedRow(result.currentRowIndex))

    def _selectRow(self, result: BaseResult, rowIndex: int | None) -> None:
        if rowIndex is not None:
            with self.runner.runBlocking("Going to the frame"):
                result.selectRow(rowIndex)

    def onImportFiles(self) -> None:
        self._importPaths(qt.QFileDialog.getOpenFileNames(self.widget, "Import a recording, or one for each plane"))

    def onImportDirectory(self) -> None:
        self._importPaths(
            [qt.QFileDialog.getExistingDirectory(self.widget, "Import a directory of DICOM files or images")]
        )

    def _importPaths(self, paths: Sequence[str]) -> None:
        def importSteps() -> Steps[None]:
            options = asdict(self._imageOptions.readOptions())
            self.selectImportedImages((yield from self.logic.importImagesSteps([*sorted(paths)], **options)))

        if any(paths):
            self.runner.start(importSteps)

    def onExport(self) -> None:
        def exportSteps() -> Steps[None]:
            yield Status("Exporting")
            if (source := self.evaluation or self.result) is not None:
                self.logic.export(source, outputDirectory)
                self._showOutputPath(Path(outputDirectory))

        if outputDirectory := qt.QFileDialog.getExistingDirectory(self.widget, "Export to a directory"):
            self.runner.start(exportSteps)

    def onReport(self) -> None:
        def writeReport(evaluation: BaseEvaluation, path: str) -> Path:
            return self.logic.report(evaluation, path, progress=self.runner.reportProgress, **self.getReportOptions())

        self.savePage("report", writeReport)

    def savePage(self, name: str, writePage: Callable[[Any, str], Path]) -> None:
        """Ask for a path, and call `writePage` with the evaluation and that path."""

        def writeSteps() -> Steps[None]:
            yield Status(f"Writing the {name}")
            if self.evaluation is not None:
                self._showOutputPath(writePage(self.evaluation, path))

        if path := qt.QFileDialog.getSaveFileName(self.widget, f"Save the {name}", f"{name}.html", "Web page (*.html)"):
            self.runner.start(writeSteps)

    def _showOutputPath(self, path: Path) -> None:
        setLabelText(self.ui.exportedLabel, formatOutputLink(path))


def getSelectionError(node: slicer.vtkMRMLNode | None, description: str) -> str | None:
    """Return why a selected `node` is not a sequence of images, or None if it is one."""
    return f"Select {description}." if node is None else getImageSequenceError(node)
