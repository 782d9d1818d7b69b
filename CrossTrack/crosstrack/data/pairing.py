"""Pair the planes' frames by time, for files, nodes and streams alike."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter

import numpy as np

from .frame import FramePair
from .recording import Recording

# Interleaved planes are half a frame apart; a dropped frame leaves a whole one.
_MAX_SKEW_FRAMES = 0.7


class FramePairer[Item]:
    """Group frames as they arrive, without waiting for later ones.

    A group closes as soon as every plane has a frame. It closes early, with None for the planes that are missing,
    when a plane repeats or the next frame is too late to belong to it. Each frame is used once.

    Parameters
    ----------
    period_s : float, optional
        The fastest plane's frame interval. By default it is estimated from the frames.
    """

    def __init__(self, plane_count: int, period_s: float | None = None) -> None:
        self._pending: list[Item | None] = [None] * plane_count
        self._opened_s: float | None = None
        self._fixed_period_s = period_s
        self._last_s = np.full(plane_count, np.nan)
        self._periods_s = np.full(plane_count, np.inf)

    def push(self, plane_index: int, time_s: float, item: Item) -> list[tuple[Item | None, ...]]:
        """Add a frame, and return the groups that it closes."""
        max_skew_s = _MAX_SKEW_FRAMES * (self._fixed_period_s or self._estimate_period_s(plane_index, time_s))
        closed = []
        if self._opened_s is not None and (
            self._pending[plane_index] is not None or abs(time_s - self._opened_s) > max_skew_s
        ):
            closed = self.flush()
        self._pending[plane_index] = item
        if self._opened_s is None:
            self._opened_s = time_s
        if all(pending is not None for pending in self._pending):
            closed += self.flush()
        return closed

    def flush(self) -> list[tuple[Item | None, ...]]:
        """Close the open group, if there is one."""
        closed = [] if self._opened_s is None else [tuple(self._pending)]
        self._pending, self._opened_s = [None] * len(self._pending), None
        return closed

    def _estimate_period_s(self, plane_index: int, time_s: float) -> float:
        step_s, previous_period_s = time_s - self._last_s[plane_index], self._periods_s[plane_index]
        self._last_s[plane_index] = time_s
        if step_s > 0:  # clipped, so that one pause hardly moves the estimate
            estimated_s = (
                step_s
                if np.isinf(previous_period_s)
                else 0.8 * previous_period_s + 0.2 * min(step_s, 2 * previous_period_s)
            )
            self._periods_s[plane_index] = estimated_s
        return float(self._periods_s.min())


def pair_frame_indices(recordings: Sequence[Recording]) -> list[tuple[int | None, ...]]:
    """Return, for each pair, the index of each recording's frame in it. No pixels are read."""
    steps_s = [np.diff(np.unique(recording.times_s)) for recording in recordings]
    period_s = min((float(np.median(steps)) for steps in steps_s if steps.size), default=None)
    pairer: FramePairer[int] = FramePairer(len(recordings), period_s)
    streams: list[Iterable[tuple[float, int, int]]] = [
        zip(recording.times_s.tolist(), range(len(recording)), repeat(plane_index))
        for plane_index, recording in enumerate(recordings)
    ]
    arrivals = heapq.merge(*streams, key=itemgetter(0, 1))
    return [
        group for time_s, frame_index, plane in arrivals for group in pairer.push(plane, time_s, frame_index)
    ] + pairer.flush()


def pair_by_time(recordings: Sequence[Recording]) -> Iterator[FramePair]:
    """Read the recordings side by side, one pair at a time."""
    readers = [iter(recording) for recording in recordings]
    for frame_indices in pair_frame_indices(recordings):
        yield FramePair(
            tuple(
                None if frame_index is None else next(reader)
                for frame_index, reader in zip(frame_indices, readers, strict=True)
            )
        )
    for reader in readers:
        next(reader, None)  # lets a reader reach its checksum
