"""SVG geometry of charts, decimated so that its size is independent of the recording. `chart.html` draws it."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Literal

import numpy as np

from ..io.tables.writer import format_cell
from ..qa.signals import find_runs

FULL_WIDTH_PX = 920
HALF_WIDTH_PX = 445
_LEFT_PX, _RIGHT_PX, _TOP_PX, _BOTTOM_PX = 52, 14, 8, 22
_AXIS_LABEL_PX = 16

_PALETTE = ("#0072b2", "#e69f00", "#00795a", "#c24a00", "#cc79a7", "#56b4e9", "#1b2733", "#8a7a00")
COLOR_COUNT = len(_PALETTE)
SERIES_COLORS = {
    **{f"color-{index}": color for index, color in enumerate(_PALETTE)},
    **{"tracked": _PALETTE[0], "truth": _PALETTE[1], "alarm": _PALETTE[3], "limit": _PALETTE[3]},
    **{"muted": "#93a1ae", "reference": "#c3cbd3", "shade": "#e4e7eb"},
}
"""The color of each style of a series, after the Okabe-Ito palette."""


@dataclass(frozen=True, eq=False)
class Series:
    """Points (n,), with NaN for missing values, in a `style` of `SERIES_COLORS`.

    A "line" has increasing x, and a "curve" is a line with a dot on each point. "points" are small "dots".
    For "bars", x holds the n + 1 edges.
    """

    label: str
    x: np.ndarray
    y: np.ndarray
    style: str = "tracked"
    kind: Literal["line", "curve", "dots", "points", "bars"] = "line"


@dataclass(frozen=True)
class Axis:
    """A linear map from the values `low` to `high` onto the pixels `start` to `stop`."""

    low: float
    high: float
    start: float
    stop: float

    def __call__(self, values: np.ndarray | float) -> np.ndarray:
        fraction = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return np.round(self.start + fraction * (self.stop - self.start), 1)

    def compute_ticks(self, spacing_px: float, integer_only: bool = False) -> list[tuple[float, str]]:
        """Return the pixel position and the label of round values at least `spacing_px` apart."""
        min_step = max((self.high - self.low) * spacing_px / abs(self.stop - self.start), float(integer_only))
        decade = 10 ** np.floor(np.log10(min_step))
        step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= min_step)
        values = step * np.arange(np.ceil(self.low / step), np.floor(self.high / step + 1e-9) + 1)
        return [(float(self(value)), f"{value:z.8g}") for value in values]


@dataclass(frozen=True, eq=False)
class Chart:
    """Series on shared axes.

    Parameters
    ----------
    limits : sequence of (label, y)
        Drawn as horizontal lines.
    shaded : (label, mask), optional
        The x values of the first series to shade.
    min_y_span : float
        Smallest range of the y axis, so that charts can share a scale and noise is not magnified.
    y_includes : sequence of float
        Values that the y axis includes in addition to the data.
    from_zero, equal_aspect, integer_x : bool
        Start y at 0; give x the scale of y; put x ticks on integers only.
    timeline : bool
        Whether x is the frame player's position.
    has_x_label : bool
        False omits `x_label` on the page, for a chart above another with the same x axis.
    x_categories : sequence of str
        Tick labels of x = 0, 1, 2, ..., instead of numbers.
    """

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    limits: Sequence[tuple[str, float]] = ()
    shaded: tuple[str, np.ndarray] | None = None
    width: int = FULL_WIDTH_PX
    height: int = 210
    min_y_span: float = 0.0
    y_includes: Sequence[float] = ()
    from_zero: bool = False
    equal_aspect: bool = False
    integer_x: bool = False
    timeline: bool = False
    has_x_label: bool = True
    x_categories: Sequence[str] = ()

    @cached_property
    def x(self) -> Axis:
        values = [series.x for series in self.series]
        stop = self.width - _RIGHT_PX
        if self.equal_aspect:
            span = (self.y.high - self.y.low) * (stop - _LEFT_PX) / (self.y.start - self.y.stop)
            return Axis(*_compute_bounds(values, span), _LEFT_PX, stop)
        if self.x_categories:
            return Axis(-0.5, len(self.x_categories) - 0.5, _LEFT_PX, stop)
        margin = 0.03 if all(series.kind in ("dots", "points", "curve") for series in self.series) else 0.0
        return Axis(*_compute_bounds(values, margin=margin), _LEFT_PX, stop)

    @cached_property
    def y(self) -> Axis:
        included = [*(value for _, value in self.limits), *self.y_includes]
        if self.from_zero:
            included += [0, self.min_y_span]
        values = [*(series.y for series in self.series), np.array(included)]
        low, high = _compute_bounds(values, self.min_y_span, margin=0.07)
        start = self.height - _BOTTOM_PX - _AXIS_LABEL_PX * self.has_x_label
        return Axis(0 if self.from_zero else low, high, start, _TOP_PX)

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        """The pixel position and the label of each tick."""
        categories = [(float(self.x(index)), label) for index, label in enumerate(self.x_categories)]
        return categories or self.x.compute_ticks(32 if self.equal_aspect else 50, self.integer_x)

    @cached_property
    def legend_entries(self) -> list[tuple[str, str, str]]:
        """The label, style and kind of each distinct labeled series, limit and shading."""
        entries: list[tuple[str, str, str]] = [(item.label, item.style, item.kind) for item, _ in self.series_paths]
        entries += [(label, "limit", "line") for label, _ in self.limits]
        if self.shaded and self.shading_path:
            entries.append((self.shaded[0], "shade", "area"))
        return [entry for entry in dict.fromkeys(entries) if entry[0]]

    @property
    def row_count(self) -> int:
        """The number of data rows of `encode_csv`."""
        return max((len(series.y) for series, _ in self.series_paths), default=0)

    def encode_csv(self) -> bytes:
        """Return every plotted value, without decimation. A series shares the x column before it if they are equal."""
        columns: list[tuple[str, list]] = []
        previous_x = np.empty(0)
        for series, _ in self.series_paths:
            if series.kind == "bars":
                columns.append((f"{self.x_label}, from", series.x[:-1].tolist()))
                columns.append((f"{self.x_label}, to", series.x[1:].tolist()))
            elif not np.array_equal(series.x, previous_x):
                x_cells = [self.x_categories[int(x)] for x in series.x] if self.x_categories else series.x.tolist()
                columns.append((self.x_label, x_cells))
            previous_x = series.x
            columns.append((", ".join(filter(None, [self.y_label, series.label])), series.y.tolist()))
        if self.shaded and self.shading_path and np.array_equal(self.series[0].x, previous_x):
            columns.append((self.shaded[0], self.shaded[1].tolist()))
        text = io.StringIO()
        rows = zip_longest(*([name, *cells] for name, cells in columns))
        csv.writer(text, lineterminator="\n").writerows(map(format_cell, row) for row in rows)
        return text.getvalue().encode(errors="replace")

    @cached_property
    def series_paths(self) -> list[tuple[Series, str]]:
        """Each series that has finite values, with its SVG path."""
        builders = {"dots": _build_dots_path, "points": _build_dots_path, "bars": self._build_bars_path}
        paths = [
            (series, builders.get(series.kind, _build_line_path)(self.x(series.x), self.y(series.y)))
            for series in self.series
        ]
        return [(series, path) for series, path in paths if path]

    @cached_property
    def shading_path(self) -> str:
        """The SVG path of the shaded intervals, each extended halfway to the adjacent frames."""
        if self.shaded is None:
            return ""
        x = self.x(self.series[0].x)
        edges = np.concatenate([x[:1], (x[1:] + x[:-1]) / 2, x[-1:]])
        # Rounding to half pixels bounds the number of intervals.
        intervals = np.unique(np.round(2 * edges[find_runs(self.shaded[1])]) / 2, axis=0)
        return "".join(
            f"M{left:g} {_TOP_PX}H{max(right, left + 0.5):g}V{self.y.start}H{left:g}z" for left, right in intervals
        )

    def _build_bars_path(self, edges: np.ndarray, tops: np.ndarray) -> str:
        bars = zip(edges[:-1], edges[1:], tops, strict=True)
        base = self.y(0)
        return "".join(
            f"M{left:g} {base:g}V{top:g}H{right:g}V{base:g}z" for left, right, top in bars if abs(top - base) > 0
        )


def to_display_times(times_s: np.ndarray) -> np.ndarray:
    """Convert wall-clock times (n,), which are too long for tick labels, to seconds since the first."""
    return times_s - times_s[0] if abs(times_s[0]) > 3600 else times_s


def _compute_bounds(arrays: Sequence[np.ndarray], min_span: float = 0.0, margin: float = 0.0) -> tuple[float, float]:
    values = np.concatenate(arrays).astype(float)
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    half_span = (0.5 + margin) * max(high - low, min_span)
    half_span = half_span if half_span > 1e-6 else 0.5
    return (low + high) / 2 - half_span, (low + high) / 2 + half_span


def _build_line_path(x: np.ndarray, y: np.ndarray) -> str:
    """Decimate to the minimum and the maximum of each pixel column, which preserves spikes."""
    finite_indices = np.flatnonzero(np.isfinite(y))
    if not finite_indices.size:
        return ""
    columns = np.floor(x[finite_indices])
    order = np.lexsort((y[finite_indices], columns))
    column_starts = np.flatnonzero(np.diff(columns[order], prepend=-np.inf))
    indices = finite_indices[np.unique(order[np.concatenate([column_starts, column_starts - 1])])]
    missing_counts = np.cumsum(~np.isfinite(y))[indices]
    follows_gap = (np.diff(missing_counts, prepend=-1) > 0) & (np.diff(x[indices], prepend=-np.inf) > 1.5)
    return "".join(
        f"M{column:g} {row:g}h0" if starts_subpath else f"L{column:g} {row:g}"
        for column, row, starts_subpath in zip(x[indices].tolist(), y[indices].tolist(), follows_gap, strict=True)
    )


def _build_dots_path(x: np.ndarray, y: np.ndarray) -> str:
    points = np.column_stack([x, y])[np.isfinite(x + y)]
    _, distinct_indices = np.unique(np.round(points / 1.5), axis=0, return_index=True)
    return "".join(f"M{column:g} {row:g}h0" for column, row in points[distinct_indices].tolist())
