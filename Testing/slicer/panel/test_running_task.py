import pytest

from CrossTrackLib.TrackResult import TrackResult
from support.panels import (
    select_case,
)
from support.slicer_host import load_case


def test_running_task_displays_newest_frame(panel, running_ui):
    assert running_ui.progressBar.maximum == 24
    assert panel.result.currentRowIndex == running_ui.progressBar.value - 1
    assert not running_ui.applyButton.enabled


def test_cancel_keeps_processed_frames(app, panel, running_ui):
    app.click(running_ui.cancelButton)

    assert 8 <= panel.result.table.GetNumberOfRows() < 24
    assert "of 24 frames; stopped after" in running_ui.summaryLabel.text
    assert running_ui.exportButton.enabled


def test_scene_close_aborts_running_task(app, panel, running_ui, scene, sphere_directory):
    scene.Clear()
    app.processEvents()

    assert (panel.runner.isBusy, panel.result, TrackResult.findAll()) == (False, None, [])
    select_case(panel, *load_case(sphere_directory))
    app.click(running_ui.applyButton)
    assert panel.result.table.GetNumberOfRows() == 24


@pytest.mark.parametrize("role", ["plane", "table", "positions"])
def test_node_deletion_during_run_raises_no_exception(app, panel, running_ui, case, scene, role):
    scene.RemoveNode({"plane": case[0][1], "table": panel.result.table, "positions": panel.result.positions}[role])

    app.wait_until(lambda: not panel.runner.isBusy)

    assert all("deleted" in error or "no longer" in error for error in app.errors)
    app.errors.clear()
