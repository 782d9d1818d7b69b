"""Conversions of pixel values. Needs NumPy only."""

import numpy as np


def drop_alpha_channel(pixels: np.ndarray) -> np.ndarray:
    """Return a (rows, columns) or (rows, columns, 3) view of an image that has 1 to 4 channels.

    Examples
    --------
    >>> [drop_alpha_channel(np.zeros(shape)).shape for shape in ((5, 6), (5, 6, 2), (5, 6, 4))]
    [(5, 6), (5, 6), (5, 6, 3)]
    """
    if pixels.ndim == 2:
        return pixels
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]


def window_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Map the 0.5th to 99.5th percentile of the finite `pixels` to 0 to 255, for display.

    NaN becomes 0. An image of type uint8 is returned unchanged.

    Examples
    --------
    >>> window_to_uint8(np.array([-1000, -1000, 0, 1000, 1000, np.nan])).tolist()
    [0, 0, 127, 255, 255, 0]
    """
    if pixels.dtype == np.uint8:
        return pixels
    finite_values = pixels[np.isfinite(pixels)].astype(float)
    low, high = np.percentile(finite_values, (0.5, 99.5)) if finite_values.size else (0, 1)
    return np.nan_to_num(255 * (pixels - low) / (high - low or 1)).clip(0, 255).astype(np.uint8)
