"""Scenes that version 0.1.0 saved.

`data/scene-0.1.0.mrb` was saved from both panels of that version, and recompressed. It has six frame pairs of
`support.phantom`'s sphere (radius 7 mm), a start point, a result of each module, and a ground truth.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from slicer import util

from support import scenes

STORED_SCENE = Path(__file__).parent / "data" / "scene-0.1.0.mrb"


@pytest.fixture(params=["stored", "public"])
def panels(request, app, scene):
    path = STORED_SCENE if request.param == "stored" else request.getfixturevalue("data") / "released-0.1.0/scene.mrb"
    assert scene.ReadFromMRB(str(path), True)
    return app.getModuleWidget("CrossTrack").panel, app.getModuleWidget("SRSDP").panel


def test_released_scene_restores_settings_and_metrics(app, scene):
    panel = app.getModuleWidget("CrossTrack").panel

    assert scene.ReadFromMRB(str(STORED_SCENE), True)

    assert panel.ui.falseLockSpinBox.value == 2.5
    assert panel.track.localization.startPoint.isMoved
    assert panel.evaluation.metrics["mean_mm"] == pytest.approx(0.4397, abs=1e-3)  # as 0.1.0 computed it


def test_released_result_is_shown_on_opening(app, panels):
    assert app.layouts.plot_widget.view.chart is panels[0].result["chart"]


def test_released_tracking_result_plays(panels):
    result = panels[0].result

    for row_index, position_ras in enumerate(scenes.read_table_positions(result.table)):
        result.selectRow(row_index)
        displacement = util.arrayFromTransformMatrix(result["transforms.shown"])[:3, 3]
        np.testing.assert_allclose(result.plannedRas + displacement, position_ras, atol=2e-3)
        assert panels[0].ui.frameLabel.text.startswith(f"Frame {row_index}.")


def test_released_contour_result_plays(panels):
    result = panels[1].result
    pixel_area_mm2 = np.prod(result.images[0].GetSpacing()[:2])

    for row_index, area_mm2 in enumerate(scenes.read_column(result.table, "area_mm2")):
        result.selectRow(row_index)
        mask = scenes.resample_segment(result["segmentations.shown"], result.record["segmentIds"][0], result.images[0])
        assert pixel_area_mm2 * mask.sum() == pytest.approx(area_mm2, rel=1e-4)


def test_released_results_have_finite_plots(app, panels):
    for panel in panels:
        app.click(panel.ui.layoutButton)

        assert np.isfinite(app.layouts.plot_widget.view.y_range).all()


def test_released_results_export(app, panels, tmp_path):
    outputs = (("trajectory.csv", "s_mm"), ("outlines.csv", "area_mm2"))
    for panel, (file_name, column) in zip(panels, outputs, strict=True):
        directory = tmp_path / panel.logic.moduleName
        app.file_dialog.answers = [directory, directory / "report.html"]

        app.click(panel.ui.exportButton)
        app.click(panel.ui.reportButton)

        exported = np.genfromtxt(directory / file_name, delimiter=",", names=True)[column]
        np.testing.assert_allclose(exported, scenes.read_column(panel.result.table, column), rtol=1e-4)
        assert json.loads((directory / "run.json").read_text())["method"] == panel.result.record["method"]
        assert "data:image/jpeg" in (directory / "report.html").read_text("utf-8")
