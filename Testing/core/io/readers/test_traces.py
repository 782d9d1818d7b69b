import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crosstrack.errors import InputError
from crosstrack.io.tables.reader import read_table
from crosstrack.io.traces import read_trace, read_trajectory, read_visible

HEADER = "time_s,r_mm,a_mm,s_mm\n"
RAS = [[1, 2, 3], [4, 5, 6]]


def write_text_file(directory, text, name="trace.csv"):
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory / name


@given(
    values=st.lists(st.lists(st.integers(-(10**7), 10**7), min_size=3, max_size=3), min_size=1, max_size=6),
    dialect=st.sampled_from([(",", "."), (", ", "."), (";", ","), (";", "."), ("\t", ","), ("  ", "."), ("|", ".")]),
    title=st.sampled_from(["", "Phantom run 3", "Exported; by hand, 2024", "sep=;", "# time in s"]),
    order=st.permutations(range(4)),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    byte_order_mark=st.sampled_from(["", "\ufeff"]),
    case=st.sampled_from([str.lower, str.upper]),
    quote=st.sampled_from(["", '"']),
)
def test_read_trace_is_independent_of_dialect(
    tmp_path, values, dialect, title, order, line_end, byte_order_mark, case, quote
):
    numbers = np.column_stack([np.arange(len(values)) / 4, np.array(values) / 10**4])
    rows = [case(HEADER).strip().split(","), *([f"{x:.4f}".replace(".", dialect[1]) for x in row] for row in numbers)]
    lines = [dialect[0].join(quote + row[n] + quote for n in order) for row in rows]
    trace = read_trace(write_text_file(tmp_path, byte_order_mark + line_end.join([title, *lines])))
    assert np.column_stack([trace.times_s, trace.positions_ras]) == pytest.approx(numbers)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Time (ms),L [cm],Posterior,I (m)\n0,-0.1,-2,-0.003\n500,-0.4,-5,-0.006", None),
        ("t;r;a;s\nms;cm;mm;mm\n0;0,1;2;3\n;;;\n500;0,4;5;6;", None),
        ("0 -1 3 2 9\n0.5 -4 6 5 9", "time,l,s,a"),
        ("0,0 1,0 3,0 2,0\n0,5 4,0 6,0 5,0", "TIME R S A"),
        ("Frame;Timestamp;x;y;z\n0;0;1;2;3\n30;500;4;5;6\n0;0;0;0;0", "skip,time,r,a,s"),
    ],
)
def test_read_trace_identifies_columns_by_direction(tmp_path, text, columns):
    trace = read_trace(write_text_file(tmp_path, text), columns)
    assert trace.times_s.tolist() == [0, 0.5]
    assert trace.positions_ras == pytest.approx(np.array(RAS))


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("0 1 2 3\n0.2 1 2 3", None, "no header, so its axes are unknown.*`columns`"),
        ("time_s,x,y,z\n0,1,2,3", None, "no column r_mm, a_mm, s_mm"),
        ("time_s,r_mm,a_mm\n0,1,2", None, "no column s_mm"),
        ("r_mm,a_mm,s_mm\n0,1,2", None, "no column time_s"),
        ("time,r,a,s\n0,1,2,3\n2,1,2,3", None, "step by 2 and have no unit"),
        ("time_s,r_mm,l_mm,a_mm,s_mm\n0,1,1,2,3", None, "two columns for the R axis"),
        ("0 1 2 3", "time,lr,si,ap", "'lr' is none of"),
        (HEADER + "0,1,2,3\n1,1,,3", None, "Line 3: a_mm is empty"),
        (HEADER + "0,1,2,3\n1,1,inf,3", None, "Line 3: a_mm is not a number"),
        (HEADER + "1,1,2,3\n\n0.5,1,2,3", None, "Line 4: time runs backwards"),
        (HEADER + "0,0,1,5,2,5,3,5", None, "Line 2 has 8 cells where 4"),
        (HEADER + '0.5,"1,234",2,3', None, "'1,234', which may be decimals or thousands"),
        (HEADER, None, "no rows"),
        (HEADER.encode("utf-16"), None, "CSV UTF-8"),
    ],
)
def test_read_trace_rejects_invalid_table(tmp_path, text, columns, message):
    with pytest.raises(InputError, match=rf"trace\.csv: .*{message}"):
        read_trace(write_text_file(tmp_path, text), columns)


