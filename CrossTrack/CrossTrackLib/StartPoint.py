"""A point with which the user positions the model on the first frame pair."""

from typing import Self

import numpy as np
import slicer

from crosstrack.data import TumorModel
from crosstrack.data.affine import translation
from crosstrack.tracking.start_proposal import StartProposal

from .nodes import Display
from .nodes.NodeGroup import NodeGroup
from .nodes.Transforms import readPoint


class StartPoint(NodeGroup):
    """The initial position of one segment, or of a sphere if the segmentation is None. No other tumor inherits it."""

    kind = "start"

    @classmethod
    def findForSegment(cls, segmentation: slicer.vtkMRMLSegmentationNode | None, segmentId: str) -> Self | None:
        candidates = cls.findByInputs({"segmentation": segmentation}, segmentId=segmentId)
        return next((start for start in candidates if start.has("point")), None)

    @classmethod
    def createForSegment(
        cls,
        segmentation: slicer.vtkMRMLSegmentationNode | None,
        segmentId: str,
        model: TumorModel,
        proposal: StartProposal,
    ) -> Self:
        """Add the point and the model at the proposed position. They replace any earlier ones for the segment."""
        for previous in cls.findByInputs({"segmentation": segmentation}, segmentId=segmentId):
            previous.remove()
        inputs = {"segmentation": segmentation} if segmentation else {}
        record = {"proposedRas": proposal.position_ras.tolist(), "isLocalized": proposal.is_localized}
        start = cls.create("Initial position", inputs, "CrossTrack start", segmentId=segmentId, **record)
        point = start.add("point", "vtkMRMLMarkupsFiducialNode", "Start")
        point.AddControlPointWorld(proposal.position_ras, "Start")
        point.SetFixedNumberOfControlPoints(True)
        # Dragging the point itself would snap it to the slice; the handles keep its distance from the slice.
        displayNode = Display.styleMarkups(point, Display.PLAN_COLOR, 1.0)
        displayNode.SetSliceProjection(True)
        displayNode.SetHandlesInteractive(True)
        displayNode.SetTranslationHandleVisibility(True)
        displayNode.SetRotationHandleVisibility(False)
        displayNode.SetScaleHandleVisibility(False)
        start.showModel(model)
        return start

    @property
    def focusRas(self) -> np.ndarray | None:
        """`positionRas`, or None if the user has unset the point."""
        return self.positionRas if self["point"].GetNumberOfDefinedControlPoints() == 1 else None

    @property
    def isMoved(self) -> bool:
        """Whether the user has moved the point from the proposed position. Version 0.1.0 proposed none."""
        proposedRas = self.record.get("proposedRas")
        return (
            proposedRas is None
            or self.focusRas is None
            or not np.allclose(self.positionRas, proposedRas, rtol=0, atol=0.01)
        )

    @property
    def positionRas(self) -> np.ndarray:
        return readPoint(self["point"])

    def showModel(self, model: TumorModel) -> None:
        """Display the surface of `model` with its centroid at the point."""
        self.discard("surface", "transform")
        self.updateRecord(plannedRas=model.centroid_ras.tolist())
        transform = self.add("transform", "vtkMRMLLinearTransformNode", "Start offset")
        surface = self.add("surface", "vtkMRMLModelNode", f"{model.name} at start")
        displayNode = Display.showSurface(surface, Display.createSurface(model), transform)
        displayNode.CopyContent(Display.createDisplayNode(Display.PLAN_COLOR, 0.4, 2))
        self.updateModelPosition()

    def updateModelPosition(self) -> None:
        """Move the displayed surface to the point."""
        if self.has("point", "transform", "surface") and self["point"].GetNumberOfDefinedControlPoints() == 1:
            offsetRas = self.positionRas - self.record["plannedRas"]
            slicer.util.updateTransformMatrixFromArray(self["transform"], translation(offsetRas))
