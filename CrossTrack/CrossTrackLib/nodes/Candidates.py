"""Predicates that tell which nodes are valid for an input. An empty node is accepted, because it may be filled later.

Each takes the node and its `Ownership`, which is None for a node of the user's.
"""

from typing import Any

import slicer

from crosstrack.data.trajectory import POSITION_COLUMNS
from crosstrack.errors import InputError

from .NodeGroup import Ownership
from .Sequences import getSequenceForProxy
from .Tables import hasColumn
from .VtkArrays import getDimensions

_POSITION_ITEM_CLASSES = ("vtkMRMLMarkupsNode", "vtkMRMLTransformNode", "vtkMRMLSegmentationNode")


def isPlaneSequence(node: slicer.vtkMRMLNode, _ownership: Ownership | None) -> bool:
    """A MultiVolume is accepted, so that selecting it shows how to load it as a sequence."""
    return not node.IsA("vtkMRMLSequenceNode") or _hasDimensionCount(_getFirstItem(node), 2)


def isLiveVolume(node: slicer.vtkMRMLNode, ownership: Ownership | None) -> bool:
    return (ownership is None or ownership.role.startswith("plane")) and _hasDimensionCount(node, 2)


def isStaticVolume(node: slicer.vtkMRMLNode, _ownership: Ownership | None) -> bool:
    return _hasDimensionCount(node, 3) and getSequenceForProxy(node) is None


def isPatientImage(node: slicer.vtkMRMLNode, ownership: Ownership | None) -> bool:
    """A CT or a 4DCT. The proxy volume of a 4DCT is rejected, so that the 4DCT is listed once."""
    if node.IsA("vtkMRMLSequenceNode"):
        return _hasDimensionCount(_getFirstItem(node), 3)
    return (ownership is None or ownership.role == "ct") and isStaticVolume(node, ownership)


def isInputNode(_node: slicer.vtkMRMLNode, ownership: Ownership | None) -> bool:
    """A node of the user's, the example's segmentation, or the target volumes of a 4DCT."""
    return ownership is None or ownership.role in ("segmentation", "structures")


def isTraceTable(node: slicer.vtkMRMLNode, ownership: Ownership | None) -> bool:
    return ownership is None and all(hasColumn(node, name) for name in ("time_s", *POSITION_COLUMNS))


def isGroundTruth(node: slicer.vtkMRMLNode, ownership: Ownership | None) -> bool:
    if ownership is not None:
        return ownership == Ownership("simulation", "table")
    if node.IsA("vtkMRMLTableNode"):
        return isTraceTable(node, ownership)
    return (item := _getFirstItem(node)) is None or any(map(item.IsA, _POSITION_ITEM_CLASSES))


def _getFirstItem(sequence: slicer.vtkMRMLSequenceNode) -> Any:
    return sequence.GetNthDataNode(0) if sequence.GetNumberOfDataNodes() else None


def _hasDimensionCount(node: Any, dimensionCount: int) -> bool:
    if node is None or not node.IsA("vtkMRMLScalarVolumeNode"):
        return node is None
    try:
        return sum(size > 1 for size in getDimensions(node)) == dimensionCount
    except InputError:  # no pixels yet
        return True
