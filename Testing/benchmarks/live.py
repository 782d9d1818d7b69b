"""The figures of docs/validation/live.md. `python -m benchmarks.live --soak` measures a ten-minute run."""

import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import require_data, write_table
from crosstrack import Trajectory, read_trace, track
from crosstrack.io.recordings import open_recordings
from crosstrack.io.traces import read_trajectory
from crosstrack.live import LOOPBACK
from crosstrack.live.server import ReplayServer, iter_scheduled_frames
from crosstrack.qa.tracking_metrics import compute_tracking_metrics

DEVICES = ["Plane1", "Plane2"]
CASES = ["paper-visible", "paper-both-gone", "clinic-faint", "clinic-contact-lost"]
COUNT_COLUMNS = ["Pairs tracked", "Skipped"]
TIMING_COLUMNS = ["Median (ms)", "p95 (ms)", "Maximum (ms)", "CPU per pair (ms)"]
FRAME_RATE_HZ = 30


@dataclass
class StreamResult:
    pair_count: int
    delays_ms: np.ndarray
    usage: np.ndarray  # one row per second: stream time, cumulative CPU seconds, memory in MB
    trajectory: Trajectory

    @property
    def counts(self):
        return len(self.delays_ms), self.pair_count - len(self.delays_ms)


def compute_timing(delays_ms, usage):
    """Return the values of `TIMING_COLUMNS`."""
    duration_s, cpu_s, _ = usage[-1] - usage[0]
    return *np.percentile(delays_ms, [50, 95, 100]), 1000 * cpu_s / (FRAME_RATE_HZ * duration_s)


def get_plane_paths(case):
    return [case / "plane1.seq.nrrd", case / "plane2.seq.nrrd"]


def stream_frames(case, frames, *options):
    """Serve frames on loopback to `crosstrack live`, which runs in a separate process."""
    usage = []
    with socket.create_server((LOOPBACK, 0)) as listener, tempfile.TemporaryDirectory() as output_directory:
        arguments = ["live", "--port", listener.getsockname()[1], "--tumor", case / "tumor.seg.nrrd"]
        arguments += ["--plane", DEVICES[0], "--plane", DEVICES[1], "--out", output_directory, *options]
        command = [sys.executable, "-m", "crosstrack", *map(str, arguments)]
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as client:
            try:
                server = ReplayServer(listener, lambda: client.poll() is not None)
                statistics = server.serve_frames(sample_usage(frames, client, usage), DEVICES)
            finally:
                client.send_signal(signal.SIGINT)
        trajectory = read_trajectory(Path(output_directory) / "trajectory.csv")
    return StreamResult(statistics.frames // 2, 1000 * np.array(statistics.delays_s), np.array(usage), trajectory)


def sample_usage(frames, process, usage):
    """Yield `frames`, and append a row of `StreamResult.usage` once per second."""
    for time_s, plane_index, frame in frames:
        if time_s >= len(usage) + 1:
            usage.append((time_s, sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6))
        yield time_s, plane_index, frame


def loop_forward_backward(case, duration_s, shape=None):
    """Yield a case forward and backward, so that its motion is continuous, padded to `shape` if specified."""
    recordings = open_recordings(get_plane_paths(case))
    planes = [[pad_frame(frame, shape) if shape else frame for frame in recording] for recording in recordings]
    frame_indices = [*range(len(planes[0])), *range(len(planes[0]) - 2, 0, -1)]
    for pair_index in range(round(FRAME_RATE_HZ * duration_s)):
        for plane_index, frames in enumerate(planes):
            yield pair_index / FRAME_RATE_HZ, plane_index, frames[frame_indices[pair_index % len(frame_indices)]]


def pad_frame(frame, shape):
    padding = [(0, size) for size in np.subtract(shape, frame.plane.shape)]
    return replace(frame, pixels=np.pad(frame.pixels, padding), plane=replace(frame.plane, shape=shape))


def measure_accuracy(case):
    ground_truth = read_trace(case / "truth.csv")
    paths = get_plane_paths(case)
    result = stream_frames(case, iter_scheduled_frames(open_recordings(paths), loop=False))
    offline = compute_tracking_metrics(track(paths, case / "tumor.seg.nrrd"), ground_truth)
    live = compute_tracking_metrics(result.trajectory, ground_truth)
    return case.name, offline["mean_mm"], live["mean_mm"], live["false_locks"], *result.counts


def measure_delays(data_directory):
    for label, case_name, shape, options in [
        ("160 x 160", "paper-visible", None, ()),
        ("160 x 160, `--horizon 0.2`", "paper-visible", None, ("--horizon", 0.2)),
        ("800 x 600", "paper-visible", (600, 800), ()),
        ("160 x 160, out of both planes at times", "paper-both-gone", None, ()),
    ]:
        case = data_directory / case_name
        result = stream_frames(case, loop_forward_backward(case, 15, shape), *options)
        yield label, *result.counts, *compute_timing(result.delays_ms, result.usage)


def main():
    data_directory = require_data() / "biplane"
    header = ["Case", "From files (mm)", "Live (mm)", "False locks, live", *COUNT_COLUMNS]
    write_table("live", "Accuracy", header, [measure_accuracy(data_directory / name) for name in CASES])
    header = ["Images", *COUNT_COLUMNS, *TIMING_COLUMNS]
    write_table("live", "Delay", header, list(measure_delays(data_directory)), digits=1)


def run_soak_test(duration_s=600, interval_count=5):
    case = require_data() / "biplane" / "paper-visible"
    result = stream_frames(case, loop_forward_backward(case, duration_s), "--horizon", 0.2)
    interval_s = duration_s / interval_count
    delays_by_interval = np.array_split(result.delays_ms, interval_count)
    rows = []
    for index, usage in enumerate(np.array_split(result.usage, interval_count)):
        label = f"{index * interval_s:g} to {(index + 1) * interval_s:g} s"
        rows.append((label, *compute_timing(delays_by_interval[index], usage), usage[-1, 2]))
    rows.append(("All", *compute_timing(result.delays_ms, result.usage), result.usage[:, 2].max()))
    write_table("live", "Ten minutes", ["Time", *TIMING_COLUMNS, "Memory (MB)"], rows, digits=1)
    print(f"{len(result.delays_ms)} of {result.pair_count} pairs were tracked.")


if __name__ == "__main__":
    if "--soak" in sys.argv:
        run_soak_test()
    else:
        main()
