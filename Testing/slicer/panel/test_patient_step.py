import numpy as np
import pytest
from slicer import util

from crosstrack import TumorModel
from CrossTrackLib.nodes.Segments import addSphereSegmentation
from support import scenes
from support.four_dct import CENTER_RAS, DISPLACEMENTS_MM, PERCENTS, generate_two_phases
from support.panels import get_background_volume, get_plotted_series


@pytest.fixture(scope="module")
def phases():
    return generate_two_phases()


@pytest.fixture
def ui(panel, phases):
    """The panel's widgets, with a 4DCT and its segment selected."""
    volumes = [scenes.create_volume(volume.voxels, volume.ijk_to_ras) for volume in phases.volumes]
    panel.ui.tumorSegmentSelector.setCurrentNode(addSphereSegmentation(TumorModel.sphere(CENTER_RAS, 20), 20))
    panel.ui.ctSelector.setCurrentNode(scenes.add_sequence(volumes, PERCENTS, "4DCT", "%"))
    return panel.ui


@pytest.fixture
def motion(app, panel, ui):
    ui.phaseComboBox.currentIndex = ui.phaseComboBox.findText("50 %")
    app.click(ui.propagateButton)
    return panel.patient.motion


def test_4dct_requires_contoured_phase(ui):
    assert "Select the phase" in ui.propagateButton.toolTip
    assert "Select the phase" in ui.simulateButton.toolTip


def test_selected_phase_is_shown_through_tumor(app, ui, phases):
    ui.phaseComboBox.currentIndex = ui.phaseComboBox.findText("50 %")

    for view_name in ("Red", "Yellow"):
        slice_to_ras = util.arrayFromVTKMatrix(app.layouts.sliceWidget(view_name).mrmlSliceNode().GetSliceToRAS())
        np.testing.assert_allclose(slice_to_ras[:3, 3], CENTER_RAS, atol=0.1)
        voxels = util.arrayFromVolume(get_background_volume(app, view_name))
        np.testing.assert_array_equal(voxels, phases.volumes[1].voxels)


def test_propagation_shows_itvs_and_trajectory_that_plays(app, ui, motion):
    series = get_plotted_series(app)["SI"]

    si_mm = scenes.read_column(series.GetTableNode(), series.GetYColumnName())
    np.testing.assert_allclose(si_mm, DISPLACEMENTS_MM[[0, 1, 0], 2], atol=0.4)
    assert f"{motion.summary['volumes_ml']['ITV']:.1f} mL" in ui.motionLabel.text
    assert motion.structures.GetDisplayVisibility()
    assert not ui.tumorSegmentSelector.currentNode().GetDisplayVisibility()
    for item_index, percent in enumerate(PERCENTS):
        app.sequences.toolbar_browser.SetSelectedItemNumber(item_index)

        assert scenes.read_column(motion["cursor"], "x")[0] == percent


def test_registration_is_reused_until_contour_moves(panel, motion):
    assert panel.patient.readSource().motionAnalysis is motion.analysis is not None

    scenes.add_parent_transform(np.eye(4) + np.eye(4, k=3), panel.controls.segment[0])

    assert panel.patient.readSource().motionAnalysis is None
