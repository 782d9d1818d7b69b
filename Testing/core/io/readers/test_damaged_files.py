"""A damaged file raises an `InputError` that names it."""

import json
from contextlib import suppress
from unittest.mock import Mock

import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from crosstrack import InputError, inspect
from crosstrack.data import TumorModel, Volume
from crosstrack.data.recording import SequenceIndex
from crosstrack.io.dicom.dataset import Slice
from crosstrack.io.images.base import open_image_file
from crosstrack.io.images.nrrd_writer import open_sequence_writer, write_model
from crosstrack.io.probe_file import read_probe_file
from support import file_writers as file_writers

BINARY = ["a.seq.nrrd", "a.seg.nrrd", "a.igs.mha", "a.igs.nrrd", "a.nii", "a.nii.gz", "a.mha", "us.dcm", "rle.dcm"]
BINARY += ["RS.dcm", "a.stl", "a.ply", "a.vtk", "a.png", "a.mrk.json", "plus.xml"]
TEXT = ["a.csv", "a.vxp", "a.fcsv"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory, frames = (
        tmp_path_factory.mktemp("whole"),
        np.random.default_rng(0).integers(0, 256, (3, 8, 10), np.uint8),
    )
    model = TumorModel.sphere((5, 6, 7), 8)
    model = TumorModel(Volume(model.mask.voxels[::8, ::8, ::8], np.eye(4)))
    with open_sequence_writer(
        directory / "a.seq.nrrd", np.eye(4), (8, 10), np.uint8, SequenceIndex(("0", "1", "2"))
    ) as append:
        append(frames)
    write_model(directory / "a.seg.nrrd", model)
    for name in ("a.igs.mha", "a.igs.nrrd"):
        file_writers.write_plus(directory / name, frames, [0, 1, 2], {"ImageToReference": [np.eye(4)] * 3})
    file_writers.write_plus_config(directory / "plus.xml", {("Image", "Probe"): np.eye(4)}, {"Video": (0, 0, 4, 4)})
    for name in ("a.nii", "a.nii.gz", "a.mha"):
        sitk.WriteImage(sitk.GetImageFromArray(frames), directory / name)
    regions = [file_writers.make_ultrasound_region(0, 0, 10, 8)]
    file_writers.write_dicom(directory / "us.dcm", "US", frames, FrameTime=30, SequenceOfUltrasoundRegions=regions)
    (dataset := pydicom.dcmread(directory / "us.dcm")).compress(pydicom.uid.RLELossless)
    dataset.save_as(directory / "rle.dcm")
    file_writers.write_rtstruct(directory / "RS.dcm", {"GTV": file_writers.compute_slice_contours(model.mask)})
    for name in ("a.stl", "a.ply", "a.vtk"):
        file_writers.write_surface(directory / name, model.mask)
    Image.fromarray(frames[0]).save(directory / "a.png")
    texts = {
        "a.mrk.json": json.dumps({"markups": [{"controlPoints": [{"label": "0 s", "position": [1, 2, 3]}]}]}),
        "a.fcsv": "# CoordinateSystem = LPS\n1,-1,-2,3,0,0,0,1,1,1,0,0 s,,,2,0\n",
        "a.csv": "frame,time_s,r_mm,a_mm,s_mm\n0,0,1,2,3\n1,0.5,4,5,6\n2,1e0,7,8,9\n",
        "a.vxp": "[Header]\nData_layout=amplitude,phase,timestamp\nScale_factor=10\n[Data]\n1,0,5\n2,3,45\n",
    }
    for name, text in texts.items():
        (directory / name).write_text(text)
    return {path.name: path.read_bytes() for path in directory.iterdir() if inspect(path)}


@pytest.mark.parametrize("name", BINARY)
@settings(max_examples=8)
@given(fraction=st.floats(0, 1))
def test_inspect_rejects_truncated_file(samples, tmp_path, name, fraction):
    # A .vtk and a .png end in parts that hold no geometry and no pixels.
    max_fraction = 0.5 if name in ("a.vtk", "a.png") else 0.97
    (path := tmp_path / name).write_bytes(samples[name][: int(fraction * max_fraction * len(samples[name]))])
    with pytest.raises(InputError, match=name):
        inspect(path)


@pytest.mark.parametrize("name", BINARY + TEXT)
@settings(max_examples=12)
@given(offset=st.integers(0, 10**6), byte=st.sampled_from(b"\x00\x019-. ,\n=e\xff"))
def test_inspect_raises_only_input_error_for_changed_byte(samples, tmp_path, name, offset, byte):
    content = bytearray(samples[name])
    content[offset % min(len(content), 1200)] = byte
    (path := tmp_path / name).write_bytes(content)
    with suppress(InputError):
        assert json.dumps(inspect(path), allow_nan=False)


def test_inspect_names_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"gone\.dcm: There is no such file"):
        inspect(tmp_path / "gone.dcm")


