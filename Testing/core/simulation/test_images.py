import numpy as np
import pytest
from scipy import ndimage

from crosstrack import InputError
from crosstrack.data import Trace
from support.simulated import build_block, measure_speckle, simulate_block

INTENSITY_PER_DB = 255 / 90
UNPROCESSED = {"speckle_filter": 0, "persistence_s": 0, "texture_db": 0, "gray_map": "linear"}


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def render_plane(case):
    """Return plane 1's first frame in dB, and the R and A coordinates of its pixels."""
    r, a, _ = np.moveaxis(case.planes[0].compute_pixel_centers_ras(), -1, 0)
    return case.create_renderer(0)(0.0) / INTENSITY_PER_DB, r, a


@pytest.fixture(scope="module")
def large_tumor_case():
    return simulate_block(diameter_mm=30, texture_db=0)


@pytest.mark.parametrize("echo_db", [-10, 0, 6])
def test_b_mode_tumor_has_requested_contrast(echo_db):
    case = simulate_block(echo_db=echo_db, diameter_mm=30, **UNPROCESSED)
    level_db, r, a = render_plane(case)
    radius_mm = np.hypot(r, a)
    contrast_db = level_db[radius_mm < 13].mean() - level_db[(radius_mm > 17) & (a < 20)].mean()
    assert contrast_db == pytest.approx(echo_db, abs=1)


def test_rimmed_lesion_has_dark_rim_around_faint_core(large_tumor_case):
    isoechoic_db, r, a = render_plane(large_tumor_case.with_settings(echo_db=0))
    contrast_db = render_plane(large_tumor_case.with_settings(lesion="rimmed"))[0] - isoechoic_db
    assert contrast_db[np.hypot(r, a) < 10].mean() == pytest.approx(-2, abs=0.3)
    assert contrast_db[(abs(np.hypot(r, a) - 13.7) < 0.5) & (abs(r) < 5)].mean() < -7


def test_mottled_lesion_varies_only_inside_tumor(large_tumor_case):
    uniform_db, r, a = render_plane(large_tumor_case)
    difference_db = render_plane(large_tumor_case.with_settings(lesion="mottled"))[0] - uniform_db
    assert difference_db[np.hypot(r, a) < 13].std() > 2
    assert not difference_db[np.hypot(r, a) > 21].any()


def test_enhancing_lesion_brightens_only_tissue_behind_it(large_tumor_case):
    uniform_db, r, a = render_plane(large_tumor_case)
    difference_db = render_plane(large_tumor_case.with_settings(lesion="enhancing"))[0] - uniform_db
    assert difference_db[(abs(r) < 5) & (a < -18)].mean() > 6
    assert not difference_db[(abs(r) > 21) | (a > 18)].any()


def test_with_settings_matches_new_case(large_tumor_case):
    expected = simulate_block(diameter_mm=30, texture_db=0, echo_db=-4)
    case = large_tumor_case.with_settings(echo_db=-4)
    assert np.array_equal(next(iter(case.recordings[0])).pixels, next(iter(expected.recordings[0])).pixels)


def test_with_settings_rejects_change_of_geometry(large_tumor_case):
    with pytest.raises(InputError, match="`pixel_mm` requires a new case"):
        large_tumor_case.with_settings(pixel_mm=1)


def test_speckle_has_requested_size_and_rayleigh_sd():
    case = simulate_block(echo_db=0, speckle_mm=(1.5, 3), size=(160, 110), **UNPROCESSED)
    axial_mm, lateral_mm, intensity_sd = measure_speckle([case.create_renderer(0)(0.0)], 0.5)
    assert (axial_mm, lateral_mm) == pytest.approx((1.5, 3), rel=0.15)
    assert intensity_sd / INTENSITY_PER_DB == pytest.approx(5.57, rel=0.08)


def test_speckle_filter_lowers_sd_and_keeps_mean(large_tumor_case):
    unfiltered, filtered = (
        large_tumor_case.with_settings(echo_db=0, speckle_filter=strength).create_renderer(0)(0.0)[30:]
        for strength in (0, 0.8)
    )
    assert filtered.std() < 0.7 * unfiltered.std()
    assert filtered.mean() == pytest.approx(unfiltered.mean(), abs=1)


