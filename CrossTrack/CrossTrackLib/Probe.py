"""One biplane probe on the skin as MRML nodes: a point to drag, the housing, and a preview of both planes."""

from dataclasses import replace
from typing import Self

import numpy as np
import slicer

from crosstrack.simulation.settings import SimulationSettings
from crosstrack.simulation.ultrasound.placement import Placement
from crosstrack.simulation.ultrasound.transducers import TRANSDUCERS

from .nodes import Display
from .nodes.NodeGroup import NodeGroup
from .nodes.Transforms import readPoint
from .nodes.Volumes import writeVolume
from .Simulation import SimulationSource

_POINT_COLOR = tuple(0.3 * component for component in Display.PROBE_COLOR)
"""Darker than the skin around it."""


class Probe(NodeGroup):
    """The placement from which a source is simulated. The record's "pose" is the setting `probe_pose`."""

    kind = "placement"

    @classmethod
    def createForSource(cls, source: SimulationSource, placement: Placement) -> Self:
        """Add the probe, with empty previews. It replaces any earlier one for the same CT and segment."""
        for previous in cls.findByInputs(source.inputs, segmentId=source.segmentId):
            previous.remove()
        record = {"segmentId": source.segmentId, "pose": placement.to_pose()}
        probe = cls.create("Probe placement", source.inputs, "Probe", **record)
        point = probe.add("point", "vtkMRMLMarkupsFiducialNode", "Probe")
        point.AddControlPointWorld(placement.skin_ras, "Probe")
        point.SetFixedNumberOfControlPoints(True)
        displayNode = Display.styleMarkups(point, _POINT_COLOR, 4.5)
        displayNode.SetVisibility2D(False)
        displayNode.SetOccludedVisibility(True)
        probe.add("housing", "vtkMRMLModelNode", "Probe housing")
        tumor = probe.add("tumor", "vtkMRMLModelNode", f"{source.model.name} planned")
        Display.showModel(tumor, Display.createSurface(source.model), Display.PLAN_COLOR, 1.0)
        for number in (1, 2):
            probe.add(f"preview{number}", "vtkMRMLScalarVolumeNode", f"Preview {number}")
        return probe

    @property
    def isIntact(self) -> bool:
        """Whether none of its nodes has been deleted."""
        return self.has("point", "housing", "preview1", "preview2")

    @property
    def placement(self) -> Placement:
        return Placement.from_pose(self.record["pose"])

    @property
    def pointRas(self) -> np.ndarray:
        """The position to which the user has dragged the point, which need not be on the skin."""
        return readPoint(self["point"])

    @property
    def previews(self) -> list[slicer.vtkMRMLScalarVolumeNode]:
        return [self["preview1"], self["preview2"]]

    def setPlacement(self, placement: Placement, transducerName: str) -> None:
        """Move the housing. The point and the previews follow in `updatePreviews`."""
        from .nodes.ProbeGeometry import createHousing

        self.updateRecord(pose=placement.to_pose())
        housing = createHousing(placement, TRANSDUCERS[transducerName])
        Display.showModel(self["housing"], housing, Display.PROBE_COLOR, 0.6)

    def updatePreviews(self, source: SimulationSource, settings: SimulationSettings) -> None:
        """Snap the point to the probe's face, and simulate one frame of each plane."""
        from crosstrack.simulation.case import render_preview

        placement = self.placement
        self.setPlacement(placement, settings.transducer)
        self["point"].SetNthControlPointPositionWorld(0, placement.skin_ras)
        frames = render_preview(source.reference, source.model, replace(settings, probe_pose=placement.to_pose()))
        for volume, frame in zip(self.previews, frames, strict=True):
            writeVolume(volume, frame.pixels[np.newaxis], frame.plane.ijk_to_ras)
            (Display.setSoftTissueWindow if settings.mode == "ct" else Display.setBModeDisplay)(volume)
