"""The model's position in the first frame pair, proposed for the operator to confirm."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..data import FramePair, TumorModel, Volume
from ..data.tracking_status import Localization
from .methods import create_tracker

MAX_SEARCH_S = 4.0
"""About one respiratory cycle, after which further frames rarely show more of the tumor."""


class StartProposal(NamedTuple):
    """The model's (3,) centroid in the first frame pair, in RAS mm, and whether the images support it."""

    position_ras: np.ndarray
    is_localized: bool


def iter_start_proposals(
    model: TumorModel, pairs: Iterable[FramePair], reference_volume: Volume | None = None
) -> Iterator[StartProposal]:
    """Yield a proposal for each frame pair, until one is localized or `MAX_SEARCH_S` has passed.

    The default tracker may need several frames to localize the tumor. A second tracker measures the tissue's
    displacement since the first pair, which is subtracted from the localized position.

    Parameters
    ----------
    model : TumorModel
        The tumor at its planned position.
    pairs : iterable of FramePair
    reference_volume : Volume, optional
        As for `create_tracker`.
    """
    tumor_tracker = create_tracker(model, reference_volume=reference_volume)
    tissue_tracker = create_tracker(model, confirmed_start_ras=model.centroid_ras)
    first_time_s = None
    for pair in pairs:
        first_time_s = pair.time_s if first_time_s is None else first_time_s
        estimate = tumor_tracker.step(pair)
        displacement_ras = tissue_tracker.step(pair).position_ras - model.centroid_ras
        is_localized = estimate.localization != Localization.NONE
        yield StartProposal(estimate.position_ras - displacement_ras, is_localized)
        if is_localized or pair.time_s - first_time_s >= MAX_SEARCH_S:
            return
