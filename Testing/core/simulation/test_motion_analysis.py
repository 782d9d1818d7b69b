from dataclasses import replace

import numpy as np
import pytest

from crosstrack import InputError
from crosstrack.data import TumorModel, Volume
from crosstrack.data.affine import translation
from crosstrack.data.volume import Phases
from crosstrack.simulation import case as case_module
from crosstrack.simulation.anatomy.synthetic_abdomen import build_synthetic_abdomen
from crosstrack.simulation.motion.analysis import (
    MotionAnalysis,
    RegistrationError,
    analyze_motion,
    compute_hysteresis_mm,
)
from crosstrack.simulation.motion.result import MotionResult
from crosstrack.simulation.settings import SimulationSettings
from support.known_motion import (
    compute_uniform_scale,
    generate_phases,
    generate_sliding_lung_phases,
    insert_sphere,
    resample_volume,
)
from support.simulated import compute_centroid

CENTER_RAS = np.array([55.0, 10, 15])
MODEL = TumorModel.sphere(CENTER_RAS, 20)
POINT_RAS = CENTER_RAS + np.array([12, -9, -6])
PERCENTS = (0, 30, 50, 70)
DISPLACEMENTS_MM = np.array([(0, 0, 0), (0, 0, 9), (0, 0, 12), (0, 0, 8.0)])
SPHERE_ML = 4 / 3 * np.pi


def resample_abdomen(shape=(40, 40, 40)):
    return resample_volume(build_synthetic_abdomen(), CENTER_RAS, np.diag([2, 2, 2.5]), shape)


def generate_translated_phases(displacements_mm, shape=(40, 40, 40)):
    grids = [resample_abdomen(shape)] * len(displacements_mm)
    return generate_phases(build_synthetic_abdomen(), CENTER_RAS, displacements_mm, compute_uniform_scale, 10, grids)[0]


def compute_swept_volume_ml(length_mm):
    return SPHERE_ML + np.pi * length_mm / 10


@pytest.fixture(scope="module")
def analysis():
    phases = Phases(generate_translated_phases(DISPLACEMENTS_MM).volumes, PERCENTS)
    return analyze_motion(phases, MODEL, [POINT_RAS], reference_phase=0)


def test_trajectory_matches_applied_motion(analysis):
    assert analysis.trajectory_ras == pytest.approx(CENTER_RAS + DISPLACEMENTS_MM, abs=0.3)
    assert analysis.peak_to_peak_mm == pytest.approx((0, 0, 12), abs=0.3)


def test_reference_mask_keeps_thick_slices_as_drawn(analysis):
    mask = Volume(np.ones((4, 10, 10), bool), translation(CENTER_RAS - (5.3, 4.6, 4.2)) @ np.diag([1, 1, 3, 1]))
    model = TumorModel(mask)
    reference = TumorModel(replace(analysis, model=model).contours[0].mask)
    assert reference.volume_ml == pytest.approx(model.volume_ml)
    assert reference.centroid_ras == pytest.approx(model.centroid_ras, abs=0.01)


def test_point_trajectories_match_applied_motion(analysis):
    assert analysis.point_trajectories_ras[:, 0] == pytest.approx(POINT_RAS + DISPLACEMENTS_MM, abs=0.4)


def test_volumes_match_swept_sphere(analysis):
    expected_ml = {
        "GTV": SPHERE_ML,
        "ITV": compute_swept_volume_ml(12),
        "ITV_gated": compute_swept_volume_ml(4),
        "GTV_midposition": SPHERE_ML,
    }
    assert MotionResult(analysis, ["marker"], (30, 70)).volumes_ml == pytest.approx(expected_ml, rel=0.05)


def test_gated_itv_wraps_around_cycle(analysis):
    itv = analysis.compute_itv((60, 10))
    assert compute_centroid(itv.voxels, itv.ijk_to_ras) == pytest.approx(CENTER_RAS + np.array([0, 0, 4]), abs=0.3)


@pytest.mark.parametrize(
    ("gate_percent", "expected_message"), [((5, 20), "none of the phases"), ((30, 170), "0 to 100")]
)
def test_gated_itv_rejects_invalid_window(analysis, gate_percent, expected_message):
    with pytest.raises(InputError, match=expected_message):
        analysis.compute_itv(gate_percent)


def test_mid_position_weights_uneven_phases_by_duration(analysis):
    expected_ras = CENTER_RAS + np.array([0.3, 0.25, 0.2, 0.25]) @ DISPLACEMENTS_MM
    gtv = analysis.compute_mid_position_gtv()

    assert analysis.mid_position_ras == pytest.approx(expected_ras, abs=0.2)
    assert compute_centroid(gtv.voxels, gtv.ijk_to_ras) == pytest.approx(expected_ras, abs=0.25)


@pytest.mark.parametrize("width_mm", [0, 3])
def test_hysteresis_equals_minor_axis_of_elliptical_trajectory(width_mm):
    angles = np.linspace(0, 2 * np.pi, 10, endpoint=False)
    trajectory_ras = np.outer(np.cos(angles), (0, 3, -4)) + np.outer(np.sin(angles), (width_mm / 2, 0, 0))
    assert compute_hysteresis_mm(np.arange(0, 100, 10), trajectory_ras) == pytest.approx(width_mm, abs=0.02)


def test_hysteresis_is_none_for_two_phases():
    assert compute_hysteresis_mm((0, 50), np.eye(3)[:2]) is None


