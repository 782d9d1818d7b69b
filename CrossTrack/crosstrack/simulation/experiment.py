"""The six sequences of section 6 of the CrossTrack paper.

The paper specifies their timing and purpose, but no sizes, amplitudes or contrast. The values here follow from geometry
alone: the sphere radii and the cos^4 curve determine the gaps of 8 and 19 frames.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from ..data import Trace, Volume
from ..errors import InputError
from .anatomy.body_model import get_body_model
from .anatomy.body_surface import SPACING_MM
from .case import Case, simulate_case
from .grids import build_rotation_matrix
from .motion.analytic import compute_breathing_displacement
from .settings import SimulationSettings
from .ultrasound.field_of_view import FieldOfView
from .ultrasound.probe_pose import position_on_skin
from .ultrasound.shadow import compute_shadowed_fraction

PAPER_SETTINGS = SimulationSettings(
    seconds=7,
    fps=30,
    period_s=2,
    transducer="curved",
    attenuation=0.15,
    noise_db=1.6,  # at this attenuation, 18 dB below the tissue at 80 mm
    clutter_db=-20,
    fluctuation_db=-100,
    speckle_mm=(0.8, 1.45),  # displayed as 0.9 by 1.8 mm at the tumors' depth of about 85 mm
    beam_thickness_mm=1.65,  # 2 mm at that depth
    texture_db=0,
    dynamic_range_db=60,
    gray_map="linear",
    speckle_filter=0,
    persistence_s=0,
)
"""The paper's timing, and unprocessed images of homogeneous organs with little loss of signal at depth."""

# For each sequence, the tumor's offset from the liver center in mm, and the settings.
SEQUENCES: dict[str, tuple[tuple[int, int, int], dict[str, Any]]] = {
    "always visible": ((0, 0, 0), {"shape": "pear", "diameter_mm": 32, "amplitude_mm": (2, 3, -8)}),
    "out of one plane for 8 frames": ((8, 0, 0), {"diameter_mm": 22, "amplitude_mm": (2, 4, -12)}),
    "out of one plane for 19 frames": ((0, 8, 0), {"diameter_mm": 16, "amplitude_mm": (2, 4, -13.4)}),
    "out of both planes": ((-8, 0, 0), {"diameter_mm": 14, "amplitude_mm": (10, 3, -14)}),
    "V under a shadow": (
        (0, -8, 0),
        {"shape": "v", "diameter_mm": 32, "amplitude_mm": (2, 3, -10), "rib_shadow": [(2, 14, 10)]},
    ),
    "two bodies": ((0, 0, -5), {"shape": "two-bodies", "diameter_mm": 34, "amplitude_mm": (2, 4, -7)}),
}
_EVEN_GAP_SEQUENCE = "out of one plane for 8 frames"
_MIN_ORGAN_RADIUS_MM = 16
_ANTERIOR_AXIS = (0, -1, 0)
_SHADOW_MARGINS_MM = (0, 10)
_IN_PLANE_ANGLES_DEG = range(-90, 91, 6)


def simulate_paper_cases(
    ct: Volume, center_ras: np.ndarray, settings: SimulationSettings = PAPER_SETTINGS
) -> Iterator[tuple[str, Case]]:
    """Yield the name and the case of each sequence, with the tumors embedded around `center_ras` (mm)."""
    for index, (name, (offset_mm, overrides)) in enumerate(SEQUENCES.items()):
        sequence_settings = replace(settings, seed=settings.seed + index, **overrides)
        trace = _build_half_frame_shifted_trace(sequence_settings) if name == _EVEN_GAP_SEQUENCE else None
        anterior_settings = replace(sequence_settings, beam=settings.beam or _ANTERIOR_AXIS)
        case = simulate_case(ct, center_ras + offset_mm, anterior_settings, trace=trace)
        if settings.beam is None:
            views = tuple(_find_least_shadowed_view(case, fov) for fov in case.fields_of_view)
            case = simulate_case(ct, center_ras + offset_mm, replace(sequence_settings, view=views), trace=trace)
        yield name, case


def find_liver_center(ct: Volume) -> np.ndarray:
    """Return the (3,) RAS point deepest within soft tissue: in an abdomen, the center of the right liver lobe."""
    points_ras = get_body_model(ct).points_ras
    hu = ndimage.median_filter(ct.sample(points_ras), 3)
    soft_tissue_mask = (hu > 30) & (hu < 220) & ct.contains(points_ras)
    depths_mm = SPACING_MM * ndimage.distance_transform_edt(np.pad(soft_tissue_mask, 1))
    if depths_mm.max() < _MIN_ORGAN_RADIUS_MM:
        raise InputError(
            f"The largest soft-tissue region has a radius of {depths_mm.max():.0f} mm; expected a liver of "
            f"{_MIN_ORGAN_RADIUS_MM} mm or more. Specify the tumor position.",
            option="at",
        )
    return points_ras.reshape(-1, 3)[depths_mm[1:-1, 1:-1, 1:-1].argmax()]


def _find_least_shadowed_view(case: Case, fov: FieldOfView) -> tuple[float, ...]:
    """Rotate the probe axis within its plane to the least shadowed and shortest path; return the setting `view`.

    The gaps of the sequences require a transverse and a sagittal plane, so each plane has its own acoustic window.
    """
    times_s = np.array([0, case.settings.period_s / 2])
    views_by_cost = {}
    for angle_deg in _IN_PLANE_ANGLES_DEG:
        normal, axial, lateral = fov.pose.axes
        rotation = build_rotation_matrix(angle_deg * normal)
        pose = position_on_skin(case.phantom, fov.pose.aim_ras, rotation @ axial, rotation @ lateral)
        cost = sum(
            compute_shadowed_fraction(case.phantom, case.motion, pose, fov.apex_mm, times_s, margin_mm)
            for margin_mm in _SHADOW_MARGINS_MM
        )
        cost += pose.depth_mm / 600 + abs(angle_deg) / 1500 + (0 if pose.is_on_skin(case.phantom) else 0.2)
        views_by_cost[cost] = (*pose.aim_ras, *pose.axial, *pose.lateral)
    return views_by_cost[min(views_by_cost)]


def _build_half_frame_shifted_trace(settings: SimulationSettings) -> Trace:
    """Shift end-inhale between two frames; end-inhale on a frame gives an odd number of out-of-plane frames."""
    times_s = np.arange(0, (settings.seconds or 0) + 1, 1 / settings.fps)
    return Trace(times_s, compute_breathing_displacement(times_s + 0.5 / settings.fps, settings))
