"""Metrics as labeled text, shared by the console, the Slicer panels and the reports. Imports no NumPy."""

from collections.abc import Mapping, Sequence
from typing import Any

type SummaryRow = tuple[str, str]

AXIS_LABELS = ("LR", "AP", "SI")
AXIS_CONVENTION = "LR, AP and SI are positive toward right, anterior and superior."
CONTOUR_DISTANCE_LABELS = {
    "mad": "Mean absolute distance",
    "hausdorff": "Hausdorff distance",
    "hausdorff95": "HD95 (larger directed percentile)",
    "centroid": "Centroid error",
}
_LOCALIZATION_LABELS = {
    "operator": "confirmed start (surrogate)",
    "reference": "reference volume",
    "model": "tumor model",
    "none": "not localized",
}


def format_quantity(value: Any, unit: str = "", decimals: int = 2) -> str:
    """Format a count, a number or a vector with its unit. None becomes "n/a".

    Examples
    --------
    >>> format_quantity(0.456, "mm"), format_quantity([-0.001, None]), format_quantity(3), format_quantity(None, "%")
    ('0.46 mm', '0.00, n/a', '3', 'n/a')
    """
    if value is None:
        return "n/a"
    if isinstance(value, int | float):
        text = str(value) if isinstance(value, int) else f"{value:z.{decimals}f}"
    else:
        text = ", ".join(format_quantity(item, decimals=decimals) for item in value)
    return f"{text} {unit}".rstrip()


def build_localization_row(sources: Sequence[str]) -> SummaryRow:
    """Return the row that names `Localization` values."""
    return "Localization", ", ".join(_LOCALIZATION_LABELS.get(source, source) for source in sources)


def build_tracking_rows(metrics: Mapping[str, Any]) -> list[SummaryRow]:
    """Return the rows for `TrackingMetrics.to_dict`, without those of the alignment."""
    frame_counts = f"{metrics['scored_frames']} of {metrics['frames']}"
    if metrics["clear_frames"] is not None:
        frame_counts += f", {metrics['clear_frames']} in plane"
    quantities = [
        ("Mean error", "mean_mm", "mm"),
        ("95th percentile", "p95_mm", "mm"),
        ("Maximum", "max_mm", "mm"),
        ("Bias-corrected error", "motion_mm", "mm"),
        ("Positive predictive value", "precision", "%"),
        ("Sensitivity", "recall", "%"),
        (f"False locks (over {metrics['false_lock_mm']:g} mm)", "false_locks", ""),
        ("Bias LR, AP, SI", "bias_mm", "mm"),
        ("SD LR, AP, SI", "sd_mm", "mm"),
        ("Error while out of plane", "hidden_mean_mm", "mm"),
        ("Error while tracked", "visible_mean_mm", "mm"),
        ("Error while lost", "lost_mean_mm", "mm"),
        ("RMS error over sigma", "error_to_sigma", ""),
        ("Amplitude ratio", "amplitude_ratio", ""),
    ]
    return [
        *((label, format_quantity(metrics[key], unit)) for label, key, unit in quantities),
        ("Frames scored", frame_counts),
        build_localization_row(metrics["localization"]),
    ]


def build_alignment_rows(metrics: Mapping[str, Any]) -> list[SummaryRow]:
    """Return the alignment of `TrackingMetrics.to_dict` and the errors before and after it, if there is one."""
    alignment = metrics["alignment"]
    if alignment is None:
        return []
    offset_source, origin_source = ("fitted" if alignment[key] else "specified" for key in ("fit_offset", "fit_origin"))
    rows = [
        ("Ground-truth axes", ", ".join(alignment["axes"])),
        (f"Time offset, {offset_source}", format_quantity(float(alignment["time_offset_s"]), "s", decimals=3)),
        (f"Origin LR, AP, SI, {origin_source}", format_quantity(alignment["origin_ras"], "mm")),
    ]
    for stage, errors in {
        "Raw": alignment["raw"],
        "Before the fit": alignment["before_fit"],
        "Aligned": metrics,
    }.items():
        if errors is not None:
            errors_mm = None if errors["mean_mm"] is None else [errors["mean_mm"], errors["p95_mm"]]
            rows.append((f"{stage}: mean, 95th percentile", format_quantity(errors_mm, "mm")))
    return [*rows, ("Amplitude ratio LR, AP, SI", format_quantity(metrics["amplitude_ratio_ras"]))]


def build_contour_rows(metrics: Mapping[str, Any]) -> list[SummaryRow]:
    """Return the rows for `ContourMetrics.to_dict`, each metric as its mean and SD."""

    def format_mean_and_sd(key: str, unit: str = "", decimals: int = 2) -> str:
        if metrics[f"{key}_sd"] is None:
            return format_quantity(metrics[key], unit, decimals)
        return (
            f"{format_quantity(metrics[key], '', decimals)} ± {format_quantity(metrics[f'{key}_sd'], unit, decimals)}"
        )

    unit = metrics["unit"]
    return [
        ("Dice", format_mean_and_sd("dice", decimals=3)),
        *((label, format_mean_and_sd(f"{name}_{unit}", unit)) for name, label in CONTOUR_DISTANCE_LABELS.items()),
        ("Frames scored", format_quantity(metrics["frames"])),
        ("Frames lost", format_quantity(metrics["lost_frames"])),
        ("Frames with one mask empty", format_quantity(metrics["missed_frames"])),
        ("Through-plane motion", "not measured"),
    ]


def build_summary_rows(metrics: Mapping[str, Any]) -> list[SummaryRow]:
    """Return all rows for the contents of either kind of `metrics.json`."""
    if "dice" in metrics:
        return build_contour_rows(metrics)
    return build_tracking_rows(metrics) + build_alignment_rows(metrics)


def format_summary(metrics: Mapping[str, Any]) -> str:
    """Format the contents of `metrics.json` as a plain-text table, followed by the warnings."""
    rows = build_summary_rows(metrics)
    label_width = max(len(label) for label, _ in rows)
    table = "\n".join(f"{label:<{label_width}}  {text}" for label, text in rows)
    notes = [*([] if "dice" in metrics else [AXIS_CONVENTION]), *metrics["warnings"]]
    return "\n".join([table, "", *notes]).rstrip()
