"""Score a result against the ground truth: print a table, and write DIR/metrics.json.

examples:
  crosstrack evaluate result --truth case/truth.csv
  crosstrack evaluate result --truth programmed.csv --axes LSA --fit-offset --fit-origin
  crosstrack evaluate contours --truth reference.seq.nrrd

The ground truth is a table with time_s,r_mm,a_mm,s_mm at any sampling rate. It is matched to the frames by time, and
frames that it does not cover are not scored. With area1_mm2,area2_mm2 the errors are taken over the in-plane frames
(a cross-section of 25 mm2 or more), and sensitivity and positive predictive value are reported. Contours are scored
against reference masks by Dice coefficient and boundary distances.
"""

import argparse

from ..qa.formatting import format_summary
from .truth_options import add_truth_options, get_truth_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result_directory", metavar="DIR", help="a result of track, live or contour")
    add_truth_options(parser, required=True)


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.evaluate import evaluate

    metrics = evaluate(
        arguments.result_directory, false_lock_mm=arguments.false_lock_mm, **get_truth_keywords(arguments)
    )
    print(format_summary(metrics))
