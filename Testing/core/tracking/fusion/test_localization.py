"""The three sources of the offset between the tissue and the model."""

from dataclasses import replace

import numpy as np
import pytest

from crosstrack import InputError, Recording, Volume, create_tracker
from crosstrack.data.affine import translation
from crosstrack.data.tracking_status import NOT_LOCALIZED_MESSAGE, SURROGATE_MESSAGE
from support import perturbations
from support.phantom import make_moving_sphere
from support.tracking import run_tracker, track_and_score


@pytest.fixture(scope="module")
def isoechoic_case():
    return make_moving_sphere(3.0, contrast_db=0, offset_mm=(3, -4, 2), with_reference=True)


@pytest.mark.parametrize("localization", ["operator", "reference"])
def test_tracker_tracks_invisible_lesion(isoechoic_case, localization):
    trajectory = run_tracker(isoechoic_case, localization=localization)

    assert trajectory.visible.all()
    assert set(trajectory.localizations) == {localization}
    assert trajectory.positions_ras == pytest.approx(isoechoic_case.truth.positions_ras, abs=0.4)


def test_confirmed_start_is_reported_as_surrogate(isoechoic_case):
    assert run_tracker(isoechoic_case, localization="operator").collect_warnings() == [SURROGATE_MESSAGE]


def test_failed_localization_suggests_confirming_the_start(isoechoic_case):
    assert run_tracker(isoechoic_case).collect_warnings() == [NOT_LOCALIZED_MESSAGE]


def test_motion_stays_accurate_while_nothing_is_localized(isoechoic_case):
    errors_ras = run_tracker(isoechoic_case).positions_ras - isoechoic_case.truth.positions_ras

    assert np.linalg.norm(errors_ras, axis=1).max() < 15
    assert np.median(np.linalg.norm(np.diff(errors_ras, axis=0), axis=1)) < 0.1


def test_confirmed_start_is_withheld_if_the_first_frames_are_invalid(isoechoic_case):
    valid = np.arange(len(isoechoic_case.truth)) >= 10
    recordings = [Recording("", r.times_s, r.planes, r.read_pixels, valid) for r in isoechoic_case.recordings]

    assert not run_tracker(replace(isoechoic_case, recordings=recordings), localization="operator").visible.any()


@pytest.mark.parametrize("localization", ["operator", "reference"])
def test_offset_survives_lost_contact(isoechoic_case, localization):
    case = perturbations.replace_images(isoechoic_case, 2.0, 2.5, lambda frame: 0 * frame.pixels)

    trajectory = run_tracker(case, localization=localization)

    assert trajectory.visible[-4:].all()
    assert trajectory.positions_ras[-4:] == pytest.approx(case.truth.positions_ras[-4:], abs=0.4)


def test_reference_of_other_tissue_is_not_localized(isoechoic_case):
    other_reference = make_moving_sphere(0.1, contrast_db=0, seed=1, with_reference=True).reference_volume

    trajectory = run_tracker(replace(isoechoic_case, reference_volume=other_reference), localization="reference")

    assert not trajectory.visible.any()


def test_reference_away_from_the_model_is_rejected(isoechoic_case):
    reference = isoechoic_case.reference_volume
    moved_reference = Volume(reference.voxels, translation((200, 0, 0)) @ reference.ijk_to_ras)

    with pytest.raises(InputError, match="reference volume shows no tissue"):
        create_tracker(isoechoic_case.model, reference_volume=moved_reference)


@pytest.mark.parametrize(
    "lesion",
    [
        pytest.param({"contrast_db": 0, "rim_db": -10}, id="dark_rim"),
        pytest.param({"contrast_db": -6, "rim_db": 14}, id="bright_rim"),
        pytest.param({"radius_mm": 5, "amplitude_mm": (1, 2, -3)}, id="10_mm"),
    ],
)
def test_model_localizes_lesion(lesion):
    metrics = track_and_score(make_moving_sphere(offset_mm=(1, -2, 1), **lesion))

    assert metrics["mean_mm"] < 0.8
    assert metrics["recall"] >= 80


def test_model_localization_ignores_adjacent_specular_line():
    case = make_moving_sphere(1.5, amplitude_mm=(0, 0, 0), contrast_db=-5)
    depths_mm = 0.5 * (np.arange(128)[:, None] - 63.5)
    line = 200 * np.exp(-0.5 * ((depths_mm - 14) / 1.5) ** 2)

    def add_line(frame):
        return np.clip(0.6 * frame.pixels + line, 1, 255).astype(np.uint8)

    trajectory = run_tracker(perturbations.replace_images(case, 0, np.inf, add_line))

    assert trajectory.visible[-1]
    assert trajectory.positions_ras[-1] == pytest.approx(case.truth.positions_ras[-1], abs=1)
