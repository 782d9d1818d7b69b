"""Torso phantoms, devices to add to a CT, RT Plans, and a ray cast that shares no code with the planner."""

from typing import NamedTuple

import numpy as np
from pydicom import uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

from crosstrack import Volume

from .file_writers import make_dataset, write_dicom

TUMOR_RAS = (40.0, 35.0, 0.0)
BREATH_MM = np.outer(np.linspace(0, 1, 5), (0, 2, -8))


def compute_coordinates(ct):
    """Return the R, A and S coordinate of each voxel, as (3, k, j, i)."""
    ijk = np.indices(ct.voxels.shape, np.float32)[::-1]
    return np.tensordot(ct.ijk_to_ras[:3, :3], ijk, 1) + ct.ijk_to_ras[:3, 3, None, None, None]


def paint(ct, mask, hu):
    return Volume(np.where(mask, hu, ct.voxels).astype(np.int16), ct.ijk_to_ras)


def make_torso(ribs=True):
    """Return an elliptic cylinder with semi-axes of 120 and 85 mm. Ribs lie at S = 0, ±36 mm, ... where R > 0."""
    ijk_to_ras = np.diag([3.0, 3, 3, 1])
    ijk_to_ras[:3, 3] = -198, -132, -75
    torso = Volume(np.random.default_rng(0).normal(-1000, 8, (51, 89, 133)), ijk_to_ras)
    r, a, s = compute_coordinates(torso)
    radius = np.hypot(r / 120, a / 85)
    torso = paint(paint(torso, radius < 1, -90), radius < 0.9, 50)
    return paint(torso, ribs & (np.abs(radius - 0.84) < 0.04) & (np.abs((s + 18) % 36 - 18) < 7) & (r > 0), 800)


def compute_air_distance_mm(ct):
    """Return the distance of each voxel from the largest object, by thresholding. The first axis must be S."""
    labels, _ = ndimage.label(ndimage.binary_opening(ct.voxels > -400, np.ones((1, 3, 3))))
    body_mask = labels == np.bincount(labels[labels > 0]).argmax()
    return np.array(
        [ndimage.distance_transform_edt(~ndimage.binary_fill_holes(mask), ct.spacing_mm[1::-1]) for mask in body_mask]
    )


def add_layer(ct, gap_mm, thickness_mm, hu, region=True):
    """Add a sheet, mask, plate or cushion that follows the skin, where `region` is true."""
    distance_mm = compute_air_distance_mm(ct)
    return paint(ct, (distance_mm > gap_mm) & (distance_mm <= gap_mm + thickness_mm) & region, hu)


def add_arm(ct, center_ra, radius_mm=35):
    r, a, s = compute_coordinates(ct)
    radii_mm = radius_mm * (1 + (s - s.mean()) / 1500)
    return paint(ct, (np.hypot(r - center_ra[0], a - center_ra[1]) < radii_mm) & (ct.voxels < -400), 40)


def limit_field_of_view(ct, center_ra, radius_mm, padding_hu):
    r, a, _ = compute_coordinates(ct)
    return paint(ct, np.hypot(r - center_ra[0], a - center_ra[1]) > radius_mm, padding_hu)


def permute_axes(ct):
    """Return the same image, stored as sagittal slices with a reversed axis."""
    index_map = np.array([[0, 0, -1, ct.voxels.shape[2] - 1], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    return Volume(np.ascontiguousarray(ct.voxels[:, :, ::-1].T), ct.ijk_to_ras @ index_map)


def rotate_volume(ct, center_ras, rotation_vector_deg):
    """Rotate the patient with the voxel grid, so that the grid is oblique."""
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_rotvec(rotation_vector_deg, degrees=True).as_matrix()
    transform[:3, 3] = center_ras - transform[:3, :3] @ center_ras
    return Volume(ct.voxels, transform @ ct.ijk_to_ras)


def write_rtplan(path, beams, patient_position="HFS", frame_of_reference_uid="1.2.3.4", **beam_attributes):
    """Each beam is a list of the attributes of its control points."""
    beam_items = [
        make_dataset(
            BeamNumber=number,
            NumberOfControlPoints=len(control_points),
            ControlPointSequence=[make_dataset(**attributes) for attributes in control_points],
            **beam_attributes,
        )
        for number, control_points in enumerate(beams, 1)
    ]
    return write_dicom(
        path,
        "RTPLAN",
        SOPClassUID=uid.RTPlanStorage,
        FrameOfReferenceUID=frame_of_reference_uid,
        PatientSetupSequence=[make_dataset(PatientSetupNumber=1, PatientPosition=patient_position)],
        BeamSequence=beam_items,
    )


class RayCastResult(NamedTuple):
    """The distance of the face from the skin, the range of HU between skin and tumor, and the nearest beam axis."""

    skin_error_mm: float
    min_hu: float
    max_hu: float
    beam_axis_distance_mm: float | None

    @property
    def is_valid(self):
        is_clear = self.min_hu > -300 and self.max_hu < 300
        return self.skin_error_mm <= 3 and is_clear and (self.beam_axis_distance_mm or 25) >= 25


def cast_independent_rays(ct, tumor_ras, placement, gantry_angles_deg=(), housing_mm=(45, 110)):
    """Check a placement (a mapping as in placements.json), with coplanar beams on a head first supine patient."""
    skin_ras, axis_ras = np.array(placement["skin_ras"]), np.array(placement["axis_ras"])

    def sample_line(start_ras, end_ras):
        distances_mm = np.arange(0, np.linalg.norm(end_ras - start_ras), 0.25)
        points_ras = start_ras + np.outer(distances_mm, (end_ras - start_ras) / np.linalg.norm(end_ras - start_ras))
        ijk = np.linalg.solve(ct.ijk_to_ras[:3, :3], (points_ras - ct.ijk_to_ras[:3, 3]).T)
        return distances_mm, ndimage.map_coordinates(ct.voxels, ijk[::-1], float, order=1, cval=np.nan)

    distances_mm, hu = sample_line(skin_ras + 20 * axis_ras, skin_ras - 20 * axis_ras)
    skin_error_mm = np.abs(distances_mm[hu < -450][:1] - 20).min(initial=np.inf)
    start_ras = skin_ras + 4 * axis_ras
    axis_end_ras = skin_ras + ((tumor_ras - skin_ras) @ axis_ras) * axis_ras
    hu = np.concatenate([sample_line(start_ras, end_ras)[1] for end_ras in (axis_end_ras, np.array(tumor_ras))])

    diameter_mm, length_mm = housing_mm
    angles = np.radians(np.arange(0, 360, 5))
    rim_mm = diameter_mm / 2 * np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.svd([axis_ras])[2][1:]
    housing_mm = (skin_ras - tumor_ras + rim_mm - np.arange(length_mm + 1)[:, None, None] * axis_ras).reshape(-1, 3)
    beam_distances_mm = [
        np.linalg.norm(np.cross(housing_mm, (-np.sin(angle), np.cos(angle), 0)), axis=1).min()
        for angle in np.radians(gantry_angles_deg)
    ]
    return RayCastResult(float(skin_error_mm), hu.min(), hu.max(), min(beam_distances_mm, default=None))
