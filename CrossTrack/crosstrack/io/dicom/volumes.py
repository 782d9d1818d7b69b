"""Assemble DICOM slices into a volume, or into the phases of a 4DCT."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import itemgetter, methodcaller
from pathlib import Path

import numpy as np

from ...data import Volume
from ...data.affine import LPS_TO_RAS, transform_points
from ...errors import InputError
from ..images.base import ImageGeometry
from ..limits import validate_byte_count
from ..phase_labels import (
    MIN_UNLABELED_PHASE_COUNT,
    compute_even_percents,
    infer_phase_percents,
    is_derived,
    is_respiratory_label,
    parse_phase_labels,
    parse_phase_percent,
)
from .dataset import (
    CLOCKS,
    DicomFile,
    Slice,
    describe_series,
    dicom_error_context,
    group_by,
    label_poses,
    parse_times_of_day,
    select_image_slices,
)
from .pixels import iter_slice_pixels
from .rasterization import estimate_slice_spacing, find_empty_gaps

_log = logging.getLogger(__name__)

_COUNTERS = ("TemporalPositionIdentifier", "TemporalPositionIndex", "TriggerTime", "AcquisitionNumber")
_LABEL_KEYWORDS = ("ImageComments", "FrameComments", "SeriesDescription")

type PhaseSlices = dict[float | None, list[Slice]]
"""The slices of each phase in percent, in respiratory order. The phase of a single volume may be None."""


def open_dicom_volumes(
    source: Path, paths: Sequence[Path], series: str | None = None
) -> tuple[ImageGeometry, Callable[[], Iterable[Volume]], list[float] | None]:
    """Open the DICOM files `paths` under `source` as volumes. `series` selects among several.

    Returns
    -------
    geometry : ImageGeometry
        Of the first volume.
    read_volumes : callable
        Returns the volumes in respiratory order.
    percents : list of float or None
        Their phases; None for a single volume.
    """
    with dicom_error_context(source):
        phases = group_by_phase(select_image_slices(map(DicomFile, paths), series))
        stacks = [_SliceStack(slices) for slices in phases.values()]
    percents = [percent for percent in phases if percent is not None]
    return stacks[0].geometry, lambda: (stack.read_volume() for stack in stacks), percents if len(stacks) > 1 else None


def group_by_phase(slices: Sequence[Slice]) -> PhaseSlices:
    """Group the slices of one acquisition by respiratory phase, without averages and intensity projections."""
    slices = [dicom_slice for dicom_slice in slices if dicom_slice.pose]
    if not slices:
        raise InputError("No DICOM image has ImagePositionPatient and ImageOrientationPatient, which a volume needs.")
    acquired_slices = [dicom_slice for dicom_slice in slices if not _is_derived(dicom_slice)]
    phases = _group_by_label(acquired_slices)
    if len(phases) < 2:
        series = list(group_by(acquired_slices or slices, methodcaller("get", "SeriesInstanceUID")).values())
        stacks = [stack for stack in series if len(stack) > 1] or series
        if len(stacks) > 1:
            phases = _group_by_series(stacks)
        elif len(set(label_poses(stacks[0]))) < len(stacks[0]):
            phases = _group_by_time(stacks[0])
        else:
            phases = {next(iter(phases), None): stacks[0]}
    if not phases or not _is_single_acquisition(phases):
        raise InputError(
            f"The directory holds several series that are not the phases of one 4DCT. {describe_series(slices)}",
            option="series",
        )
    return phases


def _is_derived(dicom_slice: Slice) -> bool:
    keywords = ("SeriesDescription", "ImageComments", "ImageType")
    return any(is_derived(str(dicom_slice.get(keyword, ""))) for keyword in keywords)


def _get_phase_label(dicom_slice: Slice) -> str:
    percent = dicom_slice.get("NominalPercentageOfRespiratoryPhase")
    if percent is not None:
        return f"phase {float(percent):g}%"
    texts = (str(dicom_slice.get(keyword, "")) for keyword in _LABEL_KEYWORDS)
    return next((text for text in texts if parse_phase_percent(text) is not None), "")


def _group_by_label(slices: Sequence[Slice]) -> PhaseSlices:
    labeled_slices = group_by(slices, _get_phase_label)
    labeled_slices.pop("", None)
    phases: dict[float, list[Slice]] = {}
    for percent, members in zip(parse_phase_labels(list(labeled_slices)), labeled_slices.values(), strict=True):
        if percent is not None:
            phases.setdefault(percent, []).extend(members)
    if 1 < len(phases) < MIN_UNLABELED_PHASE_COUNT and not all(map(is_respiratory_label, labeled_slices)):
        return {}
    return {percent: phases[percent] for percent in sorted(phases)}


def _group_by_series(stacks: Sequence[list[Slice]]) -> PhaseSlices:
    """Order the series that have the same slice positions by the number in which they differ, as in "Phase 30"."""
    pose_labels = iter(label_poses([dicom_slice for stack in stacks for dicom_slice in stack]))
    coincident_stacks = max(
        group_by(stacks, lambda stack: frozenset([next(pose_labels) for _ in stack])).values(), key=len
    )
    if len(coincident_stacks) >= MIN_UNLABELED_PHASE_COUNT:
        for keyword in ("SeriesDescription", "ImageComments", "TemporalPositionIdentifier"):
            percents = infer_phase_percents([str(stack[0].get(keyword, "")) for stack in coincident_stacks])
            if percents:
                return dict(sorted(zip(percents, coincident_stacks, strict=True), key=itemgetter(0)))
    return {}


def _group_by_time(slices: list[Slice]) -> PhaseSlices:
    """Split a series that has several slices at each position into evenly spaced phases."""
    pose_labels = np.array(label_poses(slices))
    position_count = pose_labels.max() + 1
    for keyword in (*_COUNTERS, *CLOCKS):
        if keyword in _COUNTERS:
            keys = np.array([float(dicom_slice.get(keyword, 0)) for dicom_slice in slices])
        elif (times_s := parse_times_of_day(slices, keyword)) is not None:
            keys = times_s
        else:
            continue
        # Each volume must be complete before the next begins, which excludes unsorted cine-mode CT.
        order = np.argsort(keys, kind="stable")
        volumes = np.split(order, range(position_count, len(slices), position_count))
        is_separated = (np.diff(keys[order])[position_count - 1 :: position_count] > 0).all()
        if is_separated and all(len(set(pose_labels[indices])) == position_count for indices in volumes):
            _log.warning("The series has no phase labels. Its volumes are evenly spaced in the order of %s.", keyword)
            stacks = [[slices[index] for index in indices] for indices in volumes]
            return dict(zip(compute_even_percents(len(stacks)), stacks, strict=True))
    raise InputError("The series has several slices at one position, and no attribute separates them into phases.")


def _is_single_acquisition(phases: PhaseSlices) -> bool:
    """Return whether each phase is one series, and all phases share a study and a frame of reference."""
    for keyword in ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID"):
        uids = [{dicom_slice.get(keyword) for dicom_slice in members} for members in phases.values()]
        uid_count = len(set().union(*uids))
        # Some anonymizers replace the UIDs of each series independently.
        is_anonymized = uid_count == len(phases) >= MIN_UNLABELED_PHASE_COUNT
        if max(map(len, uids)) > 1 or (keyword != "SeriesInstanceUID" and uid_count > 1 and not is_anonymized):
            return False
    return True


class _SliceStack:
    """Parallel slices, sorted along their normal."""

    def __init__(self, slices: Sequence[Slice]) -> None:
        ijk_to_ras = slices[0].geometry.ijk_to_ras
        if ijk_to_ras is None or len(slices) < 2:
            raise InputError(
                "A volume needs two or more slices with PixelSpacing. Specify the directory of the series."
            )
        layouts = [(*member.pose[3:], *member.get("PixelSpacing", (0, 0)), *member.file.shape) for member in slices]
        if np.ptp(np.array(layouts, float), axis=0).max() > 0.011:
            raise InputError("The slices differ in orientation, size or pixel spacing.")
        origins_ras = transform_points(LPS_TO_RAS, [member.pose[:3] for member in slices])
        positions_mm = origins_ras @ ijk_to_ras[:3, 2] / np.linalg.norm(ijk_to_ras[:3, 2])
        order = np.argsort(positions_mm)
        self._slices = [slices[index] for index in order]
        self._positions_mm = positions_mm[order]
        self._validate_gaps()

        gaps_mm = np.diff(self._positions_mm)
        is_uniform = np.ptp(gaps_mm) < 0.1 * gaps_mm.min()
        layer_count = len(slices) if is_uniform else round(gaps_mm.sum() / gaps_mm.min()) + 1
        validate_byte_count(4 * layer_count * int(np.prod(slices[0].file.shape)))
        # The slice axis follows the origins, because gantry tilt shears the stack.
        first_origin, last_origin = origins_ras[order[[0, -1]]]
        axes_ras = np.vstack([ijk_to_ras[:3, :2].T, (last_origin - first_origin) / (layer_count - 1)])
        self.geometry = ImageGeometry.from_steps((*slices[0].geometry.size[:2], layer_count), first_origin, axes_ras)

    def read_volume(self) -> Volume:
        voxels = np.empty((len(self._slices), *self._slices[0].file.shape), np.float32)
        for layer, dicom_slice, pixels in zip(voxels, self._slices, iter_slice_pixels(self._slices), strict=True):
            with dicom_error_context(dicom_slice.file.path):
                if pixels.ndim > 2:
                    raise InputError("The slice is a color image; expected scalar values.")
                layer[:] = pixels * np.float32(dicom_slice.get("RescaleSlope", 1))
                layer += np.float32(dicom_slice.get("RescaleIntercept", 0))
        if self.geometry.size[2] != len(voxels):
            voxels = self._resample_evenly(voxels)
        with np.errstate(invalid="ignore"):
            integer_voxels = voxels.astype(np.int16)
        return replace(
            self.geometry.build_volume(integer_voxels if np.array_equal(integer_voxels, voxels) else voxels),
            patient_position=self._slices[0].get("PatientPosition"),
            frame_of_reference_uid=self._slices[0].get("FrameOfReferenceUID"),
        )

    def _validate_gaps(self) -> None:
        gaps_mm = np.diff(self._positions_mm)
        if gaps_mm.min() < 0.01:
            raise InputError("Two slices of one phase are at the same position; the series may hold two scans.")
        spacing_mm = estimate_slice_spacing(self._positions_mm)
        is_missing = find_empty_gaps(self._positions_mm, spacing_mm)
        thicknesses_mm = np.array([float(member.get("SliceThickness", 0)) for member in self._slices])
        if thicknesses_mm.min() > 0:
            # A change of spacing is real only if the thickness changes with it, or the slices still touch.
            relative_gaps = 2 * gaps_mm / (thicknesses_mm[1:] + thicknesses_mm[:-1])
            is_wide = relative_gaps > 1.5 * np.quantile(relative_gaps, 0.25, method="lower")
            is_missing = (is_wide & is_missing) | (relative_gaps > max(1.1, 1.5 * relative_gaps.min()))
        if is_missing.any():
            lower_mm, upper_mm = self._positions_mm[is_missing.argmax() :][:2]
            raise InputError(f"The slices between {lower_mm:g} and {upper_mm:g} mm are missing.")

    def _resample_evenly(self, voxels: np.ndarray) -> np.ndarray:
        positions_mm = np.linspace(self._positions_mm[0], self._positions_mm[-1], self.geometry.size[2])
        fractional_indices = np.interp(positions_mm, self._positions_mm, np.arange(len(voxels)))
        indices = np.minimum(fractional_indices.astype(int), len(voxels) - 2)
        weights = (fractional_indices - indices).astype(np.float32)
        layers = zip(indices, weights, strict=True)
        return np.stack([(1 - weight) * voxels[index] + weight * voxels[index + 1] for index, weight in layers])
