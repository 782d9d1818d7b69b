"""Exhaustive search over translations, by FFT correlation of compounded slices with 3D templates."""

import numpy as np
from scipy import fft

from ...data import TumorModel
from ...data.distance_field import MARGIN_MM
from .gradient_slices import GradientSlice

_PEAK_SEPARATION_MM = 4.0


class VolumeCorrelator:
    """Correlates scattered samples with fixed templates on a cubic grid centered on the model's centroid.

    Parameters
    ----------
    templates : (count, size, size, size) ndarray
        Sampled at `compute_grid_points`.
    support : (size, size, size) ndarray
        Variance that one sample at each point adds to a correlation.
    spacing_mm : float
    search_mm : float
        Radius of the search.
    """

    def __init__(self, templates: np.ndarray, support: np.ndarray, spacing_mm: float, search_mm: float) -> None:
        self._size = len(support)
        self._spacing_mm = spacing_mm
        self._template_spectra = fft.rfftn(templates.astype(np.float32), axes=(1, 2, 3)).conj()
        self._support_spectrum = fft.rfftn(support.astype(np.float32)).conj()
        radius = min(int(search_mm / spacing_mm + 0.5), self._size // 2 - 1)
        self._lags = np.arange(-radius, radius + 1)
        lags = np.stack(np.meshgrid(*[self._lags] * 3, indexing="ij")).reshape(3, -1)
        self._searched_indices = np.flatnonzero((lags**2).sum(axis=0) <= (radius + 0.5) ** 2)
        self.shifts = (spacing_mm * lags[:, self._searched_indices].T).astype(np.float32)
        """The (n, 3) translations that are tried, in mm."""

    def correlate(self, points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each template's (count, n) responses to samples at `points` (3, m), and their (n,) variances."""
        voxels = np.rint(points * np.float32(1 / self._spacing_mm))
        indices = np.flatnonzero(np.abs(voxels).max(axis=0) < self._size // 2)
        strides = np.array([self._size**2, self._size, 1], np.float32)
        flat_indices = (strides @ voxels + strides.sum() * (self._size // 2)).take(indices).astype(np.intp)
        compounded = np.zeros((2, self._size**3), np.float32)
        for volume, samples in zip(compounded, (values, weights), strict=True):
            np.add.at(volume, flat_indices, samples.take(indices))
        spectra = fft.rfftn(compounded.reshape(2, *[self._size] * 3), axes=(1, 2, 3))
        responses = self._invert(spectra[0] * self._template_spectra)
        return responses, np.maximum(self._invert(spectra[1:] * self._support_spectrum)[0], 0)

    def find_peaks(self, scores: np.ndarray, count: int) -> list[tuple[np.ndarray, float]]:
        """Return the shifts and scores of up to `count` positive maxima that are well apart, best first."""
        scores = scores.copy()
        peaks: list[tuple[np.ndarray, float]] = []
        while len(peaks) < count and scores[index := int(scores.argmax())] > 0:
            peaks.append((self.shifts[index].astype(float), float(scores[index])))
            scores[((self.shifts - self.shifts[index]) ** 2).sum(axis=1) < _PEAK_SEPARATION_MM**2] = 0
        return peaks

    def _invert(self, spectra: np.ndarray) -> np.ndarray:
        """Transform one axis at a time, and keep only the searched lags of each."""
        for axis in (1, 2):
            spectra = fft.ifft(spectra, axis=axis, overwrite_x=True).take(self._lags, axis=axis)
        correlations = fft.irfft(spectra, self._size).take(self._lags, axis=3)
        return correlations.reshape(len(spectra), -1).take(self._searched_indices, axis=1)


class BoundaryDetector:
    """Proposes positions where much gradient flux crosses the model's surface, or the inner edge of a rim.

    Parameters
    ----------
    model : TumorModel
    rim_mm : float
        Depth of the inner edge.
    search_mm : float
        Radius of the search.
    grid_size : int
        Voxels along each side of the correlation grid.
    """

    def __init__(self, model: TumorModel, rim_mm: float, search_mm: float, grid_size: int) -> None:
        spacing_mm = max(1.0, 2 * (model.radius_mm + search_mm + 1) / grid_size)
        distances_mm = model.signed_distance(model.centroid_ras + compute_grid_points(grid_size, spacing_mm))
        edge_mm = max(spacing_mm, 1.5)
        # By the divergence theorem, the flux through a contour is the sum of the divergence inside it.
        interiors = np.array([np.clip(0.5 - (distances_mm + depth_mm) / edge_mm, 0, 1) for depth_mm in (0.0, rim_mm)])
        band = np.clip(1 - np.abs(distances_mm) / (2 * edge_mm), 0, 1) * (distances_mm < MARGIN_MM)
        self._correlator = VolumeCorrelator(interiors, band, spacing_mm, search_mm)
        self._prior = np.exp(-0.25 * (self._correlator.shifts**2).sum(axis=1) / search_mm**2)

    def find_candidates(
        self, slices: list[GradientSlice], center: np.ndarray, count: int
    ) -> list[tuple[np.ndarray, float]]:
        """Return up to `count` positions around `center` (tissue coordinates) with their scores, best first."""
        responses, variances = self._correlator.correlate(
            np.hstack([item.points for item in slices]) - center.astype(np.float32)[:, None],
            np.concatenate([item.divergences for item in slices]),
            np.concatenate([item.weights for item in slices]),
        )
        scores = np.sqrt((responses**2).sum(axis=0) / (variances + 0.2 * variances.max() + 1e-9)) * self._prior
        return [(center + shift, score) for shift, score in self._correlator.find_peaks(scores, count)]


def compute_grid_points(size: int, spacing_mm: float) -> np.ndarray:
    """Return the (size, size, size, 3) points of the correlation grid, in mm along R, A and S."""
    return spacing_mm * np.moveaxis(np.indices((size,) * 3, np.float32) - size // 2, 0, -1)
