"""Derive the poses of the two planes from the simulation settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...errors import InputError
from ..acoustic_window.search import find_default_placement
from ..anatomy.body_surface import get_body_surface
from ..anatomy.phantom import DigitalPhantom
from ..grids import build_rotation_matrix, normalize_vectors
from ..validation import format_point
from .placement import Placement
from .transducers import TRANSDUCERS

_RIGHT, _ANTERIOR, _SUPERIOR = np.eye(3)
_MAX_DEPTH_MM = 400.0
_DEPTH_STEP_MM = 0.5
_MAX_SKIN_DISTANCE_MM = 10.0


@dataclass(frozen=True, eq=False)
class ProbePose:
    """The pose of one image plane.

    Attributes
    ----------
    aim_ras : (3,) ndarray
        A point on the probe axis, in mm.
    axial, lateral : (3,) ndarray
        Axial and lateral unit vectors, in RAS.
    depth_mm : float
        Distance from the transducer face to `aim_ras`.
    """

    aim_ras: np.ndarray
    axial: np.ndarray
    lateral: np.ndarray
    depth_mm: float

    @property
    def face_ras(self) -> np.ndarray:
        """The center of the transducer face, which is the origin of the local frame."""
        return self.aim_ras - self.depth_mm * self.axial

    @cached_property
    def axes(self) -> np.ndarray:
        """The (3, 3) local frame, with the elevational, axial and lateral unit vectors as rows."""
        return np.array([np.cross(self.lateral, self.axial), self.axial, self.lateral])

    def is_on_skin(self, phantom: DigitalPhantom) -> bool:
        """Return False if the CT ends before the skin, so that the transducer face is inside tissue."""
        return bool(phantom.body.depth.sample(self.face_ras - phantom.settings.setup_error_mm) < 5)

    def to_local(self, points_ras: np.ndarray) -> np.ndarray:
        """Convert (..., 3) points from RAS to (elevational, axial, lateral) mm."""
        return (points_ras - self.face_ras) @ self.axes.T

    def to_ras(self, points_local: np.ndarray) -> np.ndarray:
        """Convert (..., 3) points from (elevational, axial, lateral) mm to RAS."""
        return points_local @ self.axes + self.face_ras


def select_placement(phantom: DigitalPhantom, displacements_mm: np.ndarray) -> Placement | None:
    """Return the placement on the planning CT that the phantom's settings specify; None if they give each plane's pose.

    The default is the best acoustic window for the (n, 3) tumor displacements of a breath.
    """
    settings = phantom.settings
    if settings.view:
        return None
    if settings.probe_pose is not None:
        return _validate_placement(phantom, Placement.from_pose(settings.probe_pose))
    aim_ras, tilt = phantom.model.centroid_ras + settings.aim_mm, build_rotation_matrix(settings.tilt_deg)
    if settings.beam is not None:
        axial, lateral = np.array(settings.beam), -_SUPERIOR if _is_parallel(settings.beam, _RIGHT) else -_RIGHT
    elif settings.mode == "ct":  # CT slices need no acoustic window
        axial, lateral = -_ANTERIOR, -_RIGHT
    else:
        transducer = TRANSDUCERS[settings.transducer]
        best = find_default_placement(phantom.ct, phantom.model, displacements_mm, transducer, settings.crossing_deg)
        if not any(settings.aim_mm + settings.tilt_deg):
            return best
        axial, lateral = aim_ras - best.skin_ras, best.compute_lateral_axes()[0]
    axial, lateral = _orthonormalize_axes(tilt @ axial, tilt @ lateral)
    return Placement.from_axes(aim_ras - _measure_depth_mm(phantom, aim_ras, axial) * axial, axial, lateral)


def position_planes(phantom: DigitalPhantom, placement: Placement | None) -> list[ProbePose]:
    """Return the two poses in the room. After a setup error, the probe moves along its axis to stay on the skin."""
    settings = phantom.settings
    if placement is None:
        return [position_on_skin(phantom, *np.reshape(values, (3, 3))) for values in settings.view]
    axial = placement.axis_ras
    depth_mm = max(float((phantom.model.centroid_ras + settings.aim_mm - placement.skin_ras) @ axial), 1.0)
    aim_ras = placement.skin_ras + depth_mm * axial
    planned_mm, actual_mm = (
        _measure_depth_mm(phantom, point_ras, axial) for point_ras in (aim_ras, aim_ras - settings.setup_error_mm)
    )
    max_shift_mm = 2 * float(np.linalg.norm(settings.setup_error_mm))  # a grazing axis may miss the shifted skin
    depth_mm = max(depth_mm + float(np.clip(actual_mm - planned_mm, -max_shift_mm, max_shift_mm)), 1.0)
    return [
        ProbePose(aim_ras, axial, lateral, depth_mm)
        for lateral in placement.compute_lateral_axes(settings.crossing_deg)
    ]


def position_on_skin(phantom: DigitalPhantom, aim_ras: np.ndarray, axial: np.ndarray, lateral: np.ndarray) -> ProbePose:
    """Return the pose through `aim_ras` with the given (3,) directions, and its face on the skin."""
    axial, lateral = _orthonormalize_axes(axial, lateral)
    depth_mm = _measure_depth_mm(phantom, aim_ras - phantom.settings.setup_error_mm, axial)
    return ProbePose(aim_ras, axial, lateral, depth_mm)


def _validate_placement(phantom: DigitalPhantom, placement: Placement) -> Placement:
    skin_ras, axis_ras = placement.skin_ras, placement.axis_ras
    depth_mm = float(phantom.body.depth.sample(skin_ras))
    is_at_ct_boundary = not get_body_surface(phantom.ct).is_scanned(skin_ras - _MAX_SKIN_DISTANCE_MM * axis_ras)
    if depth_mm < -_MAX_SKIN_DISTANCE_MM or (depth_mm > _MAX_SKIN_DISTANCE_MM and not is_at_ct_boundary):
        raise InputError(
            f"The probe's face, at {format_point(skin_ras)}, is {abs(depth_mm):.0f} mm "
            f"{'below' if depth_mm > 0 else 'above'} the skin; expected at most {_MAX_SKIN_DISTANCE_MM:g} mm. "
            "Check that the placement belongs to this CT."
        )
    if (phantom.model.centroid_ras - skin_ras) @ axis_ras <= 0:
        raise InputError(
            f"The probe axis {axis_ras.round(3).tolist()} points away from the tumor; expected a direction into the "
            "patient."
        )
    return placement


def _orthonormalize_axes(axial: np.ndarray, lateral: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if _is_parallel(axial, lateral):
        raise InputError(
            f"The probe axis is {axial.tolist()} and the lateral direction is {lateral.tolist()}; "
            "expected two non-zero, non-parallel vectors."
        )
    axial = normalize_vectors(axial)
    return axial, normalize_vectors(lateral - (lateral @ axial) * axial)


def _measure_depth_mm(phantom: DigitalPhantom, point_ras: np.ndarray, axial: np.ndarray) -> float:
    """Return the distance from `point_ras`, against `axial`, to the first exit from the body or the CT."""
    distances_mm = np.arange(1.0, _MAX_DEPTH_MM, _DEPTH_STEP_MM)
    points_ras = point_ras - distances_mm[:, None] * axial
    is_inside = (phantom.body.depth.sample(points_ras) > 0) & get_body_surface(phantom.ct).is_scanned(points_ras)
    return float(distances_mm[np.argmax(is_inside & ~np.append(is_inside[1:], False))])


def _is_parallel(first: Sequence[float] | np.ndarray, second: np.ndarray) -> bool:
    return bool(np.linalg.norm(np.cross(first, second)) <= 0.1 * np.linalg.norm(first) * np.linalg.norm(second))