def test_simulate_case_reuses_stored_analysis(analysis, tmp_path, monkeypatch):
    np.savez(tmp_path / "motion.npz", **analysis.to_arrays())
    with np.load(tmp_path / "motion.npz") as arrays:
        restored = MotionAnalysis.from_arrays(arrays, analysis.phases)
    monkeypatch.delattr(case_module, "analyze_motion")

    settings = SimulationSettings(mode="ct", period_s=10)
    case = case_module.simulate_case(analysis.phases, MODEL, settings, reference_phase=0, motion_analysis=restored)

    assert case.motion.compute_position([0, 3, 5, 7]) == pytest.approx(analysis.trajectory_ras)


def test_from_arrays_rejects_different_4dct(analysis):
    with pytest.raises(InputError, match="different 4DCT"):
        MotionAnalysis.from_arrays(analysis.to_arrays(), Phases(analysis.phases.volumes[::-1], PERCENTS))


@pytest.mark.parametrize(
    ("model", "reference_phase", "expected_message"),
    [(TumorModel.sphere(POINT_RAS, 20), 0, "not computed for this tumor"), (MODEL, 50, "reference phase 0%")],
)
def test_simulate_case_rejects_analysis_of_different_inputs(analysis, model, reference_phase, expected_message):
    with pytest.raises(InputError, match=expected_message):
        case_module.simulate_case(analysis.phases, model, reference_phase=reference_phase, motion_analysis=analysis)


def test_registration_recovers_40_mm_displacement():
    phases = generate_translated_phases([(0, 0, 0), (3, 10, -38.5)], (60, 50, 50))
    displacement_mm = analyze_motion(phases, MODEL, reference_phase=0).trajectory_ras[1] - CENTER_RAS
    assert displacement_mm == pytest.approx((3, 10, -38.5), abs=0.5)


@pytest.mark.parametrize("padding_hu", [-3024, -1024, -1000])
def test_registration_ignores_padding_of_truncated_phase(padding_hu):
    phases = generate_translated_phases([(0, 0, 0), (0, 4, -11)])
    for volume in phases.volumes:
        volume.voxels[:13] = padding_hu
    displacement_mm = analyze_motion(phases, points_ras=[CENTER_RAS], reference_phase=0).point_trajectories_ras[1, 0]
    assert displacement_mm - CENTER_RAS == pytest.approx((0, 4, -11), abs=0.5)


def test_registration_separates_sliding_lung_from_chest_wall():
    lung_ras, wall_ras = (18, 0, 10), (42, 0, 15)
    phases = generate_sliding_lung_phases(displacement_mm=-22, density_change_hu=-100)

    moved_ras = analyze_motion(phases, points_ras=[lung_ras, wall_ras], reference_phase=0).point_trajectories_ras[1]

    assert np.linalg.norm(moved_ras - [(18, 0, -12), wall_ras], axis=1).max() < 2


def generate_noise(seed):
    return Volume(np.random.default_rng(seed).normal(50, 20, (40, 40, 40)), resample_abdomen().ijk_to_ras)


FAILING_PAIRS = {
    "unrelated anatomy": lambda ct: (ct, Volume(ct.voxels.swapaxes(0, 1)[::-1], ct.ijk_to_ras)),
    "no structure": lambda ct: (generate_noise(0), generate_noise(1)),
    "beyond search range": lambda ct: generate_translated_phases([(0, 0, 0), (0, 0, -85)]).volumes,
    "missing lesion": lambda ct: (insert_sphere(ct, CENTER_RAS, 0), ct),
}


@pytest.mark.parametrize("name", FAILING_PAIRS)
def test_failed_registration_yields_no_motion(name):
    result = analyze_motion(Phases(FAILING_PAIRS[name](resample_abdomen()), (0, 50)), MODEL, reference_phase=0)

    assert list(result.failures) == [50]
    assert not result.contours[1].mask.voxels.any()
    with pytest.raises(RegistrationError, match="in phase 50%"):
        result.compute_itv()


def test_failed_registration_yields_no_points():
    phases = Phases(FAILING_PAIRS["unrelated anatomy"](resample_abdomen()), (0, 50))
    result = analyze_motion(phases, points_ras=[CENTER_RAS, POINT_RAS], reference_phase=0)
    with pytest.raises(RegistrationError, match="in phase 50%"):
        _ = result.point_trajectories_ras


@pytest.mark.parametrize(
    ("phase_count", "options", "expected_message"),
    [
        (2, {"points_ras": [CENTER_RAS, (55, 10, 400)], "reference_phase": 0}, "Point 2, at .* lies outside"),
        (2, {"points_ras": [(55, 10, -30)], "reference_phase": 0}, "without its padding"),
        (2, {"points_ras": [(1, 2)], "reference_phase": 0}, r"expected \(n, 3\)"),
        (2, {"points_ras": [CENTER_RAS]}, "Specify the reference phase"),
        (2, {"reference_phase": 0}, "no target"),
        (1, {"model": MODEL, "reference_phase": 0}, "two or more distinct phases"),
    ],
)
def test_analyze_motion_rejects_invalid_input(phase_count, options, expected_message):
    ct = resample_abdomen()
    ct.voxels[:6] = -1024
    with pytest.raises(InputError, match=expected_message):
        analyze_motion(Phases((ct,) * phase_count, (0, 50)[:phase_count]), **options)
