"""The SRSDP module's entry point. Slicer runs it at every startup, so the implementation is imported lazily."""

from importlib import import_module
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

from CrossTrackLib.SampleDataRegistration import registerExample


class SRSDP(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = "SRSDP"
        parent.categories = ["IGT"]
        parent.dependencies = ["CrossTrack"]
        parent.contributors = ["The CrossTrack project"]
        parent.helpText = (
            "Tracks a deforming contour through a 2D sequence: cine MR, ultrasound or video. Draw a segment on any "
            "frame and click <b>Apply</b>; correct a frame and resume from it. <b>Load example</b> provides data. "
            "Green is the initial contour, blue the tracked contour and orange the reference. "
            "<p>Research software, not a medical device.</p>"
        )
        parent.acknowledgementText = "The documentation credits the published method and the public data."
        registerExample(__file__)


class SRSDPWidget(ScriptedLoadableModuleWidget):
    panel: Any = None

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        from SRSDPLib import SRSDPLogic
        from SRSDPLib.SRSDPPanel import SRSDPPanel

        self.logic = SRSDPLogic()
        self.panel = SRSDPPanel(self.resourcePath("UI/SRSDP.ui"), self.logic)
        self.ui = self.panel.ui
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        if self.panel is not None:
            self.panel.updateControls()
        slicer.util.setDataProbeVisible(False)  # it would take a third of the panel's height on a small screen

    def exit(self) -> None:
        """The panel keeps its observers, to record the frame on which a segment is edited in Segment Editor."""
        slicer.util.setDataProbeVisible(True)

    def cleanup(self) -> None:
        if self.panel is not None:
            self.panel.cleanup()


class SRSDPTest(ScriptedLoadableModuleTest):
    """Clears the scene, then tracks the example through the panel."""

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_applyMatchesExampleReferenceContours()

    def test_applyMatchesExampleReferenceContours(self) -> None:
        panel = slicer.util.getModuleWidget("SRSDP").panel
        for button in (panel.ui.exampleButton, panel.ui.applyButton):
            self.assertTrue(button.enabled, button.toolTip)
            button.click()
            while panel.runner.isBusy:
                slicer.app.processEvents()
        self.assertEqual(panel.result.segmentations.GetNumberOfDataNodes(), panel.frames.GetNumberOfDataNodes())
        self.assertGreater(panel.evaluation.metrics["dice"], 0.85)
        self.delayDisplay("Test passed")


def __getattr__(name: str) -> Any:
    """Re-export `SRSDPLogic`."""
    if name != "SRSDPLogic":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("SRSDPLib").SRSDPLogic
