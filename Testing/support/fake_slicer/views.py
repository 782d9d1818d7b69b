"""A fake layout manager over Slicer's own layout and slice logics."""

import numpy as np
import slicer
from PyQt5 import QtCore

VIEW_SIZE = (330, 500)


class qMRMLSliceControllerWidget(QtCore.QObject):
    showSliceOffsetSlider = True


class qMRMLSliceWidget(QtCore.QObject):
    def __init__(self, name, application_logic):
        super().__init__()
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(application_logic)
        self.logic.SetMRMLScene(slicer.mrmlScene)
        self.logic.SetSliceNode(slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode"))
        self.logic.ResizeSliceNode(*VIEW_SIZE)
        self.controller = qMRMLSliceControllerWidget()

    def sliceController(self):
        return self.controller

    def mrmlSliceNode(self):
        return self.logic.GetSliceNode()

    def mrmlSliceCompositeNode(self):
        return self.logic.GetSliceCompositeNode()

    def fitSliceToBackground(self):
        self.logic.FitSliceToBackground()


class qMRMLThreeDView(QtCore.QObject):
    def mrmlViewNode(self):
        return slicer.mrmlScene.GetSingletonNode("1", "vtkMRMLViewNode")

    def cameraNode(self):
        if (camera := slicer.mrmlScene.GetSingletonNode("1", "vtkMRMLCameraNode")) is None:
            camera = slicer.vtkMRMLCameraNode()
            camera.SetLayoutName("1")
            camera = slicer.mrmlScene.AddNode(camera)
        return camera


class qMRMLThreeDWidget(QtCore.QObject):
    def threeDView(self):
        return qMRMLThreeDView()


class qMRMLPlotView(QtCore.QObject):
    """As in Slicer, the axes keep their range when a table changes, and an all-NaN series makes the Y range NaN."""

    x_range = y_range = (0.0, 10.0)

    @property
    def chart(self):
        return slicer.mrmlScene.GetSingletonNode("PlotView1", "vtkMRMLPlotViewNode").GetPlotChartNode()

    @property
    def series(self):
        chart = self.chart
        return list(map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes()))) if chart else []

    def fitToContent(self):
        x_limits, y_limits = [], []
        for series in self.series:
            if (table := series.GetTableNode()).GetNumberOfRows():
                for limits, name in ((x_limits, series.GetXColumnName()), (y_limits, series.GetYColumnName())):
                    values = slicer.util.arrayFromTableColumn(table, name)
                    limits += [np.fmin.reduce(values), np.fmax.reduce(values)]
        if x_limits:
            self.x_range = np.min(x_limits), np.max(x_limits)
            self.y_range = np.min(y_limits), np.max(y_limits)


class qMRMLPlotWidget(QtCore.QObject):
    def __init__(self):
        super().__init__()
        self.view = qMRMLPlotView()

    def plotView(self):
        return self.view


class qSlicerLayoutManager(QtCore.QObject):
    def __init__(self, application_logic):
        super().__init__()
        self.application_logic = application_logic
        self.logic = slicer.vtkMRMLLayoutLogic()
        self.slices = {}
        self.plot_widget = qMRMLPlotWidget()
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(slicer.mrmlScene)
        self.logic.SetMRMLScene(slicer.mrmlScene)

    layout = property(lambda self: self.logic.GetLayoutNode().GetViewArrangement())

    plotViewCount = property(lambda self: slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLPlotViewNode"))

    def plotWidget(self, index):
        return self.plot_widget if index < self.plotViewCount else None

    def layoutLogic(self):
        return self.logic

    def setLayout(self, layout_id):
        assert self.logic.GetLayoutNode().IsLayoutDescription(layout_id), f"There is no layout {layout_id}"
        self.logic.GetLayoutNode().SetViewArrangement(layout_id)

    def sliceWidget(self, name):
        if name not in self.slices and slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode"):
            self.slices[name] = qMRMLSliceWidget(name, self.application_logic)
        return self.slices.get(name)

    def threeDWidget(self, index):
        return qMRMLThreeDWidget() if index == 0 else None

    def close(self):
        for logic in (self.logic, *(widget.logic for widget in self.slices.values())):
            logic.SetMRMLScene(None)
