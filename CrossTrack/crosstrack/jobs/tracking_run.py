"""One run of a 3D tracker, stepped by the source of the frames: files, Slicer's timer or a live stream."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data import Estimate, FramePair, ImagePlane, Recording, Trajectory, TumorModel, Volume, pair_by_time
from ..data.tracking_status import Localization
from ..io.atomic import atomic_output_directory
from ..io.results.json_files import write_json
from ..io.results.provenance import InputRecord
from ..io.results.run_record import METRICS, RunRecord
from ..io.results.tracking import STALE_PATTERNS, write_track_result
from ..options import TrackerOptions
from ..tracking.methods import DEFAULT_METHOD, create_tracker
from ..tracking.validation import validate_recordings

if TYPE_CHECKING:
    from .inputs import ModelSource

_log = logging.getLogger(__name__)


class TrackingRun:
    """A tracker and its estimates so far, which can be saved at any point.

    The parameters are those of `create_tracker`.

    Attributes
    ----------
    start_ras : (3,) ndarray
        The confirmed start, the start hint, or else the planned position.
    localization : Localization
        The source of the offset that the tracker was given.
    parameters : dict
        All of the method's parameters.
    estimates : list of Estimate
    planes : list of tuple
        For each estimate, the pose of each plane; None where the plane had no valid frame.
    """

    def __init__(
        self,
        model: TumorModel,
        method: str | None = None,
        *,
        start_ras: ArrayLike | None = None,
        confirmed_start_ras: ArrayLike | None = None,
        reference_volume: Volume | None = None,
        parameters: Mapping[str, float] | None = None,
    ) -> None:
        self.model = model
        self.method = method or DEFAULT_METHOD
        self.tracker = create_tracker(
            model,
            self.method,
            start_ras=start_ras,
            confirmed_start_ras=confirmed_start_ras,
            reference_volume=reference_volume,
            parameters=parameters,
        )
        self.parameters = asdict(self.tracker.parameters)
        self.localization = Localization.MODEL if reference_volume is None else Localization.REFERENCE
        if confirmed_start_ras is not None:
            self.localization = Localization.OPERATOR
            start_ras = confirmed_start_ras
        self.start_ras = np.array(model.centroid_ras if start_ras is None else start_ras, dtype=float)
        self.estimates: list[Estimate] = []
        self.planes: list[tuple[ImagePlane | None, ...]] = []

    @classmethod
    def from_source(cls, source: "ModelSource", options: TrackerOptions) -> Self:
        """Read the model and the reference volume, and create the tracker."""
        return cls(
            source.model,
            options.method,
            start_ras=source.start_ras,
            confirmed_start_ras=source.confirmed_start_ras,
            reference_volume=source.read_reference_volume(),
            parameters=options.parameters,
        )

    @classmethod
    def from_saved(
        cls,
        model: TumorModel,
        method: str,
        estimates: Iterable[Estimate],
        planes: Iterable[tuple[ImagePlane | None, ...]],
        *,
        start_ras: ArrayLike,
        parameters: Mapping[str, Any],
        localization: str = Localization.MODEL,
    ) -> Self:
        """Restore a finished run from the values of its attributes. It can be saved, but has no tracker to step."""
        run = cls.__new__(cls)
        run.model = model
        run.method = method
        run.parameters = dict(parameters)
        run.localization = Localization(localization)
        run.start_ras = np.array(start_ras, dtype=float)
        run.estimates = list(estimates)
        run.planes = list(planes)
        return run

    @property
    def trajectory(self) -> Trajectory:
        """The estimates so far."""
        return Trajectory.from_estimates(self.estimates)

    def step(self, pair: FramePair) -> Estimate:
        """Track one frame pair, and store and return the estimate."""
        estimate = self.tracker.step(pair)
        self.estimates.append(estimate)
        self.planes.append(tuple(frame.plane if frame is not None and frame.valid else None for frame in pair.frames))
        return estimate

    def iter_estimates(self, recordings: Sequence[Recording]) -> Iterator[Estimate]:
        """Validate the recordings immediately, and return an iterator that tracks one frame pair per item."""
        validate_recordings(recordings, self.model, self.start_ras)
        if len(recordings) == 1 and self.method == DEFAULT_METHOD and self.localization == Localization.MODEL:
            _log.warning("One plane barely constrains the out-of-plane position, so few frames will be visible.")
        return map(self.step, pair_by_time(recordings))

    def build_record(self, inputs: Iterable[InputRecord] = (), *, command: str = "track", **fields: Any) -> RunRecord:
        """Return the run's record. `fields` are further fields of `RunRecord`."""
        return RunRecord(
            command,
            self.method,
            self.parameters,
            list(inputs),
            segment=self.model.name,
            planned_ras=self.model.centroid_ras.tolist(),
            start_ras=self.start_ras.tolist(),
            localization=str(self.localization),
            surrogate=self.localization == Localization.OPERATOR,
            **fields,
        )

    def save(
        self,
        output_directory: str | Path,
        inputs: Iterable[InputRecord] = (),
        *,
        metrics: Mapping[str, Any] | None = None,
        keep_previous: bool = False,
        **fields: Any,
    ) -> None:
        """Write the result directory atomically.

        Parameters
        ----------
        output_directory : path
        inputs, **fields
            As for `build_record`.
        metrics : mapping, optional
            The content of `metrics.json`, to be written in the same transaction.
        keep_previous : bool
            As for `atomic_output_directory`.
        """
        with atomic_output_directory(output_directory, STALE_PATTERNS, keep_previous=keep_previous) as directory:
            write_track_result(directory, self.trajectory, self.model, self.planes)
            self.build_record(inputs, **fields).write(directory)
            if metrics is not None:
                write_json(directory / METRICS, metrics)
