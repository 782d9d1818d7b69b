"""Correction of the contour by the local contrast between the target and its surroundings.

Registration cannot follow a boundary that moves relative to the texture, as in through-plane motion. This model
measures in the keyframe how well an intensity threshold reproduces each part of the drawn contour, and moves only
those parts toward that threshold.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ...imaging.level_sets import (
    blur_image,
    compute_band_weight,
    compute_weighted_local_mean,
    compute_weighted_mean,
    sample_image,
)
from .parameters import PARAMETERS
from .registration import Registration

_BAND_WIDTH = 2.0
_REGION_WIDTH = 8.0
_MIN_SPLIT_Z_SCORE = 5.0


@dataclass(frozen=True, eq=False)
class ContrastModel:
    """The target's contrast in the keyframe, after a Gaussian filter of `sigma`.

    Attributes
    ----------
    maps : (rows, columns, 3) ndarray
        On the keyframe's grid: the inverse of the local contrast, the fraction of the contrast at which the contour
        lies, and the local reliability of that threshold, from 0 to 1.
    error_rate : float
        Fraction of the pixels near the contour that the threshold misclassifies.
    core_contrast : float
        Contrast of the target's core relative to the local contrast.
    noise_sd : float
        RMS deviation from a two-level image, relative to the local contrast.
    growth_weight : float
        Factor on outward steps. It is small if the contour could grow into a similar structure nearby.
    """

    sigma: float
    maps: np.ndarray
    error_rate: float
    core_contrast: float
    noise_sd: float
    growth_weight: float

    @classmethod
    def from_keyframe(cls, image: np.ndarray, level_set: np.ndarray, valid_mask: np.ndarray) -> "ContrastModel":
        """Return the model of the scale that best reproduces the contour `level_set` in `image`."""
        models = [cls._fit_at_scale(image, level_set, valid_mask, sigma) for sigma in PARAMETERS.contrast_sigmas]
        return min(models, key=lambda model: model.error_rate)

    @classmethod
    def _fit_at_scale(
        cls, image: np.ndarray, level_set: np.ndarray, valid_mask: np.ndarray, sigma: float
    ) -> "ContrastModel":
        inside = level_set < 0
        difference = _subtract_surroundings(blur_image(image, sigma), level_set, valid_mask)
        weight = _compute_region_weight(np.abs(level_set), valid_mask)
        contrast = _compute_local_mean(difference, (weight + 1e-3) * inside)
        variance = _compute_local_mean((difference - contrast * inside) ** 2, weight)
        inverse_contrast = contrast / (contrast**2 + 1e-4)
        fraction = difference * inverse_contrast
        threshold = _compute_local_mean(fraction, compute_band_weight(level_set, 1) * valid_mask)
        # A contour that is drawn with a margin, or around trabeculae, has a smaller intensity step than an ideal edge.
        edge_step, ideal_step = (
            np.subtract(*_compute_side_means(values, level_set, _BAND_WIDTH, 5))
            for values in (fraction, blur_image(inside.astype(np.float32), np.hypot(sigma, 1)))
        )
        edge_weight = np.clip((edge_step / np.maximum(ideal_step, 0.1) - 0.3) / 0.5, 0, 1)
        reliability = edge_weight * contrast**2 / (contrast**2 + 2 * np.abs(variance) + 1e-6)
        band = (np.abs(level_set) < min(6, 1 - level_set.min())) & valid_mask
        errors = (fraction > np.clip(threshold, 0.25, 0.75)) != inside
        core_contrast = compute_weighted_mean(fraction, reliability * _select_core(level_set, valid_mask))
        noise_sd = max(compute_weighted_mean((fraction - inside) ** 2, weight) ** 0.5, 0.02)
        distractor_rate = compute_weighted_mean(fraction > 0.7, weight * ~inside)
        growth_weight = max(PARAMETERS.distractor_ramp.compute_weight(distractor_rate), 0.2)
        maps = cv2.merge([inverse_contrast, threshold, reliability])
        return cls(
            sigma,
            maps,
            compute_weighted_mean(errors, band.astype(np.float32)),
            max(core_contrast, 0.1),
            noise_sd,
            growth_weight,
        )

    @property
    def weight(self) -> float:
        """From 0 if the model does not reproduce the keyframe's contour, to 1."""
        return PARAMETERS.contrast_error_ramp.compute_weight(self.error_rate)

    def refine_level_set(
        self, level_set: np.ndarray, registration: Registration, weight: float
    ) -> tuple[np.ndarray, float]:
        """Move the contour `level_set` in the registered frame, by a step that is proportional to `weight`.

        Returns
        -------
        level_set : (rows, columns) ndarray
        gain : float
            The contrast within the given contour, as a fraction of the keyframe's.
        """
        valid_mask = registration.valid_mask
        inverse_contrast, threshold, reliability = cv2.split(sample_image(self.maps, registration.keyframe_points))
        image = blur_image(registration.image, self.sigma)
        wide_weight = PARAMETERS.decorrelation_ramp.compute_weight(registration.previous_ncc)
        gains = []
        if wide_weight > 0:
            # Registration of decorrelated texture adds random detail to the contour.
            level_set = blur_image(level_set, 2 * self.sigma * weight * wide_weight + 1e-3)
        for band_width, band_weight in ((2 * _BAND_WIDTH, wide_weight), (_BAND_WIDTH, 1.0)):
            if band_weight == 0:
                continue
            fraction = _subtract_surroundings(image, level_set, valid_mask) * inverse_contrast
            core_weight = reliability * _select_core(level_set, valid_mask)
            gains.append(compute_weighted_mean(fraction, core_weight) / self.core_contrast)
            # The threshold follows the gain only partly, because a contour that is too large also lowers the gain.
            evidence = np.clip(2 * (fraction / max(gains[-1], 0.2) ** 0.85 - threshold), -1, 1)
            # A target that has faded has no edge to follow, and keeps its size until it reappears.
            visibility = min(max(gains[-1] / PARAMETERS.lost_gain - 1, 0), 1)
            step = PARAMETERS.contrast_step * weight * band_weight * band_width * visibility
            evidence *= reliability * valid_mask
            inner, outer = _compute_side_means(evidence, level_set, band_width, self.sigma + band_width / 2)
            # Both sides have the same weight, since the larger outer side would shrink a convex target.
            growth = step * (inner + outer) / 2
            level_set = level_set - np.minimum(growth, self.growth_weight * growth)
        # Pixels that contradict the contour significantly are removed at any depth, which splits a target.
        z_score = (threshold * gains[-1] - fraction) * valid_mask / self.noise_sd
        return np.where(z_score > _MIN_SPLIT_Z_SCORE, np.maximum(level_set, 0.5), level_set), gains[0]


