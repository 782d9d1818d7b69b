"""Keyframes by elevation, for loop closure."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from .parameters import MapParameters
from .preprocessing import RegionOfInterest
from .speckle_tracking import Texture, is_comparable


@dataclass(eq=False)
class Keyframe:
    """A stored texture, and the key of the Kalman filter's clone of the position at its time."""

    key: Hashable
    texture: Texture
    created_s: float
    matched_s: float
    failure_count: int = 0


class KeyframeMap:
    """One plane's keyframes, one for each elevation of the tissue.

    Respiration brings the same tissue back into the plane. A match with its earlier image closes the loop, and removes
    the drift accumulated since.
    """

    def __init__(self, parameters: MapParameters) -> None:
        self.parameters = parameters
        self.keyframes: list[Keyframe] = []
        self.attempted_s = -math.inf
        self._search_count = 0

    def compute_elevations(self, region: RegionOfInterest, displacements_ras: np.ndarray) -> np.ndarray:
        """Return the distance in mm between the tissue in `region` and that in each keyframe.

        `displacements_ras` (keyframe_count, 3) is the tissue's displacement since each keyframe.
        """
        centers_ras = np.array([keyframe.texture.region.center_ras for keyframe in self.keyframes]).reshape(-1, 3)
        return np.abs((centers_ras + displacements_ras - region.center_ras) @ region.normal)

    def select_candidates(self, elevations_mm: np.ndarray, elevation_sd_mm: float) -> list[Keyframe]:
        """Return the keyframes to register to: the nearest one, or several while the elevation is uncertain."""
        parameters = self.parameters
        order = np.argsort(elevations_mm)
        order = order[elevations_mm[order] < parameters.elevation_spacing_mm + 3 * elevation_sd_mm]
        if elevation_sd_mm < parameters.elevation_spacing_mm:
            return [self.keyframes[index] for index in order[:1]]
        # Successive frames try different subsets, which bounds the time of one step.
        stride = max(math.ceil(len(order) / parameters.max_candidate_count), 1)
        self._search_count += 1
        return [self.keyframes[index] for index in order[self._search_count % stride :: stride]]

    def find_slot(self, region: RegionOfInterest, elevations_mm: np.ndarray) -> int | None:
        """Return the index at which to store a keyframe of `region`; None if its elevation has a usable one."""
        parameters = self.parameters
        if self.keyframes and elevations_mm.min() < parameters.elevation_spacing_mm:
            nearest_index = int(elevations_mm.argmin())
            nearest = self.keyframes[nearest_index]
            is_usable = nearest.failure_count < parameters.max_failure_count
            return None if is_usable and is_comparable(nearest.texture.region, region) else nearest_index
        if len(self.keyframes) < parameters.max_keyframe_count:
            return len(self.keyframes)
        return int(np.argmin([keyframe.matched_s for keyframe in self.keyframes]))

    def store_keyframe(self, slot_index: int, texture: Texture, time_s: float) -> Hashable:
        """Store `texture`, and return the key for the clone of its position."""
        key = self, slot_index
        self.keyframes[slot_index : slot_index + 1] = [Keyframe(key, texture, time_s, time_s)]
        return key
