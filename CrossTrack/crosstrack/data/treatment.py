"""The patient's position and the treatment beams, in the machine's terms and in the coordinates of the planning CT."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

DEFAULT_SOURCE_AXIS_DISTANCE_MM = 1000.0

_UP_RAS = {"S": (0, 1, 0), "P": (0, -1, 0), "DL": (1, 0, 0), "DR": (-1, 0, 0)}


@dataclass(frozen=True, eq=False)
class BeamDefinition:
    """The n control points of a beam, in the scales of IEC 61217.

    Attributes
    ----------
    name : str
    gantry_deg, collimator_deg : (n,) ndarray
        Unwrapped, so that linear interpolation follows the direction of rotation.
    couch_deg : (n, 3) ndarray
        Isocentric rotation, pitch and roll; unwrapped.
    isocenters_ras : (n, 3) ndarray
        In mm; NaN if not specified.
    apertures_mm : (n, 2, 2) ndarray
        The limits ``[[x1, x2], [y1, y2]]`` of the field in the isocenter plane; infinite if not specified.
    source_axis_distance_mm : float
    """

    name: str
    gantry_deg: np.ndarray
    collimator_deg: np.ndarray
    couch_deg: np.ndarray
    isocenters_ras: np.ndarray
    apertures_mm: np.ndarray
    source_axis_distance_mm: float = DEFAULT_SOURCE_AXIS_DISTANCE_MM


@dataclass(frozen=True, eq=False)
class RtPlan:
    """The treatment beams of a DICOM RT Plan, and the attributes that relate it to a CT. `name` labels errors."""

    beams: tuple[BeamDefinition, ...]
    patient_position: str | None = None
    frame_of_reference_uid: str | None = None
    name: str = "RTPLAN"


@dataclass(frozen=True, eq=False)
class TreatmentBeam:
    """A static field, or an arc as n static fields. Points are RAS, in mm.

    Attributes
    ----------
    name : str
    isocenters_ras, sources_ras : (n, 3) ndarray
    corners_ras : (n, 4, 3) ndarray
        The rectangle that encloses the field in the isocenter plane, counterclockwise as seen from the source.
    """

    name: str
    isocenters_ras: np.ndarray
    sources_ras: np.ndarray
    corners_ras: np.ndarray

    @property
    def isocenter_ras(self) -> np.ndarray:
        """The (3,) isocenter of the first field."""
        return self.isocenters_ras[0]

    @property
    def is_arc(self) -> bool:
        return len(self.sources_ras) > 1

    def compute_point_distances_mm(self, points_ras: np.ndarray) -> np.ndarray:
        """Return a lower bound (m,) on the distance of (m, 3) points from the field; negative inside it."""
        return self._compute_side_distances_mm(points_ras).max(axis=1).min(axis=0)

    def compute_disk_distances_mm(
        self, centers_ras: np.ndarray, normals_ras: np.ndarray, radius_mm: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return lower bounds (m,) on the distances of m disks from the field and from the central axis.

        The beam continues beyond the isocenter. Each bound is the distance from a separating plane, and is negative
        if there is none. `centers_ras` and the unit vectors `normals_ras` are (m, 3).
        """

        def compute_extent_mm(cosines: np.ndarray) -> np.ndarray:
            return radius_mm * np.sqrt(np.maximum(1 - cosines**2, 0))

        side_mm = self._compute_side_distances_mm(centers_ras) - compute_extent_mm(self._side_normals @ normals_ras.T)
        directions = self.isocenters_ras - self.sources_ras
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
        offsets = centers_ras - self.isocenters_ras[:, None]
        offsets -= (offsets @ directions[..., None]) * directions[:, None]
        center_mm = np.maximum(np.linalg.norm(offsets, axis=-1), 1e-6)
        axis_mm = center_mm - compute_extent_mm(np.einsum("nmi,mi->nm", offsets, normals_ras) / center_mm)
        return side_mm.max(axis=1).min(axis=0), axis_mm.min(axis=0)

    @cached_property
    def _side_normals(self) -> np.ndarray:
        """The (n, 4, 3) outward unit normals of the planes that bound each field."""
        edges = self.corners_ras - self.sources_ras[:, None]
        normals = np.cross(edges, np.roll(edges, -1, axis=1))
        return normals / np.linalg.norm(normals, axis=-1, keepdims=True)

    def _compute_side_distances_mm(self, points_ras: np.ndarray) -> np.ndarray:
        return self._side_normals @ points_ras.T - self._side_normals @ self.sources_ras[..., None]


@dataclass(frozen=True, eq=False)
class Treatment:
    """The patient's position, as a DICOM defined term such as "HFS", and the beams."""

    patient_position: str = "HFS"
    beams: tuple[TreatmentBeam, ...] = ()
    is_position_assumed: bool = False

    @property
    def couch_axes_ras(self) -> np.ndarray:
        """The (3, 3) table top axes of IEC 61217 as rows: X, Y (toward the gantry) and Z (up).

        Examples
        --------
        >>> Treatment("HFS").couch_axes_ras.tolist()
        [[-1, 0, 0], [0, 0, 1], [0, 1, 0]]
        """
        toward_gantry, up = (0, 0, 1 if self.patient_position[0] == "H" else -1), _UP_RAS[self.patient_position[2:]]
        return np.array([np.cross(toward_gantry, up), toward_gantry, up])

    @property
    def up_ras(self) -> np.ndarray:
        """The (3,) unit vector toward the ceiling."""
        return self.couch_axes_ras[2]
