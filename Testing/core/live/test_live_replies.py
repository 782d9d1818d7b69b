"""The replies of `live` and its output port, against servers that the tests start on loopback."""

import threading
from queue import Queue

import numpy as np
import pytest

from crosstrack.cli.main import main
from crosstrack.io.traces import read_trajectory
from support.fake_igtl_server import (
    TIMEOUT_S,
    FakeIgtlClient,
    pack_image,
    pack_message,
    pack_timestamp,
)
from support.live_runs import (
    DEVICES,
    EPOCH_S,
    POSE_MISSING,
    POSE_OK,
    build_command,
    exchange_pairs,
    pack_pair,
    read_address,
    read_record,
)


@pytest.mark.parametrize(("offset_s", "lps", "metadata"), [(0.0, False, None), (EPOCH_S, True, POSE_OK)])
def test_live_replies_match_offline_tracking(
    server, run_live, pairs, offline_trajectory, offline_displacements, true_displacements, offset_s, lps, metadata
):
    replies = []
    unrelated_messages = [
        pack_message("TRANSFORM", "Left", offset_s, bytes(48)),
        pack_message("TDATA", "Tools", 0, bytes(70)),
        pack_image("Camera", 0, pairs[0].frames[0].pixels, pairs[0].frames[0].plane),
    ]
    with run_live():
        server.accept()
        for pair in pairs:
            left, right = pack_pair(pair, offset_s, lps=lps, metadata=metadata)
            server.send(left, *unrelated_messages, right)
            replies.append(server.read_reply())

    assert [reply.timestamp for reply in replies] == [pack_timestamp(offset_s + pair.time_s) for pair in pairs]
    assert [reply.state for reply in replies] == np.where(offline_trajectory.visible, "visible", "lost").tolist()
    assert all(np.array_equal(reply.matrix[:3], np.eye(3)) for reply in replies)
    assert np.array([reply.displacement for reply in replies]) == pytest.approx(offline_displacements, abs=0.1)
    assert replies[-1].displacement == pytest.approx(true_displacements[-1], abs=1)


def test_live_result_matches_replies(server, run_live, phantom, pairs, tmp_path):
    with run_live() as job:
        server.accept()
        replies = exchange_pairs(server, pairs, EPOCH_S)

    trajectory = read_trajectory(tmp_path / "trajectory.csv")
    displacements = np.array([reply.displacement for reply in replies])
    assert trajectory.positions_ras == pytest.approx(phantom.model.centroid_ras + displacements, abs=1e-3)
    assert trajectory.times_s - EPOCH_S == pytest.approx([pair.time_s for pair in pairs], abs=1e-3)
    assert job.result().counts.pairs == read_record(tmp_path)["counts"]["pairs"] == len(pairs)
    assert all(
        (tmp_path / name).exists() for name in ("outlines1.seq.nrrd", "outlines2.seq.nrrd", "trajectory.mrk.json")
    )


def test_live_skips_backlog(server, run_live, pairs):
    backlog_sent = threading.Event()
    timestamps = []
    with run_live(on_poll=lambda session: session.counts.pairs and backlog_sent.wait(TIMEOUT_S)) as job:
        server.accept()
        exchange_pairs(server, pairs[:1])
        server.send(*(message for pair in pairs[1:9] for message in pack_pair(pair)))
        backlog_sent.set()
        while pack_timestamp(pairs[8].time_s) not in timestamps:
            timestamps.append(server.read_reply().timestamp)

    assert job.result().counts.skipped == 8 - len(timestamps) > 0


def test_live_repeats_stale_without_transform_in_pause(server, run_live, pairs, tmp_path):
    with run_live(stale_after_s=0.1):
        server.accept()
        exchange_pairs(server, pairs[:1], EPOCH_S)
        server.send(*pack_pair(pairs[0], EPOCH_S))
        messages = [server.read_message() for _ in range(2)]

    for message in messages:
        assert (message.device, message.timestamp, message.text) == ("TumorStatus", pack_timestamp(EPOCH_S), "stale")
    assert len(read_trajectory(tmp_path / "trajectory.csv")) == 1


def test_live_replies_lost_to_frozen_images(server, run_live, pairs):
    with run_live():
        server.accept()
        assert exchange_pairs(server, pairs[:16])[-1].state == "visible"
        replies = [exchange_pairs(server, pairs[15:16], index / 15)[0] for index in range(1, 9)]

    assert [reply.state for reply in replies[2:]] == ["lost"] * 6


def test_live_handshake_requests_header_version_2(server, run_live):
    with run_live():
        handshake = server.accept()

    assert (handshake.message_type, handshake.version) == ("STATUS", 2)


