"""Random Walks [1]_ and Graph Cuts [2]_ on the same graph (section 3).

References
----------
.. [1] L. Grady, "Random Walks for Image Segmentation", IEEE Trans. PAMI 28(11), 2006.
.. [2] Y. Boykov and M.-P. Jolly, "Interactive Graph Cuts for Optimal Boundary & Region Segmentation of Objects in
   N-D Images", ICCV 2001.
"""

from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ...errors import InputError


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph of unlabeled nodes.

    Attributes
    ----------
    edge_indices : (2, edges) ndarray of int
    weights : (edges,) ndarray
    foreground_weights, background_weights : (nodes,) ndarray
        Terminal edges: the summed weights to the seeds of each label, which are E1 of equation 1.
    """

    edge_indices: np.ndarray
    weights: np.ndarray
    foreground_weights: np.ndarray
    background_weights: np.ndarray

    @classmethod
    def from_seeded_graph(cls, edge_indices: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> "Graph":
        """Reduce a graph exactly to the nodes whose label is NaN and not 0 or 1, preserving their order."""
        is_unlabeled = np.isnan(labels)
        node_count = int(is_unlabeled.sum())
        reduced_indices = np.cumsum(is_unlabeled) - 1
        sources = edge_indices.ravel()
        targets = edge_indices[::-1].ravel()
        directed_weights = np.tile(weights, 2)

        def sum_weights(label: int) -> np.ndarray:
            selected = is_unlabeled[sources] & (labels[targets] == label)
            return np.bincount(reduced_indices[sources[selected]], directed_weights[selected], node_count).astype(float)

        is_inner = is_unlabeled[edge_indices[0]] & is_unlabeled[edge_indices[1]]
        return cls(reduced_indices[edge_indices[:, is_inner]], weights[is_inner], sum_weights(1), sum_weights(0))

    def add_prior_terms(self, prior: np.ndarray, weight: float) -> "Graph":
        """Return the graph with terminal edges of `weight` times the (nodes,) `prior` added (section 4.4)."""
        return replace(
            self,
            foreground_weights=self.foreground_weights + weight * prior,
            background_weights=self.background_weights + weight * (1 - prior),
        )

    def __len__(self) -> int:
        return len(self.foreground_weights)


def solve_random_walks(graph: Graph) -> np.ndarray:
    """Return each node's probability of reaching a foreground seed first: x in ``L x = foreground_weights``."""
    nodes = np.arange(len(graph))
    weights = np.tile(graph.weights, 2)
    degrees = np.bincount(graph.edge_indices.ravel(), weights, len(graph))
    degrees = degrees + graph.foreground_weights + graph.background_weights
    degrees = degrees * (1 + 1e-12) + 1e-30  # labels a component without seeds as background
    indices = np.concatenate([graph.edge_indices, graph.edge_indices[::-1], [nodes, nodes]], axis=1)
    laplacian = sparse.csc_array((np.concatenate([-weights, degrees]), tuple(indices.astype(np.int32))))
    # L is symmetric and positive definite, and needs no pivoting.
    factors = splu(laplacian, "MMD_AT_PLUS_A", diag_pivot_thresh=0, panel_size=1, options={"SymmetricMode": True})
    return factors.solve(graph.foreground_weights).clip(0, 1)


def import_maxflow() -> ModuleType:
    """Return the PyMaxflow module, or raise `InputError` from the `ImportError`."""
    try:
        import maxflow
    except ImportError as error:
        raise InputError("The method 'graph-cuts' needs PyMaxflow: pip install PyMaxflow.") from error
    return maxflow


def solve_graph_cuts(graph: Graph) -> np.ndarray:
    """Return each node's label, 0 or 1, in the minimum cut, which minimizes equation 1."""
    network = import_maxflow().GraphFloat(len(graph), len(graph.weights))
    nodes = network.add_nodes(len(graph))
    network.add_edges(*graph.edge_indices, graph.weights, graph.weights)
    # The foreground is the sink, because a component without seeds is assigned to the source.
    network.add_grid_tedges(nodes, graph.background_weights, graph.foreground_weights)
    network.maxflow()
    return network.get_grid_segments(nodes).astype(float)
