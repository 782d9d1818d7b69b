"""Run a study's cases in parallel, and summarize them."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ... import __version__
from ...errors import InputError
from ...io.atomic import LOCK_FILE, atomic_output_directory, lock_output_directory, validate_output_directory
from ...io.results.json_files import write_json
from ...io.results.run_record import FORMAT_VERSION
from ...io.tables.writer import write_table
from ...progress import Progress, no_progress
from ...qa.cohort import CaseResult, Cohort
from ...reports.cohort import render_cohort_page
from ...reports.render import Page, validate_charts_directory
from ...reports.signature import SignatureBlock
from .placement import apply_placement, group_by_placement
from .pool import WorkerPool
from .study_table import StudyCase, read_study
from .worker import run_isolated

SUMMARY_TABLE = "summary.csv"
SUMMARY_PAGE = "summary.html"
_STUDY_RECORD = "study.json"
_CONNECT_TIMEOUT_S = 10
_MAX_TIMEOUT_S = 1e6

type Submit = Callable[..., Future]
"""Schedules `run_isolated` with the given arguments."""

_log = logging.getLogger(__name__)


def batch(
    study: str | Path,
    *,
    out: str | Path,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout_s: float | None = None,
    signature: SignatureBlock | None = None,
    charts: str | Path | None = None,
    progress: Progress = no_progress,
) -> Cohort:
    """Track and evaluate every case of a study table, after simulating those that specify a CT.

    A failed case is reported and stops no other. A repeated call runs only the cases that are incomplete, or whose
    files, options or CrossTrack version have changed.

    Parameters
    ----------
    study : path
        One row per case, with columns named after the commands' options; see `crosstrack batch --help`.
    out : path
        The directory for `summary.csv`, `summary.html` and a result directory per case.
    jobs : int, optional
        The number of concurrent cases; by default one per core.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers have the same files at the same paths.
    timeout_s : float, optional
        A case that takes longer fails.
    signature, charts : optional
        As in `report`, for `summary.html`.
    progress : callable, optional

    Returns
    -------
    Cohort
        With `outcomes`, `failed` and `margin(method)`. Its error messages name files; those in the summary do not.

    Raises
    ------
    InputError
        If the table as a whole cannot be used, or the summary would replace a file of the user's. `out` is then
        unchanged.
    """
    validate_job_count(jobs, scheduler)
    if timeout_s is not None and not 0 < timeout_s < _MAX_TIMEOUT_S:
        raise InputError(f"The timeout must be between 0 and {_MAX_TIMEOUT_S:.0f} s, not {timeout_s:g}.")
    directory = Path(out).resolve()
    validate_output_directory(directory, (SUMMARY_TABLE, SUMMARY_PAGE, _STUDY_RECORD), inputs=[study])
    validate_charts_directory(charts)
    cases = read_study(study)

    with lock_output_directory(directory):
        results = run_cases(cases, directory, jobs, progress, scheduler, timeout_s)
        page = _write_summary(directory, Path(study).resolve(), cases, results, signature)
    page.write_charts(charts)
    return Cohort(results)


def validate_job_count(jobs: int | None, scheduler: str | None = None) -> None:
    """Raise `InputError` unless `jobs` is valid for `run_cases`."""
    if jobs is not None and (jobs < 1 or scheduler):
        raise InputError(f"The number of jobs must be at least 1, and omitted with a scheduler; found {jobs}.")


def run_cases(
    cases: Sequence[StudyCase],
    directory: Path,
    jobs: int | None,
    progress: Progress,
    scheduler: str | None = None,
    timeout_s: float | None = None,
) -> list[CaseResult]:
    """Run cases into an absolute, locked output directory. The other parameters are those of `batch`."""
    progress(0, len(cases))
    with _open_local_pool(jobs) if scheduler is None else _open_cluster(scheduler, directory) as submit:
        cases = _fix_placements(cases, lambda case: submit(case, str(directory), timeout_s, True))
        futures = [submit(case, str(directory), timeout_s) for case in cases]
        for completed_count, _ in enumerate(as_completed(futures), start=1):
            progress(completed_count, len(cases))
        return list(map(_build_case_result, cases, futures))


def _fix_placements(cases: Sequence[StudyCase], submit_search: Callable[[StudyCase], Future]) -> list[StudyCase]:
    """Give the cases of each sweep the placement of the first that can be simulated. Those before it fail."""
    cases = list(cases)
    groups = group_by_placement(cases)
    while groups:
        futures = [submit_search(cases[group[0]]) for group in groups]
        unresolved_groups: list[list[int]] = []
        for group, record in zip(groups, map(_get_record, futures), strict=True):
            if "error" in record:
                cases[group[0]] = replace(cases[group[0]], error=record["error"])
                unresolved_groups += filter(None, [group[1:]])
                continue
            for index in group:
                cases[index] = apply_placement(cases[index], record["probe_pose"])
        groups = unresolved_groups
    return cases


def _get_record(future: Future) -> dict[str, Any]:
    return future.result() if future.exception() is None else {"error": str(future.exception())}


def _build_case_result(case: StudyCase, future: Future) -> CaseResult:
    record = _get_record(future)
    return CaseResult(
        case.name,
        case.patient,
        case.tracker_label,
        "" if "error" in record else case.result_directory,
        case.labels,
        record.get("figures", {}),
        error=record.get("error", ""),
        reused=record.get("reused", False),
        simulated=record.get("simulated", False),
        surrogate=record.get("surrogate", False),
        origin_fitted=case.options.get("fit_origin", False),
        line_number=case.line_number,
        sweep=case.sweep,
        probe_pose=case.options.get("probe_pose"),
    )


def _write_summary(
    output_directory: Path,
    study_path: Path,
    cases: Sequence[StudyCase],
    results: Sequence[CaseResult],
    signature: SignatureBlock | None,
) -> Page:
    common_roles = {str(study_path): "study table", str(output_directory): "out"}
    cohort = Cohort(
        [
            replace(result, error=_redact_paths(result.error, common_roles | case.paths)) if result.error else result
            for case, result in zip(cases, results, strict=True)
        ]
    )
    page = render_cohort_page(cohort, signature)
    with atomic_output_directory(output_directory) as directory:
        write_table(directory / SUMMARY_TABLE, cohort.columns())
        page.write_html(directory / SUMMARY_PAGE)
        write_json(directory / _STUDY_RECORD, {"format": FORMAT_VERSION, "version": __version__})
    return page


def _redact_paths(message: str, roles_by_path: Mapping[str, str]) -> str:
    """Replace each input's path and name, and the names of the files in or beside it, by a placeholder."""
    replacements: dict[str, str] = {}
    for path, role in ((Path(text), role) for text, role in roles_by_path.items()):
        neighbors = [*path.glob("*"), *(file for file in path.parent.glob("*.*") if file.is_file())]
        replacements |= {file.name: "<file>" for file in neighbors if file.name not in replacements}
        replacements |= {f"'{file.stem}'": "<name>" for file in (path, *neighbors)}
        replacements.setdefault(str(path.parent), "<directory>")
        replacements[str(path)] = f"<{role}>"
        if path.suffix:
            replacements[path.name] = f"<{role}>"
    # An OSError quotes a path with repr, which doubles Windows' separators.
    replacements |= {repr(text)[1:-1]: value for text, value in replacements.items() if "\\" in text}
    names = sorted((text for text in replacements if text in message), key=len, reverse=True)
    if not names:
        return message
    pattern = rf"(?<!\w)({'|'.join(map(re.escape, names))})(?!\w)([/\\][^\s:'\"]*)?"
    return re.sub(pattern, lambda match: replacements[match[1]], message)


@contextmanager
def _open_local_pool(job_count: int | None) -> Iterator[Submit]:
    """Threads suffice, because each only waits for its case's process."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(job_count or core_count)
    workers = WorkerPool()
    try:
        yield lambda *arguments: pool.submit(partial(run_isolated, pool=workers), *arguments)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        workers.interrupt_requests()
        pool.shutdown()
        workers.close()


@contextmanager
def _open_cluster(address: str, output_directory: Path) -> Iterator[Submit]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("A scheduler requires Dask: pip install distributed.") from error
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler responds at this address ({error}).", address) from error
    with client:
        has_access_by_worker = client.run(os.path.isfile, str(output_directory / LOCK_FILE))
        if not has_access_by_worker:
            _log.warning("%s: The cluster has no workers yet. Waiting for them.", address)
        for worker, has_access in has_access_by_worker.items():
            if not has_access:
                raise InputError(f"The worker {worker} has no access. Use a shared file system.", output_directory)
        yield partial(client.get_executor(pure=False).submit, run_isolated)
