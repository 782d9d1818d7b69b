import json
import shutil
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import crosstrack
from crosstrack.cli.main import main
from crosstrack.data import TumorModel, Volume
from crosstrack.jobs import experiment
from crosstrack.simulation import experiment as sequences
from crosstrack.simulation.anatomy.synthetic_abdomen import LIVER_RAS, build_synthetic_abdomen
from crosstrack.simulation.settings import SimulationSettings
from support.file_writers import (
    FLIP,
    compute_slice_contours,
    make_dataset,
    write_ct,
    write_dicom,
    write_rtstruct,
    write_surface,
)
from support.known_motion import resample_volume
from support.simulated import (
    compute_centroid,
    measure_saved_4dct_errors_mm,
    read_ground_truth,
    read_sequence,
    write_volume,
)

POSITION_OPTION = ("--at", *LIVER_RAS)
FAST_OPTIONS = ["--seconds", "4", "--fps", "2.5", "--beam", "0", "-1", "0", "--size", "96", "96"]
AXES_MM = {
    "axial": np.diag([-1.5, -1.5, 3]),
    "sagittal": np.array([(0, 1.5, 0), (0, 0, -1.5), (2.5, 0, 0)]),
    "oblique": np.diag([1.5, 2, 2.5]) @ Rotation.from_euler("xyz", (20, 30, 40), degrees=True).as_matrix(),
}


@cache
def build_liver_ct(orientation="axial"):
    return resample_volume(build_synthetic_abdomen(), np.add(LIVER_RAS, 0.4), AXES_MM[orientation], (32, 56, 56))


@pytest.fixture
def ct(tmp_path):
    return write_volume(tmp_path / "ct.nrrd", build_liver_ct())


def run_simulate(*arguments):
    return main(["simulate", *map(str, arguments)])


@pytest.mark.parametrize("orientation", AXES_MM)
def test_ground_truth_matches_tumor_centroid_in_saved_4dct(tmp_path, orientation):
    ct = write_volume(tmp_path / "ct.nrrd", build_liver_ct(orientation))
    options = "--shape pear --diameter-mm 28 --hu-offset 2000 --rotation-deg 3 0 4 --mode ct --save-4dct"
    assert run_simulate("--ct", ct, *POSITION_OPTION, *FAST_OPTIONS, *options.split(), "--out", tmp_path) == 0
    errors_mm = measure_saved_4dct_errors_mm(tmp_path)
    assert len(errors_mm) == 10
    assert errors_mm.max() < 0.2


def test_ground_truth_matches_tumor_in_saved_planes(ct, tmp_path, capsys):
    (tmp_path / "trace.csv").write_text("time_s,r_mm,a_mm,s_mm\n5,10,10,10\n9,10,14,2\n")
    options = ("--trace", tmp_path / "trace.csv", "--echo-db", -30, "--noise-db", -60, "--clutter-db", -60)
    assert run_simulate("--ct", ct, *POSITION_OPTION, *FAST_OPTIONS, *options, "--out", tmp_path) == 0
    (frames, affine, times_s), truth = read_sequence(tmp_path / "plane2.seq.nrrd"), read_ground_truth(tmp_path)
    assert truth[:, 0] == pytest.approx(times_s)
    assert truth[:, 1:4] == pytest.approx(LIVER_RAS + np.outer(times_s, (0, 1, -2)))
    assert np.array([compute_centroid(frame < 25, affine) for frame in frames]) == pytest.approx(truth[:, 1:4], abs=0.7)
    assert "at an assumed contrast of -30 dB" in capsys.readouterr().out


def write_label_map_seg(path, mask):
    """`mask` must lie along R, A and S."""
    origins = [(mask.ijk_to_ras @ (0, 0, k, 1))[:3] * FLIP for k in range(len(mask.voxels))]
    shared = make_dataset(
        PixelMeasuresSequence=[make_dataset(PixelSpacing=[0.5, 0.5], SliceThickness=0.5)],
        PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=[-1, 0, 0, 0, -1, 0])],
    )
    return write_dicom(
        path,
        "SEG",
        mask.voxels.astype(np.uint8),
        SegmentationType="LABELMAP",
        SegmentSequence=[make_dataset(SegmentNumber=1, SegmentLabel="GTV")],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[
            make_dataset(PlanePositionSequence=[make_dataset(ImagePositionPatient=origin.tolist())])
            for origin in origins
        ],
    )


CONTOUR_WRITERS = {
    "ct/rs.dcm": lambda path, mask: write_rtstruct(path, {"GTV": compute_slice_contours(mask)}),
    "ct/seg.dcm": write_label_map_seg,
    "gtv.stl": write_surface,
    "gtv.nrrd": write_volume,
}


@pytest.mark.parametrize("name", CONTOUR_WRITERS)
def test_simulate_accepts_dicom_ct_with_patient_contour(tmp_path, name):
    center, directory = (-50, -60, 40), write_ct(tmp_path / "ct", np.full((28, 40, 80), 50))
    outline = CONTOUR_WRITERS[name](tmp_path / name, TumorModel.sphere(center, 24).mask)
    assert (
        run_simulate("--ct", directory, "--tumor", outline, *FAST_OPTIONS, "--fps", 1, "--out", tmp_path / "case") == 0
    )
    assert read_ground_truth(tmp_path / "case")[0, 1:] == pytest.approx((*center, np.pi * 144, np.pi * 144), rel=0.02)
    assert crosstrack.read_model(tmp_path / "case" / "tumor.seg.nrrd").centroid_ras == pytest.approx(center, abs=0.1)


