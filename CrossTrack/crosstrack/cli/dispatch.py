"""Parse the command line, run one command, and report invalid input without a traceback."""

import argparse
import os
import re
import sys
from collections.abc import Mapping
from importlib import import_module

from .. import __version__
from ..errors import InputError

COMMANDS = {
    "demo": "simulate, track, evaluate and report on a built-in abdomen",
    "track": "track a tumor in 3D through one or two image planes",
    "contour": "track a deforming contour through a 2D sequence",
    "motion": "propagate a contour and points through a 4DCT, and compute the ITV",
    "plan": "find probe placements on a CT, and predict whether the tumor is trackable",
    "simulate": "simulate biplane ultrasound, with ground truth, from a CT or a 4DCT",
    "evaluate": "compare a result with the ground truth",
    "report": "write the QA report of a result or a motion trace as one HTML page",
    "compare": "compare several results on one case on one HTML page",
    "commission": "record linearity, dynamic error and latency on a motion phantom",
    "predict": "forecast a motion trace to compensate for latency",
    "inspect": "list the metadata of a file or directory",
    "live": "track OpenIGTLink image streams and publish the displacement",
    "replay": "serve a recording as OpenIGTLink image streams",
    "batch": "run a table of cases or a sweep of simulations",
    "experiment": "repeat the CrossTrack paper's experiment on a CT",
}


def build_parser(command: str | None) -> argparse.ArgumentParser:
    """Return the parser with the options of `command` only, so that no other command's module is imported."""
    parser = argparse.ArgumentParser(
        prog="crosstrack",
        description="Track respiratory tumor motion in 3D from two image planes, or a deforming contour in 2D. "
        "Units are mm and seconds; points are RAS, as in 3D Slicer. Research software, not a medical device.",
        epilog="Start with `crosstrack demo --out demo`. `crosstrack COMMAND --help` explains each command.",
    )
    parser.add_argument("--version", action="version", version=f"crosstrack {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter)
        if name == command:
            module = import_module(f".{name}", __package__)
            subparser.description = module.__doc__
            module.add_arguments(subparser)
            flags = {action.dest: action.option_strings[0] for action in subparser._actions if action.option_strings}
            subparser.set_defaults(run=module.run, flags_by_keyword=flags)
    return parser


def run_command(words: list[str]) -> int:
    """Run the command line after the program's name, and return its exit code."""
    # The matrices are small, so BLAS threads would only compete with other processes for the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    arguments = build_parser(words[0] if words else None).parse_args(words)
    try:
        return arguments.run(arguments) or 0
    except BrokenPipeError:  # as in `crosstrack inspect FILE | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        print(f"crosstrack {arguments.command}: {_format_error(error, arguments.flags_by_keyword)}", file=sys.stderr)
        return 1


def _format_error(error: Exception, flags_by_keyword: Mapping[str, str]) -> str:
    """The core names options by their Python keywords, in backticks or as `InputError.option`."""
    message = re.sub(r"`(\w+)`", lambda match: flags_by_keyword.get(match[1], match[0]), str(error))
    flag = flags_by_keyword.get(getattr(error, "option", ""))
    return f"{message} See {flag}." if flag and flag not in message else message
