import numpy as np
import pytest

from crosstrack import InputError, read_trace
from crosstrack.data import Trace
from crosstrack.qa import motion_management
from crosstrack.qa.motion_management import compare_strategies, compute_gating_curve
from crosstrack.qa.respiratory_cycles import estimate_exhale_direction
from crosstrack.qa.settings import Beam
from crosstrack.qa.signals import resample_traces
from support.breathing import make_breath_holds, make_cycles, make_irregular_trace, make_trajectory

TRUTH = make_irregular_trace(70, direction=(0, 0, -1))
SI_MM = TRUTH.positions_ras[:, 2]
VISIBLE = np.arange(700) % 100 < 90


def index_by_name(result):
    return {strategy.name: strategy for strategy in result.strategies}


def compute_coverage_mm(offsets):
    """Return the 95th percentile of the offsets in each direction, by counting."""
    index = -(-95 * len(offsets) // 100) - 1
    return [max(sorted(sign * offset for offset in offsets)[index], 0) for sign in (1, -1)]


@pytest.fixture(scope="module")
def biased_result():
    """A bias of 1 mm to the right, lost for 1 s in every 10, and a latency of 4 frames."""
    trajectory = make_trajectory(TRUTH.times_s, TRUTH.positions_ras + np.array([1, 0, 0]), VISIBLE)
    return compare_strategies(trajectory, Beam(0.4, gate_mm=2), TRUTH)


def test_no_management_aims_at_setup_mean(biased_result):
    aim, strategy = SI_MM[:300].mean(), index_by_name(biased_result)["No management"]
    assert strategy.duty_cycle == pytest.approx(100)
    assert strategy.residual_mm == pytest.approx([0, 0, 0, 0, *compute_coverage_mm(SI_MM[300:] - aim)], abs=0.03)
    assert biased_result.envelope_mm == pytest.approx([0, 0, 0, 0, SI_MM.max() - aim, aim - SI_MM.min()])
    assert (biased_result.scored_s, biased_result.unmeasured_percent) == pytest.approx((40, 0))


def test_tracking_residual_equals_latency_lag(biased_result):
    lags = [SI_MM[n] - SI_MM[n - 4] for n in range(300, 700) if VISIBLE[n - 4]]
    strategy = index_by_name(biased_result)["Tracking"]
    assert strategy.duty_cycle == pytest.approx(90)
    assert strategy.residual_mm == pytest.approx([0, 1, 0, 0, *compute_coverage_mm(lags)], abs=0.03)


def test_gating_responds_after_latency(biased_result):
    exhale = sorted(SI_MM[:300][VISIBLE[:300]])[round(0.95 * 269)]
    in_gate = VISIBLE & (np.abs(SI_MM - exhale) <= 2)
    aim = SI_MM[:300][in_gate[:300]].mean()
    offsets = [SI_MM[n] - aim for n in range(300, 700) if in_gate[n - 4]]
    strategy = index_by_name(biased_result)["Gating"]
    assert strategy.duty_cycle == pytest.approx(100 * len(offsets) / 400)
    assert strategy.residual_mm == pytest.approx([0, 1, 0, 0, *compute_coverage_mm(offsets)], abs=0.03)


def test_prediction_reduces_lag_but_not_bias(biased_result):
    plain, predicted = (
        index_by_name(biased_result)["Tracking"],
        index_by_name(biased_result)["Tracking with prediction"],
    )
    assert predicted.duty_cycle == plain.duty_cycle
    assert predicted.residual_mm[1] == pytest.approx(1, abs=0.05)
    assert max(predicted.residual_mm[4:]) < 0.6 * min(plain.residual_mm[4:])


def test_predicted_residual_equals_forecast_error(monkeypatch):
    class BiasedPredictor(motion_management.Predictor):
        def update(self, time_s, position_ras):
            self.time_s = time_s

        def predict(self):
            return TRUTH.at(self.time_s + self.horizon_s) + np.array([0, 0.7, 0])

    monkeypatch.setattr(motion_management, "Predictor", BiasedPredictor)
    result = compare_strategies(make_trajectory(TRUTH.times_s, TRUTH.positions_ras), Beam(0.25))
    assert index_by_name(result)["Tracking with prediction"].residual_mm == pytest.approx(
        [0, 0, 0, 0.7, 0, 0], abs=1e-9
    )


def test_compare_strategies_without_truth_ignores_lost_frames():
    positions = np.where(VISIBLE[:, None], TRUTH.positions_ras, 99)
    result = compare_strategies(make_trajectory(TRUTH.times_s, positions, VISIBLE), Beam(0))
    assert max(result.envelope_mm) < 13
    assert index_by_name(result)["Tracking"].residual_mm == (0,) * 6
    assert result.unmeasured_percent == pytest.approx(100 * 40 / 370, abs=0.3)  # the setup interval ends at 33 s


def test_compare_strategies_omits_residual_without_beam_on_time():
    result = compare_strategies(make_trajectory(TRUTH.times_s, TRUTH.positions_ras, TRUTH.times_s < 20), Beam(), TRUTH)
    assert [(strategy.duty_cycle, strategy.residual_mm) for strategy in result.strategies[1:]] == [(0, None)] * 3


def get_unavailable_reason(trace, visible=True, truth=None, **keywords):
    result = compare_strategies(make_trajectory(trace.times_s, trace.positions_ras, visible), Beam(), truth, **keywords)
    assert bool(result.strategies) != bool(result.unavailable_reason)
    return result.unavailable_reason


def test_compare_strategies_requires_60_s():
    assert "59.9 s" in get_unavailable_reason(make_irregular_trace(59.9))
    assert get_unavailable_reason(make_irregular_trace(60)) is None
    assert "known for 50.0 s" in get_unavailable_reason(TRUTH, TRUTH.times_s < 50)
    assert "known for 50.0 s" in get_unavailable_reason(TRUTH, truth=make_irregular_trace(50))


def test_compare_strategies_excludes_gaps_from_duration():
    short = make_irregular_trace(40)
    assert "40.0 s" in get_unavailable_reason(Trace(short.times_s + 100 * (short.times_s > 20), short.positions_ras))


def test_compare_strategies_rejects_loops():
    assert "looped cycle" in get_unavailable_reason(make_cycles([4] * 20, [10] * 20))
    assert "looped cycle" in get_unavailable_reason(TRUTH, is_looped=True)


def test_compare_strategies_requires_tracked_setup():
    assert "setup interval" in get_unavailable_reason(TRUTH, TRUTH.times_s > 29, TRUTH)


@pytest.mark.parametrize("settings", [{"latency_s": 300}, {"latency_s": -0.1}, {"latency_s": np.nan}, {"gate_mm": 0}])
def test_beam_rejects_invalid_settings(settings):
    with pytest.raises(InputError, match=r"latency|gate"):
        Beam(**settings)


@pytest.mark.parametrize("latency_s", [0.05, 0.21, 0.39])
def test_tracking_residual_uses_exact_latency(latency_s):
    times_s = np.arange(350) / 5
    truth = Trace(times_s, np.outer(times_s, [0, 0, 2]))
    result = compare_strategies(make_trajectory(times_s, truth.positions_ras), Beam(latency_s), truth)
    assert index_by_name(result)["Tracking"].residual_mm[4] == pytest.approx(2 * latency_s)


@pytest.mark.parametrize("inhale_direction", [(0, 1, 0), (0, -1, 0), (0, 1, 0.05), (1, 0, 0), (-1, 0, 0), (0, 0, -1)])
def test_gate_is_at_end_exhale_along_any_axis(inhale_direction):
    displacements_mm = SI_MM**2 / 10  # Dwells at end-exhale, like Lujan's model.
    trajectory = make_trajectory(TRUTH.times_s, np.outer(displacements_mm, inhale_direction))
    duty_cycle = index_by_name(compare_strategies(trajectory, Beam(0)))["Gating"].duty_cycle
    assert duty_cycle == pytest.approx(100 * np.mean(displacements_mm[300:] <= 3), abs=1)


def test_gate_is_at_end_exhale_of_vxp_trace(data):
    trace = read_trace(next(data.glob("traces/rpm/*.vxp")))
    assert estimate_exhale_direction(resample_traces(trace)[0]) == pytest.approx([0, -1, 0])


@pytest.mark.parametrize("width_mm", [1, 3, 7])
def test_gating_curve_matches_raised_cosine(width_mm):
    trace = make_cycles([4] * 20, [10] * 20, fps=101.3)
    curve = compute_gating_curve(make_trajectory(trace.times_s, trace.positions_ras), Beam(0.0))
    (gate,) = (gate for gate in curve.gates if gate.width_mm == width_mm)
    # The gate is centered on the 95th percentile of the position. Within it the phase is uniform.
    max_phase = np.arcsin(np.sqrt((width_mm + 10 * np.sin(0.05 * np.pi / 2) ** 2) / 10))
    gated_mm = 10 * np.sin(np.linspace(0, max_phase, 1000)) ** 2
    assert gate.duty_cycle == pytest.approx(100 * max_phase / (np.pi / 2), abs=1)
    assert gate.residual_mm == pytest.approx(np.percentile(np.abs(gated_mm - gated_mm.mean()), 95), abs=0.1)


def test_gate_is_at_end_exhale_despite_inhale_hold_in_setup():
    trace = make_breath_holds([20, 20], [0, 0], fps=5, direction=(0, 1, 0))
    kept = trace.times_s >= 12
    curve = compute_gating_curve(make_trajectory(trace.times_s[kept], trace.positions_ras[kept]), Beam(0.0, 2.0))
    (gate,) = (gate for gate in curve.gates if gate.width_mm == 2)
    assert gate.duty_cycle == pytest.approx(100 * (trace.positions_ras[trace.times_s > 42, 1] < 2.05).mean(), abs=2)


def test_sampled_forecasts_match_all_forecasts(monkeypatch):
    trace = make_irregular_trace(90, fps=10)
    trajectory = make_trajectory(trace.times_s, trace.positions_ras)
    expected = compare_strategies(trajectory, Beam()).strategies[-1]
    monkeypatch.setattr("crosstrack.qa.motion_management.MAX_FORECAST_COUNT", 250)
    sampled = compare_strategies(trajectory, Beam()).strategies[-1]
    assert sampled.residual_mm != expected.residual_mm
    assert sampled.residual_mm == pytest.approx(expected.residual_mm, abs=0.1)
    assert sampled.duty_cycle == expected.duty_cycle
