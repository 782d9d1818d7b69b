"""User actions in the CrossTrack module's panel, and what its views show."""

import slicer

PATIENT_STEP, PROBE_STEP, TRACK_STEP, REVIEW_STEP = range(4)


def select_step(app, panel, step_index):
    panel.ui.stepTabWidget.currentIndex = step_index
    app.wait_until(lambda: not panel.runner.isBusy)


def select_case(panel, planes, tumor, _segment_id):
    panel.ui.tumorSegmentSelector.setCurrentNode(tumor)
    panel.ui.plane1Selector.setCurrentNode(planes[0])
    panel.ui.plane2Selector.setCurrentNode(planes[1])


def select_method(ui, method):
    ui.methodComboBox.currentIndex = ui.methodComboBox.findText(method)


def set_initial_position(app, ui, position_ras):
    app.click(ui.initialPositionButton)
    slicer.util.getNode("Start").SetNthControlPointPositionWorld(0, position_ras)


def get_background_volume(app, view_name):
    volume_id = app.layouts.sliceWidget(view_name).mrmlSliceCompositeNode().GetBackgroundVolumeID()
    return slicer.mrmlScene.GetNodeByID(volume_id)


def get_plotted_series(app):
    """Return the series in the plot view, by legend text."""
    return {series.GetName(): series for series in app.layouts.plot_widget.view.series}
