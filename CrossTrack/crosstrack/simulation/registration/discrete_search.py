"""Search a discrete set of displacements for each block of an image, with a total variation penalty.

The similarity is the Hamming distance of quantized self-similarity context descriptors [1]_, which do not depend on
local density or contrast. Costs are aggregated by min-sum message passing along scanlines [2]_, one axis at a time.

References
----------
.. [1] M. P. Heinrich, M. Jenkinson, B. W. Papiez, M. Brady and J. A. Schnabel, "Towards realtime multimodal fusion for
   image-guided interventions using self-similarities", MICCAI 2013.
.. [2] H. Hirschmüller, "Stereo processing by semiglobal matching and mutual information", IEEE Transactions on Pattern
   Analysis and Machine Intelligence 30(2), 2008.
"""

from itertools import combinations, pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from .filters import smooth_image

BLOCK_SIZE = 3
"""Voxels per node of a displacement field, along each axis."""

_NOISE_HU = 20.0
_PATCH_SIGMA_VOXELS = 0.7
_BITS_PER_CHANNEL = 5
_NEIGHBORS = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
_NEIGHBOR_PAIRS = [(first, second) for first, second in combinations(_NEIGHBORS, 2) if first @ second == 0]
# Costs are mean Hamming distances in bits, and penalties are per voxel of displacement.
_SMOOTHNESS_PENALTY = 0.2
_MAGNITUDE_PENALTY = 0.01
_AGGREGATION_GAIN = 0.5


def search_displacements(
    fixed: np.ndarray, fixed_weights: np.ndarray, moving: np.ndarray, moving_weights: np.ndarray
) -> np.ndarray:
    """Return the displacement of each block of `fixed` at which it matches `moving`.

    Parameters
    ----------
    fixed, fixed_weights : (k, j, i) ndarray
        Intensities, and weights that are 0 where there is no data. Each length is a multiple of `BLOCK_SIZE`.
    moving, moving_weights : ndarray
        The same on a grid that extends beyond `fixed` by the search radius on every side.

    Returns
    -------
    (3, k / BLOCK_SIZE, j / BLOCK_SIZE, i / BLOCK_SIZE) ndarray
        In voxels along k, j and i.
    """
    costs = _compute_cost_volume(_compute_descriptors(fixed), _compute_descriptors(moving))
    _mask_cost_volume(costs, fixed_weights, moving_weights)
    for node_axis in (5, 4, 3):
        costs = _aggregate_scanlines(costs, node_axis)
    displacements = np.indices(costs.shape[:3], np.float32).reshape(3, -1) - len(costs) // 2
    costs = costs.reshape(-1, *costs.shape[3:])
    costs += _MAGNITUDE_PENALTY * np.abs(displacements).sum(axis=0)[:, None, None, None]
    best_displacements = displacements[:, costs.argmin(axis=0)]
    return smooth_image(ndimage.median_filter(best_displacements, (1, 3, 3, 3), mode="nearest"), 0.6)


def _compute_descriptors(image: np.ndarray) -> np.ndarray:
    """Return 12 channels per voxel in one uint64, in unary code so that Hamming distance equals L1 distance."""
    shifted = sliding_window_view(np.pad(image, 1, mode="edge"), image.shape)
    differences = np.array([shifted[*(first + 1)] - shifted[*(second + 1)] for first, second in _NEIGHBOR_PAIRS])
    patch_distances = smooth_image(differences**2, _PATCH_SIGMA_VOXELS)
    patch_distances -= patch_distances.min(axis=0)
    similarities = np.exp(-patch_distances / (patch_distances.mean(axis=0) + _NOISE_HU**2))
    descriptors = np.zeros(image.shape, np.uint64)
    for bit_counts in np.rint(similarities * _BITS_PER_CHANNEL).astype(np.uint8):
        descriptors <<= _BITS_PER_CHANNEL
        descriptors |= (1 << bit_counts) - 1
    return descriptors


def _compute_cost_volume(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Return the mean Hamming distance of each block, with three displacement axes followed by three node axes."""
    shifted = np.moveaxis(sliding_window_view(moving, fixed.shape[1:], axis=(1, 2)), 0, 2)
    label_count, (k_count, j_count, i_count) = len(shifted), np.floor_divide(fixed.shape, BLOCK_SIZE)
    costs = np.empty((label_count,) * 3 + (k_count, j_count, i_count), np.float32)
    pooling_matrix = np.repeat(np.eye(i_count, dtype=np.float32), BLOCK_SIZE, axis=0) / BLOCK_SIZE**3
    for j_label, i_label in np.ndindex(label_count, label_count):
        # After this copy, each shift along k is one contiguous array, which NumPy processes much faster.
        flattened = shifted[j_label, i_label].ravel()
        distances = np.bitwise_count(sliding_window_view(flattened, fixed.size)[:: fixed[0].size] ^ fixed.ravel())
        sums = distances.reshape(label_count * k_count, BLOCK_SIZE, -1).sum(axis=1, dtype=np.uint8)
        sums = (sums.reshape(-1, len(pooling_matrix)).astype(np.float32) @ pooling_matrix).reshape(
            -1, BLOCK_SIZE, i_count
        )
        costs[:, j_label, i_label] = np.einsum("abc->ac", sums).reshape(costs.shape[2:])
    return costs


def _mask_cost_volume(costs: np.ndarray, fixed_weights: np.ndarray, moving_weights: np.ndarray) -> None:
    """Give displacements without data a neutral cost of 0, in place.

    The neutral cost is one SD below the block's mean: a true match wins, but tissue can leave a truncated scan.
    """
    centers = slice(BLOCK_SIZE // 2, None, BLOCK_SIZE)
    block_centers = (..., centers, centers, centers)
    block_weights = ndimage.uniform_filter(moving_weights, BLOCK_SIZE) ** 2
    weights = np.ascontiguousarray(sliding_window_view(block_weights, fixed_weights.shape)[block_centers])
    total_weights = weights.sum(axis=(0, 1, 2)) + 1e-3
    costs -= np.einsum("abc...,abc...->...", costs, weights) / total_weights
    costs *= weights
    costs += np.sqrt(np.einsum("abc...,abc...->...", costs, costs) / total_weights) * weights
    costs *= ndimage.uniform_filter(fixed_weights, BLOCK_SIZE)[block_centers] ** 2


def _aggregate_scanlines(costs: np.ndarray, node_axis: int) -> np.ndarray:
    """Return the min-marginals of the chains along `node_axis`, scaled by `_AGGREGATION_GAIN`."""
    slabs = np.ascontiguousarray(np.moveaxis(costs, node_axis, 0))
    marginals = slabs.copy()
    for indices in (range(len(slabs)), reversed(range(len(slabs)))):
        message = np.zeros_like(slabs[0])
        for previous_index, index in pairwise(indices):
            message += slabs[previous_index]
            _apply_distance_transform(message)
            marginals[index] += message
    marginals *= _AGGREGATION_GAIN
    return np.moveaxis(marginals, 0, node_axis)


def _apply_distance_transform(message: np.ndarray) -> None:
    """Apply the min-convolution with the L1 penalty along the three displacement axes, in place."""
    for axis in range(3):
        layers = list(np.moveaxis(message, axis, 0))
        for previous_layer, layer in pairwise(layers + layers[-2::-1]):
            np.minimum(layer, previous_layer + _SMOOTHNESS_PENALTY, out=layer)
