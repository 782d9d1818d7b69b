"""Tissue motion from the frames of both planes. This is the only owner of the Kalman filter."""

import math
from dataclasses import dataclass, field

import numpy as np

from .kalman_filter import MotionKalmanFilter
from .keyframe_history import Keyframe, KeyframeMap
from .parameters import FusionParameters
from .preprocessing import RegionOfInterest, invert_2x2
from .speckle_tracking import DisplacementMeasurement, Texture, compute_texture, measure_displacement

_ORIGIN = "origin"


@dataclass(frozen=True, eq=False)
class PlaneMeasurement:
    """The registration of `region` to `keyframe`."""

    keyframe: Keyframe
    region: RegionOfInterest
    registration: DisplacementMeasurement

    @property
    def in_plane_ras(self) -> np.ndarray:
        return self.registration.displacement_px @ self.region.pixel_axes_ras


@dataclass(eq=False)
class PlaneState:
    """What the estimator keeps of one plane.

    Parameters
    ----------
    speckle_map, anatomy_map : KeyframeMap
        Keyframes of the fine texture, which is precise but decorrelates, and of the coarse one, which persists.
    latest : Keyframe or None
        The keyframe to which consecutive frames are registered.
    latest_shows_tissue : bool
        False while `latest` may be clutter from a probe without contact.
    latest_odometer_ras, odometer_ras : (3,) ndarray
        Sum of this plane's own in-plane displacements up to `latest`, and up to now; None after an interruption.
    noise_sd : float
        Running mean of the SD of chance correlations. It is large where the texture has few independent features.
    """

    speckle_map: KeyframeMap
    anatomy_map: KeyframeMap
    latest: Keyframe | None = None
    latest_shows_tissue: bool = False
    latest_odometer_ras: np.ndarray = field(default_factory=lambda: np.zeros(3))
    odometer_ras: np.ndarray | None = None
    noise_sd: float = 0.0


