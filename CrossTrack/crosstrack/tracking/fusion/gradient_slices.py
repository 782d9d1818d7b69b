"""Normalized image gradients of single frames, in tissue coordinates."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import ndimage

from ...imaging.statistics import compute_quantile
from .parameters import GradientParameters
from .preprocessing import RegionOfInterest

_RAY_SLOPES = np.linspace(-0.24, 0.24, 7)


@dataclass(frozen=True, eq=False)
class GradientSlice:
    """One frame's pixels as scattered samples.

    Parameters
    ----------
    normal : (3,) ndarray
        Unit normal of the image plane.
    points : (3, n) ndarray
        Pixel centers in tissue coordinates, in mm.
    intensities : (n,) ndarray
        The smoothed image.
    weights : (n,) ndarray
        Usable area of each pixel, in mm².
    gradients, divergences : (3, n) and (n,) ndarray
        The normalized gradient and its divergence, multiplied by `weights`.
    heterogeneity : float
        Median axial gradient at a coarse scale over that at the fine scale: about 0.15 in pure speckle, and 0.3 or
        more among vessels and walls.
    """

    normal: np.ndarray
    points: np.ndarray
    intensities: np.ndarray
    weights: np.ndarray
    gradients: np.ndarray
    divergences: np.ndarray
    heterogeneity: float

    def transform(self, matrix: np.ndarray, pivot: np.ndarray) -> "GradientSlice":
        """Return the slice mapped by `matrix` (3, 3) about `pivot`. The map must preserve lengths within the plane."""
        normal = np.linalg.solve(matrix.T, self.normal).astype(np.float32)
        matrix = matrix.astype(np.float32)
        points = matrix @ self.points + (pivot - matrix @ pivot).astype(np.float32)[:, None]
        return replace(self, normal=normal / np.linalg.norm(normal), points=points, gradients=matrix @ self.gradients)


def compute_gradient_slice(
    region: RegionOfInterest, origin_ras: np.ndarray, model_radius_mm: float, parameters: GradientParameters
) -> GradientSlice | None:
    """Return the gradients of `region`, with points relative to `origin_ras`; None if it is uniform.

    Magnitudes saturate at 1, so that a boundary counts by its length and not by its strongest part.
    """
    sigma_mm = max(parameters.sigma_mm, 0.7 * max(region.spacing_mm))
    coverage = region.smooth(region.valid_mask, sigma_mm)
    image = region.smooth(region.pixels, sigma_mm) / (coverage + 1e-6)
    weights = region.valid_mask * (coverage > parameters.min_coverage)
    weights[[0, -1]] = weights[:, [0, -1]] = 0
    gradients = _differentiate(image, image, region.spacing_mm)
    squared_magnitudes = gradients[0] ** 2 + gradients[1] ** 2
    valid_magnitudes = squared_magnitudes[weights > 0]
    is_sampled = weights[1:-1, ::2] > 0
    if not (valid_magnitudes.any() and is_sampled.any()):
        return None
    # The floor keeps images without noise, such as simulated CT slices, from saturating everywhere.
    typical_magnitude = max(compute_quantile(valid_magnitudes), 0.003 * float(valid_magnitudes.mean()))
    coarse = region.compute_coarse_mean(region.pixels, parameters.anatomy_sigma_mm)
    coarse_step, fine_step = (
        compute_quantile(np.abs(layer[2:, ::2] - layer[:-2, ::2])[is_sampled]) for layer in (coarse, image)
    )
    spacing_mm = max(region.spacing_mm)
    weights *= ~_find_specular_lines(
        image, spacing_mm, parameters.specular_ratio * math.sqrt(typical_magnitude), 2 * model_radius_mm, parameters
    )
    gradients *= weights / np.sqrt(squared_magnitudes + parameters.saturation**2 * typical_magnitude)

    area_weights = _suppress_shadow_edges(gradients[0], weights, parameters.shadow_coherence) * math.prod(
        region.spacing_mm
    )
    gradients *= area_weights
    directions = (region.pixel_axes_ras.T / region.spacing_mm).astype(np.float32)
    return GradientSlice(
        region.normal.astype(np.float32),
        region.compute_points(origin_ras),
        image.ravel(),
        (weights * area_weights).ravel(),
        directions @ gradients.reshape(2, -1),
        _differentiate(gradients[0], gradients[1], region.spacing_mm).sum(axis=0).ravel(),
        coarse_step / fine_step if fine_step else 1.0,
    )


def _differentiate(first: np.ndarray, second: np.ndarray, spacing_mm: list[float]) -> np.ndarray:
    """Return the central differences per mm of `first` from column to column, and of `second` from row to row."""
    derivatives = np.zeros((2, *first.shape), np.float32)
    derivatives[0, :, 1:-1] = (first[:, 2:] - first[:, :-2]) * (0.5 / spacing_mm[0])
    derivatives[1, 1:-1] = (second[2:] - second[:-2]) * (0.5 / spacing_mm[1])
    return derivatives


def _find_specular_lines(
    image: np.ndarray, spacing_mm: float, min_height: float, model_diameter_mm: float, parameters: GradientParameters
) -> np.ndarray:
    """Return the mask of bright lines that are longer than the model, with their flanks.

    The flank of the diaphragm or of a capsule would otherwise attract the boundary of an adjacent dark lesion.
    """
    width_px = 2 * round(parameters.specular_width_mm / spacing_mm / 2) + 1
    is_line = ndimage.white_tophat(image, width_px) > min_height
    if not is_line.any():
        return is_line
    labels, _ = ndimage.label(is_line, np.ones((3, 3)))
    lengths_px = [max(axis.stop - axis.start for axis in box) for box in ndimage.find_objects(labels)]
    is_long = np.array([0, *lengths_px]) * spacing_mm > model_diameter_mm + parameters.specular_width_mm / 2
    return ndimage.maximum_filter(is_long[labels], 2 * round(parameters.specular_flank_mm / spacing_mm) + 1)


def _suppress_shadow_edges(lateral_gradients: np.ndarray, weights: np.ndarray, coherence: float) -> np.ndarray:
    """Return weights that are near 0 on the edges of acoustic shadows, and near 1 elsewhere.

    A shadow's edge keeps its lateral gradient along a straight ray from top to bottom, which anatomy seldom does.
    The fan's geometry is not known, so several slopes are tried.
    """
    ray_pixels, pixel_rays = _get_rays(*weights.shape)
    row_weights = weights.max(axis=1)
    depths = np.cumsum(row_weights) / row_weights.sum()
    halves = np.array([depths < 0.45, depths > 0.55]) * row_weights
    upper, lower = np.moveaxis(
        halves / (halves.sum(axis=1, keepdims=True) + 1) @ lateral_gradients.take(ray_pixels), 1, 0
    )
    # Posterior enhancement has such edges only below the lesion, whose sides they continue.
    coherences = np.minimum(np.abs(upper), np.abs(lower)) * (upper * lower > 0)
    return (1 / (1 + (coherences / coherence + 1e-3) ** 6)).take(pixel_rays).min(axis=0)


@lru_cache(maxsize=8)
def _get_rays(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the pixels along each ray, and of the rays through each pixel."""
    rows, columns = np.indices((row_count, column_count))
    shifts = np.rint(_RAY_SLOPES[:, None, None] * (rows - (row_count - 1) / 2)).astype(np.intp)
    ray_pixels = rows * column_count + np.clip(columns + shifts, 0, column_count - 1)
    first_rays = np.arange(len(_RAY_SLOPES))[:, None, None] * column_count
    return ray_pixels, first_rays + np.clip(columns - shifts, 0, column_count - 1)
