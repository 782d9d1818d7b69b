"""The checks of a commissioning study, against its tolerances and against an earlier record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..evaluation import TrackingEvaluation
from ..formatting import AXIS_LABELS
from ..settings import CommissioningTolerances, Tolerances
from ..tolerance_checks import QaResult, ToleranceCheck, evaluate_checks, find_tracking_evidence_gaps
from .static import MIN_LEVEL_COUNT, StaticAnalysis

STATIC = "static"
MIN_STATIC_FRAMES = 10

type CheckId = tuple[str, str]
"""The name of a measurement and the key of a metric."""


@dataclass(frozen=True)
class CommissioningCheck:
    """One metric of one measurement.

    Parameters
    ----------
    measurement, key : str
        Identify the metric in a stored record.
    check : ToleranceCheck
    max_change : float, optional
        Limit of the change from the baseline; None if the metric is not compared with it.
    baseline : float, optional
    """

    measurement: str
    key: str
    check: ToleranceCheck
    max_change: float | None = None
    baseline: float | None = None

    @property
    def change(self) -> ToleranceCheck:
        """The check of the value minus the baseline."""
        value = self.check.value
        difference = None if value is None or self.baseline is None else value - self.baseline
        label = f"{self.check.label}, change from the baseline"
        return ToleranceCheck(label, difference, self.check.unit, self.max_change, is_two_sided=True)


@dataclass(frozen=True)
class Baseline:
    """An earlier record: its metrics, each measurement's `Commissioning.protocols`, and a description for the page."""

    values: Mapping[CheckId, float]
    protocols: Mapping[str, Any]
    description: str