@pytest.mark.parametrize("row", ['0,"-1,203.25",2,3', "0;-1.203,25;2;3", "0;-1\N{NO-BREAK SPACE}203,25;2;3"])
def test_read_trace_removes_unambiguous_digit_grouping(tmp_path, row):
    header = HEADER.replace(",", ";") if ";" in row else HEADER
    assert read_trace(write_text_file(tmp_path, header + row)).positions_ras.tolist() == [[-1203.25, 2, 3]]


@pytest.fixture
def table_with_optional_columns(tmp_path):
    text = "frame,time_s,r_mm,a_mm,s_mm,visible,sigma_mm,area1_mm2,area2_mm2\n0,0,1,2,3,1,0.5,7,\n1,1,4,5,6,0,,0,"
    return write_text_file(tmp_path, text)


def test_read_visible_matches_trajectory(table_with_optional_columns):
    trajectory = read_trajectory(table_with_optional_columns)
    assert trajectory.visible.tolist() == read_visible(table_with_optional_columns).tolist() == [True, False]


def test_read_trajectory_reads_empty_sigma_as_nan(table_with_optional_columns):
    assert np.array_equal(read_trajectory(table_with_optional_columns).sigmas_mm, [0.5, np.nan], equal_nan=True)


def test_read_trace_skips_empty_area_column(table_with_optional_columns):
    assert read_trace(table_with_optional_columns).areas_mm2.tolist() == [[7], [0]]


def test_read_table_finds_header_by_known_names(tmp_path):
    text = 'Study, March\n\nCase;Plane 1;Note\n#3;a, b.nrrd;"one;\ntwo"\n007;c.nrrd\n'
    table = read_table(write_text_file(tmp_path, text), ["case", "plane1"])
    assert table.get_cells("plane1") == ["a, b.nrrd", "c.nrrd"]
    assert (table.names, table.rows[1]) == (("case", "plane_1", "note"), ["007", "c.nrrd", ""])
    assert (table.get_cells("case")[0], table.get_cells("note")[0]) == ("#3", "one;\ntwo")


def format_markups(points, system="LPS"):
    controls = [{"label": label, "position": position} for label, position in points]
    return json.dumps({"markups": [{"type": "Fiducial", "coordinateSystem": system, "controlPoints": controls}]})


def write_markups_sequence(path):
    """The parts of a .seq.mrb that Slicer 5.12 writes, with no point in the middle item."""
    nodes = "".join(
        f'<MarkupsFiducial id="point{n}" references="storage:file{n};"/>'
        f'<MarkupsJsonStorage id="file{n}" fileName="Data/F%20{n}.mrk.json"/>'
        for n in range(3)
    )
    index = 'id="vtkMRMLSequenceNodeSequenceIndex" indexUnit="s" indexValues="point0:0.0;point1:0.25;point2:0.5"'
    with zipfile.ZipFile(path, "w") as bundle:
        bundle.writestr("a.seq/a.mrml", f"<MRML>{nodes}<Sequence {index}/></MRML>")
        for n, points in enumerate([[("F", [-1, -2, 3])], [], [("F", [-4, -5, 6])]]):
            bundle.writestr(f"a.seq/Data/F {n}.mrk.json", format_markups(points))
    return path


def test_read_trace_reads_all_markups_formats(tmp_path):
    fcsv = "# CoordinateSystem = LPS\n1,-1,-2,3,0,0,0,1,1,1,0,0 s,,,2,0\n2,-4,-5,6,0,0,0,1,1,1,0,0.5 s,,\n"
    for path in (
        write_text_file(tmp_path, format_markups([("0.0000 s", RAS[0]), ("0.5000 s", RAS[1])], "RAS"), "a.mrk.json"),
        write_text_file(tmp_path, format_markups([("500 ms", [-4, -5, 6]), ("t=0", [-1, -2, 3])]), "b.mrk.json"),
        write_text_file(tmp_path, fcsv + "3,0,0,0,0,0,0,1,1,1,0,1 s,,,0,0\n", "c.fcsv"),
        write_markups_sequence(tmp_path / "d.seq.mrb"),
    ):
        trace = read_trace(path)
        assert (trace.times_s.tolist(), trace.positions_ras.tolist()) == ([0, 0.5], RAS)


@pytest.mark.parametrize("labels", [("F-1", "F-2"), ("1", "2")])
def test_markups_reject_point_numbers_as_times(tmp_path, labels):
    with pytest.raises(InputError, match="no times"):
        read_trace(write_text_file(tmp_path, format_markups(zip(labels, RAS, strict=True)), "a.mrk.json"))


