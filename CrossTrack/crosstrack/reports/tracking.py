"""The QA report of a 3D tracking run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..data import Recording, Trace, TumorModel
from ..progress import Progress, no_progress
from ..qa.breath_holds import BreathHold, find_breath_holds
from ..qa.evaluation import TrackingEvaluation
from ..qa.formatting import (
    AXIS_CONVENTION,
    build_alignment_rows,
    build_localization_row,
    build_tracking_rows,
)
from ..qa.motion_statistics import MotionStatistics, Tg76Assessment, assess_tg76, compute_motion_statistics
from ..qa.settings import Beam, Tolerances
from ..qa.signals import extract_visible_trace, find_runs
from ..qa.tolerance_checks import QaResult, check_tracking
from ..qa.tracking_metrics import list_localization_sources
from .breathing import BreathingSections
from .provenance import Provenance
from .render import Page, render_page
from .signature import SignatureBlock
from .thumbnails import ReportFrame, limit_embedded_size, select_player_frames
from .tracking_charts import TrackingCharts
from .tracking_thumbnails import create_tracking_thumbnails


@dataclass(frozen=True, eq=False)
class TrackingReport:
    """The inputs of a report. It has images only with `model` and `recordings`."""

    evaluation: TrackingEvaluation
    provenance: Provenance
    model: TumorModel | None = None
    recordings: Sequence[Recording] = ()
    tolerances: Tolerances = field(default_factory=Tolerances)
    beam: Beam = field(default_factory=Beam)

    @cached_property
    def verdict(self) -> QaResult:
        return check_tracking(self.evaluation, self.tolerances)

    def render_page(self, signature: SignatureBlock | None = None, progress: Progress = no_progress) -> Page:
        """Return the page. `progress` counts the frames that are read."""
        evaluation = self.evaluation
        trajectory = evaluation.trajectory
        metrics = evaluation.metrics and evaluation.metrics.to_dict()
        simulation = evaluation.conditions.simulation
        worst_indices = evaluation.select_worst_frames()
        is_looped = bool(simulation and simulation.get("looped"))
        return render_page(
            "tracking.html",
            "Tracking report",
            signature,
            provenance=self.provenance,
            frame_count=len(trajectory),
            duration_s=float(np.ptp(trajectory.times_s)),
            localization=build_localization_row(list_localization_sources(trajectory))[1],
            verdict=self.verdict,
            warnings=evaluation.collect_warnings(),
            axis_convention=AXIS_CONVENTION,
            metric_rows=build_tracking_rows(metrics) if metrics else [],
            alignment_rows=build_alignment_rows(metrics) if metrics else [],
            motions=self._motions,
            tg76=self._assess_tg76(),
            motion_source=self._get_motion_source(),
            charts=self._charts,
            origin_label=self._origin[0],
            false_lock_runs=self._list_false_lock_runs(),
            frames=self._create_frames(worst_indices, progress),
            worst_indices=worst_indices,
            projection_charts=self._charts.build_projection_charts(),
            measured_axes=range(3),
            includes_tracking_error=metrics is not None,
            **BreathingSections(
                trajectory, self.beam, self._find_holds(), evaluation.ground_truth, is_looped
            ).build_values(),
        )

    @cached_property
    def _origin(self) -> tuple[str, np.ndarray]:
        """The label and the RAS position of the origin of the charts."""
        conditions = self.evaluation.conditions
        trajectory = self.evaluation.trajectory
        if conditions.planned_ras is not None and not conditions.relative_motion:
            return "the planned position", np.asarray(conditions.planned_ras)
        return "the first position", trajectory.positions_ras[trajectory.visible.argmax()]

    @cached_property
    def _charts(self) -> TrackingCharts:
        evaluation = self.evaluation
        false_lock_mm = evaluation.metrics.false_lock_mm if evaluation.metrics else self.tolerances.false_lock_mm
        return TrackingCharts(evaluation.trajectory, evaluation.comparison, self._origin[1], false_lock_mm)

    @cached_property
    def _false_lock_mask(self) -> np.ndarray:
        if self.evaluation.comparison is None:
            return np.zeros(len(self.evaluation.trajectory), bool)
        return self.evaluation.comparison.find_false_locks(self._charts.false_lock_mm)

    @cached_property
    def _traces(self) -> dict[str, Trace]:
        """The tracked and the true motion, by column title."""
        comparison = self.evaluation.comparison
        traces = {"Tracked": extract_visible_trace(self.evaluation.trajectory)}
        if comparison is not None:
            covered = comparison.covered
            traces["Ground truth"] = Trace(comparison.trajectory.times_s[covered], comparison.truth_ras[covered])
        return {title: trace for title, trace in traces.items() if trace is not None}

    @cached_property
    def _motions(self) -> dict[str, MotionStatistics]:
        return {title: compute_motion_statistics(trace) for title, trace in self._traces.items()}

    def _find_holds(self) -> list[BreathHold]:
        """Return the holds of the tracked motion. A recording without breathing may be of a phantom at rest."""
        holds = find_breath_holds(self._traces["Tracked"]) if "Tracked" in self._traces else []
        return [hold for hold in holds if hold.kind != "whole recording"]

    def _get_motion_source(self) -> str:
        """Return whether the motion is "assumed" by the simulator, from a "4dct", a "surrogate" or "measured"."""
        simulation = self.evaluation.conditions.simulation
        if simulation is not None:
            return "assumed" if simulation.get("truth_kind", "exact") == "exact" else "4dct"
        return "surrogate" if self.evaluation.trajectory.is_surrogate else "measured"

    def _assess_tg76(self) -> Tg76Assessment | None:
        """Assess the ground truth, unless it covers fewer frames than are tracked."""
        trajectory = self.evaluation.trajectory
        comparison = self.evaluation.comparison
        if comparison is not None and comparison.covered.sum() >= trajectory.visible.sum():
            return assess_tg76(self._motions["Ground truth"], trajectory.times_s, comparison.covered)
        return assess_tg76(self._motions["Tracked"], trajectory.times_s, trajectory.visible) if self._motions else None

    def _list_false_lock_runs(self) -> list[tuple[float, float, float, int]]:
        """Return the maximum error, first time, last time and length of each run of false locks, worst first."""
        if self.evaluation.comparison is None:
            return []
        times_s = self._charts.times_s.tolist()
        errors_mm = self.evaluation.comparison.errors_mm
        runs = [
            (float(errors_mm[start:stop].max()), times_s[start], times_s[stop - 1], stop - start)
            for start, stop in find_runs(self._false_lock_mask).tolist()
        ]
        return sorted(runs, reverse=True)

    def _create_frames(self, worst_indices: Sequence[int], progress: Progress) -> list[ReportFrame]:
        if self.model is None or not self.recordings:
            return []
        indices = select_player_frames(len(self.evaluation.trajectory), worst_indices)
        planes = create_tracking_thumbnails(self.evaluation, self.model, self.recordings, set(indices), progress)
        frames = [
            ReportFrame(
                index,
                float(self._charts.times_s[index]),
                self._format_caption(index),
                [thumbnails.get(index) for thumbnails in planes],
                bool(self._false_lock_mask[index]),
            )
            for index in indices
        ]
        return limit_embedded_size(frames, worst_indices)

    def _format_caption(self, index: int) -> str:
        trajectory = self.evaluation.trajectory
        comparison = self.evaluation.comparison
        state = "tracked" if trajectory.visible[index] else "lost"
        parts = [f"Frame {index}", f"{self._charts.times_s[index]:.2f} s"]
        parts.append("false lock" if self._false_lock_mask[index] else state)
        if trajectory.failed_checks[index]:
            parts.append(trajectory.failed_checks[index].replace("_", " "))
        if comparison is not None and comparison.covered[index]:
            parts.append(f"error {comparison.errors_mm[index]:.2f} mm")
        elif np.isfinite(trajectory.sigmas_mm[index]):
            parts.append(f"sigma {trajectory.sigmas_mm[index]:.2f} mm")
        return ", ".join(parts)
