"""Serve tracking updates to receivers, which are clients in PLUS and usually in Slicer."""

import socket
from collections.abc import Callable
from contextlib import suppress

from .connection import Connection

MAX_CLIENT_COUNT = 32


class OutputServer:
    """Broadcasts to every client of a listening socket. A slow or disconnected client affects no other."""

    def __init__(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._clients: list[Connection] = []

    def poll(self) -> None:
        """Remove disconnected clients and accept new ones."""
        self._apply_to_clients(Connection.discard_input)
        with suppress(OSError):  # none is pending, or one has aborted
            while len(self._clients) < MAX_CLIENT_COUNT:
                self._clients.append(Connection(self._listener.accept()[0]))

    def broadcast(self, data: bytes) -> None:
        """Send complete messages to every client."""
        self._apply_to_clients(lambda client: client.send(data))

    def close(self) -> None:
        """Disconnect the clients. The listener belongs to the caller."""
        self._apply_to_clients(Connection.close)
        self._clients.clear()

    def _apply_to_clients(self, operation: Callable[[Connection], None]) -> None:
        for client in list(self._clients):
            try:
                operation(client)
            except OSError:
                client.close()
                self._clients.remove(client)
