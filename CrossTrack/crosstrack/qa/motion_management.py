"""Residual motion and duty cycle of motion-management strategies and of gates, by replaying a recording."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data import Trace, Trajectory
from .breath_holds import compute_hold_mask, find_breath_holds
from .motion_statistics import is_periodic
from .prediction import Predictor
from .respiratory_cycles import estimate_exhale_direction, orient_axis_by_anatomy
from .settings import Beam
from .signals import TIME_TOLERANCE_S, compute_gap_threshold_s, match_times, resample_traces

MIN_DURATION_S = 60.0
SETUP_S = 30.0
"""Initial interval that sets the static aim and the gate and trains the predictor. It is not scored."""
MIN_SETUP_TRACKED_S = 5.0
COVERAGE = 0.95
DIRECTIONS = ("Right", "Left", "Anterior", "Posterior", "Superior", "Inferior")
MAX_FORECAST_COUNT = 2000
"""Prediction is scored on a sample of at most this many frames, which suffices for a 95th percentile."""
_GATE_WIDTH_COUNT = 12


@dataclass(frozen=True)
class ManagementStrategy:
    """The performance of one strategy.

    Parameters
    ----------
    duty_cycle : float
        Percentage of the time with the beam on.
    residual_mm : six floats, or None if the beam is never on
        In each of `DIRECTIONS`, the distance from the aim that the tumor stays within for 95% of beam-on time.
    """

    name: str
    duty_cycle: float
    residual_mm: tuple[float, ...] | None


@dataclass(frozen=True)
class StrategyComparison:
    """The strategies and the full motion envelope, or the reason why the recording supports no comparison.

    Parameters
    ----------
    envelope_mm : six floats
        In each of `DIRECTIONS`, the largest distance from the aim of the unmanaged beam.
    unmeasured_percent : float
        Percentage of the scored time in which the position is unknown and enters no residual.
    """

    strategies: tuple[ManagementStrategy, ...] = ()
    envelope_mm: tuple[float, ...] = ()
    scored_s: float = 0.0
    unmeasured_percent: float = 0.0
    unavailable_reason: str | None = None


@dataclass(frozen=True)
class GatePerformance:
    """The duty cycle in percent of a gate, and the 3D distance from its aim that covers 95% of beam-on time."""

    width_mm: float
    duty_cycle: float
    residual_mm: float | None


@dataclass(frozen=True)
class GatingCurve:
    """Gates of increasing width, and the 3D residual without a gate; or the reason why gating is not analyzed."""

    gates: tuple[GatePerformance, ...] = ()
    ungated_residual_mm: float | None = None
    unavailable_reason: str | None = None


def compare_strategies(
    trajectory: Trajectory, beam: Beam, ground_truth: Trace | None = None, *, is_looped: bool = False
) -> StrategyComparison:
    """Compare no management, gating, tracking, and tracking with prediction.

    The beam responds to each frame exactly one latency after it, and is held if the frame is not visible. The
    tumor's position at that time is interpolated.

    Parameters
    ----------
    ground_truth : Trace, optional
        Aligned to the frames. By default the visible tracked positions are taken as true.
    is_looped : bool
        Whether the motion is declared to be a loop. An undeclared loop is detected from the data.
    """
    replay = _Replay(trajectory, ground_truth)
    times_s, durations_s, valid_mask = trajectory.times_s, replay.durations_s, replay.valid_mask
    if reason := replay.unavailable_reason:
        return StrategyComparison(unavailable_reason=reason)
    if is_looped or is_periodic(replay.actual_trace):
        reason = "The motion is a looped cycle, which is far more predictable than a patient's breathing."
        return StrategyComparison(unavailable_reason=reason)

    def score_strategy(name: str, aims_ras: np.ndarray, beam_on: np.ndarray, latency_s: float) -> ManagementStrategy:
        duty_cycle, offsets_mm, weights = replay.score_beam(aims_ras, beam_on, latency_s)
        residual_mm = [_compute_coverage_mm(distances_mm, weights) for distances_mm in _split_directions(offsets_mm).T]
        return ManagementStrategy(name, duty_cycle, tuple(residual_mm) if weights.any() else None)

    strategies = (
        score_strategy("No management", replay.static_aim_ras, np.ones(len(times_s), bool), 0.0),
        score_strategy("Gating", *replay.set_up_gate(beam.gate_mm), beam.delay_s),
        score_strategy("Tracking", trajectory.positions_ras, trajectory.visible, beam.delay_s),
        score_strategy("Tracking with prediction", replay.predict_aims(beam.delay_s), trajectory.visible, beam.delay_s),
    )
    envelope_mm = _split_directions(replay.actual_trace.positions_ras - replay.static_aim_ras).max(axis=0).clip(0)
    scored_mask = times_s > replay.setup_end_s
    unmeasured_percent = float(100 * np.average(~valid_mask[scored_mask], weights=durations_s[scored_mask]))
    return StrategyComparison(
        strategies, tuple(envelope_mm.tolist()), float(durations_s[scored_mask].sum()), unmeasured_percent
    )


def compute_gating_curve(trajectory: Trajectory, beam: Beam, ground_truth: Trace | None = None) -> GatingCurve:
    """Replay gating as in `compare_strategies`, at `beam.gate_mm` and at round widths that span the motion."""
    replay = _Replay(trajectory, ground_truth)
    if reason := replay.unavailable_reason:
        return GatingCurve(unavailable_reason=reason)

    def score_3d(aim_ras: np.ndarray, beam_on: np.ndarray, latency_s: float) -> tuple[float, float | None]:
        duty_cycle, offsets_mm, weights = replay.score_beam(aim_ras, beam_on, latency_s)
        return duty_cycle, _compute_coverage_mm(np.linalg.norm(offsets_mm, axis=1), weights) if weights.any() else None

    span_mm = max(float(np.percentile(replay.exhale_distances_mm[trajectory.visible], 99)), 1.0)
    step_mm = next((step for step in (0.5, 1, 2, 5) if step * _GATE_WIDTH_COUNT >= span_mm), 10)
    step_count = min(int(np.ceil(span_mm / step_mm)), _GATE_WIDTH_COUNT)
    widths_mm = sorted({beam.gate_mm, *(float(step_mm * index) for index in range(1, step_count + 1))})
    gates = (GatePerformance(width, *score_3d(*replay.set_up_gate(width), beam.delay_s)) for width in widths_mm)
    return GatingCurve(tuple(gates), score_3d(replay.static_aim_ras, np.ones(len(trajectory), bool), 0.0)[1])


class _Replay:
    """A recording that is split into the setup interval and the scored remainder."""

    def __init__(self, trajectory: Trajectory, ground_truth: Trace | None) -> None:
        self._trajectory = trajectory
        self._ground_truth = ground_truth
        self._actual_ras_by_latency: dict[float, np.ndarray] = {}
        self.durations_s = _compute_frame_durations_s(trajectory.times_s)
        self.valid_mask = np.isfinite(self._get_actual_ras(0.0)[:, 0])
        elapsed_s = np.cumsum(self.durations_s * self.valid_mask)
        self._setup_mask = self.valid_mask & (elapsed_s <= SETUP_S + TIME_TOLERANCE_S)

    @property
    def unavailable_reason(self) -> str | None:
        """Why the recording is too short. The other members require that this is None."""
        valid_s = self.durations_s[self.valid_mask].sum()
        if valid_s < MIN_DURATION_S - TIME_TOLERANCE_S:
            return f"The position is known for {valid_s:.1f} s; at least {MIN_DURATION_S:g} s are required."
        setup_tracked_s = self.durations_s[self._setup_mask & self._trajectory.visible].sum()
        if setup_tracked_s < MIN_SETUP_TRACKED_S:
            return (
                f"The tumor was tracked for {setup_tracked_s:.1f} s of the {SETUP_S:g} s setup interval; "
                f"at least {MIN_SETUP_TRACKED_S:g} s are required."
            )
        return None

    @cached_property
    def setup_end_s(self) -> float:
        return float(self._trajectory.times_s[self._setup_mask][-1])

    @cached_property
    def actual_trace(self) -> Trace:
        return Trace(self._trajectory.times_s[self.valid_mask], self._get_actual_ras(0.0)[self.valid_mask])

    @cached_property
    def static_aim_ras(self) -> np.ndarray:
        setup_mask = self._setup_mask
        return np.average(self._get_actual_ras(0.0)[setup_mask], axis=0, weights=self.durations_s[setup_mask])

    @cached_property
    def exhale_distances_mm(self) -> np.ndarray:
        """(n,) distances of the tracked positions from the setup's end-exhale position, along the principal axis."""
        times_s, positions_ras = self._trajectory.times_s, self._trajectory.positions_ras
        setup_mask = self._setup_mask & self._trajectory.visible
        # An inhale hold would pass for the end of the cycle at which the motion dwells.
        holds = [hold for hold in find_breath_holds(self.actual_trace) if hold.kind == "inhale"]
        breathing_mask = setup_mask & ~compute_hold_mask(times_s, holds)
        if self.durations_s[breathing_mask].sum() >= MIN_SETUP_TRACKED_S:
            setup_mask = breathing_mask
        (setup_signal,) = resample_traces(Trace(times_s[setup_mask], positions_ras[setup_mask]))
        direction = estimate_exhale_direction(setup_signal)
        projection_mm = positions_ras @ (orient_axis_by_anatomy(direction) if holds else direction)
        return np.abs(projection_mm - np.percentile(projection_mm[setup_mask], 95, method="nearest"))

    def set_up_gate(self, width_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the aim (3,) of a gate, and the mask (n,) of the frames that open it."""
        in_gate = self._trajectory.visible & (self.exhale_distances_mm <= width_mm)
        return self._trajectory.positions_ras[self._setup_mask & in_gate].mean(axis=0), in_gate

    def predict_aims(self, latency_s: float) -> np.ndarray:
        """Return the forecasts (n, 3) for one latency after a sample of the scored visible frames; NaN elsewhere."""
        times_s, visible = self._trajectory.times_s, self._trajectory.visible
        indices = np.flatnonzero(visible & self._get_scored_mask(latency_s))
        if len(indices) > MAX_FORECAST_COUNT:
            # One random frame per stratum, since a fixed stride could alias with the breathing.
            edges = np.linspace(0, len(indices), MAX_FORECAST_COUNT + 1).astype(int)
            indices = indices[np.random.default_rng(0).integers(edges[:-1], edges[1:])]
        forecast_indices = set(indices.tolist())
        predictor = Predictor(latency_s)
        aims_ras = np.full((len(times_s), 3), np.nan)
        for index in np.flatnonzero(visible).tolist():
            predictor.update(times_s[index], self._trajectory.positions_ras[index])
            if index in forecast_indices:
                aims_ras[index] = predictor.predict()
        return aims_ras

    def score_beam(
        self, aims_ras: np.ndarray, beam_on: np.ndarray, latency_s: float
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the duty cycle, and the offsets (m, 3) from the aim and durations (m,) of the beam-on frames."""
        is_scored = self._get_scored_mask(latency_s)
        offsets_mm = self._get_actual_ras(latency_s) - aims_ras
        is_counted = is_scored & beam_on & np.isfinite(offsets_mm[:, 0])
        duty_cycle = float(100 * np.average(beam_on[is_scored], weights=self.durations_s[is_scored]))
        return duty_cycle, offsets_mm[is_counted], self.durations_s[is_counted]

    def _get_scored_mask(self, latency_s: float) -> np.ndarray:
        response_times_s = self._trajectory.times_s + latency_s - TIME_TOLERANCE_S
        return (response_times_s > self.setup_end_s) & (response_times_s <= self._trajectory.times_s[-1])

    def _get_actual_ras(self, latency_s: float) -> np.ndarray:
        if latency_s not in self._actual_ras_by_latency:
            times_s = self._trajectory.times_s + latency_s
            self._actual_ras_by_latency[latency_s] = _interpolate_positions(
                self._trajectory, self._ground_truth, times_s
            )
        return self._actual_ras_by_latency[latency_s]


def _compute_frame_durations_s(times_s: np.ndarray) -> np.ndarray:
    """Return the interval from each frame to the next. A gap in the recording counts as one median interval."""
    intervals_s = np.diff(times_s)
    median_s = float(np.median(intervals_s)) if intervals_s.size else 0.0
    return np.append(np.where(intervals_s > compute_gap_threshold_s(times_s), median_s, intervals_s), median_s)


def _interpolate_positions(trajectory: Trajectory, ground_truth: Trace | None, times_s: np.ndarray) -> np.ndarray:
    """Return the true positions (n, 3), or else the visible tracked ones; NaN where they are unknown."""
    source = Trace(trajectory.times_s, trajectory.positions_ras) if ground_truth is None else ground_truth
    times_s, valid_mask = match_times(times_s, source.times_s)
    if ground_truth is None:
        valid_mask &= np.interp(times_s, source.times_s, trajectory.visible) == 1
    return np.where(valid_mask[:, None], source.at(times_s), np.nan)


def _compute_coverage_mm(distances_mm: np.ndarray, durations_s: np.ndarray) -> float:
    if not durations_s.any():
        return 0.0
    return max(float(np.quantile(distances_mm, COVERAGE, weights=durations_s, method="inverted_cdf")), 0.0)


def _split_directions(offsets_mm: np.ndarray) -> np.ndarray:
    """Return the components (n, 6) of offsets (n, 3) along `DIRECTIONS`."""
    return np.repeat(offsets_mm, 2, axis=1) * np.tile([1, -1], 3)
