"""Commissioning studies of a simulated system with known bias, scale error and latency."""

import json

import numpy as np
import pytest

import crosstrack
from crosstrack import InputError, SignatureBlock, Trace
from crosstrack.cli.main import main
from support.breathing import make_irregular_trace, make_trajectory
from support.phantom import CENTER, make_moving_sphere
from support.saved_results import Page, read_files, save_trace, save_trajectory

OFFSETS_MM = np.vstack([np.zeros(3), 10 * np.eye(3), -10 * np.eye(3)])
LSA_TO_RAS = np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]])
PROGRAM = make_irregular_trace(12, fps=20, direction=(0.1, -0.9, 0.4))
HEADER = "test,name,result,x_mm,y_mm,z_mm,from_s,to_s,truth"
STATIC_ROWS = [
    f"static,,steps,{x},{y},{z},{2 * index},{2 * index + 1.9}," for index, (x, y, z) in enumerate(OFFSETS_MM)
]
MOTION_ROWS = ["dynamic,patient,moving,,,,,,program.csv", "latency,receiver,received.csv,,,,,,program.csv"]


def write_study(directory, rows=(*STATIC_ROWS, *MOTION_ROWS), bias_mm=0.3, scale=1.01, latency_s=0.2, visible=True):
    """The system has a bias along R, a scale error along S and an alternating jitter of 0.1 mm along A."""

    def measure_positions(platform_mm):
        jitter_mm = np.outer((-1) ** np.arange(len(platform_mm)), [0, 0.1, 0])
        return CENTER + platform_mm @ LSA_TO_RAS * [1, 1, scale] + [bias_mm, 0, 0] + jitter_mm

    steps_ras = measure_positions(np.repeat(OFFSETS_MM, 20, axis=0))
    save_trajectory(directory / "steps", make_trajectory(500 + np.arange(140) / 10, steps_ras, visible))
    moving_ras = measure_positions(PROGRAM.positions_ras)
    save_trajectory(directory / "moving", make_trajectory(PROGRAM.times_s + 700, moving_ras))
    save_trace(directory / "received.csv", Trace(PROGRAM.times_s + latency_s, moving_ras - CENTER))
    table = np.column_stack([PROGRAM.times_s, PROGRAM.positions_ras / 10])
    np.savetxt(directory / "program.csv", table, delimiter=",", header="Time (s),X (cm),Y (cm),Z (cm)", comments="")
    (directory / "study.csv").write_text("\n".join([HEADER, *rows]))
    return directory / "study.csv"


def run_study(study_path, out="record", **options):
    return crosstrack.commission(
        study_path, out=study_path.parent / out, **{"axes": "LSA", "origin_ras": CENTER, **options}
    )


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    study_path = write_study(tmp_path_factory.mktemp("Doe"))
    run_study(study_path, signature=SignatureBlock("Linac 2", "2027-01-10"))
    return study_path.parent / "record"


@pytest.mark.parametrize(
    ("measurement", "metric", "expected", "tolerance"),
    [
        ("static", "bias_r_mm", 0.3, 1e-3),
        ("static", "max_mm", np.hypot(0.3, 0.1), 1e-3),
        ("static", "jitter_mm", 0.1, 1e-3),
        ("static", "scale_s_percent", 1, 1e-2),
        ("static", "scale_r_percent", 0, 1e-2),
        ("static", "nonlinearity_mm", 0, 1e-3),
        ("patient", "mean_mm", 0.32, 0.01),
        ("patient", "amplitude_percent", 0.83, 0.1),  # 83% of the variance is along S.
        ("receiver", "latency_s", 0.2, 0.003),
    ],
)
def test_record_recovers_known_errors(baseline, measurement, metric, expected, tolerance):
    checks = json.loads((baseline / "commissioning.json").read_text())["checks"]
    (value,) = (check["value"] for check in checks if (check["measurement"], check["metric"]) == (measurement, metric))
    assert value == pytest.approx(expected, abs=tolerance)


def test_page_shows_verdict_and_tolerances(baseline):
    text = Page(baseline / "report.html").text
    assert "Case Linac 2 Date 2027-01-10 Operator Pass Every checked metric" in text
    assert "Scale error SI 1.00 % ✓ ±2 %" in text


def test_record_contains_no_input_name(baseline):
    assert [
        name for name, content in read_files(baseline).items() if b"Doe0" in content or b"program.csv" in content
    ] == []


@pytest.mark.parametrize(
    ("system", "expected_reason"),
    [
        ({"scale": 0.97}, "Scale error SI (static)."),
        ({"latency_s": 0.6}, "Latency (receiver)."),
        ({"bias_mm": 1.1}, "Largest 3D error (static), Mean error (patient)."),
        ({"visible": np.arange(140) >= 20}, "Frames tracked, worst position (static)."),
    ],
)
def test_commission_fails_outside_tolerance(tmp_path, system, expected_reason):
    assert run_study(write_study(tmp_path, **system)).verdict.reason.startswith(f"Outside tolerance: {expected_reason}")


