"""Plan a probe placement in memory: search the skin, then simulate and track the best windows."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ..data import Trace, TumorModel, Volume
from ..data.treatment import RtPlan, Treatment
from ..data.volume import Phases
from ..errors import InputError
from ..options import get_options
from ..progress import Progress, no_progress
from ..simulation.acoustic_window.search import WindowSearch
from ..simulation.anatomy.body_surface import get_body_surface
from ..simulation.anatomy.phantom import DigitalPhantom
from ..simulation.case import simulate_case
from ..simulation.motion.analysis import MotionAnalysis, analyze_motion
from ..simulation.motion.analytic import AnalyticDeformation
from ..simulation.phase_choice import find_reference_index
from ..simulation.settings import SimulationSettings
from ..simulation.ultrasound.transducers import TRANSDUCERS
from ..simulation.validation import format_point, validate_ct, validate_inside_body, validate_inside_ct
from .beams import build_treatment, validate_rtplan
from .explanations import collect_warnings, compute_truncated_fraction, list_assumptions
from .plan import Plan, PlannedPlacement, ProbeSetup
from .prediction import (
    ACQUISITION_RANGE_S,
    MAX_RUN_COUNT,
    SCORED_S,
    predict_tracking,
    select_frame_rate_hz,
    select_trace_segment,
)
from .settings import PlanSettings

_CYCLE_SAMPLE_COUNT = 40
_MAX_TRACE_SAMPLE_COUNT = 5000
_MAX_TRUNCATED_FRACTION = 0.75


@dataclass(frozen=True, eq=False)
class PreparedSearch:
    """The search of a plan, before any position is scored, and the registration of a 4DCT."""

    search: WindowSearch
    motion_analysis: MotionAnalysis | None

    @property
    def treatment(self) -> Treatment:
        return self.search.treatment


def prepare_search(
    anatomy: Volume | Phases,
    model: TumorModel,
    settings: PlanSettings | None = None,
    *,
    rtplan: RtPlan | None = None,
    trace: Trace | None = None,
    reference_phase: float | None = None,
    motion_analysis: MotionAnalysis | None = None,
    progress: Progress = no_progress,
) -> PreparedSearch:
    """Validate the inputs, and determine the motion and the beams. The parameters are those of `create_plan`."""
    settings = settings or PlanSettings()
    phase_volumes = anatomy.volumes if isinstance(anatomy, Phases) else ()
    ct = anatomy if isinstance(anatomy, Volume) else phase_volumes[0]
    if rtplan is not None:
        validate_rtplan(rtplan, phase_volumes or [ct], settings)
    validate_ct(ct)
    if get_body_surface(ct).mask.all():
        raise _create_truncation_error(1.0)
    if isinstance(anatomy, Phases):
        reference_index = find_reference_index(anatomy, model, reference_phase, required=True)
        ct = phase_volumes[reference_index]
    elif reference_phase is not None or motion_analysis is not None:
        raise InputError("A reference phase and a motion analysis need a 4DCT; the input is a single CT.")
    validate_inside_ct(ct, model.centroid_ras)
    validate_inside_body(ct, model.centroid_ras)
    if not get_body_surface(ct).is_scanned(model.centroid_ras):
        raise InputError(f"The tumor, at {format_point(model.centroid_ras)}, lies in the padding around the scan.")

    if isinstance(anatomy, Phases):
        if motion_analysis is None:
            reference_percent = anatomy.percents[reference_index]
            motion_analysis = analyze_motion(anatomy, model, reference_phase=reference_percent, progress=progress)
        motion_analysis.validate_inputs(anatomy, reference_index, model)
        displacements_mm = motion_analysis.trajectory_ras - model.centroid_ras
    else:
        displacements_mm = _compute_displacements_mm(ct, model, settings, trace)
    treatment = build_treatment(ct, model, displacements_mm, settings, rtplan)
    transducer = TRANSDUCERS[settings.transducer]
    search = WindowSearch(ct, model, displacements_mm, transducer, treatment=treatment, phase_volumes=phase_volumes)
    return PreparedSearch(search, motion_analysis)


def create_plan(
    anatomy: Volume | Phases,
    model: TumorModel,
    settings: PlanSettings | None = None,
    *,
    rtplan: RtPlan | None = None,
    trace: Trace | None = None,
    reference_phase: float | None = None,
    motion_analysis: MotionAnalysis | None = None,
    progress: Progress = no_progress,
) -> Plan:
    """Find the best probe placements, and predict the tracking performance of each.

    Parameters
    ----------
    anatomy : Volume or Phases
        A CT or a 4DCT, in HU.
    model : TumorModel
    settings : PlanSettings, optional
    rtplan : RtPlan, optional
        The beams, instead of the gantry angles and arcs of `settings`.
    trace, reference_phase, motion_analysis : optional
        As for `simulate_case`.
    progress : callable
        Called during the registration, during the search, and for each simulated frame; each stage counts from 0.

    Returns
    -------
    Plan
        Without placements if there is no usable window.

    Raises
    ------
    InputError
        If an input is invalid, the CT ends before the skin, or `rtplan` is on another frame of reference.
    """
    settings = settings or PlanSettings()
    segment = None if trace is None else select_trace_segment(trace)
    prepared = prepare_search(
        anatomy,
        model,
        settings,
        rtplan=rtplan,
        trace=trace,
        reference_phase=reference_phase,
        motion_analysis=motion_analysis,
        progress=progress,
    )
    search = prepared.search
    windows = search.find_windows(settings.placement_count, progress)
    if not windows and (truncated_fraction := compute_truncated_fraction(search)) > _MAX_TRUNCATED_FRACTION:
        raise _create_truncation_error(truncated_fraction)

    isocenters_ras = [beam.isocenter_ras for beam in search.treatment.beams] or [model.centroid_ras]
    isocenter_ras = min(isocenters_ras, key=lambda point_ras: float(np.linalg.norm(point_ras - model.centroid_ras)))
    duration_s = segment.duration_s if segment else ACQUISITION_RANGE_S[1] + max(SCORED_S, settings.period_s)
    cycle_times_s = np.linspace(0, settings.period_s, len(search.displacements_mm), endpoint=False)
    fps = select_frame_rate_hz(segment or Trace(cycle_times_s, search.displacements_mm))
    simulation_settings = replace(_build_simulation_settings(settings), seconds=duration_s, fps=fps)
    total_count, frame_counter = round(len(windows) * MAX_RUN_COUNT * duration_s * fps), count(1)
    placements = []
    for window in windows:
        case = simulate_case(
            anatomy,
            model,
            replace(simulation_settings, probe_pose=window.placement.to_pose()),
            trace=segment,
            reference_phase=reference_phase,
            motion_analysis=prepared.motion_analysis,
        )
        prediction = predict_tracking(
            case,
            window.visible_fraction,
            settings,
            lambda: progress(min(next(frame_counter), total_count), total_count),
        )
        setup = ProbeSetup.from_placement(window.placement, search.treatment, isocenter_ras)
        placements.append(PlannedPlacement(window, setup, prediction))
    # The sort is stable, so the trackable placements stay in the order of their windows' quality.
    placements.sort(key=lambda item: 0 if item.prediction.is_trackable else item.prediction.min_contrast_db or np.inf)

    phase_count = len(anatomy.volumes) if isinstance(anatomy, Phases) else 0
    assumptions = list_assumptions(search, settings, rtplan, trace, phase_count)
    warnings = collect_warnings(search, [placement.window for placement in placements], rtplan)
    return Plan(placements, search, settings, isocenter_ras, assumptions, warnings)


def _build_simulation_settings(settings: PlanSettings) -> SimulationSettings:
    shared_keywords = get_options(PlanSettings).keys() & get_options(SimulationSettings).keys()
    return SimulationSettings(**{keyword: getattr(settings, keyword) for keyword in shared_keywords})


def _compute_displacements_mm(ct: Volume, model: TumorModel, settings: PlanSettings, trace: Trace | None) -> np.ndarray:
    """Return the (n, 3) displacements at equal intervals over the whole trace, or over one assumed cycle."""
    if trace is None:
        times_s = np.linspace(0, settings.period_s, _CYCLE_SAMPLE_COUNT, endpoint=False)
    else:
        times_s = np.linspace(0, trace.duration_s, min(len(trace), _MAX_TRACE_SAMPLE_COUNT))
    phantom = DigitalPhantom(ct, model, _build_simulation_settings(settings), embedded=False)
    positions_ras = AnalyticDeformation(phantom, times_s, trace).compute_position(times_s)
    return positions_ras - positions_ras[0]


def _create_truncation_error(truncated_fraction: float) -> InputError:
    return InputError(
        f"The CT ends before the skin in {truncated_fraction:.0%} of the transverse directions from the tumor, so no "
        "probe position can be planned. Expected a CT whose field of view includes the body surface."
    )
