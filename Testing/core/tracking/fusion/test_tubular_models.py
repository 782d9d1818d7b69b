"""A piece of a vessel must not pass for a tumor whose position is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from crosstrack import TumorModel, Volume
from crosstrack.data.affine import translation
from crosstrack.tracking.fusion.parameters import BoundaryParameters
from crosstrack.tracking.fusion.surface_patches import SurfacePatches
from support.perturbations import replace_images
from support.phantom import CENTER, make_moving_sphere
from support.tracking import run_tracker


def make_tube(length_mm):
    """8 mm thick, along the line where the phantom's planes cross."""
    s, a, r = np.indices((21, 141, 21)) * 0.5 - np.reshape((5, 35, 5), (3, 1, 1, 1))
    inside = np.hypot(r, s) ** 2 + np.maximum(np.abs(a) - length_mm / 2 + 4, 0) ** 2 < 4**2
    return TumorModel(Volume(inside, translation(np.subtract(CENTER, (5, 35, 5))) @ np.diag([0.5, 0.5, 0.5, 1])))


@pytest.mark.parametrize(("true_length_mm", "visible"), [(26, True), (70, False)], ids=["a rod", "a piece of a vessel"])
def test_tube_is_visible_only_if_its_endpoints_are_imaged(true_length_mm, visible):
    case = make_moving_sphere(amplitude_mm=(1, 3, -2), contrast_db=-15, shape=make_tube(true_length_mm))
    assert set(run_tracker(replace(case, model=make_tube(26))).visible[5:]) == {visible}


def rotate_model(model, rotation):
    matrix = np.eye(4)
    matrix[:3, :3] = rotation.as_matrix()
    return model.transform(translation(CENTER) @ matrix @ translation(np.negative(CENTER)))


def test_tube_leaving_the_planes_sideways_is_not_visible():
    tilt = Rotation.from_euler("xz", (13, 13), degrees=True)
    case = make_moving_sphere(4.0, amplitude_mm=(1, 3, -2), contrast_db=-15, shape=rotate_model(make_tube(70), tilt))
    assert not run_tracker(replace(case, model=rotate_model(make_tube(26), tilt))).visible.any()


@pytest.mark.parametrize(("radius_mm", "length_mm", "end_count"), [(4, 24, 2), (4, 17, 2), (12, 5, 0)])
def test_surface_detects_tubular_endpoints(radius_mm, length_mm, end_count):
    for rotation in Rotation.random(4, random_state=0):
        x, y, z = np.tensordot(rotation.as_matrix(), np.indices((35, 35, 35)) - 17.0, 1)
        inside = (np.hypot(x, y) < radius_mm) & (np.abs(z) < length_mm / 2)
        assert len(SurfacePatches(TumorModel(Volume(inside, np.eye(4))), BoundaryParameters()).end_indices) == end_count


def test_tube_whose_ends_fade_is_not_visible():
    case = make_moving_sphere(amplitude_mm=(0, 0, 0), contrast_db=0)
    plane = case.recordings[0].planes[0]
    r, a, _ = np.moveaxis(plane.compute_pixel_centers_ras() - CENTER, -1, 0)
    attenuation = 60 * np.clip(4.5 - np.abs(r), 0, 1) * np.clip((17 - np.abs(a)) / 8, 0, 1)
    faded = replace_images(case, 0, np.inf, lambda frame: np.clip(frame.pixels - attenuation, 1, 255).astype(np.uint8))
    assert not run_tracker(replace(faded, model=make_tube(26))).visible[5:].any()
