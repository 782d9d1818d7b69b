"""CPU time and memory of each command and its Python function, at the usual size and at ten times that."""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from pathlib import Path

import numpy as np

import crosstrack
from crosstrack.data.recording import SequenceIndex
from crosstrack.io.images.nrrd_writer import open_sequence_writer, write_model, write_volume
from crosstrack.io.tables.writer import write_table as write_csv
from crosstrack.io.volumes import read_volume
from support.breathing import make_irregular_trace
from support.contour_phantoms import make_ventricle_cine
from support.phantom import Phantom

from ._resliced_cases import build_painted_case
from .common import measure_command, measure_crosstrack, require_data, write_table

FACTORS = (1, 10)
SEED = 9000
ABDOMEN_SITE_RAS = (75, 25, -225)
DOME_SITE_RAS = (-55, -60, 20)


@dataclass(frozen=True)
class Job:
    """One feature on one input: the arguments of its command, and the equivalent call."""

    name: str
    size: str
    arguments: list
    call: Callable


def list_forward_backward(item_count, total_count):
    """Return `total_count` indices that play `item_count` items forward and backward, so that motion is continuous."""
    return np.resize([*range(item_count), *range(item_count - 2, 0, -1)], total_count)


def iter_tracking_jobs(directory, factor):
    source = build_painted_case(SEED)
    indices = list_forward_backward(len(source.truth), 300 * factor)
    times_s = np.arange(len(indices)) / 15
    recordings = [
        crosstrack.Recording.from_arrays(
            np.array([frame.pixels for frame in recording])[indices], times_s, recording.planes[0]
        )
        for recording in source.recordings
    ]
    truth = crosstrack.Trace(times_s, source.truth.positions_ras[indices], source.truth.areas_mm2[indices])
    Phantom(recordings, source.model, truth).save(directory)
    planes = [directory / f"plane{number}.seq.nrrd" for number in (1, 2)]
    tumor, truth_path, result = (directory / name for name in ("tumor.seg.nrrd", "truth.csv", "result"))
    size = f"{len(indices)} pairs"
    yield Job("inspect", f"{len(indices)} frames", [planes[0]], partial(crosstrack.inspect, planes[0]))
    arguments = ["--plane", planes[0], "--plane", planes[1], "--tumor", tumor, "--out", result]
    yield Job("track", size, arguments, partial(crosstrack.track, planes, tumor, out=result))
    yield Job("evaluate", size, [result, "--truth", truth_path], partial(crosstrack.evaluate, result, truth_path))
    yield Job("report", size, [result, "--truth", truth_path], partial(crosstrack.report, result, truth_path))


def iter_prediction_jobs(directory, factor):
    trace, path, out = make_irregular_trace(180 * factor, 30, SEED), directory / "trace.csv", directory / "forecast.csv"
    write_csv(path, dict(zip(("time_s", "r_mm", "a_mm", "s_mm"), (trace.times_s, *trace.positions_ras.T), strict=True)))
    call = partial(crosstrack.predict, path, 0.4, out=out)
    yield Job("predict", f"{3 * factor} min at 30 Hz", [path, "--horizon", 0.4, "--out", out], call)


def iter_contour_jobs(directory, factor):
    frames, masks = make_ventricle_cine(12, (256, 256), (0.6, 0.6))
    indices = list_forward_backward(len(frames), 100 * factor)
    cine, mask, out = (directory / name for name in ("cine.seq.nrrd", "mask.nrrd", "contours"))
    ijk_to_ras = np.diag([0.6, 0.6, 1, 1])
    index = SequenceIndex.from_times(np.arange(len(indices)) / 8)
    with open_sequence_writer(cine, ijk_to_ras, frames.shape[1:], np.int16, index) as append:
        append(frames[indices].astype(np.int16))
    write_volume(mask, crosstrack.Volume(masks[:1].astype(np.uint8), ijk_to_ras))
    call = partial(crosstrack.track_contour, cine, mask, out=out)
    yield Job("contour", f"{len(indices)} frames", [cine, "--initial", mask, "--out", out], call)


