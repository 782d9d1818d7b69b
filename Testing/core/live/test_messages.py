import numpy as np
import pyigtl
import pytest

from crosstrack import InputError
from crosstrack.data import Frame, ImagePlane
from crosstrack.live.frame_status import find_invalid_status
from crosstrack.live.images import Subvolume, SubvolumeAssembler, merge_subvolumes, pack_frame
from crosstrack.live.messages import Message, pack_displacement, pack_handshake, pack_state, truncate_device_names
from support.fake_igtl_server import HEADER, pack_image

PLANE = ImagePlane.from_steps((10, -20, 30), (0.3, 0.4, 0), (0, 0, -0.25), (4, 6))
PIXELS = np.arange(24, dtype=np.uint8).reshape(4, 6)


def decode_subvolume(data):
    message = Message.from_header(data[: HEADER.size])
    message.body[:] = data[HEADER.size :]
    return Subvolume.from_message(message)


def decode_frame(data):
    return decode_subvolume(data).to_frame()


def make_part(rows, columns=(0, 6), time_s=1):
    return decode_subvolume(pack_image("A", time_s, PIXELS, PLANE, window=(slice(*rows), slice(*columns))))


def decode_with_pyigtl(data):
    fields = pyigtl.MessageBase.parse_header(data[: HEADER.size])
    message = pyigtl.MessageBase.create_message(fields["message_type"])
    message.unpack(fields, data[HEADER.size :])
    return message


@pytest.mark.parametrize("metadata", [None, {}, {"Note": "OK"}])
@pytest.mark.parametrize("lps", [False, True])
@pytest.mark.parametrize("dtype", ["u1", ">u2", "<i2", ">f4"])
def test_image_decoding_follows_specification(metadata, lps, dtype):
    frame = decode_frame(pack_image("A", 1.8e9 + 0.25, PIXELS.astype(dtype), PLANE, lps=lps, metadata=metadata))

    assert frame.plane.to_ras([(0, 0), (5, 3)]) == pytest.approx(np.array([(10, -20, 30), (11.5, -18, 29.25)]))
    assert frame.pixels.tolist() == PIXELS.tolist()
    assert frame.pixels.dtype.isnative
    assert frame.time_s == 1.8e9 + 0.25


def test_image_decoding_drops_alpha_channel():
    rgba = np.stack([PIXELS + channel for channel in range(4)], axis=-1)

    assert np.array_equal(decode_frame(pack_image("A", 0, rgba, PLANE)).pixels, rgba[..., :3])


def test_image_decoding_accepts_any_slice_axis():
    frame = decode_frame(pyigtl.ImageMessage(PIXELS[..., None], np.diag([1, 2, 3, 1]), "ras", 0, "A").pack())

    assert frame.plane.to_ras((5, 3)).tolist() == [0, 10, 9]
    assert np.array_equal(frame.pixels, PIXELS)


@pytest.mark.parametrize(("codec", "encoding"), [("utf-8", 3), ("cp1252", 3), ("utf-8", 106), ("latin-1", 4)])
def test_image_decoding_accepts_non_ascii_metadata(codec, encoding):
    metadata = {"Größe": "5 µm".encode(codec), "ImageStatus": "OK"}

    subvolume = decode_subvolume(pack_image("A", 0, PIXELS, PLANE, metadata=metadata, encoding=encoding))

    assert subvolume.metadata["ImageStatus"] == "OK"


@pytest.mark.parametrize(
    ("data", "expected_cause"),
    [
        pytest.param(pyigtl.ImageMessage(np.zeros((2, 3, 4), np.uint8)).pack(), "volume", id="volume"),
        pytest.param(pack_image("A", 0, PIXELS, PLANE, scale=0), "degenerate", id="singular_matrix"),
        pytest.param(pack_image("A", 0, PIXELS, PLANE)[:-3], "truncated", id="truncated"),
        pytest.param(pack_image("A", 0, PIXELS, PLANE, metadata={})[:63], "truncated", id="truncated_version_2"),
        pytest.param(
            pack_image("A", 0, np.zeros((9, 9), "u1"), PLANE, window=(slice(2, 9), slice(0, 6))),
            "within the image size",
            id="subvolume_outside",
        ),
        pytest.param(b"A greeting from some other kind of server. " * 2, "not OpenIGTLink", id="other_protocol"),
        pytest.param(HEADER.pack(1, b"IMAGE", b"A", bytes(8), 1 << 40, 0), "limit", id="oversized"),
    ],
)
def test_image_decoding_rejects_unusable_message(data, expected_cause):
    with pytest.raises(InputError, match=expected_cause):
        decode_frame(data)


def test_subvolume_keeps_its_position_in_space():
    frame = make_part((1, 4), (2, 6)).to_frame()

    assert np.array_equal(frame.pixels, PIXELS[1:, 2:])
    assert frame.plane.to_ras([(0, 0), (3, 2)]) == pytest.approx(np.array([(10.6, -19.2, 29.75), (11.5, -18, 29.25)]))


