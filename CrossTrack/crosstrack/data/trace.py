"""A position over time: a breathing trace, or the ground truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError


@dataclass(frozen=True, eq=False)
class Trace:
    """Positions in RAS mm at increasing times.

    Parameters
    ----------
    times_s : (n,) ndarray
    positions_ras : (n, 3) ndarray
    areas_mm2 : (n, planes) ndarray, optional
        The tumor's imaged cross-sections, if a ground truth has them.
    """

    times_s: np.ndarray
    positions_ras: np.ndarray
    areas_mm2: np.ndarray | None = None
    name: str = "trace"
    sources: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if len(self) == 0 or self.positions_ras.shape != (len(self), 3):
            raise InputError("The trace needs at least one sample, each with a time and R, A and S.", self.name)
        if not (np.isfinite(self.times_s).all() and np.isfinite(self.positions_ras).all()):
            raise InputError("The trace holds a time or position that is not a number.", self.name)
        backwards = np.flatnonzero(np.diff(self.times_s) < 0)
        if backwards.size:
            raise InputError(f"The trace's time runs backwards after {self.times_s[backwards[0]]:g} s.", self.name)

    def __len__(self) -> int:
        return len(self.times_s)

    @property
    def duration_s(self) -> float:
        return float(self.times_s[-1] - self.times_s[0])

    def at(self, times_s: ArrayLike) -> np.ndarray:
        """Interpolate the positions linearly. Beyond either end, that end's position holds."""
        times = np.asarray(times_s, dtype=float)
        return np.stack([np.interp(times, self.times_s, axis) for axis in self.positions_ras.T], axis=-1)
