"""Read motion traces, ground truth tables and saved trajectories."""

from enum import StrEnum
from pathlib import Path

import numpy as np

from ..data import Trace, Trajectory
from ..data.tracking_status import FailedCheck, Localization
from ..errors import InputError, error_context
from .tables.reader import Table, read_table
from .tables.trace_table import Samples, drop_trailing_zero_row, is_trace_column, parse_samples

_MARKUPS_SUFFIXES = (".json", ".fcsv", ".mrb")
_NON_TABLE_SUFFIXES = (".vxp", *_MARKUPS_SUFFIXES)


def read_trace(path: str | Path, columns: str | None = None, sample_rate: float | None = None) -> Trace:
    """Read positions over time.

    Parameters
    ----------
    path : path
        A table with `time_s,r_mm,a_mm,s_mm`, a Varian .vxp file, or Slicer markups (.mrk.json, .fcsv, .seq.mrb).
    columns : str, optional
        The columns of a table in order, if its header does not identify them, such as ``"time,l,s,a"``. Each is
        `time`, `skip`, or the positive direction of an axis (`r`, `l`, `a`, `p`, `s`, `i`), with an optional unit, as
        in `time_ms` or `s_cm`. The default unit is the header's, or mm. An axis that is not named is zero.
    sample_rate : float, optional
        The sampling rate in Hz of a table that has no time column.

    Returns
    -------
    Trace
        Times in seconds and positions in RAS mm. Its `name` is the path, for error messages only.
    """
    path = Path(path)
    with error_context(path):
        samples = read_samples(path, columns, sample_rate)
        if samples.positions_ras is None:
            raise InputError(samples.missing_axes_message, option="columns")
        return Trace(samples.times_s, samples.positions_ras, samples.areas_mm2, str(path), (path,))


def read_samples(path: Path, columns: str | None = None, sample_rate: float | None = None) -> Samples:
    """Read the times of a trace, and its positions if the axes are known. The parameters are those of `read_trace`."""
    suffix = path.suffix.lower()
    if suffix not in _NON_TABLE_SUFFIXES:
        return parse_samples(read_table(path, is_trace_column), columns, sample_rate)
    if sample_rate is not None:
        raise InputError(
            f"A {suffix} file has its own timestamps, so `sample_rate` does not apply.", option="sample_rate"
        )
    if suffix == ".vxp":
        from .tables.vxp import read_vxp_samples

        return read_vxp_samples(path, columns)
    from .tables.markups import read_markups_samples

    return read_markups_samples(path)


def read_trajectory(path: str | Path) -> Trajectory:
    """Read a `trajectory.csv`, which a spreadsheet may have saved again."""
    table = read_table(path, is_trace_column)
    positions_ras = np.column_stack([table.parse_numbers(name) for name in ("r_mm", "a_mm", "s_mm")])
    trace = Trace(table.parse_numbers("time_s"), positions_ras, name=str(path))
    sigmas_mm = (
        table.parse_numbers("sigma_mm", allow_empty=True) if "sigma_mm" in table else np.full(len(table), np.nan)
    )
    localizations = _parse_enum_column(table, "localization", Localization.MODEL)
    failed_checks = _parse_enum_column(table, "failed_check", FailedCheck.NONE)
    visible = _parse_visible_column(table)
    return Trajectory(trace.times_s, trace.positions_ras, visible, sigmas_mm, localizations, failed_checks)


def read_visible(path: str | Path) -> np.ndarray | None:
    """Return the `visible` column as (n,) booleans that match the samples of `read_trace`; None if it is absent."""
    if Path(path).suffix.lower() in _NON_TABLE_SUFFIXES:
        return None
    table = drop_trailing_zero_row(read_table(path, is_trace_column))
    return _parse_visible_column(table) if "visible" in table else None


def _parse_enum_column(table: Table, name: str, default: StrEnum) -> np.ndarray:
    """Return a column of enum values, or `default` in every row if the column is absent, as in version 0.1.0."""
    if name not in table:
        return np.full(len(table), default.value)
    allowed_values = [member.value for member in type(default)]
    values = [cell.lower() for cell in table.get_cells(name)]
    for line_number, value in zip(table.lines, values, strict=True):
        if value not in allowed_values:
            raise InputError(f"Line {line_number}: {name} is {value!r}; expected one of {allowed_values}.", table.path)
    return np.array(values)


def _parse_visible_column(table: Table) -> np.ndarray:
    values = table.parse_numbers("visible")
    for line_number, value in zip(table.lines, values, strict=True):
        if value not in (0, 1):
            raise InputError(f"Line {line_number}: visible is {value:g}; expected 0 or 1.", table.path)
    return np.asarray(values == 1)
