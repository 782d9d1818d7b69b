"""The pixel grid and the scan lines of one plane."""

import math
from functools import cached_property

import numpy as np

from ...data import ImagePlane
from ...data.plane import Window
from ..settings import SimulationSettings
from .probe_pose import ProbePose
from .transducers import TRANSDUCERS

FOCAL_DEPTH_MM = 70.0
"""The depth at which the settings `speckle_mm` and `beam_thickness_mm` apply."""

_REFERENCE_FREQUENCY_MHZ = 3.5
_DEPTH_MARGIN_MM = 40.0
_MIN_LINEAR_HALF_WIDTH_MM = 40.0
_SAMPLES_PER_SPECKLE = 1.45
_MAX_SAMPLE_SPACING_MM = (0.5, 1.0)


class FieldOfView:
    """The imaged region of a plane.

    Axial and lateral coordinates are Cartesian, from the center of the transducer face. Scan coordinates are the range
    along a scan line, and the arc length to that line at `FOCAL_DEPTH_MM`. All are in mm.

    Parameters
    ----------
    pose : ProbePose
    settings : SimulationSettings
    motion_radius_mm : float
        Maximum distance of any tumor point from the aim point. Without `settings.size`, the image covers it.

    Attributes
    ----------
    plane : ImagePlane
    pixel_ranges_mm, pixel_arcs_mm, mask : (rows, columns) ndarray
        Scan coordinates of the pixels, and whether they are imaged.
    ranges_mm, arcs_mm : ndarray
        Scan coordinates of the samples and of the scan lines, whose number is even.
    sample_spacing_mm, speckle_mm : (2,) ndarray
        Spacing of the samples, and speckle size at the transducer's frequency, in scan coordinates.
    """

    def __init__(self, pose: ProbePose, settings: SimulationSettings, motion_radius_mm: float) -> None:
        self.pose, self.transducer, pixel_mm = pose, TRANSDUCERS[settings.transducer], settings.pixel_mm
        self.apex_mm = self.transducer.apex_mm if settings.field == "sector" else math.inf
        self._is_sector = math.isfinite(self.apex_mm)
        self._is_convex = self._is_sector and self.transducer.is_convex
        self._beam_thickness_mm = settings.beam_thickness_mm
        self._max_range_mm = pose.depth_mm + motion_radius_mm + _DEPTH_MARGIN_MM
        if self._is_sector:
            self._half_arc_mm = math.radians(self.transducer.half_angle_deg) * (self.apex_mm + FOCAL_DEPTH_MM)
        elif settings.field == "sector":
            self._half_arc_mm = self.transducer.footprint_mm / 2
        elif settings.size is None:
            self._half_arc_mm = max(_MIN_LINEAR_HALF_WIDTH_MM, motion_radius_mm + 10)
        else:
            self._half_arc_mm = settings.size[0] * pixel_mm / 2

        if settings.size is None:
            axial_mm, lateral_mm = self._compute_outline_mm()
            first_row_mm = axial_mm.min()
            row_count = round((self._max_range_mm - first_row_mm) / pixel_mm)
            column_count = round(2 * max(lateral_mm.max(), motion_radius_mm + 10) / pixel_mm)
        else:
            column_count, row_count = settings.size
            first_row_mm = pose.depth_mm - (row_count - 1) / 2 * pixel_mm
            self._max_range_mm = pose.depth_mm + math.hypot(*settings.size) * pixel_mm / 2
        axial_mm = first_row_mm + np.arange(row_count)[:, None] * pixel_mm
        lateral_mm = (np.arange(column_count) - (column_count - 1) / 2) * pixel_mm
        origin_ras = pose.to_ras(np.array([0, first_row_mm, lateral_mm[0]]))
        shape = (row_count, column_count)
        self.plane = ImagePlane.from_steps(origin_ras, pixel_mm * pose.lateral, pixel_mm * pose.axial, shape)

        axial_mm, lateral_mm = np.broadcast_arrays(axial_mm, lateral_mm)
        self.pixel_ranges_mm, self.pixel_arcs_mm = self.to_scan_coordinates(axial_mm, lateral_mm)
        self.mask = (
            (self.compute_face_distance_mm(axial_mm, lateral_mm) >= 0)
            & (self.pixel_ranges_mm <= self._max_range_mm)
            & (np.abs(self.pixel_arcs_mm) <= self._half_arc_mm)
        )
        self.speckle_mm = np.multiply(settings.speckle_mm, _REFERENCE_FREQUENCY_MHZ / self.transducer.frequency_mhz)
        self.sample_spacing_mm = np.minimum(
            np.maximum(self.speckle_mm / _SAMPLES_PER_SPECKLE, 0.6 * pixel_mm), _MAX_SAMPLE_SPACING_MM
        )
        range_step_mm, arc_step_mm = self.sample_spacing_mm
        self.ranges_mm = np.arange(int(self.pixel_ranges_mm[self.mask].max() / range_step_mm) + 3) * range_step_mm
        half_line_count = int(np.abs(self.pixel_arcs_mm[self.mask]).max() / arc_step_mm) + 2
        self.arcs_mm = (np.arange(-half_line_count, half_line_count) + 0.5) * arc_step_mm

    @property
    def resolution_mm(self) -> np.ndarray:
        """The (3,) elevational beam width, and axial and lateral speckle size, at the aim point."""
        depth_mm = self.pose.depth_mm
        thickness_mm = self._beam_thickness_mm * max(depth_mm / FOCAL_DEPTH_MM, 1)
        return np.array([thickness_mm, *(self.speckle_mm * (1, self.compute_line_divergence(depth_mm)))])

    @property
    def line_offsets(self) -> np.ndarray:
        """The angle of each scan line as a fraction of the sector's half angle; 0 for parallel lines."""
        return self.arcs_mm / self._half_arc_mm * self._is_sector

    @cached_property
    def outline_ras(self) -> np.ndarray:
        """The (n, 3) vertices of the polygon around the scan lines, in mm."""
        axial_mm, lateral_mm = self._compute_outline_mm()
        return self.pose.to_ras(np.column_stack([np.zeros_like(axial_mm), axial_mm, lateral_mm]))

    def compute_line_divergence(self, range_mm: float) -> float:
        """Return the spacing of the scan lines at `range_mm`, relative to that at `FOCAL_DEPTH_MM`."""
        return (self.apex_mm + range_mm) / (self.apex_mm + FOCAL_DEPTH_MM) if self._is_sector else 1.0

    def compute_face_distance_mm(self, axial_mm: np.ndarray, lateral_mm: np.ndarray) -> np.ndarray:
        """Return the distance of points from the transducer face; negative behind it."""
        return self.to_scan_coordinates(axial_mm, lateral_mm)[0] if self._is_convex else axial_mm

    def to_scan_coordinates(self, axial_mm: np.ndarray, lateral_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the range and the arc length of points."""
        if not self._is_sector:
            return axial_mm, lateral_mm
        apex_distance_mm = axial_mm + self.apex_mm
        ranges_mm = np.hypot(apex_distance_mm, lateral_mm) - self.apex_mm
        return ranges_mm, np.arctan2(lateral_mm, apex_distance_mm) * (self.apex_mm + FOCAL_DEPTH_MM)

    def to_cartesian(self, ranges_mm: np.ndarray, arcs_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the axial and the lateral coordinate of points, broadcast to one shape."""
        ranges_mm, arcs_mm = np.broadcast_arrays(ranges_mm, arcs_mm)
        if not self._is_sector:
            return ranges_mm, arcs_mm
        radii_mm, angles = ranges_mm + self.apex_mm, arcs_mm / (self.apex_mm + FOCAL_DEPTH_MM)
        return radii_mm * np.cos(angles) - self.apex_mm, radii_mm * np.sin(angles)

    def compute_bounding_window(self, position_ras: np.ndarray, radius_mm: float) -> Window:
        """Return the window that contains a tumor of `radius_mm`, with a margin for stretch."""
        half_diagonal = (1.3 * radius_mm + 4) * (self.pose.axial + self.pose.lateral)
        return self.plane.compute_bounding_window([position_ras - half_diagonal, position_ras + half_diagonal])

    def _compute_outline_mm(self) -> tuple[np.ndarray, np.ndarray]:
        arcs_mm = np.linspace(-self._half_arc_mm, self._half_arc_mm, 17)
        face_ranges_mm = np.zeros_like(arcs_mm)
        if self._is_sector and not self._is_convex:
            face_ranges_mm = self.apex_mm / np.cos(arcs_mm / (self.apex_mm + FOCAL_DEPTH_MM)) - self.apex_mm
        ranges_mm = np.concatenate([face_ranges_mm, np.full_like(arcs_mm, self._max_range_mm)])
        return self.to_cartesian(ranges_mm, np.concatenate([arcs_mm, arcs_mm[::-1]]))
