"""The model's surface as patches, and the smooth ways in which the true surface may differ from it."""

from collections.abc import Iterator

import numpy as np

from ...data import TumorModel
from ...data.distance_field import MARGIN_MM
from .parameters import BoundaryParameters

_MAX_SURFACE_POINT_COUNT = 2000
_MIN_PATCH_COUNT = 12
_MAX_AXIAL_NORMAL = 0.2
_TIP_MM = 1.5
_CORE_FRACTION = 0.6
"""Of a tube's radius. A plane that leaves a vessel through its side shows a false end, but not this near the axis."""


class SurfacePatches:
    """Patches of about equal area. Points are in mm relative to the model's centroid.

    Attributes
    ----------
    radius_mm : float
        Distance of the farthest surface point.
    centers, normals : (patch_count, 3) ndarray
        Center and mean outward normal of each patch.
    end_indices : list of int
        For a tubular model, such as a segment of a vessel, the patch of each end. Other shapes have none.
    shape_covariance : (patch_count, patch_count) ndarray
        Covariance of the true surface's outward offsets, for a model with 1 mm RMS of local shape error.
    """

    def __init__(self, model: TumorModel, parameters: BoundaryParameters) -> None:
        field = model.distance_field
        self._spacing_mm = float(field.spacing_mm[0])
        self._corner = (field.ijk_to_ras[:3, 3] - model.centroid_ras).astype(np.float32)
        self._shape = field.voxels.shape
        self._last_index = np.array(self._shape[::-1], np.float32)[:, None] - 1
        self._strides = np.array([1, self._shape[2], field.voxels[0].size], np.float32)
        self._distances = field.voxels.ravel()
        self._gradients = np.stack(np.gradient(field.voxels, self._spacing_mm)[::-1]).reshape(3, -1)
        self._gradients /= np.linalg.norm(self._gradients, axis=0) + 1e-6

        absolute_distances = np.abs(self._distances)
        surface_indices = np.flatnonzero(absolute_distances <= max(self._spacing_mm / 2, absolute_distances.min()))
        surface_points = self._compute_points(surface_indices)
        self.radius_mm = float(np.linalg.norm(surface_points, axis=1).max())
        patch_mm = min(parameters.patch_mm, parameters.max_patch_fraction * self.radius_mm)
        self.centers = _sample_farthest_points(surface_points, patch_mm, parameters.max_patch_count)

        band_indices = np.flatnonzero(absolute_distances < MARGIN_MM + self._spacing_mm)
        self._patch_indices = np.zeros(self._distances.size, np.uint8)
        band_points = self._compute_points(band_indices)
        self._patch_indices[band_indices] = _find_nearest(band_points, self.centers)
        self.end_indices: list[int] = []
        for tip, is_in_line in _find_tube_ends(self._compute_normals(surface_indices), surface_points, band_points):
            self.end_indices.append(len(self.centers))
            self._patch_indices[band_indices[is_in_line]] = len(self.centers)
            self.centers = np.vstack([self.centers, tip])
        self.normals = self._compute_normals(surface_indices)

        length_mm = max(parameters.shape_length_mm, 0.25 * self.radius_mm)
        squared_distances = ((self.centers[:, None] - self.centers) ** 2).sum(axis=2)
        smooth = np.exp(-squared_distances / (2 * length_mm**2))
        rotation = parameters.rotation_sd_rad * np.cross(self.centers, self.normals)
        roughness = parameters.roughness_fraction
        self.shape_covariance = (1 - roughness) * smooth + roughness * np.eye(len(smooth)) + rotation @ rotation.T

    def sample_band(self, points: np.ndarray, half_width_mm: float) -> tuple[np.ndarray, ...]:
        """Find the points (3, n) within `half_width_mm` of the surface.

        Returns
        -------
        point_indices, patch_indices : (m,) ndarray
        distances_mm : (m,) ndarray
            Signed distance to the surface, negative inside.
        gradients : (3, m) ndarray
            Gradient of that distance.
        """
        coordinates, voxels, flat_indices = self._find_voxels(points)
        point_indices = np.flatnonzero(np.abs(self._distances.take(flat_indices)) < half_width_mm)
        flat_indices = flat_indices.take(point_indices)
        gradients = self._gradients.take(flat_indices, axis=1)
        remainders = (coordinates - voxels).take(point_indices, axis=1)
        # A distance field is nearly linear, so a first-order step from the nearest voxel interpolates it well.
        distances_mm = self._distances.take(flat_indices) + self._spacing_mm * np.einsum(
            "ij,ij->j", gradients, remainders
        )
        return point_indices, self._patch_indices.take(flat_indices).astype(np.intp), distances_mm, gradients

    def compute_asymmetry_mm(self, matrix: np.ndarray) -> float:
        """Return the RMS distance from the surface to its image under the (3, 3) linear map `matrix`."""
        distances_mm = self._distances.take(self._find_voxels((matrix @ self.centers.T).astype(np.float32))[2])
        return float(np.sqrt(np.mean(distances_mm**2)))

    def _compute_normals(self, surface_indices: np.ndarray) -> np.ndarray:
        memberships = self._patch_indices[surface_indices] == np.arange(len(self.centers))[:, None]
        return memberships @ self._gradients.T[surface_indices] / np.maximum(memberships.sum(axis=1), 1)[:, None]

    def _find_voxels(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        coordinates = (points - self._corner[:, None]) * np.float32(1 / self._spacing_mm)
        voxels = np.rint(coordinates)
        np.maximum(np.minimum(voxels, self._last_index, out=voxels), 0, out=voxels)
        return coordinates, voxels, (self._strides @ voxels).astype(np.intp)

    def _compute_points(self, flat_indices: np.ndarray) -> np.ndarray:
        ijk = np.column_stack(np.unravel_index(flat_indices, self._shape)[::-1])
        return (ijk * self._spacing_mm + self._corner).astype(np.float32)


def _find_tube_ends(
    normals: np.ndarray, surface_points: np.ndarray, points: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """If the surface is tubular, yield each end's tip and which of `points` lie on the axis near it.

    A tube is long, and most of its surface is parallel to its axis. A V is only the first, and a disc only the second.
    """
    eigenvalues, axes = np.linalg.eigh(normals.T @ normals)
    axis = axes[:, 0]
    if eigenvalues[0] > eigenvalues[1] / 2 or np.median(np.abs(normals @ axis)) > _MAX_AXIAL_NORMAL:
        return
    radius_mm = np.median(np.linalg.norm(np.cross(surface_points, axis), axis=1))
    for outward in (axis, -axis):
        axial_mm = surface_points @ outward
        tip = surface_points[axial_mm > axial_mm.max() - _TIP_MM].mean(axis=0)
        is_in_line = np.linalg.norm(np.cross(points - tip, axis), axis=1) < _CORE_FRACTION * radius_mm
        yield tip, is_in_line & (points @ outward > axial_mm.max() - radius_mm)


def _sample_farthest_points(points: np.ndarray, spacing_mm: float, max_count: int) -> np.ndarray:
    points = points[:: max(len(points) // _MAX_SURFACE_POINT_COUNT, 1)]
    selected_indices = [0]
    squared_distances = np.full(len(points), np.inf)
    while len(selected_indices) < max_count:
        squared_distances = np.minimum(squared_distances, ((points - points[selected_indices[-1]]) ** 2).sum(axis=1))
        if len(selected_indices) >= _MIN_PATCH_COUNT and squared_distances.max() < (0.8 * spacing_mm) ** 2:
            break
        selected_indices.append(int(squared_distances.argmax()))
    return points[selected_indices]


def _find_nearest(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    half_norms = (centers**2).sum(axis=1) / 2
    blocks = np.array_split(points, len(points) // 2000 + 1)  # small enough for the CPU cache
    return np.concatenate([(block @ centers.T - half_norms).argmax(axis=1) for block in blocks])
