"""Write a result's QA report, DIR/report.html: one self-contained page that prints to PDF.

examples:
  crosstrack report result
  crosstrack report result --truth case/truth.csv --latency 0.25 --max-mean 0.8
  crosstrack report result --truth programmed.csv --axes LSA --fit-offset --fit-origin
  crosstrack report result --images /media/recordings
  crosstrack report breathing.vxp --case-label P07 --date 2027-01-10 --operator AB

The page has the verdict against your tolerances, motion statistics, the trajectory, the worst frames, a frame player
and, given 60 s of breathing, the residual motion under gating, tracking and prediction. Without a ground truth it
makes no claim about accuracy. A failed verdict is a result, not an error: the exit status is 0.

Given a motion trace instead of a result, it writes NAME-report.html beside it: the motion statistics, duty cycle and
residual motion against gate width, and the stability and reproducibility of breath holds.
"""

import argparse

from ..qa.settings import Beam
from .options import add_options, get_option_values
from .page_options import add_page_options, get_page_keywords
from .progress_bar import show_progress_bar
from .truth_options import add_tolerance_options, add_truth_options, get_tolerances, get_truth_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "result_directory", metavar="PATH", help="a result of track, live or contour, or a motion trace"
    )
    add_truth_options(parser, required=False)
    parser.add_argument("--out", metavar="FILE", help="the page (default: DIR/report.html or NAME-report.html)")
    parser.add_argument(
        "--images",
        action="extend",
        nargs="+",
        default=[],
        metavar="PATH",
        help="the run's images and probe file, or their directory, if they have moved or are from another computer",
    )
    add_tolerance_options(parser)
    add_options(parser.add_argument_group("motion management"), Beam)
    add_page_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.report import report

    messages: list[str] = []
    with show_progress_bar("Reading frames") as progress:
        path = report(
            arguments.result_directory,
            **get_truth_keywords(arguments),
            **get_page_keywords(arguments),
            tolerances=get_tolerances(arguments),
            beam=Beam(**get_option_values(arguments, Beam)),
            images=arguments.images,
            out=arguments.out,
            progress=progress,
            on_message=messages.append,
        )
    print(*messages, f"Report: {path}", sep="\n")
