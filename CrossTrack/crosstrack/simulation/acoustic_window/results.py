"""The results of the acoustic window search."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from ..ultrasound.placement import Placement


class Exclusion(StrEnum):
    """The reason why a placement is unusable. The first that applies, in this order, is reported."""

    NONE = ""
    UNDER_PATIENT = "under_patient"
    OUTSIDE_CT = "outside_ct"
    TOO_DEEP = "too_deep"
    NO_CONTACT = "no_contact"
    OBSTRUCTED = "obstructed"
    GAS = "gas"
    BONE = "bone"
    SHADOWED = "shadowed"
    OUT_OF_PLANE = "out_of_plane"
    IN_BEAM = "in_beam"

    @property
    def description(self) -> str:
        """A phrase that completes "The position is"."""
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    Exclusion.NONE: "usable",
    Exclusion.UNDER_PATIENT: "under the patient",
    Exclusion.OUTSIDE_CT: "beyond the end of the CT",
    Exclusion.TOO_DEEP: "too far from the tumor",
    Exclusion.NO_CONTACT: "without skin contact",
    Exclusion.OBSTRUCTED: "obstructed by a limb or a device",
    Exclusion.GAS: "blocked by lung or gas",
    Exclusion.BONE: "blocked by bone",
    Exclusion.SHADOWED: "mostly shadowed",
    Exclusion.OUT_OF_PLANE: "without the tumor in plane",
    Exclusion.IN_BEAM: "in a treatment beam",
}


@dataclass(frozen=True, eq=False)
class AcousticWindow:
    """A placement and its geometric scores. Fractions of time are over the whole breath.

    Attributes
    ----------
    placement : Placement
    exclusion : Exclusion
    quality : float
        From 0 (excluded) to 1.
    depth_mm : float
        From the face to the tumor's mean position, along the probe axis.
    tilt_deg : float
        Angle between the probe axis and the skin normal.
    contact_fraction : float
        Of the face.
    shadow_fraction : float
        Of the tumor's width behind bone, lung or gas, averaged over both planes and over time.
    in_plane_fraction : float
        Of the time in which both planes cut the tumor.
    visible_fraction : float
        Of the time in which at least one plane cuts the tumor and shows most of its width.
    beam_clearance_mm, beam_axis_distance_mm : float or None
        From the housing to the nearest field edge and to the nearest beam axis; None without beams.
    """

    placement: Placement
    exclusion: Exclusion
    quality: float
    depth_mm: float
    tilt_deg: float
    contact_fraction: float
    shadow_fraction: float
    in_plane_fraction: float
    visible_fraction: float
    beam_clearance_mm: float | None
    beam_axis_distance_mm: float | None

    def to_dict(self) -> dict[str, Any]:
        """Return the placement and the scores as JSON values."""
        pose = {
            "skin_ras": self.placement.skin_ras.tolist(),
            "axis_ras": self.placement.axis_ras.tolist(),
            "roll_deg": self.placement.roll_deg,
        }
        return pose | {name: value for name, value in vars(self).items() if name != "placement"}


@dataclass(frozen=True, eq=False)
class SkinMap:
    """The searched positions, one for each of n evenly distributed directions from the tumor.

    Attributes
    ----------
    points_ras : (n, 3) ndarray
        On the skin, in mm; on the boundary of the CT where it ends before the skin.
    quality : (n,) ndarray
    exclusions : (n,) ndarray of Exclusion
    """

    points_ras: np.ndarray
    quality: np.ndarray
    exclusions: np.ndarray
