import re

import numpy as np
import pytest

from crosstrack.reports.charts import Axis, Chart, Series


def test_axis_ticks_are_round_values():
    assert Axis(-0.1, 0.7, 0, 80).compute_ticks(15) == [(10, "0"), (30, "0.2"), (50, "0.4"), (70, "0.6")]


def test_line_decimation_preserves_spike():
    y = np.random.default_rng(0).random(100_000)
    y[54_321] = 9
    chart = Chart("", "", "", [Series("", np.arange(100_000.0), y)])
    points = np.array(re.findall(r"(-?[\d.]+) (-?[\d.]+)", chart.series_paths[0][1]), float)
    assert len(points) < 2 * chart.width
    assert points[points[:, 1].argmin()].tolist() == [chart.x(54_321), chart.y(9)]


def test_line_breaks_at_shaded_gap():
    y = np.array([1, 2, np.nan, np.nan, 2, 1])
    chart = Chart("", "", "", [Series("", np.arange(6.0), y)], shaded=("lost", np.isnan(y)))
    assert re.sub("[^ML]", "", chart.series_paths[0][1]) == "MLML"
    left, right = map(float, re.match(r"M([\d.]+) \d+H([\d.]+)", chart.shading_path).groups())
    assert (left, right) == pytest.approx((chart.x(1.5), chart.x(3.5)), abs=0.5)


def test_equal_aspect_chart_has_one_scale():
    chart = Chart("", "", "", [Series("", np.array([0, 2.0]), np.array([0, 9.0]), kind="dots")], equal_aspect=True)
    assert chart.x(2) - chart.x(0) == pytest.approx(chart.y(0) - chart.y(2), abs=0.2)
