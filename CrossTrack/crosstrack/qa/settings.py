"""The options of an evaluation and a report: ground-truth alignment, tolerances and beam parameters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..options import RAS, OptionGroup, declare_option

FALSE_LOCK_MM = 3.0
ASSUMED_LATENCY_S = 0.3
MAX_LATENCY_S = 2.0

_OPPOSITE_DIRECTIONS = str.maketrans("RLAPSI", "LRPAIS")


@dataclass(frozen=True)
class Alignment(OptionGroup):
    """The mapping of a phantom's programmed trace to the frames' clock and to room coordinates, without scaling.

    Parameters
    ----------
    time_offset_s : float
        Added to the ground truth's times.
    origin_ras : three numbers
        Room position of the ground truth's origin, in mm.
    axes : str
        Positive direction of each of the ground truth's three columns: "LSA", or equivalently "-R,S,A".
    fit_offset, fit_origin : bool
        Fit these to the tracked motion. A fitted offset hides latency; a fitted origin hides calibration bias.

    Examples
    --------
    >>> Alignment(axes="-r, s, a").axes
    'LSA'
    """

    time_offset_s: float = declare_option(0.0, "added to the ground truth's times", float, ("S",), column="time_offset")
    origin_ras: Sequence[float] = declare_option(
        (0.0, 0.0, 0.0), "room position of the ground truth's origin", float, RAS, column="origin"
    )
    axes: str = declare_option("RAS", "positive direction of each of the three columns, as in LSA", str, ("XYZ",))
    fit_offset: bool = declare_option(False, "fit the time offset; this hides latency", bool)
    fit_origin: bool = declare_option(False, "fit the origin; this hides calibration bias", bool)

    def __post_init__(self) -> None:
        super().__post_init__()
        unsigned = re.sub(r"-\s*(\w)", lambda match: match[1].translate(_OPPOSITE_DIRECTIONS), self.axes.upper())
        axes = re.sub(r"[\s,;+]", "", unsigned)
        if sorted(axes.translate(str.maketrans("LPI", "RAS"))) != sorted("RAS"):
            raise InputError(f"The axes must name one each of R/L, A/P and S/I, as in LSA, but are '{self.axes}'.")
        object.__setattr__(self, "axes", axes)


def _declare_tolerance(default: float, description: str, column: str, unit: str, maximum: float = 100_000) -> Any:
    return declare_option(default, description, float, (unit,), (0, maximum), column=column)


@dataclass(frozen=True)
class Tolerances(OptionGroup):
    """The limits of a report's verdict. The defaults are a starting point, not a clinical protocol.

    Parameters
    ----------
    mean_mm, p95_mm, false_locks : float
        Upper limits of the mean error, its 95th percentile and the number of false locks.
    false_lock_mm : float
        A visible frame with a larger error is a false lock.
    precision, recall, visible : float
        Lower limits, in percent, of the positive predictive value, the sensitivity and the frames tracked.
    dice : float
        Lower limit of the mean Dice coefficient of contours.
    outline_mm, hausdorff95_mm : float
        Upper limits of the mean absolute distance and the HD95 of contours.
    """

    mean_mm: float = _declare_tolerance(1.0, "mean error", "max_mean", "MM")
    p95_mm: float = _declare_tolerance(2.0, "95th percentile of the error", "max_p95", "MM")
    false_locks: float = _declare_tolerance(0, "number of false locks", "max_false_locks", "N")
    false_lock_mm: float = _declare_tolerance(
        FALSE_LOCK_MM, "error above which a visible frame is a false lock", "", "MM"
    )
    precision: float = _declare_tolerance(95.0, "positive predictive value", "min_precision", "PERCENT", 100)
    recall: float = _declare_tolerance(90.0, "sensitivity", "min_recall", "PERCENT", 100)
    visible: float = _declare_tolerance(
        80.0, "frames tracked, if sensitivity is unknown", "min_visible", "PERCENT", 100
    )
    dice: float = _declare_tolerance(0.85, "contours: mean Dice coefficient", "min_dice", "DICE", 1)
    outline_mm: float = _declare_tolerance(2.0, "contours: mean absolute distance", "max_outline", "MM")
    hausdorff95_mm: float = _declare_tolerance(5.0, "contours: HD95", "max_hausdorff95", "MM")


@dataclass(frozen=True)
class Beam(OptionGroup):
    """The treatment machine's parameters for the comparison of motion-management strategies.

    Parameters
    ----------
    latency_s : float, optional
        From an image to the beam's response. By default `ASSUMED_LATENCY_S`, labeled as assumed.
    gate_mm : float
        The gate is open within this distance of end-exhale, along the principal axis of the motion.
    """

    latency_s: float | None = declare_option(
        None,
        f"from image to beam (default: {ASSUMED_LATENCY_S:g}, labeled as assumed)",
        float,
        ("S",),
        column="latency",
    )
    gate_mm: float = declare_option(3.0, "gating window around end-exhale", float, ("MM",), column="gate")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.delay_s <= MAX_LATENCY_S:
            raise InputError(f"The latency must be 0 to {MAX_LATENCY_S:g} seconds (not ms), but is {self.delay_s:g}.")
        if self.gate_mm <= 0:
            raise InputError(f"The gate must be a positive number of mm, but is {self.gate_mm:g}.")

    @property
    def delay_s(self) -> float:
        """The specified or else the assumed latency."""
        return ASSUMED_LATENCY_S if self.latency_s is None else self.latency_s


@dataclass(frozen=True)
class CommissioningTolerances(OptionGroup):
    """The limits of a commissioning record, besides those of `Tolerances`. The defaults are not a clinical protocol.

    Parameters
    ----------
    static_mm, jitter_mm : float
        Upper limits of the 3D error of each static position, and of the RMS variation about it.
    scale_percent, nonlinearity_mm : float
        Upper limits of each axis's scale error, and of the largest residual of the linear fit.
    amplitude_percent, latency_s : float
        Upper limits of the magnitude of a moving target's amplitude error, and of the latency.
    change_mm, change_percent, change_s : float
        Upper limits of the change from the baseline of a distance, of a scale or amplitude error, and of the latency.
    """

    static_mm: float = _declare_tolerance(1.0, "3D error of each static position", "max_static", "MM")
    jitter_mm: float = _declare_tolerance(0.5, "RMS variation at a static position", "max_jitter", "MM")
    scale_percent: float = _declare_tolerance(2.0, "scale error of each axis", "max_scale", "PERCENT", 100)
    nonlinearity_mm: float = _declare_tolerance(0.5, "residual of the linear fit", "max_nonlinearity", "MM")
    amplitude_percent: float = _declare_tolerance(5.0, "amplitude error in motion", "max_amplitude", "PERCENT", 100)
    latency_s: float = _declare_tolerance(0.5, "latency", "max_latency", "S", MAX_LATENCY_S)
    change_mm: float = _declare_tolerance(0.5, "change of a distance from the baseline", "max_change_mm", "MM")
    change_percent: float = _declare_tolerance(
        2.0, "change of a scale or amplitude error from the baseline", "max_change_percent", "PERCENT", 100
    )
    change_s: float = _declare_tolerance(
        0.05, "change of the latency from the baseline", "max_change_s", "S", MAX_LATENCY_S
    )
