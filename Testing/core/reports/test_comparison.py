import numpy as np
import pytest
from scipy.signal import lfilter

import crosstrack
from crosstrack import InputError, Recording
from crosstrack.cli.main import main
from crosstrack.io.results.run_record import RunRecord
from crosstrack.jobs.compare import write_comparison
from crosstrack.qa.contour_metrics import ContourMetrics, FrameMetrics
from crosstrack.qa.evaluation import ContourEvaluation, TrackedContours, evaluate_tracking
from crosstrack.qa.result_comparison import ResultComparison, estimate_mean_interval
from support.breathing import make_irregular_trace, make_trajectory
from support.phantom import CENTER, make_plane
from support.saved_results import Page, save_trace, save_trajectory

TRUTH = make_irregular_trace(15)


def make_shifted(offset_mm, visible=True, times_s=TRUTH.times_s):
    return make_trajectory(times_s, TRUTH.at(times_s) + np.array([offset_mm, 0, 0]), visible)


def make_contours(area_mm2, dice):
    table = {"frame": np.arange(4), "time_s": np.full(4, np.nan), "area_mm2": np.full(4, area_mm2)}
    table |= dict.fromkeys(("lost", "uncertain", "drawn", "column_px", "row_px"), np.zeros(4))
    masks = Recording.from_arrays(np.zeros((4, 2, 2)), range(4), make_plane(CENTER, (1, 0, 0), shape=(2, 2)))
    rows = [FrameMetrics(index, "GTV", True, True, dice, 1.0, 1.0, 1.0, 1.0) for index in (1, 3)]
    contours = TrackedContours(table, {"GTV": masks}, {"GTV": 1}, "mm", True)
    return ContourEvaluation(contours, references={(1, "GTV"): None}, metrics=ContourMetrics(rows, "mm", 0))


@pytest.fixture
def results(tmp_path):
    return [str(save_trajectory(tmp_path / f"Doe-{offset}", make_shifted(offset))) for offset in (0.5, -1.5)]


def test_compare_command_shows_metrics_and_paired_differences(results, tmp_path):
    truth_path, path = save_trace(tmp_path / "truth.csv", TRUTH), tmp_path / "page.html"
    assert main(["compare", *results, "--truth", str(truth_path), "--labels", "old", "<b>", "--out", str(path)]) == 0
    text = Page(path).text
    assert "old <b> Verdict Pass Fail Mean error 0.50 mm 1.50 mm" in text
    assert "3D error (mm) <b> 150 1.00 1.00 to 1.00 1.00 to 1.00 LR (mm) <b> 150 -2.00" in text


def test_compare_overlays_curves(results, tmp_path):
    crosstrack.compare(results, TRUTH, out=tmp_path / "page.html", charts=tmp_path)
    table = np.loadtxt(tmp_path / "chart-lr-mm.csv", delimiter=",", skiprows=1)
    assert table[:, 1:] == pytest.approx(TRUTH.positions_ras[:, :1] + [0, 0.5, -1.5], abs=2e-4)


def test_compare_without_truth_makes_no_accuracy_claim(results, tmp_path):
    text = Page(crosstrack.compare(results, out=tmp_path / "page.html")).text
    assert "LR (mm) result 2 150 -2.00" in text
    assert not any(word in text for word in ("Pass", "Mean error", "Doe"))


def test_compare_warns_of_different_images(results, tmp_path):
    for checksum, directory in zip("ab", results, strict=True):
        RunRecord("track", inputs=[{"role": "plane", "sha256": checksum}]).write(tmp_path / directory)
    assert "from different images" in Page(crosstrack.compare(results, out=tmp_path / "page.html")).text


def test_positions_are_paired_by_time_where_both_are_tracked():
    times_s = TRUTH.times_s[::2]
    other = make_shifted(1, visible=times_s < 10, times_s=times_s)
    reference = make_shifted(0, visible=TRUTH.times_s >= 2)
    comparison = ResultComparison({"a": evaluate_tracking(reference), "b": evaluate_tracking(other)})
    difference = comparison.differences["LR (mm)"]["b"]
    assert (difference.frame_count, difference.mean) == (79, pytest.approx(1, abs=0.005))  # 2.0 to 9.8 s


def test_comparison_of_contours_pairs_dice_and_area(tmp_path):
    path = write_comparison({"a": make_contours(100, 0.9), "b": make_contours(110, 0.8)}, tmp_path / "page.html")
    assert "Dice b 2 -0.100 n/a -0.100 to -0.100 Area (mm²) b 4 10.00" in Page(path).text


def test_mean_interval_covers_true_mean_of_correlated_values():
    noise = np.random.default_rng(0).normal(size=(300, 600))
    intervals = np.array([estimate_mean_interval(np.arange(600) / 10, row) for row in lfilter([1], [1, -0.9], noise)])
    assert ((intervals[:, 0] < 0) & (intervals[:, 1] > 0)).mean() == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (evaluate_tracking(make_shifted(1, times_s=TRUTH.times_s + 100)), "times do not overlap"),
        (evaluate_tracking(make_shifted(1), TRUTH), "only one has a ground truth"),
        (ContourEvaluation(make_contours(1, 1).contours), "the other has contours"),
    ],
)
def test_comparison_rejects_unrelated_results(other, message):
    with pytest.raises(InputError, match=message):
        ResultComparison({"a": evaluate_tracking(make_shifted(0)), "b": other})


@pytest.mark.parametrize(
    ("count", "labels", "message"),
    [(1, None, "2 to 8 results"), (2, ["a", "a"], "2 distinct"), (2, ["a"], "2 distinct")],
)
def test_compare_rejects_invalid_request(results, tmp_path, count, labels, message):
    with pytest.raises(InputError, match=message):
        crosstrack.compare(results[:count], out=tmp_path / "page.html", labels=labels)
