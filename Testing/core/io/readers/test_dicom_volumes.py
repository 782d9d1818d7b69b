import shutil

import numpy as np
import pydicom
import pytest

from crosstrack.errors import InputError
from crosstrack.io.volumes import read_phases, read_volume
from support.file_writers import make_dataset, write_ct, write_dicom, write_rtstruct

RAMP = np.arange(4)[:, None, None] * np.full((4, 3, 5), 30)


def make_uniform_volume(value):
    return np.full((3, 2, 2), value)


def test_read_volume_sorts_slices_by_position(tmp_path):
    write_ct(tmp_path / "deep/ct", RAMP)
    write_ct(tmp_path, RAMP[:1], stem="scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesInstanceUID="1.7")
    write_rtstruct(tmp_path / "RS.dcm", {"GTV": []})
    shutil.copy(tmp_path / "deep/ct/ct1", tmp_path / "copy")
    (tmp_path / "notes.txt").write_text("exported")
    volume = read_volume(tmp_path)
    assert np.array_equal(volume.voxels, RAMP)
    assert volume.ijk_to_ras @ (1, 1, 1, 1) == pytest.approx((-11, -22, 3, 1))


def test_read_volume_keeps_gantry_tilt(tmp_path):
    volume = read_volume(write_ct(tmp_path, RAMP, ImageOrientationPatient=[1, 0, 0, 0, 0.8, 0.6]))
    assert volume.ijk_to_ras @ (0, 1, 2, 1) == pytest.approx((-10, -21.6, 7.2, 1))


def test_read_volume_resamples_uneven_slices(tmp_path):
    positions_mm = np.array([0, 2, 4, 8, 12])
    volume = read_volume(
        write_ct(tmp_path, 10 * positions_mm[:, None, None] * np.ones((2, 2)), positions_mm.astype(float))
    )
    assert volume.spacing_mm[2] == 2
    assert volume.voxels[:, 0, 0].tolist() == [0, 20, 40, 60, 80, 100, 120]


def test_read_volume_rejects_missing_slice(tmp_path):
    with pytest.raises(InputError, match="slices between 3 and 9 mm are missing"):
        read_volume(write_ct(tmp_path, RAMP, [0, 3, 9, 12]))


def test_read_volume_lists_several_series(tmp_path):
    for number in (2, 5):
        write_ct(tmp_path, RAMP, stem=f"s{number}-", SeriesInstanceUID=f"1.{number}", SeriesNumber=number)
    with pytest.raises(InputError, match=r"series 2 \(4 slices\), series 5"):
        read_volume(tmp_path)


@pytest.mark.parametrize("one_series", [False, True])
@pytest.mark.parametrize(
    ("keyword", "labels", "percents"),
    [
        ("SeriesDescription", ["4DCT 0%", "4DCT 10%", "4DCT 20%", "4DCT 100%"], (0, 10, 20, 100)),
        ("SeriesDescription", [f"P4^P100^S300^I0000{n}, Gated, {n}0.0%A" for n in (1, 5, 9)], (10, 50, 90)),
        ("SeriesDescription", ["T=0%,PR=97% -> 3%", "T=50%,PR=47% -> 53%"], (0, 50)),
        ("SeriesDescription", ["Resp_2.0_0%", "Resp 2.0 - 40%", "Resp 0-90% 70%"], (0, 40, 70)),
        ("ImageComments", ["100% In", "50% Ex", "0% Ex", "50% In"], (0, 25, 50, 75)),
        ("NominalPercentageOfRespiratoryPhase", [0, 12.5, 75], (0, 12.5, 75)),
    ],
)
def test_read_phases_orders_labeled_phases(tmp_path, one_series, keyword, labels, percents):
    for n, label in enumerate(labels):
        series = "1.5" if one_series else f"1.{9 - n}"
        write_ct(tmp_path, make_uniform_volume(n), stem=f"{9 - n}-", SeriesInstanceUID=series, **{keyword: label})
    for n, text in enumerate(["Average CT 0% - 90%", "t-MIP 30%", "Ave-IP(10) 0%_10%", "Free breathing"]):
        write_ct(tmp_path, make_uniform_volume(99), stem=f"x{n}-", SeriesInstanceUID=f"1.2{n}", SeriesDescription=text)
    phases = read_phases(tmp_path)
    assert phases.percents == percents
    assert [volume.voxels.max() for volume in phases.volumes] == list(range(len(labels)))


@pytest.mark.parametrize(
    ("keyword", "labels"),
    [
        ("SeriesDescription", [f"4DCT 2.0 Phase {20 * n}" for n in range(5)]),
        ("SeriesDescription", [f"ASIR 40% Gated {20 * n}%" for n in range(5)]),
        ("TemporalPositionIdentifier", range(8, 13)),
    ],
)
def test_read_phases_orders_series_by_differing_number(tmp_path, keyword, labels):
    for n, label in enumerate(labels):
        write_ct(tmp_path, make_uniform_volume(n), stem=f"{9 - n}-", SeriesInstanceUID=f"1.{9 - n}", **{keyword: label})
    write_ct(tmp_path, make_uniform_volume(99), stem="x", SeriesInstanceUID="1.20", SeriesDescription="AvgCT")
    write_ct(tmp_path, RAMP, stem="y", SeriesInstanceUID="1.21", SeriesDescription="Planning")
    phases = read_phases(tmp_path)
    assert phases.percents == (0, 20, 40, 60, 80)
    assert [volume.voxels.max() for volume in phases.volumes] == list(range(5))


def test_read_phases_splits_series_by_temporal_position(tmp_path):
    for position in (10, 9, 11, 8):
        write_ct(tmp_path, make_uniform_volume(position), stem=f"{position}-", TemporalPositionIdentifier=position)
    phases = read_phases(tmp_path)
    assert phases.percents == (0, 25, 50, 75)
    assert [volume.voxels.max() for volume in phases.volumes] == [8, 9, 10, 11]


def test_read_volume_reads_functional_groups(tmp_path):
    shared = make_dataset(
        PixelMeasuresSequence=[make_dataset(PixelSpacing=[2, 1])],
        PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelValueTransformationSequence=[make_dataset(RescaleSlope=2, RescaleIntercept=-5)],
    )
    order = [2, 0, 3, 1]
    specific = [make_dataset(PlanePositionSequence=[make_dataset(ImagePositionPatient=[0, 0, 3 * n])]) for n in order]
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": specific}
    volume = read_volume(write_dicom(tmp_path / "ct.dcm", "CT", RAMP[order].astype(np.int16), **groups))
    assert np.array_equal(volume.voxels, 2 * RAMP - 5)
    assert volume.spacing_mm.tolist() == [1, 2, 3]


def test_read_volume_reads_ct_sample(data):
    ct, mask = read_volume(data / "rtstruct/ct"), read_volume(data / "rtstruct/mask.nii.gz")
    assert (ct.voxels.shape, ct.voxels.min(), ct.voxels.max()) == ((60, 201, 204), -1000, 3065)
    assert ct.ijk_to_ras[:3, 3] == pytest.approx([174.3945, 79.6255, -100.4], abs=1e-3)
    assert ct.ijk_to_ras == pytest.approx(mask.ijk_to_ras, abs=1e-3)
    assert (ct.voxels.mean(), ct.voxels[mask.voxels > 0].mean()) == pytest.approx((-266.47, -46.88), abs=0.01)


def write_phase_series(directory, descriptions, study=1, **attributes):
    """Write a series per description, whose voxels equal its index."""
    for index, description in enumerate(descriptions):
        identifiers = {
            "StudyInstanceUID": f"1.{study}",
            "SeriesInstanceUID": f"1.{study}.{index}",
            "SeriesNumber": index,
        }
        volume = make_uniform_volume(index)
        write_ct(directory, volume, stem=f"{study}-{index}-", SeriesDescription=description, **identifiers | attributes)
    return directory


@pytest.mark.parametrize(
    ("descriptions", "expected_percents"),
    [
        (["4DCT 0% maximum inhale", "4DCT 30%", "4DCT 50% maximum exhale", "4DCT 70% mean"], (0, 30, 50, 70)),
        (["Resp 100% Inhale", "Resp 70% Exhale", "Resp 0% Inhale", "Resp 40% Inhale"], (0, 15, 50, 70)),
        (["Exp 80%", "Exp 20%", "Insp 20%", "Insp 80%"], (10, 40, 60, 90)),
        (["100% Ex", "0% Ex", "0% In", "100% In"], (0, 50, 50.5, 99.5)),
        (["0% Inhale", "25%", "50% Exhale", "75%"], (0, 25, 50, 75)),
        (["0% Inhale", "20% Exhale", "50% Exhale", "80% Inhale"], (0, 20, 50, 80)),
        (["ASiR 30% Gated 0%", "ASiR 30% Gated 50%"], (0, 50)),
    ],
)
def test_read_phases_orders_descriptions(tmp_path, descriptions, expected_percents):
    phases = read_phases(write_phase_series(tmp_path, descriptions))
    assert phases.percents == expected_percents
    assert [volume.voxels.max() for volume in phases.volumes] == list(range(len(descriptions)))


@pytest.mark.parametrize(
    "descriptions",
    [
        ["Chest 2.5 ASiR 30%", "Chest 2.5 ASiR 60%"],
        [f"Chest ASiR-V {percent}%" for percent in range(0, 100, 20)],
        ["Chest denoised 30%", "Chest denoised 60%"],
        ["Gated 0%", "Gated 50%", "Gated 0%", "Gated 50%"],
    ],
)
def test_read_phases_lists_series_that_are_not_one_4dct(tmp_path, descriptions):
    with pytest.raises(InputError, match=r"series 0 \(3 slices\), series 1"):
        read_phases(write_phase_series(tmp_path, descriptions))


@pytest.mark.parametrize("second_descriptions", [["0%", "50%"], ["20%", "70%"]])
def test_read_phases_rejects_two_studies(tmp_path, second_descriptions):
    write_phase_series(tmp_path, ["0%", "50%"])
    write_phase_series(tmp_path, second_descriptions, study=2, heights_mm=[1.5, 4.5, 7.5])
    with pytest.raises(InputError, match=r"study 1\.1 with series 0.*study 1\.2"):
        read_phases(tmp_path)


def test_series_selects_study(tmp_path):
    write_phase_series(tmp_path, ["0%", "50%"])
    write_phase_series(tmp_path, ["20%", "70%"], study=2)
    assert read_phases(tmp_path, series="1.2").percents == (20, 70)


@pytest.mark.parametrize("series", ["1", "1.1.1", "1.1, 1"])
def test_series_selects_volume(tmp_path, series):
    assert read_volume(write_phase_series(tmp_path, ["Soft", "Lung"]), series).voxels.max() == 1


def test_series_rejects_unknown_selection(tmp_path):
    with pytest.raises(InputError, match=r"no series '9'.*series 0"):
        read_volume(write_phase_series(tmp_path, ["Soft", "Lung"]), "9")


@pytest.mark.parametrize(
    ("positions_mm", "attributes"),
    [
        ([0, 3, 6, 12, 18, 21, 24], {}),
        ([0, 3, 6, 12, 18, 24, 27], {"SliceThickness": 3}),
        ([0, 3, 6, 9, 12, 18, 24], {"SliceThickness": 3}),
        ([0, 3, 6, 9, 15, 18, 21], {"SliceThickness": 6}),
    ],
)
def test_read_volume_rejects_adjacent_gaps(tmp_path, positions_mm, attributes):
    with pytest.raises(InputError, match="are missing"):
        read_volume(write_ct(tmp_path, np.zeros((7, 2, 2)), positions_mm, **attributes))


def test_read_volume_accepts_spacing_that_follows_thickness(tmp_path):
    write_ct(tmp_path, np.zeros((3, 2, 2)), [0, 2, 4], "thin", SliceThickness=2)
    write_ct(tmp_path, np.zeros((2, 2, 2)), [8, 14], "thick", SliceThickness=6)
    assert read_volume(tmp_path).voxels.shape == (8, 2, 2)


@pytest.mark.parametrize("keyword", ["ContentTime", "AcquisitionTime"])
def test_read_phases_orders_volumes_by_time(tmp_path, keyword):
    for index in range(4):
        write_ct(tmp_path, make_uniform_volume(index), stem=f"{9 - index}-", **{keyword: f"100000.{2 * index}"})
    assert [volume.voxels.max() for volume in read_phases(tmp_path).volumes] == [0, 1, 2, 3]


def test_read_phases_rejects_unsorted_cine_ct(tmp_path):
    for index in range(6):
        write_ct(tmp_path, np.zeros((1, 2, 2)), [3 * (index // 2)], f"{index}-", ContentTime=f"10000{index}")
    with pytest.raises(InputError, match="no attribute separates them"):
        read_phases(tmp_path)


@pytest.mark.parametrize(("name", "records"), [("DIRFILE", [make_dataset()]), ("INDEX", [])])
def test_read_volume_ignores_non_image_objects(tmp_path, name, records):
    write_dicom(tmp_path / "XX_0001", "CT", SOPClassUID="1.3.46.670589.11.0.0.12.2")
    directory_file = pydicom.dcmread(write_dicom(tmp_path / name, "", DirectoryRecordSequence=records))
    del directory_file.SOPClassUID, directory_file.Modality
    directory_file.file_meta.MediaStorageSOPClassUID = pydicom.uid.MediaStorageDirectoryStorage
    directory_file.save_as(tmp_path / name)
    assert np.array_equal(read_volume(write_ct(tmp_path, RAMP)).voxels, RAMP)


@pytest.mark.parametrize(
    "template", ["{percent}% ({word})", "{word}: {percent}%", "{word} bin, amplitude {percent}%", "{word} {percent}"]
)
@pytest.mark.parametrize("words", [("Inh", "Exh"), ("inspiratory", "expiratory")])
def test_read_phases_orders_amplitude_bins_in_any_wording(tmp_path, template, words):
    bins = [(20, 0), (60, 0), (80, 1), (40, 1), (0, 1)]
    descriptions = [template.format(percent=percent, word=words[index]) for percent, index in bins]
    phases = read_phases(write_phase_series(tmp_path, descriptions))
    assert phases.percents == (10, 30, 50, 60, 80)
    assert [volume.voxels.max() for volume in phases.volumes] == [2, 3, 4, 0, 1]


@pytest.mark.parametrize(
    ("template", "percents"), [("Chest IMR {}%", range(10, 100, 20)), ("Venous phase {}%", (30, 60))]
)
def test_read_phases_rejects_reconstructions_of_one_scan(tmp_path, template, percents):
    with pytest.raises(InputError, match="several series"):
        read_phases(write_phase_series(tmp_path, list(map(template.format, percents))))


def test_read_volume_rejects_series_without_most_slices(tmp_path):
    write_ct(tmp_path, np.zeros((8, 4, 4)), [0, 2, 6, 10, 14, 18, 22, 26], SliceThickness=2)
    with pytest.raises(InputError, match="between 2 and 6 mm are missing"):
        read_volume(tmp_path)
