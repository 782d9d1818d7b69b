"""Predict the tracking performance of one placement by simulating and tracking it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..data import Frame, Trace, Trajectory, pair_by_time
from ..errors import InputError
from ..qa.settings import FALSE_LOCK_MM
from ..qa.tracking_metrics import compare_trajectories
from ..simulation.case import Case
from ..simulation.grids import smoothstep
from ..tracking.methods import create_tracker
from .settings import PlanSettings

ACQUISITION_RANGE_S = (1.0, 4.0)
"""Scoring starts at the first tracked frame, limited to this range. Only false locks count before it."""
SCORED_S = 6.0
CONTRASTS_DB = (2.0, 3.0, 4.0, 6.0, 8.0, 10.0, 14.0, 20.0)
MAX_RUN_COUNT = 4
"""The run at the assumed contrast, and a bisection of `CONTRASTS_DB`."""

_MIN_TRACE_DURATION_S = 3.0
_SEGMENT_RATE_HZ = 30.0
_FRAME_RATE_RANGE_HZ = (10, 15)
_MAX_FRAME_STEP_MM = 1.5
_SEGMENT_PERCENTILE = 95


@dataclass(frozen=True, eq=False)
class Prediction:
    """The simulated performance of the default tracker at one placement, for the assumed lesion.

    Attributes
    ----------
    mean_mm, p95_mm : float or None
        3D error over the frames in which the tumor is in plane; None if it never is.
    duty_cycle_percent : float
        Frames tracked, limited to the time in which the tumor is geometrically visible.
    false_lock_count : int
    failures : list of str
        A phrase for each criterion that is not met.
    min_contrast_db : float or None
        The lowest magnitude of the lesion's contrast that meets the criteria; None if none of `CONTRASTS_DB` does.
    frames : tuple of Frame
        One simulated frame of each plane.
    """

    mean_mm: float | None
    p95_mm: float | None
    duty_cycle_percent: float
    false_lock_count: int
    failures: list[str]
    min_contrast_db: float | None = None
    frames: tuple[Frame, ...] = field(default=(), repr=False)

    @property
    def is_trackable(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as JSON values."""
        return {"trackable": self.is_trackable} | {
            name: value for name, value in vars(self).items() if name != "frames"
        }


def predict_tracking(
    case: Case, visible_fraction: float, settings: PlanSettings, on_frame: Callable[[], None]
) -> Prediction:
    """Track `case`, then search for the lowest contrast that meets the criteria of `settings`.

    Parameters
    ----------
    case : Case
        With the assumed lesion.
    visible_fraction : float
        Of the whole breath or trace; the limit of the duty cycle.
    settings : PlanSettings
    on_frame : callable
        Called after each frame pair.
    """
    prediction = _track_case(case, visible_fraction, settings, on_frame)
    assumed_db = abs(settings.echo_db)
    min_contrast_db = assumed_db if prediction.is_trackable else None
    untested_db = [db for db in CONTRASTS_DB if (db < assumed_db if prediction.is_trackable else db > assumed_db)]
    while untested_db and 100 * visible_fraction >= settings.min_duty_cycle:
        index = len(untested_db) // 2
        contrast_case = case.with_settings(echo_db=untested_db[index] * (1 if settings.echo_db > 0 else -1))
        if _track_case(contrast_case, visible_fraction, settings, on_frame, stops_at_failure=True).is_trackable:
            min_contrast_db, untested_db = untested_db[index], untested_db[:index]
        else:
            untested_db = untested_db[index + 1 :]
    return replace(prediction, min_contrast_db=min_contrast_db)


def select_frame_rate_hz(path: Trace) -> float:
    """Return the frame rate of the simulation: low, to bound its run time, unless the tumor's `path` is fast."""
    speeds_mm_s = np.linalg.norm(np.diff(path.positions_ras, axis=0), axis=1) / np.diff(path.times_s)
    return float(np.clip(np.ceil(speeds_mm_s.max() / _MAX_FRAME_STEP_MM), *_FRAME_RATE_RANGE_HZ))


