"""List the metadata of a file or directory: images, a 4DCT, structures or a trace.

examples:
  crosstrack inspect RS.dcm
  crosstrack inspect biplane.dcm --probe probe.toml --preview views.png
  crosstrack inspect 4dct/ --json

It reads the complete file, so it also detects truncation. Under "lacks" it lists the missing metadata that tracking
requires, and how to specify it. It prints no patient's name or ID.
"""

import argparse
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ..options import ImageOptions, StructureOptions, TraceOptions, get_options
from .options import add_image_options, add_option, add_trace_options, get_option_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file or a directory")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument(
        "--preview", metavar="FILE", help="also write an image (.png or .jpg); it shows any burned-in text"
    )
    add_trace_options(parser)
    add_option(parser, get_options(StructureOptions)["surface_space"])
    add_image_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.inspect import inspect

    metadata = inspect(
        arguments.path,
        **get_option_values(arguments, ImageOptions, TraceOptions),
        surface_space=arguments.surface_space,
        preview=arguments.preview,
    )
    print(json.dumps(metadata, indent=2) if arguments.json else "\n".join(_iter_lines(metadata)))


def _iter_lines(metadata: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in metadata.items():
        if name in ("views", "segments"):
            for number, item in enumerate(value, start=1):
                yield f"{name[:-1]} {item.get('name', number)}"
                details = {key: detail for key, detail in item.items() if key != "name" and detail is not None}
                yield from _iter_lines(details, "  ")
        elif name == "lacks":
            yield from (f"{'lacks ' + kind:<22}{hint}" for kind, hint in value.items())
        else:
            yield f"{indent + name:<22}{_format_value(value)}"


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return "  ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return "not specified" if value is None else str(value)
