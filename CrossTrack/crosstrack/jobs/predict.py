"""The `predict` job: forecast a motion trace in a file."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..data import Trace
from ..data.trajectory import POSITION_COLUMNS
from ..errors import InputError
from ..io.atomic import atomic_output_file, validate_output_file
from ..io.results.ownership import register_own_file
from ..io.tables.writer import write_table
from ..io.traces import read_trace, read_visible
from ..progress import Progress, no_progress
from ..qa.prediction import compute_rms_error_mm, forecast_trace, hold_last_sample

_FORECAST_HEADER = b"time_s,r_mm,a_mm,s_mm\n"
_ROUNDING_ERROR = 1e-4


@dataclass(frozen=True)
class Prediction:
    """The forecast (n, 3) for each of a trace's times (n,), its RMS error, and that of holding the last position.

    The errors are over the measured samples after the warm-up, and NaN if there are none.
    """

    times_s: np.ndarray
    positions_ras: np.ndarray
    rms_mm: float
    holding_rms_mm: float


def predict(
    trace: str | Path,
    horizon_s: float,
    *,
    columns: str | None = None,
    sample_rate: float | None = None,
    out: str | Path | None = None,
    progress: Progress = no_progress,
) -> Prediction:
    """Forecast each sample of a trace from the samples at least `horizon_s` older.

    Parameters
    ----------
    trace : path
        Any motion trace. Rows with 0 in a `visible` column are forecast, but not used as measurements.
    horizon_s : float
        The latency to compensate, in seconds.
    columns, sample_rate : optional
        As in `read_trace`.
    out : path, optional
        The CSV file to write, with `time_s,r_mm,a_mm,s_mm`. It may replace only an earlier forecast.
    """
    motion = read_trace(trace, columns, sample_rate)
    if out is not None:
        if _is_forecast_of(Path(out), motion):
            register_own_file(Path(out))
        validate_output_file(out, [trace])
    visible = read_visible(trace)
    forecasts = forecast_trace(motion, horizon_s, visible, progress)
    if out is not None:
        with atomic_output_file(out) as staging_path:
            write_table(
                staging_path, {"time_s": motion.times_s, **dict(zip(POSITION_COLUMNS, forecasts.T, strict=True))}
            )
    rms_mm = compute_rms_error_mm(motion, forecasts, visible)
    holding_rms_mm = compute_rms_error_mm(motion, hold_last_sample(motion, horizon_s, visible), visible)
    return Prediction(motion.times_s, forecasts, rms_mm, holding_rms_mm)


def _is_forecast_of(path: Path, motion: Trace) -> bool:
    """Recognize a forecast that the index does not list, as from version 0.1.0 or from another computer.

    It has the times of `motion`, and lags it: the first position is held for longer than in `motion`.
    """
    with suppress(InputError, OSError), path.open("rb") as file:
        if file.read(len(_FORECAST_HEADER)) != _FORECAST_HEADER:
            return False
        forecast = read_trace(path)
        if len(forecast) != len(motion) or np.abs(forecast.times_s - motion.times_s).max() > _ROUNDING_ERROR:
            return False
        forecast_onset, motion_onset = (
            np.argmax(np.abs(trace.positions_ras - motion.positions_ras[0]).max(axis=1) > _ROUNDING_ERROR)
            for trace in (forecast, motion)
        )
        return bool(forecast_onset > motion_onset > 0)
    return False
