import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from crosstrack import track, track_live
from crosstrack.data import pair_by_time
from support.fake_igtl_server import (
    TIMEOUT_S,
    FakeIgtlServer,
)
from support.live_runs import DEVICES
from support.phantom import make_moving_sphere


@pytest.fixture(scope="session")
def phantom():
    return make_moving_sphere(seconds=1.6)


@pytest.fixture(scope="session")
def pairs(phantom):
    return list(pair_by_time(phantom.recordings))


@pytest.fixture(scope="session")
def case(phantom, tmp_path_factory):
    return phantom.save(tmp_path_factory.mktemp("case"))


@pytest.fixture(scope="session")
def plane_paths(case):
    return [case / "plane1.seq.nrrd", case / "plane2.seq.nrrd"]


@pytest.fixture(scope="session")
def offline_trajectory(case, plane_paths):
    return track(plane_paths, case / "tumor.seg.nrrd")


@pytest.fixture(scope="session")
def offline_displacements(phantom, offline_trajectory):
    return offline_trajectory.positions_ras - phantom.model.centroid_ras


@pytest.fixture(scope="session")
def true_displacements(phantom):
    return phantom.truth.positions_ras - phantom.model.centroid_ras


@pytest.fixture
def server():
    with FakeIgtlServer() as server:
        yield server


@pytest.fixture
def run_live(server, case, tmp_path):
    """Return a context manager that runs `track_live` in a thread, and yields its future."""

    @contextmanager
    def run_in_thread(devices=DEVICES, tumor=case / "tumor.seg.nrrd", **options):
        stop_event = threading.Event()
        options = {"port": server.port, "out": tmp_path, "stale_after_s": TIMEOUT_S, **options}
        with ThreadPoolExecutor(1) as executor:
            try:
                yield executor.submit(track_live, devices, tumor, should_stop=stop_event.is_set, **options)
            finally:
                stop_event.set()

    return run_in_thread
