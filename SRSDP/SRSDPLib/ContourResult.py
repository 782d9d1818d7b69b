"""A contour tracking run as MRML nodes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import slicer

from crosstrack.data import ImagePlane, Recording
from crosstrack.data.segment_mask import LOST, SegmentMask, resample_labels_to_plane
from crosstrack.io.results.contour import validate_contour_output
from crosstrack.io.results.provenance import InputRecord
from crosstrack.jobs.contour_run import ContourRun
from CrossTrackLib.BaseResult import BaseResult
from CrossTrackLib.nodes import Display
from CrossTrackLib.nodes.Provenance import computeChecksum, findSimulationDescription, getExportName
from CrossTrackLib.nodes.Segments import addSegment, getSegmentName, readMask, setReferenceGeometry, showAsContour
from CrossTrackLib.nodes.Sequences import addSequenceWithProxy, batchModify, ensureCommonBrowser, storeItem
from CrossTrackLib.nodes.Tables import Curve, addChart, writeColumns, writeCurves
from CrossTrackLib.nodes.Volumes import readRecording
from CrossTrackLib.Tasks import Steps, TaskCanceled, runInTimeSlices

_CURVE_POINT_COUNT = 32


class ContourResult(BaseResult):
    """The nodes of one run, played by the input's browser. Contours are in world RAS.

    The nodes use the input's segment names, and `run` uses those of `getExportNames`.

    Attributes
    ----------
    table : vtkMRMLTableNode
        The columns of `outlines.csv`.
    """

    kind = "outlines"

    @classmethod
    def fromRun(cls, run: ContourRun, inputs: dict[str, Any], segmentIds: Sequence[str], **record: Any) -> Self:
        """Add the nodes for a run that has not started. `inputs` has the roles "frames" and "segmentation"."""
        segmentNames = [getSegmentName(inputs["segmentation"], segmentId) for segmentId in segmentIds]
        name = segmentNames[0] if len(segmentIds) == 1 else inputs["segmentation"].GetName()
        result = cls.create(
            f"{name} areas",
            {**inputs, "browser": ensureCommonBrowser([inputs["frames"]])},
            f"SRSDP: {name}",
            segmentIds=list(segmentIds),
            segmentNames=segmentNames,
            exportNames=[segment.name for segment in run.segments],
            method=run.method,
            frame=run.frame,
            geometry=_summarizeGeometry(run.recording),
            simulation=findSimulationDescription(inputs["frames"]),
            **record,
        )
        result.run = run
        result._addNodes(name)
        return result

    @property
    def segmentations(self) -> slicer.vtkMRMLSequenceNode:
        """One segmentation per processed frame, with the input's segment IDs. A lost segment is empty."""
        return self["segmentations"]

    @property
    def curves(self) -> slicer.vtkMRMLSequenceNode:
        """The first segment's closed curves; see `curvesOf`."""
        return self["curves1"]

    def curvesOf(self, segmentId: str) -> slicer.vtkMRMLSequenceNode:
        """Return a segment's closed curves. Where it has several boundaries, the curve is the longest."""
        return self[f"curves{self.record['segmentIds'].index(segmentId) + 1}"]

    @property
    def frames(self) -> slicer.vtkMRMLSequenceNode:
        return self.requireInput("frames")

    rowSequence = frames

    @property
    def imageSequences(self) -> list[slicer.vtkMRMLSequenceNode]:
        return [self.frames]

    @property
    def segmentKey(self) -> tuple[Any, ...]:
        return self.getInput("segmentation"), *self.record["segmentIds"]

    @property
    def hasCorrections(self) -> bool:
        """Whether the user has corrected, or is correcting, any frame."""
        return self.has("correction") or any(len(indices) > 1 for indices in self.record["drawn"].values())

    @property
    def isComplete(self) -> bool:
        return self.run.tracked_frame_count == len(self.run.recording)

    @cached_property
    def run(self) -> ContourRun:
        """The run. In a reopened scene it is restored from the stored masks, without subpixel contours."""
        record = self.record
        recording = readRecording(self.frames)
        self._validateGeometry(_summarizeGeometry(recording))
        names = record.get("exportNames") or getExportNames(record["segmentNames"])
        items = map(self.segmentations.GetDataNodeAtValue, recording.sequence_index.values)
        masks = (
            dict(zip(names, self.readMasks(item, plane), strict=True)) if item else {}
            for item, plane in zip(items, recording.planes, strict=True)
        )
        drawnFrames = dict(zip(names, record["drawn"].values(), strict=True))
        uncertainFrames = dict(zip(names, record.get("uncertain", ()), strict=False))  # version 0.1.0 has no such key
        return ContourRun.from_saved(recording, masks, drawnFrames, record["frame"], record["method"], uncertainFrames)

    def save(self, outputDirectory: str | Path, metrics: Mapping[str, Any] | None, inputPaths: list[Path]) -> None:
        validate_contour_output(outputDirectory, self.run.segments, inputPaths)
        self.run.save(outputDirectory, metrics=metrics, **self.getRecordFields())

    def getRecordFields(self) -> dict[str, Any]:
        """Return the arguments of `run.build_record`."""
        inputs = [
            InputRecord(role="frames", sha256=computeChecksum(self.run.recording.read_pixels())),
            InputRecord(role="initial", sha256=self.record["drawing"]),
        ]
        return {
            "inputs": inputs,
            "simulation": self.simulationDescription,
            "finished": None if self.isComplete else False,
        }

    def readMasks(self, node: slicer.vtkMRMLSegmentationNode, plane: ImagePlane) -> list[np.ndarray]:
        """Return a (rows, columns) boolean mask on `plane` for each of the run's segments in `node`."""
        masks = (readMask(node, segmentId) for segmentId in self.record["segmentIds"])
        return [
            np.zeros(plane.shape, bool) if mask is None else resample_labels_to_plane(mask, plane) for mask in masks
        ]

    def trackSteps(self) -> Steps[Self]:
        """Track and store the remaining frames. A canceled or closed task keeps the frames that are done."""
        run = self.run
        pendingIndices: list[int | None] = []
        try:
            with suppress(TaskCanceled):
                for status in runInTimeSlices(
                    "Tracking", map(pendingIndices.append, run.iter_tracked_frames()), len(run.recording)
                ):
                    if frameIndices := [index for index in pendingIndices if index is not None]:
                        self.storeFrames(frameIndices)
                        status = status._replace(result=self, rowIndex=frameIndices[-1])
                    pendingIndices.clear()
                    yield status._replace(done=run.tracked_frame_count)
        finally:
            self.storeFrames([index for index in pendingIndices if index is not None])  # non-empty after an error
            self._removeStaleFrames()
            self._updateTables()
        return self

    def storeFrames(self, frameIndices: Sequence[int]) -> None:
        """Store the run's contours for `frameIndices`, replacing any earlier ones."""
        run = self.run
        indexValues = [run.recording.sequence_index.values[index] for index in frameIndices]
        with batchModify([self.browser, *self.sequences]):
            items = [storeItem(self.segmentations, slicer.vtkMRMLSegmentationNode(), value) for value in indexValues]
            for segmentIndex, segmentId in enumerate(self.record["segmentIds"]):
                name = self.record["segmentNames"][segmentIndex]
                segmentMasks = run.outlines[run.segments[segmentIndex].name]
                sequence = self.curvesOf(segmentId)
                curves = [storeItem(sequence, slicer.vtkMRMLMarkupsClosedCurveNode(), value) for value in indexValues]
                for frameIndex, item, curve in zip(frameIndices, items, curves, strict=True):
                    segmentMask = segmentMasks[frameIndex] or LOST
                    plane = run.recording.planes[frameIndex]
                    mask = segmentMask.to_mask(plane.shape)[np.newaxis]
                    setReferenceGeometry(item, plane)
                    addSegment(item, segmentId, name, getSegmentColor(segmentIndex), mask, plane.ijk_to_ras)
                    _setCurvePoints(curve, segmentMask, plane)

    def storeReferences(self, references: Mapping[tuple[int, str], SegmentMask]) -> None:
        """Replace the displayed reference contours with `references`, by frame index and segment name of `run`."""
        self.discard("references", "references.shown")
        if not references:
            return
        recording = self.run.recording
        indexValues = recording.sequence_index.values
        name = f"{self.record['segmentNames'][0]} reference"
        firstIndexValue = indexValues[min(references)[0]]
        showAsContour(addSequenceWithProxy(self, "references", "vtkMRMLSegmentationNode", name, firstIndexValue))
        with batchModify([self["references"]]):
            for frameIndex, keys in groupby(sorted(references), key=lambda key: key[0]):
                plane = recording.planes[frameIndex]
                item = storeItem(self["references"], slicer.vtkMRMLSegmentationNode(), indexValues[frameIndex])
                setReferenceGeometry(item, plane)
                for key in keys:
                    mask = references[key].to_mask(plane.shape)[np.newaxis]
                    addSegment(item, key[1], key[1], Display.GROUND_TRUTH_COLOR, mask, plane.ijk_to_ras)

    def _removeStaleFrames(self) -> None:
        """Remove the items that a correction has invalidated and a canceled run has not replaced."""
        with batchModify(self.sequences):
            for frameIndex, indexValue in enumerate(self.run.recording.sequence_index.values):
                if any(segmentMasks[frameIndex] is None for segmentMasks in self.run.outlines.values()):
                    for sequence in self.sequences:
                        if sequence.GetDataNodeAtValue(indexValue) is not None:
                            sequence.RemoveDataNodeAtValue(indexValue)

    def _updateTables(self) -> None:
        recording = self.run.recording
        columns = self.run.columns()
        isUncertain = columns["uncertain"].reshape(len(recording), -1)
        self.updateRecord(
            drawn={name: sorted(indices) for name, indices in self.run.initial_frames.items()},
            uncertain=[np.flatnonzero(flags).tolist() for flags in isUncertain.T],
        )
        writeColumns(self.table, columns)
        areas = columns["area_px" if "scale" in recording.missing_metadata else "area_mm2"]
        areas = np.where(columns["lost"], np.nan, areas).reshape(len(recording), -1)
        self.plotCurves(self.areaAxisTitle, self.createCurves("area", areas))

    @property
    def areaAxisTitle(self) -> str:
        return "area (pixels)" if "scale" in self.run.recording.missing_metadata else "area (mm2)"

    def createCurves(self, columnPrefix: str, values: np.ndarray) -> dict[str, Curve]:
        """Return a curve in each segment's color for (frames, segments) `values`, by column name."""
        return {
            f"{columnPrefix}{index + 1}": createCurve(name, values[:, index], getSegmentColor(index), 3.0)
            for index, name in enumerate(self.record["segmentNames"])
        }

    def plotCurves(self, yTitle: str, curves: Mapping[str, Curve]) -> None:
        """Replace the chart's series with `curves`, which have one value per frame."""
        times_s = self.run.recording.times_s
        self["chart"].SetYAxisTitle(yTitle)
        writeCurves(self, times_s - times_s[0], curves)

    def _addNodes(self, name: str) -> None:
        recording = self.run.recording
        indexValue = recording.sequence_index.values[self.run.frame]
        proxy = addSequenceWithProxy(self, "segmentations", "vtkMRMLSegmentationNode", f"{name} tracked", indexValue)
        showAsContour(proxy, 4)  # thicker than the reference, so that both are visible where they coincide
        xTitle = "frame" if "timing" in recording.missing_metadata else "time (s)"
        addChart(self, f"{name} plot", xTitle, self.areaAxisTitle)
        self._updateTables()
        for index, segmentName in enumerate(self.record["segmentNames"]):
            curveClass = "vtkMRMLMarkupsClosedCurveNode"
            curve = addSequenceWithProxy(self, f"curves{index + 1}", curveClass, f"{segmentName} curve", indexValue)
            # In slice views, the segment shows all connected components.
            Display.styleMarkups(curve, getSegmentColor(index), 0.8).SetVisibility2D(False)
        self.storeFrames([self.run.frame])


