"""Read a ground-truth trace from a table or a sequence."""

from typing import Any

import numpy as np
import slicer

from crosstrack.data import Trace, TumorModel
from crosstrack.data.affine import transform_points
from crosstrack.data.trajectory import POSITION_COLUMNS
from crosstrack.errors import InputError, error_context

from .Segments import findSegment, readMask
from .Sequences import getIndex, getItems
from .Tables import hasColumn, readColumn
from .Transforms import getMatrixToParent, getWorldMatrices

_AREA_COLUMNS = ("area1_mm2", "area2_mm2")


def getTraceColumns(trace: Trace) -> dict[str, np.ndarray]:
    """Return the columns of `truth.csv`."""
    areas = () if trace.areas_mm2 is None else trace.areas_mm2.T
    names = (*POSITION_COLUMNS, *_AREA_COLUMNS)
    return {"time_s": trace.times_s, **dict(zip(names, (*trace.positions_ras.T, *areas), strict=False))}


def readTraceTable(table: slicer.vtkMRMLTableNode) -> Trace:
    """Read a table with the columns of `truth.csv`. The area columns are optional."""
    positionsRas = np.column_stack([readColumn(table, name) for name in POSITION_COLUMNS])
    areas = [readColumn(table, name) for name in _AREA_COLUMNS if hasColumn(table, name)]
    return Trace(readColumn(table, "time_s"), positionsRas, np.column_stack(areas) if areas else None, table.GetName())


def readGroundTruth(node: slicer.vtkMRMLNode, plannedRas: np.ndarray, segmentName: str) -> Trace:
    """Read the true positions in world RAS.

    Parameters
    ----------
    node : vtkMRMLTableNode or vtkMRMLSequenceNode
        A table, or a sequence of one-point markups, transforms or segmentations. Empty items are skipped.
    plannedRas : (3,) ndarray
        The point, in mm, to which transforms are applied.
    segmentName : str
        The segment to use where a segmentation has several.
    """
    if node.IsA("vtkMRMLTableNode"):
        return readTraceTable(node)
    with error_context(node.GetName()):
        if not node.IsA("vtkMRMLSequenceNode"):
            raise InputError(f"The ground truth is a {node.GetClassName()}. Expected a table or a sequence.")
        if (times_s := getIndex(node).times_s()) is None:
            raise InputError(
                f"The index unit is '{node.GetIndexUnit()}'. Expected a time unit: set it in the Sequences module."
            )
        worldMatrices, hasPose = getWorldMatrices(node)
        points = [_readPosition(item, node, plannedRas, segmentName) for item in getItems(node)]
        validIndices = [index for index, point in enumerate(points) if point is not None and hasPose[index]]
        positionsRas = [transform_points(worldMatrices[index], points[index]) for index in validIndices]
        return Trace(times_s[validIndices], np.reshape(positionsRas, (-1, 3)), name=node.GetName())


def _readPosition(item: Any, sequence: slicer.vtkMRMLSequenceNode, plannedRas: np.ndarray, segmentName: str) -> Any:
    if item.IsA("vtkMRMLTransformNode"):
        return transform_points(getMatrixToParent(item, sequence), plannedRas)
    if item.IsA("vtkMRMLMarkupsNode"):
        if (pointCount := item.GetNumberOfControlPoints()) > 1:
            raise InputError(f"An item has {pointCount} control points. Expected one, at the tumor's centroid.")
        return item.GetNthControlPointPosition(0) if item.GetNumberOfDefinedControlPoints() else None
    if not item.IsA("vtkMRMLSegmentationNode"):
        raise InputError(f"An item is a {item.GetClassName()}. Expected markups, transforms or segmentations.")
    if (segmentCount := item.GetSegmentation().GetNumberOfSegments()) == 0:
        return None
    mask = readMask(item, findSegment(item, segmentName if segmentCount > 1 else None), np.eye(4))
    if mask is not None and 1 in mask.voxels.shape:
        raise InputError("A segment is one voxel thick, so its centroid is not the tumor's. Expected 3D segments.")
    return mask and TumorModel(mask).centroid_ras
