"""Acoustic properties of the tissue around a plane. CT does not measure them, so each tissue class has typical values.

References
----------
W. Wein, S. Brunke, A. Khamene, M. R. Callstrom and N. Navab, "Automatic CT-ultrasound registration for diagnostic
imaging and image-guided intervention", Medical Image Analysis 12(5), 2008.
"""

import numpy as np

from ..anatomy.phantom import DigitalPhantom
from ..grids import FWHM_PER_SIGMA, smoothstep
from ..settings import SimulationSettings
from .field_of_view import FieldOfView
from .slab import Slab
from .speckle import PSF_SIGMA_PER_SIZE
from .tissue_classes import TissueClasses, classify_tissue

_SPACING_MM = (1.6, 0.6, 1.5)

# Backscatter in dB relative to parenchyma.
_VISCERAL_FAT_DB = 6.5
_BODY_WALL_DB = -6.0
_ANECHOIC_DB = -30.0
_GEL_DB = -40.0

# Specular reflection at normal incidence, in dB relative to the backscatter of parenchyma.
_OPAQUE_INTERFACE_DB = 34.0
_FAT_INTERFACE_DB = 22.0
_VESSEL_WALL_DB = 13.0
_FASCIA_DB = 18.0
_OBLIQUE_REFLECTION = 0.01  # fraction that a rough interface returns at any incidence
_COHERENT_FRACTION = 0.8

_OPAQUE_DB_PER_MM = 14.0
_FLUID_ATTENUATION_RATIO = 0.45
_FASCIA_DEPTHS_MM = (1.5, 6.0, 8.5, 14.0, 20.0, 23.0, 29.0)
_PROBE_PRESSURE_DEPTH_MM = 25.0


def convert_db_to_power(decibels: np.ndarray | float) -> np.ndarray:
    """Return the float32 power ratio."""
    return np.exp(np.asarray(decibels, np.float32) * np.float32(np.log(10) / 10))


def compute_soft_tissue_attenuation(fov: FieldOfView, settings: SimulationSettings) -> float:
    """Return the round-trip attenuation in dB per mm of depth."""
    return 2 * settings.attenuation * fov.transducer.frequency_mhz / 10


def compute_psf_sigma_mm(fov: FieldOfView) -> np.ndarray:
    """Return the (3,) SDs in power of the point spread function at the aim point."""
    return fov.resolution_mm * (1 / FWHM_PER_SIGMA, PSF_SIGMA_PER_SIZE, PSF_SIGMA_PER_SIZE)


