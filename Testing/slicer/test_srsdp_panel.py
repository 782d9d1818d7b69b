from dataclasses import replace

import numpy as np
import pytest
import slicer
from slicer import util

from crosstrack.contour.methods import DEFAULT_METHOD
from crosstrack.qa.settings import Tolerances
from CrossTrackLib.nodes import Display
from SRSDPLib.ContourResult import ContourResult
from support import scenes
from support.fake_slicer.strict import unwrap
from support.panels import get_plotted_series, select_step

SAGITTAL = 1


@pytest.fixture
def panel(app):
    return app.getModuleWidget("SRSDP").panel


@pytest.fixture(scope="module")
def masks(phantom):
    plane = phantom.recordings[SAGITTAL].planes[0]
    return np.uint8(
        [
            np.linalg.norm(plane.compute_pixel_centers_ras() - center, axis=-1) < 10
            for center in phantom.truth.positions_ras
        ]
    )


@pytest.fixture
def editor(scene):
    """Segment Editor's settings, which that module creates when it is first opened."""
    node = slicer.vtkMRMLSegmentEditorNode()
    node.SetSingletonTag("SegmentEditor")
    yield scene.AddNode(node)
    scene.RemoveNode(node)


def paint_segment(editor, mask):
    target = editor.GetSegmentationNode(), editor.GetSelectedSegmentID(), editor.GetSourceVolumeNode()
    util.updateSegmentBinaryLabelmapFromArray(mask[np.newaxis], *target)


@pytest.fixture
def ui(app, panel, case, editor, masks):
    """The panel's widgets, after the user has contoured frame 9 and then selected frame 20."""
    frames = case[0][SAGITTAL]
    panel.ui.framesSelector.setCurrentNode(frames)
    app.click(panel.ui.drawButton)
    (browser,) = util.getNodesByClass("vtkMRMLSequenceBrowserNode")
    browser.SetSelectedItemNumber(9)
    paint_segment(editor, masks[9])
    browser.SetSelectedItemNumber(20)
    return panel.ui


@pytest.fixture
def evaluated_ui(app, panel, ui, masks, phantom):
    """The panel's widgets, after tracking and selecting reference masks."""
    app.click(ui.applyButton)
    ijk_to_ras = phantom.recordings[SAGITTAL].planes[0].ijk_to_ras
    ui.referenceSelector.setCurrentNode(
        scenes.add_image_sequence(masks, ijk_to_ras, scenes.get_index_values(panel.frames))
    )
    return ui


def test_draw_button_requires_frames(panel):
    assert "sequence of frames" in panel.ui.drawButton.toolTip


def test_apply_button_requires_segment(panel, case):
    panel.ui.framesSelector.setCurrentNode(case[0][SAGITTAL])

    assert "draw one" in panel.ui.applyButton.toolTip


def test_draw_button_records_edited_frame(app, ui):
    assert (app.selected_modules, ui.frameSpinBox.value) == (["SegmentEditor"], 9)


def test_summary_shows_contour_metrics(panel, evaluated_ui):
    assert "24 of 24 frames" in evaluated_ui.summaryLabel.text
    assert "HD95" in evaluated_ui.summaryLabel.text and "Hausdorff" in evaluated_ui.detailsLabel.text
    assert panel.evaluation.metrics["dice"] > 0.9


def test_apply_fits_plot_to_all_frames(app, panel, single_frame_steps, evaluated_ui):
    plot = app.layouts.plot_widget.view
    areas_mm2 = np.array([scenes.read_column(panel.result["plotted"], name) for name in ("area1", "reference1")])

    assert plot.x_range == pytest.approx((0, 1.22 * 23 / 15), abs=1e-3)  # with the margin for the legend
    assert plot.y_range == pytest.approx((areas_mm2.min(), areas_mm2.max()))


def test_review_shows_label_map_reference_as_contour(panel, evaluated_ui, masks):
    panel.result.selectRow(5)

    reference = panel.result["references.shown"]
    segment_id = reference.GetSegmentation().GetNthSegmentID(0)
    assert reference.GetDisplayVisibility()
    assert reference.GetSegmentation().GetSegment(segment_id).GetColor() == Display.GROUND_TRUTH_COLOR
    np.testing.assert_array_equal(scenes.resample_segment(reference, segment_id, panel.result.images[0]), masks[5])


def test_deselected_reference_leaves_no_contour_or_curve(app, panel, evaluated_ui):
    evaluated_ui.referenceSelector.setCurrentNode(None)

    assert not panel.result.has("references.shown")
    assert set(get_plotted_series(app)) == {"Tumor", "current frame"}


