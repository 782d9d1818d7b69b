"""Run time and size of the pages, and the accuracy of their analyses on patients' traces."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.signal import lfilter

import crosstrack
from crosstrack.data import Trace
from crosstrack.data.recording import SequenceIndex
from crosstrack.io.images.nrrd_writer import open_sequence_writer
from crosstrack.qa import motion_management
from crosstrack.qa.alignment import fit_time_offset
from crosstrack.qa.breath_holds import find_breath_holds, group_breath_holds
from crosstrack.qa.motion_statistics import compute_lagged_difference
from crosstrack.qa.result_comparison import estimate_mean_interval
from support.breathing import make_irregular_trace, make_trajectory
from support.phantom import CENTER, make_moving_sphere, make_plane
from support.saved_results import save_result, save_trace, save_trajectory
from support.shared_data import DATA

from .common import measure_crosstrack, write_table

# Seconds, frames per second, and rows and columns.
RECORDINGS = [(7, 30, (160, 160)), (7, 30, (600, 800)), (70, 30, (160, 160)), (1800, 30, (160, 160))]
PAGE_MINUTES = (3, 30)
FPS = 30


def write_case(directory, seconds, fps, shape):
    """Write a result with irregular breathing. Its images repeat a few speckled frames."""
    planes = [
        make_plane(CENTER, column_direction, spacing_mm=80 / shape[0], shape=shape)
        for column_direction in ((-1, 0, 0), (0, 0, -1))
    ]
    phantom, motion = make_moving_sphere(0.2, planes=planes), make_irregular_trace(seconds, fps)
    files = [directory / f"plane{view}.seq.nrrd" for view in (1, 2)]
    sequence_index = SequenceIndex.from_times(motion.times_s)
    for path, recording, plane in zip(files, phantom.recordings, planes, strict=True):
        images = [frame.pixels for frame in recording]
        with open_sequence_writer(path, plane.ijk_to_ras, shape, np.uint8, sequence_index, compress=False) as append:
            for index in range(len(motion)):
                append(images[index % len(images)])
    truth = Trace(motion.times_s, motion.positions_ras + CENTER)
    noise = np.random.default_rng(0).normal(0, 0.3, truth.positions_ras.shape)
    trajectory = make_trajectory(truth.times_s, truth.positions_ras + noise, motion.positions_ras[:, 2] > -10, 0.5)
    return save_result(directory / "result", trajectory, phantom, files), save_trace(directory / "truth.csv", truth)


def measure_commands(seconds, fps, shape):
    with tempfile.TemporaryDirectory() as temporary_directory:
        result, truth = write_case(Path(temporary_directory), seconds, fps, shape)
        scoring, page = (measure_crosstrack(command, result, "--truth", truth) for command in ("evaluate", "report"))
        size_mb = (result / "report.html").stat().st_size / 1e6
    recording = f"{seconds} s at {fps} Hz, {shape[1]} x {shape[0]}"
    return recording, scoring.cpu_s, page.cpu_s, page.peak_mb, size_mb


def measure_pages(minutes):
    """Return a row for each page that needs no images: its time as a command and as a call, its memory and size."""
    truth, rng = make_irregular_trace(60 * minutes, FPS), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        truth_path, page = save_trace(directory / "truth.csv", truth), directory / "report.html"
        results = [
            save_trajectory(directory / name, make_trajectory(truth.times_s, rng.normal(truth.positions_ras, 0.3)))
            for name in "abc"
        ]
        offsets_mm = np.vstack([np.zeros(3), 10 * np.eye(3), -10 * np.eye(3)])
        steps_mm = rng.normal(np.repeat(offsets_mm, 5 * FPS, axis=0), 0.1)
        save_trajectory(directory / "steps", make_trajectory(np.arange(len(steps_mm)) / FPS, steps_mm))
        rows = [f"static,steps,{x},{y},{z},{5 * index},{5 * index + 4}," for index, (x, y, z) in enumerate(offsets_mm)]
        rows += ["dynamic,a,,,,,,truth.csv", "latency,b,,,,,,truth.csv"]
        (study := directory / "study.csv").write_text("\n".join(["test,result,x,y,z,from,to,truth", *rows]))
        jobs = {
            "`report` of a trace": ("report", truth_path, {"out": page}),
            "the same with `--charts`": ("report", truth_path, {"out": page, "charts": directory / "charts"}),
            "`compare` of 3 results": ("compare", results, {"truth": truth_path, "out": page}),
            "`commission`": ("commission", study, {"out": directory / "record"}),
        }
        for label, (command, source, options) in jobs.items():
            sources = source if isinstance(source, list) else [source]
            cost = measure_crosstrack(command, *sources, *(f"--{name}={value}" for name, value in options.items()))
            function = getattr(crosstrack, command)
            start_s = time.process_time()
            function(source, **options)
            call_s = time.process_time() - start_s
            size_mb = (page if options["out"] == page else options["out"] / page.name).stat().st_size / 1e6
            yield label, minutes, cost.cpu_s, call_s, cost.peak_mb, size_mb


def read_patient_trace(path):
    return crosstrack.read_trace(path, "time,l,s,a")


def measure_breath_holds(path):
    """Return the holds found in free breathing, and the results for inserted holds with noise and cardiac motion."""
    trace, rng = read_patient_trace(path), np.random.default_rng(0)
    times_s = np.arange(0, 300, 1 / 15)
    breathing_mm = trace.at(times_s)
    direction = np.array([0, 0.3, -1]) / np.hypot(0.3, 1)
    level_mm = np.percentile(breathing_mm @ direction, 95) + 10
    found_count, drift_errors_mm, reproducibility_errors_mm = 0, [], []
    for _ in range(10):
        positions_mm = breathing_mm.copy()
        levels_mm, drifts_mm = rng.normal(level_mm, 1.5, 4), rng.uniform(-4, 0, 4)
        for center_s, hold_mm, drift_mm in zip((50, 115, 180, 245), levels_mm, drifts_mm, strict=True):
            weights = np.sin(np.pi / 2 * np.clip((12 - np.abs(times_s - center_s)) / 2, 0, 1))[:, None] ** 2
            held_mm = np.outer(hold_mm + drift_mm * (times_s - center_s) / 20, direction)
            positions_mm += weights * (held_mm - positions_mm)
        positions_mm = rng.normal(positions_mm + np.outer(0.5 * np.sin(7 * times_s), direction), 0.3)
        groups = group_breath_holds(find_breath_holds(Trace(times_s, positions_mm)))
        for group in (group for group in groups if group.kind == "inhale"):
            found_count += len(group.holds)
            drift_errors_mm.append(abs(group.stability_mm + drifts_mm.min()))
            reproducibility_errors_mm.append(abs(group.reproducibility_mm - np.ptp(levels_mm)))
    false_counts = [len(find_breath_holds(Trace(trace.times_s, scale * trace.positions_ras))) for scale in (1, 0.25)]
    return path.stem, *false_counts, found_count, max(drift_errors_mm), max(reproducibility_errors_mm)


def measure_forecast_sampling(path):
    """Return the largest residual with prediction from all frames, and the largest deviation of the sampled one."""
    trace = read_patient_trace(path)
    times_s = np.arange(0, trace.duration_s, 1 / FPS)
    trajectory = make_trajectory(times_s, np.random.default_rng(0).normal(trace.at(times_s), 0.15))
    sampled_mm = motion_management.compare_strategies(trajectory, crosstrack.Beam()).strategies[-1].residual_mm
    with mock.patch.object(motion_management, "MAX_FORECAST_COUNT", len(times_s)):
        complete_mm = motion_management.compare_strategies(trajectory, crosstrack.Beam()).strategies[-1].residual_mm
    return path.stem, max(complete_mm), np.abs(np.subtract(sampled_mm, complete_mm)).max()


def measure_interval_coverage(duration_s, correlation_s):
    """Return the percentage of intervals that cover the true mean: by blocks, and with frames taken as independent."""
    times_s, noise = (
        np.arange(15 * duration_s) / 15,
        np.random.default_rng(0).normal(size=(1000, 15 * (duration_s + 30))),
    )
    rows = lfilter([1], [1, -np.exp(-1 / (15 * correlation_s))], noise)[:, -len(times_s) :]
    intervals = np.array([estimate_mean_interval(times_s, row) for row in rows])
    is_covered_by_frames = np.abs(rows.mean(axis=1)) < 1.96 * rows.std(axis=1) / np.sqrt(len(times_s))
    return duration_s, correlation_s, 100 * (intervals.prod(axis=1) < 0).mean(), 100 * is_covered_by_frames.mean()


def measure_trace(path):
    """Return the normalized SSD of one-minute windows with and without a loop, and the error of the offset fit."""
    rng = np.random.default_rng(0)
    trace, times_s = read_patient_trace(path), np.arange(0, 60, 1 / 15)
    real, looped, errors_ms = [], [], []
    for start_s in np.arange(0, trace.duration_s - 60, 10) + 0.123:
        noise = rng.normal(0, 0.3, (len(times_s), 3))
        real.append(compute_lagged_difference(Trace(times_s, trace.at(start_s + times_s))))
        looped.append(compute_lagged_difference(Trace(times_s, trace.at(start_s + times_s % 12) + noise)))
        offset_s, _ = fit_time_offset(make_trajectory(times_s, trace.at(start_s + times_s) + noise), trace)
        errors_ms.append(1000 * abs(offset_s + start_s))
    return path.stem, min(real), max(looped), max(errors_ms)


def main():
    header = ["Recording", "`evaluate` (s)", "`report` (s)", "Memory (MB)", "Page (MB)"]
    rows = [measure_commands(*recording) for recording in RECORDINGS]
    write_table("report", "Tracking report", header, rows, digits=[0, 2, 2, 0, 1])
    header = ["Page", "Minutes", "Command (s)", "Python call (s)", "Memory (MB)", "Page (MB)"]
    rows = [row for minutes in PAGE_MINUTES for row in measure_pages(minutes)]
    write_table("report", "Other pages", header, rows, digits=[0, 0, 2, 2, 0, 1])
    header = ["Duration (s)", "Correlation time (s)", "Coverage, blocks (%)", "Coverage, independent frames (%)"]
    rows = [
        measure_interval_coverage(duration_s, correlation_s) for duration_s in (15, 120) for correlation_s in (1, 5)
    ]
    write_table("report", "Confidence interval", header, rows, digits=0)
    if traces := sorted(DATA.glob("traces/6dof/*[0-9].txt")):
        header = ["Trace", "Minimum SSD, patient", "Maximum SSD, loop", "Maximum offset error (ms)"]
        write_table("report", "Loops and time offsets", header, map(measure_trace, traces), digits=[0, 3, 3, 1])
        header = ["Trace", "False holds", "False holds at 1/4 amplitude", "Found of 40"]
        header += ["Maximum stability error (mm)", "Maximum reproducibility error (mm)"]
        write_table("report", "Breath holds", header, map(measure_breath_holds, traces))
        header = ["Trace", "Largest residual, all frames (mm)", "Largest deviation of the sample (mm)"]
        write_table("report", "Sampled forecasts", header, map(measure_forecast_sampling, traces))


if __name__ == "__main__":
    main()
