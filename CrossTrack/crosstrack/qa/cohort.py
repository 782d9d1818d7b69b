"""Per-case and per-method metrics of a study."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data import Trace, Trajectory
from .formatting import format_quantity
from .margins import Margin, compute_van_herk_margin
from .tracking_metrics import compare_trajectories

SCORES = ("mean_mm", "p95_mm", "motion_mm", "precision", "recall", "false_locks")
MARGIN_ERRORS = {"error": "Tracking error while tracked", "displacement": "Unmanaged displacement"}
"""The errors that have a margin: the prefix of their keys, and their label."""
CASE_METRICS = (
    "frames",
    "visible_percent",
    *SCORES,
    *(f"{error}_{statistic}_{axis}_mm" for error in MARGIN_ERRORS for statistic in ("mean", "sd") for axis in "ras"),
)


@dataclass(frozen=True)
class CaseResult:
    """One case of a study, run with one method.

    Parameters
    ----------
    name : str
        The same for every method that is run on the case.
    method : str
        With the changed parameters, as in "random-walks particles=100".
    result_directory : str
        Relative to the study's output directory; empty if the case failed.
    labels : dict
        The case's cells in the study table.
    metrics : dict
        The available `CASE_METRICS`.
    error : str
        The cause of the failure; empty on success.
    reused : bool
        Whether the result is from an earlier run.
    simulated, origin_fitted, surrogate : bool
        Conditions that the summary page states beside the results.
    line_number : int
        Identifies the case's row of the study table.
    sweep : dict
        The case's value of each swept column, as text.
    probe_pose : seven floats, optional
        The simulation setting at which the probe was held.
    """

    name: str
    patient: str
    method: str
    result_directory: str
    labels: dict[str, str]
    metrics: dict[str, float | None] = field(default_factory=dict)
    error: str = ""
    reused: bool = False
    simulated: bool = False
    origin_fitted: bool = False
    surrogate: bool = False
    line_number: int = 0
    sweep: dict[str, str] = field(default_factory=dict)
    probe_pose: Sequence[float] | None = None

    def get_vector(self, prefix: str) -> np.ndarray:
        """Return the metrics (3,) named `prefix` along R, A and S, in mm."""
        return np.array([self.metrics[f"{prefix}_{axis}_mm"] for axis in "ras"], float)


def compute_case_metrics(
    trajectory: Trajectory, ground_truth: Trace | None, planned_ras: np.ndarray | None
) -> dict[str, Any]:
    """Return the `CASE_METRICS` other than `SCORES`.

    Parameters
    ----------
    ground_truth : Trace or None
        Aligned to the frames. Without it the displacement is that of the visible frames.
    planned_ras : (3,) ndarray or None
        The origin of the displacement, in mm; None omits the displacement.
    """
    metrics = {"frames": len(trajectory), "visible_percent": 100 * float(trajectory.visible.mean())}
    positions_ras = trajectory.positions_ras[trajectory.visible]
    if ground_truth is not None:
        comparison = compare_trajectories(trajectory, ground_truth)
        metrics |= _compute_mean_and_sd("error", comparison.offsets_mm[comparison.covered & trajectory.visible])
        positions_ras = comparison.truth_ras[comparison.covered]
    if planned_ras is not None:
        metrics |= _compute_mean_and_sd("displacement", positions_ras - planned_ras)
    return metrics


def _compute_mean_and_sd(prefix: str, offsets_mm: np.ndarray) -> dict[str, float]:
    statistics = {"mean": offsets_mm.mean(axis=0), "sd": offsets_mm.std(axis=0)} if len(offsets_mm) else {}
    return {
        f"{prefix}_{name}_{axis}_mm": float(value)
        for name, values in statistics.items()
        for axis, value in zip("ras", values, strict=True)
    }


@dataclass(frozen=True)
class Cohort:
    """The case results of a study, in the order of its table."""

    outcomes: Sequence[CaseResult]

    @property
    def failed(self) -> list[CaseResult]:
        return [case for case in self.outcomes if case.error]

    @property
    def methods(self) -> list[str]:
        """The methods with at least one completed case."""
        return list(dict.fromkeys(case.method for case in self.outcomes if not case.error))

    def get_cases(self, method: str) -> list[CaseResult]:
        """Return all cases of a method, including the failed ones."""
        return [case for case in self.outcomes if case.method == method]

    def get_values(self, method: str, metric: str) -> list[float]:
        """Return a metric of each of a method's cases that has it."""
        values = (case.metrics.get(metric) for case in self.get_cases(method))
        return [value for value in values if value is not None]

    def mean(self, method: str, metric: str) -> float | None:
        """Return the mean of `values`. To compare methods, call it on `select_common_cases`."""
        values = self.get_values(method, metric)
        return float(np.mean(values)) if values else None

    def count_untracked(self, method: str) -> int:
        """Return the number of a method's cases without a visible frame."""
        return self.get_values(method, "visible_percent").count(0)

    def select_common_cases(self, metric: str = "mean_mm") -> "Cohort":
        """Return the cases for which every method has the metric."""
        names = {case.name for case in self.outcomes}
        for method in self.methods:
            names &= {case.name for case in self.get_cases(method) if case.metrics.get(metric) is not None}
        return Cohort([case for case in self.outcomes if case.name in names])

    def margin(self, method: str, error: str = "error") -> Margin | None:
        """Return one method's van Herk margin for one of `MARGIN_ERRORS`, over the cases that have that error."""
        return compute_van_herk_margin(
            (case.patient, case.get_vector(f"{error}_mean"), case.get_vector(f"{error}_sd"))
            for case in self.get_cases(method)
            if f"{error}_mean_r_mm" in case.metrics
        )

    def columns(self) -> dict[str, list]:
        """Return the columns of `summary.csv`, followed by those of the study table."""
        cases = self.outcomes
        columns: dict[str, list] = {
            "case": [case.name for case in cases],
            "patient": [case.patient for case in cases],
            "method": [case.method for case in cases],
            "status": ["failed" if case.error else "done" for case in cases],
            **{name: [case.metrics.get(name) for case in cases] for name in CASE_METRICS},
            "result": [case.result_directory for case in cases],
            "error": [case.error for case in cases],
        }
        for name in dict.fromkeys(name for case in cases for name in case.labels):
            cells = [_parse_negative_number(case.labels.get(name)) for case in cases]
            columns[f"study_{name}" if name in columns else name] = cells
        return columns


