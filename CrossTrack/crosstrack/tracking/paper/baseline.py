"""The baseline of section 6: Random Walks with an appearance prior and without seeds."""

from collections.abc import Sequence

import numpy as np

from .graph import GridLayer, JointGraph, get_unlabeled_priors, merge_labels
from .parameters import BaselineParameters
from .priors import AppearanceModel, Detection, PlaneObservation, compute_histogram
from .solvers import solve_random_walks
from .tracker import SegmentingTracker


class BaselineTracker(SegmentingTracker[BaselineParameters]):
    """Shares the method's preprocessing, particles and matching, but has no volume prior and no reference frame."""

    Parameters = BaselineParameters
    _appearance: AppearanceModel | None = None

    def update_references(self, detections: Sequence[Detection]) -> None:
        """Fit the appearance model once, to the first detection."""
        if self._appearance is None:
            background = compute_histogram(
                detection.patch.intensity[detection.patch.valid_mask & ~detection.mask] for detection in detections
            )
            foreground = compute_histogram(detection.intensities for detection in detections)
            self._appearance = AppearanceModel(foreground, background)

    def segment_planes(self, observations: Sequence[PlaneObservation]) -> list[np.ndarray]:
        """Connect each pixel to both terminals by its prior (section 4.4), and to its neighbors by equation 5."""
        parameters = self.parameters
        assert self._appearance is not None
        layers = [
            GridLayer(patch, self._appearance.compute_prior(patch.intensity), np.where(patch.valid_mask, np.nan, 0))
            for patch in (observation.patch for observation in observations)
        ]
        graph = JointGraph(layers).to_graph(parameters.alpha_intensity, 0, parameters.alpha_distance_per_mm)
        graph = graph.add_prior_terms(get_unlabeled_priors(layers), parameters.prior_weight)
        return merge_labels(layers, solve_random_walks(graph))
