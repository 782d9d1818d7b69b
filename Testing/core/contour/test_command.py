import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

import crosstrack
from crosstrack.cli.main import main
from crosstrack.data import ImagePlane, Recording, TumorModel, Volume
from crosstrack.data.recording import SequenceIndex
from crosstrack.data.segment_mask import Segment
from crosstrack.io.images.nrrd_writer import open_sequence_writer, write_model
from crosstrack.io.results.contour import read_contour_result
from crosstrack.jobs.contour_run import ContourRun
from support.contour_phantoms import make_disk, render_masks

PLANE = ImagePlane.from_steps((10, 20, 30), (0, 0.5, 0), (0, 0, -0.8), (96, 96))
TIMES = np.arange(6) / 4
LEFT = np.array([make_disk((24 + 2 * n, 30), 11) for n in range(6)])
RIGHT = np.array([make_disk((70, 70 - 2 * n), 9) for n in range(6)])


def write_sequence(path, items, times=TIMES, plane=PLANE):
    items = np.uint8(items)
    with open_sequence_writer(
        path, plane.ijk_to_ras, plane.shape, items.dtype, SequenceIndex.from_times(times)
    ) as append:
        for item in items:
            append(item)
    return path


def write_mask(path, mask, plane=PLANE):
    write_model(path, TumorModel(Volume(mask[None], plane.ijk_to_ras), "cavity"))
    return path


def write_png(path, labels):
    cv2.imwrite(str(path), np.uint8(labels))
    return path


@pytest.fixture
def frames(tmp_path):
    return write_sequence(tmp_path / "frames.seq.nrrd", render_masks(LEFT | RIGHT))


def run_contour(frames, initial, *options):
    result_directory = frames.parent / "result"
    arguments = ("contour", frames, "--initial", initial, "--out", result_directory, *options)
    return main(list(map(str, arguments))), result_directory


def make_recording(pixels):
    return Recording.from_arrays(pixels, TIMES, PLANE)


def test_contour_result_keeps_geometry_with_initial_mask(frames, tmp_path):
    status, result_directory = run_contour(frames, write_mask(tmp_path / "mask.seg.nrrd", LEFT[3]), "--frame", 3)
    masks = read_contour_result(result_directory).masks
    assert status == 0
    assert masks.planes[0].coincides_with(PLANE)
    assert masks.sequence_index.values == SequenceIndex.from_times(TIMES).values
    error_counts = [np.count_nonzero(frame.pixels != truth) for frame, truth in zip(masks, LEFT, strict=True)]
    assert error_counts[3] == 0
    assert max(error_counts) < 0.08 * LEFT[0].sum()


def test_outlines_table_uses_patient_coordinates(frames, tmp_path):
    _, result_directory = run_contour(frames, write_mask(tmp_path / "mask.seg.nrrd", LEFT[0]))
    table = read_contour_result(result_directory).table
    np.testing.assert_allclose(table["a_mm"], 20 + 0.5 * (24 + 2 * np.arange(6)), atol=0.1)
    np.testing.assert_allclose(table["s_mm"], 30 - 0.8 * 30, atol=0.1)
    np.testing.assert_allclose(table["area_mm2"], np.pi * 11**2 * 0.4, rtol=0.05)
    assert np.isnan(table["through_plane_mm"]).all()


def test_contours_table_uses_patient_coordinates(frames, tmp_path):
    _, result_directory = run_contour(frames, write_mask(tmp_path / "mask.seg.nrrd", LEFT[0]))
    frame, a_mm, s_mm = np.loadtxt(
        result_directory / "contours.csv", delimiter=",", skiprows=1, usecols=(0, 6, 7), unpack=True
    )
    np.testing.assert_allclose(np.hypot((a_mm - 32 - frame) / 0.5, (s_mm - 6) / 0.8), 11, atol=0.8)


def test_evaluate_scores_each_segment_by_label(frames, tmp_path):
    labels = 3 * LEFT + 7 * RIGHT
    _, result_directory = run_contour(frames, write_png(tmp_path / "labels.png", labels[0]))
    truth = write_sequence(tmp_path / "truth.seq.nrrd", labels[[0, 2, 5]], TIMES[[0, 2, 5]])
    assert main(["evaluate", str(result_directory), "--truth", str(truth)]) == 0
    metrics = json.loads((result_directory / "metrics.json").read_text())
    scored = sorted((row["segment"], row["frame"]) for row in metrics["per_frame"])
    assert scored == [("label 3", 2), ("label 3", 5), ("label 7", 2), ("label 7", 5)]
    assert metrics["dice"] > 0.96
    assert max(metrics[name] for name in ("mad_mm", "hausdorff_mm", "hausdorff95_mm", "centroid_mm")) < 1


