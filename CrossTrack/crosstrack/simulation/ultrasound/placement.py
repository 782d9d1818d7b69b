"""The placement of a biplane probe on the skin, and the two image planes that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...data.affine import validate_point
from ...errors import InputError
from ..grids import normalize_vectors

_MIN_AXIS_SINE = 1e-3


@dataclass(frozen=True, eq=False)
class Placement:
    """The pose of a probe in the coordinates of the planning CT. Both image planes contain its axis.

    Attributes
    ----------
    skin_ras : (3,) ndarray
        Center of the probe's face, in mm.
    axis_ras : (3,) ndarray
        Direction into the patient; normalized on construction.
    roll_deg : float
        Right-handed rotation about `axis_ras`. At 0, the lateral axis of plane 1 is in the transverse plane.

    Examples
    --------
    >>> (Placement((0, 90, 0), (0, -1, 0)).compute_lateral_axes().round() + 0).tolist()
    [[-1.0, 0.0, 0.0], [0.0, 0.0, -1.0]]
    """

    skin_ras: np.ndarray
    axis_ras: np.ndarray
    roll_deg: float = 0.0

    def __post_init__(self) -> None:
        axis_ras = validate_point(self.axis_ras, "The probe axis")
        if not axis_ras.any():
            raise InputError(f"The probe axis is {axis_ras.tolist()}; expected a non-zero vector.")
        object.__setattr__(self, "skin_ras", validate_point(self.skin_ras, "The probe position"))
        object.__setattr__(self, "axis_ras", normalize_vectors(axis_ras))

    @classmethod
    def from_pose(cls, probe_pose: Sequence[float]) -> Self:
        """Build a placement from the seven values of the simulation setting `probe_pose`."""
        return cls(np.array(probe_pose[:3]), np.array(probe_pose[3:6]), probe_pose[6])

    @classmethod
    def from_axes(cls, skin_ras: ArrayLike, axis_ras: ArrayLike, lateral_ras: ArrayLike) -> Self:
        """Build the placement whose plane 1 contains the (3,) direction `lateral_ras`."""
        unrolled = cls(np.asarray(skin_ras), np.asarray(axis_ras))
        cosine, sine = unrolled.compute_lateral_axes() @ np.asarray(lateral_ras)
        return cls(unrolled.skin_ras, unrolled.axis_ras, float(np.degrees(np.arctan2(sine, cosine))))

    def to_pose(self) -> tuple[float, ...]:
        """Return the simulation setting `probe_pose`: the position, the axis and the roll."""
        return (*self.skin_ras.tolist(), *self.axis_ras.tolist(), float(self.roll_deg))

    def compute_lateral_axes(self, crossing_deg: float = 90.0) -> np.ndarray:
        """Return the (2, 3) unit vectors along which the column index of planes 1 and 2 increases."""
        return compute_lateral_axis(self.axis_ras, self.roll_deg + np.array([0, crossing_deg]))


def compute_lateral_axis(axis_ras: np.ndarray, roll_deg: ArrayLike) -> np.ndarray:
    """Return the (..., 3) lateral unit vectors of plane 1 for unit axes (..., 3) and rolls (...), broadcast."""
    transverse = np.cross(axis_ras, (0, 0, 1))
    is_longitudinal = np.linalg.norm(transverse, axis=-1, keepdims=True) < _MIN_AXIS_SINE
    unrolled = normalize_vectors(
        np.where(is_longitudinal, np.cross(np.cross(axis_ras, (-1, 0, 0)), axis_ras), transverse)
    )
    roll_rad = np.radians(roll_deg)[..., None]
    return np.cos(roll_rad) * unrolled + np.sin(roll_rad) * np.cross(axis_ras, unrolled)
