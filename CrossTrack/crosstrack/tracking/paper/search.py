"""The tracking half of the recursion as published (sections 2 and 5). A `Segmenter` supplies the other half."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ...data import Estimate, FramePair, TumorModel
from .hypotheses import CrossSectionTable, Hypotheses, sample_sphere
from .parameters import SearchParameters
from .priors import BIN_CENTERS, Detection, PlaneObservation, compute_histogram


class Segmenter(Protocol):
    """The segmentation half of the recursion."""

    def segment_planes(self, observations: Sequence[PlaneObservation]) -> list[np.ndarray]:
        """Return the (pixels,) foreground probability of each observation."""

    def update_references(self, detections: Sequence[Detection]) -> None:
        """Store what later segmentations need of the planes in which the tumor was detected."""


class ParticleSearch:
    """Samples a sphere around the last position, and selects the particle that best matches the segmentation."""

    def __init__(self, model: TumorModel, start_ras: np.ndarray, parameters: SearchParameters) -> None:
        self._parameters = parameters
        self._model = model
        self._rng = np.random.default_rng(parameters.seed)
        self._section_tables: dict[int, CrossSectionTable] = {}
        self._position_ras = start_ras
        self._previous_time_s = 0.0
        self._foreground_histogram = np.zeros(len(BIN_CENTERS))
        # The cross-sections of a very small tumor never reach visible_area_mm2.
        self._min_area_mm2 = min(parameters.visible_area_mm2, 0.6 * (1000 * model.volume_ml) ** (2 / 3))

    def step(self, pair: FramePair, segmenter: Segmenter) -> Estimate:
        """Return the estimate for the next frame pair. The tumor is visible unless the segmentation is empty."""
        is_initializing = not self._foreground_histogram.any()
        particles_ras = self._position_ras[None]
        if not is_initializing:
            radius_mm = self._compute_radius_mm(pair.time_s - self._previous_time_s)
            particles_ras = sample_sphere(self._rng, self._position_ras, radius_mm, self._parameters.particles)
        self._previous_time_s = pair.time_s
        observations = self._observe_planes(pair, particles_ras)
        if is_initializing or not observations:
            masks = [observation.foreground_seeds for observation in observations]
        else:
            masks = [probability > 0.5 for probability in segmenter.segment_planes(observations)]
        if not any(mask.any() for mask in masks):
            return Estimate(pair.time_s, self._position_ras.copy(), False)

        segmented_planes = list(zip(observations, masks, strict=True))
        score_maps = [(2.0 * mask - 1) * plane.patch.valid_mask for plane, mask in segmented_planes]
        scores = integrate_planes([plane.hypotheses for plane in observations], score_maps)
        self._position_ras = particles_ras[np.argmax(scores)]
        candidates = [
            plane.create_detection(self._position_ras)
            for plane, mask in segmented_planes
            if mask.sum() * plane.patch.plane.pixel_area_mm2 > self._min_area_mm2
        ]
        detections = [candidate for candidate in candidates if candidate.mask.any()]
        if detections:
            self._foreground_histogram = compute_histogram(detection.intensities for detection in detections)
            segmenter.update_references(detections)
        return Estimate(pair.time_s, self._position_ras.copy(), True)

    def complete_foreground_histogram(self, seed_histogram: np.ndarray) -> np.ndarray:
        """Return `seed_histogram`, or that of the last detection if a thin cross-section has no foreground seeds."""
        return seed_histogram if seed_histogram.any() else self._foreground_histogram

    def _compute_radius_mm(self, elapsed_s: float) -> float:
        parameters = self._parameters
        return min(parameters.sphere_mm + parameters.speed_mm_s * abs(elapsed_s), parameters.largest_sphere_mm)

    def _observe_planes(self, pair: FramePair, particles_ras: np.ndarray) -> list[PlaneObservation]:
        observations = []
        for index, frame in pair.get_valid_frames():
            table = self._section_tables.get(index)
            if table is None or not table.matches_orientation(frame.plane):
                table = self._section_tables[index] = CrossSectionTable.from_model(self._model, frame.plane)
            observations.append(PlaneObservation.from_frame(index, frame, table, particles_ras, self._parameters))
        return [observation for observation in observations if observation is not None]


def integrate_planes(hypotheses: Sequence[Hypotheses], maps: Sequence[np.ndarray]) -> np.ndarray:
    """Return for each particle the sum over the planes of the integral of that plane's map, in mm²."""
    return np.sum([masks.integrate_map(values) for masks, values in zip(hypotheses, maps, strict=True)], axis=0)
