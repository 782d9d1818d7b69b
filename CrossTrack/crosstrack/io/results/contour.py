"""The result directory of `contour` and of the SRSDP module's export."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...data import ImagePlane, Recording
from ...data.segment_mask import Segment, SegmentMask
from ...data.trajectory import POSITION_COLUMNS
from ...errors import InputError, error_context
from ..atomic import InputPaths, validate_output_directory
from ..images.nrrd_writer import open_sequence_writer
from ..recordings import open_recording
from ..tables.writer import format_cell, write_table
from .run_record import METRICS, REPORT, RUN_RECORD, RunRecord

MASKS = "masks.seq.nrrd"
TABLE = "outlines.csv"
CONTOURS = "contours.csv"
STALE_PATTERNS = ("masks-[0-9]*.seq.nrrd", METRICS, REPORT)
"""Files that describe one run, and are deleted when it is replaced."""

type MaskSequences = Mapping[str, Sequence[SegmentMask]]
"""Each segment's mask in every frame, by segment name."""
type InitialFrames = Mapping[str, set[int]]
"""The indices of the frames that the user contoured, by segment name."""


@dataclass(frozen=True, eq=False)
class ContourResult:
    """A result directory, with its `run.json` and the columns of its `outlines.csv`."""

    directory: Path
    record: RunRecord
    table: dict[str, np.ndarray]

    @property
    def masks(self) -> Recording:
        """One label map per frame, read on iteration."""
        return open_recording(self.directory / MASKS)

    def open_segment_masks(self, name: str) -> Recording:
        """Return one segment's masks, including the pixels where another segment overlaps it."""
        file_names = {segment["name"]: segment["file"] for segment in self.record.segments or ()}
        if name not in file_names:
            raise InputError(f"The result has no segment '{name}'. Expected: {', '.join(file_names)}.", self.directory)
        return open_recording(self.directory / Path(file_names[name]).name)


def read_contour_result(result_directory: str | Path) -> ContourResult:
    """Read a result directory. Raise `InputError` if it is not a valid contour result."""
    directory = Path(result_directory)
    record = RunRecord.read(directory)
    if record.command != "contour":
        raise InputError(f"The directory contains a result of '{record.command}'; expected 'contour'.", directory)
    table_path = directory / TABLE
    with error_context(table_path, ValueError, csv.Error), table_path.open(newline="", encoding="utf-8") as file:
        table = {
            name: np.array(cells) if name == "segment" else np.array([cell or "nan" for cell in cells], float)
            for name, *cells in zip(*csv.reader(file), strict=True)
        }
    table.setdefault("uncertain", np.zeros(len(table.get("frame", ()))))  # Format 1 has no such column.
    if record.segments and len(record.segments) == 1 and "segment" in table:
        # The migration of the record may have replaced the name.
        table["segment"] = np.full(len(table["segment"]), record.segments[0]["name"])
    return ContourResult(directory, record, table)


def validate_contour_output(output_directory: str | Path, segments: Sequence[Segment], inputs: InputPaths = ()) -> None:
    """Call `validate_output_directory` for a contour result."""
    file_names = (MASKS, TABLE, CONTOURS, RUN_RECORD, *_get_mask_file_names(segments).values())
    validate_output_directory(output_directory, file_names, STALE_PATTERNS, inputs)


def write_contour_result(
    directory: Path,
    recording: Recording,
    segments: Sequence[Segment],
    masks: MaskSequences,
    initial_frames: InitialFrames,
) -> None:
    """Write all files except for `run.json`."""
    _write_masks(directory / MASKS, recording, segments, masks)
    if len(segments) > 1:
        for segment, file_name in zip(segments, _get_mask_file_names(segments).values(), strict=True):
            _write_masks(directory / file_name, recording, [segment], masks)
    write_table(directory / TABLE, build_contour_columns(recording, masks, initial_frames))
    with (directory / CONTOURS).open("w", newline="", encoding="utf-8") as file:
        file.writelines(_iter_contour_lines(recording, masks))


def describe_contour_result(
    recording: Recording, segments: Sequence[Segment], initial_frames: InitialFrames
) -> dict[str, Any]:
    """Return the fields of `RunRecord` that describe the files."""
    file_names = _get_mask_file_names(segments)
    return {
        "unit": "px" if "scale" in recording.missing_metadata else "mm",
        "placed": has_patient_geometry(recording),
        "through_plane_motion": "not measured",
        "segments": [
            {
                "name": segment.name,
                "label": segment.label,
                "file": file_names[segment.name],
                "drawn_frames": sorted(initial_frames[segment.name]),
            }
            for segment in segments
        ],
    }


