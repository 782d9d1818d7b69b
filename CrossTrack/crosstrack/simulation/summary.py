"""The description of a simulated case: ground truth source, plane geometry, limitations and warnings."""

from dataclasses import asdict
from typing import Any

import numpy as np

from .case import Case
from .grids import compute_foreground_points
from .registration.checks import collect_phase_warnings
from .ultrasound.post_processing import compute_persistence_lag_s
from .ultrasound.shadow import MAX_SHADOWED_FRACTION, compute_shadowed_fraction
from .validation import format_point

_MIN_IN_PLANE_AREA_MM2 = 25.0
_GROUND_TRUTH_SOURCES = {
    "exact": "Simulated: the ground truth is exact, because it is the motion that was applied to the CT.",
    "registration": "Simulated from a 4DCT: the ground truth is the motion found by registering its phases. "
    "It is exact for these images, but only a reference for the patient's motion.",
    "outlines": "Simulated from a 4DCT: the ground truth is the interpolated centroid of the contour supplied for each "
    "phase. The surrounding tissue follows the registration.",
}


def describe_case(case: Case) -> dict[str, Any]:
    """Return the content of `simulation.json`. It contains no file name, path or structure name."""
    truth_kind = "exact"
    if case.phase_checks:
        truth_kind = "registration" if all(check.outline_gap_mm is None for check in case.phase_checks) else "outlines"
    planes = [_describe_plane(case, index) for index in range(len(case.fields_of_view))]
    phases = [check.to_record() for check in case.phase_checks]
    warnings = [] if case.settings.mode == "ct" else _collect_acoustic_warnings(case, planes)
    warnings += _collect_extent_warnings(case, planes) + collect_phase_warnings(phases)
    return {
        "truth_kind": truth_kind,
        "truth_source": _GROUND_TRUTH_SOURCES[truth_kind],
        "looped": case.trace is None,
        "caveat": _describe_limitation(case),
        "warnings": warnings,
        "reference_phase": next((check.percent for check in case.phase_checks if check.is_reference), None),
        "frames": len(case.times_s),
        "excursion_mm": np.ptp(case.truth.positions_ras, axis=0).round(2).tolist(),
        "placement": _describe_placement(case),
        "persistence_lag_s": _compute_lag_s(case),
        "planes": planes,
        "phases": phases,
        "settings": asdict(case.settings),
    }


def _describe_placement(case: Case) -> dict[str, Any] | None:
    if (placement := case.placement) is None:
        return None
    return {
        "skin_ras": placement.skin_ras.round(3).tolist(),
        "axis_ras": (placement.axis_ras.round(6) + 0).tolist(),
        "roll_deg": round(placement.roll_deg, 3) + 0,
    }


def _compute_lag_s(case: Case) -> float:
    settings = case.settings
    return 0.0 if settings.mode == "ct" else round(compute_persistence_lag_s(settings.persistence_s, settings.fps), 4)


def _describe_limitation(case: Case) -> str:
    if case.settings.mode == "ct":
        return "The frames are CT slices. They show the plane geometry and no ultrasound effects."
    return (
        "CT does not predict a lesion's appearance in ultrasound. The simulation shows geometric feasibility (depth, "
        f"acoustic window, time in plane) at an assumed contrast of {case.settings.echo_db:+g} dB."
    )


