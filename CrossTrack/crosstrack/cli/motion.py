"""Propagate a tumor contour and points to every phase of a 4DCT, and compute the trajectory and the ITVs.

examples:
  crosstrack motion --4dct dicom-directory --tumor rtstruct.dcm --segment GTV --out motion
  crosstrack motion --4dct 4dct.seq.nrrd --tumor gtv.seg.nrrd --reference-phase 50 --gate 40 60 --out motion
  crosstrack motion --4dct phase-directory --points markers.csv --reference-phase 50 --out motion

The result directory contains points.csv and report.html; with a tumor also structures.seg.nrrd (GTV, ITV, gated ITV and
mid-position GTV), tumor-phases.seq.nrrd, phases.csv and volumes.csv; from a DICOM 4DCT also structures.dcm. That
RTSTRUCT is the only file with the patient's identity. If the registration of a phase fails, nothing is written.
Next: review report.html. `crosstrack simulate --4dct PATH --motion-result DIR` reuses the registration.
"""

import argparse
from pathlib import Path
from typing import Any

from ..options import get_options
from ..simulation.settings import MotionOptions
from .options import add_option, get_option_values
from .page_options import add_page_options, get_page_keywords
from .progress_bar import show_progress_bar
from .simulate import parse_percent

_OVERRIDES: dict[str, dict[str, Any]] = {
    "four_dct": {"required": True},
    "reference_phase": {"type": parse_percent},
    "gate_percent": {"type": parse_percent},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --4dct PATH [--tumor FILE] [--points FILE] [options] --out DIR"
    parser.add_argument("--out", required=True, metavar="DIR", help="result directory")
    options = get_options(MotionOptions)
    for keyword in dict.fromkeys(["four_dct", *options]):
        add_option(parser, options[keyword], **_OVERRIDES.get(keyword, {}))
    add_page_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..io.results.ownership import is_own_file
    from ..jobs.motion import RTSTRUCT, motion

    with show_progress_bar("Registering", "phase") as progress:
        keywords = get_option_values(arguments, MotionOptions) | get_page_keywords(arguments)
        result = motion(out=arguments.out, progress=progress, **keywords)
    analysis = result.analysis
    print(f"Registered {len(analysis.phases.percents)} phases to phase {result.reference_percent:g}%.")
    if result.point_names:
        print(f"Propagated points: {len(result.point_names)}.")
    if result.structures:
        excursions = zip(("LR", "AP", "SI"), analysis.peak_to_peak_mm, strict=True)
        print(f"Peak-to-peak motion: {', '.join(f'{length_mm:.1f} mm {axis}' for axis, length_mm in excursions)}.")
        if analysis.hysteresis_mm is not None:
            print(f"Hysteresis: {analysis.hysteresis_mm:.1f} mm.")
    for name, volume_ml in result.volumes_ml.items():
        print(f"{name:<16}{volume_ml:8.2f} ml  {result.descriptions[name]}.")
    for warning in result.warnings:
        print(f"Warning: {warning}")
    if is_own_file(Path(arguments.out, RTSTRUCT)):
        print(f"{RTSTRUCT} contains the patient's identity, which a planning system needs. No other file does.")
    print(f"Result: {arguments.out}. Review the registration in report.html.")
