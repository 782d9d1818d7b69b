"""Read the table of a commissioning study: one row per measurement."""

import difflib
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import InputError, error_context
from ...io.tables.reader import Table, read_table
from ...options import reject_inapplicable_options
from ...qa.commissioning.record import STATIC
from ..batch.columns import resolve_paths

MAX_MEASUREMENTS = 1000
_OFFSET_COLUMNS = ("x_mm", "y_mm", "z_mm")
_NUMBER_COLUMNS = (*_OFFSET_COLUMNS, "from_s", "to_s", "time_offset_s", "sample_rate_hz")
_COLUMNS = ("test", "name", "plane1", "plane2", "result", "truth", "columns", *_NUMBER_COLUMNS)
_SPELLINGS = {
    **{column.rpartition("_")[0].replace("_", ""): column for column in _NUMBER_COLUMNS},
    **{column.replace("_", ""): column for column in _COLUMNS},
}
_RESERVED_WORDS = {"x", "y", "z", "offset", "from", "to", "start", "stop", "end", "rate", "plane"}
"""An unknown column with one of these words, or with a name like a known one, is probably meant as a setting."""
_INAPPLICABLE_COLUMNS = {
    STATIC: ("truth", "columns", "time_offset_s", "sample_rate_hz"),
    "dynamic": _OFFSET_COLUMNS,
    "latency": (*_OFFSET_COLUMNS, "time_offset_s", "sample_rate_hz"),
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurement:
    """One row, with absolute paths. It has either `planes` to track or a `result`.

    Parameters
    ----------
    test : {"static", "dynamic", "latency"}
    offset_mm : three floats
        Of a static position, along the platform's axes.
    window_s : two floats
        The analyzed interval, from the first frame.
    time_offset_s : float or None
        Added to the times of `truth`; None fits it.
    """

    test: str
    name: str
    line_number: int
    planes: tuple[Path, ...]
    result: Path | None
    offset_mm: tuple[float, ...]
    window_s: tuple[float, float]
    truth: Path | None
    columns: str | None
    sample_rate: float | None
    time_offset_s: float | None

    @property
    def group(self) -> str:
        """The name under which the measurement is checked. The static positions are checked together."""
        return STATIC if self.test == STATIC else self.name

    @property
    def input_paths(self) -> list[Path]:
        return [*self.planes, *filter(None, [self.result, self.truth])]


def read_measurements(path: Path) -> list[Measurement]:
    """Return the rows of a study table; raise `InputError`, with the line number, if one is invalid."""
    table = read_table(path, _SPELLINGS, separators="\t;,")
    with error_context(path):
        columns = _resolve_columns(table)
        if len(table) > MAX_MEASUREMENTS:
            raise InputError(f"The table has {len(table)} rows; the limit is {MAX_MEASUREMENTS}.")
        cells = {
            column: table.parse_numbers(index, allow_empty=True).tolist()
            if column in _NUMBER_COLUMNS
            else table.get_cells(index)
            for column, index in columns.items()
        }
        measurements: list[Measurement] = []
        for line_number, values in zip(table.lines, zip(*cells.values(), strict=True), strict=True):
            row = {column: value for column, value in zip(cells, values, strict=True) if not _is_empty(value)}
            try:
                measurements.append(_parse_row(row, line_number, path, measurements))
            except InputError as error:
                raise InputError(f"Line {line_number}: {error}") from error
    return measurements


def _resolve_columns(table: Table) -> dict[str, int]:
    """Return the index of each column. Reject a probable misspelling, whose setting would be ignored."""
    if table.length_unit not in ("", "mm") or table.time_unit not in ("", "s"):
        unit = table.length_unit if table.length_unit not in ("", "mm") else table.time_unit
        raise InputError(f"The title declares the unit '{unit}'; expected mm and s.")
    columns: dict[str, int] = {}
    for index, name in enumerate(table.names):
        column = _SPELLINGS.get(name.replace("_", ""))
        if column is None:
            if _RESERVED_WORDS & set(name.split("_")) or difflib.get_close_matches(name, _SPELLINGS, 1, 0.8):
                raise InputError(f"Column {index + 1}, '{name}', is unknown; expected one of: {', '.join(_COLUMNS)}.")
            _log.warning("%s: Column %d, '%s', is ignored.", table.path, index + 1, name)
        elif columns.setdefault(column, index) != index:
            raise InputError(f"The column '{column}' is repeated.")
    if "test" not in columns:
        raise InputError("The table requires a header with the column 'test'.")
    return columns


def _is_empty(value: str | float) -> bool:
    return math.isnan(value) if isinstance(value, float) else not value


def _parse_row(row: dict, line_number: int, table_path: Path, earlier: list[Measurement]) -> Measurement:
    test = row.get("test", "").lower()
    if test not in _INAPPLICABLE_COLUMNS:
        raise InputError(f"The test is '{test}'; expected one of: {', '.join(_INAPPLICABLE_COLUMNS)}.")
    reject_inapplicable_options(row, _INAPPLICABLE_COLUMNS[test], f"in a {test} test")
    if ("plane1" in row) == ("result" in row) or ("plane2" in row and "plane1" not in row):
        raise InputError("A measurement requires either its recordings, in 'plane1' and 'plane2', or a 'result'.")
    if test == STATIC and not row.keys() & _OFFSET_COLUMNS:
        raise InputError("A static test requires the platform's offset in 'x_mm', 'y_mm' and 'z_mm'; enter 0 for none.")
    if test != STATIC and "truth" not in row:
        raise InputError(f"A {test} test requires the platform's motion in 'truth'.")
    window_s = row.get("from_s", 0.0), row.get("to_s", np.inf)
    if not 0 <= window_s[0] < window_s[1]:
        raise InputError(f"The interval is {window_s[0]:g} to {window_s[1]:g} s; expected 0 <= from_s < to_s.")
    name = row.get("name", f"{test} {1 + sum(measurement.test == test for measurement in earlier)}")
    if test != STATIC and name in {STATIC, *(other.name for other in earlier if other.test != STATIC)}:
        raise InputError(f"The name '{name}' is already in use; expected a distinct name.")
    paths = {
        column: Path(*resolve_paths("truth", row[column], table_path.resolve()))
        for column in ("plane1", "plane2", "result", "truth")
        if column in row
    }
    for path in paths.values():
        if not path.exists():
            raise InputError("There is no such file or directory.", path)
    return Measurement(
        test,
        name,
        line_number,
        tuple(paths[column] for column in ("plane1", "plane2") if column in paths),
        paths.get("result"),
        tuple(row.get(column, 0.0) for column in _OFFSET_COLUMNS),
        window_s,
        paths.get("truth"),
        row.get("columns"),
        row.get("sample_rate_hz"),
        row.get("time_offset_s"),
    )
