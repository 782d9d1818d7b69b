"""In-plane displacement between two frames, by cross-correlation of their tissue texture."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft

from .parameters import BandParameters, RegistrationParameters
from .preprocessing import RegionOfInterest, invert_2x2


@dataclass(frozen=True, eq=False)
class Texture:
    """Spectrum of a region's band-passed texture, scaled so that correlations lie between -1 and 1."""

    spectrum: np.ndarray
    region: RegionOfInterest


@dataclass(frozen=True, eq=False)
class DisplacementMeasurement:
    """A (column, row) displacement in pixels, its covariance, the peak correlation, and the SD of chance ones."""

    displacement_px: np.ndarray
    covariance: np.ndarray
    correlation: float
    noise_sd: float


def compute_texture(region: RegionOfInterest, band: BandParameters) -> Texture | None:
    """Return the texture of `region`, or None if it is uniform.

    Clipping keeps one strong edge from dominating: a shadow stays with the probe, and an oblique vessel wall appears
    to move within the plane while the tissue moves through it.
    """
    detail = region.pixels - region.compute_coarse_mean(region.pixels, band.high_pass_mm)
    detail *= region.valid_mask
    limit = band.clip_ratio * float(np.abs(detail).sum()) / region.valid_count
    if limit**2 <= 1e-8 * float(np.vdot(region.pixels, region.pixels)) / region.valid_count:
        return None
    np.minimum(np.maximum(detail, -limit, out=detail), limit, out=detail)
    detail *= _get_taper(*detail.shape)
    spectrum = fft.rfft2(detail, overwrite_x=True)
    spectrum *= _get_passband(
        *detail.shape, *(round(band.low_pass_mm / spacing_mm, 2) for spacing_mm in region.spacing_mm[::-1])
    )
    spectrum *= math.sqrt(detail.size / 2 / np.vdot(spectrum, spectrum).real)
    return Texture(spectrum, region)


def measure_displacement(
    keyframe: Texture,
    current: Texture,
    expected_ras: np.ndarray,
    expected_covariance: np.ndarray,
    parameters: RegistrationParameters,
    *,
    is_gated: bool,
) -> DisplacementMeasurement | None:
    """Register two textures by translation.

    Parameters
    ----------
    keyframe, current : Texture
    expected_ras : (3,) ndarray
        Predicted displacement from `keyframe` to `current`, in mm.
    expected_covariance : (3, 3) ndarray
        Covariance of that prediction.
    parameters : RegistrationParameters
    is_gated : bool
        If False, a strong peak far from the prediction is accepted too, as after a cough.

    Returns
    -------
    DisplacementMeasurement or None
        None if no peak is significant: the tissue has left the plane, or the probe has lost contact.
    """
    if not is_comparable(keyframe.region, current.region):
        return None
    cross_spectrum = current.spectrum * keyframe.spectrum.conj()
    row_count, column_count = shape = current.region.pixels.shape
    # By Parseval's theorem, this is the RMS of the correlation over all lags.
    noise_sd = (
        parameters.overlap_factor
        * math.sqrt(2 * np.vdot(cross_spectrum, cross_spectrum).real)
        / (row_count * column_count)
    )
    ras_to_pixel = current.region.ras_to_pixel
    window_shift_px = ras_to_pixel @ (current.region.center_ras - keyframe.region.center_ras)

    expected_lag = (ras_to_pixel @ expected_ras - window_shift_px).tolist()
    lag_variances = (ras_to_pixel @ expected_covariance @ ras_to_pixel.T).diagonal().tolist()
    radii = [math.ceil(3 * math.sqrt(2 * max(variance, 0.0) + 1)) for variance in lag_variances]
    lag, correlation, lag_count = _find_peak(cross_spectrum, shape, expected_lag, radii)
    # The more lags the gate admits, the higher the chance peaks in it.
    is_significant = correlation > noise_sd * math.sqrt(parameters.min_significance**2 + 2 * math.log(lag_count / 100))
    if not (is_significant and correlation > parameters.min_gated_correlation) and not is_gated:
        ungated_lag, ungated_correlation, _ = _find_peak(cross_spectrum, shape, [0, 0], [column_count, row_count])
        if ungated_correlation > max(parameters.ungated_significance * noise_sd, 2 * correlation):
            lag, is_significant = ungated_lag, True
    peak = _refine_peak(cross_spectrum, shape, lag) if is_significant else None
    if peak is None or peak[1] < parameters.min_correlation:
        return None
    lag, correlation, squared_width = peak
    covariance = squared_width * (noise_sd / correlation) ** 2 + parameters.aliasing_sd_px**2 * np.eye(2)
    return DisplacementMeasurement(window_shift_px + lag, covariance, correlation, noise_sd)


def is_comparable(first: RegionOfInterest, second: RegionOfInterest) -> bool:
    """Whether two regions have the same size, and nearly the same scale and orientation."""
    if first.pixels.shape != second.pixels.shape:
        return False
    difference = first.pixel_axes_ras - second.pixel_axes_ras
    return bool(np.vdot(difference, difference) < 0.01 * np.vdot(second.pixel_axes_ras, second.pixel_axes_ras))


