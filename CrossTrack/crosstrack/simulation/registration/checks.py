"""Propagate a contour and points through one registration, and detect whether that registration failed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data import TumorModel, Volume
from ..grids import compute_foreground_points, compute_voxel_centers
from .pipeline import PairRegistration

_MAX_SAMPLE_COUNT = 2000
_SHELL_MM = (2.0, 6.0)
_MIN_CORRELATION = 0.3
_MIN_SIMILARITY = 0.6
_MAX_TUMOR_INCONSISTENCY_MM = 2.0
_MAX_POINT_INCONSISTENCY_MM = 3.0
_MAX_UNRELIABLE_POINT_FRACTION = 0.25
_MAX_VOLUME_RATIO = 3.0  # lung parenchyma can double its volume
_MIN_VISIBLE_CONTRAST_HU = 40.0
_MIN_CONTRAST_RATIO = 0.35
# A key of `PropagatedContour.to_record`, its warning threshold, and the message.
_PHASE_WARNINGS = (
    ("registration_failed", 0, "The registration failed, so the anatomy is translated with the supplied contour,"),
    ("inverse_inconsistency_mm", 1.0, "The inverse consistency error at the tumor exceeds 1 mm"),
    ("volume_change_percent", 15.0, "The registration changes the tumor volume by over 15%"),
    ("hu_change", 60.0, "The mean CT value inside the propagated contour changes by over 60 HU"),
    ("outline_gap_mm", 3.0, "The supplied contour is over 3 mm from the propagated contour"),
)


@dataclass(frozen=True, eq=False)
class PropagatedPoints:
    """Points in one phase.

    Attributes
    ----------
    positions_ras : (n, 3) ndarray
        In mm.
    inconsistency_mm : (n,) ndarray
        Inverse consistency error: the distance from the start after the forward and then the backward field.
    is_reliable : (n,) ndarray of bool
        The two directions agree, and the images match around the point.
    failure_reason : str or None
        Why the registration of this phase failed.
    """

    positions_ras: np.ndarray
    inconsistency_mm: np.ndarray
    is_reliable: np.ndarray
    failure_reason: str | None


@dataclass(frozen=True, eq=False)
class PropagatedContour:
    """The tumor in one phase, with the registration metrics at the tumor.

    Attributes
    ----------
    ct, mask : Volume
        The phase and the propagated mask. All phases' masks share one grid. After a failure, the mask is empty.
    centroid_ras : (3,) ndarray
        In mm; NaN after a failure.
    inconsistency_mm : float
        Mean inverse consistency error.
    similarity : float
        Mean of `PairRegistration.similarity`.
    hu_change : float
        Change of the mean CT value inside the contour.
    failure_reason : str or None
        Why the registration of this phase failed.
    outline_gap_mm : float or None
        Distance from the centroid to that of the user's contour of this phase.
    """

    percent: float
    is_reference: bool
    ct: Volume
    mask: Volume
    centroid_ras: np.ndarray
    volume_change_percent: float
    inconsistency_mm: float
    similarity: float
    hu_change: float
    matched_rigidly: bool
    failure_reason: str | None
    outline_gap_mm: float | None = None

    @property
    def caption(self) -> str:
        volume = "matched rigidly" if self.matched_rigidly else f"{self.volume_change_percent:+.1f}% volume"
        status = (
            "registration failed" if self.failure_reason else f"{self.inconsistency_mm:.2f} mm inconsistent, {volume}"
        )
        return f"Phase {self.percent:g}%: {'reference' if self.is_reference else status}"

    def to_record(self) -> dict[str, Any]:
        """Return this phase's row of `phases.csv`."""
        centroid = [None] * 3 if self.failure_reason else self.centroid_ras.tolist()
        return {
            "phase_percent": self.percent,
            "reference": self.is_reference,
            **dict(zip(("r_mm", "a_mm", "s_mm"), centroid, strict=True)),
            "volume_change_percent": self.volume_change_percent,
            "inverse_inconsistency_mm": self.inconsistency_mm,
            "hu_change": self.hu_change,
            "matched_rigidly": self.matched_rigidly,
            "outline_gap_mm": self.outline_gap_mm,
            "similarity": self.similarity,
            "registration_failed": self.failure_reason is not None,
        }


def propagate_points(registration: PairRegistration, points_ras: np.ndarray) -> PropagatedPoints:
    """Map (n, 3) points from the reference phase, in RAS mm, by the mean of the two registration directions."""
    forward_ras, backward_ras, inconsistency_mm = _map_in_both_directions(registration, points_ras)
    is_consistent = inconsistency_mm <= _MAX_POINT_INCONSISTENCY_MM
    is_reliable = is_consistent & (registration.similarity.sample(points_ras) >= _MIN_SIMILARITY)
    failure_reason = _check_correlation(registration)
    if (unreliable_count := np.count_nonzero(~is_reliable)) > _MAX_UNRELIABLE_POINT_FRACTION * len(points_ras):
        failure_reason = (
            f"{unreliable_count} of {len(points_ras)} points have an inverse consistency error above "
            f"{_MAX_POINT_INCONSISTENCY_MM:g} mm or a similarity below {_MIN_SIMILARITY:g}"
        )
    return PropagatedPoints((forward_ras + backward_ras) / 2, inconsistency_mm, is_reliable, failure_reason)


