import socket

import pytest

from crosstrack import InputError
from crosstrack.live.connection import Connection, create_listener
from support.fake_igtl_server import TIMEOUT_S, pack_message


@pytest.fixture
def endpoints():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connection = Connection.connect(*listener.getsockname())
        with listener.accept()[0] as peer:
            yield connection, peer
        connection.close()


def test_connection_reassembles_fragmented_messages(endpoints):
    connection, peer = endpoints
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    data = pack_message("GET_STATUS", "A", 0, b"") + pack_message("IMAGE", "B", 1, bytes(range(96)))
    messages = []

    for start in range(0, len(data), 7):
        peer.sendall(data[start : start + 7])
        Connection.wait_until_ready([connection], TIMEOUT_S)
        messages += connection.receive()

    assert [(message.message_type, message.device, message.body) for message in messages] == [
        ("GET_STATUS", "A", b""),
        ("IMAGE", "B", bytes(range(96))),
    ]


def test_connection_drops_whole_messages_for_slow_peer(endpoints):
    connection, peer = endpoints
    for index in range(64):
        connection.send(pack_message("STRING", "A", index, bytes([index]) * (1 << 20)))
    reader = Connection(peer)
    messages = []

    for _ in range(50):
        connection.discard_input()
        Connection.wait_until_ready([reader], 0.01)
        messages += reader.receive()

    assert 0 < len(messages) < 64
    assert all(message.body == bytes([message.timestamp_ticks >> 32]) * (1 << 20) for message in messages)


def test_create_listener_rejects_empty_host(monkeypatch):
    monkeypatch.setattr(socket, "create_server", pytest.fail)

    with pytest.raises(InputError, match="empty"):
        create_listener("", 0)
