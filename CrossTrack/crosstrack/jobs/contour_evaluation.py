"""Evaluation of tracked contours against reference masks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..data import Frame, Recording, Volume
from ..data.segment_mask import LOST, SegmentMask, resample_labels_to_plane
from ..errors import InputError
from ..io.results.contour import has_patient_geometry, read_contour_result
from ..io.results.run_record import RunRecord
from ..qa.contour_metrics import ContourMetrics, FrameMetrics, compare_contours
from ..qa.evaluation import ContourEvaluation, RunConditions, TrackedContours

if TYPE_CHECKING:
    from .contour_run import ContourRun

_INDEX_TOLERANCE = 1e-3
"""Slicer's default tolerance for matching numeric index values."""


def collect_tracked_contours(run: "ContourRun") -> TrackedContours:
    """Return the contours of a run in memory. Frames that are not yet tracked count as lost."""
    recording = run.recording

    def wrap_masks(masks: Sequence[SegmentMask | None]) -> Recording:
        def read_pixels() -> Iterator[np.ndarray]:
            for mask, plane in zip(masks, recording.planes, strict=True):
                yield (mask or LOST).to_mask(plane.shape).view(np.uint8)

        return replace(recording, read_pixels=read_pixels, valid=None)

    return TrackedContours(
        run.columns(),
        {name: wrap_masks(list(masks)) for name, masks in run.outlines.items()},
        {segment.name: segment.label for segment in run.segments},
        "px" if "scale" in recording.missing_metadata else "mm",
        has_patient_geometry(recording),
    )


def read_tracked_contours(result_directory: Path, record: RunRecord) -> TrackedContours:
    """Return the contours of a saved run."""
    if not record.segments:
        raise InputError("The run record of this contour result lists no segments.", result_directory)
    result = read_contour_result(result_directory)
    labels = {segment["name"]: segment["label"] for segment in record.segments}
    masks = {name: result.open_segment_masks(name) for name in labels}
    return TrackedContours(result.table, masks, labels, record.unit or "px", bool(record.placed))


def evaluate_contours(
    contours: TrackedContours,
    references: Recording | None = None,
    segment: str | None = None,
    *,
    conditions: RunConditions | None = None,
) -> ContourEvaluation:
    """Compute the metrics over the frames that have a reference mask and no initial mask.

    Parameters
    ----------
    references : Recording, optional
        Label maps of some or all frames, matched by index value. If they or the result have several labels, each
        segment is compared with its own label. Without them the evaluation has warnings but no metrics.
    segment : str, optional
        Name of the only segment to score.
    conditions : RunConditions, optional
    """
    evaluation = ContourEvaluation(contours, conditions or RunConditions())
    if references is None:
        return evaluation
    all_names = list(contours.masks)
    if segment not in (None, *all_names):
        raise InputError(f"The result has no segment '{segment}'. Its segments are: {', '.join(all_names)}.")
    names = all_names if segment is None else [segment]
    rows = []
    reference_masks = {}
    for name, index, mask, reference in _iter_labeled_frames(contours, references, names):
        reference_masks[index, name] = SegmentMask.from_mask(reference)
        if not contours.get_column("drawn")[index, all_names.index(name)]:
            spacing = mask.plane.spacing_mm if contours.unit == "mm" else (1, 1)
            scores = compare_contours(mask.pixels, reference, spacing)
            rows.append(FrameMetrics(index, name, bool(mask.pixels.any()), bool(reference.any()), **scores))
    if not rows:
        raise InputError("The reference masks label no frame other than those of the initial masks.", references.name)
    lost = contours.get_column("lost")[:, np.isin(all_names, names)]
    metrics = ContourMetrics(rows, contours.unit, int(lost.any(axis=1).sum()))
    evaluation = replace(evaluation, references=reference_masks, metrics=metrics)
    return replace(evaluation, metrics=replace(metrics, warnings=evaluation.collect_warnings()))


def _iter_labeled_frames(
    contours: TrackedContours, references: Recording, names: Sequence[str]
) -> Iterator[tuple[str, int, Frame, np.ndarray]]:
    """Yield the segment name, the frame index, the tracked mask and the reference mask on the same grid."""
    reference_labels = {label for frame in references for label in np.unique(frame.grayscale[frame.grayscale != 0])}
    match_by_label = len(names) > 1 or len(reference_labels) > 1
    match_by_geometry = contours.has_patient_geometry and has_patient_geometry(references)
    for name in names:
        label = contours.labels[name]
        if match_by_label and label not in reference_labels:
            raise InputError(f"The reference masks have no label {label}, the label of '{name}'.", references.name)
        masks = enumerate(contours.masks[name])
        for index, reference in zip(_match_frame_indices(contours.masks[name], references), references, strict=True):
            mask = next(frame for mask_index, frame in masks if mask_index == index)
            label_map = _resample_reference(reference, mask, match_by_geometry, references.name)
            yield name, index, mask, label_map == label if match_by_label else label_map != 0


def _resample_reference(reference: Frame, mask: Frame, match_by_geometry: bool, source: str) -> np.ndarray:
    if match_by_geometry and not reference.plane.coincides_with(mask.plane):
        label_map = resample_labels_to_plane(Volume(reference.grayscale[None], reference.plane.ijk_to_ras), mask.plane)
        if reference.grayscale.any() and not label_map.any():
            raise InputError("The reference masks do not overlap the frames.", source)
        return label_map
    if reference.plane.shape != mask.plane.shape:
        raise InputError(
            f"The reference masks have shape {reference.plane.shape}; expected {mask.plane.shape}.", source
        )
    return reference.grayscale


def _match_frame_indices(masks: Recording, references: Recording) -> list[int]:
    """Return the result's frame index for each reference mask."""
    result_values = masks.sequence_index.values
    reference_values = references.sequence_index.values
    index_by_value = {value: index for index, value in enumerate(result_values)}
    indices = [
        index_by_value[value] if value in index_by_value else _find_numeric_match(result_values, value)
        for value in reference_values
    ]
    if -1 in indices and "timing" in references.missing_metadata and "timing" not in masks.missing_metadata:
        indices = [int(value) if value.isdigit() and int(value) < len(masks) else -1 for value in reference_values]
    if -1 in indices:
        raise InputError(
            f"The index value {reference_values[indices.index(-1)]} matches no frame of the result, "
            f"whose values run from {result_values[0]} to {result_values[-1]}.",
            references.name,
        )
    if (np.diff(indices) <= 0).any():
        raise InputError("The index values repeat or are not in the order of the frames.", references.name)
    return indices


def _find_numeric_match(values: Sequence[str], value: str) -> int:
    """Return the index of the element of `values` that is numerically equal to `value`, or -1."""
    try:
        differences = np.abs(np.array(values, float) - float(value))
    except ValueError:
        return -1
    return int(differences.argmin()) if differences.min() < _INDEX_TOLERANCE else -1
