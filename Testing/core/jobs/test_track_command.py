"""`crosstrack track`, from input files to the result directory."""

import json
import shutil

import numpy as np
import pytest

from crosstrack import open_recording, read_model, track
from crosstrack.cli.main import main
from crosstrack.data import Recording, TumorModel
from crosstrack.data.affine import LPS_TO_RAS, translation
from crosstrack.io.images.nrrd_writer import write_model
from crosstrack.io.traces import read_trajectory
from crosstrack.jobs.inputs import ModelSource
from support import file_writers
from support.phantom import CENTER, make_moving_sphere
from support.saved_results import read_files

PLANES = ("--plane", "plane1.seq.nrrd", "--plane", "plane2.seq.nrrd")
TUMOR = ("--tumor", "tumor.seg.nrrd")
CONFIRMED_START = ("--confirmed-start", *map(str, CENTER))


@pytest.fixture(scope="module")
def phantom():
    return make_moving_sphere(seconds=1.4)


@pytest.fixture
def case_directory(phantom, tmp_path, monkeypatch):
    monkeypatch.chdir(phantom.save(tmp_path))
    return tmp_path


def run_track(*arguments):
    assert main(["track", *map(str, arguments), "--out", "out"]) == 0
    return read_trajectory("out/trajectory.csv")


def compute_mean_error_mm(trajectory, phantom, clock_offset_s=0):
    assert trajectory.visible.mean() > 0.8
    errors = trajectory.positions_ras - phantom.truth.at(trajectory.times_s - clock_offset_s)
    return np.linalg.norm(errors[trajectory.visible], axis=1).mean()


def read_record(case_directory):
    return json.loads((case_directory / "out/run.json").read_text())


def write_posed_frames(path, frames, clock_offset_s=0):
    poses = {"ImageToReference": [frame.plane.ijk_to_ras for frame in frames]}
    return file_writers.write_plus(
        path, [frame.pixels for frame in frames], [frame.time_s + clock_offset_s for frame in frames], poses
    )


def test_track_follows_phantom(case_directory, phantom, capsys):
    trajectory = run_track(*PLANES, *TUMOR)
    assert compute_mean_error_mm(trajectory, phantom) < 0.5
    assert trajectory.times_s == pytest.approx(phantom.truth.times_s, abs=1e-4)
    assert f"in {trajectory.visible.sum()} of 21 pairs" in capsys.readouterr().out
    assert [entry["role"] for entry in read_record(case_directory)["inputs"]] == ["plane", "plane", "tumor"]
    assert not read_record(case_directory)["relative_motion"]


def test_track_separates_interleaved_planes(case_directory, phantom):
    frames = [pair[number % 2] for number, pair in enumerate(zip(*phantom.recordings, strict=True))]
    trajectory = run_track("--plane", write_posed_frames(case_directory / "turns.igs.nrrd", frames[:20]), *TUMOR)
    assert len(trajectory) == 10
    assert compute_mean_error_mm(trajectory, phantom) < 0.7


def test_track_pairs_files_with_offset_clocks(case_directory, phantom, capsys):
    first, second = map(list, phantom.recordings)
    (
        write_posed_frames(case_directory / "a.igs.mha", first, 500),
        write_posed_frames(case_directory / "b.igs.mha", second[2::2], 80),
    )
    arguments = ["--plane", "a.igs.mha", "--plane", "b.igs.mha", *TUMOR]
    assert main(["track", *arguments, "--out", "out"]) == 1
    assert "do not overlap" in capsys.readouterr().err
    (case_directory / "probe.toml").write_text("[[view]]\n[[view]]\ntime_offset_s = 420")
    trajectory = run_track(*arguments, "--probe", "probe.toml")
    assert len(trajectory) == len(first)
    assert compute_mean_error_mm(trajectory, phantom, clock_offset_s=500) < 0.7


def test_track_applies_plan_to_room(case_directory, phantom):
    np.savetxt("couch.txt", to_room := file_writers.make_rigid_transform(30, (200, -80, 40)))
    write_model(case_directory / "plan.seg.nrrd", phantom.model.transform(np.linalg.inv(to_room)))
    assert (
        compute_mean_error_mm(run_track(*PLANES, "--tumor", "plan.seg.nrrd", "--plan-to-room", "couch.txt"), phantom)
        < 0.5
    )
    assert read_record(case_directory)["planned_ras"] == pytest.approx(CENTER)


