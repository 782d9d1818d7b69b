import struct

import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from crosstrack import inspect
from crosstrack.data import TumorModel
from crosstrack.data.affine import transform_points
from crosstrack.errors import InputError
from crosstrack.io.dicom.rasterization import fill_polygons
from crosstrack.io.structures import read_model, read_structures
from crosstrack.io.transforms import read_rigid_transform
from crosstrack.io.volumes import read_volume
from support.file_writers import (
    FLIP,
    make_dataset,
    make_rigid_transform,
    make_square,
    write_ct,
    write_dicom,
    write_rtstruct,
    write_surface,
)

SPHERE = TumorModel.sphere((30, -20, 10), 16)


def write_labels(path, labels, **keys):
    header = {"space": "RAS", "space directions": np.eye(3), "space origin": [0, 0, 0]}
    nrrd.write(str(path), np.reshape(labels, (1, 1, -1)), header | keys, index_order="C")
    return path


@given(seed=st.integers(0, 1000), corners=st.integers(3, 12))
def test_fill_polygons_follows_even_odd_rule(seed, corners):
    polygon = np.random.default_rng(seed).uniform(-3, 23, (corners, 2))
    rays = (polygon @ (1, 1j))[:, None, None] - (np.arange(20) + 1j * np.arange(15)[:, None])
    windings = np.angle(np.roll(rays, -1, axis=0) / rays).sum(axis=0) / (2 * np.pi)
    assert np.array_equal(fill_polygons([polygon], (15, 20)), windings.round() % 2 == 1)


@pytest.mark.parametrize(
    ("contours", "volume_mm3", "centroid"),
    [
        ([make_square(10, z) for z in (0, 2, 4)], 600, (20, -10, 2)),
        ([make_square(side, z) for z in (0, 2, 4) for side in (10, 5)], 450, (20, -10, 2)),
        ([make_square(10, z, (x, -10)) for z in (0, 2) for x in (0, 30)], 800, (15, -10, 1)),
        ([make_square(10, z) for z in (0, 2, 4, 20, 22, 24)], 1200, (20, -10, 12)),
        ([make_square(10, z) for z in (0, 2, 4, 8, 12)], 1500, (20, -10, 6.5)),
        ([make_square(10, z) for z in (0, 0.63, 1.25, 1.88, 2.5)], 312.5, (20, -10, 1.25)),
        ([make_square(10, z)[:, [2, 1, 0]] for z in (0, 2, 4)], 600, (2, -10, 20)),
        (
            [transform_points(make_rigid_transform(40, 0), make_square(10, z, (0, 0))) for z in (-2, 0, 2)],
            600,
            (0, 0, 0),
        ),
    ],
    ids=["box", "hole", "islands", "gap", "two thicknesses", "rounded heights", "sagittal", "oblique"],
)
def test_rtstruct_is_read_without_ct(tmp_path, contours, volume_mm3, centroid):
    model = read_model(write_rtstruct(tmp_path / "RS", {"Body": [], "GTV": contours}), "gtv")
    assert 1000 * model.volume_ml == pytest.approx(volume_mm3, rel=0.01)
    assert model.centroid_ras == pytest.approx(centroid, abs=0.13)


def test_rtstruct_infers_single_contour_thickness(tmp_path):
    body = [make_square(50, z) for z in (0, 2, 4)]
    two_rois_path = write_rtstruct(tmp_path / "a/RS", {"Body": body, "GTV": [make_square(10, 2)]})
    assert read_model(two_rois_path, "GTV").volume_ml == pytest.approx(0.2)


def test_rtstruct_requires_ct_for_only_contour(tmp_path):
    single_roi_path = write_rtstruct(tmp_path / "RS", {"GTV": [make_square(10, 3)]})
    with pytest.raises(InputError, match="unknown thickness"):
        read_model(single_roi_path)
    write_ct(tmp_path, np.zeros((3, 2, 2)))
    assert read_model(single_roi_path).volume_ml == read_model(tmp_path / "RS").volume_ml == pytest.approx(0.3)


