"""Reading a ground truth, and determining whether a tracker produced it."""

from contextlib import suppress
from pathlib import Path

from ..data import Recording, Trace
from ..errors import InputError
from ..io.tables.reader import read_table
from ..io.tables.trace_table import is_trace_column
from ..io.traces import read_trace
from ..qa.settings import Alignment

type GroundTruth = str | Path | Trace | Recording

_HEADER_BYTES = 1 << 16


def read_true_trace(truth: GroundTruth, columns: str | None, sample_rate: float | None) -> Trace:
    """Return the ground truth of a trajectory. `columns` and `sample_rate` are those of `read_trace`."""
    if isinstance(truth, Recording):
        raise InputError("The ground truth of a trajectory must be a table of positions, not images.", truth.name)
    return truth if isinstance(truth, Trace) else read_trace(truth, columns, sample_rate)


def validate_truth_options(
    truth: GroundTruth | None, columns: str | None, sample_rate: float | None, alignment: Alignment | None
) -> None:
    """Raise `InputError` if an option that describes the ground truth is specified without one."""
    if truth is None and (columns or sample_rate or alignment not in (None, Alignment())):
        raise InputError(
            "Columns, a sampling rate, axes, a time offset and an origin require a ground truth.", option="truth"
        )


def get_truth_paths(truth: GroundTruth | None) -> list[Path]:
    """Return the files that a ground truth is read from."""
    if isinstance(truth, Trace | Recording):
        return list(truth.sources)
    return [] if truth is None else [Path(truth)]


def is_tracker_output(path: Path) -> bool:
    """Whether a file has the columns that distinguish `trajectory.csv` from other traces."""
    with suppress(InputError, OSError), path.open("rb") as file:
        if b"sigma" not in file.read(_HEADER_BYTES).lower():  # Parsing a long table again would be slow.
            return False
        table = read_table(path, is_trace_column)
        return "visible" in table and "sigma_mm" in table
    return False
