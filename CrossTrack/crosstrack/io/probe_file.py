"""Read the probe file: TOML that supplies or overrides the scale, pose and timing of a recording."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.affine import translation, validate_affine
from ..errors import InputError, error_context
from .frame_source import FrameSource, ImageRegion
from .images.base import ImageGeometry
from .text import read_text

# The allowed array shapes of each numeric key.
_VIEW_KEYS: dict[str, tuple[tuple[int, ...], ...]] = {
    "crop": ((4,),),
    "spacing_mm": ((), (2,)),
    "origin_ras": ((3,),),
    "across": ((3,),),
    "down": ((3,),),
    "image_to_ras": ((4, 4),),
    "image_to_probe": ((4, 4),),
    "frame_rate_hz": ((),),
    "time_offset_s": ((),),
    "first_frame": ((),),
    "every": ((),),
    "face_row": ((),),
    "source_view": ((),),
    "frame_axis": ((),),
}
_NAME_KEYS = ("plus_image", "plus_room")
_POSITIVE_KEYS = ("spacing_mm", "frame_rate_hz", "every", "source_view")
_INTEGER_KEYS = ("crop", "first_frame", "every", "source_view", "frame_axis")
_POSE_KEYS = ("origin_ras", "across", "down")

type ViewSettings = Mapping[str, Any]


@dataclass(frozen=True)
class ProbeFile:
    """The settings of each `[[view]]`. The keys above the first `[[view]]` are `common` to all views."""

    path: Path | None = None
    common: ViewSettings = field(default_factory=dict)
    views: Sequence[ViewSettings] = ()

    def get_file_settings(self, file_index: int, file_count: int) -> Sequence[ViewSettings]:
        """Return the view settings of one of `file_count` files: all views for a single file, otherwise one each."""
        if file_count == 1 or not self.views:
            return self.views
        if len(self.views) != file_count:
            raise InputError(
                f"The probe file has {len(self.views)} [[view]] for {file_count} files; expected one per file.",
                self.path,
            )
        return [self.views[file_index]]


def read_probe_file(path: str | Path | None) -> ProbeFile:
    """Read and validate a probe file, or return empty settings if `path` is None."""
    if path is None:
        return ProbeFile()
    with error_context(path):
        try:
            common = tomllib.loads(read_text(Path(path)))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"The file is not valid TOML: {error}.") from error
        views = common.pop("view", [])
        if not (isinstance(views, list) and all(isinstance(view, dict) for view in views)):
            raise InputError("Each view must start with the line [[view]], in double brackets.")
        return ProbeFile(Path(path), _validate_settings(common), [_validate_settings(common | view) for view in views])


def apply_settings(frame_source: FrameSource, view: ImageRegion, settings: ViewSettings) -> ImageRegion:
    """Return `view` of `frame_source` with the values that `settings` override."""
    if "crop" in settings:
        view = _crop_view(frame_source, view, *settings["crop"].astype(int).tolist())
    if "spacing_mm" in settings:
        view = _rescale_view(view, np.broadcast_to(settings["spacing_mm"], 2))
    if "first_frame" in settings or "every" in settings:
        first_frame, frame_step = int(settings.get("first_frame", 0)), int(settings.get("every", 1))
        if first_frame >= frame_source.frame_count:
            raise InputError(
                f"first_frame is {first_frame}, but {frame_source.path} has {frame_source.frame_count} frames."
            )
        view = replace(view, frames=range(first_frame, frame_source.frame_count, frame_step))
    return replace(
        _apply_pose(view, settings),
        time_offset_s=float(settings.get("time_offset_s", 0)),
        face_row=float(settings["face_row"]) if "face_row" in settings else view.face_row,
    )


def _validate_settings(settings: ViewSettings) -> ViewSettings:
    validated = {}
    for key, value in settings.items():
        if key not in (*_VIEW_KEYS, *_NAME_KEYS):
            raise InputError(f"The key '{key}' is unknown; expected one of: {', '.join((*_VIEW_KEYS, *_NAME_KEYS))}.")
        validated[key] = str(value) if key in _NAME_KEYS else _parse_numbers(key, value)
    return validated


def _parse_numbers(key: str, value: object) -> np.ndarray:
    elements = np.array(None if "[[[" in repr(value) else value, dtype=object)  # NumPy limits the nesting depth
    if elements.shape not in _VIEW_KEYS[key] or not all(type(element) in (int, float) for element in elements.flat):
        expected_forms = (
            f"{' x '.join(map(str, shape))} numbers" if shape else "a number" for shape in _VIEW_KEYS[key]
        )
        raise InputError(f"{key} is {repr(value)[:40]}, but must be {' or '.join(expected_forms)}.")
    numbers = elements.astype(float)
    if not np.isfinite(numbers).all() or (key in _POSITIVE_KEYS and numbers.min() <= 0):
        raise InputError(f"{key} is {value}, but must be finite{' and above 0' if key in _POSITIVE_KEYS else ''}.")
    if key in _INTEGER_KEYS and (numbers.min() < 0 or (numbers % 1).any()):
        raise InputError(f"{key} is {value}; expected non-negative integers.")
    if key == "frame_axis" and numbers > 2:
        raise InputError(f"frame_axis is {value}; expected 0, 1 or 2.")
    return numbers


def _crop_view(
    frame_source: FrameSource, view: ImageRegion, left: int, top: int, width: int, height: int
) -> ImageRegion:
    rows, columns = frame_source.shape
    if not (0 < width <= columns - left and 0 < height <= rows - top):
        raise InputError(f"crop = {[left, top, width, height]} does not fit the frames of {columns} x {rows} pixels.")
    old_rows, old_columns = frame_source.get_window(view)
    shift = [left - old_columns.start, top - old_rows.start, 0]
    return replace(
        view,
        window=(slice(top, top + height), slice(left, left + width)),
        ijk_to_ras=None if view.ijk_to_ras is None else view.ijk_to_ras @ translation(shift),
        face_row=None if view.face_row is None else view.face_row - shift[1],
    )


def _rescale_view(view: ImageRegion, spacing_mm: np.ndarray) -> ImageRegion:
    if view.ijk_to_ras is None or view.spacing_mm is None:
        return replace(view, spacing_mm=spacing_mm)
    scale = np.diag([*(spacing_mm / view.spacing_mm[:2]), 1, 1])
    return replace(view, spacing_mm=spacing_mm, ijk_to_ras=view.ijk_to_ras @ scale)


def _apply_pose(view: ImageRegion, settings: ViewSettings) -> ImageRegion:
    axis_keys = [key for key in _POSE_KEYS if key in settings]
    pose_keys = axis_keys[:1] + [key for key in ("image_to_ras", "image_to_probe") if key in settings]
    if not pose_keys:
        return view
    if len(pose_keys) > 1:
        raise InputError(f"{' and '.join(pose_keys)} each specify the pose; keep one.")
    if pose_keys == ["image_to_probe"] and view.probe_to_ras is None:
        raise InputError("image_to_probe needs a recording with the probe's poses, and this one has none.")
    if pose_keys != ["image_to_probe"] and view.probe_to_ras is not None:
        raise InputError("The probe is tracked, and a fixed pose would hide its motion. Specify image_to_probe.")
    matrix = _build_pose_from_axes(view, settings) if axis_keys else settings[pose_keys[0]]
    geometry = ImageGeometry.from_steps((), matrix[:3, 3], matrix[:3, :2].T)
    assert geometry.ijk_to_ras is not None
    validate_affine(np.vstack([geometry.ijk_to_ras[:3], matrix[3]]), pose_keys[0])
    pose = geometry.ijk_to_ras if view.probe_to_ras is None else view.probe_to_ras @ geometry.ijk_to_ras
    return replace(view, spacing_mm=geometry.spacing_mm, ijk_to_ras=pose)


def _build_pose_from_axes(view: ImageRegion, settings: ViewSettings) -> np.ndarray:
    if missing := [key for key in _POSE_KEYS if key not in settings]:
        raise InputError(f"A pose needs origin_ras, across and down; {missing[0]} is missing.")
    if view.spacing_mm is None:
        raise InputError("The recording specifies no scale, so spacing_mm is needed too.")
    axes = np.array([settings["across"], settings["down"]])
    lengths = np.linalg.norm(axes, axis=1)
    if abs(axes[0] @ axes[1]) >= 0.02 * lengths.prod():
        raise InputError(f"across and down are {axes.tolist()}; expected two directions at right angles.")
    matrix = translation(settings["origin_ras"])
    matrix[:3, :2] = axes.T * view.spacing_mm[:2] / lengths
    return matrix
