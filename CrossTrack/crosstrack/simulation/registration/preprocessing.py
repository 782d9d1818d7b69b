"""Prepare a CT for registration: detect padding, attenuate the pleural edge, and smooth to several resolutions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...data import Volume
from ...data.affine import translation
from ..grids import interpolate_channels
from .filters import apply_separable, build_gaussian_matrix

_MAX_PADDING_HU = -1024
_PADDING_WIDTH_MM = 9.0
_WINDOW_HU = (-1000, 1500)
_MAX_ATTENUATED_HU = 200
_MAX_VESSEL_WIDTH_MM = 9.0
_MAX_LUNG_EDGE_HU = -50
_LUNG_EDGE_ATTENUATION = 0.95
_SIGMA_PER_SPACING = 0.5


class ImageLevel(NamedTuple):
    """The grid spacing for which an image is smoothed, and whether its lung edges are attenuated."""

    spacing_mm: float
    attenuates_lung_edges: bool = True


class ImagePyramid:
    """A CT preprocessed for each of `levels`, with the weight of its valid voxels."""

    def __init__(self, ct: Volume, levels: Iterable[ImageLevel]) -> None:
        valid_mask = ~_detect_padding(ct)
        (window,) = ndimage.find_objects(valid_mask.view(np.uint8)) or [(slice(0, None),) * 3]
        self.ct = Volume(ct.voxels[window], ct.ijk_to_ras @ translation([axis.start for axis in window[::-1]]))
        weights = valid_mask[window].astype(np.float32)
        hu = np.clip(self.ct.voxels.astype(np.float32), *_WINDOW_HU) * weights
        attenuated_hu = _attenuate_lung_edges(self.ct) * weights
        self._levels = {
            level: self._smooth_volume(attenuated_hu if level.attenuates_lung_edges else hu, weights, level.spacing_mm)
            for level in levels
        }

    def sample(self, level: ImageLevel, points_ras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return one level's intensities and weights at (3, ...) points. The weight is 0 where the CT has no data."""
        channels, ras_to_kji = self._levels[level]
        column_shape = (3, *[1] * (points_ras.ndim - 1))
        kji = np.tensordot(ras_to_kji[:, :3], points_ras, 1) + ras_to_kji[:, 3].reshape(column_shape)
        intensities, weights = interpolate_channels(channels, kji)
        is_inside = ((kji >= 0) & (kji <= np.reshape(channels.shape[1:], column_shape) - 1)).all(axis=0)
        return intensities, weights * is_inside

    def _smooth_volume(
        self, weighted_hu: np.ndarray, weights: np.ndarray, spacing_mm: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Apply normalized convolution. Keep about two samples per `spacing_mm`, so that warping adds little blur."""
        spacing_voxels = spacing_mm / self.ct.spacing_mm[::-1]
        strides = np.minimum(spacing_voxels / 2 + 0.2, np.subtract(weights.shape, 1)).clip(1).astype(int)
        matrices = list(map(build_gaussian_matrix, weights.shape, _SIGMA_PER_SPACING * spacing_voxels, strides))
        valid_fractions = np.float32(1) if weights.all() else apply_separable(matrices, weights)
        intensities = apply_separable(matrices, weighted_hu) / (valid_fractions + 1e-6)
        ras_to_kji = self.ct.ras_to_ijk[2::-1] / strides[:, None]
        channels = np.array(np.broadcast_arrays(intensities, np.clip(4 * valid_fractions - 3, 0, 1)))
        return channels, ras_to_kji.astype(np.float32)


def _detect_padding(ct: Volume) -> np.ndarray:
    """Mark regions at or below the lowest scanner value, and slices of constant air, as having no data."""
    padding_mask = ct.voxels <= _MAX_PADDING_HU
    if padding_mask.any():
        padding_mask = ndimage.grey_opening(padding_mask, _compute_kernel_size(ct, _PADDING_WIDTH_MM))
    for axes in ((1, 2), (0, 2), (0, 1)):
        padding_mask |= ct.voxels.max(axis=axes, keepdims=True) <= _WINDOW_HU[0]
    return padding_mask


def _attenuate_lung_edges(ct: Volume) -> np.ndarray:
    """Apply a partial white top-hat transform below soft-tissue density.

    The pleural edge is far stronger than the vessels beside it, and would tie them to the chest wall or the heart,
    along which they slide. Vessels and soft tissue keep their contrast. The transform also removes most of the change
    in parenchymal density.
    """
    hu = np.clip(ct.voxels.astype(np.float32), _WINDOW_HU[0], _MAX_ATTENUATED_HU)
    background_hu = ndimage.grey_opening(hu, _compute_kernel_size(ct, _MAX_VESSEL_WIDTH_MM))
    return hu - _LUNG_EDGE_ATTENUATION * np.minimum(background_hu, _MAX_LUNG_EDGE_HU)


def _compute_kernel_size(ct: Volume, width_mm: float) -> tuple[int, ...]:
    """Return the nearest odd voxel count along k, j and i."""
    return tuple(2 * (width_mm / ct.spacing_mm[::-1] / 2).astype(int) + 1)
