"""A synthetic upper abdomen for the demo, the Slicer example and the tests."""

from functools import cache

import numpy as np
from scipy import ndimage

from ...data import Volume
from ..grids import build_box_grid, normalize_vectors
from ..settings import SimulationSettings
from ..shapes import compute_capsule_distance

LIVER_RAS = (55.0, 25.0, -15.0)
"""A tumor position in the interior of the liver, in mm."""

EXAMPLE = SimulationSettings(
    seconds=12,
    fps=20,
    shape="pear",
    diameter_mm=28,
    setup_error_mm=(2, -1.5, 2),
    shape_error_mm=0.3,
    transducer="curved",
    beam=(-0.05, -1, 0.1),
)
"""Three respiratory cycles with a small setup error, from a subcostal window."""

_SPACING_MM = 2.0
# Start (R, A, S, radius) in mm, direction, segment length in mm and number of levels of each venous tree.
_VEINS = (
    ((10, -8, -35, 5.5), (1, 0.1, 0.3), 27, 4),  # portal vein
    ((18, -25, 28, 5.5), (1, 0.05, -0.45), 36, 3),  # right, middle and left hepatic vein
    ((17, -22, 28, 5), (0.15, 1, -0.4), 36, 3),
    ((14, -20, 26, 4), (-0.4, 1, -0.4), 36, 2),
)
# Center and semi-axes in mm, and HU, of each ellipsoid. Later entries overwrite earlier ones.
_ORGANS = (
    ((0, 0, 0), (150, 105, 2000), -95),  # subcutaneous fat
    ((0, 0, 0), (141, 96, 2000), 45),  # muscle
    ((0, 0, 0), (128, 85, 2000), -80),  # visceral fat
    ((62, -5, 90), (60, 70, 85), -820),  # lungs
    ((-62, -5, 85), (60, 70, 85), -820),
    ((52, 6, -12), (72, 72, 66), 100),  # liver
    ((5, 46, -8), (70, 37, 46), 100),
    ((58, 46, -64), (15, 22, 20), 5),  # gallbladder
    ((16, -27, 0), (12, 10, 2000), 180),  # inferior vena cava
    ((-85, -30, -10), (30, 36, 45), 115),  # spleen
    ((-62, 25, -32), (32, 28, 32), 25),  # stomach, and its gas
    ((-62, 40, -28), (18, 10, 16), -950),
    ((58, -45, -88), (27, 24, 45), 150),  # right kidney
    ((-16, -28, 0), (11, 11, 2000), 220),  # aorta
    ((0, -62, 0), (20, 18, 2000), 650),  # spine
    ((0, -62, 0), (16, 14, 2000), 260),
)


@cache
def build_synthetic_abdomen() -> Volume:
    """Return a contrast-enhanced CT in HU: body wall, ribs, spine, lung bases, liver, veins and gallbladder."""
    grid = build_box_grid(np.array([-160.0, -115, -100]), np.array([160.0, 115, 90]), _SPACING_MM)
    k, j, i = np.ix_(*(_SPACING_MM * np.arange(length, dtype=np.float32) for length in grid.voxels.shape))
    origin_r, origin_a, origin_s = grid.ijk_to_ras[:3, 3].tolist()
    r, a, s = origin_r + i, origin_a + j, origin_s + k
    hu = np.full(grid.voxels.shape, -1000, np.float32)

    def compute_ellipsoid_distance(
        center: tuple[int, ...], semi_axes: tuple[int, ...], window: tuple[slice, ...] = np.s_[:, :, :]
    ) -> np.ndarray:
        coordinates = (r[..., window[2]], a[:, window[1]], s[window[0]])
        squares = [((x - x0) / length) ** 2 for x, x0, length in zip(coordinates, center, semi_axes, strict=True)]
        return (np.sqrt(np.asarray(sum(squares))) - 1) * min(semi_axes)

    def find_window(min_ras: np.ndarray, max_ras: np.ndarray) -> tuple[slice, ...]:
        bounds = zip((r, a, s), min_ras - 2 * _SPACING_MM, max_ras + 2 * _SPACING_MM, strict=True)
        return tuple(slice(*np.searchsorted(x.ravel(), (low, high))) for x, low, high in bounds)[::-1]

    for center, semi_axes, organ_hu in _ORGANS:
        window = find_window(np.subtract(center, semi_axes), np.add(center, semi_axes))
        hu[window] = _blend_shape(hu[window], compute_ellipsoid_distance(center, semi_axes, window), organ_hu)
    liver_mask, rng = np.abs(hu - 100) < 1, np.random.default_rng(3)
    for ends in (capsule for vein in _VEINS for capsule in _build_vein_tree(rng, *vein)):
        window = find_window(ends[:, :3].min(axis=0) - ends[0, 3], ends[:, :3].max(axis=0) + ends[0, 3])
        distance_mm = compute_capsule_distance(np.stack([x[window] for x in np.broadcast_arrays(r, a, s)], -1), *ends)
        hu[window] = _blend_shape(hu[window], np.where(liver_mask[window], distance_mm, np.inf), 190)

    # The ribs slope inferiorly toward the front and end at the costal margin.
    radial_distance_mm = compute_ellipsoid_distance((0, 0, 0), (134, 90, 2000))
    axial_distance_mm = (s + 0.25 * a) % 30 - 15
    rib_distance_mm = 4 * (np.hypot(radial_distance_mm / 4, axial_distance_mm / 6) - 1)
    hu = _blend_shape(hu, np.where((a > 0) & (np.abs(r) < 85 - s), np.inf, rib_distance_mm), 750)
    texture = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(hu.shape, np.float32), 0.7)
    return Volume(np.rint(hu + 25 * texture).astype(np.int16), grid.ijk_to_ras)


def _blend_shape(background_hu: np.ndarray, signed_distance_mm: np.ndarray, shape_hu: float) -> np.ndarray:
    return background_hu + np.clip(0.5 - signed_distance_mm / _SPACING_MM, 0, 1) * (shape_hu - background_hu)


def _build_vein_tree(
    rng: np.random.Generator,
    root: tuple[float, ...],
    root_direction: tuple[float, ...],
    length_mm: float,
    level_count: int,
) -> list[np.ndarray]:
    """Return the (2, 4) capsules of a binary tree."""
    capsules, branches = [], [(np.array(root, float), normalize_vectors(root_direction))]
    for _ in range(level_count):
        parents, branches = branches, []
        for start, direction in parents:
            end = np.array([*(start[:3] + length_mm * direction), 0.72 * start[3]])
            capsules.append(np.array([start, end]))
            deflection = 0.8 * normalize_vectors(np.cross(direction, rng.normal(size=3)))
            branches += [(end, normalize_vectors(direction + sign * deflection)) for sign in (-1, 1)]
    return capsules
