"""A 4DCT motion analysis as MRML nodes."""

from typing import TYPE_CHECKING, Self

import numpy as np
import slicer

from crosstrack.data.affine import transform_points
from crosstrack.errors import InputError, error_context
from crosstrack.io.tables.points import PointList
from crosstrack.progress import Progress
from crosstrack.qa.formatting import SummaryRow, format_quantity

from .nodes import Display
from .nodes.NodeGroup import NodeGroup
from .nodes.Phases import getPhaseSequence, readPhases
from .nodes.Segments import addSegment, findSegment, readModel, showAsContour
from .nodes.Sequences import (
    addSequenceWithProxy,
    batchModify,
    ensureCommonBrowser,
    getCurrentItemIndex,
    getIndex,
    storeItem,
)
from .nodes.Tables import addChart, moveCursor, writeColumns, writeCurves
from .nodes.Transforms import getWorldMatrix
from .TrackCurves import createAxisCurves

if TYPE_CHECKING:
    from crosstrack.simulation.motion.analysis import MotionAnalysis
    from crosstrack.simulation.motion.result import MotionResult

_GTV = "GTV"
# The label and the color of each structure. The colors of the core's files mean other things in Slicer's views.
STRUCTURE_STYLES = {
    _GTV: ("GTV", Display.PLAN_COLOR),
    "ITV": ("ITV", Display.ITV_COLOR),
    "ITV_gated": ("Gated ITV", Display.GATED_ITV_COLOR),
    "GTV_midposition": ("Mid-position GTV", Display.MID_POSITION_COLOR),
}


