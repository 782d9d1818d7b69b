"""Validate timestamps, and repair isolated wrong ones."""

import numpy as np

_MAX_OUTLIER_FRACTION = 0.02
_MEDIAN_HALF_WIDTH = 5
_MIN_FRAME_INTERVAL_S = 0.001
_MAX_FRAME_INTERVAL_S = 5.0
"""About one respiratory period. Milliseconds that are labeled as seconds exceed it at up to 200 Hz."""


def repair_timestamps(times: np.ndarray, counter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace isolated timestamps that are missing or contradict a frame counter.

    Parameters
    ----------
    times : (n,) ndarray
        Timestamps in any unit; NaN where missing.
    counter : (n,) ndarray
        Frame numbers, acquired at a constant rate.

    Returns
    -------
    times : (n,) ndarray
        The repaired timestamps; the input if more than one and more than 2% are outliers, or if it remains unordered.
    is_outlier : (n,) bool ndarray
        The timestamps that were replaced.
    """
    unchanged = times, np.zeros(len(times), bool)
    is_finite = np.isfinite(times)
    if is_finite.sum() <= _MEDIAN_HALF_WIDTH or (np.diff(counter) <= 0).any():
        return unchanged
    intervals = np.diff(times[is_finite])
    interval = np.median(intervals)
    slope = np.median(intervals / np.diff(counter[is_finite]))
    # A wrong first or last timestamp can keep the order, and then shows only as a jump.
    has_end_jump = intervals[[0, -1]].max() > 100 * interval
    if slope <= 0 or (is_finite.all() and intervals.min() >= 0 and not has_end_jump):
        return unchanged

    # The running median follows clock drift and pauses.
    residuals = np.where(is_finite, times - slope * counter, np.nan)
    padded = np.pad(residuals[is_finite], _MEDIAN_HALF_WIDTH, "reflect")
    baseline = np.median(np.lib.stride_tricks.sliding_window_view(padded, 2 * _MEDIAN_HALF_WIDTH + 1), axis=1)
    is_outlier = ~is_finite
    is_outlier[is_finite] = np.abs(residuals[is_finite] - baseline) > interval
    if is_outlier.sum() > max(1, _MAX_OUTLIER_FRACTION * len(times)):
        return unchanged
    interpolated = slope * counter + np.interp(counter, counter[~is_outlier], residuals[~is_outlier])
    repaired = np.where(is_outlier, interpolated, times)
    return (repaired, is_outlier) if (np.diff(repaired) >= 0).all() else unchanged


def describe_invalid_timing(times_s: np.ndarray) -> str | None:
    """Return why the (n,) frame times of one plane, in seconds, cannot be acquisition times; None if they can."""
    intervals_s = np.diff(times_s)
    if intervals_s.size == 0 or not (intervals_s >= 0).all():  # Recording reports the first unordered frame
        return None
    interval_s = float(np.quantile(intervals_s, 0.5, method="lower"))
    if interval_s == 0:
        return "Most consecutive frames have identical timestamps."
    if _MIN_FRAME_INTERVAL_S <= interval_s <= _MAX_FRAME_INTERVAL_S:
        return None
    return (
        f"The median frame interval is {interval_s:.3g} s; expected {_MIN_FRAME_INTERVAL_S:g} to "
        f"{_MAX_FRAME_INTERVAL_S:g} s. The time unit in the file may be wrong."
    )
