"""Read multi-frame ultrasound DICOM files and cine series."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pydicom

from ...data.plane import Window
from ...data.recording import MetadataKind
from ...errors import InputError
from ..frame_source import FrameSource, ImageRegion, StartTime
from ..timestamps import repair_timestamps
from .dataset import (
    ACQUISITION_CLOCKS,
    CLOCKS,
    DicomFile,
    Slice,
    describe_series,
    dicom_error_context,
    get_time_text,
    group_by,
    label_poses,
    parse_times_of_day,
    select_image_slices,
)
from .pixels import iter_slice_pixels

_SPATIAL_FORMAT_2D = 1
_UNIT_CENTIMETERS = 3
_FRAME_TIME_TAG = 0x00181063
_TRIGGER_DELAYS = ("TriggerTime", "NominalCardiacTriggerDelayTime")
_MAX_PLANE_COUNT = 3


def open_dicom_cine(path: Path, file_paths: Sequence[Path], series: str | None = None) -> FrameSource:
    """Open the DICOM files `file_paths` under `path` as frames in time order. `series` selects among several."""
    with dicom_error_context(path):
        slices = select_image_slices(map(DicomFile, file_paths), series)
        if not slices:
            raise InputError("No DICOM image was found.")
        files = list(dict.fromkeys(dicom_slice.file for dicom_slice in slices))
        _validate_single_acquisition(files, slices, is_selected=series is not None)
        times_s = _get_clip_times(files[0]) if len(files) == 1 else None
        if times_s is None:
            slices, times_s, start_time = _sort_by_time(slices)
        else:
            start_time = _get_clip_start(slices[0])
        is_ultrasound = files[0].modality == "US"
        views, hints = _build_ultrasound_views(files) if is_ultrasound else (_build_plane_views(slices), {})
        return FrameSource(
            path,
            "ultrasound DICOM" if is_ultrasound else "DICOM cine",
            len(slices),
            files[0].shape,
            lambda: _iter_frames(slices),
            views,
            times_s,
            hints=hints,
            start_time=start_time,
        )


def is_cine(slices: Sequence[Slice]) -> bool:
    """Return whether `slices` show up to three planes over time, as opposed to a stack of parallel slices."""
    labels = label_poses(slices)
    planes = list(dict(zip(labels, slices, strict=True)).values())
    if not 1 < len(planes) <= _MAX_PLANE_COUNT:
        return len(planes) == 1
    normals = [np.cross(plane.pose[3:6], plane.pose[6:]) for plane in planes]
    is_stack = all(abs(first @ second) > 0.999 for first, second in combinations(normals, 2))
    return not is_stack or (len(slices) > len(planes) and slices[0].file.modality != "CT")


def _iter_frames(slices: Sequence[Slice]) -> Iterator[np.ndarray]:
    for dicom_slice, frame in zip(slices, iter_slice_pixels(slices), strict=True):
        header = dicom_slice.file.header
        is_inverted = header.PhotometricInterpretation == "MONOCHROME1"
        yield (2**header.BitsStored - 1) - frame.astype(np.int32) if is_inverted else frame


def _validate_single_acquisition(files: Sequence[DicomFile], slices: Sequence[Slice], is_selected: bool) -> None:
    series_count = len({file.header.get("SeriesInstanceUID") for file in files})
    has_series_per_plane = is_selected and series_count == len(set(label_poses(slices)))
    if series_count > 1 and not has_series_per_plane:
        raise InputError(f"The directory holds several series. {describe_series(slices)}", option="series")
    if len(files) > series_count and any(file.frame_count > 1 for file in files):
        raise InputError(f"The directory holds {len(files)} separate clips or images. Specify one file.")
    if len({file.shape for file in files}) > 1:
        raise InputError(f"The images differ in size: {sorted({file.shape[::-1] for file in files})}.")
    for file in files:
        file.locate_pixel_data()


def _get_clip_times(file: DicomFile) -> np.ndarray | None:
    """Return (n,) seconds from the first frame. CineRate and RecommendedDisplayFrameRate describe playback only."""
    header, frame_count = file.header, file.frame_count
    intervals_ms = np.array(header.get("FrameTimeVector") or [], float).ravel()
    interval_ms = float(header.get("FrameTime") or 0)
    if intervals_ms.any() and not (interval_ms and header.get("FrameIncrementPointer") == _FRAME_TIME_TAG):
        if len(intervals_ms) not in (frame_count - 1, frame_count):
            raise InputError(f"FrameTimeVector has {len(intervals_ms)} values for {frame_count} frames.")
        return np.cumsum([0, *intervals_ms[len(intervals_ms) - frame_count + 1 :]]) / 1000
    return np.arange(frame_count) * interval_ms / 1000 if interval_ms > 0 else None


def _get_clip_start(first_slice: Slice) -> StartTime:
    for keyword in CLOCKS:
        times_s = parse_times_of_day([first_slice], keyword)
        if times_s is not None:
            return StartTime(float(times_s[0]), has_fraction="." in get_time_text(first_slice, keyword))
    return StartTime()


def _sort_by_time(slices: list[Slice]) -> tuple[list[Slice], np.ndarray | None, StartTime]:
    """Return the slices in time order, their times in seconds if known, and the origin of those times."""
    slices = sorted(slices, key=lambda dicom_slice: int(dicom_slice.get("InstanceNumber", 0)))
    start_time = _get_clip_start(slices[0]) if slices[0].file is slices[-1].file else StartTime()
    plane_indices = list(group_by(range(len(slices)), label_poses(slices).__getitem__).values())

    def is_distinct(times: np.ndarray | None) -> bool:
        is_known = times is not None and len(slices) > len(plane_indices)
        return is_known and all(len(set(np.asarray(times)[indices])) == len(indices) for indices in plane_indices)

    def is_monotonic(times: np.ndarray) -> bool:
        steps = [np.diff(times[indices]) for indices in plane_indices]
        return all((plane_steps > 0).all() or (plane_steps < 0).all() for plane_steps in steps)

    delays_s = next(filter(is_distinct, (_get_trigger_delays(slices, keyword) for keyword in _TRIGGER_DELAYS)), None)
    # In a gated cine the trigger delay is the time axis. In a real-time cine it restarts at every heartbeat.
    is_gated = delays_s is not None and is_monotonic(delays_s)
    instance_numbers = np.array([int(dicom_slice.get("InstanceNumber", 0)) for dicom_slice in slices])
    for keyword in () if is_gated else CLOCKS:
        clock_s = parse_times_of_day(slices, keyword)
        if clock_s is None or not is_distinct(clock_s):
            continue
        # ContentTime may be the time of reconstruction, in any order.
        if keyword in ACQUISITION_CLOCKS or delays_s is None or is_monotonic(clock_s):
            # A frame with a wrong timestamp keeps its position and its timestamp, and the recording flags it.
            repaired_s, _ = repair_timestamps(clock_s, instance_numbers)
            order = np.argsort(repaired_s, kind="stable")
            start_time = StartTime(float(repaired_s.min()), has_fraction=True, is_exact=bool((clock_s % 1).any()))
            return [slices[index] for index in order], clock_s[order] - repaired_s.min(), start_time
    is_numbered = len({dicom_slice.get("InstanceNumber") for dicom_slice in slices}) == len(slices)
    if delays_s is not None and (is_gated or not is_numbered):
        order = np.argsort(delays_s, kind="stable")
        return [slices[index] for index in order], delays_s[order], StartTime()
    return sorted(slices, key=lambda dicom_slice: int(dicom_slice.get("TemporalPositionIndex", 0))), None, start_time


def _get_trigger_delays(slices: Sequence[Slice], keyword: str) -> np.ndarray | None:
    delays_ms = [dicom_slice.get(keyword) for dicom_slice in slices]
    return None if None in delays_ms else np.array(delays_ms, float) / 1000


def _build_plane_views(slices: Sequence[Slice]) -> list[ImageRegion]:
    """Return a view for each pose, in order of first occurrence."""
    plane_indices = list(group_by(range(len(slices)), label_poses(slices).__getitem__).values())
    if not is_cine(slices):
        raise InputError(
            f"The images are at {len(plane_indices)} slice positions; expected one plane over time, "
            f"or up to {_MAX_PLANE_COUNT} interleaved planes."
        )
    views = []
    for indices in plane_indices:
        geometry = slices[indices[0]].geometry
        frame_indices = indices if len(plane_indices) > 1 else None
        views.append(ImageRegion(None, geometry.spacing_mm, geometry.ijk_to_ras, frames=frame_indices))
    return views


def _build_ultrasound_views(files: Sequence[DicomFile]) -> tuple[list[ImageRegion], dict[MetadataKind, str]]:
    """Return a view for each outermost 2D region. PixelSpacing is ignored, because scanners store placeholders."""
    shape = files[0].shape
    regions = files[0].header.get("SequenceOfUltrasoundRegions", ())
    if any(file.header.get("SequenceOfUltrasoundRegions", ()) != regions for file in files):
        raise InputError("SequenceOfUltrasoundRegions differs between the images: the depth or the layout changes.")
    views = [_build_region_view(region) for region in regions if _is_image_region(region)]
    windows = [view.window for view in views if view.window]
    # An off-by-one bound is common. A larger excess means that the image was resized after calibration.
    if any(span.stop > size + 1 for window in windows for span, size in zip(window, shape, strict=True)):
        hint = "The ultrasound region overruns the image, which was resized. Specify spacing_mm in a probe file."
        return [ImageRegion()], {"scale": hint}
    outermost_views = [
        replace(view, window=_clip_window(window, shape))
        for index, (view, window) in enumerate(zip(views, windows, strict=True))
        if window not in windows[:index]
        and not any(outer != window and _contains_window(outer, window) for outer in windows)
    ]
    outermost_views.sort(key=lambda view: sum(span.start for span in view.window or ()))
    return outermost_views or [ImageRegion()], {}


def _is_image_region(region: pydicom.Dataset) -> bool:
    units = region.get("PhysicalUnitsXDirection"), region.get("PhysicalUnitsYDirection")
    has_scale = region.get("PhysicalDeltaX") and region.get("PhysicalDeltaY")
    return bool(
        region.get("RegionSpatialFormat") == _SPATIAL_FORMAT_2D and units == (_UNIT_CENTIMETERS,) * 2 and has_scale
    )


def _build_region_view(region: pydicom.Dataset) -> ImageRegion:
    rows = slice(region.RegionLocationMinY0, region.RegionLocationMaxY1 + 1)
    columns = slice(region.RegionLocationMinX0, region.RegionLocationMaxX1 + 1)
    spacing_mm = 10 * np.abs([region.PhysicalDeltaX, region.PhysicalDeltaY])
    reference_depth_px = (region.get("ReferencePixelPhysicalValueY") or 0) / region.PhysicalDeltaY
    return ImageRegion((rows, columns), spacing_mm, face_row=(region.get("ReferencePixelY0") or 0) - reference_depth_px)


def _contains_window(outer: Window, inner: Window) -> bool:
    return all(
        bounds.start <= span.start and span.stop <= bounds.stop for bounds, span in zip(outer, inner, strict=True)
    )


def _clip_window(window: Window, shape: tuple[int, int]) -> Window:
    rows, columns = (slice(span.start, min(span.stop, size)) for span, size in zip(window, shape, strict=True))
    return rows, columns
