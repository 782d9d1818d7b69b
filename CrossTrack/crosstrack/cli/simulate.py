"""Simulate two intersecting ultrasound planes, with ground truth, from a CT or a 4DCT.

examples:
  crosstrack simulate --ct ct.nii.gz --at 62 14 -240 --shape pear --out case
  crosstrack simulate --ct dicom-directory --tumor rtstruct.dcm --segment GTV --trace liver.csv --out case
  crosstrack simulate --ct ct.nii.gz --tumor gtv.seg.nrrd --placement plan --lesion rimmed --out case
  crosstrack simulate --4dct 4dct.seq.nrrd --tumor gtv.seg.nrrd --reference-phase 50 --out case
  crosstrack simulate --4dct 4dct.seq.nrrd --motion-result motion --out case

The case directory contains plane1.seq.nrrd, plane2.seq.nrrd, tumor.seg.nrrd, truth.csv and simulation.json; from a
4DCT also phases.png, which shows the registration; with --mode ct also reference.nrrd, for `track --reference-volume`.
Both planes belong to one probe, by default at the best acoustic window on the skin.
Next: `crosstrack track`, then `crosstrack report --truth case/truth.csv`.
"""

import argparse

from ..options import get_options
from ..simulation.settings import SimulationInputs, SimulationSettings
from .options import add_option, add_trace_options, get_option_values
from .progress_bar import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--ct PATH | --4dct PATH) (--at R A S | --tumor FILE) [options] --out DIR"
    group_titles = dict.fromkeys(option.group for option in get_options(SimulationSettings).values())
    groups = {title: parser.add_argument_group(title) for title in group_titles}
    groups["run"].add_argument("--out", required=True, metavar="DIR", help="case directory")
    for option in get_options(SimulationInputs, SimulationSettings).values():
        overrides = {"type": parse_percent} if option.keyword == "reference_phase" else {}
        add_option(groups[option.group or "tumor"], option, **overrides)
    add_trace_options(groups["respiratory motion"])


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.simulate import simulate
    from ..simulation.summary import describe_case, format_summary

    options = get_option_values(arguments, SimulationInputs, SimulationSettings)
    options |= {"trace_columns": arguments.columns, "sample_rate": arguments.sample_rate}
    with show_progress_bar("Simulating", "step") as progress:
        case = simulate(out=arguments.out, progress=progress, **options)
    print(f"{format_summary(describe_case(case))}\nCase: {arguments.out}")


def parse_percent(text: str) -> float:
    """Parse a number with an optional percent sign."""
    return float(text.removesuffix("%"))
