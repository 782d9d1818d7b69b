import numpy as np
import pytest

from crosstrack import InputError, predict
from crosstrack.cli.main import main
from crosstrack.data import Trace
from crosstrack.io.tables.writer import write_table
from crosstrack.io.traces import read_trace
from crosstrack.qa.prediction import Predictor, compute_rms_error_mm, forecast_trace, hold_last_sample
from support.ridge import forecast_with_ridge

DIRECTION = np.array([0.1, 0.4, -0.9])


def make_breathing(times_s, noise_mm=0.05):
    """Return cycles of about 12 mm and 4 s with varying amplitude and period."""
    phase = np.pi * times_s / 4 + 0.5 * np.sin(times_s / 3.7)
    displacement_mm = 12 * (1 + 0.2 * np.sin(times_s / 5.3)) * np.sin(phase) ** 4
    noise = np.random.default_rng(0).normal(0, noise_mm, (len(times_s), 3))
    return Trace(times_s, np.outer(displacement_mm, DIRECTION) + noise + np.array([60, 15, -240]))


def compute_error_ratio(trace, horizon_s):
    return compute_rms_error_mm(trace, forecast_trace(trace, horizon_s)) / compute_rms_error_mm(
        trace, hold_last_sample(trace, horizon_s)
    )


@pytest.mark.parametrize("name", ["1.Mean_motion_1_092", "3.High_complexity_102", "5.Mean_complexity_high_motion_113"])
def test_forecast_outperforms_ridge_on_liver_traces(data, name):
    recorded = read_trace(data / "traces" / "6dof" / f"{name}.txt", "time,l,s,a")
    trace = Trace(recorded.times_s[:750], recorded.positions_ras[:750])
    holding_mm, ridge_mm, forecast_mm = (
        compute_rms_error_mm(trace, method(trace, 0.4))
        for method in (hold_last_sample, forecast_with_ridge, forecast_trace)
    )
    assert ridge_mm < 0.8 * holding_mm
    assert forecast_mm < 0.85 * ridge_mm


@pytest.mark.parametrize(("rate_hz", "horizon_s"), [(2, 0.5), (5, 0.3), (5, 1.0), (15, 0.15), (60, 0.4)])
def test_forecast_outperforms_hold_at_any_rate(rate_hz, horizon_s):
    assert compute_error_ratio(make_breathing(np.arange(0, 45, 1 / rate_hz)), horizon_s) < 0.4


def test_forecast_tolerates_irregular_sampling():
    times_s = np.cumsum(np.random.default_rng(1).uniform(0.03, 0.3, 500))
    assert compute_error_ratio(make_breathing(times_s[times_s % 13 < 11]), 0.4) < 0.45


@pytest.mark.parametrize("horizon_s", [0.1, 0.4, 0.55])
def test_forecast_uses_only_samples_older_than_horizon(horizon_s):
    trace = make_breathing(np.arange(120) / 10)
    changed = Trace(trace.times_s, trace.positions_ras + (np.arange(120) >= 100)[:, None])
    differs = (forecast_trace(trace, horizon_s) != forecast_trace(changed, horizon_s)).any(axis=1)
    assert np.argmax(differs) == 100 + np.ceil(horizon_s * 10)


def test_forecast_is_invariant_to_clock_and_frame():
    trace, rotation = make_breathing(np.arange(150) / 5), np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    transformed = Trace(trace.times_s + 1.8e9, trace.positions_ras @ rotation + 500)
    assert forecast_trace(transformed, 0.4) == pytest.approx(forecast_trace(trace, 0.4) @ rotation + 500, abs=0.01)


@pytest.mark.parametrize("cough_mm", [20, 1000])
def test_forecast_recovers_from_cough(cough_mm):
    regular = make_breathing(np.arange(0, 60, 0.1))
    cough = np.outer(np.exp(-(((regular.times_s - 40) / 0.2) ** 2)), (0, cough_mm, 0))
    trace = Trace(regular.times_s, regular.positions_ras + cough)
    forecasts = forecast_trace(trace, 0.4)
    assert np.linalg.norm(forecasts - hold_last_sample(trace, 0.4), axis=1)[:408].max() < 12
    assert np.linalg.norm(forecasts - trace.positions_ras, axis=1)[500:].mean() < 1


