import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crosstrack import inspect
from crosstrack.data.plane import compute_crossing_angle_deg
from crosstrack.errors import InputError
from crosstrack.io.recordings import open_recording, open_recordings
from support.file_writers import make_rigid_transform, write_plus, write_plus_config

FRAMES = np.random.default_rng(0).integers(0, 256, (4, 6, 10), np.uint8)
TIMES = [100, 100.1, 100.25, 100.3]
CALIBRATION = make_rigid_transform(30, (1, 2, 3)) @ np.diag([0.2, 0.3, 0.25, 1])
PROBE = np.array([make_rigid_transform(5 * n, (n, 50, -900)) for n in range(4)])
REFERENCE = np.array([make_rigid_transform(80 - n, (200, n, -950)) for n in range(4)])
TRACKED = {"ProbeToTracker": PROBE, "ReferenceToTracker": REFERENCE}
CONFIG = "plus/PlusDeviceSet_Server_biplane_ie33_x7-2t_NDIAurora_12cm.xml"


def get_poses(recording):
    return np.array([plane.ijk_to_ras[:, [0, 1, 3]] for plane in recording.planes])


@given(
    suffix=st.sampled_from(["mha", "nrrd"]),
    orientation=st.sampled_from(["MF", "MN", "UF", "UN", "MFA", "UNA"]),
    inverted=st.booleans(),
    invalid=st.sets(st.tuples(st.sampled_from([*TRACKED, "Image", "StylusToTracker"]), st.integers(0, 2)), max_size=3),
)
def test_plus_computes_pose_per_frame(tmp_path, suffix, orientation, inverted, invalid):
    stored = FRAMES[:, :: -1 if "N" in orientation else 1, :: -1 if "U" in orientation else 1]
    path = tmp_path / f"a.igs.{suffix}"
    write_plus(path, stored, TIMES, TRACKED | {"StylusToTracker": PROBE}, invalid, orientation)
    to_ras = make_rigid_transform(90, (0, 0, 7))
    transforms = {("Probe", "Image"): np.linalg.inv(CALIBRATION)} if inverted else {("Image", "Probe"): CALIBRATION}
    config = write_plus_config(tmp_path / "a.xml", transforms | {("Reference", "Ras"): to_ras})
    recording = open_recording(path, plus_config=config)

    valid = np.array([all((name, n) not in invalid for name in (*TRACKED, "Image")) for n in range(4)])
    expected = to_ras @ np.linalg.inv(REFERENCE) @ PROBE @ CALIBRATION
    assert [frame.valid for frame in recording] == valid.tolist()
    assert get_poses(recording)[valid] == pytest.approx(expected[valid][..., [0, 1, 3]], abs=1e-5)
    assert np.array_equal([frame.pixels for frame in recording], FRAMES)
    assert recording.times_s.tolist() == TIMES


@given(dropped=st.sets(st.integers(2, 19), max_size=2), invalid_index=st.integers(2, 17))
def test_plus_splits_interleaved_planes_by_pose(tmp_path, dropped, invalid_index):
    crossed = np.array([[0, 0, -0.4, 0], [0, 0.4, 0, 0], [0.4, 0, 0, 0], [0, 0, 0, 1]])
    frame_indices = np.array([n for n in range(20) if n not in dropped])
    poses = np.array(
        [
            make_rigid_transform(0.2 * n, (n, 0, 0)) @ (crossed if n % 2 else np.diag([0.2, 0.2, 1, 1]))
            for n in frame_indices
        ]
    )
    frames, name = (
        np.broadcast_to(frame_indices[:, None, None], (len(frame_indices), 2, 2)).astype(np.uint8),
        "ImageToReference",
    )
    views = open_recordings(
        [write_plus(tmp_path / "a.mha", frames, frame_indices / 30, {name: poses}, [(name, invalid_index)])]
    )
    for side, view in enumerate(views):
        expected = [n for n in frame_indices[side == frame_indices % 2] if n != frame_indices[invalid_index]]
        assert [frame.pixels[0, 0] for frame in view if frame.valid] == expected
        assert [plane.origin_ras[0] for plane in view.valid_planes] == expected
        assert [plane.spacing_mm[0] for plane in view.planes] == pytest.approx([0.2 * (side + 1)] * len(view))
    assert len(views) == 2


