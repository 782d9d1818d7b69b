"""Regions of interest of a frame, and filters that ignore its invalid pixels."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ...data import Frame
from ...data.frame import to_grayscale

_MIN_VALID_PIXEL_COUNT = 64


@dataclass(frozen=True, eq=False)
class RegionOfInterest:
    """A binned crop of a frame.

    Parameters
    ----------
    pixels : (rows, columns) float32 ndarray
        Intensities less their mean; 0 where invalid.
    valid_mask : (rows, columns) float32 ndarray
        1 where a pixel shows tissue, else 0.
    origin_ras : (3,) ndarray
        Center of the first pixel, in mm.
    pixel_axes_ras : (2, 3) ndarray
        Step from one column, and from one row, to the next, in mm.
    normal : (3,) ndarray
        Unit normal of the image plane.
    valid_count : int
        Number of valid pixels.
    """

    pixels: np.ndarray
    valid_mask: np.ndarray
    origin_ras: np.ndarray
    pixel_axes_ras: np.ndarray
    normal: np.ndarray
    valid_count: int

    @cached_property
    def spacing_mm(self) -> list[float]:
        """Distance between columns, and between rows."""
        return [math.hypot(*axis) for axis in self.pixel_axes_ras.tolist()]

    @cached_property
    def center_ras(self) -> np.ndarray:
        return self.origin_ras + np.dot([(size - 1) / 2 for size in self.pixels.shape[::-1]], self.pixel_axes_ras)

    @cached_property
    def ras_to_pixel(self) -> np.ndarray:
        """(2, 3): maps a displacement in RAS mm to (column, row) pixels."""
        return invert_2x2(self.pixel_axes_ras @ self.pixel_axes_ras.T) @ self.pixel_axes_ras

    def compute_points(self, origin_ras: np.ndarray) -> np.ndarray:
        """Return the pixel centers relative to `origin_ras`, as a (3, rows * columns) float32 array in mm."""
        affine = np.vstack([self.pixel_axes_ras, self.origin_ras - origin_ras]).astype(np.float32)
        return affine.T @ _get_homogeneous_indices(*self.pixels.shape)

    def smooth(self, images: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Return (..., rows, columns) `images` convolved with a Gaussian, with zeros beyond the edges."""
        row_count, column_count = self.pixels.shape
        column_spacing_mm, row_spacing_mm = self.spacing_mm
        row_kernel = get_gaussian_matrix(row_count, round(sigma_mm / row_spacing_mm, 2))
        column_kernel = get_gaussian_matrix(column_count, round(sigma_mm / column_spacing_mm, 2))
        return row_kernel @ images @ column_kernel

    def compute_local_mean(self, images: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Return the Gaussian-weighted mean of `images` over the valid pixels (normalized convolution)."""
        return self.smooth(images * self.valid_mask, sigma_mm) / (self.smooth(self.valid_mask, sigma_mm) + 1e-6)

    def compute_coarse_mean(self, images: np.ndarray, sigma_mm: float, weights: np.ndarray | None = None) -> np.ndarray:
        """Return nearly `compute_local_mean` of `images`, which are already multiplied by `weights`.

        It is evaluated on a grid with a spacing of about `sigma_mm` and interpolated, at a fraction of the cost.
        """
        row_count, column_count = self.pixels.shape
        column_spacing_mm, row_spacing_mm = self.spacing_mm
        row_reduction, row_expansion = _get_pyramid_matrices(row_count, round(sigma_mm / row_spacing_mm, 2))
        column_reduction, column_expansion = _get_pyramid_matrices(column_count, round(sigma_mm / column_spacing_mm, 2))
        means = row_reduction @ images @ column_reduction.T
        if weights is not None or self.valid_count < self.pixels.size:
            means /= row_reduction @ (self.valid_mask if weights is None else weights) @ column_reduction.T + 1e-6
        return row_expansion.T @ (means @ column_expansion)


def extract_region(
    frame: Frame, center_ras: np.ndarray, half_width_mm: float, pixel_mm: float
) -> RegionOfInterest | None:
    """Crop and bin a frame, so that later costs do not depend on its size.

    Parameters
    ----------
    frame : Frame
    center_ras : (3,) ndarray
        The region is centered on this point's projection.
    half_width_mm, pixel_mm : float
        Approximate half width of the square region, and approximate size of its pixels.

    Returns
    -------
    RegionOfInterest or None
        None if the frame shows no tissue there.
    """
    plane = frame.plane
    spacings_mm = plane.spacing_mm.tolist()
    bin_sizes = [max(int(pixel_mm / spacing_mm + 0.4), 1) for spacing_mm in spacings_mm]
    # Multiples of 8 have fast Fourier transforms.
    widths = [
        8 * size * max(round(half_width_mm / (4 * size * spacing_mm)), 2)
        for size, spacing_mm in zip(bin_sizes, spacings_mm, strict=True)
    ]
    center = (plane.ras_to_pixel[:2, :3] @ center_ras + plane.ras_to_pixel[:2, 3]).tolist()
    left, top = (round(coordinate - (width - 1) / 2) for coordinate, width in zip(center, widths, strict=True))
    source = slice(max(top, 0), max(top + widths[1], 0)), slice(max(left, 0), max(left + widths[0], 0))
    crop = to_grayscale(frame.pixels[source])
    if crop.size < _MIN_VALID_PIXEL_COUNT:
        return None

    is_valid = find_field_of_view(crop)
    if is_valid is None and crop.shape[::-1] == tuple(widths):
        pixels, valid_mask = crop.astype(np.float32), None
    else:
        pixels, valid_mask = np.zeros((2, widths[1], widths[0]), np.float32)
        target = tuple(
            slice(max(-first, 0), max(-first, 0) + size) for first, size in zip((top, left), crop.shape, strict=True)
        )
        valid_mask[target] = 1 if is_valid is None else is_valid
        pixels[target] = np.nan_to_num(crop, posinf=0, neginf=0) if crop.dtype.kind == "f" else crop
    if bin_sizes != [1, 1]:
        row_means, column_means = (
            _get_binning_matrix(widths[1], bin_sizes[1]),
            _get_binning_matrix(widths[0], bin_sizes[0]).T,
        )
        pixels = row_means @ pixels @ column_means
        if valid_mask is not None:
            valid_mask = (row_means @ valid_mask @ column_means > 0.99).astype(np.float32)
            pixels *= valid_mask
    valid_count = pixels.size if valid_mask is None else int(np.vdot(valid_mask, valid_mask))
    if valid_count < _MIN_VALID_PIXEL_COUNT:
        return None
    if valid_mask is None:
        valid_mask = np.ones_like(pixels)
    pixels -= float(np.vdot(pixels, valid_mask)) / valid_count * valid_mask

    first_pixel = np.array([left + (bin_sizes[0] - 1) / 2, top + (bin_sizes[1] - 1) / 2])
    pixel_axes_ras = plane.pixel_axes_ras * np.array(bin_sizes)[:, None]
    origin_ras = plane.origin_ras + first_pixel @ plane.pixel_axes_ras
    return RegionOfInterest(pixels, valid_mask, origin_ras, pixel_axes_ras, plane.normal, valid_count)


def find_field_of_view(pixels: np.ndarray) -> np.ndarray | None:
    """Return which pixels are imaged, or None if all are.

    Zeros that reach the side of a row are outside the fan; zeros that tissue encloses are anechoic.
    """
    is_nonzero = np.isfinite(pixels) & (pixels != 0) if pixels.dtype.kind == "f" else pixels != 0
    if np.count_nonzero(is_nonzero[:, :: max(pixels.shape[1] - 1, 1)]) == 2 * len(pixels) and pixels.dtype.kind != "f":
        return None
    columns = np.arange(pixels.shape[1], dtype=np.int16)
    first_columns = is_nonzero.argmax(axis=1).astype(np.int16)
    stop_columns = (len(columns) - is_nonzero[:, ::-1].argmax(axis=1)).astype(np.int16)
    stop_columns *= is_nonzero[:, 0] | (first_columns > 0)
    is_imaged = (columns >= first_columns[:, None]) & (columns < stop_columns[:, None])
    return is_imaged & np.isfinite(pixels) if pixels.dtype.kind == "f" else is_imaged


def invert_2x2(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse, several times faster than `numpy.linalg.inv`."""
    (a, b), (c, d) = matrix.tolist()
    return np.array([[d, -b], [-c, a]]) / (a * d - b * c)


@lru_cache(maxsize=128)
def get_gaussian_matrix(size: int, sigma_px: float) -> np.ndarray:
    """Return the symmetric matrix of a 1D Gaussian convolution. On small images it is faster than a filter."""
    distances = (np.arange(size)[:, None] - np.arange(size)) / max(sigma_px, 0.01)
    weights = np.where(np.abs(distances) < 4, np.exp(-0.5 * distances**2), 0)
    return (weights / weights[size // 2].sum()).astype(np.float32)


@lru_cache(maxsize=32)
def _get_pyramid_matrices(size: int, sigma_px: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix of a Gaussian reduction, and the transpose of that of the expansion back to `size` samples."""
    centers = np.linspace(0, size - 1, min(math.ceil(size / (1.3 * sigma_px)) + 1, size))
    distances = (centers[:, None] - np.arange(size)) / (sigma_px / math.sqrt(2))
    weights = np.where(np.abs(distances) < 4, np.exp(-0.5 * distances**2), 0).astype(np.float32)
    return weights / (weights.sum(axis=1, keepdims=True) + 1e-9), weights / (weights.sum(axis=0) + 1e-9)


@lru_cache(maxsize=32)
def _get_binning_matrix(size: int, bin_size: int) -> np.ndarray:
    return np.eye(size // bin_size, dtype=np.float32).repeat(bin_size, axis=1) / bin_size


@lru_cache(maxsize=32)
def _get_homogeneous_indices(row_count: int, column_count: int) -> np.ndarray:
    rows, columns = np.indices((row_count, column_count), np.float32).reshape(2, -1)
    return np.stack([columns, rows, np.ones_like(rows)])
