import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crosstrack import InputError, Recording, pair_by_time
from crosstrack.data.pairing import FramePairer, pair_frame_indices
from support.phantom import CENTER, make_plane

PLANE = make_plane(CENTER, (1, 0, 0), shape=(2, 2))


def make_recording(times_s):
    return Recording.from_arrays([np.full((2, 2), n) for n in range(len(times_s))], times_s, PLANE)


@pytest.mark.parametrize(
    ("first_s", "second_s", "pairs"),
    [
        ([0, 0.1, 0.2], [0, 0.1, 0.2], [(0, 0), (1, 1), (2, 2)]),
        ([0, 0.1, 0.2], [0.05, 0.15, 0.25], [(0, 0), (1, 1), (2, 2)]),
        ([0, 0.1, 0.2, 0.3], [0, 0.2, 0.3], [(0, 0), (1, None), (2, 1), (3, 2)]),
        ([0, 0.1, 0.2, 0.3], [0.2, 0.3], [(0, None), (1, None), (2, 0), (3, 1)]),
        ([0.01, 0.21], [0, 0.1, 0.2, 0.3], [(0, 0), (None, 1), (1, 2), (None, 3)]),
    ],
    ids=["together", "taking turns", "dropped frame", "late start", "half the rate"],
)
def test_pairing_matches_by_time(first_s, second_s, pairs):
    assert pair_frame_indices([make_recording(first_s), make_recording(second_s)]) == pairs


times = st.lists(st.floats(0, 3), min_size=1, max_size=30).map(sorted)


@given(times, times)
def test_pairing_uses_each_frame_once_in_order(first_s, second_s):
    pairs = list(pair_by_time([make_recording(first_s), make_recording(second_s)]))
    for number, times_s in enumerate((first_s, second_s)):
        used = [pair.frames[number].pixels[0, 0] for pair in pairs if pair.frames[number]]
        assert used == list(range(len(times_s)))
    assert (np.diff([pair.time_s for pair in pairs]) >= 0).all()


def test_pairer_is_causal():
    pairer = FramePairer(2)
    assert pairer.push(0, 0.0, "a") == []
    assert pairer.push(1, 0.01, "b") == [("a", "b")]
    assert pairer.push(0, 0.1, "c") == []
    assert pairer.push(0, 0.2, "d") == [("c", None)]


def test_recording_rejects_decreasing_times():
    with pytest.raises(InputError, match=r"frame 2 .* runs backwards"):
        make_recording([0, 0.2, 0.1])


def test_recording_rejects_missing_frames():
    short = Recording("cut.seq.nrrd", np.arange(3.0), [PLANE] * 3, lambda: [np.zeros((2, 2))] * 2)
    with pytest.raises(InputError, match=r"cut\.seq\.nrrd: The recording ends after 2 of its 3"):
        list(short)
