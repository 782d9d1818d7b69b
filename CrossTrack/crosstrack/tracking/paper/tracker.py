"""The trackers of section 4, which segment one graph over both planes and their reference frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from ...data import Estimate, FramePair, TumorModel
from .extensions.search import ExtendedSearch
from .graph import GridLayer, JointGraph, get_unlabeled_priors, merge_labels
from .parameters import PaperParameters, SearchParameters
from .priors import AppearanceModel, Detection, PlaneObservation, compute_histogram
from .search import ParticleSearch
from .solvers import Graph, import_maxflow, solve_graph_cuts, solve_random_walks


class SegmentingTracker[Parameters: SearchParameters](ABC):
    """Couples the published or the extended search to a subclass that implements `search.Segmenter`."""

    def __init__(self, model: TumorModel, start_ras: np.ndarray, parameters: Parameters) -> None:
        self.parameters = parameters
        search_class = ExtendedSearch if parameters.extended else ParticleSearch
        self._search = search_class(model, start_ras, parameters)

    def step(self, pair: FramePair) -> Estimate:
        """Return the estimate for the next frame pair."""
        return self._search.step(pair, self)

    @abstractmethod
    def segment_planes(self, observations: Sequence[PlaneObservation]) -> list[np.ndarray]: ...

    @abstractmethod
    def update_references(self, detections: Sequence[Detection]) -> None: ...


class PaperTracker(SegmentingTracker[PaperParameters]):
    """Segments one graph over both planes and their reference frames (section 4), with a subclass's solver.

    Attributes
    ----------
    reference_layers : dict of int to GridLayer
        By plane index, the last frame in which the tumor was detected.
    """

    Parameters = PaperParameters
    solve_graph: Callable[[Graph], np.ndarray]

    def __init__(self, model: TumorModel, start_ras: np.ndarray, parameters: PaperParameters) -> None:
        super().__init__(model, start_ras, parameters)
        self.reference_layers: dict[int, GridLayer] = {}

    def segment_planes(self, observations: Sequence[PlaneObservation]) -> list[np.ndarray]:
        """Return the (pixels,) foreground probability of each observation."""
        parameters = self.parameters
        appearance = self._fit_appearance(observations)
        layers = [_create_seeded_layer(observation, appearance) for observation in observations]
        joint_graph = JointGraph(layers)
        for observation, layer in zip(observations, layers, strict=True):
            reference = self.reference_layers.get(observation.plane_index)
            if reference is not None:
                joint_graph.add_reference_edges(layer, reference, parameters.reference_gap_mm)
        graph = joint_graph.to_graph(
            parameters.alpha_intensity, parameters.alpha_prior, parameters.alpha_distance_per_mm
        )
        graph = graph.add_prior_terms(get_unlabeled_priors(layers), parameters.prior_weight)
        return merge_labels(layers, self.solve_graph(graph) if len(graph) else np.empty(0))

    def _fit_appearance(self, observations: Sequence[PlaneObservation]) -> AppearanceModel:
        foreground = compute_histogram(plane.patch.intensity[plane.foreground_seeds] for plane in observations)
        background = compute_histogram(plane.patch.intensity[plane.background_seeds] for plane in observations)
        return AppearanceModel(self._search.complete_foreground_histogram(foreground), background)

    def update_references(self, detections: Sequence[Detection]) -> None:
        """Replace the reference frame of each plane with a detection. The others stay frozen (section 5)."""
        for detection in detections:
            labels = detection.mask.astype(float)
            self.reference_layers[detection.plane_index] = GridLayer(detection.patch, prior=labels, labels=labels)


class RandomWalksTracker(PaperTracker):
    solve_graph = staticmethod(solve_random_walks)


class GraphCutsTracker(PaperTracker):
    solve_graph = staticmethod(solve_graph_cuts)

    def __init__(self, model: TumorModel, start_ras: np.ndarray, parameters: PaperParameters) -> None:
        import_maxflow()  # reports a missing package before any frame is processed
        super().__init__(model, start_ras, parameters)


def _create_seeded_layer(observation: PlaneObservation, appearance: AppearanceModel) -> GridLayer:
    """Combine the priors by equation 4, and seed the pixels on which all hypotheses agree (section 4.3.1)."""
    patch = observation.patch
    prior = (observation.volume_prior > 0) * appearance.compute_prior(patch.intensity)
    is_labeled = observation.foreground_seeds | observation.background_seeds | ~patch.valid_mask
    return GridLayer(patch, prior, np.where(is_labeled, observation.foreground_seeds, np.nan))
