"""Read a study table into cases, each with the options of its jobs."""

import hashlib
import itertools
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...errors import InputError, error_context
from ...io.results import simulation as case_layout
from ...io.tables.reader import read_table
from ...options import ImageOptions, StructureOptions, reject_inapplicable_options
from ...qa.settings import Alignment
from ...tracking.methods import DEFAULT_METHOD, METHODS
from .columns import (
    COLUMNS,
    PATH_COLUMNS,
    SIMULATION_OPTIONS,
    SPELLINGS,
    get_columns,
    parse_cell,
    resolve_column_names,
    resolve_paths,
)

MAX_CASES = 10_000
_MAX_NAME_LENGTH = 80
SIMULATION_COLUMNS = get_columns(*SIMULATION_OPTIONS) - get_columns(StructureOptions, ImageOptions)
_RECORDING_COLUMNS = {"folder", "plane1", "plane2", "truth", "plan_to_room", "sphere"}
_RECORDING_COLUMNS |= get_columns(ImageOptions) - get_columns(*SIMULATION_OPTIONS)
_SWEEP_COLUMNS = {"method", "set", "start", "confirmed_start", "segment"} | SIMULATION_COLUMNS


@dataclass(frozen=True)
class StudyCase:
    """One run of a tracker. Only `cells`, `paths`, `options` and `error` may contain a path or a file name.

    Parameters
    ----------
    name : str
        The row's name and its swept values, except for the method and its parameters.
    patient, method : str
    line_number : int
    cells : dict
        The text of the nonempty cells, by column.
    parameter_suffix : str
        Distinguishes the result directories of a sweep over `set`.
    sweep : dict
        The swept columns' values: a number in its plain form, a path as its position in the list, or else the text.
    paths : dict
        The column of each absolute input path.
    options : dict
        The parsed values by column, which can be written as JSON.
    error : str
        The reason why the cells are invalid; empty if they are valid.
    """

    name: str
    patient: str
    method: str
    line_number: int
    cells: dict[str, str]
    parameter_suffix: str = ""
    sweep: dict[str, str] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    error: str = ""

    @property
    def labels(self) -> dict[str, str]:
        """The cells that the summary repeats."""
        omitted_columns = ("case", "patient", "method", "series", *PATH_COLUMNS)
        return {column: cell for column, cell in self.cells.items() if column not in omitted_columns}

    @property
    def result_directory(self) -> str:
        """A unique relative path that is valid on any file system."""
        name = self.name + self.parameter_suffix
        safe_name = re.sub(r"[^A-Za-z0-9_=-]+", "_", name)[:_MAX_NAME_LENGTH]
        if safe_name != name:
            safe_name += "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
        return f"cases/{safe_name}.{self.method if self.method in METHODS else 'unknown'}"

    @property
    def tracker_label(self) -> str:
        """The method with its changed parameters. Only cases with the same label are aggregated."""
        parameters = sorted(self.options.get("set", {}).items())
        return " ".join([self.method, *(f"{name}={value:g}" for name, value in parameters)])


def read_study(path: str | Path) -> list[StudyCase]:
    """Return a case per row, or per combination of a row's alternatives. An invalid cell fails only its own case."""
    table = read_table(path, SPELLINGS, separators="\t;,")
    with error_context(path):
        columns = resolve_column_names(table)
        rows = [
            {column: cell for column, cell in zip(columns, cells, strict=True) if cell}
            for cells in zip(*map(table.get_cells, range(len(columns))), strict=True)
        ]
        case_count = sum(math.prod(map(len, _split_alternatives(row).values())) for row in rows)
        if case_count > MAX_CASES:
            raise InputError(f"The table expands to {case_count} cases; the limit is {MAX_CASES}.")
        cases = []
        first_row_numbers: dict[str | int, int] = {}
        for row_number, (line_number, row) in enumerate(zip(table.lines, rows, strict=True), start=1):
            # A directory's name may identify the patient, so an unnamed case is named after its first row.
            case_number = first_row_numbers.setdefault(row.get("folder", row_number), row_number)
            for case in _expand_sweep(row, row.get("case", f"case-{case_number}"), line_number):
                cases.append(_parse_case(case, table.path.resolve()))
        _reject_duplicates(cases)
    return cases


def is_simulated(columns: Collection[str]) -> bool:
    """Return whether a case with these columns is simulated before it is tracked."""
    return "ct" in columns or "4dct" in columns


