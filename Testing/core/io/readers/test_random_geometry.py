"""Files with random geometry, from independent writers, give the same points in RAS back."""

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from crosstrack import InputError, read_model
from crosstrack.data import Volume
from crosstrack.io.volumes import read_volume
from support.file_writers import FLIP, compute_slice_contours, write_dicom, write_rtstruct, write_seg


@pytest.fixture(params=range(12))
def mask(request):
    """Two boxes with an empty gap, on an oblique, anisotropic grid that is sheared for odd seeds."""
    generator = np.random.default_rng(request.param)
    shear = np.eye(3)
    shear[1, 2] = generator.uniform(-0.5, 0.5) * (request.param % 2)
    spacing_mm = generator.uniform((0.6, 0.6, 1), (2, 2, 4)) * (1, 1, generator.choice((-1, 1)))
    ijk_to_ras = np.eye(4)
    ijk_to_ras[:3, :3] = Rotation.from_quat(generator.normal(size=4)).as_matrix() @ shear @ np.diag(spacing_mm)
    ijk_to_ras[:3, 3] = generator.uniform(-300, 300, 3)
    voxels = np.zeros((11, 13, 15), np.uint8)
    voxels[1:4, 1:8, 2 : generator.integers(8, 14)] = 1
    voxels[7:10, generator.integers(1, 6) : 12, 5:13] = 1
    return Volume(voxels, ijk_to_ras)


def compute_voxel_centers(volume):
    indices = np.indices(volume.voxels.shape).reshape(3, -1)[::-1].T
    return indices @ volume.ijk_to_ras[:3, :3].T + volume.ijk_to_ras[:3, 3]


def assert_same_points(actual, expected):
    """Assert that the voxel centers of `expected` are inside the mask `actual` exactly where they are nonzero."""
    points_ras = compute_voxel_centers(expected)
    is_inside = actual.contains(points_ras) & (actual.sample(points_ras) > 0.5)
    assert np.array_equal(is_inside, expected.voxels.ravel() > 0)


def get_dicom_geometry(mask):
    """Return the LPS origin of each slice, ImageOrientationPatient and PixelSpacing."""
    axes_lps = mask.ijk_to_ras[:3, :3].T * FLIP
    origins_lps = mask.ijk_to_ras[:3, 3] * FLIP + np.arange(len(mask.voxels))[:, None] * axes_lps[2]
    orientation = (axes_lps[:2] / mask.spacing_mm[:2, None]).ravel()
    return origins_lps.round(4), orientation.round(7).tolist(), mask.spacing_mm[1::-1].round(6).tolist()


def test_rtstruct_round_trip(tmp_path, mask):
    model = read_model(write_rtstruct(tmp_path / "RS", {"GTV": compute_slice_contours(mask)}))
    assert_same_points(model.mask, mask)


def test_seg_round_trip(tmp_path, mask):
    origins_lps, orientation, pixel_spacing = get_dicom_geometry(mask)
    order = [8, 1, 9, 3, 7, 2]
    path = write_seg(
        tmp_path / "a.dcm", mask.voxels[order], origins_lps[order], orientation, PixelSpacing=pixel_spacing
    )
    model = read_model(path)
    assert_same_points(model.mask, mask)
    assert model.centroid_ras == pytest.approx(compute_voxel_centers(mask)[mask.voxels.ravel() > 0].mean(0), abs=0.01)


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_round_trip(tmp_path, mask, image_class):
    image = image_class(mask.voxels.T, mask.ijk_to_ras)
    image.set_qform(mask.ijk_to_ras, code=1, update_affine=False)
    image.to_filename(tmp_path / "a.nii.gz")
    volume = read_volume(tmp_path / "a.nii.gz")
    assert np.array_equal(volume.voxels, mask.voxels)
    assert compute_voxel_centers(volume) == pytest.approx(compute_voxel_centers(mask), abs=1e-3)


