"""The biplane transducer presets. Their values are typical of each type, and describe no particular product.

This module imports no numerical library, because the option declarations import it.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Transducer:
    """A probe that images two planes through one footprint. Both planes have the same field of view.

    Attributes
    ----------
    footprint_mm : float
        Width of the face in each plane.
    half_angle_deg : float
        Angle between the probe axis and the outermost scan line; 0 for parallel scan lines.
    is_convex : bool
        Whether the face is an arc around the apex of the scan lines, or else flat.
    max_depth_mm : float
        Greatest depth at which the probe is used.
    frequency_mhz : float
        Center frequency, which scales the attenuation and the resolution.
    housing_diameter_mm, housing_length_mm : float
        The cylinder that encloses the probe, from the face backward along the axis.
    """

    footprint_mm: float
    half_angle_deg: float
    is_convex: bool
    max_depth_mm: float
    frequency_mhz: float
    housing_diameter_mm: float
    housing_length_mm: float

    @property
    def apex_mm(self) -> float:
        """Distance behind the center of the face at which the scan lines meet; infinite if they are parallel."""
        if self.half_angle_deg == 0:
            return math.inf
        half_angle_rad = math.radians(self.half_angle_deg)
        return self.footprint_mm / 2 / (math.sin(half_angle_rad) if self.is_convex else math.tan(half_angle_rad))


TRANSDUCERS = {
    "matrix": Transducer(30.0, 33.0, False, 180.0, 3.5, 45.0, 110.0),
    "curved": Transducer(50.0, 30.0, True, 180.0, 3.5, 70.0, 120.0),
    "linear": Transducer(50.0, 0.0, False, 90.0, 7.0, 60.0, 110.0),
}
DEFAULT_TRANSDUCER = "matrix"
