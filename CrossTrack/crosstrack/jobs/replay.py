"""Serve recorded files as OpenIGTLink image streams."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..live import DEFAULT_PORT, LOOPBACK
from ..live.connection import create_listener
from ..live.messages import truncate_device_names
from ..live.server import ReplayServer, ReplayStatistics, iter_scheduled_frames
from ..options import ImageOptions, document_options, split_options
from .inputs import ImageSource


@document_options(ImageOptions)
def replay(
    planes: Sequence[str | Path],
    *,
    devices: Sequence[str] | None = None,
    host: str = LOOPBACK,
    port: int = DEFAULT_PORT,
    loop: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
    on_message: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> ReplayStatistics:
    """Wait for a client, and send recordings to it in real time.

    Parameters
    ----------
    planes : sequence of path
        As for `track`.
    devices : sequence of str, optional
        A device name for each view; by default ``Plane1``, ``Plane2``.
    host, port
        The address to listen on. Port 0 selects a free one.
    loop : bool
        Restart at the end, until stopped.
    should_stop : callable
        Polled many times a second; the replay ends when it returns True.
    on_message : callable
        Called with a message that ends with the address, once clients can connect.

    Returns
    -------
    ReplayStatistics
        The number of frames sent, and the delay of each ``TumorToPlan`` reply.
    """
    recordings = ImageSource(planes, *split_options(options, ImageOptions)).open_recordings()
    for recording in recordings:
        recording.require_geometry()
        if not recording.valid_planes:
            raise InputError("Every frame is flagged invalid.", recording.name)
    names = list(devices or (f"Plane{index + 1}" for index in range(len(recordings))))
    if len(names) != len(recordings):
        raise InputError(f"{len(names)} device names are specified. Expected one for each of {len(recordings)} views.")
    names = truncate_device_names(names)
    with create_listener(host, port) as listener:
        on_message("Serving {} on {}:{}".format(" and ".join(names), *listener.getsockname()))
        return ReplayServer(listener, should_stop).serve_frames(iter_scheduled_frames(recordings, loop), names)
