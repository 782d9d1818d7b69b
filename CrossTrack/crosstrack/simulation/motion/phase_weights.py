"""Temporal interpolation weights for the phases of a 4DCT."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ...data import Trace
from ...errors import InputError

type WeightFunction = Callable[[ArrayLike], np.ndarray]
"""Maps times (...) in seconds to weights (..., phases) that sum to 1."""

_CYCLE_SAMPLE_COUNT = 200
_SIGNAL_INTERVAL_S = 0.02
_DERIVATIVE_SIGMA_S = 0.25
_AMPLITUDE_LIMITS = (-0.25, 1.5)


def build_periodic_weights(percents: ArrayLike, start_percent: float, period_s: float) -> WeightFunction:
    """Return weights that traverse the phases `percents` at a constant rate, from `start_percent` at time 0."""
    spline = build_phase_spline(percents)
    return lambda times_s: spline(start_percent + 100 * np.asarray(times_s) / period_s)


def build_trace_weights(percents: ArrayLike, displacements_mm: np.ndarray, trace: Trace) -> WeightFunction:
    """Return weights that follow a respiratory signal.

    The signal's 5th to 95th percentile maps to the range from end-exhale to end-inhale, and amplitudes outside it are
    extrapolated linearly. Inhalation and exhalation each use their own phases, which preserves hysteresis.

    Parameters
    ----------
    percents : (phases,) array_like
    displacements_mm : (phases, 3) ndarray
        Tumor displacement in each phase, in RAS.
    trace : Trace
    """
    spline, count = build_phase_spline(percents), _CYCLE_SAMPLE_COUNT
    cycle_percents = np.linspace(0, 100, count, endpoint=False)
    cycle_amplitudes = project_on_inhale_axis(spline(cycle_percents) @ displacements_mm)
    cycle_amplitudes = (cycle_amplitudes - cycle_amplitudes.min()) / (np.ptp(cycle_amplitudes) or 1.0)
    inhalation_indices, exhalation_indices = split_cycle(cycle_amplitudes)
    exhale_weights, inhale_weights = spline(cycle_percents[inhalation_indices[[0, -1]]])
    signal_times_s, signal, inhalation_weights = _normalize_signal(trace)

    def interpolate_half_cycle(indices: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        unwrapped_percents = np.unwrap(cycle_percents[indices], period=100)
        return spline(np.interp(amplitudes, np.maximum.accumulate(cycle_amplitudes[indices]), unwrapped_percents))

    def compute_weights(times_s: ArrayLike) -> np.ndarray:
        times_s = np.asarray(times_s, float)
        amplitudes = np.interp(times_s, signal_times_s, signal)
        fraction = np.interp(times_s, signal_times_s, inhalation_weights)[..., None]
        weights = fraction * interpolate_half_cycle(inhalation_indices, amplitudes)
        weights += (1 - fraction) * interpolate_half_cycle(exhalation_indices, amplitudes)
        excess = amplitudes - np.clip(amplitudes, 0, 1)
        return weights + excess[..., None] * (inhale_weights - exhale_weights)

    return compute_weights


def build_phase_spline(percents: ArrayLike) -> Callable[[ArrayLike], np.ndarray]:
    """Return the periodic cubic spline from a phase in percent to the weights of the phases `percents`."""
    from scipy.interpolate import CubicSpline  # slow to import, and needed only for a 4DCT

    knots = np.asarray(percents, dtype=float) % 100
    order = np.argsort(knots)
    closed_order = [*order, order[0]]
    return CubicSpline([*knots[order], knots[order[0]] + 100], np.eye(len(knots))[closed_order], bc_type="periodic")


def split_cycle(amplitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of inhalation and of exhalation in one (n,) cycle, each ordered from end-exhale."""
    exhale_index, inhale_index, count = amplitudes.argmin(), amplitudes.argmax(), len(amplitudes)
    inhalation_indices = (exhale_index + np.arange((inhale_index - exhale_index) % count + 1)) % count
    exhalation_indices = (exhale_index - np.arange((exhale_index - inhale_index) % count + 1)) % count
    return inhalation_indices, exhalation_indices


def project_on_inhale_axis(positions_ras: np.ndarray) -> np.ndarray:
    """Return the first principal component of (n, 3) positions, positive toward inhale (inferior or anterior)."""
    centered = positions_ras - positions_ras.mean(axis=0)
    axis = np.linalg.eigh(centered.T @ centered)[1][:, -1]
    return centered @ axis * np.copysign(1, axis @ (0.01, 0.3, -1))


def _normalize_signal(trace: Trace) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return times from the trace's start, amplitudes (0 at exhale, 1 at inhale) and a soft inhalation indicator."""
    times_s = np.arange(0, trace.duration_s + 2 * _SIGNAL_INTERVAL_S, _SIGNAL_INTERVAL_S)
    signal = project_on_inhale_axis(trace.at(trace.times_s[0] + times_s))
    exhale_value, inhale_value = np.percentile(signal, [5, 95])
    if inhale_value - exhale_value < 1e-6:
        raise InputError("The trace is constant; expected a respiratory signal to select 4DCT phases.", trace.name)
    signal = np.clip((signal - exhale_value) / (inhale_value - exhale_value), *_AMPLITUDE_LIMITS)
    rate = ndimage.gaussian_filter1d(signal, _DERIVATIVE_SIGMA_S / _SIGNAL_INTERVAL_S, order=1) / _SIGNAL_INTERVAL_S
    return times_s, signal, 0.5 + 0.5 * np.tanh(rate / 0.15)
