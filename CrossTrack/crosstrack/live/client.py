"""Feed a session from OpenIGTLink servers, and publish its updates."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ..errors import InputError, error_context
from ..io.stream_splitter import StreamSplitter
from .connection import Connection
from .frame_status import create_invalid_frame, find_invalid_status
from .images import Subvolume, SubvolumeAssembler, merge_subvolumes
from .messages import METADATA_VERSION, Message, pack_displacement, pack_state
from .output_server import OutputServer
from .server_connection import ServerConnection
from .session import LiveSession, State, TrackingUpdate

_POLL_INTERVAL_S = 0.02


class LiveClient:
    """Call `poll` in a loop. An unusable image raises `InputError` before the first pair, and is skipped after it.

    Parameters
    ----------
    servers : sequence of ServerConnection
        The image sources. Each receives every update.
    session : LiveSession
    splitter : StreamSplitter
        Converts a device's frames to those of its planes.
    on_update : callable
        Called with each update before it is sent, so that everything sent is logged even if the process is killed.
    output_server : OutputServer, optional
        Its clients receive every update too.
    ignored_transforms : collection of str
        See `find_invalid_status`.
    """

    def __init__(
        self,
        servers: Sequence[ServerConnection],
        session: LiveSession,
        splitter: StreamSplitter,
        on_update: Callable[[TrackingUpdate], None],
        output_server: OutputServer | None = None,
        ignored_transforms: Collection[str] = (),
    ) -> None:
        self.unreadable_count = 0
        self._servers = servers
        self._session = session
        self._splitter = splitter
        self._on_update = on_update
        self._output_server = output_server
        self._ignored_transforms = ignored_transforms
        self._assemblers: dict[int, SubvolumeAssembler] = defaultdict(SubvolumeAssembler)
        self._handled_disconnect_count = 0
        self._last_update: TrackingUpdate | None = None
        self._next_stale_s = -math.inf

    @property
    def address(self) -> str:
        return " and ".join(server.address for server in self._servers)

    @property
    def disconnect_count(self) -> int:
        return sum(server.disconnect_count for server in self._servers)

    def poll(self) -> None:
        """Wait briefly for images, then publish the newest pair's update, or that the last update is stale."""
        self._receive_images()
        if self.disconnect_count > self._handled_disconnect_count:
            self._handled_disconnect_count = self.disconnect_count
            self._session.interrupt()
        with error_context(self.address):
            update = self._session.step()
        if self._output_server is not None:
            self._output_server.poll()
        if update is not None:
            self._publish_update(update)
        elif self._session.state is State.STALE and time.monotonic() > self._next_stale_s:
            self._publish_stale()

    def close(self) -> None:
        """Invalidate the last position for every receiver, and disconnect."""
        self._publish_stale()
        for server in self._servers:
            server.close()
        if self._output_server is not None:
            self._output_server.close()

    def _receive_images(self) -> None:
        if not any(server.has_buffered_images for server in self._servers):
            connections = [server.connection for server in self._servers if server.connection]
            Connection.wait_until_ready(connections, _POLL_INTERVAL_S)
        for server in self._servers:
            with error_context(server.address):
                server.receive_images(self._decode_image)
        for device_index, assembler in self._assemblers.items():
            for parts in assembler.flush_expired(time.monotonic()):
                self._submit_image(device_index, parts)

    def _decode_image(self, device_index: int, message: Message) -> None:
        images = []
        with self._handle_unusable_image(device_index):
            images = self._assemblers[device_index].add_subvolume(Subvolume.from_message(message), time.monotonic())
        for parts in images:
            self._submit_image(device_index, parts)

    def _submit_image(self, device_index: int, parts: list[Subvolume]) -> None:
        device = self._splitter.devices[device_index]
        statuses = (find_invalid_status(part.metadata, device, self._ignored_transforms) for part in parts)
        plane_indices = self._splitter.get_plane_indices(device_index)
        with self._handle_unusable_image(device_index):
            if reason := next(filter(None, statuses), None):
                self._session.monitor.report(reason)
                frames = [create_invalid_frame(parts[0].time_s)] * len(plane_indices)
            else:
                image = merge_subvolumes(parts)
                frames = self._splitter.split_frame(device_index, image.to_frame(), image.is_whole_image)
            for plane_index, frame in zip(plane_indices, frames, strict=True):
                self._session.submit_frame(plane_index, frame, parts[0].timestamp_ticks)

    @contextmanager
    def _handle_unusable_image(self, device_index: int) -> Iterator[None]:
        try:
            with error_context(f"Device '{self._splitter.devices[device_index]}'"):
                yield
        except InputError as error:
            if self._last_update is None:
                raise
            self.unreadable_count += 1
            self._session.monitor.report(f"{error} Such images are skipped.", topic="unreadable")

    def _publish_update(self, update: TrackingUpdate) -> None:
        self._on_update(update)
        self._last_update = update
        self._next_stale_s = -math.inf
        for server in self._servers:
            server.is_established = True
            server.send(partial(_pack_update, update, update.state))
        if self._output_server is not None:
            self._output_server.broadcast(_pack_update(update, update.state, METADATA_VERSION))

    def _publish_stale(self) -> None:
        """This is repeated, because only sending reveals that an idle connection is dead."""
        if self._last_update is None:
            return
        self._next_stale_s = time.monotonic() + self._session.stale_after_s
        for server in self._servers:
            server.send(partial(pack_state, State.STALE, self._last_update.user_data))
        if self._output_server is not None:  # a receiver that reads only transforms needs the new TransformStatus
            self._output_server.broadcast(_pack_update(self._last_update, State.STALE, METADATA_VERSION))


def _pack_update(update: TrackingUpdate, state: State, header_version: int) -> bytes:
    timestamp_ticks = update.user_data
    transform = pack_displacement(update.displacement_ras, state.tool_status, timestamp_ticks, header_version)
    return pack_state(state, timestamp_ticks, header_version) + transform