def add_case_files(options: dict[str, Any], directory: Path, method: str) -> dict[str, Any]:
    """Return `options`, completed with the files of a case directory.

    Simulated CT slices get their reference volume, unless the options specify another model or localization.
    """
    files = dict(zip(("plane1", "plane2"), case_layout.PLANES, strict=True))
    if "sphere" not in options:
        files["tumor"] = case_layout.TUMOR
    if (directory / case_layout.TRUTH).exists():
        files["truth"] = case_layout.TRUTH
    accepts_reference = method == DEFAULT_METHOD and not {"confirmed_start", "tumor", "sphere"} & options.keys()
    if accepts_reference and case_layout.is_simulated_file(directory / case_layout.REFERENCE_VOLUME):
        files["reference_volume"] = case_layout.REFERENCE_VOLUME
    return {column: str(directory / name) for column, name in files.items()} | options


def _split_alternatives(row: dict[str, str]) -> dict[str, list[str]]:
    swept_cells = {column: cell for column, cell in row.items() if column in _SWEEP_COLUMNS and "|" in cell}
    return {column: [text.strip() for text in cell.split("|")] for column, cell in swept_cells.items()}


def _expand_sweep(row: dict[str, str], row_name: str, line_number: int) -> Iterator[StudyCase]:
    """Each simulation counts as a patient; tracking one recording in several ways does not."""
    alternatives = _split_alternatives(row)
    for combination in itertools.product(*alternatives.values()):
        selected = dict(zip(alternatives, combination, strict=True))
        cells = {column: cell for column, cell in (row | selected).items() if cell}
        sweep = {
            column: str(alternatives[column].index(cell) + 1) if cell and column in PATH_COLUMNS else cell
            for column, cell in selected.items()
        }
        suffixes = {column: f" {column}={value}" for column, value in sweep.items() if value and column != "method"}
        parameter_suffix = suffixes.pop("set", "")
        name = row_name + "".join(suffixes.values())
        patient = row_name + "".join(suffix for column, suffix in suffixes.items() if column in SIMULATION_COLUMNS)
        method = re.sub(r"[\s_]+", "-", cells.get("method", DEFAULT_METHOD).lower())
        yield StudyCase(name, row.get("patient", patient), method, line_number, cells, parameter_suffix, sweep)


def _reject_duplicates(cases: list[StudyCase]) -> None:
    cases_by_directory: dict[str, StudyCase] = {}
    for case in (case for case in cases if not case.error):
        first_case = cases_by_directory.setdefault(case.result_directory.lower(), case)
        if first_case is not case:
            raise InputError(
                f"Lines {first_case.line_number} and {case.line_number} both define the case '{case.name}' with the "
                f"method '{case.method}'. Give each its own name in a column 'case'."
            )


def _parse_case(case: StudyCase, study_path: Path) -> StudyCase:
    cells = {column: cell for column, cell in case.cells.items() if column in COLUMNS.keys() - {"patient", "method"}}
    case_name = cells.pop("case", None)
    has_images = is_simulated(cells) or "plane1" in cells or "folder" in cells
    try:
        with error_context(f"{study_path}: line {case.line_number}"):
            if not has_images and case_name and Path(*resolve_paths("folder", case_name, study_path)).is_dir():
                cells["folder"] = case_name
            elif not has_images:
                raise InputError("A case requires a 'folder', a recording in 'plane1', or a 'ct' or '4dct'.")
            path_cells = [(column, cell) for column, cell in cells.items() if column in PATH_COLUMNS]
            paths = {path: column for column, cell in path_cells for path in resolve_paths(column, cell, study_path)}
            case = replace(case, paths=paths)
            if case.method not in METHODS:
                raise InputError(f"There is no method '{case.method}'. Expected one of: {', '.join(METHODS)}.")
            values = {column: parse_cell(column, cell, study_path, case.line_number) for column, cell in cells.items()}
            options = {column: value for column, value in values.items() if value is not False}
            options = _complete_options(options, case.method)
    except (InputError, OSError) as error:
        return replace(case, error=str(error))
    case_files = {value: column for column, value in options.items() if column in PATH_COLUMNS and column != "outlines"}
    numbers = {column: f"{value:.10g}" for column, value in options.items() if isinstance(value, float)}
    sweep = {column: numbers.get(column, value) for column, value in case.sweep.items()}
    return replace(case, sweep=sweep, options=options, paths=paths | case_files)


def _complete_options(options: dict[str, Any], method: str) -> dict[str, Any]:
    """Replace a case directory by its files, and reject the cells that would have no effect."""
    if is_simulated(options):
        reject_inapplicable_options(options, _RECORDING_COLUMNS | get_columns(Alignment), "in a simulation")
        return options
    reject_inapplicable_options(options, SIMULATION_COLUMNS, "without a ct or a 4dct")
    if "folder" in options:
        directory = Path(options.pop("folder"))
        if not directory.is_dir():
            raise InputError("There is no such directory.", directory)
        options = add_case_files(options, directory, method)
    if "truth" not in options:
        reject_inapplicable_options(options, get_columns(Alignment), "without a truth")
    return options
