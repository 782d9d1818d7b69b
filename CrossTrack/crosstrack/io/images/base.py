"""The geometry of an image file, and the common interface of NRRD, MetaImage and NIfTI files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ...data import Volume
from ...data.affine import LPS_TO_RAS, translation, validate_affine
from ...data.recording import SequenceIndex
from ...errors import InputError


@dataclass(frozen=True, eq=False)
class ImageGeometry:
    """A voxel grid.

    Parameters
    ----------
    size : (columns, rows, slices)
    spacing_mm : (2,) or (3,) ndarray, optional
    ijk_to_ras : (4, 4) ndarray, optional
    """

    size: tuple[int, ...]
    spacing_mm: np.ndarray | None = None
    ijk_to_ras: np.ndarray | None = None

    @classmethod
    def from_steps(cls, size: tuple[int, ...], origin_ras: ArrayLike, axes_ras: np.ndarray) -> "ImageGeometry":
        """Build a geometry from the center of the first voxel and the (2, 3) or (3, 3) step along each axis, in mm."""
        affine = translation(origin_ras)
        normal = np.cross(axes_ras[0], axes_ras[1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1.0)
        affine[:3, : len(axes_ras)] = axes_ras.T
        return cls(size, np.linalg.norm(axes_ras, axis=1), validate_affine(affine, "The image geometry"))

    @classmethod
    def from_lps(cls, size: tuple[int, ...], origin_lps: ArrayLike, axes_lps: np.ndarray) -> "ImageGeometry":
        """Build a geometry as `from_steps` does, from LPS coordinates."""
        flip = LPS_TO_RAS[:3, :3]
        return cls.from_steps(size, flip @ np.asarray(origin_lps), axes_lps @ flip)

    def build_volume(self, voxels: np.ndarray) -> Volume:
        """Return `voxels`, indexed ``[k, j, i]``, as a volume with this geometry, which must be complete."""
        if self.ijk_to_ras is None:
            raise InputError(
                f"The file specifies no {'voxel size' if self.spacing_mm is None else 'orientation or origin'}. "
                "Set it in Slicer's Volumes module and save the file as NRRD."
            )
        return Volume(voxels, self.ijk_to_ras)


class ImageFile(Protocol):
    """Items (frames, phases or layers) with one geometry. Opening a file reads only its header."""

    path: Path
    header: Mapping[str, Any]
    geometry: ImageGeometry

    @property
    def index(self) -> SequenceIndex | None: ...

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield each item as ``[k, j, i]``, with a last axis for color."""


def open_image_file(path: Path) -> ImageFile:
    """Read the header of an NRRD, MetaImage or NIfTI file, selected by its suffix."""
    if path.suffix.lower() in (".nrrd", ".nhdr"):
        from .nrrd import NrrdFile

        return NrrdFile(path)
    if path.suffix.lower() in (".mha", ".mhd"):
        from .metaimage import MetaImageFile

        return MetaImageFile(path)
    from .nifti import NiftiFile

    return NiftiFile(path)


def is_plus_sequence(file: ImageFile) -> bool:
    """Return whether `file` is a PLUS recording. A volume that PLUS reconstructed has the same fields, but is not."""
    if len(file) == 1 and file.geometry.size[2] > 1:
        return False
    has_orientation = len(file) > 1 and "UltrasoundImageOrientation" in file.header
    return has_orientation or any(key.startswith("Seq_Frame") for key in file.header)


def is_mask_name(file_name: str) -> bool:
    """Return whether a file name denotes a mask instead of an image."""
    return bool(re.search(r"\.seg\.|mask|label|(?<![a-z])[gcpi]tv", file_name.lower()))