def test_dicom_series_round_trip(tmp_path, mask):
    origins_lps, orientation, pixel_spacing = get_dicom_geometry(mask)
    for index, (pixels, origin) in enumerate(zip(mask.voxels, origins_lps.tolist(), strict=True)):
        geometry = {"ImagePositionPatient": origin, "ImageOrientationPatient": orientation}
        write_dicom(tmp_path / str(7 * index % 11), "CT", pixels[None], PixelSpacing=pixel_spacing, **geometry)
    volume = read_volume(tmp_path)
    assert_same_points(volume, mask)
    itk_slice = sitk.ReadImage(str(tmp_path / "0"), imageIO="GDCMImageIO")
    corner_ras = FLIP * itk_slice.TransformIndexToPhysicalPoint((14, 12, 0))
    assert np.linalg.norm(compute_voxel_centers(volume) - corner_ras, axis=1).min() < 1e-3


def test_nifti_rejects_qform_conflict_beside_shear(tmp_path):
    sform = np.diag([2.0, 2, 3, 1])
    sform[1, 2] = 1
    image = nibabel.Nifti1Image(np.ones((8, 7, 6), np.uint8), sform)
    image.set_qform(np.diag([2.6, 2.6, 3, 1]), code=1, update_affine=False)
    image.to_filename(tmp_path / "a.nii")
    with pytest.raises(InputError, match=r"The qform .* and the sform"):
        read_volume(tmp_path / "a.nii")


@pytest.mark.parametrize("heights_mm", [(0, 2, 4, 10, 16, 22), (0, 2, 4, 12, 20, 28, 30, 32), (0, 2, 4, 6, 8, 14, 20)])
def test_rtstruct_keeps_repeated_gaps_empty(tmp_path, heights_mm):
    square_mm = np.array([[0, 0, 0], [20, 0, 0], [20, 20, 0], [0, 20, 0]])
    path = write_rtstruct(tmp_path / "RS", {"GTV": [np.add(square_mm, (0, 0, height_mm)) for height_mm in heights_mm]})
    assert read_model(path).volume_ml == pytest.approx(0.8 * len(heights_mm), rel=0.01)


def write_itk_ct(directory, mask):
    """Write a CT series on the grid of `mask` with GDCM, and return its datasets."""
    origins_lps, orientation, pixel_spacing = get_dicom_geometry(mask)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for index, (pixels, origin_lps) in enumerate(zip(mask.voxels, origins_lps, strict=True)):
        image = sitk.GetImageFromArray(pixels.astype(np.int16))
        image.SetSpacing(pixel_spacing[::-1])
        tags = {"0008|0060": "CT", "0018|0050": "1", "0020|000d": "1.1", "0020|000e": "1.2", "0020|0052": "1.9"}
        tags |= {"0020|0032": "\\".join(map(str, origin_lps)), "0020|0037": "\\".join(map(str, orientation))}
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(directory / f"{index:02}.dcm"))
        writer.Execute(image)
    return [pydicom.dcmread(path) for path in sorted(directory.iterdir())]


def test_dicom_series_from_gdcm_round_trip(tmp_path, mask):
    write_itk_ct(tmp_path, mask)
    assert_same_points(read_volume(tmp_path), mask)


@pytest.mark.newest
@pytest.mark.parametrize("segmentation_type", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_seg_from_highdicom_round_trip(tmp_path, mask, segmentation_type):
    highdicom = pytest.importorskip("highdicom", reason="It requires pydicom 3, which Slicer 5.10 lacks.")
    (tmp_path / "ct").mkdir()
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    highdicom.seg.Segmentation(
        write_itk_ct(tmp_path / "ct", mask),
        mask.voxels,
        segmentation_type,
        [highdicom.seg.SegmentDescription(1, "GTV", tissue, tissue, "MANUAL")],
        series_instance_uid="1.3",
        series_number=2,
        sop_instance_uid="1.4",
        instance_number=1,
        manufacturer="Test",
        manufacturer_model_name="Test",
        software_versions="1",
        device_serial_number="1",
    ).save_as(tmp_path / "seg.dcm")
    assert_same_points(read_model(tmp_path / "seg.dcm").mask, mask)


def test_seg_fills_short_region_of_thick_slices(tmp_path):
    origins_lps = np.outer([0, 1, 2, 3, 6, 9, 12], [0, 0, 1.0])
    masks = np.ones((7, 10, 10), np.uint8)
    path = write_seg(tmp_path / "a.dcm", masks, origins_lps, [1, 0, 0, 0, 1, 0], PixelSpacing=[1, 1], SliceThickness=1)
    assert read_model(path).volume_ml == pytest.approx(1.4)
