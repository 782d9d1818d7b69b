"""The inputs and settings of probe planning. Imports no numerical library, so that `--help` starts quickly."""

# ruff: noqa: RUF009 (`declare_option` only wraps `dataclasses.field`)

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..options import SERIES_DESCRIPTION, OptionGroup, StructureOptions, declare_option, get_options
from ..qa.settings import Tolerances
from ..simulation.settings import Rows, SimulationSettings, Vector

PATIENT_POSITIONS = ("HFS", "HFP", "FFS", "FFP", "HFDL", "HFDR", "FFDL", "FFDR")

_ANGLE_LIMITS = (-360, 360)
_input_option = partial(declare_option, group="inputs")
_treatment_option = partial(declare_option, group="treatment")
_criterion_option = partial(declare_option, group="criteria of a trackable tumor")


def _reuse_simulation_option(keyword: str, default: Any = None) -> Any:
    option = get_options(SimulationSettings)[keyword]
    attributes = vars(replace(option, group="assumptions")) | {
        "default": option.default if default is None else default
    }
    return declare_option(**attributes)


@dataclass(frozen=True)
class PlanInputs(StructureOptions):
    """The files from which a plan is computed."""

    ct: str | Path | None = _input_option(None, "a CT in HU: a DICOM directory, NRRD, NIfTI or MHA", Path, ("PATH",))
    four_dct: str | Path | None = _input_option(
        None, "instead of a CT, a 4DCT: a sequence file or a directory", Path, ("PATH",), column="4dct"
    )
    series: str | None = _input_option(None, SERIES_DESCRIPTION, str, ("LIST",))
    reference_phase: float | None = _input_option(
        None, "4DCT: the phase on which the tumor was contoured, unless its file specifies it", components=("PERCENT",)
    )
    motion_result: str | Path | None = _input_option(
        None, "4DCT: a result of the command motion, whose registration and tumor are reused", Path, ("DIR",)
    )
    trace: str | Path | None = _input_option(
        None, "CT: the tumor's displacement from the first sample; 4DCT: the signal that selects the phase", Path
    )
    rtplan: str | Path | None = _treatment_option(None, "DICOM RT Plan with the beams and the isocenter", Path)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.ct is None) == (self.four_dct is None):
            raise InputError("Specify either a CT (`ct`) or a 4DCT (`four_dct`).")
        if self.motion_result is not None and self.ct is not None:
            raise InputError("`motion_result` requires a 4DCT. Specify `four_dct` instead of `ct`.")
        if self.tumor is None and self.motion_result is None:
            raise InputError("Specify a tumor file (`tumor`).")

    @property
    def files(self) -> list[tuple[str, str | Path | None]]:
        """The role and path of each input."""
        images = [("ct", self.ct), ("4dct", self.four_dct), ("motion", self.motion_result)]
        return [*images, ("tumor", self.tumor), ("trace", self.trace), ("rtplan", self.rtplan)]


@dataclass(frozen=True)
class PlanSettings(OptionGroup):
    """The beams if there is no RT Plan, the assumptions of the prediction, and its criteria.

    Examples
    --------
    >>> PlanSettings(gantry_angles=[0, 90], patient_position="hfp").patient_position
    'HFP'
    """

    gantry_angles: tuple[float, ...] = _treatment_option(
        (), "instead of an RT Plan, static fields (IEC 61217)", float, ("DEG",), _ANGLE_LIMITS, is_repeated=True
    )
    couch_angles: tuple[float, ...] = _treatment_option(
        (),
        "couch rotation: one for all beams, or one for each gantry angle and then each arc (default: 0)",
        float,
        ("DEG",),
        _ANGLE_LIMITS,
        is_repeated=True,
    )
    arc: Rows = _treatment_option(
        (),
        "instead of an RT Plan, a clockwise arc, as in 181 179",
        float,
        ("FROM", "TO"),
        _ANGLE_LIMITS,
        is_repeated=True,
    )
    patient_position: str | None = _treatment_option(
        None, "treatment position (default: the RT Plan's, else the CT's, else HFS)", str, choices=PATIENT_POSITIONS
    )

    transducer: str = _reuse_simulation_option("transducer")
    lesion: str = _reuse_simulation_option("lesion")
    echo_db: float = _reuse_simulation_option("echo_db")
    amplitude_mm: Vector = _reuse_simulation_option("amplitude_mm")
    period_s: float = _reuse_simulation_option("period_s")
    setup_error_mm: Vector = _reuse_simulation_option("setup_error_mm", (2, -1.5, 2))
    shape_error_mm: float = _reuse_simulation_option("shape_error_mm", 0.3)
    seed: int = _reuse_simulation_option("seed")
    placement_count: int = declare_option(
        3, "number of placements to simulate", int, limits=(1, 10), group="assumptions"
    )

    max_mean_mm: float = _criterion_option(
        Tolerances.mean_mm, "mean error", float, ("MM",), (0, 100), column="max_mean"
    )
    max_p95_mm: float = _criterion_option(
        Tolerances.p95_mm, "95th percentile of the error", float, ("MM",), (0, 100), column="max_p95"
    )
    min_duty_cycle: float = _criterion_option(Tolerances.visible, "frames tracked", float, ("PERCENT",), (1, 100))

    def __post_init__(self) -> None:
        super().__post_init__()
        beam_count = len(self.gantry_angles) + len(self.arc)
        if len(self.couch_angles) not in (0, min(beam_count, 1), beam_count):
            raise InputError(
                f"The option `couch_angles` has {len(self.couch_angles)} values, but `gantry_angles` and `arc` specify "
                f"{beam_count} beams; expected one value for all beams or one for each."
            )
