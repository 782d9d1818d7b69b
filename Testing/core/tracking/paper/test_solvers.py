"""Both solvers against independent reference solutions."""

import itertools

import numpy as np
import pytest

from crosstrack.tracking.paper.solvers import Graph, solve_graph_cuts, solve_random_walks


def make_random_graph(seed, node_count=9):
    """Return the edges, weights and labels of a connected graph with a seed or two of each label."""
    rng = np.random.default_rng(seed)
    edges = np.array(
        [(i, j) for i, j in itertools.combinations(range(node_count), 2) if j == i + 1 or rng.random() < 0.3]
    ).T
    labels = rng.permutation([0, 1, rng.integers(2)] + [np.nan] * (node_count - 3))
    return edges, rng.lognormal(0, 1.5, edges.shape[1]), labels


@pytest.mark.newest
@pytest.mark.parametrize("seed", range(3))
def test_random_walks_match_scikit_image(seed):
    from skimage.segmentation import random_walker

    rng, beta = np.random.default_rng(seed), 30
    image = rng.normal(size=(14, 17)) + 2 * (np.arange(17) > 8)
    markers = rng.choice(3, image.shape, p=[0.9, 0.05, 0.05])
    expected = random_walker(image, markers, beta=beta, mode="bf", return_full_prob=True)[1]

    pixels = np.arange(image.size).reshape(image.shape)
    edges = np.hstack([[pixels[:, :-1].ravel(), pixels[:, 1:].ravel()], [pixels[:-1].ravel(), pixels[1:].ravel()]])
    weights = np.exp(-beta / (10 * image.std()) * np.diff(image.ravel()[edges], axis=0)[0] ** 2) + 1e-10
    graph = Graph.from_seeded_graph(edges, weights, np.array([np.nan, 0, 1])[markers.ravel()])
    assert solve_random_walks(graph) == pytest.approx(expected[markers == 0], abs=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_random_walks_match_absorbing_markov_chain(seed):
    edges, weights, labels = make_random_graph(seed)
    transitions, seeds = np.zeros((len(labels),) * 2), ~np.isnan(labels)
    transitions[tuple(edges)] = transitions[tuple(edges[::-1])] = weights
    transitions[seeds] = np.eye(len(labels))[seeds]
    absorption = np.linalg.matrix_power(transitions / transitions.sum(axis=1, keepdims=True), 2**20)
    expected = absorption[~seeds] @ (labels == 1)
    assert solve_random_walks(Graph.from_seeded_graph(edges, weights, labels)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("prior_weight", [0, 3])
@pytest.mark.parametrize("seed", range(10))
def test_graph_cuts_match_exhaustive_search(seed, prior_weight):
    edges, weights, labels = make_random_graph(seed)
    unlabeled = np.isnan(labels)
    prior = np.random.default_rng(seed).random(unlabeled.sum())

    def compute_energy(choice):
        labeling = labels.copy()
        labeling[unlabeled] = choice
        return weights[labeling[edges[0]] != labeling[edges[1]]].sum() + prior_weight * np.abs(choice - prior).sum()

    expected = min(itertools.product((0, 1), repeat=unlabeled.sum()), key=compute_energy)
    assert (
        tuple(solve_graph_cuts(Graph.from_seeded_graph(edges, weights, labels).add_prior_terms(prior, prior_weight)))
        == expected
    )


@pytest.mark.parametrize("solve", [solve_random_walks, solve_graph_cuts])
def test_solver_labels_unseeded_component_as_background(solve):
    labels = np.array([1, np.nan, np.nan, np.nan, np.nan])
    assert solve(Graph.from_seeded_graph(np.array([[0, 2], [1, 3]]), np.ones(2), labels)) == pytest.approx([1, 0, 0, 0])
