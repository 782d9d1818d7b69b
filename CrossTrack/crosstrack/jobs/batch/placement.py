"""Hold the probe's placement fixed over a sweep. Otherwise each simulation would search its own acoustic window."""

from collections.abc import Sequence
from dataclasses import replace

from .study_table import SIMULATION_COLUMNS, StudyCase, is_simulated

_OFFSET_COLUMNS = {"aim_mm", "tilt_deg"}
_SITE_COLUMNS = {"ct", "4dct", "at", "tumor", "segment", "outlines", "reference_phase", *_OFFSET_COLUMNS}
"""Each swept value of these is another target or another aim, with its own placement."""
_POSE_COLUMNS = {"probe_pose", "placement", "beam", "view"}


def group_by_placement(cases: Sequence[StudyCase]) -> list[list[int]]:
    """Return the indices of each set of different simulations that must share one searched placement."""
    groups: dict[tuple, list[int]] = {}
    for index, case in enumerate(cases):
        if is_simulated(case.options) and case.options.get("mode") != "ct" and not _POSE_COLUMNS & case.options.keys():
            site = [(column, value) for column, value in case.sweep.items() if column in _SITE_COLUMNS]
            groups.setdefault((case.line_number, *site), []).append(index)

    def has_several_simulations(indices: list[int]) -> bool:
        return any(len({cases[index].sweep.get(column) for index in indices}) > 1 for column in SIMULATION_COLUMNS)

    return list(filter(has_several_simulations, groups.values()))


def apply_placement(case: StudyCase, probe_pose: list[float]) -> StudyCase:
    """Return the case with a pose, which includes its aim and tilt."""
    options = {column: value for column, value in case.options.items() if column not in _OFFSET_COLUMNS}
    return replace(case, options=options | {"probe_pose": probe_pose})
