"""The `compare` job: one page for several results on one case."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..errors import InputError
from ..io.results.provenance import compute_checksum
from ..io.results.run_record import RunRecord
from ..qa.result_comparison import Evaluation, ResultComparison, validate_result_count
from ..qa.settings import Alignment, Tolerances
from ..reports.comparison import ComparisonReport
from ..reports.render import validate_page_paths
from ..reports.signature import SignatureBlock
from .evaluate import evaluate_saved_run
from .ground_truth import GroundTruth, get_truth_paths, validate_truth_options
from .saved_run import read_optional_record


def compare(
    result_directories: Sequence[str | Path],
    truth: GroundTruth | None = None,
    *,
    out: str | Path,
    labels: Sequence[str] | None = None,
    columns: str | None = None,
    sample_rate: float | None = None,
    alignment: Alignment | None = None,
    tolerances: Tolerances | None = None,
    segment: str | None = None,
    signature: SignatureBlock | None = None,
    charts: str | Path | None = None,
    on_message: Callable[[str], object] | None = None,
) -> Path:
    """Compare results of `track`, `live` or `contour` on one case, as one self-contained HTML file.

    Parameters
    ----------
    result_directories : sequence of path
        Two to eight results of one kind. The first is the reference of the paired differences.
    truth, columns, sample_rate, alignment, segment
        As in `evaluate`. Without `truth` the page shows agreement, not accuracy.
    out : path
        The page.
    labels : sequence of str, optional
        One per result. By default its method, with its number if the methods are not distinct.
    tolerances, signature, charts, on_message
        As in `write_comparison`.

    Returns
    -------
    Path
        The page.

    Raises
    ------
    InputError
        If an input is invalid, the results are not comparable, or `out` exists and is not a CrossTrack page.
    """
    directories = [result_directories] if isinstance(result_directories, str | Path) else list(result_directories)
    validate_result_count(len(directories))
    validate_truth_options(truth, columns, sample_rate, alignment)
    truth_paths = get_truth_paths(truth)
    validate_page_paths(Path(out), charts, truth_paths)
    tolerances = tolerances or Tolerances()
    records = [read_optional_record(Path(directory)) for directory in directories]
    labels = _create_labels(records) if labels is None else [label.strip() for label in labels]
    if not len(labels) == len(set(labels) - {""}) == len(directories):
        raise InputError(f"The option `labels` must have {len(directories)} distinct labels, not {labels}.")
    evaluations = {
        label: evaluate_saved_run(
            Path(directory), record, truth, columns, alignment, tolerances.false_lock_mm, segment, sample_rate
        )
        for label, directory, record in zip(labels, directories, records, strict=True)
    }
    return write_comparison(
        evaluations,
        out,
        records=dict(zip(labels, records, strict=True)),
        tolerances=tolerances,
        truth_sha256=compute_checksum(truth_paths[0]) if truth_paths else None,
        signature=signature,
        charts=charts,
        on_message=on_message,
    )


def write_comparison(
    evaluations: Mapping[str, Evaluation],
    path: str | Path,
    *,
    records: Mapping[str, RunRecord | None] | None = None,
    tolerances: Tolerances | None = None,
    truth_sha256: str | None = None,
    signature: SignatureBlock | None = None,
    charts: str | Path | None = None,
    on_message: Callable[[str], object] | None = None,
) -> Path:
    """Write the comparison of evaluations in memory, and return `path`.

    Parameters
    ----------
    evaluations : mapping
        By the label to print, as in `ResultComparison`; all with the same ground truth, or all without one.
    records : mapping, optional
        The results' records, by label.
    tolerances, truth_sha256, signature, charts : optional
        As in `write_report`.
    on_message : callable, optional
        Called with each result's verdict, and with each warning.
    """
    path = Path(path)
    validate_page_paths(path, charts)
    report = ComparisonReport(ResultComparison(evaluations), records or {}, tolerances or Tolerances(), truth_sha256)
    report.render_page(signature).write(path, charts)
    if on_message:
        for label, verdict in report.verdicts.items():
            on_message(f"{label}: {verdict.headline}. {verdict.reason}")
        for warning in report.collect_warnings():
            on_message(warning)
    return path


def _create_labels(records: Sequence[RunRecord | None]) -> list[str]:
    """A directory's name is not used, because it may identify the patient."""
    methods = [record.method if record and record.method else "result" for record in records]
    are_distinct = len(set(methods)) == len(methods)
    return methods if are_distinct else [f"{method} {number}" for number, method in enumerate(methods, start=1)]
