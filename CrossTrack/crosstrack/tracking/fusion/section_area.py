"""Fast estimate of the model's imaged cross-sectional area."""

import numpy as np

from ...data import TumorModel
from ...data.affine import transform_points
from .preprocessing import RegionOfInterest

_POINT_COUNT = 8000
_SLAB_MM = 0.6


class SectionAreaEstimator:
    """Counts the model's interior sample points that lie in a thin slab around the imaged part of a plane."""

    def __init__(self, model: TumorModel) -> None:
        field = model.distance_field
        interior_ijk = np.argwhere(field.voxels <= max(field.voxels.min(), 0))[:, ::-1]
        selected = np.linspace(0, len(interior_ijk) - 1, _POINT_COUNT).astype(int)
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (_POINT_COUNT, 3))
        points_ras = transform_points(field.ijk_to_ras, interior_ijk[selected] + jitter)
        self._points = (points_ras - model.centroid_ras).astype(np.float32)
        self._area_per_point_mm2 = 1000 * model.volume_ml / _POINT_COUNT / _SLAB_MM

    def compute_area_mm2(self, region: RegionOfInterest, position_ras: np.ndarray) -> float:
        """Return the area of the model, with its centroid at `position_ras`, within the valid pixels of `region`."""
        centroid = position_ras - region.origin_ras
        elevations_mm = self._points @ region.normal.astype(np.float32) + np.float32(centroid @ region.normal)
        points = self._points.take(np.flatnonzero(np.abs(elevations_mm) < _SLAB_MM / 2), axis=0)
        columns, rows = np.rint(region.ras_to_pixel @ (points + centroid).T).astype(np.intp)
        flat_indices = np.ravel_multi_index((rows, columns), region.valid_mask.shape, mode="clip")
        return float(region.valid_mask.take(flat_indices).sum()) * self._area_per_point_mm2
