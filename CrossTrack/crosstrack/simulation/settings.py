"""The inputs and settings of a simulation and of a 4DCT motion analysis, with their limits."""

# ruff: noqa: RUF009 (`declare_option` only wraps `dataclasses.field`)

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..options import RAS, SERIES_DESCRIPTION, OptionGroup, StructureOptions, declare_option, get_options
from .ultrasound.transducers import DEFAULT_TRANSDUCER, TRANSDUCERS

type Vector = tuple[float, float, float]
type Rows = tuple[tuple[float, ...], ...]

SHAPES = ("ball", "pear", "v", "two-bodies", "parts")
LESIONS = ("uniform", "rimmed", "mottled", "enhancing")
DEFAULT_GATE_PERCENT = (30.0, 70.0)
_VIEW_COMPONENTS = (*RAS, "BEAM_R", "BEAM_A", "BEAM_S", "ACROSS_R", "ACROSS_A", "ACROSS_S")
_POSE_COMPONENTS = (*RAS, "AXIS_R", "AXIS_A", "AXIS_S", "ROLL")
_ZERO = (0, 0, 0)

_run_option = partial(declare_option, group="run")
_tumor_option = partial(declare_option, group="tumor")
_motion_option = partial(declare_option, group="respiratory motion")
_probe_option = partial(declare_option, group="probe")
_image_option = partial(declare_option, group="image")
_artifact_option = partial(declare_option, group="artifacts")


@dataclass(frozen=True)
class MotionOptions(StructureOptions):
    """The inputs and the gating window of a 4DCT motion analysis."""

    four_dct: str | Path | None = declare_option(
        None, "a 4DCT in HU: a sequence file, a directory of phase volumes, or DICOM", Path, ("PATH",), column="4dct"
    )
    points: str | Path | None = declare_option(
        None, "points in the reference phase: a table with name,r_mm,a_mm,s_mm, or Slicer markups", Path
    )
    reference_phase: float | None = declare_option(
        None,
        "the phase on which the tumor and the points are defined, unless their file specifies it",
        components=("PERCENT",),
    )
    gate_percent: tuple[float, float] | None = declare_option(
        None,
        "inclusive phase range of the gated ITV, in percent; it may wrap, as in 80 20 (default: {:g} {:g})".format(
            *DEFAULT_GATE_PERCENT
        ),
        float,
        ("FROM", "TO"),
        (0, 100),
        column="gate",
    )
    series: str | None = declare_option(None, SERIES_DESCRIPTION, str, ("LIST",))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tumor is None and self.points is None:
            raise InputError("Specify a tumor file (`tumor`), a point file (`points`), or both.")

    @property
    def files(self) -> list[tuple[str, str | Path | None]]:
        """The role and path of each input."""
        return [("4dct", self.four_dct), ("tumor", self.tumor), ("points", self.points)]


@dataclass(frozen=True)
class SimulationInputs(StructureOptions):
    """The files from which a case is simulated, and the position of a synthetic tumor."""

    ct: str | Path | None = _run_option(None, "a CT in HU: a DICOM directory, NRRD, NIfTI or MHA", Path, ("PATH",))
    four_dct: str | Path | None = _run_option(
        None, "instead of a CT, a 4DCT: a sequence file or a directory", Path, ("PATH",), column="4dct"
    )
    series: str | None = _run_option(None, SERIES_DESCRIPTION, str, ("LIST",))
    save_4dct: bool = _run_option(
        False, "also write the deforming CT as a Slicer sequence: ten volumes over one cycle or over the trace", bool
    )
    at: Vector | None = _tumor_option(
        None, "embed a synthetic tumor, or the shape of the tumor file, at this position", float, RAS
    )
    reference_phase: float | None = _tumor_option(
        None,
        "4DCT: the phase on which the tumor was contoured, unless its file specifies it (default for a synthetic "
        "tumor: the first)",
        components=("PERCENT",),
    )
    outlines: Sequence[str | Path] = _tumor_option(
        (),
        "4DCT: the tumor in each phase, as the ground truth: one file per phase, a directory, a sequence of masks, "
        "or one file with a segment per phase",
        Path,
        ("PATH",),
        is_repeated=True,
    )
    motion_result: str | Path | None = _tumor_option(
        None,
        "4DCT: a result of the command motion, whose registration, tumor and reference phase are reused",
        Path,
        ("DIR",),
    )
    placement: str | Path | None = _probe_option(
        None, "a result of the command plan, or its placements.json, which sets the probe's pose and type", Path
    )
    placement_rank: int | None = _probe_option(
        None, "which of its placements, counted from the best (default: 1)", int, limits=(1, 1000)
    )
    trace: str | Path | None = _motion_option(
        None, "CT: the tumor's displacement from the first sample; 4DCT: the signal that selects the phase", Path
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.ct is None) == (self.four_dct is None):
            raise InputError("Specify either a CT (`ct`) or a 4DCT (`four_dct`).")
        if self.outlines and (self.ct is not None or self.at is not None):
            raise InputError(
                "Per-phase contours (`outlines`) require the patient's own tumor in a 4DCT. Omit `ct` and `at`."
            )
        if self.motion_result is not None and (self.ct is not None or self.at is not None):
            raise InputError("`motion_result` requires the patient's own tumor in a 4DCT. Omit `ct` and `at`.")
        if self.placement_rank is not None and self.placement is None:
            raise InputError("The option `placement_rank` requires `placement`, a result of the command plan.")
        if self.at is None and self.tumor is None and self.motion_result is None and not self.outlines:
            raise InputError("Specify a tumor file (`tumor`), or the position of a synthetic tumor (`at`).")

    @property
    def files(self) -> list[tuple[str, str | Path | None]]:
        """The role and path of each input."""
        single_files = [("ct", self.ct), ("4dct", self.four_dct), ("tumor", self.tumor), ("trace", self.trace)]
        results = [("motion", self.motion_result), ("placement", self.placement)]
        return [*single_files, *results, *(("outline", path) for path in self.outlines)]


