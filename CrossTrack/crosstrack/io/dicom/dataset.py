"""Read DICOM headers with pydicom 2 or 3, and select the images among a set of files."""

import re
import struct
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian, ImplicitVRLittleEndian

from ...errors import InputError, error_context
from ..images.base import ImageGeometry
from ..images.pixel_stream import TRUNCATED_MESSAGE
from ..limits import validate_frame_limits
from ..units import SECONDS_PER_DAY

STRUCTURE_MODALITIES = ("RTSTRUCT", "SEG")
ACQUISITION_CLOCKS = ("FrameAcquisitionDateTime", "AcquisitionDateTime", "AcquisitionTime")
CLOCKS = (*ACQUISITION_CLOCKS, "ContentTime")

_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM_TAG = b"\xfe\xff\x00\xe0"
_SEQUENCE_DELIMITER_TAG = b"\xfe\xff\xdd\xe0"
_CODESTREAM_MARKERS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51")
_POSE_TOLERANCE = np.array([0.101] * 3 + [0.0051] * 6)
"""For ImagePositionPatient in mm, then for the direction cosines of ImageOrientationPatient."""
_NON_MAGNITUDE_TYPES = {"P", "PHASE", "PHASE MAP", "VELOCITY MAP", "R", "REAL", "I", "IMAGINARY"}
# pydicom parses lazily, so a damaged file can raise any of these at the first use of a value.
_LIBRARY_ERRORS = (
    *(InvalidDicomError, BytesLengthException, struct.error, zlib.error, EOFError, OSError, NotImplementedError),
    *(AttributeError, IndexError, KeyError, TypeError, ValueError, RuntimeError),
)

type ByteRange = tuple[int, int]
"""An offset in a file and a length."""


@contextmanager
def dicom_error_context(source: object) -> Iterator[None]:
    """Name `source` in errors, and suppress pydicom's warnings, which quote attribute values."""
    with error_context(source, *_LIBRARY_ERRORS), warnings.catch_warnings(), pydicom.config.disable_value_validation():
        warnings.simplefilter("ignore")
        yield


