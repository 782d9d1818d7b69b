"""Detection of breath holds in a trace, their stability, and their reproducibility."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.signal import detrend
from scipy.spatial.distance import pdist

from ..data import Trace
from .respiratory_cycles import MIN_AMPLITUDE_MM, find_extrema, orient_axis_by_anatomy
from .signals import compute_principal_axis, find_runs, resample_traces

MIN_HOLD_S = 10.0
MAX_SPEED_MM_S = 1.0
_SMOOTHING_SD_S = 0.4
"""Attenuates cardiac motion at 1 Hz to 4%, and breathing with a period of 4 s to 82%."""
_MIN_PLATEAU_S = 2.0
_MAX_INTERRUPTION_S = 1.5
_MAX_INTERRUPTION_MM = 3.0
_MAX_HALF_CYCLE_S = 5.0
"""A plateau that reverses direction more often than this is shallow breathing."""
_LEVEL_CONTEXT_S = 20.0
_MAX_RANGE_FRACTION = 1 / 3
"""Limit of the range about a hold's trend, relative to the range of the adjacent breathing."""

type HoldKind = Literal["inhale", "exhale", "whole recording"]


@dataclass(frozen=True, eq=False)
class BreathHold:
    """One breath hold.

    Parameters
    ----------
    trace : Trace
        Its samples.
    kind : {"inhale", "exhale", "whole recording"}
        Its side of the median level of the adjacent breathing; the last if the recording has no breathing.
    """

    trace: Trace
    kind: HoldKind

    @cached_property
    def mean_ras(self) -> np.ndarray:
        return self.trace.positions_ras.mean(axis=0)

    @cached_property
    def drift_mm(self) -> float:
        """The 3D distance between the ends of the least-squares line through the positions."""
        slope_mm_s, _ = np.polyfit(self.trace.times_s - self.trace.times_s[0], self.trace.positions_ras, 1)
        return float(np.linalg.norm(slope_mm_s) * self.trace.duration_s)

    @cached_property
    def residual_mm(self) -> float:
        """The 95th percentile of the 3D distance from `mean_ras`."""
        return float(np.percentile(np.linalg.norm(self.trace.positions_ras - self.mean_ras, axis=1), 95))


@dataclass(frozen=True, eq=False)
class BreathHoldGroup:
    """The breath holds of one kind, in order of time."""

    kind: HoldKind
    holds: Sequence[BreathHold]

    @cached_property
    def offsets_mm(self) -> np.ndarray:
        """(holds, 3) mean position of each hold, relative to that of the first."""
        return np.array([hold.mean_ras - self.holds[0].mean_ras for hold in self.holds])

    @property
    def stability_mm(self) -> float:
        """The largest drift within a hold."""
        return max(hold.drift_mm for hold in self.holds)

    @property
    def reproducibility_mm(self) -> float | None:
        """The largest distance between the mean positions of two holds; None for a single hold."""
        return float(pdist(self.offsets_mm).max()) if len(self.holds) > 1 else None

    @property
    def sd_mm(self) -> list[float] | None:
        """The sample SD of the mean positions along R, A and S; None for a single hold."""
        return self.offsets_mm.std(axis=0, ddof=1).tolist() if len(self.holds) > 1 else None


def find_breath_holds(trace: Trace) -> list[BreathHold]:
    """Return the intervals of at least `MIN_HOLD_S` without breathing, in order of time.

    In a hold, the smoothed motion along the principal axis is slower than `MAX_SPEED_MM_S`, apart from brief
    interruptions, and does not oscillate. The trace may have gaps.

    Examples
    --------
    >>> times_s = np.arange(0, 40, 0.1)
    >>> superior_mm = np.where(times_s < 20, 5 * np.cos(np.pi * times_s / 2), -15)
    >>> (hold,) = find_breath_holds(Trace(times_s, np.outer(superior_mm, [0, 0, 1])))
    >>> hold.kind, round(hold.trace.duration_s)
    ('inhale', 19)
    """
    (signal,) = resample_traces(trace)
    if signal.valid_duration_s < MIN_HOLD_S:
        return []
    exhale_direction = orient_axis_by_anatomy(compute_principal_axis(signal.values[signal.valid_mask]))
    level_mm = ndimage.gaussian_filter1d(signal.values @ exhale_direction, _SMOOTHING_SD_S / signal.interval_s)
    plateau_mask = signal.valid_mask & (np.abs(np.gradient(level_mm, signal.interval_s)) < MAX_SPEED_MM_S)
    runs = [
        (start, stop)
        for start, stop in _merge_plateaus(find_runs(plateau_mask), level_mm, signal.interval_s)
        if (duration_s := (stop - start) * signal.interval_s) >= MIN_HOLD_S
        if len(find_extrema(level_mm[start:stop], MIN_AMPLITUDE_MM)) - 2 < duration_s / _MAX_HALF_CYCLE_S
    ]
    breathing_mask = signal.valid_mask.copy()
    for start, stop in runs:
        breathing_mask[start:stop] = False
    context_count = round(_LEVEL_CONTEXT_S / signal.interval_s)
    holds = []
    for start, stop in runs:
        context = slice(max(start - context_count, 0), stop + context_count)
        breathing_mm = level_mm[context][breathing_mask[context]]
        kind: HoldKind = "whole recording"
        if breathing_mm.size and np.ptp(breathing_mm) >= MIN_AMPLITUDE_MM:
            if np.ptp(np.percentile(detrend(level_mm[start:stop]), [5, 95])) > _MAX_RANGE_FRACTION * np.ptp(
                breathing_mm
            ):
                continue
            kind = "exhale" if level_mm[start:stop].mean() > np.median(breathing_mm) else "inhale"
        elif (stop - start) * signal.interval_s < signal.valid_duration_s - MIN_HOLD_S:
            continue
        samples = slice(*np.searchsorted(trace.times_s, signal.times_s[[start, stop - 1]]))
        # Below 1 Hz, breathing is aliased.
        if len(np.unique(trace.times_s[samples])) >= 0.9 * (stop - start) * signal.interval_s:
            holds.append(BreathHold(Trace(trace.times_s[samples], trace.positions_ras[samples]), kind))
    return holds


def group_breath_holds(holds: Sequence[BreathHold]) -> list[BreathHoldGroup]:
    """Group holds by kind, since only holds of one kind should reproduce each other."""
    kinds = dict.fromkeys(hold.kind for hold in holds)
    return [BreathHoldGroup(kind, [hold for hold in holds if hold.kind == kind]) for kind in kinds]


def compute_hold_mask(times_s: np.ndarray, holds: Sequence[BreathHold]) -> np.ndarray:
    """Return the mask (n,) of the times that lie in one of `holds`, which are in order of time."""
    edges_s = [edge_s for hold in holds for edge_s in hold.trace.times_s[[0, -1]]]
    return np.searchsorted(edges_s, times_s) % 2 == 1


def _merge_plateaus(runs: np.ndarray, level_mm: np.ndarray, interval_s: float) -> list[tuple[int, int]]:
    """Join runs (k, 2) across a twitch or a few lost frames, without the short runs at the extrema of breathing."""
    merged: list[tuple[int, int]] = []
    for start, stop in runs[np.diff(runs)[:, 0] * interval_s >= _MIN_PLATEAU_S].tolist():
        interruption_mm = level_mm[merged[-1][1] : start] if merged else np.empty(0)
        if (
            0 < len(interruption_mm) * interval_s <= _MAX_INTERRUPTION_S
            and np.ptp(interruption_mm) <= _MAX_INTERRUPTION_MM
        ):
            start, _ = merged.pop()
        merged.append((start, stop))
    return merged
