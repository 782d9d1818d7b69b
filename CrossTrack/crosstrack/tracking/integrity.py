"""Detection of frames that are not new images of the patient: frozen, looped or duplicated ones."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..data import Estimate, Frame, FramePair
from ..data.frame import to_grayscale
from ..data.tracking_status import FailedCheck
from .methods import Tracker


@dataclass(frozen=True)
class IntegrityParameters:
    """Constants of the frame checks. Differences are mean absolute ones, in units of 1/255 of the intensity range."""

    half_width_mm: float = 24.0
    """Frames are compared in this region around the start position, away from on-screen clocks."""
    sample_count: int = 24
    """Samples along each side of the region."""
    repeat_ratio: float = 0.45
    """A repeat differs from its original by less than this fraction of the smallest difference between live frames."""
    max_repeat_difference: float = 2.6
    """Compression noise is smaller than this."""
    initial_repeat_difference: float = 1.2
    """Threshold for 8-bit frames until a live difference has been measured."""
    min_live_difference: float = 0.5
    """A source whose live frames differ by less is free of noise, so that a repeat may be a respiratory pause."""
    min_changed_fraction: float = 0.3
    """So is one in which fewer pixels change."""
    min_level_count: int = 8
    """Planes with fewer gray levels may be equal by symmetry."""
    max_pause_s: float = 1.5
    """Longest run of identical frames from a source that is free of noise."""
    noise_recovery_s: float = 20.0
    """Time constant with which the smallest live difference is forgotten."""
    max_repeat_count: int = 2
    max_repeat_s: float = 0.25
    max_loop_s: float = 3.0
    """Longest loop of 8-bit frames. Other types get half, since the phases of a 4DCT repeat with every breath."""
    min_loop_length: int = 3
    max_history_length: int = 128


@dataclass(frozen=True)
class FrameStatus:
    """The indices of the planes whose frames are new images, and the check that failed, if any."""

    new_plane_indices: tuple[int, ...]
    failed_check: FailedCheck


class FrameMonitor:
    """Checks each frame pair against the preceding ones. A breath hold passes, because its noise keeps changing."""

    def __init__(self, start_ras: np.ndarray, parameters: IntegrityParameters | None = None) -> None:
        self._parameters = parameters or IntegrityParameters()
        self._planes = [_PlaneMonitor(start_ras, self._parameters) for _ in range(2)]

    def check_pair(self, pair: FramePair) -> FrameStatus:
        """Classify the valid frames of `pair`."""
        frames = dict(pair.get_valid_frames())
        new_plane_indices = tuple(index for index, frame in frames.items() if self._planes[index].check_frame(frame))
        failed_checks = [self._planes[index].failed_check for index in frames]
        if len(frames) == 2 and self._planes[0].matches_frame(frames[1]):
            failed_checks.append(FailedCheck.IDENTICAL_PLANES)
        return FrameStatus(new_plane_indices, next(filter(None, failed_checks), FailedCheck.NONE))


class MonitoredTracker:
    """Applies the frame checks to a tracker that has none of its own."""

    def __init__(self, tracker: Tracker, start_ras: np.ndarray) -> None:
        self.parameters = tracker.parameters
        self._tracker = tracker
        self._monitor = FrameMonitor(start_ras)

    def step(self, pair: FramePair) -> Estimate:
        """Return the tracker's estimate, as not visible if a check fails."""
        failed_check = self._monitor.check_pair(pair).failed_check
        estimate = self._tracker.step(pair)
        return replace(estimate, visible=False, failed_check=failed_check) if failed_check else estimate


