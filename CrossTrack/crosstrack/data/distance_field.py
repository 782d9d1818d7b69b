"""Turn a mask into a smooth signed distance field."""

import numpy as np
from scipy import ndimage

from .affine import translation
from .volume import Volume

MARGIN_MM = 5.5
_MIN_SPACING_MM = 0.5
_MAX_VOXEL_COUNT = 200_000
_SMOOTHING_VOXELS = 0.7


def compute_signed_distance_field(mask: Volume) -> Volume:
    """Return the distance in mm to the mask's surface, negative inside, on an isotropic grid along R, A and S.

    The surface is a level of the smoothed mask, so it has no steps where CT slices are thick, and it keeps the mask's
    volume. The grid reaches `MARGIN_MM` beyond the mask.
    """
    low, high = mask.corners_ras.min(axis=0) - MARGIN_MM, mask.corners_ras.max(axis=0) + MARGIN_MM
    spacing_mm = max(_MIN_SPACING_MM, float(np.cbrt(np.prod(high - low) / _MAX_VOXEL_COUNT)))
    counts = np.ceil((high - low) / spacing_mm).astype(int) + 1
    ijk_to_ras = translation((low + high - (counts - 1) * spacing_mm) / 2) @ np.diag([spacing_mm] * 3 + [1.0])

    occupancy = _compute_smooth_occupancy(mask, ijk_to_ras, tuple(counts[::-1]), spacing_mm)
    inside_count = max(round(np.count_nonzero(mask.voxels) * mask.voxel_volume_mm3 / spacing_mm**3), 1)
    level = np.partition(occupancy[occupancy > 0], -inside_count)[-inside_count]
    return Volume(spacing_mm * _compute_distance_to_zero(np.float32(0.9999) * level - occupancy), ijk_to_ras)


def _compute_smooth_occupancy(
    mask: Volume, ijk_to_ras: np.ndarray, shape: tuple[int, ...], spacing_mm: float
) -> np.ndarray:
    sigmas = _SMOOTHING_VOXELS * np.maximum(1.0, spacing_mm / mask.spacing_mm[::-1])
    pad = int(np.ceil(3 * sigmas.max()))
    smooth = ndimage.gaussian_filter(np.pad(mask.voxels, pad).astype(np.float32), sigmas)
    to_mask = translation([pad] * 3) @ mask.ras_to_ijk @ ijk_to_ras
    return ndimage.affine_transform(smooth, to_mask[2::-1, 2::-1], to_mask[2::-1, 3], shape, order=1)


def _compute_distance_to_zero(level_set: np.ndarray) -> np.ndarray:
    """Return the signed distance in voxels to the zero of `level_set`, through the nearest boundary voxel."""
    values, strides = level_set.ravel(), np.array([[level_set[0].size], [level_set.shape[2]], [1]])
    inside = values < 0
    crossings = [np.flatnonzero(inside[stride:] != inside[:-stride]) for (stride,) in strides]
    boundary_indices = np.unique(np.concatenate([*crossings, *map(np.add, crossings, strides)]))
    gradient = (
        values.take(boundary_indices + strides, mode="clip") - values.take(boundary_indices - strides, mode="clip")
    ) / 2
    to_surface = np.clip(-values[boundary_indices] * gradient / ((gradient**2).sum(axis=0) + 1e-12), -1, 1)
    on_surface = (np.unravel_index(boundary_indices, level_set.shape) + to_surface).astype(np.float32)

    labels = np.full(level_set.shape, -1)
    labels.flat[boundary_indices] = np.arange(len(boundary_indices))
    k, j, i = ndimage.distance_transform_edt(labels < 0, return_distances=False, return_indices=True)
    nearest = labels.take((k * level_set.shape[1] + j) * level_set.shape[2] + i)
    axes: tuple[np.ndarray, ...] = np.indices(level_set.shape, np.float32, sparse=True)
    squares = [(along.take(nearest) - axis) ** 2 for along, axis in zip(on_surface, axes, strict=True)]
    return np.copysign(np.sqrt(sum(squares)), level_set)
