"""Read PLUS recordings (.igs.mha, .igs.nrrd): timestamped frames, each with a graph of transforms."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.plane import Window
from ...data.recording import MetadataKind
from ...errors import InputError, error_context
from ...imaging.intensity import drop_alpha_channel
from ..frame_source import FrameSource, ImageRegion
from ..images.base import ImageFile
from .config import ClipRectangle, PlusConfig, fill_normal_axis, read_plus_config

_REFERENCE_FRAMES = ("ras", "room", "reference", "world", "tracker")
_MIN_INTERLEAVE_ANGLE_DEG = 10.0
"""A pose that repeatedly alternates by more than this angle belongs to two interleaved planes."""
_CALIBRATION_HINT = "Specify the calibration in a PLUS configuration, or as image_to_probe in a probe file."

type FrameFields = Mapping[str, Mapping[int, str]]
"""The values of each per-frame field, by frame index."""
type TransformEdge = tuple[np.ndarray, np.ndarray]
"""A transform, fixed (4, 4) or for each frame (n, 4, 4), and its (n,) validity mask."""


def open_plus_sequence(
    file: ImageFile, config_path: str | Path | None, settings: Sequence[Mapping[str, Any]]
) -> FrameSource:
    """Open a PLUS recording.

    Parameters
    ----------
    file : ImageFile
    config_path : path or None
        The device set configuration, with fixed transforms and clip rectangles.
    settings : sequence of mapping
        The probe file's settings for each view, of which `plus_image` and `plus_room` are used.
    """
    config = read_plus_config(config_path)
    with error_context(file.path, ValueError):
        fields, (columns, rows, slices) = _collect_frame_fields(file), file.geometry.size
        if slices > 1:
            raise InputError(f"Recordings of 3D volumes ({slices} slices each) are not supported; expected 2D frames.")
        flip_axes = _get_flip_axes(_get_orientation(file) if rows else "MF")
        graph = _TransformGraph(len(file), fields, config)
        image_valid = _get_status_mask(fields, "ImageStatus", len(file)) & _get_status_mask(fields, "Status", len(file))
        view_windows = _find_view_windows(
            graph, config, (rows, columns), [view_settings.get("plus_image") for view_settings in settings]
        )
        reference_frame = graph.select_reference_frame([view_windows[0][0], "probe"], settings[0].get("plus_room"))
        views = [_build_view(graph, image, window, reference_frame, image_valid) for image, window in view_windows]
        views = _split_interleaved_planes(views[0]) if len(views) == 1 else views

        def read_frames() -> Iterator[np.ndarray]:
            return (np.ascontiguousarray(np.flip(drop_alpha_channel(item[0]), flip_axes)) for item in file)

        is_tracked = views[0].probe_to_ras is not None
        hints: dict[MetadataKind, str] = (
            {"scale": _CALIBRATION_HINT, "pose": _CALIBRATION_HINT} if is_tracked else {"scale": _CALIBRATION_HINT}
        )
        times_s = _parse_timestamps(fields, len(file))
        shape = rows, columns
        return FrameSource(
            file.path,
            "PLUS",
            len(file),
            shape,
            read_frames,
            views,
            times_s,
            hints=hints,
            reference_frame=reference_frame,
        )


class _TransformGraph:
    """Coordinate frames, connected by the fixed transforms of the configuration and the recorded ones."""

    def __init__(self, frame_count: int, fields: FrameFields, config: PlusConfig) -> None:
        self._frame_count = frame_count
        self._edges = {
            frame_pair: (matrix, np.ones(frame_count, bool)) for frame_pair, matrix in config.transforms.items()
        }
        for name in fields:
            if frame_pair := re.fullmatch(r"(.+?)To([A-Z].*)Transform", name):
                self._edges[frame_pair[1].lower(), frame_pair[2].lower()] = _parse_recorded_transform(
                    fields, name, frame_count
                )
        self.names = {name for frame_pair in self._edges for name in frame_pair}

    def find_transform(self, source: str, target: str | None) -> TransformEdge | None:
        """Return the transform along the shortest path, valid where all its edges are; None if there is no path."""
        routes: dict[str, list[tuple[str, str]]] = {source: []}
        for name in (queue := [source]):
            for neighbor in sorted(
                {end for frame_pair in self._edges if name in frame_pair for end in frame_pair} - routes.keys()
            ):
                routes[neighbor] = [*routes[name], (name, neighbor)]
                queue.append(neighbor)
        if target is None or not routes.get(target):
            return None
        matrix, valid = np.eye(4), np.ones(self._frame_count, bool)
        for frame_pair in routes[target]:
            edge_matrix, edge_valid = self._edges.get(frame_pair) or self._edges[frame_pair[1], frame_pair[0]]
            matrix, valid = (
                (edge_matrix if frame_pair in self._edges else np.linalg.inv(edge_matrix)) @ matrix,
                valid & edge_valid,
            )
        return matrix, valid

    def select_reference_frame(self, sources: Sequence[str], requested_name: str | None) -> str | None:
        """Return the requested coordinate frame, or else the first conventional one that a source is connected to."""
        if requested_name is None:
            connected = (name for source in sources for name in _REFERENCE_FRAMES if self.find_transform(source, name))
            return next(connected, None)
        if requested_name.lower() not in self.names:
            raise InputError(
                f"There is no coordinate frame '{requested_name}'; expected one of: {', '.join(sorted(self.names))}."
            )
        return requested_name.lower()


def _build_view(
    graph: _TransformGraph, image: str, window: Window | None, reference_frame: str | None, image_valid: np.ndarray
) -> ImageRegion:
    probe_transform = graph.find_transform("probe", reference_frame)
    image_transform = graph.find_transform(image, reference_frame)
    calibration = image_transform or graph.find_transform(image, "probe")
    spacing_mm = None
    if calibration is not None:
        first_matrix = calibration[0].reshape(-1, 4, 4)[calibration[1].argmax() if calibration[0].ndim == 3 else 0]
        spacing_mm = np.linalg.norm(first_matrix[:3, :2], axis=0)
    pose_source = image_transform or probe_transform
    valid = image_valid if pose_source is None else image_valid & pose_source[1]
    return ImageRegion(
        window,
        spacing_mm,
        image_transform[0] if image_transform else None,
        probe_transform[0] if probe_transform else None,
        valid,
    )


def _split_interleaved_planes(view: ImageRegion) -> list[ImageRegion]:
    """Split a view whose pose alternates between two planes. Classifying by pose tolerates dropped frames."""
    if view.ijk_to_ras is None or view.ijk_to_ras.ndim == 2 or view.valid is None or view.valid.sum() < 4:
        return [view]
    pose_source = np.flatnonzero(view.valid)
    normals = np.cross(view.ijk_to_ras[pose_source, :3, 0], view.ijk_to_ras[pose_source, :3, 1])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    alternates, deviates = (
        np.abs((normals[n:] * normals[:-n]).sum(axis=1)) < np.cos(np.radians(_MIN_INTERLEAVE_ANGLE_DEG)) for n in (1, 2)
    )
    if alternates.mean() < 0.5 or deviates.mean() > 0.5:
        return [view]
    # A frame without a pose continues the alternation from the last valid frame.
    frame_indices = np.arange(len(view.valid))
    plane_indices = np.zeros(len(frame_indices), int)
    plane_indices[pose_source] = np.cumsum([pose_source[0], *alternates])
    plane_indices = (frame_indices + (plane_indices - frame_indices)[_find_last_valid_indices(view.valid)]) % 2
    views = []
    for in_plane in (plane_indices == 0, plane_indices == 1):
        poses = view.ijk_to_ras[_find_last_valid_indices(in_plane & view.valid)]
        spacing_mm = np.linalg.norm(poses[0, :3, :2], axis=0)
        views.append(replace(view, frames=frame_indices[in_plane].tolist(), ijk_to_ras=poses, spacing_mm=spacing_mm))
    return views


def _find_last_valid_indices(valid: np.ndarray) -> np.ndarray:
    """Return the index of the latest valid frame at each frame, or of the first valid one before there is any."""
    return np.maximum.accumulate(np.where(valid, np.arange(len(valid)), valid.argmax()))


def _find_view_windows(
    graph: _TransformGraph, config: PlusConfig, shape: tuple[int, int], requested_name: Sequence[str | None]
) -> list[tuple[str, Window | None]]:
    """Return the coordinate frame of each view, and its window in the stored image unless that is already cropped."""
    clips = {clip.image: clip for clip in config.clips}
    windows = {
        image: None if clip.size == shape[::-1] else _compute_clip_window(clip, shape) for image, clip in clips.items()
    }
    if any(requested_name):
        if unknown := [name for name in requested_name if (name or "").lower() not in graph.names]:
            raise InputError(
                f"There is no coordinate frame '{unknown[0]}'; expected one of: {', '.join(sorted(graph.names))}."
            )
        return [(name.lower(), windows.get(name.lower())) for name in requested_name if name]
    if "croppedimage" in graph.names:
        return [("croppedimage", None)]
    if len(clips) == 1:
        return [(image, window) if image in graph.names else ("image", None) for image, window in windows.items()]
    if clips and all(windows.values()):
        return list(windows.items())
    images = sorted(clips or (name for name in graph.names if name.endswith("image")))
    if len(images) > 1 and (clips or "image" not in images):
        raise InputError(
            f"The recording holds one of the views {', '.join(images)}. Specify plus_image in a probe file.",
            option="probe",
        )
    return [(images[0] if len(images) == 1 else "image", None)]


def _compute_clip_window(clip: ClipRectangle, shape: tuple[int, int]) -> Window:
    """Return the window in MF orientation. PLUS clips before it flips, so a flip mirrors the rectangle."""
    spans = []
    for axis, (start, length) in enumerate(zip(clip.origin[::-1], clip.size[::-1], strict=True)):
        if not 0 <= start <= shape[axis] - length:
            raise InputError(
                f"The frames of {shape[1]} x {shape[0]} pixels do not hold the configuration's clip rectangle "
                f"of {clip.size} at {clip.origin}. Use the configuration of the recording.",
                option="plus_config",
            )
        start = shape[axis] - start - length if axis in _get_flip_axes(clip.orientation) else start
        spans.append(slice(start, start + length))
    return spans[0], spans[1]


def _get_orientation(file: ImageFile) -> str:
    """MetaImage and NRRD spell the key differently."""
    codes = (text for key, text in file.header.items() if key.replace(" ", "").lower() == "ultrasoundimageorientation")
    return str(next(codes, "MF"))


def _get_flip_axes(orientation: str) -> tuple[int, ...]:
    """Return the array axes to flip to reach MF (marked side, far), the orientation of calibrations."""
    if not re.fullmatch(r"[MU][FN][AD]?", orientation := orientation.upper()):
        raise InputError(f"UltrasoundImageOrientation is '{orientation}'; expected MF, MN, UF or UN.")
    return tuple(axis for axis, letter in enumerate("NU") if letter in orientation)


def _collect_frame_fields(file: ImageFile) -> FrameFields:
    fields: dict[str, dict[int, str]] = defaultdict(dict)
    for key, text in file.header.items():
        if key.startswith("Seq_Frame"):
            frame_index, _, name = key.removeprefix("Seq_Frame").partition("_")
            if int(frame_index) < len(file):
                fields[name][int(frame_index)] = text
    return dict(fields)


def _get_status_mask(fields: FrameFields, status: str, frame_count: int) -> np.ndarray:
    """Return which frames have the status OK. Older versions write no status, which means OK."""
    is_ok = np.ones(frame_count, bool)
    is_ok[[frame_index for frame_index, text in fields.get(status, {}).items() if text.upper() != "OK"]] = False
    return is_ok


def _parse_recorded_transform(fields: FrameFields, name: str, frame_count: int) -> TransformEdge:
    """Parse a per-frame transform. Invalid frames hold arbitrary values, and get the latest valid matrix."""
    matrices = np.full((frame_count, 16), np.nan)
    for frame_index, text in fields[name].items():
        if len(tokens := text.split()) == 16 and "#" not in text:  # Windows writes NaN as -1.#IND
            matrices[frame_index] = tokens
    matrices[~np.isfinite(matrices).all(axis=1)] = 0
    matrices = fill_normal_axis(matrices.reshape(frame_count, 4, 4))
    valid = _get_status_mask(fields, name + "Status", frame_count) & (np.abs(np.linalg.det(matrices)) > 1e-12)
    if not valid.any():
        return np.tile(np.eye(4), (frame_count, 1, 1)), valid
    return matrices[_find_last_valid_indices(valid)], valid


def _parse_timestamps(fields: FrameFields, frame_count: int) -> np.ndarray | None:
    """Return (n,) seconds, NaN where a timestamp is missing or not a number."""
    timestamps = fields.get("Timestamp") or fields.get("UnfilteredTimestamp")
    if timestamps is None:
        return None
    times_s = np.full(frame_count, np.nan)
    for frame_index, text in timestamps.items():
        with suppress(ValueError):
            times_s[frame_index] = float(text)
    return times_s
