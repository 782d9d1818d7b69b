"""NRRD, MetaImage and NIfTI: sequences, volumes and 4DCTs."""

import gzip
import tracemalloc

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from crosstrack.data import Volume
from crosstrack.errors import InputError
from crosstrack.io.images.nrrd_writer import write_volume
from crosstrack.io.recordings import open_recording
from crosstrack.io.volumes import read_phases, read_volume

STEPS = [[0.5, 0, 0], [0, 0, -0.4], [0, 1, 0]]
NONE = [np.nan] * 3


def write_sequence(path, frames, *, time_first=False, unit="s", values=None, **fields):
    """Write (frames, rows, columns[, color]) through pynrrd, in either of Slicer's layouts."""
    axes = [("domain", step, "", "") for step in STEPS]
    axes = [("RGB-color", NONE, "", ""), *axes] if frames.ndim == 4 else axes
    axes.insert(0 if time_first else len(axes), ("list", NONE, "time", unit))
    kinds, directions, labels, units = map(list, zip(*axes, strict=True))
    header = {"space": "left-posterior-superior", "space origin": [1, 2, 3], "space directions": np.array(directions)}
    header |= {"kinds": kinds, "labels": labels, "units": units}
    header[f"axis {kinds.index('list')} index values"] = values or " ".join(str(n / 4) for n in range(len(frames)))
    array = np.moveaxis(frames[:, None], 0, -1) if time_first else frames[:, None]
    nrrd.write(str(path), array, header | fields, index_order="C")
    return path


def make_noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 120, shape).astype(dtype)


def read_pixels(recording):
    return np.array([frame.pixels for frame in recording])


@given(
    shape=st.tuples(*[st.integers(1, 6)] * 3, st.sampled_from([(), (3,)])),
    dtype=st.sampled_from(["u1", "i1", "<i2", ">u2", "<i4", ">f4", "<f8", "<u8"]),
    time_first=st.booleans(),
    encoding=st.sampled_from(["raw", "gzip"]),
    suffix=st.sampled_from(["seq.nrrd", "nhdr"]),
)
def test_nrrd_sequence_is_independent_of_layout(tmp_path, shape, dtype, time_first, encoding, suffix):
    frames = make_noise(*shape[:3], *shape[3], dtype=dtype)
    path = write_sequence(tmp_path / f"a.{suffix}", frames, time_first=time_first, encoding=encoding)
    recording = open_recording(path)
    assert np.array_equal(read_pixels(recording), frames)
    assert recording.times_s.tolist() == [n / 4 for n in range(len(frames))]
    assert recording.planes[0].to_ras([2, 10]).tolist() == [-2, -2, -1]
    assert not recording.missing_metadata


def test_nrrd_converts_declared_units(tmp_path):
    fields = {"space": "RAS", "space units": ["cm"] * 3}
    recording = open_recording(
        write_sequence(tmp_path / "a.nrrd", make_noise(2, 3, 4), unit="ms", values="0 40", **fields)
    )
    assert recording.planes[0].to_ras([2, 10]).tolist() == [20, 20, -10]
    assert recording.times_s.tolist() == [0, 0.04]


def test_nrrd_frame_index_is_not_timing(tmp_path):
    recording = open_recording(write_sequence(tmp_path / "a.nrrd", make_noise(2, 3, 4), unit="", values="7 9"))
    assert recording.sequence_index.values == ("7", "9")
    with pytest.raises(InputError, match=r"no timing.*frame_rate_hz"):
        recording.require_geometry()


@pytest.mark.parametrize(("header", "missing_metadata"), [({}, {"scale", "pose"}), ({"spacings": [1, 1, 1]}, {"pose"})])
def test_nrrd_reports_missing_geometry(tmp_path, header, missing_metadata):
    nrrd.write(str(path := tmp_path / "a.nrrd"), make_noise(4, 3, 2), header)
    assert set(open_recording(path).missing_metadata) == {*missing_metadata, "timing"}
    with pytest.raises(InputError, match="specifies no"):
        read_volume(path)


