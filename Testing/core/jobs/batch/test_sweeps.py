from concurrent.futures import Future

import pytest

from crosstrack.jobs.batch.placement import group_by_placement
from crosstrack.jobs.batch.runner import _fix_placements
from crosstrack.jobs.batch.study_table import read_study
from crosstrack.qa.cohort import CaseResult, Cohort
from crosstrack.qa.sweeps import list_sweeps
from crosstrack.reports.cohort import render_cohort_page


def read_cases(directory, columns, cells):
    (directory / "study.csv").write_text(f"ct;{columns}\nct.nrrd;{cells}\n")
    return read_study(directory / "study.csv")


def make_cohort(cases, errors_mm):
    """None is a failed case."""
    return Cohort(
        [
            CaseResult(
                case.name,
                "",
                case.tracker_label,
                "",
                {},
                {"mean_mm": error_mm},
                "" if error_mm else "failed",
                sweep=case.sweep,
            )
            for case, error_mm in zip(cases, errors_mm, strict=True)
        ]
    )


@pytest.mark.parametrize(
    ("columns", "cells", "expected_groups"),
    [
        ("at;diameter;method", "1 2 3;10|20;fusion|baseline", [[0, 1, 2, 3]]),
        ("at;diameter", "1 2 3|4 5 6;10|20", [[0, 1], [2, 3]]),
        ("at;method", "1 2 3;fusion|baseline", []),
        ("at;tilt", "1 2 3;0 0 0|0 0 10", []),
        ("at;diameter;beam", "1 2 3;10|20;0 -1 0", []),
    ],
)
def test_sweep_shares_placement_per_target(tmp_path, columns, cells, expected_groups):
    assert group_by_placement(read_cases(tmp_path, columns, cells)) == expected_groups


def test_sweep_takes_placement_of_first_valid_case(tmp_path):
    def submit_search(case):
        future, diameter_mm = Future(), case.options["diameter_mm"]
        future.set_result({"error": "too small"} if diameter_mm == 1 else {"probe_pose": [diameter_mm] * 7})
        return future

    cases = _fix_placements(read_cases(tmp_path, "at;diameter;tilt", "1 2 3;1|20|30;0 0 5"), submit_search)
    assert [case.error or case.options["probe_pose"][0] for case in cases] == ["too small", 20, 20]
    assert "tilt_deg" not in cases[1].options


def test_sweep_averages_complete_replicates_in_numeric_order(tmp_path):
    cases = read_cases(tmp_path, "at;echo_db;seed", "1 2 3;-3 dB|-10,5;1|2|3")
    (sweep,) = list_sweeps(make_cohort(cases, [1.0, 3.0, None, 4.0, 6.0, 50.0]))
    assert (sweep.setting, sweep.numbers, sweep.compute_means("fusion", "mean_mm")) == ("echo_db", [-10.5, -3], [5, 2])


@pytest.mark.parametrize(
    ("column", "cell", "expected_csv"),
    [
        ("set", "search_mm=20|search_mm=5", 'search_mm,"Mean error (mm), fusion"\n5.0000,2.0000\n20.0000,1.0000\n'),
        ("shape", "ball|pear", 'shape,"Mean error (mm), fusion"\nball,1.0000\npear,2.0000\n'),
    ],
)
def test_summary_plots_error_against_swept_setting(tmp_path, column, cell, expected_csv):
    page = render_cohort_page(make_cohort(read_cases(tmp_path, f"at;{column}", f"1 2 3;{cell}"), [1.0, 2.0]))
    assert page.charts["chart-mean-error"].encode_csv().decode() == expected_csv
