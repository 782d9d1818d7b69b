import numpy as np
import pytest

from crosstrack.data import Estimate, Frame, FramePair
from crosstrack.data.tracking_status import FailedCheck, Localization
from crosstrack.io.results.live_log import LiveLog
from crosstrack.io.traces import read_trajectory
from support.phantom import CENTER, make_plane


@pytest.mark.parametrize(
    ("localization", "failed_check"),
    [(Localization.OPERATOR, FailedCheck.NONE), (Localization.NONE, FailedCheck.LOOPED_IMAGES)],
)
def test_live_log_keeps_localization_and_failed_check(tmp_path, localization, failed_check):
    frame = Frame(np.eye(8), 1.5, make_plane(CENTER, (-1, 0, 0), shape=(8, 8)))
    log = LiveLog(tmp_path)

    log.append_row(FramePair((frame, None)), Estimate(1.5, CENTER, False, 0.5, localization, failed_check), {})
    trajectory = read_trajectory(tmp_path / "trajectory.csv")
    (estimate,), _ = log.close()

    assert (estimate.localization, estimate.failed_check) == (localization, failed_check)
    assert (trajectory.localizations[0], trajectory.failed_checks[0]) == (localization, failed_check)
