"""Parse respiratory phases from series descriptions, structure names and file names."""

import re
from collections.abc import Sequence

from ..data.recording import SequenceIndex
from ..errors import InputError

MIN_UNLABELED_PHASE_COUNT = 5
"""Fewer volumes of one region may be contrast phases or reconstructions, unless their labels mention respiration."""

_NUMBER = r"(?<![\d.])(\d{1,3}(?:[.,]\d+)?)"
_PERCENT = rf"{_NUMBER}\s*(?:%|pct|percent)"
_DIRECTION = r"(in|ex)(?:h(?:al(?:ed?|ation)?)?|s?p(?:ir(?:e|ation|atory)?)?)?(?![a-z])"
_PROJECTION = re.compile(
    r"(?<![a-z])(ct)?(t?(mip|min-?ip|max-?ip)|aip|(ave|avg|average)(ip)?|meanip|untag(ged)?"
    r"|(maximum|minimum|mean)[\W_]*(intensity|ip|proj[a-z]*))(ct)?(?![a-z])"
)
_STATISTIC = re.compile(r"(?<![a-z])(ct)?(maximum|minimum|mean)(ct)?(?![a-z])(?![\W_]*(inh|insp|exh|exp))")
_RANGE = re.compile(r"(?<![a-z\d.])\d?[05]\s*%?\s*(-|to|\.\.)\s*\d+\s*%")
_RECONSTRUCTION_NAME = (
    r"(?:asir(?:[-_ ]?v)?|ar|ss|vs|idose|imr|aidr|aice|safire|admire|(?:mb|dl|q)?ir|iterative|blend(?:ing)?"
    r"|dose|fov|r-?r)"
)
_RECONSTRUCTION = re.compile(
    rf"(?<![a-z]){_RECONSTRUCTION_NAME}[\s_:=-]*\d+(?:\s*%)?|\d+\s*%\s*{_RECONSTRUCTION_NAME}(?![a-z])"
)
_AMPLITUDE = re.compile(rf"{_NUMBER}\s*%[\s_]*{_DIRECTION}|(?<![a-z]){_DIRECTION}[\s_]*{_NUMBER}\s*%")
_SEPARATE_DIRECTION = re.compile(rf"(?<![a-z])(?!(?:in|ex)\s+[a-z]){_DIRECTION}")
_CONTRAST_PHASE = re.compile(r"(arterial|venous|portal|delay(ed)?|contrast|nephrographic|equilibrium)[\W_]*phase")
_RESPIRATORY = re.compile(rf"4d|gat(ed|ing)|resp|breath|phase|\bbin|\bt\s*=|(?<![a-z]){_DIRECTION}")
_PEAK_OFFSET_PERCENT = 0.5
"""Separates the two amplitude bins at one extremum, such as 100% In and 100% Ex."""


def is_derived(text: str) -> bool:
    """Return whether `text` names an average or an intensity projection over the phases."""
    text = text.lower()
    return bool(_PROJECTION.search(text) or (_STATISTIC.search(text) and _parse_percent(text) is None))


def is_respiratory_label(text: str) -> bool:
    """Return whether `text` mentions respiration, or has no word that a percentage could belong to instead."""
    text = _CONTRAST_PHASE.sub("contrast", text.lower())
    return bool(_RESPIRATORY.search(text)) or set(re.findall(r"[a-z]+", text)) <= {"ct", "pct", "percent"}


def parse_phase_percent(text: str) -> float | None:
    """Return the phase that `text` names, in percent of the cycle from end-inhale; None unless there is exactly one.

    An amplitude bin, in percent of end-inhale during inhalation or exhalation, is converted to a phase.

    Examples
    --------
    >>> [parse_phase_percent(text) for text in ("Gated, 50.0%A", "T=30%,PR=27% -> 33%", "B30f 80% Ex", "0% In")]
    [50.0, 30.0, 10.0, 50.0]
    >>> [parse_phase_percent(text) for text in ("4DCT 0-90%", "Ave-IP(10) 0%_10%", "Thorax 2.0", "ASiR 30%")]
    [None, None, None, None]
    """
    return parse_phase_labels([text])[0]


