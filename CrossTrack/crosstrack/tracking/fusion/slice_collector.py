"""The gradient slices from which the model is localized."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .gradient_slices import GradientSlice, compute_gradient_slice
from .localization import Observation
from .parameters import FusionParameters

_MAX_RADIUS_PX = 24


class SliceCollector:
    """Keeps the latest slices of both planes, cut `margin_mm` around a model: frequent ones at first, then fewer."""

    def __init__(self, radius_mm: float, margin_mm: float, parameters: FusionParameters) -> None:
        self.slices: deque[GradientSlice] = deque(maxlen=parameters.tracks.max_slice_count)
        self.update_count = 0
        self._radius_mm = radius_mm
        self._half_width_mm = radius_mm + margin_mm
        self._pixel_mm = max(1.0, radius_mm / _MAX_RADIUS_PX)
        self._parameters = parameters
        self._interval_s = parameters.tracks.first_interval_s
        self._due_s = [-math.inf, -math.inf]

    def compute_slices(self, observation: Observation, center: np.ndarray) -> list[GradientSlice]:
        """Return the slices of all the observation's frames, around the tissue coordinates `center`."""
        regions = observation.extract_regions(center, self._half_width_mm, self._pixel_mm).values()
        slices = [
            compute_gradient_slice(region, observation.origin_ras, self._radius_mm, self._parameters.gradient)
            for region in regions
        ]
        return list(filter(None, slices))

    def collect(self, observation: Observation, center: np.ndarray) -> list[GradientSlice]:
        """Store and return the slices that are due."""
        frames = {
            index: frame for index, frame in observation.frames.items() if observation.time_s >= self._due_s[index]
        }
        if not frames or not observation.is_registered:
            return []
        slices = self.compute_slices(replace(observation, frames=frames), center)
        self._store_slices(slices, frames, observation.time_s)
        return slices

    def restart(self, slices: list[GradientSlice], time_s: float) -> None:
        """Replace all stored slices by `slices`."""
        self.slices.clear()
        self.update_count = 0
        self._interval_s = self._parameters.tracks.first_interval_s
        self._store_slices(slices, range(2), time_s)

    def _store_slices(self, slices: list[GradientSlice], plane_indices: Iterable[int], time_s: float) -> None:
        tracks = self._parameters.tracks
        for index in plane_indices:
            self._due_s[index] = time_s + self._interval_s
        if slices:
            self.slices.extend(slices)
            self.update_count += 1
            self._interval_s = min(self._interval_s * tracks.interval_growth, tracks.max_interval_s)
