"""Convert 3D masks to closed planar contours on the slices of a scan."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from ...data import Volume
from ...data.affine import transform_points
from ...data.segment_mask import SegmentMask

# A rank-1 lattice in the unit cube, which is stratified along each axis.
_VOXEL_SAMPLES = (np.outer(np.arange(19), (1, 7, 11)) % 19 + 0.5) / 19
_OCCUPANCY_LEVELS = np.arange(0.05, 1, 0.1)
_MAX_DISTANCE_PX = 8.0


def compute_slab_contours(
    masks: Mapping[str, Volume], subsets: Mapping[str, list[str]], slice_to_ras: np.ndarray, slab_mm: np.ndarray
) -> dict[str, list[np.ndarray]]:
    """Return the contours of each mask on one slice, which represents a slab.

    The contours enclose the mean of the mask's cross-sectional area over the slab. This preserves its volume and
    centroid, which a section through the center of a thick slice does not.

    Parameters
    ----------
    masks : mapping of str to Volume
    subsets : mapping of str to list of str
        For a mask, the preceding masks whose contours it must enclose.
    slice_to_ras : (4, 4) ndarray
        Maps the column, the row and the distance from the slice in mm to RAS.
    slab_mm : (2,) ndarray
        The distances of the slab's faces from the slice.

    Returns
    -------
    dict of str to list of (n, 3) ndarray
        In RAS mm.
    """
    corners = np.vstack([transform_points(np.linalg.inv(slice_to_ras), mask.corners_ras) for mask in masks.values()])
    start, stop = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
    if stop[2] < slab_mm[0] or start[2] > slab_mm[1]:
        return {name: [] for name in masks}
    pixels = np.dstack(np.meshgrid(np.arange(start[0], stop[0] + 1), np.arange(start[1], stop[1] + 1), 0))
    offsets = _VOXEL_SAMPLES * (1, 1, np.ptp(slab_mm)) + (-0.5, -0.5, slab_mm[0])
    samples = pixels[:, :, np.newaxis] + offsets

    sections: dict[str, np.ndarray] = {}
    contours = {}
    for name, mask in masks.items():
        kji = np.moveaxis(transform_points(mask.ras_to_ijk @ slice_to_ras, samples), -1, 0)[::-1]
        occupancy = ndimage.map_coordinates(mask.voxels, kji, np.float32, order=0, mode="grid-constant").mean(axis=-1)
        required = np.zeros(occupancy.shape, bool)
        for subset_name in subsets.get(name, ()):
            required |= sections[subset_name]
        sections[name] = _select_pixels(occupancy, required)
        contours[name] = [
            transform_points(slice_to_ras, np.pad(polygon + start[:2], ((0, 0), (0, 1))))
            for polygon in _trace_polygons(sections[name])
        ]
    return contours


def _select_pixels(occupancy: np.ndarray, required: np.ndarray) -> np.ndarray:
    """Return `required` and the innermost other pixels, up to a count equal to the sum of `occupancy`.

    Pixels are ranked by their summed signed distance to the level sets of `occupancy`. This interpolates the shape
    between the slab's faces, whereas a threshold would select one of them and displace an oblique structure.
    """
    score = np.where(required, np.inf, occupancy)
    for level in _OCCUPANCY_LEVELS:
        if (inside := occupancy > level).any():
            distance_px = ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)
            score += distance_px.clip(-_MAX_DISTANCE_PX, _MAX_DISTANCE_PX)
    score[(occupancy == 0) & ~required] = -np.inf
    selected = required.copy()
    selected.flat[np.argsort(-score, axis=None, kind="stable")[: round(float(occupancy.sum()))]] = True
    return selected


def _trace_polygons(section: np.ndarray) -> list[np.ndarray]:
    """Return an (n, 2) polygon of columns and rows for each connected component.

    Holes are joined to their outer contour by a channel of zero width, the keyhole technique of DICOM PS3.3 C.8.8.6,
    because readers disagree on whether a nested contour is a hole.
    """
    labels, component_count = ndimage.label(section, np.ones((3, 3)))
    polygons = []
    for label in range(1, component_count + 1):
        polygon, *holes = sorted(SegmentMask.from_mask(labels == label).contours, key=lambda curve: curve[:, 0].min())
        for hole in holes:
            distances = np.linalg.norm(polygon[:, np.newaxis] - hole, axis=-1)
            outer_index, hole_index = np.unravel_index(distances.argmin(), distances.shape)
            closed_hole = np.vstack([hole[hole_index:], hole[: hole_index + 1]])
            polygon = np.vstack([polygon[: outer_index + 1], closed_hole, polygon[outer_index:]])
        is_corner = (np.roll(polygon, 1, axis=0) + np.roll(polygon, -1, axis=0) != 2 * polygon).any(axis=1)
        polygons.append(polygon[is_corner])
    return polygons
