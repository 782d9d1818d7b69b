"""The `evaluate` job: score a result directory against the ground truth."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data import Recording, Trace
from ..errors import InputError
from ..io.atomic import atomic_output_file, validate_output_file
from ..io.recordings import open_recording
from ..io.results.json_files import write_json
from ..io.results.run_record import METRICS, RunRecord
from ..io.results.tracking import TRAJECTORY
from ..io.traces import read_trajectory
from ..qa.contour_metrics import ContourMetrics
from ..qa.evaluation import ContourEvaluation, TrackingEvaluation, evaluate_tracking
from ..qa.settings import FALSE_LOCK_MM, Alignment
from ..qa.tracking_metrics import TrackingMetrics
from .contour_evaluation import evaluate_contours, read_tracked_contours
from .ground_truth import GroundTruth, get_truth_paths, is_tracker_output, read_true_trace
from .saved_run import read_optional_record, read_run_conditions


def evaluate(
    result_directory: str | Path,
    truth: GroundTruth,
    *,
    columns: str | None = None,
    sample_rate: float | None = None,
    alignment: Alignment | None = None,
    false_lock_mm: float = FALSE_LOCK_MM,
    segment: str | None = None,
) -> dict[str, Any]:
    """Score a result of `track`, `live` or `contour`, and write `metrics.json` into its directory.

    Parameters
    ----------
    result_directory : path
        Only `trajectory.csv` is required.
    truth : path, Trace or Recording
        A trace at any sampling rate; for a `contour` result, the reference masks.
    columns : str, optional
        The columns of a trace without a header, as in "time,l,s,a".
    sample_rate : float, optional
        Sampling rate in Hz of a trace without a time column.
    alignment : Alignment, optional
        For a trace with another clock, origin or axes.
    false_lock_mm : float
        A visible frame with a larger error is a false lock.
    segment : str, optional
        The only segment of a `contour` result to score.

    Returns
    -------
    dict
        The contents of `metrics.json`. A metric that the ground truth cannot support is None.

    Raises
    ------
    InputError
        If an input is invalid, or `metrics.json` exists and CrossTrack did not write it.
    """
    result_directory = Path(result_directory)
    record = read_optional_record(result_directory)
    validate_output_file(result_directory / METRICS, get_truth_paths(truth))
    metrics = evaluate_saved_run(
        result_directory, record, truth, columns, alignment, false_lock_mm, segment, sample_rate
    ).metrics
    if metrics is None:
        raise InputError("A ground truth is required, but `truth` is None.")
    write_metrics(metrics, result_directory)
    return metrics.to_dict()


def write_metrics(metrics: TrackingMetrics | ContourMetrics, output_directory: str | Path) -> None:
    """Write `metrics.json` atomically."""
    with atomic_output_file(Path(output_directory) / METRICS) as staging_path:
        write_json(staging_path, metrics.to_dict())


def evaluate_saved_run(
    result_directory: Path,
    record: RunRecord | None,
    truth: GroundTruth | None,
    columns: str | None,
    alignment: Alignment | None,
    false_lock_mm: float,
    segment: str | None,
    sample_rate: float | None = None,
    image_paths: Iterable[Path] = (),
) -> TrackingEvaluation | ContourEvaluation:
    """Read a result and evaluate it. `image_paths` are the run's images; the other parameters are as in `evaluate`."""
    truth_paths = get_truth_paths(truth)
    conditions = read_run_conditions(result_directory, record, [*truth_paths, *image_paths])
    if record is not None and record.command == "contour":
        if isinstance(truth, Trace) or alignment not in (None, Alignment()):
            raise InputError(
                "The ground truth of a contour result must be masks, without a time offset, origin or axes.",
                result_directory,
            )
        contours = read_tracked_contours(result_directory, record)
        if isinstance(truth, Recording | None):
            references = truth
        else:
            references = open_recording(truth, labels=True)
            if references.planes[0].shape != next(iter(contours.masks.values())).planes[0].shape:
                references = open_recording(truth, labels=True, frame_axis=record.frame_axis)
        return evaluate_contours(contours, references, segment, conditions=conditions)
    trajectory = read_trajectory(result_directory / TRAJECTORY)
    ground_truth = None if truth is None else read_true_trace(truth, columns, sample_rate)
    conditions = replace(conditions, is_truth_tracked=any(map(is_tracker_output, truth_paths)))
    return evaluate_tracking(trajectory, ground_truth, alignment, false_lock_mm=false_lock_mm, conditions=conditions)
