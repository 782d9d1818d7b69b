"""Particles and the run-length encoded cross-sections of the model that they predict (section 2)."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...data import ImagePlane, TumorModel
from ...data.affine import transform_points

_ORIENTATION_TOLERANCE_RAD = np.radians(1.0)


def sample_sphere(rng: np.random.Generator, center_ras: np.ndarray, radius_mm: float, count: int) -> np.ndarray:
    """Return (count, 3) particles: the center, then uniform samples of the sphere's volume."""
    directions = rng.normal(size=(count, 3))
    lengths = radius_mm * np.cbrt(rng.random(count)) / np.linalg.norm(directions, axis=1)
    lengths[0] = 0
    return center_ras + directions * lengths[:, None]


@dataclass(frozen=True, eq=False)
class CrossSectionTable:
    """The intervals in which lines parallel to the image rows intersect the model, for one plane orientation.

    A cross-section of 2000 pixels has about 50 intervals, which makes hundreds of hypotheses affordable. Coordinates
    are in mm from the model's centroid, along `axes`.

    Attributes
    ----------
    axes : (3, 3) ndarray
        The plane's `compute_plane_axes`.
    low, high : (3,) ndarray
        Corners of the model's bounding box.
    spacing_mm : float
        Between lines, and between slices of lines.
    intervals : (slices, lines, intervals, 2) ndarray
        Start and end, padded with intervals of length 0.
    """

    axes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    spacing_mm: float
    intervals: np.ndarray

    @classmethod
    def from_model(cls, model: TumorModel, plane: ImagePlane) -> "CrossSectionTable":
        """Tabulate the cross-sections of `model` parallel to `plane`."""
        field = model.distance_field
        axes = compute_plane_axes(plane)
        voxel_mm = float(field.spacing_mm[0])
        inside_ras = transform_points(field.ijk_to_ras, np.argwhere(field.voxels < voxel_mm / 2)[:, ::-1])
        coordinates_mm = (inside_ras - model.centroid_ras) @ axes.T
        low = coordinates_mm.min(axis=0) - voxel_mm
        high = coordinates_mm.max(axis=0) + voxel_mm

        spacings_mm = voxel_mm * np.array([1, 0.5, 0.5])  # along a line, the interval ends are interpolated
        table_to_ras = np.eye(4)
        table_to_ras[:3, :3] = axes.T * spacings_mm
        table_to_ras[:3, 3] = model.centroid_ras + low @ axes
        table_to_field = field.ras_to_ijk @ table_to_ras
        shape = np.ceil((high - low) / spacings_mm).astype(int)[::-1] + 1
        distances = ndimage.affine_transform(
            field.voxels, table_to_field[2::-1, 2::-1], table_to_field[2::-1, 3], shape, order=1, cval=voxel_mm
        )
        intervals = low[0] + voxel_mm * _find_zero_crossings(distances)
        return cls(axes, low, high, voxel_mm / 2, intervals.astype(np.float32))

    def matches_orientation(self, plane: ImagePlane) -> bool:
        """Return whether the table is valid for the orientation of `plane`."""
        return bool(np.abs(compute_plane_axes(plane) - self.axes).max() < _ORIENTATION_TOLERANCE_RAD)

    def get_intervals(self, elevation_mm: np.ndarray, axial_mm: np.ndarray) -> np.ndarray:
        """Return the (..., intervals, 2) intervals of the nearest lines. The outermost lines are empty."""
        slice_count, line_count = self.intervals.shape[:2]
        slice_index = np.rint((elevation_mm - self.low[2]) / self.spacing_mm).astype(int).clip(0, slice_count - 1)
        line_index = np.rint((axial_mm - self.low[1]) / self.spacing_mm).astype(int).clip(0, line_count - 1)
        lines = self.intervals.reshape(slice_count * line_count, -1, 2)
        return lines.take(slice_index * line_count + line_index, axis=0)


class Hypotheses:
    """The masks h_i on `grid`, one for each of the (n, 3) `particles_ras`, as intervals of the grid's rows."""

    def __init__(self, grid: ImagePlane, table: CrossSectionTable, particles_ras: np.ndarray) -> None:
        self._pixel_count = grid.shape[0] * grid.shape[1]
        self._pixel_mm = pixel_mm = float(grid.spacing_mm[0])
        center_column, center_row, elevation_mm = grid.to_pixel(particles_ras).T[..., None]
        row_offsets = np.arange(np.floor(table.low[1] / pixel_mm), np.ceil(table.high[1] / pixel_mm) + 1)
        rows = np.rint(center_row) + row_offsets
        intervals_mm = table.get_intervals(-elevation_mm, (rows - center_row) * pixel_mm)
        # (particles, rows, intervals, 2) on the flattened grid, where pixel n spans n to n + 1.
        self._intervals = intervals_mm / pixel_mm + (rows * grid.shape[1] + center_column + 0.5)[..., None, None]

    def compute_mean_mask(self) -> np.ndarray:
        """Return the (pixels,) volume prior of equation 2, which is exactly 0 or 1 where all masks agree."""
        bounds = np.rint(self._intervals).astype(int)
        start_counts = np.bincount(bounds[..., 0].ravel(), minlength=self._pixel_count)
        stop_counts = np.bincount(bounds[..., 1].ravel(), minlength=self._pixel_count)
        return np.cumsum(start_counts - stop_counts) / len(self._intervals)

    def integrate_map(self, values: np.ndarray) -> np.ndarray:
        """Return the (n,) integrals of (pixels,) `values` over the masks, in mm², with fractional end pixels."""
        pixels = self._intervals.astype(int)
        cumulative = (np.cumsum(values) - values).take(pixels) + (self._intervals - pixels) * values.take(pixels)
        return self._pixel_mm**2 * (cumulative[..., 1] - cumulative[..., 0]).sum(axis=(1, 2))


def compute_plane_axes(plane: ImagePlane) -> np.ndarray:
    """Return the lateral, axial and normal unit vectors of `plane` as rows, orthogonal even for skewed pixels."""
    lateral_axis = plane.pixel_axes_ras[0] / plane.spacing_mm[0]
    return np.array([lateral_axis, np.cross(plane.normal, lateral_axis), plane.normal])


def _find_zero_crossings(distances: np.ndarray) -> np.ndarray:
    """Return the (slices, lines, intervals, 2) fractional sample indices that bound the negative runs of each line."""
    lines = distances.reshape(-1, distances.shape[2])
    lines[:, [0, -1]] = np.abs(lines[:, [0, -1]])  # closes every interval
    line_indices, sample_indices = np.nonzero(np.diff(lines < 0))
    left = lines[line_indices, sample_indices]
    right = lines[line_indices, sample_indices + 1]
    ranks = np.arange(len(line_indices)) - np.searchsorted(line_indices, line_indices)
    crossings = np.zeros((len(lines), ranks.max(initial=1) + 1))
    crossings[line_indices, ranks] = sample_indices + left / (left - right)
    return crossings.reshape(*distances.shape[:2], -1, 2)
