"""Repeat the CrossTrack paper's experiment on a CT, and print its Tables 1 and 2 with measured and published values.

example:
  crosstrack experiment --ct abdomen.nii.gz --out experiment

Six sequences of 7 s at 30 fps are simulated and tracked with every method, which takes several minutes. DIR receives
tables.md, runs.csv (each sequence's metrics) and experiment.json (each sequence's settings and acoustic window).
"""

import argparse

from .progress_bar import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ct", required=True, metavar="PATH", help="an abdominal CT in HU")
    parser.add_argument(
        "--at", type=float, nargs=3, metavar=("R", "A", "S"), help="position of the tumors (default: liver center)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="seed of the speckle and the noise")
    parser.add_argument("--out", required=True, metavar="DIR", help="result directory")


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.experiment import experiment, format_tables

    with show_progress_bar("Tracking", "run") as progress:
        runs = experiment(arguments.ct, at=arguments.at, seed=arguments.seed, out=arguments.out, progress=progress)
    print(format_tables(runs))
