"""Faults of the image source, each of which must withhold `visible` and be named."""

from dataclasses import replace

import numpy as np
import pytest

from crosstrack import TumorModel, Volume
from crosstrack.data.affine import translation
from support import perturbations
from support.phantom import CENTER, make_moving_sphere
from support.tracking import run_tracker, track_and_score

FAULT_INDEX = 23
FAULT_S = 1.5


@pytest.fixture(scope="module")
def case():
    return make_moving_sphere(3.0, amplitude_mm=(2, 4, -9), with_reference=True)


@pytest.fixture(scope="module")
def asymmetric_case():
    points = np.moveaxis(np.indices((41, 41, 41))[::-1], 0, -1) - 20
    lobes = [((0, 0, 0), 9), ((0, 5, 9), 6), ((8, -6, 0), 6)]
    inside = np.any([np.linalg.norm(points - center, axis=-1) < radius for center, radius in lobes], axis=0)
    model = TumorModel(Volume(inside, np.eye(4)))
    model = model.transform(translation(CENTER - model.centroid_ras))
    return replace(make_moving_sphere(shape=model, with_reference=True), model=model)


@pytest.mark.parametrize("plane_indices", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("noise_sd", [0, 1])
def test_frozen_plane_is_withheld_within_three_frames(case, plane_indices, noise_sd):
    trajectory = run_tracker(perturbations.freeze_planes(case, FAULT_S, plane_indices, noise_sd))

    assert trajectory.visible[:FAULT_INDEX].all()
    assert not trajectory.visible[FAULT_INDEX + 2 :].any()
    assert set(trajectory.failed_checks[FAULT_INDEX + 2 :]) == {"frozen_image"}


def test_frozen_plane_is_withheld_by_other_methods(case):
    trajectory = run_tracker(perturbations.freeze_planes(case, FAULT_S), "baseline")

    assert not trajectory.visible[FAULT_INDEX + 2 :].any()


def test_looped_second_is_withheld(case):
    trajectory = run_tracker(perturbations.loop_last_second(case, FAULT_S))

    assert set(trajectory.failed_checks[FAULT_INDEX:]) == {"looped_images"}


def test_identical_planes_are_withheld(case):
    trajectory = run_tracker(perturbations.copy_plane_images(case, (0, 0)), localization="operator")

    assert set(trajectory.failed_checks) == {"identical_planes"}


def test_breath_hold_stays_visible():
    assert run_tracker(make_moving_sphere(4.0, amplitude_mm=(0, 0, 0))).visible.all()


@pytest.mark.parametrize("plane_index", [0, 1])
def test_clock_offset_is_withheld_once_the_tissue_moves(case, plane_index):
    trajectory = run_tracker(perturbations.delay_plane(case, plane_index, 0.4))

    assert set(trajectory.failed_checks[15:]) == {"inconsistent_planes"}


@pytest.mark.parametrize("localization", ["model", "operator", "reference"])
@pytest.mark.parametrize(
    "misorient",
    [
        pytest.param(lambda case: perturbations.copy_plane_images(case, (1, 0)), id="swapped"),
        pytest.param(lambda case: perturbations.mirror_plane(case, 1), id="mirrored"),
    ],
)
def test_misoriented_planes_are_withheld(asymmetric_case, misorient, localization):
    trajectory = run_tracker(misorient(asymmetric_case), localization=localization)

    assert not trajectory.visible.any()
    assert trajectory.failed_checks[-1] == "swapped_or_mirrored"


@pytest.mark.parametrize("localization", ["model", "operator", "reference"])
def test_correctly_oriented_planes_are_visible(asymmetric_case, localization):
    assert run_tracker(asymmetric_case, localization=localization).visible.all()


@pytest.mark.parametrize("intensity", [255, 225])
def test_burned_in_graphics_do_not_attract_the_tracker(case, intensity):
    metrics = track_and_score(perturbations.burn_in_graphics(case, intensity))

    assert metrics["mean_mm"] < 0.5
    assert metrics["recall"] >= 90


def test_burned_in_circle_is_not_a_lesion():
    case = perturbations.burn_in_graphics(make_moving_sphere(contrast_db=0), offset_mm=(0, 0))

    assert not run_tracker(case).visible.any()
