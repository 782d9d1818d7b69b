"""The interface and the stored results of release 0.1.0 remain usable.

Release 0.1.0 wrote release_0_1_0/results.zip, with a case simulated on the built-in abdomen and its results, and
release_0_1_0/names.json and preview.png. Only the directory in the recorded input paths was replaced.
"""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import crosstrack
from crosstrack.cli.main import main
from crosstrack.contour.methods import METHODS as CONTOUR_METHODS
from crosstrack.io.results.run_record import RunRecord
from crosstrack.tracking.methods import get_tracker_class
from support.saved_results import Page, read_files

STORED_DIRECTORY = Path(__file__).with_name("release_0_1_0")
NAMES = json.loads((STORED_DIRECTORY / "names.json").read_text())
PLANES = ["case/plane1.seq.nrrd", "case/plane2.seq.nrrd"]
TUMOR = "case/tumor.seg.nrrd"


@pytest.fixture(autouse=True)
def stored_results(tmp_path, monkeypatch):
    shutil.unpack_archive(STORED_DIRECTORY / "results.zip", tmp_path / "stored")
    monkeypatch.chdir(tmp_path / "stored")
    monkeypatch.setenv("CROSSTRACK_CACHE_DIR", str(tmp_path / "cache"))


def edit_record(path, old_text, new_text):
    Path(path).write_text(Path(path).read_text().replace(old_text, new_text))


def read_stored_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_text())


@pytest.mark.parametrize("command", NAMES["flags"])
def test_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  --")]
    listed_flags = {word.rstrip(",") for line in lines for word in line.strip().split("  ")[0].split()}
    assert set(NAMES["flags"][command].split()) - listed_flags == set()


@pytest.mark.parametrize("method", NAMES["parameters"])
def test_method_keeps_its_parameters(method):
    names = {field.name for field in fields(get_tracker_class(method).Parameters)}
    assert set(NAMES["parameters"][method].split()) - names == set()


def test_contour_keeps_its_methods():
    assert set(NAMES["contour_methods"].split()) <= set(CONTOUR_METHODS)


def test_package_keeps_its_exports():
    assert [name for name in NAMES["python"].split() if not callable(getattr(crosstrack, name))] == []


def test_documented_tracking_calls_run():
    optional_keywords = dict.fromkeys(("segment", "probe", "plus_config", "sound_speed", "plan_to_room", "start_ras"))
    trajectory = crosstrack.track(PLANES, TUMOR, out="result", progress=lambda *_: None, **optional_keywords)
    assert len(trajectory.times_s) == len(trajectory.visible) == len(trajectory.sigmas_mm) == 6

    tracker = crosstrack.create_tracker(crosstrack.read_model(TUMOR))
    estimates = [tracker.step(pair) for pair in crosstrack.pair_by_time(list(map(crosstrack.open_recording, PLANES)))]
    assert [estimate.visible for estimate in estimates] == trajectory.visible.tolist()
    assert np.array_equal([estimate.position_ras for estimate in estimates], trajectory.positions_ras)


def test_documented_array_constructors_run():
    plane = crosstrack.ImagePlane.from_steps((40, 40, 0), (-0.5, 0, 0), (0, -0.5, 0), shape=(160, 160))
    frame = crosstrack.Frame(np.zeros((160, 160), np.uint8), time_s=0.0, plane=plane)
    tracker = crosstrack.create_tracker(crosstrack.TumorModel.sphere((0, 0, 0), diameter_mm=20))
    assert not tracker.step(crosstrack.FramePair((frame, None))).visible
    assert crosstrack.TumorModel(crosstrack.Volume(np.ones((10, 10, 10)), np.eye(4))).volume_ml == pytest.approx(1)


def test_documented_contour_calls_run():
    run = crosstrack.track_contour(PLANES[0], TUMOR, segment="ball", frame=1)
    assert run.columns()["area_mm2"][1] == pytest.approx(np.pi * 8**2, rel=0.15)
    assert run.outlines["ball"][2].contours[0].shape[1] == 2


def test_documented_evaluation_calls_run():
    alignment = crosstrack.Alignment(axes="RAS", fit_origin=True)
    assert crosstrack.evaluate("track", truth="case/truth.csv", alignment=alignment)["mean_mm"] < 0.5
    options = {"tolerances": crosstrack.Tolerances(mean_mm=0.8), "beam": crosstrack.Beam(0.25)}
    assert crosstrack.report("track", "case/truth.csv", **options) == Path("track/report.html")
    assert crosstrack.inspect(PLANES[0])["frames"] == 6


