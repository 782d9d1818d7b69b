"""A 3D tracking run as MRML nodes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
import slicer

from crosstrack.data import Estimate, ImagePlane, Recording, Trajectory, TumorModel
from crosstrack.data.affine import translation
from crosstrack.data.pairing import pair_frame_indices
from crosstrack.data.tracking_status import Localization
from crosstrack.io.results.provenance import InputRecord
from crosstrack.io.results.tracking import validate_tracking_output
from crosstrack.jobs.tracking_run import TrackingRun
from crosstrack.qa.evaluation import compute_pixel_size_mm

from .BaseResult import BaseResult
from .nodes import Display
from .nodes.GroundTruth import readTraceTable
from .nodes.Provenance import computeChecksum, findSimulationDescription, getExportName
from .nodes.Segments import addSegment, getSphereDiameterMm, readModel
from .nodes.Sequences import (
    addOutputSequence,
    addSequenceWithProxy,
    batchModify,
    ensureCommonBrowser,
    storeItem,
    synchronizeSequence,
)
from .nodes.Tables import Curve, addChart, hasColumn, readColumn, readTextColumn, writeColumns, writeCurves
from .nodes.Transforms import createLinearTransform
from .nodes.Volumes import readPlaneGrid, readRecording
from .Tasks import Steps, TaskCanceled, runInTimeSlices
from .TrackCurves import createAxisCurves, createLostCurve

GROUND_TRUTH_ROLES = ("true.looks", "true.transforms", "true.surface", "true.transforms.shown")
_LOCALIZATION_LABELS = {Localization.OPERATOR: "confirmed", Localization.REFERENCE: "reference"}
_SETTING_KEYS = ("method", "parameters", "localization", "frameRateHz", "referenceChecksum")
_TABLE_GROWTH_FACTOR = 1.2
"""The tables are rewritten whenever the row count has grown by this factor, which keeps the total time linear."""


class TrackResult(BaseResult):
    """The nodes of one run. They use the input's browser if that has an item for every frame pair.

    Attributes
    ----------
    table : vtkMRMLTableNode
        The columns of `trajectory.csv`.
    """

    kind = "tracking"

    @property
    def positions(self) -> slicer.vtkMRMLSequenceNode:
        """One-point markups in world RAS; empty where the tumor is not visible."""
        return self["positions"]

    @property
    def transforms(self) -> slicer.vtkMRMLSequenceNode:
        """Linear transforms from the planned position to the estimate."""
        return self["transforms"]

    @property
    def outlines(self) -> list[slicer.vtkMRMLSequenceNode]:
        """For each plane, segmentations of the tumor's cross-section; empty where there is none."""
        return [self[f"outlines{index + 1}"] for index in range(self.record["planes"])]

    @property
    def planes(self) -> list[slicer.vtkMRMLSequenceNode]:
        return [self.requireInput(f"plane {index + 1}") for index in range(self.record["planes"])]

    imageSequences = planes
    rowSequence = positions

    @property
    def segmentKey(self) -> tuple[Any, ...]:
        return self.getInput("segmentation"), self.record["segmentId"]

    @property
    def plannedRas(self) -> np.ndarray:
        return np.array(self.record["plannedRas"])

    focusRas = plannedRas

    @property
    def label(self) -> str:
        """A short description of the settings, which is unique among `findComparable`."""
        return self.record.get("label", self.record["method"])

    @property
    def color(self) -> Display.Color:
        return Display.RESULT_COLORS[self.record.get("colorIndex", 0) % len(Display.RESULT_COLORS)]

    def findComparable(self) -> list[Self]:
        """Return all results for the same segment and the same plane 1, this one included, oldest first."""
        inputs = {role: self.getInput(role) for role in ("segmentation", "plane 1")}
        return self.findByInputs(inputs, segmentId=self.record["segmentId"])

    def setVisible(self, visible: bool) -> None:
        """Also suspend the playback of the display styles, which would show a hidden surface again."""
        browser = self.getInput("browser")
        for role in ("looks", "true.looks"):
            if browser is not None and self.has(role):
                browser.SetPlayback(self[role], visible)
        super().setVisible(visible)

    @property
    def isComplete(self) -> bool:
        """False for a run that was canceled or stopped by an error."""
        return "untrackedFrom" not in self.record

    @property
    def pairCount(self) -> int:
        """The number of frame pairs in the input, including any that a canceled run did not reach."""
        return self.record.get("pairCount") or self.planes[0].GetNumberOfDataNodes()

    @property
    def pixelSizeMm(self) -> float | None:
        return compute_pixel_size_mm(map(readPlaneGrid, self.planes))

    @property
    def trajectory(self) -> Trajectory:
        table = self.table
        trace = readTraceTable(table)
        # Version 0.1.0 did not store these columns.
        textColumns = [
            readTextColumn(table, name) for name in ("localization", "failed_check") if hasColumn(table, name)
        ]
        visible = readColumn(table, "visible") == 1
        sigmasMm = readColumn(table, "sigma_mm")
        return Trajectory(trace.times_s, trace.positions_ras, visible, sigmasMm, *map(np.array, textColumns))

    def save(self, outputDirectory: str | Path, metrics: Mapping[str, Any] | None, inputPaths: list[Path]) -> None:
        validate_tracking_output(outputDirectory, inputPaths)
        run, recordings = self.restoreRun()
        run.save(outputDirectory, metrics=metrics, **self.getRecordFields(run, recordings))

    def restoreRun(self) -> tuple[TrackingRun, list[Recording]]:
        """Return the finished run and its frames, with no node names in them. This also works in a reopened scene."""
        record = self.record
        recordings = [
            replace(readRecording(plane, record["frameRateHz"]), name=f"plane {number}")
            for number, plane in enumerate(self.planes, start=1)
        ]
        model = readModel(self.requireInput("segmentation"), record["segmentId"])
        self._validateGeometry(_summarizeGeometry(model, recordings))
        rows = self.trajectory
        columns = (
            rows.times_s,
            rows.positions_ras,
            rows.visible,
            rows.sigmas_mm,
            rows.localizations,
            rows.failed_checks,
        )
        run = TrackingRun.from_saved(
            replace(model, name=record.get("exportName") or getExportName(model.name, "tumor")),
            record["method"],
            map(Estimate, *columns),
            [_getPoses(recordings, frameIndices) for frameIndices in pair_frame_indices(recordings)[: len(rows)]],
            start_ras=record["startRas"],
            parameters=record["parameters"],
            localization=record.get("localization", Localization.MODEL),
        )
        return run, recordings

    def getRecordFields(self, run: TrackingRun, recordings: Sequence[Recording]) -> dict[str, Any]:
        """Return the arguments of `run.build_record` for the values that `restoreRun` returns."""
        inputs = [InputRecord(role="plane", sha256=computeChecksum(item.read_pixels())) for item in recordings]
        inputs.append(InputRecord(role="tumor", sha256=computeChecksum([run.model.mask.voxels])))
        if run.localization == Localization.REFERENCE:
            inputs.append(InputRecord(role="reference_volume", sha256=self.record.get("referenceChecksum")))
        sphereMm = self.record.get("sphereMm")
        return {
            "inputs": inputs,
            "simulation": self.simulationDescription,
            "sphere_mm": sphereMm,
            "relative_motion": sphereMm is not None,
            "finished": None if self.isComplete else False,
        }

    def updateChart(self, trajectory: Trajectory, curves: Mapping[str, Curve] | None = None) -> None:
        """Plot the lost frames and `curves`, which by default are the displacement from the planned position."""
        if curves is None:
            curves = createAxisCurves(trajectory.positions_ras - self.plannedRas, "tracked", self.color)
        elapsed_s = trajectory.times_s - trajectory.times_s[:1].sum()  # also valid for no rows
        writeCurves(self, elapsed_s, {**curves, **createLostCurve(trajectory.visible)})