def _compute_side_means(
    image: np.ndarray, level_set: np.ndarray, band_width: float, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the local means of `image` in a band inside the contour, and in one outside it."""
    band = compute_band_weight(level_set, band_width)
    inner_band = band * np.clip(0.5 - level_set, 0, 1)
    return (
        compute_weighted_local_mean(image, inner_band, sigma),
        compute_weighted_local_mean(image, band - inner_band, sigma),
    )


def _subtract_surroundings(image: np.ndarray, level_set: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Subtract the local mean intensity outside the contour, excluding pixels that resemble the target's core."""
    weight = _compute_region_weight(level_set, valid_mask)
    outside_mean = compute_weighted_mean(image, weight)
    contrast = compute_weighted_mean(image, _select_core(level_set, valid_mask)) - outside_mean
    weight *= np.clip(2 - (image - outside_mean) * (2 * contrast / (contrast**2 + 1e-6)), 0, 1)
    return image - _compute_local_mean(image, weight)


def _compute_region_weight(distance: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Weight the pixels at a positive `distance` from the contour, except the partial volume next to it."""
    return np.clip(distance / 2 - 0.5, 0, 1) * compute_band_weight(distance, _REGION_WIDTH) * valid_mask


def _select_core(level_set: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    return ((level_set < 0.5 * level_set.min()) & valid_mask).astype(np.float32)


def _compute_local_mean(image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return compute_weighted_local_mean(image, weight, PARAMETERS.contrast_window_sigma)