def _describe_plane(case: Case, plane_index: int) -> dict[str, Any]:
    fov, sample_times_s = case.fields_of_view[plane_index], case.times_s[:: len(case.times_s) // 24 + 1]
    pose = fov.pose
    shadowed_fraction = compute_shadowed_fraction(case.phantom, case.motion, pose, fov.apex_mm, sample_times_s)
    assert case.truth.areas_mm2 is not None
    is_in_plane = case.truth.areas_mm2[:, plane_index] >= _MIN_IN_PLANE_AREA_MM2
    return {
        "aim_ras": pose.aim_ras.round(3).tolist(),
        "beam": (pose.axial.round(6) + 0).tolist(),  # adding 0 converts -0.0 to 0.0
        "across": (pose.lateral.round(6) + 0).tolist(),
        "lean_deg": round(float(np.degrees(np.arccos(min(np.abs(pose.axes[0]).max(), 1)))), 1),
        "depth_mm": round(pose.depth_mm, 1),
        "on_skin": pose.is_on_skin(case.phantom),
        "shadowed_percent": round(100 * shadowed_fraction, 1),
        "in_plane_percent": round(100 * float(np.mean(is_in_plane)), 1),
    }


def _collect_acoustic_warnings(case: Case, planes: list[dict[str, Any]]) -> list[str]:
    warnings = []
    depth_mm, max_depth_mm = max(plane["depth_mm"] for plane in planes), case.fields_of_view[0].transducer.max_depth_mm
    if depth_mm > max_depth_mm:
        warnings.append(
            f"The tumor is {depth_mm:.0f} mm deep; the {case.settings.transducer} transducer is used to "
            f"{max_depth_mm:g} mm."
        )
    for number, plane in enumerate(planes, start=1):
        if plane["shadowed_percent"] >= 100 * MAX_SHADOWED_FRACTION:
            warnings.append(
                f"Plane {number} has no clear window: bone, lung or gas shadows {plane['shadowed_percent']:.0f}% of "
                "the tumor."
            )
        if not plane["on_skin"]:
            warnings.append(f"The CT ends before plane {number} reaches the skin; tissue or ribs may be missing.")
    return warnings


def _collect_extent_warnings(case: Case, planes: list[dict[str, Any]]) -> list[str]:
    warnings = [
        f"The tumor cross-section in plane {number} never reaches {_MIN_IN_PLANE_AREA_MM2:g} mm²."
        for number, plane in enumerate(planes, start=1)
        if plane["in_plane_percent"] == 0
    ]
    path_ras = case.truth.positions_ras - case.settings.setup_error_mm
    offsets_mm = compute_foreground_points(case.model.mask) - case.model.centroid_ras
    extreme_offsets_mm = offsets_mm[np.concatenate([offsets_mm.argmin(axis=0), offsets_mm.argmax(axis=0)])]
    if not case.phantom.ct.contains(path_ras[:, None] + extreme_offsets_mm).all():
        warnings.append("The tumor extends beyond the CT. The tissue there is extrapolated from the boundary voxels.")
    return warnings


def format_summary(description: dict[str, Any]) -> str:
    """Format the result of `describe_case` as console text."""
    excursions = zip(("LR", "AP", "SI"), description["excursion_mm"], strict=True)
    motion = ", ".join(f"{excursion_mm:.1f} mm {axis}" for axis, excursion_mm in excursions)
    duration_s = description["frames"] / description["settings"]["fps"]
    lines = [f"{description['frames']} frame pairs over {duration_s:g} s. Simulated peak-to-peak motion: {motion}."]
    if (placement := description["placement"]) and description["settings"]["mode"] != "ct":
        axis = ", ".join(f"{component:.2f}" for component in placement["axis_ras"])
        lines.append(
            f"Probe: {description['settings']['transducer']}, at {format_point(placement['skin_ras'])}, along "
            f"({axis}), with a roll of {placement['roll_deg']:.0f} degrees."
        )
    lines += [
        f"Plane {number}: the tumor is {plane['depth_mm']:.0f} mm deep, in plane {plane['in_plane_percent']:.0f}% of "
        f"the time, and {plane['shadowed_percent']:.0f}% behind bone, lung or gas."
        for number, plane in enumerate(description["planes"], start=1)
    ]
    if phases := description["phases"]:
        lines.append(
            f"Registered {len(phases)} phases to phase {description['reference_phase']:g}%. At the tumor, the inverse "
            f"consistency error is at most {max(phase['inverse_inconsistency_mm'] for phase in phases):.2f} mm, and "
            f"the volume changes by at most {max(abs(phase['volume_change_percent']) for phase in phases):.1f}%."
        )
    lines += [description["truth_source"], description["caveat"]]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in description["warnings"])])
