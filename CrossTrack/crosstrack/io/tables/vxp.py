"""Read Varian RPM and RGSC respiratory traces (.vxp): the height of a marker block on the abdomen."""

import re
from pathlib import Path

import numpy as np

from ...errors import InputError, error_context
from ..text import read_text
from .reader import Table, normalize_name
from .trace_table import Samples, is_axis_name, parse_column_names, stack_ras_axes


def read_vxp_samples(path: Path, columns: str | None = None) -> Samples:
    """Read times and amplitudes. Inhalation is positive along A, or along the axis that ends `columns`."""
    with error_context(path, ValueError):
        lines = [line.strip() for line in read_text(path).split("\n")]
        data_index = next((index + 1 for index, line in enumerate(lines) if line.lower() == "[data]"), None)
        matches = (re.fullmatch(r"(\w+)\s*=\s*(.*)", line) for line in lines[:data_index])
        header = {normalize_name(match[1]): match[2] for match in matches if match}
        if data_index is None or not {"data_layout", "scale_factor"} <= header.keys():
            raise InputError("The .vxp file is incomplete; expected Data_layout, Scale_factor and a [Data] section.")
        names = tuple(map(normalize_name, header["data_layout"].split(",")))
        table = _parse_data_section(path, names, lines, data_index)
        amplitudes_mm = table.parse_numbers("amplitude") * float(header["scale_factor"].replace(",", "."))
        # Phase 0 is end-inhale. The sign of the amplitude differs between systems; in RPM, inhalation is negative.
        if "phase" not in table or (amplitudes_mm - amplitudes_mm.mean()) @ np.cos(table.parse_numbers("phase")) <= 0:
            amplitudes_mm = -amplitudes_mm
        direction = "a" if columns is None else parse_column_names(columns, 2)[-1]
        if not is_axis_name(direction) or not direction.removesuffix("_mm").isalpha() or direction.endswith("cm"):
            raise InputError(
                f"`columns` ends in '{direction}'; expected a direction in mm, as in 'time,i'.", option="columns"
            )
        return Samples(
            "Varian VXP", table.parse_numbers("timestamp") / 1000, stack_ras_axes([(direction, amplitudes_mm)])
        )


def _parse_data_section(path: Path, names: tuple[str, ...], lines: list[str], data_index: int) -> Table:
    numbered_lines = enumerate(lines[data_index:], start=data_index + 1)
    rows = {line_number: line.split(",") for line_number, line in numbered_lines if line}
    if not rows:
        raise InputError("The [Data] section has no samples.")
    for line_number, cells in rows.items():
        if len(cells) != len(names):
            raise InputError(f"Line {line_number} has {len(cells)} values, but Data_layout lists {len(names)}.")
    return Table(path, names, [[cell.strip() for cell in cells] for cells in rows.values()], list(rows))
