"""Accuracy metrics of a trajectory against the ground truth."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..data import Trace, Trajectory
from ..errors import InputError
from .settings import FALSE_LOCK_MM
from .signals import compute_principal_axis, match_times

CLEAR_AREA_MM2 = 25.0
"""Smallest true cross-section at which a frame is clear: the tumor counts as in plane."""
MIN_MOTION_SD_MM = 0.25
"""A ground truth with a smaller SD is static: it has neither a phase nor an amplitude."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """A trajectory and the ground truth at its timestamps.

    Parameters
    ----------
    truth_ras : (n, 3) ndarray
        True positions in mm; NaN where the ground truth does not cover the frame.
    areas_mm2 : (n,) ndarray or None
        The larger true cross-section, if the ground truth has areas.
    """

    trajectory: Trajectory
    truth_ras: np.ndarray
    areas_mm2: np.ndarray | None

    @cached_property
    def covered(self) -> np.ndarray:
        """(n,) mask of the frames that the ground truth covers."""
        return np.isfinite(self.truth_ras[:, 0])

    @cached_property
    def clear(self) -> np.ndarray:
        """(n,) mask of the in-plane frames; of all covered frames if the ground truth has no areas."""
        return self.covered if self.areas_mm2 is None else self.covered & (self.areas_mm2 >= CLEAR_AREA_MM2)

    @cached_property
    def verified(self) -> np.ndarray:
        """(n,) mask of the frames that are both in plane and tracked."""
        return self.clear & self.trajectory.visible

    @cached_property
    def offsets_mm(self) -> np.ndarray:
        """(n, 3) tracked minus true positions."""
        return self.trajectory.positions_ras - self.truth_ras

    @cached_property
    def errors_mm(self) -> np.ndarray:
        """(n,) 3D distances."""
        return np.linalg.norm(self.offsets_mm, axis=1)

    def find_inverted_axes(self) -> list[str]:
        """Return those of R, A and S along which the verified positions are anticorrelated with the ground truth."""
        if not self.verified.any():
            return []
        tracked, truth = self.trajectory.positions_ras[self.verified], self.truth_ras[self.verified]
        is_moving = truth.std(axis=0) >= MIN_MOTION_SD_MM
        is_inverted = (tracked + truth).std(axis=0) < 0.5 * truth.std(axis=0)
        return [axis for axis, is_selected in zip("RAS", is_moving & is_inverted, strict=True) if is_selected]

    def find_false_locks(self, limit_mm: float) -> np.ndarray:
        """Return the (n,) mask of the visible frames whose error exceeds `limit_mm`."""
        return self.trajectory.visible & (self.errors_mm > limit_mm)


@dataclass(frozen=True)
class AlignmentMetrics:
    """The alignment that was applied, and the errors without it (`raw`) and with its given part (`before_fit`)."""

    time_offset_s: float
    origin_ras: list[float]
    axes: str
    fit_offset: bool
    fit_origin: bool
    offset_is_ambiguous: bool
    raw: dict[str, float | None]
    before_fit: dict[str, float | None] | None


@dataclass(frozen=True)
class TrackingMetrics:
    """The contents of a tracking result's `metrics.json`, as defined in docs/scoring.md.

    A metric that the ground truth cannot support is None. `precision` and the recalls are percentages.
    """

    mean_mm: float | None
    p95_mm: float | None
    motion_mm: float | None
    precision: float | None
    recall: float | None
    false_locks: int
    false_lock_mm: float
    max_mm: float | None
    rms_mm: float | None
    bias_mm: list[float] | None
    sd_mm: list[float] | None
    hidden_mean_mm: float | None
    visible_mean_mm: float | None
    lost_mean_mm: float | None
    error_to_sigma: float | None
    paper_distance_px: float | None
    paper_recall: float | None
    frames: int
    scored_frames: int
    clear_frames: int | None
    visible_frames: int
    amplitude_ratio: float | None
    amplitude_ratio_ras: list[float | None]
    localization: list[str]
    alignment: AlignmentMetrics | None = None
    warnings: Sequence[str] = ()

    @classmethod
    def from_comparison(
        cls, comparison: Comparison, false_lock_mm: float = FALSE_LOCK_MM, pixel_mm: float | None = None
    ) -> Self:
        """Compute the metrics. The parameters are those of `compute_tracking_metrics`."""
        if not 0 < false_lock_mm < np.inf:
            raise InputError(f"The false-lock distance must be a positive number of mm, but is {false_lock_mm:g}.")
        trajectory = comparison.trajectory
        covered = comparison.covered
        errors_mm = comparison.errors_mm
        clear_errors_mm = errors_mm[comparison.clear]
        clear_offsets_mm = comparison.offsets_mm[comparison.clear]
        reported_visible = trajectory.visible & covered
        intersected = None if comparison.areas_mm2 is None else covered & (comparison.areas_mm2 > 0)
        amplitude_ratio, *amplitude_ratio_ras = _compute_amplitude_ratios(comparison)
        return cls(
            mean_mm=_reduce_values(np.mean, clear_errors_mm),
            p95_mm=_reduce_values(lambda values: np.percentile(values, 95), clear_errors_mm),
            motion_mm=_reduce_values(_compute_bias_corrected_error, clear_offsets_mm),
            precision=None if intersected is None else _compute_percentage(intersected[reported_visible]),
            recall=None if intersected is None else _compute_percentage(reported_visible[comparison.clear]),
            false_locks=int(comparison.find_false_locks(false_lock_mm).sum()),
            false_lock_mm=float(false_lock_mm),
            max_mm=_reduce_values(np.max, clear_errors_mm),
            rms_mm=_reduce_values(_compute_rms, clear_errors_mm),
            bias_mm=_reduce_values(lambda offsets: offsets.mean(axis=0), clear_offsets_mm),
            sd_mm=_reduce_values(lambda offsets: offsets.std(axis=0), clear_offsets_mm),
            hidden_mean_mm=_reduce_values(np.mean, errors_mm[covered & ~comparison.clear]),
            visible_mean_mm=_reduce_values(np.mean, errors_mm[reported_visible]),
            lost_mean_mm=_reduce_values(np.mean, errors_mm[covered & ~reported_visible]),
            error_to_sigma=_compute_error_to_sigma(errors_mm[reported_visible], trajectory.sigmas_mm[reported_visible]),
            paper_distance_px=float(errors_mm[covered].mean() / pixel_mm) if pixel_mm else None,
            paper_recall=None if intersected is None else _compute_percentage(reported_visible[intersected]),
            frames=len(trajectory),
            scored_frames=int(covered.sum()),
            clear_frames=None if intersected is None else int(comparison.clear.sum()),
            visible_frames=int(trajectory.visible.sum()),
            amplitude_ratio=amplitude_ratio,
            amplitude_ratio_ras=amplitude_ratio_ras,
            localization=list_localization_sources(trajectory),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of `metrics.json`."""
        return asdict(self) | {"warnings": list(self.warnings)}


