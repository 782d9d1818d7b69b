"""One run of a contour tracker, stepped by a command or by Slicer's timer."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..contour.methods import DEFAULT_METHOD, ContourTracker, get_tracker_class
from ..data import Recording
from ..data.segment_mask import LOST, Segment, SegmentMask
from ..errors import InputError
from ..io.atomic import atomic_output_directory
from ..io.results.contour import (
    STALE_PATTERNS,
    build_contour_columns,
    build_label_map,
    describe_contour_result,
    write_contour_result,
)
from ..io.results.json_files import write_json
from ..io.results.provenance import InputRecord
from ..io.results.run_record import METRICS, RunRecord

MAX_SEGMENT_COUNT = 64
_MAX_BUFFER_BYTES = 200_000_000


class ContourRun:
    """Segments of one frame, and their tracked masks so far. It can be corrected, resumed and saved at any point.

    Parameters
    ----------
    recording : Recording
    segments : sequence of Segment
        With masks on the frames' grid.
    frame : int
        The index of the frame to which the segments belong.
    method : str, optional

    Attributes
    ----------
    outlines : dict
        For each segment's name, a `SegmentMask` per frame; None for a frame that is not yet tracked.
    initial_frames : dict
        For each segment's name, the indices of the frames that the user contoured.

    Examples
    --------
    >>> from crosstrack import ImagePlane
    >>> rows, columns = np.indices((64, 64))
    >>> discs = [np.hypot(rows - 32, columns - 24 - 2 * index) < 10 for index in range(5)]
    >>> recording = Recording.from_arrays(np.uint8(discs) * 200, range(5), ImagePlane(np.eye(4), (64, 64)))
    >>> run = ContourRun(recording, [Segment("disc", discs[2])], frame=2)
    >>> [index for index in run.iter_tracked_frames() if index is not None]
    [2, 3, 4, 1, 0]
    >>> run.columns()["column_px"].round().tolist()
    [24.0, 26.0, 28.0, 30.0, 32.0]
    """

    def __init__(
        self, recording: Recording, segments: Sequence[Segment], frame: int = 0, method: str | None = None
    ) -> None:
        self.recording = recording
        self.segments = tuple(segments)
        self.frame = frame
        self.method = method or DEFAULT_METHOD
        self._tracker_class = get_tracker_class(self.method)
        _validate_segments(self.segments)
        self.outlines: dict[str, list[SegmentMask | None]] = {
            segment.name: [None] * len(recording) for segment in segments
        }
        self.initial_frames: dict[str, set[int]] = {segment.name: set() for segment in segments}
        for segment in segments:
            self.correct(frame, segment.name, segment.mask)

    @classmethod
    def from_saved(
        cls,
        recording: Recording,
        masks: Iterable[Mapping[str, np.ndarray]],
        drawn_frames: Mapping[str, Iterable[int]],
        frame: int,
        method: str,
        uncertain_frames: Mapping[str, Iterable[int]] | None = None,
    ) -> Self:
        """Restore a run from stored masks. It can be corrected, resumed and saved; its contours follow the pixels.

        Parameters
        ----------
        recording, frame, method
            As for the constructor.
        masks : iterable of mapping
            For each frame in order, each segment's (rows, columns) boolean mask by name; absent if untracked.
        drawn_frames : mapping
            For each segment's name, the indices of the frames that the user contoured. Labels count from 1.
        uncertain_frames : mapping, optional
            Likewise, the frames whose masks are flagged as uncertain.
        """
        frame_masks = [{name: SegmentMask.from_mask(mask) for name, mask in item.items()} for item in masks]
        for name, frame_indices in (uncertain_frames or {}).items():
            for index in frame_indices:
                frame_masks[index][name] = replace(frame_masks[index][name], uncertain=True)
        # The constructor rejects an empty mask, but the user may have erased the initial one since.
        placeholder = np.ones(recording.planes[frame].shape, bool)
        segments = [Segment(name, placeholder, label) for label, name in enumerate(drawn_frames, start=1)]
        run = cls(recording, segments, frame, method)
        for name in run.outlines:
            run.outlines[name] = [item.get(name) for item in frame_masks]
            run.initial_frames[name] = set(drawn_frames[name])
        return run

    @property
    def tracked_frame_count(self) -> int:
        """The number of frames in which every segment has been tracked."""
        return min(len(masks) - masks.count(None) for masks in self.outlines.values())

    def correct(self, frame_index: int, name: str, mask: np.ndarray) -> None:
        """Replace a segment's (rows, columns) mask, and discard those tracked from it, up to the next correction."""
        validate_frame_index(self.recording, frame_index)
        if name not in self.outlines:
            raise InputError(f"The run has no segment '{name}'. Expected one of: {', '.join(self.outlines)}.")
        expected_shape = self.recording.planes[frame_index].shape
        if mask.shape != expected_shape:
            raise InputError(f"The mask of '{name}' has shape {mask.shape}; expected the frames' {expected_shape}.")
        masks = self.outlines[name]
        masks[frame_index] = SegmentMask.from_mask(mask != 0)
        self.initial_frames[name].add(frame_index)
        if frame_index >= self.frame:
            stop = min((index for index in self.initial_frames[name] if index > frame_index), default=len(masks))
            masks[frame_index + 1 : stop] = [None] * (stop - frame_index - 1)
        if frame_index <= self.frame:
            start = max((index + 1 for index in self.initial_frames[name] if index < frame_index), default=0)
            masks[start:frame_index] = [None] * (frame_index - start)

    def iter_tracked_frames(self) -> Iterator[int | None]:
        """Track the remaining frames, one per item: forward from the initial frame, then backward from it.

        Yields the index of the frame just completed, or None for a frame that was only read.
        """
        forward_pending = self._find_pending_frames(range(self.frame, len(self.recording)))
        backward_pending = self._find_pending_frames(range(self.frame, -1, -1))
        forward_indices = set().union(*forward_pending.values())
        backward_indices = set().union(*backward_pending.values())
        read_count = max(forward_indices | backward_indices, default=-1) + 1
        trackers: dict[str, ContourTracker | None] = {}
        # A recording can only be read forward, so the frames of the backward pass are buffered.
        with tempfile.SpooledTemporaryFile(_MAX_BUFFER_BYTES) as buffer:
            buffer_offsets = {}
            for index, frame in enumerate(islice(self.recording, read_count)):
                if index in backward_indices and frame.valid:
                    buffer_offsets[index] = buffer.tell()
                    np.lib.format.write_array(buffer, frame.pixels)
                self._track_frame(trackers, forward_pending, index, frame.pixels if frame.valid else None)
                yield index if index in forward_indices else None
            for index in sorted(backward_indices, reverse=True):
                buffer.seek(buffer_offsets.get(index, 0))
                pixels = np.lib.format.read_array(buffer) if index in buffer_offsets else None
                self._track_frame(trackers, backward_pending, index, pixels)
                if index not in forward_indices:
                    yield index

    def build_label_map(self, frame_index: int) -> np.ndarray:
        """Return one frame's segments as a (rows, columns) label map. Where they overlap, the smallest has priority."""
        masks = {segment.label: self.outlines[segment.name][frame_index] or LOST for segment in self.segments}
        return build_label_map(masks, self.recording.planes[frame_index].shape)

    def columns(self) -> dict[str, np.ndarray]:
        """Return the columns of `outlines.csv`: a row per frame and segment."""
        return build_contour_columns(self.recording, self._get_final_masks(), self.initial_frames)

    def build_record(self, inputs: Iterable[InputRecord] = (), **fields: Any) -> RunRecord:
        """Return the run's record. `fields` are further fields of `RunRecord`."""
        layout = describe_contour_result(self.recording, self.segments, self.initial_frames)
        parameters = asdict(self._tracker_class.parameters)
        return RunRecord("contour", self.method, parameters, list(inputs), frame=self.frame, **layout, **fields)

    def save(
        self,
        output_directory: str | Path,
        inputs: Iterable[InputRecord] = (),
        *,
        metrics: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> None:
        """Write the result directory atomically, as `TrackingRun.save` does. Untracked frames count as lost."""
        with atomic_output_directory(output_directory, STALE_PATTERNS) as directory:
            write_contour_result(directory, self.recording, self.segments, self._get_final_masks(), self.initial_frames)
            self.build_record(inputs, **fields).write(directory)
            if metrics is not None:
                write_json(directory / METRICS, metrics)

    def _get_final_masks(self) -> dict[str, list[SegmentMask]]:
        return {name: [mask or LOST for mask in masks] for name, masks in self.outlines.items()}

    def _find_pending_frames(self, frame_indices: range) -> dict[str, set[int]]:
        """Return each segment's frames to track: every incomplete interval, from its user-contoured frame onward."""
        pending_frames = {}
        for name, masks in self.outlines.items():
            intervals: list[list[int]] = []
            for index in frame_indices:
                if index in self.initial_frames[name]:
                    intervals.append([])
                intervals[-1].append(index)
            incomplete_intervals = [interval for interval in intervals if masks[interval[-1]] is None]
            pending_frames[name] = set[int]().union(*incomplete_intervals)
        return pending_frames

    def _track_frame(
        self,
        trackers: dict[str, ContourTracker | None],
        pending_frames: Mapping[str, set[int]],
        frame_index: int,
        pixels: np.ndarray | None,
    ) -> None:
        plane = self.recording.planes[frame_index]
        for name in (name for name, indices in pending_frames.items() if frame_index in indices):
            if frame_index in self.initial_frames[name]:
                mask = (self.outlines[name][frame_index] or LOST).to_mask(plane.shape)
                trackers[name] = self._tracker_class(pixels, mask, plane.spacing_mm) if mask.any() else None
            else:
                tracker = trackers[name]
                self.outlines[name][frame_index] = LOST if tracker is None or pixels is None else tracker.step(pixels)


def validate_frame_index(recording: Recording, frame_index: int) -> None:
    """Raise `InputError` unless the frame exists and is valid."""
    if not 0 <= frame_index < len(recording):
        raise InputError(
            f"The recording has no frame {frame_index}; expected 0 to {len(recording) - 1}.", recording.name
        )
    if recording.valid is not None and not recording.valid[frame_index]:
        raise InputError(f"Frame {frame_index} is flagged as invalid. Contour another frame.", recording.name)


def _validate_segments(segments: Sequence[Segment]) -> None:
    if not 1 <= len(segments) <= MAX_SEGMENT_COUNT:
        raise InputError(f"A run tracks 1 to {MAX_SEGMENT_COUNT} segments, not {len(segments)}.")
    names = [segment.name for segment in segments]
    labels = [segment.label for segment in segments]
    if len(set(names)) < len(names) or len(set(labels)) < len(labels):
        raise InputError(f"Each segment requires a unique name and label; found {names} and {labels}.")
    for segment in segments:
        if not 1 <= segment.label <= np.iinfo(np.uint16).max:
            raise InputError(f"The label of '{segment.name}' must be 1 to 65535, not {segment.label}.")
        if not segment.mask.any():
            raise InputError(f"The segment '{segment.name}' is empty.")
