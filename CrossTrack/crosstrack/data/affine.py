"""4 x 4 matrices that act on column vectors, as Slicer's do."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Its own inverse."""


def validate_affine(matrix: ArrayLike, description: str) -> np.ndarray:
    """Return a read-only copy of `matrix`, or raise `InputError` if it is not a finite, invertible affine."""
    affine = np.array(matrix, dtype=float)
    if affine.shape != (4, 4) or not np.isfinite(affine).all() or np.abs(affine[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise InputError(f"{description} must be a finite 4 x 4 matrix whose last row is 0 0 0 1.")
    if abs(np.linalg.det(affine[:3, :3])) <= 1e-6 * np.linalg.norm(affine[:3, :3], axis=0).prod():
        raise InputError(f"{description} is degenerate: an axis has no length, or two are parallel.")
    affine.flags.writeable = False
    return affine


def transform_points(affine: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Apply `affine` to points of shape (..., 3).

    Examples
    --------
    >>> transform_points(translation([1, 2, 3]), [10, 0, 0]).tolist()
    [11.0, 2.0, 3.0]
    """
    return np.asarray(points, dtype=float) @ affine[:3, :3].T + affine[:3, 3]


def translation(shift: ArrayLike) -> np.ndarray:
    """Return the affine that adds `shift`."""
    affine = np.eye(4)
    affine[:3, 3] = shift
    return affine


def validate_point(point: ArrayLike, description: str) -> np.ndarray:
    """Return `point` as a (3,) float array. Raise `InputError`, starting with `description`, if it is not one."""
    coordinates = np.array(point, dtype=float)
    if coordinates.shape != (3,) or not np.isfinite(coordinates).all():
        raise InputError(f"{description} must be three numbers (R, A, S), not {coordinates.tolist()}.")
    return coordinates
