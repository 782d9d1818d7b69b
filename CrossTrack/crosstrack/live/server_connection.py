"""Receive images from an OpenIGTLink server, and reconnect to it."""

import math
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from ..errors import InputError
from .connection import Connection, validate_port
from .messages import METADATA_VERSION, Message, pack_handshake, truncate_device_names

_RETRY_INTERVAL_S = 0.1
_MAX_LISTED_DEVICES = 20
_HANDSHAKE_LATENCY_S = 0.05
"""A server that still sends header version 1 this long after its first image has ignored the handshake."""
_HANDSHAKE_TIMEOUT_S = 0.25


class _HandshakeBuffer:
    """Delays a connection's first version 1 images until the server's header version is known.

    PlusServer sends images before it has read the handshake. They have no status fields, so they are discarded.
    """

    def __init__(self) -> None:
        self.images: deque[Message] = deque()
        self.is_complete = False
        self._first_arrival_s = math.inf

    def add_image(self, message: Message) -> None:
        self._first_arrival_s = min(self._first_arrival_s, time.monotonic())
        if message.header_version >= METADATA_VERSION:
            self.images = deque(image for image in self.images if image.header_version >= METADATA_VERSION)
            self.is_complete = True
        self.images.append(message)
        self.expire_after(_HANDSHAKE_LATENCY_S)

    def expire_after(self, duration_s: float) -> None:
        self.is_complete |= time.monotonic() > self._first_arrival_s + duration_s

    def pop_oldest_images(self) -> Iterator[Message]:
        """Yield one image per device, so that the delay does not make the session skip any."""
        devices = set()
        while self.is_complete and self.images and self.images[0].device not in devices:
            devices.add(self.images[0].device)
            yield self.images.popleft()


