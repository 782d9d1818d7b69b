"""Node-to-world matrices, for a node or for each item of a sequence."""

import numpy as np
import slicer

from crosstrack.data.affine import transform_points
from crosstrack.errors import InputError

from .NodeGroup import hasRole
from .Sequences import getIndex, getItems, getProxies, getSequenceForProxy

TRACKED_TRANSFORM_ROLE = "transforms.shown"
"""Role of the transform from the planned to the estimated position."""
_MAX_POSE_GAP_INTERVALS = 1.5
"""Longest gap between two poses, in median sampling intervals, that is not a tracking dropout."""


def getWorldMatrix(node: slicer.vtkMRMLTransformableNode) -> np.ndarray:
    """Return the current (4, 4) matrix from a node's coordinates to world RAS."""
    matrix = np.eye(4)
    for transform in getParentTransforms(node):
        matrix = getMatrixToParent(transform, node) @ matrix
    return matrix


def getWorldMatrices(sequence: slicer.vtkMRMLSequenceNode) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate the parent transforms of a sequence's proxy at each item.

    Any parent may itself be the proxy of a transform sequence, as for a tracked probe.

    Returns
    -------
    matrices : (n, 4, 4) ndarray
        From each item's coordinates to world RAS.
    hasPose : (n,) bool ndarray
        False for items in a gap of a transform sequence.
    """
    itemCount = sequence.GetNumberOfDataNodes()
    proxies = getProxies(sequence)
    if len({proxy.GetTransformNodeID() for proxy in proxies}) > 1:
        raise InputError(f"Two browsers show '{sequence.GetName()}' under different transforms. Delete one of them.")
    matrices = np.tile(np.eye(4), (itemCount, 1, 1))
    hasPose = np.ones(itemCount, bool)
    for transform in getParentTransforms(proxies[0]) if proxies else []:
        transformSequence = getSequenceForProxy(transform)
        if transformSequence is None or transformSequence.GetNumberOfDataNodes() == 0:
            matrices = getMatrixToParent(transform, sequence) @ matrices
        else:
            poses, isValid = _samplePoses(transformSequence, sequence)
            matrices = poses @ matrices
            hasPose &= isValid
    return matrices, hasPose


def getMatrixToParent(transform: slicer.vtkMRMLTransformNode, child: slicer.vtkMRMLNode) -> np.ndarray:
    """Return the (4, 4) matrix of a linear `transform`. The error for a non-linear one names `child`."""
    if not transform.IsLinear():
        raise InputError(
            f"'{child.GetName()}' is under the non-linear transform '{transform.GetName()}'. Expected linear "
            "transforms only. Harden the transform on a copy of the node, or remove the node from it."
        )
    return slicer.util.arrayFromTransformMatrix(transform)


def readPoint(node: slicer.vtkMRMLMarkupsNode) -> np.ndarray:
    """Return the (3,) world RAS position of a markups node's only control point."""
    if (pointCount := node.GetNumberOfDefinedControlPoints()) != 1:
        raise InputError(f"The point list '{node.GetName()}' has {pointCount} control points. Expected exactly one.")
    (pointIndex,) = (
        index
        for index in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointPositionStatus(index) == node.PositionDefined
    )
    return transform_points(getWorldMatrix(node), node.GetNthControlPointPosition(pointIndex))


def createLinearTransform(matrix: np.ndarray) -> slicer.vtkMRMLLinearTransformNode:
    """Return a transform node with a (4, 4) `matrix` that is in no scene."""
    node = slicer.vtkMRMLLinearTransformNode()
    slicer.util.updateTransformMatrixFromArray(node, matrix)
    return node


def getParentTransforms(node: slicer.vtkMRMLTransformableNode) -> list[slicer.vtkMRMLTransformNode]:
    """Return the parents, innermost first, without tracking results: those must not move a planned position."""
    parent = node.GetParentTransformNode()
    if parent is None:
        return []
    ancestors = getParentTransforms(parent)
    return ancestors if hasRole(parent, TRACKED_TRANSFORM_ROLE) else [parent, *ancestors]


def _samplePoses(
    transforms: slicer.vtkMRMLSequenceNode, frames: slicer.vtkMRMLSequenceNode
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pose that a browser shows with each frame (zero-order hold), and whether it is valid."""
    frameIndex = getIndex(frames)
    if frameIndex.times_s() is not None and transforms.GetIndexUnit() != frameIndex.unit:
        raise InputError(
            f"The transform sequence '{transforms.GetName()}' has the index unit '{transforms.GetIndexUnit()}'. "
            f"Expected '{frameIndex.unit}', as in '{frames.GetName()}'."
        )
    poseIndices = np.array([transforms.GetItemNumberFromIndexValue(value, False) for value in frameIndex.values])
    poses = np.array([getMatrixToParent(item, frames) for item in getItems(transforms)])
    isDense = len(poses) > max(len(poseIndices) // 4, 1) and transforms.GetIndexType() == transforms.NumericIndex
    if not isDense:  # static probe positions, each valid until the next
        return poses[poseIndices], poseIndices >= 0
    # Slicer omits the poses that a tracking device flagged invalid, so a dropout appears as a gap.
    poseTimes = np.array(getIndex(transforms).values, dtype=float)
    frameTimes = np.array(frameIndex.values, dtype=float)
    interval = np.median(np.diff(poseTimes))
    gaps = np.diff(poseTimes, append=np.inf)[poseIndices]
    isInShortGap = (frameTimes >= poseTimes[0]) & (gaps < _MAX_POSE_GAP_INTERVALS * interval)
    isNearPose = np.abs(frameTimes - poseTimes[poseIndices]) < interval / 2
    return poses[poseIndices], isInShortGap | isNearPose
