"""The undeformed digital phantom: a CT with a tumor, sampled for CT slices and for ultrasound."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from ...data import TumorModel, Volume
from ...data.distance_field import MARGIN_MM
from ..grids import compute_voxel_centers, normalize_vectors
from ..settings import SimulationSettings
from ..shapes import compute_capsule_distance
from .body_model import get_body_model

_SOFT_TISSUE_RANGE_HU = (-20, 200)
_DEFAULT_BACKGROUND_HU = 50.0
_MAX_GEL_HU = -180
_PARENCHYMA_TOLERANCE_HU = 16
_TUMOR_SD_HU = 8.0
_SHAPE_ERROR_SCALE_MM = 5.0


class DigitalPhantom:
    """A CT and its tumor. All methods take points (..., 3) in the RAS coordinates of the CT, in mm.

    Attributes
    ----------
    tumor_distance : Volume
        Signed distance to the true tumor surface, which deviates from the model by `shape_error_mm`.
    radius_mm : float
        Radius of a sphere around the centroid that contains the true tumor.
    """

    def __init__(self, ct: Volume, model: TumorModel, settings: SimulationSettings, *, embedded: bool) -> None:
        self.ct, self.model, self.settings, self.embedded = ct, model, settings, embedded
        self.body = get_body_model(ct)
        self.tumor_distance = _add_shape_error(model.distance_field, settings)
        self.radius_mm = model.radius_mm + min(3 * settings.shape_error_mm, MARGIN_MM)

    @cached_property
    def background_hu(self) -> float:
        """The CT value of the soft tissue around the tumor."""
        shell_ras = compute_voxel_centers(self.tumor_distance)[self.tumor_distance.voxels > 2]
        hu = self.ct.sample(shell_ras[::7])
        soft_hu = hu[(hu > _SOFT_TISSUE_RANGE_HU[0]) & (hu < _SOFT_TISSUE_RANGE_HU[1])]
        return float(np.median(soft_hu)) if 4 * soft_hu.size > hu.size else _DEFAULT_BACKGROUND_HU

    @cached_property
    def parenchyma(self) -> Volume:
        """1 in thick regions of about `background_hu`, including the vessels that they enclose."""
        is_similar = np.abs(self.body.smoothed_hu - self.background_hu) < _PARENCHYMA_TOLERANCE_HU
        mask = ndimage.grey_closing(ndimage.grey_opening(is_similar, 3), 7)
        return Volume(mask.astype(np.float32), self.body.depth.ijk_to_ras)

    @cached_property
    def organ_hu(self) -> Volume:
        """The CT value above which tissue is enhanced blood: `background_hu`, or that of an enhanced organ."""
        hu = ndimage.maximum_filter(ndimage.grey_opening(self.body.smoothed_hu, 5), 5)
        is_enhanced_organ = (hu > self.background_hu + 2 * _PARENCHYMA_TOLERANCE_HU) & (hu < _SOFT_TISSUE_RANGE_HU[1])
        return Volume(np.where(is_enhanced_organ, hu + 30, self.background_hu), self.body.depth.ijk_to_ras)

    def sample_hu(self, points_ras: np.ndarray) -> np.ndarray:
        """Return the CT values, including an embedded tumor."""
        hu = self.ct.sample(points_ras)
        if self.embedded:
            near_mask = self._is_near_tumor(points_ras)
            near_ras = points_ras[near_mask]
            tumor_fraction = np.clip(0.5 - self.tumor_distance.sample(near_ras) / self.ct.spacing_mm.max(), 0, 1)
            hu[near_mask] += tumor_fraction * (self._tumor_hu.sample(near_ras) - hu[near_mask])
        return hu

    def replace_tumor(self, points_ras: np.ndarray, hu: np.ndarray) -> np.ndarray:
        """Return the CT values `hu` at `points_ras` with `background_hu` in the tumor."""
        near_mask, hu = self._is_near_tumor(points_ras), hu.copy()
        tumor_fraction = np.clip(1 - self.tumor_distance.sample(points_ras[near_mask]) / 1.5, 0, 1)
        hu[near_mask] += tumor_fraction * (self.background_hu - hu[near_mask])
        return hu

    @staticmethod
    def find_gel(hu: np.ndarray, depth_mm: np.ndarray) -> np.ndarray:
        """Return which points, given by CT value and depth below the skin, are outside the patient."""
        return (depth_mm < -3) | ((depth_mm < 6) & (hu < _MAX_GEL_HU))

    def sample_vessel_fraction(self, points_ras: np.ndarray) -> np.ndarray:
        """Return the partial volume of the synthetic vessels, from 0 to 1."""
        fraction = np.zeros(points_ras.shape[:-1], np.float32)
        for ends in self._vessels:
            np.maximum(fraction, np.clip(0.5 - compute_capsule_distance(points_ras, *ends), 0, 1), out=fraction)
        return fraction

    def _is_near_tumor(self, points_ras: np.ndarray) -> np.ndarray:
        offsets = points_ras - self.model.centroid_ras
        return np.asarray(np.einsum("...i,...i", offsets, offsets) < (self.radius_mm + MARGIN_MM) ** 2)

    @cached_property
    def _tumor_hu(self) -> Volume:
        rng = np.random.default_rng([self.settings.seed, 2])
        hu = rng.normal(self.background_hu + self.settings.hu_offset, _TUMOR_SD_HU, self.tumor_distance.voxels.shape)
        return Volume(hu, self.tumor_distance.ijk_to_ras)

    @cached_property
    def _vessels(self) -> list[np.ndarray]:
        """Capsules that pass the tumor at a distance of 2 to 12 mm."""
        rng, vessels = np.random.default_rng([self.settings.seed, 3]), []
        for _ in range(self.settings.vessels):
            direction, radius_mm = normalize_vectors(rng.normal(size=3)), rng.uniform(2.5, 7)
            center = self.model.centroid_ras + direction * (self.radius_mm + radius_mm + rng.uniform(2, 12))
            half_axis = 45 * normalize_vectors(np.cross(direction, rng.normal(size=3)))
            vessels.append(np.array([[*(center - half_axis), radius_mm], [*(center + half_axis), 0.7 * radius_mm]]))
        return vessels


def _add_shape_error(distance: Volume, settings: SimulationSettings) -> Volume:
    """Add a Gaussian random field with zero mean and an SD of `shape_error_mm` on the surface."""
    if settings.shape_error_mm == 0:
        return distance
    white_noise = np.random.default_rng([settings.seed, 1]).standard_normal(distance.voxels.shape, np.float32)
    noise = ndimage.gaussian_filter(white_noise, _SHAPE_ERROR_SCALE_MM / distance.spacing_mm[0], mode="wrap")
    surface_noise = noise[np.abs(distance.voxels) < distance.spacing_mm[0]]
    error_mm = (noise - surface_noise.mean()) * (settings.shape_error_mm / surface_noise.std())
    return Volume(distance.voxels + np.clip(error_mm, 1 - MARGIN_MM, MARGIN_MM - 1), distance.ijk_to_ras)
