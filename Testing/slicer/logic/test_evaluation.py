import numpy as np
import pytest
import slicer

from crosstrack import InputError
from crosstrack.qa.settings import Alignment
from CrossTrackLib import CrossTrackLogic
from CrossTrackLib.TrackResult import TrackResult
from support import scenes
from support.file_writers import make_rigid_transform
from support.slicer_host import load_case


def load_trace(phantom, directory):
    return CrossTrackLogic().loadTruth(directory / "truth.csv")


def load_text_table(phantom, directory):
    """Load the file as Add Data does, with every column as text."""
    table = scenes.add_node("Table")
    storage = scenes.add_node("TableStorage")
    storage.SetFileName(str(directory / "truth.csv"))
    assert storage.ReadData(table)
    return table


def add_point_sequence(phantom, directory):
    nodes = [slicer.vtkMRMLMarkupsFiducialNode() for _ in phantom.truth.times_s]
    for node, position_ras in zip(nodes, phantom.truth.positions_ras, strict=True):
        node.AddControlPoint(position_ras - (5, 0, 0))
    sequence = scenes.add_sequence(nodes, phantom.truth.times_s)
    scenes.add_parent_transform(make_rigid_transform(0, (5, 0, 0)), scenes.add_browser(sequence).GetProxyNode(sequence))
    return sequence


def add_transform_sequence(phantom, directory):
    displacements = phantom.truth.positions_ras - phantom.model.centroid_ras
    nodes = [scenes.create_transform(make_rigid_transform(0, displacement)) for displacement in displacements]
    return scenes.add_sequence(nodes, phantom.truth.times_s)


def add_segmentation_sequence(phantom, directory):
    origins_ras = phantom.truth.positions_ras - 0.5
    nodes = [
        scenes.add_segmentation(np.ones((2, 2, 2)), make_rigid_transform(0, origin_ras)) for origin_ras in origins_ras
    ]
    return scenes.add_sequence(nodes, phantom.truth.times_s)


@pytest.mark.parametrize(
    "add_truth", [load_trace, load_text_table, add_point_sequence, add_transform_sequence, add_segmentation_sequence]
)
def test_review_reads_ground_truth_node(logic, case, phantom, sphere_directory, add_truth):
    result = logic.track(*case)

    review = logic.review(result, add_truth(phantom, sphere_directory))

    expected_mm = scenes.compute_errors_mm(result, phantom.truth.positions_ras)
    assert review.metrics["mean_mm"] == pytest.approx(expected_mm.mean(), abs=2e-3)
    assert expected_mm[review.worstRowIndex] == pytest.approx(expected_mm.max(), abs=2e-3)
    np.testing.assert_allclose(scenes.read_column(result["plotted"], "error"), expected_mm, atol=2e-3)


def test_review_displays_surface_at_true_position(logic, case, phantom, sphere_directory):
    result = logic.track(*case)
    logic.review(result, load_trace(phantom, sphere_directory))

    result.selectRow(17)

    bounds = np.zeros(6)
    result["true.surface"].GetRASBounds(bounds)
    np.testing.assert_allclose(bounds.reshape(3, 2).mean(axis=1), phantom.truth.positions_ras[17], atol=0.1)


def test_review_without_ground_truth_reports_no_accuracy(logic, case):
    review = logic.review(logic.track(*case))

    assert review.metrics is None
    assert "error" not in str(review.rows).lower() + review.describeRow(3)


def test_review_removes_previous_ground_truth_display(logic, case, phantom, sphere_directory):
    result = logic.track(*case)
    ground_truth = load_trace(phantom, sphere_directory)
    expected_nodes = scenes.count_nodes()
    logic.review(result, ground_truth)

    logic.review(result)

    assert scenes.count_nodes() == expected_nodes


def test_review_rejects_own_nodes_as_ground_truth(logic, case):
    result = logic.track(*case)

    for node in (result.table, result.positions):
        with pytest.raises(InputError, match="cannot be its ground truth"):
            logic.review(result, node)


def test_review_flags_other_result_as_ground_truth(logic, case, sphere_directory):
    other_result = logic.track(*load_case(sphere_directory), method="baseline")

    review = logic.review(logic.track(*case), other_result.table)

    assert any("tracker's output" in warning for warning in review.warnings)


@pytest.fixture
def contact_loss_review(logic, contact_loss_directory):
    return logic.review(logic.track(*load_case(contact_loss_directory)))


def test_worst_row_without_ground_truth_is_tracked_row_of_maximum_sigma(contact_loss_review):
    table = contact_loss_review.result.table
    tracked_sigmas_mm = scenes.read_column(table, "sigma_mm") * scenes.read_column(table, "visible")

    assert contact_loss_review.worstRowIndex == tracked_sigmas_mm.argmax()


def test_find_next_flagged_row_wraps_around(contact_loss_review):
    first_lost_index = scenes.read_column(contact_loss_review.result.table, "visible").argmin()

    assert list(map(contact_loss_review.findNextFlaggedRow, (9, 10, 23))) == [10, 11, first_lost_index]


def test_describe_row_labels_lost_frame(contact_loss_review):
    assert contact_loss_review.describeRow(11).startswith("LOST")


def test_review_names_failed_check(logic, case):
    result = logic.track(*case)
    result.table.GetTable().GetColumnByName("failed_check").SetValue(5, "frozen_image")

    review = logic.review(result)

    assert any("'frozen_image' failed in 1 of 24" in warning for warning in review.warnings)
    assert "frozen image" in review.describeRow(5)


def test_review_aligns_phantom_trace(logic, case, phantom, tmp_path):
    right, anterior, superior = (phantom.truth.positions_ras - phantom.model.centroid_ras).T
    np.savetxt(tmp_path / "robot.txt", np.column_stack([phantom.truth.times_s + 40, -right, superior, anterior]))
    result = logic.track(*case)
    ground_truth = logic.loadTruth(tmp_path / "robot.txt", "time,r,a,s")

    review = logic.review(result, ground_truth, alignment=Alignment(-40, phantom.model.centroid_ras, "LSA"))

    expected_mm = scenes.compute_errors_mm(result, phantom.truth.positions_ras).mean()
    assert review.metrics["mean_mm"] == pytest.approx(expected_mm, abs=2e-3)


def test_reopened_result_keeps_wall_clock_times(logic, phantom, case, tmp_path):
    times_s = 50_000 + phantom.truth.times_s
    index_values = [f"{time_s:.4f}" for time_s in times_s]
    planes = [
        scenes.add_image_sequence(scenes.get_pixels(recording), recording.planes[0].ijk_to_ras, index_values, name)
        for name, recording in zip(("Axial", "Sagittal"), phantom.recordings, strict=True)
    ]
    np.savetxt(tmp_path / "truth.txt", np.column_stack([times_s, phantom.truth.positions_ras]))
    result = logic.track(planes, *case[1:])
    expected_mm = logic.review(result, logic.loadTruth(tmp_path / "truth.txt", "time,r,a,s")).metrics["mean_mm"]

    scenes.reopen_scene(tmp_path)

    (result,) = TrackResult.findAll()
    metrics = logic.review(result, slicer.util.getNode("truth.txt")).metrics
    assert metrics["mean_mm"] == pytest.approx(expected_mm, abs=2e-3)
    for row_index, position_ras in enumerate(scenes.read_table_positions(result.table)):
        result.selectRow(row_index)
        displacement = slicer.util.arrayFromTransformMatrix(result["transforms.shown"])[:3, 3]
        np.testing.assert_allclose(result.plannedRas + displacement, position_ras, atol=2e-3)
