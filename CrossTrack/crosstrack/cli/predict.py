"""Forecast a motion trace, to measure how well prediction compensates for a system's latency.

example:
  crosstrack predict result/trajectory.csv --horizon 0.4 --out forecast.csv

The output has a row per sample (time_s,r_mm,a_mm,s_mm): the forecast for that time, from the samples at least the
horizon older. The predictor is trained online on this trace alone. Rows with visible = 0 are not used as measurements.
"""

import argparse
import math

from ..options import TraceOptions
from .options import add_trace_options, get_option_values
from .progress_bar import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help="a trajectory.csv, a truth.csv or any other motion trace")
    parser.add_argument("--horizon", type=float, required=True, metavar="S", help="the latency, in seconds")
    parser.add_argument("--out", required=True, metavar="FILE", help="the CSV file to write")
    add_trace_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..jobs.predict import predict
    from ..qa.prediction import WARM_UP_S

    trace_options = get_option_values(arguments, TraceOptions)
    with show_progress_bar("Forecasting", "sample") as progress:
        result = predict(arguments.trace, arguments.horizon, out=arguments.out, progress=progress, **trace_options)
    print(f"Forecast {len(result.times_s)} samples {arguments.horizon:g} s ahead: {arguments.out}")
    if math.isnan(result.rms_mm):
        print(f"There is no measurement after the {WARM_UP_S:g} s of warm-up, so no error is reported.")
    else:
        print(
            f"RMS error after {WARM_UP_S:g} s of warm-up: {result.rms_mm:.2f} mm, "
            f"against {result.holding_rms_mm:.2f} mm for holding the last position."
        )
