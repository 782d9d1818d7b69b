"""Serve recordings like a scanner: each frame at its own time, whether or not the client keeps up."""

import heapq
import itertools
import select
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from ..data import Frame, Recording
from ..errors import InputError
from .connection import Connection
from .images import pack_frame
from .messages import TICKS_PER_SECOND, TRANSFORM_DEVICE

_MAX_BACKLOG_BYTES = 16 << 20
_POLL_INTERVAL_S = 0.05
_HANDSHAKE_WAIT_S = 0.05
_LAST_REPLY_WAIT_S = 0.5
_MAX_PENDING_REPLIES = 1000


@dataclass
class ReplayStatistics:
    """The number of frames sent and, for each reply, the time from image sent to transform received."""

    frames: int = 0
    delays_s: list[float] = field(default_factory=list)


def iter_scheduled_frames(recordings: Sequence[Recording], loop: bool) -> Iterator[tuple[float, int, Frame]]:
    """Yield the timestamp in seconds, the recording's index and the frame, for each valid frame in order.

    Timestamps are those of the recordings, so that their ground truth applies. They keep increasing with `loop`.
    """
    first_s = min(recording.times_s[0] for recording in recordings)
    last_s = max(recording.times_s[-1] for recording in recordings)
    period_s = float(np.median(np.diff(recordings[0].times_s))) if len(recordings[0]) > 1 else 1.0
    loop_duration_s = last_s - first_s + period_s
    for loop_index in itertools.count() if loop else [0]:
        streams = (zip(recording, itertools.repeat(index)) for index, recording in enumerate(recordings))
        for frame, recording_index in heapq.merge(*streams, key=lambda item: item[0].time_s):
            if frame.valid:  # header version 1 has no validity flag, and timestamps are unsigned
                yield frame.time_s - min(first_s, 0) + loop_index * loop_duration_s, recording_index, frame


class ReplayServer:
    """Serves one client of `listener` at a time, pauses while there is none, and ends when `should_stop` is true."""

    def __init__(self, listener: socket.socket, should_stop: Callable[[], bool]) -> None:
        self.statistics = ReplayStatistics()
        self._listener = listener
        self._should_stop = should_stop
        self._connection: Connection | None = None
        self._send_times_s: dict[int, float] = {}

    def serve_frames(self, frames: Iterator[tuple[float, int, Frame]], devices: Sequence[str]) -> ReplayStatistics:
        """Send the items of `iter_scheduled_frames` in real time, under one device name per recording."""
        start_s = 0.0
        try:
            for time_s, items in itertools.groupby(frames, key=itemgetter(0)):
                named_frames = [(frame, devices[index]) for _, index, frame in items]
                self._receive_replies(start_s + time_s)
                if self._connection is None:
                    self._accept_client()
                    start_s = time.monotonic() - time_s
                if self._should_stop():
                    break
                self._send_frames(named_frames, round(time_s * TICKS_PER_SECOND))
            self._receive_replies(time.monotonic() + _LAST_REPLY_WAIT_S)
        finally:
            self._disconnect_client()
        return self.statistics

    def _accept_client(self) -> None:
        while self._connection is None and not self._should_stop():
            if select.select([self._listener], [], [], _POLL_INTERVAL_S)[0]:
                self._connection = Connection(self._listener.accept()[0], _MAX_BACKLOG_BYTES)
                self._receive_replies(time.monotonic() + _HANDSHAKE_WAIT_S)

    def _send_frames(self, named_frames: list[tuple[Frame, str]], timestamp_ticks: int) -> None:
        if self._connection is None:
            return
        version = self._connection.header_version
        data = b"".join(pack_frame(frame, device, timestamp_ticks, version) for frame, device in named_frames)
        self._send_times_s[timestamp_ticks] = time.monotonic()
        if len(self._send_times_s) > _MAX_PENDING_REPLIES:
            del self._send_times_s[next(iter(self._send_times_s))]
        try:
            self._connection.send(data)
            self.statistics.frames += len(named_frames)
        except OSError:
            self._disconnect_client()

    def _receive_replies(self, deadline_s: float) -> None:
        """Read until `deadline_s`, and at least once."""
        try:
            while self._connection is not None and not self._should_stop():
                Connection.wait_until_ready([self._connection], min(deadline_s - time.monotonic(), _POLL_INTERVAL_S))
                for message in self._connection.receive():
                    if message.device == TRANSFORM_DEVICE and message.timestamp_ticks in self._send_times_s:
                        sent_s = self._send_times_s.pop(message.timestamp_ticks)
                        self.statistics.delays_s.append(time.monotonic() - sent_s)
                if time.monotonic() >= deadline_s:
                    break
        except (OSError, InputError):
            self._disconnect_client()

    def _disconnect_client(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None
