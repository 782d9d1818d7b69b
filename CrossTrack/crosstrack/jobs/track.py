"""Track a tumor through recordings in files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data import Trajectory
from ..data.pairing import pair_frame_indices
from ..io.results.simulation import read_simulation_summary
from ..io.results.tracking import validate_tracking_output
from ..options import ImageOptions, ModelOptions, TrackerOptions, document_options, split_options
from ..progress import Progress, no_progress
from .inputs import ImageSource, ModelSource
from .tracking_run import TrackingRun

_log = logging.getLogger(__name__)


@document_options(ModelOptions, TrackerOptions, ImageOptions)
def track(
    planes: str | Path | Sequence[str | Path],
    tumor: str | Path | None = None,
    *,
    out: str | Path | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Trajectory:
    """Track a tumor in 3D through one or two image planes.

    Parameters
    ----------
    planes : path or sequence of path
        One recording per plane, or one that contains both.
    out : path, optional
        The result directory; by default nothing is written.
    progress : callable, optional

    Returns
    -------
    Trajectory
        A position in room coordinates (RAS, mm) for each frame pair. Its `collect_warnings` are logged.

    Raises
    ------
    InputError
        If an input cannot be used, or the result would replace a file of the user's. `out` is then unchanged.
    """
    model_source, tracker_options, image_options = split_options(
        {"tumor": tumor, **options}, ModelSource, TrackerOptions, ImageOptions
    )
    image_source = ImageSource([planes] if isinstance(planes, str | Path) else planes, image_options)
    recordings = image_source.open_recordings()
    model_source.validate_position(recordings)
    if out is not None:
        validate_tracking_output(out, [*image_source.input_paths, *model_source.input_paths])

    run = TrackingRun.from_source(model_source, tracker_options)
    estimates = run.iter_estimates(recordings)
    if model_source.relative_motion:
        _log.warning("No plan is registered to the images: the result is relative motion about the start position.")
    pair_count = 0 if progress is no_progress else len(pair_frame_indices(recordings))
    for completed_count, _ in enumerate(estimates, start=1):
        progress(completed_count, pair_count)

    trajectory = run.trajectory
    for message in trajectory.collect_warnings():
        _log.warning(message)
    if out is not None:
        inputs = image_source.describe_inputs() + model_source.describe_inputs()
        simulation = next(filter(None, map(read_simulation_summary, image_source.paths)), None)
        fields = image_source.get_record_fields() | model_source.get_record_fields()
        run.save(out, inputs, simulation=simulation, **fields)
    return trajectory
