"""Localization by slice-to-volume registration to a reference image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ...data import TumorModel, Volume
from ...data.tracking_status import Localization
from ...errors import InputError
from .detection import VolumeCorrelator, compute_grid_points
from .localization import Observation, OffsetEstimate, TrackState, list_misorientations
from .parameters import FusionParameters
from .preprocessing import RegionOfInterest

_VALUE, _GRADIENT, _WEIGHT = 0, slice(1, 4), 4


@dataclass(frozen=True, eq=False)
class IntensitySlice:
    """A region's smoothed intensities, at points (3, n) in tissue coordinates."""

    region: RegionOfInterest
    points: np.ndarray
    values: np.ndarray

    def transform(self, matrix: np.ndarray, pivot: np.ndarray) -> "IntensitySlice":
        """Return the slice mapped by `matrix` about `pivot`."""
        return replace(self, points=(matrix @ self.points + (pivot - matrix @ pivot)[:, None]).astype(np.float32))


@dataclass(frozen=True, eq=False)
class ReferenceMatch:
    """A registration: the model's position in tissue coordinates, its covariance, and the correlation there."""

    offset: np.ndarray
    covariance: np.ndarray
    correlation: float


class SliceToVolumeRegistration:
    """Maximizes the normalized cross-correlation of band-passed intensities around the model, over translations."""

    def __init__(self, model: TumorModel, reference: Volume, parameters: FusionParameters) -> None:
        self._parameters = constants = parameters.reference
        self.radius_mm = model.radius_mm + constants.margin_mm
        self.spacing_mm = max(constants.min_spacing_mm, self.radius_mm / constants.max_radius_px)
        self._size = 2 * math.ceil(self.radius_mm / self.spacing_mm) + 3
        points = compute_grid_points(self._size, self.spacing_mm) + model.centroid_ras
        values, valid_mask = _resample_reference(reference, points, self.spacing_mm)
        values = _compute_local_mean(values, valid_mask, constants.volume_sigma_mm / self.spacing_mm)

        distances_mm = self.spacing_mm * ndimage.distance_transform_edt(
            model.signed_distance(points) > self.spacing_mm / 2
        )
        weights = np.clip(2 - 2 * distances_mm / constants.margin_mm, 0, 1) * ndimage.binary_erosion(valid_mask)
        if weights[distances_mm == 0].mean() < constants.min_coverage or not np.ptp(values[weights > 0]):
            raise InputError(
                f"The reference volume shows no tissue at the model's position {model.centroid_ras.round(1).tolist()} "
                "(RAS mm). Expected a volume in the model's coordinates."
            )
        layers = np.stack([values, *np.gradient(values, self.spacing_mm), weights])
        self._layers = layers.reshape(len(layers), -1).astype(np.float32)

        search_spacing_mm = 2 * (self.radius_mm + parameters.search_mm / 2) / constants.search_grid_size
        detail = values - _compute_local_mean(values, valid_mask, constants.high_pass_mm / self.spacing_mm)
        detail = _saturate(
            ndimage.gaussian_filter(detail * valid_mask, 0.4 * search_spacing_mm / self.spacing_mm), weights
        )
        indices = (
            np.moveaxis(compute_grid_points(constants.search_grid_size, search_spacing_mm), -1, 0) / self.spacing_mm
            + self._size // 2
        )
        template, support = (
            ndimage.map_coordinates(layer, indices, order=1) for layer in (detail * weights, (detail * weights) ** 2)
        )
        self._correlator = VolumeCorrelator(template[None], support, search_spacing_mm, parameters.search_mm)

    def prepare_slice(self, region: RegionOfInterest, origin_ras: np.ndarray) -> IntensitySlice:
        """Smooth `region`, and give its points relative to `origin_ras`."""
        values = region.compute_local_mean(region.pixels, self._parameters.low_pass_mm)
        return IntensitySlice(region, region.compute_points(origin_ras), values)

    def search(self, slices: list[IntensitySlice], center: np.ndarray) -> list[np.ndarray]:
        """Return the most promising offsets around `center`, best first."""
        weights = np.concatenate([item.region.valid_mask.ravel() for item in slices])
        details = [
            item.values
            - item.region.compute_coarse_mean(item.values * item.region.valid_mask, self._parameters.high_pass_mm)
            for item in slices
        ]
        values = _saturate(np.concatenate([detail.ravel() for detail in details]), weights) * weights
        points = np.hstack([item.points for item in slices]) - center.astype(np.float32)[:, None]
        responses, variances = self._correlator.correlate(points, values, weights)
        scores = responses[0] / np.sqrt(variances + 0.1 * variances.max() + 1e-9)
        peaks = self._correlator.find_peaks(scores, self._parameters.candidate_count)
        return [center + shift for shift, score in peaks if score > self._parameters.min_relative_score * peaks[0][1]]

    def refine(self, slices: list[IntensitySlice], offset: np.ndarray, iteration_count: int) -> ReferenceMatch | None:
        """Register by Gauss-Newton steps from `offset`. Return None if too little of the reference is imaged."""
        parameters = self._parameters
        for _ in range(iteration_count):
            moments, area_mm2 = np.zeros((5, 5)), 0.0
            for item in slices:
                slice_moments, slice_area_mm2 = self._compute_moments(item, offset)
                moments += slice_moments
                area_mm2 += slice_area_mm2
            if area_mm2 < parameters.min_area_mm2 or min(moments[0, 0], moments[4, 4]) <= 0:
                return None
            correlation = moments[0, 4] / math.sqrt(moments[0, 0] * moments[4, 4])
            # Regress the slices on the reference and its gradient: the coefficients are gain * (1, -step).
            normal_matrix = moments[:4, :4] + 1e-4 * moments[0, 0] * np.diag([0.0, 1, 1, 1])
            inverse = np.linalg.inv(normal_matrix)
            coefficients = inverse @ moments[:4, 4]
            if coefficients[0] <= 0:
                return None
            step = -coefficients[1:] / coefficients[0]
            step_mm = float(np.linalg.norm(step))
            offset = offset + step / max(1.0, step_mm / (parameters.max_step_px * self.spacing_mm))
            if step_mm < parameters.tolerance_px * self.spacing_mm:
                break
        residual = max(moments[4, 4] - coefficients @ moments[:4, 4], 0.0)
        independent_count = area_mm2 / (parameters.correlation_area_px * self.spacing_mm**2)
        covariance = inverse[1:, 1:] * residual / (independent_count * coefficients[0] ** 2)
        return ReferenceMatch(offset, covariance + (parameters.min_sd_mm**2 + step_mm**2 / 4) * np.eye(3), correlation)

    def _compute_moments(self, item: IntensitySlice, offset: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the weighted inner products of reference, its gradient and the slice, and the area that they cover."""
        coordinates = (item.points - offset.astype(np.float32)[:, None]) * np.float32(
            1 / self.spacing_mm
        ) + self._size // 2
        voxels = np.minimum(np.maximum(np.rint(coordinates), 0), self._size - 1)
        flat_indices = (np.array([self._size**2, self._size, 1], np.float32) @ voxels).astype(np.intp)
        layers = self._layers.take(flat_indices, axis=1)
        layers[_VALUE] += self.spacing_mm * np.einsum("ij,ij->j", layers[_GRADIENT], coordinates - voxels)
        weights = layers[_WEIGHT] * item.region.valid_mask.ravel()
        layers[_WEIGHT] = item.values.ravel()
        # Both images get the same in-plane high-pass over the same pixels, so that it causes no bias.
        images = layers.reshape(5, *item.values.shape)
        weight_image = weights.reshape(item.values.shape)
        images -= item.region.compute_coarse_mean(images * weight_image, self._parameters.high_pass_mm, weight_image)
        pixel_area_mm2 = math.prod(item.region.spacing_mm)
        return (layers * weights) @ layers.T * pixel_area_mm2, float(weights.sum()) * pixel_area_mm2


class ReferenceLocalizer:
    """Finds the offset by an exhaustive search, then filters repeated local registrations."""

    source = Localization.REFERENCE

    def __init__(self, model: TumorModel, reference: Volume, parameters: FusionParameters) -> None:
        self._registration = SliceToVolumeRegistration(model, reference, parameters)
        self._parameters = parameters.reference
        self._search_mm = parameters.search_mm
        self._estimate = OffsetEstimate(TrackState.SEARCHING, np.zeros(3), parameters.unlocalized_sd_mm**2)
        self._unlocalized_variance = self._estimate.variance
        self._covariance = np.zeros((3, 3))
        self._measured_s = self._attempted_s = self._next_search_s = -math.inf
        self._search_count = 0
        self._best_correlation = 0.0
        self._misoriented_correlation = 0.0

    def update(self, observation: Observation) -> OffsetEstimate:
        """Register the observation's frames if that is due, and return the offset."""
        self._estimate = replace(self._estimate, is_remeasured=False)
        parameters = self._parameters
        if self._estimate.state is TrackState.CONFIRMED:
            has_drifted = observation.drift_covariance.trace() > parameters.max_drift_mm**2
            if (
                has_drifted
                or not observation.is_registered
                or observation.time_s - self._attempted_s > parameters.interval_s
            ):
                self._attempted_s = observation.time_s
                self._track(observation)
        elif observation.time_s >= self._next_search_s:
            self._search(observation)
        return self._estimate

    def _track(self, observation: Observation) -> None:
        parameters = self._parameters
        offset = self._estimate.offset
        slices = self._prepare_slices(observation, offset, 0.0)
        match = self._registration.refine(slices, offset, parameters.iteration_count)
        if match and match.correlation > max(
            parameters.min_tracking_correlation, parameters.min_correlation_ratio * self._best_correlation
        ):
            covariance = self._covariance + parameters.drift_inflation * observation.drift_covariance
            covariance += parameters.offset_diffusion_mm2_s * (observation.time_s - self._measured_s) * np.eye(3)
            innovation = match.offset - offset
            if innovation @ np.linalg.solve(covariance + match.covariance, innovation) > parameters.innovation_gate:
                covariance += np.outer(innovation, innovation)
            gain = covariance @ np.linalg.inv(covariance + match.covariance)
            self._accept(observation, offset + gain @ innovation, covariance - gain @ covariance, match)
        elif (
            observation.drift_covariance.trace() > parameters.max_unverified_drift_mm**2
            or observation.time_s - self._measured_s > parameters.max_unverified_s
        ):
            self._estimate = replace(self._estimate, state=TrackState.SEARCHING, variance=self._unlocalized_variance)
            self._search_count = 0
            self._search(observation)

    def _search(self, observation: Observation) -> None:
        parameters = self._parameters
        center = self._estimate.offset
        slices = self._prepare_slices(observation, center, self._search_mm / 2)
        if not slices:
            return
        self._search_count += 1
        self._next_search_s = observation.time_s + min(
            parameters.search_backoff_s * (self._search_count - 1), parameters.max_search_interval_s
        )
        matches = self._find_matches(slices, center)
        misorientations = list_misorientations(observation.planes)
        is_matched = bool(matches) and matches[0].correlation > parameters.min_correlation
        if misorientations and not self._best_correlation:
            alternatives: Sequence[ReferenceMatch | None]
            if is_matched:
                alternatives = [
                    self._registration.refine(
                        [item.transform(matrix, matches[0].offset) for item in slices], matches[0].offset, 2
                    )
                    for matrix in misorientations
                ]
            else:
                matrix = misorientations[self._search_count % len(misorientations)]
                alternatives = self._find_matches([item.transform(matrix, center) for item in slices], center)
            self._misoriented_correlation = max(
                [self._misoriented_correlation, *(rival.correlation for rival in alternatives if rival)]
            )
        correlation = matches[0].correlation if matches else 0.0
        if self._misoriented_correlation > max(
            correlation + parameters.min_orientation_margin, parameters.min_correlation
        ):
            self._estimate = replace(self._estimate, state=TrackState.MISORIENTED)
        elif (is_matched and len(slices) == 2) or correlation > parameters.min_single_plane_correlation:
            best = matches[0]
            rival_correlations = [
                m.correlation for m in matches if np.linalg.norm(m.offset - best.offset) > parameters.rival_distance_mm
            ]
            if 1 - max(rival_correlations, default=0.0) > parameters.min_residual_ratio * (1 - best.correlation):
                self._accept(observation, best.offset, best.covariance, best)

    def _find_matches(self, slices: list[IntensitySlice], center: np.ndarray) -> list[ReferenceMatch]:
        offsets = self._registration.search(slices, center)
        matches = [self._registration.refine(slices, offset, self._parameters.iteration_count) for offset in offsets]
        return sorted(filter(None, matches), key=lambda match: -match.correlation)

    def _prepare_slices(self, observation: Observation, center: np.ndarray, margin_mm: float) -> list[IntensitySlice]:
        registration = self._registration
        regions = observation.extract_regions(center, 0.9 * registration.radius_mm + margin_mm, registration.spacing_mm)
        return [registration.prepare_slice(region, observation.origin_ras) for region in regions.values()]

    def _accept(
        self, observation: Observation, offset: np.ndarray, covariance: np.ndarray, match: ReferenceMatch
    ) -> None:
        self._covariance = covariance
        self._measured_s = self._attempted_s = observation.time_s
        self._best_correlation = max(self._best_correlation, match.correlation)
        # Successive registrations see the same tissue, so a part of their error does not average out.
        variance = float(covariance.trace() + match.covariance.trace())
        self._estimate = OffsetEstimate(
            TrackState.CONFIRMED, offset, variance, observation.displacement_ras, is_remeasured=True, shows_tissue=True
        )


def _resample_reference(reference: Volume, points_ras: np.ndarray, spacing_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the reference at `points_ras`, and which of those points it has acquired."""
    kji = reference.ras_to_ijk[2::-1, :3] @ points_ras.reshape(-1, 3).T + reference.ras_to_ijk[2::-1, 3:]
    first = np.clip(kji.min(axis=1).astype(int) - 4, 0, np.array(reference.voxels.shape) - 1)
    stop = np.maximum(kji.max(axis=1).astype(int) + 5, first + 1)
    voxels = reference.voxels[tuple(map(slice, first, stop))].astype(np.float32)
    # As in a frame, zeros that reach the border are outside the field of view, unless 0 is an ordinary value (CT).
    is_acquired = np.isfinite(voxels)
    if not (voxels < 0).any():
        is_acquired &= ndimage.binary_fill_holes(voxels != 0)
    sigmas = 0.5 * np.sqrt(np.maximum((spacing_mm / reference.spacing_mm[::-1]) ** 2 - 1, 0))
    kji -= first[:, None]
    values = ndimage.map_coordinates(_compute_local_mean(voxels, is_acquired, sigmas), kji, order=1, mode="nearest")
    valid_mask = ndimage.map_coordinates(is_acquired, kji, np.float32, order=1, mode="nearest") > 0.99
    return values.reshape(points_ras.shape[:-1]), valid_mask.reshape(points_ras.shape[:-1]) & reference.contains(
        points_ras
    )


def _compute_local_mean(values: np.ndarray, valid_mask: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    sums = ndimage.gaussian_filter(np.where(valid_mask, values, 0), sigma, truncate=3)
    return sums / (ndimage.gaussian_filter(valid_mask.astype(np.float32), sigma, truncate=3) + 1e-6)


def _saturate(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Limit outliers, which would dominate a correlation that is not normalized locally."""
    return np.tanh(values / (2 * np.average(np.abs(values), weights=weights) + 1e-20))
