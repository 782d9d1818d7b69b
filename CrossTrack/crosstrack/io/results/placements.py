"""Read a probe placement from the result of the command plan."""

from pathlib import Path
from typing import Any

from ...errors import InputError, error_context
from .json_files import read_json

PLACEMENTS = "placements.json"


def find_placements_file(path: str | Path) -> Path:
    """Return `path`, or the placements file in it if it is a directory."""
    return Path(path, PLACEMENTS) if Path(path).is_dir() else Path(path)


def read_placement(path: Path, rank: int) -> tuple[list[Any], Any]:
    """Return the unvalidated simulation settings `probe_pose` and `transducer` of the placement of `rank`, from 1."""
    content = read_json(path)
    with error_context(path):
        placements = content.get("placements")
        if not isinstance(placements, list):
            raise InputError(f"The file has no list 'placements'; expected the {PLACEMENTS} of the command plan.")
        if not placements:
            raise InputError("The plan found no acoustic window, so it has no placement.")
        if rank > len(placements):
            raise InputError(f"The option `placement_rank` is {rank}; expected 1 to {len(placements)} for this plan.")
        match placements[rank - 1]:
            case {"skin_ras": [_, _, _] as skin_ras, "axis_ras": [_, _, _] as axis_ras} as placement:
                return [*skin_ras, *axis_ras, placement.get("roll_deg", 0)], content.get("transducer")
        raise InputError(f"Placement {rank} requires 'skin_ras' and 'axis_ras', each with three numbers.")
