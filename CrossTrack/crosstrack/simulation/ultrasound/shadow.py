"""How much of the tumor lies behind bone, lung or gas in one plane."""

import numpy as np

from ..anatomy.body_model import find_opaque_points
from ..anatomy.phantom import DigitalPhantom
from ..motion.analytic import DeformationModel
from .probe_pose import ProbePose

MAX_SHADOWED_FRACTION = 0.25
"""An acoustic window is acceptable if less than this fraction of the tumor's width is shadowed."""

_RAY_OFFSETS = np.array([-0.8, -0.4, 0, 0.4, 0.8])  # lateral, in tumor radii
_RAY_SPACING_MM = 1.0
_MIN_OPAQUE_SAMPLE_COUNT = 2


def compute_shadowed_fraction(
    phantom: DigitalPhantom,
    motion: DeformationModel,
    pose: ProbePose,
    apex_mm: float,
    times_s: np.ndarray,
    margin_mm: float = 0.0,
) -> float:
    """Return the shadowed fraction of the tumor's width plus `margin_mm` on each side, averaged over `times_s`.

    The scan lines meet `apex_mm` behind the transducer face, or are parallel if that is infinite.
    """
    is_shadowed, half_width_mm = [], phantom.radius_mm + margin_mm
    for time_s in times_s:
        _, depth_mm, lateral_mm = pose.to_local(motion.compute_position(time_s))
        length_mm = max(depth_mm, 0)
        end_points = np.array([(0, depth_mm, lateral_mm + half_width_mm * offset) for offset in _RAY_OFFSETS])
        start_points = end_points * (0, 0, 1 / (1 + length_mm / apex_mm))
        rays_ras = pose.to_ras(np.linspace(start_points, end_points, int(length_mm / _RAY_SPACING_MM) + 1))
        points_ras = motion.to_reference(rays_ras, time_s)
        hu = phantom.replace_tumor(points_ras, phantom.ct.sample(points_ras))
        is_opaque = find_opaque_points(phantom.ct, points_ras, hu)
        is_opaque &= ~phantom.find_gel(hu, phantom.body.depth.sample(points_ras))
        is_shadowed.append(is_opaque.sum(axis=0) >= _MIN_OPAQUE_SAMPLE_COUNT)
    return float(np.mean(is_shadowed))
