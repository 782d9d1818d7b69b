"""Benchmark the readers: agreement between formats, CPU time per frame, and memory for a long recording."""

import gzip
import io
import tempfile
import time
import warnings
from collections import deque
from itertools import cycle, islice, product
from pathlib import Path

import nrrd
import numpy as np
import pydicom
import SimpleITK as sitk
from PIL import Image

from benchmarks.common import measure_crosstrack, require_data, write_table
from crosstrack import open_recording, read_model, track
from crosstrack.data.affine import translation
from crosstrack.data.recording import SequenceIndex
from crosstrack.io.images.nrrd_writer import open_sequence_writer, write_model
from crosstrack.io.traces import read_trajectory
from support import file_writers
from support.phantom import CENTER, make_moving_sphere, make_plane

SHAPE, FPS = (600, 800), 30
CASES = ("paper-visible", "clinic-erratic")
IMAGES = {
    "side-by-side DICOM": file_writers.write_side_by_side_dicom,
    "PLUS, moving probe": file_writers.write_moving_probe_plus,
}
MODELS = {"RTSTRUCT": file_writers.write_model_rtstruct, "STL": file_writers.write_model_stl}


def main():
    with tempfile.TemporaryDirectory() as directory:
        header = ("Format", "CrossTrack (ms)", "Library", "Library, whole file (ms)")
        write_table("files", "Reading a frame", header, measure_frame_costs(Path(directory)))
        header = ("Minutes", "Pairs", "Pixels (GB)", "Peak memory (MB)", "CPU per pair (ms)", "Mean error (mm)")
        write_table(
            "files", "A long recording", header, measure_long_recordings(Path(directory)), digits=[0, 0, 1, 0, 1, 2]
        )
        header = ("Case", "Images", "Model", "Mean (mm)", "95% (mm)", "Maximum (mm)")
        write_table("files", "The same case in other formats", header, compare_formats(Path(directory), require_data()))


def compare_formats(directory, data):
    for case in CASES:
        *planes, tumor = (
            data / "biplane" / case / name for name in ("plane1.seq.nrrd", "plane2.seq.nrrd", "tumor.seg.nrrd")
        )
        recordings, model, original = list(map(open_recording, planes)), read_model(tumor), track(planes, tumor)
        for images, model_format in product(IMAGES, MODELS):
            result = track(**IMAGES[images](directory, recordings), tumor=MODELS[model_format](directory, model))
            distances_mm = np.linalg.norm(result.positions_ras - original.positions_ras, axis=1)
            yield case, images, model_format, distances_mm.mean(), np.percentile(distances_mm, 95), distances_mm.max()


def measure_frame_costs(directory, count=20):
    frames = np.random.default_rng(0).rayleigh(40, (count, *SHAPE)).clip(0, 255).astype(np.uint8)
    libraries = {
        ".nrrd": ("pynrrd", nrrd.read),
        ".mha": ("SimpleITK", sitk.ReadImage),
        ".dcm": ("pydicom", _read_pixel_array),
    }
    for name, path in _write_all_formats(directory, frames).items():
        library, read_all = libraries[path.suffix]
        crosstrack_ms, library_ms = (_measure_min_cpu_ms(read, str(path)) / count for read in (_read_all, read_all))
        yield name, crosstrack_ms, library, library_ms


def _write_all_formats(directory, frames):
    index = SequenceIndex.from_times(times_s := np.arange(len(frames)) / FPS)
    with open_sequence_writer(directory / "a.seq.nrrd", np.eye(4), SHAPE, np.uint8, index) as append:
        append(frames)
    plain = file_writers.write_dicom(directory / "plain.dcm", "US", frames)
    with warnings.catch_warnings(action="ignore"):
        (dataset := pydicom.dcmread(plain)).compress(pydicom.uid.RLELossless)
    dataset.save_as(directory / "rle.dcm")
    jpegs = pydicom.encaps.encapsulate(list(map(_encode_jpeg, frames)))
    return {
        ".seq.nrrd, gzip": directory / "a.seq.nrrd",
        "PLUS .igs.mha, compressed": file_writers.write_plus(directory / "a.igs.mha", frames, times_s),
        "DICOM, uncompressed": plain,
        "DICOM, JPEG": file_writers.write_dicom(
            directory / "jpeg.dcm", "US", frames, pydicom.uid.JPEGBaseline8Bit, PixelData=jpegs
        ),
        "DICOM, RLE": directory / "rle.dcm",
    }


def _encode_jpeg(frame):
    Image.fromarray(frame).save(stream := io.BytesIO(), "JPEG", quality=90)
    return stream.getvalue()


def _read_all(path):
    deque(open_recording(path), maxlen=0)


def _read_pixel_array(path):
    return pydicom.dcmread(path).pixel_array


def _measure_min_cpu_ms(read, path):
    def measure_cpu_ms():
        start_s = time.process_time()
        read(path)
        return 1000 * (time.process_time() - start_s)

    return min(measure_cpu_ms() for _ in range(3))


def measure_long_recordings(directory, period_s=4.0):
    """Track a repeated respiratory cycle from two PLUS files with a pose per frame."""
    planes = [make_plane(CENTER, across, shape=(160, 160)) for across in ((-1, 0, 0), (0, 0, -1))]
    phantom = make_moving_sphere(period_s, FPS, period_s=period_s, planes=planes)
    write_model(directory / "tumor.seg.nrrd", phantom.model)
    for minutes in (1, 10):
        count = minutes * 60 * FPS
        paths = [
            _write_repeated(directory / f"{n}.igs.nrrd", recording, count)
            for n, recording in enumerate(phantom.recordings)
        ]
        options = ("--plane", paths[0], "--plane", paths[1], "--tumor", directory / "tumor.seg.nrrd")
        cost = measure_crosstrack("track", *options, "--out", directory / "result")
        result = read_trajectory(directory / "result/trajectory.csv")
        errors_mm = np.linalg.norm(result.positions_ras - np.resize(phantom.truth.positions_ras, (count, 3)), axis=1)
        yield minutes, count, 2e-9 * count * np.prod(SHAPE), cost.peak_mb, 1000 * cost.cpu_s / count, errors_mm.mean()


def _write_repeated(path, recording, count):
    """Pad the images with zeros and repeat their gzip members, which writes 17 GB of pixels in seconds."""
    margins = [((complete - part) // 2,) * 2 for complete, part in zip(SHAPE, recording.planes[0].shape, strict=True)]
    pose = recording.planes[0].ijk_to_ras @ translation([-margins[1][0], -margins[0][0], 0])
    poses = [translation(jitter_mm) @ pose for jitter_mm in np.random.default_rng(0).normal(0, 0.02, (count, 3))]
    file_writers.write_plus(path, [], np.arange(count) / FPS, {"ImageToReference": poses}, shape=SHAPE)
    with path.open("ab") as file:
        file.writelines(
            islice(cycle(gzip.compress(np.pad(frame.pixels, margins).tobytes()) for frame in recording), count)
        )
    return path


if __name__ == "__main__":
    main()
