"""The patient's skin in a CT, without the couch, sheets and immobilization devices."""

from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage

from ...data import Volume
from ...errors import InputError
from ..grids import build_box_grid, compute_voxel_centers

SPACING_MM = 4.0
MIN_TISSUE_HU = -400
MAX_AIR_HU = -930  # lung parenchyma is denser
MAX_EXTENT_MM = 2500

_MAX_PADDING_HU = -1400  # below the noise of air
_MIN_LUNG_HU = -950
_MIN_LUNG_RADIUS_VOXELS = 6
_MAX_LIMB_RADIUS_MM = 55.0
_TRUNK_MARGIN_MM = 12.0
_MIN_COUCH_SLICE_FRACTION = 0.95
_IN_SLICE_NEIGHBORS = ndimage.generate_binary_structure(2, 1)[None]


class BodySurface:
    """The patient's body on an isotropic grid of `SPACING_MM` along R, A and S.

    The boundary of the CT and of its reconstructed field of view does not count as skin.

    Attributes
    ----------
    mask : (k, j, i) ndarray of bool
        The body, including lungs, gas, and limbs that touch it.
    depth : Volume
        Signed distance below the skin in mm; negative outside.
    air_hu : float
        The CT value of the air around the patient.
    """

    def __init__(self, ct: Volume) -> None:
        min_ras, max_ras = ct.corners_ras.min(axis=0), ct.corners_ras.max(axis=0)
        if (extent_mm := (max_ras - min_ras).max()) > MAX_EXTENT_MM:
            raise InputError(f"The CT extent is {extent_mm:.0f} mm; the limit is {MAX_EXTENT_MM} mm.")
        self._grid = build_box_grid(min_ras, max_ras, SPACING_MM)
        points_ras = compute_voxel_centers(self._grid)
        hu = ct.sample(points_ras)
        if not ((hu > MIN_TISSUE_HU) & ct.contains(points_ras)).any():
            raise InputError(f"The CT has no value above {MIN_TISSUE_HU}; expected tissue in Hounsfield units.")
        self._ct = replace(ct)  # A reference to the key of the cache would keep its entry alive.
        self._padding_masks = _find_constant_padding(ct)
        is_scanned = self.is_scanned(points_ras)
        self._solid_mask = _segment_solids(hu, is_scanned)
        air_hu = hu[is_scanned & ~self._solid_mask]
        self.air_hu = float(np.percentile(air_hu, 30)) if air_hu.size else -1000.0
        connected_mask = _select_largest_component(self._solid_mask)
        if not is_scanned.all():  # Continue the body beyond the field of view.
            nearest = ndimage.distance_transform_edt(~is_scanned, return_distances=False, return_indices=True)
            connected_mask = connected_mask[tuple(nearest)]
        self._trunk_mask = _segment_trunk(connected_mask)
        # A solid couch top or board touches the back, and has the same cross-section in every slice.
        is_couch = ~self._trunk_mask & (connected_mask.mean(axis=0) >= _MIN_COUCH_SLICE_FRACTION)
        self.mask = _select_largest_component(connected_mask & ~is_couch)
        self.depth = Volume(_compute_signed_distance_mm(self.mask), self._grid.ijk_to_ras)

    @cached_property
    def clearance(self) -> Volume:
        """Distance in mm from the body and from all other thick, dense objects, such as an arm or a board."""
        distance_mm = SPACING_MM * (ndimage.distance_transform_edt(~self._solid_mask) - 0.5)
        return Volume(distance_mm.astype(np.float32), self._grid.ijk_to_ras)

    def is_scanned(self, points_ras: np.ndarray) -> np.ndarray:
        """Return whether each point (..., 3) in RAS mm is in the CT's reconstructed field of view."""
        is_scanned = self._ct.contains(points_ras) & (self._ct.sample_nearest(points_ras) > _MAX_PADDING_HU)
        for mask in self._padding_masks:
            if mask.voxels.any():
                is_scanned &= ~mask.sample_nearest(points_ras)
        return is_scanned

    def is_trunk(self, points_ras: np.ndarray) -> np.ndarray:
        """Return whether each point (..., 3) in RAS mm is in or next to the trunk, as opposed to a limb."""
        return Volume(self._trunk_mask, self._grid.ijk_to_ras).sample_nearest(points_ras)

    def compute_normals(self, points_ras: np.ndarray) -> np.ndarray:
        """Return the outward unit normals (..., 3) of the skin near points (..., 3); zero where it is undefined."""
        offsets_mm = 1.5 * SPACING_MM * np.eye(3)
        points_ras = points_ras[..., None, :]
        gradients = self.depth.sample(points_ras - offsets_mm) - self.depth.sample(points_ras + offsets_mm)
        return gradients / np.maximum(np.linalg.norm(gradients, axis=-1, keepdims=True), 1e-6)


