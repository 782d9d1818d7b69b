"""Cast the scan lines of a probe through the CT, to find when the tumor is in plane and unshadowed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data import TumorModel, Volume
from ..anatomy.body_model import MAX_GAS_HU, MIN_BONE_HU, find_opaque_points
from ..anatomy.body_surface import get_body_surface
from ..grids import compute_foreground_points
from ..ultrasound.placement import compute_lateral_axis
from ..ultrasound.transducers import Transducer

_STATE_COUNT = 6
_MIN_STATE_DISTANCE_MM = 1.5
_TUMOR_POINT_COUNT = 400
_LINE_OFFSETS = np.array([-0.8, -0.4, 0, 0.4, 0.8])  # in half-widths of the tumor
_MARGIN_MM = 6.0
_LINE_STEP_MM = 2.5
_AXIS_STEP_MM = 1.0
_AXIS_RADIUS_MM = 2.5
_GEL_DEPTH_MM = 6.0  # Shallower air is outside the skin, where gel replaces it.
_SKIN_BLUR_MM = 3.0
_BODY_WALL_MM = 40.0
_BONE_CONTRAST_HU = 85.0
_MAX_MARKER_FRACTION = 0.1
_SLAB_MM = 3.0
_MIN_SECTION_AREA_MM2 = 25.0
_BATCH_SIZE = 32


class AxisObstacles(NamedTuple):
    """For each of n probe axes: the path length through gas and through bone, and the highest CT value."""

    gas_mm: np.ndarray
    bone_mm: np.ndarray
    max_hu: np.ndarray


class PlaneVisibility(NamedTuple):
    """For (n placements, planes, states): whether the plane cuts the tumor, and the shadowed fractions."""

    is_in_plane: np.ndarray
    tumor_shadow: np.ndarray
    margin_shadow: np.ndarray


class RayCaster:
    """The obstacles between the skin and a moving tumor, in a few respiratory states that span its path.

    Without `phase_volumes`, bone is static, and lung and gas move with the tumor. The parameters are those of
    `WindowSearch`.

    Attributes
    ----------
    state_weights : (states,) ndarray
        The fraction of the time that each state represents.
    wall_bone_hu : float
        The CT value above which a point in the body wall is bone.
    """

    def __init__(
        self,
        ct: Volume,
        model: TumorModel,
        displacements_mm: np.ndarray,
        transducer: Transducer,
        phase_volumes: Sequence[Volume] = (),
    ) -> None:
        self._ct, self._model, self._transducer = ct, model, transducer
        self._depth = get_body_surface(ct).depth
        self.wall_bone_hu = _estimate_wall_bone_hu(ct)
        indices, self.state_weights = _select_states(displacements_mm)
        self._displacements_mm = displacements_mm[indices]
        self._phase_volumes = [phase_volumes[index] for index in indices] if phase_volumes else []
        points_ras = compute_foreground_points(model.mask)
        rng = np.random.default_rng(0)
        jitter_mm = rng.uniform(-0.5, 0.5, (_TUMOR_POINT_COUNT, 3)) @ model.mask.ijk_to_ras[:3, :3].T
        self._tumor_points_ras = rng.choice(points_ras, _TUMOR_POINT_COUNT) + jitter_mm
        # A few dense voxels in the tumor are markers or embolic agent, which show its position instead of hiding it.
        self._ignores_markers = np.mean(ct.sample(self._tumor_points_ras) > MIN_BONE_HU) < _MAX_MARKER_FRACTION

    def cast_axes(self, skin_ras: np.ndarray, axes_ras: np.ndarray, depths_mm: np.ndarray) -> AxisObstacles:
        """Trace, in the planning CT, a thin bundle around each axis (n, 3), and the line to the planned centroid."""
        radial_mm = _AXIS_RADIUS_MM * compute_lateral_axis(axes_ras[:, None], np.arange(0, 360, 60))
        offsets_mm = np.concatenate([np.zeros((len(skin_ras), 2, 3)), radial_mm], axis=1)
        starts_ras = skin_ras[:, None] + offsets_mm
        ends_ras = starts_ras + (depths_mm[:, None] * axes_ras)[:, None]
        ends_ras[:, 1] = self._model.centroid_ras
        obstacles = np.zeros((3, len(skin_ras)))
        for batch in _split_batches(depths_mm):
            points_ras, fractions = _sample_lines(starts_ras[batch], ends_ras[batch], _AXIS_STEP_MM)
            hu = self._ct.sample(points_ras)
            is_gas = self._find_gas(points_ras, hu)
            # Gel does not reach an air gap under the center of the face, as in a skin fold.
            is_gas[:, 0] |= (hu[:, 0] < MAX_GAS_HU) & (fractions * depths_mm[batch, None] > _SKIN_BLUR_MM)
            lengths_mm = [
                mask.mean(axis=-1).max(axis=1) * depths_mm[batch] for mask in (is_gas, self._find_bone(points_ras, hu))
            ]
            is_outside_tumor = self._model.signed_distance(points_ras[:, :2]) > 0
            obstacles[:, batch] = *lengths_mm, hu[:, :2].max(axis=(1, 2), where=is_outside_tumor, initial=0)
        return AxisObstacles(*obstacles)

    def cast_planes(self, skin_ras: np.ndarray, axes_ras: np.ndarray, angles_deg: np.ndarray) -> PlaneVisibility:
        """Trace scan lines in the planes that contain each axis (n, 3), at the roll angles `angles_deg` (planes,)."""
        shape = (len(skin_ras), len(angles_deg), len(self.state_weights))
        visibility = PlaneVisibility(np.zeros(shape, bool), np.zeros(shape), np.zeros(shape))
        for batch in _split_batches(np.linalg.norm(skin_ras - self._model.centroid_ras, axis=1)):
            faces_ras, axial = skin_ras[batch, None], axes_ras[batch, None]
            lateral = compute_lateral_axis(axial, angles_deg)
            offsets_mm = self._tumor_points_ras - faces_ras
            lateral_mm, elevation_mm = (
                axis @ offsets_mm.swapaxes(1, 2) for axis in (lateral, np.cross(axial, lateral))
            )
            left_mm, right_mm = lateral_mm.min(axis=-1, keepdims=True), lateral_mm.max(axis=-1, keepdims=True)
            tumor_lines_mm = (left_mm + right_mm + (right_mm - left_mm) * _LINE_OFFSETS) / 2
            lines_mm = np.concatenate([tumor_lines_mm, left_mm - _MARGIN_MM, right_mm + _MARGIN_MM], axis=-1)
            for state_index, displacement_mm in enumerate(self._displacements_mm):
                depths_mm = np.sum((self._model.centroid_ras + displacement_mm - faces_ras) * axial, axis=-1)
                moved_lines_mm = lines_mm + (lateral @ displacement_mm)[..., None]
                is_shadowed, is_imaged = self._cast_scan_lines(
                    faces_ras, axial, lateral, moved_lines_mm, np.maximum(depths_mm, 1)[..., None], state_index
                )
                has_section = self._has_section(elevation_mm + (np.cross(axial, lateral) @ displacement_mm)[..., None])
                is_in_range = (depths_mm > 0) & (depths_mm < self._transducer.max_depth_mm)
                visibility.is_in_plane[batch, :, state_index] = has_section & is_imaged[..., :-2].any(-1) & is_in_range
                visibility.tumor_shadow[batch, :, state_index] = is_shadowed[..., :-2].mean(axis=-1)
                visibility.margin_shadow[batch, :, state_index] = is_shadowed[..., -2:].mean(axis=-1)
        return visibility

    def _cast_scan_lines(
        self,
        faces_ras: np.ndarray,
        axial: np.ndarray,
        lateral: np.ndarray,
        lines_mm: np.ndarray,
        depths_mm: np.ndarray,
        state_index: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, for lateral positions (n, planes, lines), whether each is shadowed and whether it is in the fan."""
        face_scale = 1 / (1 + depths_mm / self._transducer.apex_mm)
        half_width_mm = self._transducer.footprint_mm / 2 / face_scale
        offsets_mm = np.clip(lines_mm, -half_width_mm, half_width_mm)[..., None] * lateral[:, :, None]
        starts_ras = faces_ras[:, None] + face_scale[..., None] * offsets_mm
        points_ras, _ = _sample_lines(starts_ras, (faces_ras + depths_mm * axial)[:, None] + offsets_mm, _LINE_STEP_MM)
        displacement_mm = self._displacements_mm[state_index]
        if self._phase_volumes:
            hu = self._phase_volumes[state_index].sample(points_ras)
            is_opaque = self._find_gas(points_ras, hu) | self._find_bone(points_ras, hu, displacement_mm)
        else:
            source_ras = points_ras - displacement_mm
            is_opaque = self._find_gas(source_ras, self._ct.sample_nearest(source_ras))
            is_opaque |= self._find_bone(points_ras, self._ct.sample(points_ras))
        return is_opaque.any(axis=-1), np.abs(lines_mm) <= half_width_mm

    def _has_section(self, elevations_mm: np.ndarray) -> np.ndarray:
        """Estimate the cross-section from the tumor points' distances (..., points) from a plane."""
        volume_mm3 = 1000 * self._model.volume_ml
        areas_mm2 = np.mean(np.abs(elevations_mm) < _SLAB_MM / 2, axis=-1) * volume_mm3 / _SLAB_MM
        is_cut = (elevations_mm.min(axis=-1) < 0) & (elevations_mm.max(axis=-1) > 0)
        return is_cut & (areas_mm2 >= min(_MIN_SECTION_AREA_MM2, volume_mm3 ** (2 / 3) / 2))

    def _find_gas(self, points_ras: np.ndarray, hu: np.ndarray) -> np.ndarray:
        is_gas = hu < MAX_GAS_HU
        is_gas[is_gas] = self._depth.sample(points_ras[is_gas]) > _GEL_DEPTH_MM
        return is_gas

    def _find_bone(self, points_ras: np.ndarray, hu: np.ndarray, tumor_shift_mm: np.ndarray | int = 0) -> np.ndarray:
        is_bone = hu > self.wall_bone_hu
        dense_ras = points_ras[is_bone]
        # A rib in thick slices has no voxel of cortical density, so everything dense in the body wall counts.
        is_opaque = self._depth.sample(dense_ras) < _BODY_WALL_MM
        is_opaque |= find_opaque_points(self._ct, dense_ras, hu[is_bone])
        if self._ignores_markers:
            is_opaque &= self._model.signed_distance(dense_ras - tumor_shift_mm) > 0
        is_bone[is_bone] = is_opaque
        return is_bone


