import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crosstrack.contour.methods import METHODS, get_tracker_class
from crosstrack.imaging.statistics import compute_dice
from support.contour_phantoms import (
    make_articulated_video,
    make_disk,
    make_sphere_sections,
    make_texture,
    make_ventricle_cine,
    render_masks,
)


def track_frames(frames, mask, method=None, spacing=(1, 1)):
    tracker = get_tracker_class(method)(frames[0], mask, np.array(spacing, float))
    return [tracker.step(frame) for frame in frames[1:]]


def compute_dice_per_frame(frames, masks, **options):
    pairs = zip(track_frames(frames, masks[0], **options), masks[1:], strict=True)
    return np.array([compute_dice(result.to_mask(expected.shape), expected) for result, expected in pairs])


@pytest.mark.parametrize("method", METHODS)
def test_tracker_tracks_translating_growing_disk(method):
    masks = [make_disk((35 + 1.5 * n, 50 - n), 12 + 0.5 * n) for n in range(12)]
    assert compute_dice_per_frame(render_masks(masks), masks, method=method).min() > 0.92


def test_keyframe_includes_papillary_muscles():
    assert compute_dice_per_frame(*make_ventricle_cine()).min() > 0.96


def test_keyframe_supports_anisotropic_pixels():
    frames, masks = make_ventricle_cine(shape=(48, 192), spacing=(0.5, 2))
    assert compute_dice_per_frame(frames, masks, spacing=(0.5, 2)).min() > 0.94


def test_keyframe_does_not_drift_over_many_cycles():
    frames, masks = make_ventricle_cine(6)
    indices = [0, *[1, 2, 3, 4, 5, 4, 3, 2, 1, 0] * 8]
    noisy = frames[indices] + np.random.default_rng(0).normal(0, 12, frames[indices].shape)
    assert compute_dice_per_frame(noisy, masks[indices])[-1] > 0.98


def test_keyframe_is_invariant_to_intensity_range():
    frames, masks = make_ventricle_cine(5)
    np.testing.assert_allclose(
        compute_dice_per_frame(frames * 1e-4 - 7e-3, masks),
        compute_dice_per_frame(frames * 100 + 3000, masks),
        atol=0.01,
    )


def test_keyframe_separates_foreground_from_background_motion():
    assert compute_dice_per_frame(*make_articulated_video(0, count=20)).min() > 0.93


def test_keyframe_includes_parts_entering_frame():
    frames, masks = (values[:9, :, :125] for values in make_articulated_video(4, count=30))
    assert masks[-1].sum() > 1.3 * masks[0].sum()
    assert compute_dice_per_frame(frames, masks)[-1] > 0.9


def test_keyframe_tracks_isoluminant_target():
    masks = np.array([make_disk((30 + 3 * n, 48), 14) for n in range(10)])
    frames = np.where(masks[..., None], np.uint8([200, 70, 100]), np.uint8([60, 141, 100]))  # equal luminance
    assert compute_dice_per_frame(frames, masks).min() > 0.95


def test_keyframe_redetects_section_after_it_leaves_plane():
    elevations = [0, 5, 10, 14, 17, 24, 28, 24, 15, 10, 4, 0]
    frames, masks = make_sphere_sections(elevations)
    assert [result.lost for result in track_frames(frames, masks[0])] == [
        elevation > 20 for elevation in elevations[1:]
    ]
    assert compute_dice_per_frame(frames, masks).min() > 0.8


def test_keyframe_grows_section_beyond_initial_mask():
    assert compute_dice_per_frame(*make_sphere_sections([17, 15, 12, 8, 4, 0]))[-1] > 0.92


def test_keyframe_ignores_static_rib_shadow():
    frames, masks = make_sphere_sections([0] * 10, velocity=(3, 0), shape=(112, 144))
    frames[:, :, 88:100] //= 4
    assert compute_dice_per_frame(frames, masks).min() > 0.92


def test_keyframe_rejects_vessel_after_section_leaves_plane():
    frames, masks = make_sphere_sections([0, 8, 14, 24, 28, 30], velocity=(0, 0))
    frames = frames - np.float32(45) * make_disk((88, 56), 8, masks[0].shape)
    assert [result.lost for result in track_frames(frames, masks[0])] == [False, False, True, True, True]