class ServerConnection:
    """A connection to an image server that is reopened whenever it is lost.

    Parameters
    ----------
    host, port
        The server's address.
    device_indices : mapping
        The index of each IMAGE device to receive, by name.
    timeout_s : float
        Startup timeout for the server and, from its first image, for the devices.
    on_message : callable
        Called with a message for the user when the connection opens or is lost.

    Attributes
    ----------
    is_established : bool
        Set by the owner once tracking has started. Until then, a timeout or a protocol error raises `InputError`.
    """

    def __init__(
        self,
        host: str,
        port: int,
        device_indices: Mapping[str, int],
        timeout_s: float,
        on_message: Callable[[str], None],
    ) -> None:
        self.address = f"{host}:{port}"
        self.connection: Connection | None = None
        self.is_established = False
        self.disconnect_count = 0
        self._endpoint = (host, port)
        self._device_indices = device_indices
        self._timeout_s = timeout_s
        self._on_message = on_message
        # Name resolution and a refused connection can block for seconds, which would starve the other server.
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._attempt: Future[Connection] | None = None
        self._next_attempt_s = -math.inf
        self._connect_deadline_s = time.monotonic() + timeout_s
        self._device_deadline_s = math.inf
        self._received_devices: set[str] = set()
        self._handshake = _HandshakeBuffer()

    @property
    def has_buffered_images(self) -> bool:
        """Whether `receive_images` can deliver without new data on the socket."""
        return self._handshake.is_complete and bool(self._handshake.images)

    def receive_images(self, on_image: Callable[[int, Message], None]) -> None:
        """Call `on_image` with the device index and the message of each selected image that has arrived."""
        if self.connection is None:
            self._poll_connection_attempt()
        if self.connection is not None and not self.has_buffered_images:
            try:
                self._read_messages(self.connection, on_image)
            except (OSError, InputError) as error:
                if isinstance(error, InputError) and not self.is_established:
                    raise
                self._handle_disconnect(error)
        self._handshake.expire_after(_HANDSHAKE_TIMEOUT_S)
        for message in self._handshake.pop_oldest_images():
            on_image(self._device_indices[message.device], message)
        if self.connection is not None and not self.is_established:
            self._validate_devices()

    def send(self, pack_messages: Callable[[int], bytes]) -> None:
        """Send the result of ``pack_messages(header_version)``, if connected."""
        if self.connection is not None:
            try:
                self.connection.send(pack_messages(self.connection.header_version))
            except OSError as error:
                self._handle_disconnect(error)

    def close(self) -> None:
        if self.connection is not None:
            self.connection.close()
        if self._attempt is not None:
            self._attempt.add_done_callback(_close_abandoned_connection)
        self._executor.shutdown(wait=False)

    def _open_connection(self) -> Connection:
        connection = Connection.connect(*self._endpoint)
        connection.send(pack_handshake())
        return connection

    def _poll_connection_attempt(self) -> None:
        if self._attempt is None and time.monotonic() >= self._next_attempt_s:
            self._attempt = self._executor.submit(self._open_connection)
        if self._attempt is None or not self._attempt.done():
            return
        attempt, self._attempt = self._attempt, None
        self._next_attempt_s = time.monotonic() + _RETRY_INTERVAL_S
        try:
            self.connection = attempt.result()
        except (OSError, UnicodeError) as error:
            is_fatal = isinstance(error, socket.gaierror | UnicodeError) or time.monotonic() > self._connect_deadline_s
            if is_fatal and not self.is_established:
                raise InputError(f"Cannot connect ({error}). Check that an OpenIGTLink server is running.") from error
        else:
            self._handshake = _HandshakeBuffer()
            self._on_message(f"Connected to {self.address}.")

    def _read_messages(self, connection: Connection, on_image: Callable[[int, Message], None]) -> None:
        for message in connection.receive():
            if message.message_type != "IMAGE":
                continue
            self._record_device(message.device)
            if message.device not in self._device_indices:
                continue
            if self._handshake.is_complete and not self._handshake.images:
                on_image(self._device_indices[message.device], message)
            else:
                self._handshake.add_image(message)
                if self._handshake.is_complete:
                    return

    def _record_device(self, device: str) -> None:
        self._device_deadline_s = min(self._device_deadline_s, time.monotonic() + self._timeout_s)
        if len(self._received_devices) < _MAX_LISTED_DEVICES or device in self._device_indices:
            self._received_devices.add(device)

    def _validate_devices(self) -> None:
        missing_devices = [device for device in self._device_indices if device not in self._received_devices]
        if missing_devices and time.monotonic() > self._device_deadline_s:
            missing_names = " or ".join(map(repr, missing_devices))
            received_names = ", ".join(map(repr, sorted(self._received_devices)))
            raise InputError(f"The server sends no images from {missing_names}, only from {received_names}.")

    def _handle_disconnect(self, cause: Exception) -> None:
        assert self.connection is not None
        self.connection.close()
        self.connection = None
        self._connect_deadline_s = time.monotonic() + self._timeout_s
        self.disconnect_count += 1
        self._on_message(f"Lost the connection to {self.address} ({cause}). Reconnecting.")


def _close_abandoned_connection(attempt: Future[Connection]) -> None:
    if attempt.exception() is None:
        attempt.result().close()


def create_server_connections(
    host: str, port: int | Sequence[int], devices: Sequence[str], timeout_s: float, on_message: Callable[[str], None]
) -> list[ServerConnection]:
    """Return a `ServerConnection` for each distinct port. `port` is one for all `devices`, or one per device."""
    ports = list(port) if isinstance(port, Sequence) else [port]
    if len(ports) not in (1, len(devices)):
        raise InputError(
            f"{len(ports)} ports are specified. Expected one, or one for each of the {len(devices)} devices."
        )
    servers = []
    for server_port in dict.fromkeys(ports):
        validate_port(server_port)
        indices = [index for index in range(len(devices)) if ports[index % len(ports)] == server_port]
        names = truncate_device_names([devices[index] for index in indices])
        servers.append(
            ServerConnection(host, server_port, dict(zip(names, indices, strict=True)), timeout_s, on_message)
        )
    return servers
