"""Tolerance checks, and the evidence that a Pass requires in addition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .contour_metrics import ContourMetrics, FrameMetrics
from .evaluation import ContourEvaluation, RunConditions, TrackingEvaluation
from .formatting import CONTOUR_DISTANCE_LABELS
from .settings import Tolerances
from .signals import find_runs
from .tracking_metrics import MIN_MOTION_SD_MM

MIN_COVERED_PERCENT = 95.0
MAX_UNCOVERED_S = 2.0
MIN_VERIFIED_PERCENT = 50.0
MIN_VERIFIED_FRAMES = 20
"""The smallest sample in which one frame is no more than the 5% that the 95th percentile excludes."""
MIN_VERIFIED_S = 3.0
"""About one respiratory cycle."""

REFERENCE_FRAME_RANGE = (3, 10)
"""A segment needs reference masks on half of the run's frames, limited to this range."""
MAX_UNLABELED_PERCENT = 25.0
"""Longest interval without a reference or an initial mask, as a percentage of the run."""
FALSE_LOCK_DICE = 0.5


@dataclass(frozen=True)
class ToleranceCheck:
    """A metric and its limit. The check is skipped if either is None. A two-sided limit bounds the magnitude."""

    label: str
    value: float | None
    unit: str
    limit: float | None = None
    is_lower_limit: bool = False
    is_two_sided: bool = False

    @property
    def passed(self) -> bool | None:
        if self.value is None or self.limit is None:
            return None
        value = round(self.value, 9)  # A value that equals its limit passes despite floating-point error.
        value = abs(value) if self.is_two_sided else value
        return value >= self.limit if self.is_lower_limit else value <= self.limit

    @property
    def tolerance(self) -> str:
        bound = "±" if self.is_two_sided else "at least " if self.is_lower_limit else "at most "
        return "" if self.limit is None else f"{bound}{self.limit:g} {self.unit}".rstrip()


@dataclass(frozen=True)
class QaResult:
    """The verdict of a report.

    Parameters
    ----------
    outcome : {"pass", "fail", "inconclusive"}
        "inconclusive" if no check failed but the evidence is insufficient.
    qualifiers : sequence of str
        Conditions that restrict the outcome, such as "simulated data".
    """

    outcome: Literal["pass", "fail", "inconclusive"]
    reason: str
    checks: Sequence[ToleranceCheck]
    qualifiers: Sequence[str]

    @property
    def status(self) -> str:
        """The outcome, or "qualified" for a pass with qualifiers."""
        return "qualified" if self.outcome == "pass" and self.qualifiers else self.outcome

    @property
    def headline(self) -> str:
        label = {"pass": "Pass", "fail": "Fail", "inconclusive": "Accuracy not assessed"}[self.outcome]
        return f"{label} ({', '.join(self.qualifiers)})" if self.qualifiers else label


def check_tracking(evaluation: TrackingEvaluation, tolerances: Tolerances) -> QaResult:
    """Check a trajectory against the tolerances. Without a ground truth only the tracked percentage is checked."""
    metrics = evaluation.metrics
    comparison = evaluation.comparison
    tracked_check = _check_tracked_percent(evaluation.trajectory.visible, tolerances)
    qualifiers = collect_run_qualifiers(evaluation.conditions) | {"surrogate": evaluation.trajectory.is_surrogate}
    if metrics is None or comparison is None:
        no_truth = "There is no ground truth, so this report makes no claim about accuracy."
        return evaluate_checks([tracked_check], [no_truth], qualifiers)

    checks = [
        ToleranceCheck("Mean error", metrics.mean_mm, "mm", tolerances.mean_mm),
        ToleranceCheck("95th percentile", metrics.p95_mm, "mm", tolerances.p95_mm),
        ToleranceCheck("Bias-corrected error", metrics.motion_mm, "mm"),
        ToleranceCheck("False locks", metrics.false_locks, "", tolerances.false_locks),
    ]
    if metrics.clear_frames is None:
        checks.append(tracked_check)
    else:
        checks.append(ToleranceCheck("Positive predictive value", metrics.precision, "%", tolerances.precision, True))
        checks.append(ToleranceCheck("Sensitivity", metrics.recall, "%", tolerances.recall, True))
    qualifiers |= {
        "static target": comparison.truth_ras[comparison.covered].std(axis=0).max() < MIN_MOTION_SD_MM,
        "fitted time offset": bool(metrics.alignment and metrics.alignment.fit_offset),
        "fitted origin": bool(metrics.alignment and metrics.alignment.fit_origin),
    }
    return evaluate_checks(checks, find_tracking_evidence_gaps(evaluation, tolerances), qualifiers)