def build_label_map(masks_by_label: Mapping[int, SegmentMask], shape: tuple[int, int]) -> np.ndarray:
    """Return a (rows, columns) label map. Where masks overlap, the smallest has priority."""
    label_map = np.zeros(shape, np.min_scalar_type(max(masks_by_label)))
    for label, mask in sorted(masks_by_label.items(), key=lambda item: -item[1].area_px):
        label_map[mask.window][mask.cropped] = label
    return label_map


def build_contour_columns(
    recording: Recording, masks: MaskSequences, initial_frames: InitialFrames
) -> dict[str, np.ndarray]:
    """Return the columns of `outlines.csv`. A value that requires missing metadata is NaN."""
    keys = [(frame_index, name) for frame_index in range(len(recording)) for name in masks]
    frame_indices = np.array([frame_index for frame_index, _ in keys])
    row_masks = [masks[name][frame_index] for frame_index, name in keys]
    planes = [recording.planes[frame_index] for frame_index, _ in keys]
    areas_px = np.array([mask.area_px for mask in row_masks])
    centroids_px = np.array([mask.centroid_px for mask in row_masks])
    unknown = np.full(len(keys), np.nan)
    centroids_ras = np.full((len(keys), 3), np.nan)
    if has_patient_geometry(recording):
        centroids_ras = np.array(list(map(ImagePlane.to_ras, planes, centroids_px)))
    has_scale = "scale" not in recording.missing_metadata
    return {
        "frame": frame_indices,
        "time_s": unknown if "timing" in recording.missing_metadata else recording.times_s[frame_indices],
        "segment": np.array([name for _, name in keys]),
        "drawn": np.array([frame_index in initial_frames[name] for frame_index, name in keys], int),
        "lost": np.array([mask.lost for mask in row_masks], int),
        "area_px": areas_px,
        **dict(zip(("column_px", "row_px"), centroids_px.T, strict=True)),
        "area_mm2": areas_px * [plane.pixel_area_mm2 for plane in planes] if has_scale else unknown,
        **dict(zip(POSITION_COLUMNS, centroids_ras.T, strict=True)),
        "through_plane_mm": unknown,  # One plane cannot measure it, and zero would read as a measurement.
        "uncertain": np.array([mask.uncertain for mask in row_masks], int),
    }


def has_patient_geometry(recording: Recording) -> bool:
    """Return whether the pixels have a known position in the patient."""
    return not {"scale", "pose"} & set(recording.missing_metadata)


def _get_mask_file_names(segments: Sequence[Segment]) -> dict[str, str]:
    return {segment.name: MASKS if len(segments) == 1 else f"masks-{segment.label}.seq.nrrd" for segment in segments}


def _write_masks(path: Path, recording: Recording, segments: Sequence[Segment], masks: MaskSequences) -> None:
    plane = recording.valid_planes[0]
    dtype = np.min_scalar_type(max(segment.label for segment in segments))
    with open_sequence_writer(
        path, plane.ijk_to_ras, plane.shape, dtype, recording.sequence_index, labels=True
    ) as append:
        for frame_index in range(len(recording)):
            masks_by_label = {segment.label: masks[segment.name][frame_index] for segment in segments}
            append(build_label_map(masks_by_label, plane.shape))


def _iter_contour_lines(recording: Recording, masks: MaskSequences) -> Iterator[str]:
    """Format each contour in one call: cell by cell, writing this file would take longer than tracking."""
    yield ",".join(("frame", "segment", "curve", "column_px", "row_px", *POSITION_COLUMNS)) + "\n"
    has_geometry = has_patient_geometry(recording)
    point_format = ",%.2f,%.2f,%.3f,%.3f,%.3f\n" if has_geometry else ",%.2f,%.2f,,,\n"
    for frame_index, plane in enumerate(recording.planes):
        for name, sequence in masks.items():
            escaped_name = format_cell(name).replace('"', '""').replace("%", "%%")
            for contour_index, contour in enumerate(sequence[frame_index].contours):
                values = np.hstack([contour, plane.to_ras(contour)]) if has_geometry else contour
                line_format = f'{frame_index},"{escaped_name}",{contour_index}{point_format}'
                yield (line_format * len(contour)) % tuple(values.ravel().tolist())
