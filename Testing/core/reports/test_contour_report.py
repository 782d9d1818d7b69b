from dataclasses import replace

import numpy as np
import pytest

import crosstrack
from crosstrack.data import ImagePlane, Recording
from crosstrack.data.segment_mask import LOST, Segment, SegmentMask
from crosstrack.jobs.contour_evaluation import collect_tracked_contours, evaluate_contours
from crosstrack.jobs.contour_run import ContourRun
from crosstrack.qa.contour_metrics import compare_contours
from crosstrack.qa.settings import Alignment, Tolerances
from crosstrack.qa.tolerance_checks import check_contours
from support.saved_results import Page

PLANE = ImagePlane.from_steps((0, 0, 0), (0.5, 0, 0), (0, 0.5, 0), (64, 64))
MARKUP = "=<i>cavity</i>"
NO_METADATA = {"scale": "", "pose": "", "timing": ""}
EMPTY = np.zeros(PLANE.shape, bool)


def make_square(left, side=20):
    mask = EMPTY.copy()
    mask[10 : 10 + side, left : left + side] = True
    return mask


def make_recording(masks, frame_indices=None):
    times_s = np.array(frame_indices or range(len(masks))) / 4
    return Recording.from_arrays([mask.astype(np.uint8) for mask in masks], times_s, PLANE)


FRAMES = make_recording([make_square(10)] * 4)
SHIFTED_MASKS = [make_square(10), make_square(12), make_square(14), make_square(10)]


def make_run(masks_by_name, frames=None):
    """Return a run that has tracked each segment's masks from frame 0."""
    segments = [Segment(name, masks[0], label) for label, (name, masks) in enumerate(masks_by_name.items(), start=1)]
    run = ContourRun(frames or make_recording(masks_by_name[segments[0].name]), segments)
    for name, masks in masks_by_name.items():
        run.outlines[name][:] = [SegmentMask.from_mask(mask) if mask.any() else LOST for mask in masks]
    return run


def check_run(masks_by_name, references, frames=None, segment=None, **tolerances):
    contours = collect_tracked_contours(make_run(masks_by_name, frames))
    return check_contours(evaluate_contours(contours, references, segment), Tolerances(**tolerances))


def test_hausdorff95_is_larger_directed_percentile():
    square = np.pad(np.ones((40, 40), bool), 30)
    with_islet = square.copy()
    with_islet[40:50, 79] = True  # 10 of its 166 boundary pixels are 10 pixels away: 6%, but 3% of both boundaries.
    assert compare_contours(with_islet, square)["hausdorff95"] == 10
    assert compare_contours(square, with_islet)["hausdorff95"] == 10


def test_contour_report_matches_analytic_metrics(tmp_path):
    make_run({MARKUP: SHIFTED_MASKS}).save(tmp_path)
    page = Page(crosstrack.report(tmp_path, FRAMES, recordings=[FRAMES]))
    assert "Pass" in page.text
    assert "Dice 0.900 ± 0.100" in page.text  # 18, 16 and 20 of the 20 columns overlap.
    assert "Centroid error 1.00 ± 1.00 mm" in page.text
    assert f"{MARKUP} 100.00 mm² 100.00 mm² 2.00, 0.00 mm not measured 0" in page.text
    assert "Worst frames Frame 2, 0.50 s, Dice 0.800" in page.text
    assert "i" not in page.tags


def test_evaluate_matches_contour_evaluation_in_memory(tmp_path):
    run = make_run({"cavity": SHIFTED_MASKS})
    run.save(tmp_path)
    metrics = crosstrack.evaluate(tmp_path, FRAMES)
    assert metrics["dice"] == pytest.approx(0.9)
    assert evaluate_contours(collect_tracked_contours(run), FRAMES).metrics.to_dict() == metrics


