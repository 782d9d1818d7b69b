"""The SRSDP tutorial."""

import json

import numpy as np
import slicer

from CrossTrackLib.nodes import Display
from CrossTrackLib.nodes.Segments import readMask
from support import scenes

from . import views
from .application import DesktopTestCase

FRAMES_STEP, TRACK_STEP, REVIEW_STEP, EXPORT_STEP = range(4)


class ExampleTest(DesktopTestCase):
    module_name = "SRSDP"

    def setUp(self):
        self.select_step(FRAMES_STEP)

    def test_frames_step_fits(self):
        self.assert_step_fits()

    def test_example_shows_initial_contour(self):
        self.click(self.ui.exampleButton)

        self.assertTrue(self.ui.applyButton.isVisible())
        self.assert_step_fits()
        self.assert_views("Red")
        self.assert_color_shown("Red", Display.PLAN_COLOR)
        self.assert_toolbar_advances("Red")

    def test_sample_data_loads_example(self):
        self.close_scene()

        self.load_sample_data()

        self.assertTrue(self.ui.applyButton.enabled)

    def test_segment_editor_draws_initial_contour(self):
        self.click(self.ui.exampleButton)

        self.click(self.ui.drawButton)
        views.get_toolbar_browser().SetSelectedItemNumber(7)
        paint_stroke()
        slicer.util.selectModule("SRSDP")

        self.assertEqual(self.ui.frameSpinBox.value, 7)
        self.assertIsNotNone(readMask(*self.panel.controls.segment))


class TrackedExampleTestCase(DesktopTestCase):
    module_name = "SRSDP"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.click(cls.ui.exampleButton)
        cls.click(cls.ui.applyButton)

    def setUp(self):
        self.select_step(REVIEW_STEP)


class ReviewTest(TrackedExampleTestCase):
    def test_review_shows_tracked_and_reference_contours(self):
        self.click(self.ui.worstFrameButton)

        views.save_screenshot("SRSDPReview")
        self.assert_views("Red", "Plot")
        for view_name in ("Red", "Plot"):
            self.assert_color_shown(view_name, Display.TRACKED_COLOR)
            self.assert_color_shown(view_name, Display.GROUND_TRUTH_COLOR)
        self.assertEqual(views.count_pixels("Red", Display.PLAN_COLOR), 0)
        self.assert_plot_fits()
        self.assert_step_fits()

    def test_dice_plot_refits_axes(self):
        self.addCleanup(self.select_item, self.ui.plotComboBox, "Area")

        self.select_item(self.ui.plotComboBox, "Dice")

        self.assert_plot_fits()
        self.assertLess(views.get_axis_ranges()[1][1], 1.1)

    def test_toolbar_plays_result(self):
        self.assert_toolbar_advances("Red")
        self.assertEqual(self.panel.result.currentRowIndex, 1)

    def test_selectors_list_only_valid_nodes(self):
        self.assertEqual(views.get_listed_names(self.ui.framesSelector), ["Example frames"])
        self.assertEqual(views.get_listed_names(self.ui.referenceSelector), ["Example reference sequence"])
        self.assertEqual(views.get_listed_names(self.ui.resultSelector), ["Tumor areas"])

    def test_track_step_shows_only_initial_contour(self):
        self.select_step(TRACK_STEP)

        self.assert_color_shown("Red", Display.PLAN_COLOR)
        self.assertEqual(views.count_pixels("Red", Display.TRACKED_COLOR), 0)

    def test_export_writes_files_and_report(self):
        self.select_step(EXPORT_STEP)

        self.click(self.ui.exportButton, self.directory)
        self.click(self.ui.reportButton, self.directory / "page")

        self.assertGreater(json.loads((self.directory / "metrics.json").read_text())["dice"], 0.9)
        self.assertIn("Dice", (self.directory / "page.html").read_text("utf-8"))
        self.assert_step_fits()


class ModifiedResultTest(TrackedExampleTestCase):
    def test_correction_in_segment_editor_is_propagated(self):
        self.panel.result.selectRow(30)
        area_mm2 = scenes.read_column(self.panel.result.table, "area_mm2")[30]

        self.click(self.ui.correctButton)
        paint_stroke()
        slicer.util.selectModule("SRSDP")
        self.assert_step_fits()
        self.click(self.ui.resumeButton)

        areas_mm2 = scenes.read_column(self.panel.result.table, "area_mm2")
        self.assertGreater(areas_mm2[30], area_mm2)
        self.assertTrue(np.isfinite(areas_mm2).all())
        self.assert_plot_fits()

    def test_reopened_scene_shows_review(self):
        self.reopen_scene()

        self.assertIn("simulated", self.ui.warningLabel.text)
        self.assert_views("Red", "Plot")
        self.assert_color_shown("Red", Display.GROUND_TRUTH_COLOR)
        self.assert_plot_fits()
        self.assert_toolbar_advances("Red")


def paint_stroke():
    """Drag Segment Editor's brush from the center of the Red view to its right."""
    assert slicer.util.selectedModule() == "SegmentEditor"
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setActiveEffectByName("Paint")
    slicer.app.processEvents()
    widget = slicer.app.layoutManager().sliceWidget("Red")
    width, height = widget.sliceView().renderWindow().GetSize()
    slicer.util.clickAndDrag(widget, start=(width // 2, height // 2), end=(width // 2 + height // 4, height // 2))
    editor.setActiveEffect(None)
