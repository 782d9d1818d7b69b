"""Read a text file."""

from pathlib import Path

from ..errors import InputError
from .limits import MAX_TEXT_BYTES, validate_byte_count


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file. Invalid bytes become U+FFFD, which is harmless in titles and comments."""
    if path.is_dir():
        raise InputError("The path is a directory; expected a file.")
    validate_byte_count(path.stat().st_size, MAX_TEXT_BYTES)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("The file is not UTF-8 text. From a spreadsheet, save it as 'CSV UTF-8'.")
    return text
