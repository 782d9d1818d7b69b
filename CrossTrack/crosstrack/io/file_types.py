"""Detect the type of a file or directory without importing its reader."""

import re
from pathlib import Path
from typing import Literal

from ..errors import InputError

type FileType = Literal["image", "dicom", "picture", "video", "surface", "trace", "config"]

_SUFFIXES: dict[FileType, tuple[str, ...]] = {
    "image": (".nrrd", ".nhdr", ".mha", ".mhd", ".nii", ".nii.gz"),
    "dicom": (".dcm", ".dicom", ".ima"),
    "picture": (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".gif", ".pgm", ".ppm", ".webp"),
    "video": (".mp4", ".m4v", ".avi", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"),
    "surface": (".stl", ".ply", ".vtk", ".vtp", ".obj"),
    "trace": (".csv", ".tsv", ".txt", ".dat", ".vxp", ".json", ".fcsv", ".mrb"),
    "config": (".xml",),
}
_DESCRIPTIONS: dict[FileType, str] = {
    "image": "NRRD, NIfTI or MetaImage",
    "dicom": "DICOM",
    "picture": "2D images",
    "video": "video",
    "surface": "a surface",
    "trace": "a table or markups",
    "config": "a PLUS configuration",
}


def detect_file_type(path: Path, *requested: FileType) -> tuple[FileType, list[Path]]:
    """Return the type of a file or of the files in a directory, and those files in natural order.

    Raise `InputError` unless it is one of the `requested` types, by default any.
    """
    requested = requested or tuple(_SUFFIXES)
    if path.is_dir():
        return _detect_directory_type(path, requested)
    if path.stat().st_size == 0:
        raise InputError("The file is empty.")
    file_type = get_file_type(path)
    if file_type is None and _is_numeric_text(path):
        file_type = "trace"
    if file_type is None or file_type not in requested:
        found = "has an unknown format" if file_type is None else f"holds {_DESCRIPTIONS[file_type]}"
        raise InputError(
            f"The file {found}; expected {'; or '.join(_DESCRIPTIONS[file_type] for file_type in requested)}."
        )
    return file_type, [path]


def get_file_type(path: Path) -> FileType | None:
    """Return the type of a file from its suffix or its DICOM signature; None if it is unknown."""
    name = path.name.lower()
    if suffix_matches := [file_type for file_type, suffixes in _SUFFIXES.items() if name.endswith(suffixes)]:
        return suffix_matches[0]
    with path.open("rb") as file:
        start = file.read(132)
    # Older planning systems omit the preamble, and begin with group 0008.
    return (
        "dicom" if name not in ("dicomdir", "dirfile") and (start[128:] == b"DICM" or start[:2] == b"\x08\0") else None
    )


def get_natural_sort_key(path: Path) -> list[str | int]:
    """Return a sort key that compares the numbers in a name by value.

    Examples
    --------
    >>> [path.name for path in sorted(map(Path, ["f10.png", "F2.png"]), key=get_natural_sort_key)]
    ['F2.png', 'f10.png']
    """
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", str(path).casefold()))]


def _is_numeric_text(path: Path) -> bool:
    """Return whether a file has lines that start with numbers. Recorders use any suffix, such as .log or .asc."""
    with path.open("rb") as file:
        start = file.read(16384)
    return b"\0" not in start and len(re.findall(rb"(?:^|[\r\n])[ \t\"]*[-+.]?\d", start)) > 1


def _detect_directory_type(directory: Path, requested: tuple[FileType, ...]) -> tuple[FileType, list[Path]]:
    """Return the most frequent type. Only DICOM is searched recursively, because archives nest it."""
    found: dict[FileType, list[Path]] = {
        file_type: [] for file_type in ("dicom", "image", "picture") if file_type in requested
    }
    for path in directory.rglob("*"):
        if path.is_file() and not path.name.startswith(".") and (file_type := get_file_type(path)) in found:
            found[file_type] += [path] if file_type == "dicom" or path.parent == directory else []
    if not any(found.values()):
        raise InputError(f"The directory holds no {', and no '.join(_DESCRIPTIONS[file_type] for file_type in found)}.")
    file_type = max(found, key=lambda file_type: len(found[file_type]))
    return file_type, sorted(found[file_type], key=get_natural_sort_key)
