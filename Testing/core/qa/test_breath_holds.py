import numpy as np
import pytest

from crosstrack.data import Trace
from crosstrack.qa.breath_holds import find_breath_holds, group_breath_holds
from crosstrack.qa.motion_statistics import compute_motion_statistics
from support.breathing import make_breath_holds, make_cycles, make_irregular_trace

LEVELS_MM = [20, 23, 19]
DRIFTS_MM = [-1, -3, 0]


@pytest.mark.parametrize("direction", [(0, 0, -1), (0, 1, 0), (0, 0.6, -0.8)])
@pytest.mark.parametrize(("noise_mm", "cardiac_mm"), [(0, 0), (0.3, 0.7)])
def test_breath_holds_match_programmed_levels_and_drifts(direction, noise_mm, cardiac_mm):
    trace = make_breath_holds(LEVELS_MM, DRIFTS_MM, direction=direction)
    disturbance_mm = np.random.default_rng(0).normal(0, noise_mm, (len(trace), 3))
    disturbance_mm += np.outer(cardiac_mm * np.sin(2 * np.pi * 1.1 * trace.times_s), direction)

    (group,) = group_breath_holds(find_breath_holds(Trace(trace.times_s, trace.positions_ras + disturbance_mm)))

    assert group.kind == "inhale"
    assert [hold.trace.times_s[0] for hold in group.holds] == pytest.approx([22, 66, 110], abs=1)
    assert [hold.drift_mm for hold in group.holds] == pytest.approx(np.abs(DRIFTS_MM), abs=0.25)
    assert (group.stability_mm, group.reproducibility_mm) == pytest.approx((3, 4), abs=0.25)
    assert group.sd_mm == pytest.approx(np.std(LEVELS_MM, ddof=1) * np.abs(direction), abs=0.1)


def test_reproducibility_does_not_mix_inhale_and_exhale_holds():
    groups = group_breath_holds(find_breath_holds(make_breath_holds([20, -1, 21], [0, 0, 0])))
    assert [(group.kind, len(group.holds)) for group in groups] == [("inhale", 2), ("exhale", 1)]
    assert [group.reproducibility_mm for group in groups] == [pytest.approx(1, abs=0.01), None]


@pytest.mark.parametrize(
    "trace",
    [
        pytest.param(make_irregular_trace(120), id="irregular"),
        pytest.param(make_cycles([8] * 10, [2] * 10), id="slow_and_shallow"),
        pytest.param(make_breath_holds([20], [0], hold_s=7), id="short_pause"),
        pytest.param(Trace(np.arange(0.0, 100, 4), np.zeros((25, 3))), id="undersampled"),
    ],
)
def test_find_breath_holds_finds_none(trace):
    assert find_breath_holds(trace) == []


def test_gap_is_not_a_breath_hold():
    trace = make_cycles([4] * 15, [10] * 15)
    kept = (trace.times_s < 18) | (trace.times_s > 38)
    assert find_breath_holds(Trace(trace.times_s[kept], trace.positions_ras[kept])) == []


def test_breath_hold_spans_brief_dropout_and_twitch():
    trace = make_breath_holds([20], [0])
    trace.positions_ras[trace.times_s > 35, 2] += 1.5
    kept = np.abs(trace.times_s - 28) > 0.4
    (hold,) = find_breath_holds(Trace(trace.times_s[kept], trace.positions_ras[kept]))
    assert hold.trace.duration_s > 18


def test_recording_without_breathing_is_one_hold():
    times_s = np.arange(0, 20, 0.1)
    (hold,) = find_breath_holds(Trace(times_s, np.outer(times_s, [0, 0, 0.1])))
    assert (hold.kind, hold.drift_mm) == ("whole recording", pytest.approx(2, abs=0.05))


def test_period_excludes_breath_holds():
    assert compute_motion_statistics(make_breath_holds(LEVELS_MM, DRIFTS_MM)).period_s == pytest.approx(4, abs=0.2)
