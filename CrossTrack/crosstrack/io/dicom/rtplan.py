"""Read the beams of a DICOM RT Plan (PS3.3, C.8.8.14)."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from ...data.affine import LPS_TO_RAS, transform_points
from ...data.treatment import DEFAULT_SOURCE_AXIS_DISTANCE_MM, BeamDefinition, RtPlan
from ...errors import InputError, error_context
from ..file_types import detect_file_type
from .dataset import DicomFile, dicom_error_context

_IMAGING_DELIVERY_TYPES = ("SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM")
_MIN_LEAF_GAP_MM = 1.0  # A narrower gap is that of a closed leaf pair.
_MAX_CONTROL_POINT_COUNT = 20_000


def read_rtplan(path: str | Path) -> RtPlan:
    """Read the treatment beams of an RT Plan. Setup and imaging fields are omitted.

    Parameters
    ----------
    path : path
        The file, or a directory that holds exactly one RT Plan.

    Returns
    -------
    RtPlan

    Raises
    ------
    InputError
        If the file is not an RT Plan of photon or electron beams, or does not specify their directions.
    """
    with error_context(path):
        files = [DicomFile(file_path) for file_path in detect_file_type(Path(path), "dicom")[1]]
        headers = [file.header for file in files if file.modality == "RTPLAN"]
        if len(headers) != 1:
            modalities = ", ".join(sorted({file.modality for file in files}))
            raise InputError(f"The input holds {len(headers)} RT Plans (its Modality is {modalities}); expected one.")
    with dicom_error_context(path):
        (header,) = headers
        beams = [
            beam
            for beam in header.get("BeamSequence") or ()
            if beam.get("TreatmentDeliveryType") not in _IMAGING_DELIVERY_TYPES
        ]
        if not beams:
            raise InputError(
                "The RT Plan has no treatment beam in its BeamSequence; expected photon or electron beams. "
                "For another kind of plan, specify the beams with `gantry_angles`."
            )
        if header.get("RTPlanGeometry") == "TREATMENT_DEVICE":
            raise InputError("The RTPlanGeometry is TREATMENT_DEVICE, which refers to no CT; expected PATIENT.")
        return RtPlan(
            tuple(
                _read_beam(beam, f"Beam {_get_value(beam, 'BeamNumber', index + 1)}")
                for index, beam in enumerate(beams)
            ),
            _read_patient_position(header, beams),
            _get_frame_of_reference_uid(header),
            str(path),
        )


def read_frame_of_reference_uid(path: Path) -> str | None:
    """Return the frame of reference of a DICOM structure file, if it specifies one."""
    with dicom_error_context(path):
        return _get_frame_of_reference_uid(DicomFile(path).header)


def _get_frame_of_reference_uid(header: pydicom.Dataset) -> str | None:
    datasets = [header, *(header.get("ReferencedFrameOfReferenceSequence") or ())]
    return next((str(dataset.FrameOfReferenceUID) for dataset in datasets if dataset.get("FrameOfReferenceUID")), None)


def _read_patient_position(header: pydicom.Dataset, beams: list[pydicom.Dataset]) -> str | None:
    setups = header.get("PatientSetupSequence") or ()
    setup_numbers = {beam.get("ReferencedPatientSetupNumber") for beam in beams}
    referenced_setups = [setup for setup in setups if setup.get("PatientSetupNumber") in setup_numbers] or setups
    positions = sorted({str(setup.PatientPosition) for setup in referenced_setups if setup.get("PatientPosition")})
    if len(positions) > 1:
        raise InputError(f"The beams have the patient positions {', '.join(positions)}; expected one.")
    return positions[0] if positions else None


def _read_beam(beam: pydicom.Dataset, name: str) -> BeamDefinition:
    control_points = beam.get("ControlPointSequence") or ()
    if not control_points or _get_value(control_points[0], "GantryAngle") is None:
        raise InputError(f"{name} has no GantryAngle in its first control point; expected the beam's direction.")
    declared_count = int(_get_value(beam, "NumberOfControlPoints", len(control_points)))
    if not declared_count <= len(control_points) <= _MAX_CONTROL_POINT_COUNT:
        raise InputError(
            f"{name} has {len(control_points)} control points; expected its NumberOfControlPoints, {declared_count}, "
            f"and at most {_MAX_CONTROL_POINT_COUNT}."
        )

    def read_values(keyword: str, default: Any = 0.0) -> list[Any]:
        """A control point specifies only the attributes that change."""
        values = [default]
        for control_point in control_points:
            values.append(_get_value(control_point, keyword, values[-1]))
        return values[1:]

    def read_angles_deg(keyword: str) -> np.ndarray:
        angles_deg = np.array(read_values(keyword), float)
        if not np.isfinite(angles_deg).all():
            raise InputError(f"{name} has a {keyword} that is not finite; expected an angle in degrees.")
        return np.unwrap(angles_deg, period=360)

    if (read_angles_deg("GantryPitchAngle") % 360).any():
        raise InputError(f"{name} has a GantryPitchAngle other than 0; expected an isocentric gantry without pitch.")
    gantry_deg = _unwrap_gantry_angles(read_angles_deg("GantryAngle"), read_values("GantryRotationDirection", "NONE"))
    rotation_deg = read_angles_deg("PatientSupportAngle") + read_angles_deg("TableTopEccentricAngle")
    return BeamDefinition(
        name,
        gantry_deg,
        read_angles_deg("BeamLimitingDeviceAngle"),
        np.column_stack([rotation_deg, read_angles_deg("TableTopPitchAngle"), read_angles_deg("TableTopRollAngle")]),
        transform_points(LPS_TO_RAS, read_values("IsocenterPosition", [np.nan] * 3)),
        _read_apertures_mm(beam),
        float(beam.get("SourceAxisDistance") or DEFAULT_SOURCE_AXIS_DISTANCE_MM),
    )


def _unwrap_gantry_angles(angles_deg: np.ndarray, directions: list[str]) -> np.ndarray:
    """Follow each control point's direction of rotation, instead of the shortest path that `angles_deg` takes."""
    steps_deg = np.diff(angles_deg).round(6)
    signs = np.array([{"CW": 1, "CC": -1}.get(direction, 0) for direction in directions[:-1]])
    is_full_rotation = (len(steps_deg) == 1) & (steps_deg == 0)
    steps_deg += 360 * signs * ((signs * steps_deg < 0) | is_full_rotation)
    return angles_deg[0] + np.concatenate([[0], np.cumsum(steps_deg)])


