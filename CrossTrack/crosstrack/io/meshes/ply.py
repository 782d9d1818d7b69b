"""Read PLY surfaces. VTK's reader terminates the process on a damaged file, which would close Slicer."""

import re
import struct
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from ...errors import InputError, error_context

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_C_NAMES = ("char", "uchar", "short", "ushort", "int", "uint", "float", "double")
_CODES = dict(zip(_C_NAMES, "bBhHiIfd", strict=True)) | {np.dtype(code).name: code for code in "bBhHiIfd"}

type Properties = dict[str, list[str]]
"""The `struct` code of each property; for a list, the codes of its length and of its items."""


def read_ply(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (n, 3) points, the concatenated vertex indices of the polygons, and the offset of each polygon."""
    with error_context(path, ValueError, LookupError, OverflowError, struct.error):
        sections = re.split(rb"end_header[ \t]*(?:\r\n|\r|\n)", path.read_bytes(), maxsplit=1)
        if len(sections) < 2:
            raise InputError("The file has no line 'end_header'; it is not PLY, or is truncated.")
        header, body = sections
        lines = [line.split() for line in header.decode(errors="replace").splitlines() if line.strip()]
        encoding = {tokens[0]: tokens for tokens in lines}["format"][1]
        if encoding == "ascii":  # parsed below as binary doubles
            body = np.array(body.split(), float).tobytes()
        offset, columns = 0, {}
        for name, count, properties in _parse_elements(lines, all_doubles=encoding == "ascii"):
            columns[name], offset = _read_element(body, offset, _BYTE_ORDERS[encoding], count, properties)
        if "face" not in columns:
            raise InputError("The file has vertices but no faces, so it encloses no volume.")
        faces = columns["face"].get("vertex_indices") or columns["face"]["vertex_index"]
        points = np.column_stack([columns["vertex"][axis] for axis in "xyz"])
        return points, np.fromiter(chain.from_iterable(faces), np.int64), np.cumsum([0, *map(len, faces)])


def _parse_elements(lines: list[list[str]], *, all_doubles: bool) -> Iterator[tuple[str, int, Properties]]:
    elements: list[tuple[str, int, Properties]] = []
    for keyword, *tokens in lines:
        if keyword == "element":
            elements.append((tokens[0], int(tokens[1]), {}))
        elif keyword == "property":
            *types, name = tokens
            elements[-1][2][name] = ["d" if all_doubles else _CODES[token] for token in types if token != "list"]
    return (element for element in elements if element[1] > 0 and element[2])


def _read_element(body: bytes, offset: int, order: str, count: int, properties: Properties) -> tuple[dict, int]:
    """Return each property's values, and the offset of the next element."""
    if all(len(codes) == 1 for codes in properties.values()):
        rows = np.frombuffer(body, [(name, order + code) for name, (code,) in properties.items()], count, offset)
        return {name: rows[name] for name in properties}, offset + rows.nbytes

    def unpack_values(code: str, length: int = 1) -> tuple:
        nonlocal offset
        values = struct.unpack_from(layout := f"{order}{length}{code}", body, offset)
        offset += struct.calcsize(layout)
        return values

    columns: dict[str, list] = {name: [] for name in properties}
    for _ in range(count):
        for name, (first, *item) in properties.items():
            (value,) = unpack_values(first)
            columns[name].append(unpack_values(item[0], int(value)) if item else value)
    return columns, offset
