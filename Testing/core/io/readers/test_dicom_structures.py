"""RTSTRUCT and DICOM SEG as planning systems write them."""

import io
import zlib

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from crosstrack import InputError, inspect, read_model
from crosstrack.io.phase_outlines import read_phase_structures
from support.file_writers import make_dataset, make_square, write_ct, write_dicom, write_rtstruct, write_seg

POSITIONS_MM = (0, 2, 4)
MASK = np.pad(np.ones((10, 10), np.uint8), 3)


def read_volume_mm3(path, segment=None):
    return 1000 * read_model(path, segment).volume_ml


@pytest.mark.parametrize(
    ("squares", "expected_area_mm2"),
    [
        pytest.param([(10, 0), (10, 0)], 100, id="duplicate"),
        pytest.param([(10, 0), (10, 0), (4, 0), (4, 0)], 84, id="duplicate_ring"),
        pytest.param([(40, 0), (40, 0.25)], 1610, id="shifted_copy"),
        pytest.param([(10, 0), (10, 4)], 140, id="overlap"),
        pytest.param([(20, 0), (20, 4), (4, 2)], 464, id="hole_in_overlap"),
        pytest.param([(20, 0), (10, 0), (4, 0)], 316, id="island_in_hole"),
    ],
)
def test_rtstruct_combines_contours_of_one_plane(tmp_path, squares, expected_area_mm2):
    contours = [make_square(side, z, (x, 0)) for side, x in squares for z in POSITIONS_MM]
    path = write_rtstruct(tmp_path / "RS", {"GTV": contours})
    assert read_volume_mm3(path) == pytest.approx(6 * expected_area_mm2, rel=0.002)


def test_rtstruct_applies_declared_xor(tmp_path):
    contours = [make_square(10, z, (x, 0)) for x in (0, 4) for z in POSITIONS_MM]
    dataset = pydicom.dcmread(write_rtstruct(tmp_path / "RS", {"GTV": contours}))
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        contour.ContourGeometricType = "CLOSEDPLANAR_XOR"
    dataset.save_as(tmp_path / "RS")
    assert read_volume_mm3(tmp_path / "RS") == pytest.approx(6 * 80)


@pytest.mark.parametrize("positions_mm", [(0, 2, 4, 16, 28, 30, 32), (0, 2, 4, 8, 12, 14, 16), (0, 2, 4, 24, 44)])
def test_rtstruct_keeps_equal_gaps_empty(tmp_path, positions_mm):
    path = write_rtstruct(tmp_path / "RS", {"GTV": [make_square(10, z) for z in positions_mm]})
    assert read_volume_mm3(path) == pytest.approx(200 * len(positions_mm))


@pytest.mark.parametrize("source", ["body", "ct"])
def test_rtstruct_takes_slice_positions_from_context(tmp_path, source):
    rois = {"GTV": [make_square(10, z) for z in (0, 8, 16)]}
    if source == "body":
        rois["Body"] = [make_square(50, z) for z in range(0, 18, 2)]
    else:
        write_ct(tmp_path, np.zeros((9, 2, 2)), 2.0 * np.arange(9))
    assert read_volume_mm3(write_rtstruct(tmp_path / "RS", rois), "GTV") == pytest.approx(600)


def test_rtstruct_ignores_contour_without_points(tmp_path):
    rois = {"GTV": [np.empty((0, 3)), *(make_square(10, z) for z in POSITIONS_MM)], "Empty": [np.empty((0, 3))]}
    segments = inspect(write_rtstruct(tmp_path / "RS", rois))["segments"]
    assert [segment["volume_ml"] for segment in segments] == [0.6, 0]


def write_referencing_rtstruct(path, contours, image_path):
    dataset = pydicom.dcmread(write_rtstruct(path, {"GTV": contours}))
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        contour.ContourImageSequence = [
            make_dataset(ReferencedSOPInstanceUID=pydicom.dcmread(image_path).SOPInstanceUID)
        ]
    dataset.save_as(path)
    return path


def test_rtstruct_finds_referenced_ct_in_other_frame_of_reference(tmp_path):
    write_ct(tmp_path, np.zeros((2, 2, 2)), FrameOfReferenceUID="1.77")
    path = write_referencing_rtstruct(tmp_path / "RS", [make_square(10, 3)], tmp_path / "ct0")
    assert read_volume_mm3(path) == pytest.approx(300)


@pytest.mark.parametrize("name_format", ["RS{}.dcm", "RS_{}0%.dcm"])
def test_phase_structures_follow_contour_references(tmp_path, name_format):
    for index, percent in enumerate((60, 0, 30)):
        write_ct(tmp_path / "ct", np.zeros((3, 2, 2)), stem=f"{percent}-", SeriesDescription=f"{percent}%")
        contours = [make_square(10, z, (percent, 0)) for z in (0, 3, 6)]
        write_referencing_rtstruct(tmp_path / "rs" / name_format.format(index), contours, tmp_path / f"ct/{percent}-0")
    models = read_phase_structures([tmp_path / "rs"], None, None, tmp_path / "ct")
    assert [model.phase_percent for model in models] == [round(model.centroid_ras[0]) for model in models]


