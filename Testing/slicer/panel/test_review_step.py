import json
import re

import numpy as np
import pytest
from slicer import util

from CrossTrackLib.TrackResult import TrackResult
from support import scenes
from support.panels import (
    get_plotted_series,
    select_case,
    select_method,
)
from support.slicer_host import load_case


def test_review_step_is_inactive_without_result(ui):
    assert "Track first" in ui.exportButton.toolTip
    assert not ui.warningLabel.visible


def test_summary_shows_mean_error(panel, evaluated_ui):
    assert f"{panel.evaluation.metrics['mean_mm']:.2f} mm" in evaluated_ui.summaryLabel.text


def test_import_clears_ground_truth_metrics(app, evaluated_ui, sphere_directory):
    assert "Mean error" in evaluated_ui.summaryLabel.text
    app.file_dialog.answers = [[sphere_directory / "plane1.seq.nrrd"]]

    app.click(evaluated_ui.importFilesButton)

    assert evaluated_ui.truthSelector.currentNode() is None
    assert "error" not in evaluated_ui.summaryLabel.text


def test_worst_frame_button_selects_maximum_error(app, panel, evaluated_ui):
    app.click(evaluated_ui.worstFrameButton)

    expected_index = np.argmax(scenes.read_column(panel.result["plotted"], "error"))
    assert evaluated_ui.frameLabel.text.startswith(f"Frame {expected_index}.")
    assert scenes.read_column(panel.result["cursor"], "x")[0] == pytest.approx(expected_index / 15, abs=1e-3)


def test_next_lost_button_selects_lost_frame(app, panel, evaluated_ui):
    panel.result.selectRow(9)

    app.click(evaluated_ui.nextLostButton)

    assert evaluated_ui.frameLabel.text.startswith("Frame 10. LOST")


def test_export_button_writes_displayed_metrics(app, panel, evaluated_ui, tmp_path):
    app.file_dialog.answers = [tmp_path]

    app.click(evaluated_ui.exportButton)

    assert json.loads((tmp_path / "metrics.json").read_text())["mean_mm"] == panel.evaluation.metrics["mean_mm"]


def test_report_button_applies_tolerances_and_signature(app, panel, evaluated_ui, tmp_path):
    app.file_dialog.answers = [tmp_path / "page.html"]
    evaluated_ui.meanToleranceSpinBox.value = 0.77
    evaluated_ui.signerLineEdit.text = "Physicist on duty"

    app.click(evaluated_ui.reportButton)

    page = (tmp_path / "page.html").read_text("utf-8")
    assert f"{panel.evaluation.metrics['mean_mm']:.2f}" in page
    assert "0.77" in page
    assert "Physicist on duty" in page
    assert "page.html" in evaluated_ui.exportedLabel.text


def test_apply_aligns_slice_views_with_planes(app, panel, ui, phantom):
    app.click(ui.applyButton)

    for name, image, recording in zip(("Red", "Yellow"), panel.result.images, phantom.recordings, strict=True):
        view = app.layouts.sliceWidget(name)
        plane = recording.planes[0]
        assert view.mrmlSliceCompositeNode().GetBackgroundVolumeID() == image.GetID()
        right, up, normal, center = util.arrayFromVTKMatrix(view.mrmlSliceNode().GetSliceToRAS())[:3].T
        np.testing.assert_allclose([right, -up], plane.pixel_axes_ras / 0.5, atol=1e-6)
        assert (center - plane.origin_ras) @ normal == pytest.approx(0, abs=1e-6)


def test_apply_fits_plot_to_run_without_lost_frames(app, panel, ui, phantom, single_frame_steps):
    app.click(ui.initialPositionButton)
    app.click(ui.confirmStartCheckBox)

    app.click(ui.applyButton)

    plot = app.layouts.plot_widget.view
    assert panel.result.trajectory.visible.all()
    assert plot.chart is panel.result["chart"]
    assert plot.x_range == pytest.approx((0, 1.22 * 23 / 15), abs=1e-3)  # with the margin for the legend
    assert plot.y_range == pytest.approx((-6, 3), abs=1)


def test_plot_shows_tracked_and_true_curves_in_colors_of_contours(app, panel, evaluated_ui):
    series = get_plotted_series(app)
    panel.result.selectRow(5)

    axis_names = {f"{axis} {source}" for axis in ("LR", "AP", "SI") for source in ("tracked", "true")}
    assert set(series) == {"current frame", "lost", "3D error", *axis_names}
    for name, role in (("SI tracked", "surface"), ("SI true", "true.surface")):
        assert series[name].GetColor() == pytest.approx(panel.result[role].GetDisplayNode().GetColor())


