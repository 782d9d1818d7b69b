import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from crosstrack import Frame, ImagePlane, InputError, TumorModel, Volume
from crosstrack.data.affine import translation
from crosstrack.data.plane import compute_crossing_angle_deg
from support.phantom import CENTER, make_plane

angles = st.tuples(*[st.floats(-180, 180)] * 3)


def make_tilted_plane(degrees):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return affine


def ball_on_ct_slices(radius_mm):
    """A ball about CENTRE, on voxels of 0.8 x 0.8 x 2 mm whose first two axes run against R and A."""
    spacing = np.array([-0.8, -0.8, 2.0])
    ijk = np.moveaxis(np.indices((21, 51, 51))[::-1], 0, -1) - (25, 25, 10)
    affine = translation(CENTER - spacing * (25, 25, 10)) @ np.diag([*spacing, 1])
    return TumorModel(Volume(np.linalg.norm(ijk * spacing, axis=-1) < radius_mm, affine))


def test_plane_maps_column_then_row_to_ras():
    plane = ImagePlane.from_steps((10, 20, 30), (-0.5, 0, 0), (0, 0, -0.25), (40, 60))
    assert plane.to_ras([4, 8]) == pytest.approx([8, 20, 28])
    assert np.abs(plane.to_pixel([8, 23, 28])) == pytest.approx([4, 8, 3])
    assert plane.compute_pixel_centers_ras()[8, 4] == pytest.approx([8, 20, 28])
    assert plane.pixel_area_mm2 == pytest.approx(0.125)


def test_plane_distance_is_to_nearest_pixel():
    plane = ImagePlane.from_steps((0, 0, 0), (1, 0, 0), (0, 1, 0), (11, 11))
    assert plane.distance_mm([13, 5, 4]) == pytest.approx(5)


@pytest.mark.parametrize(("tilt_deg", "angle_deg"), [(0, 0), (30, 30), (90, 90), (150, 30), (180, 0)])
def test_crossing_angle_ignores_normal_sign(tilt_deg, angle_deg):
    plane = make_plane(CENTER, (1, 0, 0))
    assert compute_crossing_angle_deg(plane, plane.transform(make_tilted_plane((0, tilt_deg, 0)))) == pytest.approx(
        angle_deg, abs=1e-4
    )


@pytest.mark.parametrize("row_step", [(0, 0, 0), (2, 0, 0), (0, np.nan, 0)])
def test_plane_rejects_degenerate_axes(row_step):
    with pytest.raises(InputError, match="image geometry"):
        ImagePlane.from_steps((0, 0, 0), (1, 0, 0), row_step, (4, 4))


def test_frame_rejects_mismatched_shape():
    with pytest.raises(InputError, match="do not fit"):
        Frame(np.zeros((6, 4)), 0.0, make_plane(CENTER, (1, 0, 0), shape=(4, 6)))


def test_model_crop_preserves_position():
    model = ball_on_ct_slices(9)
    assert model.mask.voxels.shape == (9, 23, 23)
    assert model.centroid_ras == pytest.approx(CENTER)
    assert model.volume_ml == pytest.approx(4 / 3 * np.pi * 0.9**3, rel=0.02)


def test_model_rejects_empty_mask():
    with pytest.raises(InputError, match="'GTV' is empty"):
        TumorModel(Volume(np.zeros((3, 3, 3)), np.eye(4)), "GTV")


def test_distance_field_smooths_thick_slices():
    directions = Rotation.random(300, random_state=0).apply([1, 0, 0])
    for radius_mm in (6, 9, 13):
        misses_mm = ball_on_ct_slices(9).signed_distance(CENTER + radius_mm * directions) - (radius_mm - 9)
        assert np.sqrt(np.mean(misses_mm**2)) < 0.25  # an eighth of a slice


BALL = TumorModel.sphere(CENTER, 20)


@given(angles, st.floats(-13, 13))
def test_cross_section_of_sphere_is_disc(degrees, height_mm):
    plane = make_plane(np.zeros(3), (1, 0, 0)).transform(make_tilted_plane(degrees))
    position_ras = plane.to_ras([50, 70]) + height_mm * plane.normal
    distances_mm = np.linalg.norm(plane.compute_pixel_centers_ras() - position_ras, axis=-1)
    certain = np.abs(distances_mm - 10) > 0.2
    assert (BALL.compute_cross_section(plane, position_ras) == (distances_mm < 10))[certain].all()