def getExportNames(segmentNames: Sequence[str]) -> list[str]:
    """Return the segments' names for exported files, none of which is derived from a node or file name."""
    return [getExportName(name, f"segment {number}") for number, name in enumerate(segmentNames, start=1)]


def getSegmentColor(segmentIndex: int) -> Display.Color:
    """Return the color of a tracked segment in the views, the plot and the legend."""
    return Display.RESULT_COLORS[segmentIndex % len(Display.RESULT_COLORS)]


def createCurve(name: str, values: np.ndarray, color: Display.Color, widthPx: float = 2.0) -> Curve:
    """Return a line through (n,) `values`, or markers if most have no finite neighbor and a line would omit them."""
    isFinite = np.pad(np.isfinite(values), 1)
    isIsolated = isFinite[1:-1] & ~isFinite[:-2] & ~isFinite[2:]
    return Curve(name, values, color, "None" if 2 * isIsolated.sum() > isFinite.sum() else "Solid", widthPx)


def _setCurvePoints(curve: slicer.vtkMRMLMarkupsClosedCurveNode, segmentMask: SegmentMask, plane: ImagePlane) -> None:
    curve.SetLocked(True)
    if segmentMask.contours:
        points = max(segmentMask.contours, key=len)
        indices = np.unique(np.linspace(0, len(points), _CURVE_POINT_COUNT, endpoint=False).astype(int))
        curve.SetControlPointPositionsWorld(Display.createVtkPoints(plane.to_ras(points[indices])))


def _summarizeGeometry(recording: Recording) -> list[float]:
    """Return values that change when the frames are moved or replaced. Saved scenes store them."""
    cornersRas = recording.planes[0].compute_pixel_centers_ras()[[0, 0, -1], [0, -1, 0]]
    return [len(recording), *cornersRas.ravel().tolist()]
