"""The structures, tables and summary of a successful motion analysis, as the command and Slicer present them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...data import TumorModel, Volume
from ...data.trajectory import POSITION_COLUMNS
from ...data.volume import Phases
from ...errors import InputError
from ...progress import Progress, no_progress
from ..grids import compute_foreground_points
from ..registration.checks import collect_phase_warnings
from ..settings import DEFAULT_GATE_PERCENT
from .analysis import MotionAnalysis, analyze_motion, find_gated_indices

GTV, ITV, GATED_ITV, MID_POSITION_GTV = "GTV", "ITV", "ITV_gated", "GTV_midposition"
STRUCTURE_COLORS = {
    GTV: (0.9, 0.62, 0.0),
    ITV: (0.34, 0.71, 0.91),
    GATED_ITV: (0.0, 0.62, 0.45),
    MID_POSITION_GTV: (0.8, 0.47, 0.65),
}
_CENTROID_NAME = "GTV centroid"

type Columns = dict[str, list]


@dataclass(frozen=True, eq=False)
class MotionResult:
    """A motion analysis in which every phase has passed the registration checks.

    Attributes
    ----------
    analysis : MotionAnalysis
        The contours, the trajectories and the displacement fields.
    point_names : sequence of str
    gate_percent : (float, float) or None
        The phase range of the gated ITV; None if the default range contains no phase.
    """

    analysis: MotionAnalysis
    point_names: Sequence[str]
    gate_percent: tuple[float, float] | None

    @property
    def reference_percent(self) -> float:
        return self.analysis.phases.percents[self.analysis.reference_index]

    @cached_property
    def structures(self) -> dict[str, Volume]:
        """The masks GTV, ITV, ITV_gated and GTV_midposition on one grid; empty without a tumor."""
        analysis = self.analysis
        if analysis.model is None:
            return {}
        masks = {GTV: analysis.contours[analysis.reference_index].mask, ITV: analysis.compute_itv()}
        if self.gate_percent is not None:
            masks[GATED_ITV] = analysis.compute_itv(self.gate_percent)
        return masks | {MID_POSITION_GTV: analysis.compute_mid_position_gtv()}

    @property
    def descriptions(self) -> dict[str, str]:
        """The definition of each structure."""
        start, stop = self.gate_percent or DEFAULT_GATE_PERCENT
        return {
            GTV: f"The contour in the reference phase, {self.reference_percent:g}%",
            ITV: "The union of all phases: the target without motion management",
            GATED_ITV: f"The union of the phases from {start:g} to {stop:g}%: the target with gating",
            MID_POSITION_GTV: "The GTV at its time-weighted mean position: the target with ideal tracking",
        }

    @property
    def volumes_ml(self) -> dict[str, float]:
        """The volume of each of `structures`."""
        return {name: int(mask.voxels.sum()) * mask.voxel_volume_mm3 / 1000 for name, mask in self.structures.items()}

    @property
    def volume_columns(self) -> Columns:
        """The columns of `volumes.csv`."""
        volumes_ml = self.volumes_ml
        return {
            "structure": list(volumes_ml),
            "volume_ml": list(volumes_ml.values()),
            "percent_of_gtv": [100 * volume_ml / volumes_ml[GTV] for volume_ml in volumes_ml.values()],
            "percent_of_itv": [100 * volume_ml / volumes_ml[ITV] for volume_ml in volumes_ml.values()],
        }

    @property
    def phase_columns(self) -> Columns:
        """The columns of `phases.csv`: the tumor centroid and the registration checks. It needs a tumor."""
        rows = [contour.to_record() for contour in self.analysis.contours]
        names = [name for name in rows[0] if name not in ("outline_gap_mm", "registration_failed")]
        return {name: [row[name] for row in rows] for name in names}

    @property
    def point_columns(self) -> Columns:
        """The columns of `points.csv`. Without points, they hold the tumor centroid."""
        analysis = self.analysis
        rows = [
            (percent, name, *points.positions_ras[index], points.is_reliable[index], points.inconsistency_mm[index])
            for percent, points in zip(analysis.phases.percents, analysis.points, strict=False)
            for index, name in enumerate(self.point_names)
        ] or [
            (contour.percent, _CENTROID_NAME, *contour.centroid_ras, True, contour.inconsistency_mm)
            for contour in analysis.contours
        ]
        names = ("phase_percent", "name", *POSITION_COLUMNS, "reliable", "inverse_inconsistency_mm")
        return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))

    @cached_property
    def warnings(self) -> list[str]:
        """The findings that the user must review."""
        analysis, percents = self.analysis, self.analysis.phases.percents
        warnings = collect_phase_warnings([contour.to_record() for contour in analysis.contours])
        if any(not _is_inside_scan(contour.mask, contour.ct) for contour in analysis.contours):
            warnings.append("The tumor reaches the boundary of the scan, so the ITV may be incomplete.")
        if analysis.model is not None and self.gate_percent is None:
            warnings.append("There is no gated ITV, because the default gating window contains no phase.")
        for index, name in enumerate(self.point_names):
            labels = [
                f"{percent:g}%"
                for percent, points in zip(percents, analysis.points, strict=True)
                if not points.is_reliable[index]
            ]
            if labels:
                warnings.append(f"The position of point '{name}' is unreliable in phase {', '.join(labels)}.")
        return warnings

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `motion.json`. Vectors are along R, A and S."""
        analysis = self.analysis
        summary: dict[str, Any] = {
            "phases": list(analysis.phases.percents),
            "reference_phase": self.reference_percent,
            "warnings": self.warnings,
        }
        if analysis.model is not None:
            summary |= {
                "peak_to_peak_mm": analysis.peak_to_peak_mm.tolist(),
                "hysteresis_mm": analysis.hysteresis_mm,
                "mid_position_ras": analysis.mid_position_ras.tolist(),
                "gate_percent": self.gate_percent,
                "volumes_ml": self.volumes_ml,
            }
        return summary


