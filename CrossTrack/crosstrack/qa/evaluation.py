"""In-memory evaluation of tracking and contour results, shared by the commands, the reports and Slicer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data import ImagePlane, Recording, Trace, Trajectory
from ..data.segment_mask import SegmentMask
from .alignment import align_ground_truth
from .contour_metrics import ContourMetrics
from .formatting import SummaryRow, build_localization_row, build_summary_rows
from .settings import FALSE_LOCK_MM, Alignment
from .tracking_metrics import (
    MIN_MOTION_SD_MM,
    Comparison,
    TrackingMetrics,
    compare_trajectories,
    list_localization_sources,
)

WORST_FRAME_COUNT = 4
ERROR_EVENT_S = 0.5
"""Frames that are closer in time belong to one error event."""
_COPY_TOLERANCE_MM = 0.0051
"""Largest difference per coordinate between a trajectory and a copy that is rounded to two or more decimals."""
_MIN_COPY_SAMPLE_COUNT = 10


@dataclass(frozen=True, eq=False)
class RunConditions:
    """The circumstances of a run that its trajectory or contours do not contain.

    Parameters
    ----------
    pixel_mm : float, optional
        From `compute_pixel_size_mm`.
    plane_count : int, optional
        Number of image planes.
    planned_ras : (3,) ndarray, optional
        Planned position of the tumor, in mm.
    relative_motion : bool
        Whether the model was positioned at a start point instead of being registered to the images.
    is_complete : bool
        False for a run that was interrupted or is still running.
    simulation : mapping, optional
        Contents of `simulation.json`, if the images or the ground truth are simulated.
    is_truth_tracked : bool
        Whether the ground truth is known to be a tracker's output.
    """

    pixel_mm: float | None = None
    plane_count: int | None = None
    planned_ras: np.ndarray | None = None
    relative_motion: bool = False
    is_complete: bool = True
    simulation: Mapping[str, Any] | None = None
    is_truth_tracked: bool = False

    def collect_warnings(self) -> list[str]:
        """Return the messages that apply to every metric of the run."""
        messages = []
        if self.simulation is not None:
            messages.append(self.simulation.get("truth_source", "The data are simulated."))
            messages += filter(None, [self.simulation.get("caveat"), *self.simulation.get("warnings", ())])
        if not self.is_complete:
            messages.append("The run was interrupted or is still running: only its logged frames are evaluated.")
        if self.relative_motion:
            messages.append(
                "Relative motion: the model is not registered to the images, so only displacements are valid."
            )
        if self.plane_count == 1:
            messages.append("Single plane: through-plane motion is inferred from the cross-section and is uncertain.")
        return messages


@dataclass(frozen=True, eq=False)
class TrackingEvaluation:
    """A trajectory and its accuracy. The last three attributes are None without a ground truth.

    Parameters
    ----------
    ground_truth : Trace or None
        Aligned: on the frames' clock, in RAS mm.
    """

    trajectory: Trajectory
    conditions: RunConditions
    ground_truth: Trace | None = None
    comparison: Comparison | None = None
    metrics: TrackingMetrics | None = None

    @cached_property
    def is_truth_dependent(self) -> bool:
        """Whether the ground truth is a tracker's output, or a rounded or subsampled copy of the trajectory."""
        if self.comparison is None or not self.comparison.verified.any():
            return self.conditions.is_truth_tracked
        compared = self.comparison.verified
        if self.ground_truth is not None:  # A subsampled copy equals the trajectory only at its own timestamps.
            is_sampled = compared & np.isin(self.trajectory.times_s.round(3), self.ground_truth.times_s.round(3))
            compared = is_sampled if is_sampled.sum() >= _MIN_COPY_SAMPLE_COUNT else compared
        truth_ras = self.comparison.truth_ras[compared]
        positions_ras = self.trajectory.positions_ras[compared]
        is_copy = np.abs(positions_ras - truth_ras).max(axis=1) <= _COPY_TOLERANCE_MM
        if truth_ras.std(axis=0).max() >= MIN_MOTION_SD_MM:  # An accurate tracker rounds to a static ground truth.
            is_copy |= np.abs(positions_ras.round(1) - truth_ras).max(axis=1) < 1e-6
        return self.conditions.is_truth_tracked or bool(is_copy.mean() > 0.5)

    def build_summary_rows(self) -> list[SummaryRow]:
        """Return the metrics as labeled text; without a ground truth, only the localization source."""
        if self.metrics is None:
            return [build_localization_row(list_localization_sources(self.trajectory))]
        return build_summary_rows(self.metrics.to_dict())

    def collect_warnings(self) -> list[str]:
        """Return the warnings of the run, of the tracker and of the comparison with the ground truth."""
        messages = [*self.conditions.collect_warnings(), *self.trajectory.collect_warnings()]
        if not self.trajectory.visible.any():
            messages.append("No frame was tracked: the images support none of the positions.")
        metrics = self.metrics
        if metrics is None:
            return messages
        if self.is_truth_dependent:
            messages.append("The ground truth is a tracker's output or equals the trajectory: these are not errors.")
        if self.comparison is not None and (axes := self.comparison.find_inverted_axes()):
            messages.append(
                f"The ground truth moves opposite to the tracked motion along {' and '.join(axes)}. "
                "Check the signs of its axes and its time offset."
            )
        if metrics.scored_frames < metrics.frames:
            uncovered_count = metrics.frames - metrics.scored_frames
            messages.append(
                f"The ground truth omits {uncovered_count} of {metrics.frames} frames, which are not scored."
            )
        if metrics.clear_frames is None:
            messages.append(
                "The ground truth has no cross-section areas: every frame counts as in plane, "
                "and sensitivity and positive predictive value are unknown."
            )
        if metrics.alignment and metrics.alignment.fit_offset:
            messages.append("The time offset was fitted, which hides latency.")
        if metrics.alignment and metrics.alignment.offset_is_ambiguous:
            messages.append("The ground truth is periodic, so offsets that differ by whole cycles fit equally well.")
        if metrics.alignment and metrics.alignment.fit_origin:
            messages.append("The origin was fitted, which hides calibration bias and localization error.")
        return messages

    def select_worst_frames(self) -> list[int]:
        """Return indices of the in-plane or tracked frames of largest error, one per error event, worst first.

        Without a ground truth, the tracked frames of largest sigma are returned.
        """
        visible = self.trajectory.visible
        if self.comparison is None:
            error_scores = np.where(visible, self.trajectory.sigmas_mm, np.nan)
        else:
            error_scores = np.where(self.comparison.clear | visible, self.comparison.errors_mm, np.nan)
        frame_rate_hz = len(error_scores) / max(np.ptp(self.trajectory.times_s), ERROR_EVENT_S)
        return select_worst_frames(error_scores, min_separation=max(round(ERROR_EVENT_S * frame_rate_hz), 1))


