import numpy as np
import pytest

import crosstrack
from crosstrack.cli.main import main
from support.breathing import make_breath_holds, make_cycles, make_trajectory
from support.saved_results import Page, save_trace, save_trajectory


@pytest.fixture(scope="module")
def vxp_page(tmp_path_factory):
    """The page of a marker that rises by 8 mm every 4 s."""
    trace = make_cycles([4] * 16, [0.8] * 16, fps=10)
    rows = [
        f"{z:.4f},{np.pi * (t / 2 + 1) % (2 * np.pi):.3f},{1000 * t:.0f}"
        for t, z in zip(trace.times_s, trace.positions_ras[:, 2], strict=True)
    ]
    path = tmp_path_factory.mktemp("vxp") / "Doe.vxp"
    header = "[Header]\nData_layout=amplitude,phase,timestamp\nPatient_ID=Doe\nScale_factor=10.0\n[Data]\n"
    path.write_text(header + "\n".join(rows))
    assert main(["report", str(path), "--latency", "0"]) == 0
    return Page(path.with_name("Doe-report.html"))


def test_trace_report_shows_motion_statistics(vxp_page):
    assert "Amplitude 8.0 mm mean, peak to peak Period 4.0 s" in vxp_page.text


def test_trace_report_shows_gating_curve(vxp_page):
    assert "Gate width (mm) 1.0 2.0 3.0 4.0 5.0 6.0 7.0 8.0 Duty cycle (%)" in vxp_page.text


def test_trace_report_does_not_take_marker_for_tumor(vxp_page):
    assert "external marker" in vxp_page.text
    assert "TG-76" not in vxp_page.text


def test_trace_report_marks_unmeasured_axes(vxp_page):
    assert "Range LR, AP, SI n/a, 8.00, n/a mm" in vxp_page.text


def test_trace_report_omits_patient_identity(vxp_page):
    assert "Doe" not in vxp_page.text


def test_trace_report_shows_breath_holds(tmp_path):
    trace = make_breath_holds([20, 22], [0, 0], hold_s=12, fps=5)
    np.savetxt(tmp_path / "holds.txt", trace.positions_ras[:, 2])
    text = Page(crosstrack.report(tmp_path / "holds.txt", columns="s", sample_rate=5)).text
    assert "Stability 0.00 mm largest drift within a hold Reproducibility 2.00 mm" in text


def test_trace_report_excludes_samples_that_are_not_visible(tmp_path):
    save_trajectory(tmp_path, make_trajectory([0, 1, 2], np.outer([0, 50, 1], [0, 0, 1]), [1, 0, 1]))
    text = Page(crosstrack.report(tmp_path / "trajectory.csv")).text
    assert "1 of 3 samples are not visible" in text
    assert "Range 1.0 mm" in text


@pytest.mark.parametrize("sample_count", [1, 2, 70])
def test_trace_report_accepts_static_trace(tmp_path, sample_count):
    trace = crosstrack.Trace(np.arange(float(sample_count)), np.zeros((sample_count, 3)))
    page = Page(crosstrack.report(save_trace(tmp_path / "static.csv", trace)))
    assert "Range 0.0 mm" in page.text
    assert "nan" not in page.text.split() + page.svg_labels


@pytest.mark.parametrize("options", [["--truth", "x.csv"], ["--max-mean", "2"], ["--fit-offset"], ["--images", "x"]])
def test_trace_report_rejects_options_of_a_result(tmp_path, capsys, options):
    assert main(["report", str(save_trace(tmp_path / "trace.csv", make_cycles([4], [9]))), *options]) == 1
    assert f"{options[0]} has no effect on a trace file" in capsys.readouterr().err
