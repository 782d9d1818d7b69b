"""Derive command-line arguments from the declarations in `crosstrack.options`."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..options import ImageOptions, ModelOptions, Option, TraceOptions, TrackerOptions, get_options, parse_parameters
from ..tracking.methods import DEFAULT_METHOD, METHODS


def add_option(parser: argparse._ActionsContainer, option: Option, **overrides: Any) -> None:
    """Add one argument, whose value is None unless it is specified. `overrides` are keywords of `add_argument`."""
    settings: dict[str, Any] = {"dest": option.keyword, "help": _format_help(option)}
    if option.value_type is bool:
        settings |= {"action": "store_true", "default": None}
    elif option.value_type is dict:
        settings |= {"action": _ParametersAction, "metavar": "NAME=VALUE"}
    elif option.choices:
        settings |= {"type": option.normalize_choice, "choices": option.choices}
    elif option.value_type is Path:
        settings["metavar"] = "FILE" if option.components == ("N",) else option.components[0]
        settings["nargs"] = "+" if option.is_repeated else None
    else:
        is_vector = len(option.components) > 1
        settings["type"] = option.value_type
        settings["action"] = "append" if option.is_repeated else "store"
        settings["metavar"] = option.components if is_vector else option.components[0]
        settings["nargs"] = len(option.components) if is_vector else None
    flags = ["--tumor", "--tumour"] if option.keyword == "tumor" else [option.flag]
    parser.add_argument(*flags, **settings | overrides)


def add_options(parser: argparse._ActionsContainer, *option_classes: type, exclude: tuple[str, ...] = ()) -> None:
    """Add the arguments that the classes declare, except for the keywords in `exclude`."""
    for keyword, option in get_options(*option_classes).items():
        if keyword not in exclude:
            add_option(parser, option)


def get_option_values(arguments: argparse.Namespace, *option_classes: type) -> dict[str, Any]:
    """Return the Python keywords of those options of the classes that the command line specified."""
    values = {keyword: getattr(arguments, keyword, None) for keyword in get_options(*option_classes)}
    return {keyword: value for keyword, value in values.items() if value is not None}


def add_image_options(parser: argparse.ArgumentParser, *, plus_config: bool = True) -> None:
    """Add the group of `ImageOptions`; without `plus_config`, only those that apply to a stream."""
    group = parser.add_argument_group("metadata that the images do not specify (see docs/formats.md)")
    add_options(group, ImageOptions, exclude=() if plus_config else ("plus_config", "series"))


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the group of `ModelOptions`."""
    add_options(parser.add_argument_group("tumor model and localization"), ModelOptions)


def add_method_options(parser: argparse.ArgumentParser) -> None:
    """Add `TrackerOptions`, with the list of methods."""
    options = get_options(TrackerOptions)
    add_option(parser, options["method"], choices=METHODS, help=format_methods(METHODS, DEFAULT_METHOD))
    add_option(parser, options["parameters"])


def add_trace_options(parser: argparse._ActionsContainer) -> None:
    """Add `TraceOptions`."""
    add_options(parser, TraceOptions)


def format_methods(methods: Mapping[str, tuple[str, ...]], default_method: str) -> str:
    """Return the help of a method option, from a registry whose entries end with a description."""
    descriptions = "; ".join(f"{name}: {entry[-1]}" for name, entry in methods.items())
    return f"{descriptions} (default: {default_method})"


def _format_help(option: Option) -> str:
    text = option.description
    if option.value_type is dict or (option.is_repeated and option.value_type is not Path):
        text += "; may be repeated"
    if option.default not in (None, ()) and option.value_type is not bool:
        values = option.default if isinstance(option.default, tuple) else [option.default]
        text += f" (default: {' '.join(value if isinstance(value, str) else f'{value:g}' for value in values)})"
    return text.replace("%", "%%")


class _ParametersAction(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, text: Any, flag: str | None = None
    ) -> None:
        try:
            setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | parse_parameters(text))
        except InputError as error:
            parser.error(f"{flag}: {error}")
