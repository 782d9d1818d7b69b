"""Run a tracker over a case in memory."""

from crosstrack import Trajectory, create_tracker, pair_by_time
from crosstrack.qa.tracking_metrics import compute_tracking_metrics


def create_case_tracker(case, method=None, localization="model"):
    """`localization` is "model", "operator" (the true first position is confirmed) or "reference"."""
    return create_tracker(
        case.model,
        method,
        confirmed_start_ras=case.truth.positions_ras[0] if localization == "operator" else None,
        reference_volume=case.reference_volume if localization == "reference" else None,
    )


def run_tracker(case, method=None, localization="model"):
    tracker = create_case_tracker(case, method, localization)
    return Trajectory.from_estimates([tracker.step(pair) for pair in pair_by_time(case.recordings)])


def track_and_score(case, method=None, localization="model"):
    return compute_tracking_metrics(run_tracker(case, method, localization), case.truth)