def _find_peak(
    cross_spectrum: np.ndarray, shape: tuple[int, int], center_lag: list[float], radii: list[int]
) -> tuple[np.ndarray, float, int]:
    """Return the (column, row) lag and height of the highest correlation in a window, and the number of lags in it.

    Only those lags are transformed, which is several times faster than an inverse FFT.
    """
    first_lags, bases = [], []
    for size, center, radius, basis in zip(shape[::-1], center_lag, radii, _get_inverse_bases(*shape), strict=True):
        radius = min(radius, size // 3)
        first_lags.append(round(center) - radius)
        first_index = first_lags[-1] % size
        bases.append(basis[first_index : first_index + 2 * radius + 1])
    correlations = (bases[1] @ cross_spectrum @ bases[0].T).real
    row, column = divmod(int(correlations.argmax()), correlations.shape[1])
    lag = (
        first_lags[0] + _interpolate_peak(correlations[row], column),
        first_lags[1] + _interpolate_peak(correlations[:, column], row),
    )
    return np.array(lag), float(correlations[row, column]), correlations.size


def _interpolate_peak(values: np.ndarray, index: int) -> float:
    """Return the position of the vertex of the parabola through the maximum at `index` and its neighbors."""
    if not 0 < index < len(values) - 1:
        return index
    previous, peak, following = values[index - 1 : index + 2].tolist()
    return index + (following - previous) / (2 * max(2 * peak - previous - following, 1e-9))


@lru_cache(maxsize=16)
def _get_inverse_bases(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverse real DFT along columns and along rows, with one matrix row per lag, for two periods."""
    columns = np.exp(2j * np.pi * np.outer(np.arange(2 * column_count), fft.rfftfreq(column_count)))
    rows = np.exp(2j * np.pi * np.outer(np.arange(2 * row_count), fft.fftfreq(row_count)))
    return (columns * 2 / (row_count * column_count)).astype(np.complex64), rows.astype(np.complex64)


def _refine_peak(
    cross_spectrum: np.ndarray, shape: tuple[int, int], lag: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Take a Newton step on the correlation's Fourier series; return the peak's lag, height and squared width.

    Parabolic interpolation alone is biased toward integer lags, and that bias would accumulate over a slow breath.
    """
    row_frequencies, column_frequencies, row_factors, column_factors = _get_derivative_factors(*shape)
    column_lag, row_lag = lag.tolist()
    row_terms = row_factors * np.exp(row_frequencies * row_lag)
    column_terms = column_factors * np.exp(column_frequencies * column_lag)
    (peak, d_x, d_xx), (d_y, d_xy, _), (d_yy, _, _) = (row_terms @ cross_spectrum @ column_terms.T).real.tolist()
    if peak <= 0 or d_xx >= 0 or d_xx * d_yy <= d_xy**2:
        return None
    squared_width = invert_2x2(np.array([[d_xx, d_xy], [d_xy, d_yy]]) / -peak)
    step = squared_width @ [d_x / peak, d_y / peak]
    return lag + step / max(1.0, 2 * math.hypot(*step)), peak, squared_width


@lru_cache(maxsize=16)
def _get_derivative_factors(row_count: int, column_count: int) -> tuple[np.ndarray, ...]:
    """Return the angular frequencies, and the factors for derivatives 0 to 2 of a real inverse transform."""
    orders = np.arange(3)[:, None]
    rows = 2j * np.pi * fft.fftfreq(row_count)
    columns = 2j * np.pi * fft.rfftfreq(column_count)
    arrays = rows, columns, rows**orders, columns**orders * 2 / (row_count * column_count)
    return tuple(array.astype(np.complex64) for array in arrays)


@lru_cache(maxsize=16)
def _get_taper(row_count: int, column_count: int) -> np.ndarray:
    rows, columns = (np.minimum(1.2 * np.hanning(size + 2)[1:-1] ** 0.7, 1) for size in (row_count, column_count))
    return np.outer(rows, columns).astype(np.float32)


@lru_cache(maxsize=16)
def _get_passband(row_count: int, column_count: int, row_sigma_px: float, column_sigma_px: float) -> np.ndarray:
    """Smooth, and remove the aliased highest frequencies and the lines along either axis, which stay with the probe."""
    gains = []
    for frequencies, sigma_px in (
        (fft.fftfreq(row_count), row_sigma_px),
        (fft.rfftfreq(column_count), column_sigma_px),
    ):
        smoothing = np.exp(-2 * (np.pi * sigma_px * frequencies) ** 2)
        gains.append((frequencies != 0) * np.sqrt(np.abs(1 - (2 * frequencies) ** 2)) * smoothing)
    return np.where(np.outer(*gains) > 1e-4, np.outer(*gains), 0).astype(np.float32)  # denormal numbers are slow
