"""Track and analyze a commissioning study, and write its record."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ... import __version__
from ...errors import InputError, error_context
from ...io.atomic import atomic_output_directory, lock_output_directory, validate_output_directory
from ...io.results.json_files import read_json, write_json
from ...io.results.ownership import read_record
from ...io.results.provenance import describe_inputs
from ...io.results.run_record import FORMAT_VERSION, REPORT, RUN_RECORD, RunRecord
from ...io.tables.writer import write_table
from ...options import document_options, get_options, reject_inapplicable_options, split_options
from ...progress import Progress, no_progress
from ...qa.commissioning.record import Baseline, Commissioning
from ...qa.settings import Alignment, CommissioningTolerances, Tolerances
from ...reports.commissioning import render_commissioning_page
from ...reports.render import validate_charts_directory
from ...reports.signature import SignatureBlock
from ...tracking.methods import DEFAULT_METHOD
from ..batch.columns import TRACKING_OPTIONS
from ..batch.runner import run_cases, validate_job_count
from ..batch.study_table import StudyCase
from .analysis import SavedRun, analyze_study, read_saved_run, select_origin
from .table import Measurement, read_measurements

RECORD = "commissioning.json"
CHECKS = "commissioning.csv"


@document_options(*TRACKING_OPTIONS)
def commission(
    study: str | Path,
    *,
    out: str | Path,
    axes: str = "RAS",
    origin_ras: ArrayLike | None = None,
    baseline: str | Path | None = None,
    tolerances: Tolerances | None = None,
    limits: CommissioningTolerances | None = None,
    signature: SignatureBlock | None = None,
    charts: str | Path | None = None,
    jobs: int | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Commissioning:
    """Measure linearity, dynamic error and latency on a motion phantom, and write them as one record.

    Every recording is tracked with the same options. A repeated call tracks only those that have changed.

    Parameters
    ----------
    study : path
        One row per measurement; see `crosstrack commission --help`.
    out : path
        The directory for `report.html`, `commissioning.json`, `commissioning.csv` and the tracked recordings. A record
        of other measurements in it is moved into `earlier-N`.
    axes : str
        The positive direction of the platform's x, y and z, as in "LSA".
    origin_ras : (3,) array_like, optional
        The target's room position in mm with the platform at zero; by default its planned position.
    baseline : path, optional
        An earlier record, or its directory.
    tolerances, limits : optional
        The limits of the dynamic tests, and all others.
    signature, charts : optional
        As in `report`.
    jobs : int, optional
        The number of recordings that are tracked concurrently; by default one per core.
    progress : callable, optional

    Returns
    -------
    Commissioning
        With `verdict` and `checks`. A failed verdict is not an error.

    Raises
    ------
    InputError
        If an input is invalid or a recording cannot be tracked. No record is then written.
    """
    study, directory = Path(study), Path(out).resolve()
    validate_job_count(jobs)
    split_options(options, *TRACKING_OPTIONS)
    options = {keyword: value for keyword, value in options.items() if value is not None}
    alignment = Alignment(axes=axes) if origin_ras is None else Alignment(axes=axes, origin_ras=origin_ras)  # type: ignore[arg-type]
    measurements = read_measurements(study)
    if not any(measurement.planes for measurement in measurements):
        reject_inapplicable_options(options, options, "if every row has a result")
    baseline_path = None if baseline is None else Path(baseline, RECORD) if Path(baseline).is_dir() else Path(baseline)
    earlier_record = None if baseline_path is None else read_baseline(baseline_path)
    input_paths = [study, baseline_path, *(path for measurement in measurements for path in measurement.input_paths)]
    validate_output_directory(directory, (RECORD, CHECKS, REPORT, RUN_RECORD), inputs=input_paths)
    if (command := read_record(directory / RUN_RECORD).get("command", "commission")) != "commission":
        raise InputError(f"The directory has a result of the command {command}. Choose another output path.", out)
    validate_charts_directory(charts)

    with lock_output_directory(directory):
        runs = _load_runs(study, measurements, options, directory, jobs, progress)
        origin = select_origin(runs) if origin_ras is None else np.array(alignment.origin_ras)
        tolerances, limits = tolerances or Tolerances(), limits or CommissioningTolerances()
        result = analyze_study(study, measurements, runs, alignment.axes, origin, tolerances, limits, earlier_record)
        if earlier_record is not None and all(check.baseline is None for check in result.checks):
            raise InputError(
                "The baseline has no measurement in common with this study; expected equal names.", baseline
            )
        origin_source = "fitted" if origin is None else "planned position" if origin_ras is None else "specified"
        parameters = {"axes": alignment.axes, "origin": origin_source}
        if origin is not None:
            parameters["origin_ras"] = origin.tolist()
        inputs = [("study", study), ("baseline", baseline_path)]
        for measurement, run in zip(measurements, runs, strict=True):
            inputs += [
                (f"{measurement.group}, positions", run.path),
                (f"{measurement.group}, truth", measurement.truth),
            ]
        record = RunRecord("commission", "motion phantom", parameters, describe_inputs(dict.fromkeys(inputs)))
        page = render_commissioning_page(result, record, [run.record for run in runs if run.record], signature)
        keep_previous = _get_measured_inputs(read_record(directory / RUN_RECORD)) != _get_measured_inputs(
            asdict(record)
        )
        with atomic_output_directory(directory, keep_previous=keep_previous) as staging_directory:
            record.write(staging_directory)
            write_json(staging_directory / RECORD, _describe_result(result, signature or SignatureBlock()))
            write_table(staging_directory / CHECKS, result.columns())
            page.write_html(staging_directory / REPORT)
    page.write_charts(charts)
    return result


def read_baseline(path: Path) -> Baseline:
    """Read a `commissioning.json`."""
    with error_context(path):
        content = read_json(path)
        try:
            checks = [check for check in content["checks"] if check["value"] is not None]
            values = {(str(check["measurement"]), str(check["metric"])): float(check["value"]) for check in checks}
            parts = [content["signature"]["case_label"], content["signature"]["date"], content["verdict"]]
            description = ", ".join(filter(None, [*parts, f"version {content['version']}"]))
            baseline = Baseline(values, dict(content["protocols"]), description)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The file is not a commissioning record; expected a {RECORD}.") from error
        if not all(map(math.isfinite, values.values())):
            raise InputError("The record has a value that is not a finite number.")
    return baseline


def _load_runs(
    study: Path,
    measurements: Sequence[Measurement],
    options: Mapping[str, Any],
    directory: Path,
    jobs: int | None,
    progress: Progress,
) -> list[SavedRun]:
    """Track each distinct set of recordings once, and return the run of every measurement."""
    cases: dict[tuple[Path, ...], StudyCase] = {}
    for measurement in measurements:
        if measurement.planes and measurement.planes not in cases:
            cases[measurement.planes] = _build_case(f"recording-{len(cases) + 1}", measurement, options)
    for case in run_cases(list(cases.values()), directory, jobs, progress):
        if case.error:
            raise InputError(f"Line {case.line_number}: {case.error}", study)
    paths = [item.result or directory / cases[item.planes].result_directory for item in measurements]
    runs = {path: read_saved_run(path) for path in dict.fromkeys(paths)}
    return [runs[path] for path in paths]


def _build_case(name: str, measurement: Measurement, options: Mapping[str, Any]) -> StudyCase:
    """Convert keywords of `track` to the columns of a batch case, whose values can be written as JSON."""
    values: dict[str, Any] = {f"plane{number}": str(path) for number, path in enumerate(measurement.planes, start=1)}
    paths = {path: column for column, path in values.items()}
    for keyword, option in get_options(*TRACKING_OPTIONS).items():
        if keyword == "method" or keyword not in options:
            continue
        if option.value_type is Path:
            values[option.column] = str(Path(options[keyword]).resolve())
            paths[values[option.column]] = option.column
        else:
            values[option.column] = option.validate(options[keyword])
    method = options.get("method", DEFAULT_METHOD)
    return StudyCase(name, name, method, measurement.line_number, {}, paths=paths, options=values)


def _get_measured_inputs(record: Mapping[str, Any]) -> list[Any]:
    return [entry for entry in record.get("inputs", ()) if entry["role"] not in ("study", "baseline")]


def _describe_result(result: Commissioning, signature: SignatureBlock) -> dict[str, Any]:
    columns = result.columns()
    return {
        "format": FORMAT_VERSION,
        "version": __version__,
        "signature": asdict(signature),
        "verdict": result.verdict.headline,
        "reason": result.verdict.reason,
        "warnings": result.collect_warnings(),
        "checks": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        "protocols": result.protocols,
    }
