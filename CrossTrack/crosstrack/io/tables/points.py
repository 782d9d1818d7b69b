"""Read named points from a table or from Slicer markups."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import InputError, error_context
from .markups import read_markups_points
from .reader import read_table
from .trace_table import is_trace_column, parse_samples

MAX_POINT_COUNT = 10_000
_NAME_COLUMNS = ("name", "label")
_PHASE_COLUMN = "phase_percent"


@dataclass(frozen=True, eq=False)
class PointList:
    """Uniquely named points in one phase.

    Parameters
    ----------
    names : tuple of str
    positions_ras : (n, 3) ndarray
        In mm.
    phase_percent : float, optional
        The phase that the file specifies.
    """

    names: tuple[str, ...]
    positions_ras: np.ndarray
    phase_percent: float | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self.names) <= MAX_POINT_COUNT:
            raise InputError(f"There are {len(self.names):,} points; expected 1 to {MAX_POINT_COUNT:,}.")
        names = tuple(name or str(number) for number, name in enumerate(self.names, start=1))
        ((name, count),) = Counter(names).most_common(1)
        if count > 1:
            raise InputError(f"{count} points have the name '{name}'; expected a unique name for each point.")
        object.__setattr__(self, "names", names)


def read_points(path: str | Path, phase_percent: float | None = None) -> PointList:
    """Read a table with the columns `name,r_mm,a_mm,s_mm`, or a .mrk.json or .fcsv file.

    Points without a name are numbered from 1. If the table has a column `phase_percent`, only the rows of
    `phase_percent` are read; it may be None if all rows have the same phase.
    """
    path = Path(path)
    with error_context(path):
        if path.suffix.lower() in (".json", ".fcsv"):
            points = read_markups_points(path)
            return PointList(tuple(name for name, _ in points), np.array([position for _, position in points]))
        table = read_table(path, lambda name: name in (*_NAME_COLUMNS, _PHASE_COLUMN) or is_trace_column(name))
        positions_ras = parse_samples(table, sample_rate=1.0).positions_ras  # the axes and units are those of a trace
        if positions_ras is None:
            raise InputError("The table does not name its three axes; expected the header name,r_mm,a_mm,s_mm.")
        names = next((table.get_cells(column) for column in _NAME_COLUMNS if column in table), [""] * len(table))
        if _PHASE_COLUMN not in table:
            return PointList(tuple(names), positions_ras)
        row_percents = table.parse_numbers(_PHASE_COLUMN)
        if phase_percent is None and np.ptp(row_percents) == 0:
            phase_percent = float(row_percents[0])
        indices = [] if phase_percent is None else np.flatnonzero(abs(row_percents - phase_percent) < 0.51).tolist()
        if not indices:
            labels = ", ".join(f"{percent:g}" for percent in np.unique(row_percents)[:20])
            message = f"The table has points in the phases {labels}; expected one of them as the reference phase."
            raise InputError(message, option="reference_phase")
        return PointList(tuple(names[index] for index in indices), positions_ras[indices], phase_percent)
