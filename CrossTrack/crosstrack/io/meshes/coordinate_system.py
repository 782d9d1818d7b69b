"""Check the assumed coordinate system of a surface against the images on which it was drawn."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ...data import Volume
from ...data.affine import LPS_TO_RAS, transform_points
from ...errors import InputError

_SHELL_MM = 3.0
_MAX_POINT_COUNT = 100_000
_MIN_POINT_COUNT = 20
_MIN_CONTRAST_TO_NOISE = 1.0


def validate_assumed_lps(mask: Volume, images: Sequence[Volume]) -> None:
    """Raise `InputError` if a surface that was read as LPS by default follows the images' edges only as RAS.

    Parameters
    ----------
    mask : Volume
        The surface, voxelized isotropically.
    images : sequence of Volume
        A CT, the phases of a 4DCT, or one frame.
    """
    inner_ras, outer_ras = _compute_shell_points(mask)
    lps_contrast = max(_compute_contrast_to_noise(image, inner_ras, outer_ras) for image in images)
    flipped_points = [transform_points(LPS_TO_RAS, points_ras) for points_ras in (inner_ras, outer_ras)]
    ras_contrast = max(_compute_contrast_to_noise(image, *flipped_points) for image in images)
    if ras_contrast > max(_MIN_CONTRAST_TO_NOISE, 2 * lps_contrast):
        raise InputError(
            "The surface does not specify its coordinate system. The contrast-to-noise ratio across it is "
            f"{lps_contrast:.1f} as LPS but {ras_contrast:.1f} as RAS. Specify it with `surface_space`."
        )


def _compute_shell_points(mask: Volume) -> list[np.ndarray]:
    """Return (n, 3) RAS points just inside the surface, and (m, 3) points just outside it."""
    radius_px = int(np.ceil(_SHELL_MM / mask.spacing_mm[0]))
    voxels = np.pad(mask.voxels, radius_px)
    inner_shell = voxels & ~ndimage.minimum_filter(voxels, 2 * radius_px + 1)
    outer_shell = ~voxels & ndimage.maximum_filter(voxels, 2 * radius_px + 1)
    shell_indices = (np.argwhere(shell)[:, ::-1] - radius_px for shell in (inner_shell, outer_shell))
    return [transform_points(mask.ijk_to_ras, ijk[:: len(ijk) // _MAX_POINT_COUNT + 1]) for ijk in shell_indices]


def _compute_contrast_to_noise(image: Volume, inner_ras: np.ndarray, outer_ras: np.ndarray) -> float:
    """Return the difference of the two shells' means over their pooled SD; 0 if they are outside the image."""
    inner, outer = (image.sample(points_ras[image.contains(points_ras)]) for points_ras in (inner_ras, outer_ras))
    if min(len(inner), len(outer)) < _MIN_POINT_COUNT:
        return 0.0
    return float(abs(inner.mean() - outer.mean()) / (np.sqrt((inner.var() + outer.var()) / 2) + 1e-3))