def _read_apertures_mm(beam: pydicom.Dataset) -> np.ndarray:
    """Return (control points, 2, 2): the intersection of the rectangles that enclose each device's opening."""
    leaf_boundaries_mm = {
        device.RTBeamLimitingDeviceType: np.array(device.LeafPositionBoundaries, float)
        for device in beam.get("BeamLimitingDeviceSequence") or ()
        if device.get("LeafPositionBoundaries")
    }
    unlimited_mm = np.tile([-np.inf, np.inf], (2, 1))
    openings_mm, apertures_mm = {"": unlimited_mm}, []
    for control_point in beam.ControlPointSequence:
        for device in control_point.get("BeamLimitingDevicePositionSequence") or ():
            device_type = str(device.RTBeamLimitingDeviceType)
            first_bank_mm, second_bank_mm = np.reshape(np.array(device.LeafJawPositions, float), (2, -1))
            gaps_mm = second_bank_mm - first_bank_mm
            open_indices = np.flatnonzero(gaps_mm >= min(_MIN_LEAF_GAP_MM, gaps_mm.max()))
            opening_mm = unlimited_mm.copy()
            opening_mm[0] = first_bank_mm[open_indices].min(), second_bank_mm[open_indices].max()
            if device_type in leaf_boundaries_mm:
                opening_mm[1] = leaf_boundaries_mm[device_type][[open_indices[0], open_indices[-1] + 1]]
            openings_mm[device_type] = opening_mm if "X" in device_type else opening_mm[::-1]
        limits_mm = np.array(list(openings_mm.values()))
        apertures_mm.append(np.column_stack([limits_mm[..., 0].max(axis=0), limits_mm[..., 1].min(axis=0)]))
    return np.array(apertures_mm)


def _get_value(dataset: pydicom.Dataset, keyword: str, default: Any = None) -> Any:
    value = dataset.get(keyword)
    return default if value in (None, "") else value
