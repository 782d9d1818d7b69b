"""Search the skin for the position and roll from which a biplane probe best images a moving tumor.

References
----------
R. Göbl, S. Virga, J. Rackerseder, B. Frisch, N. Navab and C. Hennersperger, "Acoustic window planning for ultrasound
acquisition", International Journal of Computer Assisted Radiology and Surgery 12(6), 2017.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ...data import TumorModel, Volume
from ...data.affine import validate_point
from ...data.treatment import Treatment
from ...errors import InputError
from ...progress import Progress, no_progress
from ..grids import normalize_vectors
from ..ultrasound.placement import Placement, compute_lateral_axis
from ..ultrasound.transducers import Transducer
from .access import ProbeAccess
from .results import AcousticWindow, Exclusion, SkinMap
from .visibility import RayCaster

MIN_BEAM_AXIS_DISTANCE_MM = 25.0
MIN_FIELD_CLEARANCE_MM = 5.0
MAX_TILT_DEG = 45.0

_MIN_CONTACT_FRACTION = 0.6
_MAX_SHADOW_FRACTION = 0.5
_MIN_VISIBLE_FRACTION = 0.3
_MAX_THROUGH_PLANE_SD_MM = 6.0
_SAMPLING_GUARD_MM = 1.0  # covers the gaps between the sampled cross-sections of the housing and between arc fields
_DIRECTION_COUNT = 5000
_DEFAULT_PLACEMENT_DIRECTION_COUNT = 700
_DEFAULT_PLACEMENT_CANDIDATE_COUNT = 32
_COARSE_ROLLS_DEG = np.array([0.0, 45.0])
_FINE_ROLLS_DEG = np.arange(0.0, 90, 15)
_MIN_SEPARATION_MM = 25.0
_MIN_SEPARATION_DEG = 12.0
_PROGRESS_BATCH_SIZE = 500


class WindowSearch:
    """The acoustic windows to one tumor.

    Parameters
    ----------
    ct : Volume
        In HU; for a 4DCT, the reference phase.
    model : TumorModel
    displacements_mm : (n, 3) ndarray
        The tumor's displacement from its planned position, at equal time intervals over the whole breath.
    transducer : Transducer
    treatment : Treatment, optional
        By default head first supine, without beams.
    phase_volumes : sequence of Volume
        For a 4DCT, the phase of each displacement.
    crossing_deg : float
        Angle between the two image planes.

    Attributes
    ----------
    aim_ras : (3,) ndarray
        The point that every searched probe axis passes through: the tumor's mean position, limited to half a radius
        from the planned centroid.
    """

    def __init__(
        self,
        ct: Volume,
        model: TumorModel,
        displacements_mm: np.ndarray,
        transducer: Transducer,
        *,
        treatment: Treatment | None = None,
        phase_volumes: Sequence[Volume] = (),
        crossing_deg: float = 90.0,
    ) -> None:
        self.ct, self.model, self.displacements_mm, self.transducer = ct, model, displacements_mm, transducer
        self.treatment, self._crossing_deg = treatment or Treatment(), crossing_deg
        self._access = ProbeAccess(ct, transducer, self.treatment)
        self._ray_caster = RayCaster(ct, model, displacements_mm, transducer, phase_volumes)
        mean_mm = displacements_mm.mean(axis=0)
        max_offset_mm = np.cbrt(750 * model.volume_ml / np.pi) / 2
        self._motion_covariance_mm2 = np.cov(displacements_mm.T, bias=True)
        self._mean_ras = model.centroid_ras + mean_mm
        self.aim_ras = model.centroid_ras + mean_mm * max_offset_mm / max(np.linalg.norm(mean_mm), max_offset_mm)
        self._candidates: list[AcousticWindow] = []

    @cached_property
    def skin_map(self) -> SkinMap:
        """The quality and the exclusion of every searched position."""
        candidates = self._search_skin()
        return SkinMap(
            np.array([window.placement.skin_ras for window in candidates]),
            np.array([window.quality for window in candidates]),
            np.array([window.exclusion for window in candidates], object),
        )

    def find_windows(self, count: int = 3, progress: Progress = no_progress) -> list[AcousticWindow]:
        """Return up to `count` usable windows, best first, that differ in both position and direction."""
        candidates = [window for window in self._search_skin(progress) if not window.exclusion]
        windows: list[AcousticWindow] = []
        for candidate in sorted(candidates, key=lambda window: -window.quality):
            if len(windows) == count:
                break
            if all(_is_distinct(candidate, window) for window in windows):
                refined = self._refine_window(candidate)
                windows.append(refined if all(_is_distinct(refined, window) for window in windows) else candidate)
        return sorted(windows, key=lambda window: -window.quality)

    def assess_placement(self, placement: Placement) -> AcousticWindow:
        """Score one placement, whether or not it is excluded."""
        rolls_deg = np.array([placement.roll_deg], float)
        return self._assess(placement.skin_ras[None], placement.axis_ras[None], rolls_deg, is_complete=True)[0]

    def assess_point(self, point_ras: ArrayLike, roll_deg: float | None = None) -> AcousticWindow:
        """Score the placement on the skin in the direction of `point_ras` from the tumor, at the best or given roll."""
        direction = validate_point(point_ras, "The probe position") - self.aim_ras
        if not direction.any():
            raise InputError(f"The probe position is the tumor's, {self.aim_ras.tolist()}; expected one on the skin.")
        rolls_deg = _FINE_ROLLS_DEG if roll_deg is None else np.array([roll_deg], float)
        return self._assess_directions(normalize_vectors(direction)[None], rolls_deg, is_complete=True)[0]

    def find_least_obstructed_window(self) -> AcousticWindow:
        """Return the best window of a coarse search or, if none is usable, the least obstructed placement."""
        directions = _distribute_directions(_DEFAULT_PLACEMENT_DIRECTION_COUNT)
        skin_ras = self._access.locate_skin(self.aim_ras, directions)
        depths_mm = np.linalg.norm(skin_ras - self.aim_ras, axis=1)
        is_on_skin = self._access.is_scanned(skin_ras, -directions)
        # Where the CT ends, the direction that is most likely to be accessible is from above.
        tilts_deg = np.where(
            is_on_skin,
            self._access.compute_tilts_deg(skin_ras, -directions),
            90 + np.degrees(np.arccos(directions @ self.treatment.up_ras)),
        )
        costs_mm = depths_mm + tilts_deg + 1000 * self._access.is_under_patient(skin_ras, -directions)
        indices = np.argsort(costs_mm)[: len(directions) // 2]
        obstacles = self._ray_caster.cast_axes(skin_ras[indices], -directions[indices], depths_mm[indices])
        opaque_mm = obstacles.gas_mm + obstacles.bone_mm
        indices = indices[np.argsort(costs_mm[indices] + 300 * (opaque_mm > 0) + 5 * opaque_mm)]
        indices = indices[:_DEFAULT_PLACEMENT_CANDIDATE_COUNT]
        windows = self._assess(skin_ras[indices], -directions[indices], _COARSE_ROLLS_DEG)
        return max(windows, key=lambda window: window.quality)

    def _search_skin(self, progress: Progress = no_progress) -> list[AcousticWindow]:
        directions = _distribute_directions(_DIRECTION_COUNT)
        while len(self._candidates) < len(directions):
            progress(len(self._candidates), len(directions))
            batch = directions[len(self._candidates) :][:_PROGRESS_BATCH_SIZE]
            self._candidates += self._assess_directions(batch, _COARSE_ROLLS_DEG)
        return self._candidates

    def _refine_window(self, window: AcousticWindow) -> AcousticWindow:
        """Search the rolls finely, on two rings of directions that reach the neighboring candidates."""
        direction = -window.placement.axis_ras
        spacing_rad = np.sqrt(4 * np.pi / _DIRECTION_COUNT)
        offsets = spacing_rad * np.tile([[0.4], [0.9]], (6, 1)) * compute_lateral_axis(direction, np.arange(0, 360, 30))
        neighbors = self._assess_directions(normalize_vectors([direction, *(direction + offsets)]), _FINE_ROLLS_DEG)
        return max([window, *neighbors], key=lambda neighbor: neighbor.quality)

    def _assess_directions(
        self, directions: np.ndarray, rolls_deg: np.ndarray, *, is_complete: bool = False
    ) -> list[AcousticWindow]:
        skin_ras = self._access.locate_skin(self.aim_ras, directions)
        return self._assess(skin_ras, -directions, rolls_deg, is_complete=is_complete)

    def _assess(
        self, skin_ras: np.ndarray, axes_ras: np.ndarray, rolls_deg: np.ndarray, *, is_complete: bool = False
    ) -> list[AcousticWindow]:
        """Score (n, 3) poses at their best roll. Unless `is_complete`, an exclusion skips the remaining scores."""
        count, access = len(skin_ras), self._access
        exclusions = np.array([Exclusion.NONE] * count, object)

        def exclude(exclusion: Exclusion, is_excluded: np.ndarray) -> np.ndarray:
            """Record the exclusion, and return the mask of the poses that are scored further."""
            exclusions[is_excluded & (exclusions == Exclusion.NONE)] = exclusion
            return (exclusions == Exclusion.NONE) | is_complete

        depths_mm = np.sum((self._mean_ras - skin_ras) * axes_ras, axis=1)
        tilts_deg = access.compute_tilts_deg(skin_ras, axes_ras)
        contact_fractions = access.compute_contact_fractions(skin_ras, axes_ras)
        exclude(Exclusion.UNDER_PATIENT, access.is_under_patient(skin_ras, axes_ras))
        exclude(Exclusion.OUTSIDE_CT, ~access.is_scanned(skin_ras, axes_ras))
        exclude(Exclusion.TOO_DEEP, depths_mm > self.transducer.max_depth_mm)
        exclude(Exclusion.NO_CONTACT, (tilts_deg > MAX_TILT_DEG) | (contact_fractions < _MIN_CONTACT_FRACTION))
        selected = exclude(Exclusion.OBSTRUCTED, access.is_obstructed(skin_ras, axes_ras, self.aim_ras))

        gas_mm, bone_mm, max_hu = obstacles = np.zeros((3, count))
        aim_depths_mm = np.maximum(np.sum((self.aim_ras - skin_ras) * axes_ras, axis=1), 1)
        obstacles[:, selected] = self._ray_caster.cast_axes(
            skin_ras[selected], axes_ras[selected], aim_depths_mm[selected]
        )
        exclude(Exclusion.GAS, gas_mm > 0)
        selected = exclude(Exclusion.BONE, bone_mm > 0)

        best_rolls_deg, view_quality, shadow, in_plane, visible = view_scores = np.zeros((5, count))
        view_scores[:, selected] = self._score_rolls(skin_ras[selected], axes_ras[selected], rolls_deg)
        exclude(Exclusion.SHADOWED, shadow > _MAX_SHADOW_FRACTION)
        selected = exclude(Exclusion.OUT_OF_PLANE, visible < _MIN_VISIBLE_FRACTION)

        beam_distances_mm = np.full((2, count), np.inf)
        beam_distances_mm[:, selected] = access.compute_beam_distances_mm(skin_ras[selected], axes_ras[selected])
        limits_mm = np.array([[MIN_FIELD_CLEARANCE_MM], [MIN_BEAM_AXIS_DISTANCE_MM]]) + _SAMPLING_GUARD_MM
        exclude(Exclusion.IN_BEAM, (beam_distances_mm < limits_mm).any(axis=0))

        quality = view_quality * contact_fractions * np.exp(-depths_mm / self.transducer.max_depth_mm)
        quality *= 1 - 0.3 * (tilts_deg / MAX_TILT_DEG) ** 2
        # Dense tissue on the axis may be costal cartilage, the edge of a bone or only contrast agent.
        quality *= np.interp(max_hu - self._ray_caster.wall_bone_hu, (-50, 50), (1, 0.6))
        quality[exclusions != Exclusion.NONE] = 0
        scores = np.transpose([quality, depths_mm, tilts_deg, contact_fractions, shadow, in_plane, visible]).tolist()
        clearances_mm = np.where(np.isfinite(beam_distances_mm), beam_distances_mm, None).T.tolist()  # type: ignore[call-overload]
        return [
            AcousticWindow(
                Placement(skin_ras[index], axes_ras[index], float(best_rolls_deg[index])),
                exclusions[index],
                *scores[index],
                *clearances_mm[index],
            )
            for index in range(count)
        ]

    def _score_rolls(self, skin_ras: np.ndarray, axes_ras: np.ndarray, rolls_deg: np.ndarray) -> np.ndarray:
        """Return (5, n): the best roll, its quality, and its shadow, in-plane and visible fractions."""
        angles_deg = np.concatenate([rolls_deg, rolls_deg + self._crossing_deg])
        weights = self._ray_caster.state_weights
        is_in_plane, tumor_shadow, margin_shadow = (
            values.reshape(len(skin_ras), 2, len(rolls_deg), len(weights))
            for values in self._ray_caster.cast_planes(skin_ras, axes_ras, angles_deg)
        )
        shadow = tumor_shadow.mean(axis=1) @ weights
        in_plane = is_in_plane.all(axis=1) @ weights
        visible = (is_in_plane & (tumor_shadow < _MAX_SHADOW_FRACTION)).any(axis=1) @ weights
        quality = visible * (1 - shadow) ** 3 * (1 + in_plane) / 2 * (1 - 0.3 * margin_shadow.mean(axis=1) @ weights)
        # Speckle stays correlated in a plane that contains the motion, which keeps the track through deep breaths.
        normals = compute_lateral_axis(axes_ras[:, None], angles_deg + 90)
        variances_mm2 = np.sum(normals @ self._motion_covariance_mm2 * normals, axis=-1).clip(0)
        through_plane_mm = np.sqrt(variances_mm2.reshape(len(skin_ras), 2, len(rolls_deg)).min(axis=1))
        quality *= np.interp(through_plane_mm, (0, _MAX_THROUGH_PLANE_SD_MM), (1, 0.8))
        scores = np.array([np.broadcast_to(rolls_deg, quality.shape), quality, shadow, in_plane, visible])
        return scores[:, np.arange(len(skin_ras)), quality.argmax(axis=1)]


def find_default_placement(
    ct: Volume, model: TumorModel, displacements_mm: np.ndarray, transducer: Transducer, crossing_deg: float = 90.0
) -> Placement:
    """Return the placement of a simulation without a plan. The parameters are those of `WindowSearch`.

    There is always a result: without a usable window it is shadowed, or on the boundary of a cropped CT.
    """
    search = WindowSearch(ct, model, displacements_mm, transducer, crossing_deg=crossing_deg)
    return search.find_least_obstructed_window().placement


def _distribute_directions(count: int) -> np.ndarray:
    """Return the (count, 3) unit vectors of a Fibonacci lattice on the sphere."""
    heights = 1 - (2 * np.arange(count) + 1) / count
    azimuths_rad = np.pi * (3 - np.sqrt(5)) * np.arange(count)
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(azimuths_rad), radii * np.sin(azimuths_rad), heights])


def _is_distinct(first: AcousticWindow, second: AcousticWindow) -> bool:
    distance_mm = np.linalg.norm(first.placement.skin_ras - second.placement.skin_ras)
    cosine = first.placement.axis_ras @ second.placement.axis_ras
    return bool(distance_mm >= _MIN_SEPARATION_MM and cosine <= np.cos(np.radians(_MIN_SEPARATION_DEG)))