class DicomFile:
    """The header of a DICOM file, and the location of its pixel data."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with dicom_error_context(path), path.open("rb") as file:
            self.header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            self._pixel_element_offset = file.tell()
            self.syntax = UID(self.header.file_meta.get("TransferSyntaxUID") or ImplicitVRLittleEndian)
            self.is_deflated = self.syntax == DeflatedExplicitVRLittleEndian
            self.modality = str(self.header.get("Modality", ""))
            self.has_pixels = "Rows" in self.header and (bool(file.read(1)) or self.is_deflated)
            sop_class = UID(self.header.get("SOPClassUID") or self.header.file_meta.get("MediaStorageSOPClassUID", ""))
            if not sop_class and not self.modality:
                raise InputError("The file has neither SOPClassUID nor Modality; it is not DICOM, or is truncated.")
            is_image_class = "Image Storage" in sop_class.name if sop_class else self.modality in ("CT", "MR", "US")
            if _is_last_element_truncated(self.header) or (is_image_class and not self.has_pixels):
                raise InputError("The file ends before its last data element; it is truncated.")
            self.frame_count = int(self.header.get("NumberOfFrames") or 1)
            self.shape = int(self.header.get("Rows") or 0), int(self.header.get("Columns") or 0)
            validate_frame_limits(self.frame_count, *self.shape)

    @property
    def is_image(self) -> bool:
        return self.has_pixels and self.modality not in (*STRUCTURE_MODALITIES, "RTDOSE")

    @property
    def frame_bit_count(self) -> int:
        """The size of an uncompressed frame."""
        header = self.header
        sample_count = 2 if header.PhotometricInterpretation == "YBR_FULL_422" else header.get("SamplesPerPixel", 1)
        return int(header.Rows * header.Columns * sample_count * header.BitsAllocated)

    def get_slices(self) -> list["Slice"]:
        """Return one `Slice` per frame, after checking NumberOfFrames against the pixel data."""
        if self.frame_count > 1:
            self.locate_pixel_data()
        return [Slice(self, frame_index) for frame_index in range(self.frame_count)]

    def locate_pixel_data(self) -> int | list[list[ByteRange]]:
        """Return the offset of native pixel data, or the fragments of each encapsulated frame.

        The offset of a deflated file is 0, and refers to its PixelData value.
        """
        with dicom_error_context(self.path), self.path.open("rb") as file:
            if "MPEG" in self.syntax.name or "HEVC" in self.syntax.name:
                raise InputError(f"{self.syntax.name} is not supported. Export it uncompressed, as JPEG or as a video.")
            if self.is_deflated:
                offset, byte_count = 0, len(pydicom.dcmread(file).PixelData)
            else:
                if self._read_pixel_element_length(file) == _UNDEFINED_LENGTH:
                    return self._locate_fragments(file)
                offset = file.tell()
                byte_count = self.path.stat().st_size - offset
            if 8 * byte_count < self.frame_count * self.frame_bit_count:
                raise InputError(TRUNCATED_MESSAGE)
            return offset

    def _read_pixel_element_length(self, file: BinaryIO) -> int:
        file.seek(self._pixel_element_offset + 4)
        field = file.read(4)
        if field[:2] == b"OW" and self.header.BitsAllocated < 16 and self.syntax == ExplicitVRBigEndian:
            raise InputError(f"8-bit pixels in {self.syntax.name} are not supported. Export the file as little endian.")
        return int.from_bytes(file.read(4) if field[:2] in (b"OB", b"OW", b"UN") else field)

    def _locate_fragments(self, file: BinaryIO) -> list[list[ByteRange]]:
        fragments, starts_codestream = [], []
        while (item_header := file.read(8))[:4] != _SEQUENCE_DELIMITER_TAG:
            if item_header[:4] != _ITEM_TAG or len(item_header) < 8:
                raise InputError("The compressed frames end unexpectedly; the file is truncated or corrupt.")
            offset, length = file.tell(), int.from_bytes(item_header[4:], "little")
            fragments.append((offset, length))
            starts_codestream.append(file.read(4).startswith(_CODESTREAM_MARKERS))
            file.seek(offset + length)
        frames: list[list[ByteRange]] = []
        # The first item is the basic offset table.
        for fragment, is_start in zip(fragments[1:], starts_codestream[1:], strict=True):
            if not frames or is_start or len(fragments) - 1 == self.frame_count:
                frames.append([])
            frames[-1].append(fragment)
        if len(frames) < self.frame_count:
            raise InputError(f"NumberOfFrames is {self.frame_count:,}, but the pixel data has {len(frames):,}.")
        return frames


@dataclass(frozen=True, eq=False)
class Slice:
    """One frame of a classic or enhanced multi-frame file."""

    file: DicomFile
    frame_index: int

    def get(self, keyword: str, default: Any = None) -> Any:
        """Return an attribute from the per-frame functional groups, the shared ones or the top-level dataset."""
        for dataset in self._datasets:
            value = dataset.get(keyword)
            if value not in (None, ""):
                return value
        return default

    @cached_property
    def geometry(self) -> ImageGeometry:
        """The third spacing, if present, is the nominal slice spacing."""
        size = (*self.file.shape[::-1], 1)
        if self.get("PixelSpacing") is None:
            return ImageGeometry(size)
        spacing_mm = np.array(self.get("PixelSpacing"), float)[::-1]
        if not self.pose:
            return ImageGeometry(size, spacing_mm)
        axes_lps = np.reshape(self.pose[3:], (2, 3)) * spacing_mm[:, np.newaxis]
        slice_spacing_mm = abs(float(self.get("SpacingBetweenSlices") or self.get("SliceThickness") or 0))
        if slice_spacing_mm:
            axes_lps = np.vstack([axes_lps, np.cross(*axes_lps) * slice_spacing_mm / spacing_mm.prod()])
        return ImageGeometry.from_lps(size, self.pose[:3], axes_lps)

    @cached_property
    def pose(self) -> tuple[float, ...]:
        """ImagePositionPatient followed by ImageOrientationPatient; empty if either is absent."""
        position, orientation = self.get("ImagePositionPatient"), self.get("ImageOrientationPatient")
        return () if position is None or orientation is None else tuple(map(float, (*position, *orientation)))

    @cached_property
    def _datasets(self) -> list[pydicom.Dataset]:
        header = self.file.header
        per_frame_groups = header.get("PerFrameFunctionalGroupsSequence")
        groups = [per_frame_groups[self.frame_index]] if per_frame_groups else []
        groups += header.get("SharedFunctionalGroupsSequence") or []
        macros = [macro.value[0] for group in groups for macro in group if macro.VR == "SQ" and macro.value]
        return [*macros, header]


def select_image_slices(files: Iterable[DicomFile], series: str | None = None) -> list[Slice]:
    """Return the frames of the image files, without duplicates, localizers and the phase images of complex MR data.

    Parameters
    ----------
    files : iterable of DicomFile
        Files of any kind. Images without a pose are ignored if others have one.
    series : str, optional
        Comma-separated series numbers, series UIDs or study UIDs to keep. Numbers select within the listed studies.
    """
    images = [file for file in files if file.is_image and "LOCALIZER" not in (file.header.get("ImageType") or ())]
    if series is not None:
        images = _select_series(images, str(series))
    images = [file for file in images if Slice(file, 0).pose] or images
    copies = group_by(images, _get_instance_key)
    slices = [dicom_slice for file, *_ in copies.values() for dicom_slice in file.get_slices()]
    return list(filter(_is_magnitude_image, slices)) or slices


def describe_series(slices: Iterable[Slice]) -> str:
    """Return a sentence that lists the series to choose from. It omits descriptions, which may name the patient."""
    studies = group_by(slices, lambda dicom_slice: dicom_slice.get("StudyInstanceUID", "without UID"))
    descriptions = []
    for study_uid, study_slices in studies.items():
        series = group_by(study_slices, lambda dicom_slice: dicom_slice.get("SeriesInstanceUID", "without UID"))
        numbers = [members[0].get("SeriesNumber") for members in series.values()]
        labels = numbers if None not in numbers and len(set(numbers)) == len(numbers) else list(series)
        text = ", ".join(
            f"series {label} ({len(members)} slices)" for label, members in zip(labels, series.values(), strict=True)
        )
        descriptions.append(f"study {study_uid} with {text}" if len(studies) > 1 else text)
    return f"Select by number or UID with `series`: {'; '.join(descriptions)}."


def label_poses(slices: Sequence[Slice]) -> list[int]:
    """Return a label from 0 for each slice, equal for slices whose poses differ only by rounding."""
    labels: dict[tuple[float, ...], int] = {}
    representatives = np.empty((0, 9))
    for pose in dict.fromkeys(dicom_slice.pose for dicom_slice in slices):
        values = np.array(pose or [0.0] * 9)
        matches = np.flatnonzero((np.abs(representatives - values) <= _POSE_TOLERANCE).all(axis=1))
        labels[pose] = int(matches[0]) if matches.size else len(representatives)
        if not matches.size:
            representatives = np.vstack([representatives, values])
    return [labels[dicom_slice.pose] for dicom_slice in slices]


def get_time_text(dicom_slice: Slice, keyword: str) -> str:
    """Return the HHMMSS.FFFFFF part of a TM or DT attribute; empty if it is absent or less precise than seconds."""
    text = str(dicom_slice.get(keyword, "")).strip().replace(":", "")  # ACR-NEMA wrote HH:MM:SS
    match = re.match(r"\d{6}(\.\d+)?", text[8:] if keyword.endswith("DateTime") else text)
    return match[0] if match else ""


def parse_times_of_day(slices: Sequence[Slice], keyword: str) -> np.ndarray | None:
    """Return a time attribute as (n,) seconds since midnight, unwrapped; None unless every slice has it."""
    texts = [get_time_text(dicom_slice, keyword) for dicom_slice in slices]
    if not all(texts):
        return None
    times_s = [3600 * int(text[:2]) + 60 * int(text[2:4]) + float(text[4:]) for text in texts]
    return np.unwrap(times_s, period=SECONDS_PER_DAY)


def group_by[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Group `items` by `key`, in order of first occurrence."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _select_series(images: list[DicomFile], series: str) -> list[DicomFile]:
    selectors = set(re.split(r"[\s,;]+", series.strip()))
    study_uids = selectors & {str(file.header.get("StudyInstanceUID")) for file in images}
    selected = [file for file in images if not study_uids or str(file.header.get("StudyInstanceUID")) in study_uids]
    matches = []
    for selector in sorted(selectors - study_uids):
        keywords = ("SeriesNumber", "SeriesInstanceUID")
        members = [file for file in selected if selector in (str(file.header.get(keyword)) for keyword in keywords)]
        if not members:
            raise InputError(
                f"There is no series '{selector}'. {describe_series(Slice(file, 0) for file in images)}",
                option="series",
            )
        matches += members
    return matches or selected


def _get_instance_key(file: DicomFile) -> tuple:
    """Identify copies of a file. Some anonymizers give all files one SOPInstanceUID, so other attributes count too."""
    keywords = ("SeriesDescription", "ImageComments", "ImagePositionPatient", "InstanceNumber", "TriggerTime", *CLOCKS)
    return file.header.get("SOPInstanceUID") or file.path, *(str(file.header.get(keyword)) for keyword in keywords)


def _is_magnitude_image(dicom_slice: Slice) -> bool:
    if dicom_slice.file.modality != "MR":
        return True
    image_types = {*dicom_slice.get("ImageType", ())[2:], dicom_slice.get("ComplexImageComponent")}
    ge_image_type = dicom_slice.file.header.get((0x0043, 0x102F))  # 0 is magnitude
    return not image_types & _NON_MAGNITUDE_TYPES and (ge_image_type is None or ge_image_type.value not in (1, 2, 3))


def _is_last_element_truncated(header: pydicom.Dataset) -> bool:
    """pydicom accepts a last element that is shorter than its declared length."""
    element = header.get_item(max(header.keys()))
    return isinstance(element, RawDataElement) and element.length not in (_UNDEFINED_LENGTH, len(element.value or b""))
