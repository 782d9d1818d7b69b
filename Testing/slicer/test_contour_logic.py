from dataclasses import replace

import numpy as np
import pytest
import slicer
from scipy import ndimage
from slicer import util

from crosstrack import InputError
from crosstrack.cli.main import main
from CrossTrackLib.Tasks import TaskCanceled
from SRSDPLib import SRSDPLogic
from SRSDPLib.ContourResult import ContourResult
from support import scenes
from support.file_writers import make_rigid_transform
from support.slicer_host import load_sequence

FRAME_COUNT = 10
IJK_TO_RAS = make_rigid_transform(35, (10, -40, 70)) @ np.diag([0.8, 0.6, 1, 1])
ROWS, COLUMNS = np.indices((90, 100))
LARGE = np.array(
    [np.hypot(ROWS - 30 - index, COLUMNS - 30 - 2 * index) < 13 + 0.3 * index for index in range(FRAME_COUNT)]
)
SMALL = np.array([np.hypot(ROWS - 72, COLUMNS - 75 + index) < 9 for index in range(FRAME_COUNT)])
NOISE = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 12, LARGE.shape), (0, 1, 1))
IMAGES = np.uint8(60 + 130 * LARGE + 90 * SMALL + NOISE)


@pytest.fixture
def frames():
    return scenes.add_image_sequence(IMAGES, IJK_TO_RAS, [f"{0.1 * index:.1f}" for index in range(FRAME_COUNT)], "Cine")


def add_initial_segments(frame=0):
    return scenes.add_segmentation((LARGE[frame] + 2 * SMALL[frame])[None], IJK_TO_RAS, ["Large", "Small"])


def compute_min_dice(result, truth, segment_index=0):
    segment_id, (image,) = result.record["segmentIds"][segment_index], result.images
    masks = [scenes.resample_segment(item, segment_id, image) for item in scenes.get_items(result.segmentations)]
    return min(scenes.compute_dice(*pair) for pair in zip(masks, truth, strict=True))


def paint_segment(node, segment_id, mask, image):
    util.updateSegmentBinaryLabelmapFromArray(np.uint8(mask[None]), node, segment_id, image)


def test_track_follows_deforming_disk(frames):
    result = SRSDPLogic().track(frames, add_initial_segments(), "Large")
    assert compute_min_dice(result, LARGE) > 0.93
    np.testing.assert_allclose(scenes.read_column(result.table, "area_mm2"), 0.48 * LARGE.sum(axis=(1, 2)), rtol=0.1)


def test_track_sequences_use_index_values_of_frames(frames):
    expected = scenes.get_index_values(frames)
    result = SRSDPLogic().track(frames, add_initial_segments(), "Large")
    assert scenes.get_index_values(result.segmentations) == scenes.get_index_values(result.curves) == expected


def test_track_curves_follow_boundary(frames):
    result = SRSDPLogic().track(frames, add_initial_segments(), "Large")

    scenes.play_frames(result.browser)

    points = util.arrayFromMarkupsControlPoints(result["curves1.shown"], world=True)
    i, j, k, _ = np.linalg.solve(IJK_TO_RAS, np.column_stack([points, np.ones(len(points))]).T)
    np.testing.assert_allclose(np.hypot(j - 39, i - 48), 15.7, atol=1.2)
    np.testing.assert_allclose(k, 0, atol=1e-4)


def test_playback_does_not_modify_frames(frames):
    expected = scenes.compute_fingerprint(frames)

    scenes.play_frames(SRSDPLogic().track(frames, add_initial_segments(), "Large").browser)

    assert scenes.compute_fingerprint(frames) == expected


def test_track_matches_command_line(data, tmp_path):
    directory = data / "contours" / "sunnybrook" / "SCD0000101-slice05"
    frames_path, initial = str(directory / "frames.seq.nrrd"), str(directory / "initial.nrrd")
    assert not main(["contour", frames_path, "--initial", initial, "--out", str(tmp_path / "command")])
    expected = [
        util.arrayFromVolume(item)[0] > 0
        for item in scenes.get_items(load_sequence(tmp_path / "command/masks.seq.nrrd"))
    ]

    segmentation = slicer.modules.segmentations.logic().LoadSegmentationFromFile(initial)
    result = SRSDPLogic().track(
        load_sequence(frames_path), segmentation, segmentation.GetSegmentation().GetNthSegmentID(0)
    )
    assert compute_min_dice(result, expected) == 1
    SRSDPLogic().export(result, tmp_path / "module")
    command, module = ({path.name for path in (tmp_path / name).iterdir()} for name in ("command", "module"))
    assert module == command


