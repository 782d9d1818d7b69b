"""Synthetic tumors, each a union of spheres and tapered capsules."""

import numpy as np
from numpy.typing import ArrayLike

from ..data import TumorModel, Volume
from ..data.affine import translation
from .grids import build_box_grid, build_rotation_matrix, compute_voxel_centers

# Each capsule is (R, A, S, radius) at its two ends, in units of the longest side of the tumor's bounding box.
_CAPSULES: dict[str, list[tuple[tuple[float, ...], ...]]] = {
    "ball": [((0, 0, 0, 0.5),) * 2],
    "pear": [((0, 0, -0.14, 0.36), (0, 0, 0.33, 0.17))],
    "v": [((0, 0, -0.34, 0.16), (side * 0.34, 0, 0.34, 0.16)) for side in (-1, 1)],
    "two-bodies": [((-0.25, 0, 0, 0.25),) * 2, ((0.3, 0.06, 0.04, 0.2),) * 2],
    "parts": [
        (sphere,) * 2
        for sphere in ((-0.34, 0, 0, 0.16), (0.36, 0.08, 0.04, 0.14), (0, 0.3, -0.06, 0.14), (0.04, -0.2, 0.24, 0.13))
    ],
}
_VOXELS_PER_DIAMETER = 48


def build_synthetic_tumor(
    center_ras: ArrayLike, shape: str = "ball", diameter_mm: float = 20.0, orientation_deg: ArrayLike = (0, 0, 0)
) -> TumorModel:
    """Voxelize a synthetic tumor.

    Parameters
    ----------
    center_ras : (3,) array_like
        Centroid in mm.
    shape : str
        One of `settings.SHAPES`.
    diameter_mm : float
        Longest side of the unrotated bounding box.
    orientation_deg : (3,) array_like
        Rotation vector. At zero, the tip of "pear" and the arms of "v" point superiorly.
    """
    half_width_mm = np.full(3, 0.7 * diameter_mm)
    grid = build_box_grid(-half_width_mm, half_width_mm, diameter_mm / _VOXELS_PER_DIAMETER)
    points = compute_voxel_centers(grid) @ build_rotation_matrix(orientation_deg) / diameter_mm
    mask = np.any([compute_capsule_distance(points, *np.array(ends)) < 0 for ends in _CAPSULES[shape]], axis=0)
    return move_model_to(TumorModel(Volume(mask, grid.ijk_to_ras), shape), center_ras)


def move_model_to(model: TumorModel, center_ras: ArrayLike) -> TumorModel:
    """Return `model` translated so that its centroid is at `center_ras` (mm)."""
    return model.transform(translation(center_ras - model.centroid_ras))


def compute_capsule_distance(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the approximate signed distance of (..., 3) points to a capsule whose ends are (x, y, z, radius)."""
    axis, offsets = end[:3] - start[:3], points - start[:3]
    axial_fractions = np.clip(offsets @ axis / (axis @ axis or 1.0), 0, 1)
    offsets -= axial_fractions[..., None] * axis
    radii = start[3] + axial_fractions * (end[3] - start[3])
    return np.sqrt(np.einsum("...i,...i", offsets, offsets)) - radii
