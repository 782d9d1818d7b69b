from slicer import util

from CrossTrackLib.TrackResult import TrackResult
from support import scenes
from support.panels import REVIEW_STEP, select_method


def list_data_nodes():
    node_types = ("Markups", "Transform", "Segmentation", "Model", "Sequence", "PlotSeries")
    nodes = [node for node_type in node_types for node in util.getNodesByClass(f"vtkMRML{node_type}Node")]
    return [node for node in nodes if not node.GetHideFromEditors()]


def test_deleting_result_hierarchy_item_removes_all_its_nodes(app, panel, ui, case, scene):
    scenes.add_browser(*case[0])
    expected_nodes = list_data_nodes()
    app.click(ui.applyButton)

    scene.GetSubjectHierarchyNode().RemoveItem(panel.result.hierarchyItem)
    app.processEvents()

    assert list_data_nodes() == expected_nodes


def test_deleting_only_result_table_keeps_sequences(app, panel, ui, scene):
    app.click(ui.applyButton)
    positions = panel.result.positions

    scene.RemoveNode(panel.result.table)
    app.processEvents()

    assert scene.IsNodePresent(positions)


def get_settings(ui):
    return ui.methodComboBox.currentText, ui.falseLockSpinBox.value, ui.axesLineEdit.text


def test_scene_close_resets_settings(ui, scene):
    ui.methodComboBox.currentIndex = 3
    ui.falseLockSpinBox.value = 2.5

    scene.Clear()

    assert get_settings(ui) == ("fusion", 3, "")


def test_reopened_scene_restores_panel(app, panel, ui, sphere_directory, tmp_path):
    select_method(ui, "baseline")
    ui.falseLockSpinBox.value = 2.5
    ui.axesLineEdit.text = "R,A,S"
    ui.truthSelector.setCurrentNode(panel.logic.loadTruth(sphere_directory / "truth.csv"))
    app.click(ui.applyButton)
    expected_summary = ui.summaryLabel.text

    scenes.reopen_scene(tmp_path)

    assert get_settings(ui) == ("baseline", 2.5, "R,A,S")
    assert (ui.stepTabWidget.currentIndex, ui.summaryLabel.text) == (REVIEW_STEP, expected_summary)
    panel.result.browser.SetSelectedItemNumber(4)
    assert ui.frameLabel.text.startswith("Frame 4.")
    app.click(ui.applyButton)
    assert len(TrackResult.findAll()) == 1
