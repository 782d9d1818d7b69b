"""The part of the `report` job that analyzes a motion trace in a file."""

from collections.abc import Callable
from pathlib import Path

from ..errors import InputError
from ..io.results.provenance import compute_checksum
from ..qa.settings import Beam
from ..qa.signals import extract_visible_trace
from ..reports.render import validate_page_paths
from ..reports.signature import SignatureBlock
from ..reports.trace import TraceReport
from .saved_run import read_trace_as_trajectory


def write_trace_report(
    trace_path: Path,
    out: str | Path | None,
    *,
    columns: str | None,
    sample_rate: float | None,
    beam: Beam,
    signature: SignatureBlock | None,
    charts: str | Path | None,
    on_message: Callable[[str], object] | None,
) -> Path:
    """Write the motion analysis of a trace, and return its path. The parameters are those of `report`."""
    path = trace_path.with_name(f"{trace_path.stem}-report.html") if out is None else Path(out)
    validate_page_paths(path, charts, [trace_path])
    trajectory = read_trace_as_trajectory(trace_path, columns, sample_rate)
    trace = extract_visible_trace(trajectory)
    if trace is None:
        raise InputError("The column 'visible' is 0 in every row; expected at least one measurement.", trace_path)
    report = TraceReport(trajectory, trace, beam, trace_path.suffix.lower() == ".vxp", compute_checksum(trace_path))
    report.render_page(signature).write(path, charts)
    if on_message:
        for message in (report.format_summary(), *report.collect_warnings()):
            on_message(message)
    return path
