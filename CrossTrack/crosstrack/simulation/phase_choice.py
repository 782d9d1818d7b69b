"""Assign contours to the phases of a 4DCT."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data import TumorModel
from ..data.volume import Phases
from ..errors import InputError

_PHASE_TOLERANCE_PERCENT = 0.51


def find_reference_index(
    phases: Phases, model: TumorModel | None, reference_phase: float | None, *, required: bool
) -> int:
    """Return the index of the phase in which the tumor and any points are defined.

    Parameters
    ----------
    phases : Phases
    model : TumorModel or None
        Its `phase_percent`, if set, must agree with `reference_phase`.
    reference_phase : float or None
        In percent.
    required : bool
        If neither specifies a phase, raise `InputError` instead of returning 0.
    """
    if len({percent % 100 for percent in phases.percents}) < max(len(phases.volumes), 2):
        raise InputError(f"The 4DCT has the phases {_format_phases(phases)}; expected two or more distinct phases.")
    declared_percents = (reference_phase, None if model is None else model.phase_percent)
    indices = {find_phase_index(phases, percent) for percent in declared_percents if percent is not None}
    if model is not None and len(indices) > 1:
        raise InputError(
            f"The structure '{model.name}' was contoured on phase {model.phase_percent:g}%, "
            f"but the reference phase is {reference_phase:g}%.",
            option="reference_phase",
        )
    if required and not indices:
        subject = "The points do" if model is None else f"The structure '{model.name}' does"
        raise InputError(
            f"{subject} not specify one phase, and an incorrect phase would cause an offset of up to the breathing "
            f"amplitude. Specify the reference phase, one of {_format_phases(phases)}.",
            option="reference_phase",
        )
    return indices.pop() if indices else 0


def find_phase_index(phases: Phases, percent: float) -> int:
    """Return the index of the phase at `percent`; raise `InputError` if there is none."""
    distances = np.abs((np.subtract(phases.percents, percent) + 50) % 100 - 50)
    if not (0 <= percent <= 100 and distances.min() < _PHASE_TOLERANCE_PERCENT):
        raise InputError(f"The 4DCT has no phase {percent:g}%; expected one of {_format_phases(phases)}.")
    return int(distances.argmin())


def sort_by_phase(phases: Phases, contours: Sequence[TumorModel]) -> list[TumorModel]:
    """Return one contour per phase, with `phase_percent` set. A contour without a phase is assigned by its index."""
    phase_indices = [
        index if contour.phase_percent is None else find_phase_index(phases, contour.phase_percent)
        for index, contour in enumerate(contours)
    ]
    if sorted(phase_indices) != list(range(len(phases.volumes))):
        cause = "two have the same phase" if len(contours) == len(phases.volumes) else f"{len(contours)} were given"
        raise InputError(f"Expected one contour for each of the phases {_format_phases(phases)}; {cause}.")
    return [
        replace(contours[phase_indices.index(index)], phase_percent=percent)
        for index, percent in enumerate(phases.percents)
    ]


def _format_phases(phases: Phases) -> str:
    return ", ".join(f"{percent:g}" for percent in phases.percents)
