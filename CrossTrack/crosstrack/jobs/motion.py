"""Analyze the motion in a 4DCT from files, and write the result directory."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data import TumorModel
from ..data.recording import SequenceIndex
from ..data.volume import Phases
from ..errors import InputError, error_context
from ..io.atomic import atomic_output_directory, validate_output_directory
from ..io.file_types import detect_file_type
from ..io.images.nrrd_writer import write_segmentation
from ..io.phase_outlines import read_phase_model
from ..io.results.json_files import write_json
from ..io.results.provenance import describe_inputs
from ..io.results.run_record import REPORT, RUN_RECORD, RunRecord
from ..io.results.simulation import PHASE_MASKS, PHASE_TABLE, write_volumes
from ..io.tables.points import read_points
from ..io.tables.writer import write_table
from ..io.volumes import read_phases
from ..options import document_options, split_options
from ..progress import Progress, no_progress
from ..reports.signature import SignatureBlock
from ..simulation.motion.analysis import MotionAnalysis
from ..simulation.motion.result import GATED_ITV, GTV, ITV, STRUCTURE_COLORS, MotionResult, compute_motion_result
from ..simulation.registration.checks import PropagatedContour
from ..simulation.settings import MotionOptions

POINTS = "points.csv"
SUMMARY = "motion.json"
REGISTRATION = "registration.npz"
VOLUMES = "volumes.csv"
SEGMENTATION = "structures.seg.nrrd"
RTSTRUCT = "structures.dcm"
_COMMON_FILES = (POINTS, SUMMARY, REPORT, RUN_RECORD)
_TUMOR_FILES = (PHASE_TABLE, PHASE_MASKS, VOLUMES, SEGMENTATION, REGISTRATION)
_STALE_PATTERNS = (*_TUMOR_FILES, RTSTRUCT)


@document_options(MotionOptions)
def motion(
    four_dct: str | Path,
    tumor: str | Path | None = None,
    *,
    out: str | Path | None = None,
    signature: SignatureBlock | None = None,
    charts: str | Path | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> MotionResult:
    """Propagate a tumor contour and points to every phase of a 4DCT, and compute the ITVs.

    Parameters
    ----------
    out : path, optional
        The result directory; by default nothing is written. For a DICOM 4DCT and a tumor it includes
        `structures.dcm`, the only file that contains the patient's identity.
    signature, charts : optional
        As in `report`, for `report.html`. They require `out`.
    progress : callable, optional

    Returns
    -------
    MotionResult
        With `structures`, `volumes_ml`, `point_columns`, `warnings`, and the trajectories in `analysis`.

    Raises
    ------
    InputError
        If an input cannot be used, the registration of a phase fails, or the result would replace a file of the
        user's. `out` is then unchanged.
    """
    # Imported on use: `simulate` imports this module, and must run without Jinja.
    from ..reports.four_dct import render_motion_page
    from ..reports.render import validate_charts_directory

    (inputs,) = split_options(options | {"four_dct": four_dct, "tumor": tumor}, MotionOptions)
    with error_context(four_dct):
        file_type, image_paths = detect_file_type(Path(four_dct), "image", "dicom")
    dicom_paths = image_paths if file_type == "dicom" and tumor is not None else []
    if out is not None:
        file_names = [*_COMMON_FILES, *(() if tumor is None else _TUMOR_FILES), *([RTSTRUCT] if dicom_paths else ())]
        validate_output_directory(out, file_names, _STALE_PATTERNS, [path for _, path in inputs.files])
        validate_charts_directory(charts)
    elif signature is not None or charts is not None:
        raise InputError("The options `signature` and `charts` apply to the report, which requires `out`.")
    result = _analyze_files(Path(four_dct), inputs, progress)
    if out is not None:
        with atomic_output_directory(out, _STALE_PATTERNS) as directory:
            if dicom_paths:
                _write_rtstruct(directory / RTSTRUCT, result, Path(four_dct), dicom_paths, inputs.series)
            page = render_motion_page(result, _write_anonymous_files(directory, result, inputs), signature)
            page.write_html(directory / REPORT)
        page.write_charts(charts)
    return result


def read_motion_analysis(result_directory: str | Path, phases: Phases) -> MotionAnalysis:
    """Read the registration of a tumor from a result of `motion`; raise `InputError` unless it is of `phases`."""
    path = Path(result_directory) / REGISTRATION
    if not path.is_file():
        message = f"There is no {REGISTRATION}; expected the result directory of a motion analysis with a tumor."
        raise InputError(message, result_directory)
    library_errors = (LookupError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)
    with error_context(path, *library_errors), path.open("rb") as file:
        return MotionAnalysis.from_arrays(np.load(file), phases)


def write_phase_masks(path: Path, contours: Sequence[PropagatedContour]) -> None:
    """Write the propagated masks as a sequence that is indexed by phase."""
    index = SequenceIndex(tuple(f"{contour.percent:g}" for contour in contours), "phase", "%")
    write_volumes(path, contours[0].mask, [contour.mask for contour in contours], index)


def _analyze_files(four_dct: Path, inputs: MotionOptions, progress: Progress) -> MotionResult:
    model, points, reference_phase = None, None, inputs.reference_phase
    phases = read_phases(four_dct, inputs.series)
    if inputs.tumor is not None:
        model = read_phase_model(inputs.tumor, inputs.segment, inputs.surface_space, four_dct, phases.volumes)
        reference_phase = model.phase_percent if reference_phase is None else reference_phase
    if inputs.points is not None:
        points = read_points(inputs.points, reference_phase)
        reference_phase = points.phase_percent if reference_phase is None else reference_phase
    target_paths = " and ".join(str(path) for path in (inputs.tumor, inputs.points) if path is not None)
    with error_context(f"{target_paths} on {four_dct}"):
        return compute_motion_result(
            phases,
            model,
            points.names if points else (),
            points.positions_ras if points else (),
            reference_phase=reference_phase,
            gate_percent=inputs.gate_percent,
            progress=progress,
        )


def _write_anonymous_files(directory: Path, result: MotionResult, inputs: MotionOptions) -> RunRecord:
    point_columns = result.point_columns
    phase_labels = [f"{percent:g}" for percent in point_columns["phase_percent"]]
    write_table(directory / POINTS, point_columns | {"phase_percent": phase_labels})
    write_json(directory / SUMMARY, result.to_dict())
    if result.structures:
        write_table(directory / PHASE_TABLE, result.phase_columns)
        write_table(directory / VOLUMES, result.volume_columns)
        write_phase_masks(directory / PHASE_MASKS, result.analysis.contours)
        write_segmentation(directory / SEGMENTATION, result.structures, STRUCTURE_COLORS)
        np.savez_compressed(directory / REGISTRATION, **result.analysis.to_arrays())  # type: ignore[arg-type]
    parameters: dict[str, Any] = {"reference_phase": result.reference_percent}
    if result.gate_percent is not None:
        parameters["gate_percent"] = result.gate_percent
    record = RunRecord(
        "motion",
        "deformable registration",
        parameters,
        describe_inputs(inputs.files),
        surface_space=inputs.surface_space,
    )
    record.write(directory)
    return record


def _write_rtstruct(path: Path, result: MotionResult, four_dct: Path, paths: list[Path], series: str | None) -> None:
    from ..io.dicom.rtstruct_writer import REQUIRED_KEYWORDS, read_phase_slices, write_rtstruct

    slices = read_phase_slices(four_dct, paths, series, result.reference_percent)
    for keyword in REQUIRED_KEYWORDS:
        if not all(dicom_slice.file.header.get(keyword) for dicom_slice in slices):
            result.warnings.append(f"{RTSTRUCT} was not written, because the 4DCT has no {keyword} to refer to.")
            return
    assert result.analysis.model is not None
    masks = {name: TumorModel(mask, name).mask for name, mask in result.structures.items()}  # cropped
    # The user's own mask reproduces the contours on the slices on which they were drawn.
    masks[GTV] = result.analysis.model.mask
    names = sorted(masks, key=ITV.__eq__)
    subsets = {ITV: [name for name in (GTV, GATED_ITV) if name in masks]}
    if GATED_ITV in masks and (result.structures[GATED_ITV].voxels >= result.structures[GTV].voxels).all():
        subsets[GATED_ITV] = [GTV]
    write_rtstruct(path, slices, {name: masks[name] for name in names}, STRUCTURE_COLORS, subsets, result.descriptions)
