"""The default tracker's targets, on the bi-plane cases of the public data."""

import numpy as np
import pytest

from support import perturbations
from support.tracking import run_tracker, track_and_score


@pytest.fixture(scope="module")
def cases(data):
    return {path.parent.name: perturbations.load_case(path.parent) for path in data.glob("biplane/*/truth.csv")}


@pytest.mark.parametrize(
    ("group", "count", "max_errors_mm", "min_recall"),
    [("paper", 6, (0.25, 0.15, 0.6), 99), ("clinic", 4, (0.8, 0.3, 1.4), 97)],
)
def test_tracker_meets_accuracy_limits_on_simulated_cases(cases, group, count, max_errors_mm, min_recall):
    runs = [track_and_score(case) for name, case in cases.items() if name.startswith(group)]
    means = {key: np.mean([run[key] for run in runs]) for key in ("mean_mm", "motion_mm", "p95_mm", "recall")}
    assert len(runs) == count
    assert np.less_equal(list(means.values()), (*max_errors_mm, 100)).all(), means
    assert means["recall"] >= min_recall
    assert {(run["precision"], run["false_locks"]) for run in runs} == {(100, 0)}


@pytest.mark.parametrize("name", ["paper-both-gone", "paper-long-gap"])
def test_tracker_starts_with_tumor_out_of_plane(cases, name):
    metrics = track_and_score(perturbations.reorder_frames(cases[name], np.arange(28, 120)))
    assert metrics["false_locks"] == 0
    assert metrics["recall"] > 70


def test_tracker_has_no_false_lock_after_blank_frames(cases):
    assert (
        track_and_score(perturbations.replace_images(cases["paper-both-gone"], 1.5, 2.5, lambda f: 0 * f.pixels))[
            "false_locks"
        ]
        == 0
    )


@pytest.mark.parametrize(("localization", "max_mean_mm"), [("operator", 0.5), ("reference", 0.6)])
@pytest.mark.parametrize("name", ["glioma08-large", "glioma23-erratic", "glioma27-regular"])
def test_tracker_meets_accuracy_limits_on_real_ultrasound(data, name, localization, max_mean_mm):
    metrics = track_and_score(perturbations.load_case(data / "real-ultrasound" / name), localization=localization)

    assert metrics["mean_mm"] < max_mean_mm
    assert metrics["recall"] >= 97
    assert metrics["false_locks"] == 0


def test_tracker_localizes_distinct_real_lesion_from_model(data):
    metrics = track_and_score(perturbations.load_case(data / "real-ultrasound" / "glioma23-regular"))

    assert metrics["mean_mm"] < 1.5
    assert metrics["recall"] >= 70


def test_tracker_withholds_healthy_liver(data):
    assert not run_tracker(perturbations.load_case(data / "real-ultrasound" / "tumor-free-liver1")).visible.any()


@pytest.mark.parametrize("name", ["scanner-halo", "scanner-combined", "scanner-despeckled"])
def test_tracker_localizes_rimmed_or_despeckled_lesion(cases, name):
    metrics = track_and_score(cases[name])

    assert metrics["recall"] >= 80
    assert metrics["false_locks"] == 0
