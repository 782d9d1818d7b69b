"""Two-layer motion: how far the target occludes a background with affine motion, and which layer each pixel is in."""

import cv2
import numpy as np

from ...data.segment_mask import compute_mask_window
from ...imaging.level_sets import (
    blur_image,
    compute_band_weight,
    compute_local_mean,
    get_pixel_grid,
    sample_image,
    transform_pixel_grid,
)
from ..patch_grid import PatchGrid
from .parameters import PARAMETERS
from .preprocessing import IntensityNormalizer
from .registration import Registration
from .state import TargetState
from .template_matching import Match

_DOWNSAMPLING = 1.5
_MARGIN = 26
_BIN_COUNT = 16
_CELL_SIZE = 6
_BIN_KERNEL = np.exp(-0.5 * np.subtract.outer(*[np.arange(_BIN_COUNT, dtype=np.float32)] * 2) ** 2)


class MotionLayers:
    """The motion of the background and of the target from the state `previous` to the whole frame `pixels`."""

    def __init__(
        self, previous: TargetState, pixels: np.ndarray, match: Match, normalizer: IntensityNormalizer
    ) -> None:
        self._previous = previous
        self._grid = previous.grid.enclose_mask(previous.inside, _DOWNSAMPLING * previous.grid.spacing, _MARGIN)
        self._images = [normalizer.extract_image(self._grid, frame) for frame in (previous.pixels, pixels)]
        self._normalizer = normalizer
        self._level_set = self._grid.resample_from(previous.level_set, previous.grid)
        self._frame_mask = self._grid.compute_frame_mask(pixels.shape)
        self._background_motion = self._estimate_background_motion()
        self._translation = ((match.target_center - match.source_center) / self._grid.spacing).astype(np.float32)
        starts, ends = self._track_points(self._level_set < -2, 5, self._translation, 1)
        if len(starts):
            self._translation = np.median(ends - starts, axis=0)

    def compute_occlusion_score(self) -> float:
        """Return how much better the target's motion fits inside the contour, and the background's outside.

        The score is a log ratio of residual variances: about 0 or less for tissue, whose surroundings move with it.
        """
        window = compute_mask_window(self._level_set < max(8, self._level_set.min() + 1))
        previous_image, image = (blur_image(image, 0.5) for image in self._images)
        target_points = get_pixel_grid(self._grid.shape)[window] + self._translation
        background_points = transform_pixel_grid(self._background_motion, self._grid.shape)[window]
        background_cost, target_cost = (
            _compute_motion_cost(previous_image[window] - sample_image(image, points), 0.8)
            for points in (background_points, target_points)
        )
        log_ratio, distance = background_cost - target_cost, self._level_set[window]
        is_occluded = sample_image(self._level_set, background_points - self._translation) < 1.5
        inner_band = (distance < -1) & (distance > -6) & self._frame_mask[window]
        outer_band = (distance > 1.5) & (distance < 5.5) & self._frame_mask[window] & ~is_occluded
        if not (inner_band.any() and outer_band.any()):
            return 0.0
        outer_score = PARAMETERS.textureless_background_score - log_ratio[outer_band].mean()
        return float(min(log_ratio[inner_band].mean(), outer_score))

    def compute_motion_evidence(self, registration: Registration) -> np.ndarray:
        """Score each registered pixel from -1 if it moves with the background, to 1 if it moves with the target."""
        grid, previous = registration.grid, self._previous
        frame_motion = self._grid.grid_to_frame @ self._background_motion @ self._grid.frame_to_grid
        to_source = np.vstack([cv2.invertAffineTransform(frame_motion[:2]), (0, 0, 1)]) @ grid.grid_to_frame
        source_grid = PatchGrid.from_points(grid.compute_mask_corners(np.ones(grid.shape, bool)), grid.spacing, _MARGIN)
        background = sample_image(
            self._normalizer.extract_image(source_grid, previous.pixels),
            transform_pixel_grid(source_grid.frame_to_grid @ to_source, grid.shape),
        )
        background_cost, target_cost = (
            _compute_motion_cost(blur_image(registration.image - warped, 0.7), 1.2)
            for warped in (background, registration.previous_image)
        )
        # An articulated part fits neither motion. The limit removes it only if it does fit the background's.
        max_cost = np.median(background_cost[::4, ::4]) + 1
        target_cost = np.where(registration.level_set < 0, np.minimum(target_cost, max_cost), target_cost)
        source_points = transform_pixel_grid(previous.grid.frame_to_grid @ to_source, grid.shape)
        was_visible = sample_image(previous.level_set, source_points) >= 1.5
        return np.clip((background_cost - target_cost) / 1.5, -1, 1) * was_visible

    def _estimate_background_motion(self) -> np.ndarray:
        """Return the affine (3, 3) motion of the surroundings on the grid, by RANSAC; the identity if it fails."""
        starts, ends = self._track_points(self._level_set > 9, 11, np.zeros(2, np.float32), 3)
        if len(starts) > 5:
            affine, _ = cv2.estimateAffine2D(starts, ends, ransacReprojThreshold=0.5, maxIters=100)
            if affine is not None and np.isfinite(affine).all():
                return np.vstack([affine, (0, 0, 1)])
        return np.eye(3)

    def _track_points(
        self, region: np.ndarray, stride: int, translation: np.ndarray, max_level: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, 2) starts and ends of a lattice in `region`, by Lucas-Kanade from `translation`."""
        lattice = np.s_[stride // 2 :: stride, stride // 2 :: stride]
        starts = get_pixel_grid(region.shape)[lattice][(region & self._frame_mask)[lattice]]
        if not len(starts):
            return starts, starts
        previous_image, image = (np.clip(160 * image + 48, 0, 255).astype(np.uint8) for image in self._images)
        ends, status, _ = cv2.calcOpticalFlowPyrLK(
            previous_image,
            image,
            starts,
            starts + translation,
            winSize=(9, 9),
            maxLevel=max_level,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        is_tracked = status.ravel() > 0
        return starts[is_tracked], ends[is_tracked]


def compute_histogram(intensities: np.ndarray) -> np.ndarray:
    """Return the smoothed relative frequencies of normalized `intensities`."""
    frequencies = np.bincount(_quantize_intensity(intensities), minlength=_BIN_COUNT) / max(intensities.size, 1)
    return np.convolve(frequencies, [0.25, 0.5, 0.25], "same").astype(np.float32)


def compute_histogram_evidence(registration: Registration, keyframe_histogram: np.ndarray) -> np.ndarray:
    """Score each registered pixel by local histograms of the previous frame, and by the keyframe's of the target."""
    level_set = registration.level_set
    cell_rows, cell_columns = (np.arange(size) // _CELL_SIZE for size in level_set.shape)
    shape = cell_rows[-1] + 1, cell_columns[-1] + 1, _BIN_COUNT
    bin_offsets = (cell_rows[:, None] * shape[1] + cell_columns) * _BIN_COUNT
    previous_bins = bin_offsets + _quantize_intensity(registration.previous_image)
    weight = compute_band_weight(level_set, 5) * np.minimum(np.abs(level_set), 1)

    def compute_cell_histograms(region: np.ndarray) -> np.ndarray:
        counts = np.bincount(previous_bins[region], weight[region], np.prod(shape))
        counts = blur_image(counts.reshape(shape).astype(np.float32), 1.0) @ _BIN_KERNEL
        return counts / (counts.sum(axis=2, keepdims=True) + 1e-6)

    local_scores = _compare_histograms(compute_cell_histograms(level_set < 0), compute_cell_histograms(level_set > 0))
    surroundings = registration.image[(level_set > 2) & (level_set < 13)]
    keyframe_scores = _compare_histograms(keyframe_histogram, compute_histogram(surroundings))
    return (local_scores + 0.5 * keyframe_scores).ravel()[bin_offsets + _quantize_intensity(registration.image)]


def _compute_motion_cost(residual: np.ndarray, sigma: float) -> np.ndarray:
    """Return the log of the local variance of `residual`, discounting illumination changes."""
    residual = residual - 0.5 * compute_local_mean(residual, 3.5 * sigma)
    return np.log(blur_image(residual**2, sigma) + PARAMETERS.min_noise_sd**2)


def _quantize_intensity(intensities: np.ndarray) -> np.ndarray:
    return np.clip((0.8 * intensities + 0.1) * _BIN_COUNT, 0, _BIN_COUNT - 1).astype(np.intp)


def _compare_histograms(foreground: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return a score per bin, from -1 (background) to 1 (foreground)."""
    return (foreground - background) / (foreground + background + 0.02)