@pytest.mark.parametrize("hold_start_s", [40, 41, 42, 43])
def test_forecast_converges_during_breath_hold(hold_start_s):
    times_s = np.arange(0, 60, 0.2)
    trace = Trace(times_s, make_breathing(np.minimum(times_s, hold_start_s)).positions_ras)
    errors_mm = np.linalg.norm(forecast_trace(trace, 0.4) - trace.positions_ras, axis=1)
    assert errors_mm[times_s > hold_start_s + 1].max() < 2
    assert errors_mm[times_s > hold_start_s + 5].max() < 0.4


def test_forecast_preserves_static_position():
    assert forecast_trace(Trace(np.arange(50) / 5, np.full((50, 3), 7)), 0.4) == pytest.approx(7)


def test_predictor_ignores_invalid_measurements():
    trace, predictor = make_breathing(np.arange(100) / 5), Predictor(0.4)
    for time_s, position in zip(trace.times_s[:-2], trace.positions_ras, strict=False):
        predictor.update(time_s, position)
        predictor.update(time_s, position + 50)
        predictor.update(time_s + 0.1, [np.nan] * 3)
    assert predictor.predict() == pytest.approx(forecast_trace(trace, 0.4)[-1])


def test_predictor_discards_samples_older_than_five_minutes():
    trace, predictor = make_breathing(np.arange(0, 20, 0.2)), Predictor(0.4)
    for time_s, position in zip(trace.times_s, trace.positions_ras, strict=True):
        predictor.update(time_s, position)
    predictor.update(400.0, [1, 2, 3])
    assert predictor.predict().tolist() == [1, 2, 3]


def write_trace(path, trace, **extra_columns):
    axes = dict(zip(("r_mm", "a_mm", "s_mm"), trace.positions_ras.T, strict=True))
    write_table(path, {"time_s": trace.times_s, **axes, **extra_columns})


def test_predict_command_ignores_lost_rows(tmp_path, capsys):
    trace = make_breathing(np.arange(0, 50, 0.2))
    visible = (trace.times_s < 35) | (trace.times_s > 36)
    write_trace(tmp_path / "in.csv", Trace(trace.times_s, trace.positions_ras * visible[:, None]), visible=visible)
    assert main(["predict", str(tmp_path / "in.csv"), "--horizon", "0.4", "--out", str(tmp_path / "out.csv")]) == 0
    assert (tmp_path / "out.csv").read_text().startswith("time_s,r_mm,a_mm,s_mm\n")
    written = read_trace(tmp_path / "out.csv")
    errors_mm = np.linalg.norm(written.positions_ras - trace.positions_ras, axis=1)
    assert written.times_s == pytest.approx(trace.times_s)
    assert errors_mm[150:].max() < 4
    assert f"{np.sqrt(np.mean(errors_mm[150:][visible[150:]] ** 2)):.2f} mm, against" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("horizon", "out", "cause"),
    [
        ("-1", "out.csv", "seconds"),
        ("400", "out.csv", "seconds"),
        ("nan", "out.csv", "nan"),
        ("1", "in.csv", "overwrite or delete this input"),
    ],
)
def test_predict_command_rejects_invalid_input(tmp_path, capsys, horizon, out, cause):
    write_trace(tmp_path / "in.csv", make_breathing(np.arange(5.0)))
    original_text = (tmp_path / "in.csv").read_text()
    assert main(["predict", str(tmp_path / "in.csv"), "--horizon", horizon, "--out", str(tmp_path / out)]) == 1
    assert cause in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == [original_text]


def test_predictor_requires_measurement():
    with pytest.raises(InputError, match="no measurement"):
        Predictor(0.4).predict()


def test_predict_preserves_user_trace_at_output_path(tmp_path):
    for name in ("in.csv", "measured.csv"):
        write_trace(tmp_path / name, make_breathing(np.arange(5.0)))
    original_text = (tmp_path / "measured.csv").read_text()
    with pytest.raises(InputError, match="did not write"):
        predict(tmp_path / "in.csv", 1.0, out=tmp_path / "measured.csv")
    assert (tmp_path / "measured.csv").read_text() == original_text


def test_predict_replaces_earlier_forecast(tmp_path):
    write_trace(tmp_path / "in.csv", make_breathing(np.arange(5.0)))
    predict(tmp_path / "in.csv", 1.0, out=tmp_path / "out.csv")
    expected = predict(tmp_path / "in.csv", 2.0, out=tmp_path / "out.csv").positions_ras
    assert read_trace(tmp_path / "out.csv").positions_ras == pytest.approx(expected, abs=1e-3)
