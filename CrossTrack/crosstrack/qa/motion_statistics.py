"""Statistics of respiratory motion: range, period, irregularity, baseline drift and hysteresis.

References
----------
P. J. Keall et al., "The management of respiratory motion in radiation oncology: report of AAPM Task Group 76",
Medical Physics 33(10), 3874-3900, 2006.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from ..data import Trace
from .breath_holds import compute_hold_mask, find_breath_holds
from .respiratory_cycles import (
    BASELINE_WINDOW_S,
    RespiratoryCycle,
    estimate_exhale_direction,
    find_respiratory_cycles,
    project_signal,
    remove_baseline,
)
from .signals import find_matching_lags, resample_traces

TG76_LIMIT_MM = 5.0
"""Range above which AAPM Task Group 76 recommends motion management."""
MIN_CYCLE_COUNT = 3
"""For an SD or a trend."""
MAX_PERIODIC_SSD = 0.02
"""Below the normalized SSD of any minute of the public patient traces with itself, and above that of a noisy loop."""
MIN_REPEAT_S = 25.0


@dataclass(frozen=True)
class MotionStatistics:
    """Statistics of a trace. Those that need more respiratory cycles than it has are None.

    Parameters
    ----------
    range_mm : three floats
        Peak to peak along R, A and S.
    range_3d_mm : float
        Largest distance between two positions.
    period_s, amplitude_mm : float
        Means over the complete cycles.
    period_variation, amplitude_variation : float
        Coefficients of variation over the cycles, in percent.
    drift_mm_per_min : three floats
        Slope of the least-squares line through the end-exhale positions.
    hysteresis_mm : float
        Mean separation of the inhalation and exhalation paths at mid-amplitude.
    """

    range_mm: tuple[float, ...]
    range_3d_mm: float
    cycle_count: int
    period_s: float | None = None
    amplitude_mm: float | None = None
    period_variation: float | None = None
    amplitude_variation: float | None = None
    drift_mm_per_min: tuple[float, ...] | None = None
    hysteresis_mm: float | None = None


@dataclass(frozen=True)
class Tg76Assessment:
    """A motion range against the TG-76 limit. `exceeds_limit` is None if too few frames are known to exclude it."""

    range_mm: float
    is_lower_bound: bool
    exceeds_limit: bool | None
    limit_mm: float = TG76_LIMIT_MM


def compute_motion_statistics(trace: Trace) -> MotionStatistics:
    """Return the statistics of a trace, which may have gaps.

    Examples
    --------
    >>> times_s = np.arange(0, 20, 0.05)
    >>> statistics = compute_motion_statistics(Trace(times_s, np.outer(np.cos(np.pi * times_s / 2), [0, 3, 4])))
    >>> round(statistics.range_3d_mm, 2), round(statistics.period_s, 2)
    (10.0, 4.0)
    """
    cycles = find_breathing_cycles(trace)
    range_mm = tuple(np.ptp(trace.positions_ras, axis=0).tolist())
    statistics = MotionStatistics(range_mm, _compute_diameter(trace.positions_ras), len(cycles))
    if not cycles:
        return statistics
    periods_s = np.array([cycle.period_s for cycle in cycles])
    amplitudes_mm = np.array([cycle.amplitude_mm for cycle in cycles])
    hysteresis_vectors = [cycle.hysteresis_mm for cycle in cycles if cycle.hysteresis_mm is not None]
    statistics = replace(
        statistics,
        period_s=float(periods_s.mean()),
        amplitude_mm=float(amplitudes_mm.mean()),
        hysteresis_mm=float(np.linalg.norm(np.mean(hysteresis_vectors, axis=0))) if hysteresis_vectors else None,
    )
    if len(cycles) < MIN_CYCLE_COUNT:
        return statistics
    exhale_times_min = np.array([cycle.exhale_s - cycles[0].exhale_s for cycle in cycles]) / 60
    slope, _ = np.polyfit(exhale_times_min, [cycle.exhale_ras for cycle in cycles], 1)
    return replace(
        statistics,
        period_variation=float(100 * periods_s.std(ddof=1) / periods_s.mean()),
        amplitude_variation=float(100 * amplitudes_mm.std(ddof=1) / amplitudes_mm.mean()),
        drift_mm_per_min=tuple(slope.tolist()),
    )


def find_breathing_cycles(trace: Trace) -> list[RespiratoryCycle]:
    """Return the complete cycles of a trace, without those that contain a breath hold."""
    (signal,) = resample_traces(trace)
    valid_mask = signal.valid_mask & ~compute_hold_mask(signal.times_s, find_breath_holds(trace))
    return find_respiratory_cycles(replace(signal, valid_mask=valid_mask)) if valid_mask.any() else []


def assess_tg76(statistics: MotionStatistics, times_s: np.ndarray, valid_mask: np.ndarray) -> Tg76Assessment:
    """Compare the 3D range with the TG-76 limit.

    A tumor leaves the planes at the extremes of its motion, so gaps bias the range low.

    Parameters
    ----------
    times_s, valid_mask : (n,) ndarray
        The times of all frames, and the frames that `statistics` was computed from.
    """
    is_long_enough = statistics.cycle_count > 0 or np.ptp(times_s) >= BASELINE_WINDOW_S
    exceeds_limit = round(statistics.range_3d_mm, 9) > TG76_LIMIT_MM
    is_conclusive = exceeds_limit or (is_long_enough and valid_mask.mean() >= 0.95)
    return Tg76Assessment(statistics.range_3d_mm, not valid_mask.all(), exceeds_limit if is_conclusive else None)


def is_periodic(trace: Trace) -> bool:
    """Whether a trace loops one or more cycles: it repeats itself more exactly than a patient's breathing does."""
    return compute_lagged_difference(trace) < MAX_PERIODIC_SSD


def compute_lagged_difference(trace: Trace) -> float:
    """Return the smallest normalized SSD (see `find_matching_lags`) between a trace and a delayed copy of it."""
    (signal,) = resample_traces(trace)
    if signal.valid_duration_s < MIN_REPEAT_S:
        return 1.0
    direction = estimate_exhale_direction(signal)
    elapsed_s = signal.times_s - signal.times_s[0]
    projection = project_signal(signal, direction)
    projection -= np.polyval(np.polyfit(elapsed_s, projection, 1), elapsed_s)
    breathing = replace(signal, values=projection[:, None])
    lags_s, normalized_ssd = find_matching_lags(breathing, breathing, MIN_REPEAT_S)
    # A drifting baseline matches itself at any short lag, so normalize by the respiratory variance alone.
    respiratory_variance = (remove_baseline(signal) @ direction)[signal.valid_mask].var()
    variance_ratio = projection[signal.valid_mask].var() / max(respiratory_variance, 1e-9)
    return float(normalized_ssd[lags_s > 0.5].min(initial=1.0) * max(variance_ratio, 1.0))


def _compute_diameter(points: np.ndarray) -> float:
    """Return the largest distance between two points (n, 3), both of which are vertices of the convex hull."""
    # Every sample of a noise-free loop is a vertex, so merge points on a 5 um grid to bound the pairwise distances.
    points = points[np.unique(np.round(points / 0.005), axis=0, return_index=True)[1]]
    if len(points) > 4:
        # "QJ" perturbs the input, so that collinear and coplanar points have a hull.
        points = points[ConvexHull(points - points[0], qhull_options="QJ").vertices]
    blocks = np.array_split(points, len(points) // 256 + 1)
    return max(float(cdist(block, points).max()) for block in blocks)