class _PlaneMonitor:
    """Compares a sparse sample of each frame of one plane with those of its recent frames."""

    def __init__(self, start_ras: np.ndarray, parameters: IntegrityParameters) -> None:
        self.failed_check = FailedCheck.NONE
        self._start_ras = start_ras
        self._parameters = parameters
        self._shape: tuple[int, ...] = ()

    def _reset(self, frame: Frame) -> None:
        parameters = self._parameters
        plane = frame.plane
        size = np.array(plane.shape[::-1])
        half_widths = np.minimum(parameters.half_width_mm / plane.spacing_mm, (size - 1) / 2)
        center = np.clip(plane.to_pixel(self._start_ras)[:2], half_widths, size - 1 - half_widths)
        columns, rows = np.linspace(center - half_widths, center + half_widths, parameters.sample_count).T.astype(int)
        self._shape = frame.pixels.shape
        self._is_8_bit = frame.pixels.dtype == np.uint8
        self._intensity_scale = 1.0
        self._sample_indices = (rows[:, None] * plane.shape[1] + columns).ravel()
        samples = self._read_samples(frame)
        self._sample_indices = self._sample_indices[samples != 0]
        if not self._is_8_bit and np.ptp(samples):
            self._intensity_scale = 255 / float(np.ptp(samples))
        self._history = np.zeros((parameters.max_history_length, len(self._sample_indices)), np.float32)
        self._screening_indices = np.linspace(0, len(self._sample_indices) - 1, 32).astype(int)
        self._screening_weights = np.full(32, 1 / 32, np.float32)
        self._screening_history = np.full((parameters.max_history_length, 32), 1e9, np.float32)
        self._times_s = np.full(parameters.max_history_length, -math.inf)
        self._newest_index = -1
        self._min_live_difference = self._last_live_difference = math.inf
        self._frame_interval_s = 0.0
        self._repeat_count = 0
        self._loop_lags: set[int] = set()

    def check_frame(self, frame: Frame) -> bool:
        """Update `failed_check`, and return whether `frame` is a new image."""
        if frame.pixels.shape != self._shape or not self._sample_indices.size:
            self._reset(frame)
            self.failed_check = FailedCheck.NONE
            self._append_history(self._read_samples(frame), frame.time_s)
            return True
        parameters = self._parameters
        samples = self._read_samples(frame)
        if samples.max() == samples.min():  # a blank frame is lost contact, which the tracker reports
            self.failed_check = FailedCheck.NONE
            return True
        difference = self._compute_difference(samples, self._history[self._newest_index])
        age_s = abs(frame.time_s - self._times_s[self._newest_index])

        if difference <= self._repeat_threshold:
            self._repeat_count += 1
            if self._is_noise_free and age_s < parameters.max_pause_s:
                return True
            # A frame grabber that is faster than the scanner repeats each frame for a regular interval.
            is_overdue = self._repeat_count > parameters.max_repeat_count and age_s > 1.5 * self._frame_interval_s
            if is_overdue or age_s > parameters.max_repeat_s:
                self.failed_check = FailedCheck.FROZEN_IMAGE
            return False

        self._repeat_count = 0
        is_looped = self._continues_loop(samples, frame.time_s)
        self.failed_check = FailedCheck.LOOPED_IMAGES if is_looped else FailedCheck.NONE
        self._frame_interval_s += 0.2 * (min(age_s, parameters.max_repeat_s) - self._frame_interval_s)
        recovery = 1 + min(age_s, 1.0) / parameters.noise_recovery_s
        self._min_live_difference = min(self._min_live_difference * recovery, difference)
        changed_fraction = np.count_nonzero(samples != self._history[self._newest_index]) / samples.size
        self._last_live_difference = difference if changed_fraction > parameters.min_changed_fraction else 0.0
        self._append_history(samples, frame.time_s)
        return not is_looped

    def matches_frame(self, frame: Frame) -> bool:
        """Whether another plane's `frame` shows this plane's newest image."""
        if frame.pixels.shape != self._shape or not self._sample_indices.size:
            return False
        samples = self._read_samples(frame)
        threshold = self._parameters.max_repeat_difference if self._is_8_bit else 0.0
        difference = self._compute_difference(samples, self._history[self._newest_index])
        if difference > threshold or self._is_noise_free:
            return False
        return 4 * difference < samples.std() and len(np.unique(samples)) >= self._parameters.min_level_count

    @property
    def _is_noise_free(self) -> bool:
        if math.isinf(self._last_live_difference):
            return not self._is_8_bit and self._repeat_count > 0
        return self._last_live_difference < self._parameters.min_live_difference

    @property
    def _repeat_threshold(self) -> float:
        parameters = self._parameters
        if math.isinf(self._min_live_difference):
            return parameters.initial_repeat_difference if self._is_8_bit else 0.0
        if self._min_live_difference < parameters.min_live_difference:
            return 0.0
        return min(parameters.repeat_ratio * self._min_live_difference, parameters.max_repeat_difference)

    def _continues_loop(self, samples: np.ndarray, time_s: float) -> bool:
        """Whether this frame jumps back to an earlier one, or repeats one at the same lag as the previous frame."""
        parameters = self._parameters
        previous_lags = self._loop_lags
        self._loop_lags = set()
        if self._min_live_difference < parameters.min_live_difference:
            return False
        threshold = self._repeat_threshold
        max_lag_s = parameters.max_loop_s if self._is_8_bit else parameters.max_loop_s / 2
        # A few samples reject nearly all earlier frames at once.
        screening_errors = np.abs(self._screening_history - samples[self._screening_indices]) @ self._screening_weights
        for index in np.flatnonzero(screening_errors <= 2 * threshold).tolist()[-8:]:
            is_recent = abs(time_s - self._times_s[index]) < max_lag_s
            if is_recent and self._compute_difference(samples, self._history[index]) <= threshold:
                self._loop_lags.add((self._newest_index - index) % len(self._times_s))
        if previous_lags:
            return bool(self._loop_lags & previous_lags)
        return min(self._loop_lags, default=0) >= parameters.min_loop_length

    def _read_samples(self, frame: Frame) -> np.ndarray:
        pixels = frame.pixels.reshape(1, -1, *frame.pixels.shape[2:]).take(self._sample_indices, axis=1)
        samples = to_grayscale(pixels)[0].astype(np.float32)
        return samples if self._is_8_bit else np.where(np.isfinite(samples), samples * self._intensity_scale, 0)

    def _append_history(self, samples: np.ndarray, time_s: float) -> None:
        self._newest_index = (self._newest_index + 1) % len(self._times_s)
        self._history[self._newest_index] = samples
        self._screening_history[self._newest_index] = samples[self._screening_indices] if samples.size else 0
        self._times_s[self._newest_index] = time_s

    @staticmethod
    def _compute_difference(first: np.ndarray, second: np.ndarray) -> float:
        """Return the mean absolute difference without its largest twentieth, which may be changing text."""
        differences = np.abs(first - second)
        kept_count = differences.size - differences.size // 20
        return float(np.partition(differences, kept_count - 1)[:kept_count].sum()) / kept_count
