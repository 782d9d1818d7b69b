"""Read delimited text tables with any delimiter, decimal commas, title rows, a units row and blank rows."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ...errors import InputError, error_context
from ..text import read_text
from ..units import MM_PER_UNIT, SECONDS_PER_UNIT

CLOCK_TIME = re.compile(
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[T ]+)?(?:(?P<hours>\d\d?):)?(?P<minutes>\d\d?):(?P<seconds>\d\d(?:[.,]\d+)?)"
    r" ?(?P<meridiem>[AaPp][Mm])?(?:Z|[-+]\d\d:?\d\d)?"
)
"""A time of day, with an optional date and time zone."""

_DELIMITERS = "\t;|, "
_SAMPLE_ROW_COUNT = 100
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}([.,'\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_UNIT = re.compile("|".join(["", *MM_PER_UNIT, *SECONDS_PER_UNIT, "[cm]m_?[2\ufffd]", "deg", "px"]))
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_TITLE_UNIT = re.compile(r"\bunits?\b[^\w\n]*(?:in\s+)?([cm]?m)\b", re.IGNORECASE)
_TITLE_QUANTITY_UNIT = re.compile(
    r"\b(?:position|displacement|amplitude|motion|coordinate|value|length)s?\W*(?:are\s+)?(?:\bin\s+|[(\[])([cm]?m)\b"
    r"(?![^\w\n]*\d)",  # a title such as "Amplitude (cm): 1.5" states a parameter
    re.IGNORECASE,
)
_TITLE_TIME_UNIT = re.compile(
    rf"\btimes?(?: units?\W*| in | ?[(\[])({'|'.join(SECONDS_PER_UNIT)})\b(?![^\w\n]*\d)", re.IGNORECASE
)
_BRACKETED_LENGTH_UNIT = re.compile(r"[(\[]([cm]?m)[)\]]", re.IGNORECASE)
_EMPTY_CELLS = {"", "nan", "na", "n/a", "#n/a", "null", "none"}

type Row = tuple[int, list[str]]
"""A line number and the cells of that line."""


@dataclass(frozen=True)
class Table:
    """A table of text cells. Columns are selected by index, or by name regardless of case and punctuation.

    Parameters
    ----------
    path : Path
        The file, for messages.
    names : tuple of str
        The normalized column names; empty if there is no header.
    rows : list of list of str
        The data rows.
    lines : list of int
        The line number of each row, for messages.
    units : tuple of str
        For each named column, the normalized text of the units row or of the brackets in its header.
    length_unit, time_unit : str
        The units that a title row declares, such as "Units: cm" or "Time in min".
    """

    path: Path
    names: tuple[str, ...]
    rows: list[list[str]]
    lines: list[int]
    units: tuple[str, ...] = ()
    length_unit: str = ""
    time_unit: str = ""

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return _get_lookup_key(name) in map(_get_lookup_key, self.names)

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def get_cells(self, column: str | int) -> list[str]:
        """Return the cells of a column."""
        column_index = self._find_column(column)
        cells = [row[column_index] for row in self.rows]
        for line_number, cell in zip(self.lines, cells, strict=True):
            if "\N{REPLACEMENT CHARACTER}" in cell:
                raise InputError(f"Line {line_number} is not UTF-8 text. Save the table as 'CSV UTF-8'.", self.path)
        return cells

    def parse_numbers(self, column: str | int, *, allow_empty: bool = False) -> np.ndarray:
        """Return a column as an (n,) float array. An empty cell is NaN if `allow_empty`, otherwise an error."""
        column_index = self._find_column(column)
        values = np.full(len(self), np.nan)
        for row_index, cells in enumerate(self.rows):
            cell = _remove_digit_grouping(cells[column_index])
            if _NUMBER.fullmatch(cell) and not self._is_ambiguous(cell):
                values[row_index] = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            if not np.isfinite(values[row_index]) and not (allow_empty and cell.lower() in _EMPTY_CELLS):
                name = self.names[column_index] if self.names else f"column {column_index + 1}"
                raise InputError(f"Line {self.lines[row_index]}: {name} {_describe_invalid_cell(cell)}.", self.path)
        return values

    def _is_ambiguous(self, cell: str) -> bool:
        """Return whether the separator in a cell such as 1,234 could group thousands, given the other cells."""
        match = _THOUSANDS.fullmatch(cell)
        if match is None:
            return False
        return self._decimal_separators != {","} if match[1] == "," else "," in self._decimal_separators

    @cached_property
    def _decimal_separators(self) -> set[str]:
        cells = chain.from_iterable(self.rows)
        unambiguous = "".join(cell for cell in cells if _NUMBER.fullmatch(cell) and not _THOUSANDS.fullmatch(cell))
        return {separator for separator in ".," if separator in unambiguous}

    def _find_column(self, column: str | int) -> int:
        if isinstance(column, int):
            return column
        indices = [index for index, name in enumerate(self.names) if _get_lookup_key(name) == _get_lookup_key(column)]
        if len(indices) != 1:
            raise InputError(f"The table has {'more than one' if indices else 'no'} column '{column}'.", self.path)
        return indices[0]


def read_table(
    path: str | Path, known: Collection[str] | Callable[[str], object] = (), *, separators: str = _DELIMITERS
) -> Table:
    """Read a delimited text file.

    Parameters
    ----------
    path : path
        A UTF-8 file.
    known : collection of str, or callable
        The expected column names, or a predicate on a normalized name. They distinguish the header from a title. If
        no row has them, the header is the row of text directly above the numbers.
    separators : str
        The candidate delimiters. Pass fewer if cells may contain spaces or vertical bars.

    Returns
    -------
    Table
    """
    path = Path(path)
    known_keys = set() if callable(known) else set(map(_get_lookup_key, known))
    is_known = known if callable(known) else lambda name: _get_lookup_key(name) in known_keys
    with error_context(path, csv.Error):
        lines = read_text(path).split("\n")
        samples = {delimiter: list(islice(_iter_rows(lines, delimiter), _SAMPLE_ROW_COUNT)) for delimiter in separators}
        if " " in samples and _has_header(samples.get("\t", []), is_known):
            del samples[" "]  # it would split the names of a tab-delimited header
        delimiter = max(samples, key=lambda delimiter: _score_delimiter(samples[delimiter], is_known))
        header, first_row_index = _find_header(samples[delimiter], is_known)
        rows = [row for row in islice(_iter_rows(lines, delimiter), first_row_index, None) if row[1] != header]
        if not rows:
            raise InputError("The table has no rows of data.")
        if delimiter == " " and _BRACKETED.search(" ".join(header)) and len(header) > max(len(row[1]) for row in rows):
            header = []  # names with spaces cannot be matched to the columns
        units = [normalize_name(" ".join(_BRACKETED.findall(name))) for name in header]
        if header and len(rows) > 1 and _is_units_row(rows[0][1]):
            row_units = list(map(normalize_name, _pad_row(rows.pop(0), len(header))))
            header = list(map(_append_unit, header, row_units))
            units = [row_unit or unit for row_unit, unit in zip(row_units, units, strict=True)]
        column_count = len(header) or len(rows[0][1])
        titles = "\n".join(lines[: rows[0][0] - 1])
        time_unit = _TITLE_TIME_UNIT.search(titles)
        return Table(
            path,
            tuple(map(normalize_name, header)),
            [_pad_row(row, column_count) for row in rows],
            [line_number for line_number, _ in rows],
            tuple(units),
            _find_title_unit(titles, bool(header)),
            time_unit[1].lower() if time_unit else "",
        )


def normalize_name(name: str) -> str:
    """Return a column name in lower case, with underscores between its words.

    Examples
    --------
    >>> [normalize_name(name) for name in (" Time (s)", "Area1 [mm²]", "R (µm)", "S [in]")]
    ['time_s', 'area1_mm2', 'r_um', 's_inch']
    """
    name = name.casefold().replace("²", "2").replace("\N{GREEK SMALL LETTER MU}", "u")
    name = re.sub(r"[(\[]in[)\]]|^in$", " inch", name)
    return "_".join(re.findall(r"(?:[^\W_]|\N{REPLACEMENT CHARACTER})+", name))


def _get_lookup_key(name: str) -> str:
    return normalize_name(name).replace("_", "")


def _iter_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are neither blank nor comments, without trailing empty cells."""
    if delimiter == " ":
        # A unit in brackets belongs to the name before it.
        lines = (re.sub(r" +(?=[(\[][^\W\d])", "", line.replace("\t", " ")).strip() for line in lines)
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        # A comment has a space after its "#": "#3" may be a case name, and a header may be commented out.
        if cells and not (cells[0].startswith("# ") and len(cells) == 1) and cells[0] != "#":
            yield reader.line_num, cells


