import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crosstrack import InputError
from crosstrack.data import Trace
from crosstrack.qa.alignment import apply_alignment, fit_time_offset
from crosstrack.qa.evaluation import evaluate_tracking
from crosstrack.qa.settings import Alignment
from support.breathing import make_irregular_trace, make_trajectory

PROGRAMMED = make_irregular_trace(120, fps=50)
FRAMES_S = np.arange(600) / 15
ORIGIN = np.array([60.0, 15, -240])


def make_sinusoid(times_s):
    return np.outer(np.sin(np.pi * times_s / 2), [0, 0, 10])


@pytest.mark.parametrize(
    ("axes", "expected"),
    [("RAS", [1, 2, 3]), ("LSA", [-1, 3, 2]), ("-R,+S,A", [-1, 3, 2]), ("s p r", [3, -2, 1]), ("IRA", [2, 3, -1])],
)
def test_apply_alignment_maps_columns_to_axes(axes, expected):
    aligned = apply_alignment(Trace(np.array([5.0]), np.array([[1.0, 2, 3]])), Alignment(-2.0, (10, 20, 30), axes))
    assert aligned.times_s.tolist() == [3]
    assert (aligned.positions_ras[0] - [10, 20, 30]).tolist() == expected


@pytest.mark.parametrize("axes", ["RA", "RLS", "XYZ", "RASI", ""])
def test_alignment_rejects_invalid_axes(axes):
    with pytest.raises(InputError, match="one each of R/L"):
        Alignment(axes=axes)


@given(start_s=st.floats(-15, 95), clock_s=st.sampled_from([0, 1.8e9]))
def test_fit_time_offset_is_accurate_on_any_clock(start_s, clock_s):
    noise = np.random.default_rng(1).normal(0, 0.2, (600, 3))
    trajectory = make_trajectory(FRAMES_S + clock_s, PROGRAMMED.at(FRAMES_S + start_s) + ORIGIN + noise)
    offset_s, is_ambiguous = fit_time_offset(trajectory, PROGRAMMED)
    assert offset_s == pytest.approx(clock_s - start_s, abs=0.005)
    assert not is_ambiguous


def test_alignment_fit_ignores_lost_frames():
    visible = FRAMES_S % 5 < 4
    positions = np.where(visible[:, None], PROGRAMMED.at(FRAMES_S + 7.31) + ORIGIN, 0)
    fit = Alignment(fit_offset=True, fit_origin=True)
    fitted = evaluate_tracking(make_trajectory(FRAMES_S, positions, visible), PROGRAMMED, fit).metrics.alignment
    assert fitted.time_offset_s == pytest.approx(-7.31, abs=0.003)
    assert fitted.origin_ras == pytest.approx(ORIGIN, abs=0.01)


@pytest.mark.parametrize(("specified_s", "expected_s"), [(0, 0.23), (7.5, 8.23), (-3, -3.77)])
def test_fit_time_offset_selects_nearest_period(specified_s, expected_s):
    truth = Trace(PROGRAMMED.times_s, make_sinusoid(PROGRAMMED.times_s))
    trajectory = make_trajectory(FRAMES_S + 20, make_sinusoid(FRAMES_S + 20 - 0.23))
    metrics = evaluate_tracking(trajectory, truth, Alignment(specified_s, fit_offset=True)).metrics
    assert metrics.alignment.time_offset_s == pytest.approx(expected_s, abs=0.002)
    assert any("fit equally well" in warning for warning in metrics.warnings)


def test_alignment_preserves_scale_error():
    truth, fit = Trace(FRAMES_S, make_sinusoid(FRAMES_S)), Alignment(fit_offset=True, fit_origin=True)
    metrics = evaluate_tracking(make_trajectory(FRAMES_S, 0.9 * truth.positions_ras + ORIGIN), truth, fit).metrics
    assert metrics.amplitude_ratio == pytest.approx(0.9, abs=1e-3)
    assert metrics.amplitude_ratio_ras == pytest.approx([None, None, 0.9], abs=1e-3)
    assert metrics.mean_mm == pytest.approx(2 / np.pi, abs=0.005)  # the mean of |sin| with 1 mm left over


def test_alignment_reports_errors_of_each_stage():
    truth = Trace(FRAMES_S, make_sinusoid(FRAMES_S))
    trajectory = make_trajectory(FRAMES_S, truth.positions_ras + np.array([3, 4, 0]))
    metrics = evaluate_tracking(trajectory, truth, Alignment(origin_ras=(3, 2, 0), fit_origin=True)).metrics
    stages = (metrics.alignment.raw, metrics.alignment.before_fit, metrics.to_dict())
    assert [stage["mean_mm"] for stage in stages] == pytest.approx([5, 2, 0], abs=1e-9)
    assert "The origin was fitted, which hides calibration bias and localization error." in metrics.warnings
    assert not any("latency" in warning for warning in metrics.warnings)


def test_alignment_is_not_fitted_by_default():
    metrics = evaluate_tracking(
        make_trajectory(FRAMES_S, PROGRAMMED.at(FRAMES_S) + np.array([0, 2, 0])), PROGRAMMED
    ).metrics
    assert (metrics.mean_mm, metrics.alignment) == (pytest.approx(2), None)


@pytest.mark.parametrize(
    ("positions", "visible", "truth", "fit", "message"),
    [
        (ORIGIN, True, Trace(FRAMES_S, np.zeros((600, 3))), "fit_offset", "is static"),
        (PROGRAMMED.at(FRAMES_S)[:, [2, 1, 0]], True, PROGRAMMED, "fit_offset", "Check the axes"),
        (ORIGIN, True, PROGRAMMED, "fit_offset", "tracked while moving"),
        (ORIGIN, False, PROGRAMMED, "fit_offset", "tracked while moving"),
        (ORIGIN, False, PROGRAMMED, "fit_origin", "no in-plane frame"),
    ],
)
def test_alignment_rejects_unsupported_fit(positions, visible, truth, fit, message):
    with pytest.raises(InputError, match=message):
        evaluate_tracking(
            make_trajectory(FRAMES_S, positions + np.zeros((600, 3)), visible), truth, Alignment(**{fit: True})
        )
