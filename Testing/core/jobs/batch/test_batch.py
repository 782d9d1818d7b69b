"""Complete studies, with the cases in real subprocesses."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
import SimpleITK as sitk

import crosstrack
from crosstrack.cli.main import main
from crosstrack.io.results.run_record import RunRecord
from crosstrack.jobs.batch.pool import WorkerPool, _WorkerProcess
from support.phantom import make_moving_sphere
from support.saved_results import Page, read_files

MARKUP = "=<img src=x onerror=console.error(1)>"


@pytest.fixture(scope="module")
def phantom():
    return make_moving_sphere(0.6, fps=10)


@pytest.fixture
def study_directory(tmp_path, phantom):
    """A directory with the case directories a and b."""
    shutil.copytree(phantom.save(tmp_path / "a"), tmp_path / "b")
    return tmp_path


@pytest.fixture(scope="module")
def module_pool():
    with closing(WorkerPool()) as pool:
        yield pool


@pytest.fixture
def shared_workers(module_pool, monkeypatch):
    """Keeps the worker processes between studies, since starting one takes longer than a case."""
    monkeypatch.setattr(
        "crosstrack.jobs.batch.runner.WorkerPool", lambda: mock.Mock(run_request=module_pool.run_request)
    )


def run_study(directory, table, **options):
    (directory / "study.csv").write_text(table)
    return crosstrack.batch(directory / "study.csv", out=directory / "out", **{"jobs": 1, **options})


def read_summary(directory):
    return list(csv.DictReader((directory / "out" / "summary.csv").read_text("utf-8").splitlines()))


def get_reused_flags(cohort):
    assert [case.error for case in cohort.failed] == []
    return [case.reused for case in cohort.outcomes]


def write_block_ct(path):
    hu = np.pad(np.full((24, 24, 24), 60, np.int16), 3, constant_values=-1000)
    image = sitk.GetImageFromArray(hu)
    image.SetSpacing([5] * 3)
    sitk.WriteImage(image, path)


@pytest.fixture(scope="module")
def mixed_study(tmp_path_factory, phantom):
    """The directory and process of a study with a failing case, markup in its cells and a shifted ground truth."""
    directory = tmp_path_factory.mktemp("mixed")
    shutil.copytree(phantom.save(directory / "a"), directory / "b")
    (directory / "b" / "plane2.seq.nrrd").write_bytes(b"NRRD0004\n")
    table = f"case,folder,origin,note\nbroken,b,,\n{MARKUP},a,,@x\nshifted,a,4 0 0,-2.5\n"
    (directory / "study.csv").write_text(table)
    command = [sys.executable, "-m", "crosstrack", "batch", "study.csv", "--jobs", "2", "--out", "out"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return directory, subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def test_batch_reports_failed_case_on_stderr(mixed_study):
    _, process = mixed_study
    assert process.returncode == 1
    assert "2 of 3 cases done" in process.stdout
    assert "'broken' (fusion) failed" in process.stderr
    assert "plane2.seq.nrrd" in process.stderr
    assert "Traceback" not in process.stderr


def test_summary_identifies_failed_input_by_role(mixed_study):
    row = read_summary(mixed_study[0])[0]
    assert (row["status"], row["mean_mm"], row["result"]) == ("failed", "", "")
    assert row["error"].startswith("<plane2>: ")


def test_summary_keeps_user_text_as_text(mixed_study):
    directory, _ = mixed_study
    _, marked_up, shifted = read_summary(directory)
    assert (marked_up["case"], marked_up["note"], float(shifted["note"])) == (f"'{MARKUP}", "'@x", -2.5)
    assert "<img" not in (directory / "out" / "summary.html").read_text("utf-8")


def test_summary_repeats_case_metrics(mixed_study):
    directory, _ = mixed_study
    row = read_summary(directory)[1]
    metrics = json.loads((directory / "out" / row["result"] / "metrics.json").read_text())
    assert float(row["mean_mm"]) == pytest.approx(metrics["mean_mm"], abs=1e-4)
    assert metrics["mean_mm"] < 1


def test_summary_page_shows_systematic_error(mixed_study):
    # The two patients' mean errors along R differ by 4 mm, so Sigma is 4 / sqrt(2).
    assert "Σ</th><td>2.83</td>" in (mixed_study[0] / "out" / "summary.html").read_text("utf-8")


@pytest.mark.usefixtures("shared_workers")
def test_batch_compares_methods_over_common_cases(study_directory, capsys):
    table = "case,folder,method\np1,a,fusion|baseline\np2,b,fusion\n"
    (study_directory / "study.csv").write_text(table)
    assert main(["batch", str(study_directory / "study.csv"), "--out", str(study_directory / "out")]) == 0
    output = capsys.readouterr().out
    assert "fusion: 2 cases, 0 failed" in output
    assert "for every method (n = 1)" in output


@pytest.mark.usefixtures("shared_workers")
def test_batch_writes_no_input_name(tmp_path, phantom):
    directory = tmp_path / "Roe_Richard"
    phantom.save(directory / "Doe_Jane")
    (directory / "Doe_Jane" / "Doe_broken.nrrd").write_bytes(b"NRRD0004\n")
    (directory / "Doe_frames").mkdir()
    (directory / "Doe_frames" / "Doe_1.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (directory / "Doe_study.csv").write_text(
        "folder,plane1,tumor,start,ct,at\n"
        "Doe_Jane,,,,,\n"
        "Doe_missing,,,,,\n"
        ",Doe_Jane/plane1.seq.nrrd,Doe_Jane/Doe_broken.nrrd,,,\n"
        ",Doe_frames,Doe_Jane/tumor.seg.nrrd,,,\n"
        ",Doe_Jane/plane1.seq.nrrd,,1 2,,\n"
        ",,,,Doe_1.nii|Doe_2.nii,1 2 3\n"
    )
    cohort = crosstrack.batch(directory / "Doe_study.csv", out=directory / "out")

    assert [bool(case.error) for case in cohort.outcomes] == [False] + [True] * 6
    files = read_files(directory / "out")
    assert "cases/case-1.fusion/run.json" in files
    for name, content in files.items():
        assert not [word for word in (b"Doe_", b"Roe_", b".seq.nrrd:") if word in name.encode() + content], name


@pytest.mark.usefixtures("shared_workers")
def test_batch_reruns_only_changed_cases(study_directory):
    def run_and_get_flags(table):
        return get_reused_flags(run_study(study_directory, table))

    assert run_and_get_flags("case\na\nb\n") == [False, False]
    assert run_and_get_flags("case,note\nb,new\na,\n") == [True, True]
    changed_table = "case,false_lock_mm\na,\nb,0.000001\n"
    assert run_and_get_flags(changed_table) == [True, False]
    assert [int(row["false_locks"]) > 0 for row in read_summary(study_directory)] == [False, True]

    truth_path = study_directory / "a" / "truth.csv"
    truth_path.write_text("".join(truth_path.read_text().splitlines(keepends=True)[:-1]))
    assert run_and_get_flags(changed_table) == [False, True]
    (study_directory / "out/cases/b.fusion/trajectory.csv").unlink()
    assert run_and_get_flags(changed_table) == [True, False]


@pytest.mark.usefixtures("shared_workers")
def test_batch_archives_edited_result_before_rerunning(study_directory):
    run_study(study_directory, "case\na\n")
    result_directory = study_directory / "out/cases/a.fusion"
    (result_directory / "trajectory.csv").write_text("edited")
    assert get_reused_flags(run_study(study_directory, "case\na\n")) == [False]
    assert (result_directory / "earlier-1/trajectory.csv").read_text() == "edited"


def test_batch_isolates_crashed_case(study_directory, monkeypatch):
    send_request = _WorkerProcess.send_request

    def kill_on_case_a(worker, request):
        if request["directory"].endswith("a.fusion"):
            worker._process.send_signal(signal.SIGKILL)
        send_request(worker, request)

    monkeypatch.setattr(_WorkerProcess, "send_request", kill_on_case_a)
    crashed, completed = run_study(study_directory, "case\na\nb\n").outcomes
    assert "ended by signal 9" in crashed.error
    assert completed.metrics["frames"] == 6


def test_batch_reuses_process_without_affecting_results(study_directory, monkeypatch):
    processes, start_process = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *args, **kwargs: processes.append(start_process(*args, **kwargs)) or processes[-1]
    )
    first, failed, second = run_study(study_directory, "case,folder,truth\na,a,\nx,a,absent.csv\nb,b,\n").outcomes
    assert "absent.csv" in failed.error
    assert first.metrics == second.metrics
    assert [process.poll() is not None for process in processes] == [True]


def test_batch_isolates_timed_out_case(study_directory):
    run_study(study_directory, "case\nb\n")  # Case b is then reused, so the timeout does not apply to it.
    os.mkfifo(study_directory / "fifo")
    blocked, completed = run_study(study_directory, "case,truth\na,fifo\nb,\n", timeout_s=0.3).outcomes
    assert (blocked.error, completed.error) == ("Stopped after 0.3 s.", "")


@pytest.mark.parametrize(("signal_number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_interrupted_batch_resumes_without_orphans(study_directory, signal_number, exit_code):
    fifo_path = study_directory / "slow.csv"
    os.mkfifo(fifo_path)
    table = "folder,truth\na,\nb,slow.csv\n"
    (study_directory / "study.csv").write_text(table)
    command = [sys.executable, "-m", "crosstrack", "batch", "study.csv", "--jobs", "1", "--out", "out"]
    process = subprocess.Popen(
        command, cwd=study_directory, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    with fifo_path.open("wb", buffering=0) as fifo:  # Blocks until the second case reads it.
        process.send_signal(signal_number)
        assert process.wait(60) == exit_code
        with pytest.raises(BrokenPipeError):
            for _ in range(600):
                fifo.write(b" ")
                time.sleep(0.05)

    (study_directory / "b" / "truth.csv").replace(fifo_path)
    assert get_reused_flags(run_study(study_directory, table)) == [True, False]


@pytest.mark.usefixtures("shared_workers")
def test_batch_simulates_each_swept_setting(tmp_path):
    write_block_ct(tmp_path / "ct.mhd")
    table = "ct,at,seconds,size,amplitude,diameter\nct.mhd,-72 -72 72,0.2,96 96,0 0 -1,14|24\n"
    cohort = run_study(tmp_path, table)
    assert get_reused_flags(cohort) == [False, False]
    for case, row, diameter_mm in zip(cohort.outcomes, read_summary(tmp_path), (14, 24), strict=True):
        ground_truth = crosstrack.read_trace(tmp_path / "out" / row["result"] / "simulation" / "truth.csv")
        assert ground_truth.areas_mm2[0, 0] == pytest.approx(np.pi * diameter_mm**2 / 4, rel=0.1)
        assert case.metrics["mean_mm"] < 2
    assert "Simulated cases: 2" in (tmp_path / "out" / "summary.html").read_text("utf-8")
    assert "The probe was held fixed at RAS" in Page(tmp_path / "out" / "summary.html").text
    first, second = (json.loads(path.read_text()) for path in tmp_path.glob("out/cases/*/simulation/simulation.json"))
    assert first["settings"]["probe_pose"] == second["settings"]["probe_pose"] == list(cohort.outcomes[0].probe_pose)

    (tmp_path / "ct.raw").write_bytes(b"")  # The header is unchanged.
    assert len(run_study(tmp_path, table).failed) == 2


@pytest.mark.usefixtures("shared_workers")
def test_batch_localizes_ct_slices_by_their_reference_volume(tmp_path):
    write_block_ct(tmp_path / "ct.nrrd")
    options = {"at": (-72, -72, 72), "seconds": 0.1, "size": (96, 96), "mode": "ct"}
    crosstrack.simulate(tmp_path / "ct.nrrd", out=tmp_path / "slices", **options)
    table = (
        "case,ct,at,seconds,size,mode,folder,confirmed_start\n"
        "simulated,ct.nrrd,-72 -72 72,0.1,96 96,ct,,\n"
        "stored,,,,,,slices,\n"
        "confirmed,,,,,,slices,-72 -72 72\n"
    )
    assert get_reused_flags(run_study(tmp_path, table)) == [False] * 3
    records = [RunRecord.read(tmp_path / "out" / row["result"]) for row in read_summary(tmp_path)]
    assert [record.localization for record in records] == ["reference", "reference", "operator"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [("size\n", {}, "no rows"), ("case\na\n", {"jobs": 0}, "jobs"), ("case\na\n", {"timeout_s": -1}, "timeout")],
)
def test_batch_rejects_invalid_request_without_writing(study_directory, table, options, message):
    with pytest.raises(crosstrack.InputError, match=message):
        run_study(study_directory, table, **options)
    assert not (study_directory / "out").exists()


def test_batch_rejects_table_at_summary_path(study_directory):
    table_path = study_directory / "summary.csv"
    table_path.write_text("case\na\n")
    with pytest.raises(crosstrack.InputError, match="overwrite or delete this input"):
        crosstrack.batch(table_path, out=study_directory)
    assert table_path.read_text() == "case\na\n"


@pytest.mark.usefixtures("shared_workers")
def test_batch_rejects_annotated_summary_before_running(study_directory):
    run_study(study_directory, "case\nmissing\n")
    with (study_directory / "out/summary.csv").open("a") as file:
        file.write("reviewed\n")
    expected_files = read_files(study_directory / "out")
    with pytest.raises(crosstrack.InputError, match=r"summary\.csv.*edited since"):
        run_study(study_directory, "case\na\n")
    assert read_files(study_directory / "out") == expected_files


@pytest.mark.usefixtures("shared_workers")
def test_dask_cluster_matches_local_pool(study_directory):
    from distributed import LocalCluster

    table = "folder\na\nmissing\n"
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, worker_dashboard_address="127.0.0.1:0", **loopback) as cluster:
        run_study(study_directory, table, jobs=None, scheduler=cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count == 2
    cluster_summary = read_summary(study_directory)
    shutil.rmtree(study_directory / "out")
    run_study(study_directory, table)
    assert cluster_summary == read_summary(study_directory)
    assert [row["status"] for row in cluster_summary] == ["done", "failed"]
