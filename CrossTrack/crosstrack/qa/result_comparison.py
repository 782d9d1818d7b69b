"""Several results on one case: their metrics side by side, and their paired differences from the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import InputError
from .evaluation import ContourEvaluation, TrackingEvaluation
from .formatting import AXIS_LABELS, SummaryRow, build_localization_row, format_quantity
from .signals import match_times
from .tracking_metrics import list_localization_sources

type Evaluation = TrackingEvaluation | ContourEvaluation

MAX_RESULT_COUNT = 8
MIN_BLOCK_S = 4.0
"""About one respiratory cycle, within which the errors of frames are correlated."""
BLOCK_COUNT_RANGE = (3, 10)
_TRACKING_METRICS = (
    ("Mean error", "mean_mm", "mm"),
    ("95th percentile", "p95_mm", "mm"),
    ("Maximum", "max_mm", "mm"),
    ("Bias-corrected error", "motion_mm", "mm"),
    ("False locks", "false_locks", ""),
    ("Positive predictive value", "precision", "%"),
    ("Sensitivity", "recall", "%"),
)


@dataclass(frozen=True, eq=False)
class FrameValues:
    """One quantity of one result.

    Parameters
    ----------
    x : (n,) ndarray
        Times in seconds or, for contours without times, frame indices.
    values : (n,) ndarray
        NaN where the frame is lost or not scored.
    is_accuracy : bool
        Whether the quantity is measured against the ground truth.
    """

    x: np.ndarray
    values: np.ndarray
    is_accuracy: bool = False

    def interpolate_values(self, x: np.ndarray) -> np.ndarray:
        """Return the values at `x` (m,); NaN outside the run, in a gap, or between frames of which one is NaN."""
        x, covered_mask = match_times(x, self.x)
        is_finite = np.isfinite(self.values)
        covered_mask &= np.interp(x, self.x, is_finite) == 1
        return np.where(covered_mask, np.interp(x, self.x, np.where(is_finite, self.values, 0)), np.nan)


@dataclass(frozen=True, eq=False)
class PairedDifference:
    """A result minus the reference result, on the reference's frames that both have a value for.

    Parameters
    ----------
    differences : (n,) ndarray
        On all frames of the reference; NaN where unpaired.
    interval : two floats, optional
        The 95% confidence interval of `mean`, from `estimate_mean_interval`.
    limits : two floats, optional
        The 2.5th and the 97.5th percentile of the differences.
    """

    differences: np.ndarray
    frame_count: int
    mean: float | None = None
    interval: tuple[float, float] | None = None
    limits: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class ResultComparison:
    """Evaluations of one case by label. The first is the reference.

    Raises
    ------
    InputError
        Unless there are 2 to `MAX_RESULT_COUNT` results of one kind, on the same frames or on overlapping times.
    """

    evaluations: Mapping[str, Evaluation]

    def __post_init__(self) -> None:
        validate_result_count(len(self.evaluations))
        for label, evaluation in self.evaluations.items():
            if reason := _describe_mismatch(self.reference, evaluation):
                raise InputError(f"The results '{self.labels[0]}' and '{label}' cannot be compared: {reason}.")

    @property
    def labels(self) -> list[str]:
        return list(self.evaluations)

    @property
    def reference(self) -> Evaluation:
        return self.evaluations[self.labels[0]]

    @cached_property
    def has_times(self) -> bool:
        return all(
            isinstance(evaluation, TrackingEvaluation) or evaluation.contours.has_times
            for evaluation in self.evaluations.values()
        )

    @cached_property
    def quantities(self) -> dict[str, dict[str, FrameValues]]:
        """Each per-frame quantity that all results have, by its name with the unit and then by label."""
        by_label = {
            label: _extract_tracking_values(evaluation)
            if isinstance(evaluation, TrackingEvaluation)
            else _extract_contour_values(evaluation, self.has_times)
            for label, evaluation in self.evaluations.items()
        }
        names = [name for name in by_label[self.labels[0]] if all(name in values for values in by_label.values())]
        return {name: {label: values[name] for label, values in by_label.items()} for name in names}

    @cached_property
    def differences(self) -> dict[str, dict[str, PairedDifference]]:
        """The paired differences of `quantities`, for every result but the reference."""
        return {
            name: {label: self._pair_values(values[self.labels[0]], values[label]) for label in self.labels[1:]}
            for name, values in self.quantities.items()
        }

    def build_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and the rows of the metrics as text, with a column per result."""
        columns = [dict(_build_result_rows(evaluation)) for evaluation in self.evaluations.values()]
        rows = [[name, *(column.get(name, "n/a") for column in columns)] for name in columns[0]]
        return ["", *self.labels], [row for row in rows if set(row[1:]) != {"n/a"}]

    def collect_warnings(self) -> list[str]:
        """Return each distinct warning once, with the labels of its results unless it applies to all."""
        labels_by_warning: dict[str, list[str]] = {}
        for label, evaluation in self.evaluations.items():
            for warning in evaluation.collect_warnings():
                labels_by_warning.setdefault(warning, []).append(label)
        return [
            warning if labels == self.labels else f"{', '.join(labels)}: {warning}"
            for warning, labels in labels_by_warning.items()
        ]

    def _pair_values(self, reference: FrameValues, other: FrameValues) -> PairedDifference:
        differences = other.interpolate_values(reference.x) - reference.values
        paired_mask = np.isfinite(differences)
        paired = differences[paired_mask]
        if not paired.size:
            return PairedDifference(differences, 0)
        interval = estimate_mean_interval(reference.x[paired_mask], paired) if self.has_times else None
        low, high = np.percentile(paired, [2.5, 97.5]).tolist()
        return PairedDifference(differences, paired.size, float(paired.mean()), interval, (low, high))


