"""Open files or directories of frames as recordings, one for each view."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..data import ImagePlane, Recording
from ..data.affine import translation
from ..data.recording import MetadataKind
from ..errors import InputError, error_context
from .file_types import detect_file_type
from .frame_source import FrameSource, ImageRegion, SharedFrameReader, StartTime
from .images.base import is_plus_sequence, open_image_file
from .images.image_sequence import open_frame_directory, open_image_sequence
from .probe_file import ProbeFile, ViewSettings, apply_settings, read_probe_file
from .timestamps import describe_invalid_timing, repair_timestamps
from .units import SECONDS_PER_DAY

_log = logging.getLogger(__name__)

SCANNER_SOUND_SPEED = 1540.0
"""The speed of sound in m/s with which scanners convert echo delay to depth."""

_HINTS: dict[MetadataKind, str] = {
    "scale": "Specify spacing_mm in a probe file.",
    "pose": "Specify origin_ras, across and down in a probe file.",
    "timing": "Specify frame_rate_hz in a probe file.",
}


def open_recordings(
    paths: Sequence[str | Path],
    *,
    probe: str | Path | None = None,
    plus_config: str | Path | None = None,
    sound_speed: float | None = None,
    series: str | None = None,
    labels: bool = False,
    frame_axis: int | None = None,
) -> list[Recording]:
    """Open every view of every file, in order, without reading pixels.

    Parameters
    ----------
    paths : sequence of path
        Slicer sequences, PLUS recordings, DICOM files or directories, directories of images, or videos.
    probe : path, optional
        A probe file, which supplies or overrides scale, pose and timing.
    plus_config : path, optional
        The PLUS configuration that holds the calibration of a PLUS recording.
    sound_speed : float, optional
        The speed of sound of the medium in m/s, to correct depths.
    series : str, optional
        Comma-separated series numbers or UIDs, for a DICOM directory that holds several series.
    labels : bool
        The frames are masks, so a palette image yields its indices instead of their colors.
    frame_axis : {0, 1, 2}, optional
        The axis along which a 3D image holds its frames, unless the probe file specifies it. By default it is detected.

    Returns
    -------
    list of Recording
        If a file specifies no scale, pose or timing, the `missing_metadata` of its recordings lists that.
    """
    probe_file = read_probe_file(probe)
    file_settings = [probe_file.get_file_settings(file_index, len(paths)) for file_index in range(len(paths))]
    frame_sources = [
        open_frame_source(
            Path(path),
            plus_config,
            settings or [probe_file.common],
            series=series,
            labels=labels,
            frame_axis=frame_axis,
        )
        for path, settings in zip(paths, file_settings, strict=True)
    ]
    if plus_config is not None and all(source.format != "PLUS" for source in frame_sources):
        raise InputError("A PLUS configuration applies only to PLUS recordings. Use a probe file instead.", plus_config)
    reference_frames = sorted({source.reference_frame for source in frame_sources if source.reference_frame})
    if len(reference_frames) > 1:
        raise InputError(
            f"The poses are in different coordinate frames ({' and '.join(reference_frames)}). "
            "Specify a common one as plus_room in a probe file.",
            " and ".join(map(str, paths)),
            option="probe",
        )
    frame_sources = _align_clocks(frame_sources, probe_file.views or [probe_file.common])
    return [
        recording
        for source, settings in zip(frame_sources, file_settings, strict=True)
        for recording in build_recordings(source, probe_file, settings, sound_speed)
    ]


def open_recording(
    path: str | Path,
    view: int | None = None,
    *,
    probe: str | Path | None = None,
    plus_config: str | Path | None = None,
    sound_speed: float | None = None,
    series: str | None = None,
    labels: bool = False,
    frame_axis: int | None = None,
) -> Recording:
    """Open one view of a file or directory, without reading pixels.

    Parameters
    ----------
    path : path
    view : int, optional
        The view, counted from 1. Required if there are several.
    probe, plus_config, sound_speed, series, labels, frame_axis : optional
        As for `open_recordings`.

    Returns
    -------
    Recording
    """
    recordings = open_recordings(
        [path],
        probe=probe,
        plus_config=plus_config,
        sound_speed=sound_speed,
        series=series,
        labels=labels,
        frame_axis=frame_axis,
    )
    if view is None and len(recordings) > 1:
        raise InputError(f"The file holds {len(recordings)} views; select one with `view`.", path, option="view")
    if view is not None and not 1 <= view <= len(recordings):
        raise InputError(f"There is no view {view}; expected 1 to {len(recordings)}.", path, option="view")
    return recordings[(view or 1) - 1]


def open_frame_source(
    path: Path,
    plus_config: str | Path | None = None,
    settings: Sequence[ViewSettings] = ({},),
    *,
    series: str | None = None,
    labels: bool = False,
    frame_axis: int | None = None,
) -> FrameSource:
    """Read the headers of a file or directory of frames, given the probe file's `settings` for each view."""
    with error_context(path):
        file_type, paths = detect_file_type(path, "image", "dicom", "picture", "video")
        if file_type == "dicom":
            from .dicom.cine import open_dicom_cine

            return open_dicom_cine(path, paths, series)
        if file_type == "picture":
            from .images.raster import open_raster_images

            return open_raster_images(path, paths, labels=labels)
        if file_type == "video":
            from .images.video import open_video

            return open_video(path)
        if path.is_dir():
            return open_frame_directory(path, paths)
        file = open_image_file(path)
        if is_plus_sequence(file):
            from .plus.sequence import open_plus_sequence

            return open_plus_sequence(file, plus_config, settings)
        return open_image_sequence(file, int(settings[0]["frame_axis"]) if "frame_axis" in settings[0] else frame_axis)


