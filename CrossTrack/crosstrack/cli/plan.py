"""Find ultrasound probe placements on a CT or a 4DCT, and predict whether the tumor can be tracked from them.

examples:
  crosstrack plan --ct dicom-directory --tumor rtstruct.dcm --segment GTV --rtplan rtplan.dcm --out plan
  crosstrack plan --ct ct.nii.gz --tumor gtv.seg.nrrd --trace liver.csv --gantry-angles 180 220 260 --out plan
  crosstrack plan --4dct 4dct.seq.nrrd --tumor gtv.seg.nrrd --reference-phase 50 --arc 181 0 --out plan

The result directory contains placements.json, with the best placement first, and report.html, one page for a chart
round. No usable window is a result, with its reason. The prediction is a simulation with an assumed lesion contrast.
Next: `crosstrack simulate --placement plan/placements.json` writes the images of a placement.
"""

import argparse
from typing import Any

from ..options import TraceOptions, get_options
from ..planning.settings import PlanInputs, PlanSettings
from ..reports.signature import SignatureBlock
from .options import add_option, add_options, add_trace_options, get_option_values
from .progress_bar import show_progress_bar
from .simulate import parse_percent

_ANGLE_LIST = {"nargs": "+", "action": "extend"}
_OVERRIDES: dict[str, dict[str, Any]] = {
    "reference_phase": {"type": parse_percent},
    "gantry_angles": _ANGLE_LIST,
    "couch_angles": _ANGLE_LIST,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s (--ct PATH | --4dct PATH) --tumor FILE [--rtplan FILE | --gantry-angles DEG ...] [options] --out DIR"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="result directory")
    options = get_options(PlanInputs, PlanSettings).values()
    titles = dict.fromkeys(option.group or "inputs" for option in options)
    groups = {title: parser.add_argument_group(title) for title in titles}
    for option in options:
        add_option(groups[option.group or "inputs"], option, **_OVERRIDES.get(option.keyword, {}))
    add_trace_options(groups["inputs"])
    add_options(parser.add_argument_group("signature block of the report"), SignatureBlock)


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.plan import plan

    signature = SignatureBlock(**get_option_values(arguments, SignatureBlock))
    options = get_option_values(arguments, PlanInputs, PlanSettings, TraceOptions)
    with show_progress_bar("Planning", "step") as progress:
        result = plan(out=arguments.out, signature=signature, progress=progress, **options)
    print(f"{result.headline}. {result.reason}")
    if result.placements:
        print("Rank  Skin R, A, S (mm)      Depth (mm)  Shadow  Error (mm)  Duty cycle  Lowest contrast (dB)")
    for rank, placement in enumerate(result.placements, 1):
        window, prediction = placement.window, placement.prediction
        skin = ", ".join(f"{coordinate:.0f}" for coordinate in window.placement.skin_ras)
        error = "-" if prediction.mean_mm is None else f"{prediction.mean_mm:.2f}"
        contrast = "none" if prediction.min_contrast_db is None else f"{prediction.min_contrast_db:g}"
        print(
            f"{rank:<6}{skin:<23}{window.depth_mm:>10.0f}{window.shadow_fraction:>8.0%}{error:>12}"
            f"{prediction.duty_cycle_percent:>11.0f}%{contrast:>22}"
        )
    for warning in result.warnings:
        print(f"Warning: {warning}")
    print(f"Result: {arguments.out}. Review the placement and the assumptions in report.html.")