def test_track_corrects_sound_speed(case_directory, phantom):
    depth_scale = np.diag([1, 1540 / 1430, 1, 1])
    for recording, name in zip(phantom.recordings, PLANES[1::2], strict=True):
        plane = recording.planes[0]
        displayed_plane = plane.transform(plane.ijk_to_ras @ depth_scale @ np.linalg.inv(plane.ijk_to_ras))
        write_posed_frames(
            case_directory / f"{name}.mha",
            list(Recording.from_arrays(recording.read_pixels(), recording.times_s, displayed_plane)),
        )
    arguments = ["--plane", "plane1.seq.nrrd.mha", "--plane", "plane2.seq.nrrd.mha", *TUMOR]
    assert compute_mean_error_mm(run_track(*arguments), phantom) > 1.5
    assert compute_mean_error_mm(run_track(*arguments, "--sound-speed", 1430), phantom) < 0.5
    assert read_record(case_directory)["sound_speed_m_s"] == 1430


@pytest.mark.parametrize("model", [("--sphere", 20), ("--tumor", "elsewhere.seg.nrrd")])
def test_track_reports_relative_motion_without_registration(case_directory, phantom, caplog, model):
    write_model(case_directory / "elsewhere.seg.nrrd", TumorModel.sphere((0, 0, 0), 20))
    assert compute_mean_error_mm(run_track(*PLANES, *model, "--start", *CENTER + 1), phantom) < 0.5
    assert read_record(case_directory)["relative_motion"]
    assert read_record(case_directory)["planned_ras"] == pytest.approx(CENTER + 1)
    assert "relative motion" in caplog.text


@pytest.mark.parametrize("model", [TUMOR, ("--sphere", 20)])
def test_track_records_confirmed_start_as_surrogate(case_directory, phantom, caplog, model):
    trajectory = run_track(*PLANES, *model, *CONFIRMED_START)
    assert compute_mean_error_mm(trajectory, phantom) < 0.5
    assert set(trajectory.localizations) == {"operator"}
    record = read_record(case_directory)
    assert (record["localization"], record["surrogate"], record["start_ras"]) == ("operator", True, CENTER.tolist())
    assert "tracked as a surrogate" in caplog.text


@pytest.mark.parametrize("start_ras", [None, CENTER + 3, CENTER + 500], ids=["planned", "hint", "unregistered"])
def test_reference_volume_moves_with_model(case_directory, phantom, start_ras):
    plan_to_room = file_writers.make_rigid_transform(30, (200, -80, 40))
    np.savetxt("couch.txt", plan_to_room)
    write_model(case_directory / "plan.seg.nrrd", phantom.model.transform(np.linalg.inv(plan_to_room)))
    # The mask doubles as the reference volume, so the two must coincide after every transform.
    source = ModelSource(
        "plan.seg.nrrd", plan_to_room="couch.txt", start_ras=start_ras, reference_volume="plan.seg.nrrd"
    )
    reference = TumorModel(source.read_reference_volume())
    assert reference.mask.ijk_to_ras == pytest.approx(source.model.mask.ijk_to_ras)
    assert reference.centroid_ras == pytest.approx(start_ras if source.relative_motion else CENTER)


@pytest.fixture(scope="module")
def previous_result(phantom, tmp_path_factory):
    directory = phantom.save(tmp_path_factory.mktemp("previous"))
    track([directory / name for name in PLANES[1::2]], directory / TUMOR[1], out=directory / "out")
    return directory / "out"


