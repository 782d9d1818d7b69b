"""A displacement field on an isotropic grid along R, A and S."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...data import Volume
from ..grids import sample_channels
from .filters import apply_separable, build_interpolation_matrix

_INVERSION_ITERATION_COUNT = 30
_INVERSION_STEP_SIZE = 0.6


@dataclass(frozen=True, eq=False)
class DisplacementField:
    """Maps a point ``x`` to ``x + u(x)``. Outside the grid, ``u`` has the value at the nearest boundary.

    Attributes
    ----------
    vectors_mm : (3, k, j, i) float32 ndarray
        The R, A and S components of ``u``.
    ijk_to_ras : (4, 4) ndarray
        An isotropic scaling and a translation.
    """

    vectors_mm: np.ndarray
    ijk_to_ras: np.ndarray

    @classmethod
    def from_grid(cls, grid: Volume) -> Self:
        """Return the identity transform on `grid`."""
        return cls(np.zeros((3, *grid.voxels.shape), np.float32), grid.ijk_to_ras)

    @cached_property
    def grid(self) -> Volume:
        return Volume(self.vectors_mm[0], self.ijk_to_ras)

    def sample(self, points_ras: np.ndarray) -> np.ndarray:
        """Return the (..., 3) displacements at (..., 3) points, in mm."""
        return sample_channels(self.vectors_mm, self.grid, points_ras)

    def resample(self, grid: Volume) -> np.ndarray:
        """Return the (3, k, j, i) displacements on another grid along R, A and S."""
        index_transform = self.grid.ras_to_ijk @ grid.ijk_to_ras
        matrices = [
            build_interpolation_matrix(
                index_transform[axis, axis] * np.arange(count) + index_transform[axis, 3], length
            )
            for axis, count, length in zip((2, 1, 0), grid.voxels.shape, self.vectors_mm.shape[1:], strict=True)
        ]
        return apply_separable(matrices, self.vectors_mm)

    def transform_points(self, points_ras: np.ndarray) -> np.ndarray:
        """Map (..., 3) points in RAS mm."""
        return points_ras + self.sample(points_ras)

    def find_preimages(self, points_ras: np.ndarray, initial_ras: np.ndarray) -> np.ndarray:
        """Return the (n, 3) points that map to `points_ras`, by damped fixed-point iteration from `initial_ras`."""
        preimages_ras = initial_ras.copy()
        for _ in range(_INVERSION_ITERATION_COUNT):
            preimages_ras -= _INVERSION_STEP_SIZE * (self.transform_points(preimages_ras) - points_ras)
        return preimages_ras

    def compute_jacobian_determinants(self, points_ras: np.ndarray) -> np.ndarray:
        """Return the local volume ratio of the transform at (n, 3) points."""
        derivatives = [self.sample(points_ras + offset) - self.sample(points_ras - offset) for offset in np.eye(3) / 2]
        return np.linalg.det(np.eye(3) + np.stack(derivatives, axis=-1))
