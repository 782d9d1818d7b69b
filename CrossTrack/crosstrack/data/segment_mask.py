"""The initial mask of a structure, and the per-frame result of a contour tracker."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .affine import transform_points
from .plane import ImagePlane, Window
from .volume import Volume

_SUPERSAMPLED_SIZE_PX = 320


@dataclass(frozen=True, eq=False)
class Segment:
    """A structure to track: a (rows, columns) mask on the frames' grid, and its value in label maps."""

    name: str
    mask: np.ndarray
    label: int = 1

    @classmethod
    def from_volume(cls, name: str, mask: Volume, plane: ImagePlane, label: int = 1) -> "Segment":
        """Resample the 3D `mask` to `plane`. Raises `InputError` if the result is empty."""
        if not mask.voxels.any():
            raise InputError(f"The segment '{name}' is empty.")
        frame_mask = resample_labels_to_plane(mask, plane) != 0
        if not frame_mask.any():
            raise InputError(f"The segment '{name}' does not overlap the frames. Draw it on one of the frames.")
        return cls(name, frame_mask, label)


def resample_labels_to_plane(labels: Volume, plane: ImagePlane) -> np.ndarray:
    """Return the (rows, columns) nearest-neighbor samples of `labels` on `plane`; 0 outside the volume."""
    window = plane.compute_bounding_window(labels.corners_ras)
    ijk = np.floor(transform_points(labels.ras_to_ijk, plane.compute_pixel_centers_ras(window)) + 0.5).astype(int)
    in_bounds = ((ijk >= 0) & (ijk < labels.voxels.shape[::-1])).all(axis=-1)
    pixels = np.zeros(plane.shape, labels.voxels.dtype)
    pixels[window][in_bounds] = labels.voxels[tuple(ijk[in_bounds].T[::-1])]
    return pixels


