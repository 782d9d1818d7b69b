from dataclasses import replace

import numpy as np
import pytest

from crosstrack import TumorModel
from crosstrack.simulation.anatomy.synthetic_abdomen import LIVER_RAS, build_synthetic_abdomen
from support import scenes
from support.phantom import make_moving_sphere
from support.slicer_host import load_case, start_host

EXPECTED_LOG_MESSAGES = (
    # slicer-core and Qt log these without an application and a display.
    "HomeDirectory is not set",
    "GenericColors.txt",
    "No selection node",
    "SizeHints",
    # Slicer logs this on reading any scene with an oblique slice view.
    "invalid orientation preset name: Reformat",
)


@pytest.fixture(autouse=True)
def scene(capfd):
    """An empty scene. Slicer's C++ code logs failures instead of raising, so any error or warning fails the test."""
    scene = start_host().scene
    yield scene
    scene.Clear()
    lines = capfd.readouterr().err.splitlines()
    lines = [line for line in lines if not any(message in line for message in EXPECTED_LOG_MESSAGES)]
    if any(marker in line for line in lines for marker in ("ERR|", "WARN|", "Traceback")):
        pytest.fail("\n".join(lines[:5]))


@pytest.fixture(scope="session")
def phantom():
    """24 frame pairs of a moving sphere, at 15 Hz."""
    return make_moving_sphere(seconds=1.6, period_s=3.2)


@pytest.fixture(scope="session")
def sphere_directory(phantom, tmp_path_factory):
    return phantom.save(tmp_path_factory.mktemp("sphere"))


@pytest.fixture
def case(sphere_directory):
    """The sphere's two sequences, its segmentation and the segment ID, loaded by Slicer's own readers."""
    return load_case(sphere_directory)


@pytest.fixture(scope="session")
def contact_loss_directory(phantom, tmp_path_factory):
    """The sphere's case with blank frames 10 to 13."""

    def blank_frames(recording):
        images = np.array([frame.pixels for frame in recording])
        images[10:14] = 0
        return replace(recording, read_pixels=lambda: images)

    recordings = list(map(blank_frames, phantom.recordings))
    return replace(phantom, recordings=recordings).save(tmp_path_factory.mktemp("contact-loss"))


@pytest.fixture
def abdomen_ct():
    volume = build_synthetic_abdomen()
    return scenes.create_volume(volume.voxels, volume.ijk_to_ras, scenes.add_node("ScalarVolume", "CT"))


@pytest.fixture
def liver_tumor():
    mask = TumorModel.sphere(LIVER_RAS, 22).mask
    return scenes.add_segmentation(mask.voxels, mask.ijk_to_ras, ["GTV"])


@pytest.fixture
def logic():
    from CrossTrackLib import CrossTrackLogic

    return CrossTrackLogic()


@pytest.fixture
def app():
    """The fake desktop application. A test must remove the error dialogs that it expects from `app.errors`."""
    from support.fake_slicer.application import run_application

    with run_application() as application:
        yield application
    assert not application.errors


@pytest.fixture
def single_frame_steps(monkeypatch):
    """Make tasks yield after every frame, independently of the machine's speed."""
    monkeypatch.setattr("CrossTrackLib.Tasks.TIME_SLICE_S", 0)