def build_recordings(
    frame_source: FrameSource, probe: ProbeFile, view_settings: Sequence[ViewSettings], sound_speed: float | None
) -> list[Recording]:
    """Return a recording for each view, with `view_settings` of `probe` and `sound_speed` in m/s applied."""
    if sound_speed is not None and not 900 <= sound_speed <= 2000:
        raise InputError(f"The speed of sound must be 900 to 2000 m/s (water: about 1480), not {sound_speed:g}.")
    views = _configure_views(frame_source, probe, view_settings)
    frame_reader = SharedFrameReader(frame_source)
    recordings = []
    for view_number, (view, settings) in enumerate(views, start=1):
        name = f"{frame_source.path} (view {view_number})" if len(views) > 1 else str(frame_source.path)
        with error_context(name):
            corrected_view = _correct_sound_speed(view, sound_speed)
            recordings.append(_build_recording(name, frame_source, frame_reader, corrected_view, settings))
    return recordings


def _align_clocks(frame_sources: list[FrameSource], view_settings: Sequence[ViewSettings]) -> list[FrameSource]:
    """Offset files whose times count from their own start. Raise `InputError` if that offset is unknown."""
    paths = list(dict.fromkeys(source.path for source in frame_sources))
    if len(paths) < 2 or all(source.start_time is None for source in frame_sources):
        return frame_sources
    start_times = [source.start_time or StartTime() for source in frame_sources]
    starts_s = np.array([start_time.time_of_day_s for start_time in start_times], float)
    # Scanners pad whole seconds with zeros, so one of the fractions must be nonzero.
    is_precise = all(start_time.has_fraction for start_time in start_times) and (
        (starts_s % 1).any() or all(start_time.is_exact for start_time in start_times)
    )
    keys = {key for settings in view_settings for key in settings}
    is_timed = "frame_rate_hz" in keys or all(source.times_s is not None for source in frame_sources)
    if is_timed and not is_precise and "time_offset_s" not in keys:
        cause = "are missing" if np.isnan(starts_s).any() else "are in whole seconds"
        raise InputError(
            f"The recordings cannot be synchronized, because their start times {cause}. "
            "Measure the offset and specify it as time_offset_s in a probe file; use 0 if they are synchronous.",
            " and ".join(map(str, paths)),
            option="probe",
        )
    if np.isnan(starts_s).any():
        return frame_sources
    starts_s = np.unwrap(starts_s, period=SECONDS_PER_DAY)
    offsets_s = (starts_s - starts_s.min()).tolist()
    return [replace(source, clock_offset_s=offset_s) for source, offset_s in zip(frame_sources, offsets_s, strict=True)]


