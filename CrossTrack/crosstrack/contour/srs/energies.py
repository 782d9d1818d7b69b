"""The energy terms of SRS and SRS+DP, each with its descent step.

The level set phi is negative inside, and the flow u defines T(x) = x - u. Symbols follow [1]_.

References
----------
.. [1] P. Ghosh, M. E. Sargin and B. S. Manjunath, "Robust Dynamical Model for Simultaneous Registration and
   Segmentation in a Variational Framework: A Bayesian Approach".
.. [2] B. K. P. Horn and B. G. Schunck, "Determining Optical Flow", Artificial Intelligence 17, 1981.
.. [3] T. F. Chan and L. A. Vese, "Active Contours Without Edges", IEEE Trans. Image Processing 10(2), 2001.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ...imaging.level_sets import (
    blur_image,
    compute_gradient,
    compute_local_mean,
    compute_magnitude,
    compute_signed_distance,
    warp_image,
)


@dataclass(frozen=True)
class SrsParameters:
    """Constants of SRS and SRS+DP; the publication gives no values. Lengths are in grid pixels."""

    alpha: float = 0.5
    """Weight of the flow regularizer C2_reg, for images of unit variance."""
    nu: float = 2.5
    """Weight of the contour length C2_cv."""
    beta: float = 1.0
    """Weight of the prior: of C_comb in SRS, and of the dynamic prior in SRS+DP."""
    epsilon_px: float = 1.5
    """Width of the regularized Heaviside function H_eps."""
    band_half_width_px: float = 6.0
    """Half width of N_eps."""
    process_variance_px2: float = 1.0
    """Q, the variance of the process noise w."""
    observation_variance_px2: float = 0.25
    """R, the variance of the observation noise v."""
    max_log_likelihood_ratio: float = 5.0
    region_sigma_px: float = 6.0
    """Width of the window in which each region's Gaussian is estimated."""
    min_region_sd: float = 0.1
    time_step: float = 0.5
    descent_step_count: int = 8
    """Gradient descent steps between two reinitializations of phi."""
    alternation_count: int = 3
    warp_count: int = 3
    jacobi_step_count: int = 25
    min_pyramid_size_px: int = 8
    margin_px: int = 16
    max_radius_px: float = 40.0
    """Larger targets are downsampled to this equivalent radius."""
    min_area_fraction: float = 0.05
    """Fraction of the initial area at which the target is lost: a few pixels always fit a Gaussian of their own."""


PARAMETERS = SrsParameters()

_NEIGHBOR_MEAN_KERNEL = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.float32) / 4

type DataTerm = tuple[np.ndarray, np.ndarray, np.ndarray | float]
"""(current, previous, weight) of an energy ``1/2 weight (current(x) - previous(T(x)))^2``."""


def compute_narrow_band(phi: np.ndarray, previous_phi: np.ndarray) -> np.ndarray:
    """Return N_eps, which the publication does not define: 1 near either contour, else 0."""
    return (np.minimum(np.abs(phi), np.abs(previous_phi)) < PARAMETERS.band_half_width_px).astype(np.float32)