def propagate_contour(
    registration: PairRegistration, model: TumorModel, reference_ct: Volume, ct: Volume, grid: Volume
) -> dict[str, Any]:
    """Return the computed attributes of the `PropagatedContour` of `model` in the phase `ct`, with a mask on `grid`.

    Masks and simulated images are resampled with the backward field, so the centroid comes from its inverse.
    """
    interior_ras = sample_interior(model)
    _, moved_ras, inconsistency_mm = _map_in_both_directions(registration, interior_ras)
    volume_ratios = 1 / registration.backward.compute_jacobian_determinants(moved_ras).clip(0.1)
    displacement_mm = np.average(moved_ras, axis=0, weights=volume_ratios) - interior_ras.mean(axis=0)
    similarity = float(registration.similarity.sample(interior_ras).mean())

    shell_ras = _sample_shell(model)
    reference_hu, phase_hu = reference_ct.sample(interior_ras).mean(), ct.sample(moved_ras).mean()
    reference_contrast_hu = reference_hu - reference_ct.sample(shell_ras).mean()
    phase_contrast_hu = phase_hu - ct.sample(registration.forward.transform_points(shell_ras)).mean()
    # A rigid match has passed its own residual test, and the tissue around it may move differently.
    tested_similarity = 1.0 if registration.matched_rigidly else similarity
    failure_reason = (
        _check_correlation(registration)
        or _check_tumor_metrics(float(inconsistency_mm.mean()), tested_similarity, float(volume_ratios.mean()))
        or _check_contrast(float(reference_contrast_hu), float(phase_contrast_hu))
    )

    mask = np.zeros(grid.voxels.shape, bool)
    if failure_reason is None:
        grid_ras = compute_voxel_centers(grid)
        margin_mm = 5 + 0.2 * model.radius_mm
        min_ras, max_ras = moved_ras.min(axis=0) - margin_mm, moved_ras.max(axis=0) + margin_mm
        near_mask = ((grid_ras > min_ras) & (grid_ras < max_ras)).all(axis=-1)
        mask[near_mask] = model.signed_distance(registration.backward.transform_points(grid_ras[near_mask])) < 0
    return {
        "mask": Volume(mask, grid.ijk_to_ras),
        "centroid_ras": np.full(3, np.nan) if failure_reason else model.centroid_ras + displacement_mm,
        "volume_change_percent": 100 * float(volume_ratios.mean() - 1),
        "inconsistency_mm": float(inconsistency_mm.mean()),
        "similarity": similarity,
        "hu_change": float(phase_hu - reference_hu),
        "matched_rigidly": registration.matched_rigidly,
        "failure_reason": failure_reason,
    }


def collect_phase_warnings(phases: list[dict[str, Any]]) -> list[str]:
    """Return the warnings for the `PropagatedContour.to_record` of each phase."""
    warnings = []
    for key, threshold, message in _PHASE_WARNINGS:
        if labels := [f"{phase['phase_percent']:g}%" for phase in phases if abs(phase[key] or 0) > threshold]:
            warnings.append(f"{message} in phase {', '.join(labels)}.")
    return warnings


def sample_interior(model: TumorModel) -> np.ndarray:
    """Return a reproducible (n, 3) sample of the tumor's voxel centers in RAS mm."""
    return _subsample_points(compute_foreground_points(model.mask))


def _sample_shell(model: TumorModel) -> np.ndarray:
    distance = model.distance_field
    shell_mask = (distance.voxels > _SHELL_MM[0]) & (distance.voxels < _SHELL_MM[1])
    return _subsample_points(compute_foreground_points(Volume(shell_mask, distance.ijk_to_ras)))


def _subsample_points(points: np.ndarray) -> np.ndarray:
    return points[np.random.default_rng(0).choice(len(points), min(len(points), _MAX_SAMPLE_COUNT), replace=False)]


def _map_in_both_directions(registration: PairRegistration, points_ras: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the positions by the forward field and by the inverted backward field, and the consistency errors."""
    forward_ras = registration.forward.transform_points(points_ras)
    inconsistency_mm = np.linalg.norm(registration.backward.transform_points(forward_ras) - points_ras, axis=1)
    return forward_ras, registration.backward.find_preimages(points_ras, forward_ras), inconsistency_mm


def _check_correlation(registration: PairRegistration) -> str | None:
    if registration.correlation < _MIN_CORRELATION:
        return f"the image correlation is {registration.correlation:.2f}, expected {_MIN_CORRELATION:g} or more"
    return None


def _check_tumor_metrics(inconsistency_mm: float, similarity: float, volume_ratio: float) -> str | None:
    if inconsistency_mm > _MAX_TUMOR_INCONSISTENCY_MM:
        return (
            f"the inverse consistency error is {inconsistency_mm:.1f} mm, "
            f"expected at most {_MAX_TUMOR_INCONSISTENCY_MM:g} mm"
        )
    if similarity < _MIN_SIMILARITY:
        return f"the similarity at the tumor is {similarity:.2f}, expected {_MIN_SIMILARITY:g} or more"
    if not 1 / _MAX_VOLUME_RATIO < volume_ratio < _MAX_VOLUME_RATIO:
        return f"the tumor volume changes by a factor of {volume_ratio:.2f}, expected under {_MAX_VOLUME_RATIO:g}-fold"
    return None


def _check_contrast(reference_hu: float, phase_hu: float) -> str | None:
    """Compare contrast to the surrounding shell, which unlike the mean value tolerates a change in lung density."""
    if abs(reference_hu) > _MIN_VISIBLE_CONTRAST_HU and phase_hu / reference_hu < _MIN_CONTRAST_RATIO:
        return f"the contour lost the lesion, whose contrast changes from {reference_hu:.0f} to {phase_hu:.0f} HU"
    return None
