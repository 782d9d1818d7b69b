"""The transport-independent tracking loop, driven by the OpenIGTLink client and by the Slicer module."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data import Estimate, Frame, FramePair, Recording, TumorModel
from ..errors import InputError
from ..qa.prediction import Predictor
from ..tracking.validation import validate_crossing_angle, validate_model_distance
from . import STALE_AFTER_S, STARTUP_TIMEOUT_S
from .latency import LatencyEstimator
from .monitor import StatusMonitor
from .synchronizer import MAX_LAG_S, FrameCounters, FrameSynchronizer, ReceivedFrame, get_newest_frame

_MIN_REPEATS_TO_REPORT = 30


class State(StrEnum):
    """Validity of the latest position."""

    VISIBLE = "visible"
    LOST = "lost"
    STALE = "stale"

    @property
    def tool_status(self) -> str:
        """The ``TransformStatus`` of PLUS and SlicerOpenIGTLink, both of which assume OK if there is none."""
        return "OK" if self is State.VISIBLE else "MISSING"


@dataclass(frozen=True, eq=False)
class TrackingUpdate:
    """The result for one frame pair.

    Parameters
    ----------
    state : State
    pair : FramePair
    estimate : Estimate
    position_ras : (3,) ndarray
        The prediction in mm, if there is a horizon and the tumor is visible; otherwise the estimate's position.
    displacement_ras : (3,) ndarray
        From the planned position to `position_ras`, in mm.
    delay_s : float
        From the arrival of the pair's newest frame to this update.
    user_data : object
        The value submitted with the pair's newest frame.
    """

    state: State
    pair: FramePair
    estimate: Estimate
    position_ras: np.ndarray
    displacement_ras: np.ndarray
    delay_s: float
    user_data: Any

    @property
    def time_s(self) -> float:
        return self.estimate.time_s


class LiveSession:
    """Buffers frames, tracks the newest pair on request, and determines whether the last update is still valid.

    Parameters
    ----------
    track_pair : callable
        The ``step`` method of a tracker or a `TrackingRun`.
    model : TumorModel
        The tumor at its planned position.
    plane_count : int
    horizon_s : float
        Prediction horizon beyond the pair's time.
    stale_after_s : float
        Age at which a position becomes stale.
    start_ras : (3,) array_like, optional
        Initial position in mm, for validating the geometry; by default the planned position.
    validate_recordings : callable
        A further check of the geometry. Called with the first valid pair, as one recording per plane.
    pairing_timeout_s : float
        How long the planes' clocks may disagree before the first pair.
    on_message : callable
        Called with a message for the operator at the onset of each problem.
    clock : callable
        Returns the local time in seconds.
    """

    def __init__(
        self,
        track_pair: Callable[[FramePair], Estimate],
        model: TumorModel,
        plane_count: int = 2,
        *,
        horizon_s: float = 0.0,
        stale_after_s: float = STALE_AFTER_S,
        start_ras: ArrayLike | None = None,
        validate_recordings: Callable[[list[Recording]], None] = lambda _: None,
        pairing_timeout_s: float = STARTUP_TIMEOUT_S,
        on_message: Callable[[str], None] = lambda _: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if plane_count not in (1, 2):
            raise InputError(f"{plane_count} planes are specified. Expected one or two.")
        if not 0 < stale_after_s < math.inf:
            raise InputError(f"The age at which a position is stale is {stale_after_s:g} s. Expected more than 0 s.")
        self.stale_after_s = stale_after_s
        self.monitor = StatusMonitor(on_message, clock)
        self.last_estimate: Estimate | None = None
        self._synchronizer = FrameSynchronizer(plane_count, stale_after_s)
        self._latency = LatencyEstimator(stale_after_s)
        self._predictor = Predictor(horizon_s) if horizon_s else None
        self._track_pair = track_pair
        self._validate_recordings = validate_recordings
        self._model = model
        self._clock = clock
        self._start_ras = np.array(model.centroid_ras if start_ras is None else start_ras, dtype=float)
        self._pairing_timeout_s = pairing_timeout_s
        self._pairing_deadline_s = math.inf
        self._expiry_s = -math.inf
        self._known_repeat_count = 0
        self._is_geometry_validated = False

    @property
    def counts(self) -> FrameCounters:
        return self._synchronizer.counts

    @property
    def state(self) -> State:
        """The current state of the last update."""
        if self.last_estimate is None or self._clock() > self._expiry_s:
            return State.STALE
        return State.VISIBLE if self.last_estimate.visible else State.LOST

    def submit_frame(self, plane_index: int, frame: Frame, user_data: Any = None) -> None:
        """Buffer a frame, which must own its pixels. Nothing is tracked until `step`."""
        self._synchronizer.add_frame(plane_index, ReceivedFrame(frame, self._clock(), user_data))
        if self.counts.repeated >= self._known_repeat_count + _MIN_REPEATS_TO_REPORT:
            self._known_repeat_count = self.counts.repeated
            self.monitor.report("Frames are dropped because their timestamps do not advance or are out of sequence.")

    def interrupt(self) -> None:
        """Record that the source has disconnected."""
        self._synchronizer.interrupt()
        self._latency = LatencyEstimator(self.stale_after_s)
        self._expiry_s = -math.inf

    def step(self) -> TrackingUpdate | None:
        """Track the newest pair, or return None if there is no new one."""
        group = self._synchronizer.pop_group(self._clock())
        if group is None:
            self._validate_clocks()
            return None
        pair = FramePair(tuple(received.frame if received else None for received in group))
        newest = get_newest_frame(group)
        self._validate_geometry(pair)

        estimate = self._track_pair(pair)
        if any(frame is not None and not frame.valid for frame in pair.frames):
            estimate = replace(estimate, visible=False)  # the other plane's pose usually comes from the same tool
        position_ras = self._predict_position(estimate)
        self.last_estimate = estimate
        self._expiry_s = self._latency.estimate_earliest_arrival(pair.time_s, newest.arrival_s) + self.stale_after_s
        if None not in group:
            self._known_repeat_count = self.counts.repeated
        self.monitor.check_estimate(estimate)

        displacement_ras = position_ras - self._model.centroid_ras
        delay_s = self._clock() - newest.arrival_s
        return TrackingUpdate(self.state, pair, estimate, position_ras, displacement_ras, delay_s, newest.user_data)

    def _validate_clocks(self) -> None:
        skew_s = self._synchronizer.skew_s
        if self.counts.pairs or skew_s <= MAX_LAG_S:
            return
        self._pairing_deadline_s = min(self._pairing_deadline_s, self._clock() + self._pairing_timeout_s)
        if self._clock() > self._pairing_deadline_s:
            raise InputError(
                f"The planes' timestamps are {skew_s:.2f} s apart, so no images can be paired. "
                f"Expected one clock for both planes, and arrival within {MAX_LAG_S:g} s of each other."
            )

    def _validate_geometry(self, pair: FramePair) -> None:
        planes = [frame.plane for _, frame in pair.get_valid_frames()]
        if not self._is_geometry_validated and len(planes) == len(pair.frames):
            validate_crossing_angle(planes)
            validate_model_distance(planes, self._model, self._start_ras)
            self._validate_recordings([_wrap_frame(frame) for _, frame in pair.get_valid_frames()])
            self._is_geometry_validated = True

    def _predict_position(self, estimate: Estimate) -> np.ndarray:
        if self._predictor is None or not estimate.visible:
            return estimate.position_ras
        self._predictor.update(estimate.time_s, estimate.position_ras)
        return self._predictor.predict()


def _wrap_frame(frame: Frame) -> Recording:
    return Recording("stream", np.array([frame.time_s]), [frame.plane], lambda: [frame.pixels])
