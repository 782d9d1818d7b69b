"""Read NRRD as Slicer, ITK and PLUS write it. pynrrd parses the header; raw and gzip pixels are streamed."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import nrrd
import numpy as np

from ...data.recording import SequenceIndex
from ...errors import InputError, error_context
from ..limits import validate_byte_count, validate_frame_limits
from ..units import MM_PER_UNIT
from .base import ImageGeometry
from .pixel_stream import DECOMPRESSION_ERRORS, PixelStream, iter_header_lines

_SIGNS_TO_RAS = {
    "left-posterior-superior": (-1, -1, 1),
    "right-anterior-superior": (1, 1, 1),
    "left-anterior-superior": (-1, 1, 1),
}
_SIGNS_TO_RAS |= {"".join(word[0] for word in name.split("-")): signs for name, signs in _SIGNS_TO_RAS.items()}
_C_TYPES = {"char": "int8", "short": "int16", "int": "int32", "longlong": "int64", "float": "float32"}
_STREAMED_ENCODINGS = ("raw", "gz", "gzip")
_OTHER_ENCODINGS = ("ascii", "text", "txt", "bz2", "bzip2")


class NrrdFile:
    """A header whose axes are classified as spatial, color and item (frame, phase or layer) axes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with error_context(path, nrrd.NRRDError, ValueError, IndexError, StopIteration), path.open("rb") as file:
            self.header: Mapping[str, Any] = nrrd.read_header(list(takewhile(bool, iter_header_lines(file))))
            for field in ("type", "sizes", "encoding"):
                if field not in self.header:
                    raise InputError(f"The header has no '{field}' field; the file is truncated or corrupt.")
            self._sizes: list[int] = self.header["sizes"].tolist()
            if min(self._sizes) < 0:
                raise InputError(f"The header has the sizes {self._sizes}; expected non-negative integers.")
            self._dtype = _parse_dtype(self.header["type"])
            self._spatial_axes, self._color_axis, self._item_axis = self._classify_axes()
            self._data_offset = file.tell()
            self._stream = self._open_stream()
            self._validate_size()
            self.geometry = self._read_geometry()

    def __len__(self) -> int:
        return 1 if self._item_axis is None else self._sizes[self._item_axis]

    @cached_property
    def index(self) -> SequenceIndex | None:
        """Slicer's index values of the items, or those that the spacing of the item axis implies."""
        axis = self._item_axis
        if axis is None:
            return None
        name = self._get_axis_values("labels", "")[axis] or "frame"
        unit = self._get_axis_values("units", "")[axis]
        index_text = self.header.get(f"axis {axis} index values")
        if index_text is not None:
            values = tuple(map(unquote, index_text.split()))
            if len(values) != len(self):
                raise InputError(f"The header has {len(values)} index values for {len(self)} frames.")
            return SequenceIndex(values, name, unit)
        spacing = self._get_axis_values("spacings", np.nan)[axis]
        if not spacing > 0:
            return None
        return SequenceIndex(tuple(f"{item_index * spacing:.10g}" for item_index in range(len(self))), name, unit)

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield each item as ``[k, j, i]``, with a last axis for color."""
        order = [*reversed(self._spatial_axes), *([] if self._color_axis is None else [self._color_axis])]
        last_axis = len(self._sizes) - 1
        items: Iterator[np.ndarray]
        if self._item_axis == last_axis and self._stream is not None:
            items = (item.transpose([last_axis - 1 - axis for axis in order]) for item in self._stream)
        elif self._item_axis is None:
            items = iter([self._read_all().transpose([last_axis - axis for axis in order])])
        else:
            interleaved = self._read_all().transpose([last_axis - axis for axis in (self._item_axis, *order)])
            items = map(np.ascontiguousarray, interleaved)
        for item in items:
            yield item if len(self._spatial_axes) == 3 else item[np.newaxis]

    def _read_all(self) -> np.ndarray:
        if self._stream is not None:
            return self._stream.read_all()
        with error_context(self.path, nrrd.NRRDError, ValueError, *DECOMPRESSION_ERRORS), self.path.open("rb") as file:
            file.seek(self._data_offset)
            voxels = nrrd.read_data(dict(self.header), file, str(self.path), index_order="C")
        return voxels.astype(self._dtype, copy=False)

    def _validate_size(self) -> None:
        validate_frame_limits(len(self), *(self._sizes[axis] for axis in self._spatial_axes[:2]))
        is_streamed = self._stream is not None and self._item_axis == len(self._sizes) - 1
        sizes_in_memory = self._sizes[:-1] if is_streamed else self._sizes
        validate_byte_count(int(np.prod(sizes_in_memory, dtype=object)) * self._dtype.itemsize)
        if self._stream is not None:
            self._stream.validate_length()

    def _get_axis_values(self, field: str, default: object) -> list:
        values = list(self.header.get(field, [default] * len(self._sizes)))
        if len(values) != len(self._sizes):
            raise InputError(f"The header has {len(values)} '{field}' for {len(self._sizes)} axes.")
        return values

    def _classify_axes(self) -> tuple[list[int], int | None, int | None]:
        """Return the spatial axes, the color axis and the item axis."""
        spatial_axes, color_axes, item_axes = list[int](), list[int](), list[int]()
        directions = self._get_axis_values("space directions", 0.0)
        for axis, kind in enumerate(map(str.lower, self._get_axis_values("kinds", "domain"))):
            has_direction = directions[axis] is not None and not np.isnan(directions[axis]).all()
            if kind in ("domain", "space", "???", "none") and has_direction and len(spatial_axes) < 3:
                spatial_axes.append(axis)
            else:
                (color_axes if self._is_color_axis(axis, kind) else item_axes).append(axis)
        if len(spatial_axes) == 3 and not item_axes:
            # Older PLUS versions declare time as a third spatial axis.
            last_frame_prefix = f"Seq_Frame{min(self._sizes[spatial_axes[2]] - 1, 1):04d}_"
            if any(key.startswith(last_frame_prefix) for key in self.header):
                item_axes.append(spatial_axes.pop())
        if len(item_axes) == 2 and self._sizes[item_axes[0]] <= 4 and not self._has_index_values(item_axes[0]):
            color_axes.append(item_axes.pop(0))
        if len(spatial_axes) < 2 or len(color_axes) > 1 or len(item_axes) > 1:
            raise InputError(f"The axes of sizes {self._sizes} form neither an image nor a sequence of images.")
        return spatial_axes, next(iter(color_axes), None), next(iter(item_axes), None)

    def _has_index_values(self, axis: int) -> bool:
        return f"axis {axis} index values" in self.header

    def _is_color_axis(self, axis: int, kind: str) -> bool:
        """ITK and PLUS declare RGB and RGBA as "vector", as ITK also does a sequence that it saves again."""
        if "vector" not in kind or self._has_index_values(axis) or "Segment0_ID" in self.header:
            return "color" in kind
        return self._sizes[axis] == 3 or (self._sizes[axis] == 4 and self._dtype == np.uint8)

    def _open_stream(self) -> PixelStream | None:
        """Return None for the layouts that pynrrd reads at once."""
        encoding = self.header["encoding"].lower()
        if encoding not in (*_STREAMED_ENCODINGS, *_OTHER_ENCODINGS):
            raise InputError(f"The encoding '{encoding}' is not supported; expected raw, gzip, bzip2 or ascii.")
        skips = [self.header.get(field, 0) for field in ("byte skip", "byteskip", "line skip", "lineskip")]
        if encoding in _OTHER_ENCODINGS or any(skips):
            return None
        data_file = self.header.get("data file") or self.header.get("datafile")
        path, offset = (self.path.parent / data_file, 0) if data_file else (self.path, self._data_offset)
        dtype = self._dtype.newbyteorder(">" if self.header.get("endian") == "big" else "<")
        return PixelStream(path, offset, tuple(self._sizes[::-1]), dtype, encoding != "raw")

    def _read_geometry(self) -> ImageGeometry:
        header = self.header
        size = (*(self._sizes[axis] for axis in self._spatial_axes), 1)[:3]
        if "space directions" not in header:
            spacings, units = self._get_axis_values("spacings", np.nan), self._get_axis_values("units", "")
            spacing_mm = np.array([spacings[axis] * _get_mm_per_unit(units[axis]) for axis in self._spatial_axes])
            return ImageGeometry(size, spacing_mm if np.isfinite(spacing_mm).all() else None)
        scale = np.array([_get_mm_per_unit(unit) for unit in header.get("space units", ["mm"])[:3]])
        axes = np.array([header["space directions"][axis][:3] for axis in self._spatial_axes]) * scale
        space = re.sub(r"(-time|(?<=^...)t)$", "", header.get("space", "").lower())
        first_voxel = np.zeros(len(axes))
        if not space and header.get("space dimension") == 4:
            # ITK omits the space, LPS, in four dimensions. Older Slicer versions use RAS, with the origin at index 0.
            extent = header.get("Segmentation_Extent")
            space = "lps" if extent is None else "ras"
            first_voxel = first_voxel if extent is None else np.array(extent.split()[::2], float)
        if space not in _SIGNS_TO_RAS or "space origin" not in header:
            return ImageGeometry(size, np.linalg.norm(axes, axis=1))
        origin = header["space origin"][:3] * scale + first_voxel @ axes
        return ImageGeometry.from_steps(size, origin * _SIGNS_TO_RAS[space], axes * _SIGNS_TO_RAS[space])


def _get_mm_per_unit(unit: str) -> float:
    if (unit or "mm") not in MM_PER_UNIT:
        raise InputError(f"The length unit is '{unit}'; expected mm, cm, m or um.")
    return MM_PER_UNIT[unit or "mm"]


def _parse_dtype(name: str) -> np.dtype:
    """Convert any of NRRD's spellings of a C type.

    Examples
    --------
    >>> [_parse_dtype(name).name for name in ("unsigned char", "signed short int", "uint16_t", "float")]
    ['uint8', 'int16', 'uint16', 'float32']
    """
    compact_name = name.lower().replace("unsigned", "u").replace("signed", "").replace(" ", "")
    match = re.fullmatch(r"(u?)(char|short|longlong|int(?:8|16|32|64)?)(?:int|_t)?|()(float|double)", compact_name)
    if match is None:
        raise InputError(f"The pixel type '{name}' is not supported; expected an integer type, float or double.")
    base_name = match[2] or match[4]
    return np.dtype((match[1] or "") + _C_TYPES.get(base_name, base_name))
