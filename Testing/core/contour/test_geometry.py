import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from crosstrack.contour.keyframe.bspline import BSplineBasis, build_regularizer, multiply_banded, solve_banded
from crosstrack.contour.keyframe.parameters import RegularizerWeights
from crosstrack.contour.keyframe.preprocessing import IntensityNormalizer
from crosstrack.contour.patch_grid import PatchGrid
from crosstrack.contour.srs.energies import compute_region_term, estimate_flow
from crosstrack.data.segment_mask import SegmentMask
from crosstrack.imaging.level_sets import compute_signed_distance
from crosstrack.qa.contour_metrics import compare_contours
from support.contour_phantoms import make_disk, make_texture


def make_circle_level_set(radius=10.3):
    rows, columns = np.indices((40, 50))
    return np.float32(np.hypot(columns - 22.4, rows - 18.7) - radius)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=20)))
def test_segment_mask_round_trips(mask):
    segment_mask = SegmentMask.from_mask(mask)
    assert (segment_mask.to_mask(mask.shape) == mask).all()
    assert (segment_mask.area_px, segment_mask.lost) == (mask.sum(), not mask.any())


def test_segment_mask_contours_are_subpixel():
    (curve,) = SegmentMask.from_level_set(make_circle_level_set(), corner=(100, 200)).contours
    np.testing.assert_allclose(np.hypot(curve[:, 0] - 222.4, curve[:, 1] - 118.7), 10.3, atol=0.03)


def test_segment_mask_from_contours_preserves_area():
    segment_mask = SegmentMask.from_contours(SegmentMask.from_level_set(make_circle_level_set()).contours, (40, 50))
    assert segment_mask.area_px == pytest.approx(np.pi * 10.3**2, rel=0.02)
    np.testing.assert_allclose(segment_mask.centroid_px, (22.4, 18.7), atol=0.1)


def test_signed_distance_preserves_zero_crossing():
    level_set = make_circle_level_set()
    distance = compute_signed_distance(level_set * 7)
    np.testing.assert_allclose(distance[np.abs(level_set) < 0.4], level_set[np.abs(level_set) < 0.4], atol=0.05)
    np.testing.assert_allclose(distance, level_set, atol=0.8)


def test_bspline_recovers_field_from_intensity_changes():
    rng, basis = np.random.default_rng(0), BSplineBasis((40, 50), 10)
    coefficients, (gradient_x, gradient_y) = rng.normal(size=basis.size), np.float32(rng.normal(size=(2, 40, 50)))
    field = basis.compute_field(coefficients)
    equations = basis.build_normal_equations(
        gradient_x, gradient_y, np.ones_like(gradient_x), gradient_x * field[..., 0] + gradient_y * field[..., 1]
    )
    np.testing.assert_allclose(solve_banded(*equations), coefficients, atol=0.01)


def test_bspline_fit_inverts_field():
    basis = BSplineBasis((40, 50), 10)
    coefficients = np.random.default_rng(0).normal(size=basis.size)
    np.testing.assert_allclose(basis.fit_field(basis.compute_field(coefficients)), coefficients, atol=1e-3)


@pytest.mark.parametrize(
    ("dark_region", "expected_rows"),
    [
        pytest.param(np.s_[20:26], range(20, 26), id="band"),
        pytest.param(np.s_[20:26, :30], [], id="partial_band"),
        pytest.param(np.s_[30:], [], id="wide_region"),
    ],
)
def test_normalizer_masks_only_narrow_bands_across_patch(dark_region, expected_rows):
    pixels = np.full((64, 64), 100, np.float32)
    pixels[dark_region] = 2
    pixels[45:56:10] += 8
    normalizer = IntensityNormalizer(None, np.float32(0), np.float32(100), is_zero_invalid=False)
    _, valid_mask = normalizer.extract_masked_image(PatchGrid.from_frame_shape(pixels.shape), pixels, pixels)
    assert np.flatnonzero(~valid_mask.all(axis=1)).tolist() == list(expected_rows)


@pytest.mark.parametrize(("matrix", "is_conformal"), [([[1, -2], [2, 1]], True), ([[1, 0], [0, -1]], False)])
def test_regularizer_is_zero_only_for_conformal_fields(matrix, is_conformal):
    coefficients = (np.dstack(np.indices((5, 6))[::-1]) @ np.transpose(matrix)).ravel().astype(float)
    cost = coefficients @ multiply_banded(
        build_regularizer((5, 6), RegularizerWeights(1.0, 0.0, 1.0, 0.0)), coefficients
    )
    assert (abs(cost) < 1e-9) == is_conformal


def test_flow_points_from_previous_to_current_frame():
    texture = make_texture((80, 80), np.random.default_rng(0), 2.0) / 40
    flow = estimate_flow(texture[9:73, 6:70], texture[8:72, 8:72], np.ones((64, 64), np.float32))
    np.testing.assert_allclose(np.median(flow[16:48, 16:48], axis=(0, 1)), (2, -1), atol=0.25)


def test_region_term_is_negative_for_foreground_intensity():
    force = compute_region_term(cv2.blur(np.float32(make_circle_level_set(12) < 0), (3, 3)), make_circle_level_set(11))
    assert force[18, 22] < 0 < force[18, 37]


def test_compare_contours_matches_concentric_disk_geometry():
    scores = compare_contours(make_disk((48, 48), 20), make_disk((48, 48), 30), spacing=(0.5, 0.5))
    assert scores["dice"] == pytest.approx(2 * 400 / 1300, abs=0.01)
    assert [scores[name] for name in ("mad", "hausdorff", "hausdorff95")] == pytest.approx([5, 5, 5], abs=0.45)
    assert scores["centroid"] == pytest.approx(0)


def test_hausdorff95_ignores_outlier():
    with_outlier = make_disk((48, 48), 20) | make_disk((90, 48), 1)
    scores = compare_contours(with_outlier, make_disk((48, 48), 20))
    assert (scores["hausdorff"], scores["hausdorff95"]) == (23, 0)


def test_compare_contours_has_no_distance_for_empty_mask():
    scores = compare_contours(make_disk((48, 48), 0), make_disk((48, 48), 9))
    assert scores["dice"] == 0
    assert np.isnan(scores["mad"])
