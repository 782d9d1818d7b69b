"""Read NIfTI-1 and NIfTI-2. nibabel parses the header, and the pixels are streamed."""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from ...data.affine import transform_points
from ...data.recording import SequenceIndex
from ...errors import InputError, error_context
from ..limits import validate_byte_count, validate_frame_limits
from ..units import MM_PER_UNIT, SECONDS_PER_UNIT
from .base import ImageGeometry
from .pixel_stream import DECOMPRESSION_ERRORS, PixelStream

_MIN_SHEAR = 0.002
"""The cosine between two axes above which an sform is sheared, not merely rounded."""


class NiftiFile:
    """An image, a volume, or a sequence of either along the fourth axis."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: Mapping[str, Any] = {}
        with error_context(path, HeaderDataError, ValueError, LookupError, OverflowError, *DECOMPRESSION_ERRORS):
            header = _read_header(path)
            shape = (*map(int, header.get_data_shape()), 1, 1, 1)
            dtype = header.get_data_dtype()
            if np.prod(shape[4:]) != 1 or min(shape) < 1 or not (dtype.names or dtype.kind in "iuf"):
                raise InputError(f"The image has shape {shape[:-3]} and type {dtype}; expected up to 4 scalar axes.")
            size, self._item_count = shape[:3], shape[3]
            self._slope, self._intercept = header.get_slope_inter()
            length_unit, time_unit = header.get_xyzt_units()
            self.geometry = _read_geometry(header, size, MM_PER_UNIT.get(length_unit, 1.0))
            stream_shape = (self._item_count, *size[::-1], *([len(dtype.names)] if dtype.names else []))
            offset = max(header.get_data_offset(), header.single_vox_offset)
            is_deflated = path.suffix.lower() == ".gz"
            self._stream = PixelStream(path, 0, stream_shape, dtype[0] if dtype.names else dtype, is_deflated, offset)
            validate_frame_limits(self._item_count, *size[:2])
            validate_byte_count(self._stream.byte_count // self._item_count)
            self._stream.validate_length()
            self.index = None
            if header["dim"][0] > 3 and time_unit in SECONDS_PER_UNIT:
                interval_s = float(header["pixdim"][4]) * SECONDS_PER_UNIT[time_unit]
                self.index = SequenceIndex.from_times(np.arange(self._item_count) * interval_s)

    def __len__(self) -> int:
        return self._item_count

    def __iter__(self) -> Iterator[np.ndarray]:
        if self._slope is None or (self._slope, self._intercept) == (1, 0):
            return iter(self._stream)
        return (item * np.float32(self._slope) + np.float32(self._intercept) for item in self._stream)


def _read_header(path: Path) -> Nifti1Header:
    with ImageOpener(str(path)) as file:
        data = file.read(Nifti2Header.sizeof_hdr)
    for header_class in (Nifti1Header, Nifti2Header):
        if header_class.may_contain_header(data):
            return header_class(data[: header_class.sizeof_hdr], check=False)
    raise InputError("The file has no NIfTI header; it is in another format, or is truncated.")


def _read_geometry(header: Nifti1Header, size: tuple[int, ...], mm_per_unit: float) -> ImageGeometry:
    axis_count = min(int(header["dim"][0]), 3)
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
    scale = np.diag([mm_per_unit] * 3 + [1])
    sform = scale @ header.get_sform() if header["sform_code"] > 0 else None
    qform = scale @ header.get_qform() if header["qform_code"] > 0 else None
    if sform is not None and qform is not None:
        _validate_forms_agree(sform, qform, size)
    affine = qform if sform is None else sform
    if affine is None:
        spacing_mm = mm_per_unit * header["pixdim"][1 : axis_count + 1].astype(float)
        return ImageGeometry(size, spacing_mm if np.isfinite(spacing_mm).all() and spacing_mm.min() > 0 else None)
    return ImageGeometry.from_steps(size, affine[:3, 3], affine[:3, : max(axis_count, 2)].T)


def _validate_forms_agree(sform: np.ndarray, qform: np.ndarray, size: tuple[int, ...]) -> None:
    """Raise `InputError` unless the forms differ only by rounding, or by a shear, which a qform cannot represent."""
    corners = np.array(list(product(*((0, length - 1) for length in size))))
    distances_mm = np.linalg.norm(transform_points(sform - qform, corners), axis=1)
    spacing_mm = np.linalg.norm(sform[:3, :3], axis=0)
    directions = sform[:3, :3] / np.where(spacing_mm > 0, spacing_mm, 1)
    tolerances = _MIN_SHEAR + 1.5 * np.abs(directions.T @ directions - np.eye(3)).max(axis=0)
    # A shear between two axes does not explain a difference in the third.
    axis_errors_mm = (np.linalg.norm((sform - qform)[:3, :3], axis=0) - tolerances * spacing_mm) * corners[-1]
    # Writers anchor the unsheared qform at the first or at the last slice.
    extents_mm = np.linalg.norm((corners - corners[distances_mm.argmin()]) * spacing_mm, axis=1)
    if (axis_errors_mm <= 0.1).all() and (distances_mm <= 0.1 + extents_mm * tolerances.max()).all():
        return
    raise InputError(
        f"The qform {np.round(qform[:3], 2).tolist()} and the sform {np.round(sform[:3], 2).tolist()} differ by up to "
        f"{distances_mm.max():.1f} mm. Set the code of the wrong one to 0."
    )
