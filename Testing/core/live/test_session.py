import numpy as np
import pytest

from crosstrack import InputError
from crosstrack.data import Estimate, Frame, TumorModel
from crosstrack.data.tracking_status import NOT_LOCALIZED_MESSAGE, SURROGATE_MESSAGE, FailedCheck, Localization
from crosstrack.live.session import LiveSession, State
from support.phantom import CENTER, make_plane

MODEL = TumorModel.sphere(CENTER, 20)
PLANES = [make_plane(CENTER, lateral_axis, shape=(8, 8)) for lateral_axis in ((-1, 0, 0), (0, 0, -1))]


class SessionHarness:
    """A session with a fake clock and a fake tracker. Every frame has the same pixels."""

    def __init__(self, planes=PLANES, **options):
        self.now_s = 100.0
        self.tracking_duration_s = 0.0
        self.estimate_fields = {"visible": True}
        self.planes = planes
        self.messages = []
        self.session = LiveSession(
            self._track_pair, MODEL, clock=lambda: self.now_s, on_message=self.messages.append, **options
        )

    def _track_pair(self, pair):
        self.now_s += self.tracking_duration_s
        return Estimate(pair.time_s, CENTER + compute_displacement(pair.time_s), **self.estimate_fields)

    def submit_frames(self, time_s, plane_indices=(0, 1), after_s=0.1):
        self.now_s += after_s
        for index in plane_indices:
            self.session.submit_frame(index, Frame(np.eye(8), time_s, self.planes[index]), user_data=time_s)

    def track_frames(self, *arguments, **options):
        self.submit_frames(*arguments, **options)
        return self.session.step()


@pytest.fixture
def harness():
    return SessionHarness()


def compute_displacement(time_s):
    return np.array([1, 2, 8 * np.sin(time_s * np.pi / 2)])


def get_frame_times(update):
    return [frame and frame.time_s for frame in update.pair.frames]


def test_session_returns_displacement_from_plan(harness):
    update = harness.track_frames(1.0)

    assert (update.state, update.time_s, update.user_data) == ("visible", 1.0, 1.0)
    assert update.displacement_ras == pytest.approx([1, 2, 8])


def test_session_skips_to_newest_pair(harness):
    harness.track_frames(0.0)
    for time_s in (0.1, 0.2, 0.3, 0.4):
        harness.submit_frames(time_s)
    harness.submit_frames(0.5, [0])

    assert harness.session.step().time_s == 0.4
    assert harness.session.step() is None
    assert (harness.session.counts.pairs, harness.session.counts.skipped) == (2, 3)


def test_session_never_skips_first_pair(harness):
    for time_s in (0.0, 0.1, 0.2, 0.3):
        harness.submit_frames(time_s)

    assert [harness.session.step().time_s for _ in range(2)] == [0.0, 0.3]


def test_session_is_stale_before_first_pair(harness):
    assert harness.session.state is State.STALE


@pytest.mark.parametrize(("age_s", "expected_state"), [(0.4, State.VISIBLE), (0.6, State.STALE)])
def test_session_state_expires(harness, age_s, expected_state):
    harness.track_frames(0.0)
    harness.now_s += age_s

    assert harness.session.state is expected_state


def test_session_is_lost_when_estimate_is_not_visible(harness):
    harness.estimate_fields["visible"] = False

    assert harness.track_frames(0.0).state is harness.session.state is State.LOST


@pytest.mark.parametrize("validities", [(False, False), (True, False), (False, True)])
def test_session_is_lost_when_any_frame_is_flagged(harness, validities):
    for index, is_valid in enumerate(validities):
        harness.session.submit_frame(index, Frame(np.eye(8), 0.0, PLANES[index], is_valid))

    update = harness.session.step()

    assert (update.state, update.estimate.visible) == (State.LOST, False)


def test_session_waits_for_both_planes_after_pause(harness):
    harness.track_frames(0.0)

    assert get_frame_times(harness.track_frames(0.7, after_s=0.7)) == [0.7, 0.7]


