"""Accuracy and time per pair of every 3D tracker and of the OpenCV reference methods, on the bi-plane cases."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from crosstrack import open_recording, read_trace
from crosstrack.data.recording import SequenceIndex
from crosstrack.io.images.nrrd_writer import open_sequence_writer
from crosstrack.io.traces import read_trajectory
from crosstrack.qa.tracking_metrics import compute_tracking_metrics
from crosstrack.tracking.methods import DEFAULT_METHOD, METHODS

from .common import measure_command, require_data, write_table

PLANE_FILES = ("plane1.seq.nrrd", "plane2.seq.nrrd")
CSRT = "OpenCV CSRT"
CASE_PATTERNS = ("real-ultrasound/glioma*", "biplane/paper-*", "biplane/clinic-*", "biplane/scanner-*")
ACCURACY_COLUMNS = {
    "mean_mm": "Mean (mm)",
    "p95_mm": "p95 (mm)",
    "motion_mm": "Bias-corrected (mm)",
    "precision": "PPV (%)",
    "recall": "Sensitivity (%)",
}


def list_commands(case):
    """Return the module and arguments of each method that applies to the case directory."""
    commands = {f"`{method}`": ["crosstrack", "track", "--method", method] for method in METHODS}
    if (case / "reference.nrrd").exists():
        start_ras = read_trace(case / "truth.csv").positions_ras[0]
        commands[f"`{DEFAULT_METHOD}`, confirmed start"] = [
            "crosstrack",
            "track",
            "--confirmed-start",
            *start_ras.round(3),
        ]
        commands[f"`{DEFAULT_METHOD}`, reference volume"] = [
            "crosstrack",
            "track",
            "--reference-volume",
            case / "reference.nrrd",
        ]
    return commands | {"OpenCV template matching": ["benchmarks.peers", "template"], CSRT: ["benchmarks.peers", "csrt"]}


def write_first_pair(case, directory):
    """Write a case's planes cut to one frame. Tracking those costs a command's start-up and nothing else."""
    for name in PLANE_FILES:
        frame = next(iter(open_recording(case / name)))
        index = SequenceIndex.from_times([frame.time_s])
        with open_sequence_writer(
            directory / name, frame.plane.ijk_to_ras, frame.plane.shape, np.uint8, index
        ) as append:
            append(frame.pixels)


def run_case(command, case):
    with tempfile.TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        write_first_pair(case, directory)
        costs = []
        for plane_directory, output_directory in ((directory, directory / "startup"), (case, directory / "result")):
            planes = [f"--plane={plane_directory / name}" for name in PLANE_FILES]
            arguments = *planes, f"--tumor={case / 'tumor.seg.nrrd'}", f"--out={output_directory}"
            costs.append(measure_command(sys.executable, "-m", *command, *arguments))
        trajectory = read_trajectory(directory / "result" / "trajectory.csv")
    startup, complete = costs
    return {
        **compute_tracking_metrics(trajectory, read_trace(case / "truth.csv")),
        "ms": complete.compute_ms_per_item(startup, len(trajectory) - 1),
        "startup_s": startup.cpu_s,
        "mb": complete.peak_mb,
    }


def compute_mean(runs, key):
    values = [run[key] for run in runs if run[key] is not None]
    return float(np.mean(values)) if values else None


def write_accuracy(name, runs_by_method):
    rows = [[method, *summarize_accuracy(runs)] for method, runs in runs_by_method.items()]
    write_table(
        "tracking", name, ["Tracker", *ACCURACY_COLUMNS.values(), "False locks"], rows, digits=[0, 2, 2, 2, 1, 1, 0]
    )


def summarize_accuracy(runs):
    return [*(compute_mean(runs, key) for key in ACCURACY_COLUMNS), sum(run["false_locks"] for run in runs)]


def write_group(pattern, runs_by_method):
    csrt_ms = compute_mean(runs_by_method[CSRT], "ms")
    rows = [
        [
            method,
            *summarize_accuracy(runs),
            compute_mean(runs, "ms"),
            csrt_ms / compute_mean(runs, "ms"),
            compute_mean(runs, "startup_s"),
            max(run["mb"] for run in runs),
        ]
        for method, runs in runs_by_method.items()
    ]
    cost_columns = ["ms per pair", "Speed over CSRT", "Start-up (s)", "Memory (MB)"]
    header = ["Tracker", *ACCURACY_COLUMNS.values(), "False locks", *cost_columns]
    write_table("tracking", pattern, header, rows, digits=[0, 2, 2, 2, 1, 1, 0, 1, 1, 2, 0])


def main():
    for pattern in CASE_PATTERNS:
        runs_by_method = {}
        for case in sorted(require_data().glob(pattern)):
            for method, command in list_commands(case).items():
                runs_by_method.setdefault(method, []).append(run_case(command, case))
        write_group(pattern, runs_by_method)


if __name__ == "__main__":
    main()
