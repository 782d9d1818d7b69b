"""Free-form deformation [1]_ that registers the previous frame and the keyframe jointly to the current frame.

References
----------
.. [1] D. Rueckert et al., "Nonrigid Registration Using Free-Form Deformations: Application to Breast MR Images",
   IEEE Trans. Medical Imaging 18(8), 1999.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import cv2
import numpy as np

from ...imaging.level_sets import (
    blur_image,
    compute_band_weight,
    compute_gradient,
    compute_local_mean,
    compute_weighted_mean,
    get_pixel_grid,
    sample_image,
)
from ..patch_grid import PatchGrid
from .bspline import BSplineBasis, build_regularizer, multiply_banded, solve_banded
from .parameters import PARAMETERS
from .preprocessing import IntensityNormalizer
from .state import TargetState, compute_grid_spacing
from .template_matching import Match

_OVER_RELAXATION = 1.15


@dataclass(frozen=True, eq=False)
class Registration:
    """The current frame, and the previous frame and keyframe warped to it, as (rows, columns) arrays on `grid`.

    Attributes
    ----------
    level_set : ndarray
        The previous contour, warped.
    keyframe_points : (rows, columns, 2) ndarray
        Position of each pixel on the keyframe's grid.
    keyframe_scale : float
        Length of one pixel of `grid` on the keyframe's grid.
    ncc_weight : ndarray
        1 in the valid pixels of the target and of the rim that moves with it.
    """

    grid: PatchGrid
    image: np.ndarray
    valid_mask: np.ndarray
    previous_image: np.ndarray
    keyframe_image: np.ndarray
    level_set: np.ndarray
    keyframe_points: np.ndarray
    keyframe_scale: float
    ncc_weight: np.ndarray

    @cached_property
    def keyframe_ncc(self) -> float:
        return self._compute_ncc(*(blur_image(image, 1.3) for image in (self.image, self.keyframe_image)))

    @cached_property
    def previous_ncc(self) -> float:
        return self._compute_ncc(*(blur_image(image, 1.3) for image in (self.image, self.previous_image)))

    @cached_property
    def texture_ncc(self) -> float:
        """The NCC of the fine texture with the previous frame's, which registration of unrelated images leaves low."""
        images = self.image, self.previous_image
        return self._compute_ncc(*(blur_image(image, 0.7) - blur_image(image, 2.5) for image in images))

    def _compute_ncc(self, first: np.ndarray, second: np.ndarray) -> float:
        """Return the Pearson correlation, regularized to about 0 if either image is constant."""
        first, second = (image - compute_weighted_mean(image, self.ncc_weight) for image in (first, second))
        covariance, first_variance, second_variance = (
            compute_weighted_mean(product, self.ncc_weight) for product in (first * second, first**2, second**2)
        )
        return covariance / ((first_variance + 1e-5) * (second_variance + 1e-5)) ** 0.5


def register_frame(
    pixels: np.ndarray,
    previous: TargetState,
    match: Match,
    keyframe_image: np.ndarray,
    normalizer: IntensityNormalizer,
    occlusion_weight: float,
) -> Registration:
    """Register the state `previous` and the keyframe to the whole frame `pixels`, starting at `match`.

    Parameters
    ----------
    keyframe_image : ndarray
        The normalized keyframe, on its grid.
    occlusion_weight : float
        From 0 for a target that moves with its surroundings, to 1 for one that occludes them. The latter may rotate
        in depth or articulate, so neither its surroundings nor the keyframe's shape constrain its motion.
    """
    corners = previous.grid.compute_mask_corners(previous.inside) - match.source_center
    spacing = compute_grid_spacing(previous.inside, match.scale * previous.grid.spacing, previous.grid.spacing)
    grid = PatchGrid.from_points(match.target_center + match.scale * corners, spacing, PARAMETERS.grid_margin)
    # On this grid, the previous frame is aligned with the current one by `match`.
    source_origin = match.source_center + (grid.origin - match.target_center) / match.scale
    source_grid = PatchGrid(source_origin, spacing / match.scale, grid.shape)

    image, valid_mask = normalizer.extract_masked_image(grid, pixels, previous.pixels)
    previous_image, previous_valid_mask = normalizer.extract_masked_image(source_grid, previous.pixels, pixels)
    distance_scale = float(previous.grid.spacing[0] / source_grid.spacing[0])
    level_set = distance_scale * source_grid.resample_from(previous.level_set, previous.grid)
    keyframe_points, jacobian = previous.resample_keyframe_points(source_grid)
    # The similarity transform nearest to the Jacobian, as a complex factor.
    similarity = complex(jacobian[0, 0] + jacobian[1, 1], jacobian[1, 0] - jacobian[0, 1]) / 2 or 1

    coupling = 1 - occlusion_weight
    keyframe_weight = (1 - occlusion_weight / 2) * PARAMETERS.keyframe_weight
    sigmas = PARAMETERS.iteration_sigmas
    displacement = _estimate_displacement(
        image,
        [(sample_image(keyframe_image, keyframe_points), keyframe_weight), (previous_image, 1.0)],
        _compute_validity_weight(valid_mask),
        _compute_spatial_weight(level_set, coupling) * _compute_validity_weight(previous_valid_mask),
        _remove_similarity(keyframe_points, similarity),
        occlusion_weight,
        sigmas if match.ncc >= PARAMETERS.sufficient_ncc else (sigmas[0], *sigmas),
    )

    points = get_pixel_grid(grid.shape) + displacement
    level_set = sample_image(level_set, points)
    # Sampling the difference extrapolates linearly beyond the grid.
    keyframe_points = points + sample_image(keyframe_points - get_pixel_grid(grid.shape), points)
    return Registration(
        grid,
        image,
        valid_mask,
        sample_image(previous_image, points),
        sample_image(keyframe_image, keyframe_points),
        level_set,
        keyframe_points,
        abs(similarity),
        ((level_set < 5 * coupling) & valid_mask).astype(np.float32),
    )


