"""Repeat the CrossTrack paper's experiment on a CT, and compare the results with its Tables 1 and 2."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import __version__
from ..data import Recording
from ..data.affine import validate_point
from ..errors import error_context
from ..io.atomic import atomic_output_directory, validate_output_directory
from ..io.results.json_files import write_json
from ..io.results.provenance import describe_input
from ..io.results.run_record import FORMAT_VERSION
from ..io.tables.writer import write_table
from ..io.volumes import read_volume
from ..progress import Progress, no_progress
from ..qa.tracking_metrics import compute_tracking_metrics
from ..simulation.case import Case
from ..simulation.experiment import PAPER_SETTINGS, SEQUENCES, find_liver_center, simulate_paper_cases
from ..simulation.summary import describe_case
from ..tracking.methods import DEFAULT_METHOD
from .tracking_run import TrackingRun

type ExperimentRun = dict[str, Any]


class TableRow(NamedTuple):
    """A method, the plane indices of each of its runs, and the published distance, precision and recall."""

    method: str
    plane_sets: list[list[int]]
    published_values: tuple[float | None, ...] = (None, None, None)
    parameters: Mapping[str, float] | None = None


_AS_PUBLISHED = {"extended": 0}
ROWS = {
    "Random Walks": TableRow("random-walks", [[0, 1]], (0.98, 100.0, 98.42), _AS_PUBLISHED),
    "Random Walks, extended": TableRow("random-walks", [[0, 1]]),
    "Graph Cuts": TableRow("graph-cuts", [[0, 1]], (2.16, 99.31, 98.02), _AS_PUBLISHED),
    "Graph Cuts, extended": TableRow("graph-cuts", [[0, 1]]),
    "Single plane": TableRow("random-walks", [[0], [1]], (3.32, 99.90, 86.11), _AS_PUBLISHED),
    "Single plane, extended": TableRow("random-walks", [[0], [1]]),
    "Baseline": TableRow("baseline", [[0, 1]], (5.80, 100.0, 54.98), _AS_PUBLISHED),
    "Baseline, extended": TableRow("baseline", [[0, 1]]),
    "Default tracker": TableRow(DEFAULT_METHOD, [[0, 1]]),
}
_TABLES = {
    "Table 1: the two segmentation methods": ("Random Walks", "Graph Cuts"),
    "Table 2: two planes, one plane and the baseline": ("Random Walks", "Single plane", "Baseline", "Default tracker"),
}
_METRIC_KEYS = {"distance_px": "paper_distance_px", "precision": "precision", "recall": "paper_recall"}


def experiment(
    ct: str | Path,
    *,
    at: ArrayLike | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    progress: Progress = no_progress,
) -> list[ExperimentRun]:
    """Simulate the paper's six sequences, and track each with every method.

    Parameters
    ----------
    ct : path
        An abdominal CT.
    at : (3,) array, optional
        The point (RAS, mm) around which the tumors are embedded; by default the center of the liver.
    seed : int
    out : path, optional
        The directory for `tables.md`, `runs.csv` and `experiment.json`; by default nothing is written.

    Returns
    -------
    list of dict
        A row for each run, with `sequence`, `row`, `planes`, `distance_px`, `precision` and `recall`, and
        `mean_mm` over the in-plane frames. `tables` formats them as the paper's tables.
    """
    if out is not None:
        validate_output_directory(out, ("tables.md", "runs.csv", "experiment.json"), inputs=[ct])
    settings = replace(PAPER_SETTINGS, seed=seed)
    volume = read_volume(ct)
    with error_context(ct):
        center_ras = find_liver_center(volume) if at is None else validate_point(at, "The tumor position")
        cases = dict(simulate_paper_cases(volume, center_ras, settings))
    runs: list[ExperimentRun] = []
    for name, case in cases.items():
        for run in _iter_method_runs(case):
            runs.append({"sequence": name, **run})
            progress(len(runs), len(SEQUENCES) * sum(len(row.plane_sets) for row in ROWS.values()))
    if out is not None:
        with atomic_output_directory(out) as directory:
            (directory / "tables.md").write_text(format_tables(runs) + "\n", encoding="utf-8")
            write_table(directory / "runs.csv", {name: [run[name] for run in runs] for name in runs[0]})
            record = {
                "format": FORMAT_VERSION,
                "version": __version__,
                "inputs": [describe_input("ct", ct)],
                "at_ras": center_ras,
                "sequences": {name: describe_case(case) for name, case in cases.items()},
            }
            write_json(directory / "experiment.json", record)
    return runs


def compute_table_row(runs: Sequence[Mapping[str, Any]], row: str) -> list[float | None]:
    """Return the mean distance, precision and recall of one of `ROWS`, each followed by its published value."""
    cells: list[float | None] = []
    for name, published_value in zip(_METRIC_KEYS, ROWS[row].published_values, strict=True):
        values = [run[name] for run in runs if run["row"] == row and run[name] is not None]
        cells += [float(np.mean(values)) if values else None, published_value]
    return cells


def format_tables(runs: Sequence[Mapping[str, Any]]) -> str:
    """Return the paper's two tables in Markdown. As in the paper, each value is the mean over the sequences."""
    lines = []
    for title, row_prefixes in _TABLES.items():
        header = "| Method | Distance (pixels) | Paper | Precision (%) | Paper | Recall (%) | Paper |"
        lines += [f"{title}\n", header, "| --- |" + " ---: |" * 6]
        for row in (row for row in ROWS if row.startswith(row_prefixes)):
            cells = ["-" if value is None else f"{value:.2f}" for value in compute_table_row(runs, row)]
            lines.append(f"| {row} | {' | '.join(cells)} |")
        lines.append("")
    lines.append("The paper's methods run as published, except in the rows marked 'extended'.")
    lines.append(
        f"A pixel is {PAPER_SETTINGS.pixel_mm:g} mm. The paper gives no voxel size, and its data are not these."
    )
    return "\n".join(lines)


def _iter_method_runs(case: Case) -> Iterator[ExperimentRun]:
    recordings = [
        Recording.from_arrays([frame.pixels for frame in recording], recording.times_s, recording.planes[0])
        for recording in case.recordings
    ]
    for row, (method, plane_sets, _, parameters) in ROWS.items():
        for plane_indices in plane_sets:
            run = TrackingRun(case.model, method, parameters=parameters)
            list(run.iter_estimates([recordings[index] for index in plane_indices]))
            metrics = compute_tracking_metrics(run.trajectory, case.truth, pixel_mm=case.settings.pixel_mm)
            planes = " and ".join(str(index + 1) for index in plane_indices)
            values_by_name = {name: metrics[key] for name, key in _METRIC_KEYS.items()}
            yield {"row": row, "planes": planes, **values_by_name, "mean_mm": metrics["mean_mm"]}
