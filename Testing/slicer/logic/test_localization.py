"""A confirmed start, a sphere and a reference volume, through the Logic class."""

import json

import numpy as np
import pytest

from crosstrack import InputError
from crosstrack.jobs import tracking_run
from crosstrack.tracking.methods import create_tracker
from CrossTrackLib.Simulation import SimulationSource
from CrossTrackLib.TrackResult import TrackResult
from support import scenes
from support.file_writers import make_rigid_transform


@pytest.fixture
def tracker_options(monkeypatch):
    """The keywords with which the most recent tracker was created."""
    recorded_options = {}

    def create_recorded_tracker(*arguments, **options):
        recorded_options.update(options)
        return create_tracker(*arguments, **options)

    monkeypatch.setattr(tracking_run, "create_tracker", create_recorded_tracker)
    return recorded_options


def test_track_from_confirmed_start_follows_ground_truth(logic, case, phantom):
    scenes.add_parent_transform(make_rigid_transform(0, (0, 25, 0)), case[1])  # the plan is beyond the search radius

    result = logic.track(*case, confirmedStart=phantom.truth.positions_ras[0])

    assert scenes.compute_errors_mm(result, phantom.truth.positions_ras).max() < 1
    assert set(result.trajectory.localizations) == {"operator"}


def test_confirmed_start_applies_parent_transform_of_point(logic, case, phantom, tracker_options):
    point = scenes.add_node("MarkupsFiducial")
    point.AddControlPoint(phantom.truth.positions_ras[0] - (30, 0, 5))
    scenes.add_parent_transform(make_rigid_transform(0, (30, 0, 5)), point)

    logic.track(*case, confirmedStart=point)

    np.testing.assert_allclose(tracker_options["confirmed_start_ras"], phantom.truth.positions_ras[0])


def test_confirmed_start_rejects_empty_point_list(logic, case):
    with pytest.raises(InputError, match="'Start' has 0 control points"):
        logic.track(*case, confirmedStart=scenes.add_node("MarkupsFiducial", "Start"))


def test_reopened_surrogate_result_is_labeled_in_all_outputs(logic, case, phantom, tmp_path):
    logic.track(*case, confirmedStart=phantom.truth.positions_ras[0])
    scenes.reopen_scene(tmp_path)
    review = logic.review(*TrackResult.findAll())

    logic.export(review, tmp_path / "result")

    assert any("surrogate" in warning for warning in review.warnings)
    assert json.loads((tmp_path / "result/run.json").read_text())["surrogate"] is True
    assert (tmp_path / "result/trajectory.csv").read_text().count(",operator,") == 24
    assert "tracked as a surrogate" in logic.report(review, tmp_path / "report.html").read_text("utf-8")


def test_track_sphere_from_confirmed_start_gives_relative_motion(logic, case, phantom, tmp_path):
    start_ras = phantom.truth.positions_ras[0]

    result = logic.track(case[0], logic.createSphere(start_ras, 20), confirmedStart=start_ras)
    logic.export(result, tmp_path)

    assert scenes.compute_errors_mm(result, phantom.truth.positions_ras).max() < 1
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["sphere_mm"], record["relative_motion"]) == (20, True)


def test_create_sphere_reuses_only_identical_sphere(logic):
    sphere = logic.createSphere((1, 2, 3), 20)

    assert logic.createSphere((1, 2, 3), 20) is sphere
    assert sphere not in (logic.createSphere((1, 2, 3), 21), logic.createSphere((1, 2, 4), 20))


def test_reference_volume_rejects_sequence_proxy(logic, case):
    sequence = scenes.add_sequence([scenes.create_volume(np.ones((4, 5, 6)), np.eye(4))], [0])

    with pytest.raises(InputError, match="Expected a static volume"):
        logic.track(*case, referenceVolume=scenes.add_browser(sequence).GetProxyNode(sequence))


def test_reference_volume_applies_parent_transform(logic, abdomen_ct, liver_tumor, ct_slices, tracker_options):
    matrix = make_rigid_transform(20, (5, -20, 8))
    expected_ijk_to_ras = matrix @ scenes.get_ijk_to_ras(abdomen_ct)
    browser = ct_slices["browser"]
    scenes.add_parent_transform(matrix, abdomen_ct, liver_tumor, *map(browser.GetProxyNode, ct_slices.planes))

    logic.track(ct_slices.planes, liver_tumor, referenceVolume=abdomen_ct)

    np.testing.assert_allclose(tracker_options["reference_volume"].ijk_to_ras, expected_ijk_to_ras, atol=1e-9)


@pytest.fixture
def ct_slices(logic, abdomen_ct, liver_tumor):
    return logic.simulate(SimulationSource(abdomen_ct, liver_tumor), mode="ct", seconds=1, fps=10, size=(128, 128))


def test_ct_slices_use_their_ct_as_reference_after_reopening(logic, ct_slices, tracker_options, tmp_path):
    scenes.reopen_scene(tmp_path)
    (simulation,) = ct_slices.findAll()

    result = logic.track(simulation.planes, simulation.segmentation)

    assert result.record["localization"] == "reference"
    first_frame = next(iter(result.restoreRun()[1][0]))
    reference_hu = tracker_options["reference_volume"].sample(first_frame.plane.compute_pixel_centers_ras())
    assert np.corrcoef(reference_hu.ravel(), first_frame.pixels.ravel())[0, 1] > 0.9


def test_ct_slices_are_tracked_within_one_millimeter(logic, ct_slices):
    result = logic.track(ct_slices.planes, ct_slices.segmentation)

    assert scenes.compute_errors_mm(result, scenes.read_table_positions(ct_slices.truth)).max() < 1


def test_default_reference_follows_parent_transform_of_segment(logic, liver_tumor, ct_slices, tracker_options):
    matrix = make_rigid_transform(20, (5, -20, 8))
    scenes.add_parent_transform(matrix, liver_tumor, *map(ct_slices["browser"].GetProxyNode, ct_slices.planes))

    logic.track(ct_slices.planes, liver_tumor)

    expected_ijk_to_ras = matrix @ scenes.get_ijk_to_ras(ct_slices["reference"])
    np.testing.assert_allclose(tracker_options["reference_volume"].ijk_to_ras, expected_ijk_to_ras, atol=1e-9)


def test_confirmed_start_replaces_default_reference(logic, liver_tumor, ct_slices):
    result = logic.track(ct_slices.planes, liver_tumor, confirmedStart=scenes.read_table_positions(ct_slices.truth)[0])

    assert result.record["localization"] == "operator"