_BODY_SURFACE_CACHE: WeakKeyDictionary[Volume, BodySurface] = WeakKeyDictionary()


def get_body_surface(ct: Volume) -> BodySurface:
    """Return the `BodySurface` of `ct`, which is cached for the lifetime of the volume."""
    if ct not in _BODY_SURFACE_CACHE:
        _BODY_SURFACE_CACHE[ct] = BodySurface(ct)
    return _BODY_SURFACE_CACHE[ct]


def _find_constant_padding(ct: Volume) -> list[Volume]:
    """Return two masks that broadcast to the CT: the blank slices, and the pixels outside the field of view.

    Padding that has the value of air is constant, whereas scanned air is noisy.
    """
    slice_axis = 2 - int(np.abs(ct.ijk_to_ras[2, :3] / ct.spacing_mm).argmax())
    slices = np.moveaxis(ct.voxels, slice_axis, 0)
    slice_maxima = slices.max(axis=(1, 2))
    is_blank = (slice_maxima == slices.min(axis=(1, 2))) & (slice_maxima < MIN_TISSUE_HU)
    first_index, last_index = np.flatnonzero(~is_blank)[[0, -1]]
    slices = slices[first_index : last_index + 1]
    maxima = slices.max(axis=0)
    is_constant = (maxima == slices.min(axis=0)) & (maxima < MIN_TISSUE_HU)
    field_of_view = ndimage.binary_fill_holes(~is_constant)
    if field_of_view.all() or not _is_field_of_view(field_of_view, slices, maxima[is_constant].max()):
        field_of_view = np.ones_like(field_of_view)
    masks = (is_blank[:, None, None], ~field_of_view[None])
    return [Volume(np.moveaxis(mask, 0, slice_axis), ct.ijk_to_ras) for mask in masks]


def _is_field_of_view(region: np.ndarray, slices: np.ndarray, padding_hu: float) -> bool:
    """Return whether the non-constant (rows, columns) `region` is the field of view, and not just the body.

    The latter is the case in a noise-free phantom, and in a CT that is masked outside the skin.
    """
    area = np.count_nonzero(region)
    if area < 0.98 * np.count_nonzero(_fill_between(region)):
        return False
    is_inscribed_circle = region.shape[0] == region.shape[1] and abs(area / region.size - np.pi / 4) < 0.02
    rim_hu = slices[:, _dilate(~region, 6) & ~_dilate(~region, 3)]
    is_air = rim_hu < MAX_AIR_HU
    noisy_count = np.count_nonzero(is_air & (rim_hu != padding_hu))
    return bool(is_inscribed_circle or noisy_count > max(0.02 * rim_hu.size, 0.3 * np.count_nonzero(is_air)))


