import numpy as np
import pytest

from crosstrack import TumorModel
from crosstrack.data.treatment import Treatment
from crosstrack.io.volumes import read_volume
from crosstrack.planning.beams import build_treatment
from crosstrack.planning.settings import PlanSettings
from crosstrack.simulation.acoustic_window.results import Exclusion
from crosstrack.simulation.acoustic_window.search import WindowSearch, find_default_placement
from crosstrack.simulation.ultrasound.placement import Placement
from crosstrack.simulation.ultrasound.transducers import TRANSDUCERS
from support.planning import (
    BREATH_MM,
    TUMOR_RAS,
    add_arm,
    add_layer,
    cast_independent_rays,
    compute_coordinates,
    limit_field_of_view,
    make_torso,
    paint,
)

TORSO, BONELESS = make_torso(), make_torso(ribs=False)
R, A, S = compute_coordinates(TORSO)
TUMOR = TumorModel.sphere(TUMOR_RAS, 16)
LATERAL_TUMOR = TumorModel.sphere((60, 0, 0), 16)
ANTERIOR_RAS, RIGHT_RAS, POSTERIOR_RAS = (48, 78, -3), (120, 0, -3), (40, -80, -3)
MATRIX = TRANSDUCERS["matrix"]


def create_search(ct, model=TUMOR, displacements_mm=BREATH_MM, **settings):
    treatment = build_treatment(ct, model, displacements_mm, PlanSettings(**settings), None)
    return WindowSearch(ct, model, displacements_mm, MATRIX, treatment=treatment)


def assert_confirmed(ct, model, windows, gantry_angles_deg):
    assert len(windows) == 3
    results = [cast_independent_rays(ct, model.centroid_ras, item.to_dict(), gantry_angles_deg) for item in windows]
    assert all(result.is_valid for result in results), results


def test_find_windows_passes_independent_ray_cast_under_sheet():
    windows = create_search(add_layer(TORSO, 6, 3, 0), gantry_angles=(330, 90)).find_windows()

    assert_confirmed(TORSO, TUMOR, windows, (330, 90))
    skin_ras = np.array([window.placement.skin_ras for window in windows])
    assert np.linalg.norm(skin_ras - np.roll(skin_ras, 1, axis=0), axis=1).min() >= 25


def test_find_windows_passes_independent_ray_cast_on_real_ct_with_full_arc(data):
    ct, model = read_volume(data / "ct/abdomen.nii.gz"), TumorModel.sphere((62, 14, -240), 20)

    windows = create_search(ct, model, arc=[(181, 179)]).find_windows()

    assert_confirmed(ct, model, windows, range(360))


@pytest.mark.parametrize(
    "placement",
    [
        pytest.param(Placement((48, 78, 0), (-8, -43, 0)), id="through_rib"),
        pytest.param(Placement((40, 95, 18), (0, -60, -18)), id="off_skin"),
        pytest.param(Placement((40, 80, 18), (0, -45, -18)), id="near_beam"),
    ],
)
def test_independent_ray_cast_rejects_invalid_placement(placement):
    angles_deg = [0] if placement.skin_ras[1] == 80 else []

    assert not cast_independent_rays(TORSO, TUMOR_RAS, vars(placement), angles_deg).is_valid


@pytest.mark.parametrize(
    ("build_ct", "point_ras", "expected"),
    [
        pytest.param(lambda: BONELESS, RIGHT_RAS, Exclusion.NONE, id="clear"),
        pytest.param(lambda: TORSO, RIGHT_RAS, Exclusion.BONE, id="rib"),
        pytest.param(lambda: paint(TORSO, TORSO.voxels == 800, 170), RIGHT_RAS, Exclusion.BONE, id="faint_rib"),
        pytest.param(
            lambda: paint(BONELESS, np.hypot(R - 85, np.hypot(A, S)) < 8, -900), RIGHT_RAS, Exclusion.GAS, id="gas"
        ),
        pytest.param(
            lambda: paint(BONELESS, np.hypot(R - 60, np.hypot(A, S)) < 3, 3000), RIGHT_RAS, Exclusion.NONE, id="marker"
        ),
        pytest.param(lambda: add_arm(BONELESS, (152, 0)), RIGHT_RAS, Exclusion.NO_CONTACT, id="arm_in_contact"),
        pytest.param(lambda: add_arm(BONELESS, (165, 0), 28), RIGHT_RAS, Exclusion.OBSTRUCTED, id="arm_nearby"),
        pytest.param(lambda: add_layer(BONELESS, 0, 9, 150, R > 80), RIGHT_RAS, Exclusion.OBSTRUCTED, id="plate"),
        pytest.param(lambda: add_layer(BONELESS, 0, 40, -920, A < 30), RIGHT_RAS, Exclusion.OBSTRUCTED, id="cushion"),
        pytest.param(
            lambda: limit_field_of_view(BONELESS, (0, 0), 100, -1000), RIGHT_RAS, Exclusion.OUTSIDE_CT, id="truncated"
        ),
        pytest.param(lambda: BONELESS, (-120, 10, -3), Exclusion.NONE, id="at_depth_limit"),
        pytest.param(lambda: BONELESS, (-120, 10, -55), Exclusion.TOO_DEEP, id="too_deep"),
        pytest.param(lambda: BONELESS, (120, 0, -70), Exclusion.NO_CONTACT, id="oblique"),
    ],
)
def test_assess_point_reports_exclusion(build_ct, point_ras, expected):
    assert create_search(build_ct(), LATERAL_TUMOR).assess_point(point_ras).exclusion == expected


