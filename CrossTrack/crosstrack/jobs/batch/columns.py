"""The columns of a study table: their accepted spellings, and the parsing of their cells."""

import difflib
import logging
import re
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...io.tables.reader import Table
from ...options import (
    ImageOptions,
    ModelOptions,
    Option,
    TraceOptions,
    TrackerOptions,
    get_options,
    parse_parameters,
)
from ...qa.settings import Alignment, Tolerances
from ...simulation.settings import SimulationInputs, SimulationSettings

TRACKING_OPTIONS = (ModelOptions, TrackerOptions, ImageOptions)
SIMULATION_OPTIONS = (SimulationInputs, SimulationSettings)

_TABLE_OPTIONS = (
    Option("name of the case", str, keyword="case"),
    Option("patient to whom the case belongs", str, keyword="patient"),
    Option("case directory", Path, keyword="folder"),
    Option("first recording", Path, keyword="plane1"),
    Option("second recording", Path, keyword="plane2"),
    Option("ground truth", Path, keyword="truth"),
    get_options(Tolerances)["false_lock_mm"],
)
_COMMAND_OPTIONS = get_options(*TRACKING_OPTIONS, *SIMULATION_OPTIONS, Alignment, TraceOptions)
COLUMNS = {option.column: option for option in (*_TABLE_OPTIONS, *_COMMAND_OPTIONS.values())}
PATH_COLUMNS = tuple(column for column, option in COLUMNS.items() if option.value_type is Path)

_UNIT_SUFFIX = re.compile(r"_(mm|s|db|deg|percent)$")
_FLAG_VALUES = dict.fromkeys(("yes", "y", "true", "1", "x"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
_MIN_TYPO_SIMILARITY = 0.8
_SYNONYMS = {
    **{_UNIT_SUFFIX.sub("", column): column for column in COLUMNS},
    **{f"{column}_{suffix}": column for column in PATH_COLUMNS for suffix in ("file", "path")},
    **{option.keyword: column for column, option in COLUMNS.items()},
    **dict.fromkeys(("name", "id", "case_id", "case_name"), "case"),
    **dict.fromkeys(("dir", "directory", "case_folder", "case_dir"), "folder"),
    **{"patient_id": "patient", "tumour": "tumor", "plane": "plane", "planes": "plane"},
    **{column: column for column in COLUMNS},
}
SPELLINGS = {spelling.replace("_", ""): column for spelling, column in _SYNONYMS.items()}

_log = logging.getLogger(__name__)


def get_columns(*option_classes: type) -> set[str]:
    """Return the columns of the options that the classes declare."""
    return {option.column for option in get_options(*option_classes).values()}


def select_keywords(values: dict[str, Any], *option_classes: type) -> dict[str, Any]:
    """Return those of a case's values by column that the classes declare, by Python keyword."""
    options = get_options(*option_classes)
    return {keyword: values[option.column] for keyword, option in options.items() if option.column in values}


def resolve_column_names(table: Table) -> list[str]:
    """Return each column's canonical name. Reject a probable misspelling, whose setting would be ignored."""
    names = [
        SPELLINGS.get(name.replace("_", ""), name or f"column_{number}")
        for number, name in enumerate(table.names, start=1)
    ]
    for plane_column in ("plane1", "plane2"):  # `--plane` may be repeated
        if "plane" in names and plane_column not in names:
            names[names.index("plane")] = plane_column
    if not {"case", "folder", "plane1", "ct", "4dct"} & set(names):
        raise InputError("The table requires a header with 'folder', or 'plane1' and 'tumor', or 'ct' and 'at'.")
    for name in names:
        if names.count(name) > 1 or name == "plane":
            raise InputError(f"The column '{name}' is repeated. A repeated option takes one cell, as in '1 2 / 3 4'.")
        if name == "out":
            raise InputError("The column 'out' is not allowed. Each result directory is named after its 'case'.")
        similar_names = [] if name in COLUMNS else difflib.get_close_matches(name, _SYNONYMS, 1, _MIN_TYPO_SIMILARITY)
        if similar_names:
            raise InputError(
                f"The column '{name}' is unknown. Is it '{_SYNONYMS[similar_names[0]]}'? If not, choose a less "
                "similar name."
            )
    if extra_names := [name for name in names if name not in COLUMNS]:
        _log.warning("%s: These columns are not options, and are only copied: %s.", table.path, ", ".join(extra_names))
    return names


def parse_cell(column: str, cell: str, study_path: Path, line_number: int) -> Any:
    """Return a cell as a value of its option that can be written as JSON, with absolute paths."""
    option = COLUMNS[column]
    if option.value_type is Path:
        paths = resolve_paths(column, cell, study_path)
        return paths if option.is_repeated else paths[0]
    if option.value_type is dict:
        return parse_parameters(cell)
    if option.value_type is str:
        return option.normalize_choice(cell)
    if option.value_type is bool:
        if cell.lower() not in _FLAG_VALUES:
            raise InputError(f"The column '{column}' requires yes or no, not '{cell}'.")
        return _FLAG_VALUES[cell.lower()]
    if option.is_repeated:
        return [_parse_numbers(option, text, study_path, line_number) for text in cell.split("/")]
    return _parse_numbers(option, cell, study_path, line_number)


def resolve_paths(column: str, cell: str, study_path: Path) -> list[str]:
    """Return the absolute paths in a cell, in which they are relative to the table."""
    texts = cell.split(";") if COLUMNS[column].is_repeated else [cell]
    return [str((study_path.parent / Path(text.strip().replace("\\", "/")).expanduser()).resolve()) for text in texts]


def _parse_numbers(option: Option, text: str, study_path: Path, line_number: int) -> float | list[float]:
    count = len(option.components)
    if unit := _UNIT_SUFFIX.search(option.keyword):  # A cell may repeat its column's unit.
        text = re.sub(rf"(?i)(?<=\d)\s*{unit[1]}\b", "", text)
    # Parentheses enclose a point, but around a single number they are a spreadsheet's minus sign.
    enclosing_characters = "()[]% " if count > 1 else "[]% "
    tokens = [token.strip(",") for token in re.split(r"[\s;]+", text.strip(enclosing_characters))]
    if len(tokens) == 1 and count > 1:
        tokens = tokens[0].split(",")
    if len(tokens) != count:
        raise InputError(f"The column '{option.column}' requires {count} number{'s' * (count > 1)}, not '{text}'.")
    table = Table(study_path, (option.column,), [[token] for token in tokens], [line_number] * count)
    numbers = table.parse_numbers(0).tolist()
    return numbers if count > 1 else numbers[0]
