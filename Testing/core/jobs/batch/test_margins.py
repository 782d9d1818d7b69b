import numpy as np
import pytest

from crosstrack import Trace
from crosstrack.qa.cohort import CaseResult, Cohort, compute_case_metrics
from crosstrack.qa.margins import compute_van_herk_margin
from support.breathing import make_trajectory


def test_margin_follows_van_herk_recipe_per_axis():
    margin = compute_van_herk_margin(
        [("a", [1, 0, 5], [1, 2, 0]), ("b", [3, 0, 5], [5, 2, 0]), ("c", [5, 0, 5], [7, 2, 0])]
    )
    assert margin.mean_mm == pytest.approx([3, 0, 5])
    # Along R, Sigma is the SD of 1, 3 and 5, and sigma the root of (1 + 25 + 49) / 3.
    assert margin.margin_mm == pytest.approx([2.5 * 2 + 0.7 * 5, 0.7 * 2, 0])
    assert margin.systematic_error_percent == pytest.approx(50)


def test_margin_counts_interfraction_variation_as_random():
    margin = compute_van_herk_margin([("a", [-3] * 3, [4] * 3), ("a", [3] * 3, [4] * 3), ("b", [0] * 3, [5] * 3)])
    assert margin.patients == 2
    assert (margin.systematic_mm, margin.random_mm) == (pytest.approx([0] * 3), pytest.approx([5] * 3))


def test_margin_requires_two_patients():
    assert compute_van_herk_margin([("a", [1] * 3, [1] * 3), ("a", [2] * 3, [1] * 3)]) is None


def test_case_metrics_use_visible_errors_and_all_displacements():
    times_s, true_ras = np.arange(3.0), np.outer([0, 3, 6], [0, 0, 1])
    trajectory = make_trajectory(times_s, true_ras + np.outer([1, 3, 50], [1, 0, 0]), np.array([True, True, False]))
    metrics = compute_case_metrics(trajectory, Trace(times_s, true_ras), np.array([0, 0, 1]))
    assert (metrics["error_mean_r_mm"], metrics["error_sd_r_mm"]) == (2, 1)
    assert (metrics["displacement_mean_s_mm"], metrics["displacement_sd_s_mm"]) == pytest.approx((2, 6**0.5))
    assert "error_mean_r_mm" not in compute_case_metrics(trajectory, None, np.zeros(3))


def test_cohort_margin_separates_methods():
    def make_case(patient, method, mean_mm):
        metrics = {f"error_{name}_{axis}_mm": mean_mm * (name == "mean") for name in ("mean", "sd") for axis in "ras"}
        return CaseResult(patient, patient, method, "", {}, metrics)

    cohort = Cohort([make_case("a", "fusion", 0), make_case("b", "fusion", 2), make_case("c", "baseline", 90)])
    assert cohort.margin("fusion").systematic_mm == pytest.approx([2**0.5] * 3)
    assert cohort.margin("baseline") is None
