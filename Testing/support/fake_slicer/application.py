"""The fake application, which loads modules as Slicer does and lets a test simulate the user."""

import importlib
import os
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from subprocess import CalledProcessError
from types import ModuleType, SimpleNamespace
from unittest import mock

import slicer
from PyQt5 import QtCore, QtGui, QtWidgets

from ..slicer_host import start_host
from . import scripted, strict, widgets
from .exposed_api import REPLACED_UTIL_FUNCTIONS
from .strict import StrictWrapper
from .ui_loader import load_ui
from .views import qSlicerLayoutManager


class qSlicerScriptedLoadableModule(QtCore.QObject):
    title = helpText = acknowledgementText = path = ""

    def __init__(self):
        super().__init__()
        self.categories, self.dependencies, self.contributors = [], [], []


class QFileDialog(QtCore.QObject):
    """Returns the queued `answers`. With none left, it behaves as if the user had canceled."""

    def __init__(self):
        super().__init__()
        self.answers = []

    def getOpenFileName(self, *_):
        return str(self.answers.pop(0)) if self.answers else ""

    def getOpenFileNames(self, *_):
        return tuple(map(str, self.answers.pop(0))) if self.answers else ()

    getExistingDirectory = getSaveFileName = getOpenFileName


class qSlicerSequencesModule(QtCore.QObject):
    """As in Slicer, the toolbar plays only the browser that it has been given."""

    toolbar_browser = None

    def logic(self):
        return start_host().logic.GetModuleLogic("Sequences")

    def showSequenceBrowser(self, browser):
        self.toolbar_browser = browser


class SampleDataLogic:
    def __init__(self):
        self.sources = {}

    def registerCustomSampleDataSource(
        self, category, sampleName, uris, fileNames, thumbnailFileName, customDownloader
    ):
        self.sources[sampleName] = SimpleNamespace(thumbnail_path=thumbnailFileName, download=customDownloader)


class qSlicerApplication(QtCore.QObject):
    """Modules access it through `StrictWrapper`. Tests access it directly, including the dialogs that were shown."""

    startupCompleted = QtCore.pyqtSignal()

    def __init__(self):
        super().__init__()
        self.layouts = qSlicerLayoutManager(start_host().logic)
        self.file_dialog = QFileDialog()
        self.sequences = qSlicerSequencesModule()
        self.sample_data = SampleDataLogic()
        self.modules, self.widgets = {}, {}
        self.errors, self.questions, self.pip_requirements, self.selected_modules = [], [], [], []
        self.confirms_dialogs, self.is_data_probe_visible = False, True
        self.render_pause_count = 0
        self.on_pip_install = lambda: False
        """Simulates an installation, and returns whether it succeeded."""

    def applicationLogic(self):
        return start_host().logic

    def layoutManager(self):
        return self.layouts

    def processEvents(self):
        QtWidgets.QApplication.processEvents()

    def testingEnabled(self):
        return False

    def pauseRender(self):
        self.render_pause_count += 1

    def resumeRender(self):
        self.render_pause_count -= 1

    def setOverrideCursor(self, cursor):
        QtWidgets.QApplication.setOverrideCursor(cursor)

    def restoreOverrideCursor(self):
        QtWidgets.QApplication.restoreOverrideCursor()

    # Replacements for slicer.util

    def loadUI(self, path):
        return load_ui(path)

    def errorDisplay(self, text, windowTitle=None, parent=None, standardButtons=None, **kwargs):
        self.errors.append(text)

    def confirmOkCancelDisplay(self, text, windowTitle=None, parent=None, **kwargs):
        self.questions.append(text)
        return self.confirms_dialogs

    def pip_install(self, requirements):
        self.pip_requirements.append(requirements)
        if not self.on_pip_install():  # as in Slicer 5.12
            self.errorDisplay("Package installation failed.")
            raise CalledProcessError(1, "pip install")

    def selectModule(self, module):
        self.selected_modules.append(module)

    def setDataProbeVisible(self, visible):
        self.is_data_probe_visible = visible

    def getModuleWidget(self, module):
        if module not in self.widgets:
            parent = widgets.qMRMLWidget()
            QtWidgets.QVBoxLayout(parent).setContentsMargins(0, 0, 0, 0)
            self.widgets[module] = getattr(sys.modules[module], f"{module}Widget")(StrictWrapper(parent))
            self.widgets[module].setup()
            self.widgets[module].enter()
            parent.show()
        return self.widgets[module]

    # For tests

    def load_modules(self, *names):
        for name in names:
            self.modules[name] = getattr(importlib.import_module(name), name)(
                StrictWrapper(qSlicerScriptedLoadableModule())
            )
        self.startupCompleted.emit()

    def click(self, button, *, wait=True):
        assert button.enabled, f"{button.name} is disabled: {button.toolTip}"
        button.click()
        if wait:
            self.wait_until(lambda: not any(widget.panel.runner.isBusy for widget in self.widgets.values()))

    def wait_until(self, condition):
        """Run the event loop, which sleeps between events, until a condition holds."""
        timeout_timer = QtCore.QTimer(singleShot=True)
        timeout_timer.start(120_000)
        while not condition():
            assert not strict.logged_errors, strict.logged_errors[0]
            assert timeout_timer.isActive(), "Timed out waiting for the condition"
            QtWidgets.QApplication.processEvents(QtCore.QEventLoop.WaitForMoreEvents)

    def close(self):
        for widget in self.widgets.values():
            widget.cleanup()
            for selector in strict.unwrap(widget.parent).findChildren(widgets.qMRMLNodeComboBox):
                selector.blockSignals(True)
                selector.setMRMLScene(None)
            strict.unwrap(widget.parent).close()
        self.layouts.close()


@cache
def start_qt():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    application = QtWidgets.QApplication([])
    application.setStyle("Fusion")
    application.setFont(QtGui.QFont("DejaVu Sans", 9))
    return application, ModuleType("qt")  # created once, because the panels keep their import of it


@contextmanager
def run_application():
    """Yield the application with both modules loaded, and fail afterward if a slot has raised an exception."""
    start_host()
    _, qt = start_qt()
    application = qSlicerApplication()
    qt.QTimer = lambda: StrictWrapper(QtCore.QTimer())
    qt.QFileDialog = StrictWrapper(application.file_dialog)
    qt.Qt = SimpleNamespace(WaitCursor=QtCore.Qt.WaitCursor)
    sample_data = SimpleNamespace(SampleDataLogic=application.sample_data)
    fake_modules = {"qt": qt, "SampleData": sample_data, "slicer.ScriptedLoadableModule": scripted}
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(slicer, "app", StrictWrapper(application)))
        stack.enter_context(mock.patch.object(slicer.modules, "sequences", StrictWrapper(application.sequences)))
        for name in REPLACED_UTIL_FUNCTIONS:
            stack.enter_context(mock.patch.object(slicer.util, name, getattr(application, name)))
        for name, module in fake_modules.items():
            sys.modules[name] = module
            stack.callback(sys.modules.pop, name)
        stack.callback(application.close)
        strict.logged_errors.clear()
        application.load_modules("CrossTrack", "SRSDP")
        yield application
    assert not strict.logged_errors, strict.logged_errors[0]
    assert application.render_pause_count == 0, "The views have stopped rendering"
