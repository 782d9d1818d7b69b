"""One step of the default tracker: check the frames, register the tissue, localize the model, decide visibility."""

import math

import numpy as np

from ...data import Estimate, Frame, FramePair, ImagePlane, TumorModel, Volume
from ...data.tracking_status import FailedCheck, Localization
from ..integrity import FrameMonitor
from .localization import Localizer, Observation, OffsetEstimate, TrackState, compute_intersection_direction
from .motion_estimation import MotionEstimator
from .overlay_removal import OverlayRemover
from .parameters import FusionParameters
from .plane_consistency import IntersectionLagCheck, SharedMotionCheck
from .preprocessing import RegionOfInterest, extract_region
from .reference_registration import ReferenceLocalizer
from .section_area import SectionAreaEstimator
from .track_management import ModelLocalizer, OperatorLocalizer


class FusionTracker:
    """Tracks the tissue around the tumor, and adds one offset between that tissue and the model.

    Parameters
    ----------
    model : TumorModel
    start_ras : (3,) ndarray
        Expected position of the model's centroid in the first frame pair, in mm.
    parameters : FusionParameters
    is_start_confirmed : bool
        Whether the operator has confirmed `start_ras`. Otherwise it is only the center of the search.
    reference_volume : Volume, optional
        A 3D image in the model's coordinates, to which the planes are registered.
    """

    Parameters = FusionParameters

    def __init__(
        self,
        model: TumorModel,
        start_ras: np.ndarray,
        parameters: FusionParameters,
        *,
        is_start_confirmed: bool = False,
        reference_volume: Volume | None = None,
    ) -> None:
        self.parameters = parameters
        self._start_ras = start_ras
        self._localizer: Localizer
        if is_start_confirmed:
            self._localizer = OperatorLocalizer(model, parameters)
        elif reference_volume is not None:
            self._localizer = ReferenceLocalizer(model, reference_volume, parameters)
        else:
            self._localizer = ModelLocalizer(model, parameters)
        self._offset = OffsetEstimate(TrackState.SEARCHING, np.zeros(3), parameters.unlocalized_sd_mm**2)
        self._motion = MotionEstimator(parameters)

        registration = parameters.registration
        self._half_width_mm = max(registration.half_width_mm, model.radius_mm + registration.margin_mm)
        self._pixel_mm = registration.pixel_mm * self._half_width_mm / registration.half_width_mm
        self._frame_monitor = FrameMonitor(start_ras, parameters.integrity)
        self._overlay_removers = [
            OverlayRemover(self._half_width_mm + parameters.search_mm, parameters.overlay) for _ in range(2)
        ]
        self._shared_motion = SharedMotionCheck(parameters.consistency)
        self._intersection_lag = IntersectionLagCheck(parameters.consistency)
        self._section_area = SectionAreaEstimator(model)

        self._planes: dict[int, ImagePlane] = {}
        self._regions: dict[int, RegionOfInterest] = {}
        self._received_s = [-math.inf, -math.inf]
        self._registered_s = [-math.inf, -math.inf]
        self._frame_time_s: float | None = None
        self._time_s = 0.0
        """Monotonic, also when the source's clock is reset."""

    def step(self, pair: FramePair) -> Estimate:
        """Return the estimate for `pair`, from it and from earlier pairs only."""
        previous_time_s = self._time_s
        status = self._frame_monitor.check_pair(pair)
        frames = {index: frame for index, frame in pair.get_valid_frames() if index in status.new_plane_indices}
        if status.failed_check is FailedCheck.IDENTICAL_PLANES:
            frames = {}
        registered_indices: list[int] = []
        for time_s in sorted({frame.time_s for frame in frames.values()}):
            self._advance_to(time_s)
            simultaneous = {
                index: self._remove_overlay(index, frame) for index, frame in frames.items() if frame.time_s == time_s
            }
            frames |= simultaneous
            registered_indices += self._register_frames(simultaneous)
        self._advance_to(pair.time_s)
        for index, frame in enumerate(pair.frames):
            if frame is not None and not frame.valid:
                self._registered_s[index] = -math.inf

        if registered_indices:
            self._motion.update_respiration(self._time_s - previous_time_s)
            self._check_consistency()
        if frames:
            self._localize(frames, registered_indices)
        return self._build_estimate(pair.time_s, status.failed_check)

    def _advance_to(self, frame_time_s: float) -> None:
        parameters = self.parameters.visibility
        elapsed_s = 0.0 if self._frame_time_s is None else frame_time_s - self._frame_time_s
        if -parameters.max_frame_age_s < elapsed_s < 0:  # one plane's frame arrived late
            return
        self._frame_time_s = frame_time_s
        if elapsed_s:
            elapsed_s = elapsed_s if elapsed_s > 0 else parameters.clock_reset_s
            self._motion.predict(elapsed_s)
            self._time_s += elapsed_s

    def _get_position(self) -> np.ndarray:
        return self._start_ras + self._motion.get_displacement()[0] + self._offset.offset

    def _remove_overlay(self, plane_index: int, frame: Frame) -> Frame:
        return self._overlay_removers[plane_index].remove_overlay(frame, self._start_ras)

    def _register_frames(self, frames: dict[int, Frame]) -> list[int]:
        """Update the motion with simultaneous frames, and return the indices of the planes that show tissue."""
        position_ras = self._get_position()
        regions = {}
        for index, frame in frames.items():
            self._planes[index] = frame.plane
            self._received_s[index] = self._time_s
            if region := extract_region(frame, position_ras, self._half_width_mm, self._pixel_mm):
                regions[index] = self._regions[index] = region
        registered_indices = self._motion.update(regions, self._time_s)
        for index in registered_indices:
            self._registered_s[index] = self._time_s
        return registered_indices

    def _check_consistency(self) -> None:
        direction = compute_intersection_direction(self._planes)
        if direction is None or self._time_s - min(self._registered_s) > self.parameters.consistency.max_skew_s:
            self._shared_motion.restart()
            return
        self._intersection_lag.update([self._regions[0], self._regions[1]], direction, self._time_s)
        difference_ras = self._motion.get_odometer_difference()
        # A reference volume corrects each plane's own motion estimate, which on CT slices can be far off.
        if difference_ras is None or self._localizer.source is Localization.REFERENCE:
            self._shared_motion.restart()
        else:
            self._shared_motion.update(
                float(difference_ras @ direction),
                self._motion.get_displacement()[0],
                self._motion.slope_sd,
                self._time_s,
            )

    def _localize(self, frames: dict[int, Frame], registered_indices: list[int]) -> None:
        displacement_ras, drift_covariance = self._motion.get_displacement()
        origin_ras = self._start_ras + displacement_ras
        self._offset = self._localizer.update(
            Observation(
                frames,
                self._planes,
                self._time_s,
                origin_ras,
                displacement_ras,
                drift_covariance,
                bool(registered_indices),
            )
        )
        if self._offset.is_remeasured:
            self._motion.reset_drift()
            if self._offset.shows_tissue and self._offset.state is TrackState.CONFIRMED:
                for index in frames.keys() & self._regions.keys():
                    self._motion.accept_as_tissue(index)
                    self._registered_s[index] = self._time_s

    def _build_estimate(self, time_s: float, failed_check: FailedCheck) -> Estimate:
        parameters = self.parameters.visibility
        displacement_ras, drift_covariance = self._motion.get_displacement()
        position_ras = self._get_position()
        excursion_mm = math.dist(displacement_ras, self._offset.displacement_ras)
        scale_sd = parameters.slope_fraction * self._motion.slope_sd + parameters.deformation_per_mm * excursion_mm
        variance = self._offset.variance + drift_covariance.trace() + parameters.min_sd_mm**2
        sigma_mm = math.sqrt(variance + (scale_sd * excursion_mm) ** 2)

        current_indices = [index for index in self._regions if self._is_current(index)]
        failed_check = failed_check or self._find_failed_check(current_indices)
        is_localized = self._offset.state is TrackState.CONFIRMED
        visible = (
            is_localized
            and not failed_check
            and sigma_mm <= self.parameters.max_sigma_mm
            and any(
                self._section_area.compute_area_mm2(self._regions[index], position_ras) > parameters.min_area_mm2
                for index in current_indices
            )
        )
        return Estimate(
            time_s,
            position_ras,
            visible,
            sigma_mm,
            self._localizer.source if is_localized else Localization.NONE,
            failed_check,
        )

    def _is_current(self, plane_index: int) -> bool:
        """Whether the plane's newest frame is recent, and was registered."""
        registered_s = self._registered_s[plane_index]
        return (
            registered_s >= self._received_s[plane_index]
            and self._time_s - registered_s < self.parameters.visibility.max_frame_age_s
        )

    def _find_failed_check(self, current_indices: list[int]) -> FailedCheck:
        if self._intersection_lag.has_failed or self._shared_motion.has_failed(self._time_s):
            return FailedCheck.INCONSISTENT_PLANES
        if self._offset.state is TrackState.MISORIENTED:
            return FailedCheck.SWAPPED_OR_MIRRORED
        return FailedCheck.NONE if current_indices else FailedCheck.REGISTRATION_LOST
