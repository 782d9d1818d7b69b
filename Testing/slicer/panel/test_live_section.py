import numpy as np
import pytest
from slicer import util

from support import scenes
from support.panels import TRACK_STEP, select_step, set_initial_position

LIVE_TAB = 1


def test_live_tab_withdraws_confirmation_on_recorded_images(app, ui, phantom):
    set_initial_position(app, ui, phantom.truth.positions_ras[0])
    app.click(ui.confirmStartCheckBox)

    ui.sourceTabWidget.currentIndex = LIVE_TAB

    assert not ui.confirmStartCheckBox.checked


def test_live_button_requires_volume_for_each_plane(ui):
    ui.sourceTabWidget.currentIndex = LIVE_TAB
    ui.live1Selector.setCurrentNode(scenes.add_node("ScalarVolume"))

    assert "volume for each plane" in ui.liveButton.toolTip


@pytest.fixture
def live_clock_s(app, panel, ui, phantom):
    """Stream all frames with a confirmed start and recording enabled. Returns the clock's time in a list."""
    volumes = [scenes.add_node("ScalarVolume", name) for name in ("Left", "Right")]
    ui.live1Selector.setCurrentNode(volumes[0])
    ui.live2Selector.setCurrentNode(volumes[1])
    ui.recordCheckBox.checked = True
    ui.sourceTabWidget.currentIndex = LIVE_TAB
    for volume, recording in zip(volumes, phantom.recordings, strict=True):
        scenes.create_volume(scenes.get_pixels(recording)[0][np.newaxis], recording.planes[0].ijk_to_ras, volume)
    select_step(app, panel, TRACK_STEP)
    clock_s = [0.0]
    start_live = panel.logic.startLive
    panel.logic.startLive = lambda *arguments, **options: start_live(*arguments, **options, clock=lambda: clock_s[0])
    set_initial_position(app, ui, phantom.truth.positions_ras[0])
    app.click(ui.confirmStartCheckBox)
    app.click(ui.liveButton)
    for count, frames in enumerate(zip(*phantom.recordings, strict=True), start=1):
        clock_s[0] += 1 / 15
        for volume, frame in zip(volumes, frames, strict=True):
            scenes.create_volume(frame.pixels[np.newaxis], frame.plane.ijk_to_ras, volume)
        app.wait_until(lambda count=count: f"; {count} processed" in ui.liveDetailLabel.text)
    return clock_s


def test_live_state_becomes_stale_without_images(app, ui, live_clock_s):
    assert ui.liveStateLabel.text == "TRACKED"

    live_clock_s[0] += 5

    app.wait_until(lambda: ui.liveStateLabel.text.startswith("STALE"))


def test_live_section_shows_cause_of_invalid_pose(app, ui, live_clock_s):
    volume = ui.live1Selector.currentNode()
    volume.SetAttribute("OpenIGTLink.ProbeToTrackerTransformStatus", "MISSING")
    live_clock_s[0] += 1 / 15

    util.updateVolumeFromArray(volume, util.arrayFromVolume(volume).copy())

    app.wait_until(lambda: "'ProbeToTrackerTransformStatus' is 'MISSING'" in ui.liveWarningLabel.text)
    assert ui.liveWarningLabel.visible


def test_live_tracking_disables_apply_and_hides_planned_segment(ui, case, live_clock_s):
    assert "Stop live" in ui.applyButton.toolTip
    assert not case[1].GetDisplayVisibility()
    assert not util.getNode("sphere at start").GetDisplayVisibility()
    assert util.getNode("sphere live").GetDisplayVisibility()


def test_live_stop_stores_recording_as_result(app, ui, live_clock_s):
    app.click(ui.liveButton)

    assert "of 24 frames" in ui.summaryLabel.text
    assert "surrogate" in ui.warningLabel.text
    assert (ui.liveButton.text, ui.confirmStartCheckBox.checked) == ("Start", False)
