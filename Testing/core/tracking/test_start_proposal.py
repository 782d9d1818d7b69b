from dataclasses import replace

import numpy as np
import pytest

from crosstrack.data import pair_by_time
from crosstrack.tracking.start_proposal import MAX_SEARCH_S, iter_start_proposals
from support.phantom import make_moving_sphere


def test_iter_start_proposals_refers_late_localization_to_first_pair():
    options = {"seconds": 2, "fps": 10, "offset_mm": (2, -3, 1), "period_s": 3}
    invisible, visible = (make_moving_sphere(contrast_db=contrast_db, **options) for contrast_db in (0, -10))
    pairs = [*list(pair_by_time(invisible.recordings))[:10], *list(pair_by_time(visible.recordings))[10:]]

    proposals = list(iter_start_proposals(visible.model, pairs))

    assert len(proposals) > 10
    assert proposals[-1].is_localized
    assert proposals[-1].position_ras == pytest.approx(visible.truth.positions_ras[0], abs=0.7)


def test_iter_start_proposals_stops_without_localization():
    phantom = make_moving_sphere(seconds=6, fps=2)
    blank_images = np.zeros((12, *phantom.recordings[0].planes[0].shape), np.uint8)
    recordings = [replace(recording, read_pixels=lambda: blank_images) for recording in phantom.recordings]

    proposals = list(iter_start_proposals(phantom.model, pair_by_time(recordings)))

    assert [proposal.is_localized for proposal in proposals] == [False] * round(2 * MAX_SEARCH_S + 1)