def test_nrrd_sequence_is_streamed(tmp_path):
    path = write_sequence(tmp_path / "a.seq.nrrd", np.zeros((200, 300, 300), np.uint8))
    tracemalloc.start()
    count = sum(1 for _ in open_recording(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200
    assert peak < 2e6


def test_nrrd_reads_multi_member_gzip(tmp_path):
    frames = make_noise(3, 4, 5)
    header, data = write_sequence(path := tmp_path / "a.nrrd", frames, encoding="raw").read_bytes().split(b"\n\n", 1)
    members = gzip.compress(data[:27]) + gzip.compress(data[27:])
    path.write_bytes(header.replace(b"encoding: raw", b"encoding: gzip") + b"\n\n" + members)
    assert np.array_equal(read_pixels(open_recording(path)), frames)


@pytest.mark.parametrize("sizes", ["9000 9000 1 2", "4 3 1 2000000", "8000 8000 8000 2"])
def test_nrrd_rejects_sizes_over_limit(tmp_path, sizes):
    path = write_sequence(tmp_path / "a.nrrd", make_noise(2, 3, 4))
    path.write_bytes(path.read_bytes().replace(b"4 3 1 2", sizes.encode()))
    with pytest.raises(InputError, match=r"a\.nrrd.*limit"):
        open_recording(path)


def test_nrrd_detects_corrupt_gzip(tmp_path):
    path = write_sequence(tmp_path / "a.nrrd", make_noise(2, 30, 40))
    data = bytearray(path.read_bytes())
    data[-20] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="corrupt"):
        list(open_recording(path))


def make_oblique_image(voxels):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((0.5, 1.0, 2.0))
    image.SetOrigin((10, -20, 30))
    image.SetDirection(sitk.VersorTransform((1, 2, 3), 0.4).GetMatrix())
    return image


@pytest.mark.parametrize("suffix", ["nrrd", "nii", "nii.gz", "mha", "mhd"])
def test_read_volume_matches_itk_geometry(tmp_path, suffix):
    image = make_oblique_image(voxels := make_noise(4, 5, 6, dtype=np.int16))
    sitk.WriteImage(image, path := tmp_path / f"ct.{suffix}", useCompression=True)
    volume = read_volume(path)
    assert np.array_equal(volume.voxels, voxels)
    expected = np.multiply(image.TransformIndexToPhysicalPoint((5, 2, 3)), (-1, -1, 1))
    assert (volume.ijk_to_ras @ (5, 2, 3, 1))[:3] == pytest.approx(expected, abs=1e-4)


def test_nifti_rescales_values(tmp_path):
    sitk.WriteImage(make_oblique_image(voxels := make_noise(2, 3, 4, dtype=np.int16)), path := tmp_path / "ct.nii")
    data = path.read_bytes()
    path.write_bytes(data[:112] + np.array([2, -1024], "<f4").tobytes() + data[120:])
    assert np.array_equal(read_volume(path).voxels, 2 * voxels - 1024)


@pytest.mark.parametrize("suffix", ["nii.gz", "mha"])
def test_read_phases_reads_4d_file(tmp_path, suffix):
    images = [make_oblique_image(np.full((2, 3, 4), n, np.int16)) for n in range(4)]
    sitk.WriteImage(sitk.JoinSeries(images), path := tmp_path / f"ct.{suffix}")
    phases = read_phases(path)
    assert phases.percents == (0, 25, 50, 75)
    assert [volume.voxels.max() for volume in phases.volumes] == [0, 1, 2, 3]
    with pytest.raises(InputError, match="4DCT of 4 phases"):
        read_volume(path)


@pytest.mark.parametrize(
    ("names", "percents"),
    [
        (["ct_0", "ct_10", "ct_20", "ct_100"], (0, 10, 20, 100)),
        (["s9 0%", "s3 12.5%", "s1 100%"], (0, 12.5, 100)),
        (["case1_T00_s", "case1_T50_s"], (0, 50)),
        (["4dct_8", "4dct_9", "4dct_10", "4dct_11"], (0, 25, 50, 75)),
        (["03_phase00", "01_phase30", "02_phase60"], (0, 30, 60)),
    ],
)
def test_read_phases_orders_files_by_name(tmp_path, names, percents):
    for value, name in enumerate([*names, "ct_average", "ct_MIP", "gtv_mask_50"]):
        sitk.WriteImage(make_oblique_image(np.full((2, 3, 4), value, np.int16)), tmp_path / f"{name}.nrrd")
    phases = read_phases(tmp_path)
    assert phases.percents == percents
    assert [volume.voxels.max() for volume in phases.volumes] == list(range(len(names)))


def test_read_phases_rejects_unordered_names(tmp_path):
    for name in ("first", "second"):
        sitk.WriteImage(make_oblique_image(make_noise(2, 3, 4)), tmp_path / f"{name}.nrrd")
    with pytest.raises(InputError, match="phases' order"):
        read_phases(tmp_path)


def test_read_volume_reads_nrrd_samples(data):
    chest = read_volume(data / "slicer/CTChest4.nrrd")
    assert (chest.voxels.shape, chest.voxels.min(), chest.voxels.max()) == ((34, 128, 128), -3024, 3070)
    assert chest.ijk_to_ras[:3, 3] == pytest.approx([-193.096, -216.396, -340.25], abs=1e-3)
    assert np.diag(chest.ijk_to_ras)[:3] == pytest.approx([3.046876, 3.046876, 10], abs=1e-5)
    assert read_phases(data / "4dct/lung-base.seq.nrrd").percents == tuple(range(0, 100, 10))


def test_write_volume_is_readable_by_itk(tmp_path):
    voxels = make_noise(2, 3, 4, dtype=np.float32)
    write_volume(tmp_path / "a.nrrd", Volume(voxels, np.diag([1.0, 2, 3, 1])))
    image = sitk.ReadImage(tmp_path / "a.nrrd")
    assert np.array_equal(sitk.GetArrayFromImage(image), voxels)
    assert image.TransformIndexToPhysicalPoint((1, 1, 1)) == (-1, -2, 3)


def write_nifti(path, sform, qform=None, dtype=np.int16, unit="mm"):
    image = nibabel.Nifti1Image(make_noise(20, 20, 20, dtype=dtype), sform, dtype=dtype)
    image.header.set_xyzt_units(unit)
    if qform is not None:
        image.set_qform(qform, code=1, update_affine=False)
    image.to_filename(path)
    return path


@pytest.mark.parametrize("qform", [np.diag([-1.0, 1, 2, 1]), np.diag([1.0, 1, 2, 1]) + 5 * np.eye(4, k=3)])
def test_nifti_rejects_conflicting_forms(tmp_path, qform):
    with pytest.raises(InputError, match=r"qform \[\[.*sform \[\[.*differ by up to"):
        read_volume(write_nifti(tmp_path / "a.nii", np.diag([1.0, 1, 2, 1]), qform))


@pytest.mark.parametrize("anchor_slice", [0, 19])
def test_nifti_keeps_gantry_tilt_of_sform(tmp_path, anchor_slice):
    sform = np.array([[-1, 0, 0, 0], [0, 0.906, 0, -3], [0, -0.423, 2, 1], [0, 0, 0, 1]])
    qform = np.array([[-1, 0, 0, 0], [0, 0.906, 0.766, -3], [0, -0.423, 1.643, 1], [0, 0, 0, 1]])
    qform[:, 3] += anchor_slice * (sform - qform)[:, 2]
    assert read_volume(write_nifti(tmp_path / "a.nii", sform, qform)).ijk_to_ras == pytest.approx(sform)


def test_nifti_accepts_rounded_sform_and_uint64(tmp_path):
    sform = np.array([[-0.791, 0.612, -0.006, 0], [-0.554, -0.719, -0.839, 0], [-0.259, -0.33, 1.815, 0], [0, 0, 0, 1]])
    assert read_volume(write_nifti(tmp_path / "a.nii", sform, dtype=np.uint64)).ijk_to_ras == pytest.approx(sform)


def test_nifti_converts_meters(tmp_path):
    path = write_nifti(tmp_path / "a.nii", np.diag([0.001, 0.001, 0.002, 1]), unit="meter")
    assert read_volume(path).spacing_mm == pytest.approx([1, 1, 2])


@pytest.mark.parametrize("encoding", ["ascii", "bzip2"])
def test_nrrd_reads_other_encodings(tmp_path, encoding):
    frames = make_noise(2, 3, 4, dtype=np.int16)
    assert np.array_equal(
        read_pixels(open_recording(write_sequence(tmp_path / "a.nrrd", frames, encoding=encoding))), frames
    )


def test_nrrd_applies_line_skip(tmp_path):
    frames = make_noise(2, 3, 4)
    path = write_sequence(tmp_path / "a.nrrd", frames)
    path.write_bytes(path.read_bytes().replace(b"\n\n", b"\nline skip: 2\n\nfirst\nsecond\n", 1))
    assert np.array_equal(read_pixels(open_recording(path)), frames)


def test_nrrd_reads_itk_vector_image_as_color(tmp_path):
    pixels = make_noise(5, 6, 3)
    sitk.WriteImage(sitk.GetImageFromArray(pixels, isVector=True), tmp_path / "a.nrrd")
    assert np.array_equal(read_pixels(open_recording(tmp_path / "a.nrrd")), [pixels])


def test_nrrd_reads_itk_4d_geometry(tmp_path):
    image = make_oblique_image(make_noise(2, 3, 4))
    sitk.WriteImage(sitk.JoinSeries([image] * 3), tmp_path / "a.nrrd")
    expected_ras = np.multiply(image.TransformIndexToPhysicalPoint((3, 2, 1)), (-1, -1, 1))
    assert (read_phases(tmp_path / "a.nrrd").volumes[2].ijk_to_ras @ (3, 2, 1, 1))[:3] == pytest.approx(expected_ras)


@pytest.mark.parametrize(("spacing_mm", "probe_text"), [((5, 0.6, 0.6), ""), ((1, 1, 1), "frame_axis = 0")])
def test_image_stack_reads_frames_on_first_axis(tmp_path, spacing_mm, probe_text):
    frames = make_noise(3, 5, 6)
    image = sitk.GetImageFromArray(np.moveaxis(frames, 0, -1))
    image.SetSpacing(spacing_mm)
    sitk.WriteImage(image, tmp_path / "a.mha")
    (tmp_path / "probe.toml").write_text(probe_text)
    recording = open_recording(tmp_path / "a.mha", probe=tmp_path / "probe.toml")
    assert np.array_equal(read_pixels(recording), frames)
    assert recording.planes[0].spacing_mm == pytest.approx(spacing_mm[1:])


def test_directory_reads_one_image_file_per_frame(tmp_path):
    frames = make_noise(11, 5, 6)
    for index, frame in enumerate(frames):
        sitk.WriteImage(make_oblique_image(frame[None]), tmp_path / f"frame{index}.mha")
    sitk.WriteImage(make_oblique_image(frames[:1] // 60), tmp_path / "mask.mha")
    recording = open_recording(tmp_path)
    assert np.array_equal(read_pixels(recording), frames)
    assert recording.planes[0].origin_ras.tolist() == [-10, 20, 30]


def test_directory_rejects_frames_of_different_size(tmp_path):
    for index in (4, 5):
        sitk.WriteImage(sitk.GetImageFromArray(make_noise(index, 6)), tmp_path / f"{index}.mha")
    with pytest.raises(InputError, match=r"5\.mha: The image differs from the first frame"):
        open_recording(tmp_path)
