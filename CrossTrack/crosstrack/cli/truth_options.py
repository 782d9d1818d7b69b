"""The arguments that `evaluate`, `report` and `compare` share: the ground truth, its alignment and the tolerances."""

import argparse
from typing import Any

from ..options import TraceOptions, get_options
from ..qa.settings import Alignment, Tolerances
from .options import add_option, add_options, add_trace_options, get_option_values


def add_truth_options(parser: argparse.ArgumentParser, *, required: bool) -> None:
    """Add the ground truth, which may be `required`, and the arguments that describe it."""
    parser.add_argument(
        "--truth", required=required, metavar="FILE", help="the true positions over time; for contours, reference masks"
    )
    parser.add_argument("--segment", metavar="NAME", help="the only segment of a contour result to score")
    add_option(parser, get_options(Tolerances)["false_lock_mm"], default=Tolerances.false_lock_mm)
    add_trace_options(parser)
    add_options(parser.add_argument_group("alignment of a phantom's programmed trace"), Alignment)


def get_truth_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `add_truth_options`, except `false_lock_mm`."""
    keywords = {name: getattr(arguments, name) for name in ("truth", "segment")}
    keywords |= get_option_values(arguments, TraceOptions)
    return keywords | {"alignment": Alignment(**get_option_values(arguments, Alignment))}


def add_tolerance_options(parser: argparse.ArgumentParser) -> None:
    """Add the `Tolerances` that `add_truth_options` does not."""
    add_options(parser.add_argument_group("tolerances of the verdict"), Tolerances, exclude=("false_lock_mm",))


def get_tolerances(arguments: argparse.Namespace) -> Tolerances:
    """Return the tolerances that the command line specified."""
    return Tolerances(**get_option_values(arguments, Tolerances))
