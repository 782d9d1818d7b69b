"""Robust statistics and similarity measures of pixel arrays. Needs NumPy only."""

import numpy as np

_MAD_TO_SD = 1.4826
"""Ratio of the standard deviation of a normal distribution to its median absolute deviation."""


def compute_quantile(values: np.ndarray, fraction: float = 0.5) -> float:
    """Return an order statistic without interpolation, which is several times faster than `numpy.quantile`.

    Parameters
    ----------
    values : ndarray
        At least one value, of any shape.
    fraction : float
        Fraction of the values that precede the result, in [0, 1).

    Examples
    --------
    >>> compute_quantile(np.array([9, 1, 5, 3, 7]))
    5.0
    """
    rank = int(fraction * values.size)
    return float(np.partition(values, rank, axis=None)[rank])


def estimate_robust_sd(residuals: np.ndarray) -> float:
    """Estimate the standard deviation of zero-centered `residuals` from their median absolute value.

    Examples
    --------
    >>> estimate_robust_sd(np.array([-1, 1, -1, 1, 1000]))
    1.4826
    """
    return _MAD_TO_SD * compute_quantile(np.abs(residuals))


def compute_dice(first_mask: np.ndarray, second_mask: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean masks of equal shape; 1 if both are empty.

    Examples
    --------
    >>> compute_dice(np.array([True, True, True]), np.array([True, False, False]))
    0.5
    """
    total_area = np.count_nonzero(first_mask) + np.count_nonzero(second_mask)
    return float(2 * np.count_nonzero(first_mask & second_mask) / total_area) if total_area else 1.0
