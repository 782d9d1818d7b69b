"""A simulated case in memory: two lazily rendered recordings, the tumor model and the ground truth."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data import Frame, ImagePlane, Recording, Trace, TumorModel, Volume
from ..data.affine import validate_point
from ..data.plane import Window
from ..data.volume import Phases
from ..errors import InputError
from ..progress import Progress, no_progress
from .anatomy.phantom import DigitalPhantom
from .grids import compute_voxel_centers, crop_volume
from .motion.analysis import MotionAnalysis, analyze_motion
from .motion.analytic import AnalyticDeformation, DeformationModel
from .motion.four_dct import PhaseDeformation
from .motion.plane_warp import NODE_SPACING_MM, PlaneWarp
from .phase_choice import find_reference_index, sort_by_phase
from .registration.checks import PropagatedContour
from .settings import SimulationSettings
from .shapes import build_synthetic_tumor
from .ultrasound.b_mode import BModeRenderer, build_plane_slab
from .ultrasound.field_of_view import FieldOfView
from .ultrasound.probe_pose import position_planes, select_placement
from .ultrasound.slab import Slab
from .validation import validate_ct, validate_inside_body, validate_inside_ct

_MAX_FRAME_COUNT = 250_000
_DEFAULT_DURATION_S = 7.0
_MAX_DEFAULT_DURATION_S = 60.0
_REFERENCE_MARGIN_MM = 80.0
_AREA_SAMPLES_PER_RADIUS = 24
_RENDERING_SETTINGS = ("echo_db", "lesion", "noise_db", "clutter_db", "gain_db", "speckle_filter", "persistence_s")


class Case:
    """The result of `simulate_case`. Frames are rendered on demand.

    Attributes
    ----------
    model : TumorModel
        At the planned position.
    recordings : list of two Recording
    placement : Placement or None
        The probe on the planning CT; None if the setting `view` positions the planes.
    phase_checks : list of PropagatedContour
        For a 4DCT, the propagated contour and the registration metrics of each phase.
    """

    def __init__(
        self,
        phantom: DigitalPhantom,
        motion: DeformationModel,
        times_s: np.ndarray,
        trace: Trace | None = None,
        phase_checks: Sequence[PropagatedContour] = (),
    ) -> None:
        self.phantom, self.motion, self.times_s = phantom, motion, times_s
        self.model, self.settings = phantom.model, phantom.settings
        self.trace, self.phase_checks = trace, phase_checks

        # Sample the full cycle, so that the probe poses do not depend on the duration.
        sample_times_s = times_s if trace else np.linspace(0, self.settings.period_s, 41)
        path_ras = motion.compute_position(sample_times_s)
        self._extreme_times_s = sample_times_s[np.unique([path_ras.argmin(axis=0), path_ras.argmax(axis=0)])]
        displacements_mm = path_ras - self.model.centroid_ras - self.settings.setup_error_mm
        self.placement = select_placement(phantom, displacements_mm)
        poses = position_planes(phantom, self.placement)
        motion_radius_mm = phantom.radius_mm + np.linalg.norm(path_ras - self.model.centroid_ras, axis=1).max()
        self.fields_of_view = [FieldOfView(pose, self.settings, motion_radius_mm) for pose in poses]
        self.planes = [fov.plane for fov in self.fields_of_view]
        self.recordings = self._create_recordings()
        self._tissue_slabs: dict[int, Slab] = {}

    @cached_property
    def truth(self) -> Trace:
        """The tumor position and the two imaged cross-sectional areas of each frame."""
        stride = max(int(min(self.phantom.radius_mm / _AREA_SAMPLES_PER_RADIUS, 1.5) / self.settings.pixel_mm), 1)
        areas_mm2 = [
            [
                self._compute_window_mask(index, t, stride)[1].sum() * stride**2 * plane.pixel_area_mm2
                for t in self.times_s
            ]
            for index, plane in enumerate(self.planes)
        ]
        return Trace(self.times_s, self.motion.compute_position(self.times_s), np.transpose(areas_mm2), "truth")

    @cached_property
    def reference_volume(self) -> Volume | None:
        """The undeformed CT around the tumor, in the model's coordinates; None unless `mode` is "ct".

        It holds the embedded lesion, if any, and has the frames' intensities (int16, HU). For a 4DCT it is the
        reference phase.
        """
        if self.settings.mode != "ct":
            return None
        half_width_mm = self.phantom.radius_mm + _REFERENCE_MARGIN_MM
        cropped = crop_volume(self.phantom.ct, self.model.centroid_ras, half_width_mm)
        hu = self.phantom.sample_hu(compute_voxel_centers(cropped))
        return Volume(np.rint(hu).astype(np.int16), cropped.ijk_to_ras)

    def with_settings(self, **changes: Any) -> "Case":
        """Return this case with another lesion or image processing. It shares the resampled anatomy and `truth`."""
        if unsupported := sorted(changes.keys() - set(_RENDERING_SETTINGS)):
            raise InputError(
                f"The setting `{unsupported[0]}` requires a new case; expected {', '.join(_RENDERING_SETTINGS)}."
            )
        case = copy.copy(self)
        case.settings = replace(self.settings, **changes)
        case.recordings = case._create_recordings()
        if self.settings.vessels:  # they have the tumor's echogenicity
            case._tissue_slabs = {}
        return case

    def compute_cross_section(self, plane_index: int, time_s: float) -> np.ndarray:
        """Return the true (rows, columns) tumor mask in the field of view of plane 0 or 1; empty without contact."""
        window, window_mask = self._compute_window_mask(plane_index, time_s)
        mask = np.zeros(self.planes[plane_index].shape, bool)
        mask[window] = window_mask
        return mask

    def create_renderer(self, plane_index: int) -> Callable[[float], np.ndarray]:
        """Return a function from a time in seconds to the (rows, columns) pixels of plane 0 or 1."""
        if self.settings.mode == "ct":
            return partial(self._render_ct_slice, PlaneWarp(self.planes[plane_index]))
        plane_inputs = (self.phantom, self.motion, self.fields_of_view[plane_index], self.settings, plane_index + 1)
        if plane_index not in self._tissue_slabs:
            extreme_times_s = self._extreme_times_s if len(self.times_s) > 1 else self.times_s
            self._tissue_slabs[plane_index] = build_plane_slab(*plane_inputs, extreme_times_s)
        return BModeRenderer(*plane_inputs, self._tissue_slabs[plane_index]).render_frame

    def render_volume(self, time_s: float) -> Volume:
        """Return the deformed CT at `time_s`, on the grid of the undeformed CT."""
        ct = self.phantom.ct
        column_axis, row_axis, slice_axis, origin_ras = ct.ijk_to_ras[:3].T
        voxels = np.empty(ct.voxels.shape, np.int16)
        for k in range(len(voxels)):
            plane = ImagePlane.from_steps(origin_ras + k * slice_axis, column_axis, row_axis, voxels[k].shape)
            voxels[k] = self._render_ct_slice(PlaneWarp(plane), time_s)
        return Volume(voxels, ct.ijk_to_ras)

    def _create_recordings(self) -> list[Recording]:
        times_s = self.times_s
        return [
            Recording(
                f"simulated plane {index + 1}", times_s, [plane] * len(times_s), partial(self._iter_images, index)
            )
            for index, plane in enumerate(self.planes)
        ]

    def _iter_images(self, plane_index: int) -> Iterator[np.ndarray]:
        return map(self.create_renderer(plane_index), self.times_s.tolist())

    def _render_ct_slice(self, warp: PlaneWarp, time_s: float) -> np.ndarray:
        return np.rint(self.phantom.sample_hu(warp.map_pixels(self.motion, time_s))).astype(np.int16)

    def _compute_window_mask(self, plane_index: int, time_s: float, stride: int = 1) -> tuple[Window, np.ndarray]:
        """Return the window around the tumor, and the tumor mask at every `stride`-th row and column of it."""
        fov = self.fields_of_view[plane_index]
        window = fov.compute_bounding_window(self.motion.compute_position(time_s), self.phantom.radius_mm)
        valid_mask = fov.mask[window][::stride, ::stride] | (self.settings.mode == "ct")
        if valid_mask.size == 0 or not self.settings.has_contact(time_s):
            return window, np.zeros_like(valid_mask)
        cropped = fov.plane.crop(window)
        grid = ImagePlane(cropped.ijk_to_ras @ np.diag([stride, stride, 1, 1]), valid_mask.shape)
        warp, tumor_distance = PlaneWarp(grid), self.phantom.tumor_distance
        nodes_ras = warp.map_nodes(self.motion, time_s)
        distances_mm = warp.to_pixels(tumor_distance.sample(nodes_ras)[None])[0]
        # Only a narrow band around the boundary is sampled per pixel, which bounds the cost for large tumors.
        band_mask = np.abs(distances_mm) < NODE_SPACING_MM
        band_ras = warp.to_pixels(np.moveaxis(nodes_ras, -1, 0))[:, band_mask].T
        distances_mm[band_mask] = tumor_distance.sample(band_ras)
        return window, valid_mask & (distances_mm < 0)


def simulate_case(
    anatomy: Volume | Phases,
    tumor: TumorModel | ArrayLike,
    settings: SimulationSettings | None = None,
    *,
    trace: Trace | None = None,
    embed: bool = False,
    reference_phase: float | None = None,
    outlines: Sequence[TumorModel] = (),
    motion_analysis: MotionAnalysis | None = None,
    progress: Progress = no_progress,
) -> Case:
    """Set up a simulation.

    Parameters
    ----------
    anatomy : Volume or Phases
        A CT in HU, which is deformed analytically, or a 4DCT, whose phases are registered.
    tumor : TumorModel or (3,) array_like
        The patient's contour, or the position in RAS mm at which to embed the shape that `settings` specifies.
    settings : SimulationSettings, optional
    trace : Trace, optional
        For a CT, the tumor displacement relative to the first sample. For a 4DCT, the signal that selects the phase.
    embed : bool
        Insert a `TumorModel` into the CT, like a synthetic shape.
    reference_phase : float, optional
        The 4DCT phase, in percent, in which `tumor` is defined. Required for a contour without `phase_percent`.
    outlines : sequence of TumorModel
        The tumor contour in each 4DCT phase. Their centroids replace the registration as the ground truth.
    motion_analysis : MotionAnalysis, optional
        An analysis of the same 4DCT and tumor, whose registration is reused.
    progress : callable
        Called during the registration of a 4DCT.

    Returns
    -------
    Case

    Raises
    ------
    InputError
        If the CT, the tumor position, the trace or a setting is invalid, or the registration fails.
    """
    settings = settings or SimulationSettings()
    times_s = _compute_frame_times(settings, trace)
    if isinstance(tumor, TumorModel):
        model = tumor
    else:
        model = build_synthetic_tumor(
            validate_point(tumor, "The tumor position"), settings.shape, settings.diameter_mm, settings.orientation_deg
        )
    embedded = embed or model is not tumor
    if isinstance(anatomy, Volume):
        if reference_phase is not None or outlines or motion_analysis is not None:
            raise InputError(
                "A reference phase, per-phase contours and a motion analysis need a 4DCT; the input is a single CT."
            )
        validate_ct(anatomy)
        validate_inside_ct(anatomy, model.centroid_ras)
        validate_inside_body(anatomy, model.centroid_ras)
        phantom = DigitalPhantom(anatomy, model, settings, embedded=embedded)
        return Case(phantom, AnalyticDeformation(phantom, times_s, trace), times_s, trace)

    reference_index = find_reference_index(anatomy, model, reference_phase, required=not embedded)
    reference_ct, reference_percent = anatomy.volumes[reference_index], anatomy.percents[reference_index]
    user_contours = sort_by_phase(anatomy, outlines) if outlines else []
    validate_ct(reference_ct, "the reference phase")
    validate_inside_ct(reference_ct, model.centroid_ras, description="the reference phase")
    validate_inside_body(reference_ct, model.centroid_ras)
    if motion_analysis is None:
        motion_analysis = analyze_motion(anatomy, model, reference_phase=reference_percent, progress=progress)
    motion_analysis.validate_inputs(anatomy, reference_index, model)
    phantom = DigitalPhantom(reference_ct, model, settings, embedded=embedded)
    motion = PhaseDeformation(motion_analysis, phantom, trace, user_contours)
    return Case(phantom, motion, times_s, trace, motion.contours)


def render_preview(
    ct: Volume, tumor: TumorModel | ArrayLike, settings: SimulationSettings | None = None
) -> list[Frame]:
    """Return the first frame of each plane. For a 4DCT, `ct` is the reference phase."""
    settings = settings or SimulationSettings()
    case = simulate_case(ct, tumor, replace(settings, seconds=1, fps=1))
    return [next(iter(recording)) for recording in case.recordings]


def _compute_frame_times(settings: SimulationSettings, trace: Trace | None) -> np.ndarray:
    duration_s = settings.seconds or (min(trace.duration_s, _MAX_DEFAULT_DURATION_S) if trace else _DEFAULT_DURATION_S)
    frame_count = max(round(duration_s * settings.fps), 1)
    if frame_count > _MAX_FRAME_COUNT:
        raise InputError(
            f"A duration of {duration_s:g} s at {settings.fps:g} fps gives {frame_count} frames; "
            f"the limit is {_MAX_FRAME_COUNT}."
        )
    if trace and (frame_count - 1) / settings.fps > trace.duration_s + 1e-3:
        raise InputError(
            f"The trace lasts {trace.duration_s:g} s, shorter than the {duration_s:g} s to simulate. "
            "Reduce the duration or use a longer trace.",
            trace.name,
        )
    return np.arange(frame_count) / settings.fps
