import pytest

from crosstrack.qa.cohort import CaseResult, Cohort, format_cohort_summary
from crosstrack.reports.cohort import render_cohort_page
from support.saved_results import Page


def make_case(name, method, mean_mm, visible_percent=100.0, **fields):
    metrics = {"frames": 100, "visible_percent": visible_percent, "mean_mm": mean_mm, "false_locks": 0}
    return CaseResult(name, name, method, "", {}, metrics, **fields)


COHORT = Cohort(
    [
        make_case("easy", "fusion", 0.4),
        make_case("hard", "fusion", 3.0),
        make_case("shadowed", "fusion", None, visible_percent=0.0, surrogate=True),
        make_case("easy", "baseline", 0.6),
        CaseResult("hard", "hard", "baseline", "", {}, error="Out of memory."),
    ]
)


@pytest.fixture
def page_text(tmp_path):
    render_cohort_page(COHORT).write(tmp_path / "summary.html")
    return Page(tmp_path / "summary.html").text


def test_cohort_summary_compares_methods_on_common_cases():
    summary = format_cohort_summary(COHORT)
    assert "fusion: mean error 0.40 mm" in summary
    assert "baseline: mean error 0.60 mm" in summary


def test_cohort_summary_counts_excluded_cases():
    summary = format_cohort_summary(COHORT)
    assert "fusion: 3 cases, 0 failed, 1 never tracked" in summary
    assert "baseline: 2 cases, 1 failed, 0 never tracked" in summary


def test_cohort_summary_omits_means_without_common_cases():
    summary = format_cohort_summary(Cohort([make_case("a", "fusion", 0.4), make_case("b", "baseline", 0.6)]))
    assert "cannot be compared" in summary
    assert " mm" not in summary


def test_cohort_page_compares_methods_on_common_cases(page_text):
    assert "Mean (mm) 1 0.40 0.60" in page_text


def test_cohort_page_states_untracked_and_surrogate_cases(page_text):
    assert "Cases never tracked: 1" in page_text
    assert "as a surrogate: 1" in page_text


def test_cohort_summary_omits_means_if_all_cases_failed():
    summary = format_cohort_summary(Cohort([CaseResult("a", "a", "fusion", "", {}, error="Out of memory.")]))
    assert summary == "fusion: 1 cases, 1 failed, 0 never tracked, 0 with a ground truth."
