"""Read MetaImage (.mha, .mhd). ITK would load all pixels at once, and reports truncation only on the console."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, error_context
from ..limits import validate_byte_count, validate_frame_limits
from .base import ImageGeometry
from .pixel_stream import PixelStream, iter_header_lines

_DTYPES = {"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4", "LONG": "i4"}
_DTYPES |= {"ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8", "FLOAT": "f4", "DOUBLE": "f8"}


class MetaImageFile:
    """An image, a volume, or a sequence of either."""

    index = None

    def __init__(self, path: Path) -> None:
        self.path = path
        with error_context(path, ValueError, KeyError, IndexError), path.open("rb") as file:
            self.header: Mapping[str, Any] = dict(_parse_fields(iter_header_lines(file)))
            sizes = [int(size) for size in self.header["DimSize"].split()]
            if len(sizes) not in (2, 3, 4) or min(sizes) < 0:
                raise InputError(f"DimSize is {sizes}; expected 2 to 4 non-negative sizes.")
            is_sequence = len(sizes) == 4 or (len(sizes) == 3 and self._has_frame_axis(sizes[2]))
            self._item_count = sizes[-1] if is_sequence else 1
            spatial_sizes = sizes[:-1] if is_sequence else sizes
            self.geometry = self._read_geometry(spatial_sizes, is_sequence)
            self._stream = self._open_stream(file.tell())
            validate_frame_limits(self._item_count, *spatial_sizes[:2])
            validate_byte_count(self._stream.byte_count // max(self._item_count, 1))
            self._stream.validate_length()

    def __len__(self) -> int:
        return self._item_count

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._stream)

    def _has_frame_axis(self, length: int) -> bool:
        """Return whether the third axis is time. PLUS also writes the fields of frame 0 into a single volume."""
        if self.header.get("Kinds", "").lower().endswith(("list", "time")):
            return True
        frame_keys = [key for key in self.header if key.startswith("Seq_Frame")]
        return any(length == 1 or not key.startswith("Seq_Frame0000_") for key in frame_keys)

    def _get_numbers(self, *synonyms: str) -> np.ndarray | None:
        return next((np.array(self.header[key].split(), float) for key in synonyms if key in self.header), None)

    def _get_flag(self, key: str, default: str = "false") -> bool:
        return bool(self.header.get(key, default).lower() == "true")

    def _read_geometry(self, spatial_sizes: list[int], is_sequence: bool) -> ImageGeometry:
        size, axis_count = (*spatial_sizes, 1)[:3], len(spatial_sizes)
        spacing = self._get_numbers("ElementSpacing", "ElementSize")
        origin = self._get_numbers("Offset", "Position", "Origin")
        directions = self._get_numbers("TransformMatrix", "Rotation", "Orientation")
        if spacing is None or (is_sequence and axis_count == 2 and (spacing == 1).all()):  # PLUS's placeholder
            return ImageGeometry(size)
        if origin is None or directions is None or axis_count < 3:
            return ImageGeometry(size, spacing[:axis_count])
        dimension = math.isqrt(len(directions))  # PLUS writes 3 x 3 for a sequence of volumes
        axes_lps = directions.reshape(dimension, dimension)[:3, :3] * spacing[:3, np.newaxis]
        return ImageGeometry.from_lps(size, origin[:3], axes_lps)

    def _open_stream(self, offset: int) -> PixelStream:
        data_file = self.header["ElementDataFile"]
        element_type = self.header["ElementType"].removeprefix("MET_").removesuffix("_ARRAY")
        is_supported = {
            "BinaryData": self._get_flag("BinaryData", "true"),
            "ElementDataFile": not data_file.startswith("LIST"),
            "HeaderSize": int(self.header.get("HeaderSize", 0)) == 0,
            "ElementType": element_type in _DTYPES or 0 in self.geometry.size,  # MET_OTHER without images
        }
        for key, supported in is_supported.items():
            if not supported:
                raise InputError(
                    f"The header field {key} = {self.header[key]} is not supported; expected one binary block of "
                    "numbers. Load the file in 3D Slicer and save it again to convert it."
                )
        path, offset = (self.path, offset) if data_file.upper() == "LOCAL" else (self.path.parent / data_file, 0)
        is_big_endian = self._get_flag("BinaryDataByteOrderMSB") or self._get_flag("ElementByteOrderMSB")
        dtype = np.dtype((">" if is_big_endian else "<") + _DTYPES.get(element_type, "u1"))
        channel_count = int(self.header.get("ElementNumberOfChannels", 1))
        shape = (self._item_count, *self.geometry.size[::-1], *([channel_count] if channel_count > 1 else []))
        return PixelStream(path, offset, shape, dtype, self._get_flag("CompressedData"))


def _parse_fields(lines: Iterator[str]) -> Iterator[tuple[str, str]]:
    for line in filter(None, lines):
        key, separator, value = line.partition("=")
        if not separator:
            break
        yield key.strip(), value.strip()
        if key.strip() == "ElementDataFile":
            return
    raise InputError("The MetaImage header ends before ElementDataFile; the file is truncated or corrupt.")