class ResultWriter:
    """Stores a run's estimates in a new `TrackResult`, which replaces any with the same inputs and settings.

    `extraRecord` is added to the result's record.
    """

    def __init__(
        self,
        run: TrackingRun,
        recordings: Sequence[Recording],
        planes: Sequence[slicer.vtkMRMLSequenceNode],
        segmentation: slicer.vtkMRMLSegmentationNode,
        segmentId: str,
        frameRateHz: float | None = None,
        **extraRecord: Any,
    ) -> None:
        self._run = run
        self._indexValues = _getPairIndexValues(recordings)
        self._storedCount = self._tableRowCount = 0
        name = run.model.name
        planeInputs = {f"plane {number}": plane for number, plane in enumerate(planes, start=1)}
        record = {
            "planes": len(planes),
            "pairCount": len(self._indexValues),
            "segmentId": segmentId,
            "segmentName": name,
            "exportName": getExportName(name, "tumor"),
            "sphereMm": getSphereDiameterMm(segmentation),
            "frameRateHz": frameRateHz,
            "method": run.method,
            "parameters": run.parameters,
            "localization": run.localization,
            "startRas": run.start_ras.tolist(),
            "plannedRas": run.model.centroid_ras.tolist(),
            "geometry": _summarizeGeometry(run.model, recordings),
            "simulation": findSimulationDescription(planes[0]),
            **extraRecord,
        }
        others = []
        inputs = {"segmentation": segmentation, "plane 1": planes[0]}
        for previous in TrackResult.findByInputs(inputs, segmentId=segmentId):
            if previous.getInput("plane 2") is planeInputs.get("plane 2") and _hasSameSettings(previous.record, record):
                previous.remove()
            else:
                others.append(previous)
        usedColorIndices = {other.record.get("colorIndex", 0) for other in others}
        record["colorIndex"] = next(index for index in count() if index not in usedColorIndices)
        record["label"] = _createLabel(run, len(planes), {other.label for other in others})
        suffix = f" ({record['label']})" if others else ""
        inputs |= {**planeInputs, "browser": ensureCommonBrowser(planes)}
        self.result = TrackResult.create(f"{name} trajectory{suffix}", inputs, f"CrossTrack: {name}{suffix}", **record)
        needsOwnBrowser = tuple(self._indexValues) != recordings[0].sequence_index.values
        if needsOwnBrowser:
            self._addBrowser(planes)
        self._addNodes(run.model.name, len(planes))
        if needsOwnBrowser:
            self.result.browser.SetAndObserveMasterSequenceNodeID(self.result.positions.GetID())

    def storeResultSteps(self, estimates: Iterable[Estimate]) -> Steps[TrackResult]:
        """Store the run's estimates as `estimates` yields them. A canceled or closed task keeps the stored rows."""
        try:
            with suppress(TaskCanceled):
                for status in runInTimeSlices("Tracking", estimates, len(self._indexValues)):
                    # With the browser, because it would otherwise update all proxies once for each sequence.
                    with batchModify([self.result.browser, *self.result.sequences]):
                        self._storeRows(range(self._storedCount, status.done))
                    yield status._replace(result=self.result, rowIndex=status.done - 1)
        finally:
            self._finishResult()
        return self.result

    def _storeRows(self, rowIndices: range) -> None:
        """Fill one sequence at a time: Slicer scans a sequence for each new item, which is faster while cached."""
        result = self.result
        estimates = self._run.estimates
        rows = [(index, estimates[index], self._indexValues[index]) for index in rowIndices]
        for _, estimate, indexValue in rows:
            point = Display.createPointNode(estimate.position_ras if estimate.visible else None)
            storeItem(result.positions, point, indexValue)
        for _, estimate, indexValue in rows:
            planToEstimate = translation(estimate.position_ras - self._run.model.centroid_ras)
            storeItem(result.transforms, createLinearTransform(planToEstimate), indexValue)
        for planeIndex, sequence in enumerate(result.outlines):
            items = [storeItem(sequence, slicer.vtkMRMLSegmentationNode(), indexValue) for *_, indexValue in rows]
            for (rowIndex, estimate, _), item in zip(rows, items, strict=True):
                if estimate.visible and (plane := self._run.planes[rowIndex][planeIndex]) is not None:
                    self._addCrossSection(item, plane, estimate.position_ras)
        for rowIndex, estimate, indexValue in rows:
            if rowIndex == 0 or estimate.visible != estimates[rowIndex - 1].visible:
                style = Display.createTrackedDisplayNode(estimate.visible, result.color)
                storeItem(result["looks"], style, indexValue)
            if not estimate.visible:
                storeItem(result["warnings"], Display.createPointNode(estimate.position_ras, "LOST"), indexValue)
        self._storedCount = rowIndices.stop
        if self._storedCount > _TABLE_GROWTH_FACTOR * self._tableRowCount:
            self._updateTables()

    def _updateTables(self) -> None:
        trajectory = Trajectory.from_estimates(self._run.estimates[: self._storedCount])
        writeColumns(self.result.table, trajectory.columns())
        self.result.updateChart(trajectory)
        self.result["path"].SetAndObservePolyData(Display.createPolyline(trajectory.positions_ras[trajectory.visible]))
        self._tableRowCount = self._storedCount

    def _finishResult(self) -> None:
        self._updateTables()
        if self._storedCount < len(self._indexValues):
            # Without this, the remaining frames would show the surface as tracked, at the planned position.
            firstUntrackedValue = self._indexValues[self._storedCount]
            self.result.updateRecord(untrackedFrom=firstUntrackedValue)
            storeItem(self.result["looks"], Display.createHiddenDisplayNode(), firstUntrackedValue)

    def _addCrossSection(
        self, item: slicer.vtkMRMLSegmentationNode, plane: ImagePlane, positionRas: np.ndarray
    ) -> None:
        model = self._run.model
        window = model.compute_window(plane, positionRas)
        mask = model.compute_window_section(plane, window, positionRas)
        if mask.any():
            ijkToRas = plane.crop(window).ijk_to_ras
            addSegment(item, self.result.record["segmentId"], model.name, self.result.color, mask[None], ijkToRas)

    def _addBrowser(self, planes: Sequence[slicer.vtkMRMLSequenceNode]) -> None:
        """A browser selects only its master's items, so pairs without a frame in plane 1 need a separate one."""
        browser = self.result.add("browser", "vtkMRMLSequenceBrowserNode", f"{self._run.model.name} browser")
        browser.SetPlaybackRateFps(self.result.browser.GetPlaybackRateFps())
        self.result.setInput("browser", browser)
        for plane in planes:
            synchronizeSequence(browser, plane)
        browser.SetSelectedItemNumber(0)

    def _addNodes(self, name: str, planeCount: int) -> None:
        result = self.result

        def addProxy(role: str, className: str, suffix: str) -> Any:
            return addSequenceWithProxy(result, role, className, f"{name} {suffix}", self._indexValues[0])

        position = addProxy("positions", "vtkMRMLMarkupsFiducialNode", "position")
        Display.styleMarkups(position, result.color, 1.5)
        lostMarker = addProxy("warnings", "vtkMRMLMarkupsFiducialNode", "lost")
        Display.styleMarkups(lostMarker, Display.WARNING_COLOR, 2.0, showLabels=True).SetSliceProjection(True)
        for number in range(1, planeCount + 1):
            crossSection = addProxy(f"outlines{number}", "vtkMRMLSegmentationNode", f"outline {number}")
            crossSection.CreateDefaultDisplayNodes()
            crossSection.GetDisplayNode().SetVisibility2D(False)  # the surface shows the same contour, with subpixels

        transform = addProxy("transforms", "vtkMRMLLinearTransformNode", "motion")
        surface = result.add("surface", "vtkMRMLModelNode", f"{name} tracked")
        displayNode = Display.showSurface(surface, Display.createSurface(self._run.model), transform)
        addOutputSequence(result, "looks", f"{name} appearance", displayNode, self._indexValues[0], holdLastItem=True)
        Display.showPath(result.add("path", "vtkMRMLModelNode", f"{name} path"))
        addChart(result, f"{name} plot", "time (s)", "displacement from plan (mm)")
        self._updateTables()


