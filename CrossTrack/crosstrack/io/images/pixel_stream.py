"""Stream the pixel data of an NRRD, MetaImage or NIfTI file block by block."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...errors import InputError, error_context
from ..limits import MAX_TEXT_BYTES, validate_byte_count

_CHUNK_BYTES = 1 << 16
_MAX_DEFLATE_RATIO = 1032
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
DECOMPRESSION_ERRORS = (zlib.error, EOFError, OSError)
TRUNCATED_MESSAGE = "The file ends before its last pixel; it is truncated."


@dataclass(frozen=True)
class PixelStream:
    """An array in C order that starts `offset` bytes into a file, raw or deflated."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    deflated: bool
    skip: int = 0
    """The number of decompressed bytes before the array."""

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def validate_length(self) -> None:
        """Raise `InputError` if the file is too short for `shape`, without reading it."""
        if self.skip + self.byte_count > (self.path.stat().st_size - self.offset) * (
            _MAX_DEFLATE_RATIO if self.deflated else 1
        ):
            raise InputError(TRUNCATED_MESSAGE)

    def read_all(self) -> np.ndarray:
        """Return the complete array."""
        validate_byte_count(self.byte_count)
        (array,) = self._iter_blocks(1, self.shape)
        return array

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield the items along the slowest axis."""
        return self._iter_blocks(self.shape[0], self.shape[1:])

    def _iter_blocks(self, count: int, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        self.validate_length()
        with error_context(self.path, zlib.error), self.path.open("rb") as file:
            file.seek(self.offset)
            source = _Inflater(file) if self.deflated else file
            validate_byte_count(self.skip, MAX_TEXT_BYTES)
            source.readinto(memoryview(bytearray(self.skip)))
            for block_index in range(count):
                block = np.empty(shape, self.dtype)
                if source.readinto(block.reshape(-1).view(np.uint8).data) < block.nbytes:
                    raise InputError(TRUNCATED_MESSAGE)
                if block_index == count - 1 and isinstance(source, _Inflater):
                    source.verify_checksum()
                yield block.astype(self.dtype.newbyteorder("="), copy=False)


class _Inflater:
    """A reader of gzip and zlib streams. `gzip.GzipFile` rejects the bare zlib stream of MetaImage."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)

    def readinto(self, buffer: memoryview) -> int:
        byte_count = 0
        while byte_count < len(buffer) and (
            chunk := self._inflate_chunk(min(len(buffer) - byte_count, 16 * _CHUNK_BYTES))
        ):
            buffer[byte_count : byte_count + len(chunk)] = chunk
            byte_count += len(chunk)
        return byte_count

    def verify_checksum(self) -> None:
        """Read to the end of the stream, where zlib verifies the checksum."""
        if not self._zlib.eof and self._inflate_chunk(1, next_member=False):
            raise InputError("The file holds more pixels than its header declares; it is corrupt.")
        if not self._zlib.eof:
            raise InputError("The file ends before its checksum; it is truncated.")

    def _inflate_chunk(self, max_length: int, *, next_member: bool = True) -> bytes:
        while next_member or not self._zlib.eof:
            pending = self._zlib.unconsumed_tail
            if self._zlib.eof:
                pending, self._zlib = self._zlib.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
            compressed = pending or self._file.read(_CHUNK_BYTES)
            if (chunk := self._zlib.decompress(compressed, max_length)) or not compressed:
                return chunk
        return b""


def iter_header_lines(file: BinaryIO) -> Iterator[str]:
    """Yield the lines of a header. The file position stays at the end of the last line yielded."""
    remaining = MAX_TEXT_BYTES
    while line := file.readline(remaining):
        remaining -= len(line)
        yield line.decode(errors="replace").rstrip()
    if remaining == 0:
        raise InputError(f"The header exceeds the limit of {MAX_TEXT_BYTES // 2**20} MiB.")
