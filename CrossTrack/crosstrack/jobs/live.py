"""Track OpenIGTLink image streams, and write the result directory during the run."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..data import Trajectory
from ..errors import InputError
from ..io.atomic import get_archive_directory, lock_output_directory
from ..io.results.live_log import SENT, LiveLog
from ..io.results.provenance import describe_inputs
from ..io.results.tracking import validate_tracking_output
from ..io.stream_splitter import StreamSplitter
from ..live import DEFAULT_PORT
from ..live.client import LiveClient
from ..live.connection import create_listener
from ..live.messages import TICKS_PER_SECOND
from ..live.options import LiveOptions
from ..live.output_server import OutputServer
from ..live.server_connection import create_server_connections
from ..live.session import LiveSession, TrackingUpdate
from ..live.synchronizer import FrameCounters
from ..options import ImageOptions, ModelOptions, TrackerOptions, document_options, split_options
from .inputs import ModelSource
from .tracking_run import TrackingRun

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveResult:
    """The estimates of a live run, and its counts of pairs and frames."""

    trajectory: Trajectory
    counts: FrameCounters


@document_options(LiveOptions, ModelOptions, TrackerOptions)
def track_live(
    planes: Sequence[str],
    tumor: str | Path | None = None,
    *,
    out: str | Path,
    port: int | Sequence[int] = DEFAULT_PORT,
    should_stop: Callable[[], bool] = lambda: False,
    on_message: Callable[[str], None] = lambda _: None,
    on_poll: Callable[[LiveSession], None] = lambda _: None,
    **options: Any,
) -> LiveResult:
    """Connect to an OpenIGTLink server, and reply to each frame pair with the tumor's displacement.

    Parameters
    ----------
    planes : sequence of str
        The names of the IMAGE devices.
    out : path
        The result directory. At the first pair, a result in it moves to ``earlier-N``.
    port : int or sequence of int
        The server's port, or one per device.
    probe, sound_speed : optional
        As for `track`.
    should_stop : callable
        Polled many times a second; the run ends when it returns True.
    on_message : callable
        Called with a message for the operator about each event.
    on_poll : callable
        Called with the session many times a second.

    Returns
    -------
    LiveResult
        Its trajectory holds the estimates, even if predictions were sent. Its `collect_warnings` are logged.

    Raises
    ------
    InputError
        If an input cannot be used, the result would replace a file of the user's, or no pair arrives.
    """
    live_options, model_source, tracker_options, image_options = split_options(
        {"tumor": tumor, **options}, LiveOptions, ModelSource, TrackerOptions, ImageOptions
    )
    if image_options.plus_config is not None:
        raise InputError("A stream takes no PLUS configuration, because PlusServer applies it.", option="plus_config")
    validate_tracking_output(out, [*model_source.input_paths, image_options.probe], [SENT])
    splitter = StreamSplitter(planes, image_options.probe, image_options.sound_speed)
    run = TrackingRun.from_source(model_source, tracker_options)
    session = LiveSession(
        run.tracker.step,
        run.model,
        splitter.plane_count,
        horizon_s=live_options.horizon_s,
        stale_after_s=live_options.stale_after_s,
        start_ras=run.start_ras,
        validate_recordings=model_source.validate_position,
        pairing_timeout_s=live_options.wait_s,
        on_message=on_message,
    )
    if model_source.relative_motion:
        _log.warning("No plan is registered to the images: the result is relative motion about the start position.")

    # Host and device names are not recorded: Slicer names a device after its node, which may identify the patient.
    stream = {"port": port, "horizon_s": live_options.horizon_s, "stale_after_s": live_options.stale_after_s}
    record_fields = {
        "command": "live",
        "inputs": model_source.describe_inputs() + describe_inputs([("probe", image_options.probe)]),
        "sound_speed_m_s": image_options.sound_speed,
        "stream": stream,
        **model_source.get_record_fields(),
    }
    writer = _ResultWriter(Path(out), run, session.counts, record_fields, on_message)

    with ExitStack() as resources:
        resources.enter_context(lock_output_directory(out))
        servers = create_server_connections(live_options.host, port, planes, live_options.wait_s, on_message)
        output_server = None
        if live_options.output_port is not None:
            listener = resources.enter_context(create_listener(live_options.output_host, live_options.output_port))
            output_server = OutputServer(listener)
            on_message("Serving the updates on {}:{}".format(*listener.getsockname()))
        client = LiveClient(
            servers, session, splitter, writer.append_update, output_server, live_options.ignored_transforms
        )
        try:
            while not should_stop() and time.monotonic() < writer.start_s + (live_options.seconds or math.inf):
                client.poll()
                on_poll(session)
        finally:
            client.close()
            trajectory = writer.finish_result(drops=client.disconnect_count, unreadable=client.unreadable_count)

    if trajectory is None:
        raise InputError(f"No frame pair arrived from {' and '.join(planes)}; nothing was written.", client.address)
    for message in trajectory.collect_warnings():
        _log.warning(message)
    return LiveResult(trajectory, session.counts)


@dataclass
class _ResultWriter:
    """Starts the result at the first update, appends to it, and completes it at the end."""

    output_directory: Path
    run: TrackingRun
    counts: FrameCounters
    record_fields: dict[str, Any]
    on_message: Callable[[str], None]
    start_s: float = math.inf
    log: LiveLog | None = None

    def append_update(self, update: TrackingUpdate) -> None:
        if self.log is None:
            archive_directory = get_archive_directory(self.output_directory)
            self.run.save(self.output_directory, keep_previous=True, finished=False, **self.record_fields)
            if archive_directory.exists():
                self.on_message(f"The previous result was moved to {archive_directory}.")
            self.log = LiveLog(self.output_directory)
            self.start_s = time.monotonic()
        sent_columns = {
            "timestamp_s": update.user_data / TICKS_PER_SECOND,
            "status": update.state,
            **dict(zip(("dr_mm", "da_mm", "ds_mm"), update.displacement_ras, strict=True)),
            "delay_ms": 1000 * update.delay_s,
            "skipped": self.counts.skipped,
            "planes": len(update.pair.get_valid_frames()),
        }
        self.log.append_row(update.pair, update.estimate, sent_columns)

    def finish_result(self, **fault_counts: int) -> Trajectory | None:
        if self.log is None or not self.log.row_count:
            return None
        self.on_message(f"Writing the contours of {self.log.row_count} frame pairs.")
        estimates, planes = self.log.close()
        finished_run = TrackingRun.from_saved(
            self.run.model,
            self.run.method,
            estimates,
            planes,
            start_ras=self.run.start_ras,
            parameters=self.run.parameters,
            localization=self.run.localization,
        )
        counts = asdict(self.counts) | fault_counts
        finished_run.save(self.output_directory, finished=True, counts=counts, **self.record_fields)
        return finished_run.trajectory
