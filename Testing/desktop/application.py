"""A test case that operates a module's panel in desktop Slicer as a user does, and checks Slicer's log."""

import os
import tempfile
import time
import unittest
from pathlib import Path

import numpy as np
import qt
import slicer

from . import views
from .latency import measure_action

WINDOW_SIZE = (1366, 768)
TIMEOUT_S = 900
EXPECTED_LOG_MESSAGES = (
    "invalid orientation preset name: Reformat",  # on reading any scene with an oblique slice view
    "(SetInputFocus)",  # on closing any dialog under an X server without a window manager
)
# While a scene with several segmentations closes, Slicer's slice controller modifies one that has lost its item.
_SCENE_CLOSE_MESSAGE = "Unable to find subject hierarchy item for segmentation node"
_LEVEL_COLUMN = 2


class DialogResponder:
    """Answers modal dialogs: a file dialog with the next of `paths`, and any other by recording and rejecting it."""

    def __init__(self):
        self.paths, self.messages = [], []
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", self._answer_dialog)
        self._timer.start(100)

    def _answer_dialog(self):
        dialog = slicer.app.activeModalWidget()
        if dialog is None or dialog.inherits("QProgressDialog"):
            return
        if dialog.inherits("QFileDialog") and self.paths:
            slicer.util.findChild(dialog, "fileNameEdit").text = str(self.paths.pop(0))
            dialog.accept()
        else:
            self.messages.append(getattr(dialog, "text", dialog.windowTitle))
            dialog.reject()


class LogReader:
    def __init__(self):
        self._model = slicer.app.errorLogModel()
        self._model.logEntryGrouping = False
        self._row_count = self._model.rowCount()

    def read_new_problems(self, expected_messages):
        """Return the warnings and errors that Slicer has logged since the previous call."""
        slicer.app.processEvents()
        model, first_row = self._model, self._row_count
        self._row_count = model.rowCount()
        messages = [
            model.logEntryDescription(row).strip()
            for row in range(first_row, self._row_count)
            if model.data(model.index(row, _LEVEL_COLUMN)) in ("Warning", "Error", "Critical", "Fatal")
        ]
        return [text for text in messages if text and not any(part in text for part in expected_messages)]


def prepare_application():
    slicer.app.setAttribute(qt.Qt.AA_DontUseNativeDialogs)
    slicer.util.setPythonConsoleVisible(False)
    slicer.util.mainWindow().showNormal()
    slicer.util.mainWindow().resize(*WINDOW_SIZE)
    DesktopTestCase.dialogs, DesktopTestCase.log = DialogResponder(), LogReader()


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    slicer.app.processEvents()
    while not condition():
        assert time.monotonic() < deadline_s, f"The condition is still false after {TIMEOUT_S} s"
        slicer.app.processEvents()
        time.sleep(0.001)


