"""The paper's equations 2, 3 and 6, and the edges of its graph."""

import numpy as np
import pytest
from scipy.stats import norm

from crosstrack import Frame, ImagePlane, TumorModel
from crosstrack.tracking.paper.graph import GridLayer, JointGraph
from crosstrack.tracking.paper.hypotheses import CrossSectionTable, Hypotheses, sample_sphere
from crosstrack.tracking.paper.preprocessing import Patch, sample_patch
from crosstrack.tracking.paper.priors import AppearanceModel, compute_histogram
from support.phantom import CENTER, make_plane

UNLABELED = np.nan
LOG_HALF = np.log(0.5)


def test_sample_sphere_is_uniform():
    radii_mm = np.linalg.norm(sample_sphere(np.random.default_rng(0), CENTER, 4, 4000) - CENTER, axis=1)
    assert radii_mm[0] == 0
    assert 3.99 < radii_mm.max() <= 4
    assert (radii_mm < 2).mean() == pytest.approx(1 / 8, abs=0.02)


def test_hypotheses_match_sphere_cross_sections():
    grid = make_plane(CENTER, (0.6, 0, 0.8), spacing_mm=0.8, shape=(50, 50))
    particles = sample_sphere(np.random.default_rng(0), CENTER + 4 * grid.normal, 3, 40)
    hypotheses = Hypotheses(grid, CrossSectionTable.from_model(TumorModel.sphere(CENTER, 20), grid), particles)

    elevations_mm = (particles - CENTER) @ grid.normal
    assert hypotheses.integrate_map(np.ones(2500)) == pytest.approx(np.pi * (100 - elevations_mm**2), rel=0.05)
    distances_mm = np.linalg.norm(grid.compute_pixel_centers_ras().reshape(-1, 1, 3) - particles, axis=2)
    prior = hypotheses.compute_mean_mask()
    assert prior == pytest.approx((distances_mm < 10).mean(axis=1), abs=0.11)
    assert (prior[distances_mm.max(axis=1) < 9.7] == 1).all()
    assert (prior[distances_mm.min(axis=1) > 10.3] == 0).all()


def test_appearance_prior_matches_mixture_densities():
    rng, intensities = np.random.default_rng(0), np.linspace(-5, 5, 21)
    tumor = compute_histogram([rng.normal(-4, 0.8, 20_000), rng.normal(3, 1, 20_000)])
    f_fg, f_bg = (norm.pdf(intensities, -4, 0.8) + norm.pdf(intensities, 3, 1)) / 2, norm.pdf(intensities)
    prior = AppearanceModel(tumor, compute_histogram([rng.normal(size=20_000)])).compute_prior(intensities)
    assert prior == pytest.approx(f_fg / (f_fg + f_bg), abs=0.03)


def make_layer(origin, lateral, labels, intensity=0.0, prior=0.0):
    """One row of pixels."""
    plane, ones = ImagePlane.from_steps(origin, lateral, (0, np.linalg.norm(lateral), 0), (1, len(labels))), np.ones(3)
    return GridLayer(Patch(plane, intensity * ones, ones > 0), prior * ones, np.array(labels, float))


@pytest.mark.parametrize(
    ("alphas", "expected_weights"),
    [
        pytest.param((0, 0, 0), (1, 1), id="unweighted"),
        pytest.param((LOG_HALF, 0, 0), (1 / 2, 1 / 16), id="halved_per_squared_intensity_difference"),
        pytest.param((0, 4 * LOG_HALF, 0), (1 / 2, 1 / 8), id="halved_per_quarter_of_prior_difference"),
        pytest.param((0, 0, LOG_HALF), (1 / 4, 1 / 4), id="halved_per_mm"),
        pytest.param((LOG_HALF, 4 * LOG_HALF, LOG_HALF), (1 / 16, 1 / 512), id="factors_multiply"),
    ],
)
def test_neighbor_edge_weight_decreases_with_dissimilarity(alphas, expected_weights):
    row = make_layer(
        (0, 0, 0), (2, 0, 0), [1, UNLABELED, 0], intensity=np.array([3, 2, 0]), prior=np.array([1, 0.75, 0])
    )
    graph = JointGraph([row]).to_graph(*alphas)
    assert (*graph.foreground_weights, *graph.background_weights) == pytest.approx(expected_weights)


def test_reference_edge_connects_pixel_at_same_position():
    row = make_layer((0, 0, 0), (2, 0, 0), [0, UNLABELED, 0])
    shifted_reference = make_layer((2, 0, 0), (2, 0, 0), [1, 0, 0], intensity=np.array([1, 0, 0]), prior=1.0)
    joint_graph = JointGraph([row])
    joint_graph.add_reference_edges(row, shifted_reference, gap_mm=3)
    # Halved once for the intensity, once for the prior, and three times for the gap.
    assert joint_graph.to_graph(LOG_HALF, LOG_HALF, LOG_HALF).foreground_weights == pytest.approx([1 / 32])


def test_intersection_edges_connect_only_crossing_pixels():
    oblique = np.array([0.6, 0, 0.8])
    planes = [make_layer((0, 0, 0), (1, 0, 0), [UNLABELED] * 3), make_layer((2, 0, 0) - oblique, oblique, [0, 1, 0])]
    graph = JointGraph(planes).to_graph(0, 0, -1)
    assert (graph.foreground_weights, graph.background_weights) == (pytest.approx([0, 0, 1]), pytest.approx([0, 0, 0]))


@pytest.mark.parametrize(("attenuation_sd", "expected_valid_fraction"), [(0, 1), (8, 0)])
def test_sample_patch_masks_oblique_shadow(attenuation_sd, expected_valid_fraction):
    plane = make_plane(CENTER, (1, 0, 0), spacing_mm=0.8, shape=(48, 48))
    row, column = np.indices(plane.shape)
    lateral = (column - 0.3 * (row - 24)).ravel()
    pixels = np.random.default_rng(0).normal(100, 1, lateral.shape) - attenuation_sd * (lateral > 20)
    patch = sample_patch(Frame(pixels.reshape(plane.shape), 0, plane), plane, np.ones(48 * 48, bool), 0, extended=True)
    assert patch.valid_mask[lateral > 23].mean() == pytest.approx(expected_valid_fraction, abs=0.02)
    assert patch.valid_mask[lateral < 17].all()
    assert (patch.intensity[lateral < 17].mean(), patch.intensity[lateral < 17].std()) == pytest.approx(
        (0, 1), abs=0.15
    )
