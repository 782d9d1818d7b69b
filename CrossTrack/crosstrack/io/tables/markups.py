"""Read Slicer markups as a trace: a point list labeled with times, or a sequence with one point per item."""

import csv
import json
import re
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np

from ...data.recording import SequenceIndex
from ...errors import InputError, error_context
from ..limits import MAX_TEXT_BYTES, validate_byte_count
from ..text import read_text
from ..units import MM_PER_UNIT
from .trace_table import Samples

_SIGNS = {"RAS": (1, 1, 1), "0": (1, 1, 1), "LPS": (-1, -1, 1), "1": (-1, -1, 1)}
_TIME_LABEL = re.compile(r"(?:t(?:ime)?\s*[=:]?\s*)?(-?\d+(?:[.,]\d+)?)\s*(s|ms)?", re.IGNORECASE)
_LIBRARY_ERRORS = (ValueError, LookupError, TypeError, AttributeError, csv.Error, ElementTree.ParseError)

type Point = tuple[str, np.ndarray]
"""A label and a position in RAS mm."""


def read_markups_samples(path: Path) -> Samples:
    """Read a .mrk.json, .fcsv or .seq.mrb file, sorted by time."""
    with error_context(path, *_LIBRARY_ERRORS, zipfile.BadZipFile, zlib.error):
        if path.suffix.lower() == ".mrb":
            times_s, positions = _read_sequence_bundle(path)
        else:
            points = _parse_points(path.name, read_text(path))
            times_s, positions = _parse_label_times([label for label, _ in points]), [point for _, point in points]
        if not positions:
            raise InputError("The markups have no defined points.")
        order = np.argsort(times_s, kind="stable")
        return Samples("Slicer markups", times_s[order], np.array(positions)[order])


def read_markups_points(path: Path) -> list[Point]:
    """Read the defined points of a .mrk.json or .fcsv file."""
    with error_context(path, *_LIBRARY_ERRORS):
        return _parse_points(path.name, read_text(path))


def _parse_points(name: str, text: str) -> list[Point]:
    return _parse_fcsv_points(text) if name.lower().endswith(".fcsv") else _parse_json_points(text)


def _parse_json_points(text: str) -> list[Point]:
    content = json.loads(text)
    if "markups" not in content or len(content["markups"]) != 1:
        raise InputError("The file does not hold exactly one markups node.")
    markup = content["markups"][0]
    unit = markup.get("coordinateUnits", "mm")
    scale = np.multiply(
        _SIGNS[markup.get("coordinateSystem", "LPS")], MM_PER_UNIT[unit if isinstance(unit, str) else unit[0]]
    )
    defined = (
        point for point in markup.get("controlPoints", ()) if point.get("positionStatus", "defined") == "defined"
    )
    return [(str(point.get("label", "")), scale * point["position"]) for point in defined]


def _parse_fcsv_points(text: str) -> list[Point]:
    if (system := re.search(r"^#\s*CoordinateSystem\s*=\s*(RAS|LPS|0|1)\b", text, re.MULTILINE)) is None:
        raise InputError("The file has no line '# CoordinateSystem = LPS' (or RAS), so its axes are unknown.")
    rows = csv.reader(line for line in text.splitlines() if line.strip() and not line.startswith("#"))
    defined = (row for row in rows if row[14:15] in ([], ["2"]))  # since Slicer 5: the position's status
    return [(row[11], np.array(row[1:4], float) * _SIGNS[system[1]]) for row in defined]


def _parse_label_times(labels: list[str]) -> np.ndarray:
    """Return the labels as seconds. Integers without a unit are point numbers, not times."""
    matches = [match for label in labels if (match := _TIME_LABEL.fullmatch(label.strip()))]
    if len(matches) < len(labels) or (labels and all(label.strip().isdigit() for label in labels)):
        raise InputError("The points have no times. Label each like '0.5 s', or save a markups sequence (.seq.mrb).")
    return np.array(
        [float(match[1].replace(",", ".")) / (1000 if (match[2] or "").lower() == "ms" else 1) for match in matches]
    )


def _read_sequence_bundle(path: Path) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the times in seconds and the RAS positions, skipping items without a point."""
    with zipfile.ZipFile(path) as bundle:
        validate_byte_count(sum(member.file_size for member in bundle.infolist()), MAX_TEXT_BYTES)
        scene_name = next((name for name in bundle.namelist() if name.endswith(".mrml")), "")
        nodes = {node.get("id"): node for node in ElementTree.fromstring(bundle.read(scene_name))}
        if (sequence := nodes.get("vtkMRMLSequenceNodeSequenceIndex")) is None:
            raise InputError("The file is a complete scene. In Slicer, save only the markups sequence (.seq.mrb).")
        values, positions = [], []
        for node_id, value in (item.split(":", 1) for item in sequence.attrib["indexValues"].split(";") if item):
            storage = re.search(r"storage:(\w+)", nodes[node_id].get("references", ""))
            if not nodes[node_id].tag.startswith("Markups") or storage is None:
                raise InputError(f"The sequence holds {nodes[node_id].tag} nodes; expected markups.")
            name = str(PurePosixPath(scene_name).parent / unquote(nodes[storage[1]].attrib["fileName"]))
            points = _parse_points(name, bundle.read(name).decode())
            if len(points) > 1:
                raise InputError(f"The item at {value} has {len(points)} points; expected at most one.")
            values += [value] * len(points)
            positions += [point for _, point in points]
    index = SequenceIndex(tuple(values), sequence.get("indexName", ""), sequence.get("indexUnit", ""))
    if (times_s := index.times_s()) is None:
        raise InputError(f"The index unit of the sequence is '{index.unit}'; expected a time unit, such as s.")
    return times_s, positions
