"""The charts of a tracking report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data import Trajectory
from ..qa.formatting import AXIS_LABELS
from ..qa.tracking_metrics import Comparison
from .charts import HALF_WIDTH_PX, Chart, Series, to_display_times

DETAIL_DURATION_S = 30.0
_AXIS_LABELS = [f"{label} (mm)" for label in AXIS_LABELS]


@dataclass(frozen=True, eq=False)
class TrackingCharts:
    """Charts of the displacement from `origin_ras` (3,), with the ground truth if there is a `comparison`."""

    trajectory: Trajectory
    comparison: Comparison | None
    origin_ras: np.ndarray
    false_lock_mm: float
    label: str = "tracked"

    @cached_property
    def times_s(self) -> np.ndarray:
        return to_display_times(self.trajectory.times_s)

    def build_position_charts(self, axes: Sequence[int] = range(3)) -> list[Chart]:
        """Return one chart per axis, all to the same scale."""
        span_mm = max(float(self._ranges_mm.max()), 2.0)
        charts = [replace(self._build_position_chart(axis), min_y_span=span_mm, height=135) for axis in axes]
        return [*(replace(chart, has_x_label=False) for chart in charts[:-1]), replace(charts[-1], height=151)]

    def build_detail_chart(self) -> Chart | None:
        """Return the dominant axis around the maximum error, if the run is too long to resolve single cycles."""
        if self.times_s[-1] - self.times_s[0] <= 4 * DETAIL_DURATION_S:
            return None
        if self.comparison is None:
            title, center_index = "Detail at the middle of the run", len(self.times_s) // 2
        else:
            title, center_index = "Detail around the maximum error", int(np.nanargmax(self.comparison.errors_mm))
        frame_mask = np.abs(self.times_s - self.times_s[center_index]) <= DETAIL_DURATION_S / 2
        chart = self._build_position_chart(int(self._ranges_mm.argmax()), frame_mask)
        return replace(chart, title=title, height=170)

    def build_error_chart(self) -> Chart | None:
        """Return the tracker's sigma and, with a ground truth, the error and the false locks."""
        # Sigma grows without bound while lost, and would dominate the y axis.
        sigmas_mm = np.where(self.trajectory.visible, self.trajectory.sigmas_mm, np.nan)
        title = "Uncertainty estimated by the tracker"
        series = [Series("estimated error (sigma)", self.times_s, sigmas_mm, "muted")]
        limits = []
        if self.comparison is not None:
            errors_mm = self.comparison.errors_mm
            false_lock_errors_mm = np.where(self.comparison.find_false_locks(self.false_lock_mm), errors_mm, np.nan)
            title = "3D error"
            series.append(Series("error", self.times_s, errors_mm))
            series.append(Series("false lock", self.times_s, false_lock_errors_mm, "alarm", "dots"))
            limits.append(("false-lock limit", self.false_lock_mm))
        shaded = ("lost", ~self.trajectory.visible)
        chart = Chart(
            title, "Time (s)", "Distance (mm)", series, limits, shaded, min_y_span=0.5, from_zero=True, timeline=True
        )
        return chart if chart.series_paths else None

    def build_error_histogram(self) -> Chart | None:
        """Return the distribution of the error over the in-plane frames."""
        if self.comparison is None or not self.comparison.clear.any():
            return None
        errors_mm = self.comparison.errors_mm[self.comparison.clear]
        counts, edges_mm = np.histogram(errors_mm, bins=30, range=(0, max(errors_mm.max(), 0.5)))
        bars = Series("", edges_mm, 100 * counts / len(errors_mm), kind="bars")
        title = "Error distribution"
        return Chart(title, "Error (mm)", "% of frames", [bars], width=HALF_WIDTH_PX, height=450, from_zero=True)

    def build_projection_charts(self) -> list[Chart]:
        """Return the sagittal and the coronal projection of the path, in which hysteresis opens a loop."""
        visible_mm = np.where(self.trajectory.visible[:, None], self._tracked_mm, np.nan)
        span_mm = max(float(self._ranges_mm[:2].max()) / 1.7, 2.0)
        charts = []
        for title, axis in (("Sagittal projection", 1), ("Coronal projection", 0)):
            series = [
                Series("ground truth", self._true_mm[:, axis], self._true_mm[:, 2], "truth", "dots"),
                Series(self.label, visible_mm[:, axis], visible_mm[:, 2], "tracked", "dots"),
            ]
            chart = Chart(title, _AXIS_LABELS[axis], _AXIS_LABELS[2], series, width=HALF_WIDTH_PX, height=250)
            charts.append(replace(chart, equal_aspect=True, min_y_span=span_mm))
        return [chart for chart in charts if chart.series_paths]

    @cached_property
    def _tracked_mm(self) -> np.ndarray:
        return self.trajectory.positions_ras - self.origin_ras

    @cached_property
    def _true_mm(self) -> np.ndarray:
        if self.comparison is None:
            return np.full_like(self._tracked_mm, np.nan)
        return self.comparison.truth_ras - self.origin_ras

    @cached_property
    def _ranges_mm(self) -> np.ndarray:
        points = np.vstack([self._tracked_mm, self._true_mm])
        return np.nanmax(points, axis=0) - np.nanmin(points, axis=0)

    def _build_position_chart(self, axis: int, frames: np.ndarray | slice = slice(None)) -> Chart:
        series = [
            Series("ground truth", self.times_s[frames], self._true_mm[frames, axis], "truth"),
            Series(self.label, self.times_s[frames], self._tracked_mm[frames, axis]),
        ]
        shaded = ("lost", ~self.trajectory.visible[frames])
        return Chart("", "Time (s)", _AXIS_LABELS[axis], series, shaded=shaded, timeline=True)