@dataclass(frozen=True, eq=False)
class Commissioning:
    """A commissioning study. Its results are `verdict` and `checks`.

    Parameters
    ----------
    static : StaticAnalysis or None
    dynamic, latency : mapping
        The evaluation of each measurement by name. That of a latency has a fitted time offset.
    protocols : mapping
        What the platform was programmed to do in each measurement, in a form that can be written as JSON.
    qualifiers : sequence of str
        Conditions of the study that restrict the verdict.
    run_warnings : sequence of str
    """

    static: StaticAnalysis | None
    dynamic: Mapping[str, TrackingEvaluation]
    latency: Mapping[str, TrackingEvaluation]
    tolerances: Tolerances = field(default_factory=Tolerances)
    limits: CommissioningTolerances = field(default_factory=CommissioningTolerances)
    baseline: Baseline | None = None
    protocols: Mapping[str, Any] = field(default_factory=dict)
    qualifiers: Sequence[str] = ()
    run_warnings: Sequence[str] = ()

    @cached_property
    def checks(self) -> list[CommissioningCheck]:
        checks = list(self._iter_static_checks(self.static)) if self.static else []
        for name, evaluation in self.dynamic.items():
            checks += self._iter_dynamic_checks(name, evaluation)
        for name, evaluation in self.latency.items():
            assert evaluation.metrics is not None and evaluation.metrics.alignment is not None
            latency_s = evaluation.metrics.alignment.time_offset_s
            check = ToleranceCheck("Latency", latency_s, "s", self.limits.latency_s, is_two_sided=True)
            checks.append(CommissioningCheck(name, "latency_s", check, self.limits.change_s))
        values = self.baseline.values if self.baseline else {}
        return [replace(check, baseline=values.get((check.measurement, check.key))) for check in checks]

    @cached_property
    def verdict(self) -> QaResult:
        labeled_checks = [
            replace(check, label=f"{check.label} ({item.measurement})")
            for item in self.checks
            for check in (item.check, item.change)
        ]
        tests = {"static": self.static, "dynamic": self.dynamic, "latency": self.latency}
        qualifiers = dict.fromkeys(self.qualifiers, True) | {
            f"no {name} test": not test for name, test in tests.items()
        }
        qualifiers["partial baseline"] = bool(self._list_unmatched_measurements())
        return evaluate_checks(labeled_checks, self._find_evidence_gaps(), qualifiers)

    def collect_warnings(self) -> list[str]:
        """Return the warnings of the runs, of the static fit and of the comparison with the baseline."""
        messages = [*self.run_warnings, *(self.static.collect_warnings() if self.static else ())]
        for name, evaluation in self.latency.items():
            if evaluation.metrics and evaluation.metrics.alignment and evaluation.metrics.alignment.offset_is_ambiguous:
                messages.append(f"{name}: The motion is periodic, so the latency is known up to whole periods only.")
        if names := self._list_unmatched_measurements():
            messages.append(f"Only one of this study and its baseline has: {', '.join(names)}.")
        for name, protocol in self.baseline.protocols.items() if self.baseline else ():
            if self.protocols.get(name, protocol) != protocol:
                messages.append(f"{name}: The programmed positions differ from those of the baseline.")
        return messages

    def columns(self) -> dict[str, list]:
        """Return the columns of `commissioning.csv`, with a row per check."""
        checks = self.checks
        return {
            "measurement": [item.measurement for item in checks],
            "metric": [item.key for item in checks],
            "value": [item.check.value for item in checks],
            "limit": [item.check.limit for item in checks],
            "passed": [item.check.passed for item in checks],
            "baseline": [item.baseline for item in checks],
            "change": [item.change.value for item in checks],
            "change_limit": [None if item.baseline is None else item.max_change for item in checks],
            "change_passed": [item.change.passed for item in checks],
        }

    def _iter_static_checks(self, static: StaticAnalysis) -> Iterator[CommissioningCheck]:
        limits = self.limits

        def create_check(key: str, check: ToleranceCheck, max_change: float | None) -> CommissioningCheck:
            return CommissioningCheck(STATIC, key, check, max_change)

        errors_mm = static.errors_mm[static.tracked_mask]
        if len(errors_mm):
            max_mm = float(np.linalg.norm(errors_mm, axis=1).max())
            check = ToleranceCheck("Largest 3D error", max_mm, "mm", limits.static_mm)
            yield create_check("max_mm", check, limits.change_mm)
            if static.origin_ras is not None:
                for letter, label, bias_mm in zip("ras", AXIS_LABELS, errors_mm.mean(axis=0).tolist(), strict=True):
                    check = ToleranceCheck(f"Bias {label}", bias_mm, "mm")
                    yield create_check(f"bias_{letter}_mm", check, limits.change_mm)
            jitter_mm = max(position.jitter_mm or 0.0 for position in static.positions)
            check = ToleranceCheck("Largest jitter", jitter_mm, "mm", limits.jitter_mm)
            yield create_check("jitter_mm", check, limits.change_mm)
        if linearity := static.linearity:
            for axis in linearity.gains:
                percent = linearity.compute_scale_error_percent(axis)
                label = f"Scale error {AXIS_LABELS[axis]}"
                check = ToleranceCheck(label, percent, "%", limits.scale_percent, is_two_sided=True)
                yield create_check(f"scale_{'ras'[axis]}_percent", check, limits.change_percent)
            check = ToleranceCheck("Nonlinearity", linearity.nonlinearity_mm, "mm", limits.nonlinearity_mm)
            yield create_check("nonlinearity_mm", check, limits.change_mm)
        percent = min(position.tracked_percent for position in static.positions)
        check = ToleranceCheck("Frames tracked, worst position", percent, "%", self.tolerances.visible, True)
        yield create_check("visible_percent", check, None)

    def _iter_dynamic_checks(self, name: str, evaluation: TrackingEvaluation) -> Iterator[CommissioningCheck]:
        metrics, tolerances, limits = evaluation.metrics, self.tolerances, self.limits
        assert metrics is not None
        check = ToleranceCheck("Mean error", metrics.mean_mm, "mm", tolerances.mean_mm)
        yield CommissioningCheck(name, "mean_mm", check, limits.change_mm)
        check = ToleranceCheck("95th percentile", metrics.p95_mm, "mm", tolerances.p95_mm)
        yield CommissioningCheck(name, "p95_mm", check, limits.change_mm)
        percent = None if metrics.amplitude_ratio is None else 100 * (metrics.amplitude_ratio - 1)
        check = ToleranceCheck("Amplitude error", percent, "%", limits.amplitude_percent, is_two_sided=True)
        yield CommissioningCheck(name, "amplitude_percent", check, limits.change_percent)
        label = f"False locks over {metrics.false_lock_mm:g} mm"
        check = ToleranceCheck(label, metrics.false_locks, "", tolerances.false_locks)
        yield CommissioningCheck(name, "false_locks", check)
        percent = 100 * metrics.visible_frames / metrics.frames
        check = ToleranceCheck("Frames tracked", percent, "%", tolerances.visible, True)
        yield CommissioningCheck(name, "visible_percent", check)

    def _find_evidence_gaps(self) -> list[str]:
        gaps = []
        if self.static is not None:
            gaps += [
                f"{position.name}: {len(position.visible_ras)} frames are tracked; the minimum is {MIN_STATIC_FRAMES}."
                for position in self.static.positions
                if len(position.visible_ras) < MIN_STATIC_FRAMES
            ]
            if self.static.linearity is None:
                gaps.append(
                    f"Linearity requires {MIN_LEVEL_COUNT} tracked offsets along each axis that moves, "
                    "independently of the other axes."
                )
        for name, evaluation in {**self.dynamic, **self.latency}.items():
            gaps += [f"{name}: {gap}" for gap in find_tracking_evidence_gaps(evaluation, self.tolerances)]
        gaps += [
            f"{name}: The programmed trace is static, so it does not test tracking in motion."
            for name, evaluation in self.dynamic.items()
            if evaluation.metrics and evaluation.metrics.visible_frames and evaluation.metrics.amplitude_ratio is None
        ]
        return gaps

    def _list_unmatched_measurements(self) -> list[str]:
        if self.baseline is None:
            return []
        return sorted({check.measurement for check in self.checks} ^ {name for name, _ in self.baseline.values})