def test_speckle_is_fixed_to_tissue():
    # This speckle size gives scan lines 1 mm apart, so that the shift adds no interpolation error.
    case = simulate_block(echo_db=0, amplitude_mm=(0, 0, -5), decorrelation_s=1e6, speckle_mm=(0.7, 1.45))
    transverse, sagittal = (case.create_renderer(index) for index in (0, 1))
    columns = round(case.planes[1].pixel_axes_ras[0] @ (0, 0, -5) / 0.25)
    window = np.s_[48:80, 48:80]
    assert compute_correlation(np.roll(sagittal(0.0), columns, axis=1)[window], sagittal(2.0)[window]) > 0.95
    assert compute_correlation(transverse(0.0)[window], transverse(0.5)[window]) > 0.9
    assert abs(compute_correlation(transverse(0.0)[window], transverse(2.0)[window])) < 0.2


def test_persistence_averages_noise(large_tumor_case):
    def measure_temporal_sd(persistence_s):
        render = large_tumor_case.with_settings(noise_db=0, persistence_s=persistence_s).create_renderer(0)
        return np.std(render(4.0) - render(3.8).astype(float))

    assert measure_temporal_sd(0.04) < 0.75 * measure_temporal_sd(0)


def test_frames_of_resting_tissue_differ_like_those_of_a_scanner():
    """The most similar consecutive frames of a real liver sweep have a correlation of 0.98."""
    render = simulate_block(echo_db=0, amplitude_mm=(0, 0, 0), fluctuation_db=None, size=(64, 64)).create_renderer(0)
    assert compute_correlation(render(1.0), render(31 / 30)) == pytest.approx(0.98, abs=0.015)


def test_persistence_does_not_lag_ground_truth():
    """At 20 mm/s, the filter's delay of 0.08 s would displace the tumor by 1.6 mm."""
    trace = Trace(np.array([0.0, 1]), np.array([[0.0, 0, 0], [20, 0, 0]]))
    case = simulate_block(trace=trace, diameter_mm=16, persistence_s=0.1, echo_db=-6, gray_map="linear")
    isoechoic = case.with_settings(echo_db=0).create_renderer(0)(0.5).astype(float)
    row, column = ndimage.center_of_mass(isoechoic - case.create_renderer(0)(0.5))
    assert case.planes[0].to_ras((column, row)) == pytest.approx(case.truth.at(0.5), abs=0.15)


@pytest.mark.parametrize("obstacle_hu", [1000, 400, -900])
def test_b_mode_shows_reflection_and_shadow_of_bone_and_gas(obstacle_hu):
    level_db, r, a = render_plane(simulate_block(build_block(obstacle_hu), echo_db=0))
    behind_obstacle, tissue_db = abs(r - 20) < 5, level_db[r < 0].mean()
    assert level_db[behind_obstacle & (abs(a - 23) < 1)].mean() > tissue_db + 6
    assert level_db[behind_obstacle & (a < 5)].mean() < tissue_db - 28


def test_tumor_behind_rib_is_18_db_darker_with_default_image_settings():
    def measure_tumor_db(ct):
        case = simulate_block(ct, (20, 0, 0), diameter_mm=12, field="sector", noise_db=None, clutter_db=None)
        return render_plane(case)[0][case.compute_cross_section(0, 0.0)].mean()

    assert measure_tumor_db(build_block()) - measure_tumor_db(build_block(600)) > 18


@pytest.mark.parametrize("fluid_hu", [pytest.param(5, id="cyst"), pytest.param(160, id="enhanced_blood"), 35])
def test_b_mode_shows_fluid_dark_without_shadow(fluid_hu):
    level_db, r, a = render_plane(simulate_block(build_block(fluid_hu, np.s_[24:30, 37:43]), echo_db=0))
    tissue_db = level_db[(r < 0) & (a < 20)].mean()
    assert level_db[(abs(r - 20) < 3) & (abs(a + 16) < 3)].mean() < tissue_db - 15
    assert level_db[(abs(r - 20) < 4) & (a < -25)].mean() > tissue_db