def validate_result_count(result_count: int) -> None:
    """Raise `InputError` unless this number of results can be compared."""
    if not 2 <= result_count <= MAX_RESULT_COUNT:
        raise InputError(f"A comparison requires 2 to {MAX_RESULT_COUNT} results, not {result_count}.")


def estimate_mean_interval(times_s: np.ndarray, values: np.ndarray) -> tuple[float, float] | None:
    """Return the 95% confidence interval of the mean of correlated values (n,), by the method of batch means.

    The samples are split into consecutive blocks of equal size, whose means are taken as independent. The result is
    None if the samples are too few or too close in time for the smallest of `BLOCK_COUNT_RANGE`.
    """
    from scipy.special import stdtrit

    duration_s = np.minimum(np.diff(times_s), MIN_BLOCK_S).sum()
    block_count = min(int(duration_s / MIN_BLOCK_S), BLOCK_COUNT_RANGE[1])
    if block_count < BLOCK_COUNT_RANGE[0]:
        return None
    block_means = [block.mean() for block in np.array_split(values, block_count)]
    half_width = stdtrit(block_count - 1, 0.975) * np.std(block_means, ddof=1) / np.sqrt(block_count)
    return float(values.mean() - half_width), float(values.mean() + half_width)


def _describe_mismatch(reference: Evaluation, other: Evaluation) -> str:
    """Return why two results are not comparable; empty if they are."""
    if (reference.metrics is None) != (other.metrics is None):
        return "only one has a ground truth"
    if isinstance(reference, TrackingEvaluation) and isinstance(other, TrackingEvaluation):
        _, covered_mask = match_times(reference.trajectory.times_s, other.trajectory.times_s)
        return "" if covered_mask.any() else "their times do not overlap"
    if isinstance(reference, TrackingEvaluation) or isinstance(other, TrackingEvaluation):
        return "one is a trajectory and the other has contours"
    first, second = reference.contours, other.contours
    if len(first.areas) != len(second.areas):
        return f"they have {len(first.areas)} and {len(second.areas)} frames"
    if first.unit != second.unit:
        return f"their units are {first.unit} and {second.unit}"
    has_common_segment = first.masks.keys() & second.masks.keys() or len(first.masks) == len(second.masks) == 1
    return "" if has_common_segment else "they have no segment name in common"


def _extract_tracking_values(evaluation: TrackingEvaluation) -> dict[str, FrameValues]:
    trajectory, comparison = evaluation.trajectory, evaluation.comparison
    values = {}
    if comparison is not None:
        errors_mm = np.where(comparison.clear, comparison.errors_mm, np.nan)
        values["3D error (mm)"] = FrameValues(trajectory.times_s, errors_mm, is_accuracy=True)
    for label, positions_mm in zip(AXIS_LABELS, trajectory.positions_ras.T, strict=True):
        values[f"{label} (mm)"] = FrameValues(trajectory.times_s, np.where(trajectory.visible, positions_mm, np.nan))
    return values


def _extract_contour_values(evaluation: ContourEvaluation, has_times: bool) -> dict[str, FrameValues]:
    contours = evaluation.contours
    x = contours.get_column("time_s" if has_times else "frame")[:, 0].astype(float)
    values = {}
    for index, segment_name in enumerate(contours.masks):
        prefix = f"{segment_name}: " if len(contours.masks) > 1 else ""
        if np.isfinite(evaluation.dice[:, index]).any():
            values[f"{prefix}Dice"] = FrameValues(x, evaluation.dice[:, index], is_accuracy=True)
        measurements = {
            f"Area ({contours.area_unit})": contours.areas[:, index],
            f"Horizontal position ({contours.unit})": contours.centroids[:, index, 0],
            f"Vertical position ({contours.unit})": contours.centroids[:, index, 1],
        }
        is_lost = contours.get_column("lost")[:, index] != 0
        values |= {prefix + name: FrameValues(x, np.where(is_lost, np.nan, y)) for name, y in measurements.items()}
    return values


def _build_result_rows(evaluation: Evaluation) -> Sequence[SummaryRow]:
    if isinstance(evaluation, ContourEvaluation):
        tracked_percent = float(100 * (evaluation.contours.get_column("lost") == 0).all(axis=1).mean())
        return [*evaluation.build_summary_rows(), ("Frames tracked", format_quantity(tracked_percent, "%"))]
    trajectory = evaluation.trajectory
    visible_ras = trajectory.positions_ras[trajectory.visible]
    range_mm = np.ptp(visible_ras, axis=0).tolist() if len(visible_ras) else None
    return [
        *(
            (label, format_quantity(getattr(evaluation.metrics, key, None), unit))
            for label, key, unit in _TRACKING_METRICS
        ),
        ("Frames tracked", f"{trajectory.visible.sum()} of {len(trajectory)}"),
        ("Range LR, AP, SI", format_quantity(range_mm, "mm")),
        build_localization_row(list_localization_sources(trajectory)),
    ]
