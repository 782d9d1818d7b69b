"""Track contours through a 2D sequence in a file."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.recordings import open_recording
from ..io.results.contour import validate_contour_output
from ..io.results.provenance import describe_input
from ..options import ImageOptions, document_options, split_options
from ..progress import Progress, no_progress
from .contour_run import ContourRun
from .initial_masks import find_frame_axis, read_initial_segments
from .inputs import ImageSource


@document_options(ImageOptions)
def track_contour(
    frames: str | Path,
    initial: str | Path,
    *,
    frame: int = 0,
    segment: str | Sequence[str] | None = None,
    corrections: Mapping[int, str | Path] | None = None,
    method: str | None = None,
    view: int | None = None,
    surface_space: str | None = None,
    out: str | Path | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> ContourRun:
    """Track the contours of one frame through a sequence, forward and backward.

    Parameters
    ----------
    frames : path
        Anything that `open_recording` reads. If it specifies no scale, the results are in pixels.
    initial : path
        A mask, label map, segmentation or structure set. It is resampled by its geometry; a raster image is matched
        pixel for pixel.
    frame : int
        The index of the frame to which `initial` belongs, from 0.
    segment : str or sequence of str, optional
        The structures to track; by default all that intersect the frame.
    corrections : mapping of int to path, optional
        Masks that replace the result at those frame indices. Tracking restarts from each, away from `frame`.
    method : {"keyframe", "srs", "srs-dp"}, optional
        By default "keyframe".
    view : int, optional
        As for `open_recording`.
    surface_space : {"RAS", "LPS"}, optional
        As for `read_model`.
    out : path, optional
        The result directory; by default nothing is written.
    progress : callable, optional

    Returns
    -------
    ContourRun
        ``run.columns()`` is the table; ``run.outlines[name][n]`` has frame n's mask and sub-pixel contours.

    Raises
    ------
    InputError
        If an input cannot be used, or the result would replace a file of the user's. `out` is then unchanged.
    """
    source = ImageSource([frames], *split_options(options, ImageOptions))
    corrections = corrections or {}
    frame_axis = find_frame_axis(frames, initial)
    recording = open_recording(frames, view, frame_axis=frame_axis, **asdict(source.options))
    segment_names = [segment] if isinstance(segment, str) else segment or ()
    segments = read_initial_segments(initial, recording, frame, segment_names, surface_space)
    run = ContourRun(recording, segments, frame, method)
    for frame_index, path in corrections.items():
        _apply_correction(run, frame_index, path, surface_space)
    if out is not None:
        validate_contour_output(out, run.segments, [*source.input_paths, initial, *corrections.values()])

    tracked_indices = (frame_index for frame_index in run.iter_tracked_frames() if frame_index is not None)
    for completed_count, _ in enumerate(tracked_indices, start=1):
        progress(completed_count, len(recording))

    if out is not None:
        inputs = [*source.describe_inputs("frames"), describe_input("initial", initial)]
        inputs += [describe_input("correction", path) | {"frame": index} for index, path in corrections.items()]
        run.save(
            out, inputs, view=view, frame_axis=frame_axis, surface_space=surface_space, **source.get_record_fields()
        )
    return run


def _apply_correction(run: ContourRun, frame_index: int, path: str | Path, surface_space: str | None) -> None:
    """Match a correction's structures to the run's by name, unless each has only one."""
    segments = read_initial_segments(path, run.recording, frame_index, surface_space=surface_space)
    if len(segments) == len(run.segments) == 1:
        masks = {run.segments[0].name: segments[0].mask}
    else:
        masks = {segment.name: segment.mask for segment in segments if segment.name in run.outlines}
    if not masks:
        raise InputError(f"The correction contains none of the tracked segments: {', '.join(run.outlines)}.", path)
    for name, mask in masks.items():
        run.correct(frame_index, name, mask)
