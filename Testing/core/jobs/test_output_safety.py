"""No command destroys a file of the user's, or writes an input's path or name."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from crosstrack import InputError, track
from crosstrack.cli.main import main
from crosstrack.io.results.run_record import RunRecord
from crosstrack.jobs.inputs import reopen_recordings
from crosstrack.jobs.tracking_run import TrackingRun
from support import file_writers
from support.phantom import make_moving_sphere
from support.saved_results import Page, read_files

TRACK = "track --plane case/plane1.seq.nrrd --plane case/plane2.seq.nrrd --tumor case/tumor.seg.nrrd"
CONTOUR = "contour case/plane1.seq.nrrd --initial case/tumor.seg.nrrd"
SIMULATE = "simulate --ct ct.nrrd --at -72 -72 72 --seconds 0.1 --size 48 48"
PREDICT = "predict case/truth.csv --horizon 0.1"


@pytest.fixture(scope="module")
def phantom():
    return make_moving_sphere(0.4, fps=10)


@pytest.fixture(autouse=True)
def working_directory(phantom, tmp_path, monkeypatch):
    """A directory with a case, a CT and an empty output directory, and its own index."""
    phantom.save(tmp_path / "work/case")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("CROSSTRACK_CACHE_DIR", str(tmp_path / "cache"))
    Path("out").mkdir()
    ct = sitk.GetImageFromArray(np.pad(np.full((24, 24, 24), 60, np.int16), 3, constant_values=-1000))
    ct.SetSpacing([5] * 3)
    sitk.WriteImage(ct, "ct.nrrd")


def run_command(command):
    assert main(command.split()) == 0


@pytest.fixture
def assert_rejected(capsys):
    def check(command, expected_message):
        expected_files = read_files(Path())
        assert main(command.split()) == 1
        assert expected_message in capsys.readouterr().err
        assert read_files(Path()) == expected_files

    return check


@pytest.mark.parametrize(
    ("command", "file_name"),
    [
        (f"{TRACK} --out out", "trajectory.csv"),
        (f"{TRACK} --out out", "run.json"),
        (f"{TRACK} --out out", "model.seg.nrrd"),
        (f"{CONTOUR} --out out", "masks.seq.nrrd"),
        (f"{SIMULATE} --out out", "plane1.seq.nrrd"),
        (f"{SIMULATE} --out out", "truth.csv"),
        (f"{SIMULATE} --mode ct --out out", "reference.nrrd"),
        ("demo --out out", "report.html"),
        ("experiment --ct ct.nrrd --out out", "runs.csv"),
        ("batch study.csv --out out", "summary.html"),
        (f"{PREDICT} --out out/forecast.csv", "forecast.csv"),
        ("inspect ct.nrrd --preview out/preview.png", "preview.png"),
    ],
)
def test_command_rejects_foreign_file_at_output_path(assert_rejected, command, file_name):
    Path("out", file_name).write_text('{"format": 1}')
    assert_rejected(command, f"{file_name}: The result would overwrite this path")


@pytest.mark.parametrize(("command", "file_name"), [("evaluate", "metrics.json"), ("report", "report.html")])
def test_analysis_rejects_foreign_file_in_result(assert_rejected, command, file_name):
    run_command(f"{TRACK} --out out")
    Path("out", file_name).write_text('{"mean_mm": 1}')
    assert_rejected(f"{command} out --truth case/truth.csv", f"{file_name}: The result would overwrite")


def test_track_rejects_conflict_before_tracking(monkeypatch, assert_rejected):
    monkeypatch.setattr(TrackingRun, "step", lambda *_: pytest.fail("A frame was tracked."))
    Path("out/trajectory.mrk.json").mkdir()
    assert_rejected(f"{TRACK} --out out", "trajectory.mrk.json")


@pytest.mark.parametrize(
    ("command", "file_name"),
    [
        (TRACK, "report.html"),
        (TRACK, "metrics.json"),
        (CONTOUR, "masks-2026-reader2.seq.nrrd"),
        (SIMULATE, "4dct.seq.nrrd"),
    ],
)
def test_command_keeps_foreign_file_matching_stale_pattern(command, file_name):
    Path("out", file_name).write_text("mine")
    run_command(f"{command} --out out")
    run_command(f"{command} --out out")
    assert Path("out", file_name).read_text() == "mine"


@pytest.mark.parametrize(
    ("first_command", "second_command"),
    [
        (TRACK, TRACK.replace("case/tumor", "out/model")),
        (CONTOUR, CONTOUR.replace("case/plane1", "out/masks")),
        (SIMULATE, f"{SIMULATE} --trace out/truth.csv"),
        (f"{SIMULATE} --mode ct", SIMULATE.replace("ct.nrrd", "out/reference.nrrd")),
    ],
)
def test_command_rejects_own_earlier_output_as_input(assert_rejected, first_command, second_command):
    run_command(f"{first_command} --out out")
    assert_rejected(f"{second_command} --out out", "overwrite or delete this input")


def test_inspect_rejects_preview_over_its_input(assert_rejected):
    Image.new("L", (8, 8)).save("x.png")
    assert_rejected("inspect x.png --preview x.png", "x.png: The result would overwrite or delete this input")


def test_simulate_rejects_recording_copied_into_its_case(assert_rejected):
    run_command(f"{SIMULATE} --out out")
    shutil.copy("case/plane1.seq.nrrd", "out")
    assert_rejected(f"{SIMULATE} --out out", "plane1.seq.nrrd: The result would overwrite this path")


def test_predict_rejects_output_inside_result(assert_rejected):
    run_command(f"{TRACK} --out out")
    assert_rejected(f"{PREDICT} --out out/trajectory.csv", "part of a result")


@pytest.mark.parametrize(
    ("command", "option"),
    [(f"{PREDICT} --out out/a.csv", "--horizon 0.2"), ("inspect case/plane1.seq.nrrd --preview out/a.png", "")],
)
def test_command_replaces_own_single_file(command, option):
    run_command(command)
    previous_files = read_files(Path("out"))
    run_command(f"{command.replace('plane1', 'plane2')} {option}")
    assert read_files(Path("out")).keys() == previous_files.keys()
    assert read_files(Path("out")) != previous_files


def test_predict_replaces_unindexed_forecast_of_same_trace(tmp_path):
    run_command(f"{PREDICT} --out out/a.csv")
    previous_files = read_files(Path("out"))
    shutil.rmtree(tmp_path / "cache")
    run_command(f"{PREDICT} --horizon 0.2 --out out/a.csv")
    assert read_files(Path("out")) != previous_files


@pytest.mark.parametrize("offset_mm", [0, 1])
def test_predict_rejects_trace_with_forecast_layout_before_forecasting(
    phantom, monkeypatch, assert_rejected, offset_mm
):
    monkeypatch.setattr("crosstrack.jobs.predict.forecast_trace", lambda *_: pytest.fail("The trace was forecast."))
    rows = np.column_stack([phantom.truth.times_s, phantom.truth.positions_ras + offset_mm])
    np.savetxt("out/a.csv", rows, "%.4f", ",", header="time_s,r_mm,a_mm,s_mm", comments="")
    assert_rejected(f"{PREDICT} --out out/a.csv", "a.csv: The result would overwrite this path")


def test_report_rejects_edited_report(assert_rejected):
    run_command(f"{TRACK} --out out")
    run_command("report out")
    path = Path("out/report.html")
    path.write_bytes(path.read_bytes().replace(b"</main>", b"<p>Approved.</p></main>"))
    assert_rejected("report out", "report.html: The result would overwrite this path")


def test_track_deletes_stale_analysis_of_moved_result():
    run_command(f"{TRACK} --out first")
    expected_files = read_files(Path("first"))
    run_command("evaluate first --truth case/truth.csv")
    run_command("report first")
    Path("first").rename("second")
    run_command(f"{TRACK} --out second")
    assert read_files(Path("second")) == expected_files


def test_commands_can_alternate_in_one_directory():
    for command in (TRACK, CONTOUR, SIMULATE, TRACK, CONTOUR):
        run_command(f"{command} --out out")
    assert {"trajectory.csv", "masks.seq.nrrd", "truth.csv"} < read_files(Path("out")).keys()


@pytest.mark.parametrize(
    "command",
    [
        "track --plane Doe/Doe_1.seq.nrrd --plane Doe/Doe_2.seq.nrrd --tumor Doe/Doe_Jane.stl",
        "contour Doe/Doe_1.seq.nrrd --initial Doe/Doe_Jane.stl",
        "simulate --ct Doe/Doe_ct.nrrd --tumor Doe/Doe_Jane.stl --at -72 -72 72 --seconds 0.1 --size 48 48 --mode ct",
    ],
)
def test_command_writes_no_input_name(phantom, command):
    directory = Path("case").rename("Doe")
    Path("ct.nrrd").rename("Doe/Doe_ct.nrrd")
    for number in (1, 2):
        (directory / f"plane{number}.seq.nrrd").rename(directory / f"Doe_{number}.seq.nrrd")
    (directory / "truth.csv").rename(directory / "Doe_truth.csv")
    file_writers.write_surface(directory / "Doe_Jane.stl", phantom.model.mask)

    run_command(f"{command} --out Doe/Doe_result")
    if not command.startswith("simulate"):
        run_command("report Doe/Doe_result" + " --truth Doe/Doe_truth.csv" * command.startswith("track"))

    files = read_files(directory / "Doe_result")
    assert len(files) > 4
    for name, content in files.items():
        text = re.sub(rb"base64,[\w+/=]+", b"", content)
        assert not re.search(rb"Doe[_/]|Jane\b", name.encode() + text), name


def test_report_finds_images_through_index():
    run_command(f"{TRACK} --out out")
    moved_directory = Path("out").rename("elsewhere")
    run_command("report elsewhere")
    assert "image" in Page(moved_directory / "report.html").tags


def test_reopen_recordings_searches_given_directory_by_checksum():
    run_command(f"{TRACK} --out out")
    Path("case").rename("archive")
    Path("archive/plane1.seq.nrrd").rename("archive/z.seq.nrrd")
    with pytest.raises(InputError, match="'plane' input was not found"):
        reopen_recordings(RunRecord.read("out"))
    recordings = reopen_recordings(RunRecord.read("out"), search_paths=["archive"])
    assert [recording.sources[0].name for recording in recordings] == ["z.seq.nrrd", "plane2.seq.nrrd"]


def test_reopen_recordings_rejects_changed_image():
    run_command(f"{TRACK} --out out")
    shutil.copy("case/plane1.seq.nrrd", "case/plane2.seq.nrrd")
    with pytest.raises(InputError, match="changed since the run"):
        reopen_recordings(RunRecord.read("out"))


def test_track_succeeds_without_writable_cache(monkeypatch):
    monkeypatch.setenv("CROSSTRACK_CACHE_DIR", "ct.nrrd")
    track(["case/plane1.seq.nrrd", "case/plane2.seq.nrrd"], "case/tumor.seg.nrrd", out="out")
    assert [set(entry) for entry in json.loads(Path("out/run.json").read_text())["inputs"]] == [{"role", "sha256"}] * 3


def test_series_uid_is_reopened_without_being_recorded():
    Path("cine").mkdir()
    for number in (1, 2):
        attributes = {"SeriesInstanceUID": f"1.2.77{number}", "SeriesNumber": number, "FrameTime": 40}
        pixels = np.pad(np.full((2 + number, 12, 12), 200, np.uint8), ((0, 0), (10, 10), (10, 10)))
        file_writers.write_dicom(Path(f"cine/{number}.dcm"), "US", pixels, **attributes)
    Image.fromarray(pixels[0]).save("mask.png")
    run_command("contour cine --initial mask.png --series 1.2.772 --out out")
    assert "1.2.772" not in Path("out/run.json").read_text()
    assert len(reopen_recordings(RunRecord.read("out"), "frames")[0]) == 4
