"""Soft score maps for hypothesis matching, corrected by an estimated boundary bias."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..preprocessing import Patch
from ..priors import Detection, PlaneObservation


@dataclass(frozen=True)
class _BiasConstants:
    smoothing_mm: float = 0.5
    time_constant_pairs: int = 100
    max_bias: float = 0.5


_BIAS = _BiasConstants()


class MatchScorer:
    """Scores each pixel from -1 (background) to 1 (tumor), minus the mean score on recent boundaries.

    Slice thickness shrinks a dark tumor and enlarges a bright one, which resembles out-of-plane motion. The two are
    separable while both planes intersect the tumor, when the mean score on its boundary should be 0.
    """

    def __init__(self) -> None:
        self._score_maps: dict[int, np.ndarray] = {}
        self._boundary_sums = np.array([0.0, 1e-9])  # of the weighted scores, and of the weights

    def compute_score_maps(
        self, observations: Sequence[PlaneObservation], segmentations: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Return the (pixels,) score map of each plane, from its foreground probability in `segmentations`."""
        self._score_maps = {
            plane.plane_index: _smooth_map((2 * probability - 1) * plane.patch.valid_mask, plane.patch)
            for plane, probability in zip(observations, segmentations, strict=True)
        }
        bias = np.clip(self._boundary_sums[0] / self._boundary_sums[1], -_BIAS.max_bias, _BIAS.max_bias)
        return [(self._score_maps[plane.plane_index] - bias) * plane.patch.valid_mask for plane in observations]

    def update_bias(self, detections: Sequence[Detection]) -> None:
        """Accumulate the last score maps on the boundaries of `detections`, if there is one in both planes."""
        if len(detections) == len(self._score_maps) == 2:
            self._boundary_sums *= 1 - 1 / _BIAS.time_constant_pairs
            for detection in detections:
                inside = _smooth_map(detection.mask.astype(float), detection.patch)
                weights = (inside * (1 - inside)) ** 2 * detection.patch.valid_mask
                self._boundary_sums += weights @ self._score_maps[detection.plane_index], weights.sum()


def _smooth_map(values: np.ndarray, patch: Patch) -> np.ndarray:
    sigma_px = max(_BIAS.smoothing_mm / patch.plane.spacing_mm[0], 0.5)
    return ndimage.gaussian_filter(values.reshape(patch.plane.shape), sigma_px, truncate=3).ravel()
