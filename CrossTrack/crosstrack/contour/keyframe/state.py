"""The target in one frame, on a grid that follows its position and size."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ...data.segment_mask import SegmentMask, compute_mask_window
from ...imaging.level_sets import blur_image, compute_signed_distance, get_pixel_grid, transform_pixel_grid
from ..patch_grid import PatchGrid
from .parameters import PARAMETERS


@dataclass(frozen=True, eq=False)
class TargetState:
    """The contour in the whole frame `pixels`, and its correspondence with the keyframe.

    Attributes
    ----------
    level_set : (rows, columns) ndarray
        Signed distance to the contour on `grid`. It has at least one negative value.
    keyframe_points : (rows, columns, 2) ndarray
        Position of each pixel of `grid` on the keyframe's grid.
    """

    pixels: np.ndarray
    grid: PatchGrid
    level_set: np.ndarray
    keyframe_points: np.ndarray

    @classmethod
    def from_mask(cls, pixels: np.ndarray, mask: np.ndarray, isotropic_spacing: np.ndarray) -> "TargetState":
        """Return the keyframe's state. `isotropic_spacing` is the frame's `compute_isotropic_spacing`."""
        mask_grid = PatchGrid.from_frame_shape(mask.shape).enclose_mask(mask, np.ones(2), 4)
        coverage = mask_grid.extract_patch(mask)
        # Smooths the staircase of the mask without changing the sign of any pixel.
        level_set = np.float32(0.5) - (coverage + 2 * blur_image(coverage, 0.7)) / 3
        spacing = compute_grid_spacing(level_set < 0, mask_grid.spacing, isotropic_spacing)
        grid = mask_grid.enclose_mask(level_set < 0, spacing, 1.5 * PARAMETERS.grid_margin)
        level_set = grid.resample_from(level_set, mask_grid)
        level_set = compute_signed_distance(level_set - max(0, level_set.min() + 1e-3))
        return cls(pixels, grid, level_set, get_pixel_grid(grid.shape))

    @cached_property
    def inside(self) -> np.ndarray:
        return self.level_set < 0

    @cached_property
    def center(self) -> np.ndarray:
        """The centroid, in frame pixels."""
        moments = cv2.moments(self.inside.view(np.uint8), binaryImage=True)
        return self.grid.origin + self.grid.spacing * (moments["m10"], moments["m01"]) / moments["m00"]

    @cached_property
    def _keyframe_affine(self) -> np.ndarray:
        """The affine (3, 3) approximation of `keyframe_points` near the target."""
        selection = (self.level_set < 5)[::2, ::2]
        points = get_pixel_grid(self.grid.shape)[::2, ::2][selection].astype(float)
        keyframe_points = self.keyframe_points[::2, ::2][selection]
        transposed = np.linalg.lstsq(np.column_stack([points, np.ones(len(points))]), keyframe_points)[0]
        return np.vstack([transposed.T, (0, 0, 1)])

    def resample_keyframe_points(self, grid: PatchGrid) -> tuple[np.ndarray, np.ndarray]:
        """Return `keyframe_points` on another grid of this frame, and their (2, 2) mean Jacobian on that grid."""
        affine = self._keyframe_affine
        residual = self.keyframe_points - transform_pixel_grid(affine, self.grid.shape)
        affine = affine @ self.grid.frame_to_grid @ grid.grid_to_frame
        return transform_pixel_grid(affine, grid.shape) + grid.resample_from(residual, self.grid), affine[:2, :2]

    def to_segment_mask(self, keyframe_grid: PatchGrid, smoothing_weight: float) -> SegmentMask:
        """Return the mask without detail finer than the deformation, which registration does not show to persist."""
        scale = float(keyframe_grid.spacing[0] / self.grid.spacing[0])
        displacements = scale * self.keyframe_points - get_pixel_grid(self.grid.shape)
        rms_deformation = np.linalg.norm(cv2.meanStdDev(displacements, mask=self.inside.view(np.uint8))[1])
        max_sigma = min(PARAMETERS.max_smoothing, -self.level_set.min() / 3)
        sigma = smoothing_weight * float(min(PARAMETERS.smoothing_per_deformation * rms_deformation, max_sigma))
        level_set = self.level_set
        if sigma > 0.5:
            smoothed = blur_image(level_set, sigma)
            # Adding the smoothed residual compensates the shrinkage of Gaussian smoothing.
            level_set = smoothed + blur_image(level_set - smoothed, sigma)
        return self.grid.to_segment_mask(level_set, self.pixels.shape)


def compute_grid_spacing(inside: np.ndarray, mask_spacing: np.ndarray, aspect: np.ndarray) -> np.ndarray:
    """Return the (2,) spacing, proportional to `aspect`, of the grid for the mask `inside` with `mask_spacing`.

    A larger target has more grid pixels, up to a limit that bounds the cost per frame. The margin and the B-spline
    knots of a small target thus cover relatively more of its surroundings.
    """
    # The second area limits the grid size of a thin or scattered target.
    area = max(np.count_nonzero(inside) / np.pi, inside[compute_mask_window(inside)].size / 16)
    radius_px = max(np.sqrt(area * mask_spacing.prod()), 4.0)
    grid_radius = min(PARAMETERS.grid_radius_factor * np.sqrt(radius_px), PARAMETERS.max_grid_radius)
    return aspect * (radius_px / grid_radius / np.sqrt(aspect.prod()))