def _estimate_displacement(
    image: np.ndarray,
    references: list[tuple[np.ndarray, float]],
    image_weight: np.ndarray,
    reference_weight: np.ndarray,
    total_displacement: np.ndarray,
    occlusion_weight: float,
    sigmas: tuple[float, ...],
) -> np.ndarray:
    """Return the (rows, columns, 2) displacement from `image` to the weighted `references`, by Gauss-Newton steps.

    `total_displacement` is the deformation between the keyframe and the references.
    """
    basis = BSplineBasis(image.shape, PARAMETERS.knot_spacing)
    total_regularizer = (1 - occlusion_weight) * build_regularizer(basis.knot_shape, PARAMETERS.total_regularizer)
    step_factor = PARAMETERS.occluder_regularizer_factor**occlusion_weight
    regularizer = total_regularizer + step_factor * build_regularizer(basis.knot_shape, PARAMETERS.step_regularizer)
    total_gradient = multiply_banded(total_regularizer, basis.fit_field(total_displacement))
    coefficients = np.zeros(basis.size)
    displacement = np.zeros_like(total_displacement)
    for sigma, iterations in groupby(sigmas):
        blurred_image = blur_image(image, sigma)
        blurred_references = [(blur_image(reference, sigma), weight) for reference, weight in references]
        for _ in iterations:
            points = get_pixel_grid(image.shape) + displacement
            warped_references = [(sample_image(reference, points), weight) for reference, weight in blurred_references]
            spatial_weight = image_weight * sample_image(reference_weight, points)
            terms = _linearize_residuals(blurred_image, warped_references, spatial_weight)
            matrix, rhs = basis.build_normal_equations(*terms)
            rhs = rhs - total_gradient - multiply_banded(regularizer, coefficients)
            coefficients += _OVER_RELAXATION * solve_banded(matrix + regularizer, rhs)
            displacement = basis.compute_field(coefficients)
    return displacement


def _linearize_residuals(
    image: np.ndarray, references: list[tuple[np.ndarray, float]], spatial_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the arguments of `BSplineBasis.build_normal_equations`.

    Each residual is weighted by the inverse of its local variance. The keyframe thus removes drift where it still
    matches, the previous frame dominates elsewhere, and the regularizer fills in where neither matches.
    """
    mean, sd = (statistic.item() for statistic in cv2.meanStdDev(image))
    total_weight = weighted_residual = np.zeros_like(image)
    for reference, reference_weight in references:
        reference_mean, reference_sd = (statistic.item() for statistic in cv2.meanStdDev(reference))
        gain = ((sd + 1e-3) / (reference_sd + 1e-3)) ** PARAMETERS.gain_exponent
        residual = _remove_illumination(image - gain * reference + (gain * reference_mean - mean))
        weight = reference_weight / (compute_local_mean(residual**2, 4) + PARAMETERS.min_noise_sd**2)
        total_weight = total_weight + weight
        weighted_residual = weighted_residual + weight * residual
    # The mean of both images' gradients converges faster than either.
    gradient_x, gradient_y = compute_gradient(_remove_illumination(image) - 0.5 * residual)
    return gradient_x, gradient_y, spatial_weight * total_weight, spatial_weight * weighted_residual


def _remove_illumination(image: np.ndarray) -> np.ndarray:
    return image - PARAMETERS.illumination_fraction * compute_local_mean(image, 8)


def _remove_similarity(points: np.ndarray, similarity: complex) -> np.ndarray:
    """Return the displacement of (rows, columns, 2) `points` after dividing them by the factor `similarity`."""
    inverse = 1 / similarity
    matrix = np.array([[inverse.real, -inverse.imag], [inverse.imag, inverse.real]])
    return cv2.transform(points, matrix) - get_pixel_grid(points.shape[:2])


def _compute_spatial_weight(level_set: np.ndarray, coupling: float) -> np.ndarray:
    """Weight the boundary most. The small weight of the surroundings matters if the target has no texture."""
    outside_weight = compute_band_weight(level_set, PARAMETERS.rim_sigma) + 0.03 * compute_band_weight(level_set, 14)
    return np.where(level_set > 0, coupling * outside_weight, 0.7 + 0.3 * compute_band_weight(level_set, 8))


def _compute_validity_weight(valid_mask: np.ndarray) -> np.ndarray:
    """Return a weight that falls from 1 to 0 where blurring mixes in invalid pixels."""
    if valid_mask.all():
        return np.ones(valid_mask.shape, np.float32)
    return np.clip(1 - 5 * blur_image((~valid_mask).astype(np.float32), 2.0), 0, 1) ** 2
