"""The geometry of an image in world coordinates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .affine import transform_points, translation, validate_affine

type Window = tuple[slice, slice]
"""Rows and columns of an image, with explicit bounds."""


@dataclass(frozen=True, eq=False)
class ImagePlane:
    """A grid of pixels in world RAS.

    Parameters
    ----------
    ijk_to_ras : (4, 4) ndarray
        Maps (column, row, 0) to mm; integers are pixel centers. The third axis is not used.
    shape : (rows, columns)
    """

    ijk_to_ras: np.ndarray
    shape: tuple[int, int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "ijk_to_ras", validate_affine(self.ijk_to_ras, "The image geometry"))
        if len(self.shape) != 2 or min(self.shape) < 1:
            raise InputError(f"An image needs at least one row and one column, not {self.shape}.")

    @classmethod
    def from_steps(
        cls, origin_ras: ArrayLike, column_step: ArrayLike, row_step: ArrayLike, shape: tuple[int, int]
    ) -> "ImagePlane":
        """Build a plane from its first pixel's center and the mm from one column, and one row, to the next."""
        affine = translation(origin_ras)
        affine[:3, 0], affine[:3, 1] = column_step, row_step
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1.0)
        return cls(affine, shape)

    @property
    def origin_ras(self) -> np.ndarray:
        return self.ijk_to_ras[:3, 3]

    @cached_property
    def pixel_axes_ras(self) -> np.ndarray:
        """(2, 3): the mm from one column to the next, and from one row to the next."""
        return self.ijk_to_ras[:3, :2].T.copy()

    @cached_property
    def spacing_mm(self) -> np.ndarray:
        """Between columns, and between rows."""
        return np.linalg.norm(self.pixel_axes_ras, axis=1)

    @cached_property
    def pixel_area_mm2(self) -> float:
        return float(np.linalg.norm(np.cross(*self.pixel_axes_ras)))

    @cached_property
    def normal(self) -> np.ndarray:
        return np.cross(*self.pixel_axes_ras) / self.pixel_area_mm2

    @cached_property
    def ras_to_pixel(self) -> np.ndarray:
        """(4, 4): maps a point to its column, its row and its signed distance from the plane in mm."""
        affine = self.ijk_to_ras.copy()
        affine[:3, 2] = self.normal
        return np.linalg.inv(affine)

    def to_ras(self, column_row: ArrayLike) -> np.ndarray:
        """Return the points (..., 3) at pixel coordinates (..., 2)."""
        return np.asarray(column_row, dtype=float) @ self.pixel_axes_ras + self.origin_ras

    def to_pixel(self, points_ras: ArrayLike) -> np.ndarray:
        """Return column, row and signed distance from the plane in mm (..., 3) of points (..., 3)."""
        return transform_points(self.ras_to_pixel, points_ras)

    def compute_pixel_centers_ras(self, window: Window | None = None) -> np.ndarray:
        """Return (rows, columns, 3) points, of the whole image or of a window."""
        rows, columns = window or (slice(0, self.shape[0]), slice(0, self.shape[1]))
        row_offsets = np.arange(rows.start, rows.stop)[:, None, None] * self.pixel_axes_ras[1]
        return row_offsets + (
            np.arange(columns.start, columns.stop)[:, None] * self.pixel_axes_ras[0] + self.origin_ras
        )

    def compute_bounding_window(self, points_ras: ArrayLike) -> Window:
        """Return the part of the image that holds the projections of points (n, 3). It may be empty."""
        pixels = self.to_pixel(points_ras)[:, 1::-1]
        first = np.clip(np.floor(pixels.min(axis=0)), 0, self.shape).astype(int).tolist()
        stop = np.clip(np.ceil(pixels.max(axis=0)) + 1, 0, self.shape).astype(int).tolist()
        return slice(first[0], stop[0]), slice(first[1], stop[1])

    def distance_mm(self, point_ras: ArrayLike) -> float:
        """Return how far a point is from the nearest pixel."""
        nearest = np.clip(self.to_pixel(point_ras)[:2], 0, np.array(self.shape[::-1]) - 1)
        return float(np.linalg.norm(self.to_ras(nearest) - point_ras))

    def crop(self, window: Window) -> "ImagePlane":
        rows, columns = window
        affine = self.ijk_to_ras @ translation([columns.start, rows.start, 0])
        return ImagePlane(affine, (rows.stop - rows.start, columns.stop - columns.start))

    def transform(self, affine: np.ndarray) -> "ImagePlane":
        return ImagePlane(affine @ self.ijk_to_ras, self.shape)

    def coincides_with(self, other: "ImagePlane") -> bool:
        """Whether the two have the same pixels at the same positions."""
        if self is other:
            return True
        return self.shape == other.shape and bool(np.abs(self.ijk_to_ras - other.ijk_to_ras)[:, [0, 1, 3]].max() < 1e-5)


def compute_crossing_angle_deg(first: ImagePlane, second: ImagePlane) -> float:
    """Return the angle between two planes: 0 when parallel, 90 at most."""
    return float(np.degrees(np.arccos(min(abs(first.normal @ second.normal), 1.0))))