def select_trace_segment(trace: Trace) -> Trace:
    """Return a demanding part of `trace` to simulate, after a smooth transition from its first sample.

    Of all parts of that length, it is the one at the 95th percentile of the RMS distance from the mean position.
    """
    if trace.duration_s < _MIN_TRACE_DURATION_S:
        raise InputError(
            f"The trace lasts {trace.duration_s:g} s; expected a whole breath of at least {_MIN_TRACE_DURATION_S:g} s.",
            trace.name,
        )
    positions_ras = trace.at(np.arange(trace.times_s[0], trace.times_s[-1], 1 / _SEGMENT_RATE_HZ))
    transition_s, max_acquisition_s = ACQUISITION_RANGE_S
    frame_count = min(round((max_acquisition_s - transition_s + SCORED_S) * _SEGMENT_RATE_HZ), len(positions_ras))
    squares_mm2 = np.sum((positions_ras - positions_ras.mean(axis=0)) ** 2, axis=1)
    order = np.argsort(np.convolve(squares_mm2, np.ones(frame_count), "valid"))
    segment_ras = positions_ras[order[round(_SEGMENT_PERCENTILE / 100 * (len(order) - 1))] :][:frame_count]
    weights = smoothstep(np.arange(0, 1, 1 / (transition_s * _SEGMENT_RATE_HZ)))[:, None]
    path_ras = np.vstack([(1 - weights) * positions_ras[0] + weights * segment_ras[0], segment_ras])
    return Trace(np.arange(len(path_ras)) / _SEGMENT_RATE_HZ, path_ras, name=trace.name)


def _track_case(
    case: Case,
    visible_fraction: float,
    settings: PlanSettings,
    on_frame: Callable[[], None],
    *,
    stops_at_failure: bool = False,
) -> Prediction:
    """With `stops_at_failure`, the run ends as soon as too many frames are lost, and only its verdict is valid."""
    tracker, estimates = create_tracker(case.model), []
    frames: tuple[Frame | None, ...] = ()
    scored_count = round(max(SCORED_S, settings.period_s) * case.settings.fps)
    min_start_index, max_start_index = (round(time_s * case.settings.fps) for time_s in ACQUISITION_RANGE_S)
    scored_count = min(scored_count, len(case.times_s) - min_start_index)
    start_index, lost_count = min(max_start_index, len(case.times_s) - scored_count), 0
    for index, pair in enumerate(pair_by_time(case.recordings)):
        estimates.append(tracker.step(pair))
        frames = frames or pair.frames
        on_frame()
        if estimates[-1].visible:
            start_index = min(start_index, max(index, min_start_index))
        lost_count += index >= start_index and not estimates[-1].visible
        has_failed = 100 * (scored_count - lost_count) < settings.min_duty_cycle * scored_count
        if index + 1 == start_index + scored_count or (stops_at_failure and has_failed):
            break
    comparison = compare_trajectories(Trajectory.from_estimates(estimates), case.truth)
    errors_mm = comparison.errors_mm[start_index:][comparison.clear[start_index:]]
    mean_mm, p95_mm = (float(errors_mm.mean()), float(np.percentile(errors_mm, 95))) if errors_mm.size else (None, None)
    duty_cycle_percent = round(100 * float(min(1 - lost_count / scored_count, visible_fraction)), 6)
    false_lock_count = int(comparison.find_false_locks(FALSE_LOCK_MM).sum())

    failures = []
    if duty_cycle_percent < settings.min_duty_cycle:
        failures.append(f"the duty cycle is {duty_cycle_percent:.0f}% (minimum {settings.min_duty_cycle:g}%)")
    if false_lock_count:
        failures.append(f"the number of false locks is {false_lock_count}")
    if mean_mm is None or p95_mm is None:
        failures.append("no plane shows a large enough cross-section of the tumor")
    elif mean_mm > settings.max_mean_mm:
        failures.append(f"the mean error is {mean_mm:.2f} mm (limit {settings.max_mean_mm:g} mm)")
    elif p95_mm > settings.max_p95_mm:
        failures.append(f"the 95th percentile of the error is {p95_mm:.2f} mm (limit {settings.max_p95_mm:g} mm)")
    return Prediction(
        mean_mm, p95_mm, duty_cycle_percent, false_lock_count, failures, frames=tuple(filter(None, frames))
    )
