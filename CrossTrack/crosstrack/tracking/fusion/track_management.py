"""Localization by the operator, and from the model: initiation, confirmation and revision of rival hypotheses."""

import math
import statistics
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...data import TumorModel
from ...data.tracking_status import Localization
from .boundary_measurement import BoundaryFit, BoundaryModel
from .detection import BoundaryDetector
from .gradient_slices import GradientSlice
from .localization import Observation, OffsetEstimate, TrackState
from .orientation_check import OrientationCheck
from .parameters import FusionParameters
from .slice_collector import SliceCollector


class OperatorLocalizer:
    """The operator's confirmed start. The lesion need not be visible; where it is, it may expose a misorientation."""

    source = Localization.OPERATOR

    def __init__(self, model: TumorModel, parameters: FusionParameters) -> None:
        self._collector = SliceCollector(model.radius_mm, parameters.orientation.search_mm, parameters)
        self._orientation = OrientationCheck(model, BoundaryModel(model, parameters.boundary), parameters)
        self._last_update_count = max(parameters.orientation.update_counts)

    def update(self, observation: Observation) -> OffsetEstimate:
        """Return the zero offset."""
        offset = np.zeros(3)
        if self._collector.update_count < self._last_update_count and self._collector.collect(observation, offset):
            self._orientation.schedule(self._collector, offset, observation)
        return OffsetEstimate(self._orientation.advance(TrackState.CONFIRMED), offset, 0.0)


