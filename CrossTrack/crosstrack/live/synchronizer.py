"""A jitter buffer that turns frames, in their order of arrival, into the newest pair to track."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from ..data import Frame, FramePairer

MAX_LAG_S = 0.25
"""Maximum wait for the matching frame of the other plane."""

_MAX_CLOCK_STEP_S = 1.0
"""A timestamp that is further ahead or behind than this belongs to a different clock."""
_DEFAULT_PERIOD_S = 1 / 30
_MIN_PERIOD_FRACTION = 0.75  # a plane's next frame is expected no sooner than this fraction of its period


@dataclass
class FrameCounters:
    """Statistics of a live run.

    Parameters
    ----------
    pairs : int
        Pairs that were tracked.
    skipped : int
        Pairs that were dropped in favor of a newer one.
    repeated : int
        Frames that were dropped because their timestamp was repeated or out of sequence.
    incomplete : int
        Tracked pairs in which a plane had no frame.
    invalid : int
        Frames whose image or pose the source flagged as invalid.
    """

    pairs: int = 0
    skipped: int = 0
    repeated: int = 0
    incomplete: int = 0
    invalid: int = 0


@dataclass(frozen=True)
class ReceivedFrame:
    """A frame, its arrival time on the local clock, and data that is returned with its update."""

    frame: Frame
    arrival_s: float
    user_data: Any = None


type FrameGroup = tuple[ReceivedFrame | None, ...]


def get_newest_frame(group: FrameGroup) -> ReceivedFrame:
    """Return the frame with the latest timestamp."""
    return max(filter(None, group), key=lambda received: received.frame.time_s)


class FrameSynchronizer:
    """Pairs frames by timestamp, and returns pairs in increasing time.

    Only the newest pair is kept, so latency cannot accumulate. The first pair is never skipped, because a confirmed
    start refers to it. A frame is buffered while the other plane may still send an older or a matching one.

    Parameters
    ----------
    plane_count : int
    timeout_s : float
        A plane without a new frame for this long is not waited for. If that holds for all, their clock may restart.
    """

    def __init__(self, plane_count: int, timeout_s: float) -> None:
        self.counts = FrameCounters()
        self._timeout_s = timeout_s
        self._pairer: FramePairer[ReceivedFrame] = FramePairer(plane_count)
        self._latest_frames: list[ReceivedFrame | None] = [None] * plane_count
        self._pending_frames: list[deque[ReceivedFrame]] = [deque() for _ in range(plane_count)]
        self._last_received_s = [-math.inf] * plane_count
        self._next_expected_s = [-math.inf] * plane_count
        self._clock_offset_s = 0.0
        self._max_clock_lead_s = -math.inf  # largest timestamp minus arrival time, since the first pair
        self._last_pair_s = -math.inf
        self._ready_groups: deque[FrameGroup] = deque()

    @property
    def skew_s(self) -> float:
        """Difference between the planes' latest timestamps."""
        return _compute_skew(tuple(self._latest_frames))

    def add_frame(self, plane_index: int, received: ReceivedFrame) -> None:
        """Buffer a frame, or drop it if its timestamp is out of sequence."""
        arrival_s = received.arrival_s
        time_s = self._map_timestamp(plane_index, received)
        if time_s is None:
            self.counts.repeated += 1
            return
        if self._clock_offset_s:
            received = replace(received, frame=replace(received.frame, time_s=time_s))
        self.counts.invalid += not received.frame.valid

        previous = self._latest_frames[plane_index]
        period_s = _DEFAULT_PERIOD_S if previous is None else time_s - previous.frame.time_s
        if self._is_timed_out(max(self._last_received_s), arrival_s):  # after a pause, wait for every plane again
            self._last_received_s = [arrival_s] * len(self._last_received_s)
        self._latest_frames[plane_index] = received
        self._last_received_s[plane_index] = arrival_s
        self._next_expected_s[plane_index] = time_s + _MIN_PERIOD_FRACTION * period_s
        self._pending_frames[plane_index].append(received)
        self._release_frames(arrival_s)
        if self._has_paired:
            self._max_clock_lead_s = max(self._max_clock_lead_s, time_s - arrival_s)

    def pop_group(self, now_s: float) -> FrameGroup | None:
        """Return the next pair to track, if there is one."""
        self._release_frames(now_s)
        if self.counts.pairs and self._is_timed_out(min(self._last_received_s), now_s):
            self._enqueue_groups(self._pairer.flush())
        if not self._ready_groups:
            return None
        group = self._ready_groups.popleft()
        self.counts.pairs += 1
        self.counts.incomplete += None in group
        return group

    def interrupt(self) -> None:
        """Record a disconnect: the next frames may come from another source, with another clock."""
        self._release_frames(math.inf)
        self._enqueue_groups(self._pairer.flush())
        self._last_received_s = [-math.inf] * len(self._last_received_s)

    @property
    def _has_paired(self) -> bool:
        return self._last_pair_s > -math.inf

    def _map_timestamp(self, plane_index: int, received: ReceivedFrame) -> float | None:
        """Return a frame's time on the session's continuous clock, or None if it is out of sequence."""
        time_s = received.frame.time_s + self._clock_offset_s
        previous = self._latest_frames[plane_index]
        step_s = math.inf if previous is None else time_s - previous.frame.time_s
        if not self._has_paired:
            if step_s >= -_MAX_CLOCK_STEP_S:
                return time_s if step_s > 0 else None
            # The previous timestamp was the outlier, and nothing depends on it yet.
            self._latest_frames[plane_index] = None
            self._pending_frames[plane_index].clear()
            self._pairer = FramePairer(len(self._latest_frames))
            return time_s

        is_ahead = time_s - received.arrival_s > self._max_clock_lead_s + _MAX_CLOCK_STEP_S > -math.inf
        if step_s > 0 and not is_ahead:
            return time_s
        # While other frames are in sequence, this one is an outlier. Otherwise the source's clock was reset.
        last_received_s = max(self._last_received_s)
        is_reconnected = math.isinf(last_received_s)
        is_behind = step_s < (0 if is_reconnected else -_MAX_CLOCK_STEP_S)
        if (is_ahead or is_behind) and self._is_timed_out(last_received_s, received.arrival_s):
            return self._restart_clock(received)
        return None

    def _restart_clock(self, received: ReceivedFrame) -> float:
        """Advance the session's clock by the elapsed local time, and return the frame's time on it."""
        newest = get_newest_frame(tuple(self._latest_frames))
        time_s = newest.frame.time_s + max(received.arrival_s - newest.arrival_s, self._timeout_s)
        self._clock_offset_s = time_s - received.frame.time_s
        self._max_clock_lead_s = time_s - received.arrival_s
        return time_s

    def _release_frames(self, now_s: float) -> None:
        """Pass buffered frames to the pairer in timestamp order, as for files."""
        schedule = zip(self._next_expected_s, self._last_received_s, strict=True)
        expected_times_s = [time_s for time_s, received_s in schedule if not self._is_timed_out(received_s, now_s)]
        next_expected_s = min(expected_times_s, default=math.inf)
        expired_arrival_s = now_s - min(MAX_LAG_S, self._timeout_s / 2)
        while any(self._pending_frames):
            queues = enumerate(self._pending_frames)
            time_s, plane_index = min((queue[0].frame.time_s, index) for index, queue in queues if queue)
            queue = self._pending_frames[plane_index]
            if time_s > next_expected_s and queue[0].arrival_s > expired_arrival_s:
                break
            self._enqueue_groups(self._pairer.push(plane_index, time_s, queue.popleft()))

    def _is_timed_out(self, last_received_s: float, now_s: float) -> bool:
        return now_s - last_received_s > self._timeout_s

    def _enqueue_groups(self, groups: list[FrameGroup]) -> None:
        for group in groups:
            time_s = get_newest_frame(group).frame.time_s
            if not self._has_paired and (None in group or _compute_skew(group) > MAX_LAG_S):
                continue  # the geometry is validated on the first pair, which therefore must be complete
            if time_s <= self._last_pair_s:
                continue
            if len(self._ready_groups) > (0 if self.counts.pairs else 1):
                self._ready_groups.pop()
                self.counts.skipped += 1
            self._ready_groups.append(group)
            self._last_pair_s = time_s


def _compute_skew(group: FrameGroup) -> float:
    times_s = [received.frame.time_s for received in filter(None, group)]
    return max(times_s, default=0.0) - min(times_s, default=0.0)
