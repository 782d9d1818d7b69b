"""`run.json`: the command, method, parameters and inputs of a result."""

import dataclasses
import glob
import re
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypedDict

from ... import __version__
from ...errors import InputError, error_context
from .json_files import read_json, write_json
from .provenance import InputRecord, compute_checksum, compute_file_checksum, find_input

FORMAT_VERSION = 2
RUN_RECORD = "run.json"
METRICS = "metrics.json"
REPORT = "report.html"

_SURFACE = re.compile(r"\.(stl|ply|vtk|vtp|obj)$", re.IGNORECASE)


class SegmentRecord(TypedDict):
    """A segment of a contour result: its label value, its mask file, and the frames that the user contoured."""

    name: str
    label: int
    file: str
    drawn_frames: list[int]


@dataclass(frozen=True)
class RunRecord:
    """The content of `run.json`. A field that does not apply to the command is None.

    Parameters
    ----------
    command : {"track", "live", "contour", "motion"}
    method, parameters, version
    inputs : list of InputRecord
        The role and checksum of each input.
    sound_speed_m_s : float, optional
    series : str, optional
        The selected DICOM series numbers, or the SHA-256 of a selection by UID.
    segment : str, optional
        Name of the tumor model.
    planned_ras, start_ras : list of 3 floats, optional
        The model's centroid and the start position, in room coordinates and mm.
    localization : {"operator", "reference", "model"}, optional
        The source of the offset that the tracker was given. `trajectory.csv` has the outcome for each frame pair.
    surrogate : bool, optional
        Whether the surrounding tissue was tracked from a confirmed start, without detecting the tumor.
    relative_motion : bool, optional
        Whether no plan is registered to the room, so that displacements are relative to the start position.
    sphere_mm, surface_space : optional
        As in `ModelOptions`.
    simulation : dict, optional
        For simulated images: `truth_kind`, `truth_source`, `caveat`, `looped` and `warnings` of `simulation.json`.
    looped : bool, optional
        Instead of `simulation`, in format 1 exports from Slicer.
    stream, finished, counts : optional
        For a live run: its connection settings, whether it ended normally, and its frame counters.
    frame, view, unit, placed, through_plane_motion, segments : optional
        For a contour run: the initial frame index, the view number, "mm" or "px", whether the frames have a position
        in the patient, "not measured", and the segments.
    frame_axis : int, optional
        The axis of a 3D image that the initial mask identified as time.
    """

    command: str
    method: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    inputs: list[InputRecord] = field(default_factory=list)
    version: str = __version__
    sound_speed_m_s: float | None = None
    series: str | None = None

    segment: str | None = None
    planned_ras: list[float] | None = None
    start_ras: list[float] | None = None
    localization: str | None = None
    surrogate: bool | None = None
    relative_motion: bool | None = None
    sphere_mm: float | None = None
    surface_space: str | None = None
    simulation: dict[str, Any] | None = None
    looped: bool | None = None

    stream: dict[str, Any] | None = None
    finished: bool | None = None
    counts: dict[str, Any] | None = None

    frame: int | None = None
    view: int | None = None
    frame_axis: int | None = None
    unit: str | None = None
    placed: bool | None = None
    through_plane_motion: str | None = None
    segments: list[SegmentRecord] | None = None

    _format_1_paths: dict[Any, str] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Any other key, such as a node's name or a path, could identify the patient.
        keys = InputRecord.__annotations__
        inputs = [{key: value for key, value in entry.items() if key in keys} for entry in self.inputs]
        object.__setattr__(self, "inputs", inputs)

    @classmethod
    def read(cls, result_directory: str | Path) -> Self:
        """Read a result's record, in this or an earlier format. Raise `InputError` if it is missing or invalid."""
        path = Path(result_directory) / RUN_RECORD
        with error_context(path):
            return cls.from_dict(read_json(path))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Validate the content of `run.json`, and migrate it from an earlier format."""
        if isinstance(content.get("format"), int) and content["format"] > FORMAT_VERSION:
            raise InputError(
                f"The record was written by CrossTrack {content.get('version')}, which is newer than this version."
            )
        if not isinstance(content.get("format"), int) or "command" not in content:
            raise InputError("The file is not a CrossTrack run record; expected the keys 'format' and 'command'.")
        values = {name: content[name] for name in _FIELD_TYPES if name in content}
        for name, value in values.items():
            if not _matches_type(value, _FIELD_TYPES[name]):
                raise InputError(f"The run record is corrupt; its '{name}' has the wrong type or a missing key.")
        return cls(**_migrate_format_1(values) if content["format"] == 1 else values)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `run.json`, except for the checksums of the result's files."""
        null_keys = ("sound_speed_m_s", *(["view"] if self.command == "contour" else ["sphere_mm", "surface_space"]))
        values = {name: getattr(self, name) for name in _FIELD_TYPES}
        specified = {name: value for name, value in values.items() if value is not None or name in null_keys}
        return {"format": FORMAT_VERSION, "version": self.version, **specified}

    def write(self, directory: Path) -> None:
        """Write `run.json` into a staging directory."""
        write_json(directory / RUN_RECORD, self.to_dict())

    def find_inputs(self, role: str, search_paths: Iterable[str | Path] = ()) -> list[Path]:
        """Return the path of each input with `role`. The other parameter and the error are those of `find_input`."""
        search_paths = list(search_paths)
        entries = [entry for entry in self.inputs if entry["role"] == role]
        return [self._find_format_1_input(entry) or find_input(entry, search_paths) for entry in entries]

    def _find_format_1_input(self, entry: InputRecord) -> Path | None:
        """Format 1 stored paths, with asterisks for a patient's name, and hashed a detached header alone."""
        pattern = "*".join(map(glob.escape, self._format_1_paths.get(entry["sha256"], "").split("*")))
        for path in map(Path, glob.glob(pattern)):  # noqa: PTH207 (the pattern is absolute)
            with suppress(OSError):
                if entry["sha256"] == (compute_file_checksum(path) if path.is_file() else compute_checksum(path)):
                    return path
        return None


_FIELD_TYPES = {item.name: item.type for item in dataclasses.fields(RunRecord) if not item.name.startswith("_")}


def _matches_type(value: Any, annotation: Any) -> bool:
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if typing.is_typeddict(annotation):
        key_types = typing.get_type_hints(annotation)
        return (
            isinstance(value, dict)
            and annotation.__required_keys__ <= value.keys()
            and all(_matches_type(value[key], key_types[key]) for key in key_types.keys() & value.keys())
        )
    if origin is list:
        return isinstance(value, list) and all(_matches_type(item, arguments[0]) for item in value)
    if origin not in (None, dict):
        return any(_matches_type(value, alternative) for alternative in arguments)
    return isinstance(value, int | float if annotation is float else origin or annotation)


def _migrate_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """Keep paths only for finding the inputs, and replace a segment name that is a surface's file name."""
    paths = {entry["sha256"]: str(entry["path"]) for entry in values.get("inputs", ()) if "path" in entry}
    migrated = values | {"_format_1_paths": paths}
    if values["command"] != "contour":
        migrated |= {"localization": "model", "surrogate": False}
    surface_roles = {entry["role"] for entry in values.get("inputs", ()) if _SURFACE.search(str(entry.get("path")))}
    if "tumor" in surface_roles:
        migrated["segment"] = "surface"
    if "initial" in surface_roles:
        migrated["segments"] = [segment | {"name": "surface"} for segment in values.get("segments") or ()]
    return migrated
