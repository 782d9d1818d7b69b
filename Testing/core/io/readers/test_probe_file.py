"""2D images and video, and the probe file that supplies their geometry and timing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crosstrack.data import pair_by_time
from crosstrack.errors import InputError
from crosstrack.io.recordings import open_recording, open_recordings

FRAMES = np.random.default_rng(0).integers(0, 256, (12, 6, 10), np.uint8)
POSE = "spacing_mm = [0.5, 0.25]\norigin_ras = [1, 2, 3]\nacross = [-2, 0, 0]\ndown = [0, -1, 0]\n"


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / f"frames/{'Ff'[number % 2]}rame{number}.png")
    return tmp_path / "frames"


def open_with_probe_file(directory, text, files=1, **options):
    (probe := directory.parent / "probe.toml").write_text(text, encoding="utf-8")
    return open_recordings([directory] * files, probe=probe, **options)


def read_pixels(recording):
    return np.array([frame.pixels for frame in recording])


def test_image_directory_is_read_in_natural_order(directory):
    recording = open_recording(directory)
    assert np.array_equal(read_pixels(recording), FRAMES)
    with pytest.raises(InputError, match=r"no scale and no pose and no timing.*spacing_mm.*origin_ras.*frame_rate_hz"):
        recording.require_geometry()


def test_image_directory_rejects_different_size(directory):
    Image.new("L", (3, 3)).save(directory / "frame99.png")
    with pytest.raises(InputError, match=r"frame99\.png: The image has 3 x 3"):
        list(open_recording(directory))


def test_palette_image_yields_indices_for_labels(tmp_path):
    image = Image.new("P", (2, 2), 1)
    image.putpalette([0, 0, 0, 128, 0, 0])
    image.save(path := tmp_path / "mask.png")
    assert read_pixels(open_recording(path))[0, 0, 0].tolist() == [128, 0, 0]
    assert read_pixels(open_recording(path, labels=True))[0, 0, 0] == 1


def test_tiff_stack_keeps_16_bits(tmp_path):
    pages = [Image.fromarray(frame) for frame in FRAMES.astype(np.uint16) * 200]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    assert np.array_equal(read_pixels(open_recording(tmp_path / "a.tif")), FRAMES.astype(int) * 200)


@pytest.fixture(params=[("a.avi", "MJPG"), ("a.mp4", "mp4v")])
def video_path(tmp_path, request):
    import cv2

    name, codec = request.param
    writer = cv2.VideoWriter(str(path := tmp_path / name), cv2.VideoWriter.fourcc(*codec), 20, (64, 48))
    for number in range(40):
        writer.write(np.full((48, 64, 3), (0, 100, 5 * number), np.uint8))
    writer.release()
    return path


def test_video_is_read_with_timestamps(video_path):
    recording = open_recording(video_path)
    assert recording.times_s == pytest.approx(np.arange(40) / 20)
    assert read_pixels(recording)[30, 9, 9] == pytest.approx([150, 100, 0], abs=8)
    assert set(recording.missing_metadata) == {"scale", "pose"}


def test_video_rejects_truncated_file(video_path):
    video_path.write_bytes(video_path.read_bytes()[: video_path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="truncated"):
        list(open_recording(video_path))


def test_open_recordings_rejects_videos_without_time_offset(video_path):
    copy_path = video_path.with_stem("copy")
    copy_path.write_bytes(video_path.read_bytes())
    with pytest.raises(InputError, match="start times are missing"):
        open_recordings([video_path, copy_path])


def test_probe_file_supplies_missing_metadata(directory):
    (recording,) = open_with_probe_file(directory, "\ufeffframe_rate_hz = 20\ntime_offset_s = -1\n" + POSE)
    assert not recording.missing_metadata
    assert recording.planes[0].to_ras([2, 4]).tolist() == [0, 1, 3]
    assert recording.times_s[:2].tolist() == [-1, -0.95]


def test_probe_file_crops_two_views(directory):
    views = open_with_probe_file(
        directory, f"{POSE}frame_rate_hz = 10\n[[view]]\ncrop = [0, 1, 4, 5]\n[[view]]\ncrop = [5, 0, 5, 6]"
    )
    pairs = list(pair_by_time(views))
    assert np.array_equal([pair.frames[0].pixels for pair in pairs], FRAMES[:, 1:, :4])
    assert np.array_equal([pair.frames[1].pixels for pair in pairs], FRAMES[:, :, 5:])
    assert views[1].planes[0].origin_ras.tolist() == [1, 2, 3]


def test_probe_file_splits_interleaved_planes(directory):
    views = open_with_probe_file(directory, "frame_rate_hz = 10\nevery = 2\n[[view]]\n[[view]]\nfirst_frame = 1")
    assert np.array_equal([frame.pixels for pair in pair_by_time(views) for frame in pair.frames], FRAMES)


def test_probe_file_offsets_frame_times(directory):
    views = open_with_probe_file(
        directory, "[[view]]\nframe_rate_hz = 10\n[[view]]\nframe_rate_hz = 5\ntime_offset_s = 0.4", files=2
    )
    complete = [pair.frames for pair in pair_by_time(views) if None not in pair.frames]
    assert np.array_equal([first.pixels for first, _ in complete], FRAMES[4::2])
    assert np.array_equal([second.pixels for _, second in complete], FRAMES[:4])


@given(reader_indices=st.lists(st.integers(0, 2), max_size=30))
def test_shared_frame_reader_allows_any_read_order(directory, reader_indices):
    left, right = open_with_probe_file(directory, "[[view]]\ncrop = [0, 0, 5, 6]\n[[view]]\ncrop = [5, 0, 5, 6]")
    expected = [FRAMES[..., :5], FRAMES[..., 5:], FRAMES[..., :5]]
    readers = [zip(view, frames, strict=True) for view, frames in zip((left, right, left), expected, strict=True)]
    read = [pair for reader_index in reader_indices if (pair := next(readers[reader_index], None))] + [
        *readers[1],
        *readers[0],
        *readers[2],
    ]
    assert len(read) == 36
    assert all(np.array_equal(frame.pixels, pixels) for frame, pixels in read)


def test_sound_speed_scales_depth_about_transducer_face(directory):
    (recording,) = open_with_probe_file(directory, POSE + "face_row = -40", sound_speed=1463)
    assert recording.planes[0].to_ras([[2, -40], [2, 40]]) == pytest.approx(np.array([[0, 12, 3], [0, 12 - 19, 3]]))


def test_sound_speed_rejects_value_out_of_range(directory):
    with pytest.raises(InputError, match="900 to 2000 m/s"):
        open_with_probe_file(directory, POSE, sound_speed=1.48)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spacing = 0.5", "key 'spacing' is unknown"),
        ("spacing_mm = 0,5", "not valid TOML.*line 1"),
        ("spacing_mm = '0.5'", "must be a number or 2 numbers"),
        ("spacing_mm = -1", "above 0"),
        ("frame_rate_hz = nan", "finite"),
        ("crop = [8, 0, 4, 4]", "does not fit the frames of 10 x 6"),
        ("every = 1.5", "non-negative integers"),
        ("first_frame = 12", "has 12 frames"),
        ("[view]\nspacing_mm = 1", "double brackets"),
        ("origin_ras = [0, 0, 0]", "across is missing"),
        (POSE.replace("spacing_mm", "#"), "spacing_mm is needed"),
        (POSE.replace("[0, -1, 0]", "[1, 1, 0]"), "right angles"),
        (f"image_to_probe = {np.eye(4).tolist()}", "has none"),
        (f"image_to_ras = {np.eye(4).tolist()}\n{POSE}", "keep one"),
        (f"image_to_ras = {(np.eye(4) + np.eye(4, k=-3)).tolist()}", "last row"),
    ],
)
def test_probe_file_rejects_invalid_settings(directory, text, message):
    with pytest.raises(InputError, match=rf"probe\.toml: .*{message}"):
        open_with_probe_file(directory, text)
