"""What the sources of localization have in common."""

import itertools
import math
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

import numpy as np

from ...data import Frame, ImagePlane
from ...data.tracking_status import Localization
from .preprocessing import RegionOfInterest, extract_region


class TrackState(Enum):
    """Life cycle of the offset between the tissue and the model."""

    SEARCHING = auto()
    """There is no candidate."""
    TENTATIVE = auto()
    """The best candidate has too little evidence, or a close rival."""
    CONFIRMED = auto()
    MISORIENTED = auto()
    """The planes fit clearly better if they are swapped or mirrored."""


@dataclass(frozen=True, eq=False)
class Observation:
    """The new frames of one step, and the motion estimate at their time.

    Parameters
    ----------
    frames : dict
        By plane index. Only frames that may show tissue are included.
    planes : dict
        The latest pose of each plane, also of one without a new frame.
    origin_ras : (3,) ndarray
        The start position, moved with the tissue. *Tissue coordinates* are relative to this point.
    displacement_ras : (3,) ndarray
        The tissue's displacement since the first frame.
    drift_covariance : (3, 3) ndarray
        Error that `origin_ras` has accumulated since the last `OffsetEstimate` with `is_remeasured`.
    is_registered : bool
        Whether the frames matched earlier ones, or are the first.
    """

    frames: dict[int, Frame]
    planes: dict[int, ImagePlane]
    time_s: float
    origin_ras: np.ndarray
    displacement_ras: np.ndarray
    drift_covariance: np.ndarray
    is_registered: bool

    def extract_regions(self, offset: np.ndarray, half_width_mm: float, pixel_mm: float) -> dict[int, RegionOfInterest]:
        """Return the region of each plane that shows tissue around the tissue coordinates `offset`."""
        regions = {
            index: extract_region(frame, self.origin_ras + offset, half_width_mm, pixel_mm)
            for index, frame in self.frames.items()
        }
        return {index: region for index, region in regions.items() if region}


@dataclass(frozen=True, eq=False)
class OffsetEstimate:
    """The model's centroid in tissue coordinates.

    Parameters
    ----------
    variance : float
        Expected squared 3D error of `offset`, in mm².
    displacement_ras : (3,) ndarray
        The tissue's displacement at which `offset` was measured.
    is_remeasured : bool
        True if `offset` accounts for the drift up to this observation.
    shows_tissue : bool
        True if that measurement found the model in this observation's frames alone, which are then not clutter.
    """

    state: TrackState
    offset: np.ndarray
    variance: float
    displacement_ras: np.ndarray = field(default_factory=lambda: np.zeros(3))
    is_remeasured: bool = False
    shows_tissue: bool = False


class Localizer(Protocol):
    """A source of the offset. It reads the motion estimate and never changes it."""

    source: Localization

    def update(self, observation: Observation) -> OffsetEstimate: ...


def compute_intersection_direction(planes: dict[int, ImagePlane]) -> np.ndarray | None:
    """Return the unit vector along which two planes cross; None for one plane, or for nearly parallel ones."""
    if len(planes) < 2:
        return None
    (a, b, c), (x, y, z) = planes[0].normal.tolist(), planes[1].normal.tolist()
    direction = b * z - c * y, c * x - a * z, a * y - b * x  # numpy.cross is 20 times slower
    sine = math.hypot(*direction)
    return np.array(direction) / sine if sine > 0.1 else None


def list_misorientations(planes: dict[int, ImagePlane]) -> list[np.ndarray]:
    """Return the seven (3, 3) maps of the scene that swapping or mirroring two planes causes; none for one plane.

    Each keeps the planes' intersection, and permutes or reverses their directions across it.
    """
    direction = compute_intersection_direction(planes)
    if direction is None:
        return []
    basis = np.column_stack([*(np.cross(direction, plane.normal) for plane in planes.values()), direction])
    permutations = [
        np.diag([*signs, 1.0])[order]
        for order in ([0, 1, 2], [1, 0, 2])
        for signs in itertools.product((1, -1), repeat=2)
    ]
    return [basis @ permutation @ np.linalg.inv(basis) for permutation in permutations[1:]]
