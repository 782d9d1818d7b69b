"""The files that a live run appends to. Memory use is constant, and every row survives a kill."""

import itertools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ...data import Estimate, FramePair, ImagePlane, Trajectory
from ...data.tracking_status import FailedCheck, Localization
from ..tables.writer import format_cell
from .tracking import TRAJECTORY

SENT = "sent.csv"
_POSE_SIZE = 18  # the 4 x 4 matrix and the shape; all zero without a valid frame
_ESTIMATE_SIZE = 8
_LOCALIZATIONS = list(Localization)
_FAILED_CHECKS = list(FailedCheck)


class CsvAppender:
    """Writes each row of a CSV file in one unbuffered call. `mode` is that of `open`."""

    def __init__(self, path: Path, mode: str) -> None:
        self._file = path.open(mode, buffering=0)

    def append_row(self, row: Mapping[str, object]) -> None:
        """Write the values of `row`, preceded by its keys if the file is empty."""
        header = "" if self._file.tell() else ",".join(row) + "\n"
        self._file.write((header + ",".join(map(format_cell, row.values())) + "\n").encode())

    def close(self) -> None:
        self._file.close()


class LiveLog:
    """Appends to `trajectory.csv` and `sent.csv`, and spools the estimates and poses for the final result.

    `result_directory` must hold the run's empty result.
    """

    def __init__(self, result_directory: Path) -> None:
        self.row_count = 0
        self._sent_table = CsvAppender(result_directory / SENT, "xb")
        self._trajectory_table = CsvAppender(result_directory / TRAJECTORY, "wb")
        self._spool = tempfile.TemporaryFile(dir=result_directory)  # noqa: SIM115

    def append_row(self, pair: FramePair, estimate: Estimate, sent_columns: Mapping[str, object]) -> None:
        """Log one frame pair. `sent_columns` are those of `sent.csv` after ``frame`` and ``time_s``."""
        row = {name: column[0] for name, column in Trajectory.from_estimates([estimate]).columns().items()}
        self._trajectory_table.append_row(row | {"frame": self.row_count})
        self._sent_table.append_row({"frame": self.row_count, "time_s": estimate.time_s, **sent_columns})

        poses = np.zeros((len(pair.frames), _POSE_SIZE))
        for plane_index, frame in pair.get_valid_frames():
            poses[plane_index] = (*frame.plane.ijk_to_ras.flat, *frame.plane.shape)
        self._spool.write(np.append(_encode_estimate(estimate), poses).tobytes())
        self.row_count += 1

    def close(self) -> tuple[list[Estimate], list[tuple[ImagePlane | None, ...]]]:
        """Close the files, and return each pair's estimate and the poses of its planes."""
        self._trajectory_table.close()
        self._sent_table.close()
        with self._spool:
            self._spool.seek(0)
            rows = np.frombuffer(self._spool.read()).reshape(self.row_count, -1)
        estimates = list(map(_decode_estimate, rows[:, :_ESTIMATE_SIZE]))
        poses_by_plane = rows[:, _ESTIMATE_SIZE:].reshape(self.row_count, -1, _POSE_SIZE).swapaxes(0, 1)
        return estimates, list(zip(*map(_decode_poses, poses_by_plane), strict=True))


def _encode_estimate(estimate: Estimate) -> list[float]:
    status_indices = _LOCALIZATIONS.index(estimate.localization), _FAILED_CHECKS.index(estimate.failed_check)
    return [estimate.time_s, *estimate.position_ras, estimate.visible, estimate.sigma_mm, *status_indices]


def _decode_estimate(values: np.ndarray) -> Estimate:
    time_s, *position_ras, visible, sigma_mm, localization_index, check_index = values
    statuses = _LOCALIZATIONS[int(localization_index)], _FAILED_CHECKS[int(check_index)]
    return Estimate(time_s, np.array(position_ras), bool(visible), sigma_mm, *statuses)


def _decode_poses(poses: np.ndarray) -> Iterator[ImagePlane | None]:
    """Yield one plane's poses, as the same object while the probe is stationary."""
    for (*matrix, row_count, column_count), repeats in itertools.groupby(poses, key=tuple):
        plane = ImagePlane(np.reshape(matrix, (4, 4)), (int(row_count), int(column_count))) if row_count else None
        yield from (plane for _ in repeats)
