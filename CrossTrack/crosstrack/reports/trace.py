"""The motion analysis of a trace that has no tracking result."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data import Trace, Trajectory
from ..qa.breath_holds import BreathHold, compute_hold_mask, find_breath_holds
from ..qa.formatting import AXIS_CONVENTION, AXIS_LABELS, format_quantity
from ..qa.motion_statistics import MotionStatistics, assess_tg76, compute_motion_statistics, find_breathing_cycles
from ..qa.settings import Beam
from .breathing import BreathingSections
from .charts import HALF_WIDTH_PX, Chart, Series, to_display_times
from .render import Page, render_page
from .signature import SignatureBlock
from .tracking_charts import TrackingCharts


@dataclass(frozen=True, eq=False)
class TraceReport:
    """The inputs of a trace's report.

    Parameters
    ----------
    trajectory : Trajectory
        All samples; those that are not measurements are not visible.
    trace : Trace
        The visible samples.
    is_external : bool
        Whether the trace is known to be of a marker on the patient's surface.
    """

    trajectory: Trajectory
    trace: Trace
    beam: Beam
    is_external: bool = False
    sha256: str | None = None

    @cached_property
    def statistics(self) -> MotionStatistics:
        return compute_motion_statistics(self.trace)

    @cached_property
    def holds(self) -> list[BreathHold]:
        return find_breath_holds(self.trace)

    def format_summary(self) -> str:
        """Return the main statistics as one line."""
        return (
            f"Range {format_quantity(self.statistics.range_3d_mm, 'mm')}, "
            f"amplitude {format_quantity(self.statistics.amplitude_mm, 'mm')}, "
            f"period {format_quantity(self.statistics.period_s, 's')}; "
            f"complete cycles: {self.statistics.cycle_count}, breath holds: {len(self.holds)}."
        )

    def collect_warnings(self) -> list[str]:
        """Return the limits of the trace that apply to every statistic."""
        messages = []
        if self.is_external:
            messages.append("The trace is of an external marker: its distances are not those of the tumor.")
        if 0 < len(self._moving_axes) < 3:
            labels = " and ".join(AXIS_LABELS[axis] for axis in self._moving_axes)
            messages.append(f"The trace has motion along {labels} only, and distances exclude the other axes.")
        if excluded_count := len(self.trajectory) - len(self.trace):
            messages.append(f"{excluded_count} of {len(self.trajectory)} samples are not visible, and are excluded.")
        return messages

    def render_page(self, signature: SignatureBlock | None = None) -> Page:
        """Return the page."""
        trajectory = self.trajectory
        charts = TrackingCharts(trajectory, None, self.trace.positions_ras.mean(axis=0), 0.0, label="")
        return render_page(
            "trace.html",
            "Motion trace report",
            signature,
            sample_count=len(trajectory),
            duration_s=float(np.ptp(trajectory.times_s)),
            warnings=self.collect_warnings(),
            statistics=self.statistics,
            motions={"Trace": self._mask_unmeasured_axes()},
            measured_axes=self._moving_axes,
            tg76=assess_tg76(self.statistics, trajectory.times_s, trajectory.visible),
            motion_source="external" if self.is_external else "trace",
            axis_convention=AXIS_CONVENTION,
            position_charts=self._build_position_charts(charts),
            cycle_charts=self._build_cycle_charts(),
            projection_charts=charts.build_projection_charts() if len(self._moving_axes) > 1 else [],
            includes_tracking_error=False,
            sha256=self.sha256,
            **BreathingSections(trajectory, self.beam, self.holds).build_values(),
        )

    @cached_property
    def _moving_axes(self) -> list[int]:
        return np.flatnonzero(self.statistics.range_mm).tolist()

    def _mask_unmeasured_axes(self) -> dict[str, Any]:
        """Return the statistics by name, with None where an axis that the trace omits would read as no motion."""
        values = asdict(self.statistics)
        for name in ("range_mm", "drift_mm_per_min"):
            if values[name] is not None:
                values[name] = [value if axis in self._moving_axes else None for axis, value in enumerate(values[name])]
        return values if len(self._moving_axes) > 1 else values | {"hysteresis_mm": None}

    def _build_position_charts(self, charts: TrackingCharts) -> list[Chart]:
        position_charts = charts.build_position_charts(self._moving_axes or [2])
        if self.holds:
            shaded = ("breath hold", compute_hold_mask(self.trajectory.times_s, self.holds))
            position_charts = [replace(chart, shaded=shaded) for chart in position_charts]
        return position_charts + list(filter(None, [charts.build_detail_chart()]))

    def _build_cycle_charts(self) -> list[Chart]:
        cycles = find_breathing_cycles(self.trace)
        if not cycles:
            return []
        times_s = self.trajectory.times_s
        exhale_times_s = np.array([cycle.exhale_s for cycle in cycles]) - times_s[0] + to_display_times(times_s)[0]
        values = {
            ("Amplitude by cycle", "Peak to peak (mm)"): [cycle.amplitude_mm for cycle in cycles],
            ("Period by cycle", "Period (s)"): [cycle.period_s for cycle in cycles],
        }
        return [
            Chart(
                title,
                "Time (s)",
                y_label,
                [Series("", exhale_times_s, np.array(y), "color-0", "dots")],
                width=HALF_WIDTH_PX,
                height=170,
                from_zero=True,
            )
            for (title, y_label), y in values.items()
        ]
