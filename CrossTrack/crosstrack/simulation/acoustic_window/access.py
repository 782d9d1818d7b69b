"""Where a probe can physically be: on the skin, above the couch, and clear of limbs, devices and beams."""

import numpy as np

from ...data import Volume
from ...data.treatment import Treatment
from ..anatomy.body_surface import MIN_TISSUE_HU, SPACING_MM, get_body_surface
from ..grids import compute_foreground_points
from ..ultrasound.placement import compute_lateral_axis
from ..ultrasound.transducers import Transducer

MAX_GAP_MM = 8.0
"""Gel and the compression of the skin close a gap of this width under the face."""
MAX_UNDERSIDE_DEG = 20.0
"""Neither the skin normal nor the housing may point further below the horizontal."""

_MAX_SKIN_DISTANCE_MM = 400.0
_REFINEMENT_OFFSETS_MM = np.arange(-8, 12, 0.5)
_MAX_SKIN_ERROR_MM = 6.0
_SCANNED_AIR_MM = 2.0
_NOSE_LENGTH_MM = 40.0  # This part of the housing may press into the skin.
_COMPRESSION_MM = 6.0
_MAX_SKIN_HU = 110  # Acrylic and carbon fiber are denser.
_FOAM_CONTRAST_HU = 45
_MIN_LATERAL_DEG = 60.0
_DISK_SPACING_MM = 10.0
_BATCH_SIZE = 64


