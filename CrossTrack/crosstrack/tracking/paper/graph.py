"""One graph over both planes and their reference frames (section 4)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .preprocessing import Patch
from .solvers import Graph


@dataclass(frozen=True, eq=False)
class GridLayer:
    """A patch as a grid of nodes.

    Attributes
    ----------
    prior : (pixels,) ndarray
        The p of equation 6.
    labels : (pixels,) ndarray
        1 for a foreground seed, 0 for a background seed, NaN for an unlabeled node.
    """

    patch: Patch
    prior: np.ndarray
    labels: np.ndarray


class JointGraph:
    """Collects the edges within and between the `layers` of one or two planes and their reference frames."""

    def __init__(self, layers: Sequence[GridLayer]) -> None:
        self._layers: list[GridLayer] = []
        self._edges: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        for layer in layers:
            self._add_neighbor_edges(layer)
        if len(layers) == 2:
            self._add_intersection_edges(*layers)

    def add_reference_edges(self, layer: GridLayer, reference: GridLayer, gap_mm: float) -> None:
        """Connect each unlabeled node to the nearest node of a fully labeled `reference` frame (section 4.1)."""
        unlabeled = np.flatnonzero(np.isnan(layer.labels))
        point_indices, reference_nodes = reference.patch.find_nearest_pixels(layer.patch.points_ras[unlabeled])
        self._add_edges(layer, unlabeled[point_indices], reference, reference_nodes, gap_mm)

    def to_graph(self, alpha_intensity: float, alpha_prior: float, alpha_distance_per_mm: float) -> Graph:
        """Weight the edges by equation 6, which is equation 5 if `alpha_prior` is 0, and eliminate the seeds."""
        sources, targets, distances_mm = map(np.concatenate, zip(*self._edges, strict=True))
        intensity = np.concatenate([layer.patch.intensity for layer in self._layers])
        prior = np.concatenate([layer.prior for layer in self._layers])
        exponents = (
            alpha_intensity * (intensity[sources] - intensity[targets]) ** 2
            + alpha_prior * np.abs(prior[sources] - prior[targets])
            + alpha_distance_per_mm * distances_mm
        )
        labels = np.concatenate([layer.labels for layer in self._layers])
        return Graph.from_seeded_graph(np.array([sources, targets]), np.exp(exponents), labels)

    def _add_neighbor_edges(self, layer: GridLayer) -> None:
        plane = layer.patch.plane
        is_valid = layer.patch.valid_mask
        is_unlabeled = np.isnan(layer.labels)
        nodes = np.arange(len(is_valid)).reshape(plane.shape)
        sources = np.concatenate([nodes[:, :-1].ravel(), nodes[:-1].ravel()])
        targets = np.concatenate([nodes[:, 1:].ravel(), nodes[1:].ravel()])
        is_needed = (is_unlabeled[sources] | is_unlabeled[targets]) & is_valid[sources] & is_valid[targets]
        self._add_edges(layer, sources[is_needed], layer, targets[is_needed], plane.spacing_mm[0])

    def _add_intersection_edges(self, first_layer: GridLayer, second_layer: GridLayer) -> None:
        """Connect the two current frames along their line of intersection (section 4.2)."""
        first, second = first_layer.patch, second_layer.patch
        elevations_mm = (first.points_ras - second.plane.origin_ras) @ second.plane.normal
        elevation_per_pixel_mm = np.abs(first.plane.pixel_axes_ras @ second.plane.normal).max()
        line_nodes = np.flatnonzero((np.abs(elevations_mm) <= elevation_per_pixel_mm / 2) & first.valid_mask)
        point_indices, targets = second.find_nearest_pixels(first.points_ras[line_nodes])
        sources = line_nodes[point_indices]
        distances_mm = np.linalg.norm(first.points_ras[sources] - second.points_ras[targets], axis=1)
        self._add_edges(first_layer, sources, second_layer, targets, distances_mm)

    def _add_edges(
        self,
        source_layer: GridLayer,
        sources: np.ndarray,
        target_layer: GridLayer,
        targets: np.ndarray,
        distance_mm: float | np.ndarray,
    ) -> None:
        sources = sources + self._register_layer(source_layer)
        targets = targets + self._register_layer(target_layer)
        self._edges.append((sources, targets, np.full(len(sources), distance_mm)))

    def _register_layer(self, layer: GridLayer) -> int:
        """Add `layer` if it is new, and return the index of its first node."""
        if layer not in self._layers:
            self._layers.append(layer)
        return sum(len(preceding.labels) for preceding in self._layers[: self._layers.index(layer)])


def get_unlabeled_priors(layers: Sequence[GridLayer]) -> np.ndarray:
    """Return the prior of each unlabeled node of `layers`."""
    return np.concatenate([layer.prior[np.isnan(layer.labels)] for layer in layers])


def merge_labels(layers: Sequence[GridLayer], solution: np.ndarray) -> list[np.ndarray]:
    """Return the (pixels,) labels of each layer, with `solution` inserted at the unlabeled nodes."""
    labels = np.concatenate([layer.labels for layer in layers])
    labels[np.isnan(labels)] = solution
    return np.split(labels, np.cumsum([len(layer.labels) for layer in layers])[:-1])
