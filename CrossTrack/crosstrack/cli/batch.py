"""Run a table of cases, or a sweep of simulations, and summarize them with the van Herk margin.

example:
  crosstrack batch study.csv --jobs 4 --out study

The table has one row per case. Its columns are named after the options of `track`, `evaluate` and `simulate`, its
paths are relative to it, and an empty cell selects the default. A row specifies a case directory, the files, or a CT
to simulate from. Values separated by | are swept in every combination:

  case,folder,plane1,plane2,tumor,truth,ct,at,echo_db,method
  p01,cases/p01,,,,,,,,
  p02,,b1.seq.nrrd,b2.seq.nrrd,b.seg.nrrd,b.csv,,,,
  sweep,,,,,,ct.nii.gz,62 14 -240,-10|-5|10,fusion|random-walks

DIR receives summary.csv, summary.html and a result directory per case. A failed case stops no other, and sets the
exit code to 1. Repeat the command to resume: only incomplete or changed cases are run. See docs/cohorts.md.
"""

import argparse
import sys
from pathlib import Path

from .page_options import add_page_options, get_page_keywords
from .progress_bar import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY.csv", help="table of cases")
    parser.add_argument("--out", required=True, metavar="DIR", help="output directory")
    executor = parser.add_mutually_exclusive_group()
    executor.add_argument("--jobs", type=int, metavar="N", help="number of concurrent cases (default: one per core)")
    executor.add_argument("--scheduler", metavar="ADDRESS", help="run on a Dask cluster with a shared file system")
    parser.add_argument("--timeout", type=float, metavar="S", help="fail a case that takes longer (default: no limit)")
    add_page_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from ..jobs.batch.runner import SUMMARY_PAGE, SUMMARY_TABLE, batch
    from ..qa.cohort import format_cohort_summary

    with show_progress_bar("Study", "case") as progress:
        cohort = batch(
            arguments.study,
            out=arguments.out,
            jobs=arguments.jobs,
            scheduler=arguments.scheduler,
            timeout_s=arguments.timeout,
            progress=progress,
            **get_page_keywords(arguments),
        )
    case_count = len(cohort.outcomes)
    reused_count = sum(case.reused for case in cohort.outcomes)
    print(f"{case_count - len(cohort.failed)} of {case_count} cases done ({reused_count} by an earlier run).")
    print(format_cohort_summary(cohort))
    print(f"Summary: {Path(arguments.out, SUMMARY_TABLE)}, {Path(arguments.out, SUMMARY_PAGE)}")
    for case in cohort.failed:
        print(f"crosstrack batch: '{case.name}' ({case.method}) failed: {case.error}", file=sys.stderr)
    return 1 if cohort.failed else 0
