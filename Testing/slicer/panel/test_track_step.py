import numpy as np
import pytest
from slicer import util

from support import file_writers, scenes
from support.panels import TRACK_STEP, select_step, set_initial_position
from support.slicer_host import load_case


def test_apply_button_names_missing_input(panel, case):
    ui = panel.ui
    planes, tumor, _ = case
    for expected_text, selector, node in [
        ("tumor's segment", ui.tumorSegmentSelector, tumor),
        ("plane 1", ui.plane1Selector, scenes.add_node("Sequence", "Blank")),
        ("'Blank' contains no images", ui.plane1Selector, planes[0]),
        ("plane 2", ui.plane2Selector, planes[0]),
        ("two different", ui.plane2Selector, planes[1]),
    ]:
        assert not ui.applyButton.enabled
        assert expected_text in ui.applyButton.toolTip
        assert expected_text in ui.applyHintLabel.text
        selector.setCurrentNode(node)
    assert ui.applyButton.enabled
    assert not ui.applyHintLabel.visible


def test_initial_position_is_start_hint(app, panel, ui, phantom):
    start_ras = phantom.model.centroid_ras + np.array([2, -1, 3])
    set_initial_position(app, ui, start_ras)

    app.click(ui.applyButton)

    np.testing.assert_allclose(panel.result.record["startRas"], start_ras)
    assert panel.result.record["localization"] == "model"


def test_track_step_shows_model_at_proposed_position(app, panel, ui, case, phantom):
    scenes.add_parent_transform(file_writers.make_rigid_transform(0, (3, -2, 2)), case[1])

    select_step(app, panel, TRACK_STEP)

    bounds = np.zeros(6)
    util.getNode("sphere at start").GetRASBounds(bounds)
    np.testing.assert_allclose(bounds.reshape(3, 2).mean(axis=1), phantom.truth.positions_ras[0], atol=0.5)
    assert not case[1].GetDisplayVisibility()
    assert "PlotView" not in app.layouts.logic.GetLayoutNode().GetCurrentLayoutDescription()


def test_track_step_shows_proposal_error_without_dialog(app, panel, ui, case):
    scenes.add_parent_transform(file_writers.make_rigid_transform(0, (300, 0, 300)), case[1])

    select_step(app, panel, TRACK_STEP)

    assert "mm from the images" in ui.startLabel.text


def test_track_step_keeps_dragged_position(app, panel, ui, phantom):
    set_initial_position(app, ui, phantom.model.centroid_ras + 3)
    ui.frameRateSpinBox.value = 15

    select_step(app, panel, TRACK_STEP)

    np.testing.assert_allclose(panel.track.localization.startPoint.positionRas, phantom.model.centroid_ras + 3)


def test_unconfirmed_proposal_is_not_passed_to_tracker(app, panel, ui, phantom):
    set_initial_position(app, ui, phantom.model.centroid_ras + 3)

    app.click(ui.initialPositionButton)
    app.click(ui.applyButton)

    np.testing.assert_allclose(panel.result.record["startRas"], phantom.model.centroid_ras)


def test_initial_position_shows_model_on_first_frame(app, ui, case, phantom):
    browser = scenes.add_browser(*case[0])
    browser.SetSelectedItemNumber(12)

    set_initial_position(app, ui, phantom.model.centroid_ras + 3)

    assert browser.GetSelectedItemNumber() == 0
    bounds = np.zeros(6)
    util.getNode("sphere at start").GetRASBounds(bounds)
    np.testing.assert_allclose(bounds.reshape(3, 2).mean(axis=1), phantom.model.centroid_ras + 3, atol=0.1)


def test_confirmed_position_shows_surrogate_warning(app, panel, ui, phantom):
    assert not ui.confirmStartCheckBox.enabled
    set_initial_position(app, ui, phantom.truth.positions_ras[0])
    app.click(ui.confirmStartCheckBox)

    app.click(ui.applyButton)

    assert panel.result.record["localization"] == "operator"
    assert "surrogate" in ui.warningLabel.text


def test_confirmation_returns_to_first_frame(app, ui, phantom):
    set_initial_position(app, ui, phantom.truth.positions_ras[0])
    browser = app.sequences.toolbar_browser
    browser.SetSelectedItemNumber(12)

    app.click(ui.confirmStartCheckBox)

    assert browser.GetSelectedItemNumber() == 0


def test_confirmation_is_withdrawn_for_other_images(app, ui, phantom, sphere_directory):
    set_initial_position(app, ui, phantom.truth.positions_ras[0])
    app.click(ui.confirmStartCheckBox)

    ui.plane1Selector.setCurrentNode(load_case(sphere_directory)[0][0])

    assert not ui.confirmStartCheckBox.checked


def test_sphere_is_tracked_without_segment(app, panel, ui, phantom):
    ui.tumorSegmentSelector.setCurrentNode(None)
    ui.sphereSpinBox.value = 20
    assert "initial position" in ui.applyButton.toolTip
    set_initial_position(app, ui, phantom.truth.positions_ras[0])
    app.click(ui.confirmStartCheckBox)

    app.click(ui.applyButton)

    assert scenes.compute_errors_mm(panel.result, phantom.truth.positions_ras).max() < 1
    assert "Relative motion" in ui.warningLabel.text


def test_reference_volume_selector_is_passed_to_tracker(app, panel, ui, phantom):
    noise = np.random.default_rng(0).uniform(0, 255, (60, 60, 60))
    ijk_to_ras = file_writers.make_rigid_transform(0, phantom.model.centroid_ras - 30)
    ui.referenceVolumeSelector.setCurrentNode(scenes.create_volume(noise, ijk_to_ras, scenes.add_node("ScalarVolume")))

    app.click(ui.applyButton)

    assert panel.result.record["localization"] == "reference"


@pytest.mark.parametrize(
    ("text", "expected_message"), [("speed", "NAME=NUMBER"), ("Magic = 1,5", "no parameter 'magic'")]
)
def test_invalid_parameters_show_error_dialog(app, ui, text, expected_message):
    ui.parametersLineEdit.text = text

    app.click(ui.applyButton)

    assert expected_message in app.errors.pop()
    assert ui.applyButton.enabled