def _estimate_wall_bone_hu(ct: Volume) -> float:
    """Without contrast agent, a threshold below `MIN_BONE_HU` still separates ribs from the organs behind them."""
    hu = ct.voxels[::2, ::4, ::4]
    soft_tissue_hu = hu[(hu > 0) & (hu < MIN_BONE_HU)]
    organ_hu = np.percentile(soft_tissue_hu, 75) if soft_tissue_hu.size else 0
    return float(min(organ_hu + _BONE_CONTRAST_HU, MIN_BONE_HU))


def _select_states(displacements_mm: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the indices of a farthest-point sample of (n, 3) displacements, and the fraction nearest to each."""
    indices = [int(np.linalg.norm(displacements_mm - displacements_mm.mean(axis=0), axis=1).argmin())]
    while True:
        distances_mm = np.linalg.norm(displacements_mm - displacements_mm[indices, None], axis=-1)
        if len(indices) == _STATE_COUNT or distances_mm.min(axis=0).max() < _MIN_STATE_DISTANCE_MM:
            return indices, np.bincount(distances_mm.argmin(axis=0)) / len(displacements_mm)
        indices.append(int(distances_mm.min(axis=0).argmax()))


def _split_batches(lengths_mm: np.ndarray) -> list[np.ndarray]:
    """Group the indices of rays of similar length, which bounds the memory and the number of samples."""
    order = np.argsort(lengths_mm)
    return [order[start : start + _BATCH_SIZE] for start in range(0, len(order), _BATCH_SIZE)]


def _sample_lines(starts_ras: np.ndarray, ends_ras: np.ndarray, step_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return (..., samples, 3) points at most `step_mm` apart, and their (samples,) fractions of the length."""
    spans_mm = ends_ras - starts_ras
    fractions = np.linspace(0, 1, int(np.linalg.norm(spans_mm, axis=-1).max() / step_mm) + 2)
    return starts_ras[..., None, :] + fractions[:, None] * spans_mm[..., None, :], fractions
