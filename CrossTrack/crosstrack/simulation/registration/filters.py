"""Separable linear filters as matrix products, which are several times faster than `scipy.ndimage` at these sizes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np


def apply_separable(matrices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Apply one (output length, input length) matrix along each of the last three axes of `values`."""
    values = matrices[1] @ (values @ matrices[2].T)
    leading_shape, slice_shape = values.shape[:-3], values.shape[-2:]
    flattened = values.reshape(*values.shape[:-2], -1)
    return (matrices[0] @ flattened).reshape(*leading_shape, -1, *slice_shape)


def smooth_image(image: np.ndarray, sigma_voxels: float) -> np.ndarray:
    """Return the Gaussian-weighted local mean of a (..., k, j, i) float32 array."""
    return apply_separable([build_gaussian_matrix(length, sigma_voxels) for length in image.shape[-3:]], image)


@lru_cache(maxsize=64)
def build_gaussian_matrix(length: int, sigma_voxels: float, stride: int = 1) -> np.ndarray:
    """Return the matrix that smooths `length` samples and keeps every `stride`-th one. Its rows sum to 1."""
    distances = (np.arange(0, length, stride)[:, None] - np.arange(length)) / sigma_voxels
    weights = np.exp(-0.5 * np.minimum(distances**2, 50)) * (np.abs(distances) < 4)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def build_interpolation_matrix(positions: np.ndarray, length: int) -> np.ndarray:
    """Return the matrix that interpolates `length` samples linearly at (n,) `positions`, clamped to the samples."""
    distances = np.abs(np.clip(positions, 0, length - 1)[:, None] - np.arange(length))
    return np.maximum(1 - distances, 0).astype(np.float32)


def apply_high_pass(images: np.ndarray, weights: np.ndarray, sigma_voxels: float) -> np.ndarray:
    """Subtract the weighted local mean from (..., k, j, i) `images`, and scale them by the (k, j, i) `weights`."""
    local_means = smooth_image(images * weights, sigma_voxels) / (smooth_image(weights, sigma_voxels) + 1e-4)
    return (images - local_means) * weights
