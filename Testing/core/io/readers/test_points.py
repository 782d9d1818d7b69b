import json

import numpy as np
import pytest

from crosstrack import InputError
from crosstrack.io.tables.points import read_points

PHASE_TABLE = "phase_percent,name,r_mm,a_mm,s_mm\n0,A,1,2,3\n50,A,4,5,6\n"


def read_text_points(tmp_path, text, phase_percent=None, name="points.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return read_points(tmp_path / name, phase_percent)


@pytest.mark.parametrize(
    "text",
    [
        "name,r_mm,a_mm,s_mm\nMarker A,1.5,-20,30\n007,0,0,0\n",
        "\ufeffMarkers\r\nName;R (mm);A (mm);S (mm)\r\nMarker A;1,5;-20;30\r\n\r\n007;0;0;0\r\n",
        "s_cm\tl_cm\tp_cm\tlabel\n3\t-0.15\t2\tMarker A\n0\t0\t0\t007\n",
    ],
)
def test_read_points_accepts_table_variants(tmp_path, text):
    points = read_text_points(tmp_path, text)
    assert points.names == ("Marker A", "007")
    np.testing.assert_allclose(points.positions_ras, [(1.5, -20, 30), (0, 0, 0)])


def test_read_points_converts_markups_to_ras(tmp_path):
    markup = {"coordinateSystem": "LPS", "controlPoints": [{"label": "A", "position": [1, 2, 3]}]}
    points = read_text_points(tmp_path, json.dumps({"markups": [markup]}), name="points.mrk.json")
    assert (points.names, points.positions_ras.tolist()) == (("A",), [[-1, -2, 3]])


def test_read_points_numbers_unnamed_points(tmp_path):
    assert read_text_points(tmp_path, "r_mm,a_mm,s_mm\n1,2,3\n4,5,6\n").names == ("1", "2")


def test_read_points_selects_reference_phase(tmp_path):
    assert read_text_points(tmp_path, PHASE_TABLE, 50).positions_ras.tolist() == [[4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,x,y,z\nA,1,2,3\n", "expected the header name,r_mm,a_mm,s_mm"),
        ("name,r_mm,a_mm,s_mm\nA,1,2,3\nA,4,5,6\n", "2 points have the name 'A'"),
        ("name,r_mm,a_mm,s_mm\nA,1,,3\n", "Line 2: a_mm is empty"),
        (PHASE_TABLE, "phases 0, 50"),
    ],
)
def test_read_points_rejects_ambiguous_table(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text_points(tmp_path, text)
