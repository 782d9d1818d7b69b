"""Frame times: plausibility, outliers, synchronization of two files, and the order of cine frames."""

import numpy as np
import pytest

from crosstrack import InputError, inspect
from crosstrack.io.recordings import open_recording, open_recordings
from support.file_writers import make_dataset, write_dicom, write_plus

FRAMES = np.arange(60, dtype=np.uint8)[:, None, None] * np.ones((4, 4), np.uint8)
ORIENTATIONS = ([1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1])


def get_frame_values(recording):
    return [int(frame.pixels[0, 0]) for frame in recording]


def write_cine_frame(directory, frame_index, **attributes):
    """Write a frame of a 5 Hz cine whose pixels equal `frame_index`."""
    defaults = {
        "InstanceNumber": frame_index,
        "AcquisitionTime": f"1000{0.2 * frame_index:09.6f}",
        "PixelSpacing": [1, 1],
        "ImagePositionPatient": [0, 0, 0],
        "ImageOrientationPatient": ORIENTATIONS[0],
    }
    write_dicom(
        directory / f"{len(list(directory.iterdir()))}", "MR", FRAMES[frame_index, None], **defaults | attributes
    )


def write_clips(directory, start_times):
    return [
        write_dicom(directory / f"{index}.dcm", "US", FRAMES[:3], FrameTime=100, AcquisitionTime=start_time)
        for index, start_time in enumerate(start_times)
    ]


@pytest.mark.parametrize(
    ("interval_s", "message"),
    [(0, "identical timestamps"), (67, "interval is 67 s"), (6.7e-5, "interval is 6.7e-05 s")],
)
def test_recording_rejects_implausible_frame_interval(tmp_path, interval_s, message):
    path = write_plus(tmp_path / "a.mha", FRAMES[:8], interval_s * np.arange(8), {"ImageToReference": [np.eye(4)] * 8})
    with pytest.raises(InputError, match=f"{message}.*frame_rate_hz"):
        open_recording(path).require_geometry()


def test_frame_rate_replaces_implausible_timestamps(tmp_path):
    (tmp_path / "probe.toml").write_text("frame_rate_hz = 10")
    recording = open_recording(write_plus(tmp_path / "a.mha", FRAMES[:3], [0] * 3), probe=tmp_path / "probe.toml")
    assert recording.times_s.tolist() == [0, 0.1, 0.2]


@pytest.mark.parametrize("frame_index", [0, 1, 30, 58, 59])
@pytest.mark.parametrize("wrong_time_s", [0, 4002, np.nan])
def test_recording_invalidates_frame_with_outlier_timestamp(tmp_path, frame_index, wrong_time_s):
    expected_times_s = 100 + np.arange(60) / 15
    times_s = np.where(np.arange(60) == frame_index, wrong_time_s, expected_times_s)
    recording = open_recording(write_plus(tmp_path / "a.mha", FRAMES, times_s))
    assert np.flatnonzero(~recording.valid).tolist() == [frame_index]
    assert recording.times_s == pytest.approx(expected_times_s, abs=1e-4)


def test_recording_keeps_pause(tmp_path):
    times_s = np.arange(60) / 10 + 50 * (np.arange(60) >= 30)
    recording = open_recording(write_plus(tmp_path / "a.mha", FRAMES, times_s))
    assert recording.valid.all()
    assert recording.times_s == pytest.approx(times_s)


def test_recording_rejects_clock_reset(tmp_path):
    with pytest.raises(InputError, match="frame 30"):
        open_recording(write_plus(tmp_path / "a.mha", FRAMES, np.arange(60) % 30 / 10))


@pytest.mark.parametrize(
    ("start_times", "message"),
    [
        (("120000", "120000"), "whole seconds"),
        (("120000.000000", "120001.000000"), "whole seconds"),
        (("120000.25", "120000"), "whole seconds"),
        (("120000.25", ""), "missing"),
        (("", ""), "missing"),
    ],
)
def test_open_recordings_rejects_clips_without_precise_start(tmp_path, start_times, message):
    with pytest.raises(InputError, match=f"{message}.*time_offset_s"):
        open_recordings(write_clips(tmp_path, start_times))


def test_open_recordings_accepts_clips_with_time_offset(tmp_path):
    (tmp_path / "probe.toml").write_text("[[view]]\n[[view]]\ntime_offset_s = 0.4")
    recordings = open_recordings(write_clips(tmp_path, ("", "")), probe=tmp_path / "probe.toml")
    assert [recording.times_s[0] for recording in recordings] == [0, 0.4]


@pytest.mark.parametrize("probe_text", ["", "frame_rate_hz = 10"])
@pytest.mark.parametrize("start_times", [("235959.75", "000000.00"), ("11:27:24.5", "11:27:24.75")])
def test_open_recordings_aligns_clip_start_times(tmp_path, start_times, probe_text):
    (tmp_path / "probe.toml").write_text(probe_text)
    recordings = open_recordings(write_clips(tmp_path, start_times), probe=tmp_path / "probe.toml")
    assert [recording.times_s[0] for recording in recordings] == [0, 0.25]


