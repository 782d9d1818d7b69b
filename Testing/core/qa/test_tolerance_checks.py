import numpy as np
import pytest

from crosstrack import InputError
from crosstrack.data import Trace
from crosstrack.qa.evaluation import RunConditions, evaluate_tracking
from crosstrack.qa.settings import Alignment, Tolerances
from crosstrack.qa.tolerance_checks import check_tracking
from support.breathing import make_irregular_trace, make_trajectory

FRAMES = np.arange(100)
MOTION = make_irregular_trace(10)


def check_run(errors_mm=0.5, visible=True, areas=100.0, covered=None, frame_count=100, fps=10, **tolerances):
    """Check a run with errors along R, whose ground truth covers the first `covered` frames."""
    motion = make_irregular_trace(frame_count / fps, fps)
    ones = np.ones(frame_count)
    trajectory = make_trajectory(motion.times_s, motion.positions_ras + np.outer(errors_mm * ones, [1, 0, 0]), visible)
    areas = None if areas is None else (areas * ones)[:covered, None]
    truth = Trace(motion.times_s[:covered], motion.positions_ras[:covered], areas)
    return check_tracking(evaluate_tracking(trajectory, truth), Tolerances(**tolerances))


@pytest.mark.parametrize(
    ("run", "expected_failures"),
    [
        ({}, []),
        ({"errors_mm": 1.0}, []),
        ({"errors_mm": 1.004}, ["Mean error"]),
        ({"errors_mm": 1.2, "mean_mm": 1.5}, []),
        ({"errors_mm": np.where(FRAMES < 10, 2.5, 0.1)}, ["95th percentile"]),
        ({"errors_mm": np.where(FRAMES == 0, 3.5, 0.1)}, ["False locks"]),
        ({"areas": np.where(FRAMES < 6, 0, 100)}, ["Positive predictive value"]),
        ({"visible": FRAMES > 10}, ["Sensitivity"]),
        ({"visible": False, "areas": None}, ["Frames tracked"]),
    ],
)
def test_check_tracking_applies_each_tolerance(run, expected_failures):
    verdict = check_run(**run)
    assert [check.label for check in verdict.checks if check.passed is False] == expected_failures
    assert verdict.outcome == ("fail" if expected_failures else "pass")


@pytest.mark.parametrize(
    ("run", "expected_reason"),
    [
        pytest.param(
            {"frame_count": 450, "visible": np.arange(450) == 7, "areas": 100.0 * (np.arange(450) == 7)},
            "tracked in 1 of 450 frames",
            id="one_visible_frame",
        ),
        pytest.param(
            {"covered": 50, "visible": FRAMES < 50, "errors_mm": np.where(FRAMES < 50, 0.5, 35)},
            "covers 50 of 100",
            id="lost_in_uncovered_half",
        ),
        pytest.param({"covered": 94}, "covers 94 of 100", id="uncovered_percentage"),
        pytest.param({"frame_count": 1000, "covered": 970}, "covers 970 of 1000", id="uncovered_duration"),
        pytest.param(
            {"visible": FRAMES < 49, "areas": 100.0 * (FRAMES < 49)}, "in 49 of 100", id="mostly_out_of_plane"
        ),
        pytest.param({"areas": 0.0, "visible": False}, "in 0 of 100", id="never_in_plane"),
        pytest.param({"frame_count": 19, "fps": 2}, "in 19 of 19", id="few_frames"),
        pytest.param({"frame_count": 60, "fps": 30}, "in 60 of 60", id="short_run"),
    ],
)
def test_check_tracking_requires_sufficient_evidence(run, expected_reason):
    verdict = check_run(**run)
    assert verdict.outcome == "inconclusive"
    assert expected_reason in verdict.reason
    assert not any(check.passed for check in verdict.checks)


@pytest.mark.parametrize(
    ("positions_ras", "alignment"),
    [
        pytest.param(MOTION.positions_ras, None, id="identical"),
        pytest.param(MOTION.positions_ras.round(2), None, id="two_decimals"),
        pytest.param(MOTION.positions_ras.round(1), None, id="one_decimal"),
        pytest.param(MOTION.positions_ras + 40, Alignment(fit_origin=True), id="translated"),
    ],
)
def test_check_tracking_rejects_copy_of_trajectory_as_truth(positions_ras, alignment):
    trajectory = make_trajectory(MOTION.times_s, MOTION.positions_ras)
    verdict = check_tracking(
        evaluate_tracking(trajectory, Trace(MOTION.times_s, positions_ras), alignment), Tolerances()
    )
    assert (verdict.outcome, verdict.reason) == ("inconclusive", "The ground truth is not independent of the tracker.")


@pytest.mark.parametrize(
    ("truth", "localization", "keywords", "expected_headline"),
    [
        (MOTION, "model", {}, "Pass"),
        (MOTION, "operator", {}, "Pass (surrogate)"),
        (MOTION, "model", {"conditions": RunConditions(simulation={})}, "Pass (simulated data)"),
        (MOTION, "model", {"conditions": RunConditions(is_complete=False)}, "Pass (incomplete run)"),
        (MOTION, "model", {"conditions": RunConditions(relative_motion=True)}, "Pass (relative motion)"),
        (MOTION, "model", {"alignment": Alignment(fit_origin=True)}, "Pass (fitted origin)"),
        (MOTION, "model", {"alignment": Alignment(fit_offset=True)}, "Pass (fitted time offset)"),
        (Trace(MOTION.times_s, np.zeros((100, 3))), "model", {}, "Pass (static target)"),
    ],
)
def test_check_tracking_qualifies_headline(truth, localization, keywords, expected_headline):
    noise_mm = np.random.default_rng(0).normal(0, 0.03, (100, 3))
    trajectory = make_trajectory(truth.times_s, truth.positions_ras + noise_mm, localizations=localization)
    assert check_tracking(evaluate_tracking(trajectory, truth, **keywords), Tolerances()).headline == expected_headline


@pytest.mark.parametrize(("visible", "expected_outcome"), [(True, "inconclusive"), (False, "fail")])
def test_check_tracking_requires_ground_truth(visible, expected_outcome):
    verdict = check_tracking(
        evaluate_tracking(make_trajectory(MOTION.times_s, MOTION.positions_ras, visible)), Tolerances()
    )
    assert verdict.outcome == expected_outcome
    assert "no claim about accuracy" in verdict.reason


@pytest.mark.parametrize("tolerance", [{"mean_mm": -1}, {"recall": 101}, {"dice": 85}, {"p95_mm": np.nan}])
def test_tolerances_reject_invalid_values(tolerance):
    with pytest.raises(InputError, match=f"`{next(iter(tolerance))}` must be"):
        Tolerances(**tolerance)
