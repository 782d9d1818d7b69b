"""The result directory of `track`, of `live` and of the CrossTrack module's export."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...data import ImagePlane, Trajectory, TumorModel
from ...data.recording import SequenceIndex
from ..atomic import InputPaths, validate_output_directory
from ..images.nrrd_writer import open_sequence_writer, write_model
from ..tables.writer import write_table
from .json_files import write_json
from .run_record import METRICS, REPORT, RUN_RECORD

TRAJECTORY = "trajectory.csv"
MODEL = "model.seg.nrrd"
MARKUPS = "trajectory.mrk.json"
_CONTOUR_FILES = tuple(f"outlines{number}{suffix}" for number in (1, 2) for suffix in (".seq.nrrd", "-motion.seq.mha"))
STALE_PATTERNS = (*_CONTOUR_FILES, METRICS, REPORT)
"""Files that describe one trajectory, and are deleted when it is replaced."""

_MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)


def validate_tracking_output(
    output_directory: str | Path, inputs: InputPaths = (), extra_file_names: Sequence[str] = ()
) -> None:
    """Call `validate_output_directory` for a tracking result and any further files that the job writes."""
    file_names = (TRAJECTORY, MODEL, MARKUPS, RUN_RECORD, *_CONTOUR_FILES, *extra_file_names)
    validate_output_directory(output_directory, file_names, STALE_PATTERNS, inputs)


def write_track_result(
    directory: Path, trajectory: Trajectory, model: TumorModel, planes: Sequence[Sequence[ImagePlane | None]]
) -> None:
    """Write all files except for `run.json`.

    `planes` has, for each frame pair, each plane's pose, or None where that plane had no valid frame.
    """
    write_table(directory / TRAJECTORY, trajectory.columns())
    write_model(directory / MODEL, model)
    _write_markups(directory / MARKUPS, trajectory)
    for plane_number, poses in enumerate(zip(*planes, strict=True), start=1):
        _write_cross_sections(directory / f"outlines{plane_number}.seq.nrrd", trajectory, model, poses)


def _write_markups(path: Path, trajectory: Trajectory) -> None:
    """Write the visible positions as a point list, each labeled with its time."""
    times_s = trajectory.times_s[trajectory.visible].tolist()
    positions_ras = trajectory.positions_ras[trajectory.visible].round(4).tolist()
    points = [
        {"label": f"{time_s:.4f} s", "position": position_ras}
        for time_s, position_ras in zip(times_s, positions_ras, strict=True)
    ]
    display = {"pointLabelsVisibility": False, "glyphScale": 1.0, "selectedColor": [0.9, 0.62, 0.0]}
    markup = {"type": "Fiducial", "coordinateSystem": "RAS", "locked": True, "controlPoints": points}
    write_json(path, {"@schema": _MARKUPS_SCHEMA, "markups": [{**markup, "display": display}]})


def _write_cross_sections(
    path: Path, trajectory: Trajectory, model: TumorModel, poses: Sequence[ImagePlane | None]
) -> None:
    """Write the model's cross-sections on the image grid, cropped to their bounding box; empty where lost."""
    pair_indices = [index for index, pose in enumerate(poses) if pose is not None]
    planes = [pose for pose in poses if pose is not None]
    if not planes:
        return
    positions_ras = trajectory.positions_ras[pair_indices]
    windows = [
        model.compute_window(plane, position_ras) if is_visible else (slice(0, 0), slice(0, 0))
        for plane, position_ras, is_visible in zip(planes, positions_ras, trajectory.visible[pair_indices], strict=True)
    ]
    bounds = np.array([[(axis.start, axis.stop) for axis in window] for window in windows])
    is_nonempty = np.diff(bounds).min(axis=(1, 2)) > 0
    top, left = bounds[is_nonempty, :, 0].min(axis=0).tolist() if is_nonempty.any() else (0, 0)
    bottom, right = bounds[is_nonempty, :, 1].max(axis=0).tolist() if is_nonempty.any() else (1, 1)
    grid = planes[0].crop((slice(top, bottom), slice(left, right)))

    sequence_index = SequenceIndex.from_times(trajectory.times_s[pair_indices])
    with open_sequence_writer(path, grid.ijk_to_ras, grid.shape, np.uint8, sequence_index, labels=True) as append:
        for index, (rows, columns) in enumerate(windows):
            mask = np.zeros(grid.shape, np.uint8)
            if is_nonempty[index]:
                section = model.compute_window_section(planes[index], (rows, columns), positions_ras[index])
                mask[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left] = section
            append(mask)
    if not all(previous.coincides_with(current) for previous, current in pairwise(planes)):
        _write_probe_motion(path.with_name(path.name.replace(".seq.nrrd", "-motion.seq.mha")), sequence_index, planes)


def _write_probe_motion(path: Path, sequence_index: SequenceIndex, planes: Sequence[ImagePlane]) -> None:
    """A volume sequence has one geometry, so a moving probe requires a sequence of transforms from its first pose."""
    lines = ["ObjectType = Image", "NDims = 3", "BinaryData = True", f"DimSize = 0 0 {len(planes)}"]
    lines += ["ElementSpacing = 1 1 1", "ElementType = MET_UCHAR"]
    first_ras_to_ijk = np.linalg.inv(planes[0].ijk_to_ras)
    for frame_index, (timestamp, plane) in enumerate(zip(sequence_index.values, planes, strict=True)):
        matrix = " ".join(f"{element:.9g}" for element in (plane.ijk_to_ras @ first_ras_to_ijk).ravel())
        prefix = f"Seq_Frame{frame_index:04d}_"
        lines += [f"{prefix}OutlinesToRasTransform = {matrix}", f"{prefix}OutlinesToRasTransformStatus = OK"]
        lines += [f"{prefix}Timestamp = {timestamp}"]
    path.write_text("\n".join([*lines, "ElementDataFile = LOCAL", ""]), encoding="ascii")
