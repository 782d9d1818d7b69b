"""Run the complete workflow on built-in data.

example:
  crosstrack demo --out demo

Simulates two ultrasound planes through a tumor in a built-in abdomen, tracks it, and compares the result with the
exact ground truth. Open demo/report.html in a browser; the directory's sequences open in 3D Slicer.
"""

import argparse
from pathlib import Path

from ..qa.formatting import format_summary
from .progress_bar import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="directory for the case, result and report")


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.demo import demo

    with show_progress_bar("Demo") as progress:
        metrics = demo(arguments.out, progress=progress)
    print("Tracked a simulated liver tumor, at an assumed contrast, and compared it with the ground truth.\n")
    print(f"{format_summary(metrics)}\nOpen {Path(arguments.out) / 'report.html'} in a browser.")