@pytest.mark.parametrize(
    "render", [render_masks, lambda masks: np.uint8(masks) * 200], ids=["noisy", "black_background"]
)
@pytest.mark.parametrize(("order", "component_count"), [(1, 2), (-1, 1)], ids=["split", "merge"])
def test_keyframe_handles_topology_change(order, component_count, render):
    masks = [make_disk((48 - gap, 48), 12) | make_disk((48 + gap, 48), 12) for gap in range(0, 20, 2)][::order]
    frames = render(masks)
    assert len(track_frames(frames, masks[0])[-1].contours) == component_count
    assert compute_dice_per_frame(frames, masks).min() > 0.93


def test_keyframe_preserves_hole():
    masks = [make_disk((40 + 2 * n, 48), 22) & ~make_disk((40 + 2 * n, 48), 13) for n in range(6)]
    assert compute_dice_per_frame(render_masks(masks), masks).min() > 0.95


@pytest.mark.parametrize(
    "make_sequence", [make_ventricle_cine, lambda: make_sphere_sections([0] * 10)], ids=["tissue", "section"]
)
def test_keyframe_resumes_after_blank_frames(make_sequence):
    frames, masks = make_sequence()
    frames[3:5] = 0
    assert [result.lost for result in track_frames(frames, masks[0])] == [n in (3, 4) for n in range(1, 10)]
    assert compute_dice_per_frame(frames, masks)[4:].min() > 0.93


def test_keyframe_reports_loss_in_unrelated_image():
    frames, masks = make_ventricle_cine(3)
    unrelated_images = [make_texture(masks[0].shape, np.random.default_rng(seed)) for seed in range(20)]
    assert all(track_frames([*frames[:2], image], masks[0])[-1].lost for image in unrelated_images)


@pytest.mark.parametrize("method", METHODS)
def test_tracker_reports_loss_when_target_leaves_frame(method):
    masks = [make_disk((70 + 3 * n, 48), 10) for n in range(18)]
    assert track_frames(render_masks(masks), masks[0], method)[-1].lost


def test_keyframe_tracks_large_translation():
    frames, masks = make_ventricle_cine(4, shape=(96, 128))
    frames[2:], masks[2:] = (np.roll(values[2:], 17, axis=2) for values in (frames, masks))
    assert compute_dice_per_frame(frames, masks).min() > 0.93


def test_keyframe_tracks_translation_of_three_radii():
    frames, masks = make_ventricle_cine(4, shape=(96, 176))
    frames[2:], masks[2:] = (np.roll(values[2:], 66, axis=2) for values in (frames, masks))
    assert compute_dice_per_frame(frames, masks).min() > 0.93


@pytest.mark.parametrize("scale", [1.25, 0.8])
def test_keyframe_tracks_rapid_scale_change(scale):
    texture = make_texture((240, 240), np.random.default_rng(0), 1.5)
    matrices = [cv2.getRotationMatrix2D((120, 120), 0, scale**n) for n in range(4)]
    frames = [cv2.warpAffine(texture, matrix, (240, 240), borderMode=cv2.BORDER_REFLECT) for matrix in matrices]
    masks = [make_disk((120, 120), 40 * scale**n, (240, 240)) for n in range(4)]
    assert compute_dice_per_frame(frames, masks).min() > 0.95


def test_keyframe_tracks_through_gain_change():
    frames, masks = make_ventricle_cine()
    gains = np.linspace(1, 0.3, len(frames))[:, None, None]
    assert compute_dice_per_frame(gains * frames, masks).min() > 0.95


def test_keyframe_keeps_faded_section_as_uncertain():
    masks = [make_disk((40 + n, 48), 12) for n in range(5)]
    contrasts = np.array([120, 120, 25, 25, 120])[:, None, None]
    frames = np.random.default_rng(0).normal(60 + contrasts * np.array(masks), 4)
    assert [result.uncertain for result in track_frames(frames, masks[0])] == [False, True, True, False]
    assert compute_dice_per_frame(frames, masks).min() > 0.93


