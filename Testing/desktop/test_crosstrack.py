"""The CrossTrack tutorial."""

import json

import numpy as np
import slicer

from crosstrack import TumorModel
from crosstrack.simulation.anatomy.synthetic_abdomen import LIVER_RAS, build_synthetic_abdomen
from CrossTrackLib.BlasThreads import findThreadControls
from CrossTrackLib.nodes import Display
from CrossTrackLib.nodes.Segments import addSphereSegmentation
from CrossTrackLib.Tasks import Status
from support import scenes
from support.panels import PATIENT_STEP, PROBE_STEP, REVIEW_STEP, TRACK_STEP

from . import views
from .application import DesktopTestCase, wait_until

PLANE_VIEWS = ("Red", "Yellow")


class EmptySceneTest(DesktopTestCase):
    def test_steps_fit(self):
        for step_index in (REVIEW_STEP, TRACK_STEP, PROBE_STEP, PATIENT_STEP):
            with self.subTest(step_index):
                self.select_step(step_index)
                self.assert_step_fits()

    def test_task_limits_blas_threads_temporarily(self):
        def read_thread_counts():
            return [get_thread_count() for get_thread_count, _ in findThreadControls()]

        def record_steps():
            yield Status("Testing")
            task_counts.extend(read_thread_counts())

        task_counts, initial_counts = [], read_thread_counts()
        if not initial_counts:
            self.skipTest("NumPy does not use OpenBLAS")

        self.panel.runner.start(record_steps)
        self.wait_until_idle()

        self.assertEqual((set(task_counts), read_thread_counts()), ({1}, initial_counts))


class FourDctTest(DesktopTestCase):
    def test_propagation_shows_trajectory_and_itv(self):
        abdomen = build_synthetic_abdomen()
        phases = [np.roll(abdomen.voxels, -shift, axis=0) for shift in (5, 2, 0, 3)]
        volumes = [scenes.create_volume(voxels, abdomen.ijk_to_ras) for voxels in phases]
        self.ui.tumorSegmentSelector.setCurrentNode(addSphereSegmentation(TumorModel.sphere(LIVER_RAS, 24), 24))
        self.ui.ctSelector.setCurrentNode(scenes.add_sequence(volumes, [0, 25, 50, 75], "4DCT", "%"))
        self.select_item(self.ui.phaseComboBox, "50 %")

        self.click(self.ui.propagateButton)

        views.save_screenshot("CrossTrackPatient")
        self.assert_views(*PLANE_VIEWS, "3D", "Plot")
        self.assert_color_shown("Red", Display.ITV_COLOR)
        self.assert_plot_fits()
        self.assert_toolbar_advances(*PLANE_VIEWS)
        self.assert_step_fits()