@pytest.mark.parametrize(
    ("positions_mm", "measures", "expected_length_mm"),
    [
        pytest.param((0, 2.5, 5, 7.5), {"SliceThickness": 1.25}, 10, id="thin_slices"),
        pytest.param((0, 2.5, 5, 7.5), {"SliceThickness": 5}, 10, id="overlapping_slices"),
        pytest.param((0, 2.5, 5, 7.5, 12.5, 17.5, 22.5), {"SliceThickness": 2.5}, 26.25, id="two_spacings"),
        pytest.param((0, 2, 4, 7, 10, 13), {"SliceThickness": 2}, 15.5, id="incommensurate_spacings"),
        pytest.param((0, 5, 10), {"SliceThickness": 2.5, "SpacingBetweenSlices": 2.5}, 7.5, id="omitted_frames"),
        pytest.param((0, 25), {"SliceThickness": 2.5}, 5, id="two_parts"),
        pytest.param((7,), {"SliceThickness": 2.5}, 2.5, id="one_frame"),
    ],
)
def test_seg_derives_slice_extent(tmp_path, positions_mm, measures, expected_length_mm):
    path = write_seg(tmp_path / "a.dcm", [MASK] * len(positions_mm), [(0, 0, z) for z in positions_mm], **measures)
    assert read_volume_mm3(path) == pytest.approx(100 * expected_length_mm)


@pytest.mark.parametrize("positions_mm", [(0, 2, 2, 4), (0, 2, 4, 6)])
def test_seg_rejects_time_points(tmp_path, positions_mm):
    dataset = pydicom.dcmread(write_seg(tmp_path / "a.dcm", [MASK] * 4, [(0, 0, z) for z in positions_mm]))
    for index, group in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        group.FrameContentSequence = [make_dataset(TemporalPositionIndex=1 + index // 2)]
    dataset.save_as(tmp_path / "a.dcm")
    with pytest.raises(InputError, match="several time points"):
        read_model(tmp_path / "a.dcm")


def encode_rle(data):
    """Return a frame with one segment of literal runs."""
    runs = (data[start : start + 128] for start in range(0, len(data), 128))
    return np.array([1, 64] + [0] * 14, "<u4").tobytes() + b"".join(bytes([len(run) - 1]) + run for run in runs)


@pytest.mark.parametrize("encoding", ["rle_bytes", "rle_bits", "jpeg_2000", "deflated_frames"])
def test_seg_decodes_compressed_frames(tmp_path, encoding):
    packed_bits, stream = np.packbits(MASK, bitorder="little").tobytes(), io.BytesIO()
    Image.fromarray(MASK).save(stream, "JPEG2000", no_jp2=True)
    syntax, frame = {
        "rle_bytes": (uid.RLELossless, encode_rle(MASK.tobytes())),
        "rle_bits": (uid.RLELossless, encode_rle(packed_bits)),
        "jpeg_2000": (uid.JPEG2000Lossless, stream.getvalue()),
        "deflated_frames": (uid.RLELossless, zlib.compress(packed_bits, wbits=-15)),
    }[encoding]
    template = pydicom.dcmread(write_seg(tmp_path / "a.dcm", [MASK] * 3, [(0, 0, z) for z in POSITIONS_MM]))
    attributes = {element.keyword: element.value for element in template if element.keyword != "Modality"}
    path = write_dicom(tmp_path / "a.dcm", "SEG", None, syntax, **attributes | {"PixelData": encapsulate([frame] * 3)})
    if encoding == "deflated_frames":  # pydicom cannot write this transfer syntax
        path.write_bytes(
            path.read_bytes().replace(b"\x14\x001.2.840.10008.1.2.5\0", b"\x16\x001.2.840.10008.1.2.8.1\0")
        )
    model = read_model(path)
    assert (model.volume_ml, *model.centroid_ras) == pytest.approx((0.6, -7.5, -7.5, 2))


def test_rtstruct_ignores_interleaved_series_of_same_frame_of_reference(tmp_path):
    write_ct(tmp_path, np.zeros((3, 2, 2)), [0, 3, 6], "first", SeriesInstanceUID="1.5")
    write_ct(tmp_path, np.zeros((3, 2, 2)), [1.5, 4.5, 7.5], "second", SeriesInstanceUID="1.6")
    path = write_rtstruct(tmp_path / "RS", {"GTV": [make_square(10, z) for z in (0, 3)]})
    assert read_volume_mm3(path) == pytest.approx(600)