def test_plus_keeps_single_rotation_in_one_view(tmp_path):
    poses = [make_rigid_transform(0 if n < 4 else 90, (0, 0, 0)) for n in range(8)]
    path = write_plus(tmp_path / "a.mha", np.vstack([FRAMES] * 2), range(8), {"ImageToReference": poses})
    assert len(open_recording(path)) == 8


def test_plus_requires_common_reference_frame(tmp_path):
    paths = [
        write_plus(tmp_path / "a.mha", FRAMES, TIMES, {"ImageToTracker": PROBE}),
        write_plus(tmp_path / "b.mha", FRAMES, TIMES, {"ImageToTracker": PROBE, "ReferenceToTracker": REFERENCE}),
    ]
    with pytest.raises(InputError, match=r"different coordinate frames \(reference and tracker\)"):
        open_recordings(paths)
    (probe := tmp_path / "probe.toml").write_text("plus_room = 'Tracker'")
    assert np.array_equal(*map(get_poses, open_recordings(paths, probe=probe)))


def test_plus_invalidates_nan_pose(tmp_path):
    poses = PROBE @ CALIBRATION
    poses[1, 0, 3] = np.nan
    recording = open_recording(write_plus(tmp_path / "a.mha", FRAMES, TIMES, {"ImageToReference": poses}))
    assert recording.valid.tolist() == [True, False, True, True]
    assert not recording.missing_metadata


def test_plus_requires_calibration(tmp_path):
    path, probe = write_plus(tmp_path / "a.mha", FRAMES, TIMES, TRACKED), tmp_path / "probe.toml"
    with pytest.raises(InputError, match=r"no scale.*PLUS configuration"):
        open_recording(path).require_geometry()
    probe.write_text(f"image_to_probe = {CALIBRATION.tolist()}\nplus_room = 'Tracker'")
    assert get_poses(open_recording(path, probe=probe)) == pytest.approx(
        (PROBE @ CALIBRATION)[..., [0, 1, 3]], abs=1e-5
    )
    probe.write_text(f"image_to_ras = {CALIBRATION.tolist()}")
    with pytest.raises(InputError, match="fixed pose would hide its motion"):
        open_recording(path, probe=probe)


@pytest.mark.parametrize(("port", "columns"), [("MF", slice(1, 4)), ("UF", slice(6, 9))])
def test_plus_clips_in_port_orientation(tmp_path, port, columns):
    transforms = {("LeftImage", "Probe"): CALIBRATION, ("RightImage", "Probe"): CALIBRATION}
    clips = {"LeftVideo": (1, 2, 3, 4), "RightVideo": (5, 2, 3, 4)}
    config = write_plus_config(tmp_path / "a.xml", transforms, clips, port)
    left, _ = open_recordings([write_plus(tmp_path / "a.mha", FRAMES, TIMES, TRACKED)], plus_config=config)
    assert np.array_equal([frame.pixels for frame in left], FRAMES[:, 2:6, columns])


def test_plus_config_sample_has_two_calibrated_views(data, tmp_path):
    frame = np.zeros((1, 900, 1280), np.uint8)
    frame[0, 360, [280, 750]] = 1, 2
    path = write_plus(tmp_path / "a.mha", frame, [0], {"ProbeToTracker": [np.eye(4)]})
    left, right = (next(iter(view)) for view in open_recordings([path], plus_config=data / CONFIG))
    assert (left.pixels.shape, left.pixels[0, 0], right.pixels[0, 0]) == ((490, 470), 1, 2)
    assert [*left.plane.spacing_mm, *right.plane.spacing_mm] == pytest.approx([0.2312, 0.2418, 0.2324, 0.241], abs=1e-4)
    assert right.plane.origin_ras == pytest.approx([-1.85025, 16.3258, 61.7144])
    assert compute_crossing_angle_deg(left.plane, right.plane) == pytest.approx(86.8, abs=0.05)
    with pytest.raises(InputError, match="do not hold the configuration's clip rectangle"):
        open_recordings([data / "plus/BoneUltrasound_L14.igs.mha"], plus_config=data / CONFIG)


def test_plus_requires_name_of_precropped_view(data, tmp_path):
    path = write_plus(tmp_path / "a.mha", np.zeros((1, 490, 470), np.uint8), [0], {"ProbeToTracker": [np.eye(4)]})
    with pytest.raises(InputError, match="plus_image"):
        open_recording(path, plus_config=data / CONFIG)
    (probe := tmp_path / "probe.toml").write_text("plus_image = 'LeftImage'")
    plane = open_recording(path, plus_config=data / CONFIG, probe=probe).planes[0]
    assert plane.origin_ras == pytest.approx([-4.34899, 64.5546, 5.23584])


