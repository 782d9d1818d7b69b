"""Read the structures of an RTSTRUCT or a DICOM SEG."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pydicom

from ...data import Volume
from ...data.affine import LPS_TO_RAS, transform_points
from ...errors import InputError
from ..file_types import detect_file_type, get_file_type
from ..limits import validate_byte_count
from ..phase_labels import parse_phase_percent
from ..structure import Structure
from .dataset import STRUCTURE_MODALITIES, DicomFile, Slice, dicom_error_context, group_by, select_image_slices
from .pixels import iter_slice_pixels
from .rasterization import (
    MAX_SLICE_SPACING_MM,
    PLANE_TOLERANCE_MM,
    Slabs,
    compute_slabs,
    estimate_slice_spacing,
    find_distinct_positions,
    rasterize_contours,
    stack_slabs,
)
from .volumes import group_by_phase

_MAX_SPARSE_SPACING_MM = 6.1
"""Evenly spaced contours up to this far apart are one solid, even if they were drawn on every other slice."""
_LABEL_KEYWORDS = ("StructureSetLabel", "StructureSetName", "ContentLabel", "SeriesDescription")
_TIME_KEYWORDS = ("TemporalPositionIndex", "NominalPercentageOfRespiratoryPhase", "NominalCardiacTriggerDelayTime")


def read_dicom_structures(paths: Sequence[Path], ct: Path | None = None) -> list[Structure]:
    """List the structures of the one RTSTRUCT or SEG among `paths`. `ct` holds the images that it references."""
    files = [file for file in map(DicomFile, paths) if file.modality in STRUCTURE_MODALITIES]
    if not files:
        raise InputError("No RTSTRUCT or SEG was found.")
    if len(files) > 1:
        names = ", ".join(file.path.name for file in files)
        raise InputError(f"The directory holds several structure sets. Specify one of: {names}.")
    (file,) = files
    with dicom_error_context(file.path):
        reader = (_RtStructReader if file.modality == "RTSTRUCT" else _SegReader)(file, ct)
        label_percents = (parse_phase_percent(str(file.header.get(keyword, ""))) for keyword in _LABEL_KEYWORDS)
        label_percent = next((percent for percent in label_percents if percent is not None), None)
        structures = []
        for number, name in reader.list_names():
            referenced_percent = reader.find_referenced_phase(number)
            is_referenced = referenced_percent is not None
            phase_percent = referenced_percent if is_referenced else label_percent
            read_mask = partial(reader.read_mask, number)
            structures.append(Structure(name, read_mask, number, phase_percent, is_phase_referenced=is_referenced))
        return structures


class _StructureReader:
    """Base class that relates a structure file to the images on which it was drawn."""

    def __init__(self, file: DicomFile, ct: Path | None) -> None:
        self._file = file
        self._header = file.header
        self._ct = ct

    def read_mask(self, number: int) -> Volume | None:
        with dicom_error_context(self._file.path):
            return self._build_mask(number)

    def find_referenced_phase(self, number: int) -> float | None:
        """Return the phase whose images the structure references, or else the file; None unless there is one."""
        if not self._phase_uids:
            return None
        for uids in (_collect_uids(self._get_items(number)), self._referenced_uids):
            for keyword in ("SOPInstanceUID", "SeriesInstanceUID"):
                percents = [percent for percent, phase_uids in self._phase_uids.items() if phase_uids[keyword] & uids]
                if len(percents) == 1:
                    return percents[0]
        return None

    def _build_mask(self, number: int) -> Volume | None:
        raise NotImplementedError

    def _get_items(self, number: int) -> list[pydicom.Dataset]:
        """Return the sequence items that belong to one structure."""
        raise NotImplementedError

    def _find_image_slabs(self, positions_mm: np.ndarray, normal_ras: np.ndarray) -> Slabs | None:
        """Return the slabs of the referenced images at `positions_mm`; None if the images do not determine them."""
        normal_lps = LPS_TO_RAS[:3, :3] @ normal_ras
        grids = []
        for images in group_by(self._referenced_images, lambda image: image.get("SeriesInstanceUID")).values():
            poses = np.array([image.pose for image in images])
            is_parallel = np.abs(np.cross(poses[:, 3:6], poses[:, 6:]) @ normal_lps) > 0.9999
            grids.append(find_distinct_positions(poses[is_parallel, :3] @ normal_lps))
        # A thin reconstruction may contain the positions of the thick one on which the structure was drawn.
        grids = sorted((grid for grid in grids if len(grid) > 1), key=estimate_slice_spacing, reverse=True)
        for grid in grids:
            indices = _find_indices(positions_mm, grid)
            if indices is not None:
                lower_bounds, upper_bounds = compute_slabs(grid, estimate_slice_spacing(grid))
                return lower_bounds[indices], upper_bounds[indices]
        if grids and len(positions_mm) == 1:
            return compute_slabs(positions_mm, estimate_slice_spacing(grids[0]))
        return None

    @cached_property
    def _referenced_uids(self) -> set[str]:
        return _collect_uids([self._header])

    @cached_property
    def _phase_uids(self) -> dict[float | None, dict[str, set[str]]]:
        if self._ct is not None:
            study_uids = {image.get("StudyInstanceUID") for image in self._referenced_images}
            with suppress(InputError):  # the reader of the images reports why they form no 4DCT
                phases = group_by_phase(
                    [image for image in self._images if image.get("StudyInstanceUID") in study_uids]
                )
                keywords = ("SOPInstanceUID", "SeriesInstanceUID")
                return {
                    percent: {keyword: {image.get(keyword) for image in images} for keyword in keywords}
                    for percent, images in phases.items()
                }
        return {}

    @cached_property
    def _referenced_images(self) -> list[Slice]:
        """The series that the file references by image or series UID, or else those in its frame of reference."""
        for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
            matches = [image for image in self._images if image.get(keyword) in self._referenced_uids]
            series_uids = {image.get("SeriesInstanceUID") for image in matches}
            if series_uids:
                return [image for image in self._images if image.get("SeriesInstanceUID") in series_uids]
        return []

    @cached_property
    def _images(self) -> list[Slice]:
        """The images in `ct`, or else those in the directory of the file."""
        if self._ct is None:
            siblings = (path for path in self._file.path.parent.iterdir() if path.is_file())
            paths = [path for path in siblings if get_file_type(path) == "dicom"]
        else:
            file_type, paths = detect_file_type(self._ct)
            paths = paths if file_type == "dicom" else []
        images = []
        for path in paths:
            with suppress(InputError):  # an unrelated file must not block the structure
                images += [image for image in select_image_slices([DicomFile(path)]) if image.pose]
        return images


class _RtStructReader(_StructureReader):
    def list_names(self) -> list[tuple[int, str]]:
        if "ROIContourSequence" not in self._header:
            raise InputError("The RTSTRUCT has no ROIContourSequence.")
        rois = self._header.StructureSetROISequence
        return [(int(roi.ROINumber), str(roi.get("ROIName") or f"ROI {roi.ROINumber}")) for roi in rois]

    def _build_mask(self, number: int) -> Volume | None:
        items = self._get_items(number)
        contours_ras = [points for points in map(_parse_contour_points, items) if len(points)]
        is_xor = any(item.ContourGeometricType == "CLOSEDPLANAR_XOR" for item in items)
        return rasterize_contours(contours_ras, partial(self._compute_slabs, number), xor=is_xor)

    def _get_items(self, number: int) -> list[pydicom.Dataset]:
        """Return the closed contours of an ROI. Points and open curves enclose no area."""
        rois = (roi for roi in self._header.ROIContourSequence if int(roi.ReferencedROINumber) == number)
        items = (item for roi in rois for item in roi.get("ContourSequence") or ())
        return [item for item in items if str(item.get("ContourGeometricType")).startswith("CLOSED")]

    def _compute_slabs(self, number: int, positions_mm: np.ndarray, normal: np.ndarray) -> Slabs:
        gaps_mm = np.diff(positions_mm)
        if len(gaps_mm) > 1 and _is_uniform(gaps_mm) and gaps_mm.max() <= _MAX_SPARSE_SPACING_MM:
            return compute_slabs(positions_mm, estimate_slice_spacing(positions_mm))
        slabs = self._find_image_slabs(positions_mm, normal)
        if slabs is not None:
            return slabs
        thickness_mm = float(self._get_items(number)[0].get("ContourSlabThickness") or 0)
        if thickness_mm > 0:
            return compute_slabs(positions_mm, thickness_mm)

        # Another ROI, such as the body, may have a contour on every slice.
        roi_positions = [find_distinct_positions(centers @ normal) for centers in self._contour_centers]
        roi_positions.sort(key=len, reverse=True)
        grids = [grid for grid in roi_positions if _find_indices(positions_mm, grid) is not None and len(grid) > 2]
        grid = next(iter(grids), positions_mm)
        spacing_grid = grid if len(grid) > 2 else max(roi_positions[0], grid, key=len)
        spacing_mm = estimate_slice_spacing(spacing_grid) if len(spacing_grid) > 1 else np.inf
        if spacing_mm > MAX_SLICE_SPACING_MM:
            raise InputError(
                "The structure has isolated slices of unknown thickness. Put the file in the directory of its CT."
            )
        lower_bounds, upper_bounds = compute_slabs(grid, spacing_mm)
        indices = _find_indices(positions_mm, grid)
        return lower_bounds[indices], upper_bounds[indices]

    @cached_property
    def _contour_centers(self) -> list[np.ndarray]:
        """For each ROI, the (n, 3) mean vertex of each of its contours."""
        rois = (map(_parse_contour_points, self._get_items(number)) for number, _ in self.list_names())
        return [np.reshape([points.mean(axis=0) for points in contours if len(points)], (-1, 3)) for contours in rois]


class _SegReader(_StructureReader):
    def __init__(self, file: DicomFile, ct: Path | None) -> None:
        super().__init__(file, ct)
        self._slices = file.get_slices()
        self._is_label_map = self._header.get("SegmentationType") == "LABELMAP"

    def list_names(self) -> list[tuple[int, str]]:
        items = (item for item in self._header.SegmentSequence if item.SegmentNumber)  # 0 is the background
        return [(int(item.SegmentNumber), str(item.get("SegmentLabel") or item.SegmentNumber)) for item in items]

    def _get_slices(self, number: int) -> list[Slice]:
        return [frame for frame in self._slices if self._is_label_map or frame.get("ReferencedSegmentNumber") == number]

    def _get_items(self, number: int) -> list[pydicom.Dataset]:
        groups = self._header.PerFrameFunctionalGroupsSequence
        return [groups[frame.frame_index] for frame in self._get_slices(number)]

    def _build_mask(self, number: int) -> Volume | None:
        slices = self._get_slices(number)
        if not slices:
            return None
        plane_to_ras, frame_positions, grid, (lower_bounds, upper_bounds) = self._stack_geometry
        slices.sort(key=lambda frame: frame_positions[frame.frame_index])
        positions_mm = frame_positions[[frame.frame_index for frame in slices]]
        time_points = {tuple(frame.get(keyword) for keyword in _TIME_KEYWORDS) for frame in slices}
        if len(time_points) > 1 or len(find_distinct_positions(positions_mm)) < len(slices):
            raise InputError(
                f"Segment {number} has several time points, or several frames at one position. "
                "Export each time point as a separate segment or file."
            )
        validate_byte_count(len(slices) * int(np.prod(self._file.shape)))
        threshold = self._header.get("MaximumFractionalValue", 1) / 2
        frames = iter_slice_pixels(slices)
        masks = np.array([frame == number if self._is_label_map else frame >= threshold for frame in frames])
        indices = _find_indices(positions_mm, grid)
        return stack_slabs(masks, (lower_bounds[indices], upper_bounds[indices]), plane_to_ras)

    @cached_property
    def _stack_geometry(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, Slabs]:
        """The affine from (column, row, mm), each frame's position in mm, the distinct positions and their slabs."""
        geometry = self._slices[0].geometry
        if geometry.ijk_to_ras is None or not all(frame.pose for frame in self._slices):
            raise InputError(
                "The SEG has frames without PixelSpacing, ImagePositionPatient or ImageOrientationPatient."
            )
        poses = np.array([frame.pose for frame in self._slices])
        origins_ras = transform_points(LPS_TO_RAS, poses[:, :3])
        normal = geometry.ijk_to_ras[:3, 2] / np.linalg.norm(geometry.ijk_to_ras[:3, 2])
        positions_mm = origins_ras @ normal
        grid = find_distinct_positions(positions_mm)
        # The slice axis follows the origins, because gantry tilt shears the stack.
        extent_ras = origins_ras[positions_mm.argmax()] - origins_ras[positions_mm.argmin()]
        plane_to_ras = geometry.ijk_to_ras.copy()
        plane_to_ras[:3, 2] = extent_ras / np.ptp(positions_mm) if len(grid) > 1 else normal
        plane_to_ras[:3, 3] -= plane_to_ras[:3, 2] * positions_mm[0]
        offsets_px = transform_points(np.linalg.inv(plane_to_ras), origins_ras)[:, :2]
        if np.abs(offsets_px).max() > 0.5 or np.ptp(poses[:, 3:], axis=0).max() > 0.011:
            raise InputError("The frames of the SEG differ in orientation or in-plane position; expected one stack.")
        return plane_to_ras, positions_mm, grid, self._compute_slabs(grid, normal)

    def _compute_slabs(self, grid: np.ndarray, normal: np.ndarray) -> Slabs:
        """Empty frames may be omitted, and SliceThickness need not equal the spacing."""
        spacing_mm = abs(float(self._slices[0].get("SpacingBetweenSlices") or 0))
        thickness_mm = abs(float(self._slices[0].get("SliceThickness") or 0))
        gaps_mm = np.diff(grid)
        if gaps_mm.size == 0 or np.abs(gaps_mm - (spacing_mm or thickness_mm)).max() > 2 * PLANE_TOLERANCE_MM:
            slabs = self._find_image_slabs(grid, normal)
            if slabs is not None:
                return slabs
        if spacing_mm and np.abs(gaps_mm / spacing_mm - np.round(gaps_mm / spacing_mm)).max(initial=0) < 0.1:
            return compute_slabs(grid, spacing_mm, gaps_mm > 1.5 * spacing_mm)
        spacing_mm = estimate_slice_spacing(grid) if gaps_mm.size else np.inf
        if thickness_mm and spacing_mm > (2.1 * thickness_mm if len(grid) < 3 else MAX_SLICE_SPACING_MM):
            spacing_mm = thickness_mm
        if not np.isfinite(spacing_mm):
            raise InputError("The SEG has one slice, and neither SpacingBetweenSlices nor SliceThickness.")
        return compute_slabs(grid, spacing_mm)


