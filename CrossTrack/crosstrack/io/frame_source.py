"""The frames and views of a file, before the probe file's settings are applied."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..data.plane import Window
from ..data.recording import MetadataKind, SequenceIndex
from ..errors import InputError


@dataclass(frozen=True, eq=False)
class ImageRegion:
    """One image plane in the frames. Values that the file does not specify are None.

    Parameters
    ----------
    window : Window, optional
        The region of the frame; by default all. The pixel coordinates below are relative to it.
    spacing_mm : (2,) or (3,) ndarray
    ijk_to_ras : (4, 4) ndarray, or (frames, 4, 4) for a probe that moves
    probe_to_ras : (frames, 4, 4) ndarray
        A tracked probe's poses.
    valid : (frames,) bool ndarray
    frames : sequence of int, optional
        The frame indices of an interleaved view; by default all.
    time_offset_s : float
        Added to the frame times.
    face_row : float, optional
        The row of the transducer face; by default 0.
    """

    window: Window | None = None
    spacing_mm: np.ndarray | None = None
    ijk_to_ras: np.ndarray | None = None
    probe_to_ras: np.ndarray | None = None
    valid: np.ndarray | None = None
    frames: Sequence[int] | None = None
    time_offset_s: float = 0.0
    face_row: float | None = None


@dataclass(frozen=True)
class StartTime:
    """The time of day from which the frame times of a file count.

    Parameters
    ----------
    time_of_day_s : float, optional
        Seconds since midnight; None if unknown.
    has_fraction : bool
        It is written with a fraction of a second, which may be padding.
    is_exact : bool
        The timestamps of other frames show that the clock resolves fractions of a second.
    """

    time_of_day_s: float | None = None
    has_fraction: bool = False
    is_exact: bool = False


@dataclass(frozen=True, eq=False)
class FrameSource:
    """The frames of one file or directory.

    Parameters
    ----------
    format : str
        The name of the file format.
    shape : (rows, columns)
    read_frames : callable
        Returns an iterable of the uncropped frames, grayscale or RGB.
    start_time : StartTime, optional
        The origin of `times_s`, for formats in which each file has its own.
    clock_offset_s : float
        Added to the times, to synchronize them with those of other files.
    reference_frame : str, optional
        The name of the reference frame of the poses, if the format has several.
    hints : mapping
        Format-specific instructions for supplying each kind of missing metadata.
    """

    path: Path
    format: str
    frame_count: int
    shape: tuple[int, int]
    read_frames: Callable[[], Iterable[np.ndarray]]
    views: Sequence[ImageRegion] = (ImageRegion(),)
    times_s: np.ndarray | None = None
    index: SequenceIndex | None = None
    hints: Mapping[MetadataKind, str] = field(default_factory=dict)
    start_time: StartTime | None = None
    clock_offset_s: float = 0.0
    reference_frame: str | None = None

    def get_window(self, view: ImageRegion) -> Window:
        """Return the rows and columns that `view` occupies."""
        return view.window or (slice(0, self.shape[0]), slice(0, self.shape[1]))


class SharedFrameReader:
    """Decodes each frame once for all views of a file that are read in step."""

    def __init__(self, frame_source: FrameSource) -> None:
        self._frame_source = frame_source
        self._cursor = _FrameCursor(frame_source)

    def read(self, frame_indices: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
        """Yield `window` of the frames at the increasing `frame_indices`."""
        for frame_index in frame_indices:
            if frame_index == frame_indices[0]:
                if self._cursor.is_past(frame_index):
                    self._cursor = _FrameCursor(self._frame_source)
                cursor = self._cursor
            elif cursor.is_past(frame_index):  # another view has advanced the shared cursor
                cursor = _FrameCursor(self._frame_source)
            frame = cursor.advance_to(frame_index)
            yield frame if window is None else np.ascontiguousarray(frame[window])


class _FrameCursor:
    def __init__(self, frame_source: FrameSource) -> None:
        self._frame_source = frame_source
        self._frames: Iterator[np.ndarray] | None = None
        self._frame_index = -1
        self._frame = np.empty(0)

    def is_past(self, frame_index: int) -> bool:
        return self._frame_index > frame_index

    def advance_to(self, frame_index: int) -> np.ndarray:
        self._frames = self._frames or iter(self._frame_source.read_frames())
        # If reading fails the cursor stays exhausted, so that the next reader starts over and gets the same error.
        previous_index, self._frame_index = self._frame_index, self._frame_source.frame_count
        for count in range(previous_index + 1, frame_index + 1):
            if (frame := next(self._frames, None)) is None:
                raise InputError(f"The file is truncated after {count} of {self._frame_source.frame_count} frames.")
            self._frame = frame
        self._frame_index = frame_index
        return self._frame
