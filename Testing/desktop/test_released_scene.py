"""Scenes that version 0.1.0 saved, with a result of each module."""

import slicer

from CrossTrackLib.nodes import Display
from support.shared_data import DATA, ROOT

from . import views
from .application import DesktopTestCase

PUBLIC_SCENE = DATA / "released-0.1.0" / "scene.mrb"


class ReleasedCrossTrackTest(DesktopTestCase):
    view_names, file_name = ("Red", "Yellow", "3D", "Plot"), "trajectory.csv"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        slicer.util.loadScene(
            str(PUBLIC_SCENE if PUBLIC_SCENE.exists() else ROOT / "Testing/slicer/data/scene-0.1.0.mrb")
        )
        cls.wait_until_idle()

    def select_export_tab(self):
        self.ui.reviewTabWidget.currentIndex = 2

    def test_result_can_be_reviewed(self):
        self.click(self.ui.layoutButton)

        self.assert_views(*self.view_names)
        self.assert_color_shown("Red", Display.TRACKED_COLOR)
        self.assert_plot_fits()
        self.assert_toolbar_advances("Red")
        self.assertIs(views.get_toolbar_browser(), self.panel.result.browser)

    def test_result_exports(self):
        self.select_export_tab()

        self.click(self.ui.exportButton, self.directory)
        self.click(self.ui.reportButton, self.directory / "report.html")

        line_count = len((self.directory / self.file_name).read_text().splitlines())
        self.assertEqual(line_count, 1 + self.panel.result.table.GetNumberOfRows())
        self.assertIn("data:image/jpeg", (self.directory / "report.html").read_text("utf-8"))


class ReleasedSrsdpTest(ReleasedCrossTrackTest):
    module_name, view_names, file_name = "SRSDP", ("Red", "Plot"), "outlines.csv"

    def select_export_tab(self):
        self.select_step(3)
