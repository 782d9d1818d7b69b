"""Segmentation of a trace into respiratory cycles."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.signal import find_peaks

from .signals import Signal, compute_principal_axis, find_runs

SMOOTHING_SD_S = 0.1
BASELINE_WINDOW_S = 15.0
"""Width of the moving average that separates baseline drift from breathing."""
MIN_AMPLITUDE_MM = 1.0
MIN_AMPLITUDE_FRACTION = 0.3
"""Of the typical amplitude. Smaller half-cycles are noise or cardiac motion."""
MAX_GAP_FRACTION = 0.4
"""Of a cycle's period. A longer gap could contain a second cycle."""
_DETECTION_SD_FRACTION = 1 / 12
"""Of the median period. This smoothing retains 87% of a cycle's amplitude, and suppresses brief artifacts."""
_MIN_SI_COMPONENT = 0.5
_MIN_SKEWNESS = 0.2


@dataclass(frozen=True, eq=False)
class RespiratoryCycle:
    """One complete cycle, from a mid-amplitude crossing to the next in the same direction.

    Parameters
    ----------
    amplitude_mm : float
        Peak to peak, along the principal axis.
    exhale_s, exhale_ras : float, (3,) ndarray
        Time and position of end-exhale.
    hysteresis_mm : (3,) ndarray or None
        Vector from the exhalation path to the inhalation path at mid-amplitude; None if either lies in a gap.
    """

    period_s: float
    amplitude_mm: float
    exhale_s: float
    exhale_ras: np.ndarray
    hysteresis_mm: np.ndarray | None


def remove_baseline(signal: Signal) -> np.ndarray:
    """Return the values (n, axes) minus their moving average over `BASELINE_WINDOW_S`."""
    window_size = max(round(BASELINE_WINDOW_S / signal.interval_s), 1)
    return signal.values - ndimage.uniform_filter1d(signal.values, window_size, axis=0)


def estimate_exhale_direction(signal: Signal) -> np.ndarray:
    """Return the unit vector (3,) in RAS from end-inhale to end-exhale: the principal axis without baseline drift.

    If the axis is within 60 degrees of SI, end-exhale is its superior end. Otherwise it is the end at which the
    motion dwells longer or, for symmetric motion, the posterior end, as for a marker on a supine patient's abdomen.
    """
    detrended = remove_baseline(signal)[signal.valid_mask]
    axis = compute_principal_axis(detrended)
    displacement_mm = (detrended - detrended.mean(axis=0)) @ axis
    third_moment = np.mean(displacement_mm**3)
    if abs(axis[2]) < _MIN_SI_COMPONENT and abs(third_moment) > _MIN_SKEWNESS * displacement_mm.std() ** 3:
        return -axis * np.sign(third_moment)
    return orient_axis_by_anatomy(axis)


def orient_axis_by_anatomy(axis: np.ndarray) -> np.ndarray:
    """Return the unit vector (3,) with the sign of exhalation: superior if within 60 degrees of SI, else posterior."""
    if abs(axis[2]) >= _MIN_SI_COMPONENT:
        return axis * np.sign(axis[2])
    return axis if axis[1] <= 0 else -axis


def project_signal(signal: Signal, direction: np.ndarray) -> np.ndarray:
    """Return the Gaussian-smoothed component (n,) of the signal along a unit vector (3,), in mm."""
    return ndimage.gaussian_filter1d(signal.values @ direction, SMOOTHING_SD_S / signal.interval_s, mode="nearest")


