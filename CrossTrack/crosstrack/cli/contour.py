"""Track a deforming contour through a cine MR, echo or video sequence, in both directions from its initial frame.

examples:
  crosstrack contour frames.seq.nrrd --initial mask.nrrd --out result
  crosstrack contour cine/ --initial heart.seg.nrrd --frame 18 --correct 7 fixed.seg.nrrd --out result

The result directory contains masks.seq.nrrd (opens in 3D Slicer), contours.csv (sub-pixel points), outlines.csv (area,
centroid, and the flags lost and uncertain for each frame) and run.json.
Next: `crosstrack evaluate result --truth masks.seq.nrrd`.
"""

import argparse

from ..contour.methods import DEFAULT_METHOD, METHODS
from ..errors import InputError
from ..options import ImageOptions, StructureOptions, get_options
from .options import add_image_options, add_option, format_methods, get_option_values
from .progress_bar import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("frames", metavar="FRAMES", help="a sequence, DICOM, a video or a directory of images")
    parser.add_argument(
        "--initial", required=True, metavar="MASK", help="the contour: a mask, .seg.nrrd, RTSTRUCT, DICOM SEG or PNG"
    )
    parser.add_argument("--frame", type=int, default=0, metavar="N", help="index of its frame (default: 0)")
    parser.add_argument(
        "--segment", action="append", metavar="NAME", help="a structure to track; may be repeated (default: all)"
    )
    parser.add_argument(
        "--correct",
        action="append",
        nargs=2,
        default=[],
        metavar=("N", "MASK"),
        help="use this mask in frame N and restart from there; may be repeated",
    )
    parser.add_argument("--method", choices=METHODS, metavar="NAME", help=format_methods(METHODS, DEFAULT_METHOD))
    parser.add_argument("--view", type=int, metavar="N", help="view number, from 1, if the file contains two")
    parser.add_argument("--out", required=True, metavar="DIR", help="result directory")
    add_option(parser, get_options(StructureOptions)["surface_space"])
    add_image_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.contour import track_contour

    corrections = {int(index): path for index, path in arguments.correct if index.isdecimal()}
    if len(corrections) < len(arguments.correct):
        raise InputError("--correct requires a frame index and a mask, at most once per frame.")
    with show_progress_bar("Tracking") as progress:
        result = track_contour(
            arguments.frames,
            arguments.initial,
            frame=arguments.frame,
            segment=arguments.segment,
            corrections=corrections,
            method=arguments.method,
            view=arguments.view,
            surface_space=arguments.surface_space,
            out=arguments.out,
            progress=progress,
            **get_option_values(arguments, ImageOptions),
        )
    for name, masks in result.outlines.items():
        tracked_count = sum(mask is not None and not mask.lost for mask in masks)
        uncertain_count = sum(mask is not None and mask.uncertain for mask in masks)
        print(f"'{name}' was tracked in {tracked_count} of {len(masks)} frames, {uncertain_count} of them uncertain.")
    if "scale" in result.recording.missing_metadata:
        print(f"The frames have no scale, so the results are in pixels. {result.recording.missing_metadata['scale']}")
    print(f"Through-plane motion is not measured. Results: {arguments.out}")
