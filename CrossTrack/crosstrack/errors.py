"""The exception for invalid input, whose message is shown to the user."""

import json
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath

_DAMAGE_ERRORS = (EOFError, SyntaxError, json.JSONDecodeError, struct.error, zlib.error)
"""These show that bytes are missing or wrong. Any other library error may be an unsupported but valid file."""
_TRUNCATION_DETAIL = re.compile(r"(?i)truncated|data ended before|no tag to read|buffer is smaller")
"""Pillow, pynrrd, pydicom and NumPy report truncation with a general exception type."""


class InputError(ValueError):
    """The input cannot be used.

    Parameters
    ----------
    message : str
        Complete sentences that name the cause and, if there is one, the correction. They name an option by its
        Python keyword in backticks, which the command line replaces by the flag.
    source : object, optional
        The file, directory or node that is invalid. ``str(error)`` starts with it.
    option : str, optional
        Python keyword of an option that corrects the input but is not in the message. The command line adds its flag.

    Examples
    --------
    >>> str(InputError("The directory is empty.", "ct"))
    'ct: The directory is empty.'
    """

    def __init__(self, message: str, source: object = None, *, option: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.source = source
        self.option = option

    def __str__(self) -> str:
        return self.message if self.source is None else f"{self.source}: {self.message}"


@contextmanager
def error_context(source: object, *library_errors: type[Exception]) -> Iterator[None]:
    """Set the source of any `InputError` raised in the block, and convert `library_errors` to `InputError`.

    An error that already names `source`, or a file inside it, is unchanged.
    """
    try:
        yield
    except InputError as error:
        named_source = str(error).partition(": ")[0] if error.source is None else str(error.source)
        if source is None or PurePath(named_source).is_relative_to(str(source)):
            raise
        raise InputError(str(error), source, option=error.option) from error
    except FileNotFoundError as error:
        raise InputError("There is no such file or directory.", error.filename or source) from error
    except RecursionError as error:
        raise InputError("The file cannot be read; its values are nested too deeply.", source) from error
    except library_errors as error:
        detail_lines = str(error).strip().splitlines() or [type(error).__name__]
        detail = f"{detail_lines[-1]} is missing or unknown" if isinstance(error, KeyError) else detail_lines[-1]
        is_damaged = isinstance(error, _DAMAGE_ERRORS) or _TRUNCATION_DETAIL.search(detail)
        cause = "The file is truncated or corrupt" if is_damaged else "The content cannot be read"
        raise InputError(f"{cause} ({detail}).", source) from error
