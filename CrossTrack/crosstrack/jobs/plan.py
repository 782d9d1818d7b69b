"""Plan a probe placement from files, and write the result directory."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..data.treatment import RtPlan
from ..data.volume import Phases
from ..errors import error_context
from ..io.atomic import atomic_output_directory, validate_output_directory
from ..io.file_types import get_file_type
from ..io.phase_outlines import read_phase_model
from ..io.results.json_files import write_json
from ..io.results.placements import PLACEMENTS
from ..io.results.provenance import InputRecord, describe_inputs
from ..io.results.run_record import REPORT, RUN_RECORD, RunRecord
from ..io.traces import read_trace
from ..io.volumes import read_phases, read_volume
from ..options import TraceOptions, document_options, reject_inapplicable_options, split_options
from ..planning.beams import validate_frame_of_reference, validate_rtplan
from ..planning.plan import Plan
from ..planning.planner import create_plan
from ..planning.settings import PlanInputs, PlanSettings
from ..progress import Progress, no_progress
from ..reports.signature import SignatureBlock
from ..tracking.methods import DEFAULT_METHOD
from .motion import read_motion_analysis


@document_options(PlanInputs, PlanSettings, TraceOptions)
def plan(
    ct: str | Path | None = None,
    tumor: str | Path | None = None,
    *,
    out: str | Path | None = None,
    signature: SignatureBlock | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Plan:
    """Find ultrasound probe placements on a CT or a 4DCT, and predict whether the tumor can be tracked from them.

    Parameters
    ----------
    out : path, optional
        The directory for `placements.json`, `report.html` and `run.json`; by default nothing is written.
    signature : SignatureBlock, optional
        The case label, date, operator and signer of the report.
    progress : callable, optional

    Returns
    -------
    Plan
        With `is_trackable`, `reason` and `placements`, best first. No usable window is a result without placements.

    Raises
    ------
    InputError
        If an input cannot be used, the CT ends before the skin, the RT Plan is on another frame of reference, or the
        result would replace a file of the user's. `out` is then unchanged.
    """
    keywords = options | {"ct": ct, "tumor": tumor}
    inputs, settings, trace_options = split_options(keywords, PlanInputs, PlanSettings, TraceOptions)
    specified = [keyword for keyword, value in options.items() if value is not None]
    if inputs.four_dct is not None:
        reject_inapplicable_options(specified, ["amplitude_mm"], "with a 4DCT")
    if inputs.trace is not None:
        reject_inapplicable_options(specified, ["amplitude_mm", "period_s"], "with a trace")
    if out is not None:
        validate_output_directory(out, (PLACEMENTS, REPORT, RUN_RECORD), inputs=[path for _, path in inputs.files])
    result = _plan_from_files(inputs, settings, trace_options, progress)
    if out is not None:
        save_plan(result, out, describe_inputs(inputs.files), signature=signature)
    return result


def save_plan(
    plan: Plan,
    output_directory: str | Path,
    inputs: Sequence[InputRecord] = (),
    *,
    signature: SignatureBlock | None = None,
) -> None:
    """Write `placements.json`, `report.html` and `run.json` atomically, with `inputs` in the last."""
    from ..reports.plan import render_plan_page  # A plan in memory needs no template library.

    planned_ras = plan.search.model.centroid_ras.tolist()
    record = RunRecord("plan", DEFAULT_METHOD, asdict(plan.settings), list(inputs), planned_ras=planned_ras)
    with atomic_output_directory(output_directory) as directory:
        write_json(directory / PLACEMENTS, plan.to_dict())
        record.write(directory)
        render_plan_page(plan, record, signature).write_html(directory / REPORT)


def _plan_from_files(
    inputs: PlanInputs, settings: PlanSettings, trace_options: TraceOptions, progress: Progress
) -> Plan:
    rtplan = None if inputs.rtplan is None else _read_rtplan(inputs.rtplan, inputs.tumor)
    trace = None if inputs.trace is None else read_trace(inputs.trace, trace_options.columns, trace_options.sample_rate)
    anatomy_path = inputs.ct or inputs.four_dct or ""
    anatomy = (read_volume if inputs.four_dct is None else read_phases)(anatomy_path, inputs.series)
    images = anatomy.volumes if isinstance(anatomy, Phases) else (anatomy,)
    if rtplan is not None:
        validate_rtplan(rtplan, images, settings)  # here, so that an error names only the RT Plan
    model, motion_analysis, reference_phase = None, None, inputs.reference_phase
    if inputs.tumor is not None:
        model = read_phase_model(inputs.tumor, inputs.segment, inputs.surface_space, inputs.four_dct, images)
    if inputs.motion_result is not None and isinstance(anatomy, Phases):
        motion_analysis = read_motion_analysis(inputs.motion_result, anatomy)
        model = model or motion_analysis.model
        if reference_phase is None:
            reference_phase = anatomy.percents[motion_analysis.reference_index]
    assert model is not None
    with error_context(anatomy_path if inputs.tumor is None else f"{inputs.tumor} on {anatomy_path}"):
        return create_plan(
            anatomy,
            model,
            settings,
            rtplan=rtplan,
            trace=trace,
            reference_phase=reference_phase,
            motion_analysis=motion_analysis,
            progress=progress,
        )


def _read_rtplan(path: str | Path, tumor_path: str | Path | None) -> RtPlan:
    """A DICOM structure file identifies the frame of reference even if the CT was converted to another format."""
    from ..io.dicom.rtplan import read_frame_of_reference_uid, read_rtplan

    rtplan = read_rtplan(path)
    if tumor_path is not None and Path(tumor_path).is_file() and get_file_type(Path(tumor_path)) == "dicom":
        validate_frame_of_reference(rtplan, {read_frame_of_reference_uid(Path(tumor_path))}, "the tumor's contour")
    return rtplan
