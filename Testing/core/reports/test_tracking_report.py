import hashlib
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import crosstrack
from crosstrack.cli.main import main
from crosstrack.data import Recording, Trace
from crosstrack.qa.settings import Alignment, Beam
from crosstrack.reports.render import MAX_EMBEDDED_ROWS
from crosstrack.reports.thumbnails import MAX_PLAYER_FRAMES
from support.breathing import make_breath_holds, make_cycles, make_irregular_trace, make_trajectory
from support.phantom import CENTER, make_moving_sphere, make_plane
from support.saved_results import Page, save_result, save_trace, save_trajectory

MARKUP = "=<img src=x onerror=alert(1)>&amp;{{7*7}}"
SIMULATION = {
    "truth_kind": "exact",
    "truth_source": "Exact.",
    "caveat": "Assumed contrast.",
    "warnings": ["No window."],
}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """Tests share image contents, so a shared index would find another test's copy."""
    monkeypatch.setenv("CROSSTRACK_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="module")
def phantom():
    return make_moving_sphere(5, fps=4)


@pytest.fixture
def case(phantom, tmp_path):
    return phantom.save(tmp_path / "Doe^Jane")


@pytest.fixture
def save_run(phantom, case, tmp_path):
    """Saves a result with an error of 0.5 mm, and of 5 mm in the frames `false_locks`."""

    def save_run(false_locks=(), visible=True, plane_count=2, model=phantom.model, columns=None, **record_fields):
        offsets_mm = np.outer(np.where(np.isin(np.arange(20), false_locks), 5, 0.5), [0.6, 0.8, 0])
        positions_ras = phantom.truth.positions_ras + offsets_mm
        trajectory = make_trajectory(phantom.truth.times_s, positions_ras, visible, 0.4, **columns or {})
        paths = sorted(case.glob("*.seq.nrrd"))[:plane_count]
        return save_result(tmp_path / "Jane-result", trajectory, replace(phantom, model=model), paths, **record_fields)

    return save_run


def read_report(directory, truth=None, **options):
    return Page(crosstrack.report(directory, truth, **options))


def get_verdict_text(page):
    return page.text.partition("Mean error")[0]


def write_simulation_record(directory, **fields):
    record = {"format": 1, "version": "0.1.0", "inputs": [], **SIMULATION, **fields}
    (directory / "simulation.json").write_text(json.dumps(record))


def test_report_starts_with_verdict(save_run, case):
    text = read_report(save_run(), case / "truth.csv").text
    assert text.index("Pass") < text.index("Mean error 0.50 mm ✓ at most 1 mm") < text.index("Motion The tumor")


def test_report_compares_range_with_tg76_limit(save_run, case):
    text = read_report(save_run(), case / "truth.csv").text
    assert f"range of {np.linalg.norm([1, 3, 6]):.2f} mm. That is more than the 5 mm above which AAPM TG-76" in text
    assert "Range LR, AP, SI 1.00, 3.00, 6.00 mm" in text


def test_report_lists_false_locks(save_run, case):
    text = read_report(save_run(false_locks=[8, 9]), case / "truth.csv").text
    assert "Fail Outside tolerance: 95th percentile, False locks." in text
    assert "Maximum error (mm) 2.00 to 2.25 2 5.00" in text
    assert "false lock, error 5.00 mm" in text.partition("Worst frames")[2][:60]


def test_report_command_exits_with_zero_on_failed_tolerance(save_run, case, capsys):
    directory = save_run()
    assert main(["report", str(directory), "--truth", str(case / "truth.csv"), "--max-mean", "0.4"]) == 0
    assert capsys.readouterr().out.startswith("Fail. Outside tolerance: Mean error.")
    assert "0.50 mm ✗ at most 0.4 mm" in Page(directory / "report.html").text


def test_report_without_truth_makes_no_accuracy_claim(save_run, case):
    directory = save_run()
    crosstrack.evaluate(directory, case / "truth.csv")
    text = read_report(directory).text
    assert "makes no claim about accuracy" in text
    assert not any(claim in text for claim in ("Pass", "Mean error", "False lock", "Sensitivity"))


@pytest.mark.parametrize("offset_mm", [0, 0.2])
def test_report_rejects_tracker_output_as_truth(save_run, phantom, tmp_path, offset_mm):
    positions_ras = phantom.truth.positions_ras + np.array([0.3, 0.4, offset_mm])
    other_run = save_trajectory(tmp_path / "other", make_trajectory(phantom.truth.times_s, positions_ras))
    text = read_report(save_run(), other_run / "trajectory.csv").text
    assert "Accuracy not assessed The ground truth is not independent" in text


def test_report_lists_input_checksums(save_run, case):
    text = read_report(save_run(), case / "truth.csv").text
    for role, name in (("plane", "plane1.seq.nrrd"), ("plane", "plane2.seq.nrrd"), ("ground truth", "truth.csv")):
        assert f"SHA-256 of {role} {hashlib.sha256((case / name).read_bytes()).hexdigest()}" in text
    expected = ("Method fusion", "search_mm 15", f"CrossTrack {crosstrack.__version__}", "not a medical device")
    assert all(phrase in text for phrase in expected)


@pytest.mark.parametrize("has_images", [True, False])
def test_report_omits_names_of_format_1_record(save_run, case, tmp_path, has_images):
    directory = save_run()
    record = json.loads((directory / "run.json").read_text())
    for number, entry in enumerate(record["inputs"], start=1):
        path = (case / f"plane{number}.seq.nrrd").rename(case / f"Doe^Jane-{number}.seq.nrrd")
        entry["path"] = str(path)
        if not has_images:
            path.unlink()
    record["inputs"].append({"role": "tumor", "path": "/data/Doe^Jane.stl", "sha256": "00"})
    record["inputs"].append({"role": "initial", "node": "Doe^Jane", "sha256": "01"})
    (directory / "run.json").write_text(json.dumps(record | {"format": 1, "segment": "Doe^Jane"}))
    truth_path = (case / "truth.csv").rename(case / "Doe^Jane.csv")
    page = read_report(directory, truth_path, out=tmp_path / "Doe^Jane.html")
    assert ("image" in page.tags) == has_images
    assert not re.search(r"Doe\^|Jane-|\.nrrd|Jane\.csv", (tmp_path / "Doe^Jane.html").read_text("utf-8"))


@pytest.mark.parametrize("source", ["run_record", "simulation_record"])
def test_report_states_simulation_beside_verdict(save_run, case, source):
    if source == "simulation_record":
        write_simulation_record(case)
    page = read_report(save_run(simulation=SIMULATION if source == "run_record" else None), case / "truth.csv")
    assert "Pass (simulated data)" in get_verdict_text(page)
    assert "Exact. Assumed contrast. No window." in get_verdict_text(page)


def test_report_labels_simulated_amplitude_as_assumed(save_run):
    text = read_report(save_run(simulation=SIMULATION)).text
    assert "This amplitude is an assumed input of the simulation" in text
    assert "TG-76" not in text


def test_report_ignores_simulation_record_beside_other_files(save_run, case):
    write_simulation_record(case)
    truth_path = shutil.copy(case / "truth.csv", case / "measured.csv")
    assert "simulated" not in read_report(save_run(plane_count=0), truth_path).text


@pytest.mark.parametrize(
    ("columns", "expected_phrases"),
    [
        ({"localizations": "operator"}, ["Pass (surrogate)", "tracked as a surrogate"]),
        ({"localizations": "none"}, ["could not be localized"]),
        ({"failed_checks": np.where(np.arange(20) == 3, "frozen_image", "")}, ["'frozen_image' failed in 1 of 20"]),
    ],
)
def test_report_command_shows_tracker_warnings(save_run, case, capsys, columns, expected_phrases):
    directory = save_run(columns=columns)
    assert main(["report", str(directory), "--truth", str(case / "truth.csv")]) == 0
    for text in (capsys.readouterr().out, get_verdict_text(Page(directory / "report.html"))):
        assert [phrase for phrase in expected_phrases if phrase not in text] == []


def test_report_names_localization_source(save_run):
    assert "Localization: reference volume" in read_report(save_run(columns={"localizations": "reference"})).text


def test_report_escapes_markup(save_run, phantom):
    directory = save_run(model=replace(phantom.model, name=MARKUP), simulation={"caveat": "</table><script>"})
    page = read_report(directory)
    assert all(text in page.text for text in (MARKUP, "</table><script>"))
    assert (page.tags.count("img"), page.tags.count("script")) == (0, 1)


@pytest.mark.parametrize("corrupt_file", [lambda path: path.unlink(), lambda path: path.write_bytes(b"other")])
def test_report_omits_missing_or_changed_images(save_run, case, capsys, corrupt_file):
    directory = save_run()
    corrupt_file(case / "plane2.seq.nrrd")
    assert main(["report", str(directory), "--truth", str(case / "truth.csv")]) == 0
    page = Page(directory / "report.html")
    expected = "The images are omitted. The run's 'plane' input was not found"
    assert expected in page.text
    assert expected in capsys.readouterr().out
    assert "Mean error 0.50 mm" in page.text
    assert "image" not in page.tags


def test_report_finds_images_in_moved_result_directory(save_run, case):
    shutil.copytree(save_run(), case, dirs_exist_ok=True)
    assert "image" in read_report(case.rename(case.with_name("moved"))).tags


@pytest.mark.parametrize("names", [["."], ["plane2.seq.nrrd", "plane1.seq.nrrd"]])
def test_report_command_finds_images_by_option(save_run, case, names):
    directory = save_run()
    moved_case = case.rename(case.with_name("moved"))
    assert main(["report", str(directory), "--images", *(str(moved_case / name) for name in names)]) == 0
    assert "image" in Page(directory / "report.html").tags


def test_report_rejects_images_of_another_run(save_run, case):
    directory = save_run()
    (case / "plane2.seq.nrrd").write_bytes(b"other")
    with pytest.raises(crosstrack.InputError, match="was not found"):
        crosstrack.report(directory, images=case)


def test_report_accepts_recordings_in_memory(save_run, phantom, tmp_path):
    page = read_report(save_run(plane_count=0), phantom.truth, recordings=phantom.recordings, out=tmp_path / "qa.html")
    assert page.tags.count("image") == 2 * (20 + 4)


def test_report_marks_dropped_frames(save_run, phantom):
    first, second = phantom.recordings
    truncated = Recording.from_arrays([frame.pixels for frame in second][:15], second.times_s[:15], second.planes[0])
    player_text = read_report(save_run(), recordings=[first, truncated]).text.partition("Least certain")[0]
    assert player_text.count("No image") == 5


@pytest.mark.parametrize(
    ("run", "expected_phrases"),
    [
        ({"visible": False}, ["Fail", "support none of the positions", "the motion is unknown"]),
        ({"visible": np.arange(20) < 3}, ["range of at least", "Too few frames are known"]),
        ({"plane_count": 1}, ["Single plane"]),
        ({"relative_motion": True}, ["Relative motion: the model is not", "Displacement from the first position"]),
        ({"plane_count": 0, "command": "live", "finished": False}, ["was interrupted", "did not come from files"]),
    ],
)
def test_report_states_run_conditions(save_run, case, run, expected_phrases):
    directory = save_run(**run)
    text = read_report(directory).text
    assert [phrase for phrase in expected_phrases if phrase not in text] == []
    assert "Mean error 0.50 mm" in read_report(directory, case / "truth.csv").text


@pytest.mark.parametrize(("frame_count", "start_s"), [(1, 0), (2, 0), (620, 0), (50, 1.8e9)])
def test_report_of_static_trajectory_has_finite_values(tmp_path, frame_count, start_s):
    static = Trace(start_s + np.arange(frame_count) / 10, np.zeros((frame_count, 3)))
    directory = save_trajectory(tmp_path, make_trajectory(static.times_s, static.positions_ras))
    for truth in (None, static):
        html = crosstrack.report(directory, truth).read_text(encoding="utf-8")
        assert "the result has no run.json" in html
        html = re.sub(r'href="data:[^"]*"', "", html)
        assert not re.search(r"(?<![a-z])(nan|inf)(?![a-z])|e\+09", html)


def test_report_shows_errors_before_and_after_alignment(tmp_path):
    truth = make_irregular_trace(20)
    directory = save_trajectory(tmp_path, make_trajectory(truth.times_s, truth.positions_ras + np.array([0, 2, 0])))
    page = read_report(directory, truth, alignment=Alignment(fit_offset=True, fit_origin=True))
    assert "Raw: mean, 95th percentile 2.00, 2.00 mm Aligned: mean, 95th percentile 0.00, 0.00 mm" in page.text
    assert "hides latency" in get_verdict_text(page)
    assert "hides calibration bias" in get_verdict_text(page)


def test_report_states_assumptions_of_motion_management(tmp_path):
    truth = make_irregular_trace(62, fps=5)
    directory = save_trajectory(tmp_path, make_trajectory(truth.times_s, truth.positions_ras))
    text_without_truth = read_report(directory).text
    text_with_truth = read_report(directory, truth, beam=Beam(0.0)).text
    assert "an assumed latency of 300 ms" in text_without_truth
    assert "not a PTV margin. It excludes delineation, setup, calibration and deformation, and" in text_without_truth
    assert "without a ground truth, tracking error" not in text_with_truth
    assert "Tracking 100.0 % 0.00 0.00 0.00 0.00 0.00 0.00" in text_with_truth
    assert "Herk" not in text_without_truth + text_with_truth


@pytest.mark.parametrize(
    ("truth", "is_declared"), [(make_cycles([4] * 16, [9] * 16, fps=5), False), (make_irregular_trace(62, fps=5), True)]
)
def test_report_omits_motion_management_for_loop(tmp_path, truth, is_declared):
    directory = save_trajectory(tmp_path, make_trajectory(truth.times_s, truth.positions_ras))
    write_simulation_record(directory, looped=is_declared)
    text = read_report(directory, save_trace(directory / "truth.csv", truth)).text
    assert "looped cycle" in text
    assert "Tracking with prediction" not in text
    assert "Gate width (mm)" in text


def test_report_size_is_bounded_for_long_noisy_run(phantom, tmp_path):
    """The worst cases: binary noise, a random `visible` and the most embedded data. The loop skips the predictor."""
    rng, frame_count = np.random.default_rng(0), MAX_EMBEDDED_ROWS
    times_s = np.arange(frame_count) / 15
    planes = [make_plane(CENTER, axis, spacing_mm=0.2, shape=(320, 320)) for axis in ((-1, 0, 0), (0, 0, -1))]
    noise = list(255 * rng.integers(0, 2, (97, 320, 320), np.uint8))
    truth = Trace(times_s, CENTER + np.outer(np.sin(times_s), [0, 0, 5]))
    trajectory = make_trajectory(
        times_s, truth.positions_ras + rng.normal(0, 2, (frame_count, 3)), rng.random(frame_count) < 0.5, 1.0
    )
    directory = save_trajectory(save_result(tmp_path, make_trajectory([0], [CENTER]), phantom, []), trajectory)
    recordings = [Recording.from_arrays((noise * 104)[:frame_count], times_s, plane) for plane in planes]
    path = crosstrack.report(directory, truth, recordings=recordings)
    assert path.stat().st_size < 15e6
    assert MAX_PLAYER_FRAMES / 4 < Page(path).tags.count("image") / 2 < MAX_PLAYER_FRAMES


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--latency", "400"], "seconds (not ms)"),
        (["--truth", "absent.csv"], "absent.csv: There is no such file"),
        (["--fit-origin"], "require a ground truth"),
        (["--out", "trajectory.csv"], "must end in .html"),
    ],
)
def test_report_command_preserves_earlier_report_on_error(tmp_path, capsys, options, expected_message):
    path = crosstrack.report(save_trajectory(tmp_path, make_trajectory([0], [CENTER])))
    earlier_html = path.read_bytes()
    assert main(["report", str(tmp_path), *options]) == 1
    assert expected_message in capsys.readouterr().err
    assert path.read_bytes() == earlier_html


