"""Accuracy, jitter and linearity from the static positions of a motion platform."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data import Trajectory
from ..formatting import AXIS_LABELS

MIN_LEVEL_COUNT = 3
"""Of distinct offsets along an axis: a line through two has no residual."""


@dataclass(frozen=True, eq=False)
class StaticPosition:
    """The frames at one offset (3,) of the platform from its origin, in RAS mm."""

    name: str
    offset_mm: np.ndarray
    trajectory: Trajectory

    @cached_property
    def visible_ras(self) -> np.ndarray:
        return self.trajectory.positions_ras[self.trajectory.visible]

    @cached_property
    def mean_ras(self) -> np.ndarray:
        """(3,) mean tracked position; NaN if no frame is tracked."""
        return self.visible_ras.mean(axis=0) if len(self.visible_ras) else np.full(3, np.nan)

    @property
    def jitter_mm(self) -> float | None:
        """The RMS 3D distance from `mean_ras`."""
        return float(np.sqrt(self.visible_ras.var(axis=0).sum())) if len(self.visible_ras) else None

    @property
    def tracked_percent(self) -> float:
        return float(100 * self.trajectory.visible.mean())


@dataclass(frozen=True, eq=False)
class Linearity:
    """The least-squares affine map from the programmed offsets to the measured positions.

    Parameters
    ----------
    gains : dict
        By the index of each RAS axis along which the platform moved, the measured displacement (3,) per mm.
    nonlinearity_mm : float
        The largest 3D residual.
    """

    gains: dict[int, np.ndarray]
    nonlinearity_mm: float

    def compute_scale_error_percent(self, axis: int) -> float:
        """Return the deviation of the slope along an axis from 1."""
        return float(100 * (self.gains[axis][axis] - 1))

    def compute_angle_deg(self, axis: int) -> float:
        """Return the angle between an axis and the direction in which motion along it is measured."""
        gain = self.gains[axis]
        return float(np.degrees(np.arctan2(np.linalg.norm(np.delete(gain, axis)), gain[axis])))


@dataclass(frozen=True, eq=False)
class StaticAnalysis:
    """Static positions. Without the room position `origin_ras` (3,) of the platform's origin, it is fitted."""

    positions: Sequence[StaticPosition]
    origin_ras: np.ndarray | None

    @cached_property
    def offsets_mm(self) -> np.ndarray:
        """(n, 3) programmed offsets."""
        return np.array([position.offset_mm for position in self.positions])

    @cached_property
    def tracked_mask(self) -> np.ndarray:
        """(n,) mask of the positions with a tracked frame."""
        return np.array([position.tracked_percent > 0 for position in self.positions])

    @cached_property
    def errors_mm(self) -> np.ndarray:
        """(n, 3) measured minus programmed positions; NaN where no frame is tracked."""
        origins_ras = np.array([position.mean_ras for position in self.positions]) - self.offsets_mm
        if self.origin_ras is not None:
            return origins_ras - self.origin_ras
        return origins_ras - origins_ras[self.tracked_mask].mean(axis=0) if self.tracked_mask.any() else origins_ras

    @cached_property
    def linearity(self) -> Linearity | None:
        """None unless each axis that moved has `MIN_LEVEL_COUNT` tracked offsets, independently of the others."""
        offsets_mm = self.offsets_mm[self.tracked_mask]
        axes = np.flatnonzero(np.ptp(self.offsets_mm, axis=0)).tolist()
        if not axes or any(len(np.unique(offsets_mm[:, axis])) < MIN_LEVEL_COUNT for axis in axes):
            return None
        design = np.column_stack([offsets_mm[:, axes], np.ones(len(offsets_mm))])
        measured_mm = offsets_mm + self.errors_mm[self.tracked_mask]
        coefficients, _, rank, _ = np.linalg.lstsq(design, measured_mm, rcond=1e-3)
        if rank < design.shape[1] or len(np.unique(offsets_mm, axis=0)) == rank:
            return None
        residuals_mm = np.linalg.norm(measured_mm - design @ coefficients, axis=1)
        return Linearity(dict(zip(axes, coefficients[:-1], strict=True)), float(residuals_mm.max()))

    def collect_warnings(self) -> list[str]:
        """Return a message for each axis whose motion is measured mainly along another direction."""
        linearity = self.linearity
        if linearity is None:
            return []
        return [
            f"Offsets along {AXIS_LABELS[axis]} are measured {angle_deg:.0f} degrees away from that direction. "
            "Check the order and the signs of the platform's axes."
            for axis in linearity.gains
            if (angle_deg := linearity.compute_angle_deg(axis)) > 45
        ]
