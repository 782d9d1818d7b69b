"""Refine a displacement field by Gauss-Newton iterations with an isotropic total variation penalty [1]_.

A voxel is weighted by how much local structure both images share relative to their noise. In a homogeneous organ, such
as a liver without contrast agent, the penalty therefore interpolates the motion of edges and vessels. Total variation
permits the discontinuity of sliding motion.

References
----------
.. [1] V. Vishnevskiy, T. Gass, G. Szekely, C. Tanner and O. Goksel, "Isotropic total variation regularization of
   displacements in parametric image registration", IEEE Transactions on Medical Imaging 36(2), 2017.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from .discrete_search import BLOCK_SIZE
from .filters import apply_high_pass, apply_separable, build_interpolation_matrix, smooth_image

HIGH_PASS_SIGMA_VOXELS = 2.0
_MODEL_ERROR_VOXELS = 0.75  # limits the weight of a strong edge, which the field cannot follow exactly
_STRAIN_SCALE = 0.01  # below this strain the penalty is quadratic
_TREND_FRACTION = 0.5  # of the local mean strain that is not penalized
_MIN_NOISE_HU = 12.0  # CT noise is spatially correlated, so weaker structure is not trusted
_DAMPING = 1e-4
_SOLVER_ITERATION_COUNT = 30
# For each axis, the indices of the first and the second node of every edge.
_EDGES = [
    (np.s_[..., :-1, :, :], np.s_[..., 1:, :, :]),
    (np.s_[..., :-1, :], np.s_[..., 1:, :]),
    (np.s_[..., :-1], np.s_[..., 1:]),
]


def refine_displacements(
    fixed: np.ndarray,
    fixed_weights: np.ndarray,
    warp_moving: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    node_displacements: np.ndarray,
    iteration_count: int,
    regularization_weight: float,
) -> np.ndarray:
    """Return the refined `node_displacements`.

    Parameters
    ----------
    fixed, fixed_weights : (k, j, i) ndarray
        Intensities, and weights that are 0 where there is no data. Each length is a multiple of `BLOCK_SIZE`.
    warp_moving : callable
        Returns the intensities and weights of the moving image for (3, k, j, i) displacements.
    node_displacements : (3, k / BLOCK_SIZE, j / BLOCK_SIZE, i / BLOCK_SIZE) ndarray
        At the block centers, in voxels along k, j and i.
    iteration_count : int
    regularization_weight : float
    """
    upsampling = [
        build_interpolation_matrix((np.arange(length) + 0.5) / BLOCK_SIZE - 0.5, length // BLOCK_SIZE)
        for length in fixed.shape
    ]
    pooling = [matrix.T for matrix in upsampling]
    for _ in range(iteration_count):
        warped, moving_weights = warp_moving(apply_separable(upsampling, node_displacements))
        residual, gradient, weights = _linearize_residuals(fixed, warped, fixed_weights * moving_weights)
        weighted_gradient = weights * gradient
        hessian = np.array([apply_separable(pooling, component * gradient) for component in weighted_gradient])
        right_hand_side = apply_separable(pooling, weighted_gradient * residual)
        node_displacements = node_displacements + _solve_update(
            hessian, right_hand_side, node_displacements, regularization_weight
        )
    return node_displacements


def _linearize_residuals(fixed: np.ndarray, warped: np.ndarray, valid_weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the residual, the (3, k, j, i) gradient and the inverse variance of each high-pass filtered voxel."""
    fixed, warped = apply_high_pass(np.array([fixed, warped]), valid_weights, HIGH_PASS_SIGMA_VOXELS)
    residual = fixed - warped
    gradient, residual_gradient = np.array(np.gradient((fixed + warped) / 2)), np.array(np.gradient(residual / 2))
    gradient_energy = _compute_dot_product(gradient, gradient)
    residual_energy = smooth_image(_compute_dot_product(residual_gradient, residual_gradient), 1.4)
    shared_fraction = np.clip(1 - residual_energy / (smooth_image(gradient_energy, 1.4) + 1e-3), 0, 1)
    residual_sample = residual[::2, ::2, ::2][valid_weights[::2, ::2, ::2] > 0.5]
    noise_sd = _MIN_NOISE_HU + (1.5 * float(np.median(np.abs(residual_sample))) if residual_sample.size else 0)
    variance = noise_sd**2 + 2 * smooth_image(residual**2, 0.8) + _MODEL_ERROR_VOXELS**2 * gradient_energy
    return residual, gradient, valid_weights * shared_fraction**2 / variance


def _solve_update(
    hessian: np.ndarray, right_hand_side: np.ndarray, displacements: np.ndarray, regularization_weight: float
) -> np.ndarray:
    """Add the iteratively reweighted penalty to the normal equations, and solve them by conjugate gradients."""
    diagonal, edge_weights = np.einsum("cc...->c...", hessian) + _DAMPING, []
    for first, second in _EDGES:
        differences = displacements[second] - displacements[first]
        differences -= _TREND_FRACTION * smooth_image(differences, 2.0)
        weights = regularization_weight / np.sqrt(
            _STRAIN_SCALE**2 + _compute_dot_product(differences, differences) / BLOCK_SIZE**2
        )
        edge_weights.append(weights)
        for nodes, sign in ((first, 1), (second, -1)):
            diagonal[nodes] += weights
            right_hand_side[nodes] += sign * weights * differences

    def apply_normal_matrix(flat_update: np.ndarray) -> np.ndarray:
        update = flat_update.reshape(displacements.shape)
        product = _compute_dot_product(hessian, update) + _DAMPING * update
        for (first, second), weights in zip(_EDGES, edge_weights, strict=True):
            weighted_differences = weights * (update[second] - update[first])
            product[first] -= weighted_differences
            product[second] += weighted_differences
        return product.ravel()

    shape = (displacements.size,) * 2
    matrix = LinearOperator(shape, apply_normal_matrix, dtype=np.float32)
    preconditioner = LinearOperator(shape, lambda vector: vector / diagonal.ravel(), dtype=np.float32)
    update, _ = cg(matrix, right_hand_side.ravel(), maxiter=_SOLVER_ITERATION_COUNT, M=preconditioner)
    return update.reshape(displacements.shape)


def _compute_dot_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("c...,c...->...", first, second)
