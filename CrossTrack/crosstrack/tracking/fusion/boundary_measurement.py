"""Fit of the model's surface to accumulated gradient profiles."""

import math
from dataclasses import dataclass

import numpy as np

from ...data import TumorModel
from .boundary_profiles import DISTANCES_MM, BoundaryProfiles
from .gradient_slices import GradientSlice
from .parameters import BoundaryParameters
from .surface_patches import SurfacePatches

_OFFSET_STEP_MM = 0.25
_OFFSETS_MM = np.arange(-4, 4.01, _OFFSET_STEP_MM)
"""Outward offsets of a patch's edge from the model's surface."""
_SHAPE_SDS_MM = np.array([0.15, 0.4, 0.8, 1.3, 2.0])
_MIN_PATCH_COUNT = 4
_EDGE, _RIM, _RAMP = range(3)


@dataclass(frozen=True, eq=False)
class BoundaryFit:
    """A hypothesis of the model's position, fitted to `profiles`.

    Parameters
    ----------
    position : (3,) ndarray
        In tissue coordinates, in mm.
    log_odds : float
        Log-likelihood ratio of a lesion's boundary against ordinary tissue.
    diffuseness : float
        0 for a sharp boundary, 1 for a gradual one.
    edge_bias_mm : float
        How far outside its true surface the lesion appears: under log compression, the brighter side spreads.
    patch_indices : (k,) ndarray
        The imaged patches.
    expected_offsets_mm : (k,) ndarray
        Their offsets by the fitted translation and growth.
    odds : (k, len(_OFFSETS_MM)) ndarray
        Their likelihood ratio for an edge at each offset.
    """

    profiles: BoundaryProfiles
    position: np.ndarray
    log_odds: float
    diffuseness: float
    edge_bias_mm: float
    patch_indices: np.ndarray
    expected_offsets_mm: np.ndarray
    odds: np.ndarray


