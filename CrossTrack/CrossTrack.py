"""The CrossTrack module's entry point. Slicer runs it at every startup, so the implementation is imported lazily."""

from typing import Any

import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

import CrossTrackLib
from CrossTrackLib.SampleDataRegistration import registerExample
from CrossTrackLib.ui.Layouts import addLayouts


class CrossTrack(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = "CrossTrack"
        parent.categories = ["IGT"]
        parent.dependencies = ["Markups", "Plots", "SampleData", "Segmentations", "Sequences"]
        parent.contributors = ["The CrossTrack project"]
        parent.helpText = (
            "Tracks respiratory tumor motion in 3D from two intersecting image planes and a planning contour. "
            "Work through the four tabs, or click <b>Load example</b>, then <b>Apply</b>. "
            "Green is the planned tumor, blue the tracked tumor and orange the ground truth; "
            "a thin gray contour marked LOST is an estimate that the images do not support. "
            "<p>Research software, not a medical device.</p>"
        )
        parent.acknowledgementText = "The documentation credits the published methods and the public data."
        slicer.app.connect("startupCompleted()", addLayouts)
        registerExample(__file__)


class CrossTrackWidget(ScriptedLoadableModuleWidget):
    panel: Any = None

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        self.logic = CrossTrackLib.CrossTrackLogic()
        from CrossTrackLib.ui.CrossTrackPanel import CrossTrackPanel

        self.panel = CrossTrackPanel(self.resourcePath("UI/CrossTrack.ui"), self.logic)
        self.ui = self.panel.ui
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        if self.panel is not None:
            self.panel.setSelected(True)

    def exit(self) -> None:
        """A task or live tracking continues while another module is selected."""
        if self.panel is not None:
            self.panel.setSelected(False)

    def cleanup(self) -> None:
        if self.panel is not None:
            self.panel.cleanup()


class CrossTrackTest(ScriptedLoadableModuleTest):
    """Clears the scene, then tracks the example through the panel."""

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_applyTracksExampleWithinOneMillimeter()

    def test_applyTracksExampleWithinOneMillimeter(self) -> None:
        panel = slicer.util.getModuleWidget("CrossTrack").panel
        for button in (panel.ui.exampleButton, panel.ui.applyButton):
            self.assertTrue(button.enabled, button.toolTip)
            button.click()
            while panel.runner.isBusy:
                slicer.app.processEvents()
        self.assertLess(panel.evaluation.metrics["mean_mm"], 1.0)
        self.assertEqual(panel.evaluation.metrics["false_locks"], 0)
        panel.ui.worstFrameButton.click()
        self.assertEqual(panel.result.currentRowIndex, panel.evaluation.worstRowIndex)
        self.delayDisplay("Test passed")


def __getattr__(name: str) -> Any:
    """Re-export `CrossTrackLogic`."""
    if name != "CrossTrackLogic":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return CrossTrackLib.CrossTrackLogic
