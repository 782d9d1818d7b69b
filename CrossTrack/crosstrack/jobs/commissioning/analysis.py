"""Read the results and the platform's traces of a commissioning study, and analyze them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data import Trace, Trajectory
from ...errors import InputError, error_context
from ...io.results.provenance import compute_checksum
from ...io.results.run_record import RunRecord
from ...io.results.tracking import TRAJECTORY
from ...io.tables.reader import read_table
from ...io.tables.trace_table import is_trace_column
from ...io.traces import read_trace, read_trajectory
from ...qa.alignment import apply_alignment
from ...qa.commissioning.record import STATIC, Baseline, Commissioning
from ...qa.commissioning.static import StaticAnalysis, StaticPosition
from ...qa.evaluation import RunConditions, TrackingEvaluation, evaluate_tracking
from ...qa.settings import MAX_LATENCY_S, Alignment, CommissioningTolerances, Tolerances
from ...qa.signals import TIME_TOLERANCE_S
from ...qa.tolerance_checks import collect_run_qualifiers
from ..ground_truth import is_tracker_output
from ..saved_run import read_optional_record, read_run_conditions, read_trace_as_trajectory
from .table import Measurement

_PLATFORM_AXES = {"x": "r", "y": "a", "z": "s"}
"""A trace is read as if x, y and z were R, A and S, and `Alignment.axes` then gives their true directions."""


@dataclass(frozen=True, eq=False)
class SavedRun:
    """The trajectory of a measurement, and where it was read from. A receiver's log has no record."""

    path: Path
    trajectory: Trajectory
    record: RunRecord | None
    conditions: RunConditions


def read_saved_run(path: Path) -> SavedRun:
    """Read a result directory of `track` or `live`, or a table of positions."""
    if path.is_file():
        return SavedRun(path, read_trace_as_trajectory(path), None, RunConditions())
    record = read_optional_record(path)
    if record is not None and record.command == "contour":
        raise InputError("The result has contours; expected a result of track or live.", path)
    return SavedRun(
        path / TRAJECTORY, read_trajectory(path / TRAJECTORY), record, read_run_conditions(path, record, ())
    )


def select_origin(runs: Sequence[SavedRun]) -> np.ndarray | None:
    """Return the planned position (3,) that the runs share; None if no plan is registered to the room."""
    conditions = [run.conditions for run in runs if not run.conditions.relative_motion]
    planned_ras = np.array([item.planned_ras for item in conditions if item.planned_ras is not None])
    if len(planned_ras) and np.ptp(planned_ras, axis=0).max() > 0.01:
        raise InputError("The results have different planned positions. Specify the platform's `origin_ras`.")
    return planned_ras[0] if len(planned_ras) else None


def analyze_study(
    study_path: Path,
    measurements: Sequence[Measurement],
    runs: Sequence[SavedRun],
    axes: str,
    origin_ras: np.ndarray | None,
    tolerances: Tolerances,
    limits: CommissioningTolerances,
    baseline: Baseline | None,
) -> Commissioning:
    """Analyze each measurement's run. Without `origin_ras` (3,) the origin is fitted."""
    positions = []
    evaluations: dict[str, dict[str, TrackingEvaluation]] = {"dynamic": {}, "latency": {}}
    protocols: dict[str, Any] = {}
    qualifiers: dict[str, bool] = {
        "fitted origin": origin_ras is None and any(m.test != "latency" for m in measurements)
    }
    names_by_warning: dict[str, dict[str, None]] = {}
    for measurement, run in zip(measurements, runs, strict=True):
        with error_context(f"{study_path}: line {measurement.line_number}"):
            trajectory = _select_frames(run.trajectory, *measurement.window_s)
            if measurement.truth is None:
                offset = apply_alignment(Trace(np.zeros(1), np.array([measurement.offset_mm])), Alignment(axes=axes))
                positions.append(StaticPosition(measurement.name, offset.positions_ras[0] + 0, trajectory))
            else:
                alignment = _build_alignment(measurement, axes, origin_ras)
                evaluation = _evaluate_motion(measurement, replace(run, trajectory=trajectory), alignment, tolerances)
                evaluations[measurement.test][measurement.name] = evaluation
                if measurement.test == "dynamic":
                    protocols[measurement.name] = compute_checksum(measurement.truth)
        run_qualifiers = collect_run_qualifiers(run.conditions) | {
            "surrogate": trajectory.is_surrogate,
            "latency to the image timestamp": measurement.test == "latency" and run.record is not None,
        }
        qualifiers |= {label: True for label, applies in run_qualifiers.items() if applies}
        for warning in (*run.conditions.collect_warnings(), *trajectory.collect_warnings()):
            names_by_warning.setdefault(warning, {})[measurement.group] = None
    if positions:
        protocols[STATIC] = np.unique([position.offset_mm for position in positions], axis=0).tolist()
    return Commissioning(
        StaticAnalysis(positions, origin_ras) if positions else None,
        evaluations["dynamic"],
        evaluations["latency"],
        tolerances,
        limits,
        baseline,
        protocols,
        [label for label, applies in qualifiers.items() if applies],
        [f"{', '.join(names)}: {warning}" for warning, names in names_by_warning.items()],
    )