def write_invalid_files(case_directory, phantom):
    plane, segments = (
        (case_directory / "plane2.seq.nrrd").read_bytes(),
        (case_directory / "tumor.seg.nrrd").read_bytes(),
    )
    (case_directory / "cut.seq.nrrd").write_bytes(plane[: len(plane) * 3 // 4])
    (case_directory / "empty.seg.nrrd").write_bytes(segments.replace(b"LabelValue:=1", b"LabelValue:=2"))
    (case_directory / "two.seg.nrrd").write_bytes(segments.replace(b"Segment0_ID", b"Segment1_Name:=PTV\nSegment0_ID"))
    write_model(case_directory / "lps.seg.nrrd", phantom.model.transform(LPS_TO_RAS))
    file_writers.write_plus(case_directory / "raw.igs.mha", np.zeros((2, 4, 4), np.uint8), [0, 1])


@pytest.mark.parametrize(
    ("arguments", "expected_texts"),
    [
        ((*PLANES[:3], "absent.seq.nrrd", *TUMOR), ["absent.seq.nrrd: There is no such file"]),
        ((*PLANES, "--tumor", "absent.seg.nrrd"), ["absent.seg.nrrd: There is no such file"]),
        ((*PLANES[:3], "cut.seq.nrrd", *TUMOR), ["cut.seq.nrrd", "truncated"]),
        ((*PLANES, "--tumor", "empty.seg.nrrd"), ["empty.seg.nrrd", "is empty"]),
        ((*PLANES, "--tumor", "two.seg.nrrd"), ["two.seg.nrrd", "--segment: 'sphere', 'PTV'"]),
        ((*PLANES[:2], *PLANES[:2], *TUMOR), ["plane1.seq.nrrd", "parallel"]),
        ((*PLANES, "--tumor", "lps.seg.nrrd"), ["lps.seg.nrrd", "88 mm from the images", "RAS and LPS may be swapped"]),
        (("--plane", "raw.igs.mha", *TUMOR), ["raw.igs.mha", "no scale", "PLUS configuration"]),
        (("--plane", "truth.csv", *TUMOR), ["truth.csv: ", "a table"]),
        ((*PLANES, "--tumor", "plane1.seq.nrrd"), ["plane1.seq.nrrd", "expected one mask"]),
        (PLANES, ["--tumor", "--sphere"]),
        ((*PLANES, "--sphere", "20"), ["--start or --confirmed-start"]),
        ((*PLANES, *TUMOR, *CONFIRMED_START, "--start", "0", "0", "0"), ["--confirmed-start cannot", "--start"]),
        ((*PLANES, *TUMOR, *CONFIRMED_START, "--method", "baseline"), ["confirmed", "baseline"]),
        ((*PLANES, *TUMOR, "--reference-volume", "lps.seg.nrrd"), ["lps.seg.nrrd", "model's centroid"]),
    ],
)
def test_track_rejects_invalid_input(case_directory, phantom, previous_result, capsys, arguments, expected_texts):
    write_invalid_files(case_directory, phantom)
    shutil.copytree(previous_result, case_directory / "out")
    assert main(["track", *arguments, "--out", "out"]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert [text for text in expected_texts if text not in message] == []
    assert read_files(case_directory / "out") == read_files(previous_result)


def test_track_rejects_ambiguous_surface_space(case_directory, phantom, capsys):
    to_room = translation(CENTER - (8, 5, 0))
    np.savetxt("couch.txt", to_room)
    file_writers.write_surface(
        case_directory / "a.stl", phantom.model.transform(np.linalg.inv(to_room)).mask, "RAS", stated=False
    )
    arguments = [*PLANES, "--tumor", "a.stl", "--plan-to-room", "couch.txt"]
    assert main(["track", *arguments, "--out", "out"]) == 1
    assert "Specify it with --surface-space" in capsys.readouterr().err
    assert compute_mean_error_mm(run_track(*arguments, "--surface-space", "ras"), phantom) < 0.5


def test_outputs_omit_dicom_patient_identifiers(case_directory, phantom, capfd, caplog):
    caplog.set_level("DEBUG", "crosstrack")
    file_writers.write_side_by_side_dicom(case_directory, phantom.recordings)
    file_writers.write_rtstruct(
        case_directory / "RS.dcm", {"GTV": file_writers.compute_slice_contours(phantom.model.mask)}
    )
    file_writers.write_ct(case_directory / "ct", np.zeros((3, 4, 4)))
    (case_directory / "cut.dcm").write_bytes((case_directory / "clip.dcm").read_bytes()[:2000])
    (case_directory / "a.vxp").write_text(
        f"[Header]\nPatient_ID={file_writers.PATIENT['PatientID']}\nData_layout=amplitude,timestamp\nScale_factor=10\n"
        "[Data]\n1,5\n2,45\n"
    )
    run_track("--plane", "clip.dcm", "--probe", "probe.toml", "--tumor", "RS.dcm")
    assert main(["report", "out"]) == 0
    for name in ("clip.dcm", "RS.dcm", "ct", "cut.dcm", "a.vxp"):
        assert main(["inspect", name, "--preview", f"out/{name}.png"]) == (name == "cut.dcm")
    output = b"".join(
        [*read_files(case_directory / "out").values(), *(text.encode() for text in (*capfd.readouterr(), caplog.text))]
    )
    assert b"GTV" in output
    assert not any(word.encode() in output for text in file_writers.PATIENT.values() for word in text.split("^"))


@pytest.fixture(scope="module")
def original_result(data):
    directory = data / "biplane/paper-visible"
    planes, tumor = [directory / name for name in PLANES[1::2]], directory / TUMOR[1]
    return list(map(open_recording, planes)), read_model(tumor), track(planes, tumor)


@pytest.mark.parametrize(
    ("rewrite_images", "rewrite_model"),
    [
        (file_writers.write_side_by_side_dicom, file_writers.write_model_rtstruct),
        (file_writers.write_moving_probe_plus, file_writers.write_model_stl),
    ],
)
def test_track_is_independent_of_file_format(original_result, tmp_path, rewrite_images, rewrite_model):
    recordings, model, expected = original_result
    result = track(**rewrite_images(tmp_path, recordings), tumor=rewrite_model(tmp_path, model))
    assert result.times_s == pytest.approx(expected.times_s, abs=1e-4)
    assert np.linalg.norm(result.positions_ras - expected.positions_ras, axis=1).mean() < 0.3
    assert (result.visible == expected.visible).mean() > 0.95
