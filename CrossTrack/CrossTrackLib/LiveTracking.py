"""Track volume nodes while a scanner updates them."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import slicer
from numpy.typing import ArrayLike

from crosstrack.data import Estimate, Frame, FramePair, Recording, TumorModel
from crosstrack.data.affine import translation
from crosstrack.errors import error_context
from crosstrack.jobs.tracking_run import TrackingRun
from crosstrack.live.frame_status import create_invalid_frame, find_invalid_status
from crosstrack.live.session import LiveSession, State, TrackingUpdate

from .BaseLogic import storeRecordingsSteps
from .nodes import Display
from .nodes.NodeGroup import NodeGroup
from .nodes.Segments import findSegment, readModel
from .nodes.Transforms import TRACKED_TRANSFORM_ROLE, getParentTransforms
from .nodes.Volumes import readFrame, readRecording, readReferenceVolume
from .Tasks import Steps
from .TrackResult import ResultWriter, TrackResult

STATE = "CrossTrack.State"
"""The transform's attribute that holds "visible", "lost" or "stale"."""
MAX_RECORDED_BYTES = 4e9
_MIN_INDEX_STEP_S = 0.002  # a sequence merges items with closer index values

# Attributes that SlicerOpenIGTLink's connector reads and writes.
_TRANSFORM_STATUS = "TransformStatus"
_METADATA_PREFIX = "OpenIGTLink."
_TIMESTAMP = _METADATA_PREFIX + "Timestamp"

_log = logging.getLogger(__name__)


class LiveNodes(NodeGroup):
    """The transform `TumorToPlan` and the tumor's surface. They outlast a run, as a connector may be sending them."""

    kind = "live"

    @classmethod
    def fromModel(cls, model: TumorModel) -> "LiveNodes":
        """Return the scene's live nodes, created if necessary, with `model` at its planned position."""
        nodes = next(iter(cls.findAll()), None) or cls.create("Live tracking", {}, "CrossTrack live")
        if not nodes.has(TRACKED_TRANSFORM_ROLE):
            nodes.add(TRACKED_TRANSFORM_ROLE, "vtkMRMLLinearTransformNode", "TumorToPlan")
        nodes.discard("surface")
        surface = nodes.add("surface", "vtkMRMLModelNode", f"{model.name} live")
        Display.showSurface(surface, Display.createSurface(model), nodes[TRACKED_TRANSFORM_ROLE])
        nodes.setState(State.STALE, np.zeros(3))
        return nodes

    def setState(self, state: State, displacementRas: np.ndarray | None = None) -> None:
        """Update the transform's status attributes, the surface's style and, if given, the translation in mm."""
        transform = self[TRACKED_TRANSFORM_ROLE]
        with slicer.util.NodeModify(transform):  # observers must not see a position with the previous one's state
            if displacementRas is not None:
                slicer.util.updateTransformMatrixFromArray(transform, translation(displacementRas))
            if transform.GetAttribute(_TRANSFORM_STATUS) != state.tool_status:
                transform.SetAttribute(_TRANSFORM_STATUS, state.tool_status)
                # A connector sends on this event only, which a change of attribute does not invoke.
                transform.InvokeCustomModifiedEvent(slicer.vtkMRMLTransformNode.TransformModifiedEvent)
            transform.SetAttribute(STATE, state.value)
        display = self["surface"].GetDisplayNode()
        if display is not None and display.GetAttribute(STATE) != state.value:
            style = Display.createTrackedDisplayNode(state is State.VISIBLE)
            style.SetAttribute(STATE, state.value)
            display.CopyContent(style)


