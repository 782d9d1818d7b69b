"""Measure linearity, dynamic error and latency on a motion phantom, and write them as one record.

examples:
  crosstrack commission study.csv --tumor target.seg.nrrd --axes LSA --out 2027
  crosstrack commission study.csv --tumor target.seg.nrrd --axes LSA --baseline 2027 --out 2028

The table has one row per measurement, with paths relative to it. A row has the recordings to track, or a result
directory or a table of positions. from_s and to_s select a part of a recording, so that one can hold every offset:

  test,name,plane1,plane2,result,x_mm,y_mm,z_mm,from_s,to_s,truth
  static,,steps1.seq.nrrd,steps2.seq.nrrd,,0,0,0,1,4,
  static,,steps1.seq.nrrd,steps2.seq.nrrd,,0,10,0,6,9,
  static,,steps1.seq.nrrd,steps2.seq.nrrd,,0,-10,0,11,14,
  dynamic,sinusoid,sine1.seq.nrrd,sine2.seq.nrrd,,,,,,,sine.csv
  latency,receiver,,,received.csv,,,,,,encoder.csv

DIR receives report.html, commissioning.json and commissioning.csv. A failed verdict is a result, not an error: the
exit status is 0. See docs/tutorials/commissioning.md.
"""

import argparse
from pathlib import Path

from ..options import ImageOptions, ModelOptions, TrackerOptions, get_options
from ..qa.settings import Alignment, CommissioningTolerances, Tolerances
from .options import (
    add_image_options,
    add_method_options,
    add_model_options,
    add_option,
    add_options,
    get_option_values,
)
from .page_options import add_page_options, get_page_keywords
from .progress_bar import show_progress_bar
from .truth_options import get_tolerances

_DYNAMIC_TOLERANCES = ("mean_mm", "p95_mm", "false_locks", "false_lock_mm", "visible")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY.csv", help="table of measurements")
    parser.add_argument("--out", required=True, metavar="DIR", help="output directory")
    parser.add_argument("--baseline", metavar="DIR", help="an earlier record to compare with")
    alignment_options = get_options(Alignment)
    axes_help = "positive direction of the platform's x, y and z, as in LSA (default: RAS)"
    add_option(parser, alignment_options["axes"], default="RAS", help=axes_help)
    origin_help = "room position of the target with the platform at zero (default: its planned position)"
    add_option(parser, alignment_options["origin_ras"], help=origin_help)
    parser.add_argument("--jobs", type=int, metavar="N", help="concurrent recordings (default: one per core)")
    add_method_options(parser)
    add_model_options(parser)
    add_image_options(parser)
    tolerances = parser.add_argument_group("tolerances")
    add_options(tolerances, CommissioningTolerances)
    for keyword in _DYNAMIC_TOLERANCES:
        add_option(tolerances, get_options(Tolerances)[keyword])
    add_page_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..io.results.run_record import REPORT
    from ..jobs.commissioning.job import commission

    with show_progress_bar("Tracking", "recording") as progress:
        result = commission(
            arguments.study,
            out=arguments.out,
            axes=arguments.axes,
            origin_ras=arguments.origin_ras,
            baseline=arguments.baseline,
            tolerances=get_tolerances(arguments),
            limits=CommissioningTolerances(**get_option_values(arguments, CommissioningTolerances)),
            jobs=arguments.jobs,
            progress=progress,
            **get_page_keywords(arguments),
            **get_option_values(arguments, ModelOptions, TrackerOptions, ImageOptions),
        )
    print(f"{result.verdict.headline}. {result.verdict.reason}", *result.collect_warnings(), sep="\n")
    print(f"Record: {Path(arguments.out, REPORT)}")
