"""The files of a simulated case."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...data import Recording, Trace, TumorModel, Volume
from ...data.recording import SequenceIndex
from ...data.trajectory import POSITION_COLUMNS
from ...progress import Progress
from ..images.nrrd_writer import open_sequence_writer, write_model
from ..tables.writer import write_table
from .ownership import is_own_file, list_outputs, read_record

PLANES = ("plane1.seq.nrrd", "plane2.seq.nrrd")
TUMOR = "tumor.seg.nrrd"
TRUTH = "truth.csv"
SIMULATION_RECORD = "simulation.json"
REFERENCE_VOLUME = "reference.nrrd"
FOUR_DCT = "4dct.seq.nrrd"
PHASE_TABLE = "phases.csv"
PHASE_MASKS = "tumor-phases.seq.nrrd"
PHASE_PREVIEW = "phases.png"

CASE_FILES = (*PLANES, TUMOR, TRUTH, SIMULATION_RECORD)
PHASE_FILES = (PHASE_TABLE, PHASE_MASKS, PHASE_PREVIEW)
STALE_PATTERNS = (REFERENCE_VOLUME, FOUR_DCT, *PHASE_FILES)
"""Files that only some simulations write, and that are deleted when the case is replaced."""

SUMMARY_KEYS = ("truth_kind", "truth_source", "caveat", "looped", "warnings")
"""The keys of `simulation.json` that `RunRecord.simulation` repeats."""


def write_case(
    directory: Path,
    recordings: Sequence[Recording],
    dtype: DTypeLike,
    model: TumorModel,
    ground_truth: Trace,
    progress: Progress,
) -> None:
    """Write the planes frame by frame as `dtype`, the model and the ground truth."""
    frame_count = sum(map(len, recordings))
    written_counts = itertools.count(1)
    for name, recording in zip(PLANES, recordings, strict=True):
        plane = recording.planes[0]
        index = recording.sequence_index
        with open_sequence_writer(
            directory / name, plane.ijk_to_ras, plane.shape, dtype, index, compress=False
        ) as append:
            for frame in recording:
                append(frame.pixels)
                progress(next(written_counts), frame_count)
    write_model(directory / TUMOR, model)
    assert ground_truth.areas_mm2 is not None
    column_names = ("time_s", *POSITION_COLUMNS, "area1_mm2", "area2_mm2")
    columns = (ground_truth.times_s, *ground_truth.positions_ras.T, *ground_truth.areas_mm2.T)
    write_table(directory / TRUTH, dict(zip(column_names, columns, strict=True)))


def write_volumes(path: Path, template: Volume, volumes: Iterable[Volume], index: SequenceIndex) -> None:
    """Write a sequence of CTs or masks on the grid of `template`."""
    is_mask = template.voxels.dtype == bool
    dtype = np.uint8 if is_mask else np.int16
    with open_sequence_writer(path, template.ijk_to_ras, template.voxels.shape, dtype, index, labels=is_mask) as append:
        for volume in volumes:
            append(volume.voxels)


def is_simulated_file(path: Path) -> bool:
    """Return whether the `simulation.json` beside `path` lists it, with its current checksum if it has one."""
    return path.name in list_outputs(path.parent / SIMULATION_RECORD) and is_own_file(path)


def read_simulation_summary(path: str | Path) -> dict[str, Any] | None:
    """Return `RunRecord.simulation` for a plane or ground truth file; None if the simulator did not write it."""
    if not is_simulated_file(Path(path)):
        return None
    record = read_record(Path(path).parent / SIMULATION_RECORD)
    return {key: record[key] for key in SUMMARY_KEYS if key in record}
