"""Read the structures of a Slicer segmentation (.seg.nrrd), a label map or a mask."""

import re
from functools import cache, partial

import numpy as np

from ...data import Volume
from ...errors import InputError
from ..limits import validate_byte_count
from ..structure import Structure
from .base import ImageFile

MAX_LABELS = 200
"""An image with more distinct values is an intensity image."""


class NotALabelMapError(InputError):
    """The file holds an intensity image or a sequence."""


def is_segmentation(file: ImageFile) -> bool:
    """Return whether `file` is a Slicer segmentation."""
    return "Segment0_ID" in file.header or "Segment0_Name" in file.header


def read_label_structures(file: ImageFile) -> list[Structure]:
    """List the segments of a segmentation, or a structure for each nonzero value of a label map."""
    return _read_segments(file) if is_segmentation(file) else _read_labels(file)


def _read_segments(file: ImageFile) -> list[Structure]:
    validate_byte_count(len(file) * int(np.prod(file.geometry.size)))
    layers = cache(lambda: list(file))

    def read_mask(layer: int, label: int | None) -> Volume | None:
        if not 0 <= layer < len(file):
            raise InputError(f"A segment is in layer {layer}, but the file has {len(file)} layers; it is corrupt.")
        voxels = layers()[layer]
        return file.geometry.build_volume(voxels != 0 if label is None else voxels == label) if voxels.size else None

    structures = []
    for segment_index in sorted({int(match[1]) for key in file.header if (match := re.match(r"Segment(\d+)_", key))}):
        prefix = f"Segment{segment_index}_"
        name = file.header.get(prefix + "Name") or file.header.get(prefix + "ID") or prefix[:-1]
        # Before Slicer 4.11 each segment had its own layer and no label value.
        layer = _parse_integer_field(file, prefix + "Layer")
        if layer is None:
            layer = segment_index if len(file) > 1 else 0
        label = _parse_integer_field(file, prefix + "LabelValue")
        structures.append(Structure(name, partial(read_mask, layer, label), label))
    return structures


def _parse_integer_field(file: ImageFile, key: str) -> int | None:
    if key not in file.header:
        return None
    match = re.fullmatch(r"(\d{1,18})(\.0*)?", file.header[key].strip())
    if match is None:
        raise InputError(f"The header field {key} is '{file.header[key][:20]}'; expected a non-negative integer.")
    return int(match[1])


def _read_labels(file: ImageFile) -> list[Structure]:
    if len(file) != 1:
        raise NotALabelMapError(f"The file is a sequence of {len(file)} images; expected one mask.")
    (voxels,) = file
    values = np.unique(voxels[voxels != 0]) if voxels.ndim == 3 and voxels.min(initial=0) >= 0 else None
    if values is None or len(values) > MAX_LABELS or (values % 1 != 0).any() or (voxels.all() and len(values) > 1):
        raise NotALabelMapError(f"The image holds gray values; expected a mask or up to {MAX_LABELS} integer labels.")

    def read_mask(label: int) -> Volume:
        return file.geometry.build_volume(voxels == label)

    return [Structure(f"label {label}", partial(read_mask, label), label) for label in map(int, values)]
