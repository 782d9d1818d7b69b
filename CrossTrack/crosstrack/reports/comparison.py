"""The page that compares several results on one case."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..io.results.run_record import RunRecord
from ..qa.evaluation import TrackingEvaluation
from ..qa.formatting import AXIS_CONVENTION, AXIS_LABELS
from ..qa.result_comparison import BLOCK_COUNT_RANGE, MIN_BLOCK_S, ResultComparison
from ..qa.settings import Tolerances
from ..qa.tolerance_checks import QaResult, check_contours, check_tracking
from .charts import Chart, Series, to_display_times
from .provenance import Provenance
from .render import Page, render_page
from .signature import SignatureBlock

_IMAGE_ROLES = ("plane", "frames")


@dataclass(frozen=True, eq=False)
class ComparisonReport:
    """The inputs of a comparison page. `records` has the `run.json` of the results that have one, by label."""

    comparison: ResultComparison
    records: Mapping[str, RunRecord | None]
    tolerances: Tolerances
    truth_sha256: str | None = None

    @cached_property
    def verdicts(self) -> dict[str, QaResult]:
        return {
            label: check_tracking(evaluation, self.tolerances)
            if isinstance(evaluation, TrackingEvaluation)
            else check_contours(evaluation, self.tolerances)
            for label, evaluation in self.comparison.evaluations.items()
        }

    def collect_warnings(self) -> list[str]:
        """Return the results' warnings, preceded by one if their images differ."""
        image_checksums = {
            frozenset(entry["sha256"] for entry in record.inputs if entry["role"] in _IMAGE_ROLES and entry["sha256"])
            for record in filter(None, self.records.values())
        }
        warnings = self.comparison.collect_warnings()
        if len(image_checksums - {frozenset()}) > 1:
            warnings.insert(0, "The results are from different images. Check that they are of one case, on one clock.")
        return warnings

    def render_page(self, signature: SignatureBlock | None = None) -> Page:
        """Return the page."""
        comparison = self.comparison
        quantities = comparison.quantities
        accuracy_names = [name for name, values in quantities.items() if values[comparison.labels[0]].is_accuracy]
        provenances = {label: Provenance(self.records.get(label), self.truth_sha256) for label in comparison.labels}
        return render_page(
            "comparison.html",
            "Comparison of results",
            signature,
            comparison=comparison,
            verdicts=self.verdicts,
            warnings=self.collect_warnings(),
            is_tracking=isinstance(comparison.reference, TrackingEvaluation),
            axis_convention=AXIS_CONVENTION,
            min_block_s=MIN_BLOCK_S,
            block_count_range=BLOCK_COUNT_RANGE,
            overlay_charts=[self._build_overlay_chart(name) for name in quantities],
            difference_charts=[self._build_difference_chart(name) for name in accuracy_names or quantities],
            provenances=provenances,
        )

    def _build_overlay_chart(self, name: str) -> Chart:
        values_by_label = self.comparison.quantities[name]
        series = [
            self._build_series(label, values.x, values.values, is_dice=name.endswith("Dice"))
            for label, values in values_by_label.items()
        ]
        reference = self.comparison.reference
        axis_names = [f"{label} (mm)" for label in AXIS_LABELS]
        if isinstance(reference, TrackingEvaluation) and reference.comparison and name in axis_names:
            truth_mm = reference.comparison.truth_ras[:, axis_names.index(name)]
            series.insert(0, Series("ground truth", series[0].x, truth_mm, "reference"))
        chart = self._build_chart(name, name, series)
        return replace(chart, from_zero=name.startswith("3D error"), min_y_span=2.0 * (name in axis_names))

    def _build_difference_chart(self, name: str) -> Chart:
        reference_label = self.comparison.labels[0]
        x = self.comparison.quantities[name][reference_label].x
        series = [
            self._build_series(label, x, difference.differences, is_dice=name.endswith("Dice"))
            for label, difference in self.comparison.differences[name].items()
        ]
        return replace(self._build_chart(f"Difference in {name}", name, series), limits=[(reference_label, 0.0)])

    def _build_series(self, label: str, x: np.ndarray, y: np.ndarray, *, is_dice: bool) -> Series:
        reference_x = next(iter(self.comparison.quantities.values()))[self.comparison.labels[0]].x
        x = x - (reference_x[0] - to_display_times(reference_x)[0])
        # Reference masks may be sparse, and a line would be invisible between isolated values.
        return Series(label, x, y, f"color-{self.comparison.labels.index(label)}", "dots" if is_dice else "line")

    def _build_chart(self, title: str, name: str, series: list[Series]) -> Chart:
        has_times = self.comparison.has_times
        x_label = "Time (s)" if has_times else "Frame"
        return Chart(title, x_label, name.rpartition(": ")[2], series, height=170, integer_x=not has_times)
