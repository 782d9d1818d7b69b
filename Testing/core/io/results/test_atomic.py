"""Transactions, locks and cleanup of output directories."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from crosstrack import InputError
from crosstrack.io.atomic import (
    atomic_output_directory,
    atomic_output_file,
    lock_output_directory,
    validate_output_directory,
    validate_output_file,
)
from crosstrack.io.results.run_record import RunRecord
from support.saved_results import read_files

FILE_NAMES = ("model.txt", "trajectory.csv")


def write_result(directory, text, file_names=FILE_NAMES, command="track", **options):
    with atomic_output_directory(directory, ["*.txt"], **options) as staging_directory:
        for name in file_names:
            (staging_directory / name).write_text(text)
        RunRecord(command).write(staging_directory)


def test_replacement_deletes_only_own_stale_files(tmp_path):
    write_result(tmp_path, "old")
    (tmp_path / "notes.txt").write_text("mine")
    write_result(tmp_path, "new", ["trajectory.csv"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "run.json", "trajectory.csv"]
    assert (tmp_path / "trajectory.csv").read_text() == "new"


def test_replacement_rejects_edited_file(tmp_path):
    write_result(tmp_path, "old")
    (tmp_path / "trajectory.csv").write_text("annotated")
    expected_files = read_files(tmp_path)
    with pytest.raises(InputError, match="edited since"):
        write_result(tmp_path, "new")
    assert read_files(tmp_path) == expected_files


def test_failed_block_keeps_previous_result(tmp_path):
    write_result(tmp_path, "old")
    expected_files = read_files(tmp_path)
    with pytest.raises(OSError, match="disk full"), atomic_output_directory(tmp_path, ["*"]) as staging_directory:
        (staging_directory / "model.txt").write_text("new")
        raise OSError("disk full")
    assert read_files(tmp_path) == expected_files


def test_failed_block_removes_created_directories(tmp_path):
    with pytest.raises(OSError, match="disk full"), atomic_output_directory(tmp_path / "a/b"):
        raise OSError("disk full")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("failing_move_index", range(6))
@pytest.mark.parametrize(
    ("raised", "expected"), [(PermissionError, InputError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_failed_move_rolls_back_every_file(tmp_path, monkeypatch, failing_move_index, raised, expected):
    write_result(tmp_path, "old")
    expected_files = read_files(tmp_path)
    replace_file = Path.replace
    sources = []

    def fail_once(source, target):
        sources.append(source)
        if len(sources) == failing_move_index + 1:
            raise raised  # Windows raises PermissionError for a file that is open in Excel.
        return replace_file(source, target)

    monkeypatch.setattr(Path, "replace", fail_once)
    with pytest.raises(expected):
        write_result(tmp_path, "new")
    assert read_files(tmp_path) == expected_files
    assert len(list(tmp_path.iterdir())) == len(expected_files)


def test_lock_of_another_process_lasts_until_it_is_killed(tmp_path):
    script = (
        f"import sys; sys.path = {sys.path}; from crosstrack.io.atomic import lock_output_directory\n"
        "with lock_output_directory(sys.argv[1]): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as process:
        process.stdout.readline()
        with pytest.raises(InputError, match="in use"):
            validate_output_directory(tmp_path, FILE_NAMES)
        with pytest.raises(InputError, match="in use"):
            validate_output_file(tmp_path / "metrics.json")
        process.kill()
    write_result(tmp_path, "new")
    assert set(read_files(tmp_path)) == {*FILE_NAMES, "run.json"}


def test_lock_admits_only_its_own_thread(tmp_path):
    with lock_output_directory(tmp_path), ThreadPoolExecutor() as pool:
        write_result(tmp_path, "owner")
        with pytest.raises(InputError, match="in use"):
            pool.submit(write_result, tmp_path, "other").result()
    assert (tmp_path / "model.txt").read_text() == "owner"


def test_live_result_is_archived_with_appended_rows(tmp_path):
    write_result(tmp_path, "header", ["trajectory.csv"], "live")
    (tmp_path / "trajectory.csv").write_text("header, rows")
    (tmp_path / "sent.csv").write_text("rows")
    write_result(tmp_path, "new", ["masks.txt"], "contour")
    archive = read_files(tmp_path / "earlier-1")
    assert (sorted(archive), archive["trajectory.csv"]) == (["run.json", "sent.csv", "trajectory.csv"], b"header, rows")


def test_abandoned_staging_directory_is_deleted(tmp_path):
    (tmp_path / ".partial-k3x_09ab").mkdir()
    (tmp_path / ".partial-k3x_09ab/trajectory.csv").write_text("incomplete")
    write_result(tmp_path, "new")
    assert list(tmp_path.glob(".*")) == []


def test_active_staging_directory_is_kept(tmp_path):
    with atomic_output_file(tmp_path / "first.csv") as first_path:
        first_path.write_text("first")
        with atomic_output_file(tmp_path / "second.csv") as second_path:
            second_path.write_text("second")
    assert read_files(tmp_path) == {"first.csv": b"first", "second.csv": b"second"}


def test_staging_directory_has_default_permissions(tmp_path):
    # On Windows, mode 0o700 also disables the inheritance of the parent's permissions by the files inside.
    previous_umask = os.umask(0o022)
    try:
        with atomic_output_directory(tmp_path) as staging_directory:
            assert stat.S_IMODE(staging_directory.stat().st_mode) & 0o755 == 0o755
    finally:
        os.umask(previous_umask)


@pytest.mark.parametrize("relative_path", ["file", "file/result"])
def test_output_directory_rejects_file(tmp_path, relative_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file: The output path is a file"):
        validate_output_directory(tmp_path / relative_path, FILE_NAMES)


def test_input_is_recognized_through_link(tmp_path):
    write_result(tmp_path / "out", "old")
    (tmp_path / "link").symlink_to(tmp_path / "out/model.txt")
    with pytest.raises(InputError, match="this input"):
        validate_output_directory(tmp_path / "out", FILE_NAMES, inputs=[tmp_path / "link"])
