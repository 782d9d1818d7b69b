"""The arguments of every command that writes a page: the signature block and the export of the charts."""

import argparse
from typing import Any

from ..reports.signature import SignatureBlock
from .options import add_options, get_option_values


def add_page_options(parser: argparse.ArgumentParser) -> None:
    """Add the fields of `SignatureBlock`, and `--charts`."""
    group = parser.add_argument_group("signature block and charts of the report")
    add_options(group, SignatureBlock)
    group.add_argument("--charts", metavar="DIR", help="also save each chart as SVG and its data as CSV")


def get_page_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords `signature` and `charts`."""
    return {"signature": SignatureBlock(**get_option_values(arguments, SignatureBlock)), "charts": arguments.charts}
