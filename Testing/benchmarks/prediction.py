"""The measurements of docs/validation/prediction.md."""

import time

import numpy as np
from scipy.interpolate import CubicSpline

from benchmarks.common import require_data, write_table
from crosstrack.data import Trace
from crosstrack.io.traces import read_trace
from crosstrack.qa.prediction import Predictor, compute_rms_error_mm, forecast_trace, hold_last_sample
from support.ridge import forecast_with_ridge

HORIZON_S = 0.4
LIVER, MARKER = "time,l,s,a", "skip,time_ms,r,a,s"
# Name, file, columns, and the seconds after which the file repeats itself.
TRACES = [
    ("Liver 1", "6dof/1.Mean_motion_1_092.txt", LIVER, None),
    ("Liver 3", "6dof/3.High_complexity_102.txt", LIVER, None),
    ("Liver 5", "6dof/5.Mean_complexity_high_motion_113.txt", LIVER, None),
    ("Liver, large motion", "liver/LiverTraj_LargeSIandAP70s_robot.txt", LIVER, 67),
    ("Liver, breath hold", "liver/LiverTraj_BreathHold1_robot.txt", LIVER, 67),
    ("Skin marker 1522", "markers/201205101522-LAC-1-N-138-6.csv", MARKER, None),
    ("Skin marker 1534", "markers/201205101534-LAC-1-NO-130-6.csv", MARKER, None),
    ("Skin marker 1057 LAC", "markers/201205111057-LAC-1-O-72-6.csv", MARKER, None),
    ("Skin marker 1057 LAR", "markers/201205111057-LAR-1-O-72-6.csv", MARKER, None),
    ("Skin marker 1057 UAR", "markers/201205111057-UAR-1-O-72-6.csv", MARKER, None),
    ("RPM block", "rpm/PT01_PT09-2_13112021.vxp", None, None),
]
COLUMNS = ["Hold (mm)", "Ridge (mm)", "CrossTrack (mm)", "Below ridge (%)"]
DIGITS = [0, 2, 2, 2, 0]


def select_samples(trace, rows):
    return Trace(trace.times_s[rows], trace.positions_ras[rows])


def compare_methods(trace, horizon_s=HORIZON_S):
    holding, ridge, crosstrack_mm = (
        compute_rms_error_mm(trace, method(trace, horizon_s))
        for method in (hold_last_sample, forecast_with_ridge, forecast_trace)
    )
    return holding, ridge, crosstrack_mm, 100 * (1 - crosstrack_mm / ridge)


def resample_with_noise(trace, rate_hz, seconds, noise_mm=0.15):
    times_s = np.arange(0, seconds, 1 / rate_hz)
    noise = np.random.default_rng(0).normal(0, noise_mm, (len(times_s), 3))
    return Trace(times_s, CubicSpline(trace.times_s, trace.positions_ras)(times_s % trace.duration_s) + noise)


def iter_perturbations(trace):
    """Yield a name, the perturbed trace and the mask of the samples to score."""
    times_s = trace.times_s
    for name, sample_mask in [
        ("A quarter of the samples missing", np.random.default_rng(0).random(len(trace)) > 0.25),
        ("3 s missing in every 20", times_s % 20 < 17),
    ]:
        yield name, select_samples(trace, sample_mask), times_s[sample_mask] >= 30
    cough = np.outer(np.exp(-(((times_s - 80) / 0.25) ** 2)), (3, 8, 15))
    yield "The 6 s around a 17 mm cough", Trace(times_s, trace.positions_ras + cough), abs(times_s - 82) < 3
    hold_mask = (times_s > 80) & (times_s < 100)
    yield "A breath hold of 20 s", Trace(times_s, trace.at(np.where(hold_mask, 80, times_s))), hold_mask


def measure_sample_time_ms(trace):
    """Return the mean and the 99th percentile over the last 1000 samples, with the history full."""
    predictor, costs_s = Predictor(HORIZON_S), []
    for row, (time_s, position) in enumerate(zip(trace.times_s, trace.positions_ras, strict=True)):
        start_s = time.process_time()
        predictor.update(time_s, position)
        if row >= len(trace) - 1000:
            predictor.predict()
            costs_s.append(time.process_time() - start_s)
    return 1000 * np.mean(costs_s), 1000 * np.percentile(costs_s, 99)


def main():
    directory, traces = require_data() / "traces", {}
    for name, file, columns, seconds in TRACES:
        trace = read_trace(directory / file, columns)
        traces[name] = select_samples(trace, trace.times_s < (seconds or np.inf))
    rows = [(name, *compare_methods(trace)) for name, trace in traces.items()]
    write_table("prediction", "At 400 ms", ["Trace", *COLUMNS], rows, digits=DIGITS)

    liver = traces["Liver 5"]
    rows = [(f"5 Hz, {horizon_s:g} s", *compare_methods(liver, horizon_s)) for horizon_s in (0.2, 0.6, 1.0)]
    for rate_hz, horizon_s in ((15, 0.4), (30, 0.1), (30, 0.4), (60, 0.4)):
        rows.append(
            (f"{rate_hz} Hz, {horizon_s:g} s", *compare_methods(resample_with_noise(liver, rate_hz, 120), horizon_s))
        )
    write_table("prediction", "Other rates and horizons", ["Rate and horizon", *COLUMNS], rows, digits=DIGITS)

    rows = []
    for name, trace, scored in iter_perturbations(select_samples(liver, liver.times_s < 180)):
        methods = (hold_last_sample, forecast_trace)
        errors = [np.linalg.norm(method(trace, HORIZON_S) - trace.positions_ras, axis=1)[scored] for method in methods]
        rows.append((name, *(np.sqrt(np.mean(error**2)) for error in errors), *(error.max() for error in errors)))
    header = ["Perturbation", "Hold, RMS (mm)", "CrossTrack, RMS", "Hold, maximum", "CrossTrack, maximum"]
    write_table("prediction", "Gaps, coughs and breath holds", header, rows)

    rows = [
        (f"{rate_hz} Hz", *measure_sample_time_ms(resample_with_noise(liver, rate_hz, 600))) for rate_hz in (5, 30, 60)
    ]
    write_table("prediction", "Time per sample", ["Rate", "Mean (ms)", "p99 (ms)"], rows)


if __name__ == "__main__":
    main()
