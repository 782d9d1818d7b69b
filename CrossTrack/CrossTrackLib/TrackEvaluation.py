"""The evaluation of a 3D tracking result, and the display of its ground truth."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import slicer

from crosstrack.data.affine import translation
from crosstrack.errors import InputError
from crosstrack.qa.evaluation import TrackingEvaluation, evaluate_tracking
from crosstrack.qa.formatting import AXIS_LABELS, SummaryRow, format_quantity
from crosstrack.qa.settings import FALSE_LOCK_MM, Alignment, Tolerances

from .BaseEvaluation import BaseEvaluation
from .nodes import Display
from .nodes.GroundTruth import readGroundTruth
from .nodes.NodeGroup import KIND_ATTRIBUTE
from .nodes.Sequences import addOutputSequence, addSequenceWithProxy, batchModify, getIndex, storeItem
from .nodes.Tables import Curve
from .nodes.Transforms import createLinearTransform
from .Simulation import Simulation
from .TrackCurves import ALL_AXES, ERROR, createAxisCurves
from .TrackResult import GROUND_TRUTH_ROLES, TrackResult

_MAIN_ROW_LABELS = frozenset(
    {"Tracked", "Mean error", "95th percentile", "Maximum", "Positive predictive value", "Sensitivity", "False locks"}
)


class TrackEvaluation(BaseEvaluation[TrackResult, TrackingEvaluation]):
    """The accuracy of a 3D tracking result.

    Parameters
    ----------
    result : TrackResult
    groundTruthNode : vtkMRMLTableNode or vtkMRMLSequenceNode, optional
        As for `readGroundTruth`.
    alignment : Alignment, optional
        For a ground truth with another clock, origin or axes.
    falseLockMm : float
        A visible frame with a larger error is a false lock.
    """

    def __init__(
        self,
        result: TrackResult,
        groundTruthNode: slicer.vtkMRMLNode | None = None,
        alignment: Alignment | None = None,
        falseLockMm: float = FALSE_LOCK_MM,
    ) -> None:
        super().__init__(result, groundTruthNode)
        self._groundTruth = None
        if groundTruthNode is not None:
            _validateSimulatedTruth(groundTruthNode, result)
            self._groundTruth = readGroundTruth(groundTruthNode, result.plannedRas, result.record["segmentName"])
        self._alignment = alignment
        self._falseLockMm = falseLockMm
        self.evaluation = self._evaluateTrajectory(falseLockMm)
        self.isLost = ~self.evaluation.trajectory.visible

    @property
    def rows(self) -> list[SummaryRow]:
        result = self.result
        trackedRas = self.evaluation.trajectory.positions_ras[~self.isLost]
        trackedText = f"{len(trackedRas)} of {result.pairCount} frames"
        return [
            ("Method", result.record["method"]),
            ("Tracked", trackedText if result.isComplete else f"{trackedText}; stopped after {len(self.isLost)}"),
            (
                "Range LR, AP, SI",
                format_quantity(np.ptp(trackedRas, axis=0).tolist() if len(trackedRas) else None, "mm"),
            ),
            *self.evaluation.build_summary_rows(),
        ]

    @property
    def mainRows(self) -> list[SummaryRow]:
        """The few `rows` by which results are compared."""
        if self.evaluation.metrics is None:
            return self.rows[1:]
        return [row for row in self.rows if row[0].partition(" (")[0] in _MAIN_ROW_LABELS]

    def describeRow(self, rowIndex: int) -> str:
        trajectory = self.evaluation.trajectory
        comparison = self.evaluation.comparison
        displacementRas = trajectory.positions_ras[rowIndex] - self.result.plannedRas
        parts = ["LOST, estimated" if self.isLost[rowIndex] else "Tracked"]
        if failedCheck := trajectory.failed_checks[rowIndex]:
            parts.append(failedCheck.replace("_", " "))
        parts.append("LR, AP, SI " + format_quantity(displacementRas.tolist(), "mm"))
        if np.isfinite(trajectory.sigmas_mm[rowIndex]):
            parts.append("sigma " + format_quantity(float(trajectory.sigmas_mm[rowIndex])))
        if comparison is not None and comparison.covered[rowIndex]:
            parts.append("error " + format_quantity(float(comparison.errors_mm[rowIndex])))
        return "; ".join(parts)

    def evaluateComparable(self) -> list[Self]:
        """Return the evaluations of `result.findComparable`, this one included, with the same ground truth."""
        options = (self.groundTruthNode, self._alignment, self._falseLockMm)
        results = [result for result in self.result.findComparable() if not result.owns(self.groundTruthNode)]
        return [self if result is self.result else type(self)(result, *options) for result in results]

    def show(self) -> None:
        for result in self.result.findComparable():
            result.discard(*GROUND_TRUTH_ROLES)
        self.updateChart()
        if (comparison := self.evaluation.comparison) is not None:
            self._addGroundTruthSurface(comparison.truth_ras)

    def updateChart(self, plotMode: str = ALL_AXES, overlaid: Sequence[Self] = ()) -> None:
        """Plot the tracked and the true displacement and the error, with the curves of `overlaid` evaluations.

        `plotMode` is one of `TrackCurves.PLOT_MODES`. Without a ground truth, the mode `ERROR` plots sigma.
        """
        others = [other for other in overlaid if other is not self]
        if plotMode == ERROR:
            curves, yTitle = self._createErrorCurves(others)
        else:
            curves, yTitle = self._createDisplacementCurves(plotMode, others), "displacement from plan (mm)"
        self.result["chart"].SetYAxisTitle(yTitle)
        self.result.updateChart(self.evaluation.trajectory, curves)

    def _createErrorCurves(self, others: Sequence[Self]) -> tuple[dict[str, Curve], str]:
        curves = {}
        for index, item in enumerate((self, *others)):
            comparison = item.evaluation.comparison
            errorsMm = item.evaluation.trajectory.sigmas_mm if comparison is None else comparison.errors_mm
            curves[f"error{index or ''}"] = Curve(item.result.label, self._resample(item, errorsMm), item.result.color)
        return curves, "sigma (mm)" if self.evaluation.comparison is None else "3D error (mm)"

    def _createDisplacementCurves(self, plotMode: str, others: Sequence[Self]) -> dict[str, Curve]:
        result = self.result
        displacementsRas = self.evaluation.trajectory.positions_ras - result.plannedRas
        axes = [0, 1, 2] if plotMode == ALL_AXES else [AXIS_LABELS.index(plotMode)]
        curves = createAxisCurves(displacementsRas, result.label if others else "tracked", result.color, axes)
        mainAxis = max(axes, key=np.ptp(displacementsRas, axis=0).__getitem__)  # more would be unreadable
        for number, other in enumerate(others, start=1):
            otherRas = self._resample(other, other.evaluation.trajectory.positions_ras) - result.plannedRas
            curves |= createAxisCurves(
                otherRas, other.result.label, other.result.color, [mainAxis], columnPrefix=f"other{number}", widthPx=2
            )
        if (comparison := self.evaluation.comparison) is not None:
            trueRas = comparison.truth_ras - result.plannedRas
            curves |= createAxisCurves(
                trueRas, "true", Display.GROUND_TRUTH_COLOR, axes, columnPrefix="true", widthPx=1.5
            )
            curves["error"] = Curve("3D error", comparison.errors_mm, Display.ERROR_COLOR)
        return curves

    def _resample(self, other: Self, values: np.ndarray) -> np.ndarray:
        """Return `values`, with a row per frame of `other`, at this result's frame times; NaN outside its run."""
        times_s, otherTimes_s = self.evaluation.trajectory.times_s, other.evaluation.trajectory.times_s
        return np.apply_along_axis(lambda column: np.interp(times_s, otherTimes_s, column, np.nan, np.nan), 0, values)

    def writeReport(self, path: Path, **options: Any) -> Path:
        from crosstrack.jobs.report import write_report

        tolerances = options.pop("tolerances", None) or Tolerances(false_lock_mm=self._falseLockMm)
        run, recordings = self.result.restoreRun()
        record = run.build_record(**self.result.getRecordFields(run, recordings))
        evaluation = self._evaluateTrajectory(tolerances.false_lock_mm)
        return write_report(
            evaluation, path, record=record, recordings=recordings, model=run.model, tolerances=tolerances, **options
        )

    def writeComparison(self, path: Path, **options: Any) -> Path:
        """Write the page that compares `evaluateComparable`. `options` are those of `write_comparison`."""
        from crosstrack.jobs.compare import write_comparison

        tolerances = options.pop("tolerances", None) or Tolerances(false_lock_mm=self._falseLockMm)
        evaluations, records = {}, {}
        for item in self.evaluateComparable():
            run, recordings = item.result.restoreRun()
            records[item.result.label] = run.build_record(**item.result.getRecordFields(run, recordings))
            evaluations[item.result.label] = item._evaluateTrajectory(tolerances.false_lock_mm)
        return write_comparison(evaluations, path, records=records, tolerances=tolerances, **options)

    def _evaluateTrajectory(self, falseLockMm: float) -> TrackingEvaluation:
        result = self.result
        conditions = self._createConditions(
            pixel_mm=result.pixelSizeMm,
            plane_count=result.record["planes"],
            planned_ras=result.plannedRas,
            relative_motion=result.record.get("sphereMm") is not None,
            is_complete=result.isComplete,
        )
        return evaluate_tracking(
            result.trajectory, self._groundTruth, self._alignment, false_lock_mm=falseLockMm, conditions=conditions
        )

    def _addGroundTruthSurface(self, positionsRas: np.ndarray) -> None:
        result = self.result
        name = f"{result.record['segmentName']} true"
        indexValues = getIndex(result.positions).values
        isCovered = np.isfinite(positionsRas[:, 0])
        transformClass = "vtkMRMLLinearTransformNode"
        transform = addSequenceWithProxy(result, "true.transforms", transformClass, f"{name} motion", indexValues[0])
        surface = result.add("true.surface", "vtkMRMLModelNode", name)
        displayNode = Display.showSurface(surface, result["surface"].GetPolyData(), transform)
        styles = addOutputSequence(
            result, "true.looks", f"{name} appearance", displayNode, indexValues[0], holdLastItem=True
        )
        transforms = result["true.transforms"]
        with batchModify([transforms, styles]):
            for rowIndex, indexValue in enumerate(indexValues):
                if isCovered[rowIndex]:
                    planToTruth = translation(positionsRas[rowIndex] - result.plannedRas)
                    storeItem(transforms, createLinearTransform(planToTruth), indexValue)
                if rowIndex == 0 or isCovered[rowIndex] != isCovered[rowIndex - 1]:
                    createStyle = (
                        Display.createGroundTruthDisplayNode if isCovered[rowIndex] else Display.createHiddenDisplayNode
                    )
                    storeItem(styles, createStyle(), indexValue)
            if not result.isComplete:
                storeItem(styles, Display.createHiddenDisplayNode(), result.record["untrackedFrom"])


def _validateSimulatedTruth(node: slicer.vtkMRMLNode, result: TrackResult) -> None:
    isSimulated = node.GetAttribute(KIND_ATTRIBUTE) == Simulation.kind
    if isSimulated and Simulation.fromTable(node) is not Simulation.findForImages(result.planes[0]):
        raise InputError(f"'{node.GetName()}' is the ground truth of other images than those of this result.")