class ModelLocalizer:
    """Searches the compounded slices for the model's boundary, and keeps the best positions as rival hypotheses."""

    source = Localization.MODEL

    def __init__(self, model: TumorModel, parameters: FusionParameters) -> None:
        self._parameters = tracks = parameters.tracks
        self._boundary_model = BoundaryModel(model, parameters.boundary)
        self._detector = BoundaryDetector(
            model, parameters.boundary.rim_mm, parameters.search_mm, tracks.search_grid_size
        )
        self._collector = SliceCollector(model.radius_mm, parameters.search_mm + tracks.slice_margin_mm, parameters)
        self._orientation = OrientationCheck(model, self._boundary_model, parameters)
        self._unlocalized_variance = parameters.unlocalized_sd_mm**2
        self._estimate = OffsetEstimate(TrackState.SEARCHING, np.zeros(3), self._unlocalized_variance)
        self._hypotheses: list[BoundaryFit] = []
        self._fitted_candidates: list[np.ndarray] = []
        """Candidates that were fitted since the number of updates last doubled. Another fit would end the same."""
        self._displacements: deque[np.ndarray] = deque(maxlen=tracks.max_slice_count)
        self._reacquired_offset: np.ndarray | None = None
        """Replaces the planned position as the prior, once the tumor has been lost and detected again."""
        self._prior_scale = 1.0
        self._updated_s = self._next_reacquisition_s = self._unregistered_s = 0.0

    def update(self, observation: Observation) -> OffsetEstimate:
        """Add the observation's frames if that is due, and return the offset."""
        was_confirmed = self._estimate.state is TrackState.CONFIRMED
        if not observation.is_registered:
            self._unregistered_s = observation.time_s
        has_drifted = observation.drift_covariance.trace() > self._parameters.max_drift_mm**2
        is_updated = self._reacquire(observation) if has_drifted else self._accumulate(observation)
        if is_updated:
            self._displacements.append(observation.displacement_ras)
            self._estimate = replace(self._select_hypothesis(), displacement_ras=np.mean(self._displacements, axis=0))
            if self._estimate.state is not TrackState.SEARCHING:
                is_newly_confirmed = self._estimate.state is TrackState.CONFIRMED and not was_confirmed
                position = self._hypotheses[0].position
                self._orientation.schedule(self._collector, position, observation, is_forced=is_newly_confirmed)
        state = self._orientation.advance(self._estimate.state, is_busy=is_updated)
        # After mere accumulation, one plane may still be clutter.
        return replace(self._estimate, state=state, is_remeasured=is_updated, shows_tissue=has_drifted)

    def _accumulate(self, observation: Observation) -> bool:
        """Update the hypotheses with the slices that are due, and return whether there were any."""
        parameters = self._parameters
        is_confirmed = self._estimate.state is TrackState.CONFIRMED
        if is_confirmed or self._reacquired_offset is not None:
            center = self._estimate.offset
        else:  # between the planned position at the first frame and the planned position now
            center = -observation.displacement_ras / 2
        new_slices = self._collector.collect(observation, center)
        if not new_slices:
            return False
        slices = list(self._collector.slices)
        decay = math.exp((self._updated_s - observation.time_s) / parameters.time_constant_s)
        self._updated_s = observation.time_s
        fits = [self._boundary_model.update_fit(fit, new_slices, slices, decay) for fit in self._hypotheses]
        self._hypotheses = list(filter(None, fits))

        update_count = self._collector.update_count
        if update_count.bit_count() == 1 or update_count % parameters.confirmed_search_interval == 0:
            self._fitted_candidates.clear()
        elif is_confirmed or update_count % parameters.search_interval:
            return True
        known = [fit.position for fit in self._hypotheses] + self._fitted_candidates
        candidates = [
            position for position in self._find_candidates(slices, center) if self._is_distinct(position, known)
        ]
        self._fitted_candidates += candidates
        self._hypotheses += self._fit_candidates(slices, candidates)
        return True

    def _reacquire(self, observation: Observation) -> bool:
        """Start again from the current frames, since the stored slices may no longer be aligned with the tissue.

        The stored slices are kept as long as possible, because a loop closure may still align them. Returns whether
        they were replaced.
        """
        parameters = self._parameters
        registered_s = observation.time_s - self._unregistered_s
        is_closing_loop = observation.is_registered and registered_s < parameters.reacquisition_delay_s
        if is_closing_loop or observation.time_s < self._next_reacquisition_s:
            return False
        self._next_reacquisition_s = observation.time_s + parameters.reacquisition_interval_s
        if self._estimate.state is TrackState.CONFIRMED:
            self._reacquired_offset = self._estimate.offset
        prior_variance = self._unlocalized_variance
        self._prior_scale = math.sqrt(prior_variance / (prior_variance + observation.drift_covariance.trace()))
        slices = self._collector.compute_slices(observation, self._estimate.offset)
        if not slices:
            return False
        fits = self._fit_candidates(slices, self._find_candidates(slices, self._estimate.offset))
        is_detected = any(self._compute_score(fit, slices) > parameters.confirmation_score for fit in fits)
        if not is_detected and registered_s < parameters.loop_closure_timeout_s:
            return False
        self._collector.restart(slices, observation.time_s)
        self._hypotheses = fits
        self._fitted_candidates.clear()
        self._displacements.clear()
        self._estimate = OffsetEstimate(TrackState.SEARCHING, self._estimate.offset, self._unlocalized_variance)
        return True

    def _find_candidates(self, slices: list[GradientSlice], center: np.ndarray) -> list[np.ndarray]:
        """Return the promising positions around `center`."""
        parameters = self._parameters
        candidates = self._detector.find_candidates(slices, center, parameters.max_hypothesis_count)
        return [position for position, score in candidates if score > parameters.min_relative_score * candidates[0][1]]

    def _fit_candidates(self, slices: list[GradientSlice], positions: list[np.ndarray]) -> list[BoundaryFit]:
        return [fit for position in positions if (fit := self._boundary_model.fit_slices(slices, position))]

    def _select_hypothesis(self) -> OffsetEstimate:
        """Rank and prune the hypotheses, and return the estimate that the best one supports."""
        parameters = self._parameters
        previous = self._estimate
        unlocalized = OffsetEstimate(TrackState.SEARCHING, previous.offset, self._unlocalized_variance)
        scored_fits = [(self._compute_score(fit, self._collector.slices), fit) for fit in self._hypotheses]
        if not scored_fits:
            return unlocalized
        (score, best), *alternatives = sorted(scored_fits, key=lambda item: -item[0])
        offset, variance = self._boundary_model.refine_position(best)
        self._hypotheses = [best]
        margin = score
        for rival_score, rival in alternatives:
            is_distinct = self._is_distinct(rival.position, (fit.position for fit in self._hypotheses))
            if is_distinct and score - rival_score < parameters.pruning_margin:
                self._hypotheses.append(rival)
                distance_mm = math.dist(rival.position, best.position)
                if distance_mm > parameters.rival_distance_mm:
                    margin = min(margin, score - rival_score)
                else:
                    variance += distance_mm**2 / (1 + math.exp((score - rival_score) / parameters.min_margin))
        del self._hypotheses[parameters.max_hypothesis_count :]

        has_jumped = math.dist(offset, previous.offset) > parameters.rival_distance_mm
        ratio = parameters.retention_ratio if previous.state is TrackState.CONFIRMED and not has_jumped else 1.0
        if score > ratio * parameters.confirmation_score and margin > ratio * parameters.min_margin:
            return OffsetEstimate(TrackState.CONFIRMED, offset, variance)
        # A weak candidate is no better than the plan, and switching between weak candidates would look like motion.
        if previous.state is TrackState.SEARCHING and score < parameters.initiation_score:
            return unlocalized
        if previous.state is not TrackState.SEARCHING and has_jumped and margin < parameters.min_margin:
            offset = previous.offset
        return OffsetEstimate(
            TrackState.TENTATIVE, offset, variance + (self._unlocalized_variance + offset @ offset / 2) / 2
        )

    def _compute_score(self, fit: BoundaryFit, slices: Iterable[GradientSlice]) -> float:
        """Return the log-odds that `fit` is the tumor, up to a constant."""
        parameters = self._parameters
        heterogeneity = statistics.fmean(item.heterogeneity for item in slices)
        distance_mm = self._prior_scale * self._compute_prior_distance(fit.position)
        quadratic_mm = min(distance_mm, parameters.huber_distance_mm)
        return (
            fit.log_odds
            + parameters.separation_weight * fit.profiles.separation
            + float(np.interp(heterogeneity, parameters.heterogeneity_range, (parameters.homogeneity_bonus, 0.0)))
            - parameters.diffuseness_weight * fit.diffuseness
            - parameters.patch_weight * max(len(fit.patch_indices) - parameters.free_patch_count, 0)
            - parameters.distance_weight * quadratic_mm * (2 * distance_mm - quadratic_mm)
        )

    def _compute_prior_distance(self, position: np.ndarray) -> float:
        """Return the distance from the expected position, in mm.

        The plan most likely holds for the first frame, but the recording may have started anywhere in the breath.
        """
        if self._reacquired_offset is not None:
            return math.dist(position, self._reacquired_offset)
        phase_mm = self._parameters.other_phase_distance_mm
        later_distances_mm = [math.hypot(*(position + displacement), phase_mm) for displacement in self._displacements]
        return min([math.hypot(*position), *later_distances_mm])

    def _is_distinct(self, position: np.ndarray, others: Iterable[np.ndarray]) -> bool:
        return all(math.dist(position, other) > self._parameters.min_separation_mm for other in others)
