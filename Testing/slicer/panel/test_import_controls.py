import numpy as np

from support import file_writers, scenes


def test_import_selects_browser_in_toolbar(app, panel, sphere_directory):
    app.file_dialog.answers = [[sphere_directory / f"plane{number}.seq.nrrd" for number in (1, 2)]]

    app.click(panel.ui.importFilesButton)

    assert all(app.sequences.toolbar_browser.IsSynchronizedSequenceNode(plane, True) for plane in panel.track.planes)


def test_import_applies_probe_file(app, panel, case, phantom, tmp_path):
    ui = panel.ui
    options = file_writers.write_side_by_side_dicom(tmp_path, phantom.recordings)
    ui.tumorSegmentSelector.setCurrentNode(case[1])
    app.click(ui.importFilesButton)  # a canceled dialog
    app.file_dialog.answers = [options["planes"]] * 2
    app.click(ui.importFilesButton)
    app.click(ui.applyButton)
    assert "pose" in app.errors.pop()

    ui.probePathEdit.currentPath = str(options["probe"])
    app.click(ui.importFilesButton)
    app.click(ui.applyButton)

    assert np.abs(scenes.read_table_positions(panel.result.table) - phantom.truth.positions_ras).max() < 1
