"""Uniform resampling of traces, and their normalized difference as a function of lag."""

from dataclasses import dataclass

import numpy as np

from ..data import Trace, Trajectory

RESAMPLING_INTERVAL_S = 0.04
MAX_SAMPLE_COUNT = 2**20
"""Eleven hours at `RESAMPLING_INTERVAL_S`. A longer trace is resampled at a longer interval."""
TIME_TOLERANCE_S = 0.001
"""Timestamps that differ by no more than this are equal but for rounding."""
MIN_GAP_S = 0.5


@dataclass(frozen=True, eq=False)
class Signal:
    """Uniformly sampled `values` (n, axes). They are interpolated across gaps, where `valid_mask` (n,) is False."""

    times_s: np.ndarray
    values: np.ndarray
    valid_mask: np.ndarray
    interval_s: float

    @property
    def valid_duration_s(self) -> float:
        return float(self.valid_mask.sum() * self.interval_s)


def match_times(times_s: np.ndarray, sample_times_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Locate query times among the increasing times of a trace's samples.

    Returns
    -------
    snapped_times_s : (n,) ndarray
        `times_s`, each replaced by the sample time within `TIME_TOLERANCE_S` of it, if there is one.
    covered_mask : (n,) bool ndarray
        True for times on a sample, or between two samples that no gap separates.
    """
    next_indices = np.searchsorted(sample_times_s, times_s)
    previous_s = sample_times_s[np.maximum(next_indices - 1, 0)]
    next_s = sample_times_s[np.minimum(next_indices, len(sample_times_s) - 1)]
    nearest_s = np.where(times_s - previous_s < next_s - times_s, previous_s, next_s)
    is_on_sample = np.abs(times_s - nearest_s) <= TIME_TOLERANCE_S
    is_between = (previous_s < times_s) & (times_s < next_s)
    is_gap = next_s - previous_s > compute_gap_threshold_s(sample_times_s)
    return np.where(is_on_sample, nearest_s, times_s), is_on_sample | (is_between & ~is_gap)


def compute_gap_threshold_s(sample_times_s: np.ndarray) -> float:
    """Return the sampling interval above which two consecutive samples enclose a gap."""
    intervals_s = np.diff(np.unique(sample_times_s))
    return max(MIN_GAP_S, 3 * float(np.median(intervals_s))) if intervals_s.size else MIN_GAP_S


def find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the start and stop index (k, 2) of each run of True in a boolean array (n,).

    Examples
    --------
    >>> find_runs(np.array([True, True, False, True])).tolist()
    [[0, 2], [3, 4]]
    """
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def extract_visible_trace(trajectory: Trajectory) -> Trace | None:
    """Return the positions of the visible frames, or None if there are none."""
    visible = trajectory.visible
    return Trace(trajectory.times_s[visible], trajectory.positions_ras[visible]) if visible.any() else None


def resample_traces(*traces: Trace) -> list[Signal]:
    """Resample traces linearly at one common interval, each from its own first sample."""
    interval_s = max(RESAMPLING_INTERVAL_S, max(trace.duration_s for trace in traces) / MAX_SAMPLE_COUNT)
    signals = []
    for trace in traces:
        times_s = trace.times_s[0] + interval_s * np.arange(int(trace.duration_s / interval_s) + 1)
        _, valid_mask = match_times(times_s, trace.times_s)
        signals.append(Signal(times_s, trace.at(times_s), valid_mask, interval_s))
    return signals


def compute_principal_axis(positions: np.ndarray) -> np.ndarray:
    """Return the first principal component (3,) of positions (n, 3), as a unit vector of arbitrary sign."""
    centered = positions - positions.mean(axis=0)
    return np.linalg.eigh(centered.T @ centered)[1][:, -1]


def find_matching_lags(fixed: Signal, moving: Signal, min_overlap_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Find the local minima of the normalized sum of squared differences (SSD) over all delays of `moving`.

    The normalized SSD is the variance of the difference over the sum of the two variances, where both signals are
    valid: 0 for the same motion about any origin, 1 for uncorrelated motion.

    Returns
    -------
    lags_s, normalized_ssd : (k,) ndarray
        The minima at which the signals overlap by `min_overlap_s` or more, refined by parabolic interpolation.
    """
    ssd, overlap_counts = _compute_normalized_ssd(fixed, moving)
    ssd[overlap_counts * fixed.interval_s < min_overlap_s] = np.nan
    minima = 1 + np.flatnonzero((ssd[1:-1] < ssd[:-2]) & (ssd[1:-1] <= ssd[2:]))
    slope = (ssd[minima + 1] - ssd[minima - 1]) / 2
    curvature = ssd[minima + 1] + ssd[minima - 1] - 2 * ssd[minima]
    lag_samples = minima - slope / curvature - (len(moving.times_s) - 1)
    lags_s = fixed.times_s[0] - moving.times_s[0] + lag_samples * fixed.interval_s
    return lags_s, np.maximum(ssd[minima] - slope**2 / (2 * curvature), 0)


def _compute_normalized_ssd(fixed: Signal, moving: Signal) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized SSD and the overlap count at every lag. Each masked sum is an FFT cross-correlation."""
    lag_count = len(fixed.times_s) + len(moving.times_s) - 1
    fft_size = 1 << lag_count.bit_length()

    def cross_correlate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        spectrum = np.fft.rfft(first, fft_size) * np.fft.rfft(second[..., ::-1], fft_size)
        return np.fft.irfft(spectrum, fft_size)[..., :lag_count]

    x, y = ((signal.values - signal.values.mean(axis=0)).T * signal.valid_mask for signal in (fixed, moving))
    x_mask = fixed.valid_mask.astype(float)
    y_mask = moving.valid_mask.astype(float)
    overlap_counts = cross_correlate(x_mask, y_mask).round()
    counts = np.maximum(overlap_counts, 1)
    sum_x = cross_correlate(x, y_mask)
    sum_y = cross_correlate(x_mask, y)
    sum_of_squares = cross_correlate((x**2).sum(axis=0), y_mask) + cross_correlate(x_mask, (y**2).sum(axis=0))
    variance_sum = sum_of_squares - (sum_x**2 + sum_y**2).sum(axis=0) / counts
    covariance = (cross_correlate(x, y) - sum_x * sum_y / counts).sum(axis=0)
    return 1 - 2 * covariance / np.maximum(variance_sum, 1e-6 * counts), overlap_counts
