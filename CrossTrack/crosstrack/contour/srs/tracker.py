"""The SRS and SRS+DP trackers. `energies` has their energy terms and references."""

import numpy as np

from ...data.frame import to_grayscale
from ...data.segment_mask import LOST, SegmentMask
from ...imaging.level_sets import compute_gradient, compute_signed_distance, warp_image
from ..patch_grid import PatchGrid, compute_isotropic_spacing
from .energies import PARAMETERS, compute_narrow_band, estimate_flow, evolve_level_set, standardize_image, update_flow


class SrsTracker:
    """Minimizes C_reg + C_cv + C_comb alternately over the flow and phi, on a patch that moves with the contour."""

    parameters = PARAMETERS

    def __init__(self, pixels: np.ndarray, mask: np.ndarray, spacing: np.ndarray) -> None:
        downsampling = max(1.0, np.sqrt(mask.sum() / np.pi) / PARAMETERS.max_radius_px)
        grid_spacing = compute_isotropic_spacing(spacing) * downsampling
        self._grid = PatchGrid.from_frame_shape(mask.shape).enclose_mask(mask, grid_spacing, PARAMETERS.margin_px)
        self._phi = compute_signed_distance(0.5 - self._grid.extract_patch(mask))
        self._min_area_px = PARAMETERS.min_area_fraction * (self._phi < 0).sum()
        self._flow = np.zeros((*self._grid.shape, 2), np.float32)
        self._previous_pixels = pixels

    def step(self, pixels: np.ndarray) -> SegmentMask:
        """Return the segment in the next frame."""
        if self._is_empty():
            return LOST
        grid = self._grid.enclose_mask(self._phi < 0, self._grid.spacing, PARAMETERS.margin_px)
        self._phi = compute_signed_distance(grid.resample_from(self._phi, self._grid))
        self._flow = grid.resample_from(self._flow, self._grid)
        previous_patch = to_grayscale(grid.extract_patch(self._previous_pixels))
        image = standardize_image(to_grayscale(grid.extract_patch(pixels)), previous_patch)
        phi, self._flow = self._solve_frame(image, standardize_image(previous_patch, previous_patch))
        self._phi = np.where(grid.compute_frame_mask(pixels.shape), phi, np.maximum(phi, 0.5))
        self._grid = grid
        self._previous_pixels = pixels
        return LOST if self._is_empty() else grid.to_segment_mask(self._phi, pixels.shape)

    def _is_empty(self) -> bool:
        return bool((self._phi < 0).sum() <= self._min_area_px)

    def _solve_frame(self, image: np.ndarray, previous_image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return phi(t) and u(t-1, t). The prior phi(T(x), t-1) inherits any error of the current flow."""
        flow = estimate_flow(image, previous_image, np.ones_like(image))
        phi = warp_image(self._phi, -flow)
        for _ in range(PARAMETERS.alternation_count):
            phi = evolve_level_set(phi, warp_image(self._phi, -flow), compute_narrow_band(phi, self._phi), image)
            coupling_weight = PARAMETERS.beta * compute_narrow_band(phi, self._phi)
            flow = update_flow(flow, [(image, previous_image, 1.0), (phi, self._phi, coupling_weight)])
        return phi, flow


class DynamicPriorTracker(SrsTracker):
    """SRS+DP: the previous flow predicts the prior, and a scalar Kalman filter combines it with the segmentation."""

    _variance = 0.0  # of the error of phi; the initial contour is exact

    def _solve_frame(self, image: np.ndarray, previous_image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._variance == 0:
            # No u(t-2, t-1) exists in the first step, and a zero flow would leave a permanent lag of one frame.
            self._flow = _estimate_target_flow(image, previous_image, self._phi)
        gradient_x, gradient_y = compute_gradient(self._phi)
        predicted = self._phi - (self._flow[..., 0] * gradient_x + self._flow[..., 1] * gradient_y)  # u(t-2, t-1)
        observed = predicted
        for _ in range(PARAMETERS.alternation_count):
            observed = evolve_level_set(observed, predicted, 1.0, image)

        predicted_variance = self._variance + PARAMETERS.process_variance_px2
        gain = predicted_variance / (predicted_variance + PARAMETERS.observation_variance_px2)
        phi = (1 - gain) * predicted + gain * observed
        # The publication omits this update; without it the gain converges to 1.
        self._variance = (1 - gain) * predicted_variance
        # The flow is not coupled to phi: the next prediction would repeat any shrinkage as a velocity.
        return phi, _estimate_target_flow(image, previous_image, phi)


def _estimate_target_flow(image: np.ndarray, previous_image: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """Minimize C_reg with C1_reg restricted to the target, so that a moving background does not drag the contour."""
    return estimate_flow(image, previous_image, (phi < 0).astype(np.float32))