def _is_uniform(gaps_mm: np.ndarray) -> bool:
    return bool(np.ptp(gaps_mm) < 2 * PLANE_TOLERANCE_MM)


def _find_indices(positions_mm: np.ndarray, grid: np.ndarray) -> np.ndarray | None:
    """Return the index in `grid` of each position; None if any is not on it."""
    if len(grid) == 0:
        return None
    distances_mm = np.abs(positions_mm[:, np.newaxis] - grid)
    return distances_mm.argmin(axis=1) if distances_mm.min(axis=1).max() <= 3 * PLANE_TOLERANCE_MM else None


def _parse_contour_points(item: pydicom.Dataset) -> np.ndarray:
    """Return (n, 3) RAS points. The raw text is split here, because pydicom creates an object for every number."""
    data = item.get_item("ContourData").value if "ContourData" in item else None
    if isinstance(data, bytes):
        data = data.strip(b" \0").split(b"\\") if data.strip(b" \0") else None
    coordinates = np.array([] if data is None else data, float)
    point_count = int(item.get("NumberOfContourPoints") or 0)
    if 0 < len(coordinates) < 3 * point_count or not np.isfinite(coordinates).all():
        raise InputError(
            f"ContourData has fewer than the {point_count} points of NumberOfContourPoints; it is corrupt."
        )
    return transform_points(LPS_TO_RAS, coordinates.reshape(-1, 3))


def _collect_uids(datasets: Iterable[pydicom.Dataset]) -> set[str]:
    """Return the image, series and frame-of-reference UIDs that the datasets reference at any depth."""
    keywords = ("ReferencedSOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "ReferencedFrameOfReferenceUID")

    def iter_uids(dataset: pydicom.Dataset) -> Iterator[str]:
        for keyword in dataset.dir():
            if keyword in keywords:
                yield str(dataset.get(keyword))
            elif keyword.endswith("Sequence"):
                for item in dataset.get(keyword) or ():
                    yield from iter_uids(item)

    return {uid for dataset in datasets for uid in iter_uids(dataset)}
