"""The `report` job: write the QA report of an evaluation, a result directory or a trace."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from ..data import Recording, TumorModel
from ..errors import InputError
from ..io.results.provenance import compute_checksum
from ..io.results.run_record import REPORT, RunRecord
from ..io.results.tracking import MODEL
from ..io.structures import read_model
from ..options import reject_inapplicable_options
from ..progress import Progress, no_progress
from ..qa.evaluation import ContourEvaluation, TrackingEvaluation
from ..qa.settings import Alignment, Beam, Tolerances
from ..reports.contour import ContourReport
from ..reports.provenance import Provenance
from ..reports.render import validate_page_paths
from ..reports.signature import SignatureBlock
from ..reports.tracking import TrackingReport
from .evaluate import evaluate_saved_run
from .ground_truth import GroundTruth, get_truth_paths, validate_truth_options
from .inputs import reopen_recordings
from .saved_run import read_optional_record
from .trace_report import write_trace_report


def report(
    result_directory: str | Path,
    truth: GroundTruth | None = None,
    *,
    columns: str | None = None,
    sample_rate: float | None = None,
    alignment: Alignment | None = None,
    tolerances: Tolerances | None = None,
    beam: Beam | None = None,
    segment: str | None = None,
    images: str | Path | Sequence[str | Path] = (),
    recordings: Sequence[Recording] | None = None,
    out: str | Path | None = None,
    signature: SignatureBlock | None = None,
    charts: str | Path | None = None,
    progress: Progress = no_progress,
    on_message: Callable[[str], object] | None = None,
) -> Path:
    """Write the QA report of a result of `track`, `live` or `contour`, or the motion analysis of a trace, as HTML.

    Parameters
    ----------
    result_directory : path
        A result directory or a trace file. For a trace, `columns` and `sample_rate` describe that file, and the
        ground truth, alignment, tolerances and images do not apply.
    truth, columns, sample_rate, alignment, segment
        As in `evaluate`. Without `truth` the report makes no claim about accuracy.
    tolerances, beam, signature, charts, progress, on_message
        As in `write_report`.
    images : path or sequence of path, optional
        Files or directories in which to find the run's images and probe file by checksum. By default they are
        searched at the paths at which this computer read them and in `result_directory`, and omitted if not found.
    recordings : sequence of Recording, optional
        The tracked frames, if they are in memory.
    out : path, optional
        By default `report.html` in `result_directory`, or `NAME-report.html` beside a trace.

    Returns
    -------
    Path
        The report.

    Raises
    ------
    InputError
        If an input is invalid, `images` are not the run's, or the output exists and is not a CrossTrack report.
    """
    result_directory = Path(result_directory)
    if result_directory.is_file():
        options = {"truth": truth, "segment": segment, "images": images, "recordings": recordings}
        options |= {**asdict(alignment or Alignment()), **asdict(tolerances or Tolerances())}
        defaults = {"images": (), **asdict(Alignment()), **asdict(Tolerances())}
        specified = [name for name, value in options.items() if value not in ([], defaults.get(name))]
        reject_inapplicable_options(specified, options, "on a trace file, only on a result directory")
        return write_trace_report(
            result_directory,
            out,
            columns=columns,
            sample_rate=sample_rate,
            beam=beam or Beam(),
            signature=signature,
            charts=charts,
            on_message=on_message,
        )
    path = result_directory / REPORT if out is None else Path(out)
    tolerances = tolerances or Tolerances()
    search_paths = [images] if isinstance(images, str | Path) else list(images)
    truth_paths = get_truth_paths(truth)
    validate_truth_options(truth, columns, sample_rate, alignment)
    record = read_optional_record(result_directory)
    validate_page_paths(path, charts, truth_paths)

    missing_images_reason = Provenance.missing_images_reason
    if recordings is None:
        try:
            recordings = _reopen_images(result_directory, record, search_paths)
        except InputError as error:
            if search_paths:
                raise
            recordings = ()
            # An error with a source comes from a reader, and names a file.
            missing_images_reason = error.message if error.source is None else "The run's images cannot be read."
            if error.option == "images":
                missing_images_reason += " The option 'images' specifies where to find it."
    image_paths = [source for recording in recordings for source in recording.sources]
    evaluation = evaluate_saved_run(
        result_directory, record, truth, columns, alignment, tolerances.false_lock_mm, segment, sample_rate, image_paths
    )
    has_model = recordings and isinstance(evaluation, TrackingEvaluation)
    return write_report(
        evaluation,
        path,
        record=record,
        recordings=recordings,
        model=read_model(result_directory / MODEL) if has_model else None,
        tolerances=tolerances,
        beam=beam,
        truth_sha256=compute_checksum(truth_paths[0]) if truth_paths else None,
        missing_images_reason=missing_images_reason,
        signature=signature,
        charts=charts,
        progress=progress,
        on_message=on_message,
    )


def write_report(
    evaluation: TrackingEvaluation | ContourEvaluation,
    path: str | Path,
    *,
    record: RunRecord | None = None,
    recordings: Sequence[Recording] = (),
    model: TumorModel | None = None,
    tolerances: Tolerances | None = None,
    beam: Beam | None = None,
    truth_sha256: str | None = None,
    missing_images_reason: str = Provenance.missing_images_reason,
    signature: SignatureBlock | None = None,
    charts: str | Path | None = None,
    progress: Progress = no_progress,
    on_message: Callable[[str], object] | None = None,
) -> Path:
    """Write the QA report of an evaluation in memory, and return `path`.

    Parameters
    ----------
    record, truth_sha256, missing_images_reason : optional
        As in `Provenance`.
    recordings : sequence of Recording
        The tracked frames: one recording per plane, or one for contours.
    model : TumorModel, optional
        Required for the images of a tracking report.
    tolerances : Tolerances, optional
        The limits of the verdict. A trajectory's false-lock distance is that of `evaluation`.
    beam : Beam, optional
        The latency and the gate of the motion-management strategies.
    signature : SignatureBlock, optional
        The case label, date, operator and signer.
    charts : path, optional
        A directory in which to also save each chart as SVG and its data as CSV.
    progress : callable, optional
        Called with the number of frames read and their total.
    on_message : callable, optional
        Called with the verdict, each warning, and the reason if the images are omitted.
    """
    path = Path(path)
    validate_page_paths(path, charts)
    provenance = Provenance(record, truth_sha256, missing_images_reason)
    tolerances = tolerances or Tolerances()
    page: ContourReport | TrackingReport
    if isinstance(evaluation, ContourEvaluation):
        page = ContourReport(evaluation, provenance, next(iter(recordings), None), tolerances)
    else:
        page = TrackingReport(evaluation, provenance, model, recordings, tolerances, beam or Beam())
    page.render_page(signature, progress).write(path, charts)
    if on_message:
        on_message(f"{page.verdict.headline}. {page.verdict.reason}")
        for warning in evaluation.collect_warnings():
            on_message(warning)
        if not recordings:
            on_message(f"The images are omitted. {missing_images_reason}")
    return path


def _reopen_images(
    result_directory: Path, record: RunRecord | None, search_paths: Sequence[str | Path]
) -> Sequence[Recording]:
    """Open the run's images, verified by checksum, since contours on other images would mislead."""
    if record is None:
        raise InputError("The result has no run.json that identifies its images.")
    search_paths = [*search_paths, result_directory]
    if record.command == "contour":
        return [reopen_recordings(record, "frames", search_paths)[(record.view or 1) - 1]]
    if not (result_directory / MODEL).exists():
        raise InputError(f"The result has no {MODEL}.")
    return reopen_recordings(record, "plane", search_paths)
