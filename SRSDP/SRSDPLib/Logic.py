"""2D contour tracking on a sequence in the scene."""

from collections.abc import Sequence

import numpy as np
import slicer

from crosstrack.data import TumorModel
from crosstrack.data.segment_mask import Segment
from crosstrack.errors import InputError, error_context
from crosstrack.jobs.contour_run import ContourRun, validate_frame_index
from CrossTrackLib.BaseLogic import BaseLogic
from CrossTrackLib.nodes.Display import PLAN_COLOR
from CrossTrackLib.nodes.Provenance import computeChecksum
from CrossTrackLib.nodes.Segments import findSegment, getSegmentName, readMask, requireMask, setReferenceGeometry
from CrossTrackLib.nodes.Sequences import ensureCommonBrowser, getDisplayedItemIndex, getSequenceForProxy
from CrossTrackLib.nodes.Volumes import readRecording
from CrossTrackLib.Tasks import Status, Steps, runToCompletion

from .ContourEvaluation import ContourEvaluation
from .ContourResult import ContourResult, getExportNames
from .Example import Example


class SRSDPLogic(BaseLogic):
    """Propagates segments from one frame through a 2D sequence, forward and backward. It requires no widget.

    In Slicer's Python console::

        from SRSDPLib import SRSDPLogic

        logic = SRSDPLogic()
        example = logic.loadExample()
        result = logic.track(example.frames, example.segmentation, example.segmentId, frame=0)
        review = logic.review(result, example.references)
        print(review.metrics["dice"])
        logic.export(review, "result")

    Parent transforms are applied to all inputs. Invalid input raises `crosstrack.InputError` and leaves the scene
    unchanged.
    """

    moduleName = "SRSDP"
    resultClass = ContourResult

    def track(
        self,
        frameSequence: slicer.vtkMRMLSequenceNode,
        segmentationNode: slicer.vtkMRMLSegmentationNode,
        segmentId: str | Sequence[str] | None = None,
        method: str | None = None,
        *,
        frame: int | None = None,
    ) -> ContourResult:
        """Run `tracking` to completion. The result replaces any uncorrected one for the same inputs."""
        steps = self.tracking(frameSequence, segmentationNode, segmentId, method, frame=frame)
        return self.selectResult(runToCompletion(steps))

    def tracking(
        self,
        frameSequence: slicer.vtkMRMLSequenceNode,
        segmentationNode: slicer.vtkMRMLSegmentationNode,
        segmentId: str | Sequence[str] | None = None,
        method: str | None = None,
        *,
        frame: int | None = None,
    ) -> Steps[ContourResult]:
        """Track segments, as a generator. A canceled or closed task keeps the frames that are done.

        Parameters
        ----------
        frameSequence : vtkMRMLSequenceNode
            2D images.
        segmentationNode, segmentId
            The initial contours: one segment or a list, by ID or name.
        method : str, optional
            A key of `crosstrack.contour.methods.METHODS`.
        frame : int, optional
            Index of the frame on which the segments were contoured. The default is the frame of an earlier run on the
            same contours, or else the displayed frame.
        """
        yield Status("Preparing")
        if frameSequence is None or segmentationNode is None:
            raise InputError("Tracking requires a sequence and a segmentation.")
        recording = readRecording(frameSequence)
        requested = [segmentId] if segmentId is None or isinstance(segmentId, str) else segmentId
        segmentIds = list(dict.fromkeys(findSegment(segmentationNode, idOrName) for idOrName in requested))
        masks = [requireMask(segmentationNode, segmentId) for segmentId in segmentIds]
        inputs = {"frames": frameSequence, "segmentation": segmentationNode}
        checksum = _computeSegmentsChecksum(segmentationNode, segmentIds)
        previousResults = ContourResult.findByInputs(inputs, segmentIds=segmentIds)
        if frame is None:
            frames = [result.record["frame"] for result in previousResults if result.record["drawing"] == checksum]
            isUnchanged = frames and not getSequenceForProxy(segmentationNode)
            frame = frames[0] if isUnchanged else getDisplayedItemIndex(frameSequence)
        validate_frame_index(recording, frame)
        names = getExportNames([getSegmentName(segmentationNode, segmentId) for segmentId in segmentIds])
        with error_context(segmentationNode.GetName()):
            segments = [
                Segment.from_volume(name, mask, recording.planes[frame], label)
                for label, (name, mask) in enumerate(zip(names, masks, strict=True), start=1)
            ]
        run = ContourRun(recording, segments, frame, method)
        for result in previousResults:
            if not result.hasCorrections:
                result.remove()
        return (yield from ContourResult.fromRun(run, inputs, segmentIds, drawing=checksum).trackSteps())

    def addInitialSegment(
        self, frameSequence: slicer.vtkMRMLSequenceNode
    ) -> tuple[slicer.vtkMRMLSegmentationNode, str]:
        """Return a new segmentation on the displayed frame's pixel grid, and the ID of its empty segment."""
        plane = readRecording(frameSequence).planes[getDisplayedItemIndex(frameSequence)]
        ensureCommonBrowser([frameSequence])
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", f"{frameSequence.GetName()} contour")
        node.CreateDefaultDisplayNodes()
        setReferenceGeometry(node, plane)
        segmentId = node.GetSegmentation().AddEmptySegment("", "Tumor")
        node.GetSegmentation().GetSegment(segmentId).SetColor(PLAN_COLOR)
        return node, segmentId

    def beginCorrection(self, result: ContourResult) -> slicer.vtkMRMLSegmentationNode:
        """Return an editable copy of the displayed frame's segments. The browser does not overwrite the copy."""
        frameIndex = result.currentRowIndex
        indexValue = None if frameIndex is None else result.frames.GetNthIndexValue(frameIndex)
        if indexValue is None or (item := result.segmentations.GetDataNodeAtValue(indexValue)) is None:
            raise InputError("The displayed frame has not been tracked, so it has no contour to correct.")
        result.discard("correction")
        correction = result.add("correction", "vtkMRMLSegmentationNode", f"Correction of frame {frameIndex}")
        correction.GetSegmentation().DeepCopy(item.GetSegmentation())
        correction.CreateDefaultDisplayNodes()
        for segmentId in correction.GetSegmentation().GetSegmentIDs():
            correction.GetSegmentation().GetSegment(segmentId).SetColor(PLAN_COLOR)
        result.updateRecord(correcting=frameIndex)
        return correction

    def goOn(self, result: ContourResult) -> ContourResult:
        """Apply a correction, track the frames that depend on it again, and complete a canceled run.

        The correction is the node from `beginCorrection` or, without one, any edit of the displayed segmentation.
        """
        return runToCompletion(self.resumeTrackingSteps(result))

    def resumeTrackingSteps(self, result: ContourResult) -> Steps[ContourResult]:
        """Run `goOn` as a generator."""
        yield Status("Preparing")
        run = result.run
        if result.has("correction"):
            editedNode, frameIndex = result["correction"], result.record["correcting"]
        else:
            editedNode, frameIndex = result["segmentations.shown"], result.currentRowIndex
        if frameIndex is not None and all(masks[frameIndex] is not None for masks in run.outlines.values()):
            plane = run.recording.planes[frameIndex]
            for segment, mask in zip(run.segments, result.readMasks(editedNode, plane), strict=True):
                if not np.array_equal(mask, run.outlines[segment.name][frameIndex].to_mask(plane.shape)):
                    run.correct(frameIndex, segment.name, mask)
            result.storeFrames([frameIndex])
        result.discard("correction")
        return (yield from result.trackSteps())

    def loadExample(self) -> Example:
        """Simulate ultrasound of a deforming tumor, with its contour on frame 0 and the reference contours."""
        return runToCompletion(Example.loadSteps())

    def review(
        self, result: ContourResult, referenceNode: slicer.vtkMRMLSequenceNode | None = None
    ) -> ContourEvaluation:
        """Evaluate `result` against a sequence of segmentations or label maps, and display both."""
        evaluation = ContourEvaluation(result, referenceNode)
        evaluation.show()
        return evaluation


def _computeSegmentsChecksum(node: slicer.vtkMRMLSegmentationNode, segmentIds: Sequence[str]) -> str:
    """Hash the segments' shapes and positions in the node's own coordinates, independently of their extents."""
    arrays = []
    for mask in filter(None, (readMask(node, segmentId, np.eye(4)) for segmentId in segmentIds)):
        model = TumorModel(mask)
        arrays += [model.mask.voxels, np.round(100 * model.centroid_ras).astype(int)]
    return computeChecksum(arrays)