@pytest.mark.parametrize(
    ("patient_position", "under_ras", "above_ras"),
    [
        ("HFS", POSTERIOR_RAS, ANTERIOR_RAS),
        ("FFP", ANTERIOR_RAS, POSTERIOR_RAS),
        ("HFDR", RIGHT_RAS, (-110, 30, 0)),
        ("FFDL", (-110, 30, 0), RIGHT_RAS),
    ],
)
def test_assess_point_excludes_side_on_couch(patient_position, under_ras, above_ras):
    search = WindowSearch(BONELESS, TUMOR, BREATH_MM, MATRIX, treatment=Treatment(patient_position))

    assert search.assess_point(under_ras).exclusion == Exclusion.UNDER_PATIENT
    assert search.assess_point(above_ras).exclusion == Exclusion.NONE


@pytest.mark.parametrize(("gantry_deg", "expected"), [(270, "in_beam"), (90, "in_beam"), (0, "")])
def test_assess_point_excludes_entrance_and_exit_beam(gantry_deg, expected):
    assert (
        create_search(BONELESS, LATERAL_TUMOR, gantry_angles=[gantry_deg]).assess_point(RIGHT_RAS).exclusion == expected
    )


def test_assess_point_scores_lung_that_descends_on_inhalation():
    ct = paint(BONELESS, (np.abs(R - 90) < 10) & (np.abs(A) < 25) & (S > 8), -850)
    shadow_fractions = [
        create_search(ct, LATERAL_TUMOR, scale * BREATH_MM).assess_point((120, 0, 0)).shadow_fraction
        for scale in (0, 4)
    ]

    assert shadow_fractions[0] == 0
    assert shadow_fractions[1] > 0.1


def test_assess_point_uses_each_phase_of_4dct():
    inhale = paint(BONELESS, (np.abs(R - 90) < 10) & (np.abs(A) < 25), -850)
    search = WindowSearch(BONELESS, LATERAL_TUMOR, BREATH_MM[::4], MATRIX, phase_volumes=(BONELESS, inhale))

    window = search.assess_point(RIGHT_RAS)

    assert (window.shadow_fraction, window.visible_fraction) == (0.5, 0.5)


def test_assess_point_reports_time_out_of_plane():
    search = create_search(BONELESS, LATERAL_TUMOR, np.outer([0, 0, 0, 1], (0, 0, -24)))

    window = search.assess_point((120, 0, -4), roll_deg=0)

    assert (window.in_plane_fraction, window.visible_fraction) == (0.75, 1)


def test_assess_point_rolls_planes_away_from_rib():
    is_rib = (np.abs(R - 102) < 4) & (np.abs(S - 7.5) < 2) & (np.abs(A) < 2)
    search = create_search(paint(BONELESS, is_rib, 800), TumorModel.sphere((60, 0, 0), 30), 0 * BREATH_MM)

    assert search.assess_point((120, 0, 0)).shadow_fraction < search.assess_point((120, 0, 0), 0).shadow_fraction


def test_assess_point_aligns_one_plane_with_motion():
    search = create_search(BONELESS, LATERAL_TUMOR, np.outer(np.linspace(-1, 1, 9), (0, 3, 3 * np.sqrt(3))))

    lateral_axes = search.assess_point((120, 0, 0)).placement.compute_lateral_axes()

    assert np.abs(lateral_axes @ (0, 0.5, np.sqrt(0.75))).max() == pytest.approx(1)


def test_find_default_placement_returns_skin_position_without_window():
    ct = paint(BONELESS, np.hypot(R - 40, np.hypot(A - 35, S)) < 18, -850)

    placement = find_default_placement(ct, TUMOR, BREATH_MM, MATRIX)

    assert cast_independent_rays(ct, TUMOR_RAS, vars(placement)).skin_error_mm < 1
    assert placement.axis_ras[1] < 0
