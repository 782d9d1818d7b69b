import numpy as np
import pytest
from slicer import util

from crosstrack import InputError
from support import scenes
from support.slicer_host import load_case


@pytest.fixture(params=[False, True], ids=["no_browsers", "separate_browsers"])
def half_rate_case(request, sphere_directory):
    """Plane 1 has only every second frame."""
    planes, tumor, segment_id = load_case(sphere_directory, request.param)
    for index_value in scenes.get_index_values(planes[0])[1::2]:
        planes[0].RemoveDataNodeAtValue(index_value)
    return planes, tumor, segment_id


def test_track_pairs_frames_by_time(logic, half_rate_case, phantom):
    result = logic.track(*half_rate_case)

    assert scenes.get_index_values(result.positions) == scenes.get_index_values(half_rate_case[0][1])
    assert scenes.compute_errors_mm(result, phantom.truth.positions_ras).max() < 1
    result.selectRow(13)
    assert result.currentRowIndex == 13
    np.testing.assert_array_equal(
        util.arrayFromVolume(result.images[1])[0], scenes.get_pixels(phantom.recordings[1])[13]
    )


def test_track_replaces_result_with_own_browser(logic, half_rate_case):
    logic.track(*half_rate_case)
    expected = scenes.count_nodes(), scenes.compute_fingerprint(half_rate_case[0][0])

    scenes.play_frames(logic.track(*half_rate_case).browser)

    assert (scenes.count_nodes(), scenes.compute_fingerprint(half_rate_case[0][0])) == expected


@pytest.fixture
def untimed_planes(phantom):
    return [
        scenes.add_image_sequence(scenes.get_pixels(recording), recording.planes[0].ijk_to_ras, range(24), unit="")
        for recording in phantom.recordings
    ]


def test_track_rejects_untimed_sequences(logic, case, untimed_planes):
    with pytest.raises(InputError, match="frame rate"):
        logic.track(untimed_planes, *case[1:])


def test_track_rejects_milliseconds_labeled_as_seconds(logic, case, untimed_planes):
    for plane in untimed_planes:
        plane.SetIndexUnit("s")
        for index in reversed(range(1, 24)):
            plane.UpdateIndexValue(str(index), str(67 * index))

    with pytest.raises(InputError, match="67"):
        logic.track(untimed_planes, *case[1:])


def test_track_applies_frame_rate(logic, case, phantom, untimed_planes):
    result = logic.track(untimed_planes, *case[1:], frameRateHz=15)

    np.testing.assert_allclose(scenes.read_column(result.table, "time_s"), phantom.truth.times_s)
    assert scenes.get_index_values(result.positions) == list(map(str, range(24)))
