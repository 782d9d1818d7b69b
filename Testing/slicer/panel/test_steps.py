import pytest
from scipy.spatial.distance import pdist

from crosstrack.qa.settings import Beam, Tolerances
from crosstrack.reports.signature import SignatureBlock
from crosstrack.simulation.settings import SimulationSettings
from crosstrack.tracking.methods import DEFAULT_METHOD
from CrossTrackLib.nodes import Display
from support import scenes
from support.fake_slicer.strict import unwrap
from support.panels import REVIEW_STEP, TRACK_STEP, select_step


def test_widgets_represent_core_defaults(panel):
    assert panel.method == DEFAULT_METHOD
    assert panel.getReportOptions() == {"tolerances": Tolerances(), "beam": Beam(), "signature": SignatureBlock()}
    assert panel.probe.settings == SimulationSettings()


@pytest.mark.parametrize("step_index", range(4))
def test_step_keeps_progress_in_view_on_small_screen(app, panel, step_index):
    from CrossTrackLib.ui.PanelControls import setLabelText  # imports qt, which exists only in the application

    setLabelText(panel.ui.warningLabel, "warning " * 200)
    select_step(app, panel, step_index)

    minimum_size = unwrap(panel.widget).minimumSizeHint()

    assert minimum_size.width() <= 450
    assert minimum_size.height() <= 300
    assert panel.ui.progressBar.visible
    assert panel.ui.cancelButton.visible


def test_example_leads_from_track_step_to_review(app, panel):
    ui = panel.ui

    app.click(ui.exampleButton)
    assert ui.stepTabWidget.currentIndex == TRACK_STEP
    assert "localizes the tumor" in ui.startLabel.text
    assert ui.ctSelector.currentNode().GetName() == "Example CT"

    app.click(ui.applyButton)
    assert ui.stepTabWidget.currentIndex == REVIEW_STEP
    assert panel.evaluation.metrics["mean_mm"] < 1


def test_data_probe_is_restored_on_exit(app, panel):
    assert not app.is_data_probe_visible

    app.getModuleWidget("CrossTrack").exit()

    assert app.is_data_probe_visible


def test_selectors_list_only_valid_nodes(app, panel, evaluated_ui, abdomen_ct):
    scenes.add_node("Table", "Notes")
    app.processEvents()

    def list_names(selector):
        return [node.GetName() for node in unwrap(selector).nodes if node is not None]

    ui = evaluated_ui
    assert list_names(ui.truthSelector) == list_names(ui.traceSelector) == ["truth.csv"]
    assert list_names(ui.plane1Selector) == [plane.GetName() for plane in panel.track.planes]
    assert list_names(ui.ctSelector) == list_names(ui.referenceVolumeSelector) == ["CT"]
    assert list_names(ui.live1Selector) == [image.GetName() for image in panel.result.images]
    assert list_names(unwrap(ui.tumorSegmentSelector).selector) == [panel.controls.segment[0].GetName()]


def test_colors_have_one_meaning_each():
    colors = [value for name, value in vars(Display).items() if name.endswith("_COLOR")]
    colors += Display.RESULT_COLORS[1:]

    assert pdist(colors).min() > 0.2