def test_dicom_rejects_frame_count_over_limit(tmp_path):
    path = file_writers.write_dicom(tmp_path / "a.dcm", "US", np.zeros((1, 2, 2), np.uint8), NumberOfFrames=10**8)
    with pytest.raises(InputError, match="limit"):
        inspect(path)


@pytest.mark.parametrize("encoding", ["native", "deflated", "encapsulated"])
def test_dicom_rejects_frame_count_before_creating_frames(tmp_path, monkeypatch, encoding):
    attributes = {
        "deflated": {"syntax": pydicom.uid.DeflatedExplicitVRLittleEndian},
        "encapsulated": {"syntax": pydicom.uid.RLELossless, "PixelData": pydicom.encaps.encapsulate([bytes(70)])},
    }.get(encoding, {})
    pixels = np.zeros((1, 2, 2), np.uint8)
    path = file_writers.write_dicom(tmp_path / "a.dcm", "US", pixels, NumberOfFrames=999_999, **attributes)
    create_slice = Mock(wraps=Slice)
    monkeypatch.setattr("crosstrack.io.dicom.dataset.Slice", create_slice)
    with pytest.raises(InputError, match=r"truncated|NumberOfFrames is 999,999"):
        inspect(path)
    assert create_slice.call_count < 5


def test_markups_reject_deep_nesting(tmp_path):
    (tmp_path / "a.mrk.json").write_text('{"markups": ' + "[" * 500_000 + "]" * 500_000 + "}")
    with pytest.raises(InputError, match=r"a\.mrk\.json"):
        inspect(tmp_path / "a.mrk.json")


@pytest.mark.parametrize("depth", [40, 100, 50_000])
def test_probe_file_rejects_deep_nesting(tmp_path, depth):
    (tmp_path / "probe.toml").write_text("crop = " + "[" * depth + "1" + "]" * depth)
    with pytest.raises(InputError, match=r"probe\.toml"):
        read_probe_file(tmp_path / "probe.toml")


def test_inspect_does_not_call_unsupported_vtk_dataset_corrupt(tmp_path):
    sitk.WriteImage(sitk.Image([4, 4, 4], sitk.sitkUInt8), tmp_path / "a.vtk")
    with pytest.raises(InputError, match="STRUCTURED_POINTS; expected POLYDATA"):
        inspect(tmp_path / "a.vtk")


def test_inspect_does_not_call_complete_dicom_corrupt(tmp_path):
    pixels = np.zeros((2, 4, 4), np.uint8)
    path = file_writers.write_dicom(tmp_path / "a.dcm", "US", pixels, PhotometricInterpretation="PALETTE COLOR")
    with pytest.raises(InputError, match="cannot be read") as error:
        inspect(path)
    assert "corrupt" not in error.value.message


def test_nrrd_calls_cut_bzip2_stream_truncated(tmp_path):
    nrrd.write(str(path := tmp_path / "a.nrrd"), np.arange(512).reshape(8, 8, 8), {"encoding": "bzip2"})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated or corrupt"):
        list(open_image_file(path))
