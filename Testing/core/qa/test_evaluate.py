import json
import re

import numpy as np
import pytest

import crosstrack
from crosstrack.cli.main import main
from crosstrack.qa.evaluation import RunConditions, compute_pixel_size_mm, evaluate_tracking, select_worst_frames
from support.breathing import make_irregular_trace, make_trajectory
from support.phantom import CENTER, make_moving_sphere, make_plane
from support.saved_results import save_result, save_trace, save_trajectory

TRUTH = make_irregular_trace(20)


@pytest.fixture
def result_directory(tmp_path):
    """A directory with only a trajectory, which has an error of 0.5 mm."""
    return save_trajectory(
        tmp_path / "result", make_trajectory(TRUTH.times_s, TRUTH.positions_ras + np.array([0.3, 0.4, 0]))
    )


def run_evaluate(directory, truth, *options):
    return main(["evaluate", str(directory), "--truth", str(truth), *options])


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def test_evaluate_command_scores_bare_trajectory(result_directory, tmp_path, capsys):
    assert run_evaluate(result_directory, save_trace(tmp_path / "truth.csv", TRUTH), "--false-lock-mm", "0.4") == 0
    values = [
        read_metrics(result_directory)[name]
        for name in ("mean_mm", "p95_mm", "motion_mm", "precision", "recall", "false_locks")
    ]
    assert values == pytest.approx([0.5, 0.5, 0, None, None, 200], abs=1e-3)
    assert capsys.readouterr().out.splitlines()[0].split() == ["Mean", "error", "0.50", "mm"]


def test_evaluate_returns_saved_metrics(result_directory):
    assert crosstrack.evaluate(result_directory, TRUTH) == read_metrics(result_directory)


def test_evaluate_uses_image_pixel_size(tmp_path):
    phantom = make_moving_sphere(0.2)
    trajectory = make_trajectory(phantom.truth.times_s, phantom.truth.positions_ras + np.array([0, 0.75, 0]))
    metrics = crosstrack.evaluate(save_result(tmp_path, trajectory, phantom, []), phantom.truth)
    assert metrics["paper_distance_px"] == pytest.approx(0.75 / 0.5, abs=1e-3)


@pytest.mark.parametrize(
    "options", ["--time-offset -3 --origin 60 15 -240 --axes LSA", "--fit-offset --fit-origin --axes=-R,S,A"]
)
def test_evaluate_command_aligns_programmed_trace(tmp_path, options):
    directory = save_trajectory(tmp_path / "result", make_trajectory(TRUTH.times_s, TRUTH.positions_ras + CENTER))
    right, anterior, superior = TRUTH.positions_ras.T
    np.savetxt(tmp_path / "robot.txt", np.column_stack([TRUTH.times_s + 3, -right, superior, anterior]))
    assert run_evaluate(directory, tmp_path / "robot.txt", "--columns", "time,r,a,s", *options.split()) == 0
    assert read_metrics(directory)["max_mm"] < 0.02
    assert read_metrics(directory)["alignment"]["raw"]["mean_mm"] > 200


@pytest.mark.parametrize(
    ("directory", "truth", "options", "message"),
    [
        ("result", "absent.csv", [], "absent.csv: There is no such file"),
        ("absent", "truth.csv", [], "absent: There is no such file or directory"),
        (".", "truth.csv", [], "is not a result"),
        ("result/trajectory.csv", "truth.csv", [], "expected the result directory"),
        ("result", "truth.csv", ["--time-offset", "100"], "truth.csv: The ground truth's times"),
        ("result", "truth.csv", ["--axes", "XYZ"], "but are 'XYZ'"),
    ],
)
def test_evaluate_command_preserves_metrics_on_error(
    result_directory, tmp_path, capsys, directory, truth, options, message
):
    earlier_metrics = crosstrack.evaluate(result_directory, save_trace(tmp_path / "truth.csv", TRUTH))
    assert run_evaluate(tmp_path / directory, tmp_path / truth, *options) == 1
    assert message in capsys.readouterr().err
    assert read_metrics(result_directory) == earlier_metrics


def test_evaluate_command_names_corrupt_record(result_directory, tmp_path, capsys):
    (result_directory / "run.json").write_text('{"format": 1, "command": "track", "inputs": [3]}')
    assert run_evaluate(result_directory, save_trace(tmp_path / "truth.csv", TRUTH)) == 1
    assert "run.json: The run record is corrupt" in capsys.readouterr().err


