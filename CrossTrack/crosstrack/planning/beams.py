"""Convert beams from the machine's coordinates (IEC 61217) to those of the planning CT."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ..data import TumorModel, Volume
from ..data.treatment import BeamDefinition, RtPlan, Treatment, TreatmentBeam
from ..errors import InputError
from ..simulation.grids import compute_foreground_points
from ..simulation.validation import format_point
from .settings import PATIENT_POSITIONS, PlanSettings

FIELD_MARGIN_MM = 5.0
"""A field without a specified aperture encloses the tumor's path with this margin."""

_MAX_ARC_STEP_DEG = 2.0
_MAX_ISOCENTER_STEP_MM = 5.0
_MIN_APERTURE_MM = 1.0
_MAX_TARGET_POINT_COUNT = 2000


def build_treatment(
    ct: Volume, model: TumorModel, displacements_mm: np.ndarray, settings: PlanSettings, rtplan: RtPlan | None
) -> Treatment:
    """Return the patient's position and the beams of `rtplan` or of `settings`.

    Parameters
    ----------
    ct : Volume
    model : TumorModel
    displacements_mm : (n, 3) ndarray
        The tumor's path, which a field without a specified aperture encloses.
    settings : PlanSettings
    rtplan : RtPlan or None
    """
    position = _select_patient_position(ct, settings, rtplan)
    patient_setup = Treatment(position or "HFS")
    points_ras = compute_foreground_points(model.mask)
    points_ras = points_ras[:: len(points_ras) // _MAX_TARGET_POINT_COUNT + 1]
    beams = [
        _build_beam(definition, patient_setup.couch_axes_ras, model, points_ras, displacements_mm)
        for definition in (rtplan.beams if rtplan else _define_beams(settings))
    ]
    return Treatment(patient_setup.patient_position, tuple(beams), position is None)


def validate_rtplan(rtplan: RtPlan, volumes: Sequence[Volume], settings: PlanSettings) -> None:
    """Raise `InputError` unless `rtplan` is in the coordinates of the CT or of the 4DCT phases `volumes`."""
    if settings.gantry_angles or settings.arc:
        raise InputError("Specify the beams with either `rtplan` or `gantry_angles` and `arc`, not both.")
    validate_frame_of_reference(rtplan, {volume.frame_of_reference_uid for volume in volumes}, "the CT")
    for beam in rtplan.beams:
        isocenter_ras = beam.isocenters_ras[len(beam.isocenters_ras) // 2]
        is_verified = rtplan.frame_of_reference_uid and volumes[0].frame_of_reference_uid
        if not is_verified and np.isfinite(isocenter_ras).all() and not volumes[0].contains(isocenter_ras):
            raise InputError(
                f"The isocenter of {beam.name.lower()}, at {format_point(isocenter_ras)}, lies outside the CT, so the "
                "RT Plan is on another frame of reference. Specify the CT on which it was planned.",
                rtplan.name,
            )


def validate_frame_of_reference(rtplan: RtPlan, uids: set[str | None], description: str) -> None:
    """Raise `InputError` if `rtplan` has a frame of reference, and the known `uids` of `description` are others."""
    known_uids = sorted(filter(None, uids))
    if rtplan.frame_of_reference_uid and known_uids and rtplan.frame_of_reference_uid not in known_uids:
        raise InputError(
            f"The RT Plan is on another frame of reference than {description}: its FrameOfReferenceUID is "
            f"{rtplan.frame_of_reference_uid}; expected {known_uids[0]}. Specify the CT on which it was planned.",
            rtplan.name,
        )


def _select_patient_position(ct: Volume, settings: PlanSettings, rtplan: RtPlan | None) -> str | None:
    planned_position = rtplan.patient_position if rtplan else None
    if planned_position and settings.patient_position not in (None, planned_position):
        raise InputError(
            f"The option `patient_position` is {settings.patient_position}, but the RT Plan specifies "
            f"{planned_position}. Omit the option."
        )
    position = planned_position or settings.patient_position or ct.patient_position
    if position is not None and position not in PATIENT_POSITIONS:
        raise InputError(f"The patient position is {position}; expected one of {', '.join(PATIENT_POSITIONS)}.")
    # Head first and feet first share the anatomy, but a patient who is turned over does not.
    if position and ct.patient_position in PATIENT_POSITIONS and position[2:] != ct.patient_position[2:]:
        raise InputError(
            f"The treatment position is {position}, but the CT was acquired in {ct.patient_position}; "
            "expected a CT with the patient lying on the same side."
        )
    return position


def _define_beams(settings: PlanSettings) -> list[BeamDefinition]:
    gantry_ranges_deg = [(angle_deg, angle_deg) for angle_deg in settings.gantry_angles]
    gantry_ranges_deg += [
        (start_deg, start_deg + ((end_deg - start_deg) % 360 or 360)) for start_deg, end_deg in settings.arc
    ]
    couch_angles_deg = np.broadcast_to(settings.couch_angles or 0, len(gantry_ranges_deg))
    return [
        BeamDefinition(
            f"Beam {index + 1}",
            np.array(gantry_range_deg),
            np.zeros(2),
            np.tile([couch_angles_deg[index], 0, 0], (2, 1)),
            np.full((2, 3), np.nan),
            np.tile([-np.inf, np.inf], (2, 2, 1)),
        )
        for index, gantry_range_deg in enumerate(gantry_ranges_deg)
    ]


def _build_beam(
    definition: BeamDefinition,
    couch_axes_ras: np.ndarray,
    model: TumorModel,
    points_ras: np.ndarray,
    displacements_mm: np.ndarray,
) -> TreatmentBeam:
    isocenters_ras = np.where(np.isnan(definition.isocenters_ras), model.centroid_ras, definition.isocenters_ras)
    poses, apertures_mm = _sample_poses(
        np.column_stack([definition.gantry_deg, definition.collimator_deg, definition.couch_deg, isocenters_ras]),
        definition.apertures_mm,
    )
    isocenters_ras = poses[:, 5:]
    collimator_to_room = Rotation.from_euler("YZ", poses[:, :2], degrees=True)
    couch_to_room = Rotation.from_euler("ZXY", poses[:, 2:5], degrees=True)
    # For each field, the rows are the collimator's X and Y axes and the direction of the source.
    axes_ras = (couch_to_room.inv() * collimator_to_room).as_matrix().swapaxes(1, 2) @ couch_axes_ras

    def project_range(vectors_mm: np.ndarray) -> np.ndarray:
        coordinates_mm = axes_ras[:, :2] @ vectors_mm.T
        return np.stack([coordinates_mm.min(axis=-1), coordinates_mm.max(axis=-1)], axis=-1)

    if np.isinf(apertures_mm).any():
        margin_mm = FIELD_MARGIN_MM + model.mask.spacing_mm.max() / 2
        target_mm = project_range(points_ras) + project_range(displacements_mm) + (-margin_mm, margin_mm)
        apertures_mm = np.where(
            np.isinf(apertures_mm), target_mm - axes_ras[:, :2] @ isocenters_ras[..., None], apertures_mm
        )
    apertures_mm[..., 1] = np.maximum(apertures_mm[..., 1], apertures_mm[..., 0] + _MIN_APERTURE_MM)
    corners_mm = np.stack([apertures_mm[:, 0, [0, 1, 1, 0]], apertures_mm[:, 1, [0, 0, 1, 1]]], axis=-1)
    return TreatmentBeam(
        definition.name,
        isocenters_ras,
        isocenters_ras + definition.source_axis_distance_mm * axes_ras[:, 2],
        isocenters_ras[:, None] + corners_mm @ axes_ras[:, :2],
    )


def _sample_poses(poses: np.ndarray, apertures_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate (n, 8) control points (five angles and the isocenter), and merge those that have the same pose.

    The aperture (2, 2) of each resulting pose encloses those of the adjacent control points.
    """
    apertures_by_pose: dict[tuple[float, ...], list[np.ndarray]] = {}
    max_steps = np.array([_MAX_ARC_STEP_DEG] * 5 + [_MAX_ISOCENTER_STEP_MM] * 3)
    for index, start in enumerate(poses):
        next_index = min(index + 1, len(poses) - 1)
        step_count = int(np.ceil((np.abs(poses[next_index] - start) / max_steps).max()))
        for pose in np.linspace(start, poses[next_index], step_count + 1).round(6):
            apertures_by_pose.setdefault(tuple(pose), []).extend(apertures_mm[[index, next_index]])
    enclosing_mm = [
        np.column_stack([np.min(apertures, axis=0)[:, 0], np.max(apertures, axis=0)[:, 1]])
        for apertures in apertures_by_pose.values()
    ]
    return np.array(list(apertures_by_pose)), np.array(enclosing_mm)
