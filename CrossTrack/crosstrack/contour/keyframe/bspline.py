"""Quadratic B-spline displacement fields, fitted by banded least squares. Matrices use LAPACK's lower band storage."""

from dataclasses import astuple
from functools import lru_cache

import cv2
import numpy as np
from scipy.linalg import blas, lapack

from .parameters import RegularizerWeights

_OVERLAP_COUNT = 2
"""Number of neighbors on each side that a quadratic B-spline overlaps."""


class BSplineBasis:
    """Tensor-product basis over a patch. Coefficients are a flattened (knot rows, knot columns, 2) array of (x, y)."""

    def __init__(self, shape: tuple[int, int], knot_spacing_px: float) -> None:
        self._row_basis, self._row_inverse, row_products = _build_axis(shape[0], knot_spacing_px)
        self._column_basis, self._column_inverse, self._column_products = _build_axis(shape[1], knot_spacing_px)
        self.knot_shape = self._row_basis.shape[1], self._column_basis.shape[1]
        self.size = 2 * self.knot_shape[0] * self.knot_shape[1]
        self._row_products = row_products.T.copy()

    def compute_field(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the (rows, columns, 2) displacement field of `coefficients`."""
        components = np.ascontiguousarray(coefficients.reshape(*self.knot_shape, 2).transpose(2, 0, 1), np.float32)
        return cv2.merge(list(self._row_basis @ components @ self._column_basis.T))

    def fit_field(self, field: np.ndarray) -> np.ndarray:
        """Return the coefficients of the least-squares approximation to a (rows, columns, 2) `field`."""
        components = self._row_inverse @ np.array(cv2.split(field)) @ self._column_inverse.T
        return components.transpose(1, 2, 0).ravel().astype(float)

    def build_normal_equations(
        self, gradient_x: np.ndarray, gradient_y: np.ndarray, weight: np.ndarray, weighted_residual: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the banded matrix and right-hand side that minimize ``sum(weight (residual - gradient . field)^2)``.

        All arguments have the patch's shape. The basis is separable, so each sum is two small matrix products.
        """
        structure_tensor = np.stack([gradient_x * gradient_x, gradient_x * gradient_y, gradient_y * gradient_y])
        moments = self._row_products @ (weight * structure_tensor) @ self._column_products
        rhs = self._row_basis.T @ (weighted_residual * np.stack([gradient_x, gradient_y])) @ self._column_basis
        matrix = np.append(moments.astype(float), 0)[_get_moment_indices(self.knot_shape)]
        return matrix, rhs.transpose(1, 2, 0).ravel()


def solve_banded(matrix: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Solve a positive definite system. Returns zeros if rounding makes the Cholesky factorization fail."""
    _, solution, status = lapack.dpbsv(matrix, rhs, lower=1)
    return np.zeros_like(rhs) if status else solution


def multiply_banded(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return the product of a symmetric banded `matrix` and `vector`."""
    return blas.dsbmv(len(matrix) - 1, 1.0, matrix, vector, lower=1)


@lru_cache(maxsize=64)
def build_regularizer(knot_shape: tuple[int, int], weights: RegularizerWeights) -> np.ndarray:
    """Return the banded matrix of a quadratic penalty on the coefficients.

    The bending term is zero for affine fields, shearing for conformal fields, and stretching for translations.
    """
    bending, stretching, shearing, translation = astuple(weights)
    rows, columns = _get_band_indices(knot_shape)
    rows = np.minimum(rows, rows.shape[1] - 1)
    row_knots, column_knots = (np.divmod(index // 2, knot_shape[1]) for index in (rows, columns))

    def compute_products(count: int, first: np.ndarray, second: np.ndarray) -> dict[str, np.ndarray]:
        """Return the entries (`first`, `second`) of the products of the 1D operators on `count` knots."""
        slope, curvature = (np.diff(np.eye(count), order, axis=0) for order in (1, 2))
        mean = np.abs(slope) / 2
        products = {
            "identity": np.eye(count),
            "slope": slope.T @ slope,
            "curvature": curvature.T @ curvature,
            "mean": mean.T @ mean,
            "mixed": mean.T @ slope,
            "mixed_transposed": slope.T @ mean,
        }
        return {name: product[first, second] for name, product in products.items()}

    # Each penalty is a Kronecker product of an operator along y and one along x.
    y, x = map(compute_products, knot_shape, row_knots, column_knots)
    same_component = (
        bending * (y["curvature"] * x["identity"] + 2 * y["slope"] * x["slope"] + y["identity"] * x["curvature"])
        + stretching * (y["slope"] * x["identity"] + y["identity"] * x["slope"])
        + shearing * (y["slope"] * x["mean"] + y["mean"] * x["slope"])
        + translation * y["identity"] * x["identity"]
    )
    cross_component = shearing * (y["mixed"] * x["mixed_transposed"] - y["mixed_transposed"] * x["mixed"])
    component_difference = rows % 2 - columns % 2
    return np.asfortranarray(np.where(component_difference, component_difference * cross_component, same_component))


@lru_cache(maxsize=256)
def _build_axis(size: int, knot_spacing_px: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (size, knots) basis along one axis, its pseudoinverse and its `_multiply_neighbors`."""
    span_count = max(round(size / knot_spacing_px), 2)
    distance = np.abs(np.linspace(0, span_count, size)[:, None] - (np.arange(span_count + 2) - 0.5))
    basis = np.where(distance < 0.5, 0.75 - distance**2, 0.5 * np.maximum(1.5 - distance, 0) ** 2).astype(np.float32)
    return basis, np.linalg.pinv(basis), _multiply_neighbors(basis)


def _multiply_neighbors(basis: np.ndarray) -> np.ndarray:
    """Return the product of each basis function with itself and with the following ones that it overlaps."""
    products = [basis * np.roll(basis, -offset, axis=1) for offset in range(_OVERLAP_COUNT + 1)]
    return np.stack(products, axis=2).reshape(len(basis), -1)


def _get_band_indices(knot_shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the dense row and column index of each entry of the band."""
    diagonals, columns = np.indices((2 * _OVERLAP_COUNT * (knot_shape[1] + 1) + 2, 2 * knot_shape[0] * knot_shape[1]))
    return columns + diagonals, columns


@lru_cache(maxsize=32)
def _get_moment_indices(knot_shape: tuple[int, int]) -> np.ndarray:
    """Return the index of each entry of the band in the flattened moments; -1 for structural zeros."""
    rows, columns = _get_band_indices(knot_shape)
    row_knots, column_knots = (np.stack(np.divmod(index // 2, knot_shape[1])) for index in (rows, columns))
    separation = np.abs(row_knots - column_knots)
    pairs = np.minimum(row_knots, column_knots) * (_OVERLAP_COUNT + 1) + separation
    height, width = np.multiply(knot_shape, _OVERLAP_COUNT + 1)
    indices = ((rows % 2 + columns % 2) * height + pairs[0]) * width + pairs[1]
    return np.where((separation.max(axis=0) <= _OVERLAP_COUNT) & (row_knots[0] < knot_shape[0]), indices, -1)
