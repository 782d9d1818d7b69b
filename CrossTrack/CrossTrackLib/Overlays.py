"""Which of the CrossTrack module's node groups the views show."""

import slicer

from .LiveTracking import LiveNodes
from .Motion import MotionNodes
from .nodes.NodeGroup import NodeGroup, findOwnerships
from .Probe import Probe
from .ProbePlan import ProbePlan
from .StartPoint import StartPoint
from .TrackResult import TrackResult


class _ProbePlanes(NodeGroup):
    """The two markups planes with which version 0.1.0 positioned the probe."""

    kind = "probe"


_GROUP_CLASSES = (MotionNodes, ProbePlan, Probe, _ProbePlanes, StartPoint, TrackResult, LiveNodes)
_SRSDP_KINDS = ("outlines", "outline example")


def showOnly(*groups: NodeGroup | None, segmentation: slicer.vtkMRMLSegmentationNode | None = None) -> None:
    """Show `groups`, and hide all others.

    The planned `segmentation` is shown only if there is no group, whose contour it would cover.
    """
    for groupClass in _GROUP_CLASSES:
        for group in groupClass.findAll():
            group.setVisible(group in groups)
    for node, ownership in findOwnerships().items():  # their contours have the same colors
        if ownership.kind in _SRSDP_KINDS and (node.IsA("vtkMRMLSegmentationNode") or node.IsA("vtkMRMLMarkupsNode")):
            node.SetDisplayVisibility(False)
    if segmentation is not None:
        segmentation.SetDisplayVisibility(not any(groups))
