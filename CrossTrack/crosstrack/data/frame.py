"""One image, and the images that belong to one time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import InputError
from .plane import ImagePlane

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Frame:
    """An image with its own time and pose.

    Parameters
    ----------
    pixels : (rows, columns) or (rows, columns, 3) ndarray
        Grayscale or RGB.
    valid : bool
        False where the source flags the image or its pose: then neither may be used.
    """

    pixels: np.ndarray
    time_s: float
    plane: ImagePlane
    valid: bool = True

    def __post_init__(self) -> None:
        if self.pixels.shape not in (self.plane.shape, (*self.plane.shape, 3)):
            raise InputError(f"Pixels of shape {self.pixels.shape} do not fit an image of {self.plane.shape}.")
        if not np.isfinite(self.time_s):
            raise InputError(f"A frame's time must be a number, not {self.time_s}.")

    @cached_property
    def grayscale(self) -> np.ndarray:
        """(rows, columns), in the pixels' own range."""
        return to_grayscale(self.pixels)


def to_grayscale(pixels: np.ndarray) -> np.ndarray:
    """Return the luminance of an RGB image, or a grayscale image unchanged."""
    return pixels @ _LUMA if pixels.ndim == 3 else pixels


@dataclass(frozen=True, eq=False)
class FramePair:
    """The frames of one time: one per plane, or None for a plane that sent none."""

    frames: tuple[Frame | None, ...]

    @property
    def time_s(self) -> float:
        """The newest frame's time, which is the time that an estimate is for."""
        return max(frame.time_s for frame in self.frames if frame is not None)

    def get_valid_frames(self) -> list[tuple[int, Frame]]:
        """Return the valid frames, each with its plane's index."""
        return [(index, frame) for index, frame in enumerate(self.frames) if frame is not None and frame.valid]
