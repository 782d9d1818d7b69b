"""Kalman filter over the tissue's position, with cloned states for keyframes.

References
----------
S. I. Roumeliotis and J. W. Burdick, "Stochastic cloning: a generalized framework for processing relative state
measurements", Proc. IEEE ICRA, 2002.
"""

import math
from collections.abc import Hashable

import numpy as np

from .parameters import RespirationParameters
from .preprocessing import invert_2x2

_POSITION, _VELOCITY, _MEAN_POSITION = slice(0, 3), slice(3, 6), slice(6, 9)
_IDENTITY = np.eye(3)
_MANEUVER_DECAY = 0.3


class RespiratoryMotionModel:
    """A damped oscillator whose frequency and 3D covariance are estimated from the recent motion."""

    def __init__(self, parameters: RespirationParameters) -> None:
        self._parameters = parameters
        self._prior_covariance = np.diag(parameters.prior_sd_mm) ** 2
        self._observed_s = parameters.prior_weight_s
        self._position_covariance = self._prior_covariance.copy()
        self._mean_squared_speed = parameters.prior_frequency**2 * self._prior_covariance.trace()

    def update_statistics(self, excursion_ras: np.ndarray, velocity_ras: np.ndarray, elapsed_s: float) -> float:
        """Add a measured sample, and return its weight against all earlier ones."""
        elapsed_s = min(elapsed_s, self._parameters.prior_weight_s)
        self._observed_s = min(self._observed_s + elapsed_s, self._parameters.time_constant_s)
        weight = elapsed_s / self._observed_s
        self._position_covariance += weight * (excursion_ras[:, None] * excursion_ras - self._position_covariance)
        self._mean_squared_speed += weight * (velocity_ras @ velocity_ras - self._mean_squared_speed)
        return weight

    def compute_transition(self, elapsed_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2, 2) transition of (excursion, velocity) along each axis, and the (6, 6) process noise.

        The noise is such that a long prediction ends at the mean position, with the motion's own covariance.
        """
        parameters = self._parameters
        covariance = parameters.inflation * self._position_covariance + parameters.prior_floor * self._prior_covariance
        natural_frequency = math.sqrt(self._mean_squared_speed / self._position_covariance.trace())
        natural_frequency = min(max(natural_frequency, parameters.min_frequency), parameters.max_frequency)
        decay_rate = parameters.damping_ratio * natural_frequency
        damped_frequency = math.sqrt(natural_frequency**2 - decay_rate**2)
        decay = math.exp(-decay_rate * elapsed_s)
        cosine = decay * math.cos(damped_frequency * elapsed_s)
        sine = decay * math.sin(damped_frequency * elapsed_s) / damped_frequency
        transition = np.array(
            [[cosine + decay_rate * sine, sine], [-(natural_frequency**2) * sine, cosine - decay_rate * sine]]
        )
        stationary = np.array([[1.0, 0.0], [0.0, natural_frequency**2]])
        noise = stationary - transition @ stationary @ transition.T
        return transition, (noise[:, None, :, None] * covariance[:, None, :]).reshape(6, 6)


class MotionKalmanFilter:
    """Estimates the tissue's displacement since the first frame, in RAS mm.

    The state is the position, the velocity, the mean position, and a clone of the position for each key. Images measure
    the position relative to a clone, so a match with an old keyframe removes the drift accumulated since.
    """

    def __init__(self, parameters: RespirationParameters) -> None:
        self._respiration = RespiratoryMotionModel(parameters)
        self._state = np.zeros(9)
        self._covariance = np.zeros((9, 9))
        self._covariance[_VELOCITY, _VELOCITY] = (
            np.diag(parameters.prior_frequency * np.array(parameters.prior_sd_mm)) ** 2
        )
        self._maneuver_covariance = np.zeros((3, 3))
        self._clones: dict[Hashable, slice] = {}

    def predict(self, elapsed_s: float) -> None:
        """Advance the state by `elapsed_s` seconds."""
        transition, process_noise = self._respiration.compute_transition(elapsed_s)
        (a, b), (c, d) = transition.tolist()
        self._transform_state(slice(0, 6), [[a, b, 1 - a], [c, d, -c]])
        self._covariance[:6, :6] += process_noise
        # An abrupt motion may continue in the next frame, which may then not match at all.
        self._covariance[_POSITION, _POSITION] += self._maneuver_covariance
        self._maneuver_covariance *= _MANEUVER_DECAY

    def update_respiration(self, elapsed_s: float) -> None:
        """Add the current state to the statistics of the respiratory motion."""
        excursion_ras = self._state[_POSITION] - self._state[_MEAN_POSITION]
        weight = self._respiration.update_statistics(excursion_ras, self._state[_VELOCITY], elapsed_s)
        self._transform_state(_MEAN_POSITION, [[weight, 0, 1 - weight]])

    def clone_position(self, key: Hashable) -> None:
        """Store the current position under `key`, replacing any earlier clone of that key."""
        if key not in self._clones:
            self._clones[key] = slice(len(self._state), len(self._state) + 3)
            self._state = np.append(self._state, np.zeros(3))
            covariance = np.zeros((len(self._state),) * 2)
            covariance[:-3, :-3] = self._covariance
            self._covariance = covariance
        clone = self._clones[key]
        self._state[clone] = self._state[_POSITION]
        self._covariance[clone] = self._covariance[_POSITION]
        self._covariance[:, clone] = self._covariance[:, _POSITION]

    def get_displacement(self, key: Hashable) -> tuple[np.ndarray, np.ndarray]:
        """Return the (3,) displacement since the clone `key`, and its (3, 3) covariance."""
        clone = self._clones[key]
        cross_covariance = self._covariance[_POSITION] - self._covariance[clone]
        return self._state[_POSITION] - self._state[clone], cross_covariance[:, _POSITION] - cross_covariance[:, clone]

    def get_mean_displacement(self, key: Hashable) -> np.ndarray:
        """Return the (3,) displacement since the clone `key`."""
        return self._state[_POSITION] - self._state[self._clones[key]]

    def get_all_displacements(self, keys: list[Hashable]) -> np.ndarray:
        """Return the (n, 3) displacements since the clones `keys`."""
        positions = self._state.reshape(-1, 3)
        return positions[0] - positions[[self._clones[key].start // 3 for key in keys]]

    def update_displacement(
        self, key: Hashable, measurement_matrix: np.ndarray, measured: np.ndarray, noise_covariance: np.ndarray,
        *, maneuver_gate: float = math.inf,
    ) -> None:  # fmt: skip
        """Update the state with a measurement of ``measurement_matrix @ displacement since the clone``.

        Parameters
        ----------
        key : hashable
            The clone.
        measurement_matrix : (2, 3) ndarray
            Maps a displacement in RAS mm to (column, row) pixels.
        measured : (2,) ndarray
            Measured displacement, in pixels.
        noise_covariance : (2, 2) ndarray
            In square pixels.
        maneuver_gate : float
            A normalized innovation squared above this indicates an abrupt motion, such as a cough.
        """
        displacement, covariance = self.get_displacement(key)
        innovation = measured - measurement_matrix @ displacement
        precision = invert_2x2(measurement_matrix @ covariance @ measurement_matrix.T + noise_covariance)
        if innovation @ precision @ innovation > maneuver_gate:
            # Inflate the position covariance, so that the gain corrects the position and not the clone.
            maneuver_ras = np.linalg.pinv(measurement_matrix) @ innovation
            self._covariance[_POSITION, _POSITION] += np.outer(maneuver_ras, maneuver_ras)
            self._maneuver_covariance += np.outer(maneuver_ras, maneuver_ras)
            self.update_displacement(key, measurement_matrix, measured, noise_covariance)
            return
        cross_covariance = measurement_matrix @ (self._covariance[_POSITION] - self._covariance[self._clones[key]])
        self._state += innovation @ precision @ cross_covariance
        # The square-root form keeps the covariance exactly symmetric.
        (a, b), (_, d) = precision.tolist()
        root = (
            np.array([[math.sqrt(a), b / math.sqrt(a)], [0.0, math.sqrt(max(d - b * b / a, 0.0))]]) @ cross_covariance
        )
        self._covariance -= root.T @ root

    def _transform_state(self, target: slice, factors: list[list[float]]) -> None:
        """Replace `target` by a linear combination of position, velocity and mean position."""
        matrix = (np.array(factors)[:, None, :, None] * _IDENTITY[:, None, :]).reshape(-1, 9)
        self._state[target] = matrix @ self._state[:9]
        rows = matrix @ self._covariance[:9]
        block = rows[:, :9] @ matrix.T
        rows[:, target] = (block + block.T) / 2
        self._covariance[target] = rows
        self._covariance[:, target] = rows.T