def estimate_flow(image: np.ndarray, previous_image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the (rows, columns, 2) Horn-Schunck flow that minimizes C1_reg + alpha C2_reg, from coarse to fine.

    `weight` multiplies the integrand of C1_reg, and has the shape of the images.
    """
    flow = np.zeros((*image.shape, 2), np.float32)
    if min(image.shape) >= 2 * PARAMETERS.min_pyramid_size_px:
        coarse_flow = estimate_flow(cv2.pyrDown(image), cv2.pyrDown(previous_image), cv2.pyrDown(weight))
        flow = 2 * cv2.pyrUp(coarse_flow, dstsize=image.shape[::-1])
    for _ in range(PARAMETERS.warp_count):
        flow = update_flow(flow, [(image, previous_image, weight)])
    return flow


def update_flow(flow: np.ndarray, data_terms: list[DataTerm]) -> np.ndarray:
    """Return a flow that reduces `data_terms` (C1_reg, C_comb) plus alpha C2_reg = alpha/2 trace(grad u' grad u).

    Linearized about u = `flow`, each residual is ``r + g . (v - u)``, and the Euler-Lagrange equation for the new flow
    v is ``sum(weight g (r + g . (v - u))) = alpha laplace(v)``: a 2 x 2 system per pixel, solved by Jacobi iteration.
    """
    tensor_xx, tensor_xy, tensor_yy, rhs_x, rhs_y = np.zeros((5, *flow.shape[:2]), np.float32)
    for current, previous, weight in data_terms:
        warped = warp_image(previous, -flow)
        gradient_x, gradient_y = compute_gradient(warped)
        constant_term = weight * (gradient_x * flow[..., 0] + gradient_y * flow[..., 1] - (current - warped))
        tensor_xx += weight * gradient_x * gradient_x
        tensor_xy += weight * gradient_x * gradient_y
        tensor_yy += weight * gradient_y * gradient_y
        rhs_x += gradient_x * constant_term
        rhs_y += gradient_y * constant_term
    tensor_xx += 4 * PARAMETERS.alpha
    tensor_yy += 4 * PARAMETERS.alpha
    determinant = tensor_xx * tensor_yy - tensor_xy * tensor_xy
    kernel = 4 * PARAMETERS.alpha * _NEIGHBOR_MEAN_KERNEL
    flow_x, flow_y = cv2.split(flow)
    for _ in range(PARAMETERS.jacobi_step_count):
        total_x = rhs_x + cv2.filter2D(flow_x, -1, kernel, borderType=cv2.BORDER_REPLICATE)
        total_y = rhs_y + cv2.filter2D(flow_y, -1, kernel, borderType=cv2.BORDER_REPLICATE)
        flow_x = (tensor_yy * total_x - tensor_xy * total_y) / determinant
        flow_y = (tensor_xx * total_y - tensor_xy * total_x) / determinant
    return cv2.merge([flow_x, flow_y])


def compute_region_term(image: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """Return ``ln p(I|theta_2) - ln p(I|theta_1)``, the force of C1_cv on phi: positive where the outside fits better.

    Each region is a Gaussian whose mean and variance are estimated in a local window, because the intensity along a
    contour varies in echocardiography and video. The outside is estimated within the narrow band.
    """

    def compute_log_likelihood(region: np.ndarray) -> np.ndarray:
        weight = region.astype(np.float32)
        weight_sum = compute_local_mean(weight, PARAMETERS.region_sigma_px) + 1e-3
        mean = compute_local_mean(weight * image, PARAMETERS.region_sigma_px) / weight_sum
        mean_square = compute_local_mean(weight * image**2, PARAMETERS.region_sigma_px) / weight_sum
        variance = np.maximum(mean_square - mean**2, 0) + PARAMETERS.min_region_sd**2
        return -0.5 * ((image - mean) ** 2 / variance + np.log(variance))

    outside = (phi >= 0) & (phi < PARAMETERS.band_half_width_px)
    limit = PARAMETERS.max_log_likelihood_ratio
    return np.clip(compute_log_likelihood(outside) - compute_log_likelihood(phi < 0), -limit, limit)


def evolve_level_set(phi: np.ndarray, prior: np.ndarray, weight: np.ndarray | float, image: np.ndarray) -> np.ndarray:
    """Reduce ``C1_cv + nu C2_cv + beta/2 weight (phi - prior)^2`` by gradient descent; return a signed distance."""
    region_term = compute_region_term(image, phi)
    for _ in range(PARAMETERS.descent_step_count):
        dirac = PARAMETERS.epsilon_px / np.pi / (PARAMETERS.epsilon_px**2 + phi**2)
        image_force = dirac * (region_term + PARAMETERS.nu * _compute_curvature(phi))
        phi = phi + PARAMETERS.time_step * (image_force - PARAMETERS.beta * weight * (phi - prior))
    return compute_signed_distance(phi)


def standardize_image(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Smooth `image` and scale it by the mean and SD of `reference`, so that one alpha suits any intensity range."""
    return (blur_image(image, 0.7) - reference.mean()) / (reference.std() or np.float32(1))


def _compute_curvature(phi: np.ndarray) -> np.ndarray:
    gradient_x, gradient_y = compute_gradient(phi)
    magnitude = compute_magnitude(gradient_x, gradient_y) + 1e-6
    return compute_gradient(gradient_x / magnitude)[0] + compute_gradient(gradient_y / magnitude)[1]