def test_contour_omits_millimeters_for_unscaled_images(tmp_path):
    directory = tmp_path / "clip"
    directory.mkdir()
    for index, mask in enumerate(LEFT):
        write_png(directory / f"{index}.png", np.where(mask[..., None], (30, 40, 200), (90, 120, 20)))
    table = crosstrack.track_contour(directory, write_png(tmp_path / "mask.png", 255 * LEFT[0])).columns()
    np.testing.assert_allclose(table["column_px"], 24 + 2 * np.arange(6), atol=0.2)
    assert np.isnan([table["area_mm2"], table["r_mm"]]).all()


def test_contour_resumes_from_correction(frames, tmp_path):
    first, later = write_png(tmp_path / "first.png", LEFT[0]), write_png(tmp_path / "later.png", RIGHT[3])
    table = read_contour_result(run_contour(frames, first, "--correct", 3, later)[1]).table
    np.testing.assert_allclose(table["column_px"], [24, 26, 28, 70, 70, 70], atol=0.3)
    assert table["drawn"].tolist() == [1, 0, 0, 1, 0, 0]


def test_correction_retracks_only_dependent_frames():
    run = ContourRun(make_recording(render_masks(LEFT | RIGHT)), [Segment("disk", LEFT[3])], frame=3)
    list(run.iter_tracked_frames())
    run.correct(1, "disk", RIGHT[1])
    assert [index for index in run.iter_tracked_frames() if index is not None] == [1, 0]
    np.testing.assert_allclose(run.columns()["column_px"], [70, 70, 28, 30, 32, 34], atol=0.3)


def test_interrupted_run_resumes_with_same_result():
    complete, resumed = (
        ContourRun(make_recording(render_masks(LEFT)), [Segment("disk", LEFT[2])], frame=2) for _ in range(2)
    )
    list(complete.iter_tracked_frames())
    next(index for index in resumed.iter_tracked_frames() if index == 4)
    assert resumed.tracked_frame_count == 3
    list(resumed.iter_tracked_frames())
    assert all((complete.build_label_map(n) == resumed.build_label_map(n)).all() for n in range(6))


def test_invalid_frame_is_reported_lost():
    run = ContourRun(replace(make_recording(render_masks(LEFT)), valid=TIMES != 0.5), [Segment("disk", LEFT[0])])
    list(run.iter_tracked_frames())
    assert run.columns()["lost"].tolist() == [0, 0, 1, 0, 0, 0]


DISTANT_PLANE = ImagePlane.from_steps((60, 20, 30), (0, 0.5, 0), (0, 0, -0.8), (96, 96))


@pytest.mark.parametrize(
    ("write_input", "options", "cause"),
    [
        (lambda directory: write_png(directory / "bad.png", 0 * LEFT[0]), (), "is empty"),
        (
            lambda directory: write_mask(directory / "bad.seg.nrrd", LEFT[0], DISTANT_PLANE),
            (),
            "does not overlap the frames",
        ),
        (lambda directory: write_png(directory / "bad.png", LEFT[0, :50]), (), "96 x 50 pixels"),
        (lambda directory: write_png(directory / "bad.png", render_masks(LEFT, 30)[0]), (), "gray values"),
        (lambda directory: write_mask(directory / "bad.seg.nrrd", LEFT[0]), ("--segment", "wall"), "cavity"),
    ],
)
def test_invalid_mask_preserves_previous_result(frames, tmp_path, capsys, write_input, options, cause):
    _, result_directory = run_contour(frames, write_png(tmp_path / "good.png", LEFT[0]))
    previous_files = {path: path.read_bytes() for path in result_directory.iterdir()}
    invalid_path = write_input(tmp_path)
    assert run_contour(frames, invalid_path, *options)[0] == 1
    message = capsys.readouterr().err
    assert invalid_path.name in message
    assert cause in message
    assert {path: path.read_bytes() for path in result_directory.iterdir()} == previous_files


@pytest.mark.parametrize("frame", [-1, 6])
def test_contour_rejects_frame_index_out_of_range(frames, tmp_path, capsys, frame):
    assert run_contour(frames, write_png(tmp_path / "mask.png", LEFT[0]), "--frame", frame)[0] == 1
    assert "expected 0 to 5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cases", "min_dice"),
    [("acdc/*-slice4", 0.90), ("sunnybrook/*[16]", 0.93), ("camus/*", 0.96), ("davis/*", 0.85)],
)
def test_keyframe_reaches_dice_on_public_sets(data, tmp_path, cases, min_dice):
    scores = []
    for case in sorted((data / "contours").glob(cases)):
        crosstrack.track_contour(case / "frames.seq.nrrd", case / "initial.nrrd", out=tmp_path)
        scores.append(crosstrack.evaluate(tmp_path, truth=case / "truth.seq.nrrd")["dice"])
    assert np.mean(scores) > min_dice
