"""The result directory of `live`, and its invalid input."""

import signal
import socket

import numpy as np
import pytest
import vtk

from crosstrack import InputError, report, track
from crosstrack.cli.main import main
from crosstrack.data.affine import translation
from crosstrack.io.traces import read_trajectory
from support.fake_igtl_server import (
    TIMEOUT_S,
    pack_image,
)
from support.live_runs import DEVICES, build_command, exchange_pairs, read_record, start_process


@pytest.mark.parametrize(
    ("devices", "second_plane_index", "expected_cause"),
    [(["Left", "Rigth"], 1, "no images from 'Rigth', only from 'Left', 'Right'"), (DEVICES, 0, "parallel")],
)
def test_live_failed_start_keeps_previous_result(
    server, run_live, case, plane_paths, pairs, tmp_path, devices, second_plane_index, expected_cause
):
    track(plane_paths, case / "tumor.seg.nrrd", out=tmp_path)
    expected_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    frames = zip(DEVICES, [pairs[0].frames[0], pairs[0].frames[second_plane_index]], strict=True)
    with run_live(devices, wait_s=0.3) as job:
        server.accept()
        server.send(b"".join(pack_image(device, 0, frame.pixels, frame.plane) for device, frame in frames))

        with pytest.raises(InputError, match=expected_cause):
            job.result(TIMEOUT_S)

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected_files


@pytest.mark.parametrize(
    ("options", "expected_cause"),
    [
        ([], "127.0.0.1:{port}: Cannot connect"),
        (["--horizon", "400"], "0 to 30 seconds"),
        (["--port", "70000"], "65535"),
        (["--output-port", "70000"], "65535"),
        (["--plane", "Third"], "one or two"),
        (["--port", "70000", "--port", "70001"], "one for each of the 2 devices"),
    ],
)
def test_live_command_rejects_invalid_input(case, tmp_path, capsys, options, expected_cause):
    with socket.socket() as unconnectable_socket:
        unconnectable_socket.bind(("127.0.0.1", 0))
        port = unconnectable_socket.getsockname()[1]
        exit_code = main([*build_command(port, case, tmp_path / "out"), "--wait", "0", *options])

    assert exit_code == 1
    assert expected_cause.format(port=port) in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_live_result_is_archived_by_later_runs(server, run_live, case, plane_paths, pairs, tmp_path):
    for pair_count in (3, 2):
        with run_live():
            server.accept()
            exchange_pairs(server, pairs[:pair_count])
        server.disconnect()

    track(plane_paths, case / "tumor.seg.nrrd", out=tmp_path)

    row_counts = [len(read_trajectory(tmp_path / name / "trajectory.csv")) for name in ("earlier-1", "earlier-2", ".")]
    assert row_counts == [3, 2, len(pairs)]


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_live_command_logs_every_reply_before_signal(server, case, pairs, tmp_path, signal_name):
    with start_process(build_command(server.port, case, tmp_path)) as process:
        server.accept()
        exchange_pairs(server, pairs[:5])
        process.send_signal(getattr(signal, signal_name))
        standard_error = process.communicate(timeout=TIMEOUT_S)[1]

    is_graceful = signal_name != "SIGKILL"
    assert "Traceback" not in standard_error
    assert len(read_trajectory(tmp_path / "trajectory.csv")) == 5
    assert len((tmp_path / "sent.csv").read_text().splitlines()) == 6
    assert (process.returncode == 0) == read_record(tmp_path)["finished"] == is_graceful
    assert (tmp_path / "outlines1.seq.nrrd").exists() == is_graceful
    if is_graceful:
        assert server.read_message().text == "stale"


@pytest.mark.parametrize("name", ["trajectory.csv", "sent.csv", "run.json", "outlines2.seq.nrrd"])
def test_live_rejects_user_file_before_connecting(run_live, tmp_path, name):
    (tmp_path / name).write_text("The user's data.")
    messages = []

    with run_live(on_message=messages.append) as job, pytest.raises(InputError, match=name):
        job.result(TIMEOUT_S)

    assert messages == []
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "The user's data."}


def test_live_rejects_overwriting_its_input(run_live, case, plane_paths, tmp_path):
    track(plane_paths, case / "tumor.seg.nrrd", out=tmp_path)

    with run_live(tumor=tmp_path / "model.seg.nrrd") as job, pytest.raises(InputError, match="this input"):
        job.result(TIMEOUT_S)


def test_live_leaves_unrelated_user_files_in_their_directory(server, run_live, pairs, tmp_path):
    paths = [tmp_path / "report.html", tmp_path / "metrics.json"]
    for path in paths:
        path.write_text("The user's data.")

    with run_live() as job:
        server.accept()
        exchange_pairs(server, pairs[:2])

    assert job.result().counts.pairs == 2
    assert [path.read_text() for path in paths] == ["The user's data."] * 2


@pytest.mark.parametrize("pair_count", [0, 2])
def test_live_locks_its_output_directory(server, run_live, case, plane_paths, pairs, tmp_path, pair_count):
    with run_live():
        server.accept()
        exchange_pairs(server, pairs[:pair_count])

        with pytest.raises(InputError, match="in use"):
            track(plane_paths, case / "tumor.seg.nrrd", out=tmp_path)


def test_live_result_contains_no_identifying_text(server, run_live, case, pairs, tmp_path):
    tumor = tmp_path / "Doe_Jane" / "Doe_gtv.seg.nrrd"
    tumor.parent.mkdir()
    tumor.write_bytes((case / "tumor.seg.nrrd").read_bytes())
    devices = ["Doe_Jane_left", "Doe_Jane_right"]
    output_directory = tmp_path / "Doe_Jane_result"

    with run_live(devices, tumor, out=output_directory, host="localhost"):
        server.accept()
        exchange_pairs(server, pairs[:3], devices=devices, metadata={"PatientName": "Doe^Jäne"})
    report(output_directory)

    contents = {path.name: path.read_bytes() for path in output_directory.iterdir()}
    assert {"run.json", "sent.csv", "report.html"} <= contents.keys()
    assert [name for name, content in contents.items() if b"Doe_" in content or b"Doe^" in content] == []
    assert b"localhost" not in contents["run.json"]


def test_live_rejects_surface_in_ambiguous_coordinates(server, run_live, phantom, pairs, tmp_path):
    """The planes are moved close to the origin, where RAS and LPS both put the surface within their range."""
    center_ras = np.array([6.0, 6.0, 0.0])
    sphere = vtk.vtkSphereSource(center=center_ras, radius=8)
    writer = vtk.vtkSTLWriter(file_name=str(tmp_path / "gtv.stl"), input_connection=sphere.GetOutputPort())
    writer.Write()
    shift = translation(center_ras - phantom.model.centroid_ras)

    with run_live(tumor=tmp_path / "gtv.stl") as job:
        server.accept()
        for device, frame in zip(DEVICES, pairs[0].frames, strict=True):
            server.send(pack_image(device, 0, frame.pixels, frame.plane.transform(shift)))

        with pytest.raises(InputError, match="does not specify its coordinate system"):
            job.result(TIMEOUT_S)