def format_cohort_summary(cohort: Cohort) -> str:
    """Format each method's case counts, and its mean error over the cases that all methods have in common."""
    common = cohort.select_common_cases()
    lines = []
    for method in dict.fromkeys(case.method for case in cohort.outcomes):
        cases = cohort.get_cases(method)
        false_locks = cohort.get_values(method, "false_locks")
        lines.append(
            f"{method}: {len(cases)} cases, {sum(bool(case.error) for case in cases)} failed, "
            f"{cohort.count_untracked(method)} never tracked, {len(false_locks)} with a ground truth"
            + (f", {sum(false_locks):g} false locks in those." if false_locks else ".")
        )
    if common.methods:
        case_count = len({case.name for case in common.outcomes})
        lines.append(f"Means over the cases with a mean error for every method (n = {case_count}):")
        for method in common.methods:
            error = format_quantity(common.mean(method, "mean_mm"), "mm")
            tracked = format_quantity(common.mean(method, "visible_percent"), "%")
            lines.append(f"  {method}: mean error {error}, frames tracked {tracked}.")
    elif any(cohort.get_values(method, "mean_mm") for method in cohort.methods):
        lines.append("No case has a mean error for every method, so the methods cannot be compared.")
    return "\n".join(lines)


def _parse_negative_number(cell: str | None) -> float | str | None:
    """Convert a negative number, which the CSV writer would escape as a formula if it were text."""
    return float(cell) if cell and cell[0] == "-" and cell[1:].replace(".", "", 1).isdecimal() else cell
