import contextlib
import csv
import io
import json
import shutil

import numpy as np
import pydicom
import pytest

import crosstrack
from crosstrack import InputError, TumorModel, Volume, read_model
from crosstrack.cli.main import main
from crosstrack.data.recording import SequenceIndex
from crosstrack.io.images.nrrd_writer import write_model, write_volume
from crosstrack.io.results.simulation import write_volumes
from crosstrack.io.volumes import read_phases
from crosstrack.simulation import case as case_module
from support.file_writers import PATIENT
from support.four_dct import (
    CENTER_RAS,
    DISPLACEMENTS_MM,
    PERCENTS,
    generate_two_phases,
    read_with_plastimatch,
    write_dicom_phase,
)
from support.saved_results import Page

POINT_RAS = np.array([67.0, 1, 9])
POINT_NAME = "<b>Marker"
SPHERE_ML = 4 / 3 * np.pi
IDENTITY = "Confidential"


def write_points(path, name=POINT_NAME, position_ras=POINT_RAS):
    path.write_text(f"name,r_mm,a_mm,s_mm\n{name},{','.join(map(str, position_ras))}\n")
    return path


def write_sequence(path, volumes, percents=PERCENTS):
    write_volumes(path, volumes[0], volumes, SequenceIndex(tuple(map(str, percents)), "phase", "%"))
    return path


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def get_positions(rows):
    return np.array([[row["r_mm"], row["a_mm"], row["s_mm"]] for row in rows], float)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(scope="module")
def phases():
    return generate_two_phases()


@pytest.fixture(scope="module")
def inputs(phases, tmp_path_factory):
    """The input files, in a directory that is named after the patient."""
    directory = tmp_path_factory.mktemp(IDENTITY)
    for volume, percent in zip(phases.volumes, PERCENTS, strict=True):
        write_dicom_phase(directory / "dicom", volume, percent)
    write_sequence(directory / "4dct.seq.nrrd", phases.volumes)
    write_model(directory / "tumor.seg.nrrd", TumorModel(TumorModel.sphere(CENTER_RAS, 20).mask, IDENTITY))
    write_points(directory / "points.csv")
    return directory


@pytest.fixture(scope="module")
def console_text(inputs):
    options = {"4dct": "dicom", "tumor": "tumor.seg.nrrd", "points": "points.csv", "out": "result"}
    words = [f"--{flag}={inputs / name}" for flag, name in options.items()]
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        assert main(["motion", *words, "--reference-phase", "50%", "--case-label", "P07"]) == 0
    return stdout.getvalue()


@pytest.fixture(scope="module")
def result(inputs, console_text):
    return inputs / "result"


def test_points_table_has_position_in_every_phase(result):
    rows = read_rows(result / "points.csv")
    assert [(row["phase_percent"], row["name"], row["reliable"]) for row in rows] == [
        ("0", POINT_NAME, "1"),
        ("50", POINT_NAME, "1"),
    ]
    assert get_positions(rows) == pytest.approx(POINT_RAS + DISPLACEMENTS_MM, abs=0.5)


def test_phase_table_and_masks_follow_tumor(result):
    centroids_ras = [TumorModel(mask).centroid_ras for mask in read_phases(result / "tumor-phases.seq.nrrd").volumes]
    assert np.array(centroids_ras) == pytest.approx(CENTER_RAS + DISPLACEMENTS_MM, abs=0.4)
    assert get_positions(read_rows(result / "phases.csv")) == pytest.approx(CENTER_RAS + DISPLACEMENTS_MM, abs=0.4)


def test_summary_has_peak_to_peak_motion(result):
    assert json.loads((result / "motion.json").read_text())["peak_to_peak_mm"] == pytest.approx((0, 3, 9), abs=0.4)


