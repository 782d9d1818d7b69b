"""The page of a commissioning record."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..io.results.run_record import RunRecord
from ..qa.commissioning.record import Commissioning
from ..qa.commissioning.static import StaticAnalysis
from ..qa.evaluation import TrackingEvaluation
from ..qa.formatting import AXIS_CONVENTION, AXIS_LABELS
from .charts import Chart, Series, to_display_times
from .provenance import Provenance
from .render import Page, render_page
from .signature import SignatureBlock
from .tracking_charts import TrackingCharts

_LATENCY_CHART_S = 8.0


def render_commissioning_page(
    result: Commissioning, record: RunRecord, run_records: Sequence[RunRecord], signature: SignatureBlock | None
) -> Page:
    """Return the page. `record` is that of the study, and `run_records` are those of its tracked recordings."""
    configurations = map(_build_configuration_rows, run_records)
    return render_page(
        "commissioning.html",
        "Commissioning record",
        signature,
        result=result,
        warnings=result.collect_warnings(),
        axis_convention=AXIS_CONVENTION,
        axis_labels=AXIS_LABELS,
        static_rows=_build_static_rows(result.static) if result.static else [],
        static_charts=_build_static_charts(result.static) if result.static else [],
        dynamic_charts={name: _build_dynamic_charts(name, item) for name, item in result.dynamic.items()},
        latency_charts=[_build_latency_chart(name, item) for name, item in result.latency.items()],
        provenance=Provenance(record),
        configurations=list(dict.fromkeys(configurations)),
    )


def _build_configuration_rows(record: RunRecord) -> tuple[tuple[str, str], ...]:
    """Return the part of a run's provenance that the runs of one study should share."""
    provenance = Provenance(replace(record, counts=None))
    input_rows = [(f"SHA-256 of {role}", checksum) for role, checksum in provenance.input_rows if role != "plane"]
    return (*provenance.run_rows, *input_rows)


def _build_static_rows(static: StaticAnalysis) -> list[tuple]:
    return [
        (
            position,
            *((error_mm.tolist(), float(np.linalg.norm(error_mm))) if position.tracked_percent else (None, None)),
        )
        for position, error_mm in zip(static.positions, static.errors_mm, strict=True)
    ]


def _build_static_charts(static: StaticAnalysis) -> list[Chart]:
    """Plot the error along each axis against the offset along it: its slope is the scale error."""
    series = []
    for axis in np.flatnonzero(np.ptp(static.offsets_mm, axis=0)):
        on_axis = ~np.delete(static.offsets_mm, axis, axis=1).any(axis=1)
        indices = np.flatnonzero(on_axis) if on_axis.sum() > 1 else np.arange(len(static.positions))
        indices = indices[np.argsort(static.offsets_mm[indices, axis])]
        offsets_mm, errors_mm = static.offsets_mm[indices, axis], static.errors_mm[indices, axis]
        series.append(Series(AXIS_LABELS[axis], offsets_mm, errors_mm, f"color-{axis}", "curve"))
    x_label = "Programmed offset along the axis (mm)"
    return [Chart("Linearity", x_label, "Error (mm)", series, min_y_span=1, y_includes=[0])] if series else []


def _build_dynamic_charts(name: str, evaluation: TrackingEvaluation) -> list[Chart]:
    assert evaluation.comparison is not None and evaluation.metrics is not None
    truth_ras = evaluation.comparison.truth_ras
    origin_ras = np.nanmean(truth_ras, axis=0)
    charts = TrackingCharts(evaluation.trajectory, evaluation.comparison, origin_ras, evaluation.metrics.false_lock_mm)
    (position_chart,) = charts.build_position_charts([int(np.nanstd(truth_ras, axis=0).argmax())])
    return [
        replace(chart, title=f"{name}: {title}", height=150)
        for title, chart in (("position", position_chart), ("3D error", charts.build_error_chart()))
        if chart is not None
    ]


def _build_latency_chart(name: str, evaluation: TrackingEvaluation) -> Chart:
    """Plot a few seconds of the dominant axis without the fitted delay, so that the lag is visible."""
    assert evaluation.ground_truth is not None and evaluation.comparison is not None
    assert evaluation.metrics is not None and evaluation.metrics.alignment is not None
    trajectory, verified_mask = evaluation.trajectory, evaluation.comparison.verified
    platform_ras = evaluation.ground_truth.at(trajectory.times_s + evaluation.metrics.alignment.time_offset_s)
    axis = int(platform_ras[verified_mask].std(axis=0).argmax())
    mean_mm = platform_ras[verified_mask, axis].mean()
    center_s = np.percentile(trajectory.times_s[verified_mask], 50, method="nearest")
    frame_mask = np.abs(trajectory.times_s - center_s) <= _LATENCY_CHART_S / 2
    times_s = to_display_times(trajectory.times_s)[frame_mask]
    received_mm = np.where(trajectory.visible, trajectory.positions_ras[:, axis], np.nan)
    series = [
        Series("platform", times_s, platform_ras[frame_mask, axis] - mean_mm, "truth"),
        Series("received", times_s, received_mm[frame_mask] - mean_mm),
    ]
    return Chart(name, "Time (s)", f"{AXIS_LABELS[axis]} (mm)", series, height=170)
