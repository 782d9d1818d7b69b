import sys

import numpy as np
import pytest

from support.panels import (
    select_method,
)


@pytest.fixture
def graph_cuts_ui(ui, monkeypatch):
    """The panel's widgets, with a method selected whose package is not installed."""
    monkeypatch.setitem(sys.modules, "maxflow", None)
    select_method(ui, "graph-cuts")
    return ui


def test_missing_package_is_not_installed_without_consent(app, panel, graph_cuts_ui):
    app.click(graph_cuts_ui.applyButton)

    assert ["PyMaxflow (GPL" in question for question in app.questions] == [True]
    assert (app.pip_requirements, panel.result) == ([], None)


def test_task_restarts_after_package_installation(app, panel, graph_cuts_ui):
    app.confirms_dialogs = True
    app.on_pip_install = lambda: sys.modules.pop("maxflow") is None

    app.click(graph_cuts_ui.applyButton)

    (requirements,) = app.pip_requirements
    assert requirements.startswith(f"--only-binary=:all: PyMaxflow numpy=={np.__version__} ")
    assert panel.result.table.GetNumberOfRows() == 24


def test_failed_installation_shows_one_dialog(app, graph_cuts_ui):
    app.confirms_dialogs = True

    app.click(graph_cuts_ui.applyButton)

    assert app.errors.pop() == "Package installation failed."
    assert "PyMaxflow failed" in graph_cuts_ui.statusLabel.text


def test_import_offers_package_for_file_format(app, panel, sphere_directory, monkeypatch):
    def import_nrrd(*_, **__):
        import nrrd  # noqa: F401

    monkeypatch.setattr("crosstrack.io.recordings.open_recordings", import_nrrd)
    monkeypatch.setitem(sys.modules, "nrrd", None)
    app.file_dialog.answers = [[sphere_directory / "plane1.seq.nrrd"]]

    app.click(panel.ui.importFilesButton)

    assert ["pynrrd" in question for question in app.questions] == [True]