def check_contours(evaluation: ContourEvaluation, tolerances: Tolerances) -> QaResult:
    """Check each scored segment against the tolerances, and report the worst value of each check."""
    contours = evaluation.contours
    metrics = evaluation.metrics
    qualifiers = collect_run_qualifiers(evaluation.conditions)
    tracked_masks = dict(zip(contours.masks, contours.get_column("lost").T == 0, strict=True))
    if metrics is None:
        tracked_check = _check_tracked_percent(min(tracked_masks.values(), key=np.count_nonzero), tolerances)
        no_references = "There are no reference masks, so this report makes no claim about accuracy."
        return evaluate_checks([tracked_check], [no_references], qualifiers)

    scored_segments = {name for _, name in evaluation.references}
    checks_by_segment = []
    evidence_gaps = ["The reference masks are not independent of the tracker."] if evaluation.is_truth_dependent else []
    for name, initial_mask in zip(contours.masks, contours.get_column("drawn").T != 0, strict=True):
        if name in scored_segments:
            rows = [row for row in metrics.per_frame if row.segment == name]
            tracked_check = _check_tracked_percent(tracked_masks[name], tolerances)
            checks_by_segment.append([*_check_segment(replace(metrics, per_frame=rows), tolerances), tracked_check])
            evidence_gaps += _find_contour_evidence_gaps(rows, initial_mask)
    worst_checks = [max(checks, key=_get_severity) for checks in zip(*checks_by_segment, strict=True)]
    qualifiers |= {
        "no distance limits": metrics.unit == "px",
        f"{len(scored_segments)} of {len(contours.masks)} segments": len(scored_segments) < len(contours.masks),
    }
    return evaluate_checks(worst_checks, list(dict.fromkeys(evidence_gaps)), qualifiers)


def _check_tracked_percent(tracked_mask: np.ndarray, tolerances: Tolerances) -> ToleranceCheck:
    return ToleranceCheck("Frames tracked", float(100 * tracked_mask.mean()), "%", tolerances.visible, True)


def collect_run_qualifiers(conditions: RunConditions) -> dict[str, bool]:
    """Return whether each qualifier of a run applies."""
    return {
        "simulated data": conditions.simulation is not None,
        "incomplete run": not conditions.is_complete,
        "relative motion": conditions.relative_motion,
    }


def find_tracking_evidence_gaps(evaluation: TrackingEvaluation, tolerances: Tolerances) -> list[str]:
    """Return the reason, if there is one, why an evaluation with a ground truth cannot support a Pass."""
    comparison = evaluation.comparison
    if comparison is None or evaluation.is_truth_dependent:
        return ["The ground truth is not independent of the tracker."]
    times_s = comparison.trajectory.times_s
    frame_count = len(times_s)
    frame_interval_s = np.ptp(times_s) / max(frame_count - 1, 1)
    uncovered_count = np.count_nonzero(~comparison.covered)
    if 100 * comparison.covered.mean() < MIN_COVERED_PERCENT or uncovered_count * frame_interval_s > MAX_UNCOVERED_S:
        return [
            f"The ground truth covers {frame_count - uncovered_count} of {frame_count} frames; it must cover "
            f"{MIN_COVERED_PERCENT:g}% of the run and omit at most {MAX_UNCOVERED_S:g} s."
        ]
    verified_count = np.count_nonzero(comparison.verified)
    min_percent = min(MIN_VERIFIED_PERCENT, tolerances.visible)
    min_count = max(MIN_VERIFIED_FRAMES, min_percent / 100 * frame_count)
    if verified_count < min_count or round(verified_count * frame_interval_s, 3) < MIN_VERIFIED_S:
        return [
            f"The tumor is in plane and tracked in {verified_count} of {frame_count} frames; the minimum is "
            f"{min_percent:g}% of the run, {MIN_VERIFIED_FRAMES} frames and {MIN_VERIFIED_S:g} s."
        ]
    return []


