"""Temporal and spatial alignment of a phantom's programmed trace to the frames' clock and to room coordinates."""

from dataclasses import replace

import numpy as np

from ..data import Trace, Trajectory
from ..errors import InputError
from .settings import Alignment
from .signals import extract_visible_trace, find_matching_lags, match_times, resample_traces
from .tracking_metrics import MIN_MOTION_SD_MM, AlignmentMetrics, compare_trajectories, compute_tracking_metrics

_AXIS_DIRECTIONS = dict(zip("RASLPI", np.vstack([np.eye(3), -np.eye(3)]), strict=True))
_MAX_NORMALIZED_SSD = 0.5


def align_ground_truth(
    trajectory: Trajectory, ground_truth: Trace, alignment: Alignment
) -> tuple[Trace, AlignmentMetrics | None]:
    """Apply the specified alignment, and fit the time offset and the origin if it requests that.

    Returns
    -------
    aligned_truth : Trace
        On the frames' clock, in RAS mm.
    metrics : AlignmentMetrics or None
        None for the identity alignment.
    """
    if alignment == Alignment():
        return ground_truth, None
    specified_truth = apply_alignment(ground_truth, alignment)
    fitted = alignment
    is_ambiguous = False
    if alignment.fit_offset:
        offset_s, is_ambiguous = fit_time_offset(trajectory, specified_truth)
        fitted = replace(fitted, time_offset_s=alignment.time_offset_s + offset_s)
    if alignment.fit_origin:
        shift_ras = fit_origin(trajectory, apply_alignment(ground_truth, fitted))
        fitted = replace(fitted, origin_ras=shift_ras + alignment.origin_ras)
    has_specified_values = replace(alignment, fit_offset=False, fit_origin=False) != Alignment()
    is_partly_fitted = has_specified_values and fitted != alignment
    metrics = AlignmentMetrics(
        time_offset_s=fitted.time_offset_s,
        origin_ras=list(fitted.origin_ras),
        axes=fitted.axes,
        fit_offset=fitted.fit_offset,
        fit_origin=fitted.fit_origin,
        offset_is_ambiguous=is_ambiguous,
        raw=_compute_errors(trajectory, ground_truth),
        before_fit=_compute_errors(trajectory, specified_truth) if is_partly_fitted else None,
    )
    return apply_alignment(ground_truth, fitted), metrics


def apply_alignment(ground_truth: Trace, alignment: Alignment) -> Trace:
    """Apply an alignment's axes, origin and time offset, without fitting."""
    to_ras = np.array([_AXIS_DIRECTIONS[letter] for letter in alignment.axes])
    positions_ras = ground_truth.positions_ras @ to_ras + alignment.origin_ras
    return replace(ground_truth, times_s=ground_truth.times_s + alignment.time_offset_s, positions_ras=positions_ras)


def fit_time_offset(trajectory: Trajectory, ground_truth: Trace) -> tuple[float, bool]:
    """Fit the time offset by the normalized SSD of the visible motion, which is independent of the origin.

    A periodic trace matches once per period. Then the smallest offset is chosen or, if the clocks do not overlap,
    the one that best aligns the first samples.

    Returns
    -------
    offset_s : float
        To be added to the ground truth's times.
    is_ambiguous : bool
        Whether other offsets match equally well.
    """
    true_sd_mm = ground_truth.positions_ras.std(axis=0).max()
    if true_sd_mm < MIN_MOTION_SD_MM:
        raise InputError(
            f"{ground_truth.name}: The ground truth is static (SD {true_sd_mm:.2f} mm). "
            f"Fitting a time offset requires an SD of at least {MIN_MOTION_SD_MM:g} mm."
        )
    lags_s = normalized_ssd = np.empty(0)
    visible_trace = extract_visible_trace(trajectory)
    if visible_trace is not None:
        tracked, programmed = resample_traces(visible_trace, ground_truth)
        min_overlap_s = max(min(tracked.valid_duration_s, programmed.valid_duration_s) / 2, 1.0)
        lags_s, normalized_ssd = find_matching_lags(tracked, programmed, min_overlap_s)
    if not (normalized_ssd < _MAX_NORMALIZED_SSD).any():
        raise InputError(
            f"{ground_truth.name}: The ground truth matches the tracked motion at no time offset. Check the axes and "
            "their signs, that the units are mm and seconds, and that the tumor was tracked while moving."
        )
    candidate_lags_s = lags_s[normalized_ssd <= 1.5 * normalized_ssd.min() + 1e-4]
    expected_lag_s = 0.0 if _has_overlap(trajectory, ground_truth) else trajectory.times_s[0] - ground_truth.times_s[0]
    return float(candidate_lags_s[np.abs(candidate_lags_s - expected_lag_s).argmin()]), len(candidate_lags_s) > 1


def fit_origin(trajectory: Trajectory, ground_truth: Trace) -> np.ndarray:
    """Return the least-squares translation (3,) of the ground truth, in mm, over the tracked in-plane frames."""
    comparison = compare_trajectories(trajectory, ground_truth)
    if not comparison.verified.any():
        raise InputError(
            f"{ground_truth.name}: The origin cannot be fitted, because no in-plane frame of the ground truth "
            "was tracked."
        )
    return comparison.offsets_mm[comparison.verified].mean(axis=0)


def _has_overlap(trajectory: Trajectory, ground_truth: Trace) -> bool:
    _, covered_mask = match_times(trajectory.times_s, ground_truth.times_s)
    return bool(covered_mask.any())


def _compute_errors(trajectory: Trajectory, ground_truth: Trace) -> dict[str, float | None]:
    metrics = compute_tracking_metrics(trajectory, ground_truth) if _has_overlap(trajectory, ground_truth) else {}
    return {name: metrics.get(name) for name in ("mean_mm", "p95_mm", "max_mm", "motion_mm")}