def _select_frames(trajectory: Trajectory, start_s: float, stop_s: float) -> Trajectory:
    elapsed_s = trajectory.times_s - trajectory.times_s[0]
    frame_mask = (start_s - TIME_TOLERANCE_S <= elapsed_s) & (elapsed_s <= stop_s + TIME_TOLERANCE_S)
    if not frame_mask.any():
        raise InputError(f"No frame is between {start_s:g} and {stop_s:g} s; the recording lasts {elapsed_s[-1]:g} s.")
    return Trajectory(**{field.name: getattr(trajectory, field.name)[frame_mask] for field in fields(trajectory)})


def _build_alignment(measurement: Measurement, axes: str, origin_ras: np.ndarray | None) -> Alignment:
    alignment = Alignment(measurement.time_offset_s or 0, axes=axes, fit_offset=measurement.time_offset_s is None)
    if origin_ras is None or measurement.test == "latency":  # A receiver may log displacements.
        return replace(alignment, fit_origin=True)
    return replace(alignment, origin_ras=origin_ras.tolist())


def _evaluate_motion(
    measurement: Measurement, run: SavedRun, alignment: Alignment, tolerances: Tolerances
) -> TrackingEvaluation:
    assert measurement.truth is not None
    truth = _read_platform_trace(measurement.truth, measurement.columns, measurement.sample_rate)
    conditions = replace(run.conditions, is_truth_tracked=is_tracker_output(measurement.truth))
    evaluation = evaluate_tracking(
        run.trajectory, truth, alignment, false_lock_mm=tolerances.false_lock_mm, conditions=conditions
    )
    if measurement.test == "latency" and evaluation.metrics and evaluation.metrics.alignment:
        offset_s = evaluation.metrics.alignment.time_offset_s
        if abs(offset_s) > MAX_LATENCY_S:
            raise InputError(
                f"The positions lag the platform by {offset_s:.2f} s; expected at most {MAX_LATENCY_S:g} s. "
                "A latency requires that both are logged on one clock."
            )
    return evaluation


def _read_platform_trace(path: Path, columns: str | None, sample_rate: float | None) -> Trace:
    """Read a trace whose header or `columns` may name the platform's axes x, y and z."""
    if columns is None and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        stems = [name.partition("_")[0] for name in read_table(path, is_trace_column).names]
        if _PLATFORM_AXES.keys() & set(stems):
            time_stems = ("t", "time", "timestamp")
            columns = ",".join(
                stem if stem in _PLATFORM_AXES else "time" if stem in time_stems else "skip" for stem in stems
            )
    if columns is not None:
        columns = re.sub(r"\b[xyz](?![a-z])", lambda match: _PLATFORM_AXES[match[0]], columns.lower())
    return read_trace(path, columns, sample_rate)
