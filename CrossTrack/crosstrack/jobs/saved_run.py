"""Reading the record and the conditions of a run from its result directory, which may hold a trajectory only."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..data import Trajectory
from ..errors import InputError
from ..io.recordings import open_recording
from ..io.results.run_record import RUN_RECORD, RunRecord
from ..io.results.simulation import read_simulation_summary
from ..io.results.tracking import TRAJECTORY
from ..io.traces import read_trace, read_visible
from ..qa.evaluation import RunConditions, compute_pixel_size_mm


def read_optional_record(result_directory: Path) -> RunRecord | None:
    """Return a result's record, or None if the directory has only `trajectory.csv`."""
    if result_directory.is_file():
        raise InputError("The path is a file; expected the result directory.", result_directory)
    if not result_directory.is_dir():
        raise InputError("There is no such file or directory.", result_directory)
    if (result_directory / RUN_RECORD).exists():
        record = RunRecord.read(result_directory)
        if record.command not in ("track", "live", "contour"):
            raise InputError(
                f"The directory is a result of the command {record.command}, which has its own report.html; "
                "expected a result of track, live or contour.",
                result_directory,
            )
        return record
    if not (result_directory / TRAJECTORY).exists():
        raise InputError(f"The directory is not a result; expected {TRAJECTORY} or {RUN_RECORD}.", result_directory)
    return None


def read_run_conditions(result_directory: Path, record: RunRecord | None, input_paths: Iterable[Path]) -> RunConditions:
    """Return the conditions of a saved run. `input_paths` are searched for the simulator's description."""
    record = record or RunRecord("track")
    # The saved cross-sections have the pixel size of the images.
    planes = [open_recording(path).planes[0] for path in result_directory.glob("outlines[12].seq.nrrd")]
    simulation = record.simulation or next(filter(None, map(read_simulation_summary, input_paths)), None)
    if simulation is None and record.looped is not None:  # Slicer's exports of format 1 have only this key.
        simulation = {"looped": record.looped}
    return RunConditions(
        pixel_mm=compute_pixel_size_mm(planes),
        plane_count=len(planes) or None,
        planned_ras=None if record.planned_ras is None else np.array(record.planned_ras),
        relative_motion=bool(record.relative_motion),
        is_complete=record.finished is not False,
        simulation=simulation,
    )


def read_trace_as_trajectory(path: Path, columns: str | None = None, sample_rate: float | None = None) -> Trajectory:
    """Read any trace as in `read_trace`. Every sample is visible, unless the file has a column `visible`."""
    trace, visible = read_trace(path, columns, sample_rate), read_visible(path)
    visible = np.ones(len(trace), bool) if visible is None else visible
    return Trajectory(trace.times_s, trace.positions_ras, visible, np.full(len(trace), np.nan))