class BoundaryModel:
    """Likelihood of the profiles, given the offset of each patch's edge.

    The expected profile is a sum of three Gaussians, with amplitudes of either sign that all patches share: a sharp
    edge, the inner edge of a rim, and a gradual ramp. So one model fits uniform, rimmed and diffuse lesions.
    """

    def __init__(self, model: TumorModel, parameters: BoundaryParameters) -> None:
        self.surface = SurfacePatches(model, parameters)
        self._parameters = parameters
        residuals_mm = DISTANCES_MM[:, None] - _OFFSETS_MM
        shapes = (0.0, parameters.edge_sd_mm), (-parameters.rim_mm, parameters.edge_sd_mm), (0.0, parameters.ramp_sd_mm)
        self._bases = np.stack([np.exp(-0.5 * ((residuals_mm - center) / sd) ** 2) for center, sd in shapes])
        self._basis_products = (self._bases[:, None] * self._bases).reshape(len(shapes) ** 2, -1)
        self._prior_precision = np.diag(np.array([*[parameters.translation_sd_mm] * 3, parameters.growth_sd_mm]) ** -2)

    def fit_slices(self, slices: list[GradientSlice], position: np.ndarray) -> BoundaryFit | None:
        """Fit the model to `slices`, starting from `position`; None if too little of its surface is imaged."""
        for _ in range(2):
            profiles = BoundaryProfiles(self.surface, position)
            profiles.add_slices(slices)
            fit = self.fit_profiles(profiles)
            if fit is None or self._is_centered(fit):
                break
            position = fit.position
        return fit

    def update_fit(
        self, fit: BoundaryFit, new_slices: list[GradientSlice], all_slices: list[GradientSlice], decay: float
    ) -> BoundaryFit | None:
        """Add `new_slices`. If the fit has left the position of its profiles, start again from `all_slices`."""
        if self._is_centered(fit):
            profiles = fit.profiles
            profiles.decay(decay)
            profiles.add_slices(new_slices)
        else:
            profiles = BoundaryProfiles(self.surface, fit.position)
            profiles.add_slices(all_slices)
        return self.fit_profiles(profiles)

    def fit_profiles(self, profiles: BoundaryProfiles) -> BoundaryFit | None:
        """Fit translation, growth and amplitudes by expectation maximization."""
        parameters = self._parameters
        areas_mm2 = profiles.weights @ self._bases[_EDGE, :, len(_OFFSETS_MM) // 2] ** 2
        patch_indices = np.flatnonzero(areas_mm2 > parameters.min_patch_area_mm2)
        if len(patch_indices) < _MIN_PATCH_COUNT:
            return None
        # Anatomy does not average out as speckle does, so a patch's weight saturates.
        scales = 1 / (areas_mm2[patch_indices, None] + parameters.saturation_area_mm2)
        fluxes = profiles.fluxes[patch_indices] * scales
        weights = profiles.weights[patch_indices] * scales
        noise_variance = self._estimate_noise_variance(fluxes, weights)

        design = np.column_stack([self.surface.normals[patch_indices], np.ones(len(patch_indices))])
        coefficients = np.zeros(4)
        posterior = np.tile(np.exp(-2 * _OFFSETS_MM**2) * _OFFSET_STEP_MM / math.sqrt(np.pi / 2), (len(design), 1))
        for sd_mm in parameters.annealing_sds_mm:
            amplitudes = self._fit_amplitudes(fluxes.T @ posterior, weights.T @ posterior)
            expected = (amplitudes @ self._bases.reshape(len(amplitudes), -1)).reshape(self._bases.shape[1:])
            responses = fluxes @ expected / noise_variance
            energies = weights @ expected**2 / noise_variance
            # Each patch's own contrast is integrated out, under a Gaussian prior around the shared one.
            precision = parameters.contrast_sd**-2
            log_ratios = (np.maximum(responses + precision, 0) ** 2 / (energies + precision) - precision) / 2
            odds = np.exp(np.minimum(log_ratios, 300)) / np.sqrt(1 + energies / precision)
            # Ordinary tissue has edges too, which bounds the evidence of one patch.
            odds /= 1 - parameters.clutter_probability * (1 - odds.sum(axis=1, keepdims=True) / len(_OFFSETS_MM))
            posterior, means_mm, variances, inlier_weights = self._compute_posterior(
                odds, design @ coefficients, sd_mm**2
            )
            curvatures = inlier_weights * np.maximum(1 - variances / sd_mm**2, 0.3) / sd_mm**2
            gradient = design.T @ (inlier_weights * means_mm) / sd_mm**2 - self._prior_precision @ coefficients
            coefficients += np.linalg.solve((design.T * curvatures) @ design + self._prior_precision, gradient)

        # A patch's likelihood ratio is (1 - edge_probability) / (1 - inlier_weight).
        log_odds = float(np.log((1 - parameters.edge_probability) / (1 - inlier_weights)).sum())
        edge, _, ramp = amplitudes.tolist()
        diffuseness = min(max(ramp / (edge + ramp or 1.0), 0.0), 1.0)
        edge_bias_mm = -math.copysign(parameters.edge_bias_mm, edge + ramp)
        position = profiles.position + coefficients[:3]
        return BoundaryFit(
            profiles, position, log_odds, diffuseness, edge_bias_mm, patch_indices, design @ coefficients, odds
        )

    def refine_position(self, fit: BoundaryFit) -> tuple[np.ndarray, float]:
        """Fit translation and shape error together, as a Gaussian process over the patches' offsets.

        Returns
        -------
        position : (3,) ndarray
            In tissue coordinates, in mm.
        variance : float
            Its expected squared error, in mm².

        References
        ----------
        T. P. Minka, "Expectation propagation for approximate Bayesian inference", Proc. UAI, 2001.
        """
        parameters = self._parameters
        normals = self.surface.normals[fit.patch_indices]
        shape_covariance = self.surface.shape_covariance[fit.patch_indices][:, fit.patch_indices]
        rigid_covariance = parameters.translation_sd_mm**2 * normals @ normals.T + parameters.growth_sd_mm**2

        # Each patch becomes a Gaussian measurement by moment matching, given what the other patches predict for it.
        cavity_variance = parameters.annealing_sds_mm[-1] ** 2
        _, means_mm, variances, inlier_weights = self._compute_posterior(
            fit.odds, fit.expected_offsets_mm, cavity_variance
        )
        site_variances = 1 / np.maximum(1 / variances - 1 / cavity_variance, 0.2 / cavity_variance)
        offsets_mm = (
            fit.expected_offsets_mm
            - fit.edge_bias_mm
            + np.clip(means_mm * (1 + site_variances / cavity_variance), -3, 3)
        )
        site_variances = (site_variances + cavity_variance) / np.maximum(inlier_weights, 1e-3) - cavity_variance

        noise_covariance = rigid_covariance + np.diag(site_variances)
        shape_sd_mm = _estimate_shape_sd(noise_covariance, shape_covariance, offsets_mm)
        cross_covariance = parameters.translation_sd_mm**2 * normals
        gain = np.linalg.solve(noise_covariance + shape_sd_mm**2 * shape_covariance, cross_covariance).T
        variance = 3 * parameters.translation_sd_mm**2 - float(np.vdot(gain.T, cross_covariance))

        # No image tells a model that bulges to one side from a shifted one, or where a gradual boundary was contoured.
        variance *= (
            1
            + parameters.diffuse_inflation * fit.diffuseness**2
            + (parameters.weak_log_odds / max(fit.log_odds, 1.0)) ** 2
        )
        variance += (parameters.asymmetry_ratio * shape_sd_mm) ** 2
        if self.surface.end_indices and not self._shows_tube_ends(fit, inlier_weights):
            variance += self.surface.radius_mm**2 / 3  # a tube fits anywhere along its axis
        return fit.profiles.position + gain @ offsets_mm, variance

    def _shows_tube_ends(self, fit: BoundaryFit, inlier_weights: np.ndarray) -> bool:
        """Whether both ends have an edge nearly as steep as the sides. A vessel that leaves the plane only fades."""
        parameters, ends = self._parameters, self.surface.end_indices
        if not set(ends) <= set(fit.patch_indices[inlier_weights > parameters.min_end_probability]):
            return False
        basis = self._bases[_EDGE, :, len(_OFFSETS_MM) // 2]
        amplitudes = fit.profiles.fluxes @ basis / (fit.profiles.weights @ basis**2 + 1e-6)
        return bool((amplitudes[ends] / np.median(amplitudes[fit.patch_indices]) > parameters.min_end_ratio).all())

    def _is_centered(self, fit: BoundaryFit) -> bool:
        return math.dist(fit.position, fit.profiles.position) < self._parameters.max_profile_shift_mm

    def _estimate_noise_variance(self, fluxes: np.ndarray, weights: np.ndarray) -> float:
        """Return the variance between patches of the flux well outside the surface, where there is ordinary tissue."""
        basis = self._bases[_EDGE, :, -1]
        responses = fluxes @ basis
        energies = weights @ basis**2 + 1e-6
        residuals = responses - energies * responses.sum() / energies.sum()
        return float(residuals @ residuals / energies.sum()) + self._parameters.min_noise_sd**2

    def _fit_amplitudes(self, fluxes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the least-squares amplitudes, from (distance, offset) sums that are weighted by the posterior."""
        count = len(self._bases)
        normal_matrix = (self._basis_products @ weights.ravel()).reshape(count, count)
        normal_matrix.flat[:: count + 1] += self._parameters.amplitude_ridge
        responses = self._bases.reshape(count, -1) @ fluxes.ravel()
        amplitudes = np.linalg.solve(normal_matrix, responses)
        if amplitudes[_RIM] * (amplitudes[_EDGE] + amplitudes[_RAMP]) > 0:
            # A rim's inner edge opposes its outer one. Otherwise any bright core, such as a vessel wall, would count.
            normal_matrix[_RIM, _RIM] = 1e9
            amplitudes = np.linalg.solve(normal_matrix, responses)
        return amplitudes

    def _compute_posterior(self, odds: np.ndarray, expected_mm: np.ndarray, variance: float) -> tuple[np.ndarray, ...]:
        """Combine each patch's `odds` with a Gaussian prior on its offset.

        Returns the posterior over offsets, its mean relative to `expected_mm`, its variance, and the probability that
        the patch shows an edge at all.
        """
        edge_probability = self._parameters.edge_probability
        joint = odds * np.exp((_OFFSETS_MM - expected_mm[:, None]) ** 2 / (-2 * variance))
        totals = joint.sum(axis=1) + 1e-300
        posterior = joint / totals[:, None]
        means_mm = posterior @ _OFFSETS_MM
        variances = posterior @ _OFFSETS_MM**2 - means_mm**2 + _OFFSET_STEP_MM**2 / 12
        edge_odds = totals * (edge_probability * _OFFSET_STEP_MM / math.sqrt(2 * np.pi * variance))
        return posterior, means_mm - expected_mm, variances, edge_odds / (edge_odds + 1 - edge_probability)


def _estimate_shape_sd(noise_covariance: np.ndarray, shape_covariance: np.ndarray, offsets_mm: np.ndarray) -> float:
    """Return the RMS of `_SHAPE_SDS_MM`, weighted by their marginal likelihoods."""
    count = len(offsets_mm)
    # Bordered with the offsets, one Cholesky factor gives both the determinant and the Mahalanobis distance.
    bordered = np.full((len(_SHAPE_SDS_MM), count + 1, count + 1), 1e12)
    bordered[:, :count, :count] = noise_covariance + _SHAPE_SDS_MM[:, None, None] ** 2 * shape_covariance
    bordered[:, count, :count] = bordered[:, :count, count] = offsets_mm
    factors = np.linalg.cholesky(bordered)
    log_likelihoods = -np.log(factors.diagonal(0, 1, 2)[:, :count]).sum(axis=1)
    log_likelihoods -= 0.5 * (factors[:, count, :count] ** 2).sum(axis=1)
    return math.sqrt(np.average(_SHAPE_SDS_MM**2, weights=np.exp(log_likelihoods - log_likelihoods.max())))
