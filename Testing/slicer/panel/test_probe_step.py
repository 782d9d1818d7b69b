import html

import numpy as np
import pytest

from crosstrack.simulation.anatomy.synthetic_abdomen import LIVER_RAS
from CrossTrackLib.Simulation import Simulation
from CrossTrackLib.TrackResult import TrackResult
from support import scenes
from support.file_writers import make_rigid_transform
from support.slicer_host import load_case

CT_OFFSET_RAS = np.array([30.0, -20, 100])


@pytest.fixture
def panel(app, abdomen_ct, liver_tumor):
    """The panel, with a transformed CT and its segment selected."""
    panel = app.getModuleWidget("CrossTrack").panel
    scenes.add_parent_transform(make_rigid_transform(0, CT_OFFSET_RAS), abdomen_ct, liver_tumor)
    panel.ui.tumorSegmentSelector.setCurrentNode(liver_tumor)
    assert "Select a CT" in panel.ui.simulateButton.toolTip
    panel.ui.ctSelector.setCurrentNode(abdomen_ct)
    panel.ui.secondsSpinBox.value = 0.3
    panel.ui.fpsSpinBox.value = 10
    return panel


def test_simulated_case_is_tracked_in_world_coordinates(app, panel):
    panel.ui.secondsSpinBox.value = 1.5

    app.click(panel.ui.simulateButton)
    app.click(panel.ui.applyButton)

    assert panel.track.planes[0].GetNumberOfDataNodes() == 15
    first_truth_ras = scenes.read_table_positions(panel.ui.truthSelector.currentNode())[0]
    np.testing.assert_allclose(first_truth_ras, LIVER_RAS + CT_OFFSET_RAS, atol=0.5)
    assert panel.evaluation.metrics["mean_mm"] < 1.5


def test_simulation_note_follows_selected_images(app, panel, scene, sphere_directory, tmp_path):
    label = panel.ui.dataNoteLabel
    app.click(panel.ui.simulateButton)
    scenes.reopen_scene(tmp_path)
    assert "Simulated" in label.text

    scene.Clear()
    assert not label.visible
    panel.ui.plane1Selector.setCurrentNode(load_case(sphere_directory)[0][0])
    assert not label.visible


def test_simulated_result_is_labeled_without_ground_truth_and_replaced_with_its_case(app, panel, tmp_path):
    app.click(panel.ui.simulateButton)
    description = Simulation.findAll()[0].record["description"]
    panel.ui.truthSelector.setCurrentNode(None)
    app.click(panel.ui.applyButton)
    app.file_dialog.answers = [tmp_path / "page.html"]

    app.click(panel.ui.reportButton)
    assert description["truth_source"] in panel.ui.warningLabel.text
    assert description["truth_source"] in html.unescape((tmp_path / "page.html").read_text("utf-8"))

    app.click(panel.ui.simulateButton)
    assert (len(Simulation.findAll()), TrackResult.findAll(), panel.result) == (1, [], None)


def test_simulation_follows_breathing_trace(app, panel, tmp_path):
    (tmp_path / "breathing.txt").write_text("0 0 0\n1 0 -4\n2 0 -8\n")
    panel.ui.traceColumnsLineEdit.text = "r,a,s"
    panel.ui.traceRateSpinBox.value = 10
    app.file_dialog.answers = [tmp_path / "breathing.txt"]
    app.click(panel.ui.loadTraceButton)

    app.click(panel.ui.simulateButton)

    positions_ras = scenes.read_table_positions(panel.ui.truthSelector.currentNode())
    np.testing.assert_allclose(positions_ras - positions_ras[0], [(0, 0, 0), (1, 0, -4), (2, 0, -8)], atol=0.05)
