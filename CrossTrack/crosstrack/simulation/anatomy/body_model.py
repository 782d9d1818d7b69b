"""Coarse segmentation of a CT: bone, spine and diaphragm."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage

from ...data import Volume
from ...data.affine import transform_points
from ..grids import compute_voxel_centers
from .body_surface import MIN_TISSUE_HU, SPACING_MM, get_body_surface

MIN_BONE_HU = 200
"""Voxels above it are opaque to ultrasound, unless they are contrast agent; see `find_opaque_points`."""
MAX_GAS_HU = -300
"""Voxels below it are opaque to ultrasound."""
_MIN_CORTICAL_BONE_HU = 500  # contrast-enhanced blood rarely exceeds it
_MIN_RIB_HU = 280  # thick slices dilute the cortex of a rib
_MAX_RIB_DEPTH_MM = 45.0
_MIN_LUNG_AREA_MM2 = 4000  # larger than bowel gas
_SPINE_RADIUS_MM = 25.0


class BodyModel:
    """Maps of a CT on an isotropic grid of `SPACING_MM` along R, A and S.

    Attributes
    ----------
    points_ras : (k, j, i, 3) ndarray
        Grid points in mm.
    depth : Volume
        Distance below the skin in mm; negative outside. The boundary of a cropped CT does not count as skin.
    smoothed_hu : (k, j, i) ndarray
        CT values, clipped to the range of soft tissue and denoised.
    dilated_bone : Volume
        1 in bone and its neighboring voxels.
    spine_distance_mm : (k, j, i) ndarray
        Distance from the surface of the spine.
    diaphragm_s_mm : float
        S coordinate of the lung base, or of the top slice if the CT contains no lung.
    """

    def __init__(self, ct: Volume) -> None:
        surface = get_body_surface(ct)
        self.depth = grid = surface.depth
        self.points_ras = compute_voxel_centers(grid)
        hu, body_mask = ct.sample(self.points_ras), surface.mask
        self.smoothed_hu = ndimage.gaussian_filter(hu.clip(-150, 300), 0.5)
        bone_mask = _find_dense_cells(ct, grid, _MIN_CORTICAL_BONE_HU) & body_mask
        rib_mask = _find_dense_cells(ct, grid, _MIN_RIB_HU) & body_mask & (self.depth.voxels < _MAX_RIB_DEPTH_MM)
        self.dilated_bone = Volume(ndimage.maximum_filter(bone_mask | rib_mask, 3).astype(np.float32), grid.ijk_to_ras)
        spine_ra = _locate_spine(self.points_ras[body_mask], self.points_ras[bone_mask])
        self.spine_distance_mm = np.linalg.norm(self.points_ras[..., :2] - spine_ra, axis=-1) - _SPINE_RADIUS_MM
        self.diaphragm_s_mm = _locate_diaphragm(body_mask & (hu < MIN_TISSUE_HU), self.points_ras[:, 0, 0, 2])


_BODY_MODEL_CACHE: WeakKeyDictionary[Volume, BodyModel] = WeakKeyDictionary()


def get_body_model(ct: Volume) -> BodyModel:
    """Return the `BodyModel` of `ct`, cached for all cases and previews that use the same volume."""
    if ct not in _BODY_MODEL_CACHE:
        _BODY_MODEL_CACHE[ct] = BodyModel(ct)
    return _BODY_MODEL_CACHE[ct]


def find_opaque_points(ct: Volume, points_ras: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """Return which points (..., 3) in RAS mm, with the CT values `hu` (...), are in bone, lung, gas or air."""
    is_opaque = hu > MIN_BONE_HU
    is_opaque[is_opaque] = get_body_model(ct).dilated_bone.sample(points_ras[is_opaque]) > 0.5
    return is_opaque | (hu < MAX_GAS_HU)


def _find_dense_cells(ct: Volume, grid: Volume, min_hu: float) -> np.ndarray:
    """Mark the grid cells that contain any voxel above `min_hu`. Cortical bone is too thin for point sampling."""
    bone_mask = np.zeros(grid.voxels.shape, bool)
    for k, hu in enumerate(ct.voxels):  # slice by slice, to limit memory
        j, i = np.divmod(np.flatnonzero(hu > min_hu), hu.shape[1])
        ct_ijk = np.column_stack([i, j, np.full_like(i, k)])
        grid_ijk = np.rint(transform_points(grid.ras_to_ijk @ ct.ijk_to_ras, ct_ijk)).astype(int)
        bone_mask.flat[np.ravel_multi_index(tuple(grid_ijk.T[::-1]), bone_mask.shape, mode="clip")] = True
    return bone_mask


def _locate_spine(body_ras: np.ndarray, bone_ras: np.ndarray) -> np.ndarray:
    """Return (R, A) of the bone posterior to the body center or, without such bone, of the posterior midline."""
    center_ra = np.median(body_ras[:, :2], axis=0)
    is_spine = (np.abs(bone_ras[:, 0] - center_ra[0]) < 40) & (bone_ras[:, 1] < center_ra[1])
    if is_spine.any():
        return np.median(bone_ras[is_spine, :2], axis=0)
    return np.array([center_ra[0], body_ras[:, 1].min()])


def _locate_diaphragm(lung_mask: np.ndarray, slice_s_mm: np.ndarray) -> float:
    areas_mm2 = lung_mask.sum(axis=(1, 2)) * SPACING_MM**2
    has_lung = areas_mm2.max() > _MIN_LUNG_AREA_MM2
    return float(slice_s_mm[np.argmax(areas_mm2 > areas_mm2.max() / 2) if has_lung else -1])
