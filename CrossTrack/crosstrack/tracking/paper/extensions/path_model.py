"""An explicit model of the fixed path along which section 5 assumes that the tumor oscillates."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class _PathConstants:
    time_constant_s: float = 20.0
    velocity_time_constant_s: float = 0.1
    min_gap_s: float = 0.25
    max_gap_s: float = 3.0
    """A gap between detections within these bounds is attributed to the extreme of one respiratory cycle."""
    initial_gap_s: float = 0.8
    half_weight_variance_mm2: float = 1.0
    """Variance along the path at which deviations from it have half their weight."""
    tolerance_per_mm2: float = 5.0
    """Growth of the tolerance with the variance perpendicular to the path."""
    extrapolation_tolerance: float = 0.1
    """Growth of the tolerance with the squared distance along the path, relative to the variance along it."""


_PATH = _PathConstants()


class LinearPathModel:
    """The last detected position `last_ras`, its velocity, and the principal axis of the recent positions."""

    def __init__(self, start_ras: np.ndarray) -> None:
        self.last_ras = start_ras
        self._last_s = -np.inf
        self._velocity = np.zeros(3)
        self._gap_s = _PATH.initial_gap_s
        self._gap_displacement_mm = np.zeros(3)
        self._weight_sum = 0.0
        self._mean_ras = start_ras
        self._covariance = np.zeros((3, 3))
        self._variances, self._axes = np.zeros(3), np.eye(3)

    def add_position(self, time_s: float, position_ras: np.ndarray, *, in_all_planes: bool) -> None:
        """Record a detection. Unless it is `in_all_planes` it depends on the path, and so does not update the path."""
        elapsed_s = abs(time_s - self._last_s)
        if elapsed_s > _PATH.min_gap_s:
            self._velocity = np.zeros(3)
            if elapsed_s < _PATH.max_gap_s:
                self._gap_s = elapsed_s
                self._gap_displacement_mm = position_ras - self.last_ras
        elif elapsed_s > 0:
            innovation = (position_ras - self.last_ras) / elapsed_s - self._velocity
            self._velocity = self._velocity - np.expm1(-elapsed_s / _PATH.velocity_time_constant_s) * innovation
        self._last_s = time_s
        self.last_ras = position_ras
        self._weight_sum *= np.exp(-elapsed_s / _PATH.time_constant_s)
        if in_all_planes:
            self._weight_sum += 1
            gain = 1 / self._weight_sum
            offset = position_ras - self._mean_ras
            self._mean_ras = self._mean_ras + gain * offset
            self._covariance = (1 - gain) * (self._covariance + gain * np.outer(offset, offset))
            self._variances, self._axes = np.linalg.eigh(self._covariance)

    def predict_displacement_mm(self, time_s: float) -> np.ndarray:
        """Return the expected (3,) displacement from `last_ras` of a detection at `time_s`."""
        elapsed_s = abs(time_s - self._last_s)
        return self._velocity * elapsed_s if elapsed_s <= _PATH.min_gap_s else self.compute_search_offset_mm(time_s)

    def compute_search_offset_mm(self, time_s: float) -> np.ndarray:
        """Return the (3,) offset of the search from `last_ras`, which approaches the path's mean during a gap."""
        fraction = (abs(time_s - self._last_s) - _PATH.min_gap_s) / (2 * self._gap_s)
        return (self._mean_ras - self.last_ras) * min(max(fraction, 0), 1)

    def extrapolate_mm(self, time_s: float) -> np.ndarray:
        """Return the (3,) displacement from `last_ras` during a gap: a half sine with the previous gap's duration."""
        direction = self._axes[:, 2]
        phase = np.pi * min(abs(time_s - self._last_s) / self._gap_s, 1)
        amplitude_mm = direction * (direction @ self._velocity) * self._gap_s / np.pi
        return amplitude_mm * np.sin(phase) + self._gap_displacement_mm * (1 - np.cos(phase)) / 2

    def compute_deviations_mm2(self, points_ras: np.ndarray) -> np.ndarray:
        """Return the squared distances of (n, 3) points from the path, reduced where the path is uncertain."""
        squares = ((points_ras - self._mean_ras) @ self._axes) ** 2
        path_variance = self._variances[2]
        extrapolation = _PATH.extrapolation_tolerance * squares[:, 2:] / (path_variance + 1e-6)
        tolerance_scale = 1 + _PATH.tolerance_per_mm2 * self._variances[:2] + extrapolation
        weight = path_variance / (path_variance + _PATH.half_weight_variance_mm2)
        return weight * (squares[:, :2] / tolerance_scale).sum(axis=1)
