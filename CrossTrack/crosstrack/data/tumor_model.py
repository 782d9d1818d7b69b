"""The tumor's shape at its planned position."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .affine import transform_points, translation
from .plane import ImagePlane, Window
from .volume import Volume


@dataclass(frozen=True, eq=False)
class TumorModel:
    """A binary mask in world RAS, cropped to its contents when it is built.

    Parameters
    ----------
    mask : Volume
        Non-zero inside.
    phase_percent : float, optional
        The breathing phase on which it was contoured, if its file specifies one.
    """

    mask: Volume
    name: str = "tumor"
    phase_percent: float | None = None

    def __post_init__(self) -> None:
        voxels = self.mask.voxels
        nonzero_indices = [np.flatnonzero(voxels.any(axis=other_axes)) for other_axes in ((1, 2), (0, 2), (0, 1))]
        if nonzero_indices[0].size == 0:
            raise InputError(f"The segment '{self.name}' is empty.")
        cropped = voxels[tuple(slice(indices[0], indices[-1] + 1) for indices in nonzero_indices)] != 0
        shift = translation([indices[0] for indices in reversed(nonzero_indices)])
        object.__setattr__(self, "mask", Volume(cropped, self.mask.ijk_to_ras @ shift))

    @classmethod
    def sphere(cls, center_ras: ArrayLike, diameter_mm: float) -> "TumorModel":
        if not 1 <= diameter_mm <= 300:
            raise InputError(f"A sphere's diameter must be 1 to 300 mm, not {diameter_mm:g}.")
        radius = 24
        inside = np.linalg.norm(np.indices((2 * radius + 1,) * 3) - radius, axis=0) <= radius
        scale = np.diag([diameter_mm / (2 * radius)] * 3 + [1.0])
        return cls(Volume(inside, translation(center_ras) @ scale @ translation([-radius] * 3)), "sphere")

    @cached_property
    def centroid_ras(self) -> np.ndarray:
        """The planned position."""
        counts = [self.mask.voxels.sum(axis=other_axes) for other_axes in ((0, 1), (0, 2), (1, 2))]
        return transform_points(self.mask.ijk_to_ras, [np.average(np.arange(len(n)), weights=n) for n in counts])

    @property
    def volume_ml(self) -> float:
        return int(np.count_nonzero(self.mask.voxels)) * self.mask.voxel_volume_mm3 / 1000

    @cached_property
    def radius_mm(self) -> float:
        """From the centroid to the farthest voxel."""
        points = transform_points(self.mask.ijk_to_ras, np.argwhere(self.mask.voxels)[:, ::-1])
        return float(np.linalg.norm(points - self.centroid_ras, axis=1).max() + self.mask.spacing_mm.max() / 2)

    @cached_property
    def distance_field(self) -> Volume:
        """Signed distance to the surface in mm, negative inside; true up to `distance.MARGIN_MM` outside."""
        from .distance_field import compute_signed_distance_field  # commands without a model do not import SciPy

        return compute_signed_distance_field(self.mask)

    def signed_distance(self, points_ras: ArrayLike, position_ras: ArrayLike | None = None) -> np.ndarray:
        """Sample `distance_field` at points (..., 3), with the centroid at `position_ras` (default: as planned)."""
        shift = 0.0 if position_ras is None else self.centroid_ras - position_ras
        return self.distance_field.sample(np.asarray(points_ras) + shift)

    def compute_window(self, plane: ImagePlane, position_ras: ArrayLike) -> Window:
        """Return the part of an image that can hold the tumor. It is empty if the plane misses the tumor."""
        corners = self.mask.corners_ras + (position_ras - self.centroid_ras)
        elevations_mm = (corners - plane.origin_ras) @ plane.normal
        return (
            (slice(0, 0),) * 2
            if elevations_mm.min() > 0 or elevations_mm.max() < 0
            else plane.compute_bounding_window(corners)
        )

    def compute_cross_section(self, plane: ImagePlane, position_ras: ArrayLike) -> np.ndarray:
        """Return which of a plane's pixels are inside the tumor, with its centroid at `position_ras`."""
        section, window = np.zeros(plane.shape, bool), self.compute_window(plane, position_ras)
        section[window] = self.compute_window_section(plane, window, position_ras)
        return section

    def compute_window_section(self, plane: ImagePlane, window: Window, position_ras: ArrayLike) -> np.ndarray:
        """Return a window of `cross_section`. Only pixels beside the surface need interpolating."""
        field, (rows, columns) = self.distance_field, window
        column_step, row_step, _, first = (
            field.ras_to_ijk @ translation(self.centroid_ras - position_ras) @ plane.ijk_to_ras
        ).T
        first_row = column_step[2::-1, None] * np.arange(columns.start, columns.stop) + first[2::-1, None]
        kji = first_row[:, None] + (row_step[2::-1, None] * np.arange(rows.start, rows.stop))[..., None]
        nearest = np.ravel_multi_index((kji + 0.5).astype(np.intp), field.voxels.shape, mode="clip")
        distances = field.voxels.take(nearest)
        is_near_surface = np.abs(distances) < field.ijk_to_ras[0, 0]
        distances[is_near_surface] = field.interpolate(kji[:, is_near_surface])
        return distances < 0

    def transform(self, affine: np.ndarray) -> "TumorModel":
        return TumorModel(Volume(self.mask.voxels, affine @ self.mask.ijk_to_ras), self.name, self.phase_percent)