class MotionNodes(NodeGroup):
    """The result of `CrossTrackLogic.analyzeMotion`, in world RAS.

    `table` has the columns of `points.csv`, and the record's "summary" is the content of `motion.json`.
    """

    kind = "motion"
    analysis: "MotionAnalysis | None" = None
    """The displacement fields, which are not saved with the scene."""

    @classmethod
    def analyze(
        cls,
        fourDct: slicer.vtkMRMLNode,
        segmentationNode: slicer.vtkMRMLSegmentationNode | None,
        segmentId: str | None,
        pointsNode: slicer.vtkMRMLMarkupsNode | None,
        referencePhase: float | None,
        gatePercent: tuple[float, float] | None,
        progress: Progress,
    ) -> Self:
        """Register the phases and store the result. See `CrossTrackLogic.analyzeMotion`."""
        from crosstrack.simulation.motion.result import compute_motion_result

        if (sequence := getPhaseSequence(fourDct)) is None:
            raise InputError(f"'{fourDct.GetName()}' is one volume; expected a sequence of 4DCT phases.")
        phases, itemPercents = readPhases(sequence)
        segmentId = None if segmentationNode is None else findSegment(segmentationNode, segmentId)
        points = None if pointsNode is None else _readPoints(pointsNode)
        result = compute_motion_result(
            phases,
            None if segmentationNode is None else readModel(segmentationNode, segmentId),
            points.names if points else (),
            points.positions_ras if points else (),
            reference_phase=referencePhase,
            gate_percent=gatePercent,
            progress=progress,
        )
        summary = result.to_dict()
        inputs = {"4DCT": sequence, "segmentation": segmentationNode, "points": pointsNode}
        for previous in cls.findByInputs(inputs, segmentId=segmentId):
            previous.remove()
        inputs = {role: node for role, node in inputs.items() if node is not None}
        inputs["browser"] = ensureCommonBrowser([sequence])
        group = cls.create("4DCT points", inputs, "4DCT motion", segmentId=segmentId, summary=summary)
        group.analysis = result.analysis
        group.updateRecord(itemPercents=itemPercents)
        indexValuesByPercent = dict(zip(itemPercents, getIndex(sequence).values, strict=True))
        indexValues = [indexValuesByPercent[percent] for percent in phases.percents]
        group._storePoints(result, indexValues)
        if result.structures:
            group._storeTumor(result, indexValues)
            group._storeTrajectory(result.analysis)
        return group

    @property
    def positions(self) -> slicer.vtkMRMLSequenceNode:
        """The point list in each phase, without unreliable points; if no points were given, the tumor centroid."""
        return self["positions"]

    @property
    def segmentations(self) -> slicer.vtkMRMLSequenceNode:
        """The propagated contour in each phase."""
        return self["segmentations"]

    @property
    def structures(self) -> slicer.vtkMRMLSegmentationNode:
        """The segments GTV, ITV, ITV_gated and GTV_midposition."""
        return self["structures"]

    @property
    def summary(self) -> dict:
        return self.record["summary"]

    @property
    def rows(self) -> list[SummaryRow]:
        """The tumor's motion, as labeled text."""
        gate = "{:g} to {:g}%".format(*self.summary["gate_percent"]) if self.summary.get("gate_percent") else "none"
        motionMm = map(self.summary.get, ("peak_to_peak_mm", "hysteresis_mm"))
        return [
            ("Contoured phase; gate", f"{self.summary['reference_phase']:g}%; {gate}"),
            ("Peak-to-peak LR, AP, SI; hysteresis", "; ".join(format_quantity(value, "mm", 1) for value in motionMm)),
        ]

    def updateCursor(self) -> None:
        """Move the plot's cursor to the displayed phase."""
        itemIndex = getCurrentItemIndex(self.requireInput("browser"), self.requireInput("4DCT"))
        percents = self.record["itemPercents"]
        if self.has("chart") and itemIndex is not None and itemIndex < len(percents):
            moveCursor(self, sorted(percents).index(percents[itemIndex]))

    def _storeTrajectory(self, analysis: "MotionAnalysis") -> None:
        """The path and the curves are closed: they end with the first phase of the next cycle."""
        pathRas = np.vstack([analysis.trajectory_ras, analysis.trajectory_ras[:1]])
        path = self.add("path", "vtkMRMLModelNode", "4DCT path")
        path.SetAndObservePolyData(Display.createPolyline(pathRas))
        Display.showPath(path)
        addChart(self, "4DCT plot", "phase (%)", "displacement (mm)")
        percents = np.array([*analysis.phases.percents, analysis.phases.percents[0] + 100], dtype=float)
        displacementsRas = pathRas - pathRas[analysis.reference_index]
        writeCurves(self, percents, createAxisCurves(displacementsRas, "", Display.PLAN_COLOR))

    def _storePoints(self, result: "MotionResult", indexValues: list[str]) -> None:
        columns = {name: np.array(values) for name, values in result.point_columns.items()}
        writeColumns(self.table, columns)
        proxy = addSequenceWithProxy(self, "positions", "vtkMRMLMarkupsFiducialNode", "4DCT positions", indexValues[0])
        Display.styleMarkups(proxy, Display.PLAN_COLOR, 2.0)
        positionsRas = np.column_stack([columns[name] for name in ("r_mm", "a_mm", "s_mm")])
        with batchModify([self.positions]):
            for percent, indexValue in zip(result.analysis.phases.percents, indexValues, strict=True):
                item = slicer.vtkMRMLMarkupsFiducialNode()
                for rowIndex in np.flatnonzero((columns["phase_percent"] == percent) & columns["reliable"]):
                    item.AddControlPoint(positionsRas[rowIndex], str(columns["name"][rowIndex]))
                storeItem(self.positions, item, indexValue)

    def _storeTumor(self, result: "MotionResult", indexValues: list[str]) -> None:
        className = "vtkMRMLSegmentationNode"
        proxy = addSequenceWithProxy(self, "segmentations", className, "4DCT GTV", indexValues[0])
        showAsContour(proxy, 5)  # thick enough to remain visible where an ITV coincides with it
        proxy.GetDisplayNode().SetOpacity3D(0.5)
        with batchModify([self.segmentations]):
            for contour, indexValue in zip(result.analysis.contours, indexValues, strict=True):
                item = storeItem(self.segmentations, slicer.vtkMRMLSegmentationNode(), indexValue)
                addSegment(item, _GTV, _GTV, Display.PLAN_COLOR, contour.mask.voxels, contour.mask.ijk_to_ras)
                item.CreateClosedSurfaceRepresentation()
            self.segmentations.Modified()
        structures = self.add("structures", className, "4DCT target volumes")
        for name, mask in result.structures.items():
            addSegment(structures, name, name, STRUCTURE_STYLES[name][1], mask.voxels, mask.ijk_to_ras)
        showAsContour(structures)
        structures.CreateClosedSurfaceRepresentation()
        structures.GetDisplayNode().SetOpacity3D(0.2)
        structures.GetDisplayNode().SetSegmentVisibility(_GTV, False)  # the propagated contour shows it
        structures.GetDisplayNode().SetSegmentVisibility3D("GTV_midposition", False)
        for role, columns in (("phases", result.phase_columns), ("volumes", result.volume_columns)):
            table = self.add(role, "vtkMRMLTableNode", f"4DCT {role}")
            writeColumns(table, {name: np.array(values) for name, values in columns.items()})


def _readPoints(node: slicer.vtkMRMLMarkupsNode) -> PointList:
    """Return the defined control points in world RAS."""
    indices = range(node.GetNumberOfControlPoints())
    defined = [index for index in indices if node.GetNthControlPointPositionStatus(index) == node.PositionDefined]
    positions = np.reshape([node.GetNthControlPointPosition(index) for index in defined], (-1, 3))
    with error_context(node.GetName()):
        names = tuple(map(node.GetNthControlPointLabel, defined))
        return PointList(names, transform_points(getWorldMatrix(node), positions))
