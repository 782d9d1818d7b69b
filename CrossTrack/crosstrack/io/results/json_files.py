"""Read and write the JSON files of a result."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, error_context

_MAX_DEPTH = 16


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON object, with NumPy arrays as lists."""
    path.write_text(json.dumps(content, indent=2, default=_convert_array, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. Raise `InputError` if the file is missing, invalid or nested too deeply."""
    with error_context(path, ValueError):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise InputError(f"Expected a JSON object, found {type(content).__name__}.")
        _validate_depth(content, _MAX_DEPTH)
    return content


def _validate_depth(value: object, remaining_depth: int) -> None:
    if remaining_depth < 0:
        raise InputError(f"The values are nested too deeply; the limit is {_MAX_DEPTH} levels.")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _validate_depth(item, remaining_depth - 1)


def _convert_array(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be written as JSON.")
