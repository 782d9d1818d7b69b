"""Run the cases of a study in a worker process. As a program, it serves the requests of `pool.py`."""

import hashlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ... import __version__
from ...errors import InputError
from ...io.atomic import archive_edited_files, atomic_output_file, validate_output_directory
from ...io.results.json_files import read_json, write_json
from ...io.results.provenance import compute_checksum
from ...io.results.run_record import METRICS, RUN_RECORD, RunRecord
from ...io.results.tracking import TRAJECTORY
from ...options import TraceOptions
from ...qa.settings import Alignment, Tolerances
from .columns import SIMULATION_OPTIONS, TRACKING_OPTIONS, get_columns, select_keywords
from .pool import POLL_INTERVAL_S, WorkerPool
from .study_table import StudyCase, add_case_files, is_simulated

CASE_RECORD = "case.json"
"""Written last, so a directory without it is incomplete."""


def run_isolated(
    case: StudyCase,
    output_directory: str,
    timeout_s: float | None,
    is_placement_search: bool = False,
    pool: WorkerPool | None = None,
) -> dict[str, Any]:
    """Run a case unless its result is current. Return its `case.json` with `reused`, or its `error`.

    With `is_placement_search`, only its `probe_pose` is determined. Without `pool` it gets a new process.
    """
    if case.error:
        return {"error": case.error}
    directory = Path(output_directory) / case.result_directory
    input_paths = sorted(path for path, column in case.paths.items() if column != "folder")
    request = {"version": __version__, "method": case.method, "options": case.options, "paths": input_paths}
    if is_placement_search:
        directory /= "placement"
    with suppress(InputError, OSError, KeyError):
        record = read_json(directory / CASE_RECORD)
        if record["request"] == _hash_request(request) and (
            is_placement_search or record["results"] == _hash_results(directory)
        ):
            return record | {"reused": True}
    message = {"directory": str(directory), "request": request, "is_placement_search": is_placement_search}
    try:
        with closing(WorkerPool()) as temporary_pool:
            error_message = (pool or temporary_pool).run_request(message, timeout_s)
        return {"error": error_message} if error_message else read_json(directory / CASE_RECORD)
    except (InputError, OSError) as error:
        return {"error": str(error)}


def _run_case(directory: Path, request: dict[str, Any]) -> None:
    """Simulate if requested, track, evaluate, and write the record that marks the case as complete."""
    from ..track import track

    options = request["options"]
    _prepare_directory(directory, request["paths"])
    # Hash the inputs first, so that the next run detects a file that changes during this one.
    request_hash = _hash_request(request)
    if is_simulated(options):
        options = _simulate_case(options, directory / "simulation", request["method"])
    planes = [options[column] for column in ("plane1", "plane2") if column in options]
    track(planes, method=request["method"], out=directory, **select_keywords(options, *TRACKING_OPTIONS))
    summary = _evaluate_case(directory, options)
    with atomic_output_file(directory / CASE_RECORD) as path:
        write_json(path, {"request": request_hash, "results": _hash_results(directory), **summary})


def _prepare_directory(directory: Path, input_paths: Iterable[str]) -> None:
    validate_output_directory(directory, (CASE_RECORD, METRICS), inputs=input_paths)
    (directory / CASE_RECORD).unlink(missing_ok=True)
    archive_edited_files(directory / RUN_RECORD, input_paths)


def _hash_request(request: dict[str, Any]) -> str:
    """Return a digest of the request and its files' contents, because the paths may identify a patient."""
    checksums = [compute_checksum(path) for path in map(Path, request["paths"]) if path.exists()]
    return hashlib.sha256(json.dumps([request, checksums], sort_keys=True).encode()).hexdigest()


def _hash_results(directory: Path) -> dict[str, str]:
    return {name: compute_checksum(directory / name) for name in (TRAJECTORY, RUN_RECORD)}


def _search_placement(directory: Path, request: dict[str, Any]) -> None:
    """Write a record with the probe pose that a case's simulation selects, without rendering a frame."""
    from ..simulate import simulate

    request_hash = _hash_request(request)
    placement = simulate(**_select_simulation_keywords(request["options"])).placement
    assert placement is not None
    with atomic_output_file(directory / CASE_RECORD) as path:
        write_json(path, {"request": request_hash, "results": {}, "figures": {}, "probe_pose": placement.to_pose()})


def _select_simulation_keywords(options: dict[str, Any]) -> dict[str, Any]:
    trace_keywords = {"trace_columns": options.get("columns"), "sample_rate": options.get("sample_rate")}
    return select_keywords(options, *SIMULATION_OPTIONS) | trace_keywords


def _simulate_case(options: dict[str, Any], case_directory: Path, method: str) -> dict[str, Any]:
    """Write a case directory, and return the options that track and evaluate it."""
    from ..simulate import simulate

    simulate(out=case_directory, **_select_simulation_keywords(options))
    consumed_columns = get_columns(*SIMULATION_OPTIONS, TraceOptions)
    remaining_options = {column: value for column, value in options.items() if column not in consumed_columns}
    return add_case_files(remaining_options, case_directory, method)


def _evaluate_case(directory: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Write `metrics.json` if there is a ground truth, and return the case's entries in the summary."""
    from ...qa.cohort import SCORES, compute_case_metrics
    from ...qa.evaluation import TrackingEvaluation
    from ..evaluate import evaluate_saved_run, write_metrics

    record = RunRecord.read(directory)
    alignment = Alignment(**select_keywords(options, Alignment))
    false_lock_mm = Tolerances(**select_keywords(options, Tolerances)).false_lock_mm
    truth, columns, sample_rate = map(options.get, ("truth", "columns", "sample_rate"))
    evaluation = evaluate_saved_run(directory, record, truth, columns, alignment, false_lock_mm, None, sample_rate)
    assert isinstance(evaluation, TrackingEvaluation)
    planned_ras = None if record.relative_motion else np.array(record.planned_ras)
    metrics = compute_case_metrics(evaluation.trajectory, evaluation.ground_truth, planned_ras)
    if evaluation.metrics is not None:
        write_metrics(evaluation.metrics, directory)
        metrics |= {name: value for name, value in evaluation.metrics.to_dict().items() if name in SCORES}
    return {"figures": metrics, "simulated": record.simulation is not None, "surrogate": record.surrogate}


def _exit_when_parent_exits(parent_pid: int) -> None:
    """An orphan of a killed study would write into the directories of the run that resumes it."""
    while os.getppid() == parent_pid or os.name == "nt":  # Windows does not reparent an orphan.
        time.sleep(POLL_INTERVAL_S)
    os._exit(1)


def _serve_requests() -> None:
    """Answer each line of standard input with one line. An unexpected exception ends the process."""
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # Libraries print to standard output.
        for message in map(json.loads, sys.stdin):
            error_message = ""
            run_request = _search_placement if message["is_placement_search"] else _run_case
            try:
                run_request(Path(message["directory"]), message["request"])
            except (InputError, OSError) as error:
                error_message = " ".join(str(error).splitlines())
            print(json.dumps({"error": error_message}), file=replies, flush=True)


if __name__ == "__main__":
    threading.Thread(target=_exit_when_parent_exits, args=[int(sys.argv[1])], daemon=True).start()
    _serve_requests()