def _check_segment(metrics: ContourMetrics, tolerances: Tolerances) -> list[ToleranceCheck]:
    # Frames in which both masks are empty have a Dice coefficient of 1, and would inflate the mean.
    metrics = replace(metrics, per_frame=[row for row in metrics.per_frame if row.has_contour or row.has_reference])
    limits = {"mad": tolerances.outline_mm, "hausdorff95": tolerances.hausdorff95_mm} if metrics.unit == "mm" else {}
    false_lock_count = sum(_is_false_lock(row, metrics.unit, tolerances) for row in metrics.per_frame)
    return [
        ToleranceCheck("Dice", metrics.compute_mean_and_sd("dice")[0], "", tolerances.dice, True),
        *(
            ToleranceCheck(
                CONTOUR_DISTANCE_LABELS[name], metrics.compute_mean_and_sd(name)[0], metrics.unit, limits.get(name)
            )
            for name in ("mad", "hausdorff95", "centroid")
        ),
        ToleranceCheck("False locks", false_lock_count, "", tolerances.false_locks),
    ]


def _is_false_lock(row: FrameMetrics, unit: str, tolerances: Tolerances) -> bool:
    """Whether a contour was reported on the wrong structure. Low Dice alone also occurs on small cross-sections."""
    is_near_reference = unit == "mm" and row.centroid <= tolerances.false_lock_mm
    return row.has_contour and row.dice < FALSE_LOCK_DICE and not is_near_reference


def _find_contour_evidence_gaps(rows: Sequence[FrameMetrics], initial_mask: np.ndarray) -> list[str]:
    frame_count = len(initial_mask)
    reference_count = sum(row.has_reference for row in rows)
    min_count = np.clip(frame_count // 2, *REFERENCE_FRAME_RANGE)
    if reference_count < min_count:
        return [
            f"A segment has reference masks on {reference_count} of {frame_count} frames; the minimum is {min_count}."
        ]
    unlabeled_mask = ~initial_mask
    unlabeled_mask[[row.frame for row in rows]] = False
    unlabeled_count = np.diff(find_runs(unlabeled_mask)).max(initial=0)
    if 100 * unlabeled_count > MAX_UNLABELED_PERCENT * frame_count:
        return [
            f"{unlabeled_count} consecutive frames of {frame_count} have no reference mask; "
            f"the maximum is {MAX_UNLABELED_PERCENT:g}% of the run."
        ]
    return []


def _get_severity(check: ToleranceCheck) -> float:
    if check.value is None:
        return -np.inf
    return -check.value if check.is_lower_limit else check.value


def evaluate_checks(
    checks: Sequence[ToleranceCheck], evidence_gaps: Sequence[str], qualifiers: Mapping[str, bool]
) -> QaResult:
    """Return the verdict of checks, given the gaps in the evidence and whether each qualifier applies."""
    applicable_qualifiers = [label for label, applies in qualifiers.items() if applies]
    failed_labels = [check.label for check in checks if check.passed is False]
    if failed_labels:
        reason = " ".join([f"Outside tolerance: {', '.join(failed_labels)}.", *evidence_gaps])
        return QaResult("fail", reason, checks, applicable_qualifiers)
    if evidence_gaps:
        # A metric from insufficient evidence must not be marked as within tolerance.
        unchecked = [replace(check, limit=None) for check in checks]
        return QaResult("inconclusive", " ".join(evidence_gaps), unchecked, applicable_qualifiers)
    return QaResult("pass", "Every checked metric is within its tolerance.", checks, applicable_qualifiers)
