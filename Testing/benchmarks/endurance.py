"""The default tracker's drift, time and memory over 30 minutes, and its step time by frame size and localization."""

import pickle
import time
from itertools import islice

import numpy as np

from crosstrack import Trace, create_tracker, pair_by_time
from support import perturbations
from support.tracking import create_case_tracker

from ._simulated_cases import HELD_OUT_SEED, build_case, sample_clinic_settings
from .common import require_data, write_table

FPS, MINUTES, INTERVAL_MINUTES = 10, 30, 10


def sample_long_settings(seed):
    """Four minutes of a patient's breathing, forward and backward. The speckle never repeats."""
    settings, trace = sample_clinic_settings(seed, 240)
    times_s = np.arange(0, 60 * MINUTES + 1, 0.2)
    overrides = {"seconds": 60 * MINUTES, "fps": FPS, "size": (128, 128)}
    return settings | overrides, Trace(times_s, trace.at(240 - np.abs(times_s % 480 - 240)))


def time_step(tracker, pair):
    """Return the estimate, and the step's CPU time in ms."""
    start_s = time.process_time()
    return tracker.step(pair), 1000 * (time.process_time() - start_s)


def write_long_run():
    case = build_case(sample_long_settings, HELD_OUT_SEED)
    trackers = {
        "model": create_tracker(case.model),
        "operator": create_tracker(case.model, confirmed_start_ras=case.truth.positions_ras[0]),
    }
    pairs = pair_by_time(case.recordings)
    rows = []
    for minute in range(0, MINUTES, INTERVAL_MINUTES):
        steps = [
            [time_step(tracker, pair) for tracker in trackers.values()]
            for pair in islice(pairs, 60 * FPS * INTERVAL_MINUTES)
        ]
        for (source, tracker), tracker_steps in zip(trackers.items(), zip(*steps, strict=True), strict=True):
            estimates, times_ms = zip(*tracker_steps, strict=True)
            true_ras = case.motion.compute_position(np.array([estimate.time_s for estimate in estimates]))
            error_mm = np.linalg.norm([estimate.position_ras for estimate in estimates] - true_ras, axis=1).mean()
            visible_percent = 100 * np.mean([estimate.visible for estimate in estimates])
            state_mb = len(pickle.dumps(tracker)) / 1e6
            interval = f"{minute} to {minute + INTERVAL_MINUTES}"
            rows.append([source, interval, error_mm, visible_percent, np.mean(times_ms), state_mb])
    header = ["Localization", "Minutes", "Mean error (mm)", "Visible (%)", "Step (ms)", "State (MB)"]
    write_table("fusion", "Thirty minutes", header, sorted(rows), digits=[0, 0, 2, 1, 2, 1])


def measure_step_times(case, source, repeat_count=3):
    """Return the mean and the longest step in ms, each step's time being its shortest over the repeats."""
    runs = []
    for _ in range(repeat_count):
        tracker = create_case_tracker(case, localization=source)
        runs.append([time_step(tracker, pair)[1] for pair in pair_by_time(case.recordings)])
    times_ms = np.min(runs, axis=0)
    return times_ms.mean(), times_ms.max()


def write_step_times(directory):
    case = perturbations.load_case(directory)
    cases = {
        "160 x 160, 0.5 mm": case,
        "800 x 600, 0.2 mm": perturbations.pad_frames(perturbations.resample_frames(case, 0.2), 600, 800),
    }
    rows = [
        [label, source, *measure_step_times(sized_case, source)]
        for label, sized_case in cases.items()
        for source in ("operator", "reference", "model")
    ]
    write_table(
        "fusion", "Step time", ["Frames", "Localization", "Mean step (ms)", "Longest step (ms)"], rows, digits=1
    )


def main():
    write_step_times(require_data() / "real-ultrasound" / "glioma23-regular")
    write_long_run()


if __name__ == "__main__":
    main()
