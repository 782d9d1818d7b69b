"""Match a lesion by translation alone.

A regularized field loses a small lesion that moves independently of its surroundings, such as a nodule that slides
along the chest wall or the insert of a motion phantom.
"""

import numpy as np
from scipy import fft

from ...data import TumorModel
from ..grids import build_box_grid, compute_voxel_centers, smoothstep
from .field import DisplacementField
from .preprocessing import ImageLevel, ImagePyramid

MATCH_SPACING_MM = 2.0
_SEARCH_RADIUS_MM = 42.0
_MAX_TUMOR_RADIUS_MM = 30.0  # a larger tumor spans enough nodes for the field to follow it
_RIM_MM = 4.0
_BLEND_MM = 12.0
_ITERATION_COUNT = 6
_MIN_DISAGREEMENT_MM = 1.0  # where the two agree, the field is more accurate
_MIN_EIGENVALUE_RATIO = 0.15  # of the structure tensor; an edge or a tube matches anywhere along itself
_MAX_RESIDUAL_RATIO = 0.8  # relative to the field's mean squared residual
_MAX_UNEXPLAINED_VARIANCE = 0.5  # the best of many matches to noise is far above it


def match_rigid_translation(
    fixed: ImagePyramid, moving: ImagePyramid, model: TumorModel, center_ras: np.ndarray, field: DisplacementField
) -> np.ndarray | None:
    """Return the (3,) translation in mm of the tumor and its rim, or None unless it fits better than `field`.

    In `fixed`, the centroid of `model` is at `center_ras`.
    """
    if model.radius_mm > _MAX_TUMOR_RADIUS_MM:
        return None
    half_width_mm = model.radius_mm + _RIM_MM + MATCH_SPACING_MM
    grid_ras = compute_voxel_centers(
        build_box_grid(center_ras - half_width_mm, center_ras + half_width_mm, MATCH_SPACING_MM)
    )
    template_mask = model.signed_distance(grid_ras, center_ras) < _RIM_MM
    points_ras = grid_ras[template_mask]
    template = _sample_pyramid(fixed, points_ras)
    gradients = (
        np.transpose(
            [_sample_pyramid(fixed, points_ras + h) - _sample_pyramid(fixed, points_ras - h) for h in np.eye(3)]
        )
        / 2
    )
    eigenvalues = np.linalg.eigvalsh(gradients.T @ gradients)
    if eigenvalues[0] <= _MIN_EIGENVALUE_RATIO * eigenvalues[-1]:
        return None

    translation_mm = _search_translation(template, template_mask, grid_ras[0, 0, 0], moving)
    for _ in range(_ITERATION_COUNT):
        residual = template - _sample_pyramid(moving, points_ras + translation_mm)
        translation_mm += np.linalg.lstsq(gradients, residual)[0].clip(-1, 1)
    field_displacements_mm = field.sample(points_ras)
    if np.linalg.norm(field_displacements_mm - translation_mm, axis=1).mean() < _MIN_DISAGREEMENT_MM:
        return None
    rigid_error = np.mean((template - _sample_pyramid(moving, points_ras + translation_mm)) ** 2)
    field_error = np.mean((template - _sample_pyramid(moving, points_ras + field_displacements_mm)) ** 2)
    max_error = min(_MAX_RESIDUAL_RATIO * field_error, _MAX_UNEXPLAINED_VARIANCE * template.var())
    return translation_mm if rigid_error < max_error else None


def blend_translation(
    field: DisplacementField, center_ras: np.ndarray, radius_mm: float, translation_mm: np.ndarray
) -> DisplacementField:
    """Return `field` with `translation_mm` inside a sphere, and a transition wide enough not to fold the tissue."""
    distances_mm = np.linalg.norm(compute_voxel_centers(field.grid) - center_ras, axis=-1) - radius_mm - _RIM_MM
    differences_mm = translation_mm[:, None, None, None] - field.vectors_mm
    ramp_mm = _BLEND_MM + 2 * np.linalg.norm(differences_mm[:, distances_mm < _BLEND_MM], axis=0).max(initial=0)
    vectors_mm = field.vectors_mm + smoothstep(1 - distances_mm / ramp_mm) * differences_mm
    return DisplacementField(vectors_mm.astype(np.float32), field.ijk_to_ras)


def _search_translation(
    template: np.ndarray, template_mask: np.ndarray, origin_ras: np.ndarray, moving: ImagePyramid
) -> np.ndarray:
    """Return the grid translation with the smallest sum of squared differences."""
    radius = round(_SEARCH_RADIUS_MM / MATCH_SPACING_MM)
    search_shape = [length + 2 * radius for length in template_mask.shape]
    ijk = np.moveaxis(np.indices(search_shape)[::-1], 0, -1) - radius
    search_image = _sample_pyramid(moving, origin_ras + MATCH_SPACING_MM * ijk).astype(float)
    template_image = np.zeros(template_mask.shape)
    template_image[template_mask] = template
    spectrum = fft.rfftn(search_image**2) * fft.rfftn(template_mask, search_image.shape).conj()
    spectrum -= 2 * fft.rfftn(search_image) * fft.rfftn(template_image, search_image.shape).conj()
    costs = fft.irfftn(spectrum, search_image.shape)[(slice(2 * radius + 1),) * 3]
    return MATCH_SPACING_MM * (np.array(np.unravel_index(costs.argmin(), costs.shape))[::-1] - radius)


def _sample_pyramid(pyramid: ImagePyramid, points_ras: np.ndarray) -> np.ndarray:
    return pyramid.sample(ImageLevel(MATCH_SPACING_MM, False), np.moveaxis(points_ras, -1, 0))[0]