@dataclass(frozen=True)
class SimulationSettings(OptionGroup):
    """The parameters of a simulation. Levels in dB are relative to the soft tissue around the tumor.

    Examples
    --------
    >>> SimulationSettings(amplitude_mm=[0, 2, -8]).amplitude_mm
    (0.0, 2.0, -8.0)
    """

    seconds: float | None = _run_option(None, "duration (default: 7, or the trace's, up to 60)", limits=(0.001, 7200))
    fps: float = _run_option(30.0, "frame pairs per second", limits=(0.1, 200))
    seed: int = _run_option(0, "seed of the speckle, the noise and all other random values", int, limits=(0, 2**32))

    shape: str = _tumor_option("ball", "shape of a synthetic tumor", str, choices=SHAPES)
    diameter_mm: float = _tumor_option(20.0, "largest extent of a synthetic tumor", limits=(3, 150))
    orientation_deg: Vector = _tumor_option(_ZERO, "rotation of a synthetic tumor per axis", float, RAS, (-360, 360))
    hu_offset: float = _tumor_option(30.0, "a synthetic tumor's HU above its surroundings", limits=(-1000, 2000))
    echo_db: float = _tumor_option(-10.0, "assumed echogenicity: below 0 hypoechoic, 0 isoechoic", limits=(-40, 30))
    lesion: str = _tumor_option("uniform", "echo pattern of the tumor", str, choices=LESIONS)
    shape_error_mm: float = _tumor_option(0.0, "RMS distance of the true surface from the model's", limits=(0, 3))
    setup_error_mm: Vector = _tumor_option(_ZERO, "offset of the patient from the plan", float, RAS, (-50, 50))

    period_s: float = _motion_option(4.0, "respiratory period, without a trace", limits=(0.5, 60))
    amplitude_mm: Vector = _motion_option((1, 4, -12), "CT: tumor displacement at end-inhale", float, RAS, (-60, 60))
    exponent: int = _motion_option(2, "CT: n of the cos^2n curve", int, limits=(1, 8))
    hysteresis: float = _motion_option(0.04, "CT: lag of R and A behind S, in cycles", limits=(-0.25, 0.25))
    rotation_deg: Vector = _motion_option(_ZERO, "CT: tumor rotation at end-inhale", float, RAS, (-15, 15))
    stretch_percent: Vector = _motion_option(_ZERO, "CT: tumor strain at end-inhale", float, RAS, (-20, 20))

    transducer: str = _probe_option(DEFAULT_TRANSDUCER, "type of the biplane probe", str, choices=tuple(TRANSDUCERS))
    probe_pose: tuple[float, ...] | None = _probe_option(
        None,
        "the center of the probe's face, its axis into the patient, and its roll in degrees (default: the best "
        "acoustic window)",
        float,
        _POSE_COMPONENTS,
        (-1e4, 1e4),
    )
    field: str = _probe_option(
        "sector", "linear replaces the transducer's sector by parallel scan lines", str, choices=("sector", "linear")
    )
    pixel_mm: float = _probe_option(0.5, "pixel size", limits=(0.1, 2))
    size: tuple[int, int] | None = _probe_option(
        None, "size of an image centered on the target (default: from the skin)", int, ("COLUMNS", "ROWS"), (16, 2048)
    )
    aim_mm: Vector = _probe_option(
        _ZERO, "offset of the planes' intersection from the planned position", float, RAS, (-99, 99)
    )
    tilt_deg: Vector = _probe_option(_ZERO, "rotation of both planes per axis", float, RAS, (-180, 180))
    crossing_deg: float = _probe_option(90.0, "angle between the planes", limits=(15, 165))
    beam: Vector | None = _probe_option(
        None,
        "the probe axis through the aim point (default: that of the best acoustic window)",
        float,
        RAS,
        (-1e3, 1e3),
    )
    view: Rows = _probe_option(
        (),
        "explicit pose, once for each of the two planes: a point on the probe axis, that axis, and the lateral axis",
        float,
        _VIEW_COMPONENTS,
        (-1e4, 1e4),
        is_repeated=True,
    )

    mode: str = _image_option("b-mode", "ultrasound, or CT slices in HU", str, choices=("b-mode", "ct"))
    attenuation: float = _image_option(0.5, "one-way attenuation of soft tissue in dB/cm/MHz", limits=(0, 2))
    noise_db: float = _image_option(
        -38.0, "electronic noise at 80 mm depth, 3.5 MHz and 0.5 dB/cm/MHz", limits=(-100, 20)
    )
    clutter_db: float = _image_option(-33.0, "static clutter", limits=(-100, 20))
    fluctuation_db: float = _image_option(
        -16.0, "part of each echo that is independent between frames, as from pulsation and tremor", limits=(-100, 0)
    )
    texture_db: float = _image_option(1.3, "SD of the backscatter within an organ", limits=(0, 6))
    speckle_mm: tuple[float, float] = _image_option(
        (0.7, 1.4), "unfiltered speckle size at 70 mm depth and 3.5 MHz", float, ("AXIAL", "LATERAL"), (0.2, 6)
    )
    beam_thickness_mm: float = _image_option(2.0, "elevational width at half power, to 70 mm depth", limits=(0.5, 10))
    decorrelation_s: float = _image_option(10.0, "decorrelation time of the speckle", limits=(0.5, 1e6))
    dynamic_range_db: float = _image_option(90.0, "dB per 255 gray levels", limits=(20, 120))
    gray_map: str = _image_option(
        "scanner", "linear in dB, or with a steeper slope for strong echoes", str, choices=("scanner", "linear")
    )
    gain_db: float = _image_option(0.0, "receiver gain", limits=(-30, 30))
    speckle_filter: float = _image_option(0.25, "strength of the speckle filter; 0 disables it", limits=(0, 1))
    persistence_s: float = _image_option(0.04, "time constant of frame averaging; 0 disables it", limits=(0, 0.3))

    vessels: int = _artifact_option(0, "number of vessels near the tumor, with its echogenicity", int, limits=(0, 20))
    rib_shadow: Rows = _artifact_option(
        (),
        "a static shadow in plane 1 or 2, with its lateral offset from the target and its width in mm",
        float,
        ("PLANE", "OFFSET", "WIDTH"),
        (-200, 200),
        is_repeated=True,
    )
    gain_step_db: float = _artifact_option(0.0, "maximum of a random gain offset, redrawn every 3 s", limits=(0, 20))
    contact_lost_s: Rows = _artifact_option(
        (), "an interval without probe contact", float, ("FROM", "TO"), (0, 7200), is_repeated=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.view) not in (0, 2):
            raise InputError(f"The option `view` requires one pose for each of the two planes, not {len(self.view)}.")
        if any(plane_number not in (1, 2) or width_mm <= 0 for plane_number, _, width_mm in self.rib_shadow):
            raise InputError(
                f"The option `rib_shadow` requires plane 1 or 2, an offset and a positive width, not {self.rib_shadow}."
            )
        if any(end_s <= start_s for start_s, end_s in self.contact_lost_s):
            raise InputError(f"The option `contact_lost_s` requires a start before its end, not {self.contact_lost_s}.")

    @classmethod
    def from_options(cls, **options: Any) -> "SimulationSettings":
        """Build settings from a user's keywords, where None selects the default."""
        known_options = get_options(cls)
        for keyword in options:
            if keyword not in known_options:
                raise InputError(f"A simulation has no setting '{keyword}'. Expected: {', '.join(known_options)}.")
        return cls(**{keyword: value for keyword, value in options.items() if value is not None})

    def has_contact(self, time_s: float) -> bool:
        """Return whether the probe touches the skin at `time_s`."""
        return not any(start_s <= time_s < end_s for start_s, end_s in self.contact_lost_s)
