"""Write CSV tables that are safe against formula injection."""

import csv
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np


def write_table(path: Path, columns: Mapping[str, Iterable]) -> None:
    """Write named columns of equal length as CSV."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(format_cell, columns))
        writer.writerows(map(format_cell, row) for row in zip(*columns.values(), strict=True))


def format_cell(value: object) -> str:
    """Return the text of a cell. Missing values are empty, and text that starts like a formula is escaped.

    Examples
    --------
    >>> [format_cell(value) for value in (-1.5, 2, float("nan"), True, "=1+1")]
    ['-1.5000', '2', '', '1', "'=1+1"]
    """
    if isinstance(value, float | np.floating):
        return f"{value:.4f}" if math.isfinite(value) else ""
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
