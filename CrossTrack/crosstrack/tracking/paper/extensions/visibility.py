"""A contrast test that replaces the empty-segmentation criterion of section 5."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..parameters import SearchParameters
from ..priors import BIN_CENTERS, Detection, PlaneObservation, compute_histogram


@dataclass(frozen=True)
class _VisibilityConstants:
    """A *margin* is a relative increase of the thresholds, for searches with more false candidates."""

    time_constant_s: float = 2.0
    max_decay_interval_s: float = 0.2
    """Limits the decay of the histogram over a gap to that of one slow frame."""
    margin_after_gap: float = 0.5
    margin_per_path_cost: float = 0.15
    max_margin: float = 1.0
    contrast_margin_fraction: float = 0.3


_VISIBILITY = _VisibilityConstants()


class VisibilityTest:
    """Tests the selected hypothesis against the images, because seeds produce a foreground even without a tumor.

    Attributes
    ----------
    last_detection_s : float or None
    foreground_histogram : ndarray
        Intensities of the recent detections, with exponential forgetting.
    """

    def __init__(self, parameters: SearchParameters, min_area_mm2: float) -> None:
        self.last_detection_s: float | None = None
        self.foreground_histogram = np.zeros(len(BIN_CENTERS))
        self._parameters = parameters
        self._is_tracking = False
        self._min_area_mm2 = min_area_mm2

    def detect_visible_sections(
        self, time_s: float, observations: Sequence[PlaneObservation], position_ras: np.ndarray, path_cost: float
    ) -> list[Detection]:
        """Return the cross-sections at `position_ras` that pass the test, and add them to the histogram."""
        candidates = [observation.create_detection(position_ras) for observation in observations]
        last_s = self.last_detection_s
        margin = _VISIBILITY.margin_after_gap * (not self._is_tracking) + _VISIBILITY.margin_per_path_cost * path_cost
        margin = _VISIBILITY.max_margin if last_s is None else min(margin, _VISIBILITY.max_margin)
        detections = self._filter_by_contrast(candidates, margin)
        self._is_tracking = bool(detections)
        if detections:
            elapsed_s = 0 if last_s is None else min(abs(time_s - last_s), _VISIBILITY.max_decay_interval_s)
            self.foreground_histogram *= np.exp(-elapsed_s / _VISIBILITY.time_constant_s)
            self.foreground_histogram += compute_histogram(detection.intensities for detection in detections)
            self.last_detection_s = time_s
        return detections

    def _filter_by_contrast(self, candidates: list[Detection], margin: float) -> list[Detection]:
        """Return the candidates with sufficient contrast; none if the contrast of all planes together is too low."""
        min_signal_mm = self._parameters.visible_signal_mm * (1 + margin)
        detections = [
            candidate
            for candidate in candidates
            if candidate.area_mm2 > self._min_area_mm2
            and abs(candidate.intensities.mean()) * candidate.area_mm2**0.5 >= min_signal_mm
        ]
        if self.last_detection_s is None or not detections:
            return detections
        expected_contrast = np.average(BIN_CENTERS, weights=self.foreground_histogram)
        threshold = self._parameters.visible_contrast * expected_contrast**2
        if np.concatenate([candidate.intensities for candidate in candidates]).mean() * expected_contrast < threshold:
            return []
        threshold *= 1 + _VISIBILITY.contrast_margin_fraction * margin
        return [detection for detection in detections if detection.intensities.mean() * expected_contrast >= threshold]
