"""Interpret a table as a motion trace: identify the time and axis columns, and convert their units."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...errors import InputError
from ..timestamps import repair_timestamps
from ..units import MM_PER_UNIT, SECONDS_PER_DAY, SECONDS_PER_UNIT
from .reader import CLOCK_TIME, Table, normalize_name

_log = logging.getLogger(__name__)

_DIRECTIONS = "right|left|anterior|posterior|superior|inferior"
_LENGTH_SUFFIX = rf"(?:_?(?P<attached_unit>mm|cm)|_(?:in_)?(?P<unit>{'|'.join(MM_PER_UNIT)}))?"
_TIME = re.compile(
    rf"(?:time_?stamp|date_?time|time|t)(?:_?(?:in_)?(?P<unit>{'|'.join(SECONDS_PER_UNIT)})|_hh_mm_ss\w*)?"
)
_AXIS = re.compile(rf"(?P<direction>[rlapsi]|{_DIRECTIONS}){_LENGTH_SUFFIX}")
_ANATOMICAL_AXIS = re.compile(rf"(?P<direction>l_?r|a_?p|s_?i){_LENGTH_SUFFIX}")
_AREA = re.compile(r"area_?[12](?!\d)_?(?P<unit>.*)")
_MM2_PER_UNIT = {
    f"{length}{power}": MM_PER_UNIT[length] ** 2
    for length in ("mm", "cm", "m")
    for power in ("2", "_2", "", "\N{REPLACEMENT CHARACTER}")  # the last is a superscript 2 in Windows-1252
} | {"": 1.0}
_UNCONVERTIBLE_UNITS = {"px", "pixel", "pixels", "voxel", "voxels", "deg", "rad"}
_SKIPPED_NAMES = ("", "skip")
_AXIS_AND_SIGN = {"r": (0, 1), "l": (0, -1), "a": (1, 1), "p": (1, -1), "s": (2, 1), "i": (2, -1)}
_POSITIVE_DIRECTIONS = {"lr": "r", "ap": "a", "si": "s"}
_COLUMNS_HINT = (
    "Name the columns in order with `columns`, each axis by its positive direction, "
    "as in 'time,l,s,a' or 'skip,time_ms,r,a,s'."
)


@dataclass(frozen=True, eq=False)
class Samples:
    """The part of a trace that a file specifies.

    Parameters
    ----------
    format : str
        The name of the file format.
    times_s : (n,) ndarray
    positions_ras : (n, 3) ndarray or None
        In mm; None if the axes are unknown.
    areas_mm2 : (n, planes) ndarray, optional
    missing_axes_message : str
        The error message that explains why `positions_ras` is None.
    """

    format: str
    times_s: np.ndarray
    positions_ras: np.ndarray | None
    areas_mm2: np.ndarray | None = None
    missing_axes_message: str = ""


def is_trace_column(name: str) -> bool:
    """Return whether a normalized column name is typical of a trace."""
    is_recognized = any(pattern.fullmatch(name) for pattern in (_TIME, _AXIS, _ANATOMICAL_AXIS))
    return is_recognized or name in ("frame", "x", "y", "z")


def parse_samples(table: Table, columns: str | None = None, sample_rate: float | None = None) -> Samples:
    """Convert a table to seconds and RAS mm. `columns` and `sample_rate` are those of `read_trace`."""
    if any(re.search(r"(^|_)\N{REPLACEMENT CHARACTER}[ms]$", name) for name in table.names):
        raise InputError("A unit in the header is not UTF-8 text. Save the table as 'CSV UTF-8'.")
    names = list(table.names) if columns is None else parse_column_names(columns, table.width)
    if sample_rate is None:
        table = drop_trailing_zero_row(table)
        times_s = _parse_times(table, names)
    else:
        times_s = _compute_sample_times(table, names, sample_rate)

    axis_matches = {index: _AXIS.fullmatch(name) for index, name in enumerate(names)}
    if columns is None and sum(map(bool, axis_matches.values())) < 3:
        axis_matches = {
            index: axis_matches[index] or _ANATOMICAL_AXIS.fullmatch(names[index]) for index in axis_matches
        }
    axes = []
    header_factors = set()
    for column_index, match in axis_matches.items():
        if match:
            direction = _POSITIVE_DIRECTIONS.get(match["direction"].replace("_", ""), match["direction"])
            unit = _resolve_unit(table, column_index, match["attached_unit"] or match["unit"], MM_PER_UNIT)
            if columns is not None and not (match["attached_unit"] or match["unit"]):
                header_factors.add(MM_PER_UNIT.get(unit or table.length_unit))
            axes.append((direction, MM_PER_UNIT[unit or table.length_unit or "mm"] * table.parse_numbers(column_index)))
    missing_axes = {0, 1, 2} - {_AXIS_AND_SIGN[direction[0]][0] for direction, _ in axes}
    if columns is None and missing_axes:
        missing_names = ", ".join(f"{'ras'[axis]}_mm" for axis in sorted(missing_axes))
        cause = f"no column {missing_names}" if names else "no header"
        return Samples(
            "table",
            times_s,
            None,
            missing_axes_message=f"The table has {cause}, so its axes are unknown. {_COLUMNS_HINT}",
        )
    if None in header_factors and header_factors - {None, 1.0}:
        raise InputError(
            "The header declares a unit other than mm for some axes and no unit for the others. "
            "Name every unit in `columns`, as in 'time,r_cm,a_cm,s_cm'.",
            option="columns",
        )
    if any(match and match.re is _ANATOMICAL_AXIS for match in axis_matches.values()):
        _log.warning("%s: LR, AP and SI are read as positive toward right, anterior and superior.", table.path)
    return Samples("table", times_s, stack_ras_axes(axes), _parse_areas(table))


def parse_column_names(columns: str, column_count: int) -> list[str]:
    """Split and validate the `columns` argument of `read_trace`, for a table with `column_count` columns."""
    names = [normalize_name(name) for name in re.split(r"\s*[,;]\s*|\s+", columns.strip())]
    for name in names:
        if not (name in _SKIPPED_NAMES or _TIME.fullmatch(name) or _AXIS.fullmatch(name)):
            raise InputError(
                f"The name '{name}' is none of time, time_ms, r, l, a, p, s, i and skip. {_COLUMNS_HINT}",
                option="columns",
            )
    if len(names) > column_count:
        raise InputError(f"The table has {column_count} columns, but `columns` names {len(names)}.", option="columns")
    return names


def stack_ras_axes(axes: list[tuple[str, np.ndarray]]) -> np.ndarray:
    """Return (n, 3) RAS positions from pairs of a positive direction and (n,) values. Other axes are zero."""
    if not axes:
        raise InputError(f"No column is named as an axis. {_COLUMNS_HINT}", option="columns")
    values_by_axis: dict[int, np.ndarray] = {}
    for direction, values in axes:
        axis, sign = _AXIS_AND_SIGN[direction[0]]
        if axis in values_by_axis:
            raise InputError(f"The table has two columns for the {'RAS'[axis]} axis. {_COLUMNS_HINT}", option="columns")
        values_by_axis[axis] = sign * values
    return np.column_stack([values_by_axis.get(axis, np.zeros(len(axes[0][1]))) for axis in range(3)])


def is_axis_name(name: str) -> bool:
    """Return whether a normalized name in `columns` denotes an axis."""
    return bool(_AXIS.fullmatch(name))


def drop_trailing_zero_row(table: Table) -> Table:
    """Remove the row of zeros with which some recorders terminate a file."""
    if len(table) > 2 and all(re.fullmatch(r"0+([.,]0*)?", cell) for cell in table.rows[-1]):
        return replace(table, rows=table.rows[:-1], lines=table.lines[:-1])
    return table


def _resolve_unit(table: Table, column_index: int, named_unit: str | None, factors: Mapping[str, float]) -> str | None:
    """Return the key of `factors` on which the header and `named_unit` agree; None if neither has a unit."""
    header = table.names[column_index] if table.names else ""
    tokens = [*header.split("_"), *re.findall(r"(?:mm|cm)$|(?<=time)(?:m?s|min)$", header)]
    units = [unit for unit in (named_unit, *tokens) if unit and unit in factors]
    if len({factors[unit] for unit in units}) > 1:
        raise InputError(
            f"Column {column_index + 1} has conflicting units: {' and '.join(dict.fromkeys(units))}. "
            "Check the header, the units row and `columns`.",
            option="columns",
        )
    declared_unit = table.units[column_index] if table.units else ""
    is_explicit = named_unit and named_unit not in header
    is_unknown = declared_unit and not re.search(_DIRECTIONS, declared_unit)
    is_unknown = is_unknown and not factors.keys() & set(declared_unit.split("_"))
    if re.fullmatch(r"(0_0*1|1_10+|10+)_?[a-z]+|[a-z]+_10+", declared_unit):
        raise InputError(
            f"The unit of column {column_index + 1} has a scale factor, as in '0.1 mm'. "
            f"Convert its values to {next(iter(factors))}."
        )
    if not is_explicit and (is_unknown or _UNCONVERTIBLE_UNITS & set(tokens)):
        raise InputError(
            f"Column {column_index + 1} has the unit '{(declared_unit or tokens[-1])[:12]}', which cannot be converted "
            f"to {next(iter(factors))}. If the unit is known, name it in `columns`, as in 'time_s,a_mm'.",
            option="columns",
        )
    return units[0] if units else None


def _parse_areas(table: Table) -> np.ndarray | None:
    areas_mm2 = []
    for name in sorted(table.names):
        match = _AREA.fullmatch(name)
        if match and any(table.get_cells(name)):
            if match["unit"] not in _MM2_PER_UNIT:
                raise InputError(f"The column '{name}' has the unit '{match['unit']}'; expected mm2 or cm2.")
            areas_mm2.append(_MM2_PER_UNIT[match["unit"]] * table.parse_numbers(name))
    return np.column_stack(areas_mm2) if areas_mm2 else None


def _compute_sample_times(table: Table, names: list[str], sample_rate: float) -> np.ndarray:
    if not 0 < sample_rate < np.inf:
        raise InputError(f"`sample_rate` is {sample_rate:g} Hz; expected a positive number.", option="sample_rate")
    if any(map(_TIME.fullmatch, names)):
        raise InputError(
            "The table has a time column, so `sample_rate` does not apply. To ignore it, name it 'skip'.",
            option="sample_rate",
        )
    if 0 < len(names) < table.width and all(cell.isdigit() for row in table.rows for cell in row[1::2]):
        raise InputError(
            f"The table has {table.width} columns of integers, or fewer with decimal commas. "
            "Name every column in `columns`, or write the numbers with decimal points.",
            option="columns",
        )
    return np.arange(len(table)) / sample_rate


def _parse_times(table: Table, names: list[str]) -> np.ndarray:
    """Return the time column in seconds. Without names, it is the first column."""
    matches = {index: match for index, name in enumerate(names or ["time"]) if (match := _TIME.fullmatch(name))}
    no_time_hint = f"{_COLUMNS_HINT} If no column is the time, specify `sample_rate` too."
    if len(matches) != 1:
        raise InputError(
            f"The table has {'several time columns' if matches else 'no column time_s'}. {no_time_hint}",
            option="columns",
        )
    ((column_index, match),) = matches.items()
    if CLOCK_TIME.fullmatch(table.rows[0][column_index]):
        times, unit = _parse_clock_times(table, column_index), "s"
    else:
        times, unit = (
            table.parse_numbers(column_index),
            _resolve_unit(table, column_index, match["unit"], SECONDS_PER_UNIT) or table.time_unit,
        )

    if (np.diff(times) < 0).any() and "frame" in table:
        times, is_outlier = repair_timestamps(times, table.parse_numbers("frame"))
        if is_outlier.any():
            lines = ", ".join(str(table.lines[index]) for index in np.flatnonzero(is_outlier)[:10])
            _log.warning(
                "%s: %d times (lines %s) are replaced from the frame column.", table.path, is_outlier.sum(), lines
            )
    intervals = np.diff(times)
    if (intervals < 0).any():
        row_index = int(np.argmax(intervals < 0))
        previous, current = (row[column_index] for row in table.rows[row_index : row_index + 2])
        is_named = table.names and _TIME.fullmatch(table.names[column_index])
        hint = "" if is_named else f" Column {column_index + 1} may not be the time. {no_time_hint}"
        raise InputError(f"Line {table.lines[row_index + 1]}: time runs backwards, from {previous} to {current}.{hint}")
    if intervals.size and np.median(intervals) == 0:
        raise InputError(
            "Most consecutive samples have identical times. Export the times with more digits, "
            "or name that column 'skip' in `columns` and specify `sample_rate`.",
            option="sample_rate",
        )
    seconds_per_unit = SECONDS_PER_UNIT[unit or _infer_time_unit(intervals)]
    return times * seconds_per_unit if seconds_per_unit >= 1 else times / round(1 / seconds_per_unit)


def _infer_time_unit(intervals: np.ndarray) -> str:
    """Distinguish s from ms: respiration is sampled at 1 to 200 Hz."""
    interval = float(np.median(intervals)) if intervals.size else 0.1
    if 0.001 - 1e-6 <= interval < 1:
        return "s"
    if 5 <= interval <= 1000:
        return "ms"
    raise InputError(f"The times step by {interval:g} and have no unit. Name that column time_s or time_ms.")


def _parse_clock_times(table: Table, column_index: int) -> np.ndarray:
    """Return seconds since the midnight before the first sample, or since the full hour for MM:SS."""
    times_s = []
    for line_number, cell in zip(table.lines, table.get_cells(column_index), strict=True):
        match = CLOCK_TIME.fullmatch(cell)
        # 14:05 could be hours and minutes; spreadsheets write minutes and seconds with a fraction.
        if match is None or (match["hours"] is None and len(match["seconds"]) == 2):
            raise InputError(f"Line {line_number}: the time is not of the form HH:MM:SS.fff.")
        hours = int(match["hours"] or 0)
        if match["meridiem"]:
            hours = hours % 12 + 12 * (match["meridiem"].lower() == "pm")
        times_s.append(3600 * hours + 60 * int(match["minutes"]) + float(match["seconds"].replace(",", ".")))
    has_hours = table.rows[0][column_index].count(":") > 1
    return np.unwrap(times_s, period=SECONDS_PER_DAY if has_hours else 3600)
