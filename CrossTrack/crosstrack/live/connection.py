"""Non-blocking TCP connections that transfer OpenIGTLink messages."""

import select
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..errors import InputError
from .messages import HEADER, METADATA_VERSION, Message

_CONNECT_TIMEOUT_S = 1.0
_MAX_READ_DURATION_S = 0.1  # a peer that sends continuously must not starve the tracker


def validate_port(port: int, min_port: int = 1) -> None:
    """Raise `InputError` unless `port` is a TCP port number."""
    if not min_port <= port <= 65535:
        raise InputError(f"The port is {port}. Expected {min_port} to 65535.")


def create_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket; `port` 0 selects a free port."""
    validate_port(port, min_port=0)
    if not host:  # the socket library would listen on every interface
        raise InputError("The address to listen on is empty. Expected a host name or an IP address.")
    try:
        return socket.create_server((host, port))
    except (OSError, TypeError) as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error}).") from error


class Connection:
    """A TCP connection that never blocks on a slow peer. Its methods raise `OSError` once it is lost.

    Parameters
    ----------
    tcp_socket : socket
        A connected socket.
    max_backlog_bytes : int
        Limit of the send buffer. Beyond it, whole messages are dropped.

    Attributes
    ----------
    header_version : int
        The highest header version that both sides are known to support.
    """

    def __init__(self, tcp_socket: socket.socket, max_backlog_bytes: int = 0) -> None:
        tcp_socket.setblocking(False)
        tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.header_version = 1
        self._socket = tcp_socket
        self._max_backlog_bytes = max_backlog_bytes
        self._send_buffer = bytearray()
        self._header = bytearray(HEADER.size)
        self._message: Message | None = None
        self._receive_buffer = memoryview(self._header)

    @classmethod
    def connect(cls, host: str, port: int) -> "Connection":
        """Open a connection. Unlike the other methods, this blocks."""
        tcp_socket = socket.create_connection((host, port), _CONNECT_TIMEOUT_S)
        # With no server on a local port, TCP simultaneous open can connect a socket to itself.
        if tcp_socket.getsockname() == tcp_socket.getpeername():
            tcp_socket.close()
            raise ConnectionRefusedError("Connection refused")
        return cls(tcp_socket)

    @staticmethod
    def wait_until_ready(connections: Sequence["Connection"], timeout_s: float) -> None:
        """Wait up to `timeout_s` until a connection is readable, or can take buffered output."""
        if connections:
            readers = [connection._socket for connection in connections]
            writers = [connection._socket for connection in connections if connection._send_buffer]
            select.select(readers, writers, [], max(timeout_s, 0))
        else:
            time.sleep(timeout_s)

    def close(self) -> None:
        self._socket.close()

    def send(self, data: bytes) -> None:
        """Send complete messages, or drop them if the backlog is full."""
        self._flush_send_buffer()
        if len(self._send_buffer) <= self._max_backlog_bytes:
            self._send_buffer += data
            self._flush_send_buffer()

    def receive(self) -> Iterator[Message]:
        """Yield each complete message that has arrived."""
        self._flush_send_buffer()
        deadline_s = time.monotonic() + _MAX_READ_DURATION_S
        with suppress(BlockingIOError):
            while time.monotonic() < deadline_s:
                if message := self._read_chunk():
                    yield message

    def discard_input(self) -> None:
        """Read without parsing, so that a peer's requests neither fill the socket nor allocate memory."""
        self._flush_send_buffer()
        with suppress(BlockingIOError):
            self._receive_into(memoryview(bytearray(1 << 16)))

    def _flush_send_buffer(self) -> None:
        if self._send_buffer:
            with suppress(BlockingIOError):
                sent_bytes = self._socket.send(self._send_buffer)
                del self._send_buffer[:sent_bytes]

    def _receive_into(self, buffer: memoryview) -> int:
        byte_count = self._socket.recv_into(buffer)
        if byte_count == 0:
            raise ConnectionResetError("closed by the peer")
        # Nagle's algorithm delays an image's last segment until our delayed ACK, which can take 40 ms.
        if hasattr(socket, "TCP_QUICKACK"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return byte_count

    def _read_chunk(self) -> Message | None:
        """Continue reading the header or the body, and return the message if it is complete."""
        byte_count = self._receive_into(self._receive_buffer)
        self._receive_buffer = self._receive_buffer[byte_count:]
        if not self._receive_buffer and self._message is None:
            self._message = Message.from_header(self._header)
            self._receive_buffer = memoryview(self._message.body)
            if self._message.header_version >= METADATA_VERSION:
                self.header_version = METADATA_VERSION
        if self._receive_buffer:
            return None
        message, self._message = self._message, None
        self._receive_buffer = memoryview(self._header)
        return message
