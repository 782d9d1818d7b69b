"""Simulate a case from files, and write its directory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..data import Trace, TumorModel, Volume
from ..data.recording import SequenceIndex
from ..data.volume import Phases
from ..errors import error_context
from ..io.atomic import atomic_output_directory, validate_output_directory
from ..io.images.nrrd_writer import write_volume
from ..io.phase_outlines import read_phase_model, read_phase_structures
from ..io.results import simulation as case_layout
from ..io.results.json_files import write_json
from ..io.results.placements import find_placements_file, read_placement
from ..io.results.provenance import InputRecord, describe_inputs
from ..io.results.run_record import FORMAT_VERSION
from ..io.tables.writer import write_table
from ..io.traces import read_trace
from ..io.volumes import read_phases, read_volume
from ..options import document_options, get_options, reject_inapplicable_options, split_options
from ..progress import Progress, no_progress
from ..simulation.case import Case, simulate_case
from ..simulation.phase_choice import find_phase_index, sort_by_phase
from ..simulation.settings import SimulationInputs, SimulationSettings
from ..simulation.shapes import move_model_to
from ..simulation.summary import describe_case
from .motion import read_motion_analysis, write_phase_masks

_SAVED_VOLUME_COUNT = 10
_WAVEFORM_SETTINGS = ("amplitude_mm", "exponent", "hysteresis")
_POSE_SETTINGS = ("aim_mm", "tilt_deg", "beam", "view")


@document_options(SimulationInputs, SimulationSettings)
def simulate(
    ct: str | Path | None = None,
    *,
    trace_columns: str | None = None,
    sample_rate: float | None = None,
    out: str | Path | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Case:
    """Simulate biplane ultrasound, with ground truth, from a CT or a 4DCT.

    A CT is deformed by a motion model; the phases of a 4DCT are registered.

    Parameters
    ----------
    trace_columns : str, optional
        The contents of the columns of a trace without a header, as in "time,l,s,a".
    sample_rate : float, optional
        The sampling rate in Hz of a trace without a time column.
    out : path, optional
        The case directory; by default nothing is written.
    progress : callable, optional

    Returns
    -------
    Case
        With `recordings`, `model` and `truth`, which can be tracked in memory.

    Raises
    ------
    InputError
        If an input cannot be used, or the case would replace a file of the user's. `out` is then unchanged.
    """
    input_keywords = {keyword: options.pop(keyword, None) for keyword in get_options(SimulationInputs)}
    (inputs,) = split_options(input_keywords | {"ct": ct}, SimulationInputs)
    settings = SimulationSettings.from_options(**options)
    _reject_inapplicable_settings(inputs, [keyword for keyword, value in options.items() if value is not None])
    if inputs.placement is not None:
        path = find_placements_file(inputs.placement)
        inputs = replace(inputs, placement=path)
        probe_pose, transducer = read_placement(path, inputs.placement_rank or 1)
        with error_context(path):
            transducer = options.get("transducer") or transducer or settings.transducer
            settings = replace(settings, probe_pose=tuple(probe_pose), transducer=transducer)
    if out is not None:
        _validate_output(out, inputs, settings)
    trace = None if inputs.trace is None else read_trace(inputs.trace, trace_columns, sample_rate)
    case = _simulate_from_files(inputs, settings, trace, progress)
    if out is not None:
        save_case(case, out, describe_inputs(inputs.files), save_4dct=inputs.save_4dct, progress=progress)
    return case


def save_case(
    case: Case,
    output_directory: str | Path,
    inputs: Sequence[InputRecord] = (),
    *,
    save_4dct: bool = False,
    progress: Progress = no_progress,
) -> None:
    """Write a case directory atomically, with `inputs` in its `simulation.json`."""
    with atomic_output_directory(output_directory, case_layout.STALE_PATTERNS) as directory:
        dtype = np.int16 if case.settings.mode == "ct" else np.uint8
        case_layout.write_case(directory, case.recordings, dtype, case.model, case.truth, progress)
        if case.reference_volume is not None:
            write_volume(directory / case_layout.REFERENCE_VOLUME, case.reference_volume)
        if case.phase_checks:
            _write_phase_files(directory, case)
        if save_4dct:
            _write_deforming_ct(directory / case_layout.FOUR_DCT, case, progress)
        record = {"version": __version__, **describe_case(case), "format": FORMAT_VERSION, "inputs": inputs}
        write_json(directory / case_layout.SIMULATION_RECORD, record)


def _reject_inapplicable_settings(inputs: SimulationInputs, specified: Sequence[str]) -> None:
    if inputs.four_dct is not None:
        reject_inapplicable_options(specified, (*_WAVEFORM_SETTINGS, "rotation_deg", "stretch_percent"), "with a 4DCT")
    if inputs.trace is not None:
        reject_inapplicable_options(specified, (*_WAVEFORM_SETTINGS, "period_s"), "with a trace")
    if inputs.placement is not None:
        reject_inapplicable_options(specified, (*_POSE_SETTINGS, "probe_pose"), "with a placement file")
    if "probe_pose" in specified:
        reject_inapplicable_options(specified, _POSE_SETTINGS, "with `probe_pose`")
    if inputs.tumor is not None or inputs.outlines:
        reject_inapplicable_options(specified, ("shape", "diameter_mm", "orientation_deg"), "with a tumor file")


def _validate_output(output_directory: str | Path, inputs: SimulationInputs, settings: SimulationSettings) -> None:
    file_names = list(case_layout.CASE_FILES)
    if settings.mode == "ct":
        file_names.append(case_layout.REFERENCE_VOLUME)
    if inputs.save_4dct:
        file_names.append(case_layout.FOUR_DCT)
    if inputs.four_dct is not None:
        file_names += case_layout.PHASE_FILES
    input_paths = [path for _, path in inputs.files]
    validate_output_directory(output_directory, file_names, case_layout.STALE_PATTERNS, input_paths)


def _simulate_from_files(
    inputs: SimulationInputs, settings: SimulationSettings, trace: Trace | None, progress: Progress
) -> Case:
    anatomy_path = inputs.ct or inputs.four_dct or ""
    read_anatomy = read_volume if inputs.four_dct is None else read_phases
    anatomy = read_anatomy(anatomy_path, inputs.series)
    images = anatomy.volumes if isinstance(anatomy, Phases) else (anatomy,)
    selection = (inputs.segment, inputs.surface_space, inputs.four_dct, images if inputs.at is None else ())
    tumor_model = None if inputs.tumor is None else read_phase_model(inputs.tumor, *selection)
    phase_models = read_phase_structures(inputs.outlines, *selection) if inputs.outlines else []
    motion_analysis, reference_phase = None, inputs.reference_phase
    if inputs.motion_result is not None and isinstance(anatomy, Phases):
        motion_analysis = read_motion_analysis(inputs.motion_result, anatomy)
        tumor_model = tumor_model or motion_analysis.model
        if reference_phase is None:
            reference_phase = anatomy.percents[motion_analysis.reference_index]
    with error_context(anatomy_path if inputs.tumor is None else f"{inputs.tumor} on {anatomy_path}"):
        return simulate_case(
            anatomy,
            _select_target(inputs, anatomy, tumor_model, phase_models),
            settings,
            trace=trace,
            embed=inputs.at is not None,
            reference_phase=reference_phase,
            outlines=phase_models,
            motion_analysis=motion_analysis,
            progress=progress,
        )


def _select_target(
    inputs: SimulationInputs,
    anatomy: Volume | Phases,
    tumor_model: TumorModel | None,
    phase_models: Sequence[TumorModel],
) -> TumorModel | np.ndarray:
    """Return the tumor model, or the position (3,) of a synthetic tumor."""
    if tumor_model is not None and inputs.at is not None:
        return move_model_to(TumorModel(tumor_model.mask, tumor_model.name), np.array(inputs.at))
    if tumor_model is not None:
        return tumor_model
    if phase_models and isinstance(anatomy, Phases):
        phase_index = 0 if inputs.reference_phase is None else find_phase_index(anatomy, inputs.reference_phase)
        return sort_by_phase(anatomy, phase_models)[phase_index]
    return np.array(inputs.at)


def _write_deforming_ct(path: Path, case: Case, progress: Progress) -> None:
    """Sample the volumes at frame times, so that each matches a row of the ground truth if the run is long enough."""
    duration_s = case.times_s[-1] if case.trace else case.settings.period_s
    fractions = np.arange(_SAVED_VOLUME_COUNT) / _SAVED_VOLUME_COUNT
    times_s = np.unique(np.rint(fractions * duration_s * case.settings.fps)) / case.settings.fps

    def iter_volumes() -> Iterator[Volume]:
        for index, time_s in enumerate(times_s):
            progress(index, len(times_s))
            yield case.render_volume(time_s)

    case_layout.write_volumes(path, case.phantom.ct, iter_volumes(), SequenceIndex.from_times(times_s))


def _write_phase_files(directory: Path, case: Case) -> None:
    from ..reports.phase_preview import write_phase_preview  # A single CT needs no plotting library.

    checks = case.phase_checks
    rows = [check.to_record() for check in checks]
    write_table(directory / case_layout.PHASE_TABLE, {name: [row[name] for row in rows] for name in rows[0]})
    write_phase_masks(directory / case_layout.PHASE_MASKS, checks)
    reference_mask = next(check.mask for check in checks if check.is_reference)
    tiles = [(check.caption, check.ct, check.mask) for check in checks]
    write_phase_preview(directory / case_layout.PHASE_PREVIEW, tiles, reference_mask)
