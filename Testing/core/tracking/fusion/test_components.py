"""The default tracker's components, on inputs with analytic answers."""

import numpy as np
import pytest
from scipy import fft, ndimage

from crosstrack import Frame, TumorModel
from crosstrack.tracking.fusion.boundary_measurement import BoundaryModel
from crosstrack.tracking.fusion.detection import BoundaryDetector
from crosstrack.tracking.fusion.gradient_slices import compute_gradient_slice
from crosstrack.tracking.fusion.kalman_filter import MotionKalmanFilter
from crosstrack.tracking.fusion.localization import list_misorientations
from crosstrack.tracking.fusion.motion_estimation import MotionEstimator
from crosstrack.tracking.fusion.overlay_removal import OverlayRemover
from crosstrack.tracking.fusion.parameters import FusionParameters
from crosstrack.tracking.fusion.preprocessing import extract_region, find_field_of_view
from crosstrack.tracking.fusion.section_area import SectionAreaEstimator
from crosstrack.tracking.fusion.speckle_tracking import compute_texture, measure_displacement
from support.phantom import CENTER, make_moving_sphere, make_plane

PARAMETERS = FusionParameters()
PLANE = make_plane(CENTER, (-1, 0, 0))
IN_PLANE = np.eye(3)[:2]


def make_speckle(seed, shift_px=(0, 0)):
    spectrum = ndimage.fourier_gaussian(fft.fft2(np.random.default_rng(seed).normal(size=PLANE.shape)), 1.0)
    return 130 + 70 * fft.ifft2(ndimage.fourier_shift(spectrum, shift_px[::-1])).real


def make_region(pixels):
    return extract_region(Frame(pixels, 0.0, PLANE), CENTER, 24, 0.5)


def register_images(first, second):
    textures = [compute_texture(make_region(pixels), PARAMETERS.speckle_map.band) for pixels in (first, second)]
    return measure_displacement(*textures, np.zeros(3), np.eye(3), PARAMETERS.registration, is_gated=False)


def make_slices(case):
    regions = [extract_region(next(iter(recording)), CENTER, 30, 1.0) for recording in case.recordings]
    return [compute_gradient_slice(region, CENTER, case.model.radius_mm, PARAMETERS.gradient) for region in regions]


@pytest.mark.parametrize("shift_px", [(0.3, -0.2), (2.5, 1.75), (-16.4, 3.1)])
def test_measure_displacement_recovers_subpixel_shift(shift_px):
    measurement = register_images(make_speckle(0), make_speckle(0, shift_px))

    assert measurement.displacement_px == pytest.approx(shift_px, abs=0.05)


def test_measure_displacement_rejects_unrelated_speckle():
    assert register_images(make_speckle(0), make_speckle(1)) is None


def test_compute_texture_rejects_uniform_region():
    assert compute_texture(make_region(np.full(PLANE.shape, 90)), PARAMETERS.speckle_map.band) is None


def test_find_field_of_view_keeps_enclosed_zeros():
    assert find_field_of_view(np.array([[0, 5, 0, 5, 0], [0, 0, 0, 0, 0]])).tolist() == [[0, 1, 1, 1, 0], [0] * 5]


def test_kalman_filter_adds_variances_along_keyframe_chain():
    kalman_filter = MotionKalmanFilter(PARAMETERS.respiration)
    kalman_filter.clone_position("start")
    for _ in range(4):
        kalman_filter.clone_position("latest")
        kalman_filter.predict(1.0)
        kalman_filter.update_displacement("latest", IN_PLANE, np.array([1.0, 0.0]), 0.01 * np.eye(2))

    displacement, covariance = kalman_filter.get_displacement("start")

    assert displacement[0] == pytest.approx(4, abs=0.1)
    assert covariance[0, 0] == pytest.approx(4 * 0.01, rel=0.05)


def test_kalman_filter_loop_closure_corrects_intermediate_keyframe():
    kalman_filter = MotionKalmanFilter(PARAMETERS.respiration)
    for key, measured_mm in (("start", 1.2), ("middle", -0.8)):
        kalman_filter.clone_position(key)
        kalman_filter.predict(1.0)
        kalman_filter.update_displacement(key, IN_PLANE, np.array([measured_mm, 0.0]), 0.01 * np.eye(2))

    kalman_filter.update_displacement("start", IN_PLANE, np.zeros(2), 1e-6 * np.eye(2))

    assert kalman_filter.get_mean_displacement("middle")[0] == pytest.approx(-1.0, abs=0.02)