def find_respiratory_cycles(signal: Signal) -> list[RespiratoryCycle]:
    """Return the complete cycles, timed at mid-amplitude, since the extrema are flat or out of plane."""
    direction = estimate_exhale_direction(signal)
    projection = project_signal(signal, direction)
    typical_amplitude_mm = np.ptp(np.percentile(remove_baseline(signal)[signal.valid_mask] @ direction, [5, 95]))
    extrema = _find_cycle_extrema(projection, max(MIN_AMPLITUDE_MM, MIN_AMPLITUDE_FRACTION * typical_amplitude_mm))
    if len(extrema) < 4:
        return []
    mid_levels = (projection[extrema[:-1]] + projection[extrema[1:]]) / 2
    mid_levels[[0, -1]] = mid_levels[[1, -2]]  # The first and the last half-cycle are truncated.
    crossings = [
        _find_crossing(projection, *half_cycle, level)
        for half_cycle, level in zip(pairwise(extrema), mid_levels, strict=True)
    ]

    def measure_cycle(index: int) -> RespiratoryCycle | None:
        start = crossings[index]
        stop = crossings[index + 2]
        if start is None or stop is None:
            return None
        gap_lengths = np.diff(find_runs(~signal.valid_mask[int(start) : int(stop) + 1]))
        if gap_lengths.max(initial=0) > MAX_GAP_FRACTION * (stop - start):
            return None
        inhale_index, exhale_index = sorted(extrema[index + 1 : index + 3], key=projection.__getitem__)
        return RespiratoryCycle(
            period_s=(stop - start) * signal.interval_s,
            # From the unsmoothed values, since smoothing attenuates the peaks.
            amplitude_mm=(signal.values[exhale_index] - signal.values[inhale_index]) @ direction,
            exhale_s=signal.times_s[exhale_index],
            exhale_ras=signal.values[exhale_index],
            hysteresis_mm=_measure_hysteresis(signal, projection, extrema[index : index + 3], mid_levels[index + 1]),
        )

    # Cycles start at every inhalation or at every exhalation, whichever gives more of them.
    partitions = [list(filter(None, map(measure_cycle, range(first, len(crossings) - 2, 2)))) for first in (0, 1)]
    return max(partitions, key=len)


def find_extrema(projection: np.ndarray, min_prominence: float) -> list[int]:
    """Return the indices of the alternating minima and maxima, including those of the truncated half-cycles."""
    peaks = []
    for values in (projection, -projection):
        # The padding lets the first and the last sample be peaks. The ramp breaks ties between equal peaks.
        padded = np.pad(values - 1e-12 * np.arange(len(values)), 1, constant_values=values.min() - min_prominence)
        peaks += (find_peaks(padded, prominence=min_prominence)[0] - 1).tolist()
    return sorted(peaks)


def _find_cycle_extrema(projection: np.ndarray, min_prominence: float) -> list[int]:
    """Return those of `find_extrema` that remain after smoothing on the time scale of the breathing."""
    extrema = find_extrema(projection, min_prominence)
    if len(extrema) < 4:
        return extrema
    period_samples = np.median(np.subtract(extrema[2:], extrema[:-2]))
    smoothed = ndimage.gaussian_filter1d(projection, _DETECTION_SD_FRACTION * period_samples, mode="nearest")
    coarse = np.array(find_extrema(smoothed, 0.87 * min_prominence))
    if len(coarse) < 4:
        return coarse.tolist()
    edges = [0, *((coarse[:-1] + coarse[1:] + 1) // 2), len(projection)]
    first_sign = np.sign(smoothed[coarse[0]] - smoothed[coarse[1]])
    return [
        int(start + np.argmax(first_sign * (-1) ** index * projection[start:stop]))
        for index, (start, stop) in enumerate(pairwise(edges))
    ]


def _find_crossing(projection: np.ndarray, start: int, stop: int, level: float) -> float | None:
    """Return the fractional index at which a half-cycle crosses `level`, or None."""
    rising = (projection[start : stop + 1] - level) * np.sign(projection[stop] - projection[start])
    if not rising[0] <= 0 <= rising[-1]:
        return None
    return start + float(np.interp(0, np.maximum.accumulate(rising), np.arange(len(rising))))


def _measure_hysteresis(signal: Signal, projection: np.ndarray, extrema: list[int], level: float) -> np.ndarray | None:
    points = []
    for half_cycle in pairwise(extrema):
        crossing = _find_crossing(projection, *half_cycle, level)
        if crossing is None:
            return None
        index = min(int(crossing), len(projection) - 2)
        if not signal.valid_mask[index]:
            return None
        points.append(signal.values[index] + (crossing - index) * (signal.values[index + 1] - signal.values[index]))
    return (points[0] - points[1]) * np.sign(projection[extrema[0]] - projection[extrema[1]])
