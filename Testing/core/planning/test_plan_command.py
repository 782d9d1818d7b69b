import json
from dataclasses import replace

import numpy as np
import pytest

import crosstrack
from crosstrack import InputError, Trace, TumorModel, Volume
from crosstrack.cli.main import main
from crosstrack.data.volume import Phases
from crosstrack.io.images.nrrd_writer import write_volume
from crosstrack.jobs.plan import save_plan
from crosstrack.planning.planner import create_plan, prepare_search
from crosstrack.planning.prediction import select_frame_rate_hz, select_trace_segment
from crosstrack.planning.settings import PlanSettings
from crosstrack.simulation.anatomy.synthetic_abdomen import build_synthetic_abdomen
from support.four_dct import write_dicom_phase
from support.known_motion import generate_phases
from support.planning import TUMOR_RAS, cast_independent_rays, compute_coordinates, make_torso, paint, write_rtplan

TORSO = make_torso()
R, A, S = compute_coordinates(TORSO)
TUMOR = TumorModel.sphere(TUMOR_RAS, 20)
GANTRY_ANGLES_DEG = (100, 250)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A DICOM CT, a tumor and an RT Plan whose isocenter is the tumor's centroid."""
    directory = tmp_path_factory.mktemp("Doe_Jane")
    write_dicom_phase(directory / "ct", TORSO, 0, PatientPosition="HFS", SeriesDescription="Planning")
    write_volume(directory / "tumor.nrrd", replace(TUMOR.mask, voxels=TUMOR.mask.voxels.astype(np.uint8)))
    beams = [[{"GantryAngle": angle, "IsocenterPosition": [-40, -35, 0]}] for angle in GANTRY_ANGLES_DEG]
    write_rtplan(directory / "plan.dcm", beams, frame_of_reference_uid="1.9")
    write_rtplan(directory / "other.dcm", beams, frame_of_reference_uid="1.10")
    return directory


def run_plan(inputs, output_directory, *options, ct="ct"):
    arguments = ["--ct", inputs / ct, "--tumor", inputs / "tumor.nrrd", "--out", output_directory, *options]
    return main(["plan", *map(str, arguments)])


