"""Option declarations, from which the command line, study table columns, Python keywords and panels derive.

This module imports no numerical library, so that `--help` starts quickly.
"""

# ruff: noqa: RUF009 (`declare_option` only wraps `dataclasses.field`)

import dataclasses
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

RAS = ("R", "A", "S")
SERIES_DESCRIPTION = "comma-separated DICOM series numbers, series UIDs or study UIDs, if a directory contains several"


@dataclass(frozen=True)
class Option:
    """Declaration of one option.

    Parameters
    ----------
    description : str
        Help text, without the default.
    value_type : type
        `float`, `int`, `str`, `bool`, `Path`, or `dict` for NAME=VALUE pairs.
    components : tuple of str
        Placeholder of each value in the help; more than one for a vector.
    limits : (float, float)
        Inclusive range of each number.
    choices : tuple of str
        Allowed values of a `str` option, matched in any letter case.
    is_repeated : bool
        Whether the value is a sequence of such values.
    group : str
        Section of the help.
    column : str
        Name in a study table and, with dashes, on the command line; by default `keyword`.
    keyword : str
        Name in Python.
    default : object
    """

    description: str
    value_type: type = float
    components: tuple[str, ...] = ("N",)
    limits: tuple[float, float] = (-math.inf, math.inf)
    choices: tuple[str, ...] = ()
    is_repeated: bool = False
    group: str = ""
    column: str = ""
    keyword: str = ""
    default: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "column", self.column or self.keyword)

    @property
    def flag(self) -> str:
        """Name on the command line."""
        return "--" + self.column.replace("_", "-")

    def normalize_choice(self, value: object) -> str:
        """Return the element of `choices` that equals `value` in any letter case, or else `value` as text."""
        return next((choice for choice in self.choices if choice.lower() == str(value).lower()), str(value))

    def validate(self, value: Any) -> Any:
        """Return `value` with numbers as built-in types and vectors as tuples, or raise `InputError`."""
        if value is None and self.default is None:
            return None
        if self.choices:
            if self.normalize_choice(value) in self.choices:
                return self.normalize_choice(value)
            expected = f"one of {', '.join(self.choices)}"
        elif self.value_type not in (int, float):
            return value
        else:
            try:
                return tuple(map(self._convert_numbers, value)) if self.is_repeated else self._convert_numbers(value)
            except (TypeError, ValueError, OverflowError):
                expected = self._describe_numbers()
        raise InputError(f"The option `{self.keyword}` must be {expected}, not {value}.")

    def _convert_numbers(self, value: Any) -> Any:
        is_scalar = len(self.components) == 1
        numbers = [float(component) for component in ([value] if is_scalar or isinstance(value, str) else value)]
        converted = tuple(map(self.value_type, numbers))
        is_in_range = all(math.isfinite(number) and self.limits[0] <= number <= self.limits[1] for number in numbers)
        if len(numbers) != len(self.components) or not is_in_range or list(converted) != numbers:
            raise ValueError
        return converted[0] if is_scalar else converted

    def _describe_numbers(self) -> str:
        expected = "an integer" if self.value_type is int else "a number"
        if len(self.components) > 1:
            expected = f"{len(self.components)} {expected.split()[1]}s ({' '.join(self.components)})"
        return f"{expected} from {self.limits[0]:g} to {self.limits[1]:g}" if self.limits[1] < math.inf else expected


def declare_option(default: Any, description: str, *arguments: Any, **keywords: Any) -> Any:
    """Return a dataclass field that declares an option. The arguments after `default` are those of `Option`."""
    return dataclasses.field(default=default, metadata={"option": Option(description, *arguments, **keywords)})


def get_options(*option_classes: Any) -> dict[str, Option]:
    """Return the options that dataclasses declare with `declare_option`, by keyword."""
    return {
        field.name: dataclasses.replace(field.metadata["option"], keyword=field.name, default=field.default)
        for option_class in option_classes
        for field in dataclasses.fields(option_class)
        if "option" in field.metadata
    }


class OptionGroup:
    """Base of a frozen dataclass whose fields are declared with `declare_option` and validated on construction."""

    def __post_init__(self) -> None:
        for keyword, option in get_options(self).items():
            object.__setattr__(self, keyword, option.validate(getattr(self, keyword)))


def split_options(keywords: Mapping[str, Any], *option_classes: type) -> list[Any]:
    """Return an instance of each class, built from the keywords that it declares. None selects the default.

    Raises
    ------
    TypeError
        If no class declares a keyword.
    """
    known_options = get_options(*option_classes)
    for keyword in keywords:
        if keyword not in known_options:
            raise TypeError(f"Unexpected keyword argument '{keyword}'. Expected one of: {', '.join(known_options)}.")
    specified = {keyword: value for keyword, value in keywords.items() if value is not None}
    return [
        option_class(**{keyword: specified[keyword] for keyword in get_options(option_class) if keyword in specified})
        for option_class in option_classes
    ]