def parse_phase_labels(labels: Sequence[str]) -> list[float | None]:
    """Apply `parse_phase_percent` to the labels of one 4DCT, which together show if they are phases or amplitudes.

    Examples
    --------
    >>> parse_phase_labels(["0% inhale", "20%", "50% exhale"])
    [0.0, 20.0, 50.0]
    >>> parse_phase_labels(["100% Ex", "0% In", "100% In"])
    [0.0, 50.0, 99.5]
    """
    texts = ["" if is_derived(label) else label.lower() for label in labels]
    percents = list(map(_parse_percent, texts))
    bins = list(map(_parse_amplitude_bin, texts))
    # A direction that is not adjacent to the percentage counts only if both directions occur.
    separate_bins = list(map(_parse_separate_amplitude_bin, texts, percents))
    if len({found[1] for found in separate_bins if found}) == 2:
        bins = [adjacent or separate for adjacent, separate in zip(bins, separate_bins, strict=True)]
    distinct_bins = {amplitude_bin for amplitude_bin in bins if amplitude_bin}
    has_plain_percent = any(percent is not None and not found for percent, found in zip(percents, bins, strict=True))
    # Phases that are annotated with their direction: exhalation up to 50%, then inhalation.
    is_annotated = len({percent for percent, _ in distinct_bins}) == len(distinct_bins) > 1 and all(
        0 < percent <= 50 if direction == "ex" else percent == 0 or 50 <= percent < 100
        for percent, direction in distinct_bins
    )
    if has_plain_percent or is_annotated:
        return percents
    return [None if found is None else _convert_amplitude_bin(*found, distinct_bins) for found in bins]


def infer_phase_percents(labels: Sequence[str], *, is_percent: bool = False) -> list[float] | None:
    """Return the phase of each label, from its percentage or else from the one number in which the labels differ.

    Parameters
    ----------
    labels : sequence of str
        One label per phase.
    is_percent : bool
        Consecutive integers are percentages. By default they are indices of evenly spaced phases.

    Returns
    -------
    list of float or None
        None if the labels do not determine the phases.
    """
    labeled_percents = [percent for percent in parse_phase_labels(labels) if percent is not None]
    if len(set(labeled_percents)) == len(labels):
        return labeled_percents
    texts = [_RECONSTRUCTION.sub("", label.lower()) for label in labels]
    numbers = [[float(number) for number in re.findall(r"\d+(?:\.\d+)?", text)] for text in texts]
    columns = zip(*numbers, strict=True) if len(set(map(len, numbers))) == 1 else ()
    distinct_columns = [column for column in columns if len(set(column)) == len(labels)]
    counters = [
        column for column in distinct_columns if max(column) - min(column) == len(labels) - 1 and not is_percent
    ]
    percents = [column for column in distinct_columns if column not in counters and max(column) <= 100]
    if len(percents) == 1:
        # Amplitude bins may lack the percent sign, as in "Inhale 20".
        directions = [" ".join(_SEPARATE_DIRECTION.findall(text)) for text in texts]
        if set(directions) != {"in", "ex"}:
            return list(percents[0])
        bins = [f"{percent:g}% {direction}" for percent, direction in zip(percents[0], directions, strict=True)]
        return [percent or 0.0 for percent in parse_phase_labels(bins)]
    if len(counters) == 1 and not percents:
        even_percents = compute_even_percents(len(labels))
        return [even_percents[int(number - min(counters[0]))] for number in counters[0]]
    return None


def require_phase_percents(labels: Sequence[str], *, is_percent: bool = False) -> list[float]:
    """Return the result of `infer_phase_percents`, or raise `InputError` if it is None."""
    percents = infer_phase_percents(labels, is_percent=is_percent)
    if percents is None:
        raise InputError("The names do not determine the phases' order. Add the phase to each, as in ct_30%.nrrd.")
    return percents


def get_index_percents(index: SequenceIndex) -> list[float]:
    """Return the phase in percent of each item of a sequence: evenly spaced for a time index, otherwise parsed."""
    if index.times_s() is not None:
        return compute_even_percents(len(index.values))
    return require_phase_percents(index.values, is_percent=index.unit == "%")


def compute_even_percents(phase_count: int) -> list[float]:
    """Return `phase_count` evenly spaced phases in percent, starting at 0."""
    return [100 * index / phase_count for index in range(phase_count)]


def _parse_percent(text: str) -> float | None:
    text = _RECONSTRUCTION.sub("", text)
    numbers = re.findall(rf"\bt\s*=\s*{_NUMBER}\s*%", text) or re.findall(_PERCENT, _RANGE.sub("", text))
    percents = {float(number.replace(",", ".")) for number in numbers}
    return percents.pop() if len(percents) == 1 and max(percents) <= 100 else None


def _parse_amplitude_bin(text: str) -> tuple[float, str] | None:
    match = _AMPLITUDE.search(text)
    return None if match is None else (float((match[1] or match[4]).replace(",", ".")), match[2] or match[3])


def _parse_separate_amplitude_bin(text: str, percent: float | None) -> tuple[float, str] | None:
    directions = set(_SEPARATE_DIRECTION.findall(text))
    return (percent, directions.pop()) if percent is not None and len(directions) == 1 else None


def _convert_amplitude_bin(amplitude_percent: float, direction: str, all_bins: set[tuple[float, str]]) -> float:
    if direction == "ex":
        return 50 - amplitude_percent / 2
    if amplitude_percent in (0, 100) and (amplitude_percent, "ex") in all_bins:
        return 100 - _PEAK_OFFSET_PERCENT if amplitude_percent else 50 + _PEAK_OFFSET_PERCENT
    return (50 + amplitude_percent / 2) % 100
