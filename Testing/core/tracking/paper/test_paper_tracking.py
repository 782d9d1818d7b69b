"""The paper's methods on a speckled sphere whose motion is known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import crosstrack
from crosstrack import InputError, Trajectory, create_tracker, pair_by_time
from crosstrack.data import FramePair
from crosstrack.qa.tracking_metrics import compute_tracking_metrics
from crosstrack.tracking.paper.parameters import PaperParameters
from crosstrack.tracking.paper.tracker import RandomWalksTracker
from support import perturbations
from support.phantom import CENTER, make_moving_sphere, make_plane

METHODS = ["random-walks", "graph-cuts", "baseline"]
IMAGE_SHAPE = (80, 80)
PLANES = [make_plane(CENTER, lateral, shape=IMAGE_SHAPE) for lateral in ((-1, 0, 0), (0, 0, -1))]


@cache
def get_phantom(seconds=1.0, **settings):
    return make_moving_sphere(seconds, planes=PLANES, **{"period_s": 2, **settings})


def track_phantom(phantom, method="random-walks", transform=lambda index, pair: pair, **options):
    tracker, pairs = create_tracker(phantom.model, method, **options), pair_by_time(phantom.recordings)
    return Trajectory.from_estimates([tracker.step(transform(index, pair)) for index, pair in enumerate(pairs)])


def create_unmonitored_tracker(model):
    return RandomWalksTracker(model, model.centroid_ras, PaperParameters())


def map_pixels(pair, transform):
    return FramePair(tuple(replace(frame, pixels=transform(frame.pixels)) for frame in pair.frames))


def assert_tracked(trajectory, phantom, mean_mm=0.7, recall=100):
    metrics = compute_tracking_metrics(trajectory, phantom.truth)
    assert metrics["mean_mm"] < mean_mm
    assert metrics["recall"] >= recall
    assert (metrics["precision"], metrics["false_locks"]) == (100, 0)


@pytest.mark.parametrize("contrast_db", [-10, 10])
@pytest.mark.parametrize("method", METHODS)
def test_tracker_finds_displaced_tumor_of_either_contrast(method, contrast_db):
    phantom = get_phantom(contrast_db=contrast_db, offset_mm=(3, -2, 2))
    assert_tracked(track_phantom(phantom, method), phantom)


def test_tracker_works_with_penalties_at_zero():
    parameters = dict.fromkeys(("setup_mm", "momentum", "step_cost", "path_cost", "prior_weight"), 0)
    assert_tracked(track_phantom(get_phantom(), parameters=parameters), get_phantom())


@pytest.mark.parametrize("method", METHODS)
def test_published_method_tracks_from_known_start(method):
    phantom = get_phantom(fps=30)
    assert_tracked(track_phantom(phantom, method, parameters={"extended": 0}), phantom, mean_mm=1)


@pytest.mark.parametrize("method", METHODS)
def test_published_method_uses_no_extension(method, monkeypatch):
    def fail(*arguments):
        pytest.fail("An extension was called.")

    for name in ("tracker.ExtendedSearch", "preprocessing._reduce_speckle", "preprocessing._compensate_shadows"):
        monkeypatch.setattr(f"crosstrack.tracking.paper.{name}", fail)
    assert track_phantom(get_phantom(0.4), method, parameters={"extended": 0}).visible.all()


def test_published_method_reports_empty_segmentation_as_not_visible():
    def blank_two_pairs(index, pair):
        return map_pixels(pair, np.zeros_like) if index in (5, 6) else pair

    trajectory = track_phantom(get_phantom(fps=30), transform=blank_two_pairs, parameters={"extended": 0})
    assert np.flatnonzero(~trajectory.visible).tolist() == [5, 6]


@pytest.mark.parametrize(("method", "expected_prior_weight"), [("random-walks", 0), ("baseline", 0.1)])
def test_published_method_zeroes_extension_parameters(method, expected_prior_weight):
    parameters = create_tracker(get_phantom().model, method, parameters={"extended": 0}).parameters
    assert (parameters.setup_mm, parameters.momentum, parameters.step_cost, parameters.path_cost) == (0, 0, 0, 0)
    assert parameters.prior_weight == expected_prior_weight


def test_tracker_supports_oblique_anisotropic_planes():
    axial = np.array([0.28, -0.96, 0])
    first, second = np.array([0.96, 0.28, 0]), np.array([0.96 * 0.6, 0.28 * 0.6, 0.8])  # 53 degrees apart
    planes = [
        make_plane(CENTER, first, 0.5 * axial, 0.6, (140, 70)),
        make_plane(CENTER, second, axial, 0.25, (170, 190)),
    ]
    phantom = make_moving_sphere(1, period_s=2, planes=planes)
    assert_tracked(track_phantom(phantom), phantom)


def test_single_plane_tracks_in_plane_motion():
    phantom = get_phantom(amplitude_mm=(0, 3, -6))
    trajectory = track_phantom(replace(phantom, recordings=phantom.recordings[1:]))
    assert trajectory.visible.all()
    assert np.abs(trajectory.positions_ras - phantom.truth.positions_ras)[:, 1:].mean() < 0.4


def test_tracker_redetects_tumor_elsewhere_on_path():
    half_cycle = get_phantom(1.0, amplitude_mm=(0, 20, 0), offset_mm=(0, -8, 0), radius_mm=6, fps=30)
    jump_to_start = perturbations.reorder_frames(half_cycle, np.array([*range(30), *[0, 1] * 40]))
    tracker = create_unmonitored_tracker(half_cycle.model)  # the integrity check would reject the repeated frames
    trajectory = Trajectory.from_estimates(list(map(tracker.step, pair_by_time(jump_to_start.recordings))))
    assert not trajectory.visible[30:35].any()
    assert trajectory.visible[-20:].all()
    assert trajectory.positions_ras[-1] == pytest.approx(half_cycle.truth.positions_ras[1], abs=1)


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize(("amplitude_mm", "empty_plane_count"), [((1, 2, -12), 1), ((11, 2, -12), 2)])
def test_tracker_redetects_tumor_after_it_leaves_planes(method, amplitude_mm, empty_plane_count):
    phantom = get_phantom(2.4, fps=20, amplitude_mm=amplitude_mm, radius_mm=7.5)
    assert (phantom.truth.areas_mm2[20] == 0).sum() == empty_plane_count
    assert_tracked(track_phantom(phantom, method), phantom, mean_mm=1.2, recall=85)


def test_momentum_reduces_out_of_plane_error():
    phantom = get_phantom(2.4, fps=20, amplitude_mm=(11, 2, -12), radius_mm=7.5)
    constant, extrapolated = (
        compute_tracking_metrics(track_phantom(phantom, parameters={"momentum": momentum}), phantom.truth)
        for momentum in (0, 1)
    )
    assert extrapolated["hidden_mean_mm"] < 0.6 * constant["hidden_mean_mm"]


def test_reference_frame_freezes_only_in_plane_without_tumor():
    phantom = get_phantom(2.4, fps=20, amplitude_mm=(1, 2, -12), radius_mm=7.5)
    tracker = create_unmonitored_tracker(phantom.model)
    is_replaced = []
    for pair in pair_by_time(phantom.recordings):
        previous_layers = dict(tracker.reference_layers)
        tracker.step(pair)
        is_replaced.append([tracker.reference_layers[index] is not previous_layers.get(index) for index in (0, 1)])
    is_absent = phantom.truth.areas_mm2 == 0
    assert is_absent[:, 0].sum() >= 10
    assert not np.array(is_replaced)[is_absent].any()
    assert np.array(is_replaced)[phantom.truth.areas_mm2 > 100].all()


@pytest.mark.parametrize("method", METHODS)
def test_tracker_never_detects_tumor_in_speckle(method):
    trajectory = track_phantom(get_phantom(0.4, contrast_db=0), method)
    assert not trajectory.visible.any()
    assert trajectory.positions_ras == pytest.approx(np.tile(CENTER, (6, 1)))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda pair: map_pixels(pair, np.zeros_like),
        lambda pair: map_pixels(pair, lambda pixels: np.full(IMAGE_SHAPE, np.nan)),
        lambda pair: FramePair((replace(pair.frames[0], valid=False), None)),
    ],
)
def test_tracker_resumes_after_empty_frames(corrupt):
    trajectory = track_phantom(get_phantom(), transform=lambda index, pair: corrupt(pair) if index in (5, 6) else pair)
    assert np.flatnonzero(~trajectory.visible).tolist() == [5, 6]
    assert compute_tracking_metrics(trajectory, get_phantom().truth)["max_mm"] < 1.5


def test_tracker_is_invariant_to_gain():
    def change_gain(index, pair):
        return map_pixels(pair, lambda pixels: pixels * (1 + 15 * (index % 2)) ** 1.0 + 40.0 * index)

    assert track_phantom(get_phantom(), transform=change_gain).positions_ras == pytest.approx(
        track_phantom(get_phantom()).positions_ras, abs=0.15
    )


def test_tracker_supports_images_without_speckle():
    def render_ideal_pair(index, pair):
        center = get_phantom().truth.positions_ras[index]
        masks = (np.linalg.norm(frame.plane.compute_pixel_centers_ras() - center, axis=2) < 10 for frame in pair.frames)
        return map_pixels(pair, lambda pixels: 60 + 30 * next(masks))

    assert_tracked(track_phantom(get_phantom(), transform=render_ideal_pair), get_phantom(), mean_mm=0.3)


@pytest.mark.parametrize("method", METHODS)
def test_result_depends_only_on_seed(method):
    first, repeated, reseeded = (
        track_phantom(get_phantom(0.4), method, parameters={"seed": seed}).positions_ras for seed in (0, 0, 1)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, reseeded)


@pytest.mark.parametrize(
    "parameters", [{"alpha_prior": 1}, {"particles": 1e6}, {"sphere_mm": 7}, {"momentum": 0.5, "extended": 0}]
)
def test_create_tracker_rejects_invalid_parameter(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        create_tracker(get_phantom().model, "random-walks", parameters=parameters)


@pytest.mark.parametrize(("method", "mean_mm"), [("random-walks", 1.0), ("graph-cuts", 1.5)])
def test_tracker_reaches_accuracy_on_public_cases(data, method, mean_mm):
    runs = []
    for case in data.glob("biplane/paper-*"):
        trajectory = crosstrack.track(sorted(case.glob("plane*")), case / "tumor.seg.nrrd", method=method)
        runs.append(compute_tracking_metrics(trajectory, crosstrack.read_trace(case / "truth.csv")))
    means = {name: np.mean([run[name] for run in runs]) for name in ("mean_mm", "precision", "recall")}
    assert len(runs) == 6
    assert means["mean_mm"] <= mean_mm
    assert means["precision"] >= 99
    assert means["recall"] >= 97
