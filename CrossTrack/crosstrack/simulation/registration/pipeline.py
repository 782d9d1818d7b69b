"""Register two CT phases around a set of target points, from coarse to fine and independently in both directions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...data import TumorModel, Volume
from ...data.affine import translation
from ..grids import crop_volume, smoothstep
from .discrete_search import BLOCK_SIZE, search_displacements
from .field import DisplacementField
from .filters import apply_high_pass, smooth_image
from .preprocessing import ImageLevel, ImagePyramid
from .refinement import HIGH_PASS_SIGMA_VOXELS, refine_displacements
from .rigid import MATCH_SPACING_MM, blend_translation, match_rigid_translation


class RegistrationLevel(NamedTuple):
    """One resolution: a discrete search, then a refinement, within `margin_mm` of the targets' bounding box."""

    image: ImageLevel
    margin_mm: float
    search_radius_voxels: int
    iteration_count: int
    regularization_weight: float = 0.05


_FIELD_MARGIN_MM = 100.0
# Once the vessels are aligned, the full edges locate the diaphragm, solid tumors and markers more precisely.
_LEVELS = (
    RegistrationLevel(ImageLevel(7), 65, 6, 0),
    RegistrationLevel(ImageLevel(7), _FIELD_MARGIN_MM, 0, 3),
    RegistrationLevel(ImageLevel(4), 55, 4, 6),
    RegistrationLevel(ImageLevel(4, attenuates_lung_edges=False), 55, 0, 4, regularization_weight=0.1),
    RegistrationLevel(ImageLevel(2), 30, 0, 4),
    RegistrationLevel(ImageLevel(2, attenuates_lung_edges=False), 38, 0, 4, regularization_weight=0.1),
)
_COMPARISON_LEVEL = _LEVELS[2]
_FIELD_SPACING_MM = 4.0
_BLEND_MM = 12.0
_SIMILARITY_SIGMA_MM = 10.0
_SIMILARITY_NOISE_HU = 10.0
_MIN_COVERAGE = 0.15


