"""The summary page of a study."""

from dataclasses import replace

import numpy as np

from ..qa.cohort import MARGIN_ERRORS, Cohort
from ..qa.sweeps import Sweep, list_sweeps
from .charts import COLOR_COUNT, FULL_WIDTH_PX, HALF_WIDTH_PX, Chart, Series
from .render import Page, render_page
from .signature import SignatureBlock

_SMALL_COHORT_PATIENTS = 20
_MAX_CATEGORY_CHARACTERS = 50


def render_cohort_page(cohort: Cohort, signature: SignatureBlock | None = None) -> Page:
    """Return the page of `summary.html`."""
    margins = {}
    for method in cohort.methods:
        if method_margins := {error: margin for error in MARGIN_ERRORS if (margin := cohort.margin(method, error))}:
            margins[method] = method_margins
    completed_cases = [case for case in cohort.outcomes if not case.error]
    return render_page(
        "cohort.html",
        "Cohort summary",
        signature,
        cohort=cohort,
        charts=[
            _build_error_chart(cohort, method) for method in cohort.methods if cohort.get_values(method, "mean_mm")
        ],
        sweeps=[(sweep, _build_sweep_charts(sweep), _list_probe_poses(sweep)) for sweep in list_sweeps(cohort)],
        margins=margins,
        margin_labels=MARGIN_ERRORS,
        small_cohort_patients=_SMALL_COHORT_PATIENTS,
        simulated_count=sum(case.simulated for case in completed_cases),
        fitted_count=sum(case.origin_fitted for case in completed_cases),
        surrogate_count=sum(case.surrogate for case in completed_cases),
        untracked_count=sum(map(cohort.count_untracked, cohort.methods)),
    )


def _build_error_chart(cohort: Cohort, method: str) -> Chart:
    """Plot a method's cases at their row numbers in the table of cases, on the same axes for every method."""
    metrics = [case.metrics if case.method == method else {} for case in cohort.outcomes]
    row_numbers = np.arange(1.0, len(metrics) + 1)
    max_mm = max(1, *(case.metrics.get("p95_mm") or 0 for case in cohort.outcomes))
    series = [
        Series(label, row_numbers, np.array([row.get(key) for row in metrics], float), style, "dots")
        for label, key, style in (("95th percentile", "p95_mm", "truth"), ("Mean", "mean_mm", "color-0"))
    ]
    title = f"Error by case: {method}"
    return Chart(title, "Case", "mm", series, height=180, min_y_span=max_mm, from_zero=True, integer_x=True)


def _build_sweep_charts(sweep: Sweep) -> list[Chart]:
    """Plot the means as curves and, if a point has several cases, each case as a dot."""
    x = np.arange(len(sweep.values), dtype=float) if sweep.numbers is None else np.array(sweep.numbers)
    categories = sweep.values if sweep.numbers is None else []
    is_wide = len(categories) * max(map(len, categories), default=0) > _MAX_CATEGORY_CHARACTERS
    width = FULL_WIDTH_PX if is_wide else HALF_WIDTH_PX
    charts = []
    for title, unit, metric, span in (
        ("Mean error", "mm", "mean_mm", 1),
        ("Frames tracked", "%", "visible_percent", 100),
    ):
        series = []
        for index, method in enumerate(sweep.cases):
            style = f"color-{index % COLOR_COUNT}"
            series.append(Series(method, x, np.array(sweep.compute_means(method, metric), float), style, "curve"))
            values = sweep.get_values(method, metric)
            if max(counts := list(map(len, values))) > 1:
                series.append(Series("", np.repeat(x, counts), np.concatenate(values), style, "points"))
        chart = Chart(title, sweep.setting, f"{title} ({unit})", series, width=width, height=230)
        charts.append(replace(chart, min_y_span=span, from_zero=True, x_categories=categories))
    return [chart for chart in charts if chart.series_paths]


def _list_probe_poses(sweep: Sweep) -> list[tuple[float, ...]]:
    """Return the distinct poses of a sweep if each was used at every value; otherwise none."""
    pose_sets = {
        frozenset(tuple(case.probe_pose or ()) for case in cases)
        for cases_by_value in sweep.cases.values()
        for cases in cases_by_value
        if cases
    }
    poses = sorted(pose_sets.pop()) if len(pose_sets) == 1 else []
    return poses if all(poses) else []
