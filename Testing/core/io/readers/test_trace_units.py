"""Units and clocks of trace tables."""

import numpy as np
import pytest

from crosstrack import InputError, inspect, read_trace

EXPECTED_RAS = np.array([[10, 20, 30], [40, 50, 60]])
CM_ROWS = "\n0,1,2,3\n0.5,4,5,6"
MM_ROWS = "\n0,10,20,30\n0.5,40,50,60"


@pytest.fixture
def read_text_trace(tmp_path):
    def read(text, *arguments, encoding="utf-8"):
        (tmp_path / "trace.csv").write_text(text, encoding=encoding)
        return read_trace(tmp_path / "trace.csv", *arguments)

    return read


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Time (s),Lateral (cm),Longitudinal (cm),Vertical (cm)" + CM_ROWS, "time,r,a,s"),
        ("t,x_m,y_m,z_m\n0,0.01,0.02,0.03\n0.5,0.04,0.05,0.06", "time,r,a,s"),
        ("Time,X,Y,Z\ns,cm,cm,cm" + CM_ROWS, "time,r,a,s"),
        ("t,PosXcm,PosYcm,PosZcm" + CM_ROWS, "time,r,a,s"),
        ("t,x [cm],y [cm],z [cm]" + CM_ROWS, "time,r_cm,a_cm,s_cm"),
        ("Elapsed time (s) Left right (cm) Up down (cm) In out (cm)" + CM_ROWS.replace(",", " "), "time,r,a,s"),
        ("Units: cm\ntime,r,a,s" + CM_ROWS, None),
        ("Elapsed [ms],x,y,z\n0,10,20,30\n500,40,50,60", "time,r,a,s"),
        ("time,R (µm),A (mm),S (mm)\n0,10000,20,30\n0.5,40000,50,60", None),
        ("t,x [V],y [V],z [V]" + MM_ROWS, "time,r_mm,a_mm,s_mm"),
        ("Time (s),LR (cm),AP (cm),SI (cm)" + CM_ROWS, None),
        ("Time (s),L-R (cm),A/P (cm),S-I (cm)" + CM_ROWS, None),
        ("Positions in cm\nt,x,y,z" + CM_ROWS, "time,r,a,s"),
        ("Time,Displacement (cm),,\n,x,y,z" + CM_ROWS, "time,r,a,s"),
        ("Amplitude (cm): 1.5\nTime (min): 2\nt,x,y,z" + MM_ROWS, "time,r,a,s"),
    ],
)
def test_read_trace_converts_declared_units(read_text_trace, text, columns):
    trace = read_text_trace(text, columns)
    assert trace.times_s.tolist() == [0, 0.5]
    assert trace.positions_ras == pytest.approx(EXPECTED_RAS)


@pytest.mark.parametrize(
    "header",
    [
        "time,r,a,s\nmin,mm,mm,mm",
        "Time (min),r,a,s",
        "time_minutes,r,a,s",
        "TimeMin,r,a,s",
        "Time unit: min\ntime,r,a,s",
    ],
)
@pytest.mark.parametrize("columns", [None, "time,r,a,s"])
def test_read_trace_converts_minutes(read_text_trace, header, columns):
    assert read_text_trace(header + MM_ROWS, columns).times_s.tolist() == [0, 30]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("t,x [cm],y [cm],z [cm]" + CM_ROWS, "time,r_mm,a,s", "conflicting units: mm and cm"),
        ("time_s,r,a,s\nmin,mm,mm,mm" + MM_ROWS, "time,r,a,s", "conflicting units: s and min"),
        ("t,x,y,z [cm]" + CM_ROWS, "time,r,a,s", "no unit for the others"),
        ("t,x [0.1 mm],y [0.1 mm],z [0.1 mm]" + CM_ROWS, "time,r,a,s", "scale factor"),
        ("t,x [px],y [px],z [px]" + CM_ROWS, "time,r,a,s", "unit 'px'"),
        ("time,r,a,s\nframes,mm,mm,mm" + MM_ROWS, None, "unit 'frames'"),
        ("time_s,r_mm,a_mm,s_mm,area1_px\n0,1,2,3,4", None, "unit 'px'; expected mm2"),
        ("time_s,r_mm,a_mm,s_mm\n0,1,2,3\n0,2,3,4\n0,3,4,5", None, "identical times"),
        ("time,r,a,s\n14:05,1,2,3\n14:06,1,2,3", None, "Line 2: the time is not of the form HH:MM:SS"),
        ("time_s,r_mm,a_mm,s_mm\n0,1e999,2,3", None, "Line 2: r_mm is '1e999'"),
    ],
)
def test_read_trace_rejects_inconsistent_units_and_times(read_text_trace, text, columns, message):
    with pytest.raises(InputError, match=message):
        read_text_trace(text, columns)


