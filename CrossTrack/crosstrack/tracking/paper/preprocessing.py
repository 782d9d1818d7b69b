"""Resampling and intensity normalization of the region of a frame that the hypotheses cover."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ...data import Frame, ImagePlane
from ...data.frame import to_grayscale
from ...imaging.shadows import estimate_scan_line_intensity
from ...imaging.statistics import compute_quantile, estimate_robust_sd
from .hypotheses import CrossSectionTable, compute_plane_axes
from .parameters import PREPROCESSING


@dataclass(frozen=True, eq=False)
class Patch:
    """Square pixels in the plane of a frame. Maps over a patch are flattened in row-major order.

    Attributes
    ----------
    intensity : (pixels,) ndarray
        The F of equations 5 and 6, in SDs from the background, and so independent of the scanner's gain.
    valid_mask : (pixels,) ndarray of bool
        False outside the frame and in full shadow.
    """

    plane: ImagePlane
    intensity: np.ndarray
    valid_mask: np.ndarray

    @cached_property
    def points_ras(self) -> np.ndarray:
        return self.plane.compute_pixel_centers_ras().reshape(-1, 3)

    def find_nearest_pixels(self, points_ras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the (n, 3) points that project onto a valid pixel, and the indices of those pixels."""
        columns, rows = np.rint(self.plane.to_pixel(points_ras)[:, :2]).astype(int).T
        row_count, column_count = self.plane.shape
        point_indices = np.flatnonzero((rows >= 0) & (rows < row_count) & (columns >= 0) & (columns < column_count))
        pixel_indices = rows[point_indices] * column_count + columns[point_indices]
        is_valid = self.valid_mask[pixel_indices]
        return point_indices[is_valid], pixel_indices[is_valid]


def create_patch_grid(
    plane: ImagePlane, table: CrossSectionTable, center_ras: np.ndarray, radius_mm: float, pixel_mm: float
) -> ImagePlane:
    """Return a grid in `plane` that contains the model anywhere in a sphere. Grids of one plane share pixel centers."""
    axes = compute_plane_axes(plane)[:2]
    center_mm = axes @ (center_ras - plane.origin_ras)
    margin_mm = radius_mm + PREPROCESSING.background_margin_mm + 2 * pixel_mm
    first = np.floor((center_mm + table.low[:2] - margin_mm) / pixel_mm)
    last = np.ceil((center_mm + table.high[:2] + margin_mm) / pixel_mm)
    column_count, row_count = (last - first + 1).astype(int).tolist()
    pixel_axes = pixel_mm * axes
    origin_ras = plane.origin_ras + first @ pixel_axes
    return ImagePlane.from_steps(origin_ras, pixel_axes[0], pixel_axes[1], (row_count, column_count))


def sample_patch(
    frame: Frame, grid: ImagePlane, background_mask: np.ndarray, smoothing_mm: float, extended: bool
) -> Patch | None:
    """Resample `frame` to `grid`, normalized by the pixels in the (pixels,) `background_mask`.

    `extended` enables speckle reduction and shadow compensation.
    Returns None if the frame is constant within the grid, or contains no background pixel.
    """
    points_px = frame.plane.to_pixel(grid.compute_pixel_centers_ras().reshape(-1, 3))[:, :2]
    in_frame = ((points_px > -0.5) & (points_px < np.array(frame.plane.shape[::-1]) - 0.5)).all(axis=1)
    background_mask = background_mask & in_frame
    if not background_mask.any():
        return None
    image = _sample_smoothed_frame(frame, grid, points_px, smoothing_mm, extended)
    span = np.ptp(image[in_frame])
    if span <= 1e-5 * np.abs(image).max():
        return None
    min_sd = PREPROCESSING.min_sd_fraction * span
    if not extended:
        background = image[background_mask]
        return Patch(grid, (image - background.mean()) / max(background.std(), min_sd), in_frame)
    intensity, unshadowed_mask = _compensate_shadows(
        image.reshape(grid.shape), background_mask.reshape(grid.shape), min_sd
    )
    return Patch(grid, intensity.ravel(), in_frame & unshadowed_mask.ravel())