def compare_trajectories(trajectory: Trajectory, ground_truth: Trace) -> Comparison:
    """Interpolate the ground truth linearly at the frames' times, neither beyond its ends nor across a gap.

    Raises
    ------
    InputError
        If the ground truth covers no frame.
    """
    times_s, covered = match_times(trajectory.times_s, ground_truth.times_s)
    if not covered.any():
        frame_span = f"{trajectory.times_s[0]:.2f} to {trajectory.times_s[-1]:.2f} s" if len(trajectory) else "none"
        raise InputError(
            f"{ground_truth.name}: The ground truth's times ({ground_truth.times_s[0]:.2f} to "
            f"{ground_truth.times_s[-1]:.2f} s) cover none of the frames ({frame_span}). "
            "If it uses another clock, specify or fit the time offset."
        )
    areas_mm2 = None
    if ground_truth.areas_mm2 is not None:
        plane_areas_mm2 = [np.interp(times_s, ground_truth.times_s, areas) for areas in ground_truth.areas_mm2.T]
        areas_mm2 = np.max(plane_areas_mm2, axis=0)
    return Comparison(trajectory, np.where(covered[:, None], ground_truth.at(times_s), np.nan), areas_mm2)


def compute_tracking_metrics(
    trajectory: Trajectory, ground_truth: Trace, *, false_lock_mm: float = FALSE_LOCK_MM, pixel_mm: float | None = None
) -> dict[str, Any]:
    """Return the `TrackingMetrics` by key, for tables that select their columns by name.

    Parameters
    ----------
    ground_truth : Trace
        On the frames' clock and axes, at any sampling rate.
    false_lock_mm : float
        A visible frame with a larger error is a false lock.
    pixel_mm : float, optional
        Pixel size of the images, for `paper_distance_px`.

    Examples
    --------
    >>> times_s = np.array([0.0, 0.1])
    >>> trajectory = Trajectory(times_s, np.array([[0.0, 0, 1], [0, 3, 4]]), np.ones(2, bool), np.full(2, np.nan))
    >>> metrics = compute_tracking_metrics(trajectory, Trace(times_s, np.zeros((2, 3))))
    >>> metrics["mean_mm"], metrics["false_locks"], metrics["recall"]
    (3.0, 1, None)
    """
    comparison = compare_trajectories(trajectory, ground_truth)
    return TrackingMetrics.from_comparison(comparison, false_lock_mm, pixel_mm).to_dict()


def list_localization_sources(trajectory: Trajectory) -> list[str]:
    """Return the distinct `Localization` values of the visible frames; of all frames if none is visible."""
    sources = trajectory.localizations[trajectory.visible] if trajectory.visible.any() else trajectory.localizations
    return list(dict.fromkeys(sources.tolist()))


def _reduce_values(statistic: Callable[[np.ndarray], Any], values: np.ndarray) -> Any:
    return statistic(values).tolist() if len(values) else None


def _compute_percentage(mask: np.ndarray) -> float | None:
    return _reduce_values(lambda values: 100 * values.mean(), mask)


def _compute_rms(values: np.ndarray) -> np.floating:
    return np.sqrt(np.mean(values**2))


def _compute_bias_corrected_error(offsets_mm: np.ndarray) -> np.floating:
    return np.linalg.norm(offsets_mm - offsets_mm.mean(axis=0), axis=1).mean()


def _compute_error_to_sigma(errors_mm: np.ndarray, sigmas_mm: np.ndarray) -> float | None:
    """Return RMS error over RMS sigma: 1 for a calibrated uncertainty, above 1 for an underestimated one."""
    has_sigma = sigmas_mm > 0
    return float(_compute_rms(errors_mm[has_sigma]) / _compute_rms(sigmas_mm[has_sigma])) if has_sigma.any() else None


def _compute_amplitude_ratios(comparison: Comparison) -> list[float | None]:
    """Return the tracked over the true SD along the true principal axis, then along R, A and S."""
    if not comparison.verified.any():
        return [None] * 4
    truth_ras = comparison.truth_ras[comparison.verified]
    axes = np.column_stack([compute_principal_axis(truth_ras), np.eye(3)])
    tracked_sds_mm = (comparison.trajectory.positions_ras[comparison.verified] @ axes).std(axis=0)
    true_sds_mm = (truth_ras @ axes).std(axis=0)
    return [
        float(tracked_sd / true_sd) if true_sd >= MIN_MOTION_SD_MM else None
        for tracked_sd, true_sd in zip(tracked_sds_mm, true_sds_mm, strict=True)
    ]
