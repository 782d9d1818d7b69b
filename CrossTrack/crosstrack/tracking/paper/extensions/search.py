"""The particle search with an initial search, motion penalties, refinement and a contrast test."""

from collections.abc import Callable, Sequence

import numpy as np

from ....data import Estimate, FramePair, TumorModel
from ..hypotheses import Hypotheses, sample_sphere
from ..parameters import SEARCH, SearchParameters
from ..priors import PlaneObservation
from ..search import ParticleSearch, Segmenter, integrate_planes
from .boundary_bias import MatchScorer
from .path_model import LinearPathModel
from .visibility import VisibilityTest

type ScoreFunction = Callable[[np.ndarray, Sequence[Hypotheses]], np.ndarray]
"""Maps (n, 3) particles and their hypotheses in each plane to (n,) scores."""


class ExtendedSearch(ParticleSearch):
    """The search that the parameter `extended` selects."""

    def __init__(self, model: TumorModel, start_ras: np.ndarray, parameters: SearchParameters) -> None:
        super().__init__(model, start_ras, parameters)
        self._visibility = VisibilityTest(parameters, self._min_area_mm2)
        self._path = LinearPathModel(start_ras)
        self._scorer = MatchScorer()

    def complete_foreground_histogram(self, seed_histogram: np.ndarray) -> np.ndarray:
        """Return `seed_histogram` plus that of the recent detections."""
        return self._visibility.foreground_histogram + seed_histogram

    def step(self, pair: FramePair, segmenter: Segmenter) -> Estimate:
        """Return the estimate for the next frame pair."""
        parameters = self._parameters
        path = self._path
        is_initializing = self._visibility.last_detection_s is None
        particles_ras = self._sample_particles(pair.time_s)
        observations = self._observe_planes(pair, particles_ras)
        best_ras = path.last_ras
        if observations:
            if is_initializing:
                score = self._make_contrast_score(observations)
            else:
                score = self._make_overlap_score(observations, segmenter.segment_planes(observations), pair.time_s)
            refine = not is_initializing or parameters.setup_mm > 0
            best_ras = self._select_particle(particles_ras, observations, score, refine=refine)
        path_cost = parameters.path_cost * path.compute_deviations_mm2(best_ras[None])[0]
        detections = self._visibility.detect_visible_sections(pair.time_s, observations, best_ras, path_cost)
        if not detections:
            return Estimate(pair.time_s, path.last_ras + parameters.momentum * path.extrapolate_mm(pair.time_s), False)
        segmenter.update_references(detections)
        self._scorer.update_bias(detections)
        path.add_position(pair.time_s, best_ras, in_all_planes=is_initializing or len(detections) == len(pair.frames))
        return Estimate(pair.time_s, best_ras.copy(), True)

    def _sample_particles(self, time_s: float) -> np.ndarray:
        parameters = self._parameters
        last_s = self._visibility.last_detection_s
        if last_s is None:
            particle_count = SEARCH.setup_particle_count if parameters.setup_mm else 1
            return sample_sphere(self._rng, self._path.last_ras, parameters.setup_mm, particle_count)
        center_ras = self._path.last_ras + parameters.momentum * self._path.compute_search_offset_mm(time_s)
        return sample_sphere(self._rng, center_ras, self._compute_radius_mm(time_s - last_s), parameters.particles)

    def _select_particle(
        self, particles_ras: np.ndarray, observations: Sequence[PlaneObservation], score: ScoreFunction, *, refine: bool
    ) -> np.ndarray:
        hypotheses = [observation.hypotheses for observation in observations]
        best_ras = particles_ras[np.argmax(score(particles_ras, hypotheses))]
        for radius_mm in SEARCH.refinement_radii_mm if refine else ():
            particles_ras = sample_sphere(self._rng, best_ras, radius_mm, self._parameters.particles // 3)
            hypotheses = [observation.create_hypotheses(particles_ras) for observation in observations]
            best_ras = particles_ras[np.argmax(score(particles_ras, hypotheses))]
        return best_ras

    def _make_overlap_score(
        self, observations: Sequence[PlaneObservation], segmentations: Sequence[np.ndarray], time_s: float
    ) -> ScoreFunction:
        """Score a hypothesis by the area on which it agrees with the segmentation, up to a constant."""
        parameters = self._parameters
        score_maps = self._scorer.compute_score_maps(observations, segmentations)
        expected_ras = self._path.last_ras + parameters.momentum * self._path.predict_displacement_mm(time_s)

        def compute_scores(particles_ras: np.ndarray, hypotheses: Sequence[Hypotheses]) -> np.ndarray:
            cost = parameters.step_cost * _compute_squared_distances(particles_ras, expected_ras)
            cost += parameters.path_cost * self._path.compute_deviations_mm2(particles_ras)
            return integrate_planes(hypotheses, score_maps) - cost

        return compute_scores

    def _make_contrast_score(self, observations: Sequence[PlaneObservation]) -> ScoreFunction:
        """Score a hypothesis by its contrast of either sign, since no appearance model exists yet."""
        patches = [observation.patch for observation in observations]
        valid_maps = [patch.valid_mask.astype(float) for patch in patches]
        limit = SEARCH.max_intensity_sd
        intensity_maps = [patch.intensity.clip(-limit, limit) * patch.valid_mask for patch in patches]

        def compute_scores(particles_ras: np.ndarray, hypotheses: Sequence[Hypotheses]) -> np.ndarray:
            areas_mm2 = integrate_planes(hypotheses, valid_maps)
            signals_mm = np.abs(integrate_planes(hypotheses, intensity_maps)) / np.sqrt(areas_mm2 + 1)
            return signals_mm - SEARCH.setup_cost_per_mm * _compute_squared_distances(
                particles_ras, self._path.last_ras
            )

        return compute_scores


def _compute_squared_distances(particles_ras: np.ndarray, point_ras: np.ndarray) -> np.ndarray:
    return ((particles_ras - point_ras) ** 2).sum(axis=1)