def _sample_smoothed_frame(
    frame: Frame, grid: ImagePlane, points_px: np.ndarray, smoothing_mm: float, reduce_speckle: bool
) -> np.ndarray:
    """Return the smoothed frame at the (column, row) `points_px`, reading only the pixels under `grid`."""
    window = frame.plane.compute_bounding_window(grid.to_ras(np.indices((2, 2)).reshape(2, 4).T * grid.shape[::-1]))
    image = np.nan_to_num(to_grayscale(frame.pixels[window]).astype(np.float32), posinf=0, neginf=0)
    # Binning fine pixels first keeps the Gaussian kernel short.
    spacing_mm = frame.plane.spacing_mm[::-1]
    block = np.clip((0.7 * grid.spacing_mm / spacing_mm).astype(int), 1, image.shape)
    if block.max() > 1:
        row_count, column_count = image.shape // block
        image = image[: row_count * block[0], : column_count * block[1]].reshape(row_count, block[0], -1).mean(axis=1)
        image = image.reshape(row_count, column_count, block[1]) @ np.full(block[1], 1 / block[1], np.float32)
    sigmas_px = smoothing_mm / (spacing_mm * block)
    smoothed = _reduce_speckle(image, sigmas_px) if reduce_speckle else ndimage.gaussian_filter(image, sigmas_px)
    coordinates = (points_px[:, ::-1] - [axis.start for axis in window] - (block - 1) / 2) / block
    return ndimage.map_coordinates(smoothed, coordinates.T, order=1, mode="nearest")


def _reduce_speckle(image: np.ndarray, sigmas_px: np.ndarray) -> np.ndarray:
    """Smooth the echo amplitude and not its logarithm, in which speckle nulls dominate."""
    lag = PREPROCESSING.speckle_lag_rows
    differences = image[lag:] - image[:-lag]
    difference_sd = estimate_robust_sd(differences) if differences.size else 0.0
    intensity_per_neper = difference_sd / 2**0.5 / PREPROCESSING.speckle_sd_nepers
    if intensity_per_neper <= PREPROCESSING.min_sd_fraction * np.ptp(image):  # no speckle, as in a CT slice
        return ndimage.gaussian_filter(image, sigmas_px, truncate=3)
    median = compute_quantile(image)
    amplitude = np.exp((image - median) / intensity_per_neper)
    return median + intensity_per_neper * np.log(ndimage.gaussian_filter(amplitude, sigmas_px, truncate=3))


def _compensate_shadows(image: np.ndarray, background_mask: np.ndarray, min_sd: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `image` in SDs from its background with partial shadows compensated, and the mask of usable pixels."""
    shadow_sd = PREPROCESSING.partial_shadow_sd
    line_intensity = estimate_scan_line_intensity(image, background_mask)
    sd = max(estimate_robust_sd((image - line_intensity)[background_mask]), min_sd)
    # Shadow may cover most of the patch, so the brighter scan lines define the reference intensity.
    is_unshadowed = line_intensity > compute_quantile(line_intensity[background_mask], 0.8) - shadow_sd * sd
    reference_intensity = compute_quantile(image[background_mask & is_unshadowed])
    attenuation = (reference_intensity - line_intensity) / sd
    compensation = attenuation * np.clip(attenuation / shadow_sd - 1, 0, 1)
    is_usable = compensation < PREPROCESSING.full_shadow_sd
    if compensation.any():  # a shadow's edge is located only to about a pixel, and would resemble a tumor boundary
        is_usable &= ndimage.morphological_gradient(compensation, (1, 3)) < shadow_sd
    return (image - reference_intensity) / sd + compensation, is_usable