def build_tissue_slab(
    phantom: DigitalPhantom, fov: FieldOfView, settings: SimulationSettings, bounds_mm: np.ndarray, seed: list[int]
) -> Slab:
    """Return the acoustic properties within the (2, 3) local `bounds_mm`, without the lesion.

    The channels are the diffuse and the coherent echo amplitude relative to parenchyma, and the round-trip attenuation
    in dB per mm in excess of soft tissue.
    """
    psf_sigma_mm, rng = compute_psf_sigma_mm(fov), np.random.default_rng(seed)
    slab = Slab(fov.pose, bounds_mm[0] - 2 * psf_sigma_mm - 1, bounds_mm[1] + 2 * psf_sigma_mm + 1, _SPACING_MM)
    tissue = classify_tissue(phantom, slab)
    _, axial_mm, lateral_mm = slab.coordinates_mm
    _, axial_offset_mm, lateral_offset_mm = (fov.pose.axes @ settings.setup_error_mm).tolist()
    axial_mm, lateral_mm = axial_mm + axial_offset_mm, lateral_mm + lateral_offset_mm
    beam_angles = np.arctan2(lateral_mm, axial_mm + fov.apex_mm)

    reflection = sum(
        _compute_reflection(fraction, slab, beam_angles) * convert_db_to_power(level_db)
        for fraction, level_db in (
            (tissue.opaque, _OPAQUE_INTERFACE_DB),
            (tissue.fat, _FAT_INTERFACE_DB),
            (tissue.fluid, _VESSEL_WALL_DB),
        )
    )
    undulation = slab.generate_noise(rng, (12, 3.6, 12))
    reflection += _compute_fascia_reflection(tissue, fov.compute_face_distance_mm(axial_mm, lateral_mm), undulation)
    reflection *= convert_db_to_power(2.5 * undulation[:, :, ::-1])

    texture = slab.generate_noise(rng, (2.5, 1.2, 3.0))
    backscatter_db = tissue.fat * (1 - tissue.wall) * (_VISCERAL_FAT_DB + 2.5 * texture)
    backscatter_db += tissue.wall * (_BODY_WALL_DB + 1.5 * undulation)
    # The rare peaks stand for portal tracts that CT does not resolve.
    backscatter_db += settings.texture_db * (texture + 9 * np.clip(texture - 2.5, 0, 1))
    backscatter_db += tissue.fluid * _ANECHOIC_DB + tissue.gel * _GEL_DB
    backscatter_db += tissue.added_vessel * (settings.echo_db or -10)
    reflection *= 1 - tissue.gel
    diffuse = convert_db_to_power(backscatter_db) + (1 - _COHERENT_FRACTION) * reflection

    fluid_db_per_mm = (_FLUID_ATTENUATION_RATIO - 1) * compute_soft_tissue_attenuation(fov, settings)
    slab.set_channels(
        slab.smooth(np.sqrt(diffuse), psf_sigma_mm * (1, 0, 1)),
        slab.smooth(np.sqrt(_COHERENT_FRACTION * reflection), psf_sigma_mm * (1, 0, 1)),
        _OPAQUE_DB_PER_MM * tissue.opaque**2 + fluid_db_per_mm * tissue.fluid,
    )
    return slab


def _compute_reflection(fraction: np.ndarray, slab: Slab, beam_angles: np.ndarray) -> np.ndarray:
    """Return the reflection at the boundary of a tissue class: about 1 at normal incidence, and cos^6 of it beside."""
    elevational, axial, lateral = np.gradient(fraction, *slab.spacing_mm.tolist())
    squared_magnitude = elevational * elevational + axial * axial + lateral * lateral
    along_beam = axial * np.cos(beam_angles) + lateral * np.sin(beam_angles)
    squared_cosine = along_beam * along_beam / (squared_magnitude + 1e-9)
    strength = np.minimum(5 * squared_magnitude, 1)  # its square confines the echo to the steepest part of a full step
    return strength * strength * (squared_cosine * squared_cosine * squared_cosine + _OBLIQUE_REFLECTION)


def _compute_fascia_reflection(
    tissue: TissueClasses, face_distance_mm: np.ndarray, undulation: np.ndarray
) -> np.ndarray:
    """Return the reflection of the skin and of thin layers parallel to it, which conform to the probe near its face."""
    conformity = smoothstep(1 - np.maximum(tissue.depth_mm, face_distance_mm) / _PROBE_PRESSURE_DEPTH_MM)
    depth_mm = tissue.depth_mm + conformity * (face_distance_mm - tissue.depth_mm)
    squared_cosine = np.minimum(np.gradient(depth_mm, _SPACING_MM[1], axis=1) ** 2, 1)  # of the incidence
    depth_mm += 0.09 * np.minimum(depth_mm, 9) * undulation
    table_depths_mm = np.arange(0, 40, 0.1)
    table = np.exp(-0.5 * ((table_depths_mm[:, None] - _FASCIA_DEPTHS_MM) / 0.3) ** 2).sum(axis=1, dtype=np.float32)
    profile = table.take((10 * depth_mm).astype(np.intp), mode="clip")
    power = convert_db_to_power(_FASCIA_DB - 4 + 5 * undulation[::-1])
    return profile * squared_cosine * squared_cosine * tissue.wall * power
