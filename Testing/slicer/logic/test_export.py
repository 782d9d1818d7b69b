import json

import numpy as np
import pytest
import slicer
from slicer import util

from crosstrack import InputError
from crosstrack.cli.main import main
from CrossTrackLib.TrackResult import TrackResult
from SRSDPLib import SRSDPLogic
from support import scenes
from support.file_writers import make_rigid_transform
from support.phantom import CENTER, make_moving_sphere, make_plane
from support.slicer_host import load_case

PATIENT_NAME = "Doe4711"


def run_commands(case_directory, output_directory):
    plane_arguments = [f"--plane={case_directory}/plane{number}.seq.nrrd" for number in (1, 2)]
    assert not main(
        ["track", *plane_arguments, f"--tumor={case_directory}/tumor.seg.nrrd", f"--out={output_directory}"]
    )
    assert not main(["evaluate", str(output_directory), f"--truth={case_directory}/truth.csv"])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_export_writes_files_of_command_line(logic, case, sphere_directory, tmp_path):
    run_commands(sphere_directory, tmp_path / "command")

    logic.export(logic.review(logic.track(*case), logic.loadTruth(sphere_directory / "truth.csv")), tmp_path / "module")

    files, expected_files = read_files(tmp_path / "module"), read_files(tmp_path / "command")
    assert files.keys() == expected_files.keys()
    assert files["trajectory.csv"] == expected_files["trajectory.csv"]


def test_review_metrics_match_command_line_for_unequal_pixels(logic, tmp_path):
    planes = [make_plane(CENTER, (-1, 0, 0), (0, -0.7, 0)), make_plane(CENTER, (0, 0, -1), spacing_mm=0.8)]
    directory = make_moving_sphere(0.8, planes=planes).save(tmp_path / "case")
    run_commands(directory, tmp_path / "command")
    expected = json.loads((tmp_path / "command/metrics.json").read_text())

    metrics = logic.review(logic.track(*load_case(directory)), logic.loadTruth(directory / "truth.csv")).metrics

    assert metrics.keys() == expected.keys()
    for key in ("mean_mm", "p95_mm", "motion_mm", "recall", "paper_distance_px"):
        assert metrics[key] == pytest.approx(expected[key], abs=1e-3), key


def test_export_after_reopening_writes_same_trajectory(logic, contact_loss_directory, tmp_path):
    logic.export(logic.track(*load_case(contact_loss_directory)), tmp_path / "before")
    scenes.reopen_scene(tmp_path)

    logic.export(*TrackResult.findAll(), tmp_path / "after")

    expected, actual = (
        np.loadtxt(tmp_path / name / "trajectory.csv", str, delimiter=",") for name in ("before", "after")
    )
    np.testing.assert_allclose(actual[1:, :7].astype(float), expected[1:, :7].astype(float), atol=1e-3)
    np.testing.assert_array_equal(actual[:, 7:], expected[:, 7:])


def test_export_rejects_result_whose_tumor_has_moved(logic, case, tmp_path):
    result = logic.track(*case)
    scenes.add_parent_transform(make_rigid_transform(0, (0, 0, 2)), case[1])

    with pytest.raises(InputError, match="changed since"):
        logic.export(result, tmp_path / "out")

    assert not (tmp_path / "out").exists()


def test_export_rejects_overwriting_input_from_earlier_export(logic, case, tmp_path):
    logic.export(logic.track(*case), tmp_path)
    model = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(tmp_path / "model.seg.nrrd"))

    with pytest.raises(InputError, match="this input"):
        logic.export(logic.track(case[0], model), tmp_path)


def create_review(module_name, logic, directory):
    """Return a module's Logic and its evaluation of the sphere's case, with all input nodes named after the patient."""
    planes, tumor, segment_id = load_case(directory)
    tumor.GetSegmentation().GetSegment(segment_id).SetName(f"{PATIENT_NAME}_liver")  # as on importing a surface file
    if module_name == "CrossTrack":
        ground_truth = logic.loadTruth(directory / "truth.csv")
    else:
        logic = SRSDPLogic()
        masks = [np.uint8(frame < 100) for frame in map(util.arrayFromVolume, scenes.get_items(planes[1]))]
        ijk_to_ras = scenes.get_ijk_to_ras(planes[1].GetNthDataNode(0))
        ground_truth = scenes.add_image_sequence(np.concatenate(masks), ijk_to_ras, scenes.get_index_values(planes[1]))
    for node, suffix in zip((*planes, tumor, ground_truth), ("axial", "sagittal", "liver", "truth"), strict=True):
        node.SetName(f"{PATIENT_NAME}_{suffix}")
    return logic, logic.review(logic.track(planes if module_name == "CrossTrack" else planes[1], tumor), ground_truth)


@pytest.fixture(params=["CrossTrack", "SRSDP"])
def logic_and_review(request, logic, tmp_path):
    return create_review(request.param, logic, make_moving_sphere(0.4).save(tmp_path / PATIENT_NAME))


def test_outputs_contain_no_node_or_file_name(logic_and_review, tmp_path):
    logic, review = logic_and_review
    output_directory = tmp_path / f"{PATIENT_NAME} result"

    logic.export(review, output_directory)
    report_path = logic.report(review, tmp_path / f"{PATIENT_NAME}.html")

    for name, content in {**read_files(output_directory), "report": report_path.read_bytes()}.items():
        assert PATIENT_NAME.lower().encode() not in name.lower().encode() + content.lower(), name
        assert tmp_path.name.encode() not in content, name


def test_export_keeps_segment_name_that_user_typed(logic, case, tmp_path):
    case[1].GetSegmentation().GetSegment(case[2]).SetName("GTV 2")

    logic.export(logic.track(*case), tmp_path)

    assert json.loads((tmp_path / "run.json").read_text())["segment"] == "GTV 2"


def test_export_rejects_overwriting_user_file(logic_and_review, tmp_path):
    logic, review = logic_and_review
    (output_directory := tmp_path / "result").mkdir()
    (output_directory / "metrics.json").write_text('{"reader": 2}')

    with pytest.raises(InputError, match="did not write"):
        logic.export(review, output_directory)

    assert read_files(output_directory) == {"metrics.json": b'{"reader": 2}'}


def test_export_replaces_earlier_export(logic_and_review, tmp_path):
    logic, review = logic_and_review
    logic.export(review, tmp_path / "result")

    logic.export(review.result, tmp_path / "result")

    assert "metrics.json" not in read_files(tmp_path / "result")


def test_report_rejects_overwriting_user_file(logic_and_review, tmp_path):
    logic, review = logic_and_review
    (tmp_path / "notes.html").write_text("<p>Notes</p>")

    with pytest.raises(InputError, match="did not write"):
        logic.report(review, tmp_path / "notes")

    assert (tmp_path / "notes.html").read_text("utf-8") == "<p>Notes</p>"


def test_report_appends_missing_suffix(logic, case, tmp_path):
    path = logic.report(logic.review(logic.track(*case)), tmp_path / "qa 1.2")

    assert list(tmp_path.iterdir()) == [path] == [tmp_path / "qa 1.2.html"]