class MotionEstimator:
    """Estimates the displacement of the tissue around the tumor, with no knowledge of the tumor's appearance."""

    def __init__(self, parameters: FusionParameters) -> None:
        self._registration = parameters.registration
        self._parameters = parameters.motion
        self._filter = MotionKalmanFilter(parameters.respiration)
        self._filter.clone_position(_ORIGIN)
        self._origin_ras = np.zeros(3)
        self._is_drift_urgent = False
        self._planes = [
            PlaneState(KeyframeMap(parameters.speckle_map), KeyframeMap(parameters.anatomy_map)) for _ in range(2)
        ]

    @property
    def slope_sd(self) -> float:
        """SD of the apparent in-plane displacement of oblique structures, per mm of motion through a plane."""
        return self._parameters.slope_ratio * max(plane.noise_sd for plane in self._planes)

    def get_displacement(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the displacement since the first frame, and the covariance of its drift since `reset_drift`."""
        displacement_ras, covariance = self._filter.get_displacement(_ORIGIN)
        return self._origin_ras + displacement_ras, covariance

    def get_odometer_difference(self) -> np.ndarray | None:
        """Return the difference between the planes' summed in-plane displacements; None after an interruption."""
        first, second = (plane.odometer_ras for plane in self._planes)
        return None if first is None or second is None else first - second

    def reset_drift(self) -> None:
        """Count drift from now, because a localization has measured the current position."""
        self._origin_ras = self.get_displacement()[0]
        self._filter.clone_position(_ORIGIN)

    def accept_as_tissue(self, plane_index: int) -> None:
        """Trust the plane's latest keyframe, because a localization has found the tumor in it."""
        self._planes[plane_index].latest_shows_tissue = True

    def predict(self, elapsed_s: float) -> None:
        self._filter.predict(elapsed_s)

    def update_respiration(self, elapsed_s: float) -> None:
        self._filter.update_respiration(elapsed_s)

    def update(self, regions: dict[int, RegionOfInterest], time_s: float) -> list[int]:
        """Register simultaneous regions, given by plane index, and return the indices of those that show tissue."""
        band = self._planes[0].speckle_map.parameters.band
        textures = {index: texture for index, region in regions.items() if (texture := compute_texture(region, band))}
        matches = {index: self._register_to_latest(self._planes[index], texture) for index, texture in textures.items()}

        # Each plane's elevation is known only now, after the other plane's update.
        self._is_drift_urgent = self.get_displacement()[1].trace() > self._parameters.urgent_drift_mm**2
        shows_tissue = {}
        for index, texture in textures.items():
            plane = self._planes[index]
            is_tracking = matches[index] is not None
            closes_loop = self._close_loop(plane.speckle_map, texture.region, texture, time_s, is_tracking=is_tracking)
            closes_loop = closes_loop or self._close_loop(
                plane.anatomy_map, texture.region, None, time_s, is_tracking=is_tracking
            )
            shows_tissue[index] = is_tracking or closes_loop or plane.latest is None
        for index, texture in textures.items():
            self._store_keyframes(
                self._planes[index], texture, matches[index], time_s, shows_tissue=shows_tissue[index]
            )
        return [index for index in textures if shows_tissue[index]]

    def _register(self, keyframe: Keyframe, texture: Texture, *, is_gated: bool) -> PlaneMeasurement | None:
        expected_ras, covariance = self._filter.get_displacement(keyframe.key)
        registration = measure_displacement(
            keyframe.texture, texture, expected_ras, covariance, self._registration, is_gated=is_gated
        )
        return PlaneMeasurement(keyframe, texture.region, registration) if registration else None

    def _register_to_latest(self, plane: PlaneState, texture: Texture) -> PlaneMeasurement | None:
        parameters = self._parameters
        match = self._register(plane.latest, texture, is_gated=False) if plane.latest else None
        if match and not plane.latest_shows_tissue:
            # Clutter matches itself at rest, so after an interruption only a clear motion shows that there is tissue.
            has_moved = math.hypot(*match.in_plane_ras) > parameters.min_moved_mm
            if not (has_moved and match.registration.correlation > parameters.min_moved_correlation):
                match = None
        is_weak = match and match.registration.correlation < self._registration.min_gated_correlation
        if match and is_weak and not self._is_within_gate(match):
            match = None  # clutter or chance, which must not pass for a maneuver
        plane.odometer_ras = plane.latest_odometer_ras + match.in_plane_ras if match else None
        if match:
            plane.noise_sd += (0.2 if plane.noise_sd else 1.0) * (match.registration.noise_sd - plane.noise_sd)
            self._apply_measurement(match, parameters.maneuver_gate)
        return match

    def _close_loop(
        self,
        keyframe_map: KeyframeMap,
        region: RegionOfInterest,
        texture: Texture | None,
        time_s: float,
        *,
        is_tracking: bool,
    ) -> bool:
        """Register `region` to the map's keyframe of its elevation, and return whether that succeeded."""
        parameters = keyframe_map.parameters
        is_due = self._is_drift_urgent or not is_tracking or time_s - keyframe_map.attempted_s >= parameters.interval_s
        if not (keyframe_map.keyframes and is_due):
            return False
        keyframe_map.attempted_s = time_s
        elevations_mm = self._compute_map_elevations(keyframe_map, region)
        covariance = self._filter.get_displacement(keyframe_map.keyframes[int(elevations_mm.argmin())].key)[1]
        elevation_variance = max(region.normal @ covariance @ region.normal, 0.0)
        candidates = keyframe_map.select_candidates(elevations_mm, math.sqrt(elevation_variance))
        if is_tracking:
            if covariance.trace() - elevation_variance < parameters.min_drift_mm**2:
                return False
            candidates = [
                keyframe for keyframe in candidates if time_s - keyframe.created_s > self._parameters.max_latest_age_s
            ]
        if not candidates or not (texture := texture or compute_texture(region, parameters.band)):
            return False

        matches = [match for keyframe in candidates if (match := self._register(keyframe, texture, is_gated=True))]
        match = max(matches, key=lambda match: match.registration.correlation, default=None)
        if match and match.registration.correlation > parameters.min_correlation and self._is_within_gate(match):
            self._apply_measurement(match)
            match.keyframe.matched_s = time_s
            match.keyframe.failure_count = 0
            return True
        if is_tracking and len(candidates) == 1:
            candidates[0].failure_count += 1
        return False

    def _store_keyframes(
        self, plane: PlaneState, texture: Texture, match: PlaneMeasurement | None, time_s: float, *, shows_tissue: bool
    ) -> None:
        parameters = self._parameters
        if (
            match
            and plane.latest_shows_tissue
            and match.registration.correlation > parameters.min_latest_correlation
            and time_s - match.keyframe.created_s < parameters.max_latest_age_s
            and self._compute_elevation(match) < parameters.max_latest_elevation_mm
        ):
            return
        plane.latest = Keyframe(plane, texture, time_s, time_s)
        plane.latest_shows_tissue = shows_tissue
        if plane.odometer_ras is not None:
            plane.latest_odometer_ras = plane.odometer_ras
        self._filter.clone_position(plane.latest.key)
        if not shows_tissue:
            return
        region = texture.region
        for keyframe_map in (plane.speckle_map, plane.anatomy_map):
            slot_index = keyframe_map.find_slot(region, self._compute_map_elevations(keyframe_map, region))
            if slot_index is None:
                continue
            if (
                map_texture := texture
                if keyframe_map is plane.speckle_map
                else compute_texture(region, keyframe_map.parameters.band)
            ):
                self._filter.clone_position(keyframe_map.store_keyframe(slot_index, map_texture, time_s))

    def _compute_map_elevations(self, keyframe_map: KeyframeMap, region: RegionOfInterest) -> np.ndarray:
        displacements_ras = self._filter.get_all_displacements([keyframe.key for keyframe in keyframe_map.keyframes])
        return keyframe_map.compute_elevations(region, displacements_ras)

    def _compute_elevation(self, match: PlaneMeasurement) -> float:
        """Return how far the tissue has moved through the plane since the keyframe, in mm."""
        moved_center_ras = match.keyframe.texture.region.center_ras + self._filter.get_mean_displacement(
            match.keyframe.key
        )
        return abs(float((moved_center_ras - match.region.center_ras) @ match.region.normal))

    def _compute_noise_covariance(self, match: PlaneMeasurement) -> np.ndarray:
        variance = (self._parameters.strain_sd * math.hypot(*match.in_plane_ras)) ** 2
        variance += (self._parameters.slope_ratio * match.registration.noise_sd * self._compute_elevation(match)) ** 2
        ras_to_pixel = match.region.ras_to_pixel
        return match.registration.covariance + variance * ras_to_pixel @ ras_to_pixel.T

    def _is_within_gate(self, match: PlaneMeasurement) -> bool:
        displacement_ras, covariance = self._filter.get_displacement(match.keyframe.key)
        ras_to_pixel = match.region.ras_to_pixel
        innovation = match.registration.displacement_px - ras_to_pixel @ displacement_ras
        innovation_covariance = ras_to_pixel @ covariance @ ras_to_pixel.T + self._compute_noise_covariance(match)
        return bool(innovation @ invert_2x2(innovation_covariance) @ innovation < self._parameters.loop_gate)

    def _apply_measurement(self, match: PlaneMeasurement, maneuver_gate: float = math.inf) -> None:
        self._filter.update_displacement(
            match.keyframe.key,
            match.region.ras_to_pixel,
            match.registration.displacement_px,
            self._compute_noise_covariance(match),
            maneuver_gate=maneuver_gate,
        )
