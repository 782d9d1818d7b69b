"""Every Qt, CTK and Slicer member that the fake exposes. A test checks each against Slicer's API."""

from functools import cache
from typing import NamedTuple


class ExposedApi(NamedTuple):
    """A class's base and its own members, separated by spaces. Methods list their argument counts: `name/0/2`."""

    base: str | None
    properties: str = ""
    methods: str = ""
    signals: str = ""


CLASSES = {
    "QObject": ExposedApi(None, "name objectName", "children/0 connect/2"),
    "QTimer": ExposedApi("QObject", "", "start/0/1 stop/0 setSingleShot/1", "timeout()"),
    "QLayout": ExposedApi("QObject", "", "addWidget/1"),
    "QVBoxLayout": ExposedApi("QLayout", "spacing"),
    "QHBoxLayout": ExposedApi("QLayout"),
    "QFormLayout": ExposedApi("QLayout", "fieldGrowthPolicy verticalSpacing"),
    "QWidget": ExposedApi("QObject", "enabled visible toolTip styleSheet", "layout/0 parentWidget/0 repaint/0"),
    "QTabWidget": ExposedApi("QWidget", "currentIndex count", "", "currentChanged(int)"),
    "QScrollArea": ExposedApi("QWidget", "widgetResizable frameShape"),
    "QLabel": ExposedApi("QWidget", "text textFormat wordWrap alignment openExternalLinks"),
    "QAbstractButton": ExposedApi("QWidget", "text checkable checked", "click/0", "clicked() toggled(bool)"),
    "QPushButton": ExposedApi("QAbstractButton"),
    "QToolButton": ExposedApi("QAbstractButton"),
    "QCheckBox": ExposedApi("QAbstractButton"),
    "QComboBox": ExposedApi(
        "QWidget",
        "currentIndex currentText count",
        "addItems/1 clear/0 findText/1",
        "currentIndexChanged(int) activated(int)",
    ),
    "QLineEdit": ExposedApi("QWidget", "text placeholderText", "", "textChanged(QString)"),
    "QDoubleSpinBox": ExposedApi(
        "QWidget",
        "value minimum maximum decimals singleStep prefix suffix specialValueText keyboardTracking",
        "",
        "valueChanged(double)",
    ),
    "QProgressBar": ExposedApi("QWidget", "value maximum textVisible", "setRange/2"),
    "QFileDialog": ExposedApi(
        "QWidget", "", "getOpenFileName/2 getOpenFileNames/2 getExistingDirectory/2 getSaveFileName/4"
    ),
    "ctkCollapsibleButton": ExposedApi("QAbstractButton", "collapsed"),
    "ctkCollapsibleGroupBox": ExposedApi("QWidget", "title collapsed"),
    "ctkPathLineEdit": ExposedApi("QWidget", "currentPath showHistoryButton", "", "currentPathChanged(QString)"),
    "qMRMLWidget": ExposedApi("QWidget", "", "setMRMLScene/1", "mrmlSceneChanged(vtkMRMLScene*)"),
    "qMRMLNodeComboBox": ExposedApi(
        "QWidget",
        "nodeTypes noneEnabled addEnabled removeEnabled showChildNodeTypes noneDisplay",
        "setMRMLScene/1 currentNode/0 setCurrentNode/1 addAttribute/3 sortFilterProxyModel/0",
        "currentNodeChanged(vtkMRMLNode*)",
    ),
    "qMRMLSortFilterProxyModel": ExposedApi("QObject", "hiddenNodeIDs"),
    "qMRMLSegmentSelectorWidget": ExposedApi(
        "qMRMLWidget",
        "noneEnabled horizontalLayout",
        "currentNode/0 setCurrentNode/1 currentSegmentID/0 setCurrentSegmentID/1",
        "currentNodeChanged(vtkMRMLNode*) currentSegmentChanged(QString)",
    ),
    "qMRMLSequenceBrowserPlayWidget": ExposedApi(
        "qMRMLWidget", "RecordingControlsVisible", "setMRMLSequenceBrowserNode/1"
    ),
    "qMRMLSequenceBrowserSeekWidget": ExposedApi("qMRMLWidget", "", "setMRMLSequenceBrowserNode/1"),
    "qSlicerApplication": ExposedApi(
        "QObject",
        "",
        "applicationLogic/0 layoutManager/0 processEvents/0 testingEnabled/0 "
        "pauseRender/0 resumeRender/0 setOverrideCursor/1 restoreOverrideCursor/0",
        "startupCompleted()",
    ),
    "qSlicerLayoutManager": ExposedApi(
        "QObject", "layout plotViewCount", "layoutLogic/0 setLayout/1 sliceWidget/1 threeDWidget/1 plotWidget/1"
    ),
    "qMRMLPlotWidget": ExposedApi("QObject", "", "plotView/0"),
    "qMRMLPlotView": ExposedApi("QObject", "", "fitToContent/0"),
    "qSlicerSequencesModule": ExposedApi("QObject", "", "logic/0 showSequenceBrowser/1"),
    "qMRMLSliceWidget": ExposedApi(
        "QObject", "", "mrmlSliceNode/0 mrmlSliceCompositeNode/0 fitSliceToBackground/0 sliceController/0"
    ),
    "qMRMLSliceControllerWidget": ExposedApi("QObject", "showSliceOffsetSlider"),
    "qMRMLThreeDWidget": ExposedApi("QObject", "", "threeDView/0"),
    "qMRMLThreeDView": ExposedApi("QObject", "", "mrmlViewNode/0 cameraNode/0"),
    "qSlicerScriptedLoadableModule": ExposedApi(
        "QObject", "title categories dependencies contributors helpText acknowledgementText path"
    ),
}

REPLACED_UTIL_FUNCTIONS = (
    "loadUI",
    "errorDisplay",
    "confirmOkCancelDisplay",
    "pip_install",
    "selectModule",
    "setDataProbeVisible",
    "getModuleWidget",
)
"""The functions of `slicer.util` that require the application. All others are Slicer's own."""


@cache
def get_members(class_name, kind):
    """Return a class's "properties", "methods" or "signals", inherited ones included."""
    api = CLASSES[class_name]
    return getattr(api, kind).split() + (get_members(api.base, kind) if api.base else [])


@cache
def get_argument_counts(class_name):
    """Return each method's argument counts."""
    entries = (entry.split("/") for entry in get_members(class_name, "methods"))
    return {name: set(map(int, counts)) for name, *counts in entries}