def _count_known_names(cells: list[str], is_known: Callable[[str], object]) -> int:
    return sum(bool(is_known(normalize_name(cell))) for cell in cells)


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell) or CLOCK_TIME.fullmatch(cell)) for cell in cells)


def _score_delimiter(sample: list[Row], is_known: Callable[[str], object]) -> tuple[int, int]:
    """Score a delimiter by how many cells hold exactly one known name or one number."""
    name_count = max((_count_known_names(cells, is_known) for _, cells in sample), default=0)
    number_score = sum(3 * _count_numbers(cells) - sum(map(bool, cells)) for _, cells in sample)
    is_numeric = number_score > len(sample)
    return is_numeric + (name_count > 1), number_score if is_numeric else name_count


def _find_header(sample: list[Row], is_known: Callable[[str], object]) -> tuple[list[str], int]:
    """Return the header cells, which may be none, and the index of the following row."""
    rows = [cells for _, cells in sample]
    if not rows:
        return [], 0
    name_counts = [_count_known_names(cells, is_known) for cells in rows]
    numeric_indices = [index for index, cells in enumerate(rows) if 2 * _count_numbers(cells) > sum(map(bool, cells))]
    if max(name_counts) > 1 or not numeric_indices:
        header_index = name_counts.index(max(name_counts))
        return rows[header_index], header_index + 1
    data_index = numeric_indices[0]
    width = max(len(rows[index]) for index in numeric_indices[:3])
    # A row that starts with a number and has invalid cells is data, which must not pass as the header.
    while data_index and len(rows[data_index - 1]) == width and _count_numbers(rows[data_index - 1][:1]):
        data_index -= 1
    if data_index == 0 or len(rows[data_index - 1]) != width:
        return [], data_index
    return rows[data_index - 1], data_index


