from itertools import pairwise
from statistics import mean, stdev

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from crosstrack.data import Trace
from crosstrack.qa.motion_statistics import assess_tg76, compute_motion_statistics, is_periodic
from support.breathing import make_cycles, make_irregular_trace

TIMES_S = np.arange(1500) / 25
PHASE = 2 * np.pi * TIMES_S / 4


def make_ellipse():
    """12 mm long, 3 mm wide and tilted by a 3-4-5 triangle, once in 4 s."""
    return np.outer(6 * np.cos(PHASE), [0, -0.6, 0.8]) + np.outer(1.5 * np.sin(PHASE), [1, 0, 0])


def test_motion_statistics_match_ellipse():
    motion = compute_motion_statistics(Trace(TIMES_S, make_ellipse()))
    assert motion.range_mm == pytest.approx((3, 7.2, 9.6))
    assert (motion.range_3d_mm, motion.amplitude_mm, motion.period_s) == pytest.approx((12, 12, 4), abs=0.01)
    assert motion.hysteresis_mm == pytest.approx(3, abs=0.01)
    assert (motion.period_variation, motion.amplitude_variation) == pytest.approx((0, 0), abs=0.1)
    assert motion.cycle_count == 14


def test_motion_statistics_separate_drift_from_breathing():
    drifting = make_cycles([4] * 15, [10] * 15).positions_ras + np.outer(TIMES_S / 60, [6, 0, -2])
    motion = compute_motion_statistics(Trace(TIMES_S, drifting))
    assert motion.drift_mm_per_min == pytest.approx((6, 0, -2), abs=0.01)
    assert motion.period_s == pytest.approx(4, abs=0.01)
    assert motion.hysteresis_mm < 0.25


def test_drift_ignores_amplitude_trend():
    motion = compute_motion_statistics(make_cycles([4] * 15, np.linspace(8, 14, 15)))
    assert motion.drift_mm_per_min == pytest.approx((0, 0, 0), abs=0.01)
    assert motion.amplitude_mm == pytest.approx(11, abs=0.25)


def test_irregularity_is_coefficient_of_variation():
    periods_s, amplitudes_mm = [3, 5, 4] * 10 + [3], [8, 12, 10] * 10 + [8]
    motion = compute_motion_statistics(make_cycles(periods_s, amplitudes_mm))
    # Mid-amplitude is crossed at a quarter of each cycle.
    crossing_intervals_s = [0.75 * current_s + 0.25 * next_s for current_s, next_s in pairwise(periods_s)]
    assert motion.period_s == pytest.approx(4, abs=0.01)
    assert motion.period_variation == pytest.approx(
        100 * stdev(crossing_intervals_s) / mean(crossing_intervals_s), abs=0.2
    )
    assert motion.amplitude_variation == pytest.approx(100 * stdev(amplitudes_mm[:-1]) / 10, abs=0.2)


def test_cycle_detection_ignores_noise_and_heartbeat():
    noise = np.random.default_rng(0).normal(0, 0.3, (1500, 3)) + np.outer(0.7 * np.sin(7 * TIMES_S), [0, 0, 1])
    motion = compute_motion_statistics(Trace(TIMES_S, make_ellipse() + noise))
    assert (motion.period_s, motion.hysteresis_mm) == pytest.approx((4, 3), abs=0.1)


@pytest.mark.parametrize("gap_mask", [np.cos(PHASE) < -0.7, (TIMES_S > 21) & (TIMES_S < 30)])
def test_period_is_robust_to_gaps(gap_mask):
    assert compute_motion_statistics(Trace(TIMES_S[~gap_mask], make_ellipse()[~gap_mask])).period_s == pytest.approx(
        4, abs=0.03
    )


@pytest.mark.parametrize(("sample_count", "scale"), [(1, 1), (2, 1), (60, 1), (1500, 0), (1500, 0.02)])
def test_motion_statistics_omit_period_without_complete_cycle(sample_count, scale):
    motion = compute_motion_statistics(Trace(TIMES_S[:sample_count], scale * make_ellipse()[:sample_count]))
    assert (motion.cycle_count, motion.period_s, motion.hysteresis_mm, motion.drift_mm_per_min) == (0, None, None, None)


@given(seed=st.integers(0, 1000))
def test_range_3d_is_largest_pairwise_distance(seed):
    points = np.random.default_rng(seed).normal(size=(200, 3)) * [3, 4, 5]
    assert compute_motion_statistics(Trace(TIMES_S[:200], points)).range_3d_mm == pytest.approx(pdist(points).max())


@pytest.mark.parametrize(
    ("amplitude_mm", "sample_count", "valid_fraction", "expected"),
    [(5.1, 1500, 1, True), (5.0, 1500, 1, False), (4, 1500, 0.7, None), (9, 1500, 0.7, True), (9, 20, 1, None)],
)
def test_assess_tg76_requires_coverage_for_small_range(amplitude_mm, sample_count, valid_fraction, expected):
    trace = make_cycles([4] * 15, [amplitude_mm] * 15)
    motion = compute_motion_statistics(Trace(trace.times_s[:sample_count], trace.positions_ras[:sample_count]))
    assessment = assess_tg76(
        motion, trace.times_s[:sample_count], np.arange(sample_count) < valid_fraction * sample_count
    )
    assert (assessment.exceeds_limit, assessment.is_lower_bound) == (expected, valid_fraction < 1)


@pytest.mark.parametrize(("loop_s", "duration_s"), [(4.1, 60), (13, 60), (67, 130)])
def test_is_periodic_detects_noisy_loop_with_gaps(loop_s, duration_s):
    times_s = np.arange(duration_s * 15) / 15
    positions = make_irregular_trace(70).at(times_s % loop_s) + np.random.default_rng(0).normal(
        0, 0.3, (len(times_s), 3)
    )
    valid_mask = times_s % 17 < 15
    assert is_periodic(Trace(times_s[valid_mask], positions[valid_mask]))


def test_is_periodic_rejects_aperiodic_traces():
    static = np.random.default_rng(0).normal(0, 0.2, (1500, 3))
    aperiodic_traces = [Trace(TIMES_S, positions) for positions in (static, 0 * static, np.outer(TIMES_S, [0, 0, 0.1]))]
    drifting = 0.1 * make_irregular_trace(60, fps=25).positions_ras + np.outer(8 * np.sin(TIMES_S / 12), [0, 0, 1])
    assert not any(
        map(
            is_periodic,
            [make_irregular_trace(60), make_irregular_trace(300), Trace(TIMES_S, drifting), *aperiodic_traces],
        )
    )


def test_is_periodic_classifies_public_traces(data):
    def read_columns(path):
        table = np.loadtxt(path)
        return Trace(table[:, 0], table[:, [1, 3, 2]])

    assert [is_periodic(read_columns(path)) for path in data.glob("traces/6dof/*[0-9].txt")] == [False] * 3
    assert [is_periodic(read_columns(path)) for path in data.glob("traces/liver/*70s*")] == [True] * 3


def test_drift_follows_end_exhale_of_anterior_motion():
    trace = make_cycles([4] * 15, np.linspace(8, 14, 15), direction=(0, 1, 0))
    assert compute_motion_statistics(trace).drift_mm_per_min == pytest.approx((0, 0, 0), abs=0.01)


def test_cycle_is_not_split_by_brief_artifacts():
    trace = make_cycles([6] * 10, [6] * 10)
    trace.positions_ras[(trace.times_s > 35) & (np.abs(trace.times_s % 6 - 3) < 0.2), 2] += 3
    assert compute_motion_statistics(trace).period_s == pytest.approx(6, abs=0.1)