def test_evaluate_preserves_user_file_named_metrics(result_directory):
    (result_directory / "metrics.json").write_text('{"dose_gy": 54}')
    with pytest.raises(crosstrack.InputError, match="did not write"):
        crosstrack.evaluate(result_directory, TRUTH)
    assert read_metrics(result_directory) == {"dose_gy": 54}


def test_evaluate_omits_input_names_from_metrics(result_directory, tmp_path):
    truth_path = save_trace(tmp_path / "Doe_Jane.csv", TRUTH)
    crosstrack.evaluate(result_directory, truth_path, alignment=crosstrack.Alignment(1.0))
    assert "Jane" not in (result_directory / "metrics.json").read_text()


def test_evaluate_command_prints_tracker_warnings(tmp_path, capsys):
    failed_checks = np.where(TRUTH.times_s < 1, "frozen_image", "")
    trajectory = make_trajectory(
        TRUTH.times_s, TRUTH.positions_ras + 0.2, localizations="operator", failed_checks=failed_checks
    )
    assert run_evaluate(save_trajectory(tmp_path, trajectory), save_trace(tmp_path / "truth.csv", TRUTH)) == 0
    output = capsys.readouterr().out
    assert "confirmed start (surrogate)" in output
    assert [warning in output for warning in trajectory.collect_warnings()] == [True, True]


def test_evaluate_matches_evaluation_in_memory(tmp_path):
    planes = [make_plane(CENTER, (-1, 0, 0), spacing_mm=0.4), make_plane(CENTER, (0, 0, -1), spacing_mm=0.8)]
    phantom = make_moving_sphere(0.2, planes=planes)
    trajectory = make_trajectory(phantom.truth.times_s, phantom.truth.positions_ras + np.array([0, 0.75, 0]))
    conditions = RunConditions(compute_pixel_size_mm(planes))
    in_memory = evaluate_tracking(trajectory, phantom.truth, conditions=conditions).metrics.paper_distance_px
    saved = crosstrack.evaluate(save_result(tmp_path, trajectory, phantom, []), phantom.truth)["paper_distance_px"]
    assert (in_memory, saved) == pytest.approx((0.75 / 0.6, 0.75 / 0.6), abs=1e-3)


def test_select_worst_frames_without_truth_ignores_lost_frames():
    trajectory = make_trajectory([0, 1, 2], np.zeros((3, 3)), [True, False, True], [0.5, 9.0, 0.7])
    assert evaluate_tracking(trajectory).select_worst_frames() == [2, 0]


@pytest.mark.parametrize(
    ("errors_mm", "min_separation", "expected_indices"),
    [
        pytest.param([1, 8, 9, 7, 2, 0, 5, 0], 3, [2, 6], id="neighbors_suppressed"),
        pytest.param([1, 8, 9], 1, [2, 1, 0], id="sorted_by_descending_error"),
        pytest.param([np.nan, 5, np.nan], 1, [1], id="nan_ignored"),
    ],
)
def test_select_worst_frames_returns_separated_peaks(errors_mm, min_separation, expected_indices):
    assert select_worst_frames(np.array(errors_mm), min_separation) == expected_indices


def test_evaluate_reads_truth_without_time_column(result_directory, tmp_path):
    np.savetxt(tmp_path / "positions.txt", TRUTH.positions_ras)
    metrics = crosstrack.evaluate(result_directory, tmp_path / "positions.txt", columns="r,a,s", sample_rate=10)
    assert (metrics["mean_mm"], metrics["scored_frames"]) == pytest.approx((0.5, 200), abs=1e-3)


@pytest.mark.parametrize(("signs", "expected_axes"), [((1, 1, 1), []), ((1, 1, -1), ["S"])])
def test_evaluate_tracking_names_inverted_axes(signs, expected_axes):
    evaluation = evaluate_tracking(make_trajectory(TRUTH.times_s, TRUTH.positions_ras * signs), TRUTH)
    assert (
        re.findall(r"opposite to the tracked motion along (\w+)", str(evaluation.collect_warnings())) == expected_axes
    )


def test_evaluate_tracking_detects_subsampled_copy_of_trajectory():
    positions_ras = TRUTH.positions_ras + np.random.default_rng(0).normal(0, 0.2, TRUTH.positions_ras.shape)
    copy = crosstrack.Trace(TRUTH.times_s[::3], positions_ras[::3])
    assert evaluate_tracking(make_trajectory(TRUTH.times_s, positions_ras), copy).is_truth_dependent
