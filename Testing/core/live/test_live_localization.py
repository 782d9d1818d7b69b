"""Localization and integrity checks in `live`."""

import numpy as np
import pytest

from crosstrack.data import Volume, pair_by_time
from crosstrack.io.images.nrrd_writer import write_volume
from support.fake_igtl_server import (
    TIMEOUT_S,
)
from support.live_runs import POSE_MISSING, build_command, exchange_pairs, read_column, start_process
from support.phantom import CENTER, make_moving_sphere, make_plane


def test_live_command_tracks_invisible_lesion_from_confirmed_start(server, case, tmp_path):
    phantom = make_moving_sphere(seconds=1.0, offset_mm=(2, -3, 1), contrast_db=0)
    options = ["--confirmed-start", *phantom.truth.positions_ras[0]]

    with start_process([*build_command(server.port, case, tmp_path), *options]) as process:
        server.accept()
        reply = exchange_pairs(server, pair_by_time(phantom.recordings))[-1]
        process.terminate()
        standard_error = process.communicate(timeout=TIMEOUT_S)[1]

    assert reply.state == "visible"
    assert reply.displacement + phantom.model.centroid_ras == pytest.approx(phantom.truth.positions_ras[-1], abs=0.5)
    assert set(read_column(tmp_path, "localization")) == {"operator"}
    assert "surrogate" in standard_error


def test_live_never_applies_confirmed_start_to_later_pair(server, run_live, phantom, pairs):
    with run_live(confirmed_start_ras=phantom.truth.positions_ras[0]):
        server.accept()
        replies = exchange_pairs(server, pairs[:16], metadata=POSE_MISSING)
        replies += exchange_pairs(server, pairs[16:])

    assert {reply.state for reply in replies} == {"lost"}


def test_live_localizes_with_reference_volume(server, run_live, tmp_path):
    phantom = make_moving_sphere(seconds=1.0, offset_mm=(2, -3, 1))
    write_volume(tmp_path / "reference.nrrd", make_reference_volume())

    with run_live(reference_volume=tmp_path / "reference.nrrd"):
        server.accept()
        reply = exchange_pairs(server, pair_by_time(phantom.recordings))[-1]

    assert reply.state == "visible"
    assert reply.displacement + phantom.model.centroid_ras == pytest.approx(phantom.truth.positions_ras[-1], abs=0.5)
    assert read_column(tmp_path, "localization")[-1] == "reference"


def test_live_reports_failed_check(server, run_live, pairs, tmp_path):
    messages = []
    with run_live(on_message=messages.append):
        server.accept()
        exchange_pairs(server, pairs[:16])
        for index in range(1, 9):
            exchange_pairs(server, pairs[15:16], index / 15)

    assert read_column(tmp_path, "failed_check")[-1] == "frozen_image"
    assert sum("'frozen_image' failed" in message for message in messages) == 1


def make_reference_volume():
    """Return a stack of slices through the phantom at its planned position."""
    planes = [make_plane(CENTER + np.array([0, 0, offset_mm]), (-1, 0, 0)) for offset_mm in np.arange(-24, 24, 0.5)]
    recordings = make_moving_sphere(seconds=1, fps=1, planes=planes).recordings
    ijk_to_ras = planes[0].ijk_to_ras.copy()
    ijk_to_ras[:3, 2] = (0, 0, 0.5)
    return Volume(np.array([next(iter(recording)).pixels for recording in recordings]), ijk_to_ras)