def test_keyframe_keeps_changed_tissue_as_uncertain_until_it_recurs():
    initial, changed = (make_texture((96, 96), np.random.default_rng(seed), 1.5) - 128 for seed in (0, 1))
    angles = np.radians([*range(0, 91, 10), *range(80, -1, -10)])
    frames = [200 + np.cos(angle) * initial + np.sin(angle) * changed for angle in angles]
    masks = [make_disk((48, 48), 20)] * len(frames)
    results = track_frames(frames, masks[0])
    assert [results[index].uncertain for index in (0, 8, -1)] == [False, True, False]
    assert compute_dice_per_frame(frames, masks).min() > 0.9


def test_keyframe_tracks_small_dimming_target_beside_brighter_one():
    masks = [make_disk((40, 40 + 2 * n), 4) for n in range(6)]
    neighbors = np.array([make_disk((54, 40 + 2 * n), 4) for n in range(6)])
    contrasts = np.array([120, 80, 40, 20, 40, 120])[:, None, None]
    frames = np.random.default_rng(0).normal(60 + contrasts * np.array(masks) + 120 * neighbors, 3)
    assert compute_dice_per_frame(frames, masks).min() > 0.8


def test_keyframe_tracks_fast_target_over_panning_background():
    foreground, background = (make_texture((96, 192), np.random.default_rng(seed), 1.0) for seed in (0, 1))
    masks = [make_disk((30 + 36 * n, 48), 14, (96, 192)) for n in range(4)]
    frames = [np.where(masks[n], np.roll(foreground, 36 * n, 1), np.roll(background, -8 * n, 1)) for n in range(4)]
    assert compute_dice_per_frame(frames, masks).min() > 0.9


def test_keyframe_preserves_margin_around_target():
    frames = render_masks([make_disk((40 + 2 * n, 48), 12) for n in range(6)])
    masks = [make_disk((40 + 2 * n, 48), 17) for n in range(6)]
    assert compute_dice_per_frame(frames, masks).min() > 0.96


def test_dynamic_prior_does_not_overshoot_contracting_disk():
    frames, masks = make_ventricle_cine(20)
    frames, masks = (np.concatenate([values, values[[-1] * 10]]) for values in (frames, masks))
    areas = [result.area_px for result in track_frames(frames, masks[0], "srs-dp")]
    np.testing.assert_allclose(areas, masks[1:].sum(axis=(1, 2)), rtol=0.08)


def test_dynamic_prior_tracks_target_over_moving_background():
    foreground, background = (make_texture((96, 96), np.random.default_rng(seed), 1.5) for seed in (0, 1))
    masks = [make_disk((30 + 2 * n, 48), 20) for n in range(15)]
    frames = [np.where(masks[n], np.roll(foreground, 2 * n, 1), np.roll(background, -n, 1)) for n in range(15)]
    assert compute_dice_per_frame(frames, masks, method="srs-dp").min() > 0.92


def test_dynamic_prior_recovers_from_one_displaced_frame():
    masks = [make_disk((30 + n, 48), 14) for n in range(16)]
    frames = render_masks(masks)
    frames[7] = np.roll(frames[7], 7, axis=0)
    assert compute_dice_per_frame(frames, masks, method="srs-dp")[-4:].min() > 0.92


@settings(max_examples=60)
@given(
    method=st.sampled_from([*METHODS, None, None]),
    shape=st.tuples(st.integers(2, 40), st.integers(2, 40)),
    seed=st.integers(0, 999),
    fill_fraction=st.sampled_from([0, 0.02, 0.5, 1]),
    content=st.sampled_from(["noise", "blank", "mask", "nan", "color"]),
)
def test_tracker_returns_valid_masks_for_arbitrary_input(method, shape, seed, fill_fraction, content):
    rng = np.random.default_rng(seed)
    field = cv2.blur(rng.random(shape), (1 + seed % 9,) * 2)
    mask = field <= np.quantile(field, fill_fraction)
    frames = {
        "noise": rng.integers(0, 255, (4, *shape), np.uint8),
        "blank": np.zeros((4, *shape), np.int16),
        "mask": np.float64([mask, mask, ~mask, mask]),
        "nan": np.where(rng.random((4, *shape)) < 0.2, np.nan, 1.0 + mask),
        "color": rng.integers(0, 255, (4, *shape, 3), np.uint8),
    }[content]
    with np.errstate(invalid="raise", divide="raise"):
        results = track_frames(frames, mask, method, (1, 1 + seed % 3))
    for result in results:
        assert result.to_mask(shape).any() != result.lost
        assert all(np.isfinite(curve).all() for curve in result.contours)
