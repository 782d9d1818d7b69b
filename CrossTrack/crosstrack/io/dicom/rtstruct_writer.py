"""Write masks as an RT Structure Set on the images of a DICOM 4DCT. The file contains the patient's identity."""

import io
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from ... import __version__
from ...data import Volume
from ...data.affine import LPS_TO_RAS, transform_points
from .dataset import DicomFile, Slice, dicom_error_context, select_image_slices
from .rasterization import compute_slabs, estimate_slice_spacing
from .slice_contours import compute_slab_contours
from .volumes import group_by_phase

# A planning system assigns the file to a patient and a study by these attributes, which may be empty.
_COPIED_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "FrameOfReferenceUID", "PositionReferenceIndicator"),
)
_OPTIONAL_KEYWORDS = ("SpecificCharacterSet", "IssuerOfPatientID", "StudyDescription")
REQUIRED_KEYWORDS = ("FrameOfReferenceUID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_STUDY_SOP_CLASS_UID = "1.2.840.10008.3.1.2.3.1"

type SliceContours = list[tuple[Slice, np.ndarray]]
"""Each closed contour, (n, 3) in RAS mm, with the slice on which it lies."""


def read_phase_slices(source: Path, paths: Sequence[Path], series: str | None, percent: float) -> list[Slice]:
    """Return the slices of the phase `percent` among the DICOM files `paths` under `source`."""
    with dicom_error_context(source):
        return group_by_phase(select_image_slices(map(DicomFile, paths), series))[percent]


def write_rtstruct(
    path: Path,
    slices: Sequence[Slice],
    masks: Mapping[str, Volume],
    colors: Mapping[str, tuple[float, ...]],
    subsets: Mapping[str, list[str]],
    descriptions: Mapping[str, str],
) -> None:
    """Write an RTSTRUCT with one ROI per mask.

    Parameters
    ----------
    path : Path
    slices : sequence of Slice
        The parallel slices of one volume, with all of `REQUIRED_KEYWORDS`.
    masks : mapping of str to Volume
        By ROI name. An ROI whose name starts with GTV has that type, and any other is a CTV: DICOM defines no ITV.
    colors : mapping of str to (3,) tuple
        Red, green and blue, from 0 to 1.
    subsets : mapping of str to list of str
        As for `compute_slab_contours`.
    descriptions : mapping of str to str
    """
    contours = _compute_contours(slices, masks, subsets)
    with dicom_error_context(slices[0].file.path):
        dataset = _build_header(slices)
        dataset.StructureSetROISequence, dataset.ROIContourSequence, dataset.RTROIObservationsSequence = [], [], []
        for number, name in enumerate(masks, start=1):
            definition = _build_item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
                ROIName=name,
                ROIDescription=descriptions[name],
                ROIGenerationAlgorithm="AUTOMATIC",
            )
            geometry = _build_item(
                ReferencedROINumber=number,
                ROIDisplayColor=[round(255 * component) for component in colors[name]],
                ContourSequence=[_build_contour_item(*contour) for contour in contours[name]],
            )
            observation = _build_item(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIInterpretedType="GTV" if name.startswith("GTV") else "CTV",
                ROIInterpreter="",
            )
            dataset.StructureSetROISequence.append(definition)
            dataset.ROIContourSequence.append(geometry)
            dataset.RTROIObservationsSequence.append(observation)
        content = io.BytesIO()
        pydicom.dcmwrite(content, dataset)
    path.write_bytes(content.getvalue())  # outside the context, which would attribute a full disk to the input


def _compute_contours(
    slices: Sequence[Slice], masks: Mapping[str, Volume], subsets: Mapping[str, list[str]]
) -> dict[str, SliceContours]:
    slice_to_ras = np.array([dicom_slice.geometry.ijk_to_ras for dicom_slice in slices])
    normal_ras = np.cross(slice_to_ras[0, :3, 0], slice_to_ras[0, :3, 1])
    slice_to_ras[:, :3, 2] = normal_ras / np.linalg.norm(normal_ras)
    positions_mm = slice_to_ras[:, :3, 3] @ slice_to_ras[0, :3, 2]
    order = np.argsort(positions_mm)
    sorted_mm = positions_mm[order]
    slabs_mm = np.transpose(compute_slabs(sorted_mm, estimate_slice_spacing(sorted_mm), np.zeros(len(order) - 1, bool)))
    contours: dict[str, SliceContours] = {name: [] for name in masks}
    for index, slab_mm in zip(order, slabs_mm - sorted_mm[:, np.newaxis], strict=True):
        for name, polygons in compute_slab_contours(masks, subsets, slice_to_ras[index], slab_mm).items():
            contours[name] += [(slices[index], polygon) for polygon in polygons]
    return contours


def _build_header(slices: Sequence[Slice]) -> Dataset:
    image, now = slices[0].file.header, datetime.now()
    series = _build_item(
        SeriesInstanceUID=image.SeriesInstanceUID, ContourImageSequence=list(map(_build_image_reference, slices))
    )
    study = _build_item(
        ReferencedSOPClassUID=_STUDY_SOP_CLASS_UID,
        ReferencedSOPInstanceUID=image.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    frame_of_reference = _build_item(FrameOfReferenceUID=image.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    dataset = _build_item(
        **{keyword: image.get(keyword) for keyword in _OPTIONAL_KEYWORDS if keyword in image},
        **{keyword: image.get(keyword, "") for keyword in _COPIED_KEYWORDS},
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(None),
        Modality="RTSTRUCT",
        SeriesInstanceUID=uid.generate_uid(None),
        SeriesNumber=None,
        SeriesDescription="CrossTrack ITV",
        OperatorsName="",
        Manufacturer="CrossTrack",
        SoftwareVersions=__version__,
        StructureSetLabel="CrossTrack ITV",
        StructureSetDate=f"{now:%Y%m%d}",
        StructureSetTime=f"{now:%H%M%S}",
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[frame_of_reference],
    )
    dataset.preamble = bytes(128)
    dataset.file_meta = FileMetaDataset(
        _build_item(
            FileMetaInformationGroupLength=0,  # pydicom computes it on writing
            FileMetaInformationVersion=b"\0\1",
            MediaStorageSOPClassUID=dataset.SOPClassUID,
            MediaStorageSOPInstanceUID=dataset.SOPInstanceUID,
            TransferSyntaxUID=uid.ImplicitVRLittleEndian,  # explicit VR limits ContourData to 64 kB
            ImplementationClassUID=uid.PYDICOM_IMPLEMENTATION_UID,
        )
    )
    return dataset


def _build_contour_item(dicom_slice: Slice, polygon_ras: np.ndarray) -> Dataset:
    polygon_lps = transform_points(np.linalg.inv(LPS_TO_RAS), polygon_ras)
    return _build_item(
        ContourImageSequence=[_build_image_reference(dicom_slice)],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(polygon_lps),
        ContourData=[f"{coordinate:z.4f}" for coordinate in polygon_lps.ravel()],
    )


def _build_image_reference(dicom_slice: Slice) -> Dataset:
    header = dicom_slice.file.header
    reference = _build_item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)
    if dicom_slice.file.frame_count > 1:
        reference.ReferencedFrameNumber = dicom_slice.frame_index + 1
    return reference


def _build_item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset
