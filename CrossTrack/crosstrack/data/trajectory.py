"""The output of a 3D tracker."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .tracking_status import (
    FAILED_CHECK_MESSAGES,
    NOT_LOCALIZED_MESSAGE,
    SURROGATE_MESSAGE,
    FailedCheck,
    Localization,
)

POSITION_COLUMNS = ("r_mm", "a_mm", "s_mm")


@dataclass(frozen=True, eq=False)
class Estimate:
    """A tracker's estimate for one frame pair.

    Parameters
    ----------
    time_s : float
        Time of the pair's newest frame.
    position_ras : (3,) ndarray
        Best estimate of the position of the model's centroid, in mm, whether visible or not.
    visible : bool
        True only if the images support that position.
    sigma_mm : float
        Expected (RMS) 3D error; NaN for a method that does not estimate it.
    localization : Localization
        Source of the offset between the tissue and the model.
    failed_check : FailedCheck
        The integrity check that failed on this pair, if any.
    """

    time_s: float
    position_ras: np.ndarray
    visible: bool
    sigma_mm: float = float("nan")
    localization: Localization = Localization.MODEL
    failed_check: FailedCheck = FailedCheck.NONE


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The estimates of a run, as arrays with one row per frame pair.

    Parameters
    ----------
    times_s, visible, sigmas_mm : (n,) ndarray
    positions_ras : (n, 3) ndarray
    localizations : (n,) ndarray of str, optional
        `Localization` values; by default ``"model"``.
    failed_checks : (n,) ndarray of str, optional
        `FailedCheck` values; by default empty strings.
    """

    times_s: np.ndarray
    positions_ras: np.ndarray
    visible: np.ndarray
    sigmas_mm: np.ndarray
    localizations: np.ndarray = field(default_factory=lambda: np.array(Localization.MODEL))
    failed_checks: np.ndarray = field(default_factory=lambda: np.array(FailedCheck.NONE))

    def __post_init__(self) -> None:
        for name in ("localizations", "failed_checks"):
            object.__setattr__(self, name, np.broadcast_to(np.asarray(getattr(self, name), dtype=str), len(self)))

    @classmethod
    def from_estimates(cls, estimates: Sequence[Estimate]) -> "Trajectory":
        return cls(
            np.array([estimate.time_s for estimate in estimates], dtype=float),
            np.array([estimate.position_ras for estimate in estimates], dtype=float).reshape(-1, 3),
            np.array([estimate.visible for estimate in estimates], dtype=bool),
            np.array([estimate.sigma_mm for estimate in estimates], dtype=float),
            np.array([estimate.localization for estimate in estimates], dtype=str),
            np.array([estimate.failed_check for estimate in estimates], dtype=str),
        )

    def __len__(self) -> int:
        return len(self.times_s)

    @property
    def is_surrogate(self) -> bool:
        """Whether the positions depend on the operator's confirmed start instead of a detection."""
        return bool((self.localizations == Localization.OPERATOR).any())

    def columns(self) -> dict[str, np.ndarray]:
        """Return the columns of `trajectory.csv`, in order."""
        return {
            "frame": np.arange(len(self)),
            "time_s": self.times_s,
            **dict(zip(POSITION_COLUMNS, self.positions_ras.T, strict=True)),
            "visible": self.visible.astype(int),
            "sigma_mm": self.sigmas_mm,
            "localization": self.localizations,
            "failed_check": self.failed_checks,
        }

    def collect_warnings(self) -> list[str]:
        """Return messages for the user about surrogate tracking, failed localization and failed integrity checks."""
        messages = [SURROGATE_MESSAGE] if self.is_surrogate else []
        if np.count_nonzero(self.localizations == Localization.NONE) > len(self) / 2:
            messages.append(NOT_LOCALIZED_MESSAGE)
        for check, message in FAILED_CHECK_MESSAGES.items():
            if (failed_indices := np.flatnonzero(self.failed_checks == check)).size:
                messages.append(
                    f"The integrity check '{check}' failed in {failed_indices.size} of {len(self)} frame pairs, "
                    f"first at {self.times_s[failed_indices[0]]:.2f} s. {message}"
                )
        return messages