def evaluate_tracking(
    trajectory: Trajectory,
    ground_truth: Trace | None = None,
    alignment: Alignment | None = None,
    *,
    false_lock_mm: float = FALSE_LOCK_MM,
    conditions: RunConditions | None = None,
) -> TrackingEvaluation:
    """Align the ground truth and compute the metrics of a trajectory.

    Parameters
    ----------
    ground_truth : Trace, optional
        At any sampling rate. Without it the evaluation has warnings but no metrics.
    alignment : Alignment, optional
        For a ground truth with another clock, origin or axes.
    false_lock_mm : float
        A visible frame with a larger error is a false lock.
    conditions : RunConditions, optional
    """
    conditions = conditions or RunConditions()
    if ground_truth is None:
        return TrackingEvaluation(trajectory, conditions)
    aligned_truth, alignment_metrics = align_ground_truth(trajectory, ground_truth, alignment or Alignment())
    comparison = compare_trajectories(trajectory, aligned_truth)
    metrics = TrackingMetrics.from_comparison(comparison, false_lock_mm, conditions.pixel_mm)
    metrics = replace(metrics, alignment=alignment_metrics)
    evaluation = TrackingEvaluation(trajectory, conditions, aligned_truth, comparison, metrics)
    return replace(evaluation, metrics=replace(metrics, warnings=evaluation.collect_warnings()))


