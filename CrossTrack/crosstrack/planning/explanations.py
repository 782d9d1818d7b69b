"""The sentences of a plan: why there is no window, what was assumed, and what limits the result."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..data import Trace
from ..data.treatment import RtPlan
from ..simulation.acoustic_window.results import AcousticWindow, Exclusion
from ..simulation.acoustic_window.search import MIN_BEAM_AXIS_DISTANCE_MM, MIN_FIELD_CLEARANCE_MM, WindowSearch
from ..simulation.anatomy.body_model import MAX_GAS_HU
from ..simulation.grids import compute_foreground_points, normalize_vectors
from .beams import FIELD_MARGIN_MM
from .settings import PlanSettings

_VIEW_EXCLUSIONS = (Exclusion.GAS, Exclusion.BONE, Exclusion.SHADOWED, Exclusion.OUT_OF_PLANE)
_MAX_TRANSVERSE_DEG = 30.0
_MIN_REPORTED_TRUNCATION = 0.1
_MAX_SPACING_MM = 5.0
_MAX_GAS_FRACTION = 0.1
_MIN_COVER_HU = -700
_COVER_DISTANCES_MM = np.arange(4.0, 60)


def count_exclusions(search: WindowSearch) -> Counter[Exclusion]:
    """Return the number of searched positions with each exclusion."""
    return Counter(search.skin_map.exclusions.tolist())


def compute_truncated_fraction(search: WindowSearch) -> float:
    """Return the fraction of the accessible, roughly transverse directions in which the CT ends before the skin."""
    skin_map = search.skin_map
    is_transverse = np.abs(normalize_vectors(skin_map.points_ras - search.aim_ras)[:, 2]) < np.sin(
        np.radians(_MAX_TRANSVERSE_DEG)
    )
    exclusions = skin_map.exclusions[is_transverse & (skin_map.exclusions != Exclusion.UNDER_PATIENT)]
    return float(np.mean(exclusions == Exclusion.OUTSIDE_CT)) if exclusions.size else 0.0


def explain_missing_window(search: WindowSearch) -> str:
    """Return the reason why no searched position is usable."""
    counts = count_exclusions(search)
    if counts[Exclusion.IN_BEAM]:
        return (
            "Every position with a clear view of the tumor puts the probe's housing in a treatment beam, or within "
            f"{MIN_FIELD_CLEARANCE_MM:g} mm of a field edge or {MIN_BEAM_AXIS_DISTANCE_MM:g} mm of a beam axis. "
            "Other beam directions may leave a window."
        )
    view_counts = Counter({exclusion: counts[exclusion] for exclusion in _VIEW_EXCLUSIONS})
    if view_counts.total():
        return f"Of the skin positions within the probe's reach, {_describe_fractions(view_counts)}."
    del counts[Exclusion.UNDER_PATIENT], counts[Exclusion.OUTSIDE_CT]
    return (
        f"Of the scanned skin positions that are not under the patient, {_describe_fractions(counts)}. "
        f"The probe reaches a depth of {search.transducer.max_depth_mm:g} mm."
    )


def _describe_fractions(counts: Counter[Exclusion]) -> str:
    percents = {exclusion: round(100 * count / counts.total()) for exclusion, count in counts.most_common()}
    phrases = [f"{percent}% are {exclusion.description}" for exclusion, percent in percents.items() if percent]
    return ", ".join(phrases) or "none is left"


def list_assumptions(
    search: WindowSearch, settings: PlanSettings, rtplan: RtPlan | None, trace: Trace | None, phase_count: int
) -> list[str]:
    """Return what the plan rests on. `phase_count` is that of a 4DCT, or 0."""
    transducer, treatment = search.transducer, search.treatment
    excursions = "{:.0f} mm LR, {:.0f} mm AP, {:.0f} mm SI".format(*np.ptp(search.displacements_mm, axis=0))
    period = "" if trace else f"; period {settings.period_s:g} s"
    if phase_count:
        motion_source = f"from {phase_count} registered phases"
    else:
        motion_source = "from the trace" if trace else "assumed, not measured"
    arc_count = sum(beam.is_arc for beam in treatment.beams)
    if not treatment.beams:
        beams = "none"
    elif rtplan:
        beams = f"from the RT Plan (static fields: {len(treatment.beams) - arc_count}, arcs: {arc_count})"
    else:
        angles = [f"{angle:g}°" for angle in settings.gantry_angles] + [
            f"{start:g}° to {end:g}°" for start, end in settings.arc
        ]
        couch_angles = ", ".join(f"{angle:g}°" for angle in settings.couch_angles or [0])
        beams = f"gantry {', '.join(angles)}; couch {couch_angles}; aimed at the tumor's centroid"
    if treatment.beams and (rtplan is None or any(np.isinf(beam.apertures_mm).any() for beam in rtplan.beams)):
        beams += f"; fields enclose the tumor's path with {FIELD_MARGIN_MM:g} mm margin"
    return [
        f"Patient position: {treatment.patient_position}{' (assumed)' if treatment.is_position_assumed else ''}.",
        f"Beams: {beams}.",
        f"Motion: {excursions} peak to peak, {motion_source}{period}.",
        f"Probe: {settings.transducer}, {transducer.frequency_mhz:g} MHz, {transducer.footprint_mm:g} mm face, housing "
        f"{transducer.housing_diameter_mm:g} x {transducer.housing_length_mm:g} mm.",
        f"Lesion: {settings.lesion}, {settings.echo_db:+g} dB; contour error {settings.shape_error_mm:g} mm; setup "
        f"error {np.linalg.norm(settings.setup_error_mm):.1f} mm.",
        f"Criteria: mean error at most {settings.max_mean_mm:g} mm, 95th percentile at most "
        f"{settings.max_p95_mm:g} mm, duty cycle at least {settings.min_duty_cycle:g}%, no false lock.",
        "Not modeled: the probe's pressure and holder, collisions with the gantry, and changes of bowel gas.",
    ]


def collect_warnings(search: WindowSearch, windows: Sequence[AcousticWindow], rtplan: RtPlan | None) -> list[str]:
    """Return the conditions of this case that limit the result."""
    ct, model, treatment = search.ct, search.model, search.treatment
    warnings = []
    if treatment.is_position_assumed:
        warnings.append("No input specifies the patient position, so head first supine is assumed.")
    if not treatment.beams:
        warnings.append("No beams were specified, so the placements are not checked against the treatment.")
    if rtplan and not (rtplan.frame_of_reference_uid and ct.frame_of_reference_uid):
        warnings.append("The CT or the RT Plan has no frame of reference UID; their coordinates are assumed to agree.")
    field_distances_mm = [beam.compute_point_distances_mm(model.centroid_ras[None]) for beam in treatment.beams]
    if field_distances_mm and np.min(field_distances_mm) > model.radius_mm:
        warnings.append("No field of the RT Plan reaches the tumor. Check that the plan is for this target.")
    if (fraction := compute_truncated_fraction(search)) > _MIN_REPORTED_TRUNCATION:
        warnings.append(
            f"The CT ends before the skin in {fraction:.0%} of the transverse directions, which were not searched."
        )
    if ct.spacing_mm.max() > _MAX_SPACING_MM:
        warnings.append(
            f"The CT's voxel spacing of {ct.spacing_mm.max():.3g} mm is too coarse to locate the ribs reliably."
        )
    if np.mean(ct.sample(compute_foreground_points(model.mask)) < MAX_GAS_HU) > _MAX_GAS_FRACTION:
        warnings.append("The tumor's contour includes lung or gas, whose boundary ultrasound cannot show.")
    covered_ranks = [str(rank) for rank, window in enumerate(windows, 1) if _is_covered(search, window)]
    if covered_ranks:
        warnings.append(
            f"A sheet or mask covers the skin at placement {', '.join(covered_ranks)}, and needs an opening there."
        )
    return warnings


def _is_covered(search: WindowSearch, window: AcousticWindow) -> bool:
    points_ras = window.placement.skin_ras - _COVER_DISTANCES_MM[:, None] * window.placement.axis_ras
    hu = search.ct.sample(points_ras[search.ct.contains(points_ras)])
    return bool((hu[np.minimum.accumulate(hu) < _MIN_COVER_HU] > _MIN_COVER_HU).any())
