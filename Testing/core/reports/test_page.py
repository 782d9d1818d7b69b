"""The parts that every page has: the signature block, image annotations and the export of charts."""

import base64
import csv
import datetime
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import crosstrack
from crosstrack import ImagePlane, InputError, SignatureBlock
from crosstrack.cli.main import main
from crosstrack.reports.annotations import ImageAnnotation
from crosstrack.reports.charts import Chart, Series
from support.breathing import make_irregular_trace, make_trajectory
from support.saved_results import Page, read_files, save_trajectory

TRACE = make_irregular_trace(5)


@pytest.fixture
def result(tmp_path):
    return save_trajectory(tmp_path / "result", make_trajectory(TRACE.times_s, TRACE.positions_ras))


def test_report_command_prints_signature_block(result):
    fields = ["--case-label", "P07", "--date", "10 Jan 2027", "--operator", "AB", "--signer", "Chief physicist"]
    assert main(["report", str(result), *fields]) == 0
    text = Page(result / "report.html").text
    assert "Case P07 Date 10 Jan 2027 Operator AB" in text
    assert "Signature: Chief physicist Date of signature" in text


def test_report_leaves_omitted_fields_blank(result):
    assert "Case Date Operator Accuracy not assessed" in Page(crosstrack.report(result)).text


def test_case_label_stays_text_in_page_header(result):
    label = '"; } </style><script>é'
    page = Page(path := crosstrack.report(result, signature=SignatureBlock(label)))
    (escaped,) = re.findall(r'@top-right \{ content: "([^"]*)"', path.read_text("utf-8"))
    assert "".join(chr(int(code, 16)) for code in escaped.split("\\")[1:]) == label
    assert f"Case {label}" in page.text
    assert "script" not in page.tags


def test_signature_block_accepts_date_object():
    assert SignatureBlock(date=datetime.date(2027, 1, 10)).date == "2027-01-10"


def test_signature_block_rejects_long_text():
    with pytest.raises(InputError, match="`operator` has 121 characters"):
        SignatureBlock(operator="x" * 121)


@pytest.mark.parametrize(
    ("column_step", "row_step", "missing_metadata", "expected"),
    [
        ((0.5, 0, 0), (0, 0, -2), (), ("Coronal", ("L", "R", "S", "I"), 0.2, "10 mm")),
        ((0, 0.8, 0.6), (-1, 0, 0), (), ("Oblique axial", ("PI", "AS", "R", "L"), 0.2, "20 mm")),
        ((0.2, 0, 0), (0, 1, 0), ("pose",), ("Orientation unknown", (), 0.25, "5 mm")),
        ((1, 0, 0), (0, 1, 0), ("pose", "scale"), ("Orientation unknown", (), 0.2, "20 px")),
    ],
)
def test_annotation_describes_plane(column_step, row_step, missing_metadata, expected):
    plane = ImagePlane.from_steps((0, 0, 0), column_step, row_step, (50, 100))
    assert ImageAnnotation.from_plane(plane, "", missing_metadata) == ImageAnnotation(*expected)


def test_charts_option_saves_every_chart(result, tmp_path):
    html = crosstrack.report(result, charts=tmp_path / "charts").read_text("utf-8")
    links = re.findall(r'download="([^"]+)" href="data:[^,]+,([^"]*)"', html)
    assert len(links) == 2 * html.count('<figure class="chart">') > 0
    assert read_files(tmp_path / "charts") == {name: base64.b64decode(content) for name, content in links}


def test_saved_chart_is_standalone_svg(result):
    crosstrack.report(result, charts=result)
    root = ElementTree.parse(result / "chart-lr-mm.svg").getroot()
    labels = {element.text for element in root.iter("{http://www.w3.org/2000/svg}text")}
    assert {"Time (s)", "LR (mm)", "tracked"} <= labels


def test_saved_data_is_complete_when_too_long_to_embed(result, monkeypatch):
    monkeypatch.setattr("crosstrack.reports.render.MAX_EMBEDDED_ROWS", 10)
    assert "text/csv" not in crosstrack.report(result, charts=result).read_text("utf-8")
    table = np.loadtxt(result / "chart-si-mm.csv", delimiter=",", skiprows=1)
    assert table == pytest.approx(np.column_stack([TRACE.times_s, TRACE.positions_ras[:, 2]]), abs=1e-4)


def test_chart_data_keeps_labels_as_text():
    series = [Series("=1+1", np.arange(2.0), np.array([-1, np.nan])), Series("b", np.ones(1), np.ones(1))]
    rows = list(csv.reader(Chart("", "x", "", series).encode_csv().decode().splitlines()))
    assert rows == [["x", "'=1+1", "x", "b"], ["0.0000", "-1.0000", "1.0000", "1.0000"], ["1.0000", "", "", ""]]


def test_charts_option_removes_charts_of_earlier_page(result):
    crosstrack.report(result, TRACE, charts=result)
    assert (result / "chart-3d-error.csv").exists()
    crosstrack.report(result, charts=result)
    assert not (result / "chart-3d-error.csv").exists()
    assert (result / "trajectory.csv").exists()


def test_charts_option_preserves_edited_chart(result):
    crosstrack.report(result, charts=result)
    (result / "chart-si-mm.csv").write_text("edited")
    expected_files = read_files(result)
    with pytest.raises(InputError, match="edited since"):
        crosstrack.report(result, TRACE, charts=result)
    assert read_files(result) == expected_files