def _segment_solids(hu: np.ndarray, is_scanned: np.ndarray) -> np.ndarray:
    """Return the objects that are dense and at least three voxels thick, with the lungs and gas that they enclose."""
    tissue_mask = (hu > MIN_TISSUE_HU) & is_scanned
    core_mask = _open(tissue_mask)
    is_between = _fill_between(_select_largest_component(core_mask if core_mask.any() else tissue_mask))
    # The lungs support a thin chest wall, which the opening would otherwise remove like a sheet. Unlike a blanket
    # under a sheet, they are thick or lie between tissue.
    enclosed_mask = _open(~tissue_mask & (hu > _MIN_LUNG_HU) & _fill_holes(tissue_mask))
    thick_mask = ndimage.binary_erosion(enclosed_mask, iterations=_MIN_LUNG_RADIUS_VOXELS)
    lung_mask = ndimage.binary_propagation(thick_mask, mask=enclosed_mask) | enclosed_mask & is_between
    solid_mask = _fill_holes(_open(tissue_mask | _dilate(lung_mask, 1)))

    # Lung or gas that the field of view cuts is not enclosed. The outside is air that does not lie between tissue.
    labels, label_count = ndimage.label(_open(~solid_mask & is_scanned))
    is_outside = np.zeros(label_count + 1, bool)
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        component_mask = labels[window] == label
        lower_quartile_hu, median_hu = np.percentile(hu[window][component_mask], (25, 50))
        max_between_fraction = 0.6 if median_hu < MAX_AIR_HU else 0.15
        is_outside[label] = (
            lower_quartile_hu < MAX_AIR_HU and is_between[window][component_mask].mean() < max_between_fraction
        )
    is_passable = ~solid_mask & is_scanned & (is_outside[labels] | (labels == 0))
    return is_scanned & ~ndimage.binary_propagation(is_outside[labels], mask=is_passable)


def _segment_trunk(body_mask: np.ndarray) -> np.ndarray:
    """Open the body with a ball that fits in the trunk but not in a limb, at half resolution, and add a margin."""
    coarse_mask = body_mask[::2, ::2, ::2]
    if coarse_mask.all() or not coarse_mask.any():
        return np.ones_like(body_mask)
    depth_mm = ndimage.distance_transform_edt(coarse_mask, 2 * SPACING_MM)
    radius_mm = min(_MAX_LIMB_RADIUS_MM, 0.6 * depth_mm.max())
    distance_mm = ndimage.distance_transform_edt(depth_mm < radius_mm, 2 * SPACING_MM)
    return (distance_mm < radius_mm + _TRUNK_MARGIN_MM)[np.ix_(*(np.arange(size) // 2 for size in body_mask.shape))]


def _compute_signed_distance_mm(body_mask: np.ndarray) -> np.ndarray:
    if body_mask.all():
        return np.full(body_mask.shape, MAX_EXTENT_MM, np.float32)
    inside_voxels, outside_voxels = map(ndimage.distance_transform_edt, (body_mask, ~body_mask))
    distance_mm = SPACING_MM * np.where(body_mask, inside_voxels - 0.5, 0.5 - outside_voxels)
    return ndimage.gaussian_filter(distance_mm.astype(np.float32), 0.8, mode="nearest")


def _select_largest_component(mask: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(mask)
    return labels == np.bincount(labels[mask]).argmax()


def _open(mask: np.ndarray) -> np.ndarray:
    return _dilate(ndimage.binary_erosion(mask, border_value=1), 1)


def _dilate(mask: np.ndarray, radius_voxels: int) -> np.ndarray:
    return ndimage.binary_dilation(mask, iterations=radius_voxels)


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """Fill the holes of each transverse slice, so that the airways do not connect the lungs to the outside."""
    labels, label_count = ndimage.label(~mask, np.pad(_IN_SLICE_NEIGHBORS, ((1, 1), (0, 0), (0, 0))))
    is_hole = np.ones(label_count + 1, bool)
    is_hole[labels[:, [0, -1]]] = is_hole[labels[:, :, [0, -1]]] = False
    return mask | is_hole[labels]


def _fill_between(mask: np.ndarray) -> np.ndarray:
    """Return the elements that have `mask` on both sides along either of the last two axes."""
    is_between = np.zeros_like(mask)
    for axis in (-1, -2):
        has_later = np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
        is_between |= np.logical_or.accumulate(mask, axis) & has_later
    return is_between
