"""Decide whether CrossTrack wrote a file. Only such a file may be replaced or deleted.

A result's record lists the checksum of each of its files under "outputs", so a file that was edited since belongs to
the user. A file without a record is recognized by its content or by the index in the cache directory.
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import InputError
from .json_files import read_json
from .provenance import add_to_index, compute_file_checksum, read_index

RECORD_KEYS = {
    "run.json": {"format", "version", "command", "inputs"},
    "simulation.json": {"format", "version", "truth_kind", "inputs"},
    "experiment.json": {"format", "version", "sequences", "inputs"},
    "study.json": {"format", "version", "outputs"},
}
"""File name of each kind of record, and the keys that identify it."""

_DERIVED_FILE_KEYS = (
    {"mean_mm", "p95_mm", "motion_mm", "precision", "recall", "false_locks", "paper_distance_px"},
    {"dice", "dice_sd", "mad_mm", "per_frame"},
    {"request", "results", "figures"},
)
_PAGE_SIGNATURE = re.compile(rb'(?s)^<!DOCTYPE html>.*"Content-Security-Policy".*<title>CrossTrack: ')
_NRRD_SIGNATURE = b"NRRD0004\ntype: "  # Slicer, ITK and pynrrd write a comment as the second line.
_SUMMARY_SIGNATURE = b"case,patient,method,status,frames,visible_percent,"
_PAGE_CHECKSUM = re.compile(rb'name="sha256" content="([0-9a-f]{64})"')
_PNG_SIGNATURE = re.compile(rb"(?s)\x89PNG.{8}IHDR.{21}IDAT")  # An image editor adds chunks between these two.
_SIGNATURE_BYTES = 4096

_TRACKING_FILES = (
    *("trajectory.csv", "model.seg.nrrd", "trajectory.mrk.json"),
    *(f"outlines{number}{suffix}" for number in (1, 2) for suffix in (".seq.nrrd", "-motion.seq.mha")),
)


def read_record(path: Path) -> dict[str, Any]:
    """Return the content of one of `RECORD_KEYS`; empty if the file is absent or is not CrossTrack's."""
    content = _read_json_or_empty(path)
    return content if RECORD_KEYS[path.name] <= content.keys() else {}


def list_outputs(record_path: Path) -> dict[str, str | None]:
    """Return the checksum of each file of a record's result, by name; None where only the name is known.

    Format 1 recorded no checksums, and a live run appends to its files after writing its record.
    """
    record = read_record(record_path)
    if not record:
        return {}
    if record.get("command") == "live":
        return dict.fromkeys((*_TRACKING_FILES, "sent.csv"))
    if isinstance(record.get("outputs"), dict):
        return record["outputs"]
    if record.get("command") == "contour":
        segment_files = re.findall(r"'file': '(masks-\d+\.seq\.nrrd)'", str(record.get("segments")))
        return dict.fromkeys(("masks.seq.nrrd", "outlines.csv", "contours.csv", *segment_files))
    if "truth_kind" in record:
        phase_files = ("phases.csv", "tumor-phases.seq.nrrd", "phases.png") if record.get("phases") else ()
        case_files = ("plane1.seq.nrrd", "plane2.seq.nrrd", "tumor.seg.nrrd", "truth.csv", "4dct.seq.nrrd")
        return dict.fromkeys((*case_files, *phase_files))
    return dict.fromkeys(("tables.md", "runs.csv") if "sequences" in record else _TRACKING_FILES)


def is_own_file(path: Path) -> bool:
    """Return whether CrossTrack wrote the file at `path` and, as far as can be verified, it is unchanged."""
    if not path.is_file():
        return False
    if path.name in RECORD_KEYS and read_record(path):
        return True
    with path.open("rb") as file:
        header = file.read(_SIGNATURE_BYTES)
    for record_name in RECORD_KEYS:
        outputs = list_outputs(path.with_name(record_name))
        if outputs.get(path.name):
            return outputs[path.name] == compute_file_checksum(path)
        if path.name in outputs:
            return path.suffix != ".nrrd" or header.startswith(_NRRD_SIGNATURE)
    if path.suffix == ".json":
        keys = _read_json_or_empty(path).keys()
        if any(required_keys <= keys for required_keys in _DERIVED_FILE_KEYS):
            return True
    if match := _PAGE_CHECKSUM.search(header):
        return match[1].decode() == compute_page_checksum(path.read_bytes().replace(match[1], b"", 1))
    if _PAGE_SIGNATURE.search(header) or (path.name == "summary.csv" and header.startswith(_SUMMARY_SIGNATURE)):
        return True
    if _PNG_SIGNATURE.match(header) and _has_preview_frame(path):
        return True
    return str(path.resolve()) in read_index("outputs", compute_file_checksum(path))


def register_own_file(path: Path) -> None:
    """Add a file that CrossTrack wrote to the index, unless it is recognized without it."""
    if not is_own_file(path):
        add_to_index("outputs", compute_file_checksum(path), str(path.resolve()))


def compute_page_checksum(page: bytes) -> str:
    """Return the SHA-256 of an HTML page whose own checksum is empty, regardless of its line endings."""
    return hashlib.sha256(page.replace(b"\r", b"")).hexdigest()


def is_result_file(path: Path) -> bool:
    """Return whether `path` is a record, or a record beside it lists its name."""
    return path.name in RECORD_KEYS or any(path.name in list_outputs(path.with_name(name)) for name in RECORD_KEYS)


def _has_preview_frame(path: Path) -> bool:
    """Return whether a PNG file has the corner of a 0.1.0 preview: a gray line from pixel (55, 35), on white."""
    from PIL import Image

    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        if image.mode == "RGB" and min(image.size) > 74:
            row = [image.getpixel((column, 35)) for column in range(54, 58)]
            return row == [(255,) * 3, *[(128,) * 3] * 3] and image.crop((0, 0, 50, 30)).getcolors(1) == [
                (1500, row[0])
            ]
    return False


def _read_json_or_empty(path: Path) -> dict[str, Any]:
    try:
        return read_json(path)
    except (InputError, OSError):
        return {}
