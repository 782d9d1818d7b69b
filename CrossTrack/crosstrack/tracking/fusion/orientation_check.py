"""Test of whether the model's boundary fits better if the planes are swapped or mirrored."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ...data import TumorModel
from .boundary_measurement import BoundaryModel
from .detection import BoundaryDetector
from .gradient_slices import GradientSlice
from .localization import Observation, TrackState, list_misorientations
from .parameters import FusionParameters
from .slice_collector import SliceCollector


class OrientationCheck:
    """Compares the fit of the slices as given with their fit under each misorientation.

    Swapped or mirrored planes form a self-consistent scene, so only an asymmetric model can expose them.
    """

    def __init__(self, model: TumorModel, boundary_model: BoundaryModel, parameters: FusionParameters) -> None:
        self._parameters = constants = parameters.orientation
        self._boundary_model = boundary_model
        self._detector = BoundaryDetector(
            model, parameters.boundary.rim_mm, constants.search_mm, constants.search_grid_size
        )
        self._pending_steps: Iterator[None] = iter(())
        self._has_failed = self._is_ambiguous = False
        self._is_first = True

    def schedule(
        self, collector: SliceCollector, position: np.ndarray, observation: Observation, *, is_forced: bool = False
    ) -> None:
        """Begin a comparison around `position` (tissue coordinates), if one is due after the collector's update."""
        parameters = self._parameters
        if collector.update_count not in parameters.update_counts and not (is_forced and self._is_first):
            return
        surface = self._boundary_model.surface
        matrices = list_misorientations(observation.planes)
        matrices = [matrix for matrix in matrices if surface.compute_asymmetry_mm(matrix) > parameters.min_asymmetry_mm]
        if not matrices:
            return
        # Consecutive slices alternate between the planes, so an odd stride keeps both.
        stride = len(collector.slices) // parameters.slice_count | 1
        slices = list(collector.slices)[::-stride][: parameters.slice_count]
        self._pending_steps = self._compare_fits(
            slices, position, matrices, collector.update_count >= max(parameters.update_counts)
        )
        if self._is_first and collector.update_count == 1:
            deque(self._pending_steps, maxlen=0)  # with two slices it is fast, and the first estimate depends on it
        self._is_ambiguous |= self._is_first and is_forced and collector.update_count > 1
        self._is_first = False

    def advance(self, state: TrackState, *, is_busy: bool = False) -> TrackState:
        """Continue the comparison unless this step `is_busy`, and return `state` as far as the check permits it."""
        deque(islice(self._pending_steps, 0 if is_busy else self._parameters.steps_per_frame), maxlen=0)
        if self._has_failed:
            return TrackState.MISORIENTED
        return TrackState.TENTATIVE if self._is_ambiguous and state is TrackState.CONFIRMED else state

    def _compare_fits(
        self, slices: list[GradientSlice], position: np.ndarray, matrices: list[np.ndarray], is_final: bool
    ) -> Iterator[None]:
        parameters = self._parameters
        peaks = []
        for matrix in (np.eye(3), *matrices):
            transformed = [item.transform(matrix, position) for item in slices]
            peaks += [
                (score, peak, transformed) for peak, score in self._detector.find_candidates(transformed, position, 1)
            ]
            yield
        if not peaks:
            return
        given_score, given_peak = peaks[0][:2]
        alternatives = sorted((peak for peak in peaks[1:] if peak[0] > given_score), key=lambda peak: -peak[0])
        rival_log_odds = given_log_odds = 0.0
        for _, peak, transformed in alternatives[: parameters.max_rival_count]:
            rival_log_odds = max(rival_log_odds, self._compute_log_odds(transformed, peak))
            yield
        if rival_log_odds > parameters.min_log_odds:
            given_log_odds = max(self._compute_log_odds(slices, start) for start in (position, given_peak))
        gain = rival_log_odds - given_log_odds if rival_log_odds > parameters.min_log_odds else 0.0
        margin = parameters.min_margin + parameters.min_relative_margin * given_log_odds
        is_better = gain > parameters.ambiguous_fraction * margin
        self._has_failed = gain > margin or (self._has_failed and is_better)
        self._is_ambiguous = is_better and not is_final
        self._pending_steps = iter(())  # a finished generator would keep the tracker from being copied

    def _compute_log_odds(self, slices: list[GradientSlice], position: np.ndarray) -> float:
        fit = self._boundary_model.fit_slices(slices, position)
        return fit.log_odds if fit else 0.0