def _hasSameSettings(storedRecord: Mapping[str, Any], record: Mapping[str, Any]) -> bool:
    record = json.loads(json.dumps(record))  # as it will be stored
    hasSameStart = np.allclose(storedRecord["startRas"], record["startRas"], rtol=0, atol=0.01)
    return hasSameStart and all(storedRecord.get(key) == record.get(key) for key in _SETTING_KEYS)


def _createLabel(run: TrackingRun, planeCount: int, usedLabels: set[str]) -> str:
    parts = (run.method, _LOCALIZATION_LABELS.get(run.localization), "1 plane" if planeCount == 1 else None)
    label = ", ".join(filter(None, parts))
    candidates = (f"{label} {number}" if number > 1 else label for number in count(1))
    return next(candidate for candidate in candidates if candidate not in usedLabels)


def _getPairIndexValues(recordings: Sequence[Recording]) -> list[str]:
    """Return each pair's index value: that of its frame in plane 1 or, without one, in plane 2."""
    firstIndex = recordings[0].sequence_index
    secondValues = recordings[-1].sequence_index.values
    if recordings[-1].sequence_index.unit != firstIndex.unit:
        unitsPerSecond = np.ptp(np.array(firstIndex.values, dtype=float)) / (np.ptp(recordings[0].times_s) or 1.0)
        secondValues = tuple(f"{time_s * unitsPerSecond:.4f}" for time_s in recordings[-1].times_s)
    pairs: list[Any] = pair_frame_indices(recordings)
    return [secondValues[pair[-1]] if pair[0] is None else firstIndex.values[pair[0]] for pair in pairs]


def _getPoses(recordings: Sequence[Recording], frameIndices: Sequence[int | None]) -> tuple[ImagePlane | None, ...]:
    return tuple(
        recording.planes[index] if index is not None and (recording.valid is None or recording.valid[index]) else None
        for recording, index in zip(recordings, frameIndices, strict=True)
    )


def _summarizeGeometry(model: TumorModel, recordings: Sequence[Recording]) -> list[float]:
    """Return values that change when an input is moved or edited. Saved scenes store them."""
    values = [*model.centroid_ras, 1000 * model.volume_ml]
    for recording in recordings:
        centersRas = [plane.to_ras(np.subtract(plane.shape[::-1], 1) / 2) for plane in recording.valid_planes]
        values += [len(recording), *np.mean(centersRas, axis=0), *np.abs(recording.valid_planes[0].normal)]
    return list(map(float, values))
