import csv
import json

import nrrd
import numpy as np
import pytest

from crosstrack import InputError, Trajectory, TumorModel
from crosstrack.io.results.provenance import compute_checksum, describe_input
from crosstrack.io.results.run_record import FORMAT_VERSION, RunRecord
from crosstrack.io.results.tracking import write_track_result
from crosstrack.io.tables.writer import write_table
from support.phantom import CENTER, make_plane


def test_write_table_escapes_formulas(tmp_path):
    write_table(tmp_path / "t.csv", {"name": ["=A1", "a,b\nc"], "mm": [-1.0, np.nan]})
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["name", "mm"], ["'=A1", "-1.0000"], ["a,b\nc", ""]]


def test_describe_input_records_sha256(tmp_path):
    (tmp_path / "abc").write_bytes(b"abc")
    assert describe_input("plane", tmp_path / "abc")["sha256"].startswith("ba7816bf8f01cfea414140de5dae2223")


def test_run_record_rejects_newer_format(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": FORMAT_VERSION + 1, "version": "9.0"}))
    with pytest.raises(InputError, match=r"9\.0, which is newer"):
        RunRecord.read(tmp_path)


@pytest.mark.parametrize(
    ("members", "expected_message"),
    [
        pytest.param('"parameters": ' + "[" * 200_000, "nested too deeply", id="beyond_recursion_limit"),
        pytest.param('"parameters": ' + '{"a": ' * 50 + "1" + "}" * 50, "nested too deeply", id="beyond_depth_limit"),
        ('"inputs": [{"role": "plane"}]', "'inputs'"),
        ('"planned_ras": ["1", 2, 3]', "'planned_ras'"),
        ('"segments": [5]', "'segments'"),
    ],
)
def test_run_record_rejects_corrupt_content(tmp_path, members, expected_message):
    (tmp_path / "run.json").write_text(f'{{"format": 2, "command": "track", {members}}}')
    with pytest.raises(InputError, match=rf"run\.json: .*{expected_message}"):
        RunRecord.read(tmp_path)


def test_run_record_drops_input_names():
    record = RunRecord("track", inputs=[{"role": "plane", "sha256": None, "node": "Doe"}])
    assert record.to_dict()["inputs"] == [{"role": "plane", "sha256": None}]


@pytest.mark.parametrize(("name", "header"), [("a.mhd", "ElementDataFile = b.raw"), ("a.nhdr", "data file: b.raw")])
def test_checksum_of_detached_header_includes_pixels(tmp_path, name, header):
    (tmp_path / name).write_text(f"\n{header}\n")
    checksums = set()
    for pixels in (b"first", b"second"):
        (tmp_path / "b.raw").write_bytes(pixels)
        checksums.add(compute_checksum(tmp_path / name))
    assert len(checksums) == 2


def test_track_result_contains_visible_positions_only(tmp_path):
    positions = CENTER + np.array([[0, 0, 0], [5, -3, 6], [1, 1, 1]])
    trajectory = Trajectory(np.array([0, 0.1, 0.2]), positions, np.array([True, True, False]), np.ones(3))
    write_track_result(tmp_path, trajectory, TumorModel.sphere(CENTER, 20), [[make_plane(CENTER, (-1, 0, 0))]] * 3)

    masks, header = nrrd.read(str(tmp_path / "outlines1.seq.nrrd"))
    assert masks.sum(axis=(0, 1, 2)) * 0.25 == pytest.approx([np.pi * 100, np.pi * 64, 0], rel=0.03)
    centroid_lps = np.argwhere(masks[..., 1]).mean(axis=0) @ header["space directions"][:3] + header["space origin"]
    assert centroid_lps * (-1, -1, 1) == pytest.approx(np.add(CENTER, (5, -3, 0)), abs=0.05)
    (markup,) = json.loads((tmp_path / "trajectory.mrk.json").read_text())["markups"]
    assert [point["position"] for point in markup["controlPoints"]] == positions[:2].tolist()
