"""Validate the CT and the tumor position before a simulation or a motion analysis."""

import numpy as np

from ..data import Volume
from ..errors import InputError
from .anatomy.body_surface import MAX_AIR_HU, MIN_TISSUE_HU, get_body_surface

_UNSCALED_WATER_VALUE = 1024  # the stored value of water before the rescale intercept is applied
_MAX_CORTICAL_BONE_FRACTION = 0.12  # of the tissue; cortical bone has about that value in HU
_LPS_HINT = " The coordinates would be valid if given in LPS: check the signs of R and A."


def validate_ct(ct: Volume, description: str = "the CT") -> None:
    """Raise `InputError` unless `ct` has several slices of finite Hounsfield units. Messages call it `description`."""
    subject = description[0].upper() + description[1:]
    if min(ct.voxels.shape) < 2:
        raise InputError(f"{subject} is a single slice of shape {ct.voxels.shape}; expected 2 or more voxels per axis.")
    if ct.voxels.dtype.kind == "f" and not np.isfinite(ct.voxels).all():
        raise InputError(f"{subject} contains NaN or infinite values; expected finite HU. Set them to -1000 (air).")
    sample = ct.voxels[::2, ::4, ::4]
    tissue = sample[sample > MIN_TISSUE_HU]
    if tissue.size == 0 or np.mean(np.abs(tissue - _UNSCALED_WATER_VALUE) < 150) > _MAX_CORTICAL_BONE_FRACTION:
        raise InputError(
            f"{subject} is not in Hounsfield units: its values range from {ct.voxels.min():g} to "
            f"{ct.voxels.max():g}; expected air at -1000 and water at 0. Apply its rescale slope and intercept."
        )


def validate_inside_ct(ct: Volume, point_ras: np.ndarray, name: str = "The tumor", description: str = "the CT") -> None:
    """Raise `InputError` if `point_ras` (3,) is outside `ct`. Messages call them `name` and `description`."""
    if ct.contains(point_ras):
        return
    bounds = zip("RAS", ct.corners_ras.min(axis=0), ct.corners_ras.max(axis=0), strict=True)
    extent = ", ".join(f"{axis} {minimum:.0f} to {maximum:.0f}" for axis, minimum, maximum in bounds)
    hint = _LPS_HINT if ct.contains(_convert_lps_to_ras(point_ras)) else ""
    raise InputError(f"{name}, at {format_point(point_ras)}, lies outside {description} ({extent}).{hint}")


def validate_inside_body(ct: Volume, center_ras: np.ndarray) -> None:
    """Raise `InputError` if the tumor centroid `center_ras` (3,) is in the air around the patient."""
    depth = get_body_surface(ct).depth
    if depth.sample(center_ras) < 0 and ct.sample(center_ras) < MAX_AIR_HU:
        converted_ras = _convert_lps_to_ras(center_ras)
        hint = _LPS_HINT if ct.contains(converted_ras) and depth.sample(converted_ras) > 0 else ""
        raise InputError(f"The tumor, at {format_point(center_ras)}, lies in the air outside the patient.{hint}")


def format_point(point_ras: np.ndarray) -> str:
    """Return a (3,) point as "RAS (r, a, s)"."""
    return f"RAS ({', '.join(f'{coordinate:.1f}' for coordinate in point_ras)})"


def _convert_lps_to_ras(point: np.ndarray) -> np.ndarray:
    return point * (-1, -1, 1)
