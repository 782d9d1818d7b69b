import numpy as np
import pytest

from crosstrack import InputError, Trace
from crosstrack.simulation.anatomy.synthetic_abdomen import LIVER_RAS, build_synthetic_abdomen
from crosstrack.simulation.case import simulate_case
from crosstrack.simulation.experiment import find_liver_center, simulate_paper_cases
from crosstrack.simulation.motion.analytic import compute_breathing_displacement
from crosstrack.simulation.motion.phase_weights import build_periodic_weights, build_trace_weights
from crosstrack.simulation.settings import SimulationSettings
from crosstrack.simulation.shapes import build_synthetic_tumor

ANTERIOR_PROBE_AXIS = (0, -1, 0)


def simulate_breathing(trace=None, **settings):
    return simulate_case(
        build_synthetic_abdomen(), LIVER_RAS, SimulationSettings(beam=ANTERIOR_PROBE_AXIS, **settings), trace=trace
    )


def test_breathing_displacement_follows_cosine_power_from_exhale():
    displacements_mm = compute_breathing_displacement(
        [0, 1, 2, 4], SimulationSettings(amplitude_mm=(0, 0, -12), exponent=2)
    )
    assert displacements_mm[:, 2] == pytest.approx([0, -3, -12, 0])


@pytest.mark.parametrize(("hysteresis", "is_loop"), [(0, False), (0.04, True)])
def test_breathing_displacement_separates_inhalation_and_exhalation_by_hysteresis(hysteresis, is_loop):
    inhalation_mm, exhalation_mm = compute_breathing_displacement([1, 3], SimulationSettings(hysteresis=hysteresis))
    assert inhalation_mm[2] == pytest.approx(exhalation_mm[2])
    assert (abs(inhalation_mm[1] - exhalation_mm[1]) > 0.5) == is_loop


def test_analytic_deformation_is_largest_at_diaphragm_and_zero_at_spine():
    dome, inferior, spine = points = np.array([(60.0, 0, 45), (30, 10, -90), (0, -62, 0)])
    displacements_mm = np.linalg.norm(
        simulate_breathing().motion.to_reference(points, 2.0) - [dome, inferior, spine], axis=1
    )
    assert displacements_mm[0] > 12 > displacements_mm[1] > 3
    assert displacements_mm[2] == 0


def test_analytic_deformation_keeps_jacobian_positive_at_large_amplitude():
    motion = simulate_breathing(amplitude_mm=(10, 20, -40), rotation_deg=(5, 5, 5), stretch_percent=(0, 0, 10)).motion
    points = np.random.default_rng(0).uniform((-150, -105, -100), (150, 105, 90), (20000, 3))
    derivatives = [motion.to_reference(points + h, 2.0) - motion.to_reference(points - h, 2.0) for h in np.eye(3) / 2]
    assert np.linalg.det(np.stack(derivatives, axis=-1)).min() > 0


def test_analytic_deformation_follows_trace_relative_to_first_sample():
    trace = Trace(np.array([100.0, 101, 102]), np.array([(50.0, 50, 50), (52, 50, 40), (50, 53, 55)]))
    case = simulate_breathing(trace, fps=2)
    displacements_mm = [(0, 0, 0), (1, 0, -5), (2, 0, -10), (1, 1.5, -2.5)]
    assert case.truth.positions_ras == pytest.approx(np.add(LIVER_RAS, displacements_mm))
    for time_s, position in zip(case.times_s, case.truth.positions_ras, strict=True):
        assert case.motion.to_reference(position[None], time_s)[0] == pytest.approx(LIVER_RAS, abs=0.01)


def test_analytic_deformation_rejects_trace_in_wrong_unit():
    with pytest.raises(InputError, match="Check its units"):
        simulate_breathing(Trace(np.arange(2.0), np.array([(0, 0, 0), (0, 0, 9000.0)])))


def test_ground_truth_areas_match_imaged_sphere_cross_sections():
    truth = simulate_breathing(seconds=4, fps=2, amplitude_mm=(0, 0, -12), contact_lost_s=[(3.4, 4)]).truth
    offsets_mm = truth.positions_ras[:-1, 2] - LIVER_RAS[2]
    assert truth.areas_mm2[:-1, 0] == pytest.approx(np.pi * np.maximum(100 - offsets_mm**2, 0), abs=6)
    assert truth.areas_mm2[:-1, 1] == pytest.approx(np.pi * 100, rel=0.03)
    assert truth.areas_mm2[-1].tolist() == [0, 0]


@pytest.mark.parametrize("shape", ["ball", "pear", "v", "two-bodies"])
def test_synthetic_tumor_has_requested_centroid_and_extent(shape):
    model = build_synthetic_tumor((1, 2, 3), shape, 30)
    assert model.centroid_ras == pytest.approx((1, 2, 3))
    assert np.ptp(model.mask.corners_ras, axis=0).max() == pytest.approx(30, abs=1)


def test_find_liver_center_returns_point_inside_liver():
    assert np.linalg.norm(find_liver_center(build_synthetic_abdomen()) - (52, 6, -12)) < 40


def test_paper_cases_have_published_out_of_plane_gaps():
    ct = build_synthetic_abdomen()
    gap_statistics = []
    for _, case in simulate_paper_cases(
        ct, np.array(LIVER_RAS), SimulationSettings(seconds=2, period_s=2, beam=ANTERIOR_PROBE_AXIS)
    ):
        is_out_of_plane = case.truth.areas_mm2 == 0
        gap_statistics.append((is_out_of_plane.any(axis=1).sum(), is_out_of_plane.all(axis=1).any()))
    assert gap_statistics[:3] == [(0, False), (8, False), (19, False)]
    assert [is_out_of_both for _, is_out_of_both in gap_statistics[3:]] == [True, False, False]


def test_periodic_weights_interpolate_uneven_phases_from_reference():
    weights = build_periodic_weights([0, 20, 50, 75], start_percent=50, period_s=10)
    assert weights([0, 2.5, 5, 7, 10]) == pytest.approx(np.eye(4)[[2, 3, 0, 1, 2]], abs=1e-9)


def test_trace_weights_select_phases_by_amplitude_and_direction():
    displacements_mm = np.array(
        [(0, 0, -10), (0, 2, -5), (0, 0, 0), (0, -2, -5.0)]
    )  # inhale, exhalation, exhale, inhalation
    times_s = np.arange(0, 18, 0.05)
    chest_trace = Trace(times_s, np.outer(-np.cos(2 * np.pi * times_s / 6), (0, 3, 0)))
    moved = build_trace_weights([0, 25, 50, 75], displacements_mm, chest_trace)([6, 7.5, 9, 10.5]) @ displacements_mm
    assert moved == pytest.approx(displacements_mm[[2, 3, 0, 1]], abs=0.3)
