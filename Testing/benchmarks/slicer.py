"""The Logic classes' CPU time on a recording of the usual size, on ten times as many frames, and on large frames."""

import gc
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from crosstrack.data import Recording, Trace
from crosstrack.data.segment_mask import Segment
from crosstrack.jobs.contour_run import ContourRun
from crosstrack.jobs.tracking_run import TrackingRun
from support.phantom import CENTER, Phantom, make_moving_sphere, make_plane
from support.shared_data import ROOT
from support.slicer_host import load_case, start_host

from .common import write_table

FPS, PERIOD_S = 30, 2
# Frames, rows and columns, and the pixels' size in mm.
RECORDINGS = [(120, (160, 160), 0.5), (1200, (160, 160), 0.5), (120, (600, 800), 0.25)]


def measure_cpu_s(function, *arguments):
    """Return the CPU seconds of a call, and its value."""
    start_s = time.process_time()
    value = function(*arguments)
    return time.process_time() - start_s, value


def make_periodic_sphere(count, shape, spacing_mm):
    """Return `count` frame pairs that repeat one respiratory cycle, with independent noise: exact repeats are lost."""
    planes = [make_plane(CENTER, lateral, spacing_mm=spacing_mm, shape=shape) for lateral in ((-1, 0, 0), (0, 0, -1))]
    cycle = make_moving_sphere(PERIOD_S, FPS, period_s=PERIOD_S, planes=planes)
    indices, times_s = np.arange(count) % (PERIOD_S * FPS), np.arange(count) / FPS
    images = [[frame.pixels for frame in recording] for recording in cycle.recordings]
    rng = np.random.default_rng(0)

    def add_noise(pixels):
        return np.clip(pixels + rng.integers(-4, 5, shape), 0, 255).astype(np.uint8)

    recordings = [
        Recording.from_arrays([add_noise(frames[index]) for index in indices], times_s, plane)
        for frames, plane in zip(images, planes, strict=True)
    ]
    truth = Trace(times_s, cycle.truth.positions_ras[indices], cycle.truth.areas_mm2[indices])
    return Phantom(recordings, cycle.model, truth)


def measure_tracking(phantom, directory):
    from CrossTrackLib import CrossTrackLogic

    logic, case = CrossTrackLogic(), load_case(directory)
    core, _ = measure_cpu_s(lambda: list(TrackingRun(phantom.model).iter_estimates(phantom.recordings)))
    track, result = measure_cpu_s(logic.track, *case)
    scoring, review = measure_cpu_s(logic.review, result, logic.loadTruth(directory / "truth.csv"))
    export, _ = measure_cpu_s(logic.export, review, directory / "tracked")
    report, _ = measure_cpu_s(logic.report, review, directory / "tracked.html")
    importing, _ = measure_cpu_s(logic.importImages, [directory / f"plane{n}.seq.nrrd" for n in (1, 2)])
    return core, track, scoring, export, report, importing, measure_live_ms(logic, phantom, case[1])


def measure_live_ms(logic, phantom, tumor):
    from support import scenes

    volumes, now_s, total_s = [scenes.add_node("ScalarVolume") for _ in range(2)], 0.0, 0.0
    live = logic.startLive(volumes, tumor, clock=lambda: now_s)
    for frames in zip(*phantom.recordings, strict=True):
        now_s = frames[0].time_s
        for volume, frame in zip(volumes, frames, strict=True):
            scenes.create_volume(frame.pixels[np.newaxis], frame.plane.ijk_to_ras, volume)
        total_s += measure_cpu_s(live.step)[0]
    live.stop()
    return 1000 * total_s / len(phantom.truth.times_s)


def measure_contouring(phantom, directory):
    import slicer

    from SRSDPLib import SRSDPLogic

    logic, (planes, tumor, _), recording = SRSDPLogic(), load_case(directory), phantom.recordings[1]
    segments = [Segment.from_volume("phantom", phantom.model.mask, recording.planes[0])]
    core, _ = measure_cpu_s(lambda: list(ContourRun(recording, segments).iter_tracked_frames()))
    track, result = measure_cpu_s(logic.track, planes[1], tumor)
    references = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", "References")
    references.Copy(result.segmentations)
    scoring, review = measure_cpu_s(logic.review, result, references)
    export, _ = measure_cpu_s(logic.export, review, directory / "contoured")
    report, _ = measure_cpu_s(logic.report, review, directory / "contoured.html")
    return core, track, scoring, export, report


def measure_startup_ms():
    """Return what the two modules add to Slicer's startup time, and the time to open the larger panel."""
    from support.fake_slicer.application import run_application, start_qt

    start_qt()
    start_s = time.process_time()
    with run_application() as application:
        loaded = time.process_time()
        application.getModuleWidget("CrossTrack")
        return 1000 * (loaded - start_s), 1000 * (time.process_time() - loaded)


def main():
    sys.path[:0] = [str(ROOT / "CrossTrack"), str(ROOT / "SRSDP")]
    scene, tracking, contouring = start_host().scene, [], []
    startup_header = ("Loading both modules (ms)", "Opening CrossTrack (ms)")
    write_table("slicer", "startup", startup_header, [measure_startup_ms()], digits=0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        warm_up = make_periodic_sphere(10, *RECORDINGS[0][1:])
        for measure in (measure_tracking, measure_contouring):
            measure(warm_up, warm_up.save(Path(temporary_directory, "warm-up")))
        for index, (count, shape, spacing_mm) in enumerate(RECORDINGS):
            phantom, name = make_periodic_sphere(count, shape, spacing_mm), f"{count} of {shape[1]} x {shape[0]}"
            directory = phantom.save(Path(temporary_directory, str(index)))
            for rows, measure in ((tracking, measure_tracking), (contouring, measure_contouring)):
                scene.Clear()
                gc.collect()
                rows.append((name, *measure(phantom, directory)))
    header = ("Core alone (s)", "`track` (s)", "`review` (s)", "`export` (s)", "`report` (s)")
    write_table("slicer", "CrossTrackLogic", ("Pairs", *header, "Import (s)", "Live (ms per pair)"), tracking)
    write_table("slicer", "SRSDPLogic", ("Frames", *header), contouring)


if __name__ == "__main__":
    main()
