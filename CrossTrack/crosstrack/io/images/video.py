"""Read a video file with OpenCV's FFmpeg backend."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from ...errors import InputError
from ..frame_source import FrameSource, StartTime
from ..limits import validate_frame_limits

_FFMPEG_LOG_QUIET = "-8"


def open_video(path: Path) -> FrameSource:
    """Open a video, and decode it once for its timestamps, because screen recordings have a variable frame rate."""
    with _open_capture(path) as capture:
        rows, columns, header_count = (
            int(capture.get(key))
            for key in (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_COUNT)
        )
        rate_hz = capture.get(cv2.CAP_PROP_FPS)
        validate_frame_limits(header_count, rows, columns)
        times_s = np.array([capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 for _ in iter(capture.grab, False)])
    # Some containers derive the frame count from the duration, so it may be off by two.
    if len(times_s) == 0 or (len(times_s) < header_count - 2 and times_s[-1] * rate_hz < header_count - 3):
        raise InputError(f"The video ends after {len(times_s)} of {header_count} frames; it is truncated or corrupt.")

    def read_frames() -> Iterator[np.ndarray]:
        with _open_capture(path) as capture:
            while (frame := capture.read()[1]) is not None:
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    has_timestamps = bool((np.diff(times_s) > 0).all())
    return FrameSource(
        path,
        "video",
        len(times_s),
        (rows, columns),
        read_frames,
        times_s=times_s if has_timestamps else None,
        start_time=StartTime(),
    )


@contextmanager
def _open_capture(path: Path) -> Iterator[cv2.VideoCapture]:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", _FFMPEG_LOG_QUIET)
    capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
    try:
        if not capture.isOpened():
            raise InputError("FFmpeg cannot open the video; its codec is not supported, or the file is truncated.")
        yield capture
    finally:
        capture.release()
