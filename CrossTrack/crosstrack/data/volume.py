"""A 3D image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .affine import transform_points, validate_affine


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels in world RAS.

    Parameters
    ----------
    voxels : ndarray
        Indexed ``[k, j, i]``, as Slicer's arrays are.
    ijk_to_ras : (4, 4) ndarray
        Maps (i, j, k) to mm; integers are voxel centers.
    patient_position, frame_of_reference_uid : str, optional
        The DICOM attributes of the same names, if the volume was read from DICOM.
    """

    voxels: np.ndarray
    ijk_to_ras: np.ndarray
    patient_position: str | None = None
    frame_of_reference_uid: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "ijk_to_ras", validate_affine(self.ijk_to_ras, "The volume's geometry"))
        if self.voxels.ndim != 3 or self.voxels.size == 0:
            raise InputError(f"A volume needs three axes and one value per voxel, not shape {self.voxels.shape}.")

    @cached_property
    def ras_to_ijk(self) -> np.ndarray:
        return np.linalg.inv(self.ijk_to_ras)

    @property
    def spacing_mm(self) -> np.ndarray:
        """Along i, j and k."""
        return np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)

    @property
    def voxel_volume_mm3(self) -> float:
        return float(abs(np.linalg.det(self.ijk_to_ras[:3, :3])))

    @cached_property
    def corners_ras(self) -> np.ndarray:
        """(8, 3): the outer corners of the outermost voxels."""
        return transform_points(self.ijk_to_ras, np.indices((2, 2, 2)).reshape(3, 8).T * self.voxels.shape[::-1] - 0.5)

    def contains(self, points_ras: ArrayLike) -> np.ndarray:
        """Whether each point (..., 3) lies within the voxels."""
        ijk = transform_points(self.ras_to_ijk, points_ras)
        return np.asarray(((ijk >= -0.5) & (ijk <= np.array(self.voxels.shape[::-1]) - 0.5)).all(axis=-1))

    def sample(self, points_ras: ArrayLike) -> np.ndarray:
        """Interpolate linearly at points (..., 3). Beyond the edge, the edge's value holds."""
        points = np.asarray(points_ras)
        return self.interpolate(self._to_kji(points)).reshape(points.shape[:-1])

    def sample_nearest(self, points_ras: np.ndarray) -> np.ndarray:
        """As `sample`, with the value of the nearest voxel. It keeps the data type and is several times faster."""
        kji = self._to_kji(points_ras)
        kji += 0.5
        np.clip(kji, 0, np.array(self.voxels.shape)[:, None] - 1, out=kji)
        return self.voxels[tuple(kji.astype(np.intp))].reshape(points_ras.shape[:-1])

    def interpolate(self, kji: np.ndarray) -> np.ndarray:
        """As `sample`, at voxel coordinates (3, n)."""
        from scipy import ndimage  # slow to import, and not every user of a volume samples it

        return ndimage.map_coordinates(self.voxels, kji, np.float32, order=1, mode="nearest")

    def _to_kji(self, points_ras: np.ndarray) -> np.ndarray:
        return self.ras_to_ijk[2::-1, :3] @ points_ras.reshape(-1, 3).T + self.ras_to_ijk[2::-1, 3:]


@dataclass(frozen=True, eq=False)
class Phases:
    """A 4DCT: one volume per breathing phase, in breathing order, each with its phase in percent."""

    volumes: tuple[Volume, ...]
    percents: tuple[float, ...]
