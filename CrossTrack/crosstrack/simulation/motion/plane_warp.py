"""Evaluate a smooth deformation on a coarse grid of nodes in an image plane, and interpolate it to the pixels."""

import numpy as np

from ...data import ImagePlane
from ...data.plane import Window
from ..registration.filters import build_interpolation_matrix
from .analytic import DeformationModel

NODE_SPACING_MM = 3.0
_FULL_WINDOW = (slice(None), slice(None))


class PlaneWarp:
    """A node grid that covers `plane`."""

    def __init__(self, plane: ImagePlane) -> None:
        self.columns, self.rows = (
            np.arange(0, size + 2 * spacing_px, spacing_px)
            for size, spacing_px in zip(plane.shape[::-1], NODE_SPACING_MM / plane.spacing_mm, strict=True)
        )
        self._nodes_ras = plane.to_ras(np.stack(np.meshgrid(self.columns, self.rows), axis=-1))
        self._row_matrix = build_interpolation_matrix(np.arange(plane.shape[0]) / self.rows[1], len(self.rows))
        self._column_matrix = build_interpolation_matrix(
            np.arange(plane.shape[1]) / self.columns[1], len(self.columns)
        ).T

    def map_nodes(self, motion: DeformationModel, time_s: float) -> np.ndarray:
        """Return the (node rows, node columns, 3) positions of the nodes in the undeformed CT, in RAS mm."""
        return motion.to_reference(self._nodes_ras, time_s)

    def map_pixels(self, motion: DeformationModel, time_s: float) -> np.ndarray:
        """Return the (rows, columns, 3) positions of the pixels in the undeformed CT, in RAS mm."""
        return np.moveaxis(self.to_pixels(np.moveaxis(self.map_nodes(motion, time_s), -1, 0)), 0, -1)

    def to_pixels(self, node_values: np.ndarray, window: Window = _FULL_WINDOW) -> np.ndarray:
        """Interpolate (channels, node rows, node columns) to the (channels, rows, columns) of `window`."""
        return self._row_matrix[window[0]] @ (node_values.astype(np.float32) @ self._column_matrix[:, window[1]])