@dataclass(frozen=True, eq=False)
class SegmentMask:
    """One segment in one frame, stored cropped at one bit per pixel. It may be empty, or have components and holes.

    Attributes
    ----------
    window : (slice, slice)
        Rows and columns of the bounding box in the frame.
    packed : ndarray of uint8
        The mask within `window`, bit-packed along each row.
    contours : tuple of (n, 2) ndarray
        Closed sub-pixel curves, as column and row.
    lost : bool
        True if the segment was not found in the frame. The mask is then empty.
    uncertain : bool
        True if the mask is only a best estimate, which the image supports weakly and a user must review.
    """

    window: Window
    packed: np.ndarray
    contours: tuple[np.ndarray, ...]
    lost: bool
    uncertain: bool = False

    @classmethod
    def from_level_set(cls, level_set: np.ndarray, corner: tuple[int, int] = (0, 0)) -> "SegmentMask":
        """Extract the negative region of `level_set`, whose first pixel is at (row, column) `corner` of the frame."""
        inside = level_set < 0
        if not inside.any():
            return LOST
        rows, columns = compute_mask_window(inside)
        top, left = corner
        window = slice(top + rows.start, top + rows.stop), slice(left + columns.start, left + columns.stop)
        curves = tuple(curve + np.array([left, top], np.float32) for curve in find_zero_contours(level_set))
        return cls(window, np.packbits(inside[rows, columns], axis=1), curves, False)

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> "SegmentMask":
        """Convert a boolean (rows, columns) mask of the whole frame."""
        return cls.from_level_set(np.where(mask, np.float32(-1), np.float32(1)))

    @classmethod
    def from_contours(cls, curves: Sequence[np.ndarray], shape: tuple[int, ...]) -> "SegmentMask":
        """Rasterize closed (n, 2) `curves` in a frame of `shape`. A curve within another is a hole."""
        if not curves:
            return LOST
        points = np.concatenate(curves)
        low = np.maximum(np.floor(points.min(axis=0)) - 1, 0).astype(int)
        size = np.minimum(np.ceil(points.max(axis=0)) + 2, shape[1::-1]).astype(int) - low
        if size.min() < 1:
            return LOST
        level_set = rasterize_contours([curve - low for curve in curves], (size[1], size[0]))
        return cls.from_level_set(level_set, (int(low[1]), int(low[0])))

    @property
    def cropped(self) -> np.ndarray:
        """The mask within `window`."""
        return np.unpackbits(self.packed, axis=1, count=self.window[1].stop - self.window[1].start).view(bool)

    def to_mask(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the boolean mask of a whole frame of `shape`."""
        mask = np.zeros(shape, bool)
        mask[self.window] = self.cropped
        return mask

    @property
    def area_px(self) -> int:
        return int(np.bitwise_count(self.packed).sum())

    @property
    def centroid_px(self) -> np.ndarray:
        """Column and row; NaN if the mask is empty."""
        if self.lost:
            return np.full(2, np.nan)
        return _compute_centroid(self.cropped) + np.array([self.window[1].start, self.window[0].start])


LOST = SegmentMask((slice(0, 0), slice(0, 0)), np.zeros((0, 0), np.uint8), (), True)


def compute_mask_window(mask: np.ndarray) -> Window:
    """Return the row and column slices of the bounding box of a non-empty `mask`."""
    rows, columns = (np.flatnonzero(mask.any(axis=axis)).tolist() for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def _compute_centroid(mask: np.ndarray) -> np.ndarray:
    """Return the (column, row) centroid of a non-empty `mask`."""
    return np.array([counts @ np.arange(len(counts)) / counts.sum() for counts in (mask.sum(0), mask.sum(1))])


def rasterize_contours(curves: Sequence[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Return a level set of `shape` that is negative where closed (n, 2) `curves` cover over half of a pixel."""
    import cv2

    factor = int(np.clip(_SUPERSAMPLED_SIZE_PX // max(shape), 2, 8))
    polygons = [np.rint(((curve + 0.5) * factor - 0.5) * 16).astype(np.int32) for curve in curves]
    supersampled = cv2.fillPoly(np.zeros(np.multiply(shape, factor), np.uint8), polygons, 254, shift=4)
    cv2.polylines(supersampled, polygons, True, 127, shift=4)  # the pixels on a curve are half inside
    return np.float32(127.5) - cv2.resize(supersampled, shape[::-1], interpolation=cv2.INTER_AREA)


def find_zero_contours(level_set: np.ndarray) -> list[np.ndarray]:
    """Return the closed (n, 2) zero contours of `level_set`, as marching squares does but ten times faster.

    On a lattice of twice the resolution, the border of the region passes the midpoint of each pair of pixels that
    the curve separates. OpenCV orders these points, and linear interpolation refines their positions.
    """
    import cv2

    inside = cv2.copyMakeBorder((level_set < 0).view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    magnitude = cv2.copyMakeBorder(np.abs(level_set, dtype=np.float32), 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    lattice = np.zeros((2 * inside.shape[0] - 1, 2 * inside.shape[1] - 1), np.uint8)
    lattice[::2, ::2] = inside
    lattice[::2, 1::2] = inside[:, :-1] | inside[:, 1:]
    lattice[1::2, ::2] = inside[:-1] | inside[1:]
    lattice[1::2, 1::2] = inside[:-1, :-1] + inside[:-1, 1:] + inside[1:, :-1] + inside[1:, 1:] >= 2
    curves = []
    for border in cv2.findContours(lattice, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        midpoints = border[border.sum(axis=2) % 2 == 1]
        first, second = midpoints // 2, (midpoints + 1) // 2
        first_magnitude = magnitude[first[:, 1], first[:, 0]]
        fraction = first_magnitude / (first_magnitude + magnitude[second[:, 1], second[:, 0]])
        curves.append((first - 1 + (second - first) * fraction[:, None]).astype(np.float32))
    return curves