def test_simulate_embeds_model_at_requested_position(ct, tmp_path):
    model = write_volume(tmp_path / "model.nrrd", TumorModel.sphere((900, 0, 0), 12).mask)
    case = crosstrack.simulate(ct, tumor=model, at=LIVER_RAS, mode="ct", hu_offset=500, beam=(0, -1, 0))
    assert np.count_nonzero(case.create_renderer(0)(0.0) > 350) / 4 == pytest.approx(np.pi * 36, rel=0.15)


def test_simulate_warns_when_tumor_leaves_ct(ct, tmp_path, capsys):
    assert run_simulate("--ct", ct, "--at", 55, 25, -45, *FAST_OPTIONS, "--mode", "ct", "--out", tmp_path) == 0
    assert "extends beyond the CT" in capsys.readouterr().out


@pytest.fixture(scope="module")
def previous_case(tmp_path_factory):
    directory = tmp_path_factory.mktemp("previous")
    ct = write_volume(directory / "ct.nrrd", build_liver_ct())
    crosstrack.simulate(ct, at=LIVER_RAS, mode="ct", seconds=1, fps=1, size=(16, 16), out=directory / "case")
    return directory / "case"


def corrupt_ct(transform):
    return lambda: Volume(transform(build_liver_ct().voxels), build_liver_ct().ijk_to_ras)


@pytest.mark.parametrize(
    ("volume", "options", "expected_message"),
    [
        (build_liver_ct, "--at 55 25 500", "ct.nrrd: The tumor, at RAS (55.0, 25.0, 500.0), lies outside the CT"),
        (build_liver_ct, "--at -55 -25 -15", "given in LPS"),
        (build_synthetic_abdomen, "--at 150 105 0", "in the air outside the patient"),
        (
            build_liver_ct,
            "--at 55 25 -15 --trace short.csv --seconds 7",
            "short.csv: The trace lasts 2 s, shorter than the 7 s",
        ),
        (build_liver_ct, "--at 55 25 -15 --trace short.csv --period-s 3", "no effect with a trace"),
        (build_liver_ct, "--at 55 25 -15 --reference-phase 50", "need a 4DCT"),
        (build_liver_ct, "--tumor case/tumor.seg.nrrd", "overwrite or delete this input"),
        (build_liver_ct, "", "Specify a tumor file"),
        (corrupt_ct(lambda hu: hu + 1024), "--at 55 25 -15", "ct.nrrd: The CT is not in Hounsfield units"),
        (corrupt_ct(lambda hu: np.where(hu > 150, np.nan, hu)), "--at 55 25 -15", "NaN or infinite"),
        (corrupt_ct(lambda hu: hu[:1]), "--at 55 25 -15", "single slice"),
    ],
)
def test_simulate_rejects_invalid_input_and_keeps_previous_case(
    previous_case, tmp_path, monkeypatch, capsys, volume, options, expected_message
):
    monkeypatch.chdir(tmp_path)
    write_volume(tmp_path / "ct.nrrd", volume())
    case_directory = shutil.copytree(previous_case, tmp_path / "case")
    original_files = {path.name: path.read_bytes() for path in case_directory.iterdir()}
    (tmp_path / "short.csv").write_text("time_s,r_mm,a_mm,s_mm\n0,0,0,0\n2,0,0,5\n")
    assert run_simulate("--ct", "ct.nrrd", *options.split(), "--out", "case") == 1
    assert expected_message in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in case_directory.iterdir()} == original_files


def test_simulate_removes_only_its_own_stale_files(ct, tmp_path):
    for extra_options in (["--save-4dct"], []):
        assert (
            run_simulate(
                "--ct",
                ct,
                *POSITION_OPTION,
                *FAST_OPTIONS,
                "--fps",
                0.5,
                "--mode",
                "ct",
                *extra_options,
                "--out",
                tmp_path,
            )
            == 0
        )
        assert (tmp_path / "4dct.seq.nrrd").exists() == bool(extra_options)
    assert ct.exists()


def test_demo_writes_case_result_metrics_and_report(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    expected = "plane1.seq.nrrd plane2.seq.nrrd tumor.seg.nrrd truth.csv trajectory.csv run.json metrics.json"
    assert {path.name for path in tmp_path.iterdir()} > set(expected.split())
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["mean_mm"] < 1
    assert (metrics["false_locks"], metrics["recall"]) == (0, 100)
    assert "assumed contrast" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "report.html" in capsys.readouterr().out


def test_experiment_tabulates_results_beside_published_values(ct, tmp_path, monkeypatch, capsys):
    short_settings = SimulationSettings(seconds=0.2, period_s=2, beam=(0, -1, 0), size=(128, 128))
    monkeypatch.setattr(experiment, "PAPER_SETTINGS", short_settings)
    monkeypatch.setattr(sequences, "SEQUENCES", dict(list(sequences.SEQUENCES.items())[:2]))
    assert main(["experiment", "--ct", str(ct), *map(str, POSITION_OPTION), "--out", str(tmp_path)]) == 0
    runs = [line.split(",") for line in (tmp_path / "runs.csv").read_text().splitlines()]
    distances_px = [float(run[3]) for run in runs if run[1] == "Random Walks"]
    assert len(distances_px) == 2
    assert f"| Random Walks | {np.mean(distances_px):.2f} | 0.98 |" in (tmp_path / "tables.md").read_text()
    assert "| 5.80 |" in capsys.readouterr().out