def test_b_mode_shows_layers_in_body_wall():
    level_db, _, a = render_plane(simulate_block(build_block(-100, np.s_[52:62, :]), size=(64, 200)))
    profile_db = level_db.mean(axis=1)
    assert profile_db[(a[:, 0] > 38) & (a[:, 0] < 50)].std() > 3 * profile_db[a[:, 0] < -15].std()


def test_signal_and_resolution_fall_with_depth():
    case = simulate_block(center_ras=(0, -20, 0), echo_db=0, field="sector", size=(64, 240), attenuation=0.9)
    render = case.with_settings(noise_db=-38, persistence_s=0).create_renderer(0)
    shallow, deep = np.s_[45:100], np.s_[-55:]
    first, second = render(0.0), render(0.03)
    assert first[deep].mean() < first[shallow].mean() - 6 * INTENSITY_PER_DB
    assert compute_correlation(first[deep], second[deep]) < 0.8 < compute_correlation(first[shallow], second[shallow])
    noise_free = case.create_renderer(0)(0.0)
    assert measure_speckle([noise_free[deep]], 0.5)[1] > 1.4 * measure_speckle([noise_free[shallow]], 0.5)[1]


@pytest.mark.parametrize(
    ("transducer", "footprint_mm", "half_angle_deg"), [("matrix", 30, 33), ("curved", 50, 30), ("linear", 50, 0)]
)
def test_frame_is_zero_only_outside_transducer_field_of_view(transducer, footprint_mm, half_angle_deg):
    case = simulate_block(transducer=transducer, field="sector", size=None, pixel_mm=1, fps=1, seconds=1)
    widths_mm = np.count_nonzero(case.create_renderer(0)(0.0), axis=1)
    expected_mm = footprint_mm + 2 * np.array([20, 60]) * np.tan(np.radians(half_angle_deg))
    assert widths_mm[[20, 60]] == pytest.approx(expected_mm, abs=2)


def test_frame_depends_only_on_seed_and_time():
    first, same_seed_case, other_seed_case = (
        simulate_block(seed=seed, noise_db=-18, seconds=0.1, size=(64, 64)) for seed in (1, 1, 2)
    )
    frames = [frame.pixels for frame in first.recordings[0]]
    assert np.array_equal(frames[2], same_seed_case.create_renderer(0)(2 / 30))
    assert compute_correlation(frames[2][:10], other_seed_case.create_renderer(0)(2 / 30)[:10]) < 0.2


def test_ct_slice_shows_embedded_tumor_at_hu_offset():
    case = simulate_block(mode="ct")
    image, tumor_mask = case.create_renderer(1)(2.0), case.compute_cross_section(1, 2.0)
    assert (np.median(image[tumor_mask]), np.median(image[~tumor_mask])) == pytest.approx((90, 60), abs=2)


def test_reference_volume_matches_ct_frames_in_model_coordinates():
    case = simulate_block(build_block(1000), mode="ct", hu_offset=300, setup_error_mm=(3, -2, 4))
    points_ras = case.planes[0].compute_pixel_centers_ras() - (3, -2, 4)

    difference_hu = case.reference_volume.sample(points_ras) - case.create_renderer(0)(0.0)

    assert np.abs(difference_hu).mean() < 3
    assert case.reference_volume.sample(case.model.centroid_ras) == pytest.approx(360, abs=25)


def test_reference_volume_is_none_in_b_mode():
    assert simulate_block().reference_volume is None


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ({"fps": 0}, "`fps` must be .*0.1"),
        ({"seconds": float("nan")}, "`seconds` must be"),
        ({"amplitude_mm": (1, 2)}, "3 numbers"),
        ({"shape": "cube"}, "one of ball"),
        ({"seconds": 7200, "fps": 200}, "the limit is"),
        ({"beam": (0, 0, 0)}, "non-zero, non-parallel"),
    ],
)
def test_simulate_case_rejects_invalid_setting(setting, expected_message):
    with pytest.raises(InputError, match=expected_message):
        simulate_block(**setting)
