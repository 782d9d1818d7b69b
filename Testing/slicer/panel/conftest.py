import pytest

from support.cached_tracker import cached_tracker  # noqa: F401
from support.panels import (
    select_case,
)
from support.slicer_host import load_case


@pytest.fixture
def panel(app):
    return app.getModuleWidget("CrossTrack").panel


@pytest.fixture
def ui(panel, case):
    """The panel's widgets, with the sphere's case selected."""
    select_case(panel, *case)
    return panel.ui


@pytest.fixture
def evaluated_ui(app, panel, contact_loss_directory):
    """The panel's widgets, after tracking through a contact loss and loading the ground truth."""
    select_case(panel, *load_case(contact_loss_directory))
    app.click(panel.ui.applyButton)
    app.file_dialog.answers = [contact_loss_directory / "truth.csv"]
    app.click(panel.ui.loadGroundTruthButton)
    return panel.ui


@pytest.fixture
def running_ui(app, ui, single_frame_steps):
    """The panel's widgets, after at least 8 of 24 frames of a run."""
    app.click(ui.applyButton, wait=False)
    app.wait_until(lambda: ui.progressBar.value >= 8)
    return ui


@pytest.fixture
def coarse_window_search(monkeypatch):
    monkeypatch.setattr("crosstrack.simulation.acoustic_window.search._DIRECTION_COUNT", 500)