class LiveTracking:
    """Observes one or two volume nodes from its construction until `stop`.

    A frame's time is its volume's ``OpenIGTLink.Timestamp`` or, without one, its arrival time. Both count from the
    start of tracking.

    Parameters
    ----------
    volumes : sequence of vtkMRMLVolumeNode
        One per plane.
    segmentation, segmentId, method, startRas, confirmedStartRas, referenceVolume, parameters
        As for `CrossTrackLogic.track`.
    horizonS : float
        Prediction horizon of the transform.
    record : bool
        Keep the tracked frames, up to `MAX_RECORDED_BYTES`, for `storeRecordingSteps`.
    ignoredTransforms : collection of str
        PLUS transforms whose status does not affect the images' pose.
    onMessage : callable
        Called with a message for the operator at the onset of each problem.
    clock : callable
        Returns the local time in seconds.
    """

    def __init__(
        self,
        volumes: Sequence[slicer.vtkMRMLVolumeNode],
        segmentation: slicer.vtkMRMLSegmentationNode,
        segmentId: str | None = None,
        method: str | None = None,
        *,
        startRas: ArrayLike | None = None,
        confirmedStartRas: ArrayLike | None = None,
        referenceVolume: slicer.vtkMRMLScalarVolumeNode | None = None,
        parameters: Mapping[str, float] | None = None,
        horizonS: float = 0.0,
        record: bool = False,
        ignoredTransforms: Collection[str] = (),
        onMessage: Callable[[str], None] = _log.warning,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._segmentation = segmentation
        self._segmentId = findSegment(segmentation, segmentId)
        self.run = TrackingRun(
            readModel(segmentation, self._segmentId),
            method,
            start_ras=startRas,
            confirmed_start_ras=confirmedStartRas,
            reference_volume=None if referenceVolume is None else readReferenceVolume(referenceVolume),
            parameters=parameters,
        )
        self.session = LiveSession(
            self._trackPair,
            self.run.model,
            len(volumes),
            horizon_s=horizonS,
            start_ras=self.run.start_ras,
            on_message=onMessage,
            clock=clock,
        )
        self.volumes = list(volumes)
        self.nodes = LiveNodes.fromModel(self.run.model)
        self.recording = record
        self.recorded: list[FramePair] = []
        self._recordedBytes = 0
        self._ignoredTransforms = ignoredTransforms
        self._clock = clock
        self._startS = clock()
        self._arrivalsS: dict[int, float] = {}
        self._timestampOriginS: float | None = None
        # The connector never removes an attribute, so one that is already there may be from an earlier source.
        self._initialTimestamps = [volume.GetAttribute(_TIMESTAMP) for volume in volumes]
        self._observerTags = [
            volume.AddObserver(slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent, partial(self._onImageModified, index))
            for index, volume in enumerate(volumes)
        ]

    @property
    def transform(self) -> slicer.vtkMRMLLinearTransformNode:
        return self.nodes[TRACKED_TRANSFORM_ROLE]

    @property
    def state(self) -> State:
        return self.session.state

    def step(self) -> TrackingUpdate | None:
        """Track the newest pair, if it is new. A stale update does not move the transform; an error calls `stop`."""
        arrivalsS, self._arrivalsS = self._arrivalsS, {}
        try:
            for planeIndex in sorted(arrivalsS, key=arrivalsS.__getitem__):
                if self.volumes[planeIndex].GetImageDataConnection() is not None:
                    self.session.submit_frame(planeIndex, self._readFrame(planeIndex, arrivalsS[planeIndex]))
            update = self.session.step()
        except Exception:  # after any error, the last position must not remain valid
            self.stop()
            raise
        state = self.state if update is None else update.state
        self.nodes.setState(state, None if update is None or state is State.STALE else update.displacement_ras)
        return update

    def stop(self) -> None:
        """Stop observing the volumes, and mark the transform as stale."""
        for volume, observerTag in zip(self.volumes, self._observerTags, strict=True):
            volume.RemoveObserver(observerTag)
        self.session.interrupt()
        self.nodes.setState(State.STALE)

    def storeRecordingSteps(self) -> Steps[TrackResult]:
        """Store the recorded frames as sequences, with a result that can be reviewed and exported."""
        recordings = {
            f"{volume.GetName()} recorded {planeIndex + 1}": self._buildRecording(planeIndex)
            for planeIndex, volume in enumerate(self.volumes)
        }
        planes = yield from storeRecordingsSteps(recordings, "Storing")
        writer = ResultWriter(self.run, list(map(readRecording, planes)), planes, self._segmentation, self._segmentId)
        self.nodes["surface"].SetDisplayVisibility(False)
        return (yield from writer.storeResultSteps(self.run.estimates))

    def _onImageModified(self, planeIndex: int, *_event: Any) -> None:
        """Record only the time: one update invokes several events, some before its pixels or its pose are set."""
        self._arrivalsS[planeIndex] = self._clock() - self._startS

    def _readFrame(self, planeIndex: int, arrivalS: float) -> Frame:
        volume = self.volumes[planeIndex]
        timeS = self._readTime(planeIndex, arrivalS)
        if reason := find_invalid_status(_readMetadata(volume), volume.GetName(), self._ignoredTransforms):
            self.session.monitor.report(reason)
            return create_invalid_frame(timeS)
        return readFrame(volume, timeS)

    def _readTime(self, planeIndex: int, arrivalS: float) -> float:
        volume = self.volumes[planeIndex]
        timestamp = volume.GetAttribute(_TIMESTAMP)
        if not timestamp or timestamp == self._initialTimestamps[planeIndex]:
            return arrivalS
        with error_context(f"{volume.GetName()}, attribute {_TIMESTAMP}", ValueError):
            timestampS = float(timestamp)
        if self._timestampOriginS is None:
            self._timestampOriginS = timestampS - arrivalS
        return timestampS - self._timestampOriginS

    def _trackPair(self, pair: FramePair) -> Estimate:
        if not self._shouldRecord(pair):
            return self.run.tracker.step(pair)
        self.recorded.append(pair)
        self._recordedBytes += sum(frame.pixels.nbytes for _, frame in pair.get_valid_frames())
        return self.run.step(pair)

    def _shouldRecord(self, pair: FramePair) -> bool:
        """The recording starts with a complete pair, and ends when a sequence could not hold `pair`."""
        if not self.recorded:
            return self.recording and len(pair.get_valid_frames()) == len(pair.frames)
        # Slicer cannot save a sequence whose images change size.
        shapes = {index: frame.pixels.shape for index, frame in self.recorded[0].get_valid_frames()}
        hasSameShapes = all(frame.pixels.shape == shapes[index] for index, frame in pair.get_valid_frames())
        self.recording = self.recording and hasSameShapes and self._recordedBytes < MAX_RECORDED_BYTES
        return self.recording and pair.time_s >= self.recorded[-1].time_s + _MIN_INDEX_STEP_S

    def _buildRecording(self, planeIndex: int) -> Recording:
        """Each frame gets its pair's time. A missing or invalid frame becomes a blank one, flagged invalid."""
        frames = [dict(pair.get_valid_frames()).get(planeIndex) for pair in self.recorded]
        firstFrame = frames[0]
        assert firstFrame is not None
        blank = np.zeros_like(firstFrame.pixels)
        return Recording(
            self.volumes[planeIndex].GetName(),
            np.array([pair.time_s for pair in self.recorded]),
            [(frame or firstFrame).plane for frame in frames],
            lambda: (blank if frame is None else frame.pixels for frame in frames),
            np.array([frame is not None for frame in frames]),
        )


def _readMetadata(volume: slicer.vtkMRMLVolumeNode) -> dict[str, str]:
    """Return the fields that the connector received with a volume, and the status of its parent transforms."""
    metadata = {
        name.removeprefix(_METADATA_PREFIX): volume.GetAttribute(name)
        for name in volume.GetAttributeNames()
        if name.startswith(_METADATA_PREFIX)
    }
    for parent in getParentTransforms(volume):
        if parent.GetAttribute(_TRANSFORM_STATUS) not in (None, "OK"):
            metadata[_TRANSFORM_STATUS] = parent.GetAttribute(_TRANSFORM_STATUS)
    return metadata
