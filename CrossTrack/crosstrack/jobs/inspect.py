"""Describe the contents and metadata of a file or directory."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data import ImagePlane, Recording, TumorModel
from ..data.plane import compute_crossing_angle_deg
from ..errors import error_context
from ..io.atomic import validate_output_file
from ..io.contents import get_file_capabilities
from ..io.frame_source import FrameSource
from ..io.plus.config import PlusConfig, read_plus_config
from ..io.probe_file import read_probe_file
from ..io.recordings import build_recordings, open_frame_source
from ..io.structure import Structure
from ..io.tables.trace_table import Samples
from ..io.traces import read_samples
from ..io.volumes import VolumeSeries, open_volume_series
from ..options import ImageOptions, TraceOptions, document_options, split_options

type Metadata = dict[str, Any]


@document_options(ImageOptions, TraceOptions)
def inspect(
    path: str | Path, *, surface_space: str | None = None, preview: str | Path | None = None, **options: Any
) -> Metadata:
    """Read a file or directory completely, as the other commands would, and describe it.

    Parameters
    ----------
    path : path
        Images, structures or a trace.
    surface_space : {"RAS", "LPS"}, optional
        As for `track`.
    preview : path, optional
        A PNG or JPEG file to write.

    Returns
    -------
    dict
        For images `frames`, `size` (columns, rows, slices), `spacing_mm` and `duration_s`, each None if the file does
        not specify it; for a 4DCT also `phases`; for structures `segments`; for a trace `samples` and `duration_s`.
        `lacks` lists the metadata that tracking requires, and how to specify it. No patient name or ID is read.
    """
    path = Path(path)
    image_options, trace_options = split_options(options, ImageOptions, TraceOptions)
    if preview is not None:
        validate_output_file(preview, [path, image_options.probe, image_options.plus_config])
    metadata: Metadata = {}
    preview_data: dict[str, Any] = {}
    with error_context(path):
        contents = get_file_capabilities(path, surface_space, image_options.series)
        if contents.has_trace:
            preview_data["samples"] = read_samples(path, trace_options.columns, trace_options.sample_rate)
            metadata = _describe_trace(preview_data["samples"])
        if contents.has_frames:
            source, preview_data["recordings"] = _open_frames(path, image_options)
            metadata = _describe_frames(source, preview_data["recordings"])
        if contents.has_volumes:
            volume_series = open_volume_series(path, image_options.series)
            metadata = _describe_volumes(volume_series)
            if volume_series.geometry.ijk_to_ras is not None:
                volumes = iter(volume_series.read())
                preview_data["volume"] = next(volumes)
                deque(volumes, maxlen=0)
        if contents.has_plus_config:
            metadata = _describe_plus_config(read_plus_config(path))
        if contents.geometry is not None:
            metadata = _describe_volumes(VolumeSeries("Slicer segmentation", contents.geometry, list))
            metadata["kind"] = "structures"
        if contents.structures is not None:
            models = [structure.load_model() for structure in contents.structures]
            preview_data["models"] = [model for model in models if model is not None]
            segments = list(map(_describe_segment, contents.structures, models))
            metadata = {"kind": "structures", **metadata, "segments": segments}
        if preview is not None:
            from ..reports.preview import write_preview

            write_preview(preview, **preview_data)
    return metadata


def _open_frames(path: Path, options: ImageOptions) -> tuple[FrameSource, list[Recording]]:
    probe_file = read_probe_file(options.probe)
    source = open_frame_source(
        path, options.plus_config, probe_file.views or [probe_file.common], series=options.series
    )
    has_images = 0 not in source.shape
    return source, build_recordings(source, probe_file, probe_file.views, options.sound_speed) if has_images else []


def _describe_trace(samples: Samples) -> Metadata:
    has_axes = samples.positions_ras is not None
    return {
        "kind": "trace",
        "format": samples.format,
        "samples": len(samples.times_s),
        "duration_s": _round_values(samples.times_s[-1] - samples.times_s[0]),
        "peak_to_peak_ras_mm": None
        if samples.positions_ras is None
        else _round_values(np.ptp(samples.positions_ras, axis=0)),
        "lacks": {} if has_axes else {"axes": samples.missing_axes_message},
    }


def _describe_frames(source: FrameSource, recordings: Sequence[Recording]) -> Metadata:
    views = list(map(_describe_view, recordings))
    timestamps_s = [recording.times_s for recording in recordings if "timing" not in recording.missing_metadata]
    if not recordings and source.times_s is not None:
        timestamps_s = [source.times_s]
    if recordings:
        deque(source.read_frames(), maxlen=0)  # Truncation is detected only at the end of the file.
    metadata = {
        "kind": "recording" if recordings else "tracking data without images",
        "format": source.format,
        "frames": source.frame_count,
        "size": [*source.shape[::-1], 1],
        "spacing_mm": views[0]["spacing_mm"] if views else None,
        "duration_s": _round_values(np.ptp(np.concatenate(timestamps_s))) if timestamps_s else None,
        **({"room": source.reference_frame} if source.reference_frame else {}),
        "views": views,
        "lacks": {kind: hint for recording in recordings for kind, hint in recording.missing_metadata.items()},
    }
    metadata |= _describe_intersection(
        [recording.planes[0] for recording in recordings if "pose" not in recording.missing_metadata]
    )
    if metadata["spacing_mm"] and source.views[0].spacing_mm is not None:
        metadata["spacing_mm"] = metadata["spacing_mm"] + _round_values(source.views[0].spacing_mm[2:])
    return metadata


def _describe_view(recording: Recording) -> Metadata:
    planes = recording.valid_planes
    first_plane = planes[0] if planes else recording.planes[0]
    metadata = {
        "size": list(first_plane.shape[::-1]),
        "frames": len(recording),
        "valid_frames": len(planes),
        "spacing_mm": None if "scale" in recording.missing_metadata else _round_values(first_plane.spacing_mm),
    }
    if "pose" not in recording.missing_metadata:
        lateral_axis, axial_axis = _round_values(first_plane.pixel_axes_ras / first_plane.spacing_mm[:, np.newaxis])
        travel_mm = max((np.linalg.norm(plane.origin_ras - first_plane.origin_ras) for plane in set(planes)), default=0)
        metadata |= {"origin_ras": _round_values(first_plane.origin_ras), "across": lateral_axis, "down": axial_axis}
        metadata["probe_travel_mm"] = _round_values(travel_mm)
    return metadata


def _describe_volumes(volume_series: VolumeSeries) -> Metadata:
    grid = volume_series.geometry
    metadata = {
        "kind": "volume" if volume_series.percents is None else "4DCT",
        "format": volume_series.format,
        "frames": 1 if volume_series.percents is None else len(volume_series.percents),
        "size": list(grid.size),
        "spacing_mm": None if grid.spacing_mm is None else _round_values(grid.spacing_mm),
        "duration_s": volume_series.duration_s,
        "origin_ras": None if grid.ijk_to_ras is None else _round_values(grid.ijk_to_ras[:3, 3]),
    }
    return (
        metadata
        if volume_series.percents is None
        else metadata | {"phases": _round_values(sorted(volume_series.percents))}
    )


def _describe_plus_config(config: PlusConfig) -> Metadata:
    calibrations = {source: matrix for (source, _), matrix in config.transforms.items() if source.endswith("image")}
    crops = {clip.image: [*clip.origin, *clip.size] for clip in config.clips}
    names = [name for name in crops if name in calibrations] or list(calibrations)
    planes = [ImagePlane(calibrations[name], (1, 1)) for name in names]
    views = [
        {"name": name, "crop": crops.get(name), "spacing_mm": _round_values(plane.spacing_mm)}
        for name, plane in zip(names, planes, strict=True)
    ]
    return {"kind": "PLUS configuration", "views": views, **_describe_intersection(planes)}


def _describe_intersection(planes: Sequence[ImagePlane]) -> Metadata:
    return {"crossing_deg": _round_values(compute_crossing_angle_deg(*planes))} if len(planes) == 2 else {}


def _describe_segment(structure: Structure, model: TumorModel | None) -> Metadata:
    return {
        "name": structure.name,
        "label": structure.label,
        "volume_ml": 0.0 if model is None else _round_values(model.volume_ml),
        "centroid_ras": None if model is None else _round_values(model.centroid_ras),
        "phase_percent": None if model is None else model.phase_percent,
    }


def _round_values(numbers: Any) -> Any:
    return (np.round(np.asarray(numbers, float), 6) + 0.0).tolist()
