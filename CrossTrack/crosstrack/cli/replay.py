"""Serve recordings as OpenIGTLink image streams, in real time, to try `crosstrack live` without a scanner.

example:
  crosstrack replay --plane plane1.seq.nrrd --plane plane2.seq.nrrd

and, in another terminal:
  crosstrack live --plane Plane1 --plane Plane2 --tumor tumor.seg.nrrd --out live

The replay starts when a client connects. Frames keep their timestamps, so the recording's truth.csv applies.
OpenIGTLink has no authentication or encryption: only this computer can connect, unless --host is specified.
"""

import argparse
from functools import partial

from ..live import DEFAULT_PORT, LOOPBACK
from ..options import ImageOptions
from .options import add_image_options, get_option_values
from .signals import handle_stop_signals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plane", action="append", required=True, metavar="FILE", help="a recording, once per file")
    parser.add_argument(
        "--device", action="append", metavar="NAME", help="device name, once per view (default: Plane1, Plane2)"
    )
    parser.add_argument("--host", default=LOOPBACK, help="address to listen on (default: %(default)s)")
    parser.add_argument(
        "--port", type=int, default=DEFAULT_PORT, metavar="N", help="0 selects a free port (default: %(default)s)"
    )
    parser.add_argument("--loop", action="store_true", help="restart at the end, until Ctrl-C")
    add_image_options(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from ..jobs.replay import replay

    with handle_stop_signals() as should_stop:
        statistics = replay(
            arguments.plane,
            devices=arguments.device,
            host=arguments.host,
            port=arguments.port,
            loop=arguments.loop,
            should_stop=should_stop,
            on_message=partial(print, flush=True),
            **get_option_values(arguments, ImageOptions),
        )
    print(f"Sent {statistics.frames} frames and received {len(statistics.delays_s)} transforms.")
    if statistics.delays_s:
        median_ms, p95_ms = 1000 * np.percentile(statistics.delays_s, [50, 95])
        print(f"From image sent to transform received: median {median_ms:.1f} ms, p95 {p95_ms:.1f} ms.")
