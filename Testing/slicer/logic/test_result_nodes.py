import numpy as np
import pytest
from slicer import util

from crosstrack.cli.main import main
from CrossTrackLib.nodes.Display import LOST_COLOR, TRACKED_COLOR
from CrossTrackLib.TrackResult import TrackResult
from support import scenes
from support.slicer_host import load_case


def test_track_table_has_trajectory_columns(logic, case):
    table = logic.track(*case).table.GetTable()

    names = list(map(table.GetColumnName, range(table.GetNumberOfColumns())))
    assert names == ["frame", "time_s", "r_mm", "a_mm", "s_mm", "visible", "sigma_mm", "localization", "failed_check"]


def test_track_table_matches_ground_truth(logic, case, phantom):
    result = logic.track(*case)

    assert scenes.compute_errors_mm(result, phantom.truth.positions_ras).max() < 1
    assert scenes.read_column(result.table, "visible").mean() > 0.8


def test_track_sequences_match_table(logic, case, phantom):
    result = logic.track(*case)

    table_ras = scenes.read_table_positions(result.table)
    visible = scenes.read_column(result.table, "visible") == 1
    for sequence in (result.positions, result.transforms):
        assert scenes.get_index_values(sequence) == scenes.get_index_values(case[0][0])
    points = [item.GetNthControlPointPosition(0) for item in np.array(scenes.get_items(result.positions))[visible]]
    np.testing.assert_allclose(points, table_ras[visible])
    displacements = [util.arrayFromTransformMatrix(item)[:3, 3] for item in scenes.get_items(result.transforms)]
    np.testing.assert_allclose(phantom.model.centroid_ras + displacements, table_ras, atol=1e-6)


def test_track_cross_sections_cover_lesion(logic, case, phantom):
    result = logic.track(*case)
    result.selectRow(20)

    for plane_index, (sequence, image) in enumerate(zip(result.outlines, result.images, strict=True)):
        mask = scenes.resample_segment(sequence.GetNthDataNode(20), case[2], image)
        pixels = util.arrayFromVolume(image)[0]
        assert 0.25 * mask.sum() == pytest.approx(phantom.truth.areas_mm2[20, plane_index], rel=0.12)
        assert pixels[mask].mean() < pixels[~mask].mean() - 30


def test_track_matches_command_line(logic, data, tmp_path):
    directory = data / "biplane" / "paper-both-gone"
    plane_arguments = [f"--plane={directory}/plane{number}.seq.nrrd" for number in (1, 2)]
    assert not main(["track", *plane_arguments, f"--tumor={directory}/tumor.seg.nrrd", f"--out={tmp_path}"])
    expected = np.genfromtxt(tmp_path / "trajectory.csv", delimiter=",", skip_header=1)

    result = logic.track(*load_case(directory, with_browsers=True))

    assert scenes.compute_errors_mm(result, expected[:, 2:5]).max() < 0.01
    assert [item.GetNumberOfControlPoints() for item in scenes.get_items(result.positions)] == expected[:, 5].tolist()


def assert_frame_display(result, row_index, is_visible):
    result.selectRow(row_index)
    assert result["positions.shown"].GetNumberOfControlPoints() == is_visible
    assert result["warnings.shown"].GetNumberOfControlPoints() == (not is_visible)
    assert result["outlines2.shown"].GetSegmentation().GetNumberOfSegments() == is_visible
    assert result["surface"].GetDisplayNode().GetColor() == pytest.approx(TRACKED_COLOR if is_visible else LOST_COLOR)


@pytest.mark.parametrize("is_reopened", [False, True])
def test_result_displays_lost_frames_as_lost(logic, contact_loss_directory, tmp_path, is_reopened):
    logic.track(*load_case(contact_loss_directory))
    if is_reopened:
        scenes.reopen_scene(tmp_path)
    (result,) = TrackResult.findAll()

    for row_index, is_visible in ((22, True), (12, False), (8, True)):
        assert_frame_display(result, row_index, is_visible)


def test_playback_modifies_neither_inputs_nor_result(logic, sphere_directory):
    planes, tumor, segment_id = load_case(sphere_directory, with_browsers=True)
    labelmap = tumor.GetBinaryLabelmapInternalRepresentation(segment_id)
    expected_inputs = list(map(scenes.compute_fingerprint, planes)), labelmap.GetMTime()
    result = logic.track(planes, tumor, segment_id)
    expected_matrices = list(map(util.arrayFromTransformMatrix, scenes.get_items(result.transforms)))

    scenes.create_transform(np.eye(4), result["transforms.shown"])  # an accidental drag of the proxy
    for browser in util.getNodesByClass("vtkMRMLSequenceBrowserNode") * 2:
        scenes.play_frames(browser)

    matrices = list(map(util.arrayFromTransformMatrix, scenes.get_items(result.transforms)))
    np.testing.assert_array_equal(matrices, expected_matrices)
    assert (list(map(scenes.compute_fingerprint, planes)), labelmap.GetMTime()) == expected_inputs


def test_track_replaces_result_with_same_settings(logic, case):
    logic.track(*case)
    expected_nodes = scenes.count_nodes()

    logic.track(*case)

    assert scenes.count_nodes() == expected_nodes


def test_track_keeps_results_with_other_settings(logic, case, phantom):
    planes, tumor, _ = case
    logic.track(planes, tumor)
    logic.track(planes, tumor, startRas=phantom.model.centroid_ras + 1)

    result = logic.track(planes[:1], tumor, confirmedStart=phantom.truth.positions_ras[0])

    assert [other.label for other in result.findComparable()] == ["fusion", "fusion 2", "fusion, confirmed, 1 plane"]


def test_track_groups_nodes_under_one_hierarchy_item(logic, case, scene):
    result = logic.track(*case)

    hierarchy = scene.GetSubjectHierarchyNode()
    parents = {hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) for node in result.nodes.values()}
    assert list(map(hierarchy.GetItemName, parents)) == ["CrossTrack: sphere"]


def test_reopened_result_plays_same_transforms(logic, contact_loss_directory, tmp_path):
    expected_ras = scenes.read_table_positions(logic.track(*load_case(contact_loss_directory)).table)

    scenes.reopen_scene(tmp_path)

    (result,) = TrackResult.findAll()
    for row_index in (20, 12, 7):
        result.selectRow(row_index)
        displacement = util.arrayFromTransformMatrix(result["transforms.shown"])[:3, 3]
        np.testing.assert_allclose(result.plannedRas + displacement, expected_ras[row_index], atol=1e-3)