class ProbeAccess:
    """Geometric tests of n placements, given by their faces `skin_ras` (n, 3) and unit axes `axes_ras` (n, 3)."""

    def __init__(self, ct: Volume, transducer: Transducer, treatment: Treatment) -> None:
        self._ct, self._transducer, self._treatment = ct, transducer, treatment
        self._surface = get_body_surface(ct)
        body_ras = compute_foreground_points(Volume(self._surface.mask, self._surface.depth.ijk_to_ras))
        self._couch_height_mm = (body_ras @ treatment.up_ras).min()

    def locate_skin(self, origin_ras: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return the (n, 3) points at which rays from `origin_ras` first leave the body or the CT."""
        steps_mm = np.arange(0, _MAX_SKIN_DISTANCE_MM, SPACING_MM)
        points_ras = origin_ras + steps_mm[:, None] * directions[:, None]
        is_outside = (self._surface.depth.sample_nearest(points_ras) < 0) | ~self._surface.is_scanned(points_ras)
        is_outside[:, -1] = True
        distances_mm = np.maximum(steps_mm[is_outside.argmax(axis=1), None] + _REFINEMENT_OFFSETS_MM, 1)

        # At the CT's own resolution, the first air separates the skin from a sheet or a mask that lies close to it.
        points_ras = origin_ras + distances_mm[..., None] * directions[:, None]
        is_air = self._ct.sample(points_ras) < MIN_TISSUE_HU
        is_outside = is_air & (self._surface.depth.sample(points_ras) < _MAX_SKIN_ERROR_MM)
        is_outside |= ~self._surface.is_scanned(points_ras)
        is_outside[:, -1] = True
        return points_ras[np.arange(len(directions)), np.maximum(is_outside.argmax(axis=1) - 1, 0)]

    def is_scanned(self, skin_ras: np.ndarray, axes_ras: np.ndarray) -> np.ndarray:
        """Return whether the CT continues behind each face, so that it shows the skin there."""
        return self._surface.is_scanned(skin_ras - _SCANNED_AIR_MM * axes_ras)

    def is_under_patient(self, skin_ras: np.ndarray, axes_ras: np.ndarray) -> np.ndarray:
        """Return whether the skin or the housing faces the couch."""
        normals = self._surface.compute_normals(skin_ras) * self.is_scanned(skin_ras, axes_ras)[:, None]
        downward = np.maximum(axes_ras @ self._treatment.up_ras, -normals @ self._treatment.up_ras)
        return downward > np.sin(np.radians(MAX_UNDERSIDE_DEG))

    def compute_tilts_deg(self, skin_ras: np.ndarray, axes_ras: np.ndarray) -> np.ndarray:
        """Return the angle between each axis and the inward skin normal."""
        cosines = -np.sum(self._surface.compute_normals(skin_ras) * axes_ras, axis=1)
        return np.degrees(np.arccos(np.clip(cosines, -1, 1)))

    def compute_contact_fractions(self, skin_ras: np.ndarray, axes_ras: np.ndarray) -> np.ndarray:
        """Return the fraction of each face within `MAX_GAP_MM` of scanned skin; 0 if its center is off the skin."""
        radial = compute_lateral_axis(axes_ras[:, None], np.arange(0, 360, 30))
        radii_mm = self._transducer.footprint_mm / 2 * np.tile([1, 0.6], 6)
        points_ras = skin_ras[:, None] + radii_mm[:, None] * radial
        center_depths_mm = self._surface.depth.sample(skin_ras)
        depths_mm = self._surface.depth.sample(points_ras) - center_depths_mm[:, None]
        # An edge of a tilted face may be in the air beyond the CT, so the test is of the tissue below it.
        is_scanned = self._surface.is_scanned(points_ras + MAX_GAP_MM * axes_ras[:, None])
        is_on_skin = np.abs(center_depths_mm) < _MAX_SKIN_ERROR_MM
        return np.mean((depths_mm > -MAX_GAP_MM) & is_scanned, axis=1) * is_on_skin

    def is_obstructed(self, skin_ras: np.ndarray, axes_ras: np.ndarray, target_ras: np.ndarray) -> np.ndarray:
        """Return whether the housing meets the body, a device or the couch, or a limb covers a target in the trunk."""
        radius_mm = self._transducer.housing_diameter_mm / 2
        centers_ras = self._compute_disk_centers(skin_ras, axes_ras, _NOSE_LENGTH_MM)
        is_near = self._surface.clearance.sample(centers_ras) < min(radius_mm, 0.7 * _NOSE_LENGTH_MM) - _COMPRESSION_MM
        is_below_couch = centers_ras @ self._treatment.up_ras < self._couch_height_mm + radius_mm
        is_on_limb = ~self._surface.is_trunk(skin_ras) & self._surface.is_trunk(target_ras)
        is_colliding = (is_near & self._ct.contains(centers_ras) | is_below_couch).any(axis=1)
        return is_colliding | is_on_limb | self._is_on_device(skin_ras, axes_ras)

    def compute_beam_distances_mm(self, skin_ras: np.ndarray, axes_ras: np.ndarray) -> np.ndarray:
        """Return (2, n): the distances of each housing from the nearest field and the nearest beam axis."""
        distances_mm = np.full((2, len(skin_ras)), np.inf)
        for start in range(0, len(skin_ras), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            centers_ras = self._compute_disk_centers(skin_ras[batch], axes_ras[batch], 0)
            normals_ras = np.repeat(axes_ras[batch], centers_ras.shape[1], axis=0)
            for beam in self._treatment.beams:
                disk_distances_mm = beam.compute_disk_distances_mm(
                    centers_ras.reshape(-1, 3), normals_ras, self._transducer.housing_diameter_mm / 2
                )
                housing_distances_mm = np.reshape(disk_distances_mm, (2, len(centers_ras), -1)).min(axis=-1)
                distances_mm[:, batch] = np.minimum(distances_mm[:, batch], housing_distances_mm)
        return distances_mm

    def _is_on_device(self, skin_ras: np.ndarray, axes_ras: np.ndarray) -> np.ndarray:
        """Detect devices in contact with the skin, which the body surface cannot separate from tissue or air."""

        def sample_axes(start_mm: float, end_mm: float) -> np.ndarray:
            return self._ct.sample(skin_ras[:, None] + np.linspace(start_mm, end_mm, 9)[:, None] * axes_ras[:, None])

        has_air = sample_axes(-4, 0).min(axis=1) < MIN_TISSUE_HU
        is_plate = np.median(sample_axes(2, 7), axis=1) > _MAX_SKIN_HU
        # Foam at the patient's side is a cushion. On top it is a blanket, which is removed for the probe.
        is_lateral = -axes_ras @ self._treatment.up_ras < np.cos(np.radians(_MIN_LATERAL_DEG))
        is_foam = np.median(sample_axes(-_NOSE_LENGTH_MM, -8), axis=1) > self._surface.air_hu + _FOAM_CONTRAST_HU
        return ~has_air | is_plate | is_lateral & is_foam & self._ct.contains(skin_ras - _NOSE_LENGTH_MM / 2 * axes_ras)

    def _compute_disk_centers(self, skin_ras: np.ndarray, axes_ras: np.ndarray, start_mm: float) -> np.ndarray:
        """Return the (n, disks, 3) centers of cross-sections of the housing, from `start_mm` behind the face."""
        length_mm = self._transducer.housing_length_mm
        distances_mm = np.linspace(start_mm, length_mm, int(np.ceil((length_mm - start_mm) / _DISK_SPACING_MM)) + 1)
        return skin_ras[:, None] - distances_mm[:, None] * axes_ras[:, None]