def test_assembler_merges_parts_of_one_timestamp():
    assembler = SubvolumeAssembler()
    assert assembler.add_subvolume(make_part((3, 4)), now_s=0) == []

    (parts,) = assembler.add_subvolume(make_part((0, 3)), now_s=0)

    assert np.array_equal(merge_subvolumes(parts).to_frame().pixels, PIXELS)


def test_assembler_never_mixes_timestamps():
    assembler = SubvolumeAssembler()
    older = make_part((0, 2), time_s=1)
    assembler.add_subvolume(older, now_s=0)

    assert assembler.add_subvolume(make_part((2, 4), time_s=2), now_s=0) == [[older]]


def test_assembler_releases_partial_image_after_timeout():
    assembler = SubvolumeAssembler()
    part = make_part((0, 2))
    assembler.add_subvolume(part, now_s=5)

    assert assembler.flush_expired(5.05) == []
    assert assembler.flush_expired(5.2) == [[part]]


@pytest.mark.parametrize("row_ranges", [[(0, 1), (2, 4)], [(0, 2), (1, 2), (3, 4)]], ids=["gap", "overlap_and_gap"])
def test_merge_subvolumes_rejects_gaps(row_ranges):
    with pytest.raises(InputError, match="do not form one box"):
        merge_subvolumes([make_part(rows) for rows in row_ranges])


@pytest.mark.parametrize("header_version", [1, 2])
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS.astype(">i2"), PIXELS.astype("i8"), np.dstack([PIXELS] * 3)])
def test_pack_frame_is_readable_by_pyigtl(pixels, header_version):
    message = decode_with_pyigtl(pack_frame(Frame(pixels, 0, PLANE), "A", 5 << 31, header_version))

    assert np.array_equal(message.image[0], pixels)
    assert message.world_coordinate_system == "ras"
    assert message.ijk_to_world_matrix == pytest.approx(PLANE.ijk_to_ras, abs=1e-5)
    assert message.timestamp == pytest.approx(2.5)
    assert message.metadata == ({"Timestamp": "2.5"} if header_version == 2 else {})


def test_pack_displacement_is_readable_by_pyigtl():
    message = decode_with_pyigtl(pack_displacement(np.array([1, -2, 3.5]), "MISSING", 0, 2))

    assert message.matrix.tolist() == [[1, 0, 0, 1], [0, 1, 0, -2], [0, 0, 1, 3.5], [0, 0, 0, 1]]
    assert message.metadata == {"TransformStatus": "MISSING"}


@pytest.mark.parametrize(
    "data",
    [pack_handshake(), pack_state("lost", 1, 1), pack_frame(Frame(PIXELS, 0, PLANE), "A", 0, 2)],
    ids=["status", "string", "image"],
)
def test_pack_message_crc_matches_pyigtl(data):
    assert HEADER.unpack_from(data)[-1] == pyigtl.messages.CRC64(data[HEADER.size :])


@pytest.mark.parametrize("device", ["SagittalImage_Reference", "Sagittale Ebene, groß", "Short"])
def test_truncate_device_names_matches_received_header(device):
    received = Message.from_header(pack_image(device, 0, PIXELS, PLANE)[: HEADER.size])

    assert truncate_device_names([device]) == [received.device]


@pytest.mark.parametrize("devices", [["A", "A"], ["UltrasoundImagePlane1", "UltrasoundImagePlane2"]])
def test_truncate_device_names_rejects_ambiguous_names(devices):
    with pytest.raises(InputError, match="twice"):
        truncate_device_names(devices)


@pytest.mark.parametrize(
    ("field", "status", "device"),
    [
        ("ProbeToTrackerTransformStatus", "MISSING", "Image_Reference"),
        ("ReferenceToTrackerTransformStatus", "OUT_OF_VIEW", "Image_Reference"),
        ("UnknownToolToTrackerTransformStatus", "INVALID", "Image_Ras"),
        ("NeedleGuideToTrackerTransformStatus", "MISSING", "Image_Ras"),
        ("NeedleToTrackerTransformStatus", "MISSING", "Image_NeedleTip"),
        ("ImageStatus", "INVALID", "Image_Image"),
        ("Status", "INVALID", "Volume"),
    ],
)
def test_find_invalid_status_names_flagged_field(field, status, device):
    message = find_invalid_status({"ImageToProbeTransformStatus": "OK", field: status}, device)

    assert f"'{field}' is '{status}'" in message


@pytest.mark.parametrize(
    "metadata",
    [
        {"ProbeToTrackerTransformStatus": "ok"},
        {"StylusToTrackerTransformStatus": "MISSING"},
        {"TableToTrackerTransformStatus": "MISSING"},
        {"BatteryStatus": "LOW"},
    ],
)
def test_find_invalid_status_ignores_unrelated_fields(metadata):
    assert find_invalid_status(metadata, "Image_Reference", ["tabletotracker"]) is None
