"""Apply a probe file to streamed frames as to recorded ones, for example to crop two views from one frame."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data import Frame, ImagePlane
from ..errors import InputError
from .frame_source import FrameSource, ImageRegion
from .probe_file import ViewSettings, read_probe_file
from .recordings import build_recordings

_FILE_TIMING_KEYS = ("frame_rate_hz", "first_frame")
_POSE_KEYS = ("origin_ras", "image_to_ras")
_PIXEL_GRID_KEYS = ("crop", "spacing_mm", "image_to_probe")


class StreamSplitter:
    """Converts the frames of each device to the frames of its planes.

    Parameters
    ----------
    devices : sequence of str
        The device names.
    probe : path, optional
        A probe file.
    sound_speed : float, optional
        The medium's speed of sound, in m/s.
    """

    def __init__(self, devices: Sequence[str], probe: str | Path | None, sound_speed: float | None) -> None:
        self.devices = devices
        self._sound_speed = sound_speed
        self._probe = read_probe_file(probe)
        self._device_views = [
            self._probe.get_file_settings(index, len(devices)) or [self._probe.common] for index in range(len(devices))
        ]
        self.plane_count = sum(map(len, self._device_views))
        self._first_planes: dict[int, ImagePlane] = {}
        if any(view.get("every", 1) != 1 for views in self._device_views for view in views):
            raise InputError(
                "The key 'every' specifies interleaved views, which cannot be distinguished in a stream. "
                "Send each view as a device of its own.",
                probe,
            )

    def get_plane_indices(self, device_index: int) -> range:
        """Return the indices of the planes in a device's frames. Only a single device can have several."""
        return range(device_index, device_index + len(self._device_views[device_index]))

    def split_frame(self, device_index: int, frame: Frame, is_whole_image: bool = True) -> list[Frame]:
        """Return a frame for each of `get_plane_indices`. `is_whole_image` is False for a sub-volume."""
        views = self._device_views[device_index]
        if not any(views) and self._sound_speed is None:
            return [frame]
        if not is_whole_image and (self._sound_speed is not None or _has_key(views, *_POSE_KEYS, *_PIXEL_GRID_KEYS)):
            raise InputError(
                "The image is a sub-volume, but the probe file's geometry and the sound speed refer to whole images."
            )
        self._validate_plane(self._first_planes.setdefault(device_index, frame.plane), frame.plane, views)

        views = [{key: value for key, value in view.items() if key not in _FILE_TIMING_KEYS} for view in views]
        region = _get_declared_region(frame.plane, views)
        path = Path(self.devices[device_index])
        times_s = np.array([frame.time_s])
        source = FrameSource(path, "stream", 1, frame.plane.shape, lambda: [frame.pixels], [region], times_s)
        recordings = build_recordings(source, self._probe, views, self._sound_speed)
        for recording in recordings:
            recording.require_geometry()
        return [view_frame for recording in recordings for view_frame in recording]

    def _validate_plane(self, first_plane: ImagePlane, plane: ImagePlane, views: Sequence[ViewSettings]) -> None:
        """Values that were measured for one image geometry would be silently wrong for another."""
        if _has_key(views, *_PIXEL_GRID_KEYS) and plane.shape != first_plane.shape:
            raise InputError(
                f"The image shape changed from {first_plane.shape} to {plane.shape}, "
                f"so {self._probe.path} no longer applies."
            )
        if _has_key(views, *_POSE_KEYS) and not plane.coincides_with(first_plane):
            raise InputError(f"The image's size or pose changed, so the fixed pose in {self._probe.path} is invalid.")


def _get_declared_region(plane: ImagePlane, views: Sequence[ViewSettings]) -> ImageRegion:
    """An uncalibrated stream declares 1 mm pixels; its matrix is then at most the probe's pose."""
    is_uncalibrated = np.allclose(plane.spacing_mm, 1, atol=1e-3)
    if _has_key(views, "image_to_probe"):
        if not is_uncalibrated:
            raise InputError("The image is already calibrated, so image_to_probe would be applied twice.")
        return ImageRegion(probe_to_ras=plane.ijk_to_ras[np.newaxis])
    return ImageRegion() if is_uncalibrated else ImageRegion(spacing_mm=plane.spacing_mm, ijk_to_ras=plane.ijk_to_ras)


def _has_key(views: Sequence[ViewSettings], *keys: str) -> bool:
    return any(key in view for view in views for key in keys)