@dataclass(frozen=True, eq=False)
class PairRegistration:
    """The registration of one phase.

    Attributes
    ----------
    forward, backward : DisplacementField
        From the reference phase to this phase, and the independently estimated reverse.
    similarity : Volume
        Local structural similarity of the registered, high-pass filtered images, in the reference phase. It is near 1
        where they match or are both homogeneous, and near 0 where they differ or a phase has no data.
    correlation : float
        Their correlation coefficient over the surroundings of the targets. It is near 0 without any shared structure.
    matched_rigidly : bool
        A translation fitted the tumor better than the field did, and replaces it there.
    """

    forward: DisplacementField
    backward: DisplacementField
    similarity: Volume
    correlation: float
    matched_rigidly: bool = False

    @classmethod
    def from_reference(cls, reference: ImagePyramid, targets_ras: np.ndarray) -> Self:
        """Return the identity, on the grid that every forward field of this reference and these targets has."""
        field = _build_identity_field(reference, targets_ras)
        return cls(field, field, Volume(np.ones((1, 1, 1), np.float32), np.eye(4)), 1.0)

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the attributes as arrays whose keys start with `prefix`."""
        return {
            f"{prefix}forward_mm": self.forward.vectors_mm,
            f"{prefix}backward_mm": self.backward.vectors_mm,
            f"{prefix}similarity": self.similarity.voxels,
            f"{prefix}ijk_to_ras": np.array(
                [self.forward.ijk_to_ras, self.backward.ijk_to_ras, self.similarity.ijk_to_ras]
            ),
            f"{prefix}correlation": np.array(self.correlation),
            f"{prefix}matched_rigidly": np.array(self.matched_rigidly),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> Self:
        """Restore the output of `to_arrays`."""
        forward_to_ras, backward_to_ras, similarity_to_ras = arrays[f"{prefix}ijk_to_ras"]
        return cls(
            DisplacementField(arrays[f"{prefix}forward_mm"], forward_to_ras),
            DisplacementField(arrays[f"{prefix}backward_mm"], backward_to_ras),
            Volume(arrays[f"{prefix}similarity"], similarity_to_ras),
            float(arrays[f"{prefix}correlation"]),
            bool(arrays[f"{prefix}matched_rigidly"]),
        )


def build_pyramid(ct: Volume, targets_ras: np.ndarray) -> ImagePyramid:
    """Preprocess the part of `ct` that a registration around the (n, 3) `targets_ras` uses."""
    center_ras = (targets_ras.min(axis=0) + targets_ras.max(axis=0)) / 2
    half_width_mm = np.abs(targets_ras - center_ras).max() + _FIELD_MARGIN_MM
    return ImagePyramid(crop_volume(ct, center_ras, half_width_mm), {level.image for level in _LEVELS})


def register_pair(
    reference: ImagePyramid, phase: ImagePyramid, targets_ras: np.ndarray, model: TumorModel | None = None
) -> PairRegistration:
    """Register two phases. They may have different grids.

    Parameters
    ----------
    reference, phase : ImagePyramid
        From `build_pyramid`.
    targets_ras : (n, 3) ndarray
        Points in the reference phase, in mm, around which the finest level is computed.
    model : TumorModel, optional
        A tumor in the reference phase, which is also matched rigidly.
    """
    forward = _estimate_field(reference, phase, targets_ras)
    backward = _estimate_field(phase, reference, forward.transform_points(targets_ras))
    matched_rigidly = False
    if model is not None:
        center_ras = model.centroid_ras
        forward_mm = match_rigid_translation(reference, phase, model, center_ras, forward)
        if forward_mm is not None:
            backward_mm = match_rigid_translation(phase, reference, model, center_ras + forward_mm, backward)
            if backward_mm is not None and np.linalg.norm(forward_mm + backward_mm) <= MATCH_SPACING_MM:
                forward = blend_translation(forward, center_ras, model.radius_mm, forward_mm)
                backward = blend_translation(backward, center_ras + forward_mm, model.radius_mm, backward_mm)
                matched_rigidly = True
    similarity, correlation = _compare_images(reference, phase, forward, targets_ras)
    return PairRegistration(forward, backward, similarity, correlation, matched_rigidly)


def _estimate_field(fixed: ImagePyramid, moving: ImagePyramid, targets_ras: np.ndarray) -> DisplacementField:
    field = _build_identity_field(fixed, targets_ras)
    field_ras = _compute_coordinates(field.grid)
    nearest_ras = np.clip(field_ras.T, targets_ras.min(axis=0), targets_ras.max(axis=0)).T
    target_distances_mm = np.abs(field_ras - nearest_ras).max(axis=0).astype(np.float32)
    for level in _LEVELS:
        grid = _build_grid(fixed, targets_ras, level.margin_mm, level.image.spacing_mm)
        update_mm = _register_level(fixed, moving, field, grid, level).resample(field.grid) - field.vectors_mm
        if level.image.spacing_mm < _LEVELS[0].image.spacing_mm:
            update_mm *= smoothstep((level.margin_mm - target_distances_mm) / _BLEND_MM)
        field = DisplacementField(field.vectors_mm + update_mm, field.ijk_to_ras)
    return field


def _register_level(
    fixed: ImagePyramid, moving: ImagePyramid, initial_field: DisplacementField, grid: Volume, level: RegistrationLevel
) -> DisplacementField:
    """Return a field with one node per block of `grid`. Reversing the first axis converts between RAS and (k, j, i)."""
    spacing_mm, grid_ras = level.image.spacing_mm, _compute_coordinates(grid)
    fixed_image = fixed.sample(level.image, grid_ras)
    node_to_ras = grid.ijk_to_ras @ translation([BLOCK_SIZE // 2] * 3) @ np.diag([BLOCK_SIZE] * 3 + [1])
    node_grid = Volume(grid.voxels[::BLOCK_SIZE, ::BLOCK_SIZE, ::BLOCK_SIZE], node_to_ras)
    displacements = initial_field.resample(node_grid)[::-1] / spacing_mm
    if radius := level.search_radius_voxels:
        search_grid = Volume(np.pad(grid.voxels, radius), grid.ijk_to_ras @ translation([-radius] * 3))
        search_ras = _compute_coordinates(search_grid) + initial_field.resample(search_grid)
        displacements += search_displacements(*fixed_image, *moving.sample(level.image, search_ras))

    def warp_moving(voxel_displacements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return moving.sample(level.image, grid_ras + spacing_mm * voxel_displacements[::-1])

    displacements = refine_displacements(
        *fixed_image, warp_moving, displacements, level.iteration_count, level.regularization_weight
    )
    return DisplacementField(spacing_mm * displacements[::-1], node_to_ras)


def _compare_images(
    fixed: ImagePyramid, moving: ImagePyramid, field: DisplacementField, targets_ras: np.ndarray
) -> tuple[Volume, float]:
    """Return `PairRegistration.similarity` and `PairRegistration.correlation`."""
    grid = _build_grid(fixed, targets_ras, _COMPARISON_LEVEL.margin_mm, _COMPARISON_LEVEL.image.spacing_mm)
    spacing_mm, grid_ras = _COMPARISON_LEVEL.image.spacing_mm, _compute_coordinates(grid)
    fixed_image, fixed_weights = fixed.sample(_COMPARISON_LEVEL.image, grid_ras)
    warped_image, moving_weights = moving.sample(_COMPARISON_LEVEL.image, grid_ras + field.resample(grid))
    weights = fixed_weights * moving_weights
    first, second = apply_high_pass(np.array([fixed_image, warped_image]), weights, HIGH_PASS_SIGMA_VOXELS)
    moments = np.array([first * second, (first**2 + second**2) / 2, weights])
    covariance, variance, coverage = smooth_image(moments, _SIMILARITY_SIGMA_MM / spacing_mm)
    noise_variance = coverage * _SIMILARITY_NOISE_HU**2
    similarity = (coverage > _MIN_COVERAGE) * (covariance + noise_variance) / (variance + noise_variance + 1e-6)
    return Volume(similarity, grid.ijk_to_ras), float(moments[0].sum() / (moments[1].sum() + 1e-6))


def _build_identity_field(fixed: ImagePyramid, targets_ras: np.ndarray) -> DisplacementField:
    return DisplacementField.from_grid(_build_grid(fixed, targets_ras, _FIELD_MARGIN_MM, _FIELD_SPACING_MM))


def _build_grid(pyramid: ImagePyramid, targets_ras: np.ndarray, margin_mm: float, spacing_mm: float) -> Volume:
    """Return a grid of whole blocks that covers the targets' bounding box plus `margin_mm`, within the CT."""
    corners_ras = pyramid.ct.corners_ras
    bounds_ras = [targets_ras.min(axis=0) - margin_mm, targets_ras.max(axis=0) + margin_mm]
    min_ras, max_ras = np.clip(bounds_ras, corners_ras.min(axis=0), corners_ras.max(axis=0))
    size = BLOCK_SIZE * np.maximum(np.ceil((max_ras - min_ras) / (BLOCK_SIZE * spacing_mm)), 2).astype(int)
    origin_ras = (min_ras + max_ras - (size - 1) * spacing_mm) / 2
    return Volume(np.zeros(size[::-1], np.float32), translation(origin_ras) @ np.diag([spacing_mm] * 3 + [1.0]))


def _compute_coordinates(grid: Volume) -> np.ndarray:
    """Return the (3, k, j, i) float32 RAS coordinates of a grid from `_build_grid`."""
    ijk_to_ras = grid.ijk_to_ras.astype(np.float32)
    return np.indices(grid.voxels.shape, np.float32)[::-1] * ijk_to_ras[0, 0] + ijk_to_ras[:3, 3, None, None, None]
