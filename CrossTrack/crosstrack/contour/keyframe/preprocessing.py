"""Extraction of single-channel, intensity-normalized patches around the target."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...data.frame import to_grayscale
from ...imaging.level_sets import compute_local_mean
from ..patch_grid import PatchGrid


@dataclass(frozen=True, eq=False)
class IntensityNormalizer:
    """Maps pixels to one channel in which the initial target and its surroundings span about 0 to 1.

    Attributes
    ----------
    channel_weights : (3,) ndarray or None
        For RGB frames: the luminance weights plus the hue direction that separates target and surroundings.
    is_zero_invalid : bool
        Whether zero-valued pixels are outside the field of view. False if most of the target or of its rim is zero.
    """

    channel_weights: np.ndarray | None
    offset: np.float32
    span: np.float32
    is_zero_invalid: bool

    @classmethod
    def from_patch(cls, patch: np.ndarray, level_set: np.ndarray, margin_px: float) -> "IntensityNormalizer":
        """Fit to the pixels of `patch` at which `level_set` is less than `margin_px`."""
        region = level_set < margin_px
        inside = level_set < 0
        rim = region & (level_set > 0)
        is_zero = to_grayscale(patch) == 0
        is_zero_invalid = all(2 * is_zero[side].sum() <= side.sum() for side in (inside, rim))
        weights = None
        if patch.ndim == 3:
            weights = to_grayscale(np.eye(3, dtype=np.float32)[None])[0]
            if rim.any():
                contrast = patch[inside].mean(axis=0) - patch[rim].mean(axis=0)
                hue = contrast - contrast.mean()
                weights = weights + np.copysign(0.7, contrast @ weights) * hue / (np.linalg.norm(contrast) + 1e-6)
            patch = patch @ weights
        low, high = np.percentile(patch[region], [0.5, 99.5]).astype(np.float32)
        return cls(weights, low, high - low or np.float32(1), is_zero_invalid)

    def normalize_patch(self, patch: np.ndarray) -> np.ndarray:
        """Return the (rows, columns) normalized intensity of a grayscale or RGB `patch`."""
        intensity = patch if self.channel_weights is None else patch @ self.channel_weights
        return (intensity - self.offset) / self.span

    def extract_image(self, grid: PatchGrid, pixels: np.ndarray) -> np.ndarray:
        """Return the normalized intensity of the whole frame `pixels` on `grid`."""
        return self.normalize_patch(grid.extract_patch(pixels))

    def extract_masked_image(
        self, grid: PatchGrid, pixels: np.ndarray, other_pixels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `extract_image`, and a mask of the pixels that show the anatomy.

        The mask excludes the outside of the frame and of an ultrasound sector, and shadows, whose static edges would
        bias the registration. Unlike the sector, a black image region moves between `pixels` and `other_pixels`.
        """
        patch = grid.extract_patch(pixels)
        valid_mask = grid.compute_frame_mask(pixels.shape)
        gray = to_grayscale(patch)
        image = self.normalize_patch(patch)
        is_shadowed = _find_shadowed_columns(gray) | _find_shadowed_columns(gray.T)[:, None]
        if is_shadowed.any():
            image[is_shadowed] = np.median(image)
            valid_mask &= ~is_shadowed
        is_zero = gray == 0
        if self.is_zero_invalid and is_zero.any():
            has_changed = is_zero != (to_grayscale(grid.extract_patch(other_pixels)) == 0)
            valid_mask &= ~is_zero | (compute_local_mean(has_changed.astype(np.float32), 3) >= 0.01)
        return image, valid_mask


def _find_shadowed_columns(image: np.ndarray) -> np.ndarray:
    """Return the (columns,) mask of narrow dark bands that cross `image`, such as a rib shadow or saturation band."""
    strips = cv2.resize(image, (image.shape[1], 8), interpolation=cv2.INTER_AREA)
    closed = cv2.morphologyEx(strips, cv2.MORPH_CLOSE, np.ones((1, 25), np.uint8))
    # A dark region, such as the lung, is not a shadow, whatever its noise.
    return ((strips >= 0) & (strips < 0.6 * closed) & (closed > 0.6 * strips.mean())).all(axis=0)
