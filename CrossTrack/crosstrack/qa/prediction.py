"""Online prediction of respiratory motion from the patient's own recent trace.

Each training sample is a feature vector of recent velocities and the offset from the baseline. A forecast selects the
nearest training samples and regresses the displacements that followed them: by locally weighted ridge regression with
coefficients shared by the three axes, and by a Gaussian process on the residuals. Both are fitted on demand, once per
training sample and horizon, so any horizon can be requested and high frame rates cost little more than low ones.

References
----------
C. G. Atkeson, A. W. Moore and S. Schaal, "Locally weighted learning", Artificial Intelligence Review 11, 11-73, 1997.
C. E. Rasmussen and C. K. I. Williams, "Gaussian Processes for Machine Learning", MIT Press, 2006.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..data import Trace
from ..errors import InputError
from ..progress import Progress, no_progress

WARM_UP_S = 30.0
MAX_HORIZON_S = 30.0

_HISTORY_S = 300.0
_TRAINING_INTERVAL_S = 0.19  # Closer training samples would be redundant.
_HORIZON_STEP_S = 0.05  # Horizons that differ by timestamp jitter share a model, whose displacement is scaled.
_BASELINE_TIME_CONSTANT_S = 10.0
_MIN_GAP_S = 0.5
_OUTLIER_LIMIT = 50.0  # In mm/s and in mm. It bounds the effect of one outlier on the baseline and the scales.
_TIME_TOLERANCE_S = 1e-6  # 0.6 - 0.4 < 0.2 in floating point.
_MAX_NEIGHBORS = 100
_MIN_NEIGHBORS = 8

# In units of the patient's RMS speed and RMS baseline offset, and so independent of the amplitude.
_OUTLIER_SPEED = 3.0
_DISTANCE_WEIGHT = 4.0
_KERNEL_LENGTH = 2.25
_NUGGET = 0.07
_LINEAR_WEIGHT = 0.5  # The Gaussian process, which does not extrapolate, models the remainder.
_EPSILON = 1e-9

_LAGS_S = np.array([0, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1.2, 1.6, 2.2, 3.0, 4.0])
_STENCIL_LAGS_S = np.r_[np.arange(20) * 0.02, 0.4 + np.arange(32) * 0.05, 2 + np.arange(37) * 0.1]


def _build_velocity_stencil() -> np.ndarray:
    """Return the matrix that maps the positions at `_STENCIL_LAGS_S` to the velocity features.

    These are the velocity over the last 0.2 s, those between the longer lags, and the differences of the two shortest
    from the first. Older positions are averaged over wider windows, which suppresses noise at high frame rates.
    """
    widths_s = np.maximum(0.4 * _LAGS_S, 0.02)
    windows = np.maximum(1 - np.abs(_STENCIL_LAGS_S - _LAGS_S[:, None]) / widths_s[:, None], 0)
    windows *= np.gradient(_STENCIL_LAGS_S)
    windows /= windows.sum(axis=1, keepdims=True)
    velocities = -np.diff(windows, axis=0) / np.diff(_LAGS_S)[:, None]
    latest_velocity = (windows[0] - windows[3]) / _LAGS_S[3]
    return np.vstack([latest_velocity, velocities[3:], 0.6 * (velocities[:2] - latest_velocity)])


_STENCIL = _build_velocity_stencil()
_FEATURE_WEIGHTS = np.r_[2.0, np.exp(-_LAGS_S[3:-1] / 1.8), 0.4, 0.4, 0.75]
_RIDGE_PENALTIES = 0.03 * np.r_[1, 1 + 5 * _LAGS_S[3:-1] ** 2, 1, 1, 3]


class Predictor:
    """Forecasts the position from a stream of measurements at any rate.

    It holds the last position for the first two seconds, and reaches full accuracy after about five cycles.

    Parameters
    ----------
    horizon_s : float
        Default interval from the last measurement to the forecast, in seconds.

    Examples
    --------
    >>> predictor = Predictor(0.4)
    >>> for time_s in np.arange(0, 40.1, 0.1):
    ...     predictor.update(time_s, [1, 1, 10 * np.sin(time_s * np.pi / 2)])
    >>> predictor.predict().round().tolist()
    [1.0, 1.0, 6.0]
    """

    def __init__(self, horizon_s: float) -> None:
        if not 0 <= horizon_s <= MAX_HORIZON_S:
            raise InputError(f"The horizon must be 0 to {MAX_HORIZON_S:g} seconds (not ms), but is {horizon_s:g}.")
        self.horizon_s = horizon_s
        self._measurements = _SlidingWindow(3)
        self._training_set = _SlidingWindow(3 * len(_FEATURE_WEIGHTS))
        self._baseline = np.zeros(3)
        self._mean_squares = np.zeros(2)  # Of the speed and of the baseline offset.
        self._models_by_step_count: dict[int, _LocalModel | None] = {}

    def update(self, time_s: float, position_ras: ArrayLike) -> None:
        """Add a measured position (3,) in mm. It is ignored if it is not finite or not newer than the last."""
        position = np.asarray(position_ras, dtype=float)
        interval_s = time_s - self._measurements.last_s
        if not (interval_s > 0 and math.isfinite(time_s + position.sum())):
            return
        self._measurements.append_sample(time_s, position)
        if interval_s > _HISTORY_S:
            self._baseline = position.copy()
        baseline_offset = (position - self._baseline).clip(-_OUTLIER_LIMIT, _OUTLIER_LIMIT)
        self._baseline += min(interval_s, 1.0) / _BASELINE_TIME_CONSTANT_S * baseline_offset
        if time_s - self._training_set.last_s >= _TRAINING_INTERVAL_S:
            features = self._compute_features()
            self._training_set.append_sample(time_s, features.ravel())
            self._models_by_step_count.clear()
            squares = np.minimum(np.square(features[[0, -1]]).sum(axis=1), _OUTLIER_LIMIT**2)
            self._mean_squares += (squares - self._mean_squares) / len(self._training_set.times_s)

    def predict(self, time_s: float | None = None) -> np.ndarray:
        """Return the position (3,) in mm at `time_s`; by default `horizon_s` after the last measurement."""
        if math.isinf(self._measurements.last_s):
            raise InputError("There is no measurement to forecast from.")
        horizon_s = self.horizon_s if time_s is None else time_s - self._measurements.last_s
        position = self._measurements.values[:, -1].copy()
        if horizon_s <= 0:
            return position
        step_count = max(round(horizon_s / _HORIZON_STEP_S), 1)
        if step_count not in self._models_by_step_count:
            self._models_by_step_count[step_count] = self._fit_local_model(step_count * _HORIZON_STEP_S)
        if (model := self._models_by_step_count[step_count]) is None:
            return position
        displacement = model.predict_displacement(self._compute_features())
        return position + horizon_s / (step_count * _HORIZON_STEP_S) * displacement

    def _compute_features(self) -> np.ndarray:
        """Return the feature vector (k, 3) of the last measurement."""
        positions = self._measurements.interpolate_values(self._measurements.last_s - _STENCIL_LAGS_S)
        return np.concatenate([_STENCIL @ positions, positions[:1] - self._baseline])

    def _fit_local_model(self, horizon_s: float) -> "_LocalModel | None":
        """Fit a model around the newest training sample, or return None if too few samples have a target."""
        candidate_indices = self._find_samples_with_target(horizon_s)
        if len(candidate_indices) < _MIN_NEIGHBORS:
            return None
        rms_speed, rms_offset = np.sqrt(self._mean_squares + _EPSILON)
        scales = np.append(np.full(len(_STENCIL), rms_speed), rms_offset)
        neighbor_indices = self._find_nearest_neighbors(candidate_indices, _FEATURE_WEIGHTS / scales)
        times_s = self._training_set.times_s[neighbor_indices]
        starts = self._measurements.interpolate_values(times_s)
        ends = self._measurements.interpolate_values(times_s + horizon_s)
        features = self._training_set.values[:, np.append(neighbor_indices, -1)].T.reshape(-1, len(scales), 3)
        return _LocalModel(features, ends - starts, scales)

    def _find_samples_with_target(self, horizon_s: float) -> np.ndarray:
        """Return the indices of the training samples whose position `horizon_s` later was measured."""
        times_s = self._training_set.times_s
        target_times_s = times_s + (horizon_s - _TIME_TOLERANCE_S)
        gap_threshold_s = max(_MIN_GAP_S, 2.5 * (times_s[-1] - times_s[0]) / len(times_s))
        gap_indices = np.flatnonzero(np.diff(times_s) > gap_threshold_s)
        gap_edges_s = np.column_stack([times_s[gap_indices], times_s[gap_indices + 1] - 2 * _TIME_TOLERANCE_S]).ravel()
        is_in_gap = np.searchsorted(gap_edges_s, target_times_s) % 2 == 1
        return np.flatnonzero((target_times_s <= times_s[-1]) & ~is_in_gap)

    def _find_nearest_neighbors(self, candidate_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(candidate_indices) <= _MAX_NEIGHBORS:
            return candidate_indices
        differences = self._training_set.values - self._training_set.values[:, -1:]
        distances = np.repeat(weights**2, 3) @ np.square(differences, out=differences)
        return candidate_indices[np.argpartition(distances[candidate_indices], _MAX_NEIGHBORS)[:_MAX_NEIGHBORS]]


class _LocalModel:
    """A regression of the displacement on the features, valid near one feature vector.

    Parameters
    ----------
    features : (n + 1, k, 3) ndarray
        The feature vectors of the n neighbors, then the one around which the model is fitted.
    targets : (n, 3) ndarray
        The neighbors' displacements in mm.
    scales : (k,) ndarray
        The divisor of each feature.
    """

    def __init__(self, features: np.ndarray, targets: np.ndarray, scales: np.ndarray) -> None:
        self._scales = scales[:, None]
        features = features / self._scales
        # Limit the targets and the forecast to a multiple of the 95th percentile of the targets.
        self._max_norm_mm = 1.5 * np.sort(np.linalg.norm(targets, axis=1))[int(0.95 * len(targets))]
        targets = _clip_norm(targets, self._max_norm_mm)
        points = (features * _FEATURE_WEIGHTS[:, None]).reshape(len(features), -1)
        self._points = points[:-1]
        gram = points @ points.T
        squared_distances = np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0)
        regressors = _compute_regressors(features[:-1])
        weights = 1 / (1 + _DISTANCE_WEIGHT * squared_distances[-1, :-1])
        self._coefficients = _fit_weighted_ridge(regressors, targets, weights)
        linear = regressors @ self._coefficients

        # A large residual indicates a cough or a tracking error, and increases that sample's noise variance.
        squared_residuals = np.square(targets - linear).sum(axis=1)
        noise_variances = _NUGGET * (1 + squared_residuals / (0.7 * squared_residuals.mean() + _EPSILON))
        covariance = _compute_kernel(squared_distances[:-1, :-1]) + np.diag(noise_variances)
        self._dual_coefficients = np.linalg.solve(covariance, targets - _LINEAR_WEIGHT * linear)

    def predict_displacement(self, features: np.ndarray) -> np.ndarray:
        """Return the displacement (3,) in mm for a feature vector (k, 3)."""
        features = features / self._scales
        differences = self._points - (features * _FEATURE_WEIGHTS[:, None]).ravel()
        residual = _compute_kernel(np.vecdot(differences, differences)) @ self._dual_coefficients
        linear = _compute_regressors(features) @ self._coefficients
        return _clip_norm(_LINEAR_WEIGHT * linear + residual, self._max_norm_mm)


def _compute_kernel(squared_distances: np.ndarray) -> np.ndarray:
    return np.exp(np.sqrt(squared_distances) / -_KERNEL_LENGTH)


def _clip_norm(vectors: np.ndarray, max_norm: float) -> np.ndarray:
    return vectors * np.minimum(max_norm / (np.sqrt(np.vecdot(vectors, vectors)) + _EPSILON), 1)[..., None]


def _compute_regressors(features: np.ndarray) -> np.ndarray:
    """Return (..., 3, k) for `features` (..., k, 3), attenuating transients: velocities far above the RMS speed."""
    damping = 1 + np.square(np.vecdot(features, features) / _OUTLIER_SPEED**2)
    damping[..., -1] = 1
    return (features / damping[..., None]).mT


def _fit_weighted_ridge(regressors: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return one set of coefficients (k,) for all axes of `regressors` (n, 3, k) and `targets` (n, 3)."""
    design = regressors.reshape(targets.size, -1)
    weighted = design.T * np.repeat(weights / weights.mean(), 3)
    return np.linalg.solve(weighted @ design + np.diag(_RIDGE_PENALTIES), weighted @ targets.ravel())


