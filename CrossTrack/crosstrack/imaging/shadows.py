"""Estimation of acoustic shadows from the background intensity along each scan line. Needs no OpenCV."""

import numpy as np
from scipy import ndimage

from .statistics import compute_quantile, estimate_robust_sd

_SLOPES = np.array([0, -0.1, 0.1, -0.2, 0.2, -0.32, 0.32, -0.45, 0.45, -0.6, 0.6])
"""Candidate scan line directions, in columns per row. One direction approximates the fan within a small patch."""
_MIN_PIXELS_PER_LINE = 5


def estimate_scan_line_intensity(image: np.ndarray, background_mask: np.ndarray) -> np.ndarray:
    """Return for each pixel the median background intensity on its scan line.

    Parameters
    ----------
    image : (rows, columns) ndarray of float
        A patch whose row index increases with depth.
    background_mask : (rows, columns) ndarray of bool
        The pixels to use; at least one.

    Returns
    -------
    (rows, columns) ndarray
    """
    row_count, column_count = image.shape
    lateral_offsets = np.rint(_SLOPES[:, None] * (np.arange(row_count) - row_count / 2)).astype(int)
    padding = np.abs(lateral_offsets).max()
    line_count = column_count + 2 * padding
    rows, columns = np.nonzero(background_mask)
    values = image[background_mask]
    slope_index = _select_slope(columns + padding - lateral_offsets[:, rows], values, line_count)
    line_offsets = padding - lateral_offsets[slope_index]

    lines = np.full((line_count, row_count), np.inf, image.dtype)
    lines[columns + line_offsets[rows], rows] = values
    pixel_counts = np.isfinite(lines).sum(axis=1)
    valid_lines = np.flatnonzero(pixel_counts >= min(_MIN_PIXELS_PER_LINE, pixel_counts.max()))
    medians = np.interp(np.arange(line_count), valid_lines, np.sort(lines)[valid_lines, pixel_counts[valid_lines] // 2])
    return ndimage.uniform_filter1d(medians, 3)[np.arange(column_count) + line_offsets[:, None]]


def _select_slope(line_indices: np.ndarray, values: np.ndarray, line_count: int) -> int:
    """Return the index of the slope whose line means explain most variance. `line_indices` is (slopes, values)."""
    residuals = values - compute_quantile(values)
    residuals = np.minimum(residuals, 2 * estimate_robust_sd(residuals))  # suppresses bright lines, as the diaphragm
    slope_count = len(line_indices)
    bins = (line_indices + line_count * np.arange(slope_count)[:, None]).ravel()
    sums = np.bincount(bins, np.tile(residuals, slope_count), line_count * slope_count)
    pixel_counts = np.bincount(bins, minlength=line_count * slope_count)
    return int((sums**2 / (pixel_counts + 2)).reshape(-1, line_count).sum(axis=1).argmax())