@dataclass(frozen=True, eq=False)
class TrackedContours:
    """The output of contour tracking.

    Parameters
    ----------
    table : mapping
        The columns of `outlines.csv`: for each frame, one row per segment.
    masks, labels : mapping
        Each segment's masks and label value, by its name, in the table's order.
    unit : {"mm", "px"}
        "px" if the frames have no pixel spacing.
    has_patient_geometry : bool
        Whether the frames have a position in the patient.
    """

    table: Mapping[str, np.ndarray]
    masks: Mapping[str, Recording]
    labels: Mapping[str, int]
    unit: str
    has_patient_geometry: bool

    def get_column(self, name: str) -> np.ndarray:
        """Return a column of `table` as a (frames, segments) array."""
        return self.table[name].reshape(-1, len(self.masks))

    @property
    def areas(self) -> np.ndarray:
        """(frames, segments) areas, in the square of `unit`."""
        return self.get_column("area_mm2" if self.unit == "mm" else "area_px")

    @property
    def area_unit(self) -> str:
        return "mm²" if self.unit == "mm" else "px"

    @cached_property
    def centroids(self) -> np.ndarray:
        """(frames, segments, 2) column and row coordinates, in `unit`."""
        spacing = next(iter(self.masks.values())).planes[0].spacing_mm if self.unit == "mm" else 1.0
        return np.stack([self.get_column("column_px"), self.get_column("row_px")], axis=-1) * spacing

    @cached_property
    def has_times(self) -> bool:
        return bool(np.isfinite(self.table["time_s"]).all())


@dataclass(frozen=True, eq=False)
class ContourEvaluation:
    """Tracked contours and their accuracy. `metrics` is None without reference masks.

    Parameters
    ----------
    references : mapping
        The reference masks, by frame index and segment name.
    """

    contours: TrackedContours
    conditions: RunConditions = field(default_factory=RunConditions)
    references: Mapping[tuple[int, str], SegmentMask] = field(default_factory=dict)
    metrics: ContourMetrics | None = None

    @cached_property
    def dice(self) -> np.ndarray:
        """(frames, segments) Dice coefficients; NaN where not scored."""
        dice = np.full(self.contours.areas.shape, np.nan)
        segment_names = list(self.contours.masks)
        for row in self.metrics.per_frame if self.metrics else ():
            dice[row.frame, segment_names.index(row.segment)] = row.dice
        return dice

    @property
    def is_truth_dependent(self) -> bool:
        """Whether most reference masks are identical to the tracked masks."""
        rows = self.metrics.per_frame if self.metrics else ()
        is_identical = [row.dice == 1 for row in rows if row.has_reference]
        return 2 * sum(is_identical) > len(is_identical)

    def build_summary_rows(self) -> list[SummaryRow]:
        """Return the metrics as labeled text; no rows without reference masks."""
        return build_summary_rows(self.metrics.to_dict()) if self.metrics else []

    def collect_warnings(self) -> list[str]:
        """Return the warnings of the run and of the comparison with the reference masks."""
        messages = self.conditions.collect_warnings()
        if self.contours.unit == "px":
            messages.append("The frames have no pixel spacing: sizes are in pixels, and distances are not checked.")
        uncertain_mask = self.contours.get_column("uncertain").max(axis=1) > 0
        if uncertain_mask.any():
            messages.append(
                f"A contour has weak image support in {uncertain_mask.sum()} of {len(uncertain_mask)} frames."
            )
        if self.is_truth_dependent:
            messages.append("Most reference masks are identical to the tracked masks: these are not errors.")
        return messages

    def select_worst_frames(self) -> list[int]:
        """Return the indices of the frames of lowest Dice, worst first; none without reference masks."""
        return select_worst_frames(-np.fmin.reduce(self.dice, axis=1))


def compute_pixel_size_mm(planes: Iterable[ImagePlane]) -> float | None:
    """Return the square root of the pixel area, averaged over one plane per view; None for no planes."""
    sizes_mm = [plane.pixel_area_mm2**0.5 for plane in planes]
    return float(np.mean(sizes_mm)) if sizes_mm else None


def select_worst_frames(error_scores: np.ndarray, min_separation: int = 1) -> list[int]:
    """Return the indices of the `WORST_FRAME_COUNT` largest scores (n,), by non-maximum suppression. NaN is ignored."""
    remaining_scores = np.array(error_scores, float)
    indices: list[int] = []
    while len(indices) < WORST_FRAME_COUNT and np.isfinite(remaining_scores).any():
        index = int(np.nanargmax(remaining_scores))
        indices.append(index)
        remaining_scores[max(index - min_separation + 1, 0) : index + min_separation] = np.nan
    return indices