class DesktopTestCase(unittest.TestCase):
    """The tests of a class share one scene. A warning or an error in the log, or an unexpected dialog, fails a test."""

    module_name = "CrossTrack"
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        slicer.util.selectModule(cls.module_name)
        cls.panel = slicer.util.getModuleWidget(cls.module_name).panel
        cls.ui = cls.panel.ui
        cls.directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.addClassCleanup(cls.close_scene)

    def tearDown(self):
        if directory := os.environ.get("SCREENSHOTS"):
            views.save_screenshot(self.id().removeprefix("desktop."), Path(directory))
        self.assert_no_problems()

    @classmethod
    def assert_no_problems(cls, *expected_messages):
        problems = [*cls.dialogs.messages, *cls.log.read_new_problems(EXPECTED_LOG_MESSAGES + expected_messages)]
        cls.dialogs.messages.clear()
        assert not problems, f"{len(problems)} dialogs and log entries:\n" + "\n".join(
            list(dict.fromkeys(problems))[:8]
        )

    @classmethod
    def close_scene(cls):
        try:
            cls.assert_no_problems()
        finally:
            slicer.mrmlScene.Clear()
            cls.assert_no_problems(_SCENE_CLOSE_MESSAGE)

    @classmethod
    def reopen_scene(cls):
        path = str(cls.directory / "scene.mrb")
        assert slicer.util.saveScene(path)
        cls.close_scene()
        slicer.util.loadScene(path)
        cls.wait_until_idle()

    @classmethod
    def wait_until_idle(cls):
        wait_until(lambda: not cls.panel.runner.isBusy)

    @classmethod
    def perform_action(cls, action_name, handler):
        """Call `handler`, and wait for the task that it starts."""
        slicer.app.processEvents()
        with measure_action(cls.panel, action_name) as mark_return:
            handler()
            mark_return()
            cls.wait_until_idle()

    @classmethod
    def click(cls, button, path=None):
        """Click a button that is on the screen. `path` is the answer to its file dialog."""
        slicer.app.processEvents()
        assert button.isVisible(), f"{button.name} is not visible"
        assert button.enabled, f"{button.name} is disabled: {button.toolTip}"
        if path is None:
            cls.perform_action(button.text.rstrip("."), button.click)
        else:
            cls.dialogs.paths[:] = [path]
            button.click()
            cls.wait_until_idle()

    @classmethod
    def select_step(cls, step_index):
        cls.perform_action("Select a step", lambda: cls.ui.stepTabWidget.setCurrentIndex(step_index))

    @classmethod
    def select_item(cls, combo_box, text):
        assert combo_box.findText(text) >= 0, f"{combo_box.name} has no item '{text}'"
        cls.perform_action("Change a setting", lambda: combo_box.setCurrentText(text))

    def load_sample_data(self, module_name=None):
        module_name = module_name or self.module_name
        slicer.util.selectModule("SampleData")
        sample_data = slicer.util.getModuleWidget("SampleData").parent
        slicer.util.findChild(sample_data, f"{module_name} examplePushButton").click()
        self.assertEqual(slicer.util.selectedModule(), module_name)
        wait_until(lambda: not slicer.util.getModuleWidget(module_name).panel.runner.isBusy)

    def assert_step_fits(self):
        """Assert that the step needs no scrolling in a window of `WINDOW_SIZE`, and that the progress is in view."""
        self.assertEqual(views.find_overflows_px(), {})
        self.assertEqual((slicer.util.mainWindow().width, slicer.util.mainWindow().height), WINDOW_SIZE)
        for widget in (self.ui.progressBar, self.ui.cancelButton):
            self.assertEqual(widget.visibleRegion().boundingRect(), widget.rect, widget.name)
        if (label := self.ui.summaryLabel).isVisible():
            self.assertGreaterEqual(label.height, label.sizeHint.height(), "The summary is clipped")

    def assert_views(self, *view_names):
        """Assert that the layout has exactly these views, and that none is blank."""
        visible_views = views.get_visible_views()
        self.assertCountEqual(visible_views, view_names)
        self.assertEqual([name for name, view in visible_views.items() if views.is_view_blank(view)], [])

    def assert_color_shown(self, view_name, color):
        self.assertGreater(views.count_pixels(view_name, color), 30, f"{color} in {view_name}")

    def assert_plot_fits(self):
        """Assert that the axes contain all curves, and that these span at least half of each axis."""
        points = np.hstack(list(views.get_plotted_curves().values()))
        for (axis_minimum, axis_maximum), values in zip(views.get_axis_ranges(), points, strict=True):
            axis_span = axis_maximum - axis_minimum
            self.assertLessEqual(axis_minimum, np.nanmin(values) + 1e-3 * axis_span)
            self.assertGreaterEqual(axis_maximum, np.nanmax(values) - 1e-3 * axis_span)
            self.assertGreater(np.nanmax(values) - np.nanmin(values), axis_span / 2)

    def assert_toolbar_advances(self, *view_names):
        """Assert that the toolbar's Next button changes the images of `view_names`."""
        toolbar = slicer.modules.sequences.toolBar()
        self.assertTrue(toolbar.isVisible())
        views.get_toolbar_browser().SetSelectedItemNumber(0)
        manager = slicer.app.layoutManager()
        volumes = [manager.sliceWidget(name).sliceLogic().GetBackgroundLayer().GetVolumeNode() for name in view_names]
        first_images = [slicer.util.arrayFromVolume(volume).copy() for volume in volumes]
        slicer.util.findChild(toolbar, "pushButton_VcrNext").click()
        for name, volume, first_image in zip(view_names, volumes, first_images, strict=True):
            self.assertTrue((slicer.util.arrayFromVolume(volume) != first_image).any(), name)
