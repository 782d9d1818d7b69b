"""Identify files by checksum. Results hold no paths, because clinics name files and directories after patients.

The paths are kept in an index in the user's cache directory, which never leaves the computer with a result.
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from ...errors import InputError, error_context

_MAX_VALUES_PER_CHECKSUM = 8
_DATA_FILE_FIELD = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", re.MULTILINE)


class InputRecord(TypedDict):
    """An input's entry in a result's record. `frame` is the frame index of a contour correction."""

    role: str
    sha256: str | None
    frame: NotRequired[int]


def describe_input(role: str, source: str | Path) -> InputRecord:
    """Return the entry of a file or directory, and add its path to the index for `find_input`."""
    with error_context(source):
        checksum = compute_checksum(Path(source))
    add_to_index("inputs", checksum, str(Path(source).resolve()))
    return {"role": role, "sha256": checksum}


def describe_inputs(roles_and_paths: Iterable[tuple[str, str | Path | None]]) -> list[InputRecord]:
    """Return `describe_input` of each path that is not None."""
    return [describe_input(role, path) for role, path in roles_and_paths if path is not None]


def find_input(entry: InputRecord, search_paths: Iterable[str | Path] = ()) -> Path:
    """Return a file or directory with the checksum of `entry`.

    Parameters
    ----------
    entry : InputRecord
    search_paths : iterable of path
        Candidates to try after those in the index. A directory stands for its entries and for itself.

    Raises
    ------
    InputError
        If there is none. The message contains no path, so that a report can show it.
    """
    for path in _iter_candidates(entry["sha256"] or "", search_paths):
        with suppress(OSError):
            if compute_checksum(path) == entry["sha256"]:
                return path
    raise InputError(
        f"The run's '{entry['role']}' input was not found: it is not a file on this computer, "
        "or it has been moved or has changed since the run.",
        option="images",
    )


def _iter_candidates(checksum: str, search_paths: Iterable[str | Path]) -> Iterator[Path]:
    yield from map(Path, read_index("inputs", checksum))
    for path in map(Path, search_paths):
        yield from sorted(path.glob("*"), key=Path.is_dir)
        yield path


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file.

    For a directory, or a detached header (.mhd, .nhdr) with its data file, return that of the files' checksums.
    """
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
    elif data_files := _find_data_files(path):
        files = [path, *data_files]
    else:
        return compute_file_checksum(path)
    return hashlib.sha256("".join(map(compute_file_checksum, files)).encode()).hexdigest()


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of one file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _find_data_files(path: Path) -> list[Path]:
    """Recordings of different patients can have identical headers, so a header alone identifies none."""
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return []
    data_files = [path.parent / os.fsdecode(name) for name in _DATA_FILE_FIELD.findall(path.read_bytes())]
    return [file for file in data_files if file.is_file()]


def get_cache_directory() -> Path:
    """Return the directory of the index: `CROSSTRACK_CACHE_DIR`, or `crosstrack` in the user's cache directory."""
    if directory := os.environ.get("CROSSTRACK_CACHE_DIR"):
        return Path(directory)
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    parent = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME") or default
    return Path(parent, "crosstrack").expanduser()


def read_index(section: str, checksum: str) -> list[str]:
    """Return the values that `add_to_index` stored for `checksum`, newest first."""
    if not re.fullmatch(r"[0-9a-f]{64}", checksum):
        return []
    try:
        content = (get_cache_directory() / section / checksum).read_bytes()
    except (OSError, RuntimeError):
        return []
    return [os.fsdecode(value) for value in content.split(b"\0") if value]


def add_to_index(section: str, checksum: str, value: str) -> None:
    """Store a path, or other text that a result must not contain. An unwritable cache directory is not an error."""
    values = list(dict.fromkeys([value, *read_index(section, checksum)]))[:_MAX_VALUES_PER_CHECKSUM]
    with suppress(OSError, RuntimeError):
        directory = get_cache_directory() / section
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / checksum).write_bytes(b"\0".join(map(os.fsencode, values)))