def test_vxp_sample_increases_on_inhalation(data):
    trace = read_trace(path := data / "traces/rpm/PT01_PT09-2_13112021.vxp")
    assert (len(trace), trace.times_s[0], trace.duration_s) == pytest.approx((3823, 185.666, 152.857))
    assert np.ptp(trace.positions_ras, axis=0) == pytest.approx([0, 12.426, 0])
    inhaled = [",Z," in line for line in path.read_text().split("[Data]")[1].split()]
    assert trace.positions_ras[inhaled, 1].mean() == pytest.approx(2.75, abs=0.01)
    assert np.array_equal(read_trace(path, "time,i").positions_ras[:, 2], -trace.positions_ras[:, 1])


@pytest.mark.parametrize(
    ("name", "samples", "last_s", "lr_si_ap"),
    [
        ("1.Mean_motion_1_092", 1549, 309.6, (5.0535, 12.9968, 5.2772)),
        ("3.High_complexity_102", 1502, 300.2, (5.9628, 21.2644, 4.8246)),
        ("5.Mean_complexity_high_motion_113", 1792, 358.2, (8.4362, 30.4598, 12.0977)),
    ],
)
def test_read_trace_reads_robot_samples(data, name, samples, last_s, lr_si_ap):
    trace = read_trace(data / f"traces/6dof/{name}.txt", "time,l,s,a")
    assert (len(trace), trace.times_s[-1]) == (samples, last_s)
    assert np.ptp(trace.positions_ras, axis=0)[[0, 2, 1]] == pytest.approx(lr_si_ap)
    assert np.array_equal(read_trace(data / f"traces/6dof/{name}_resp.txt", "time,a").times_s, trace.times_s)


@pytest.mark.parametrize(
    ("name", "samples", "last_s", "first", "z_range"),
    [
        ("201205111057-LAC-1-O-72-6", 727, 72.617, [-466.6, 14.8, 67.8], (64.6, 97.6)),
        ("201205111057-LAR-1-O-72-6", 727, 72.617, [-403.4, 126.6, 68.1], (56.3, 101.3)),
        ("201205111057-UAR-1-O-72-6", 727, 72.617, [-349.5, 139.2, 61.1], (48.3, 92.5)),
        ("201205101522-LAC-1-N-138-6", 1383, 138.317, [-488, 1.7, 64.3], (62.4, 82.2)),
        ("201205101534-LAC-1-NO-130-6", 1297, 129.667, [-484.4, 3, 66.1], (59.2, 79.6)),
    ],
)
def test_read_trace_reads_marker_samples(data, name, samples, last_s, first, z_range):
    trace = read_trace(data / f"traces/markers/{name}.csv", "skip,time_ms,r,a,s")
    assert (len(trace), trace.times_s[-1], trace.positions_ras[0].tolist()) == (samples, last_s, first)
    assert (trace.positions_ras[:, 2].min(), trace.positions_ras[:, 2].max()) == z_range
    assert np.diff(trace.times_s) == pytest.approx(0.1, abs=0.04)


def test_read_trajectory_reads_status_columns(tmp_path):
    path = tmp_path / "trajectory.csv"
    path.write_text(
        "time_s,r_mm,a_mm,s_mm,visible,sigma_mm,localization,failed_check\n"
        "0.0,1,2,3,1,0.5,operator,\n0.1,1,2,3,0,0.5,none,frozen_image\n"
    )
    trajectory = read_trajectory(path)
    assert trajectory.localizations.tolist() == ["operator", "none"]
    assert trajectory.failed_checks.tolist() == ["", "frozen_image"]


def test_read_trajectory_defaults_absent_status_columns(tmp_path):
    path = tmp_path / "trajectory.csv"
    path.write_text("time_s,r_mm,a_mm,s_mm,visible\n0.0,1,2,3,1\n0.1,1,2,3,0\n")
    trajectory = read_trajectory(path)
    assert trajectory.localizations.tolist() == ["model", "model"]
    assert trajectory.failed_checks.tolist() == ["", ""]


def test_read_trajectory_rejects_unknown_localization(tmp_path):
    path = tmp_path / "trajectory.csv"
    path.write_text("time_s,r_mm,a_mm,s_mm,visible,localization\n0.0,1,2,3,1,model\n0.1,1,2,3,0,manual\n")
    with pytest.raises(InputError, match="Line 3: localization is 'manual'"):
        read_trajectory(path)
