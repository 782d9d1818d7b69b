"""The echo pattern of the tumor."""

import numpy as np

from ..anatomy.phantom import DigitalPhantom
from ..settings import SimulationSettings
from .acoustics import compute_psf_sigma_mm, convert_db_to_power
from .field_of_view import FieldOfView
from .slab import Slab

_MIN_SPACING_MM = 0.5
_RIM_WIDTH_MM = 2.5
_CORE_CONTRAST_RATIO = 0.2
_MOTTLE_SD_DB = 5.0
_MOTTLE_SCALE_MM = 4.0
_ENHANCEMENT_DB_PER_MM = 0.25


def build_lesion_slab(phantom: DigitalPhantom, fov: FieldOfView, settings: SimulationSettings, seed: list[int]) -> Slab:
    """Return the tumor's factor on the echo power, and its term of the attenuation in dB per mm, as channels."""
    psf_sigma_mm, center_mm = compute_psf_sigma_mm(fov), fov.pose.to_local(phantom.model.centroid_ras)
    spacing_mm = max(float(phantom.tumor_distance.spacing_mm[0]), _MIN_SPACING_MM)
    half_width_mm = phantom.radius_mm + 4 * psf_sigma_mm + 2 * spacing_mm
    slab = Slab(fov.pose, center_mm - half_width_mm, center_mm + half_width_mm, [spacing_mm] * 3)
    distance_mm = slab.resample(phantom.tumor_distance)
    tumor_fraction = np.clip(0.5 - distance_mm / spacing_mm, 0, 1)
    contrast_db: np.ndarray | float = settings.echo_db
    if settings.lesion == "rimmed":
        core_fraction = np.clip(0.5 - distance_mm - _RIM_WIDTH_MM, 0, 1)
        contrast_db = settings.echo_db * (1 - core_fraction * (1 - _CORE_CONTRAST_RATIO))
    elif settings.lesion == "mottled":
        contrast_db += _MOTTLE_SD_DB * slab.generate_noise(np.random.default_rng(seed), _MOTTLE_SCALE_MM)
    slab.set_channels(
        slab.smooth(1 + tumor_fraction * (convert_db_to_power(contrast_db) - 1), psf_sigma_mm),
        tumor_fraction * (-_ENHANCEMENT_DB_PER_MM if settings.lesion == "enhancing" else 0),
    )
    return slab