def _has_header(sample: list[Row], is_known: Callable[[str], object]) -> bool:
    """Return whether the rows have several named columns with numbers in them."""
    header, data_index = _find_header(sample, is_known)
    return len(header) > 1 and any(_count_numbers(cells) > 1 for _, cells in sample[data_index:])


def _find_title_unit(titles: str, has_header: bool) -> str:
    """Return the length unit that the lines above the data declare; empty if there is none."""
    units = _TITLE_UNIT.findall(titles) or _TITLE_QUANTITY_UNIT.findall(titles)
    if not has_header:  # the last line may be a header that could not be split into columns
        units += _BRACKETED_LENGTH_UNIT.findall(titles.strip().rpartition("\n")[2])
    distinct_units = sorted(set(map(str.lower, units)))
    if len(distinct_units) > 1 and not has_header:
        raise InputError(f"The lines above the data declare the units {distinct_units}. Add a header row with units.")
    return distinct_units[0] if len(distinct_units) == 1 else ""


def _is_units_row(cells: list[str]) -> bool:
    is_unit = [bool(_UNIT.fullmatch(normalize_name(cell))) for cell in cells if cell]
    return sum(is_unit) > len(is_unit) / 2 and not _count_numbers(cells)


def _append_unit(name: str, unit: str) -> str:
    is_redundant = f"_{unit}_" in f"{normalize_name(name)}_"
    return f"{name} {unit}" if _UNIT.fullmatch(unit) and not is_redundant else name


def _pad_row(row: Row, column_count: int) -> list[str]:
    line_number, cells = row
    if len(cells) > column_count:
        raise InputError(
            f"Line {line_number} has {len(cells)} cells where {column_count} are expected. "
            "Numbers with decimal commas need semicolons between them."
        )
    return cells + [""] * (column_count - len(cells))


def _remove_digit_grouping(cell: str) -> str:
    """Remove thousands separators where they cannot be decimal separators.

    Examples
    --------
    >>> [_remove_digit_grouping(cell) for cell in ("1,203.25", "1.203,25", "1 203", "1,203,000", "1,203")]
    ['1203.25', '1203,25', '1203', '1203000', '1,203']
    """
    match = _GROUPED.fullmatch(cell)
    return cell.replace(match[1], "") if match and not _THOUSANDS.fullmatch(cell) else cell


def _describe_invalid_cell(cell: str) -> str:
    if not cell:
        return "is empty"
    if _THOUSANDS.fullmatch(cell):
        return f"is '{cell}', which may be decimals or thousands. Write all numbers with a decimal point alone"
    # Words are not quoted, because they may be a patient's name.
    return "is not a number" if re.search(r"[^\W\d_]{3}", cell) else f"is '{cell[:20]}', which is not a plain number"
