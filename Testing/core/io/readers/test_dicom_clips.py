import io
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from crosstrack.errors import InputError
from crosstrack.io.recordings import open_frame_source, open_recording, open_recordings
from support.file_writers import make_ultrasound_region, write_dicom

PYDICOM_FILES = Path(pydicom.__file__).parent / "data/test_files"
GRAY = np.random.default_rng(0).integers(0, 256, (3, 16, 24), np.uint8)
COLOR = np.broadcast_to(np.array([[200, 40, 90], [10, 220, 30]], np.uint8)[:, None, None], (2, 16, 24, 3))


def read_pixels(path, view=None):
    return np.array([frame.pixels for frame in open_recording(path, view)])


def encode_frames(frames, kind, **options):
    buffers = [io.BytesIO() for _ in frames]
    for frame, buffer in zip(frames, buffers, strict=True):
        Image.fromarray(frame).save(buffer, kind, **options)
    return encapsulate([buffer.getvalue() for buffer in buffers], fragments_per_frame=2, has_bot=False)


@pytest.mark.parametrize(
    ("timing", "times_s"),
    [
        ({"FrameTime": 40}, [0, 0.04, 0.08]),
        ({"FrameTimeVector": [0, 30, 50]}, [0, 0.03, 0.08]),
        ({"FrameTimeVector": [0, 30, 50], "FrameTime": 40, "FrameIncrementPointer": 0x00181065}, [0, 0.03, 0.08]),
    ],
)
def test_clip_reads_frame_times(tmp_path, timing, times_s):
    assert open_recording(write_dicom(tmp_path / "a", "US", GRAY, **timing)).times_s == pytest.approx(times_s)


def test_clip_ignores_display_metadata(tmp_path):
    path = write_dicom(tmp_path / "a", "US", GRAY, RecommendedDisplayFrameRate=25, PixelSpacing=[0.3, 0.3])
    assert set(open_recording(path).missing_metadata) == {"scale", "pose", "timing"}


def test_open_recordings_keeps_start_offset(tmp_path):
    starts = ("20240101120000.25", "20240101115959.95")
    paths = [write_dicom(tmp_path / start, "US", GRAY, FrameTime=100, AcquisitionDateTime=start) for start in starts]
    assert [recording.times_s[0] for recording in open_recordings(paths)] == pytest.approx([0.3, 0])


def test_clip_views_are_outermost_regions_in_order(tmp_path):
    regions = [
        make_ultrasound_region(12, 2, 12, 10, 0.2),
        make_ultrasound_region(0, 2, 12, 10, 0.4),
        make_ultrasound_region(2, 4, 5, 5, 0.4, RegionDataType=2),
    ]
    regions.append(make_ultrasound_region(0, 12, 24, 4, RegionSpatialFormat=3, PhysicalUnitsXDirection=4))
    path = write_dicom(tmp_path / "a", "US", GRAY, SequenceOfUltrasoundRegions=regions)
    assert [view.planes[0].spacing_mm[0] for view in open_recordings([path])] == pytest.approx([0.4, 0.2])
    assert np.array_equal(read_pixels(path, 2), GRAY[:, 2:12, 12:])
    with pytest.raises(InputError, match="holds 2 views"):
        open_recording(path)


@pytest.mark.parametrize("layout", ["RGB", "planar", "YBR_FULL", "YBR_FULL_422", "JPEG", "implicit"])
def test_pixels_convert_color_layout_to_rgb(tmp_path, layout):
    ybr = np.array([Image.fromarray(frame).convert("YCbCr") for frame in COLOR])
    jpeg = {"PixelData": encode_frames(COLOR, "JPEG", quality=98), "syntax": uid.JPEGBaseline8Bit}
    attributes = {
        "planar": {"PlanarConfiguration": 1, "PixelData": np.moveaxis(COLOR, 3, 1).tobytes()},
        "YBR_FULL": {"PhotometricInterpretation": layout, "PixelData": ybr.tobytes()},
        "YBR_FULL_422": {"PhotometricInterpretation": layout, "PixelData": ybr[:, :, ::2][..., [0, 0, 1, 2]].tobytes()},
        "JPEG": {"PhotometricInterpretation": "YBR_FULL_422", **jpeg},
        "implicit": {"syntax": uid.ImplicitVRLittleEndian},
    }.get(layout, {})
    assert np.abs(read_pixels(write_dicom(tmp_path / "a", "US", COLOR, **attributes)) - COLOR.astype(int)).max() <= 3


@pytest.mark.parametrize("frames", [GRAY, COLOR])
def test_pixels_decode_lossless_codecs(tmp_path, frames):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "plain", "US", frames))
    dataset.compress(uid.RLELossless)
    dataset.save_as(tmp_path / "rle")
    codestreams = encode_frames(frames, "JPEG2000", no_jp2=True)
    write_dicom(tmp_path / "j2k", "US", frames, uid.JPEG2000Lossless, PixelData=codestreams)
    assert np.array_equal(read_pixels(tmp_path / "rle"), frames)
    assert np.array_equal(read_pixels(tmp_path / "j2k"), frames)


@pytest.mark.parametrize("name", ["RLE", "bigendian", "jpeg_ls_lossless"])
def test_pixels_decode_16_bit_encodings(name):
    expected = pydicom.dcmread(PYDICOM_FILES / "MR_small.dcm").pixel_array
    assert np.array_equal(read_pixels(PYDICOM_FILES / f"MR_small_{name}.dcm")[0], expected)


