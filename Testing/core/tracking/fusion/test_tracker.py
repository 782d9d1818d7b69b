"""The default tracker, on a phantom that shares no code with the simulator."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from crosstrack import FramePair, InputError, Recording, create_tracker, pair_by_time
from support import perturbations
from support.phantom import CENTER, make_moving_sphere, make_plane
from support.tracking import run_tracker, track_and_score


@pytest.fixture(scope="module")
def sphere_case():
    return make_moving_sphere(3.0, offset_mm=(1, -1, 0.5))


def assert_tracked(case, mean_mm=0.4, recall=95):
    metrics = track_and_score(case)
    assert metrics["mean_mm"] < mean_mm
    assert metrics["recall"] >= recall
    assert metrics["false_locks"] == 0


@pytest.mark.parametrize("contrast_db", [-10, 10, -6])
def test_tracker_localizes_uniform_lesion(contrast_db):
    assert_tracked(make_moving_sphere(contrast_db=contrast_db, offset_mm=(2, 0, -1)), mean_mm=0.6)


@pytest.mark.parametrize("offset_mm", [(0.5, 0, 0), (0, 10, 0), (-6, -5, 6)])
def test_tracker_corrects_setup_error(offset_mm):
    assert_tracked(make_moving_sphere(offset_mm=offset_mm))


def test_tracker_accepts_oblique_planes_of_different_spacing():
    planes = [
        make_plane(CENTER + 2, (-0.8, 0, 0.6), spacing_mm=0.3, shape=(230, 200)),
        make_plane(CENTER, (0, 0.6, -0.8), (0.6, -0.64, -0.48), spacing_mm=0.8, shape=(90, 100)),
    ]
    assert_tracked(make_moving_sphere(planes=planes))


PERTURBATIONS = {
    "5 Hz": partial(perturbations.reduce_frame_rate, rate_hz=5),
    "dropped frames": partial(perturbations.drop_frames, fraction=0.3),
    "repeated frames": partial(perturbations.repeat_frames, fraction=0.2),
    "interleaved planes": perturbations.interleave_planes,
    "0.2 mm pixels": partial(perturbations.resample_frames, pixel_mm=0.2),
    "1 mm pixels": partial(perturbations.resample_frames, pixel_mm=1.0),
    "gain": perturbations.vary_gain,
    "moving probe": perturbations.move_probe,
}


@pytest.mark.parametrize("perturb", PERTURBATIONS.values(), ids=PERTURBATIONS)
def test_tracker_tolerates_perturbation(sphere_case, perturb):
    assert_tracked(perturb(sphere_case), mean_mm=0.5)


def test_tracker_keeps_position_while_tumor_is_out_of_plane():
    case = make_moving_sphere(4.0, 30, amplitude_mm=(11, 2, -12), radius_mm=8)
    trajectory = run_tracker(case)
    is_out_of_plane = case.truth.areas_mm2.max(axis=1) == 0
    errors_mm = np.linalg.norm(trajectory.positions_ras - case.truth.positions_ras, axis=1)
    assert is_out_of_plane.sum() > 30
    assert not trajectory.visible[is_out_of_plane].any()
    assert errors_mm[is_out_of_plane].max() < 1
    assert trajectory.visible[-20:].all()


def make_noise(frame):
    return np.random.default_rng(round(frame.time_s * 1000)).integers(1, 90, frame.pixels.shape, np.uint8)


def make_clutter(frame):
    return make_noise(replace(frame, time_s=0)) + make_noise(frame) // 2


@pytest.mark.parametrize(
    "image", [make_noise, make_clutter, lambda frame: 0 * frame.pixels], ids=["noise", "clutter", "black"]
)
def test_tracker_recovers_from_lost_contact(sphere_case, image):
    case = perturbations.replace_images(sphere_case, 1.0, 2.2, image)
    trajectory, is_blank = run_tracker(case), case.truth.areas_mm2.max(axis=1) == 0
    errors_mm = np.linalg.norm(trajectory.positions_ras - case.truth.positions_ras, axis=1)
    assert not trajectory.visible[is_blank].any()
    assert (errors_mm < 2 * trajectory.sigmas_mm).mean() >= 0.9
    assert trajectory.visible[-8:].all()
    assert errors_mm[-8:].max() < 0.6


def test_tracker_withholds_frozen_image(sphere_case):
    trajectory = run_tracker(perturbations.reorder_frames(sphere_case, np.minimum(np.arange(40), 20)))
    assert trajectory.visible[:21].all()
    assert not trajectory.visible[23:].any()


@pytest.mark.parametrize("seed", range(3))
def test_tracker_withholds_tumor_free_tissue(seed):
    assert not run_tracker(make_moving_sphere(contrast_db=0, seed=seed)).visible.any()


@pytest.mark.parametrize("side", [-1, 1])
def test_tracker_withholds_ambiguous_side_of_one_plane(side):
    case = make_moving_sphere(amplitude_mm=(0, 2, -3), offset_mm=(4 * side, 0, -15))
    assert case.truth.areas_mm2[:, 0].max() == 0
    assert not run_tracker(case).visible.any()


@pytest.mark.parametrize("seed", range(3))
def test_tracker_localizes_half_shadowed_lesion(seed):
    case = make_moving_sphere(contrast_db=8, radius_mm=14, amplitude_mm=(1, 2, -3), seed=seed)
    for recording in case.recordings:
        for frame in recording:
            frame.pixels[:, 68:] = make_noise(frame)[:, 68:] // 2 + 50
    assert_tracked(case, mean_mm=1.0, recall=80)


def test_tracker_rejects_distant_distractor_after_loss():
    sphere_case = make_moving_sphere(3.0, contrast_db=-5, amplitude_mm=(0, 1, -1))
    distractor = make_moving_sphere(3.0, offset_mm=(0, -19, 0), contrast_db=-4, amplitude_mm=(0, 0, 1), seed=1)
    recordings = [
        Recording.from_arrays(
            [frame.pixels for frame in [*before][:20] + [*after][20:]], before.times_s, before.planes[0]
        )
        for before, after in zip(sphere_case.recordings, distractor.recordings, strict=True)
    ]
    visible = run_tracker(replace(sphere_case, recordings=recordings)).visible
    assert visible[:20].all()
    assert not visible[20:].any()


def test_tracker_is_causal(sphere_case):
    early = run_tracker(perturbations.reorder_frames(sphere_case, np.arange(20)))
    assert early.positions_ras == pytest.approx(run_tracker(sphere_case).positions_ras[:20], abs=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: replace(frame, time_s=frame.time_s + 1.8e9),
        lambda frame: replace(frame, pixels=frame.pixels / 255),
        lambda frame: replace(frame, pixels=frame.pixels * np.uint16(200)),
        lambda frame: replace(frame, pixels=np.dstack([frame.pixels] * 3)),
    ],
    ids=["epoch times", "floats", "16 bits", "color"],
)
def test_tracker_is_invariant_to_clock_origin_or_pixel_type(sphere_case, change):
    tracker = create_tracker(sphere_case.model)
    positions = [
        tracker.step(FramePair(tuple(map(change, p.frames)))).position_ras for p in pair_by_time(sphere_case.recordings)
    ]
    assert positions == pytest.approx(run_tracker(sphere_case).positions_ras, abs=0.05)


def test_tracker_resumes_after_pause_with_new_image_size(sphere_case):
    tracker = create_tracker(sphere_case.model)
    for pair in pair_by_time(sphere_case.recordings):
        tracker.step(pair)
    for pair in pair_by_time(perturbations.resample_frames(sphere_case, 0.4).recordings):
        estimate = tracker.step(FramePair(tuple(replace(frame, time_s=frame.time_s + 600) for frame in pair.frames)))
    assert estimate.visible
    assert estimate.position_ras == pytest.approx(sphere_case.truth.positions_ras[-1], abs=0.4)


def test_tracker_withholds_invalid_frames(sphere_case):
    valid = np.arange(len(sphere_case.truth)) < 20
    flagged = [Recording("", r.times_s, r.planes, r.read_pixels, valid) for r in sphere_case.recordings]
    assert not run_tracker(replace(sphere_case, recordings=flagged)).visible[20:].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "Expected one of: fusion, random-walks"),
        ({"parameters": {"speed": 1}}, "Expected one of: search_mm"),
        ({"parameters": {"search_mm": 500}}, "must be 0.1 to 50"),
        ({"start_ras": [1, 2]}, "three numbers"),
        ({"confirmed_start_ras": CENTER, "start_ras": CENTER}, "cannot be combined"),
        ({"confirmed_start_ras": CENTER, "method": "baseline"}, "requires method .fusion."),
    ],
)
def test_create_tracker_rejects_invalid_option(sphere_case, options, message):
    with pytest.raises(InputError, match=message):
        create_tracker(sphere_case.model, **options)
