"""A resampling grid around the target, which makes the cost per frame independent of the frame size."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..data.plane import Window
from ..data.segment_mask import LOST, SegmentMask, compute_mask_window

_WARP_OPTIONS = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}


@dataclass(frozen=True, eq=False)
class PatchGrid:
    """An axis-aligned grid whose pixel (x, y) is at ``origin + spacing * (x, y)``. It may extend beyond the frame.

    Attributes
    ----------
    origin, spacing : (2,) ndarray
        Column and row components, in frame pixels.
    shape : (int, int)
        Rows and columns.
    """

    origin: np.ndarray
    spacing: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def from_frame_shape(cls, shape: tuple[int, ...]) -> "PatchGrid":
        """Return the frame's own pixel grid."""
        return cls(np.zeros(2), np.ones(2), (shape[0], shape[1]))

    @classmethod
    def from_points(cls, points: np.ndarray, spacing: np.ndarray, margin: float) -> "PatchGrid":
        """Return a grid of `spacing` that contains (n, 2) `points` of the frame, with `margin` grid pixels around."""
        first = np.floor(points.min(axis=0) / spacing - margin)
        last = np.ceil(points.max(axis=0) / spacing + margin)
        width, height = (last - first + 1).astype(int).tolist()
        return cls(first * spacing, spacing, (height, width))

    @property
    def grid_to_frame(self) -> np.ndarray:
        """The homogeneous (3, 3) matrix that maps (x, y) on the grid to (column, row) in the frame."""
        return np.array([[self.spacing[0], 0, self.origin[0]], [0, self.spacing[1], self.origin[1]], [0, 0, 1]])

    @property
    def frame_to_grid(self) -> np.ndarray:
        """The inverse of `grid_to_frame`."""
        return PatchGrid(-self.origin / self.spacing, 1 / self.spacing, self.shape).grid_to_frame

    def compute_mask_corners(self, mask: np.ndarray) -> np.ndarray:
        """Return the (2, 2) first and last corner, in frame pixels, of a non-empty `mask` on this grid."""
        rows, columns = compute_mask_window(mask)
        return self.origin + self.spacing * np.array([(columns.start, rows.start), (columns.stop - 1, rows.stop - 1)])

    def enclose_mask(self, mask: np.ndarray, spacing: np.ndarray, margin: float) -> "PatchGrid":
        """Return the grid `from_points` of a non-empty `mask` that is defined on this grid."""
        return PatchGrid.from_points(self.compute_mask_corners(mask), spacing, margin)

    def crop(self, window: Window) -> "PatchGrid":
        """Return the part of the grid that the row and column slices of `window` select."""
        rows, columns = window
        origin = self.origin + self.spacing * (columns.start, rows.start)
        return PatchGrid(origin, self.spacing, (rows.stop - rows.start, columns.stop - columns.start))

    def extract_patch(self, image: np.ndarray) -> np.ndarray:
        """Resample a whole frame to this grid as float32, with anti-aliasing. Non-finite values become 0."""
        padding = np.ceil(2 * self.spacing) + 1
        size = np.array(image.shape[1::-1])
        low = np.clip(np.floor(self.origin - padding), 0, size - 1).astype(int)
        high = np.clip(np.ceil(self.origin + self.spacing * self.shape[::-1] + padding), low + 1, size).astype(int)
        region = image[low[1] : high[1], low[0] : high[0]].astype(np.float32)
        if image.dtype.kind == "f":
            np.nan_to_num(region, copy=False, posinf=0, neginf=0)
        if self.spacing.max() > 1.2:
            sigma_x, sigma_y = 0.4 * np.sqrt(np.maximum(self.spacing**2 - 1, 1e-3))
            region = cv2.GaussianBlur(region, (0, 0), sigma_x, sigmaY=sigma_y, borderType=cv2.BORDER_REPLICATE)
        return self.resample_from(region, PatchGrid(low.astype(float), np.ones(2), region.shape[:2]))

    def resample_from(self, values: np.ndarray, source: "PatchGrid") -> np.ndarray:
        """Resample `values` from the grid `source` to this grid, with a replicated border."""
        translation = (self.origin - source.origin) / source.spacing
        matrix = np.column_stack([np.diag(self.spacing / source.spacing), translation])
        return cv2.warpAffine(values, matrix, self.shape[::-1], **_WARP_OPTIONS)

    def compute_frame_mask(self, frame_shape: tuple[int, ...]) -> np.ndarray:
        """Return the mask of the grid pixels that lie within a frame of `frame_shape`."""
        axes = zip(self.origin, self.spacing, self.shape[::-1], frame_shape[1::-1], strict=True)
        valid_columns, valid_rows = (
            np.abs(origin + spacing * np.arange(count) - (size - 1) / 2) <= size / 2
            for origin, spacing, count, size in axes
        )
        return np.outer(valid_rows, valid_columns)

    def to_segment_mask(self, level_set: np.ndarray, frame_shape: tuple[int, ...]) -> SegmentMask:
        """Convert the negative region of `level_set`, defined on this grid, to frame pixels."""
        if not (level_set < 0).any():
            return LOST
        bounds = self.enclose_mask(level_set < 0, np.ones(2), self.spacing.max() + 1)
        low = np.maximum(bounds.origin, 0).astype(int)
        width, height = (np.minimum(bounds.origin + bounds.shape[::-1], frame_shape[1::-1]) - low).astype(int).tolist()
        if min(width, height) < 1:
            return LOST
        frame_level_set = PatchGrid(low.astype(float), np.ones(2), (height, width)).resample_from(level_set, self)
        return SegmentMask.from_level_set(frame_level_set, (int(low[1]), int(low[0])))


def compute_isotropic_spacing(pixel_spacing: np.ndarray) -> np.ndarray:
    """Return the grid spacing, in frame pixels, of square pixels with the area of a frame pixel."""
    return np.sqrt(pixel_spacing.prod()) / pixel_spacing
