"""The SRSDP module's simulated example."""

from typing import Self

import numpy as np
import slicer

from CrossTrackLib.BaseLogic import storeRecordingsSteps
from CrossTrackLib.nodes import Display
from CrossTrackLib.nodes.GroundTruth import getTraceColumns
from CrossTrackLib.nodes.NodeGroup import NodeGroup
from CrossTrackLib.nodes.Segments import addSegment, setReferenceGeometry, showAsContour
from CrossTrackLib.nodes.Sequences import addSequenceWithProxy, batchModify, getBrowsers, storeItem
from CrossTrackLib.nodes.Tables import writeColumns
from CrossTrackLib.Simulation import addOwnedImages, createExampleCase
from CrossTrackLib.Tasks import Status, Steps

_SAGITTAL_PLANE_INDEX = 1


class Example(NodeGroup):
    """Ultrasound of a tumor that deforms with respiration, its contour on frame 0, and the reference contours."""

    kind = "outline example"
    segmentId = "tumor"

    @property
    def frames(self) -> slicer.vtkMRMLSequenceNode:
        return self["plane1"]

    @property
    def segmentation(self) -> slicer.vtkMRMLSegmentationNode:
        return self["segmentation"]

    @property
    def references(self) -> slicer.vtkMRMLSequenceNode:
        return self["references"]

    @classmethod
    def loadSteps(cls) -> Steps[Self]:
        """Simulate the example, unless the scene already contains it."""
        previous = cls.findAll()
        if previous and previous[0].has("plane1", "segmentation", "references"):
            return previous[0]
        yield Status("Building the phantom")
        case = createExampleCase(
            seconds=5, fps=8, size=(160, 160), stretch_percent=(0, 10, 20), setup_error_mm=(0, 0, 0)
        )
        recording = case.recordings[_SAGITTAL_PLANE_INDEX]
        plane = recording.planes[0]
        frames = yield from storeRecordingsSteps({"Example frames": recording}, "Simulating")
        for incompleteExample in previous:
            incompleteExample.remove()
        example = cls.create("Example motion", {"browser": getBrowsers(frames[0])[0]}, "SRSDP example")
        writeColumns(example.table, getTraceColumns(case.truth))
        addOwnedImages(example, frames)

        def addCrossSection(node: slicer.vtkMRMLSegmentationNode, time_s: float, color: Display.Color) -> None:
            mask = case.compute_cross_section(_SAGITTAL_PLANE_INDEX, time_s)[np.newaxis]
            setReferenceGeometry(node, plane)
            addSegment(node, cls.segmentId, "Tumor", color, mask, plane.ijk_to_ras)

        indexValues = recording.sequence_index.values
        className = "vtkMRMLSegmentationNode"
        proxy = addSequenceWithProxy(example, "references", className, "Example reference", indexValues[0])
        showAsContour(proxy)
        proxy.SetDisplayVisibility(False)  # a review shows its own copy
        with batchModify([example.references]):
            for indexValue, time_s in zip(indexValues, recording.times_s, strict=True):
                item = storeItem(example.references, slicer.vtkMRMLSegmentationNode(), indexValue)
                addCrossSection(item, time_s, Display.GROUND_TRUTH_COLOR)
        addCrossSection(example.add("segmentation", className, "Example contour"), 0.0, Display.PLAN_COLOR)
        showAsContour(example.segmentation)
        return example
