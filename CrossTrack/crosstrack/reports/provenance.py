"""The provenance section of a report. It contains no path, file name, node name or host name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..io.results.run_record import RunRecord
from ..qa.formatting import SummaryRow

# An allowlist, because other fields can hold host and device names.
_RECORD_LABELS = {
    "version": "Computed by version",
    "command": "Command",
    "method": "Method",
    "segment": "Segment",
    "planned_ras": "Planned position (RAS)",
    "start_ras": "Start (RAS)",
    "sphere_mm": "Sphere diameter (mm)",
    "sound_speed_m_s": "Speed of sound (m/s)",
    "surface_space": "Surface coordinates",
    "counts": "Frame counts",
    "frame": "Initial frame",
    "view": "View",
}


@dataclass(frozen=True)
class Provenance:
    """The origin of a report's data.

    Parameters
    ----------
    record : RunRecord, optional
    truth_sha256 : str, optional
        Checksum of the ground-truth file.
    missing_images_reason : str
        Shown if the report has no images.
    """

    record: RunRecord | None = None
    truth_sha256: str | None = None
    missing_images_reason: str = "No images were provided."

    @property
    def input_rows(self) -> list[SummaryRow]:
        """The role and the checksum of each input."""
        rows = [(entry["role"], entry["sha256"] or "none") for entry in self.record.inputs] if self.record else []
        return [*rows, ("ground truth", self.truth_sha256)] if self.truth_sha256 else rows

    @property
    def run_rows(self) -> list[SummaryRow]:
        values = {label: getattr(self.record, key, None) for key, label in _RECORD_LABELS.items()}
        # Nested parameters and those of a contour method cannot be set, so the version determines them.
        parameters = self.record.parameters.items() if self.record and self.record.command != "contour" else ()
        values["Parameters"] = {name: value for name, value in parameters if not isinstance(value, Mapping)} or None
        rows = [(label, _format_value(value)) for label, value in values.items() if value is not None]
        return rows or [("Run", "Unknown: the result has no run.json.")]


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{name} {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.5g}" if isinstance(value, float) else str(value)