def test_segmentation_matches_volume_table(result):
    volumes_ml = {row["structure"]: float(row["volume_ml"]) for row in read_rows(result / "volumes.csv")}
    distance_cm = np.linalg.norm(DISPLACEMENTS_MM[0]) / 10
    overlap_ml = np.pi * (4 + distance_cm) * (2 - distance_cm) ** 2 / 12
    expected_ml = dict.fromkeys(("GTV", "ITV_gated", "GTV_midposition"), SPHERE_ML) | {
        "ITV": 2 * SPHERE_ML - overlap_ml
    }
    assert volumes_ml == pytest.approx(expected_ml, rel=0.04)
    segment_volumes_ml = {name: read_model(result / "structures.seg.nrrd", name).volume_ml for name in volumes_ml}
    assert segment_volumes_ml == pytest.approx(volumes_ml, abs=1e-3)


def test_rtstruct_itv_matches_segmentation_in_plastimatch(phases, result, tmp_path):
    ct_directory = write_dicom_phase(tmp_path / "ct", phases.volumes[1], 50)
    itv = TumorModel(read_with_plastimatch(result / "structures.dcm", ct_directory, tmp_path / "masks")["ITV"])
    expected = read_model(result / "structures.seg.nrrd", "ITV")
    assert itv.volume_ml == pytest.approx(expected.volume_ml, rel=0.03)
    assert np.linalg.norm(itv.centroid_ras - expected.centroid_ras) < 0.5


def test_rtstruct_refers_to_patient_and_reference_phase(result):
    dataset = pydicom.dcmread(result / "structures.dcm")
    (frame,) = dataset.ReferencedFrameOfReferenceSequence
    series_uid = frame.RTReferencedStudySequence[0].RTReferencedSeriesSequence[0].SeriesInstanceUID
    assert {keyword: dataset.get(keyword) for keyword in PATIENT} == PATIENT
    assert (dataset.StudyInstanceUID, frame.FrameOfReferenceUID, series_uid) == ("1.8", "1.9", "1.2.3.50")


def test_only_rtstruct_contains_identity(result, console_text):
    markers = [text.encode() for text in (IDENTITY, PATIENT["PatientID"], "tumor.seg.nrrd")]
    names = [name for name, content in read_files(result).items() if any(marker in content for marker in markers)]
    assert names == ["structures.dcm"]
    assert "structures.dcm contains the patient's identity" in console_text


def test_report_shows_three_sections_per_phase(result):
    page = (result / "report.html").read_text(encoding="utf-8")
    assert page.count("<image ") == page.count('class="contour gtv" d="M') == 3 * len(PERCENTS)


def test_report_shows_case_label(result):
    assert "Case P07" in Page(result / "report.html").text


def test_report_orients_sections_in_radiological_convention(result):
    labels = [label for label in Page(result / "report.html").svg_labels if label.isalpha()]
    assert " ".join(labels[:15]) == "Axial R L A P Coronal R L S I Sagittal A P S I"


