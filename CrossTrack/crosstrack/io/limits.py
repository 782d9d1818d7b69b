"""Size limits, which are checked before any pixel data is read."""

from ..errors import InputError

MAX_FRAME_SIDE = 8192
MAX_FRAMES = 1_000_000
MAX_IN_MEMORY_BYTES = 4 * 2**30
"""For a CT, a 4DCT or a sequence that cannot be streamed."""
MAX_TEXT_BYTES = 256 * 2**20
"""For a table, a header or any other text."""


def validate_frame_limits(count: int, rows: int, columns: int) -> None:
    """Raise `InputError` if `count` frames of `rows` x `columns` pixels exceed the limits."""
    if count > MAX_FRAMES:
        raise InputError(f"The header declares {count:,} frames; the limit is {MAX_FRAMES:,}.")
    if max(rows, columns) > MAX_FRAME_SIDE:
        raise InputError(f"The header declares {columns} x {rows} pixels; the limit is {MAX_FRAME_SIDE} per side.")


def validate_byte_count(count: int, limit: int = MAX_IN_MEMORY_BYTES) -> None:
    """Raise `InputError` if `count` bytes exceed `limit`."""
    if count > limit:
        raise InputError(f"The data needs {count / 2**20:,.0f} MiB of memory; the limit is {limit // 2**20:,} MiB.")
