import numpy as np
import pydicom
import pytest

from crosstrack import TumorModel, Volume, read_model
from crosstrack.data.affine import translation
from crosstrack.io.dicom.rtstruct_writer import read_phase_slices, write_rtstruct
from support.four_dct import read_with_plastimatch, write_dicom_phase

X, Y, Z = np.indices((50, 50, 50))[::-1] - 24.5
SHAPES = {
    "small sphere": np.sqrt(X**2 + Y**2 + Z**2) < 5,
    "flat ends": (np.hypot(X, Y) < 8) & (Z > -6) & (Z < 4),
    "oblique steps": (np.hypot(X - 3 * (Z // 3), Y) < 7) & (abs(Z) < 12),
    "ring": np.hypot(np.hypot(X, Y) - 13, Z) < 6,
    "two bodies": np.sqrt((abs(X) - 10) ** 2 + Y**2 + (Z - X / 3) ** 2) < 6,
}
MASK_TO_RAS = translation((-20.3, -30.1, -24.2))
AXIAL_TO_RAS = translation((35, 25, -30)) @ np.diag([-0.98, -1.2, 3, 1])


def write_structures(directory, masks, ijk_to_ras=AXIAL_TO_RAS, subsets=None, **attributes):
    ct = Volume(np.zeros((22, 52, 64), np.int16), ijk_to_ras)
    ct_directory = write_dicom_phase(directory / "ct", ct, 50, **attributes)
    slices = read_phase_slices(ct_directory, sorted(ct_directory.iterdir()), None, 50)
    colors, descriptions = dict.fromkeys(masks, (1, 0, 0)), dict.fromkeys(masks, "")
    write_rtstruct(directory / "structures.dcm", slices, masks, colors, subsets or {}, descriptions)
    return directory / "structures.dcm", ct_directory


def assert_same_volume_and_centroid(model, mask):
    assert model.volume_ml == pytest.approx(TumorModel(mask).volume_ml, rel=0.03)
    assert np.linalg.norm(model.centroid_ras - TumorModel(mask).centroid_ras) < 0.5


@pytest.mark.parametrize("shape", SHAPES)
def test_rtstruct_keeps_volume_and_centroid_in_plastimatch(tmp_path, shape):
    mask = Volume(SHAPES[shape], MASK_TO_RAS)
    masks = read_with_plastimatch(*write_structures(tmp_path, {"ITV": mask}), tmp_path / "masks")
    assert_same_volume_and_centroid(TumorModel(masks["ITV"]), mask)


def test_rtstruct_follows_oblique_slices(tmp_path):
    rotation = np.array([[1, 0, 0, 0], [0, 0.96, -0.28, 0], [0, 0.28, 0.96, 0], [0, 0, 0, 1]])
    mask = Volume(SHAPES["ring"], MASK_TO_RAS)
    path, ct_directory = write_structures(tmp_path, {"ITV": mask}, rotation @ AXIAL_TO_RAS)
    assert_same_volume_and_centroid(read_model(path, ct=ct_directory), mask)


def test_rtstruct_contour_encloses_its_subset(tmp_path):
    gtv = Volume(SHAPES["flat ends"], translation((0.7, 0, 0)) @ MASK_TO_RAS)
    masks = {"GTV": gtv, "ITV": Volume(SHAPES["flat ends"], MASK_TO_RAS)}
    read_masks = read_with_plastimatch(*write_structures(tmp_path, masks, subsets={"ITV": ["GTV"]}), tmp_path / "masks")
    assert (read_masks["ITV"].voxels >= read_masks["GTV"].voxels).all()


def test_rtstruct_contours_refer_to_their_slices(tmp_path):
    path, ct_directory = write_structures(tmp_path, {"ITV": Volume(SHAPES["small sphere"], MASK_TO_RAS)})
    images = {image.SOPInstanceUID: image for image in map(pydicom.dcmread, ct_directory.iterdir())}
    contours = pydicom.dcmread(path).ROIContourSequence[0].ContourSequence
    referenced_images = [images[contour.ContourImageSequence[0].ReferencedSOPInstanceUID] for contour in contours]
    assert len(contours) > 2
    assert [contour.ContourData[2] for contour in contours] == [
        image.ImagePositionPatient[2] for image in referenced_images
    ]


def test_rtstruct_keeps_non_ascii_patient_name(tmp_path):
    attributes = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Åsa"}
    path, _ = write_structures(tmp_path, {"ITV": Volume(SHAPES["small sphere"], MASK_TO_RAS)}, **attributes)
    assert pydicom.dcmread(path).PatientName == "Müller^Åsa"