def test_report_escapes_point_names(result):
    page = (result / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;Marker" in page
    assert POINT_NAME not in page


@pytest.mark.newest
def test_points_run_on_phase_directory_removes_previous_tumor_files(phases, inputs, result, tmp_path):
    shutil.copytree(result, tmp_path / "out")
    (tmp_path / "phases").mkdir()
    for volume, percent in zip(phases.volumes, PERCENTS, strict=True):
        write_volume(tmp_path / "phases" / f"phase-{percent:02}.nrrd", volume)
    crosstrack.motion(tmp_path / "phases", points=inputs / "points.csv", reference_phase=50, out=tmp_path / "out")
    assert read_files(tmp_path / "out").keys() == {"points.csv", "motion.json", "report.html", "run.json"}


@pytest.mark.newest
def test_gate_selects_phases_of_gated_itv(inputs):
    result = crosstrack.motion(
        inputs / "4dct.seq.nrrd", inputs / "tumor.seg.nrrd", reference_phase=50, gate_percent=(80, 20)
    )
    centroid_ras = TumorModel(result.structures["ITV_gated"]).centroid_ras
    assert centroid_ras == pytest.approx(CENTER_RAS + DISPLACEMENTS_MM[0], abs=0.4)


@pytest.mark.newest
def test_result_warns_of_missing_frame_of_reference_and_empty_default_gate(phases, inputs, tmp_path):
    for volume, percent in zip(phases.volumes, (0, 20), strict=True):
        write_dicom_phase(tmp_path / "dicom", volume, percent, FrameOfReferenceUID="")
    result = crosstrack.motion(tmp_path / "dicom", inputs / "tumor.seg.nrrd", reference_phase=20, out=tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "has no FrameOfReferenceUID" in page
    assert "There is no gated ITV" in page
    assert "ITV_gated" not in result.structures
    assert not (tmp_path / "out" / "structures.dcm").exists()


@pytest.mark.newest
def test_failed_registration_leaves_previous_result(phases, inputs, result, tmp_path):
    shutil.copytree(result, tmp_path / "out")
    reference = phases.volumes[1]
    noise = Volume(np.random.default_rng(0).integers(-200, 200, reference.voxels.shape), reference.ijk_to_ras)
    path = write_sequence(tmp_path / "4dct.seq.nrrd", [noise, reference])
    with pytest.raises(InputError, match="registration failed: in phase 0%"):
        crosstrack.motion(path, inputs / "tumor.seg.nrrd", reference_phase=50, out=tmp_path / "out")
    assert read_files(tmp_path / "out") == read_files(result)


def test_result_does_not_overwrite_input_points(inputs, tmp_path):
    path = write_points(tmp_path / "points.csv")
    with pytest.raises(InputError, match="input"):
        crosstrack.motion(inputs / "4dct.seq.nrrd", points=path, reference_phase=50, out=tmp_path)
    assert [row["name"] for row in read_rows(path)] == [POINT_NAME]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--4dct 4dct.seq.nrrd --points far.csv --reference-phase 50", "far.csv on 4dct.seq.nrrd: Point 'Apex', at"),
        ("--4dct one.nrrd --tumor tumor.seg.nrrd --reference-phase 50", "one.nrrd: The input holds one volume"),
        ("--4dct 4dct.seq.nrrd --tumor blank.nrrd --reference-phase 50", "empty"),
        ("--4dct 4dct.seq.nrrd --tumor tumor.seg.nrrd", "--reference-phase"),
        ("--4dct 4dct.seq.nrrd --tumor tumor.seg.nrrd --reference-phase 50 --gate 10 20", "none of the phases 0, 50"),
        ("--4dct 4dct.seq.nrrd", "a point file (--points)"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(phases, inputs, monkeypatch, capsys, command, message):
    monkeypatch.chdir(inputs)
    write_points(inputs / "far.csv", "Apex", (55, 10, 500))
    write_volume(inputs / "one.nrrd", phases.volumes[0])
    write_volume(inputs / "blank.nrrd", Volume(np.zeros((4, 4, 4), np.uint8), np.eye(4)))
    assert main(["motion", *command.split(), "--out", "rejected"]) == 1
    assert message in capsys.readouterr().err
    assert not (inputs / "rejected").exists()


@pytest.mark.parametrize("has_tumor", [False, True])
def test_simulate_reuses_registration(inputs, result, monkeypatch, has_tumor):
    monkeypatch.delattr(case_module, "analyze_motion")
    tumor = inputs / "tumor.seg.nrrd" if has_tumor else None
    case = crosstrack.simulate(four_dct=inputs / "dicom", motion_result=result, tumor=tumor, mode="ct", fps=0.5)
    assert case.truth.positions_ras[:2] == pytest.approx(
        get_positions(read_rows(result / "phases.csv"))[::-1], abs=0.01
    )


def test_simulate_rejects_result_of_other_4dct(phases, result, tmp_path):
    path = write_sequence(tmp_path / "4dct.seq.nrrd", phases.volumes[::-1])
    with pytest.raises(InputError, match="different 4DCT"):
        crosstrack.simulate(four_dct=path, motion_result=result)


def test_simulate_rejects_truncated_result(inputs, result, tmp_path):
    (tmp_path / "registration.npz").write_bytes((result / "registration.npz").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"registration\.npz: The content cannot be read"):
        crosstrack.simulate(four_dct=inputs / "dicom", motion_result=tmp_path)
