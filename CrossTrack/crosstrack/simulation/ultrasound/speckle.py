"""Fully developed speckle that moves with the tissue and decorrelates over time.

References
----------
R. F. Wagner, S. W. Smith, J. M. Sandrik and H. Lopez, "Statistics of speckle in ultrasound B-scans", IEEE Transactions
on Sonics and Ultrasonics 30(3), 1983.
"""

from functools import cache

import cv2
import numpy as np
from scipy import ndimage

PSF_SIGMA_PER_SIZE = 0.41
"""SD, in power, of the point spread function per unit of speckle size."""

_PERIOD_PX = 512
_FILTER_SIGMA_PX = 2.0
_SPECKLE_SIZE_PX = 4.3  # full width at half maximum of the autocorrelation of the displayed field
_LAYER_SHIFT_PX = (386, 292)  # a low-discrepancy step, so that no two nearby layers have nearby shifts
_LAYER_SLOPE = 0.03
_STEPS_PER_DECORRELATION = 32


class SpeckleField:
    """A circular complex Gaussian random field with unit mean power.

    It is a stack of layers, one beam width apart, that are cross-faded at constant power. Each layer, and each
    realization in time, is a shifted copy of one periodic image.
    """

    def __init__(self, seed: list[int], decorrelation_s: float) -> None:
        self._seed, self._decorrelation_s = seed, decorrelation_s
        self._step_index, self._layer_pair = -1, np.empty(0, np.float32)

    @staticmethod
    def to_field_coordinates(elevation: np.ndarray, axial: np.ndarray, lateral: np.ndarray) -> list[np.ndarray]:
        """Convert coordinates in units of the resolution. The map is linear, so it commutes with interpolation."""
        # The slope distributes the phase of the cross-fade over the image, which makes its statistics stationary.
        return [elevation + _LAYER_SLOPE * (axial + lateral), _SPECKLE_SIZE_PX * axial, _SPECKLE_SIZE_PX * lateral]

    def sample(self, field_coordinates: list[np.ndarray], time_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the real and the imaginary part at the (rows, columns) float32 output of `to_field_coordinates`."""
        self._update_layers(round(time_s / self._decorrelation_s * _STEPS_PER_DECORRELATION))
        layers = np.floor(field_coordinates[0])
        rows, columns = (
            coordinates + layers * shift_px
            for coordinates, shift_px in zip(field_coordinates[1:], _LAYER_SHIFT_PX, strict=True)
        )
        for coordinates in (rows, columns):
            coordinates -= np.floor(coordinates / _PERIOD_PX) * _PERIOD_PX
        real, imaginary, next_real, next_imaginary = cv2.split(
            cv2.remap(self._layer_pair, columns, rows, cv2.INTER_LINEAR)
        )
        next_weights = field_coordinates[0] - layers
        weights = 1 - next_weights
        norms = cv2.magnitude(weights, next_weights)
        weights /= norms
        next_weights /= norms
        return weights * real + next_weights * next_real, weights * imaginary + next_weights * next_imaginary

    def _update_layers(self, step_index: int) -> None:
        """Cross-fade between consecutive realizations at constant power."""
        if step_index != self._step_index:
            index, remainder = divmod(step_index, _STEPS_PER_DECORRELATION)
            angle = np.pi / 2 * remainder / _STEPS_PER_DECORRELATION
            first, second = self._get_realization(index), self._get_realization(index + 1)
            self._layer_pair = cv2.addWeighted(first, np.cos(angle), second, np.sin(angle), 0)
            self._step_index = step_index

    def _get_realization(self, index: int) -> np.ndarray:
        row, column = np.random.default_rng([*self._seed, index]).integers(_PERIOD_PX, size=2)
        return _build_periodic_layer_pair()[row:, column:][: _PERIOD_PX + 1, : _PERIOD_PX + 1]


@cache
def _build_periodic_layer_pair() -> np.ndarray:
    """Return two periods of the complex image and of its shifted copy, as four channels."""
    noise = np.random.default_rng(0).standard_normal((_PERIOD_PX, _PERIOD_PX, 2), np.float32)
    layer = ndimage.gaussian_filter(noise, (_FILTER_SIGMA_PX, _FILTER_SIGMA_PX, 0), mode="wrap")
    layer /= np.sqrt(2 * layer.var())
    return cv2.repeat(cv2.merge([layer, np.roll(layer, np.negative(_LAYER_SHIFT_PX), (0, 1))]), 2, 2)
