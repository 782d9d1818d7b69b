"""Search over translation and scale by weighted normalized cross-correlation (NCC), which initializes registration."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from ...imaging.level_sets import compute_band_weight, compute_weighted_mean
from ..patch_grid import PatchGrid
from .parameters import PARAMETERS
from .preprocessing import IntensityNormalizer
from .state import TargetState

_DOWNSAMPLING = 2.2
_DISTANCE_SCALE = 30
_RIM_WIDTH = 4
_CONTEXT_SIGMA = 10
_MIN_TARGET_RADIUS = 12


@dataclass(frozen=True, eq=False)
class Match:
    """A scaling about `source_center` that moves it to `target_center`, both (2,) in frame pixels."""

    source_center: np.ndarray
    target_center: np.ndarray
    scale: float
    ncc: float
    cost: float


class Template:
    """The target of `state`, with its rim and surroundings to the extent that `occlusion_weight` is less than 1."""

    def __init__(self, state: TargetState, normalizer: IntensityNormalizer, occlusion_weight: float) -> None:
        self._normalizer = normalizer
        self._center = state.center
        self._radius = max(np.sqrt(np.count_nonzero(state.inside) / np.pi), _MIN_TARGET_RADIUS) / _DOWNSAMPLING
        coupling = 1 - occlusion_weight
        margin = coupling * PARAMETERS.grid_margin / _DOWNSAMPLING + 1.5
        self._grid = state.grid.enclose_mask(state.inside, _DOWNSAMPLING * state.grid.spacing, margin)
        self._image = normalizer.extract_image(self._grid, state.pixels)
        level_set = self._grid.resample_from(state.level_set, state.grid)
        target_weight = np.clip((coupling * _RIM_WIDTH - level_set) / _DOWNSAMPLING + 0.5, 0, 1)
        context_weight = coupling * PARAMETERS.context_weight * compute_band_weight(level_set, _CONTEXT_SIGMA)
        frame_mask = self._grid.compute_frame_mask(state.pixels.shape)
        self._weight = np.maximum(target_weight, context_weight) * frame_mask + 1e-6

    def search_region(self, pixels: np.ndarray, center: np.ndarray, radii: float, scale: float = 1.0) -> Match:
        """Return the best match at `scale` within `radii` target radii of `center`, penalized by its distance."""
        grid, spacing = self._grid, self._grid.spacing
        corners = np.array([grid.origin, grid.origin + spacing * grid.shape[::-1]]) - self._center
        search_grid = PatchGrid.from_points(center + scale * corners, spacing, radii * self._radius + 1)
        row_count, column_count = (round(scale * size) for size in grid.shape)
        scaled_grid = PatchGrid(grid.origin, spacing / scale, (row_count, column_count))
        ncc = _correlate_weighted(
            self._normalizer.extract_image(search_grid, pixels),
            scaled_grid.resample_from(self._image, grid),
            scaled_grid.resample_from(self._weight, grid),
        )
        first_center = search_grid.origin - scale * corners[0]
        expected_column, expected_row = ((center - first_center) / spacing).tolist()
        rows, columns = (np.arange(size, dtype=np.float32) for size in ncc.shape)
        distance = _DOWNSAMPLING * np.sqrt((rows[:, None] - expected_row) ** 2 + (columns - expected_column) ** 2)
        # The prior on the distance has a heavy tail, so that a clear match is accepted anywhere.
        distance_cost = PARAMETERS.distance_cost * np.log1p(distance / _DISTANCE_SCALE)
        cost = _compute_match_cost(ncc) + distance_cost
        row, column = np.unravel_index(cost.argmin(), cost.shape)
        total_cost = float(cost[row, column]) + PARAMETERS.scale_cost * (scale != 1)
        return Match(self._center, first_center + spacing * (column, row), scale, float(ncc[row, column]), total_cost)


def find_target(
    previous: TargetState, pixels: np.ndarray, normalizer: IntensityNormalizer, occlusion_weight: float
) -> Match:
    """Search the frame `pixels` near `previous`; if that matches poorly, also farther and at other scales."""
    template = Template(previous, normalizer, occlusion_weight)
    match = template.search_region(pixels, previous.center, 0.7)
    if match.ncc >= PARAMETERS.sufficient_ncc:
        return match
    match = template.search_region(pixels, previous.center, PARAMETERS.search_radii)
    if occlusion_weight < 0.5 and match.ncc < PARAMETERS.confident_ncc:
        # The target may have started to move independently. Without surroundings, few pixels match by chance.
        isolated_template = Template(previous, normalizer, 1.0)
        isolated_match = isolated_template.search_region(pixels, previous.center, PARAMETERS.search_radii)
        area_px = np.count_nonzero(previous.inside) * previous.grid.spacing.prod()
        if isolated_match.cost + PARAMETERS.isolation_cost * (1 + 300 / area_px) < match.cost:
            template, match = isolated_template, isolated_match
    if match.ncc >= PARAMETERS.sufficient_ncc:
        return match
    scales = PARAMETERS.scale_step, 1 / PARAMETERS.scale_step
    if match.ncc > PARAMETERS.chance_ncc:
        center, radii = match.target_center, 0.4
        match = replace(match, cost=_compute_match_cost(match.ncc))
    else:
        center, radii = previous.center, PARAMETERS.search_radii
    candidates = [match, *(template.search_region(pixels, center, radii, scale) for scale in scales)]
    return min(candidates, key=lambda candidate: candidate.cost)


def _compute_match_cost(ncc: Any) -> Any:
    return np.log(1.02 - np.maximum(ncc, PARAMETERS.chance_ncc))


def _correlate_weighted(image: np.ndarray, template: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the NCC of `template`, with `weight`, at each position within `image`."""
    centered = template - compute_weighted_mean(template, weight)
    kernel = weight * centered / np.sqrt((weight * centered**2).sum() + 1e-9)
    covariance = cv2.matchTemplate(image, kernel, cv2.TM_CCORR)
    intensity_sum = cv2.matchTemplate(image, weight, cv2.TM_CCORR)
    square_sum = cv2.matchTemplate(image * image, weight, cv2.TM_CCORR)
    weight_sum = weight.sum()
    variance = np.maximum(square_sum - intensity_sum**2 / weight_sum, 1e-4 * weight_sum)
    return np.minimum(covariance / np.sqrt(variance), 1)