class _SlidingWindow:
    """The timestamped vectors of the last `_HISTORY_S`, as the columns of one array."""

    def __init__(self, dimension: int) -> None:
        self.last_s = -math.inf
        self._buffer = np.empty((1 + dimension, 0))
        self._start = self._stop = 0

    @property
    def times_s(self) -> np.ndarray:
        return self._buffer[0, self._start : self._stop]

    @property
    def values(self) -> np.ndarray:
        return self._buffer[1:, self._start : self._stop]

    def append_sample(self, time_s: float, values: np.ndarray) -> None:
        if self._stop == self._buffer.shape[1]:
            self._buffer = np.pad(self._buffer[:, self._start :], ((0, 0), (0, 256)))
            self._stop -= self._start
            self._start = 0
        self._buffer[0, self._stop] = self.last_s = time_s
        self._buffer[1:, self._stop] = values
        self._stop += 1
        self._start += int(self.times_s.searchsorted(time_s - _HISTORY_S))

    def interpolate_values(self, times_s: np.ndarray) -> np.ndarray:
        sample_times_s = self.times_s
        return np.array([np.interp(times_s, sample_times_s, row) for row in self.values]).T


def forecast_trace(
    trace: Trace, horizon_s: float, visible: np.ndarray | None = None, progress: Progress = no_progress
) -> np.ndarray:
    """Forecast each sample of a trace from the measurements at least `horizon_s` seconds older.

    Parameters
    ----------
    visible : (n,) bool ndarray, optional
        The samples that are measurements; by default all.

    Returns
    -------
    (n, 3) ndarray
        Positions in mm. Rows without an old enough measurement hold the first position.
    """
    predictor = Predictor(horizon_s)
    forecasts = hold_last_sample(trace, horizon_s, visible)
    measured_indices, available_counts = _count_available_measurements(trace, horizon_s, visible)
    used_count = 0
    for index in np.flatnonzero(available_counts).tolist():
        for measured_index in measured_indices[used_count : available_counts[index]]:
            predictor.update(trace.times_s[measured_index], trace.positions_ras[measured_index])
        used_count = available_counts[index]
        forecasts[index] = predictor.predict(trace.times_s[index])
        progress(index + 1, len(trace))
    return forecasts