def _configure_views(
    frame_source: FrameSource, probe: ProbeFile, view_settings: Sequence[ViewSettings]
) -> list[tuple[ImageRegion, ViewSettings]]:
    """Match the probe file's views to those of the file, by `source_view` or in order. One view may be split."""
    views = list(frame_source.views)
    view_settings = view_settings or [probe.common] * (1 if "source_view" in probe.common else len(views))
    with error_context(probe.path or frame_source.path):
        if all("source_view" in settings for settings in view_settings):
            view_numbers = [int(settings["source_view"]) for settings in view_settings]
            if max(view_numbers) > len(views):
                raise InputError(f"source_view is {max(view_numbers)}, but {frame_source.path} has {len(views)} views.")
            views = [views[view_number - 1] for view_number in view_numbers]
        elif len(views) == 1:
            views *= len(view_settings)
        if len(views) != len(view_settings):
            raise InputError(
                f"The probe file has {len(view_settings)} [[view]] for the {len(views)} views in {frame_source.path}. "
                "Describe each view, or select views with source_view."
            )
        pairs = zip(views, view_settings, strict=True)
        return [(apply_settings(frame_source, view, settings), settings) for view, settings in pairs]


def _correct_sound_speed(view: ImageRegion, sound_speed: float | None) -> ImageRegion:
    """Scale depths about the transducer face. In a slower medium, the scanner overestimates depth."""
    if sound_speed is None or view.spacing_mm is None:
        return view
    scale = np.array([1, sound_speed / SCANNER_SOUND_SPEED, 1, 1])
    face_ijk = np.array([0, view.face_row or 0, 0])
    correction = translation(face_ijk) @ np.diag(scale) @ translation(-face_ijk)
    ijk_to_ras = None if view.ijk_to_ras is None else view.ijk_to_ras @ correction
    return replace(view, spacing_mm=view.spacing_mm * scale[: len(view.spacing_mm)], ijk_to_ras=ijk_to_ras)


def _build_recording(
    name: str, frame_source: FrameSource, frame_reader: SharedFrameReader, view: ImageRegion, settings: ViewSettings
) -> Recording:
    if 0 in frame_source.shape:
        raise InputError("The file holds tracking data, but no images.")
    frame_indices = list(range(frame_source.frame_count) if view.frames is None else view.frames)
    valid = None if view.valid is None else view.valid[frame_indices]
    hints = {**_HINTS, **frame_source.hints}
    time_offset_s = frame_source.clock_offset_s + view.time_offset_s
    index = frame_source.index if view.frames is None and not time_offset_s else None

    times_s = None
    if "frame_rate_hz" in settings:
        times_s, index = np.array(frame_indices) / settings["frame_rate_hz"], None
    elif frame_source.times_s is not None:
        times_s, is_outlier = repair_timestamps(frame_source.times_s[frame_indices], np.arange(len(frame_indices)))
        if is_outlier.any():
            outlier_indices = np.flatnonzero(is_outlier)[:10].tolist()
            _log.warning("%s: Frames %s have wrong timestamps and are not used.", name, outlier_indices)
            valid, index = ~is_outlier if valid is None else valid & ~is_outlier, None
        if cause := describe_invalid_timing(times_s):
            times_s, index = None, None
            hints["timing"] = f"{cause} {hints['timing']}"

    metadata: dict[MetadataKind, object] = {"scale": view.spacing_mm, "pose": view.ijk_to_ras, "timing": times_s}
    return Recording(
        name,
        np.array(frame_indices, float) if times_s is None else times_s + time_offset_s,
        _build_planes(frame_source, view, frame_indices),
        partial(frame_reader.read, frame_indices, view.window),
        valid=valid,
        index=index,
        missing_metadata={kind: hints[kind] for kind, value in metadata.items() if value is None},
        sources=(frame_source.path,),
    )


def _build_planes(frame_source: FrameSource, view: ImageRegion, frame_indices: list[int]) -> list[ImagePlane]:
    rows, columns = frame_source.get_window(view)
    shape = rows.stop - rows.start, columns.stop - columns.start
    poses = view.ijk_to_ras
    if poses is None:  # Slicer's geometry for a 2D image file
        column_spacing_mm, row_spacing_mm = (1, 1) if view.spacing_mm is None else view.spacing_mm[:2]
        poses = np.diag([-column_spacing_mm, -row_spacing_mm, 1.0, 1.0])
    if poses.ndim == 2:
        return [ImagePlane(poses, shape)] * len(frame_indices)
    planes: list[ImagePlane] = []
    for pose in poses[frame_indices]:
        is_stationary = planes and np.array_equal(pose, planes[-1].ijk_to_ras)
        planes.append(planes[-1] if is_stationary else ImagePlane(pose, shape))
    return planes
