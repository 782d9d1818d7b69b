"""A grid around an image plane, into which the undeformed phantom is resampled once."""

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ...data import Volume
from ...data.affine import translation
from .probe_pose import ProbePose

_MAX_REMAP_ROW_COUNT = 32000  # `cv2.remap` indexes its source with 16-bit integers
_COARSE_STEP_MM = 3.0


class Slab:
    """A grid in the (elevational, axial, lateral) frame of `pose`, from (3,) `min_mm` to `max_mm`.

    Arrays on it are float32 of `shape`. The elevational spacing exceeds that of (3,) `spacing_mm` in a very thick slab.
    """

    def __init__(self, pose: ProbePose, min_mm: np.ndarray, max_mm: np.ndarray, spacing_mm: ArrayLike) -> None:
        self.origin_mm, self.spacing_mm, extent_mm = min_mm, np.array(spacing_mm, float), max_mm - min_mm
        max_layer_count = _MAX_REMAP_ROW_COUNT // (extent_mm[1] / self.spacing_mm[1] + 2)
        self.spacing_mm[0] = max(self.spacing_mm[0], extent_mm[0] / (max_layer_count - 2))
        self.shape = tuple((np.ceil(extent_mm / self.spacing_mm).astype(int) + 1).tolist())
        self._index_to_ras = translation(pose.to_ras(min_mm))
        self._index_to_ras[:3, :3] = pose.axes.T * self.spacing_mm
        self._stacked_layers, self._channel_count = np.empty(0, np.float32), 0

    @property
    def coordinates_mm(self) -> list[np.ndarray]:
        """The elevational, axial and lateral coordinates, which broadcast to `shape`."""
        axes = zip(self.origin_mm, self.spacing_mm, np.indices(self.shape, sparse=True), strict=True)
        return [(origin_mm + spacing_mm * indices).astype(np.float32) for origin_mm, spacing_mm, indices in axes]

    def to_ras(self, indices: np.ndarray) -> np.ndarray:
        """Return the positions in mm of (..., 3) grid indices."""
        return indices @ self._index_to_ras[:3, :3].T + self._index_to_ras[:3, 3]

    def find_window(self, center_ras: np.ndarray, half_width_mm: float) -> tuple[slice, ...]:
        """Return the part of the grid within `half_width_mm` of `center_ras` along each axis. It may be empty."""
        center = np.linalg.solve(self._index_to_ras, (*center_ras, 1))[:3]
        bounds = np.clip(center + np.outer((-1, 1), half_width_mm / self.spacing_mm + 1), 0, self.shape).astype(int)
        return tuple(map(slice, *bounds))

    def resample(self, volume: Volume) -> np.ndarray:
        """Interpolate `volume` trilinearly on the grid."""
        return self._resample(volume, self._index_to_ras, self.shape)

    def resample_coarse(self, volume: Volume) -> np.ndarray:
        """As `resample`, but faster, for a `volume` with no detail below 3 mm."""
        steps = np.array([1, *np.ceil(_COARSE_STEP_MM / self.spacing_mm[1:])], int)
        coarse_to_index = translation((steps - 1) / 2) @ np.diag([*steps, 1])
        coarse_shape = tuple(-(-np.array(self.shape) // steps))
        return self._upsample(self._resample(volume, self._index_to_ras @ coarse_to_index, coarse_shape), steps)

    def generate_noise(self, rng: np.random.Generator, scale_mm: ArrayLike) -> np.ndarray:
        """Return a Gaussian random field with zero mean, unit SD, and the correlation lengths `scale_mm`."""
        scales = np.maximum(np.divide(scale_mm, self.spacing_mm), 1)
        steps = np.array([1, *np.rint(scales[1:])], int)
        noise = rng.standard_normal(tuple(np.array(self.shape) // steps + 1), np.float32)[1:]
        noise = ndimage.gaussian_filter(noise, (scales[0] / 2, 0.5, 0.5), mode="wrap")
        noise = self._upsample(noise, steps)
        return noise / noise[::2, ::3, ::3].std()

    def smooth(self, values: np.ndarray, sigma_mm: ArrayLike) -> np.ndarray:
        """Convolve `values` with a Gaussian that has the scalar or (3,) SDs `sigma_mm`."""
        elevational, axial, lateral = np.maximum(np.divide(sigma_mm, self.spacing_mm), 0.01)
        layers = np.array([cv2.GaussianBlur(layer, (0, 0), sigmaX=lateral, sigmaY=axial) for layer in values])
        kernel = cv2.getGaussianKernel(2 * round(3 * elevational) + 1, elevational)
        return cv2.sepFilter2D(layers.reshape(len(layers), -1), -1, np.ones(1), kernel).reshape(layers.shape)

    def set_channels(self, *channels: np.ndarray) -> None:
        """Store up to three arrays for `sample`."""
        self._channel_count = len(channels)
        padded = [*channels, *[channels[0]] * (4 - len(channels))]  # `cv2.remap` is fastest with four channels
        self._stacked_layers = cv2.merge([np.asarray(c, np.float32).reshape(-1, self.shape[2]) for c in padded])

    def sample(self, points_local: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Interpolate each channel trilinearly at three (rows, columns) float32 coordinates in mm, clamped to the grid.

        The layers are stacked into one image, so that two calls of `cv2.remap` do the work.
        """
        layers, rows, columns = (
            ((coordinates_mm - float(origin_mm)) / float(spacing_mm)).clip(0, length - 1.01)
            for coordinates_mm, origin_mm, spacing_mm, length in zip(
                points_local, self.origin_mm, self.spacing_mm, self.shape, strict=True
            )
        )
        lower_layers = np.floor(layers)
        rows += lower_layers * self.shape[1]
        lower, upper = (
            cv2.remap(self._stacked_layers[first_row:], columns, rows, cv2.INTER_LINEAR)
            for first_row in (0, self.shape[1])
        )
        upper -= lower
        upper *= cv2.cvtColor(layers - lower_layers, cv2.COLOR_GRAY2BGRA)
        upper += lower
        return cv2.split(upper)[: self._channel_count]

    def _upsample(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        size = (int(values.shape[2] * steps[2]), int(values.shape[1] * steps[1]))
        return np.array([cv2.resize(layer, size)[: self.shape[1], : self.shape[2]] for layer in values])

    @staticmethod
    def _resample(volume: Volume, index_to_ras: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        index_to_kji = (volume.ras_to_ijk @ index_to_ras)[2::-1]
        return ndimage.affine_transform(
            volume.voxels, index_to_kji, output_shape=shape, output=np.float32, order=1, mode="nearest"
        )
