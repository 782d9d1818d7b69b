"""Track a tumor in 3D through two intersecting image planes (or one).

examples:
  crosstrack track --plane plane1.seq.nrrd --plane plane2.seq.nrrd --tumor tumor.seg.nrrd --out result
  crosstrack track --plane biplane.igs.mha --plus-config plus.xml --tumor RS.dcm --reference-volume us.nrrd --out result
  crosstrack track --plane biplane.dcm --probe probe.toml --sphere 20 --confirmed-start 0 -60 0 --out result

Specify a file that contains both views once. `crosstrack inspect FILE` lists a file's metadata and what is missing.

The result directory contains trajectory.csv (position, visible and sigma_mm for each frame pair), each plane's
contours and the trajectory as files that open in 3D Slicer, and run.json. Next: `crosstrack report result`.
"""

import argparse

from ..options import ImageOptions, ModelOptions, TrackerOptions
from .options import add_image_options, add_method_options, add_model_options, get_option_values
from .progress_bar import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plane",
        action="append",
        required=True,
        metavar="FILE",
        help="a recording, once per file: .seq.nrrd, PLUS, DICOM, a video or a directory of images",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="result directory")
    add_method_options(parser)
    add_model_options(parser)
    add_image_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.track import track

    options = get_option_values(arguments, ModelOptions, TrackerOptions, ImageOptions)
    with show_progress_bar("Tracking", "pair") as progress:
        trajectory = track(arguments.plane, out=arguments.out, progress=progress, **options)
    print(f"The tumor was visible in {trajectory.visible.sum()} of {len(trajectory)} pairs. Results: {arguments.out}")