def test_rtstruct_reports_referenced_phase(tmp_path):
    box = [make_square(10, z) for z in (0, 3, 6)]
    for percent in (0, 30):
        write_ct(tmp_path / "ct", np.zeros((3, 2, 2)), stem=f"{percent}-", SeriesDescription=f"{percent}%")
    image_reference = make_dataset(ReferencedSOPInstanceUID=pydicom.dcmread(tmp_path / "ct/30-1").SOPInstanceUID)
    series = make_dataset(SeriesInstanceUID="1.2.3", ContourImageSequence=[image_reference])
    frame = make_dataset(RTReferencedStudySequence=[make_dataset(RTReferencedSeriesSequence=[series])])
    referencing_path = write_rtstruct(tmp_path / "a", {"GTV": box}, ReferencedFrameOfReferenceSequence=[frame])
    assert read_model(referencing_path, ct=tmp_path / "ct").phase_percent == 30
    assert read_model(referencing_path).phase_percent is None


def test_rtstruct_reports_labeled_phase(tmp_path):
    box = [make_square(10, z) for z in (0, 3, 6)]
    assert read_model(write_rtstruct(tmp_path / "b", {"GTV": box}, StructureSetLabel="CT_50%")).phase_percent == 50
    assert read_model(write_rtstruct(tmp_path / "c", {"GTV_70%": box})).phase_percent == 70


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_seg_keeps_gaps_between_unordered_frames(tmp_path, kind):
    frames, layers, numbers = np.zeros((3, 3, 5), np.uint8), (4, 0, 1), (2, 2, 1)
    frames[:, 1, 2:4] = {"BINARY": 1, "FRACTIONAL": 200, "LABELMAP": np.array(numbers)[:, None]}[kind]
    specific = [
        make_dataset(PlanePositionSequence=[make_dataset(ImagePositionPatient=[10, 20, 3 * layer])]) for layer in layers
    ]
    for group, number in zip(specific, numbers, strict=True):
        group.SegmentIdentificationSequence = [make_dataset(ReferencedSegmentNumber=number)]
    shared = make_dataset(
        PixelMeasuresSequence=[make_dataset(PixelSpacing=[2, 1], SliceThickness=3)],
        PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    bits = {"BitsAllocated": 1, "PixelData": np.packbits(frames, bitorder="little").tobytes()}
    path = write_dicom(
        tmp_path / "seg.dcm",
        "SEG",
        frames,
        SegmentationType=kind,
        SegmentSequence=[
            make_dataset(SegmentNumber=1, SegmentLabel="Liver"),
            make_dataset(SegmentNumber=2, SegmentLabel="Tumor"),
        ],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=specific,
        **{"BINARY": bits, "FRACTIONAL": {"MaximumFractionalValue": 255}}.get(kind, {}),
    )
    model = read_model(path, "TUMOR")
    assert model.mask.voxels.any(axis=(1, 2)).tolist() == [True, False, False, False, True]
    assert (model.volume_ml, *model.centroid_ras) == pytest.approx((0.024, -12.5, -22, 6))


@pytest.mark.parametrize("space", ["RAS", "LPS"])
@pytest.mark.parametrize("suffix", ["stl", "ply", "vtk", "vtp"])
def test_surface_uses_declared_space(tmp_path, suffix, space):
    model = read_model(write_surface(tmp_path / f"gtv.{suffix}", SPHERE.mask, space), "GTV")
    assert model.centroid_ras == pytest.approx((30, -20, 10), abs=0.03)
    assert model.volume_ml == pytest.approx(SPHERE.volume_ml, rel=0.01)


def test_surface_space_defaults_to_lps(tmp_path, caplog):
    path = write_surface(tmp_path / "a.stl", SPHERE.mask, "RAS", stated=False)
    assert read_model(path, surface_space="ras").centroid_ras == pytest.approx((30, -20, 10), abs=0.03)
    assert not caplog.text
    assert read_model(path).centroid_ras == pytest.approx((-30, 20, 10), abs=0.03)
    assert "read as LPS" in caplog.text


def test_surface_rejects_conflicting_space(tmp_path):
    path = tmp_path / "a.stl"
    with pytest.raises(InputError, match="is in LPS coordinates, not in RAS"):
        read_model(write_surface(path, SPHERE.mask), surface_space="RAS")


@given(
    encoding=st.sampled_from(["ascii", "binary_little_endian", "binary_big_endian"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_ply_reads_mixed_polygons(tmp_path, encoding, line_end):
    header = ["ply", f"format {encoding} 1.0", "comment SPACE=RAS", "element vertex 5", "property uchar red"]
    header += [f"property float64 {axis}" for axis in "zxy"]
    header += ["element face 5", "property list uint8 int vertex_index", "property float quality", "end_header", ""]
    pyramid = [(0, 0, 0), (0, 12, 0), (0, 12, 12), (0, 0, 12), (8, 6, 6)]
    faces = [(3, 2, 1, 0), (0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4)]
    rows = [("B3d", 255, *zxy) for zxy in pyramid] + [(f"B{len(face)}if", len(face), *face, 0.5) for face in faces]
    body = line_end.join(" ".join(map(str, row[1:])) for row in rows).encode()
    if encoding != "ascii":
        body = b"".join(struct.pack((">" if "big" in encoding else "<") + codes, *values) for codes, *values in rows)
    (path := tmp_path / "a.ply").write_bytes(line_end.join(header).encode() + body)
    model = read_model(path)
    assert model.volume_ml == pytest.approx(0.384, rel=0.02)
    assert model.centroid_ras == pytest.approx((6, 6, 2), abs=0.1)


@pytest.mark.parametrize("last_cell", ["3 1 2 9", "3 1 2 -7", "900000 1 2 3", "-5 1 2 3", "3 1"])
@pytest.mark.parametrize("encoding", ["ASCII", "BINARY"])
def test_vtk_rejects_invalid_cell(tmp_path, encoding, last_cell):
    def block(numbers, dtype):
        return numbers.encode() if encoding == "ASCII" else np.array(numbers.split(), dtype).tobytes()

    def write(cell):
        header = f"# vtk DataFile Version 4.2\nSPACE=RAS\n{encoding}\nDATASET POLYDATA\nPOINTS 4 float\n".encode()
        points, cells = block("0 0 0 9 0 0 0 9 0 0 0 9", ">f4"), block(f"3 0 2 1 3 0 1 3 3 0 3 2 {cell}", ">i4")
        (tmp_path / "a.vtk").write_bytes(header + points + b"\nPOLYGONS 4 16\n" + cells + b"\n")
        return tmp_path / "a.vtk"

    assert read_model(write("3 1 2 3")).centroid_ras == pytest.approx([2.25] * 3, abs=0.1)
    with pytest.raises(InputError, match="truncated or corrupt"):
        read_model(write(last_cell))


def test_surface_rejects_boundary_edges(tmp_path):
    (path := tmp_path / "a.obj").write_text("v 0 0 0\nv 9 0 0\nv 0 9 0\nv 0 0 9\nf 1 2 3\nf 1 2 4\nf 1 3 4\n")
    with pytest.raises(InputError, match="not closed"):
        read_model(path)


@pytest.fixture
def segmentation_path(tmp_path):
    names = {0: "Läsion", 1: "PTV", 2: "Unused"}
    keys = {f"Segment{n}_{key}": value for n in names for key, value in (("Name", f"name{n}"), ("LabelValue", n + 1))}
    path = write_labels(tmp_path / "a.seg.nrrd", np.array([1, 2, 2, 0], np.uint8), **keys)
    for number, name in names.items():
        path.write_bytes(path.read_bytes().replace(f"name{number}".encode(), name.encode()))
    return path


@pytest.mark.parametrize(("segment", "expected_r_mm"), [("LÄSION", 0), ("2", 1.5)])
def test_read_model_selects_segment(segmentation_path, segment, expected_r_mm):
    assert read_model(segmentation_path, segment).centroid_ras[0] == expected_r_mm


@pytest.mark.parametrize(
    ("segment", "message"),
    [(None, "`segment`: 'Läsion', 'PTV', 'Unused'"), ("x", "no segment 'x'"), ("unused", "empty")],
)
def test_read_model_rejects_invalid_selection(segmentation_path, segment, message):
    with pytest.raises(InputError, match=rf"a\.seg\.nrrd: .*{message}"):
        read_model(segmentation_path, segment)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 0], "empty"), ([0, 1, 5], "'label 1', 'label 5'"), ([-1000, 40], "gray values"), ([0, 0.5], "gray values")],
)
def test_read_model_rejects_image_without_single_mask(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        read_model(write_labels(tmp_path / "a.nrrd", np.array(labels, np.float32)))


def test_read_rigid_transform_is_independent_of_format(tmp_path):
    to_room, flip = make_rigid_transform(20, (5, -6, 7)), np.diag([*FLIP, 1])
    np.savetxt(tmp_path / "matrix.txt", to_room)
    from_room_lps = flip @ np.linalg.inv(to_room) @ flip
    for name in ("a.tfm", "a.h5", "a.txt"):
        transform = sitk.AffineTransform(from_room_lps[:3, :3].ravel(), from_room_lps[:3, 3])
        sitk.WriteTransform(transform, str(tmp_path / name))
        assert read_rigid_transform(tmp_path / name) == pytest.approx(to_room)
    assert read_rigid_transform(tmp_path / "matrix.txt") == pytest.approx(to_room)


def test_read_rigid_transform_rejects_reflection(tmp_path):
    np.savetxt(tmp_path / "matrix.txt", np.diag([-1, 1, 1, 1]))
    with pytest.raises(InputError, match="mirrors or scales"):
        read_rigid_transform(tmp_path / "matrix.txt")


@pytest.mark.parametrize("name", ["rtstruct/DCM_RS_00060.dcm", "rtstruct", "rtstruct/mask.nii.gz"])
def test_read_model_reads_gtv_sample(data, name):
    model = read_model(data / name)
    assert model.volume_ml == pytest.approx(358.68, abs=0.05)
    assert model.centroid_ras == pytest.approx((74.48, -16.33, -18.74), abs=0.03)


def test_fill_polygons_matches_reference_mask(data):
    mask = read_volume(data / "rtstruct/mask.nii.gz")
    filled = np.zeros_like(mask.voxels, bool)
    for contour in pydicom.dcmread(data / "rtstruct/DCM_RS_00060.dcm").ROIContourSequence[0].ContourSequence:
        ijk = transform_points(mask.ras_to_ijk, np.reshape(contour.ContourData, (-1, 3)) * FLIP)
        filled[round(ijk[0, 2])] = fill_polygons([ijk[:, :2]], filled.shape[1:])
    assert np.array_equal(filled, mask.voxels > 0)


@pytest.mark.parametrize(("name", "count"), [("Segmentation", 7), ("SegmentationOverlapping", 8)])
def test_read_structures_reads_segmentation_samples(data, name, count):
    expected = {
        "ribs": (787.89, -9.16, -23.24, -118.13),
        "cervical vertebral column": (112.89, -7.72, -55.79, -38.67),
        "thoracic vertebral column": (251.77, -5.78, -92.83, -151.96),
        "lumbar vertebral column": (302.55, 0.62, -83.91, -289.38),
        "right lung": (3198.15, 61.48, -17.97, -145.51),
        "left lung": (3128.52, -79.23, -25.30, -156.72),
        "tissue": (14351.20, -4.95, -13.87, -209.28),
        "overlapping sphere": (1776.76, -71.22, 42.59, -110.25),
    }
    models = [structure.require_model() for structure in read_structures(data / f"slicer/{name}.seg.nrrd")]
    assert [model.name for model in models] == list(expected)[:count]
    for model in models:
        assert (model.volume_ml, *model.centroid_ras) == pytest.approx(expected[model.name], abs=0.006)


@pytest.mark.parametrize("key", ["Segment0_LabelValue", "Segment0_Layer"])
@pytest.mark.parametrize("value", ["1.5", "one"])
def test_segmentation_rejects_non_integer_field(tmp_path, key, value):
    path = write_labels(tmp_path / "a.seg.nrrd", np.array([0, 1], np.uint8), Segment0_Name="GTV", **{key: value})
    with pytest.raises(InputError, match=f"{key} is '{value}'; expected a non-negative integer"):
        inspect(path)


def test_segmentation_reads_legacy_4d_layout(tmp_path):
    header = {"space dimension": 4, "space directions": np.diag([-1, -1, 2.5, 1]), "space origin": [250, 250, -100, 0]}
    header |= {"kinds": ["domain"] * 4, "Segmentation_Extent": "230 231 260 261 -2 -1"}
    voxels = np.zeros((2, 2, 2, 2), np.uint8)
    voxels[1, 0, 0, 1] = 1
    nrrd.write(str(tmp_path / "a.seg.nrrd"), voxels, header | {"Segment0_ID": "A", "Segment1_ID": "B"})
    assert read_model(tmp_path / "a.seg.nrrd", "B").centroid_ras.tolist() == [19, -10, -105]


def test_surface_name_omits_file_name(tmp_path):
    model = read_model(write_surface(tmp_path / "Doe_8675309_30%.stl", SPHERE.mask))
    assert (model.name, model.phase_percent) == ("surface", 30)
