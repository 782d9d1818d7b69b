"""The QA report of a 2D contour tracking run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..data import Frame, Recording
from ..data.plane import Window
from ..data.segment_mask import LOST, SegmentMask
from ..progress import Progress, no_progress
from ..qa.evaluation import ContourEvaluation, TrackedContours
from ..qa.formatting import format_quantity
from ..qa.settings import Tolerances
from ..qa.tolerance_checks import QaResult, check_contours
from .charts import COLOR_COUNT, HALF_WIDTH_PX, Chart, Series, to_display_times
from .provenance import Provenance
from .render import Page, render_page
from .signature import SignatureBlock
from .thumbnails import CurvesByStyle, ReportFrame, ThumbnailSeries, limit_embedded_size, select_player_frames

_SURROUNDINGS_FRACTION = 0.25
"""Margin shown around a contour, as a fraction of its size."""
_SURROUNDINGS_RANGE_PX = (8, 32)


@dataclass(frozen=True, eq=False)
class ContourReport:
    """The inputs of a report. It has images only with the tracked `recording`."""

    evaluation: ContourEvaluation
    provenance: Provenance
    recording: Recording | None = None
    tolerances: Tolerances = field(default_factory=Tolerances)

    @cached_property
    def verdict(self) -> QaResult:
        return check_contours(self.evaluation, self.tolerances)

    def render_page(self, signature: SignatureBlock | None = None, progress: Progress = no_progress) -> Page:
        """Return the page. `progress` counts the frames that are read."""
        contours = self._contours
        total_areas = contours.areas.sum(axis=1)
        extreme_area_indices = list(dict.fromkeys([int(total_areas.argmin()), int(total_areas.argmax())]))
        worst_indices = self.evaluation.select_worst_frames() or extreme_area_indices
        area_unit = contours.area_unit
        dice_options = {"limits": [("tolerance of the mean", self.tolerances.dice)], "y_includes": [1], "height": 230}
        return render_page(
            "contour.html",
            "Contour report",
            signature,
            provenance=self.provenance,
            frame_count=len(self._chart_x),
            verdict=self.verdict,
            warnings=self.evaluation.collect_warnings(),
            unit=contours.unit,
            area_unit=area_unit,
            segments=self._summarize_segments(),
            charts=[self._build_chart("Area", area_unit, contours.areas, from_zero=True), self._build_shift_chart()],
            metric_rows=self.evaluation.build_summary_rows(),
            dice_chart=self._build_chart("Dice", "", self.evaluation.dice, "dots", width=HALF_WIDTH_PX, **dice_options),
            frames=self._create_frames(worst_indices, progress),
            worst_indices=worst_indices,
        )

    @property
    def _contours(self) -> TrackedContours:
        return self.evaluation.contours

    @cached_property
    def _chart_x(self) -> np.ndarray:
        """(frames,) times in seconds or, without times, frame indices."""
        if self._contours.has_times:
            return to_display_times(self._contours.get_column("time_s")[:, 0])
        return self._contours.get_column("frame")[:, 0]

    def _summarize_segments(self) -> list[dict[str, Any]]:
        summaries = []
        for index, name in enumerate(self._contours.masks):
            tracked_mask = self._contours.get_column("lost")[:, index] == 0
            summary = {"name": name, "lost_count": int((~tracked_mask).sum()), "areas": [None, None], "range": None}
            summary["uncertain_count"] = int(self._contours.get_column("uncertain")[:, index].sum())
            if tracked_mask.any():
                areas = self._contours.areas[tracked_mask, index]
                summary["areas"] = [float(areas.min()), float(areas.max())]
                summary["range"] = np.ptp(self._contours.centroids[tracked_mask, index], axis=0).tolist()
            summaries.append(summary)
        return summaries

    def _build_chart(self, title: str, y_label: str, values: np.ndarray, kind: Any = "line", **options: Any) -> Chart:
        series = [
            Series(name, self._chart_x, values[:, index], f"color-{index % COLOR_COUNT}", kind)
            for index, name in enumerate(self._contours.masks)
        ]
        x_label = "Time (s)" if self._contours.has_times else "Frame"
        shaded = ("lost", self._contours.get_column("lost").max(axis=1) > 0)
        integer_x = not self._contours.has_times
        return Chart(title, x_label, y_label, series, shaded=shaded, integer_x=integer_x, timeline=True, **options)

    def _build_shift_chart(self) -> Chart:
        initial_indices = self._contours.get_column("drawn").argmax(axis=0)
        initial_centroids = self._contours.centroids[initial_indices, np.arange(len(initial_indices))]
        shifts = np.linalg.norm(self._contours.centroids - initial_centroids, axis=-1)
        title = "In-plane displacement of the centroid from the initial contour"
        return self._build_chart(title, self._contours.unit, shifts, from_zero=True, min_y_span=1.0, height=170)

    def _create_frames(self, worst_indices: Sequence[int], progress: Progress) -> list[ReportFrame]:
        if self.recording is None:
            return []
        indices = select_player_frames(len(self._chart_x), worst_indices)
        curves = {
            index: self._collect_curves(index, masks)
            for index, masks in enumerate(zip(*self._contours.masks.values(), strict=True))
            if index in indices
        }
        windows = (_pad_bounds(curve) for styles in curves.values() for group in styles.values() for curve in group)
        series = ThumbnailSeries(
            self.recording.planes[0].shape, windows, missing_metadata=self.recording.missing_metadata
        )
        for index, frame in enumerate(self.recording):
            if index in curves:
                series.add_frame(index, frame, curves[index])
            progress(index + 1, len(self.recording))
        thumbnails = series.encode_thumbnails()
        frames = [
            ReportFrame(index, float(self._chart_x[index]), self._format_caption(index), [thumbnails.get(index)])
            for index in indices
        ]
        return limit_embedded_size(frames, worst_indices)

    def _collect_curves(self, index: int, masks: Iterable[Frame]) -> CurvesByStyle:
        references = (self.evaluation.references.get((index, name), LOST) for name in self._contours.masks)
        return {
            "truth": [curve for reference in references for curve in reference.contours],
            "tracked": [curve for mask in masks for curve in SegmentMask.from_mask(mask.pixels).contours],
        }

    def _format_caption(self, index: int) -> str:
        parts = [f"Frame {index}", *([f"{self._chart_x[index]:.2f} s"] if self._contours.has_times else [])]
        for column, label in (("drawn", "initial contour"), ("lost", "lost"), ("uncertain", "uncertain")):
            if self._contours.get_column(column)[index].any():
                parts.append(label)
        dice = np.fmin.reduce(self.evaluation.dice[index])
        if np.isfinite(dice):
            parts.append(f"Dice {format_quantity(float(dice), decimals=3)}")
        return ", ".join(parts)


def _pad_bounds(curve: np.ndarray) -> Window:
    """Return the bounding box of a curve (n, 2), enlarged to its surroundings."""
    margin_px = np.clip(_SURROUNDINGS_FRACTION * np.ptp(curve, axis=0).max(), *_SURROUNDINGS_RANGE_PX)
    left, top = np.maximum(curve.min(axis=0) - margin_px, 0).astype(int)
    right, bottom = (curve.max(axis=0) + margin_px + 1).astype(int)
    return slice(top, bottom), slice(left, right)
