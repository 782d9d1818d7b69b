"""Classify the CT values around a plane into the tissues that differ in ultrasound."""

from dataclasses import dataclass

import numpy as np

from ..anatomy.body_model import MAX_GAS_HU, MIN_BONE_HU
from ..anatomy.phantom import DigitalPhantom
from ..grids import smoothstep
from .slab import Slab

_DENOISING_SIGMA_MM = 1.2
_FAT_HU = -90
_MAX_FLUID_HU = 24
_MAX_WALL_DEPTH_MM = 32.0
_MAX_PRESSED_GAP_MM = 10.0


@dataclass(frozen=True)
class TissueClasses:
    """Partial volumes from 0 to 1 on a slab. What belongs to no class is parenchyma.

    Attributes
    ----------
    opaque : ndarray
        Bone, lung and gas.
    fat : ndarray
    fluid : ndarray
        Blood, bile and the content of cysts.
    wall : ndarray
        The skin, fat and muscle of the body wall.
    gel : ndarray
        The coupling medium, where the probe is too far from the skin to deform it.
    added_vessel : ndarray
        The synthetic vessels of the setting `vessels`.
    depth_mm : ndarray
        Depth below the skin.
    """

    opaque: np.ndarray
    fat: np.ndarray
    fluid: np.ndarray
    wall: np.ndarray
    gel: np.ndarray
    added_vessel: np.ndarray
    depth_mm: np.ndarray


def classify_tissue(phantom: DigitalPhantom, slab: Slab) -> TissueClasses:
    """Return the tissue classes on `slab`. The tumor counts as parenchyma, so that the settings alone set its echo."""
    hu, depth_mm = slab.resample(phantom.ct), slab.resample_coarse(phantom.body.depth)
    hu[phantom.find_gel(hu, depth_mm)] = _FAT_HU
    near_window = slab.find_window(phantom.model.centroid_ras, phantom.radius_mm + 2)
    hu[near_window] = phantom.replace_tumor(_compute_points_ras(slab, near_window), hu[near_window])
    vessel_fraction = np.zeros_like(hu)
    if phantom.settings.vessels:
        vessel_window = slab.find_window(phantom.model.centroid_ras, phantom.radius_mm + 60)
        vessel_fraction[vessel_window] = phantom.sample_vessel_fraction(_compute_points_ras(slab, vessel_window))

    near_bone = _ramp(slab.resample_coarse(phantom.body.dilated_bone), 0.2, 0.5)
    opaque = _ramp(hu, MIN_BONE_HU - 40, MIN_BONE_HU + 40) * near_bone + _ramp(hu, MAX_GAS_HU + 150, MAX_GAS_HU - 150)
    soft_hu = slab.smooth(hu.clip(_FAT_HU - 30, MIN_BONE_HU + 50), _DENOISING_SIGMA_MM)
    fat = _ramp(soft_hu, -5, -50)
    parenchyma = slab.resample_coarse(phantom.parenchyma)
    wall = _ramp(depth_mm, _MAX_WALL_DEPTH_MM, _MAX_WALL_DEPTH_MM - 8) * _ramp(parenchyma, 0.5, 0.1)

    # A mixture of fat and soft tissue has the CT value of water, so fluid must be clear of fat.
    is_clear_of_fat = _ramp(slab.smooth(fat, 1.5), 0.2, 0.05)
    fluid_hu = min(_MAX_FLUID_HU, phantom.background_hu - 20)
    water = _ramp(soft_hu, fluid_hu + 8, fluid_hu - 6)
    deviation_hu = soft_hu - phantom.background_hu
    interior_deviations_hu = np.abs(deviation_hu[:, ::4, ::4][parenchyma[:, ::4, ::4] > 0.99])
    threshold_hu = max(9.0, 3 * float(np.median(interior_deviations_hu)) if interior_deviations_hu.size else 0.0)
    unenhanced_blood = _ramp(-deviation_hu, threshold_hu, threshold_hu + 14) * _ramp(parenchyma, 0.8, 1)
    enhancement_hu = soft_hu - slab.resample_coarse(phantom.organ_hu)
    enhanced_blood = _ramp(enhancement_hu, threshold_hu, threshold_hu + 30) * (1 - near_bone)
    fluid = np.maximum(np.maximum(water, unenhanced_blood) * is_clear_of_fat, enhanced_blood) * (1 - wall)
    gel = _ramp(depth_mm, 3 - _MAX_PRESSED_GAP_MM, -_MAX_PRESSED_GAP_MM)
    return TissueClasses(
        slab.smooth(opaque, 0.6), fat, fluid, wall, gel, vessel_fraction, slab.smooth(depth_mm, (2, 2, 4))
    )


def _compute_points_ras(slab: Slab, window: tuple[slice, ...]) -> np.ndarray:
    return slab.to_ras(np.moveaxis(np.mgrid[window], 0, -1))


def _ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return a smooth step from 0 at `start` to 1 at `end`."""
    return smoothstep((values - start) / (end - start))
