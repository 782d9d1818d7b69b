"""Sampling grids, interpolation and vector functions for the simulator."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..data import Volume
from ..data.affine import transform_points, translation

FWHM_PER_SIGMA = 2.355


def normalize_vectors(vectors: ArrayLike) -> np.ndarray:
    """Scale (..., 3) vectors to unit length."""
    vectors = np.asarray(vectors, dtype=float)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def smoothstep(x: np.ndarray) -> np.ndarray:
    """Evaluate the cubic Hermite step: 0 for x <= 0, 1 for x >= 1, with a continuous first derivative."""
    x = np.clip(x, 0, 1)
    return x * x * (3 - 2 * x)


def build_skew_matrix(vector: ArrayLike) -> np.ndarray:
    """Return the (3, 3) matrix ``M`` for which ``M @ x == cross(vector, x)``."""
    return np.cross(np.eye(3), np.asarray(vector, dtype=float))


def build_rotation_matrix(rotation_vector_deg: ArrayLike) -> np.ndarray:
    """Return the (3, 3) matrix of a right-handed rotation vector whose length is in degrees.

    Examples
    --------
    >>> (build_rotation_matrix([0, 0, 90]) @ [1, 0, 0]).round().astype(int).tolist()
    [0, 1, 0]
    """
    return Rotation.from_rotvec(np.array(rotation_vector_deg, float), degrees=True).as_matrix()


def build_box_grid(min_ras: np.ndarray, max_ras: np.ndarray, spacing_mm: float) -> Volume:
    """Return a zero-filled isotropic volume along R, A and S, centered in the box from `min_ras` to `max_ras`."""
    size = np.maximum(np.floor((max_ras - min_ras) / spacing_mm).astype(int), 2)
    origin_ras = (min_ras + max_ras - (size - 1) * spacing_mm) / 2
    return Volume(np.zeros(size[::-1], np.float32), translation(origin_ras) @ np.diag([spacing_mm] * 3 + [1.0]))


def crop_volume(volume: Volume, center_ras: np.ndarray, half_width_mm: float) -> Volume:
    """Return the voxels within `half_width_mm` of `center_ras` along each voxel axis, without resampling."""
    center_ijk = transform_points(volume.ras_to_ijk, center_ras)
    half_width_ijk = half_width_mm / volume.spacing_mm
    start_ijk = np.maximum(np.floor(center_ijk - half_width_ijk), 0).astype(int)
    stop_ijk = np.ceil(center_ijk + half_width_ijk).astype(int) + 1
    window = tuple(map(slice, start_ijk[::-1], stop_ijk[::-1]))
    return Volume(volume.voxels[window], volume.ijk_to_ras @ translation(start_ijk))


def compute_voxel_centers(volume: Volume) -> np.ndarray:
    """Return the (k, j, i, 3) voxel centers in RAS mm."""
    ijk = np.moveaxis(np.indices(volume.voxels.shape)[::-1], 0, -1)
    return transform_points(volume.ijk_to_ras, ijk)


def resample_mask(mask: Volume, grid: Volume) -> Volume:
    """Return `mask` on the voxels of `grid`, by nearest-neighbor interpolation; False outside `mask`."""
    transposed = ndimage.affine_transform(
        mask.voxels.T,
        mask.ras_to_ijk @ grid.ijk_to_ras,
        output_shape=grid.voxels.shape[::-1],
        order=0,
        mode="grid-constant",
    )
    return Volume(np.ascontiguousarray(transposed.T), grid.ijk_to_ras)


def compute_foreground_points(mask: Volume) -> np.ndarray:
    """Return the (n, 3) centers of the non-zero voxels in RAS mm."""
    return transform_points(mask.ijk_to_ras, np.argwhere(mask.voxels)[:, ::-1])


def interpolate_flattened(
    values: np.ndarray, corner_indices: np.ndarray, strides: tuple[int, ...], fractions: np.ndarray
) -> np.ndarray:
    """Interpolate multilinearly in a flattened grid.

    This is the inner loop of every frame. In single precision it is several times faster than
    `scipy.ndimage.map_coordinates`.

    Parameters
    ----------
    values : (n,) ndarray
    corner_indices : (...) ndarray of int
        Index in `values` of the lowest corner of each point's cell.
    strides : tuple of int
        Index increment along each axis.
    fractions : (len(strides), ...) ndarray
        Position of each point within its cell, from 0 to 1.
    """
    if not strides:
        return values.take(corner_indices)
    lower = interpolate_flattened(values, corner_indices, strides[1:], fractions[1:])
    result = interpolate_flattened(values[strides[0] :], corner_indices, strides[1:], fractions[1:])
    result -= lower
    result *= fractions[0]
    result += lower
    return result


def interpolate_channels(channels: np.ndarray, kji: np.ndarray) -> list[np.ndarray]:
    """Sample (channels, k, j, i) trilinearly at voxel coordinates (3, ...), which are clamped to the grid."""
    shape = channels.shape[1:]
    max_kji = np.array(shape, np.float32).reshape(3, *[1] * (kji.ndim - 1)) - np.float32(1.001)
    fractions = np.minimum(np.maximum(kji, 0, dtype=np.float32), max_kji)
    corners = np.floor(fractions)
    fractions -= corners
    k, j, i = corners.astype(np.intp)
    corner_indices = (k * shape[1] + j) * shape[2] + i
    strides = (shape[1] * shape[2], shape[2], 1)
    return [interpolate_flattened(channel.ravel(), corner_indices, strides, fractions) for channel in channels]


def sample_channels(channels: np.ndarray, grid: Volume, points_ras: np.ndarray) -> np.ndarray:
    """Sample (channels, k, j, i), defined on `grid`, at points (..., 3) in RAS mm; return (..., channels)."""
    kji = grid.ras_to_ijk[2::-1, :3] @ points_ras.reshape(-1, 3).T + grid.ras_to_ijk[2::-1, 3:]
    return np.stack(interpolate_channels(channels, kji), axis=-1).reshape(*points_ras.shape[:-1], len(channels))
