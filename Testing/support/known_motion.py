"""4DCTs with known motion, generated with SciPy alone so that they are independent of the simulator."""

import numpy as np
from scipy import ndimage

from crosstrack.data import Volume
from crosstrack.data.volume import Phases


def compute_uniform_scale(points, center):
    """Translate the whole body."""
    return np.ones(points.shape[:-1])


def compute_graded_scale(points, center):
    """Reduce the motion posteriorly and inferiorly, as in a liver."""
    r, a, s = np.moveaxis(points - center, -1, 0)
    return (1 + 0.4 * np.tanh(a / 70)) * np.exp(-0.5 * ((s - 30) / 110) ** 2 - 0.5 * (r / 160) ** 2)


def compute_local_scale(points, center):
    """Move a Gaussian region beside the tumor in an otherwise static body."""
    return np.exp(-0.5 * ((points - center - (10, 10, 15)) ** 2).sum(axis=-1) / 50**2)


def compute_insert_scale(points, center):
    """Move a cylinder along S in a static body, as in a motion phantom."""
    return 1.0 * (np.linalg.norm((points - center)[..., :2], axis=-1) < 30)


def compute_grid_points(volume):
    ijk = np.moveaxis(np.indices(volume.voxels.shape, np.float32)[::-1], 0, -1)
    return ijk @ volume.ijk_to_ras[:3, :3].T + volume.ijk_to_ras[:3, 3]


def sample_volume(ct, points):
    ijk = (points - ct.ijk_to_ras[:3, 3]) @ np.linalg.inv(ct.ijk_to_ras[:3, :3]).T
    return ndimage.map_coordinates(ct.voxels, np.moveaxis(ijk, -1, 0)[::-1], np.float32, order=1, mode="nearest")


def insert_sphere(ct, center, hu, radius_mm=10):
    fraction = np.clip(0.5 - (np.linalg.norm(compute_grid_points(ct) - center, axis=-1) - radius_mm) / 2, 0, 1)
    return Volume((ct.voxels + fraction * (hu - ct.voxels)).round().astype(np.int16), ct.ijk_to_ras)


def resample_volume(ct, center, axes_mm, shape):
    """Resample on a grid of `shape` (k, j, i) around `center`. The rows of `axes_mm` are the i, j and k increments."""
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(axes_mm)
    affine[:3, 3] = center - affine[:3, :3] @ (np.array(shape[::-1]) - 1) / 2
    points = compute_grid_points(Volume(np.zeros(shape), affine))
    return Volume(sample_volume(ct, points).round().astype(np.int16), affine)


def generate_phases(ct, center, displacements_mm, compute_scale=compute_graded_scale, noise_hu=0, grids=None):
    """Return evenly spaced phases, and the true centroid in each of the 20 mm sphere of tissue at `center`.

    The tissue at x comes from ``x - compute_scale(x, center) * displacement``. Each phase has independent noise.
    """
    center, rng, volumes, centroids = np.asarray(center, float), np.random.default_rng(0), [], []
    for displacement, grid in zip(
        np.array(displacements_mm, float), grids or [ct] * len(displacements_mm), strict=True
    ):
        points = compute_grid_points(grid)
        hu = sample_volume(ct, points - compute_scale(points, center)[..., None] * displacement)
        noise = ndimage.gaussian_filter(rng.standard_normal(hu.shape, np.float32), (0, 0.7, 0.7))
        volumes.append(Volume((hu + noise_hu * noise / noise.std()).round().astype(np.int16), grid.ijk_to_ras))
        moved_center = center
        for _ in range(10):
            moved_center = center + compute_scale(moved_center, center) * displacement
        candidates = moved_center + np.mgrid[-18:18:61j, -18:18:61j, -18:18:61j].T
        origins = candidates - compute_scale(candidates, center)[..., None] * displacement
        centroids.append(candidates[np.linalg.norm(origins - center, axis=-1) < 10].mean(axis=0))
    percents = tuple(100 * index / len(volumes) for index in range(len(volumes)))
    return Phases(tuple(volumes), percents), np.array(centroids)


def generate_sliding_lung_phases(displacement_mm, density_change_hu):
    """Return two phases of a textured lung that slides along S inside a static chest wall with ribs at R > 30 mm."""
    rng, affine = np.random.default_rng(0), np.array([[2, 0, 0, -59], [0, 2, 0, -59], [0, 0, 2, -79], [0, 0, 0, 1.0]])
    texture = ndimage.gaussian_filter(rng.standard_normal((80, 60, 60)), 1.0, mode="wrap")
    lung_hu = -850 + 500 * np.clip(texture / texture.std() - 1.3, 0, 1)
    r, _, s = np.moveaxis(compute_grid_points(Volume(lung_hu, affine)), -1, 0)
    wall_hu = np.where(np.hypot(r - 39, s % 30 - 15) < 6, 700, 30)
    moved_hu = ndimage.shift(lung_hu, (displacement_mm / 2, 0, 0), mode="grid-wrap") + density_change_hu
    volumes = [np.where(r > 30, wall_hu, hu) + rng.normal(0, 15, r.shape) for hu in (lung_hu, moved_hu)]
    return Phases(tuple(Volume(hu.round().astype(np.int16), affine) for hu in volumes), (0, 50))