@pytest.mark.parametrize("after_s", [0.1, 3.0])
@pytest.mark.parametrize("time_s", [0.2, 0.1])
def test_session_drops_timestamps_that_do_not_advance(harness, time_s, after_s):
    harness.track_frames(0.2)

    assert harness.track_frames(time_s, after_s=after_s) is None
    assert harness.session.counts.repeated == 2
    assert harness.track_frames(0.4).time_s == 0.4


def test_session_passes_identical_images_to_tracker(harness):
    assert [harness.track_frames(index / 10).time_s for index in range(8)] == [index / 10 for index in range(8)]


def test_session_marks_delayed_pair_stale(harness):
    harness.track_frames(0.0)

    assert harness.track_frames(0.1, after_s=2.0).state is State.STALE
    assert harness.track_frames(2.1).state is State.VISIBLE


def test_session_detects_slowly_growing_latency(harness):
    states = [harness.track_frames(index / 10, after_s=0.12).state for index in range(60)]  # 20 ms more each

    assert set(states[:25]) == {"visible"}
    assert set(states[27:]) == {"stale"}
    assert harness.track_frames(7.2, after_s=0.12).state is State.VISIBLE


def test_session_tolerates_clock_drift():
    harness = SessionHarness(stale_after_s=0.11)

    assert {harness.track_frames(index / 10, after_s=0.1001).state for index in range(2000)} == {"visible"}


def test_session_marks_slowly_tracked_pair_stale(harness):
    harness.tracking_duration_s = 0.6

    update = harness.track_frames(0.0)

    assert (update.state, update.delay_s) == ("stale", pytest.approx(0.6))


def test_session_recovers_after_source_clock_paused(harness):
    harness.track_frames(0.0)
    harness.now_s += 5

    assert [harness.track_frames(index / 10).state for index in range(1, 7)][-2:] == ["visible"] * 2


@pytest.mark.parametrize("restart_s", [0.0, 3600.0])
@pytest.mark.parametrize("is_reconnected", [True, False])
def test_session_time_is_continuous_across_clock_reset(harness, is_reconnected, restart_s):
    harness.track_frames(50.0)
    if is_reconnected:
        harness.session.interrupt()

    first = harness.track_frames(restart_s, after_s=0.1 if is_reconnected else 2.0)
    second = harness.track_frames(restart_s + 0.1)

    assert (first.user_data, second.user_data) == (restart_s, restart_s + 0.1)
    assert 50 < first.time_s <= 52
    assert second.time_s - first.time_s == pytest.approx(0.1)
    assert first.state == second.state == "visible"
    assert None not in first.pair.frames