def hold_last_sample(trace: Trace, horizon_s: float, visible: np.ndarray | None = None) -> np.ndarray:
    """Return the zero-order-hold baseline (n, 3) of `forecast_trace`, whose parameters it shares."""
    measured_indices, available_counts = _count_available_measurements(trace, horizon_s, visible)
    return trace.positions_ras[np.append(0, measured_indices)[available_counts]].astype(float)


def compute_rms_error_mm(trace: Trace, forecasts: np.ndarray, visible: np.ndarray | None = None) -> float:
    """Return the RMS 3D error of `forecasts` (n, 3) over the measurements after `WARM_UP_S`; NaN if there are none."""
    scored_mask = trace.times_s >= trace.times_s[0] + WARM_UP_S - _TIME_TOLERANCE_S
    if visible is not None:
        scored_mask &= visible
    errors_mm = np.linalg.norm(forecasts - trace.positions_ras, axis=1)[scored_mask]
    return float(np.sqrt(np.mean(errors_mm**2))) if errors_mm.size else math.nan


def _count_available_measurements(
    trace: Trace, horizon_s: float, visible: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the measurements, and how many of them each sample's forecast may use."""
    measured_indices = np.arange(len(trace)) if visible is None else np.flatnonzero(visible)
    cutoffs_s = trace.times_s - horizon_s + _TIME_TOLERANCE_S
    return measured_indices, np.searchsorted(trace.times_s[measured_indices], cutoffs_s, side="right")