def test_dice_plot_fits_coefficients(app, panel, evaluated_ui):
    evaluated_ui.plotComboBox.currentIndex = evaluated_ui.plotComboBox.findText("Dice")

    dice = panel.evaluation.evaluation.dice
    assert app.layouts.plot_widget.view.y_range == pytest.approx((np.nanmin(dice), np.nanmax(dice)))


def test_track_step_shows_initial_contour_without_result(app, panel, evaluated_ui):
    select_step(app, panel, 1)

    assert panel.result.currentRowIndex == 9
    assert panel.controls.segment[0].GetDisplayVisibility()
    assert not panel.result["segmentations.shown"].GetDisplayVisibility()


def test_reference_selector_omits_frames_and_own_sequences(evaluated_ui):
    selector = evaluated_ui.referenceSelector

    names = [node.GetName() for node in unwrap(selector).nodes if node is not None]
    assert sorted(names) == ["Images", "plane1"]


def test_apply_selects_result_browser_for_playback(app, panel, ui):
    app.click(ui.applyButton)

    assert app.sequences.toolbar_browser is panel.result.browser


def test_resume_applies_correction(app, panel, evaluated_ui, editor, masks):
    panel.result.selectRow(21)
    app.click(evaluated_ui.correctButton)
    assert evaluated_ui.correctionLabel.text == "Frame 21 is being corrected."
    paint_segment(editor, np.roll(masks[21], 15, axis=0))

    app.click(evaluated_ui.resumeButton)

    app.click(evaluated_ui.worstFrameButton)
    assert panel.result.currentRowIndex >= 21
    assert not evaluated_ui.correctionLabel.visible


def test_next_flagged_button_selects_uncertain_frame(app, panel, ui):
    app.click(ui.applyButton)
    assert not ui.nextLostButton.enabled
    (segment_masks,) = panel.result.run.outlines.values()
    segment_masks[15] = replace(segment_masks[15], uncertain=True)
    app.click(ui.resumeButton)

    app.click(ui.nextLostButton)

    assert ui.frameLabel.text.startswith("Frame 15. UNCERTAIN")


def test_export_buttons_write_metrics(app, evaluated_ui, tmp_path):
    app.file_dialog.answers = [tmp_path / "out", tmp_path / "page.html"]

    app.click(evaluated_ui.exportButton)
    app.click(evaluated_ui.reportButton)

    assert {"masks.seq.nrrd", "metrics.json"} <= {path.name for path in (tmp_path / "out").iterdir()}
    assert "Dice" in (tmp_path / "page.html").read_text("utf-8")


def test_sample_data_result_is_labeled_simulated(app, panel):
    app.sample_data.sources["SRSDP example"].download(None)
    app.wait_until(lambda: not panel.runner.isBusy)

    app.click(panel.ui.applyButton)

    assert "simulated" in panel.ui.warningLabel.text


def test_resume_completes_canceled_run_in_reopened_scene(app, panel, ui, single_frame_steps, tmp_path):
    app.click(ui.applyButton, wait=False)
    app.wait_until(lambda: ui.progressBar.value >= 5)
    app.click(ui.cancelButton)
    scenes.reopen_scene(tmp_path)
    assert ui.frameSpinBox.value == 9
    assert 5 <= panel.result.segmentations.GetNumberOfDataNodes() < 24
    app.click(ui.resumeButton)
    assert "24 of 24 frames" in ui.summaryLabel.text


def test_scene_close_aborts_running_task(app, panel, ui, scene, single_frame_steps):
    app.click(ui.applyButton, wait=False)
    app.wait_until(lambda: ui.progressBar.value >= 3)
    scene.Clear()
    app.processEvents()
    assert (panel.runner.isBusy, panel.result, ContourResult.findAll()) == (False, None, [])


def test_initial_frame_follows_selected_segmentation(app, panel, ui, case):
    segmentation, segment_id = panel.controls.segment
    app.click(ui.applyButton)
    panel.result.selectRow(20)
    ui.tumorSegmentSelector.setCurrentSegmentID("")
    ui.tumorSegmentSelector.setCurrentSegmentID(segment_id)
    assert ui.frameSpinBox.value == 9
    ui.tumorSegmentSelector.setCurrentNode(case[1])
    assert ui.frameSpinBox.value == 20
    ui.tumorSegmentSelector.setCurrentNode(segmentation)
    assert ui.frameSpinBox.value == 9


def test_widgets_represent_core_defaults(panel):
    assert (panel.method, panel.getReportOptions()["tolerances"]) == (DEFAULT_METHOD, Tolerances())