@pytest.mark.parametrize(
    ("name", "count", "shape", "span_s", "sums", "invalid"),
    [
        ("BoneUltrasound_L14.igs.mha", 21, (616, 820), (232.542071, 234.2611), (10049975, 208425463), []),
        ("NwirePhantomFreehand.igs.nrrd", 97, (616, 820), (345.627957, 355.783014), (180054, 22087109), []),
        ("NwirePhantomFreehandCropped.igs.mha", 20, (150, 200), (345.627957, 347.658686), (75381, 1352909), []),
        ("USTC_FrameGrabber_TemplateTranslationData.igs.mha", 100, (480, 640), (0, 9.9), (1330886, 134921763), []),
        ("TransformInterpolationTest.igs.mha", 500, (1, 1), (1898165.1, 1898175.172497), (112, 63720), [7]),
    ],
)
def test_plus_reads_samples(data, name, count, shape, span_s, sums, invalid):
    recording = open_recording(data / "plus" / name)
    totals = [int(frame.pixels.sum()) for frame in recording]
    assert (len(totals), recording.planes[0].shape, (totals[0], sum(totals))) == (count, shape, sums)
    assert recording.times_s[[0, -1]] == pytest.approx(span_s, abs=1e-6)
    assert np.flatnonzero(~recording.valid).tolist() == invalid
    assert "scale" in recording.missing_metadata


def test_plus_cropped_sample_keeps_position(data, tmp_path):
    config = write_plus_config(tmp_path / "a.xml", {("Image", "Probe"): CALIBRATION})
    names = ("NwirePhantomFreehand.igs.nrrd", "NwirePhantomFreehandCropped.igs.mha")
    complete, cropped = (next(iter(open_recording(data / "plus" / name, plus_config=config))) for name in names)
    assert np.array_equal(cropped.pixels, complete.pixels[285:435, 335:535])
    assert cropped.plane.origin_ras == pytest.approx(complete.plane.to_ras([335, 285]))


def test_plus_rejects_tracker_only_sample(data):
    with pytest.raises(InputError, match="no images"):
        open_recording(data / "plus/ReferenceToRASCalibration.igs.mha")


def write_metaimage(path, sizes, kinds, element_type="MET_UCHAR", frame_fields=("Seq_Frame0000_Timestamp = 1.5",)):
    """Write a header as PLUS does, with zero pixels."""
    lines = [f"NDims = {len(sizes)}", f"DimSize = {' '.join(map(str, sizes))}", f"Kinds = {kinds}"]
    lines += ["ElementSpacing = 0.5 0.5 0.5", "Offset = 1 2 3", "TransformMatrix = 1 0 0 0 1 0 0 0 1"]
    lines += [f"ElementType = {element_type}", "UltrasoundImageOrientation = MFA", *frame_fields]
    path.write_bytes("\n".join([*lines, "ElementDataFile = LOCAL", ""]).encode() + bytes(int(np.prod(sizes))))
    return path


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (((4, 5), "domain domain"), {"kind": "recording", "frames": 1, "size": [4, 5, 1]}),
        (((4, 5, 6), "domain domain domain"), {"kind": "volume", "size": [4, 5, 6], "spacing_mm": [0.5] * 3}),
        (((4, 5, 6), "domain domain list", "MET_UCHAR", ()), {"kind": "recording", "frames": 6, "spacing_mm": None}),
        (((0, 0, 1), "domain domain list", "MET_OTHER"), {"kind": "tracking data without images", "frames": 1}),
    ],
    ids=["one_frame", "reconstructed_volume", "no_frame_fields", "tracker_only"],
)
def test_inspect_classifies_plus_metaimage(tmp_path, arguments, expected):
    metadata = inspect(write_metaimage(tmp_path / "a.igs.mha", *arguments))
    assert {key: metadata[key] for key in expected} == expected


def test_plus_rejects_sequence_of_volumes(tmp_path):
    with pytest.raises(InputError, match="3D volumes"):
        inspect(write_metaimage(tmp_path / "a.igs.mha", (4, 5, 6, 2), "domain domain domain list"))
