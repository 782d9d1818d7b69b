"""Filters, resampling and level sets on 2D float32 images. Needs OpenCV.

A level set is negative inside its contour. Points and displacement fields have shape (rows, columns, 2) and hold
(column, row) in pixels.
"""

from functools import lru_cache

import cv2
import numpy as np


def blur_image(image: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return `image` filtered by a Gaussian of standard deviation `sigma_px`, with a replicated border."""
    return cv2.GaussianBlur(image, (0, 0), sigma_px, borderType=cv2.BORDER_REPLICATE)


def compute_local_mean(image: np.ndarray, sigma_px: float) -> np.ndarray:
    """Approximate `blur_image` by two box filters, whose cost is independent of `sigma_px`."""
    kernel_size = (2 * round(1.2 * sigma_px - 0.5) + 1,) * 2
    return cv2.blur(cv2.blur(image, kernel_size), kernel_size)


def compute_weighted_mean(image: np.ndarray, weight: np.ndarray) -> float:
    """Return the mean of `image` with a float32 `weight` of the same shape; 0 if all weights are 0."""
    return float(weight.ravel() @ image.ravel() / (weight.sum() + 1e-6))


def compute_weighted_local_mean(image: np.ndarray, weight: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return the normalized convolution of `image`, which tends to the global mean where `weight` is nearly 0."""
    mean = compute_weighted_mean(image, weight)
    local_weight = compute_local_mean(weight, sigma_px) + 0.02
    return mean + compute_local_mean(weight * (image - mean), sigma_px) / local_weight


def compute_band_weight(level_set: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return a Gaussian of the signed distance `level_set`, which is 1 on the contour."""
    # The limit avoids denormal numbers, which are slow.
    return np.exp(np.maximum(level_set * level_set * (-0.5 / sigma_px**2), -15))


def compute_gradient(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the central differences of `image` with respect to x (column index) and y (row index)."""
    gradient_x = cv2.Sobel(image, cv2.CV_32F, 1, 0, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE)
    gradient_y = cv2.Sobel(image, cv2.CV_32F, 0, 1, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE)
    return gradient_x, gradient_y


def compute_magnitude(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the length of each vector. Unlike `cv2.magnitude`, it rounds identically in every run."""
    return np.sqrt(x * x + y * y)


@lru_cache(maxsize=16)
def get_pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    """Return the read-only (rows, columns, 2) coordinates of the pixels of an image of `shape`."""
    grid = np.dstack(list(np.indices(shape, np.float32)[::-1]))
    grid.flags.writeable = False
    return grid


def transform_pixel_grid(matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the points of `get_pixel_grid` mapped by the homogeneous (3, 3) affine `matrix`."""
    return cv2.transform(get_pixel_grid(shape), matrix[:2])


def sample_image(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate `image` bilinearly at (rows, columns, 2) `points`, with a replicated border."""
    return cv2.remap(image, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def warp_image(image: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    """Return ``image(x + displacement(x))``."""
    return sample_image(image, get_pixel_grid(displacement.shape[:2]) + displacement)


def compute_signed_distance(level_set: np.ndarray) -> np.ndarray:
    """Reinitialize `level_set` to the signed distance in pixels, preserving its sub-pixel zero crossing."""
    inside = (level_set < 0).view(np.uint8)
    if inside.all() or not inside.any():
        max_distance = sum(level_set.shape)
        return np.full(level_set.shape, -max_distance if inside.any() else max_distance, np.float32)
    inside_distance = cv2.distanceTransform(inside, cv2.DIST_L2, cv2.DIST_MASK_5)
    outside_distance = cv2.distanceTransform(1 - inside, cv2.DIST_L2, cv2.DIST_MASK_5)
    pixel_distance = outside_distance - inside_distance + inside - np.float32(0.5)
    subpixel_distance = np.clip(level_set / (compute_magnitude(*compute_gradient(level_set)) + 1e-6), -1, 1)
    return np.where(np.abs(pixel_distance) < 0.95, subpixel_distance, pixel_distance)
