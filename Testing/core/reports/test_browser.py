"""The pages in headless Chromium."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import crosstrack
from support.breathing import make_trajectory
from support.phantom import make_moving_sphere
from support.saved_results import save_result

MARKUP = "<img src=x onerror=console.error(1)>"
TRACKING_PAGE_ONLY = pytest.mark.parametrize("page", ["tracking"], indirect=True)
"""For the behavior of a script or macro that both pages include."""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """A tracking report and a contour report, each of 20 frames at 4 Hz."""
    phantom, directory = make_moving_sphere(5, fps=4), tmp_path_factory.mktemp("reports")
    case, truth = phantom.save(directory / "case"), phantom.truth
    trajectory = make_trajectory(truth.times_s, truth.positions_ras + np.array([0.5, 0, 0]), np.arange(20) != 7, 0.4)
    renamed_phantom = replace(phantom, model=replace(phantom.model, name=MARKUP))
    result = save_result(directory / "result", trajectory, renamed_phantom, sorted(case.glob("plane*")))
    crosstrack.track_contour(case / "plane2.seq.nrrd", result / "model.seg.nrrd", out=directory / "contours")
    return {"tracking": crosstrack.report(result, truth), "contour": crosstrack.report(directory / "contours")}


@pytest.fixture(params=["tracking", "contour"])
def page(browser, reports, request):
    """An open page. No test may cause a console message or a network request."""
    page, unexpected_events, url = browser.new_page(), [], reports[request.param].as_uri()
    page.on("console", lambda message: unexpected_events.append(message.text))
    page.on("pageerror", lambda error: unexpected_events.append(error.message))
    page.on(
        "request",
        lambda outgoing: (
            outgoing.url == url or outgoing.url.startswith("data:") or unexpected_events.append(outgoing.url)
        ),
    )
    page.goto(url)
    yield page
    page.close()
    assert unexpected_events == []


def test_player_slider_selects_frame(page, expect):
    caption, slider = page.locator("#player figcaption:visible"), page.get_by_label("Frame", exact=True)
    expect(caption).to_contain_text("Frame 0,")
    first_image = page.locator("#player .views:visible").screenshot()
    slider.fill("7")
    expect(caption).to_contain_text("Frame 7, 1.75 s")
    assert page.locator("#player .views:visible").screenshot() != first_image
    slider.press("ArrowRight")
    expect(caption).to_contain_text("Frame 8,")


def test_player_seeks_on_chart_click(page, expect):
    caption = page.locator("#player figcaption:visible")
    chart = page.locator("[data-timeline]").first
    chart.click(position={"x": chart.bounding_box()["width"] - 10, "y": 30})
    expect(caption).to_contain_text("Frame 19,")
    expect(chart.locator(".cursor")).to_have_attribute("visibility", "visible")


@TRACKING_PAGE_ONLY
def test_player_button_toggles_playback(page, expect):
    caption = page.locator("#player figcaption:visible")
    page.get_by_role("button", name="Play").click()
    expect(caption).not_to_contain_text("Frame 0,")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("button", name="Play")).to_be_visible()


@TRACKING_PAGE_ONLY
def test_chart_link_saves_data(page):
    with page.expect_download() as download:
        page.locator(".chart:has([data-timeline])").get_by_role("link", name="CSV").first.click()
    assert download.value.suggested_filename.endswith(".csv")
    assert len(download.value.path().read_text("utf-8").splitlines()) == 1 + 20


def test_page_displays_markup_as_text(page, expect):
    expect(page.get_by_text(MARKUP).first).to_be_visible()


def test_page_fits_phone_width(page):
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_page_prints_without_controls(page, expect):
    page.emulate_media(media="print")
    expect(page.get_by_role("button")).to_be_hidden()
    expect(page.locator(".gallery image").first).to_be_visible()
    assert 1 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 4
