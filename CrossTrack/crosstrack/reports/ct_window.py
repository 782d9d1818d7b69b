"""The gray levels of CT sections in previews and reports."""

import numpy as np

from ..data import Volume

# A piecewise-linear window that shows lung and keeps most gray levels for soft tissue.
_WINDOW_HU = (-1000, -50, 220)
_WINDOW_INTENSITIES = (0, 70, 255)


def render_ct_section(ct: Volume, points_ras: np.ndarray) -> np.ndarray:
    """Return the (rows, columns) uint8 image of `ct`, in HU, at (rows, columns, 3) points; 0 outside the scan."""
    intensities = np.interp(ct.sample(points_ras), _WINDOW_HU, _WINDOW_INTENSITIES)
    return (intensities * ct.contains(points_ras)).astype(np.uint8)
