"""Checks that two planes show the same tissue at the same time."""

import math

import numpy as np

from .parameters import ConsistencyParameters
from .preprocessing import RegionOfInterest, get_gaussian_matrix


class SharedMotionCheck:
    """Both planes measure the motion along their intersection, and must agree on it."""

    def __init__(self, parameters: ConsistencyParameters) -> None:
        self._parameters = parameters
        self._mean_values: np.ndarray | None = None
        self._time_s = self._failed_s = -math.inf

    def has_failed(self, time_s: float) -> bool:
        return time_s - self._failed_s < self._parameters.hold_s

    def restart(self) -> None:
        """Forget the history, because one plane's odometry was interrupted."""
        self._mean_values = None

    def update(self, difference_mm: float, displacement_ras: np.ndarray, slope_sd: float, time_s: float) -> None:
        """Add the difference between the planes' odometers along the intersection, and the tissue's displacement."""
        parameters = self._parameters
        values = np.array([difference_mm, *displacement_ras])
        if self._mean_values is None:
            self._mean_values = values
        deviations = values - self._mean_values
        self._mean_values = values - deviations * math.exp((self._time_s - time_s) / parameters.motion_time_constant_s)
        self._time_s = time_s
        # Oblique structures appear to move within a plane while the tissue moves through it.
        limit = parameters.max_difference_mm + parameters.max_slope_sds * slope_sd * math.hypot(*deviations[1:])
        if abs(deviations[0]) > limit:
            self._failed_s = time_s


class IntersectionLagCheck:
    """Both planes image their line of intersection. If it matches better at a time lag, their clocks differ."""

    def __init__(self, parameters: ConsistencyParameters) -> None:
        self.has_failed = False
        self._parameters = parameters
        self._distances_mm = np.arange(-parameters.line_half_length_mm, parameters.line_half_length_mm, 0.5)
        self._profiles = np.zeros((2, parameters.lag_count, len(self._distances_mm)), np.float32)
        self._correlation_sums = np.zeros((2, parameters.lag_count))
        self._weights = np.zeros(parameters.lag_count)
        self._sample_count = 0
        self._anchor_ras = np.zeros(3)
        self._time_s = -math.inf

    def update(self, regions: list[RegionOfInterest], direction: np.ndarray, time_s: float) -> None:
        """Add the two planes' regions, whose intersection has the unit vector `direction`."""
        parameters = self._parameters
        elapsed_s = time_s - self._time_s
        if elapsed_s < parameters.min_interval_s:
            return
        self._time_s = time_s
        constraints = np.array([regions[0].normal, regions[1].normal, direction])
        targets = np.array([regions[0].origin_ras, regions[1].origin_ras, regions[0].center_ras])
        if not self._sample_count:
            self._anchor_ras = targets[2]
        targets[2] = self._anchor_ras
        center_ras = np.linalg.solve(constraints, (constraints * targets).sum(axis=1))
        self._profiles[:, 1:] = self._profiles[:, :-1]
        for profiles, region in zip(self._profiles, regions, strict=True):
            profiles[0] = self._sample_line(region, center_ras, direction)
        self._sample_count += 1

        decay = math.exp(-min(elapsed_s, 0.2) / parameters.lag_time_constant_s)
        self._correlation_sums = (
            decay * self._correlation_sums + (self._profiles @ self._profiles[::-1, 0, :, None])[..., 0]
        )
        self._weights = decay * self._weights + (np.arange(parameters.lag_count) < self._sample_count)
        correlations = self._correlation_sums / (self._weights + parameters.prior_sample_count)
        first_lag = min(math.ceil(parameters.min_lag_s / elapsed_s) or 1, parameters.lag_count - 1)
        lagged, simultaneous = correlations[:, first_lag:].max(), correlations[0, 0]
        if lagged > max(simultaneous, parameters.chance_correlation) + parameters.min_lag_gain:
            self.has_failed = True
        elif simultaneous > lagged + parameters.min_lag_gain / 2:
            self.has_failed = False

    def _sample_line(self, region: RegionOfInterest, center_ras: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Return the high-passed intensities along the line, with unit norm."""
        start, step = (np.array([center_ras - region.origin_ras, direction]) @ region.ras_to_pixel.T)[:, :, None]
        columns, rows = np.rint(start + step * self._distances_mm).astype(np.intp)
        row_count, column_count = region.pixels.shape
        is_inside = (rows >= 0) & (rows < row_count) & (columns >= 0) & (columns < column_count)
        flat_indices = (rows * column_count + columns) * is_inside
        layers = np.array([region.pixels.take(flat_indices), region.valid_mask.take(flat_indices)]) * is_inside
        sums, counts = layers @ get_gaussian_matrix(len(rows), self._parameters.line_high_pass_px)
        profile = layers[0] - layers[1] * sums / (counts + 1e-6)
        profile = np.sign(profile) * np.sqrt(np.abs(profile))  # one bright wall must not decide the correlation
        return profile / (math.sqrt(profile @ profile) + 1e-20)
