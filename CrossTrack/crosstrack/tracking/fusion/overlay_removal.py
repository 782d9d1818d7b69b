"""Removal of calipers, text and other graphics that a scanner burns into 8-bit frames."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ...data import Frame
from ...data.frame import to_grayscale
from .parameters import OverlayParameters

_STROKE_RADIUS_PX = 3
_RING = _STROKE_RADIUS_PX * np.delete(np.indices((3, 3)).reshape(2, -1) - 1, 4, axis=1)


class OverlayRemover:
    """Finds thin bright strokes that do not change while the image does, and fills them in from their surroundings."""

    def __init__(self, half_width_mm: float, parameters: OverlayParameters) -> None:
        self._half_width_mm = half_width_mm
        self._parameters = parameters
        self._previous_pixels = np.empty(0)
        self._frame_count = 0
        self._indices = np.empty((2, 0), np.intp)
        self._neighbor_weights = np.empty((0, _RING.shape[1]))

    def remove_overlay(self, frame: Frame, center_ras: np.ndarray) -> Frame:
        """Return `frame` without the graphics near `center_ras`."""
        if frame.pixels.dtype != np.uint8:
            return frame
        if frame.pixels.shape != self._previous_pixels.shape:
            self._frame_count = 0
        if self._frame_count < 2 or self._frame_count % self._parameters.detection_interval == 0:
            self._detect_overlay(frame, center_ras)
            self._previous_pixels = frame.pixels.copy()
        self._frame_count += 1
        if not self._indices.size:
            return frame
        pixels = frame.pixels.copy()
        neighbors = frame.pixels[tuple(self._indices[:, :, None] + _RING[:, None])]
        pixels[tuple(self._indices)] = np.einsum("ij,ij...->i...", self._neighbor_weights, neighbors)
        return replace(frame, pixels=pixels)

    def _detect_overlay(self, frame: Frame, center_ras: np.ndarray) -> None:
        parameters = self._parameters
        self._indices = np.empty((2, 0), np.intp)
        window = frame.plane.compute_bounding_window(
            center_ras + self._half_width_mm * np.vstack([np.eye(3), -np.eye(3)])
        )
        pixels = to_grayscale(frame.pixels[window]).astype(np.int16)
        radius = _STROKE_RADIUS_PX
        if min(pixels.shape) <= 4 * radius:
            return
        inner = slice(radius, -radius)
        horizontal_neighbors = np.maximum(pixels[inner, : -2 * radius], pixels[inner, 2 * radius :])
        vertical_neighbors = np.maximum(pixels[: -2 * radius, inner], pixels[2 * radius :, inner])
        is_stroke = (
            pixels[inner, inner] - np.minimum(horizontal_neighbors, vertical_neighbors) > parameters.min_contrast
        )
        if self._frame_count:
            is_static = np.abs(pixels - to_grayscale(self._previous_pixels[window])) <= parameters.max_change
            if np.count_nonzero(is_static & (pixels > 0)) > np.count_nonzero(pixels) * parameters.max_static_fraction:
                is_static &= pixels >= parameters.saturated_intensity
        else:
            is_static = pixels >= parameters.saturated_intensity
        is_stroke &= is_static[inner, inner]
        # Isolated pixels are speckle; this spares most frames the labeling.
        adjacent_count = np.count_nonzero(is_stroke[1:] & is_stroke[:-1]) + np.count_nonzero(
            is_stroke[:, 1:] & is_stroke[:, :-1]
        )
        if adjacent_count < parameters.min_pixel_count:
            return
        labels, _ = ndimage.label(is_stroke, np.ones((3, 3)))
        is_large = np.bincount(labels.ravel()) >= parameters.min_pixel_count
        if not is_large[1:].any():
            return
        mask = ndimage.maximum_filter(is_stroke & is_large[labels], 3)
        indices = np.array(np.nonzero(mask)) + radius
        is_tissue = ~np.pad(mask, radius)[tuple(indices[:, :, None] + _RING[:, None])] + 1e-3
        self._neighbor_weights = is_tissue / is_tissue.sum(axis=1, keepdims=True)
        self._indices = indices + np.array([[window[0].start], [window[1].start]])
