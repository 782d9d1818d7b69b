"""The volume prior (section 4.3.1) and the appearance prior (section 4.3.2)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from ...data import Frame
from .hypotheses import CrossSectionTable, Hypotheses
from .parameters import APPEARANCE, SearchParameters
from .preprocessing import Patch, create_patch_grid, sample_patch

BIN_CENTERS = APPEARANCE.bin_width_sd * np.arange(-80, 81)
"""Of intensity histograms, in SDs of the background. Fitting to histograms makes the cost independent of area."""


@dataclass(frozen=True, eq=False)
class Detection:
    """The (pixels,) `mask` of the selected hypothesis in one plane."""

    plane_index: int
    patch: Patch
    mask: np.ndarray

    @cached_property
    def intensities(self) -> np.ndarray:
        return self.patch.intensity[self.mask]

    @property
    def area_mm2(self) -> float:
        return len(self.intensities) * self.patch.plane.pixel_area_mm2


@dataclass(frozen=True, eq=False)
class PlaneObservation:
    """The patch of one frame around the particles, their hypotheses, and the (pixels,) prior pV of equation 2."""

    plane_index: int
    patch: Patch
    table: CrossSectionTable
    hypotheses: Hypotheses
    volume_prior: np.ndarray

    @classmethod
    def from_frame(
        cls,
        plane_index: int,
        frame: Frame,
        table: CrossSectionTable,
        particles_ras: np.ndarray,
        parameters: SearchParameters,
    ) -> "PlaneObservation | None":
        """Return None if `frame` is blank or no hypothesis intersects it. The first particle is the center."""
        radius_mm = np.linalg.norm(particles_ras - particles_ras[0], axis=1).max()
        grid = create_patch_grid(frame.plane, table, particles_ras[0], radius_mm, parameters.pixel_mm)
        hypotheses = Hypotheses(grid, table, particles_ras)
        volume_prior = hypotheses.compute_mean_mask()
        if not volume_prior.any():
            return None
        patch = sample_patch(frame, grid, volume_prior == 0, parameters.smoothing_mm, bool(parameters.extended))
        if patch is None or not volume_prior[patch.valid_mask].any():
            return None
        return cls(plane_index, patch, table, hypotheses, volume_prior)

    def create_hypotheses(self, particles_ras: np.ndarray) -> Hypotheses:
        """Return the hypotheses of other (n, 3) particles on this patch."""
        return Hypotheses(self.patch.plane, self.table, particles_ras)

    def create_detection(self, position_ras: np.ndarray) -> Detection:
        """Return the valid pixels that the model covers with its centroid at `position_ras`."""
        mask = self.create_hypotheses(position_ras[None]).compute_mean_mask() > 0
        return Detection(self.plane_index, self.patch, mask & self.patch.valid_mask)

    @property
    def foreground_seeds(self) -> np.ndarray:
        return (self.volume_prior == 1) & self.patch.valid_mask

    @property
    def background_seeds(self) -> np.ndarray:
        return (self.volume_prior == 0) & self.patch.valid_mask


def compute_histogram(intensities: Iterable[np.ndarray]) -> np.ndarray:
    """Return the pixel count at each of `BIN_CENTERS`, summed over the arrays in `intensities`."""
    bins = np.rint((np.concatenate(list(intensities)) - BIN_CENTERS[0]) / APPEARANCE.bin_width_sd)
    return np.bincount(bins.clip(0, len(BIN_CENTERS) - 1).astype(int), minlength=len(BIN_CENTERS)).astype(float)


class AppearanceModel:
    """The Gaussian mixtures f_fg and f_bg of equation 3, fitted to two results of `compute_histogram`."""

    def __init__(self, foreground_histogram: np.ndarray, background_histogram: np.ndarray) -> None:
        foreground = _fit_mixture(foreground_histogram, APPEARANCE.foreground_component_count)
        background = _fit_mixture(background_histogram, APPEARANCE.background_component_count)
        self._bin_priors = expit(foreground - background)

    def compute_prior(self, intensity: np.ndarray) -> np.ndarray:
        """Return pA = f_fg / (f_fg + f_bg) at each `intensity`."""
        return np.interp(intensity, BIN_CENTERS, self._bin_priors)


def _fit_mixture(histogram: np.ndarray, component_count: int) -> np.ndarray:
    """Fit by expectation maximization, starting from equal quantile ranges. Return the log density per bin."""
    bounds = np.linspace(0, histogram.sum(), component_count + 1)[:, None]
    log_terms = _fit_components(np.diff(np.cumsum([0, *histogram]).clip(bounds[:-1], bounds[1:])))
    for _ in range(APPEARANCE.iteration_count if component_count > 1 else 0):
        responsibilities = np.exp(log_terms - np.logaddexp.reduce(log_terms, axis=0))
        log_terms = _fit_components(histogram * responsibilities)
    return np.logaddexp.reduce(log_terms, axis=0)


def _fit_components(counts: np.ndarray) -> np.ndarray:
    """Fit one Gaussian to each row of (components, bins) `counts`. Return their weighted log densities."""
    totals = counts.sum(axis=1, keepdims=True) + 1e-9
    means = (counts @ BIN_CENTERS)[:, None] / totals
    squared_deviations = (BIN_CENTERS - means) ** 2
    variances = np.maximum((counts * squared_deviations).sum(axis=1, keepdims=True) / totals, APPEARANCE.min_variance)
    return np.log(totals / totals.sum() / np.sqrt(2 * np.pi * variances)) - squared_deviations / (2 * variances)