def test_documented_prediction_calls_run():
    predictor = crosstrack.Predictor(horizon_s=0.4)
    predictor.update(0.0, (1, 2, 3))
    assert predictor.predict() == pytest.approx((1, 2, 3))
    assert len(crosstrack.predict("case/truth.csv", 0.4).positions_ras) == 6


def test_batch_replaces_released_summary():
    Path("study.csv").write_text("case,folder\np01,case\n")
    cohort = crosstrack.batch("study.csv", out="study", jobs=1)
    assert (cohort.failed, cohort.margin("fusion")) == ([], None)
    assert cohort.mean("fusion", "mean_mm") < 3


def test_released_trajectory_evaluates_to_stored_metrics():
    expected = read_stored_metrics("track")
    metrics = crosstrack.evaluate("track", "case/truth.csv")
    for name in ("mean_mm", "p95_mm", "motion_mm", "precision", "recall", "false_locks", "paper_distance_px"):
        assert metrics[name] == pytest.approx(expected[name]), name


def test_released_contours_evaluate_to_stored_metrics():
    expected = read_stored_metrics("contour")
    metrics = crosstrack.evaluate("contour", "contour/masks.seq.nrrd")
    assert (metrics["dice"], metrics["frames"]) == (expected["dice"], expected["frames"])


@pytest.mark.parametrize("result_directory", ["track", "contour"])
def test_released_result_is_reported_without_its_paths(result_directory):
    page = crosstrack.report(result_directory).read_text("utf-8")
    assert RunRecord.read(result_directory).inputs[0]["sha256"] in page
    assert "patient-4711" not in page
    assert "plane1.seq.nrrd" not in page


@pytest.mark.parametrize("result_directory", ["track", "contour"])
def test_released_result_finds_images_by_recorded_path(result_directory):
    # Release 0.1.0 replaced a patient's name in a path by an asterisk.
    edit_record(f"{result_directory}/run.json", "/data/patient-4711/case", f"{Path.cwd().as_posix()}/c*")
    assert "image" in Page(crosstrack.report(result_directory)).tags


def test_migration_replaces_segment_named_after_surface_file():
    edit_record("track/run.json", "tumor.seg.nrrd", "Doe.stl")
    edit_record("track/run.json", '"ball"', '"Doe"')
    assert "Doe" not in json.dumps(RunRecord.read("track").to_dict())


def test_track_replaces_released_result():
    crosstrack.track(PLANES, TUMOR, out="track")
    assert json.loads(Path("track/run.json").read_text())["format"] == 2
    assert not {"metrics.json", "report.html"} & read_files(Path("track")).keys()


def test_contour_replaces_released_result():
    crosstrack.track_contour(PLANES[0], TUMOR, frame=2, out="contour")
    assert RunRecord.read("contour").frame == 2


def test_demo_rejects_recording_saved_into_released_case():
    content = Path(PLANES[0]).read_bytes().replace(b"NRRD0004\n", b"NRRD0004\n# Complete NRRD file format\n", 1)
    Path(PLANES[0]).write_bytes(content)
    with pytest.raises(crosstrack.InputError, match=r"plane1\.seq\.nrrd.*did not write"):
        crosstrack.demo("case")


@pytest.mark.parametrize(
    ("name", "truth", "metric"),
    [
        ("track", "biplane/paper-visible/truth.csv", "mean_mm"),
        ("contour", "contours/sunnybrook/SCD0000101-slice05/truth.seq.nrrd", "dice"),
    ],
)
def test_released_public_result_evaluates_to_stored_metrics(data, name, truth, metric):
    directory = shutil.copytree(data / "released-0.1.0" / name, Path("public"), copy_function=shutil.copyfile)
    directory.chmod(0o755)
    expected = read_stored_metrics(directory)[metric]
    assert crosstrack.evaluate(directory, data / truth)[metric] == pytest.approx(expected)
    assert crosstrack.report(directory, data / truth).is_file()


def test_inspect_replaces_stored_preview():
    stored_path = STORED_DIRECTORY / "preview.png"
    path = Path(shutil.copy(stored_path, "preview.png"))
    crosstrack.inspect(PLANES[0], preview=path)
    assert path.read_bytes() != stored_path.read_bytes()
