import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crosstrack import InputError
from crosstrack.data import Trace
from crosstrack.qa.tracking_metrics import compare_trajectories, compute_tracking_metrics
from support.breathing import make_trajectory

# Frames 0 to 3 are clear, 4 has a small cross-section, 5 and 6 have none. The errors are 1, 1, 5, 1, 2, 4 and 10 mm.
TIMES_S = np.arange(7) / 10
AREAS = np.array([[100, 0], [0, 25], [30, 30], [200, 10], [24.9, 20], [0, 0], [0, 0]], float)
OFFSETS = np.array([[1, 0, 0], [1, 0, 0], [5, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 4], [0, 6, 8]], float)
VISIBLE = [1, 1, 1, 0, 1, 1, 0]
PATH = np.outer(TIMES_S, [10, -20, 30])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mean_mm", 8 / 4),
        ("p95_mm", 1 + 0.85 * 4),
        ("max_mm", 5),
        ("rms_mm", 7**0.5),
        ("motion_mm", (1 + 1 + 3 + 1) / 4),
        ("bias_mm", [2, 0, 0]),
        ("sd_mm", [3**0.5, 0, 0]),
        ("precision", 100 * 4 / 5),
        ("recall", 100 * 3 / 4),
        ("false_locks", 2),
        ("hidden_mean_mm", 16 / 3),
        ("visible_mean_mm", 13 / 5),
        ("lost_mean_mm", 11 / 2),
        ("error_to_sigma", (47 / 5) ** 0.5 / 2),
        ("paper_distance_px", 24 / 7 / 0.5),
        ("paper_recall", 100 * 4 / 5),
        ("clear_frames", 4),
        ("visible_frames", 5),
    ],
)
def test_tracking_metrics_match_definitions(name, expected):
    metrics = compute_tracking_metrics(
        make_trajectory(TIMES_S, PATH + OFFSETS, VISIBLE, 2.0), Trace(TIMES_S, PATH, AREAS), pixel_mm=0.5
    )
    assert metrics[name] == pytest.approx(expected)


@pytest.mark.parametrize(("limit_mm", "expected"), [(1.5, 3), (4.0, 1), (5.0, 0)])
def test_false_lock_limit_is_exclusive(limit_mm, expected):
    metrics = compute_tracking_metrics(
        make_trajectory(TIMES_S, OFFSETS, VISIBLE), Trace(TIMES_S, 0 * PATH, AREAS), false_lock_mm=limit_mm
    )
    assert metrics["false_locks"] == expected


def test_tracking_metrics_without_areas_score_all_frames():
    metrics = compute_tracking_metrics(make_trajectory(TIMES_S, PATH + OFFSETS, VISIBLE), Trace(TIMES_S, PATH))
    assert (metrics["mean_mm"], metrics["false_locks"]) == (pytest.approx(24 / 7), 2)
    unsupported = ("precision", "recall", "paper_recall", "hidden_mean_mm", "error_to_sigma", "paper_distance_px")
    assert [metrics[name] for name in unsupported] == [None] * 6


def test_tracking_metrics_without_visible_frames_omit_precision():
    metrics = compute_tracking_metrics(make_trajectory(TIMES_S, PATH + OFFSETS, False), Trace(TIMES_S, PATH, AREAS))
    assert [metrics[name] for name in ("mean_mm", "precision", "recall", "false_locks")] == pytest.approx(
        [2, None, 0, 0]
    )


def test_tracking_metrics_without_clear_frames_omit_errors():
    metrics = compute_tracking_metrics(make_trajectory(TIMES_S, PATH + OFFSETS), Trace(TIMES_S, PATH, 0 * AREAS))
    assert [metrics[name] for name in ("mean_mm", "p95_mm", "motion_mm", "recall", "precision")] == [None] * 4 + [0]


@given(rate_hz=st.floats(1, 200), start_s=st.floats(-5, 0))
def test_comparison_interpolates_any_sampling_rate(rate_hz, start_s):
    times_s = np.arange(start_s, 2, 1 / rate_hz)
    metrics = compute_tracking_metrics(make_trajectory(TIMES_S, PATH), Trace(times_s, np.outer(times_s, [10, -20, 30])))
    assert metrics["scored_frames"] == 7
    assert metrics["max_mm"] < 0.04  # the 37 mm/s of this path, for the 1 ms that count as rounding


def test_comparison_excludes_uncovered_frames():
    metrics = compute_tracking_metrics(
        make_trajectory(TIMES_S, PATH + OFFSETS), Trace(TIMES_S[1:4], PATH[1:4], AREAS[1:4])
    )
    assert [metrics[name] for name in ("scored_frames", "mean_mm", "false_locks")] == pytest.approx([3, 7 / 3, 1])


def test_comparison_excludes_gaps():
    times_s = np.concatenate([np.arange(11), np.arange(30, 41)]) / 10
    comparison = compare_trajectories(
        make_trajectory([0.55, 1.0, 2.0, 3.05], np.zeros((4, 3))), Trace(times_s, np.zeros((22, 3)))
    )
    assert comparison.covered.tolist() == [True, True, False, True]


def test_comparison_snaps_rounded_times():
    times_s = np.arange(3) / 15
    truth = Trace(times_s.round(3), np.zeros((3, 3)), np.array([[90.0], [0], [25]]))
    assert compare_trajectories(make_trajectory(times_s, np.zeros((3, 3))), truth).areas_mm2.tolist() == [90, 0, 25]


def test_comparison_rejects_disjoint_clocks():
    with pytest.raises(InputError, match=r"robot.csv: .* times \(100.00 to 100.60 s\) cover none.*time offset"):
        compute_tracking_metrics(make_trajectory(TIMES_S, PATH), Trace(TIMES_S + 100, PATH, name="robot.csv"))


@pytest.mark.parametrize("limit_mm", [0, -1, np.nan])
def test_tracking_metrics_reject_invalid_false_lock_distance(limit_mm):
    with pytest.raises(InputError, match="false-lock distance"):
        compute_tracking_metrics(make_trajectory(TIMES_S, PATH), Trace(TIMES_S, PATH), false_lock_mm=limit_mm)
