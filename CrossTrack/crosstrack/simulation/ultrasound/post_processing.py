"""A scanner's speckle filter, frame persistence and gray map.

References
----------
J.-S. Lee, "Digital image enhancement and noise filtering by use of local statistics", IEEE Transactions on Pattern
Analysis and Machine Intelligence 2(2), 1980.
"""

import cv2
import numpy as np

from ..settings import SimulationSettings

_BLACK_LEVEL_DB = -33.0
_KNEE_DB = 4.0
_SLOPE_ABOVE_KNEE = 2.2
_SPECKLE_VARIANCE_DB2 = 31.0  # of a log-compressed Rayleigh amplitude
_WINDOW_SAMPLES = (7, 7)
_MIN_PERSISTENCE_WEIGHT = 0.03
_MAX_PERSISTENCE_FRAME_COUNT = 64


def filter_speckle(level_db: np.ndarray, strength: float) -> np.ndarray:
    """Blend an image in dB with their local mean by `strength`, except where it varies more than speckle."""
    if strength == 0:
        return level_db
    residual_db = level_db - cv2.blur(level_db, _WINDOW_SAMPLES)
    variance_db2 = cv2.blur(residual_db * residual_db, _WINDOW_SAMPLES)
    return level_db - residual_db * (strength * np.minimum(1.5 * _SPECKLE_VARIANCE_DB2 / (variance_db2 + 1e-3), 1))


def compute_persistence_weights(time_constant_s: float, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of the acquisitions that a frame averages, and their delays in s, newest first."""
    if time_constant_s == 0:
        return np.ones(1), np.zeros(1)
    delays_s = np.arange(_MAX_PERSISTENCE_FRAME_COUNT) / fps
    delays_s = delays_s[delays_s <= -time_constant_s * np.log(_MIN_PERSISTENCE_WEIGHT)]
    weights = np.exp(-delays_s / time_constant_s)
    return weights / weights.sum(), delays_s


def compute_persistence_lag_s(time_constant_s: float, fps: float) -> float:
    """Return the group delay of the persistence filter."""
    return float(np.dot(*compute_persistence_weights(time_constant_s, fps)))


def map_to_gray(level_db: np.ndarray, settings: SimulationSettings) -> np.ndarray:
    """Return uint8 values from 1 to 255 for levels relative to the mean power of parenchyma."""
    if settings.gray_map == "scanner":
        level_db = level_db + (_SLOPE_ABOVE_KNEE - 1) * np.maximum(level_db - _KNEE_DB, 0)
    return np.clip((level_db - _BLACK_LEVEL_DB) * (255 / settings.dynamic_range_db) + 0.5, 1, 255).astype(np.uint8)
