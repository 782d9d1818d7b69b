"""Tumor motion in a 4DCT: propagated contours and points, trajectory, ITVs and the mid-position GTV.

References
----------
Y. Seppenwoolde et al., "Precise and real-time measurement of 3D tumor motion in lung due to breathing and heartbeat,
measured during radiotherapy", International Journal of Radiation Oncology, Biology, Physics 53(4), 2002.

J. W. H. Wolthaus, J.-J. Sonke, M. van Herk and E. M. F. Damen, "Reconstruction of a time-averaged midposition CT scan
for radiotherapy planning of lung cancer patients using deformable registration", Medical Physics 35(9), 2008.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...data import TumorModel, Volume
from ...data.affine import translation
from ...data.volume import Phases
from ...errors import InputError
from ...progress import Progress, no_progress
from ..grids import build_box_grid, compute_foreground_points, compute_voxel_centers, resample_mask
from ..phase_choice import find_reference_index
from ..registration.checks import (
    PropagatedContour,
    PropagatedPoints,
    propagate_contour,
    propagate_points,
    sample_interior,
)
from ..registration.field import DisplacementField
from ..registration.pipeline import PairRegistration, build_pyramid, register_pair
from ..validation import validate_ct, validate_inside_ct
from .phase_weights import build_phase_spline, project_on_inhale_axis, split_cycle

_MAX_THREAD_COUNT = 4
_MIN_MASK_SPACING_MM = 1.0
_MAX_MASK_SIZE = 160
_MASK_MARGIN_MM = 10.0
_MIN_HYSTERESIS_PHASE_COUNT = 4


class RegistrationError(InputError):
    """The registration of a phase failed its checks, so no motion can be reported."""


@dataclass(frozen=True, eq=False)
class MotionAnalysis:
    """The result of `analyze_motion`.

    `contours`, `points` and `failures` are always available for review. If `failures` is not empty, every other
    result raises `RegistrationError`. Results are ordered like `phases`, and positions are in RAS mm.

    Attributes
    ----------
    phases : Phases
    reference_index : int
    model : TumorModel or None
        The tumor in the reference phase.
    reference_points_ras : (n, 3) ndarray
        The points in the reference phase; n may be 0.
    registrations : tuple of PairRegistration
    """

    phases: Phases
    reference_index: int
    model: TumorModel | None
    reference_points_ras: np.ndarray
    registrations: tuple[PairRegistration, ...]

    @cached_property
    def contours(self) -> list[PropagatedContour]:
        """The tumor and the registration metrics in each phase; empty without a tumor."""
        if self.model is None:
            return []
        model, reference_ct = self.model, self.phases.volumes[self.reference_index]
        grid = self._build_mask_grid(model)

        def build_contour(index: int) -> PropagatedContour:
            ct, is_reference = self.phases.volumes[index], index == self.reference_index
            attributes = propagate_contour(self.registrations[index], model, reference_ct, ct, grid)
            if is_reference:  # Propagation smooths the contour, and the ITV must enclose it as it was drawn.
                attributes["mask"] = resample_mask(model.mask, grid)
            return PropagatedContour(self.phases.percents[index], is_reference, ct, **attributes)

        with _create_executor() as executor:
            return list(executor.map(build_contour, range(len(self.registrations))))

    @cached_property
    def points(self) -> list[PropagatedPoints]:
        """The points and their checks in each phase; empty without points."""
        if len(self.reference_points_ras) == 0:
            return []
        return [propagate_points(registration, self.reference_points_ras) for registration in self.registrations]

    @property
    def failures(self) -> dict[float, str]:
        """The reason for each phase, in percent, whose registration failed."""
        reasons = [(index, points.failure_reason) for index, points in enumerate(self.points)]
        reasons += [(index, contour.failure_reason) for index, contour in enumerate(self.contours)]
        return {self.phases.percents[index]: reason for index, reason in reasons if reason}

    def validate(self) -> None:
        """Raise `RegistrationError` if the registration of any phase failed."""
        if failures := self.failures:
            reasons = "; ".join(f"in phase {percent:g}%, {reason}" for percent, reason in failures.items())
            raise RegistrationError(
                f"The 4DCT registration failed: {reasons}. Check that every phase shows the target without artifacts, "
                "and that the reference phase is correct."
            )

    @property
    def point_trajectories_ras(self) -> np.ndarray:
        """The (phases, n, 3) propagated points."""
        self.validate()
        return np.reshape([points.positions_ras for points in self.points], (len(self.registrations), -1, 3))

    @property
    def trajectory_ras(self) -> np.ndarray:
        """The (phases, 3) tumor centroid."""
        self._require_model()
        return np.array([contour.centroid_ras for contour in self.contours])

    @property
    def peak_to_peak_mm(self) -> np.ndarray:
        """The (3,) range of the centroid along LR, AP and SI."""
        return np.ptp(self.trajectory_ras, axis=0)

    @property
    def hysteresis_mm(self) -> float | None:
        """See `compute_hysteresis_mm`."""
        return compute_hysteresis_mm(self.phases.percents, self.trajectory_ras)

    @property
    def mid_position_ras(self) -> np.ndarray:
        """The (3,) time-weighted mean of the centroid."""
        return self._time_fractions @ self.trajectory_ras

    def compute_itv(self, gate_percent: tuple[float, float] = (0, 100)) -> Volume:
        """Return the union of the masks in the inclusive phase range `gate_percent`, which may wrap, as in (80, 20)."""
        self._require_model()
        indices = find_gated_indices(self.phases.percents, gate_percent, required=True)
        masks = [self.contours[index].mask for index in indices]
        return Volume(np.any([mask.voxels for mask in masks], axis=0), masks[0].ijk_to_ras)

    def compute_mid_position_gtv(self) -> Volume:
        """Return the tumor mask deformed by the time-weighted mean of all phases' fields, on the grid of the ITV."""
        model, grid = self._require_model(), self.contours[0].mask
        fields = [registration.forward for registration in self.registrations]
        mean_vectors_mm = np.tensordot(self._time_fractions, [field.vectors_mm for field in fields], 1)
        mean_field = DisplacementField(mean_vectors_mm.astype(np.float32), fields[0].ijk_to_ras)
        grid_ras, mask = compute_voxel_centers(grid), np.zeros(grid.voxels.shape, bool)
        near_mask = model.signed_distance(grid_ras, self.mid_position_ras) < _MASK_MARGIN_MM / 2
        initial_ras = grid_ras[near_mask] - (self.mid_position_ras - model.centroid_ras)
        mask[near_mask] = model.signed_distance(mean_field.find_preimages(grid_ras[near_mask], initial_ras)) < 0
        return Volume(mask, grid.ijk_to_ras)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return numeric arrays for `numpy.savez`. They hold no CT voxels, names or paths."""
        arrays = {
            "phases_checksum": _compute_checksum(self.phases),
            "reference_index": np.array(self.reference_index),
            "points_ras": self.reference_points_ras,
        }
        if self.model is not None:
            arrays |= {"tumor_mask": self.model.mask.voxels, "tumor_ijk_to_ras": self.model.mask.ijk_to_ras}
        for index, registration in enumerate(self.registrations):
            arrays |= registration.to_arrays(f"phase{index}_")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], phases: Phases) -> Self:
        """Restore the output of `to_arrays`; raise `InputError` unless it was computed from `phases`."""
        _validate_checksum(arrays["phases_checksum"], phases)
        reference_index, model = int(arrays["reference_index"]), None
        if "tumor_mask" in arrays:
            mask = Volume(arrays["tumor_mask"], arrays["tumor_ijk_to_ras"])
            model = TumorModel(mask, phase_percent=phases.percents[reference_index])
        registrations = [PairRegistration.from_arrays(arrays, f"phase{index}_") for index in range(len(phases.volumes))]
        return cls(phases, reference_index, model, arrays["points_ras"], tuple(registrations))

    def validate_inputs(self, phases: Phases, reference_index: int, model: TumorModel) -> None:
        """Raise `InputError` unless this analysis is of the same 4DCT, reference phase and tumor."""
        if phases is not self.phases:
            _validate_checksum(_compute_checksum(self.phases), phases)
        if reference_index != self.reference_index:
            raise InputError(
                f"The motion analysis has the reference phase {phases.percents[self.reference_index]:g}%; "
                f"expected {phases.percents[reference_index]:g}%."
            )
        if self.model is None or not (
            np.array_equal(self.model.mask.voxels, model.mask.voxels)
            and np.allclose(self.model.mask.ijk_to_ras, model.mask.ijk_to_ras, atol=1e-3)
        ):
            raise InputError("The motion analysis was not computed for this tumor contour; expected the same mask.")

    @property
    def _time_fractions(self) -> np.ndarray:
        """The (phases,) fraction of the cycle that is nearest to each phase."""
        offsets = np.subtract.outer(self.phases.percents, self.phases.percents) % 100
        np.fill_diagonal(offsets, 100)
        return (offsets.min(axis=0) + offsets.min(axis=1)) / 200

    def _require_model(self) -> TumorModel:
        if self.model is None:
            raise InputError("The motion analysis has only points; this result needs a tumor contour.")
        self.validate()
        return self.model

    def _build_mask_grid(self, model: TumorModel) -> Volume:
        interior_ras = np.vstack([sample_interior(model), model.mask.corners_ras])
        swept_ras = np.vstack([pair.forward.transform_points(interior_ras) for pair in self.registrations])
        min_ras, max_ras = swept_ras.min(axis=0) - _MASK_MARGIN_MM, swept_ras.max(axis=0) + _MASK_MARGIN_MM
        grid = build_box_grid(min_ras, max_ras, max(_MIN_MASK_SPACING_MM, (max_ras - min_ras).max() / _MAX_MASK_SIZE))
        # Resampling moves all faces of a thick-sliced mask the same way, unless the grid is aligned with them.
        resampled_ras = compute_foreground_points(resample_mask(model.mask, grid))
        offset_mm = model.centroid_ras - resampled_ras.mean(axis=0) if len(resampled_ras) else np.zeros(3)
        return Volume(grid.voxels, translation(offset_mm) @ grid.ijk_to_ras)


def analyze_motion(
    phases: Phases,
    model: TumorModel | None = None,
    points_ras: ArrayLike = (),
    *,
    point_names: Sequence[str] = (),
    reference_phase: float | None = None,
    progress: Progress = no_progress,
) -> MotionAnalysis:
    """Register every phase of a 4DCT to the reference phase, around a tumor and points.

    Parameters
    ----------
    phases : Phases
        Two or more CTs in HU, on any grids.
    model : TumorModel, optional
        The tumor in the reference phase.
    points_ras : (n, 3) array_like
        Points in the reference phase, in mm.
    point_names : sequence of str, optional
        For error messages; by default the points are numbered from 1.
    reference_phase : float, optional
        In percent. Required unless `model.phase_percent` is set.
    progress : callable
        Called in the calling thread after each phase.

    Returns
    -------
    MotionAnalysis

    Raises
    ------
    InputError
        If there is no target, a target is outside the scan, or the phases or the reference phase are invalid.
    """
    points = np.asarray(points_ras, float)
    if points.size and (points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).all()):
        raise InputError(f"The points have shape {points.shape}; expected (n, 3) finite RAS coordinates.")
    points = points.reshape(-1, 3)
    if model is None and len(points) == 0:
        raise InputError("The motion analysis has no target; expected a tumor contour, points, or both.")
    reference_index = find_reference_index(phases, model, reference_phase, required=True)
    named_targets = {} if model is None else {"The tumor": model.centroid_ras}
    labels = [f"'{name}'" for name in point_names] or list(map(str, range(1, len(points) + 1)))
    named_targets |= {f"Point {label}": point for label, point in zip(labels, points, strict=True)}
    for name, target_ras in named_targets.items():
        validate_inside_ct(phases.volumes[reference_index], target_ras, name, "the reference phase")
    targets_ras = points if model is None else np.vstack([points, sample_interior(model)])
    center_ras = np.mean(list(named_targets.values()), axis=0)
    for ct, percent in zip(phases.volumes, phases.percents, strict=True):
        validate_ct(ct, f"the 4DCT's {percent:g}% phase")
        validate_inside_ct(ct, center_ras, "The center of the targets", f"the 4DCT's {percent:g}% phase")

    progress(0, len(phases.volumes))
    reference = build_pyramid(phases.volumes[reference_index], targets_ras)
    for name, target_ras in named_targets.items():
        validate_inside_ct(reference.ct, target_ras, name, "the reference phase without its padding")

    def register_phase(index: int) -> PairRegistration:
        if index == reference_index:
            return PairRegistration.from_reference(reference, targets_ras)
        return register_pair(reference, build_pyramid(phases.volumes[index], targets_ras), targets_ras, model)

    registrations = []
    executor = _create_executor()
    try:
        for registration in executor.map(register_phase, range(len(phases.volumes))):
            registrations.append(registration)
            progress(len(registrations), len(phases.volumes))
    finally:
        executor.shutdown(cancel_futures=True)  # `progress` cancels by raising
    return MotionAnalysis(phases, reference_index, model, points, tuple(registrations))


def find_gated_indices(percents: Sequence[float], gate_percent: tuple[float, float], *, required: bool) -> list[int]:
    """Return the indices of the phases in the inclusive range `gate_percent`. If `required`, there must be one."""
    start, stop = gate_percent
    if not (0 <= start <= 100 and 0 <= stop <= 100):
        raise InputError(f"The gating window is {start:g} to {stop:g}%; expected two phases from 0 to 100%.")
    width = stop - start if stop >= start else stop - start + 100
    indices = [index for index, percent in enumerate(percents) if (percent - start) % 100 <= width]
    if required and not indices:
        labels = ", ".join(f"{percent:g}" for percent in percents)
        message = f"The gating window {start:g} to {stop:g}% contains none of the phases {labels}."
        raise InputError(message, option="gate_percent")
    return indices


def compute_hysteresis_mm(percents: ArrayLike, trajectory_ras: np.ndarray) -> float | None:
    """Return the largest distance between the inhalation and exhalation paths at equal amplitude.

    The amplitude is the first principal component of the (phases, 3) `trajectory_ras`, interpolated over the phases
    `percents` by a periodic spline. With fewer than four phases the two paths are not both sampled: return None.
    """
    if len(trajectory_ras) < _MIN_HYSTERESIS_PHASE_COUNT:
        return None
    cycle_ras = build_phase_spline(percents)(np.linspace(0, 100, 200, endpoint=False)) @ trajectory_ras
    amplitudes = project_on_inhale_axis(cycle_ras)
    sample_amplitudes = np.linspace(amplitudes.min(), amplitudes.max(), 101)
    inhalation_ras, exhalation_ras = (
        [
            np.interp(sample_amplitudes, np.maximum.accumulate(amplitudes[indices]), axis)
            for axis in cycle_ras[indices].T
        ]
        for indices in split_cycle(amplitudes)
    )
    return float(np.linalg.norm(np.subtract(inhalation_ras, exhalation_ras), axis=0).max())


def _create_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREAD_COUNT))


def _compute_checksum(phases: Phases) -> np.ndarray:
    digest = hashlib.sha256(np.array(phases.percents, float))
    for volume in phases.volumes:
        digest.update(volume.ijk_to_ras.round(3) + 0.0)
        digest.update(np.ascontiguousarray(volume.voxels, np.float32))
    return np.frombuffer(digest.digest(), np.uint8)


def _validate_checksum(checksum: np.ndarray, phases: Phases) -> None:
    if not np.array_equal(checksum, _compute_checksum(phases)):
        raise InputError("The motion analysis was computed from a different 4DCT; expected the same phases and voxels.")