def test_track_defaults_to_displayed_frame_of_first_run(frames):
    browser, segmentation = scenes.add_browser(frames), add_initial_segments(6)
    browser.SetSelectedItemNumber(6)
    assert compute_min_dice(SRSDPLogic().track(frames, segmentation, "Large"), LARGE) > 0.93
    expected_nodes = scenes.count_nodes()
    scenes.play_frames(browser)
    assert SRSDPLogic().track(frames, segmentation, "Large").record["frame"] == 6
    assert scenes.count_nodes() == expected_nodes


def test_track_treats_moved_segment_as_new_contour(frames):
    browser, segmentation = scenes.add_browser(frames), add_initial_segments()
    result = SRSDPLogic().track(frames, segmentation, "Small")
    browser.SetSelectedItemNumber(8)
    paint_segment(segmentation, result.record["segmentIds"][0], SMALL[8], result.images[0])
    assert SRSDPLogic().track(frames, segmentation, "Small").record["frame"] == 8


def test_track_follows_shared_layer_segments_in_color_frames():
    frames = scenes.add_image_sequence(
        np.stack([IMAGES, IMAGES // 2, 255 - IMAGES], -1), IJK_TO_RAS, range(FRAME_COUNT), unit=""
    )
    result = SRSDPLogic().track(frames, add_initial_segments(), ["Large", "Small"])
    reference = scenes.create_volume(IMAGES[:1], IJK_TO_RAS, scenes.add_node("ScalarVolume"))
    last = result.segmentations.GetNthDataNode(FRAME_COUNT - 1)
    for segment_id, truth in zip(result.record["segmentIds"], (LARGE, SMALL), strict=True):
        assert scenes.compute_dice(scenes.resample_segment(last, segment_id, reference), truth[-1]) > 0.9


def test_track_applies_separate_parent_transforms(frames):
    to_world, segmentation_to_world = make_rigid_transform(50, (30, 0, -12)), make_rigid_transform(-20, (1, 2, 3))
    scenes.add_parent_transform(to_world, scenes.add_browser(frames).GetProxyNode(frames))
    segmentation = scenes.add_segmentation(LARGE[:1], np.linalg.inv(segmentation_to_world) @ to_world @ IJK_TO_RAS)
    with pytest.raises(InputError, match="does not overlap"):
        SRSDPLogic().track(frames, segmentation)
    scenes.add_parent_transform(segmentation_to_world, segmentation)
    assert compute_min_dice(SRSDPLogic().track(frames, segmentation), LARGE) > 0.93


def test_reopened_lost_frame_has_no_contour(tmp_path):
    frames = scenes.add_image_sequence(
        IMAGES * (np.arange(FRAME_COUNT) != 6)[:, None, None], IJK_TO_RAS, range(FRAME_COUNT)
    )
    SRSDPLogic().track(frames, add_initial_segments(), "Large")
    scenes.reopen_scene(tmp_path)
    (result,) = ContourResult.findAll()
    assert SRSDPLogic().review(result).findNextFlaggedRow(0) == 6
    result.selectRow(6)
    assert not scenes.resample_segment(
        result["segmentations.shown"], result.record["segmentIds"][0], result.images[0]
    ).any()
    assert result["curves1.shown"].GetNumberOfControlPoints() == 0


def test_uncertain_flag_persists_in_saved_scene(frames, tmp_path):
    result = SRSDPLogic().track(frames, add_initial_segments(), "Large")
    result.run.outlines["Large"][4] = replace(result.run.outlines["Large"][4], uncertain=True)
    SRSDPLogic().goOn(result)

    scenes.reopen_scene(tmp_path)

    review = SRSDPLogic().review(*ContourResult.findAll())
    assert dict(review.rows)["Uncertain"] == "1 of 10 frames"
    assert review.describeRow(4).startswith("UNCERTAIN")


def test_track_rejects_empty_segment_without_modifying_scene(frames):
    segmentation = scenes.add_node("Segmentation", "Drawing")
    segment_id = segmentation.GetSegmentation().AddEmptySegment("", "Blank")
    expected_nodes = scenes.count_nodes()
    with pytest.raises(InputError, match="'Blank' of 'Drawing' is empty"):
        SRSDPLogic().track(frames, segmentation, segment_id)
    assert scenes.count_nodes() == expected_nodes


@pytest.mark.parametrize("is_reopened", [False, True])
def test_go_on_propagates_correction(frames, is_reopened, tmp_path):
    logic = SRSDPLogic()
    result = logic.track(frames, add_initial_segments(), "Large")
    result.selectRow(5)
    paint_segment(logic.beginCorrection(result), result.record["segmentIds"][0], SMALL[5], result.images[0])
    scenes.play_frames(result.browser)
    if is_reopened:
        scenes.reopen_scene(tmp_path)
        (result,) = ContourResult.findAll()
    logic.goOn(result)
    assert compute_min_dice(result, [*LARGE[:5], *SMALL[5:]]) > 0.88


def test_track_keeps_corrected_result(frames):
    logic = SRSDPLogic()
    result = logic.track(frames, add_initial_segments(), "Large")
    result.selectRow(5)
    paint_segment(logic.beginCorrection(result), result.record["segmentIds"][0], SMALL[5], result.images[0])
    logic.goOn(result)

    logic.track(frames, result.getInput("segmentation"), "Large")

    assert len(ContourResult.findAll()) == 2


def test_go_on_completes_canceled_run(frames, single_frame_steps):
    steps = SRSDPLogic().tracking(frames, add_initial_segments(), "Large")
    result = next(status.result for status in steps if status.done == 4)
    with pytest.raises(StopIteration):
        steps.throw(TaskCanceled())
    assert result.segmentations.GetNumberOfDataNodes() == 4
    result.selectRow(7)
    assert result["segmentations.shown"].GetSegmentation().GetNumberOfSegments() == 0
    assert compute_min_dice(SRSDPLogic().goOn(result), LARGE) > 0.93


def test_reopened_result_displays_contour(frames, tmp_path):
    SRSDPLogic().track(frames, add_initial_segments(), "Large")
    scenes.reopen_scene(tmp_path)
    (result,) = ContourResult.findAll()
    result.selectRow(8)
    shown = scenes.resample_segment(result["segmentations.shown"], result.record["segmentIds"][0], result.images[0])
    assert scenes.compute_dice(shown, LARGE[8]) > 0.93


def test_export_after_reopening_writes_same_masks(frames, tmp_path):
    SRSDPLogic().export(SRSDPLogic().track(frames, add_initial_segments(), "Large"), tmp_path / "before")
    scenes.reopen_scene(tmp_path)
    (result,) = ContourResult.findAll()
    SRSDPLogic().export(result, tmp_path / "after")
    before, after = (load_sequence(tmp_path / name / "masks.seq.nrrd") for name in ("before", "after"))
    for expected, actual in zip(scenes.get_items(before), scenes.get_items(after), strict=True):
        np.testing.assert_array_equal(util.arrayFromVolume(actual), util.arrayFromVolume(expected))


@pytest.mark.parametrize("kind", ["segmentations", "label maps"])
def test_review_scores_labeled_frames(frames, kind):
    result = SRSDPLogic().track(frames, add_initial_segments(), "Large")
    masks, values = [LARGE[3], np.roll(LARGE[7], 6, axis=1)], ["0.3", "0.7"]
    if kind == "segmentations":
        references = scenes.add_sequence([scenes.add_segmentation(mask[None], IJK_TO_RAS) for mask in masks], values)
    else:
        references = scenes.add_image_sequence(np.uint8(masks), IJK_TO_RAS, values)
    review = SRSDPLogic().review(result, references)

    tracked = [
        scenes.resample_segment(
            result.segmentations.GetDataNodeAtValue(value), result.record["segmentIds"][0], result.images[0]
        )
        for value in values
    ]
    assert review.metrics["dice"] == pytest.approx(np.mean(list(map(scenes.compute_dice, tracked, masks))), abs=1e-3)
    assert review.worstRowIndex == 7


def test_review_rejects_own_segmentations_as_reference(frames):
    result = SRSDPLogic().track(frames, add_initial_segments(), "Large")

    with pytest.raises(InputError, match="cannot be its ground truth"):
        SRSDPLogic().review(result, result.segmentations)
