"""Study tables as users type them."""

import pytest

from crosstrack import InputError
from crosstrack.cli.dispatch import build_parser
from crosstrack.jobs.batch.study_table import read_study


@pytest.fixture
def read_cases(tmp_path):
    def write_and_read(text):
        (tmp_path / "study.csv").write_text(text, encoding="utf-8")
        return read_study(tmp_path / "study.csv")

    return write_and_read


@pytest.mark.parametrize("command", ["track", "simulate", "evaluate"])
def test_columns_include_every_command_option(read_cases, caplog, capsys, command):
    with pytest.raises(SystemExit):
        build_parser(command).parse_args([command, "--help"])
    options = {line.split()[0].rstrip(",") for line in capsys.readouterr().out.splitlines() if line.startswith("  --")}
    header = ["case", *sorted(options - {"--out"})]
    assert len(header) > 5
    read_cases(",".join(header) + "\na\n")
    assert not caplog.records


@pytest.mark.parametrize(
    "header",
    [
        "case,plane1,plane2,tumor",
        "Name,Plane 1,Plane 2,Tumour",
        "id,--plane,--plane,--tumor",
        "case,plane,plane2,tumor_file",
    ],
)
def test_read_study_resolves_file_column_synonyms(read_cases, tmp_path, header):
    (case,) = read_cases(f"{header}\np1,a.nrrd,sub\\b.nrrd,t.nrrd\n")
    assert (case.name, case.method, case.error) == ("p1", "fusion", "")
    files = {"plane1": "a.nrrd", "plane2": "sub/b.nrrd", "tumor": "t.nrrd"}
    assert case.options == {name: str(tmp_path / file) for name, file in files.items()}


@pytest.mark.parametrize(
    "text",
    [
        "ct,at,diameter_mm,rib_shadow,set\nct.nii,62 14 -240,12.5,1 5 8 / 2 0 6,particles=50 seed=2\n",
        "My study\n\nCT;At;Diameter;Rib shadow;Parameters\n"
        'ct.nii;(62, 14, -240);12,5;1 5 8/2 0 6;"seed = 2; particles=50"\n',
        "--ct\t--at\t--diameter-mm\t--rib-shadow\t--set\n"
        "ct.nii\t62,14,-240\t12.5 mm\t1,5,8/2,0,6\tparticles=50, seed=2\n",
    ],
)
def test_read_study_parses_typed_cells(read_cases, tmp_path, text):
    assert read_cases(text)[0].options == {
        "ct": str(tmp_path / "ct.nii"),
        "at": [62, 14, -240],
        "diameter_mm": 12.5,
        "rib_shadow": [[1, 5, 8], [2, 0, 6]],
        "set": {"particles": 50, "seed": 2},
    }


def test_sweep_expands_every_combination(read_cases):
    cases = read_cases("case,ct,at,echo_db,method\ns,ct.nii,1 2 3,-10|5,fusion | Random Walks\n")
    assert [(case.patient, case.options["echo_db"], case.method) for case in cases] == [
        ("s echo_db=-10", -10, "fusion"),
        ("s echo_db=-10", -10, "random-walks"),
        ("s echo_db=5", 5, "fusion"),
        ("s echo_db=5", 5, "random-walks"),
    ]
    assert len({case.result_directory for case in cases}) == 4


def test_sweep_separator_is_not_a_delimiter(read_cases):
    cases = read_cases("ct,at,seed\nct.nii,1 2 3," + "|".join(map(str, range(30))) + "\n")
    assert [case.options["seed"] for case in cases] == list(range(30))


def test_read_study_keeps_sparse_first_row(read_cases):
    assert [case.name for case in read_cases("case,folder,plane1,plane2,ct,at,method\na,,,,,,fusion\nb\n")] == [
        "a",
        "b",
    ]


def test_parameter_sweep_changes_only_tracker_label(read_cases):
    cases = read_cases("case,plane1,tumor,method,set\np1,a,t,baseline,particles=50|\n")
    assert [(case.name, case.patient, case.tracker_label) for case in cases] == [
        ("p1", "p1", "baseline particles=50"),
        ("p1", "p1", "baseline"),
    ]


def test_result_directories_are_unique_children_of_cases(read_cases):
    directories = [case.result_directory for case in read_cases("case,plane1\n../../x,a\n..\\..\\x,a\n_x,a\n")]
    assert len(set(directories)) == 3
    assert all(directory.count("/") == directory.count(".") == 1 for directory in directories)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("start", "1 2", "requires 3 numbers"),
        ("sphere", "wide", "not a number"),
        ("method", "best", "no method 'best'"),
        ("echo_db", "-10", "no effect without a ct"),
        ("fit_origin", "yes", "no effect without a truth"),
        ("fit_origin", "perhaps", "requires yes or no"),
        ("folder", "nowhere", "no such directory"),
    ],
)
def test_invalid_cell_fails_only_its_case(read_cases, column, cell, message):
    valid_case, invalid_case = read_cases(f"case,plane1,{column}\ngood,a,\nbad,a,{cell}\n")
    assert valid_case.error == ""
    assert "study.csv: line 3" in invalid_case.error
    assert message in invalid_case.error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("time_s,r_mm\n0,1\n", "requires a header"),
        ("ct,at,diameter_cm\nc,1 2 3,2\n", "Is it 'diameter_mm'"),
        ("case,plane,plane,plane\na,b,c,d\n", "'plane' is repeated"),
        ("case,plane1\np,a\nP,b\n", "Lines 2 and 3"),
        ("ct,seed,fps,seconds,vessels,echo_db\nc" + ",1|2|3|4|5|6|7" * 5 + "\n", "16807 cases"),
    ],
)
def test_read_study_rejects_invalid_table(read_cases, text, message):
    with pytest.raises(InputError, match=rf"study\.csv.*{message}"):
        read_cases(text)


def test_unnamed_cases_are_numbered_by_first_row_of_their_directory(read_cases):
    cases = read_cases("folder,method\nDoe,fusion\nRoe,fusion\nDoe,baseline\n")
    assert [case.name for case in cases] == ["case-1", "case-2", "case-1"]


def test_case_directory_does_not_supply_unrelated_reference_volume(read_cases, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/reference.nrrd").write_bytes(b"NRRD0004\ntype: short")
    assert sorted(read_cases("case\na\n")[0].options) == ["plane1", "plane2", "tumor"]


def test_read_study_rejects_number_in_parentheses(read_cases):
    (case,) = read_cases("plane1,tumor,truth,time_offset\na.nrrd,t.nrrd,t.csv,(0.125)\n")
    assert "'(0.125)', which is not a plain number" in case.error
