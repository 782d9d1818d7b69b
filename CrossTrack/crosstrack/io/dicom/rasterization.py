"""Rasterize planar contours, and assign a thickness to the slices of a structure."""

from collections.abc import Callable, Sequence

import numpy as np

from ...data import Volume
from ...data.affine import translation
from ...errors import InputError
from ..limits import validate_byte_count

PLANE_TOLERANCE_MM = 0.06
MAX_SLICE_SPACING_MM = 12.0
"""A wider gap between slices is empty space."""

_MIN_PIXEL_SPACING_MM = 0.25
_MAX_PIXELS_PER_AXIS = 400
_MAX_OUT_OF_PLANE_MM = 0.3
_MAX_HOLE_PROTRUSION = 0.02
"""The fraction of a hole's area that may lie outside the contour around it."""

type Slabs = tuple[np.ndarray, np.ndarray]
"""The (n,) lower and upper bounds of slices, in mm along their normal."""


def rasterize_contours(
    contours_ras: Sequence[np.ndarray], get_slabs: Callable[[np.ndarray, np.ndarray], Slabs], *, xor: bool = False
) -> Volume | None:
    """Rasterize closed planar contours on a grid that is aligned with their planes.

    Parameters
    ----------
    contours_ras : sequence of (n, 3) ndarray
        Vertices in mm.
    get_slabs : callable
        Maps the sorted positions of the contour planes and their unit normal to the slab of each plane.
    xor : bool
        Combine the contours of a plane by exclusive or. By default they are united, and nested ones are holes.

    Returns
    -------
    Volume or None
        A boolean mask; None if the contours enclose no area.
    """
    axes = _compute_plane_axes(contours_ras)
    if axes is None:
        return None
    contours = [contour @ axes.T for contour in contours_ras]
    if max(np.ptp(contour[:, 2]) for contour in contours) > _MAX_OUT_OF_PLANE_MM:
        raise InputError("The contours of the structure do not lie in parallel planes.")
    contour_positions = np.array([contour[:, 2].mean() for contour in contours])
    plane_positions = find_distinct_positions(contour_positions)
    plane_indices = np.abs(contour_positions[:, np.newaxis] - plane_positions).argmin(axis=1)

    points = np.concatenate(contours)[:, :2]
    spacing_mm = max(_MIN_PIXEL_SPACING_MM, np.ptp(points, axis=0).max() / _MAX_PIXELS_PER_AXIS)
    origin = points.min(axis=0) - 0.37 * spacing_mm  # keeps pixel centers off the round coordinates of vertices
    column_count, row_count = (((points.max(axis=0) - origin) / spacing_mm).astype(int) + 2).tolist()
    validate_byte_count(len(plane_positions) * row_count * column_count)
    masks = np.zeros((len(plane_positions), row_count, column_count), bool)
    for plane_index, mask in enumerate(masks):
        polygons = [
            (contours[index][:, :2] - origin) / spacing_mm for index in np.flatnonzero(plane_indices == plane_index)
        ]
        mask[:] = fill_polygons(polygons, mask.shape) if xor else _combine_polygons(polygons, mask.shape)
    plane_to_ras = np.eye(4)
    plane_to_ras[:3, :3] = axes.T
    plane_to_ras = plane_to_ras @ translation([*origin, 0]) @ np.diag([spacing_mm, spacing_mm, 1, 1])
    return stack_slabs(masks, get_slabs(plane_positions, axes[2]), plane_to_ras)