@pytest.mark.parametrize("name", ["report.html", "notes.html"])
def test_report_preserves_user_file(tmp_path, name):
    (save_trajectory(tmp_path, make_trajectory([0], [CENTER])) / name).write_text("<p>Notes</p>")
    with pytest.raises(crosstrack.InputError, match="did not write"):
        crosstrack.report(tmp_path, out=None if name == "report.html" else tmp_path / name)
    assert (tmp_path / name).read_text() == "<p>Notes</p>"


def test_report_omits_publication_metrics(save_run, case):
    text = read_report(save_run(), case / "truth.csv").text
    assert "Sensitivity 100.00 %" in text
    assert not re.search(r"\bpx\b|any cross-section", text)


def test_report_annotates_images(save_run):
    labels = read_report(save_run()).svg_labels
    first_index = labels.index("Plane 1: axial")
    assert labels[first_index : first_index + 12] == [
        *("Plane 1: axial", "R", "L", "A", "P", "10 mm"),
        *("Plane 2: sagittal", "S", "I", "A", "P", "10 mm"),
    ]


@pytest.mark.parametrize(
    ("truth", "expected_count"), [(make_breath_holds([20], [0], fps=5), 1), (make_cycles([20], [0]), 0)]
)
def test_report_shows_breath_holds_only_amid_breathing(tmp_path, truth, expected_count):
    directory = save_trajectory(tmp_path, make_trajectory(truth.times_s, truth.positions_ras))
    assert read_report(directory).text.count("Reproducibility") == expected_count