def test_kalman_filter_expects_maneuver_to_continue():
    kalman_filter = MotionKalmanFilter(PARAMETERS.respiration)
    kalman_filter.clone_position("start")
    kalman_filter.predict(0.05)
    kalman_filter.update_displacement("start", IN_PLANE, np.array([4.0, 0.0]), 0.01 * np.eye(2), maneuver_gate=12)

    kalman_filter.predict(0.05)

    assert kalman_filter.get_displacement("start")[1][0, 0] > 3**2


def test_kalman_filter_prediction_stays_bounded():
    kalman_filter = MotionKalmanFilter(PARAMETERS.respiration)
    kalman_filter.clone_position("start")
    kalman_filter.predict(0.1)
    kalman_filter.update_displacement("start", IN_PLANE, np.array([1.0, 0.0]), 0.01 * np.eye(2))

    kalman_filter.predict(600.0)

    assert kalman_filter.get_mean_displacement("start") == pytest.approx(np.zeros(3), abs=1e-6)


def test_motion_estimator_does_not_drift_over_many_breaths():
    case = make_moving_sphere(2.0, 10, period_s=2.0)
    frames = [list(recording) for recording in case.recordings]
    estimator = MotionEstimator(PARAMETERS)
    variances = []
    for index in range(15 * 20 + 1):
        estimator.predict(0.1 * (index > 0))
        center_ras = CENTER + estimator.get_displacement()[0]
        estimator.update({i: extract_region(frames[i][index % 20], center_ras, 24, 0.5) for i in (0, 1)}, 0.1 * index)
        variances.append(estimator.get_displacement()[1].trace())

    assert estimator.get_displacement()[0] == pytest.approx(np.zeros(3), abs=0.05)
    assert variances[-1] < 1.5 * variances[20]


def test_boundary_detector_proposes_true_position():
    case = make_moving_sphere(0.1, offset_mm=(4, -7, 2))

    [(position, _)] = BoundaryDetector(case.model, 3.0, 15.0, 48).find_candidates(make_slices(case), np.zeros(3), 1)

    assert position == pytest.approx([4, -7, 2], abs=1.2)


def test_boundary_model_refines_position():
    case = make_moving_sphere(0.1, offset_mm=(1, -1.5, 0.5), contrast_db=-15)
    boundary_model = BoundaryModel(case.model, PARAMETERS.boundary)

    position, _ = boundary_model.refine_position(boundary_model.fit_slices(make_slices(case), np.zeros(3)))

    assert position == pytest.approx([1, -1.5, 0.5], abs=0.35)


@pytest.mark.parametrize(("contrast_db", "is_lesion"), [(0, False), (-10, True), (10, True)])
def test_boundary_model_log_odds_separate_lesion_from_speckle(contrast_db, is_lesion):
    case = make_moving_sphere(0.1, contrast_db=contrast_db)

    fit = BoundaryModel(case.model, PARAMETERS.boundary).fit_slices(make_slices(case), np.zeros(3))

    assert (fit.log_odds > 20) == is_lesion


def test_list_misorientations_keeps_the_intersection():
    matrices = list_misorientations({0: PLANE, 1: make_plane(CENTER, (-0.5, 0, -(0.75**0.5)))})

    assert len({tuple(matrix.round(6).ravel() + 0) for matrix in [np.eye(3), *matrices]}) == 8
    assert np.array(matrices) @ [0, 1, 0] == pytest.approx(np.tile([0, 1, 0], (7, 1)))


@pytest.mark.parametrize(("elevation_mm", "expected_mm2"), [(0, np.pi * 100), (8, np.pi * 36), (11, 0)])
def test_section_area_matches_sphere(elevation_mm, expected_mm2):
    estimator = SectionAreaEstimator(TumorModel.sphere(CENTER, 20))

    area_mm2 = estimator.compute_area_mm2(make_region(make_speckle(0)), CENTER + elevation_mm * PLANE.normal)

    assert area_mm2 == pytest.approx(expected_mm2, rel=0.15)


def test_overlay_remover_fills_in_saturated_line():
    pixels = make_speckle(0).clip(1, 200).astype(np.uint8)
    pixels[60, 40:90] = 255

    frame = OverlayRemover(30, PARAMETERS.overlay).remove_overlay(Frame(pixels, 0.0, PLANE), CENTER)

    assert frame.pixels.max() <= 200