@pytest.mark.parametrize(("has_clock", "expected_duration_s"), [(True, 2.2), (False, None)])
def test_cine_ignores_restarting_trigger_time(tmp_path, has_clock, expected_duration_s):
    for index in range(12):
        write_cine_frame(
            tmp_path, index, TriggerTime=200 * index % 857, **({} if has_clock else {"AcquisitionTime": ""})
        )
    assert get_frame_values(open_recording(tmp_path)) == list(range(12))
    assert inspect(tmp_path)["duration_s"] == expected_duration_s


def test_cine_excludes_phase_images(tmp_path):
    for index in range(4):
        write_cine_frame(tmp_path, index, ImageType=["ORIGINAL", "PRIMARY", "M"])
        write_cine_frame(tmp_path, index + 20, ImageType=["ORIGINAL", "PRIMARY", "PHASE MAP", "P"])
    assert get_frame_values(open_recording(tmp_path)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("plane_count", "expected_values"), [(2, [[0, 2, 4, 6, 8], [1, 5, 7]]), (3, [[0, 6], [1, 4, 7], [2, 5, 8]])]
)
def test_cine_separates_interleaved_planes_despite_dropped_frame(tmp_path, plane_count, expected_values):
    for index in (0, 1, 2, 4, 5, 6, 7, 8):
        write_cine_frame(tmp_path, index, ImageOrientationPatient=ORIENTATIONS[index % plane_count])
    assert list(map(get_frame_values, open_recordings([tmp_path]))) == expected_values
    assert inspect(tmp_path)["kind"] == "recording"


def test_source_view_selects_two_of_three_planes(tmp_path):
    for index in range(6):
        write_cine_frame(tmp_path, index, ImageOrientationPatient=ORIENTATIONS[index % 3])
    (tmp_path / "probe.toml").write_text("[[view]]\nsource_view = 3\n[[view]]\nsource_view = 2")
    assert list(map(get_frame_values, open_recordings([tmp_path], probe=tmp_path / "probe.toml"))) == [[2, 5], [1, 4]]


def test_cine_tolerates_rounded_positions(tmp_path):
    for index, offset_mm in enumerate((-12.12502, -12.12498, -12.14, -12.12)):
        write_cine_frame(tmp_path, index, ImagePositionPatient=[offset_mm, 0, 0])
    assert len(open_recording(tmp_path)) == 4


def test_enhanced_cine_sorts_frames_by_time(tmp_path):
    order = [2, 0, 3, 1]
    groups = [
        make_dataset(FrameContentSequence=[make_dataset(FrameAcquisitionDateTime=f"20260311100000.{index}")])
        for index in order
    ]
    recording = open_recording(
        write_dicom(tmp_path / "a", "MR", FRAMES[order], PerFrameFunctionalGroupsSequence=groups)
    )
    assert get_frame_values(recording) == [0, 1, 2, 3]
    assert recording.times_s == pytest.approx([0, 0.1, 0.2, 0.3])


def test_series_selects_one_cine(tmp_path):
    for index in range(6):
        write_cine_frame(tmp_path, index, SeriesInstanceUID=f"1.{index // 3}", SeriesNumber=7 + index // 3)
    with pytest.raises(InputError, match=r"series 7 \(3 slices\), series 8"):
        open_recording(tmp_path)
    assert get_frame_values(open_recording(tmp_path, series="8")) == [3, 4, 5]


def test_cine_separates_three_parallel_planes(tmp_path):
    for frame_index in range(9):
        write_cine_frame(tmp_path, frame_index, ImagePositionPatient=[0, 0, 8 * (frame_index % 3)])
    assert [len(recording) for recording in open_recordings([tmp_path])] == [3, 3, 3]


def test_cine_merges_poses_rounded_to_few_decimals(tmp_path):
    for frame_index, (height_mm, cosine) in enumerate([(20.2, 0.7071), (20.3, 0.71)] * 2):
        orientation = [cosine, cosine, 0, 0, 0, 1]
        write_cine_frame(
            tmp_path, frame_index, ImagePositionPatient=[0, 0, height_mm], ImageOrientationPatient=orientation
        )
    assert [len(recording) for recording in open_recordings([tmp_path])] == [4]


def test_cine_flags_frame_with_wrong_timestamp(tmp_path):
    for frame_index in range(12):
        write_cine_frame(tmp_path, frame_index, **{"AcquisitionTime": "000000.0"} if frame_index == 7 else {})
    (recording,) = open_recordings([tmp_path])
    assert recording.times_s == pytest.approx(0.2 * np.arange(12))
    assert np.flatnonzero(~recording.valid).tolist() == [7]
