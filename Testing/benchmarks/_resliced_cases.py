"""Random cases resliced from real 3D ultrasound and from the acquired phases of real 4DCTs."""

import tempfile
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

from crosstrack import Recording, Trace, TumorModel, Volume, read_model
from crosstrack.data.affine import transform_points, translation
from crosstrack.io.volumes import read_phases, read_volume
from support.phantom import Phantom, make_plane
from support.shared_data import DATA

from ._simulated_cases import sample_offset, sample_trace

TUNING_SUBJECTS = ("glioma01", "glioma08", "glioma23", "glioma27")
HELD_OUT_SUBJECTS = ("glioma04", "glioma14")
LESION_TYPES = ("uniform", "rimmed", "mottled", "diffuse")

_FPS = 15
_LIVER_VIDEO_BYTES = slice(64677, 64677 + 1595427)
_LIVER_PIXEL_MM = 0.31482
_DEFORMATION_PER_MM = 0.003
_SPECKLE_DRIFT_MM_S = 0.3


@cache
def _load_glioma(subject):
    directory = DATA / "real-ultrasound-volumes"
    return read_volume(directory / f"{subject}-us.nrrd"), read_model(directory / f"{subject}-mask.nrrd")


@cache
def _load_liver():
    """Stack the frames of the liver sweep 0.5 mm apart, with the probe axis along P."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "sweep.h264"
        path.write_bytes((DATA / "us-liver" / "liver_sweep.imf").read_bytes()[_LIVER_VIDEO_BYTES])
        video = cv2.VideoCapture(str(path))
        frames = []
        while (frame := video.read()[1]) is not None:
            scale = _LIVER_PIXEL_MM / 0.5
            frames.append(cv2.resize(frame[..., 1], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        video.release()
    voxels = np.array(frames)
    field_of_view = ndimage.binary_erosion(ndimage.binary_fill_holes(voxels.mean(axis=0) > 3), iterations=2)
    return Volume(np.maximum(voxels, 1) * field_of_view, np.diag([-0.5, -0.5, 0.5, 1]))


def _sample_noise(rng, shape, sigma):
    noise = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigma)
    return noise / noise.std()


def _compute_grid_points(ijk_to_ras, shape):
    return transform_points(ijk_to_ras, np.moveaxis(np.indices(shape)[::-1], 0, -1))


def reslice_volume(rng, volume, model, seconds=10, *, has_lesion=True, is_despeckled=False, with_reference=False):
    """Move `volume` by a patient's trace, with rotation and stretch, and image it with two fixed planes.

    40% of the variance of the texture finer than 1 mm is replaced by speckle that moves with the tissue and is
    renewed within seconds. Weaker clutter stays with the probe.
    """
    times_s = np.arange(round(seconds * _FPS)) / _FPS
    displacements = sample_trace(rng, seconds).at(times_s)
    displacements -= displacements[0]
    positions_ras = model.centroid_ras + sample_offset(rng, 0, 8) + displacements
    tilt = Rotation.from_euler("yxz", rng.uniform(-1, 1, 3) * (25, 8, 8), degrees=True)
    aim_ras = model.centroid_ras + rng.uniform(-1.5, 1.5, 3)
    planes = [
        make_plane(aim_ras, tilt.apply(direction), tilt.apply((0, -1, 0)), shape=(160, 160))
        for direction in ((-1, 0, 0), (0, 0, -1))
    ]
    rotation_axis = np.array(sample_offset(rng, 1, 1))
    inverse_deformations = [
        Rotation.from_rotvec(amount * rotation_axis).as_matrix() @ np.diag([1, 1, 1 + amount])
        for amount in _DEFORMATION_PER_MM * displacements[:, 2]
    ]

    voxels = volume.voxels.astype(np.float32)
    acquired = ndimage.binary_erosion(voxels > 0, iterations=2)
    fine_texture = (voxels - ndimage.gaussian_filter(voxels, 1.2)) * acquired
    persistent = Volume(np.where(voxels > 0, voxels - (1 - 0.6**0.5) * fine_texture, np.nan), volume.ijk_to_ras)
    speckle_sd = 0.4**0.5 * fine_texture[acquired].std()

    recordings = []
    areas_mm2 = []
    for plane in planes:
        points_ras = plane.compute_pixel_centers_ras()
        field_of_view = np.isfinite(persistent.sample(points_ras - positions_ras[0] + model.centroid_ras))
        field_of_view = ndimage.binary_erosion(field_of_view, iterations=3)
        clutter = 0.3 * _sample_noise(rng, plane.shape, 0.8)
        speckle_volume = _sample_noise(rng, (64, 64, 64), 0.8)
        images = []
        for time_s, position_ras, deformation in zip(times_s, positions_ras, inverse_deformations, strict=True):
            tissue_ras = (points_ras - position_ras) @ deformation.T + model.centroid_ras
            speckle_indices = np.moveaxis(tissue_ras + _SPECKLE_DRIFT_MM_S * time_s * plane.normal, -1, 0) / 0.5
            speckle = ndimage.map_coordinates(speckle_volume, speckle_indices % 63, order=1) + clutter
            image = persistent.sample(tissue_ras) * (1 + 0.03 * np.sin(time_s))
            is_imaged = field_of_view & np.isfinite(image) & volume.contains(tissue_ras)
            image = np.nan_to_num(image) + speckle_sd * speckle + 4 * rng.standard_normal(plane.shape)
            if is_despeckled:
                image = cv2.medianBlur(image.astype(np.float32), 5)
                image = 0.7 * image + 0.3 * images[-1] if images else image
            images.append((np.clip(image, 1, 255) * is_imaged).round().astype(np.uint8))
            section = model.compute_cross_section(plane, position_ras) & is_imaged & has_lesion
            areas_mm2.append(section.sum() * plane.pixel_area_mm2)
        recordings.append(Recording.from_arrays(images, times_s, plane))
    truth = Trace(times_s, positions_ras, np.reshape(areas_mm2, (2, -1)).T)
    reference = _rescan_volume(rng, persistent, model.centroid_ras, speckle_sd) if with_reference else None
    return Phantom(recordings, model, truth, reference)


def _rescan_volume(rng, volume, center_ras, speckle_sd):
    """Return `volume` as if acquired on another day: new fine texture, another gray map, a 0.5 mm RMS warp."""
    shape = (100, 100, 100)
    ijk_to_ras = translation(center_ras - 40) @ np.diag([0.8, 0.8, 0.8, 1])
    warp = np.stack([ndimage.zoom(_sample_noise(rng, (20,) * 3, 2), 5, order=1) for _ in range(3)], axis=-1)
    points_ras = _compute_grid_points(ijk_to_ras, shape) + 0.5 / 3**0.5 * warp
    voxels = np.where(volume.contains(points_ras), volume.sample(points_ras), np.nan)
    is_imaged = np.isfinite(voxels)
    smooth = ndimage.gaussian_filter(np.nan_to_num(voxels), 0.75) / (
        ndimage.gaussian_filter(1.0 * is_imaged, 0.75) + 1e-6
    )
    voxels = np.clip(smooth + 1.6 * speckle_sd * _sample_noise(rng, shape, 0.5), 1, 255)
    return Volume((255 * (voxels / 255) ** rng.uniform(0.7, 1.3) * is_imaged).round().astype(np.uint8), ijk_to_ras)


def build_glioma_case(subject, seed, seconds=10):
    rng = np.random.default_rng([3, int(subject[-2:]), seed])
    return reslice_volume(rng, *_load_glioma(subject), seconds, with_reference=True)


def _sample_liver_region(rng, diameter_mm):
    """Return a region of the healthy liver, and a randomly oriented ellipsoid at its center."""
    liver = _load_liver()
    center_ijk = np.array([rng.integers(150, 300), rng.integers(90, 220), rng.integers(50, 90)])
    column, row = center_ijk[:2] - 90
    voxels = liver.voxels[:, row : row + 180, column : column + 180]
    region = Volume(voxels, liver.ijk_to_ras @ translation([column, row, 0]))
    shaping = translation(transform_points(liver.ijk_to_ras, center_ijk))
    shaping[:3, :3] = Rotation.random(rng=rng).as_matrix() * [1, *rng.uniform(0.7, 1, 2)]
    return region, TumorModel.sphere((0, 0, 0), diameter_mm).transform(shaping)


def build_tumor_free_case(seed):
    """Healthy liver, with a model of 10 to 40 mm where there is no lesion."""
    rng = np.random.default_rng([4, seed])
    region, model = _sample_liver_region(rng, rng.uniform(10, 40))
    return reslice_volume(rng, region, model, 8, has_lesion=False, is_despeckled=seed % 4 == 0)


def build_painted_case(seed, *, in_liver=True):
    """A lesion of one of `LESION_TYPES`, about 1 mm from its model's shape, painted into the liver or into speckle."""
    rng = np.random.default_rng([5, seed])
    region, model = _sample_liver_region(rng, rng.uniform(14, 45))
    shape = region.voxels.shape
    shape_error_mm = ndimage.zoom(_sample_noise(rng, [count // 4 for count in shape], 2.5), 4, order=1)
    distance_mm = model.signed_distance(_compute_grid_points(region.ijk_to_ras, shape))
    distance_mm += rng.uniform(0.5, 1.2) * shape_error_mm
    lesion_type = LESION_TYPES[seed % 4]
    interior = np.clip(0.5 - distance_mm / (4 if lesion_type == "diffuse" else 1), 0, 1)
    contrast_db = rng.choice([-1, 1]) * rng.uniform(6, 10) * interior
    if lesion_type == "rimmed":
        contrast_db = interior * (
            rng.uniform(0, 4) - rng.uniform(7, 11) * np.clip(distance_mm + rng.uniform(2.5, 3.5), 0, 1)
        )
    elif lesion_type == "mottled":
        contrast_db += 4 * interior * _sample_noise(rng, shape, 3)
    if in_liver:
        voxels = np.clip(region.voxels * 10 ** (contrast_db / 45), 1, 255) * (region.voxels > 0)
    else:
        envelope = np.hypot(*(_sample_noise(rng, shape, (1.4, 0.7, 1.4)) for _ in range(2)))
        voxels = np.clip(135 + 4 * (20 * np.log10(envelope + 0.05) + contrast_db), 1, 255)
    return reslice_volume(rng, Volume(voxels, region.ijk_to_ras), model, 6, is_despeckled=seed // 4 % 2 == 0)


@cache
def _load_four_dct(subject):
    if subject == "118":
        return read_phases(DATA / "4dct" / "lung-base.seq.nrrd").volumes
    return [read_volume(path) for path in sorted((DATA / "4dct" / "4d-lung-p102" / "phases").iterdir())]


def _fit_translation(reference, phase, points_ras, initial_shift):
    """Return the 3D translation that maximizes the correlation of two volumes over `points_ras`."""
    reference_values = reference.sample(points_ras)

    def compute_cost(shift):
        return -np.corrcoef(reference_values, phase.sample(points_ras + shift))[0, 1]

    simplex = initial_shift + np.vstack([np.zeros(3), 2 * np.eye(3)])
    return optimize.minimize(
        compute_cost, initial_shift, method="Nelder-Mead", options={"initial_simplex": simplex, "xatol": 0.02}
    ).x


def build_four_dct_case(subject, seed):
    """Transverse and sagittal slices of the acquired phases, for three breaths of 4 s.

    The ground truth is the 3D translation of the model and 5 mm around it, from the reference phase to each phase.
    """
    rng = np.random.default_rng([6, seed])
    phases = _load_four_dct(subject)
    reference = phases[5]
    if subject == "102" and seed % 4 < 2:
        model = read_model(DATA / "4dct" / "4d-lung-p102" / ("tumor", "ln")[seed % 2] / "phase-50.nrrd")
    else:
        center_ijk = np.array(reference.voxels.shape[::-1]) * rng.uniform(0.33, 0.67, 3)
        model = TumorModel.sphere(transform_points(reference.ijk_to_ras, center_ijk), rng.uniform(20, 36))
    points_ras = model.centroid_ras + rng.uniform(-1, 1, (20000, 3)) * (model.radius_mm + 5)
    points_ras = points_ras[model.signed_distance(points_ras) < 5][:5000]
    shifts = np.zeros((10, 3))
    for phase_index, neighbor_index in [(6, 5), (7, 6), (8, 7), (9, 8), (4, 5), (3, 4), (2, 3), (1, 2), (0, 1)]:
        shifts[phase_index] = _fit_translation(reference, phases[phase_index], points_ras, shifts[neighbor_index])

    phase_indices = (np.arange(30) + rng.integers(10)) % 10
    times_s = 0.4 * np.arange(30)
    positions_ras = model.centroid_ras + shifts[phase_indices]
    aim_ras = model.centroid_ras + rng.uniform(-2, 2, 3)
    recordings = []
    areas_mm2 = []
    for direction in ((-1, 0, 0), (0, 0, -1)):
        plane = make_plane(aim_ras, direction, spacing_mm=(1.0, 0.5)[seed % 2], shape=(96 * (1 + seed % 2),) * 2)
        slices = [phase.sample(plane.compute_pixel_centers_ras()).round().astype(np.int16) for phase in phases]
        recordings.append(Recording.from_arrays([slices[index] for index in phase_indices], times_s, plane))
        areas_mm2.append([model.compute_cross_section(plane, p).sum() * plane.pixel_area_mm2 for p in positions_ras])
    return Phantom(recordings, model, Trace(times_s, positions_ras, np.transpose(areas_mm2)), reference)
