"""Track two OpenIGTLink image streams, as PLUS sends them, and publish the tumor's displacement.

example (`crosstrack replay` can replace the scanner):
  crosstrack live --host 127.0.0.1 --port 18944 --plane Plane1 --plane Plane2 --tumor tumor.seg.nrrd --out live

Each frame pair gets a reply with its own timestamp: the STRING TumorStatus (visible, lost or stale) and the TRANSFORM
TumorToPlan (the displacement from the planned position, in RAS). Use a position only while it is visible.
PlusServer does not forward replies: connect receivers to --output-port.
For one device whose frames contain both views, specify --plane once, and a probe file with each view's crop.
PLUS serves each video on its own port: specify --port once for each --plane, in the same order.

Ctrl-C ends the run and completes the result directory, as for `track`. A previous result in it is kept.
"""

import argparse
import math
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ..live import DEFAULT_PORT
from ..live.options import LiveOptions
from ..options import ImageOptions, ModelOptions, TrackerOptions
from .options import add_image_options, add_method_options, add_model_options, add_options, get_option_values
from .signals import handle_stop_signals

if TYPE_CHECKING:
    from ..live.session import LiveSession

_REDRAW_INTERVAL_S = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plane", action="append", required=True, metavar="DEVICE", help="IMAGE device, once each")
    parser.add_argument("--out", required=True, metavar="DIR", help="result directory")
    port_help = f"port of the OpenIGTLink server, or one per device (default: {DEFAULT_PORT})"
    parser.add_argument("--port", type=int, action="append", metavar="N", help=port_help)
    add_options(parser, LiveOptions)
    add_method_options(parser)
    add_model_options(parser)
    add_image_options(parser, plus_config=False)


def run(arguments: argparse.Namespace) -> None:
    with handle_stop_signals() as should_stop:
        from ..jobs.live import track_live

        console = _Console()
        result = track_live(
            arguments.plane,
            out=arguments.out,
            port=arguments.port or DEFAULT_PORT,
            should_stop=should_stop,
            on_message=console.print_message,
            on_poll=console.draw_status,
            **get_option_values(arguments, LiveOptions, ModelOptions, TrackerOptions, ImageOptions),
        )
    visible = result.trajectory.visible
    counts = result.counts
    print(f"The tumor was visible in {visible.sum()} of {len(visible)} pairs. Results: {arguments.out}")
    print(
        f"Pairs skipped: {counts.skipped}, with one plane: {counts.incomplete}; "
        f"frames out of sequence: {counts.repeated}, flagged invalid: {counts.invalid}."
    )


class _Console:
    """Prints events on standard error and, on a terminal, redraws a status line below them."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._next_redraw_s = -math.inf

    def print_message(self, message: str) -> None:
        self._replace_status_line("")
        self._write_text(message + "\n")

    def draw_status(self, session: "LiveSession") -> None:
        if time.monotonic() < self._next_redraw_s:
            return
        self._next_redraw_s = time.monotonic() + _REDRAW_INTERVAL_S
        text = f"{session.state:8}{session.counts.pairs} pairs, {session.counts.skipped} skipped"
        if estimate := session.last_estimate:
            text += f"; localization: {estimate.localization} {estimate.failed_check}"
        self._replace_status_line(text)

    def _replace_status_line(self, text: str) -> None:
        if self._is_terminal:
            self._write_text(f"\r{text:79.79}\r")

    def _write_text(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal must not end the run
            print(text, end="", file=sys.stderr, flush=True)