@pytest.mark.parametrize("error_s", [3600, -3600, 0.9, 0.4])
@pytest.mark.parametrize("outlier_planes", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("outlier_indices", [[0], [1], [10], range(10, 20)], ids=["first", "second", "one", "ten"])
def test_session_recovers_from_wrong_timestamps(harness, outlier_indices, outlier_planes, error_s):
    updates = []
    for index in range(50):
        for plane_index in (0, 1):
            is_outlier = index in outlier_indices and plane_index in outlier_planes
            harness.submit_frames(5000 + index / 10 + error_s * is_outlier, [plane_index], after_s=0.05)
        updates.append(harness.session.step())

    assert [update.user_data for update in updates[35:]] == [5000 + index / 10 for index in range(35, 50)]
    assert all(update.state == "visible" and None not in update.pair.frames for update in updates[35:])


def test_session_loses_only_the_pair_an_hour_ahead(harness):
    times_s = [0.0, 0.1, 3600.2, 0.3, 0.4]

    updates = [harness.track_frames(time_s) for time_s in times_s]

    assert [update and update.time_s for update in updates] == [0.0, 0.1, None, 0.3, 0.4]


def test_session_tracks_one_plane_after_other_times_out(harness):
    harness.track_frames(0.0)

    updates = [harness.track_frames(index / 10, [0]) for index in range(1, 10)]

    assert get_frame_times(updates[-1]) == [0.9, None]
    assert harness.session.counts.incomplete == harness.session.counts.pairs - 1


def test_session_pairs_returning_plane(harness):
    for index in range(10):
        harness.track_frames(index / 10, [0] if index else [0, 1])

    updates = [harness.track_frames(index / 10) for index in range(10, 13)]

    assert get_frame_times(updates[-1]) == [1.2, 1.2]


@pytest.mark.parametrize("late_plane", [0, 1])
@pytest.mark.parametrize("first_index", [0, 4])
def test_session_pairs_late_plane_by_timestamp(harness, late_plane, first_index):
    updates = []
    for index in range(first_index, 30):
        harness.submit_frames(1 + index / 30, [1 - late_plane], after_s=1 / 30)
        if index >= 4:
            updates.append(harness.track_frames(1 + (index - 4) / 30, [late_plane], after_s=0))

    assert list(map(get_frame_times, updates[5:])) == [[1 + index / 30] * 2 for index in range(5, 26)]
    assert {update.state for update in updates[5:]} == {"visible"}


def test_session_pairs_bursts(harness):
    harness.track_frames(0.0)
    for burst_times_s in np.arange(1, 13).reshape(4, 3) / 30:
        for plane_index in (0, 1):
            for time_s in burst_times_s:
                harness.submit_frames(time_s, [plane_index], after_s=1 / 60)

        assert get_frame_times(harness.session.step()) == [burst_times_s[-1]] * 2


@pytest.mark.parametrize("offset_s", [0.001, 1 / 60])
def test_session_pairs_interleaved_planes_without_waiting(harness, offset_s):
    for index in range(10):
        harness.submit_frames(index / 30, [0], after_s=1 / 30 - offset_s)
        update = harness.track_frames(index / 30 + offset_s, [1], after_s=offset_s)

        assert update.pair.frames[0].time_s == index / 30


def test_session_never_pairs_different_clocks(harness):
    for index in range(30):
        harness.submit_frames(index / 30, [0], after_s=1 / 30)

        assert harness.track_frames(500 + index / 30, [1], after_s=0) is None


def test_session_starts_only_with_both_planes(harness):
    assert not any(harness.track_frames(index / 10, [0]) for index in range(10))


def test_session_predicts_position_at_horizon():
    harness = SessionHarness(horizon_s=0.3)

    update = [harness.track_frames(index / 10) for index in range(201)][-1]

    assert update.displacement_ras == pytest.approx(compute_displacement(20.3), abs=0.2)
    assert update.estimate.position_ras - CENTER == pytest.approx(compute_displacement(20.0))


@pytest.mark.parametrize(
    ("planes", "expected_cause"),
    [([PLANES[0]] * 2, "parallel"), ([plane.transform(np.diag([-1, -1, 1, 1])) for plane in PLANES], "LPS")],
)
def test_session_rejects_invalid_geometry(planes, expected_cause):
    with pytest.raises(InputError, match=expected_cause):
        SessionHarness(planes).track_frames(0.0)


@pytest.mark.parametrize(("interval", "expected_count"), [(1, 1), (3, 1), (100, 2)])
def test_session_reports_failed_check_once_per_episode(harness, interval, expected_count):
    for index in range(200):
        harness.estimate_fields["failed_check"] = FailedCheck.NONE if index % interval else FailedCheck.FROZEN_IMAGE
        harness.track_frames(index / 10)

    assert ["'frozen_image' failed" in message for message in harness.messages] == [True] * expected_count


@pytest.mark.parametrize(
    ("localization", "pair_count", "expected_messages"),
    [
        (Localization.NONE, 20, []),
        (Localization.NONE, 100, [NOT_LOCALIZED_MESSAGE]),
        (Localization.OPERATOR, 100, [SURROGATE_MESSAGE]),
        (Localization.MODEL, 100, []),
    ],
)
def test_session_reports_localization(harness, localization, pair_count, expected_messages):
    harness.estimate_fields["localization"] = localization

    for index in range(pair_count):
        harness.track_frames(index / 10)

    assert harness.messages == expected_messages


def test_session_reports_constant_timestamps(harness):
    for _ in range(20):
        harness.track_frames(0.0)

    (message,) = harness.messages
    assert "timestamps do not advance" in message