class ExampleTestCase(DesktopTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.select_step(PATIENT_STEP)
        cls.click(cls.ui.exampleButton)


class SampleDataTest(DesktopTestCase):
    def test_sample_data_replaces_other_example_in_views(self):
        self.load_sample_data("SRSDP")

        self.load_sample_data()

        self.assertTrue(self.ui.applyButton.isVisible() and self.ui.applyButton.enabled)
        self.assertFalse(slicer.util.getNode("Example contour").GetDisplayVisibility())

    def test_simulation_note_does_not_survive_scene_close(self):
        self.load_sample_data()
        self.assertIn("Simulated", self.ui.dataNoteLabel.text)

        self.close_scene()

        self.assertEqual((self.ui.dataNoteLabel.text, self.ui.warningLabel.text), ("", ""))
        self.assertNotIn("Plot", views.get_visible_views())


class ProbeStepTest(ExampleTestCase):
    def test_patient_step_shows_ct(self):
        self.select_step(PATIENT_STEP)

        self.assert_views(*PLANE_VIEWS, "3D")
        self.assert_color_shown("Red", Display.PLAN_COLOR)
        self.assert_step_fits()

    def test_window_search_shows_probe_and_previews(self):
        self.select_step(PROBE_STEP)
        self.ui.gantryLineEdit.text = "100, 160, 220"

        self.click(self.ui.findWindowsButton)

        views.save_screenshot("CrossTrackPlanes")
        self.assertEqual(len(visible_views := views.get_visible_views()), 5)
        self.assert_views(*visible_views)
        self.assert_step_fits()


class TrackStepTest(ExampleTestCase):
    def setUp(self):
        self.select_step(TRACK_STEP)

    def test_example_shows_model_on_both_planes(self):
        views.save_screenshot("CrossTrackStart")
        self.assert_views(*PLANE_VIEWS, "3D")
        for view_name in PLANE_VIEWS:
            self.assert_color_shown(view_name, Display.PLAN_COLOR)
        self.assert_toolbar_advances(*PLANE_VIEWS)
        self.assert_step_fits()

    def test_proposal_selects_first_frame(self):
        views.get_toolbar_browser().SetSelectedItemNumber(9)

        self.click(self.ui.initialPositionButton)

        self.assertEqual(views.get_toolbar_browser().GetSelectedItemNumber(), 0)

    def test_mouse_drags_model(self):
        start = self.panel.track.localization.startPoint
        proposed_ras = start.positionRas
        widget = slicer.app.layoutManager().sliceWidget("Red")
        xy_to_ras = slicer.util.arrayFromVTKMatrix(widget.mrmlSliceNode().GetXYToRAS())
        x, y = np.linalg.solve(xy_to_ras, [*proposed_ras, 1])[:2].round().astype(int).tolist()

        widget.sliceView().interactor().SetEventPosition(x, y)
        widget.sliceView().interactor().MouseMoveEvent()
        slicer.util.clickAndDrag(widget, start=(x, y), end=(x + 30, y), steps=3)

        np.testing.assert_allclose(start.positionRas - proposed_ras, 30 * xy_to_ras[:3, 0], atol=1)
        self.assertIn("Dragged", self.ui.startLabel.text)
        self.assert_step_fits()


class LiveTest(ExampleTestCase):
    def test_live_mode_shows_tracked_contour_without_plan(self):
        self.ui.sourceTabWidget.currentIndex = 1
        browser = views.get_toolbar_browser()
        planes = self.ui.plane1Selector.currentNode(), self.ui.plane2Selector.currentNode()
        for selector, plane in zip((self.ui.live1Selector, self.ui.live2Selector), planes, strict=True):
            selector.setCurrentNode(browser.GetProxyNode(plane))
        self.wait_until_idle()

        self.click(self.ui.liveButton)
        self.addCleanup(self.click, self.ui.liveButton)
        browser.SetPlaybackItemSkippingEnabled(False)
        browser.SetPlaybackActive(True)
        wait_until(lambda: self.ui.liveStateLabel.text == "TRACKED")

        self.assertEqual(views.count_pixels("Red", Display.PLAN_COLOR), 0)
        self.assert_views(*PLANE_VIEWS, "3D")
        self.assert_step_fits()


class ReviewTest(ExampleTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.click(cls.ui.applyButton)

    def setUp(self):
        self.ui.reviewTabWidget.currentIndex = 0

    def test_review_shows_tracked_and_true_contours(self):
        self.click(self.ui.worstFrameButton)

        views.save_screenshot("CrossTrackReview")
        self.assert_views(*PLANE_VIEWS, "3D", "Plot")
        for view_name in (*PLANE_VIEWS, "Plot"):
            self.assert_color_shown(view_name, Display.TRACKED_COLOR)
            self.assert_color_shown(view_name, Display.GROUND_TRUTH_COLOR)
        self.assert_plot_fits()
        self.assert_step_fits()

    def test_plot_modes_refit_axes(self):
        for index in reversed(range(self.ui.plotComboBox.count)):
            self.select_item(self.ui.plotComboBox, self.ui.plotComboBox.itemText(index))
            self.assert_plot_fits()

    def test_toolbar_plays_result(self):
        self.assert_toolbar_advances(*PLANE_VIEWS)
        self.assertEqual(self.panel.result.currentRowIndex, 1)

    def test_selectors_list_only_valid_nodes(self):
        self.assertEqual(views.get_listed_names(self.ui.truthSelector), [self.ui.truthSelector.currentNode().GetName()])
        self.assertEqual(views.get_listed_names(self.ui.plane1Selector), ["Example plane 1", "Example plane 2"])
        self.assertEqual(views.get_listed_names(self.ui.ctSelector), ["Example CT"])

    def test_export_writes_files_and_report(self):
        self.ui.reviewTabWidget.currentIndex = 2

        self.click(self.ui.exportButton, self.directory)
        self.click(self.ui.reportButton, self.directory / "page")

        self.assertLess(json.loads((self.directory / "metrics.json").read_text())["mean_mm"], 1)
        self.assertIn("Simulated", (self.directory / "page.html").read_text("utf-8"))
        self.assert_step_fits()


class ModifiedResultTest(ExampleTestCase):
    def track_example(self):
        self.select_step(TRACK_STEP)
        self.click(self.ui.applyButton)

    def test_canceled_run_counts_all_frames(self):
        self.select_step(TRACK_STEP)
        self.ui.applyButton.click()
        wait_until(lambda: self.ui.progressBar.value > 0)

        self.ui.cancelButton.click()
        self.wait_until_idle()

        frame_count = self.ui.plane1Selector.currentNode().GetNumberOfDataNodes()
        self.assertLess(self.panel.result.table.GetNumberOfRows(), frame_count)
        self.assertIn(f" of {frame_count}", self.ui.summaryLabel.text + self.ui.warningLabel.text)

    def test_deletion_in_data_module_leaves_no_node(self):
        self.track_example()
        result = self.panel.result
        nodes = [result.table, *result.nodes.values()]
        slicer.util.selectModule("Data")
        tree = slicer.util.findChild(slicer.modules.data.widgetRepresentation(), "SubjectHierarchyTreeView")
        tree.setCurrentItem(result.hierarchyItem)
        slicer.app.userSettings().setValue("SubjectHierarchy/AutoDeleteSubjectHierarchyChildren", "true")

        tree.deleteSelectedItems()
        slicer.util.selectModule("CrossTrack")
        self.wait_until_idle()

        self.assertEqual([node.GetName() for node in nodes if slicer.mrmlScene.IsNodePresent(node)], [])

    def test_reopened_scene_shows_review(self):
        self.track_example()

        self.reopen_scene()

        self.assertIn("Simulated", self.ui.warningLabel.text)
        self.assert_views(*PLANE_VIEWS, "3D", "Plot")
        self.assert_plot_fits()
        self.assert_toolbar_advances(*PLANE_VIEWS)

    def test_second_result_is_overlaid(self):
        self.track_example()
        self.select_step(TRACK_STEP)
        self.click(self.ui.confirmStartCheckBox)

        self.click(self.ui.applyButton)

        for color in Display.RESULT_COLORS[:2]:
            self.assert_color_shown("Plot", color)
        self.assert_color_shown("Red", Display.RESULT_COLORS[1])
        self.assert_plot_fits()
        self.assert_step_fits()


class ContactLossTest(ExampleTestCase):
    def test_lost_frame_has_no_tracked_contour(self):
        rng = np.random.default_rng(0)
        for selector in (self.ui.plane1Selector, self.ui.plane2Selector):
            for item in scenes.get_items(selector.currentNode())[20:26]:
                pixels = slicer.util.arrayFromVolume(item)
                pixels[:] = np.where(pixels > 0, rng.integers(5, 60, pixels.shape), 0)
        self.click(self.ui.applyButton)
        self.panel.result.selectRow(19)

        self.click(self.ui.nextLostButton)

        views.save_screenshot("CrossTrackLost")
        self.assertIn("LOST", self.ui.frameLabel.text)
        self.assertEqual(views.count_pixels("Red", Display.TRACKED_COLOR), 0)
        self.assertIn("lost", views.get_plotted_curves())
        self.assert_plot_fits()
        self.assert_step_fits()
