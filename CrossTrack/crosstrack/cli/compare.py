"""Compare several results on one case on one page, with overlaid curves and paired differences.

examples:
  crosstrack compare fusion-result paper-result --truth case/truth.csv --out comparison.html
  crosstrack compare before after --labels "Old calibration" "New calibration" --out comparison.html

The results are two to eight trajectories, or two to eight contour results. The first is the reference of the paired
differences. Without a ground truth the page shows how well the results agree, and makes no claim about accuracy.
"""

import argparse

from .page_options import add_page_options, get_page_keywords
from .truth_options import add_tolerance_options, add_truth_options, get_tolerances, get_truth_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result_directories", nargs="+", metavar="DIR", help="results of track, live or contour")
    parser.add_argument("--out", required=True, metavar="FILE", help="the HTML file to write")
    parser.add_argument("--labels", nargs="+", metavar="TEXT", help="one per result (default: its method)")
    add_truth_options(parser, required=False)
    add_tolerance_options(parser)
    add_page_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.compare import compare

    path = compare(
        arguments.result_directories,
        out=arguments.out,
        labels=arguments.labels,
        tolerances=get_tolerances(arguments),
        on_message=print,
        **get_truth_keywords(arguments),
        **get_page_keywords(arguments),
    )
    print(f"Comparison: {path}")
