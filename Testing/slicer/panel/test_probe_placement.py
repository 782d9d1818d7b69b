import json

import numpy as np
import pytest
from slicer import util

from crosstrack import InputError
from crosstrack.simulation.anatomy.synthetic_abdomen import LIVER_RAS
from CrossTrackLib.Simulation import SimulationSource
from support import scenes
from support.panels import PROBE_STEP, get_background_volume, select_step

pytestmark = pytest.mark.usefixtures("coarse_window_search")


@pytest.fixture
def ui(app, panel, abdomen_ct, liver_tumor):
    """The panel's widgets, after a search with one anterior beam."""
    ui = panel.ui
    ui.tumorSegmentSelector.setCurrentNode(liver_tumor)
    ui.ctSelector.setCurrentNode(abdomen_ct)
    ui.gantryLineEdit.text = "0"
    select_step(app, panel, PROBE_STEP)
    app.click(ui.findWindowsButton)
    return ui


def measure_skin_radius(position_ras):
    """Return 1 on the synthetic abdomen's skin, which is an elliptic cylinder."""
    return np.hypot(position_ras[0] / 150, position_ras[1] / 105)


def measure_plane_distance(volume, position_ras):
    return abs((np.linalg.inv(scenes.get_ijk_to_ras(volume)) @ (*position_ras, 1))[2])


def test_find_windows_shows_placements_beam_and_ct_beside_previews(app, panel, ui, abdomen_ct, liver_tumor):
    plan, probe = panel.probe.plan, panel.probe.probe

    markers_ras = util.arrayFromMarkupsControlPoints(plan["markers"])
    assert list(map(measure_skin_radius, markers_ras)) == pytest.approx([1, 1, 1], abs=0.03)
    np.testing.assert_allclose(probe.pointRas, markers_ras[0])
    beam_ras = util.arrayFromModelPoints(plan["beams"])
    assert np.ptp(beam_ras, axis=0).argmax() == 1
    assert beam_ras[:8].mean(axis=0)[0] == pytest.approx(LIVER_RAS[0], abs=3)
    assert not liver_tumor.GetDisplayVisibility()
    for preview, names in zip(probe.previews, (("Red", "Green"), ("Yellow", "Slice4")), strict=True):
        assert [get_background_volume(app, name) for name in names] == [preview, abdomen_ct]
        matrices = [app.layouts.sliceWidget(name).mrmlSliceNode().GetSliceToRAS() for name in names]
        np.testing.assert_allclose(*map(util.arrayFromVTKMatrix, matrices))


def test_dragged_probe_snaps_to_skin_and_determines_simulated_planes(app, panel, ui):
    probe = panel.probe.probe
    ui.secondsSpinBox.value = 0.1

    probe["point"].SetNthControlPointPositionWorld(0, (LIVER_RAS[0], 140, LIVER_RAS[2]))
    assert (ui.placementComboBox.currentText, bool(ui.probeWarningLabel.text)) == ("custom", True)
    ui.rollSpinBox.value = 90
    app.wait_until(lambda: probe.pointRas[1] < 140)
    assert measure_skin_radius(probe.pointRas) == pytest.approx(1, abs=0.03)
    app.click(ui.simulateButton)

    for preview, plane in zip(probe.previews, panel.track.planes, strict=True):
        assert measure_plane_distance(preview, probe.pointRas) < 0.01
        assert measure_plane_distance(plane.GetNthDataNode(0), probe.pointRas) < 0.01
    assert abs(scenes.get_ijk_to_ras(panel.track.planes[0].GetNthDataNode(0))[2, 0]) > 0.45  # lateral is superior


def test_reopened_scene_keeps_placement_and_flags_changed_settings(panel, ui, tmp_path):
    panel.probe.onPlacementSelected(1)
    expected_pose = panel.probe.plan.placements[1].to_pose()
    ui.rtplanPathEdit.currentPath = "plan.dcm"
    assert "settings have changed" in ui.planLabel.text

    scenes.reopen_scene(tmp_path)

    assert panel.probe.settings.probe_pose == pytest.approx(expected_pose)
    assert (ui.placementComboBox.currentText, "Depth" in ui.planLabel.text) == ("rank 2", True)
    assert panel.probe.probe["point"].GetLocked()
    assert ui.rtplanPathEdit.currentPath == ""
    ui.gantryLineEdit.text = "90"
    assert "settings have changed" in ui.planLabel.text


def test_plan_probe_rejects_rtplan_for_transformed_ct(logic, abdomen_ct, liver_tumor):
    scenes.add_parent_transform(np.eye(4) + np.eye(4, k=3), abdomen_ct, liver_tumor)

    with pytest.raises(InputError, match="'CT' is under a transform"):
        logic.planProbe(SimulationSource(abdomen_ct, liver_tumor), "plan.dcm")


def test_plan_probe_exports_prediction_without_node_names(logic, abdomen_ct, liver_tumor, tmp_path, monkeypatch):
    monkeypatch.setattr("crosstrack.planning.prediction.CONTRASTS_DB", (10.0,))  # one run instead of a bisection
    abdomen_ct.SetName("Confidential")
    plan = logic.planProbe(SimulationSource(abdomen_ct, liver_tumor), gantry_angles=[180], placement_count=1)

    plan.save(tmp_path)

    (placement,) = json.loads((tmp_path / "placements.json").read_text())["placements"]
    np.testing.assert_allclose(scenes.read_table_positions(plan.table), [placement["skin_ras"]], atol=0.01)
    assert f"{placement['mean_mm']:.1f} mm" in plan.rows[1]
    assert not any("Confidential" in path.read_text() for path in tmp_path.iterdir())


def test_parse_beam_angles_reads_fields_and_arcs(app):
    from CrossTrackLib.ui.ProbeStep import parseBeamAngles  # imports qt, which exists only in the application

    assert parseBeamAngles("0°, -12.5;40 181 TO 179") == {"gantry_angles": (0, -12.5, 40), "arc": ((181, 179),)}
    with pytest.raises(InputError, match="'181-179'"):
        parseBeamAngles("0, 181-179")
