"""The metrics of a study as a function of each swept setting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .cohort import CaseResult, Cohort


@dataclass(frozen=True)
class Sweep:
    """The completed cases at each value of one setting.

    Parameters
    ----------
    setting : str
        A column of the study table, or a parameter of the method.
    values : list of str
        In increasing order if they are numbers, and otherwise in the order of the table.
    numbers : list of float, or None
        The values, if all are numbers.
    cases : dict
        For each method, its cases at each of `values`. Only those combinations of the other settings are included
        that completed at every value that has a result, so that a failure does not bias the curve.
    """

    setting: str
    values: list[str]
    numbers: list[float] | None
    cases: dict[str, list[list[CaseResult]]]

    def get_values(self, method: str, metric: str) -> list[list[float]]:
        """Return a metric of the cases at each value that have it."""
        return [
            [value for case in cases if (value := case.metrics.get(metric)) is not None] for cases in self.cases[method]
        ]

    def compute_means(self, method: str, metric: str) -> list[float | None]:
        """Return the mean of a metric at each value; None where no case has it."""
        return [float(np.mean(values)) if values else None for values in self.get_values(method, metric)]


def list_sweeps(cohort: Cohort) -> list[Sweep]:
    """Return a sweep for each swept setting. Rows that sweep the same values are pooled, and seeds are replicates."""
    cases_by_row: dict[int, list[CaseResult]] = {}
    for case in cohort.outcomes:
        cases_by_row.setdefault(case.line_number, []).append(case)
    pooled_cases: dict[tuple[str, tuple[str, ...]], list[CaseResult]] = {}
    for cases in cases_by_row.values():
        columns = [column for column in cases[0].sweep if column != "method"]
        for column in [column for column in columns if column != "seed"] or columns:
            values = tuple(dict.fromkeys(case.sweep[column] for case in cases))
            pooled_cases.setdefault((column, values), []).extend(cases)
    sweeps = [_build_sweep(column, list(values), cases) for (column, values), cases in pooled_cases.items()]
    return [sweep for sweep in sweeps if sweep.cases]


def _build_sweep(column: str, values: list[str], cases: Sequence[CaseResult]) -> Sweep:
    combinations_by_method: dict[str, dict[tuple, dict[str, CaseResult]]] = {}
    for case in (case for case in cases if not case.error):
        method = case.method.split()[0] if column == "set" else case.method
        other_settings = (case.line_number, *(value for name, value in case.sweep.items() if name != column))
        combinations_by_method.setdefault(method, {}).setdefault(other_settings, {})[case.sweep[column]] = case

    setting, labels = column, [value or "default" for value in values]
    names = {value.partition("=")[0].strip() for value in values}
    if column == "set" and len(names) == 1 and all(value.count("=") == 1 for value in values):
        setting, labels = names.pop(), [value.partition("=")[2].strip() for value in values]
    numbers = _parse_numbers(labels)
    order = list(range(len(values))) if numbers is None else np.argsort(numbers).tolist()

    cases_by_method = {}
    for method, combinations in combinations_by_method.items():
        completed_values = {value for combination in combinations.values() for value in combination}
        complete = [combination for combination in combinations.values() if combination.keys() == completed_values]
        cases_by_method[method] = [
            [combination[values[index]] for combination in complete if values[index] in combination] for index in order
        ]
    return Sweep(setting, [labels[index] for index in order], numbers and sorted(numbers), cases_by_method)


def _parse_numbers(labels: Sequence[str]) -> list[float] | None:
    try:
        numbers = [float(label) for label in labels]
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None
