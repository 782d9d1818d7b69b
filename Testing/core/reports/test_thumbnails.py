import base64
import io
import re

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from crosstrack.data import Frame, ImagePlane, Recording, Trace, TumorModel
from crosstrack.data.segment_mask import Segment, SegmentMask
from crosstrack.jobs.contour_evaluation import collect_tracked_contours, evaluate_contours
from crosstrack.jobs.contour_run import ContourRun
from crosstrack.jobs.report import write_report
from crosstrack.qa.evaluation import evaluate_tracking
from crosstrack.reports.thumbnails import ThumbnailSeries, detect_burned_in_text
from crosstrack.reports.tracking_thumbnails import create_tracking_thumbnails
from support.breathing import make_trajectory

PLANE = ImagePlane.from_steps((-50, -50, 0), (0.5, 0, 0), (0, 0.5, 0), (201, 201))
MODEL = TumorModel.sphere((0, 0, 0), 20)
TIMES_S = np.arange(12.0)
MAX_TISSUE_INTENSITY = 100


def parse_points(path):
    return np.array(re.findall(r"(-?[\d.]+) (-?[\d.]+)", path), float)


def decode_image(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def make_speckle():
    noise = np.random.default_rng(0).uniform(0, MAX_TISSUE_INTENSITY, (len(TIMES_S), *PLANE.shape))
    return ndimage.uniform_filter(noise, (0, 2, 2)).astype(np.uint8)


def make_text_mask(font_size=14):
    image = Image.new("1", PLANE.shape)
    ImageDraw.Draw(image).text((40, 3), "DOE JANE 1234567", 1, font_size=font_size)
    return np.array(image)


def make_recording_with_banner():
    images = make_speckle()
    images[:, :24] = 255 * make_text_mask()[:24]
    return Recording.from_arrays(images, TIMES_S, PLANE)


def assert_banner_absent(report_path):
    images = [decode_image(url) for url in re.findall(r'<image href="(.*?)"', report_path.read_text("utf-8"))]
    assert len(images) >= len(TIMES_S)
    assert max(image.max() for image in images) < 1.3 * MAX_TISSUE_INTENSITY
    assert min(np.percentile(image, 75) for image in images) > 0.3 * MAX_TISSUE_INTENSITY


def test_thumbnail_aligns_curve_with_cropped_anisotropic_pixels():
    plane = ImagePlane.from_steps((0, 0, 0), (0.5, 0, 0), (0, 1, 0), (40, 60))
    series = ThumbnailSeries(plane.shape, [(slice(10, 30), slice(20, 50))])
    for index, intensity in enumerate((3000, 0)):
        pixels = np.zeros(plane.shape, np.int16)
        pixels[20:24, 30:34] = intensity
        series.add_frame(index, Frame(pixels, 0.0, plane), {"tracked": [np.array([[29.5, 19.5], [33.5, 23.5]])]})
    thumbnail = series.encode_thumbnails()[0]
    assert (thumbnail.width, thumbnail.height) == (30, 40)
    assert parse_points(thumbnail.contour_paths["tracked"]).tolist() == [[10, 20], [14, 28]]
    assert np.argwhere(decode_image(thumbnail.url) > 128)[[0, -1]].tolist() == [[10, 10], [13, 13]]


def test_tracking_thumbnails_draw_model_cross_sections():
    plane = ImagePlane.from_steps((-15, -15, 0), (0.5, 0, 0), (0, 0.5, 0), (61, 61))
    recording = Recording.from_arrays(np.zeros((2, 61, 61), np.uint8), [0, 1], plane)
    truth = Trace(np.array([0.0, 1]), np.array([[0, 0, 6.0]] * 2))
    evaluation = evaluate_tracking(make_trajectory([0, 1], [[3, 0, 0]] * 2, [True, False]), truth)
    (thumbnails,) = create_tracking_thumbnails(evaluation, MODEL, [recording], {0, 1})
    for style, center_mm, radius_mm in (("tracked", (3, 0), 10), ("truth", (0, 0), 8)):
        curve_mm = (parse_points(thumbnails[0].contour_paths[style]) - 30.5) / 2
        assert np.linalg.norm(curve_mm - center_mm, axis=1) == pytest.approx(radius_mm, abs=0.3)
    assert set(thumbnails[1].contour_paths) == {"truth", "lost"}


def test_tracking_thumbnails_omit_image_without_tumor_surroundings():
    evaluation = evaluate_tracking(make_trajectory(TIMES_S, [[300, 0, 0]] * len(TIMES_S)))
    assert create_tracking_thumbnails(evaluation, MODEL, [make_recording_with_banner()], {0, 1}) == [{}]


def test_tracking_thumbnails_do_not_follow_lost_estimate():
    evaluation = evaluate_tracking(make_trajectory(TIMES_S, np.outer(TIMES_S, [0, -4, 0]), TIMES_S == 0))
    (thumbnails,) = create_tracking_thumbnails(evaluation, MODEL, [make_recording_with_banner()], range(len(TIMES_S)))
    assert thumbnails[11].height * 0.5 == pytest.approx(20 + 2 * 10, abs=2)


def test_tracking_report_masks_banner_adjacent_to_tumor(tmp_path):
    evaluation = evaluate_tracking(make_trajectory(TIMES_S, [[0, -30, 0]] * len(TIMES_S)))
    path = write_report(evaluation, tmp_path / "report.html", recordings=[make_recording_with_banner()], model=MODEL)
    assert_banner_absent(path)


def test_contour_report_masks_banner_adjacent_to_contour(tmp_path):
    recording = make_recording_with_banner()
    mask = np.zeros(PLANE.shape, bool)
    mask[28:180, 30:170] = True
    run = ContourRun(recording, [Segment("liver", mask)])
    run.outlines["liver"][:] = [SegmentMask.from_mask(mask)] * len(recording)
    evaluation = evaluate_contours(collect_tracked_contours(run))
    assert_banner_absent(write_report(evaluation, tmp_path / "report.html", recordings=[recording]))


@pytest.mark.parametrize(("intensity", "noise_sd", "font_size"), [(255, 0, 10), (230, 4, 14), (110, 0, 14), (0, 0, 14)])
def test_detect_burned_in_text_covers_text_over_moving_tissue(intensity, noise_sd, font_size):
    text_mask = make_text_mask(font_size)
    images = np.where(text_mask, intensity, make_speckle())
    images = (images + np.random.default_rng(1).normal(0, noise_sd, images.shape)).clip(0, 255).astype(np.uint8)
    detected_mask = detect_burned_in_text(images, 12)
    assert detected_mask[text_mask].all()
    assert not detected_mask[30:].any()
