"""The evaluation of tracked contours against reference contours."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from crosstrack.data import Recording
from crosstrack.data.recording import SequenceIndex
from crosstrack.data.segment_mask import resample_labels_to_plane
from crosstrack.errors import InputError
from crosstrack.jobs.contour_evaluation import collect_tracked_contours, evaluate_contours
from crosstrack.qa import evaluation
from crosstrack.qa.formatting import SummaryRow, format_quantity
from CrossTrackLib.BaseEvaluation import BaseEvaluation
from CrossTrackLib.nodes import Display
from CrossTrackLib.nodes.Segments import findSegment, readMask
from CrossTrackLib.nodes.Sequences import getIndex, getItems, getProxies
from CrossTrackLib.nodes.Tables import Curve
from CrossTrackLib.nodes.Transforms import getWorldMatrices
from CrossTrackLib.nodes.Volumes import readRecording

from .ContourResult import ContourResult, createCurve

AREA, DICE = PLOT_MODES = ("Area", "Dice")


class ContourEvaluation(BaseEvaluation[ContourResult, evaluation.ContourEvaluation]):
    """The accuracy of a result against a sequence of segmentations or label maps, which may omit frames."""

    def __init__(self, result: ContourResult, referenceNode: slicer.vtkMRMLSequenceNode | None = None) -> None:
        super().__init__(result, referenceNode)
        contours = collect_tracked_contours(result.run)
        references = None if referenceNode is None else _readReferenceMasks(referenceNode, result)
        conditions = self._createConditions(is_complete=result.isComplete)
        self.evaluation = evaluate_contours(contours, references, conditions=conditions)
        self.isLost = contours.get_column("lost").max(axis=1) > 0
        self.isUncertain = contours.get_column("uncertain").max(axis=1) > 0
        self._areaUnit = "mm2" if contours.unit == "mm" else "px"

    @property
    def rows(self) -> list[SummaryRow]:
        record = self.result.record
        trackedAreas = self.evaluation.contours.areas[~self.isLost]
        rows = [("Method", record["method"]), ("Tracked", f"{len(trackedAreas)} of {len(self.isLost)} frames")]
        if self.isUncertain.any():
            rows.append(("Uncertain", f"{self.isUncertain.sum()} of {len(self.isLost)} frames"))
        for name, areas in zip(record["segmentNames"], trackedAreas.T, strict=True):
            areaRange = [float(areas.min()), float(areas.max())] if areas.size else None
            rows.append((f"{name}: min, max area", format_quantity(areaRange, self._areaUnit)))
        return rows + self.evaluation.build_summary_rows()

    @property
    def warnings(self) -> list[str]:
        return [*super().warnings, "Through-plane motion is not measured."]

    def describeRow(self, rowIndex: int) -> str:
        parts = ["LOST" if self.isLost[rowIndex] else "UNCERTAIN" if self.isUncertain[rowIndex] else "Tracked"]
        parts.append("area " + format_quantity(self.evaluation.contours.areas[rowIndex].tolist(), self._areaUnit))
        dice = self.evaluation.dice[rowIndex]
        if np.isfinite(dice).any():
            parts.append("Dice " + format_quantity(dice[np.isfinite(dice)].tolist()))
        return "; ".join(parts)

    def show(self) -> None:
        """Show the masks that were scored. The reference's own proxy may be at another frame, so it is hidden."""
        self.result.storeReferences(self.evaluation.references)
        if self.groundTruthNode is not None:
            for proxy in getProxies(self.groundTruthNode):
                if proxy.IsA("vtkMRMLSegmentationNode"):
                    proxy.SetDisplayVisibility(False)
        self.updateChart(AREA)

    def updateChart(self, mode: str) -> None:
        """Plot one of `PLOT_MODES`. Without a Dice coefficient, the areas are plotted."""
        result, contours = self.result, self.evaluation.contours
        if mode == DICE and np.isfinite(values := self.evaluation.dice).any():
            yTitle, curves = "Dice coefficient", result.createCurves("dice", values)
        else:
            values = np.where(contours.get_column("lost"), np.nan, contours.areas)
            yTitle, curves = result.areaAxisTitle, result.createCurves("area", values) | self._createReferenceCurves()
        minimum = np.fmin.reduce(values, axis=None)
        flagValues = np.where(self.isLost | self.isUncertain, np.nan_to_num(minimum), np.nan)
        curves["flagged"] = Curve("lost or uncertain", flagValues, Display.WARNING_COLOR, "None")
        result.plotCurves(yTitle, curves)

    def _createReferenceCurves(self) -> dict[str, Curve]:
        run = self.result.run
        areas = {segment.name: np.full(len(run.recording), np.nan) for segment in run.segments}
        for (frameIndex, name), mask in self.evaluation.references.items():
            pixelArea = run.recording.planes[frameIndex].pixel_area_mm2 if self._areaUnit == "mm2" else 1
            areas[name][frameIndex] = mask.area_px * pixelArea
        namedAreas = zip(self.result.record["segmentNames"], areas.values(), strict=True)
        return {
            f"reference{number}": createCurve(f"{name} reference", values, Display.GROUND_TRUTH_COLOR)
            for number, (name, values) in enumerate(namedAreas, start=1)
        }

    def writeReport(self, path: Path, **options: Any) -> Path:
        from crosstrack.jobs.report import write_report

        run = self.result.run
        record = run.build_record(**self.result.getRecordFields())
        frames = replace(run.recording, name="frames")
        return write_report(self.evaluation, path, record=record, recordings=[frames], **options)


def _readReferenceMasks(sequence: slicer.vtkMRMLSequenceNode, result: ContourResult) -> Recording:
    """Return label maps on the frames' grid. Where there are several segments, they are matched by name."""
    items = getItems(sequence)
    if not items or not items[0].IsA("vtkMRMLSegmentationNode"):
        return readRecording(sequence)
    index = getIndex(sequence)
    frames = result.run.recording
    names = result.record["segmentNames"]
    labeledItems, frameIndices = [], []
    for item, itemToWorld, indexValue in zip(items, getWorldMatrices(sequence)[0], index.values, strict=True):
        if item.GetSegmentation().GetNumberOfSegments():
            labeledItems.append((item, itemToWorld))
            frameIndices.append(result.frames.GetItemNumberFromIndexValue(indexValue, True))
            if frameIndices[-1] < 0:
                raise InputError(f"'{sequence.GetName()}' has an item at {indexValue}, where there is no frame.")
    planes = [frames.planes[frameIndex] for frameIndex in frameIndices]

    def iterLabelMaps() -> Iterator[np.ndarray]:
        for (item, itemToWorld), plane in zip(labeledItems, planes, strict=True):
            isSingleSegment = len(names) == item.GetSegmentation().GetNumberOfSegments() == 1
            masks = {}
            for segment, name in zip(result.run.segments, names, strict=True):
                if volume := readMask(item, findSegment(item, None if isSingleSegment else name), itemToWorld):
                    masks[segment.label] = resample_labels_to_plane(volume, plane)
            labels = np.zeros(plane.shape, np.uint8)
            for label in sorted(masks, key=lambda label: -masks[label].sum()):  # a nested segment stays visible
                labels[masks[label]] = label
            yield labels

    indexValues = tuple(frames.sequence_index.values[frameIndex] for frameIndex in frameIndices)
    return Recording(
        sequence.GetName(),
        frames.times_s[frameIndices],
        planes,
        iterLabelMaps,
        index=SequenceIndex(indexValues, index.name, index.unit),
        missing_metadata=frames.missing_metadata,
    )