def test_contour_report_without_references_checks_worst_segment(tmp_path):
    masks = {"static": [make_square(5)] * 4, "shrinking": [make_square(40, 10), make_square(40, 6), EMPTY, EMPTY]}
    make_run(masks).save(tmp_path)
    text = Page(crosstrack.report(tmp_path, recordings=[FRAMES])).text
    assert "shrinking 9.00 mm² 25.00 mm² 1.00, 1.00 mm not measured 2" in text
    assert "Frames tracked 50.00 % ✗" in text
    assert "makes no claim about accuracy" in text
    assert "Dice" not in text


def test_contour_report_without_spacing_uses_pixels(tmp_path):
    video = replace(FRAMES, missing_metadata=NO_METADATA)
    make_run({"car": [make_square(10), *[make_square(12)] * 3]}, video).save(tmp_path)
    text = Page(crosstrack.report(tmp_path, video)).text
    assert "Centroid error 2.00 px" in text
    assert " mm" not in text


def test_evaluate_rejects_alignment_for_contours(tmp_path):
    make_run({"cavity": SHIFTED_MASKS}).save(tmp_path)
    with pytest.raises(crosstrack.InputError, match="must be masks"):
        crosstrack.evaluate(tmp_path, FRAMES, alignment=Alignment(fit_origin=True))


@pytest.mark.parametrize(
    ("missing_metadata", "min_dice", "expected_headline"),
    [
        ({}, 0.85, "Fail"),
        (NO_METADATA, 0.85, "Pass (no distance limits)"),
        (NO_METADATA, 0.91, "Fail (no distance limits)"),
    ],
)
def test_check_contours_applies_distance_limits_only_in_mm(missing_metadata, min_dice, expected_headline):
    frames = replace(FRAMES, missing_metadata=missing_metadata)
    verdict = check_run({"cavity": SHIFTED_MASKS}, frames, frames, dice=min_dice, outline_mm=0.1)
    assert verdict.headline == expected_headline


@pytest.mark.parametrize(
    ("frame_indices", "reference", "expected_reason"),
    [
        ([20], make_square(11), "on 1 of 40 frames"),
        (range(1, 21), make_square(11), "19 consecutive frames"),
        (range(40), make_square(10), "not independent"),
    ],
)
def test_check_contours_requires_sufficient_evidence(frame_indices, reference, expected_reason):
    references = make_recording([reference] * len(frame_indices), frame_indices)
    verdict = check_run({"cavity": [make_square(10)] * 40}, references)
    assert verdict.outcome == "inconclusive"
    assert expected_reason in verdict.reason


@pytest.mark.parametrize(("mask", "reference"), [(make_square(40), make_square(11)), (make_square(10), EMPTY)])
def test_check_contours_fails_on_single_false_lock(mask, reference):
    references = make_recording([*[make_square(11)] * 39, reference])
    verdict = check_run({"cavity": [*[make_square(10)] * 39, mask]}, references)
    assert verdict.reason == "Outside tolerance: False locks."


def test_check_contours_excludes_empty_frames_from_dice():
    references = make_recording([make_square(14)] * 20 + [EMPTY] * 20)
    verdict = check_run({"cavity": [make_square(10)] * 20 + [EMPTY] * 20}, references, visible=0)
    assert verdict.reason == "Outside tolerance: Dice."


@pytest.mark.parametrize(("segment", "expected_headline"), [(None, "Fail"), ("accurate", "Pass (1 of 2 segments)")])
def test_check_contours_judges_each_segment(segment, expected_headline):
    masks = {"accurate": [make_square(5)] * 4, "inaccurate": [make_square(36)] * 4}  # Dice 0.95 and 0.8.
    references = make_recording([make_square(6) + 2 * make_square(40)] * 4)
    assert check_run(masks, references, segment=segment).headline == expected_headline


def test_contour_report_counts_uncertain_frames(tmp_path):
    run = make_run({"cavity": SHIFTED_MASKS})
    run.outlines["cavity"][2] = replace(run.outlines["cavity"][2], uncertain=True)
    run.save(tmp_path)
    text = Page(crosstrack.report(tmp_path)).text
    assert "weak image support in 1 of 4 frames" in text
    assert "not measured 0 1" in text
