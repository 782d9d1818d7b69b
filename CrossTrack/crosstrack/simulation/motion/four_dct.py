"""The deformation of a registered 4DCT, interpolated in time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ...data import Trace, TumorModel, Volume
from ...data.affine import translation
from ..anatomy.phantom import DigitalPhantom
from ..grids import sample_channels
from .analysis import MotionAnalysis
from .phase_weights import build_periodic_weights, build_trace_weights


class PhaseDeformation:
    """A `DeformationModel` that deforms the reference phase.

    Each phase's field is split into the tumor translation and a residual around the translated tumor, which are
    interpolated separately. The ground truth is therefore exact between phases too, and `user_contours`, one per phase
    in order, can replace the translations. With them, a phase whose registration failed has no residual; without
    them, it raises `RegistrationError`.
    """

    def __init__(
        self,
        analysis: MotionAnalysis,
        phantom: DigitalPhantom,
        trace: Trace | None,
        user_contours: Sequence[TumorModel],
    ) -> None:
        self._settings, self._center_ras = phantom.settings, phantom.model.centroid_ras
        self.contours, reference_index = analysis.contours, analysis.reference_index
        if not user_contours:
            analysis.validate()
        self._translations_mm = np.array([contour.centroid_ras for contour in self.contours]) - self._center_ras
        self._grid = analysis.registrations[reference_index].forward.grid
        self._residuals_mm = np.zeros((len(self.contours), 3, *self._grid.voxels.shape), np.float32)
        for index, translation_mm in enumerate(self._translations_mm):
            if self.contours[index].failure_reason is None:
                translated_grid = Volume(self._grid.voxels, translation(translation_mm) @ self._grid.ijk_to_ras)
                backward_mm = analysis.registrations[index].backward.resample(translated_grid)
                self._residuals_mm[index] = backward_mm + translation_mm[:, None, None, None]

        if user_contours:
            centroids_ras = np.array([contour.centroid_ras for contour in user_contours])
            user_translations_mm = centroids_ras - centroids_ras[reference_index]
            distances_mm = np.linalg.norm(user_translations_mm - self._translations_mm, axis=1).tolist()
            self.contours = [
                contour if contour.failure_reason else replace(contour, outline_gap_mm=distance_mm)
                for contour, distance_mm in zip(self.contours, distances_mm, strict=True)
            ]
            self._translations_mm = user_translations_mm
        percents = analysis.phases.percents
        if trace is None:
            self._compute_weights = build_periodic_weights(percents, percents[reference_index], self._settings.period_s)
        else:
            self._compute_weights = build_trace_weights(percents, self._translations_mm, trace)

    def compute_position(self, times_s: ArrayLike) -> np.ndarray:
        return self._center_ras + self._settings.setup_error_mm + self._compute_weights(times_s) @ self._translations_mm

    def to_reference(self, points_ras: np.ndarray, time_s: float) -> np.ndarray:
        translated_ras, weights = (
            points_ras - (self.compute_position(time_s) - self._center_ras),
            self._compute_weights(time_s),
        )
        channels = self._residuals_mm.reshape(-1, *self._grid.voxels.shape)
        residuals_mm = sample_channels(channels, self._grid, translated_ras)
        return translated_ras + weights @ residuals_mm.reshape(*points_ras.shape[:-1], len(weights), 3)