def test_rgb_jpeg_skips_color_conversion(tmp_path):
    Image.frombytes("YCbCr", (24, 16), COLOR[0].tobytes()).save(stream := io.BytesIO(), "JPEG", quality=100)
    unmarked = stream.getvalue().replace(b"JFIF", b"NONE")
    path = write_dicom(tmp_path / "a.dcm", "US", COLOR[:1], uid.JPEGBaseline8Bit, PixelData=encapsulate([unmarked]))
    assert read_pixels(path)[0, 8, 8] == pytest.approx(COLOR[0, 0, 0], abs=2)


def test_pixels_decode_deflated_file(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", "US", GRAY, uid.DeflatedExplicitVRLittleEndian)
    assert np.array_equal(read_pixels(path), GRAY)


def test_lossless_jpeg_keeps_signed_values(tmp_path):
    writer, pixels = sitk.ImageFileWriter(), GRAY[0].astype(np.int16) * 9 - 1000
    writer.SetFileName(str(tmp_path / "a.dcm"))
    writer.UseCompressionOn()
    writer.SetCompressor("JPEG")
    writer.Execute(sitk.GetImageFromArray(pixels))
    assert "Lossless" in pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID.name
    assert np.array_equal(read_pixels(tmp_path / "a.dcm")[0], pixels)


def test_cine_sorts_frames_across_midnight(tmp_path):
    for number, (name, time) in enumerate(zip("cab", ("235959.8", "235959.95", "000000.1"), strict=True)):
        write_dicom(tmp_path / name, "MR", GRAY[number, None], AcquisitionTime=time, InstanceNumber=number)
    assert open_recording(tmp_path).times_s == pytest.approx([0, 0.15, 0.3])
    assert np.array_equal(read_pixels(tmp_path), GRAY)


def test_cine_splits_interleaved_planes(tmp_path):
    for n in range(6):
        offset = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [n % 2, 1 - n % 2, 0, 0, 0, -1]}
        write_dicom(tmp_path / str(n), "MR", GRAY[n // 2, None], TriggerTime=100 * n, PixelSpacing=[1, 1], **offset)
    sagittal, coronal = open_recordings([tmp_path])
    assert coronal.times_s == pytest.approx([0.1, 0.3, 0.5])
    assert (abs(sagittal.planes[0].normal[0]), abs(coronal.planes[0].normal[1])) == (1, 1)


def test_cine_sample_uses_trigger_times(data):
    cine = open_recording(data / "cine-dicom")
    assert cine.times_s == pytest.approx((18.75 + 37.5 * np.arange(20)) / 1000)
    assert cine.planes[0].spacing_mm == pytest.approx([1.367188] * 2, abs=1e-5)
    assert np.array_equal(
        read_pixels(data / "cine-dicom")[18], pydicom.dcmread(data / "cine-dicom/119.dcm").pixel_array
    )


def test_resized_sample_has_no_scale(data):
    clip = open_recording(path := data / "us-dicom/examples_ybr_color.dcm")
    assert (len(clip), clip.times_s[-1]) == (30, pytest.approx(0.96666, abs=1e-5))
    assert "overruns" in clip.missing_metadata["scale"]
    assert read_pixels(path).mean() == pytest.approx(10.5, abs=0.1)


def test_segmented_palette_sample_has_two_views(data):
    views = open_recordings([path := data / "us-dicom/gdcm-US-ALOKA-16.dcm"])
    assert [view.planes[0].shape for view in views] == [(392, 304)] * 2
    assert views[1].planes[0].spacing_mm == pytest.approx([0.382653] * 2, abs=1e-6)
    expected = sitk.GetArrayFromImage(sitk.ReadImage(path))[:, 24:416, 336:640] >> 8
    assert np.array_equal(read_pixels(path, 2), expected)


def test_rle_sample_has_one_untimed_view(data):
    clip = open_recording(path := data / "us-dicom/OBXXXX1A_rle_2frame.dcm")
    assert (clip.planes[0].shape, set(clip.missing_metadata)) == ((459, 680), {"pose", "timing"})
    assert clip.planes[0].spacing_mm == pytest.approx([0.262288] * 2, abs=1e-6)
    dataset = pydicom.dcmread(path)
    red = np.frombuffer(dataset.RedPaletteColorLookupTableData, "<u2")[dataset.pixel_array] >> 8
    assert np.array_equal(np.array(list(open_frame_source(path).read_frames()))[..., 0], red)


def test_jpeg_with_rgb_component_ids_needs_no_adobe_marker(tmp_path):
    stream = io.BytesIO()
    Image.fromarray(COLOR[0]).save(stream, "JPEG", quality=100, keep_rgb=True)
    pixel_data = encapsulate([stream.getvalue().replace(b"Adobe", b"Other")])
    path = write_dicom(tmp_path / "a.dcm", "US", COLOR[:1], uid.JPEGBaseline8Bit, PixelData=pixel_data)
    assert read_pixels(path)[0, 8, 8] == pytest.approx(COLOR[0, 0, 0], abs=2)


def test_unused_high_bits_are_masked(tmp_path):
    stored_values = np.array([[[0x0FFF, 0x8001]]], np.uint16).view(np.int16)
    path = write_dicom(tmp_path / "a.dcm", "US", stored_values, BitsStored=12, HighBit=11)
    assert read_pixels(path).tolist() == [[[-1, 1]]]