def compute_motion_result(
    phases: Phases,
    model: TumorModel | None,
    point_names: Sequence[str],
    points_ras: ArrayLike,
    *,
    reference_phase: float | None,
    gate_percent: tuple[float, float] | None,
    progress: Progress = no_progress,
) -> MotionResult:
    """Run `analyze_motion`, and raise `RegistrationError` if any phase fails.

    `gate_percent` is the phase range of the gated ITV, where None selects `DEFAULT_GATE_PERCENT`.
    """
    if gate_percent is not None:
        if model is None:
            raise InputError("A gating window has no effect without a tumor. Omit it.", option="gate_percent")
        find_gated_indices(phases.percents, gate_percent, required=True)
    elif model is not None and find_gated_indices(phases.percents, DEFAULT_GATE_PERCENT, required=False):
        gate_percent = DEFAULT_GATE_PERCENT
    analysis = analyze_motion(
        phases, model, points_ras, point_names=point_names, reference_phase=reference_phase, progress=progress
    )
    analysis.validate()
    for contour in analysis.contours:
        if not contour.mask.voxels.any():
            raise InputError(
                f"The contour is empty in phase {contour.percent:g}%, because it is thinner than the "
                f"{contour.mask.spacing_mm[0]:g} mm grid. Specify a target of this size as a point."
            )
    return MotionResult(analysis, point_names, gate_percent)


def _is_inside_scan(mask: Volume, ct: Volume) -> bool:
    """Return whether `mask`, dilated by one voxel, is inside `ct`."""
    offsets_mm = mask.spacing_mm * np.vstack([np.eye(3), -np.eye(3)])
    points_ras = compute_foreground_points(mask)
    return all(ct.contains(points_ras + offset_mm).all() for offset_mm in offsets_mm)