@pytest.mark.parametrize(("unit", "encoding", "expected_mm2"), [("mm²", "cp1252", 7), ("cm²", "utf-8", 700)])
def test_read_trace_keeps_area_columns(read_text_trace, unit, encoding, expected_mm2):
    text = f"time_s,r_mm,a_mm,s_mm,Area1 [{unit}],Area2 [{unit}]\n0,1,2,3,7,0"
    assert read_text_trace(text, encoding=encoding).areas_mm2.tolist() == [[expected_mm2, 0]]


def test_read_trace_rejects_undecodable_unit_prefix(read_text_trace):
    with pytest.raises(InputError, match="not UTF-8"):
        read_text_trace("time,R (µm),A (µm),S (µm)" + MM_ROWS, encoding="cp1252")


@pytest.mark.parametrize(
    "times",
    [
        ("14:05:00.000", "14:05:00.040"),
        ("23:59:59,980", "00:00:00,020"),
        ("2026-03-11T23:59:59.98Z", "2026-03-12T00:00:00.02Z"),
        ("3/11/2026 12:59:59.98 PM", "3/11/2026 1:00:00.02 PM"),
        ("59:59.98", "00:00.02"),
    ],
)
def test_read_trace_parses_clock_times(read_text_trace, times):
    trace = read_text_trace(f"Time;Amplitude (mm)\n{times[0]};0\n{times[1]};1", "time,a")
    assert trace.duration_s == pytest.approx(0.04)


@pytest.mark.parametrize(("text", "columns"), [("trajectory\n1.5 2 3\n4.5 5 6", "l,s,a"), ("-1.5\n-4.5", "r")])
def test_read_trace_uses_sample_rate(read_text_trace, text, columns):
    trace = read_text_trace(text, columns, 50)
    assert trace.times_s.tolist() == [0, 0.02]
    assert trace.positions_ras[:, 0].tolist() == [-1.5, -4.5]


@pytest.mark.parametrize(
    ("text", "columns", "sample_rate", "message"),
    [
        ("0 1\n0.5 2", "time,a", 50, "has a time column"),
        ("1.5\n2.5", "a", 0, "expected a positive number"),
        ("1,5\n2,5", "a", 50, "decimal commas"),
        ("1.5\n0.5", "a", None, "specify `sample_rate`"),
    ],
)
def test_read_trace_validates_sample_rate(read_text_trace, text, columns, sample_rate, message):
    with pytest.raises(InputError, match=message):
        read_text_trace(text, columns, sample_rate)


@pytest.mark.parametrize("name", ["Markers.log", "trace.asc", "trace"])
def test_inspect_reads_table_with_any_suffix(tmp_path, name):
    (tmp_path / name).write_text("time_s r_mm a_mm s_mm\n0.00 0 0 0\n0.04 0 0 1\n")
    assert inspect(tmp_path / name)["samples"] == 2


@pytest.mark.parametrize("header", ["Time (s) X (cm) Y (cm) Z (cm)", "Time (s)\tPos x (cm)\tPos y\tPos z"])
def test_read_trace_keeps_spaces_inside_column_names(read_text_trace, header):
    trace = read_text_trace(header + CM_ROWS.replace(",", "\t"), "time,r,a_cm,s_cm")
    assert trace.positions_ras == pytest.approx(EXPECTED_RAS)


@pytest.mark.parametrize(("cell", "message"), [("NaN", "is not a number"), ("", "is empty")])
def test_read_trace_rejects_invalid_first_row(read_text_trace, cell, message):
    with pytest.raises(InputError, match=f"Line 2: amplitude {message}"):
        read_text_trace(f"Time;Amplitude\n0;{cell}\n0.5;1\n1;2", "time,a")