@pytest.fixture(scope="module")
def result_directory(inputs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("plan")
    options = ["--rtplan", inputs / "plan.dcm", "--placement-count", 1, "--echo-db", -6, "--case-label", "<Case 7>"]
    assert not run_plan(inputs, directory, *options)
    return directory


@pytest.fixture(scope="module")
def placements(result_directory):
    return json.loads((result_directory / "placements.json").read_text("utf-8"))


def test_plan_writes_placement_that_ray_cast_confirms(placements):
    (placement,) = placements["placements"]

    assert np.linalg.norm(placement["axis_ras"]) == pytest.approx(1)
    assert cast_independent_rays(TORSO, TUMOR_RAS, placement, GANTRY_ANGLES_DEG).is_valid


def test_plan_predicts_shallow_tumor_as_trackable(placements):
    (placement,) = placements["placements"]

    assert (placements["verdict"], placements["warnings"]) == ("trackable", [])
    assert 0 < placement["mean_mm"] < 1
    assert placement["duty_cycle_percent"] > 90
    assert placement["min_contrast_db"] <= 6


def test_plan_gives_setup_in_room_coordinates(placements):
    (placement,) = placements["placements"]
    right_mm, anterior_mm, superior_mm = np.subtract(placement["skin_ras"], TUMOR_RAS)
    angle_rad = np.radians(placement["gantry_equivalent_deg"])

    assert placement["offset_iec_mm"] == pytest.approx([-right_mm, superior_mm, anterior_mm])
    housing_ra = -np.array(placement["axis_ras"][:2]) / np.hypot(*placement["axis_ras"][:2])
    assert housing_ra == pytest.approx([-np.sin(angle_rad), np.cos(angle_rad)])


def test_plan_report_shows_verdict_images_and_assumptions(result_directory):
    page = (result_directory / "report.html").read_text("utf-8")

    assert page.count('class="thumbnail"') == 8
    for text in ("Trackable in simulation", "static fields: 2, arcs: 0", "assumed, not measured", "&lt;Case 7&gt;"):
        assert text in page


def test_plan_result_contains_no_path(result_directory):
    assert sorted(path.name for path in result_directory.iterdir()) == ["placements.json", "report.html", "run.json"]
    assert not any("Doe_Jane" in path.read_text("utf-8") for path in result_directory.iterdir())


def test_plan_rejects_rtplan_on_other_frame_of_reference(inputs, result_directory, placements, capsys):
    assert run_plan(inputs, result_directory, "--rtplan", inputs / "other.dcm") == 1

    assert "other.dcm: The RT Plan is on another frame of reference than the CT" in capsys.readouterr().err
    assert json.loads((result_directory / "placements.json").read_text("utf-8")) == placements


@pytest.mark.parametrize("window", [np.s_[:, 40:65, 65:90], np.s_[:, :62, :92]], ids=["no_skin", "skin_under_patient"])
def test_plan_rejects_ct_that_ends_before_skin(inputs, tmp_path, capsys, window):
    ijk_to_ras = TORSO.ijk_to_ras.copy()
    ijk_to_ras[:2, 3] += 3 * np.array([window[2].start or 0, window[1].start or 0])
    voxels = TORSO.voxels[window] if window[2].start else np.where(R < -60, 50, TORSO.voxels)[window]
    write_volume(inputs / "cropped.nrrd", Volume(voxels, ijk_to_ras))

    assert run_plan(inputs, tmp_path / "plan", ct="cropped.nrrd") == 1

    assert "cropped.nrrd: The CT ends before the skin" in capsys.readouterr().err
    assert not (tmp_path / "plan").exists()


def test_plan_rejects_rtplan_with_gantry_angles(inputs):
    with pytest.raises(InputError, match="not both"):
        crosstrack.plan(inputs / "ct", inputs / "tumor.nrrd", rtplan=inputs / "plan.dcm", gantry_angles=[0])


def test_create_plan_reports_lung_as_reason_for_no_window(tmp_path):
    distance_mm = np.hypot(R - 40, np.hypot(A - 35, S))

    save_plan(create_plan(paint(TORSO, (distance_mm > 10) & (distance_mm < 22), -850), TUMOR), tmp_path)

    content = json.loads((tmp_path / "placements.json").read_text("utf-8"))
    assert (content["verdict"], content["trackable"], content["placements"]) == ("no_window", False, [])
    assert "blocked by lung or gas" in content["reason"]
    assert "No usable window" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.newest
def test_create_plan_reports_beams_as_reason_for_no_window():
    is_shielded = (np.abs(np.hypot(R / 120, A / 85) - 0.84) < 0.04) & (np.hypot(R - 45, S) > 18)

    plan = create_plan(paint(make_torso(ribs=False), is_shielded, 800), TUMOR, PlanSettings(gantry_angles=[0]))

    assert plan.verdict == "no_window"
    assert "in a treatment beam" in plan.reason


@pytest.mark.newest
def test_create_plan_does_not_call_isoechoic_tumor_trackable():
    plan = create_plan(TORSO, TUMOR, PlanSettings(echo_db=0, placement_count=1))

    assert plan.verdict == "not_trackable"
    assert plan.placements[0].prediction.min_contrast_db >= 2
    assert "It would require a lesion contrast of at least" in plan.reason


def test_prepare_search_covers_whole_trace():
    times_s = np.arange(600.0)
    trace = Trace(times_s, np.outer(times_s == 400, (0, 0, -30)) + 5)

    assert np.ptp(prepare_search(TORSO, TUMOR, trace=trace).search.displacements_mm, axis=0) == pytest.approx(
        [0, 0, 30]
    )


@pytest.mark.newest
def test_prepare_search_takes_motion_from_4dct():
    abdomen, displacements_mm = build_synthetic_abdomen(), [(0, 3, -9), (0, 0, 0)]
    grid = Volume(abdomen.voxels[::2, ::2, ::2], abdomen.ijk_to_ras @ np.diag([2, 2, 2, 1]))
    phases, _ = generate_phases(abdomen, (55, 10, 15), displacements_mm, grids=[grid] * 2)

    search = prepare_search(phases, TumorModel.sphere((55, 10, 15), 20), reference_phase=50).search

    np.testing.assert_allclose(search.displacements_mm, displacements_mm, atol=2)
    assert search.ct is phases.volumes[1]


def test_prepare_search_requires_reference_phase_of_4dct():
    with pytest.raises(InputError, match="Specify the reference phase"):
        prepare_search(Phases((TORSO, TORSO), (0, 50)), TUMOR)


def test_select_trace_segment_starts_at_first_sample_and_includes_deep_breaths():
    times_s = np.arange(0, 100, 0.1)
    trace = Trace(times_s, np.outer(np.sin(np.pi * times_s / 4) ** 2 * np.where(times_s > 70, 25, 8), (0, 0, -1)))

    segment = select_trace_segment(trace)

    assert segment.duration_s <= 10
    assert (segment.positions_ras[0, 2], segment.positions_ras[:, 2].min()) == pytest.approx((0, -25), abs=0.1)


@pytest.mark.parametrize(("speed_mm_s", "expected_hz"), [(0, 10), (18, 12), (60, 15)])
def test_select_frame_rate_rises_with_speed(speed_mm_s, expected_hz):
    assert select_frame_rate_hz(Trace(np.arange(2.0), np.outer([0, 1], (0, 0, speed_mm_s)))) == expected_hz


def test_select_trace_segment_rejects_trace_shorter_than_breath():
    with pytest.raises(InputError, match="lasts 1 s"):
        select_trace_segment(Trace(np.arange(2.0), np.zeros((2, 3))))