def document_options[Function: Callable](*option_classes: type) -> Callable[[Function], Function]:
    """Return a decorator that appends the classes' options to a docstring, as its Other Parameters section."""

    def append_section(function: Function) -> Function:
        lines = ["", "Other Parameters", "----------------"]
        for keyword, option in get_options(*option_classes).items():
            shape = f"({len(option.components)},) " if len(option.components) > 1 else ""
            lines += [f"{keyword} : {shape}{option.value_type.__name__}, optional", f"    {option.description}"]
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), *lines])
        return function

    return append_section


def parse_parameters(text: str) -> dict[str, float]:
    """Parse NAME=VALUE pairs that are separated by spaces, commas, semicolons or slashes.

    Names are case-insensitive, and a value may have a decimal comma. The last value of a repeated name applies.

    Examples
    --------
    >>> parse_parameters("Particles = 100, search_mm=7,5")
    {'particles': 100.0, 'search_mm': 7.5}
    """
    parameters = {}
    for pair in filter(None, re.split(r"[\s;/]+|,(?!\d)", re.sub(r"\s*=\s*", "=", text))):
        name, _, value = pair.partition("=")
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", value):
            raise InputError(f"The comma in '{pair}' may be a decimal or a thousands separator. Use a decimal point.")
        try:
            parameters[name.lower()] = float(value.replace(",", "."))
        except ValueError:
            raise InputError(f"A parameter must have the form NAME=NUMBER, not '{pair}'.") from None
    return parameters


def reject_inapplicable_options(specified: Iterable[str], inapplicable: Iterable[str], condition: str) -> None:
    """Raise `InputError` if an option was specified that has no effect under `condition`, such as "with a trace"."""
    if names := sorted(set(specified) & set(inapplicable)):
        raise InputError(f"The option `{names[0]}` has no effect {condition}. Omit it.")


@dataclass(frozen=True)
class ImageOptions(OptionGroup):
    """Metadata that the image files do not specify."""

    probe: str | Path | None = declare_option(None, "probe file with the views' scale, pose, crop or timing", Path)
    plus_config: str | Path | None = declare_option(None, "PLUS configuration with a recording's calibration", Path)
    sound_speed: float | None = declare_option(
        None, "speed of sound in the medium, if not 1540 m/s (water: about 1480)", components=("M/S",)
    )
    series: str | None = declare_option(None, SERIES_DESCRIPTION, str, ("LIST",))


@dataclass(frozen=True)
class StructureOptions(OptionGroup):
    """Selection of the tumor in a structure file."""

    tumor: str | Path | None = declare_option(
        None, "the tumor at its planned position: .seg.nrrd, a mask, RTSTRUCT, DICOM SEG, STL, PLY or VTK", Path
    )
    segment: str | None = declare_option(
        None, "name of the structure, in any letter case, if the file has several", str, ("NAME",)
    )
    surface_space: str | None = declare_option(
        None,
        "coordinate system of a surface file that does not specify one (default: LPS, as in Slicer)",
        str,
        choices=("RAS", "LPS"),
    )


@dataclass(frozen=True)
class ModelOptions(StructureOptions):
    """The tumor model and its localization in room coordinates."""

    plan_to_room: str | Path | None = declare_option(
        None, "rigid transform from the model's coordinates to the images'", Path
    )
    start_ras: "ArrayLike | None" = declare_option(
        None,
        "center of the initial search in room coordinates; only a hint (default: the planned position)",
        components=RAS,
        column="start",
    )
    sphere_mm: float | None = declare_option(
        None,
        "instead of a tumor file, a sphere of this diameter at the start position; the result is relative motion",
        components=("MM",),
        column="sphere",
    )
    confirmed_start_ras: "ArrayLike | None" = declare_option(
        None,
        "position of the model's centroid in the first frame pair, in room coordinates, as confirmed by the operator; "
        "the surrounding tissue is tracked as a surrogate",
        components=RAS,
        column="confirmed_start",
    )
    reference_volume: str | Path | None = declare_option(
        None, "3D image of the planes' modality in the model's coordinates, to which the planes are registered", Path
    )


@dataclass(frozen=True)
class TrackerOptions(OptionGroup):
    """The 3D tracking method and its parameters."""

    method: str | None = declare_option(None, "tracking method", str, ("NAME",))
    parameters: Mapping[str, float] | None = declare_option(
        None, "values that replace the defaults of the method's parameters, which run.json lists", dict, column="set"
    )


@dataclass(frozen=True)
class TraceOptions(OptionGroup):
    """Metadata that a motion trace does not specify."""

    columns: str | None = declare_option(
        None,
        "contents of a trace's columns, if its header does not specify them: time or time_ms, skip, and each axis by "
        "its positive direction (r, l, a, p, s, i; in mm, or with _cm), as in time,l,s,a",
        str,
        ("LIST",),
    )
    sample_rate: float | None = declare_option(
        None, "sampling rate of a trace that has no time column", components=("HZ",)
    )