def iter_simulation_jobs(directory, factor):
    ct, out, seconds = require_data() / "ct" / "abdomen.nii.gz", directory / "case", 6 * factor
    arguments = ["--ct", ct, "--at", *ABDOMEN_SITE_RAS, "--seconds", seconds, "--fps", 30, "--out", out]
    call = partial(crosstrack.simulate, ct, at=ABDOMEN_SITE_RAS, seconds=seconds, fps=30, out=out)
    yield Job("simulate", f"{seconds} s at 30 Hz", arguments, call)


def iter_planning_jobs(directory, factor):
    source = read_volume(require_data() / "ct" / "abdomen.nii.gz")
    ct, tumor, out = (directory / name for name in ("ct.nrrd", "sphere.seg.nrrd", "plan"))
    voxels = source.voxels.repeat(factor, axis=0)
    write_volume(ct, crosstrack.Volume(voxels, source.ijk_to_ras @ np.diag([1, 1, 1 / factor, 1])))
    write_model(tumor, crosstrack.TumorModel.sphere(ABDOMEN_SITE_RAS, 24))
    call = partial(crosstrack.plan, ct, tumor, out=out)
    yield Job("plan", f"{voxels.size / 1e6:.0f} million voxels", ["--ct", ct, "--tumor", tumor, "--out", out], call)


def iter_motion_jobs(directory, factor):
    four_dct = require_data() / "4dct" / "lung-base.seq.nrrd"
    tumor, out = directory / "gtv.seg.nrrd", directory / "motion"
    write_model(tumor, crosstrack.TumorModel.sphere(DOME_SITE_RAS, 20 * np.cbrt(factor)))
    arguments = ["--4dct", four_dct, "--tumor", tumor, "--reference-phase", 50, "--out", out]
    call = partial(crosstrack.motion, four_dct, tumor, reference_phase=50, out=out)
    yield Job("motion", f"10 phases, {4.2 * factor:.0f} ml", arguments, call)


def measure_job(job):
    """Return the job's CPU seconds as a command, its peak MB, and its CPU seconds as a function."""
    cost = measure_crosstrack(job.name, *job.arguments)
    start_s = time.process_time()
    job.call()
    return cost.cpu_s, cost.peak_mb, time.process_time() - start_s


def write_startup_times(directory):
    case = build_painted_case(SEED)
    recordings = [
        crosstrack.Recording.from_arrays([next(iter(recording)).pixels], [0.0], recording.planes[0])
        for recording in case.recordings
    ]
    Phantom(recordings, case.model, case.truth).save(directory)
    planes = [f"--plane={directory}/plane{number}.seq.nrrd" for number in (1, 2)]
    arguments = *planes, f"--tumor={directory}/tumor.seg.nrrd", f"--out={directory}/result"
    costs = {
        "`crosstrack --help`": measure_crosstrack("--help", repeats=3),
        "`crosstrack track` on one frame pair": measure_crosstrack("track", *arguments, repeats=3),
        "Python, importing only `scipy.ndimage` and `scipy.fft`": measure_command(
            sys.executable, "-c", "import scipy.ndimage, scipy.fft", repeats=3
        ),
    }
    write_table("speed", "Start-up", ["Process", "CPU (s)"], [(name, cost.cpu_s) for name, cost in costs.items()])


def main():
    job_sources = (
        iter_tracking_jobs, iter_prediction_jobs, iter_contour_jobs, iter_simulation_jobs, iter_planning_jobs,
        iter_motion_jobs,
    )  # fmt: skip
    rows_by_name = {}
    for iter_jobs, factor in product(job_sources, FACTORS):
        with tempfile.TemporaryDirectory() as directory:
            for job in iter_jobs(Path(directory), factor):
                rows_by_name.setdefault(job.name, []).append((f"`{job.name}`", job.size, *measure_job(job)))
    header = ["Feature", "Input", "Command (s)", "Peak memory (MB)", "Python (s)"]
    write_table("speed", "Features", header, chain(*rows_by_name.values()), digits=[0, 0, 1, 0, 1])
    with tempfile.TemporaryDirectory() as directory:
        write_startup_times(Path(directory))


if __name__ == "__main__":
    main()
