"""Gradient profiles across the model's surface, accumulated over slices."""

import numpy as np

from .gradient_slices import GradientSlice
from .surface_patches import SurfacePatches

_BIN_MM = 0.5
_BAND_MM = 5.0
DISTANCES_MM = np.arange(-_BAND_MM, _BAND_MM + _BIN_MM / 2, _BIN_MM)
"""Signed distance of each bin from the model's surface, negative inside."""
_BLUR_MM = 0.75
"""Pixels closer than this to the surface belong to neither side."""
_MIN_SIDE_PIXEL_COUNT = 12


class BoundaryProfiles:
    """Sums over slices, for the model at `position` in tissue coordinates.

    Attributes
    ----------
    fluxes, weights : (patch_count, len(DISTANCES_MM)) ndarray
        The outward component of the normalized gradient, and the area in mm² that measured it.
    """

    def __init__(self, surface: SurfacePatches, position: np.ndarray) -> None:
        self.position = position
        self.fluxes = np.zeros((len(surface.normals), len(DISTANCES_MM)))
        self.weights = np.zeros_like(self.fluxes)
        self._surface = surface
        self._separation_sums = np.zeros(3)

    @property
    def separation(self) -> float:
        """Fraction of the surroundings that is darker (or brighter) than nine tenths of the interior.

        It is about 0.1 in uniform tissue, and also around bright vessel walls, whose gradients resemble a lesion's.
        """
        darker, brighter, total = self._separation_sums.tolist()
        return max(darker, brighter) / (total + _MIN_SIDE_PIXEL_COUNT)

    def add_slices(self, slices: list[GradientSlice]) -> None:
        """Accumulate `slices`."""
        position = self.position.astype(np.float32)[:, None]
        for item in slices:
            indices, patch_indices, distances_mm, normals = self._surface.sample_band(item.points - position, _BAND_MM)
            fluxes = np.einsum("ij,ij->j", item.gradients.take(indices, axis=1), normals)
            areas_mm2 = item.weights.take(indices)
            # A patch that is nearly parallel to the plane has little gradient within it.
            weights = areas_mm2 * np.abs(1 - (item.normal @ normals) ** 2)
            bins = (np.minimum(np.maximum(distances_mm, -_BAND_MM), _BAND_MM) + _BAND_MM) / _BIN_MM + 0.5
            cells = patch_indices * len(DISTANCES_MM) + bins.astype(np.intp)
            self.fluxes += np.bincount(cells, fluxes, self.fluxes.size).reshape(self.fluxes.shape)
            self.weights += np.bincount(cells, weights, self.weights.size).reshape(self.weights.shape)
            self._add_separation(item.intensities.take(indices), distances_mm * (areas_mm2 > 0.3))

    def decay(self, factor: float) -> None:
        """Multiply all sums by `factor`, for exponential forgetting."""
        for sums in (self.fluxes, self.weights, self._separation_sums):
            sums *= factor

    def _add_separation(self, intensities: np.ndarray, distances_mm: np.ndarray) -> None:
        interior = np.sort(intensities[distances_mm < -_BLUR_MM])
        exterior = intensities[distances_mm > _BLUR_MM]
        if min(len(interior), len(exterior)) >= _MIN_SIDE_PIXEL_COUNT:
            rank = len(interior) // 10
            counts = (
                np.count_nonzero(exterior < interior[rank]),
                np.count_nonzero(exterior > interior[-1 - rank]),
                len(exterior),
            )
            self._separation_sums += np.array(counts) * (len(interior) / len(exterior))
