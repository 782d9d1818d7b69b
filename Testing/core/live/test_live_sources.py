"""`live` with image sources that reconnect, change, or split their frames."""

import socket
import threading

import numpy as np
import pytest

from crosstrack import InputError
from crosstrack.data import ImagePlane
from crosstrack.io.traces import read_trajectory
from support.fake_igtl_server import (
    TIMEOUT_S,
    FakeIgtlServer,
    pack_image,
    pack_message,
    pack_timestamp,
)
from support.live_runs import DEVICES, EPOCH_S, exchange_pairs, pack_pair, read_record


def test_live_reconnects_to_source_with_new_clock(server, run_live, pairs, true_displacements, tmp_path):
    with run_live():
        server.accept()
        exchange_pairs(server, pairs[:8], EPOCH_S)
        server.send(pack_pair(pairs[8], EPOCH_S)[0][:5000])
        server.disconnect()
        assert server.accept().version == 2
        reply = exchange_pairs(server, pairs[8:])[-1]

    assert (reply.timestamp, reply.state) == (pack_timestamp(pairs[-1].time_s), "visible")
    assert reply.displacement == pytest.approx(true_displacements[-1], abs=1)
    assert len(read_trajectory(tmp_path / "trajectory.csv")) == len(pairs)
    assert read_record(tmp_path)["counts"]["drops"] == 1


def test_live_skips_unreadable_image(server, run_live, pairs, tmp_path):
    with run_live():
        server.accept()
        exchange_pairs(server, pairs[:2])
        server.send(pack_message("IMAGE", "Left", 0, b"truncated"))
        exchange_pairs(server, pairs[2:4])

    assert read_record(tmp_path)["counts"].items() >= {"pairs": 4, "unreadable": 1}.items()


def test_live_continues_after_timestamp_an_hour_ahead(server, run_live, pairs):
    with run_live():
        server.accept()
        exchange_pairs(server, pairs[:8])
        server.send(pack_pair(pairs[8], 3600)[0])
        replies = exchange_pairs(server, pairs[8:])

    assert [reply.timestamp for reply in replies] == [pack_timestamp(pair.time_s) for pair in pairs[8:]]
    assert replies[-1].state == "visible"


def test_live_follows_change_of_image_size(server, run_live, pairs, true_displacements):
    window = (slice(10, 120), slice(4, 110))
    with run_live():
        server.accept()
        exchange_pairs(server, pairs[:8])
        for pair in pairs[8:]:
            for device, frame in zip(DEVICES, pair.frames, strict=True):
                server.send(pack_image(device, frame.time_s, frame.pixels[window], frame.plane.crop(window)))
            reply = server.read_reply()

    assert reply.state == "visible"
    assert reply.displacement == pytest.approx(true_displacements[-1], abs=1)


@pytest.mark.parametrize("row_ranges", [[(0, 50), (50, 128)], [(10, 120)]], ids=["strips", "region"])
def test_live_tracks_subvolumes(server, run_live, pairs, true_displacements, row_ranges):
    with run_live():
        server.accept()
        for pair in pairs[:14]:
            windows = [(slice(*rows), slice(0, 128)) for rows in row_ranges]
            server.send(b"".join(message for window in windows for message in pack_pair(pair, window=window)))
            reply = server.read_reply()

    assert reply.state == "visible"
    assert reply.displacement == pytest.approx(true_displacements[13], abs=1)


def test_live_accepts_device_names_over_20_bytes(server, run_live, pairs):
    devices = ["TransverseImage_Reference", "SagittalImage_Reference"]
    with run_live(devices) as job:
        server.accept()
        exchange_pairs(server, pairs[:2], devices=devices)

    assert job.result().counts.pairs == 2


def test_live_accepts_one_port_per_plane(server, run_live, pairs, offline_displacements):
    with FakeIgtlServer() as second_server, run_live(["Image"] * 2, port=[server.port, second_server.port]):
        servers = [server, second_server]
        for plane_server in servers:
            plane_server.accept()
        for pair in pairs[:10]:
            for plane_server, message in zip(servers, pack_pair(pair, devices=["Image"] * 2), strict=True):
                plane_server.send(message)
            replies = [plane_server.read_reply() for plane_server in servers]

    for reply in replies:
        assert reply.displacement == pytest.approx(offline_displacements[9], abs=0.05)


def test_live_tracks_other_plane_while_reconnect_blocks(server, run_live, pairs, monkeypatch):
    is_connecting = threading.Event()
    may_fail = threading.Event()

    def fail_slowly(*_):
        is_connecting.set()
        may_fail.wait(2 * TIMEOUT_S)
        raise ConnectionRefusedError

    with FakeIgtlServer() as second_server, run_live(port=[server.port, second_server.port], stale_after_s=0.3):
        for plane_server, message in zip([server, second_server], pack_pair(pairs[0]), strict=True):
            plane_server.accept()
            plane_server.send(message)
        server.read_reply()
        monkeypatch.setattr(socket, "create_connection", fail_slowly)
        second_server.disconnect()
        try:
            assert is_connecting.wait(TIMEOUT_S)
            server.send(pack_pair(pairs[1])[0])
            reply = server.read_reply()
        finally:
            may_fail.set()

    assert reply.timestamp == pack_timestamp(pairs[1].time_s)


def test_live_rejects_planes_on_different_clocks(server, run_live, pairs):
    with run_live(wait_s=0.3) as job:
        server.accept()
        server.send(pack_pair(pairs[0])[0] + pack_pair(pairs[0], 500)[1])

        with pytest.raises(InputError, match=r"500\.00 s apart"):
            job.result(TIMEOUT_S)


@pytest.fixture
def split_screen_probe(pairs, tmp_path):
    path = tmp_path / "probe.toml"
    views = [
        f"[[view]]\ncrop = [{128 * index}, 0, 128, 128]\nimage_to_ras = {frame.plane.ijk_to_ras.tolist()}\n"
        for index, frame in enumerate(pairs[0].frames)
    ]
    path.write_text("".join(views))
    return path


def pack_split_screen(pair, padding=0, **options):
    pixels = np.pad(np.hstack([frame.pixels for frame in pair.frames]), padding)
    return pack_image("Screen", pair.time_s, pixels, ImagePlane(np.eye(4), pixels.shape), **options)


def test_live_splits_frame_into_views(server, run_live, pairs, offline_displacements, split_screen_probe):
    with run_live(["Screen"], probe=split_screen_probe):
        server.accept()
        for pair in pairs[:10]:
            server.send(pack_split_screen(pair))
            reply = server.read_reply()

    assert reply.timestamp == pack_timestamp(pairs[9].time_s)
    assert reply.displacement == pytest.approx(offline_displacements[9], abs=0.05)


@pytest.mark.parametrize("options", [{"padding": 2}, {"padding": 2, "window": (slice(4, 132), slice(4, 260))}])
def test_live_skips_image_that_probe_file_does_not_describe(server, run_live, pairs, split_screen_probe, options):
    with run_live(["Screen"], probe=split_screen_probe):
        server.accept()
        server.send(pack_split_screen(pairs[0]))
        server.read_reply()
        server.send(pack_split_screen(pairs[1], **options), pack_split_screen(pairs[2]))
        timestamp = server.read_reply().timestamp

    assert timestamp == pack_timestamp(pairs[2].time_s)
    assert read_record(split_screen_probe.parent)["counts"]["unreadable"] == 1