def fill_polygons(polygons: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask of `shape` by the even-odd rule, for polygons of (n, 2) (column, row) vertices.

    This scanline fill gives the same pixels as `skimage.draw.polygon`, which tests every pixel against every edge.
    """
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    scanlines = np.arange(shape[0])[:, np.newaxis]
    rows, edge_indices = np.nonzero((starts[:, 1] <= scanlines) != (ends[:, 1] <= scanlines))
    x0, y0 = starts[edge_indices].T
    x1, y1 = ends[edge_indices].T
    columns = np.clip(np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)), 0, shape[1]).astype(int)
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def find_distinct_positions(positions_mm: np.ndarray) -> np.ndarray:
    """Return the sorted slice positions, with those that differ only by rounding merged."""
    sorted_positions = np.sort(positions_mm)
    return sorted_positions[np.diff(sorted_positions, prepend=-np.inf) > PLANE_TOLERANCE_MM]


def estimate_slice_spacing(positions_mm: np.ndarray) -> float:
    """Return the lower quartile of the gaps between two or more sorted slice positions."""
    return float(np.quantile(np.diff(positions_mm), 0.25, method="lower"))


def find_empty_gaps(positions_mm: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Return which of the n - 1 gaps between sorted slices omit slices, given the nominal `spacing_mm`.

    A wide gap is a region of thicker slices if it repeats three times, or twice at an end of the stack.
    Above both 5 mm and 2.6 times `spacing_mm` it must repeat five times, because separate parts are then more likely.
    """
    gaps_mm = np.diff(positions_mm)
    is_empty = gaps_mm >= 1.6 * spacing_mm
    run_starts = np.flatnonzero(np.abs(np.diff(gaps_mm)) >= 2 * PLANE_TOLERANCE_MM) + 1
    for run in np.split(np.arange(len(gaps_mm)), run_starts):
        is_thick = len(run) > 2 or (len(run) == 2 and (run[0] == 0 or run[-1] == len(gaps_mm) - 1))
        is_thick = is_thick and (len(run) > 4 or gaps_mm[run[0]] <= max(5.1, 2.6 * spacing_mm))
        if is_thick and gaps_mm[run[0]] <= min(MAX_SLICE_SPACING_MM, 4.1 * spacing_mm):
            # The gap at the transition is the mean of both thicknesses.
            neighborhood = slice(max(run[0] - 1, 0), run[-1] + 2)
            is_empty[neighborhood] &= gaps_mm[neighborhood] > gaps_mm[run[0]] + 2 * PLANE_TOLERANCE_MM
    return is_empty


def compute_slabs(positions_mm: np.ndarray, spacing_mm: float, is_empty: np.ndarray | None = None) -> Slabs:
    """Return slabs that extend halfway to the adjacent slices, and are symmetric beside an empty gap.

    Parameters
    ----------
    positions_mm : (n,) ndarray
        Sorted slice positions.
    spacing_mm : float
        The thickness of a slice without neighbors.
    is_empty : (n - 1,) bool ndarray, optional
        By default the result of `find_empty_gaps`.
    """
    is_empty = find_empty_gaps(positions_mm, spacing_mm) if is_empty is None else is_empty
    half_gaps = np.where(is_empty, np.nan, np.diff(positions_mm)) / 2
    below, above = np.insert(half_gaps, 0, np.nan), np.append(half_gaps, np.nan)
    fallback = np.nan_to_num(np.fmin(below, above), nan=spacing_mm / 2)
    lower_bounds = positions_mm - np.where(np.isnan(below), fallback, below)
    return lower_bounds, positions_mm + np.where(np.isnan(above), fallback, above)


def stack_slabs(masks: np.ndarray, slabs: Slabs, plane_to_ras: np.ndarray) -> Volume:
    """Resample (n, rows, columns) masks to evenly spaced layers. `plane_to_ras` maps (column, row, mm) to RAS."""
    lower_bounds, upper_bounds = slabs
    thickness_mm = float(np.median(upper_bounds - lower_bounds))
    offsets_mm = np.append(lower_bounds, upper_bounds) - lower_bounds[0]
    min_thickness_mm = float((upper_bounds - lower_bounds).min())
    for layer_mm in (thickness_mm, min_thickness_mm / 2, min_thickness_mm / 4, min_thickness_mm / 8):
        if np.abs(offsets_mm / layer_mm - np.round(offsets_mm / layer_mm)).max() < 0.05:
            break
    layer_count = round(offsets_mm.max() / layer_mm)
    validate_byte_count(layer_count * masks[0].size)
    layer_positions = lower_bounds[0] + layer_mm * (np.arange(layer_count) + 0.5)
    voxels = np.zeros((layer_count, *masks.shape[1:]), bool)
    for mask, lower_bound, upper_bound in zip(masks, lower_bounds, upper_bounds, strict=True):
        voxels[(lower_bound <= layer_positions) & (layer_positions < upper_bound)] = mask
    return Volume(voxels, plane_to_ras @ translation([0, 0, layer_positions[0]]) @ np.diag([1, 1, layer_mm, 1]))


def _combine_polygons(polygons: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return the union of the polygons, where a polygon that is nested in another is a hole in it."""
    masks = [fill_polygons([polygon], shape).ravel() for polygon in polygons]
    pixel_indices = list(map(np.flatnonzero, masks))

    def is_nested(inner: int, outer: int) -> bool:
        inner_area, outer_area = len(pixel_indices[inner]), len(pixel_indices[outer])
        if not 0 < inner_area < 0.995 * outer_area:
            return False
        protrusion = np.count_nonzero(~masks[outer][pixel_indices[inner]])
        # A redrawn copy protrudes about as much as it recedes.
        return bool(protrusion <= min(_MAX_HOLE_PROTRUSION * inner_area, 0.1 * (outer_area - inner_area)))

    indices = range(len(polygons))
    descendants = [{inner for inner in indices if is_nested(inner, outer)} for outer in indices]

    def unite_outermost(members: set[int]) -> np.ndarray:
        union = np.zeros(len(masks[0]), bool)
        for index in members.difference(*(descendants[member] for member in members)):
            union |= regions[index]
        return union

    regions: dict[int, np.ndarray] = {}
    for index in sorted(indices, key=lambda index: len(pixel_indices[index])):
        regions[index] = masks[index] & ~unite_outermost(descendants[index])
    return unite_outermost(set(indices)).reshape(shape)


def _compute_plane_axes(contours: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return (3, 3) unit rows: two in the plane of the largest contour, then its normal. None if it has no area."""
    area_vectors = [
        np.cross(contour - contour[0], np.roll(contour, -1, axis=0) - contour[0]).sum(axis=0) for contour in contours
    ]
    normal = max(area_vectors, key=np.linalg.norm, default=np.zeros(3))
    if np.linalg.norm(normal) < 1e-6:
        return None
    dominant_axis = np.abs(normal).argmax()
    normal = normal * np.sign(normal[dominant_axis]) / np.linalg.norm(normal)
    column_axis = np.cross(np.eye(3)[(dominant_axis + 2) % 3], normal)
    column_axis /= np.linalg.norm(column_axis)
    return np.array([column_axis, np.cross(normal, column_axis), normal])
