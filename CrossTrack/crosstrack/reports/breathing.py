"""The sections on gating, breath holds and motion management, which a tracking and a trace report share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..data import Trace, Trajectory
from ..qa.breath_holds import MAX_SPEED_MM_S, MIN_HOLD_S, BreathHold, BreathHoldGroup, group_breath_holds
from ..qa.formatting import AXIS_LABELS
from ..qa.motion_management import DIRECTIONS, SETUP_S, GatingCurve, compare_strategies, compute_gating_curve
from ..qa.settings import Beam
from .charts import COLOR_COUNT, HALF_WIDTH_PX, Chart, Series, to_display_times

MAX_LISTED_HOLDS = 24


@dataclass(frozen=True, eq=False)
class BreathingSections:
    """The inputs of the sections. `ground_truth` and `is_looped` are those of `compare_strategies`."""

    trajectory: Trajectory
    beam: Beam
    holds: list[BreathHold]
    ground_truth: Trace | None = None
    is_looped: bool = False

    def build_values(self) -> dict[str, Any]:
        """Return the variables of `breathing.html`."""
        times_s = self.trajectory.times_s
        return {
            "beam": self.beam,
            "directions": DIRECTIONS,
            "setup_s": SETUP_S,
            "management": compare_strategies(self.trajectory, self.beam, self.ground_truth, is_looped=self.is_looped),
            "gating": self._gating,
            "gating_charts": self._build_gating_charts(),
            "hold_groups": [(group, _build_hold_chart(group)) for group in group_breath_holds(self.holds)],
            "hold_limits": {"duration_s": MIN_HOLD_S, "speed_mm_s": MAX_SPEED_MM_S, "count": MAX_LISTED_HOLDS},
            "time_origin_s": float(times_s[0] - to_display_times(times_s)[0]),
        }

    @cached_property
    def _gating(self) -> GatingCurve:
        return compute_gating_curve(self.trajectory, self.beam, self.ground_truth)

    def _build_gating_charts(self) -> list[Chart]:
        if self._gating.ungated_residual_mm is None:
            return []
        rows = [(gate.width_mm, gate.duty_cycle, gate.residual_mm) for gate in self._gating.gates]
        widths_mm, duty_cycles, residuals_mm = np.array(rows, float).T
        options: dict[str, Any] = {"width": HALF_WIDTH_PX, "from_zero": True}
        x_label = "Gate width from end-exhale (mm)"
        duty_series = [Series("", widths_mm, duty_cycles, "color-0", "curve")]
        residual_series = [Series("", widths_mm, residuals_mm, "color-0", "curve")]
        limits = [("no gate", self._gating.ungated_residual_mm)]
        return [
            Chart("Duty cycle", x_label, "Beam-on time (%)", duty_series, min_y_span=100, **options),
            Chart("Residual motion", x_label, "3D, 95% (mm)", residual_series, limits, **options),
        ]


def _build_hold_chart(group: BreathHoldGroup) -> Chart:
    """Overlay the holds along the axis on which they vary most, relative to the mean position of the first."""
    holds = group.holds[:MAX_LISTED_HOLDS]
    axis = int(np.vstack([hold.trace.positions_ras for hold in holds]).std(axis=0).argmax())
    series = [
        Series(
            f"hold {index + 1}",
            hold.trace.times_s - hold.trace.times_s[0],
            hold.trace.positions_ras[:, axis] - holds[0].mean_ras[axis],
            f"color-{index % COLOR_COUNT}",
        )
        for index, hold in enumerate(holds)
    ]
    title = f"Breath holds: {group.kind}"
    return Chart(title, "Time in the hold (s)", f"{AXIS_LABELS[axis]} (mm)", series, height=190, min_y_span=2)