def test_nonlinearity_is_residual_of_linear_fit(tmp_path):
    rows = [STATIC_ROWS[0].replace("0.0,0.0,0.0", "0,0.9,0"), STATIC_ROWS[2], STATIC_ROWS[5]]
    result = run_study(write_study(tmp_path, rows, scale=1))
    assert result.static.linearity.nonlinearity_mm == pytest.approx(2 / 3 * 0.9, abs=0.01)


def test_commission_detects_change_from_baseline_within_tolerance(tmp_path, baseline, capsys):
    study_path = write_study(tmp_path, bias_mm=-0.3, latency_s=0.3)
    options = [
        "--axes",
        "LSA",
        "--origin",
        *map(str, CENTER),
        "--baseline",
        str(baseline),
        "--out",
        str(tmp_path / "new"),
    ]
    assert main(["commission", str(study_path), *options]) == 0
    expected = "Bias LR, change from the baseline (static), Latency, change from the baseline (receiver)."
    assert f"Fail. Outside tolerance: {expected}" in capsys.readouterr().out
    assert "Baseline: Linac 2, 2027-01-10, Pass" in Page(tmp_path / "new" / "report.html").text


def test_partial_study_qualifies_verdict(tmp_path, baseline):
    result = run_study(write_study(tmp_path, STATIC_ROWS), baseline=baseline, origin_ras=None)
    assert result.verdict.headline == "Pass (fitted origin, no dynamic test, no latency test, partial baseline)"


def test_two_offsets_do_not_establish_linearity(tmp_path):
    verdict = run_study(write_study(tmp_path, STATIC_ROWS[:2])).verdict
    assert (verdict.outcome, verdict.reason[:20]) == ("inconclusive", "Linearity requires 3")


def test_commission_warns_of_wrong_axis_sign(tmp_path):
    (warning,) = run_study(write_study(tmp_path, STATIC_ROWS), axes="RSA").collect_warnings()
    assert warning.startswith("Offsets along LR are measured 180 degrees away")


def test_commission_rejects_latency_between_two_clocks(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .* on one clock"):
        run_study(write_study(tmp_path, MOTION_ROWS[1:], latency_s=60))


def test_commission_keeps_record_of_other_measurements(tmp_path):
    for bias_mm in (0.3, 0.3, 0.4):
        run_study(write_study(tmp_path, STATIC_ROWS, bias_mm))
    (earlier,) = tmp_path.glob("record/earlier-*")
    assert "static,bias_r_mm,0.3000" in (earlier / "commissioning.csv").read_text()


def test_commission_preserves_its_baseline(baseline):
    with pytest.raises(InputError, match="overwrite or delete this input"):
        run_study(baseline.parent / "study.csv", baseline=baseline)


def test_commission_rejects_other_file_as_baseline(baseline):
    with pytest.raises(InputError, match="not a commissioning record"):
        run_study(baseline.parent / "study.csv", out="other", baseline=baseline / "run.json")


def test_commission_tracks_shared_recording_once(tmp_path):
    make_moving_sphere(1, fps=10, amplitude_mm=(0, 0, 0), offset_mm=(0, 0, 3)).save(tmp_path)
    rows = [f"static;plane1.seq.nrrd;plane2.seq.nrrd;3,0;{start_s};ok" for start_s in ("0,3", "0,5")]
    (tmp_path / "study.csv").write_text("\n".join(["Test;Plane 1;Plane 2;Y (mm);From;Remarks", *rows]))
    result = run_study(tmp_path / "study.csv", origin_ras=None, tumor=tmp_path / "tumor.seg.nrrd")
    assert result.static.origin_ras == pytest.approx(CENTER, abs=0.01)
    assert np.abs(result.static.errors_mm).max() < 0.5
    assert len(list(tmp_path.glob("record/cases/*"))) == 1


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("test,result,x_cm\nstatic,.,1", "'x_cm', is unknown"),
        ("test,result,x,Y offset\nstatic,.,1,2", "'y_offset', is unknown"),
        ("Units: cm\ntest,result,x\nstatic,.,1", "declares the unit 'cm'"),
        ("test,result,x\nstill,.,1", "Line 2: The test is 'still'"),
        ("test,result,x\nstatic,.,", "Line 2: A static test requires the platform's offset"),
        ("test,result,x\nstatic,,1", "either its recordings"),
        ("test,result,x\nstatic,absent,1", "absent: There is no such file"),
        ("test,result\ndynamic,.", "requires the platform's motion"),
        ("test,result,truth,time_offset\nlatency,.,.,1", "no effect in a latency test"),
        ("test,result,x,from,to\nstatic,.,1,5,2", "The interval is 5 to 2 s"),
        ("test,name,result,truth\ndynamic,a,.,.\nlatency,a,.,.", "Line 3: The name 'a' is already in use"),
    ],
)
def test_commission_rejects_invalid_table_without_writing(tmp_path, table, message):
    (tmp_path / "study.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        run_study(tmp_path / "study.csv")
    assert not (tmp_path / "record").exists()
