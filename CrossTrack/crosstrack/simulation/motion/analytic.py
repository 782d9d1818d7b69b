"""Analytic respiratory deformation of a static CT.

References
----------
A. E. Lujan, E. W. Larsen, J. M. Balter and R. K. Ten Haken, "A method for incorporating organ motion due to breathing
into 3D dose calculations", Medical Physics 26(5), 1999.
"""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from ...data import Trace, Volume
from ...errors import InputError
from ..anatomy.body_surface import SPACING_MM
from ..anatomy.phantom import DigitalPhantom
from ..grids import build_skew_matrix, sample_channels, smoothstep
from ..settings import SimulationSettings

_MAX_DISPLACEMENT_MM = 100.0
_MAX_STEP_GRADIENT = 0.7  # of one Euler step's displacement; below 1, the step is invertible
_BODY_WALL_MM = 15.0
_RAMP_MM = 30.0


class DeformationModel(Protocol):
    """The tissue deformation as a function of time."""

    def compute_position(self, times_s: ArrayLike) -> np.ndarray:
        """Return the (..., 3) position of the model's centroid in RAS mm."""

    def to_reference(self, points_ras: np.ndarray, time_s: float) -> np.ndarray:
        """Map (..., 3) points at `time_s` to the undeformed CT, in RAS mm."""


def compute_breathing_displacement(times_s: ArrayLike, settings: SimulationSettings) -> np.ndarray:
    """Return the (..., 3) displacements in mm of Lujan's cos^2n model, starting at end-exhale."""
    lag_cycles = settings.hysteresis * np.array([1, 1, 0])

    def compute_amplitude(cycles: np.ndarray) -> np.ndarray:
        return np.cos(np.pi * (cycles - lag_cycles - 0.5)) ** (2 * settings.exponent)

    amplitudes = compute_amplitude(np.asarray(times_s)[..., None] / settings.period_s)
    return (amplitudes - compute_amplitude(np.zeros(3))) * settings.amplitude_mm


class AnalyticDeformation:
    """A `DeformationModel` that integrates a velocity field: the tumor displacement times a spatial scale factor.

    The scale factor is 1 along the tumor's path, so the tumor follows the curve or the trace exactly. Each Euler step
    is invertible, so the tissue never folds.
    """

    def __init__(self, phantom: DigitalPhantom, frame_times_s: np.ndarray, trace: Trace | None = None) -> None:
        self._settings, self._trace = phantom.settings, trace
        self._center_ras = phantom.model.centroid_ras
        path_mm = self._compute_displacement(frame_times_s if trace else np.linspace(0, self._settings.period_s, 101))
        self._inhale_mm = path_mm[np.linalg.norm(path_mm, axis=1).argmax()]
        if trace and (max_displacement_mm := np.linalg.norm(self._inhale_mm)) > _MAX_DISPLACEMENT_MM:
            raise InputError(
                f"The trace moves {max_displacement_mm:.0f} mm from its first sample; the limit is "
                f"{_MAX_DISPLACEMENT_MM:g} mm. Check its units and columns.",
                trace.name,
            )
        self._scale = _compute_displacement_scale(phantom, path_mm)
        max_differences = np.array([np.abs(np.diff(self._scale.voxels, axis=axis)).max() for axis in (2, 1, 0)])
        self._step_count = int((np.abs(path_mm) @ (max_differences / SPACING_MM)).max() / _MAX_STEP_GRADIENT) + 1
        log_stretch = np.diag(np.log1p(np.divide(self._settings.stretch_percent, 100)))
        self._strain = build_skew_matrix(np.radians(self._settings.rotation_deg)) + log_stretch
        self._strain_radius_mm = phantom.radius_mm + 10

    def compute_position(self, times_s: ArrayLike) -> np.ndarray:
        return self._center_ras + self._settings.setup_error_mm + self._compute_displacement(times_s)

    def to_reference(self, points_ras: np.ndarray, time_s: float) -> np.ndarray:
        points = points_ras - self._settings.setup_error_mm
        displacement_mm = self._compute_displacement(time_s)
        for _ in range(self._step_count):
            points -= self._sample_scale(points) * (displacement_mm / self._step_count)
        return self._invert_strain(points, displacement_mm) if self._strain.any() and displacement_mm.any() else points

    def _invert_strain(self, points: np.ndarray, displacement_mm: np.ndarray) -> np.ndarray:
        """Invert, to second order, the rotation and stretch, which scale with amplitude and decay with distance."""
        strain = self._strain * (displacement_mm @ self._inhale_mm) / (self._inhale_mm @ self._inhale_mm)
        offsets = points - self._center_ras
        distance_mm = np.linalg.norm(offsets, axis=-1, keepdims=True) - self._strain_radius_mm
        weight = self._sample_scale(points) * smoothstep(1 - distance_mm / (2 * self._strain_radius_mm))
        first_order = weight * (offsets @ strain.T)
        return points - first_order + weight * (first_order @ strain.T) / 2

    def _sample_scale(self, points_ras: np.ndarray) -> np.ndarray:
        return sample_channels(self._scale.voxels[None], self._scale, points_ras)

    def _compute_displacement(self, times_s: ArrayLike) -> np.ndarray:
        if self._trace is None:
            return compute_breathing_displacement(times_s, self._settings)
        return self._trace.at(self._trace.times_s[0] + np.asarray(times_s)) - self._trace.positions_ras[0]


def _compute_displacement_scale(phantom: DigitalPhantom, path_mm: np.ndarray) -> Volume:
    """Return tissue displacement per unit of tumor displacement: largest at the diaphragm, 0 at spine and skin."""
    body, center_ras = phantom.body, phantom.model.centroid_ras

    def compute_axial_weight(s_mm: np.ndarray) -> np.ndarray:
        offset_mm = s_mm - body.diaphragm_s_mm
        return np.exp(-0.5 * (offset_mm / np.where(offset_mm > 0, 90, 150)) ** 2)

    static_distance_mm = np.maximum(np.minimum(body.spine_distance_mm, body.depth.voxels - _BODY_WALL_MM), 0)
    anatomical_weight = smoothstep(static_distance_mm / _RAMP_MM) * compute_axial_weight(body.points_ras[..., 2])
    anatomical_weight = anatomical_weight / max(compute_axial_weight(center_ras[2]), 0.5)

    nearest_ras = np.clip(body.points_ras, center_ras + path_mm.min(axis=0), center_ras + path_mm.max(axis=0))
    path_distance_mm = np.linalg.norm(body.points_ras - nearest_ras, axis=-1)
    tumor_distance_mm = np.maximum(path_distance_mm - phantom.radius_mm - 2 * SPACING_MM, 0)
    ramp_mm = np.clip(tumor_distance_mm + static_distance_mm, _RAMP_MM / 2, _RAMP_MM)
    tumor_weight = smoothstep(1 - tumor_distance_mm / ramp_mm)
    return Volume((tumor_weight + (1 - tumor_weight) * anatomical_weight).astype(np.float32), body.depth.ijk_to_ras)