@pytest.mark.parametrize("scale", [1, 0, np.nan], ids=["plausible_matrix", "zero_matrix", "nan_matrix"])
def test_live_is_lost_while_pose_is_missing(server, run_live, pairs, true_displacements, scale):
    with run_live() as job:
        server.accept()
        exchange_pairs(server, pairs[:12])
        flagged_replies = exchange_pairs(server, pairs[12:15], metadata=POSE_MISSING, scale=scale)
        last_reply = exchange_pairs(server, pairs[15:])[-1]

    assert [(reply.state, reply.metadata["TransformStatus"]) for reply in flagged_replies] == [("lost", "MISSING")] * 3
    assert job.result().counts.invalid == 6
    assert (last_reply.state, last_reply.metadata["TransformStatus"]) == ("visible", "OK")
    assert last_reply.displacement == pytest.approx(true_displacements[-1], abs=1)


def test_live_logs_run_whose_pose_is_never_valid(server, run_live, pairs, tmp_path):
    messages = []
    with run_live(on_message=messages.append) as job:
        server.accept()
        exchange_pairs(server, pairs[:10], metadata=POSE_MISSING)

    assert job.result().trajectory.visible.tolist() == [False] * 10
    assert sum("'ProbeToTrackerTransformStatus' is 'MISSING'" in message for message in messages) == len(DEVICES)


def test_live_ignores_status_of_listed_transform(server, run_live, pairs):
    with run_live(ignored_transforms=["TableToTracker"]):
        server.accept()
        replies = exchange_pairs(server, pairs, metadata={"TableToTrackerTransformStatus": "MISSING"})

    assert replies[-1].state == "visible"


def test_live_discards_images_sent_before_handshake_was_read(server, run_live, pairs):
    with run_live():
        server.accept()
        server.send(b"".join(pack_pair(pairs[0], metadata=None) + pack_pair(pairs[1], metadata=POSE_MISSING)))
        reply = server.read_reply()

    assert (reply.timestamp, reply.state) == (pack_timestamp(pairs[1].time_s), "lost")


def test_live_skips_no_version_1_pair_buffered_for_handshake(server, run_live, pairs):
    window = (slice(44, 84), slice(44, 84))  # small enough to arrive in one TCP segment
    messages = [
        pack_image(device, frame.time_s, frame.pixels[window], frame.plane.crop(window))
        for pair in pairs[:4]
        for device, frame in zip(DEVICES, pair.frames, strict=True)
    ]
    with run_live():
        server.accept()
        server.send(b"".join(messages))
        timestamps = [server.read_reply().timestamp for _ in range(4)]

    assert timestamps == [pack_timestamp(pair.time_s) for pair in pairs[:4]]


def test_live_replies_in_version_1_to_version_1_server(server, run_live, pairs):
    with run_live():
        server.accept()
        server.send(*pack_pair(pairs[0], metadata=None))

        assert [server.read_message().version for _ in range(2)] == [1, 1]


def test_live_output_port_serves_every_client(server, run_live, pairs):
    messages = Queue()
    with run_live(output_port=0, on_message=messages.put):
        _, port = read_address(messages)
        with FakeIgtlClient(port) as silent_client, FakeIgtlClient(port) as other_client:
            FakeIgtlClient(port).disconnect()
            other_client.send(b"Not an OpenIGTLink message. " * 9)
            server.accept()
            replies = exchange_pairs(server, pairs[:12])
            replies += exchange_pairs(server, pairs[12:14], metadata=POSE_MISSING)

            assert {reply.metadata["TransformStatus"] for reply in replies} == {"OK", "MISSING"}
            for expected in replies:
                for reply in (silent_client.read_reply(), other_client.read_reply()):
                    assert (reply.timestamp, reply.state) == (expected.timestamp, expected.state)
                    assert reply.metadata == expected.metadata
                    assert np.array_equal(reply.matrix, expected.matrix)


def test_live_output_port_invalidates_last_transform_on_exit(server, run_live, pairs):
    messages = Queue()
    with run_live(output_port=0, on_message=messages.put):
        client = FakeIgtlClient(read_address(messages)[1])
        server.accept()
        exchange_pairs(server, pairs, metadata=None)
    with client:
        replies = [client.read_reply() for _ in range(len(pairs) + 1)]

    statuses = [(reply.state, reply.metadata["TransformStatus"]) for reply in replies[-2:]]
    assert statuses == [("visible", "OK"), ("stale", "MISSING")]


def test_live_output_port_defaults_to_loopback(run_live):
    messages = Queue()
    with run_live(output_port=0, on_message=messages.put):
        assert read_address(messages)[0] == "127.0.0.1"


def test_live_rejects_output_port_in_use(server, case, tmp_path, capsys):
    exit_code = main([*build_command(server.port, case, tmp_path), "--output-port", str(server.port)])

    assert exit_code == 1
    assert f"Cannot listen on 127.0.0.1:{server.port}" in capsys.readouterr().err
