"""`replay`, on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import Queue

import numpy as np
import pytest

from crosstrack import replay
from crosstrack.cli.main import main
from support.fake_igtl_server import (
    TIMEOUT_S,
    FakeIgtlClient,
    pack_message,
    pack_timestamp,
)
from support.live_runs import read_address


@contextmanager
def run_replay(plane_paths):
    messages = Queue()
    stop_event = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        options = {"port": 0, "loop": True, "should_stop": stop_event.is_set, "on_message": messages.put}
        job = executor.submit(replay, plane_paths, **options)
        try:
            yield job, read_address(messages)
        finally:
            stop_event.set()


def test_replay_loops_frames_that_live_tracks(run_live, phantom, plane_paths):
    has_looped = threading.Event()

    def detect_loop(session):
        if session.counts.pairs + session.counts.skipped > len(phantom.truth) + 2:
            has_looped.set()

    with (
        run_replay(plane_paths) as (replay_job, (_, port)),
        run_live(["Plane1", "Plane2"], port=port, on_poll=detect_loop) as live_job,
    ):
        assert has_looped.wait(TIMEOUT_S)

    trajectory = live_job.result().trajectory
    last_index = np.flatnonzero(trajectory.times_s < 1.55)[-1]
    expected_position = phantom.truth.at(trajectory.times_s[last_index])
    assert trajectory.times_s * 15 == pytest.approx(np.round(trajectory.times_s * 15), abs=0.01)
    assert trajectory.times_s[-1] > 1.6
    assert trajectory.positions_ras[last_index] == pytest.approx(expected_position, abs=1)
    assert 0 < len(replay_job.result().delays_s) <= len(trajectory)


def test_replay_defaults_to_loopback(plane_paths):
    with run_replay(plane_paths) as (_, (host, _)):
        assert host == "127.0.0.1"


def test_replay_sends_timestamp_metadata_after_handshake(plane_paths):
    with run_replay(plane_paths) as (_, (_, port)), FakeIgtlClient(port) as client:
        assert client.read_message().version == 1
        client.send(pack_message("STATUS", "", 0, bytes(31), metadata={}))
        messages = (client.read_message() for _ in range(200))
        image = next(message for message in messages if message.version == 2)

    assert pack_timestamp(float(image.metadata["Timestamp"])) == image.timestamp


def test_replay_command_rejects_port_in_use(server, plane_paths, capsys):
    assert main(["replay", "--plane", str(plane_paths[0]), "--port", str(server.port)]) == 1
    assert f"Cannot listen on 127.0.0.1:{server.port}" in capsys.readouterr().err