def test_plot_shows_selected_axis(app, panel, evaluated_ui, phantom):
    evaluated_ui.plotComboBox.currentIndex = evaluated_ui.plotComboBox.findText("AP")

    series = get_plotted_series(app)
    assert set(series) == {"current frame", "lost", "3D error", "AP tracked", "AP true"}
    true_mm = scenes.read_column(series["AP true"].GetTableNode(), series["AP true"].GetYColumnName())
    np.testing.assert_allclose(true_mm, phantom.truth.positions_ras[:, 1] - phantom.model.centroid_ras[1], atol=0.01)


@pytest.fixture
def compared_results(app, panel, evaluated_ui):
    """The default method's result, and the baseline's, which is selected."""
    first_result = panel.result
    select_method(evaluated_ui, "baseline")
    app.click(evaluated_ui.applyButton)
    return first_result, panel.result


def test_results_on_same_images_are_compared_in_one_table(panel, compared_results, phantom):
    cells = re.sub("<[^>]+>", " ", panel.ui.summaryLabel.text)

    means_mm = [scenes.compute_errors_mm(result, phantom.truth.positions_ras).mean() for result in compared_results]
    assert re.search("fusion .*baseline", cells)
    assert re.search("Mean error +{:.2f} mm +{:.2f} mm".format(*means_mm), cells)


def test_results_on_same_images_are_overlaid_in_distinct_colors(app, compared_results):
    compared_results[1].selectRow(5)

    display_nodes = [result["surface"].GetDisplayNode() for result in compared_results]
    assert all(node.GetVisibility() for node in display_nodes)
    assert display_nodes[0].GetColor() != display_nodes[1].GetColor()
    for name, node in zip(("SI fusion", "SI baseline"), display_nodes, strict=True):
        assert get_plotted_series(app)[name].GetColor() == pytest.approx(node.GetColor())


def test_result_that_is_not_overlaid_stays_hidden_during_playback(app, panel, compared_results):
    panel.ui.compareCheckBox.checked = False

    panel.result.selectRow(12)
    panel.result.selectRow(20)

    assert [bool(result["surface"].GetDisplayVisibility()) for result in compared_results] == [False, True]
    assert "SI fusion" not in get_plotted_series(app)


def test_comparison_button_writes_page_of_all_results(app, panel, compared_results, phantom, tmp_path):
    app.file_dialog.answers = [tmp_path / "comparison"]

    app.click(panel.ui.comparisonButton)

    page = (tmp_path / "comparison.html").read_text("utf-8")
    for result in compared_results:
        assert f"{scenes.compute_errors_mm(result, phantom.truth.positions_ras).mean():.2f} mm" in page


def test_delete_button_selects_remaining_result(app, panel, compared_results):
    app.click(panel.ui.deleteResultButton)

    assert TrackResult.findAll() == [panel.result] == [compared_results[0]]
    assert app.layouts.plot_widget.view.chart is panel.result["chart"]


def test_deleting_last_result_leaves_no_empty_plot(app, panel, evaluated_ui):
    app.click(evaluated_ui.deleteResultButton)

    assert "PlotView" not in app.layouts.logic.GetLayoutNode().GetCurrentLayoutDescription()


def test_apply_selects_result_browser_for_playback(app, panel, sphere_directory):
    select_case(panel, *load_case(sphere_directory, with_browsers=True))

    app.click(panel.ui.applyButton)

    assert app.sequences.toolbar_browser is panel.result.browser


def test_alignment_widgets_update_evaluation(app, panel, ui, phantom, tmp_path):
    right, anterior, superior = (phantom.truth.positions_ras - phantom.model.centroid_ras).T
    np.savetxt(tmp_path / "robot.txt", np.column_stack([phantom.truth.times_s + 40, -right, superior, anterior]))
    app.click(ui.applyButton)
    ui.truthColumnsLineEdit.text = "time,r,a,s"
    app.file_dialog.answers = [tmp_path / "robot.txt"]
    app.click(ui.loadGroundTruthButton)
    assert ui.warningLabel.text
    assert not ui.reportButton.enabled

    ui.timeOffsetSpinBox.value = -40
    ui.axesLineEdit.text = "LSA"
    ui.fitOriginCheckBox.checked = True

    assert panel.evaluation.metrics["mean_mm"] < 0.5
    assert "calibration" in ui.warningLabel.text
