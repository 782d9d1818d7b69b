"""What the views and the panel of desktop Slicer show."""

import numpy as np
import slicer
import vtk
from PIL import Image
from vtk.util.numpy_support import vtk_to_numpy

from support.shared_data import ROOT

SCREENSHOT_DIRECTORY = ROOT / "Resources" / "Screenshots"
_LAYOUT_DEPTH = 8


def settle_layouts():
    """Qt propagates a change of size by one nested layout in each pass of the event loop."""
    for _ in range(_LAYOUT_DEPTH):
        slicer.app.processEvents()


def grab_pixels(widget):
    """Return a widget's (rows, columns, 3) RGB pixels."""
    settle_layouts()
    slicer.util.forceRenderAllViews()
    image = vtk.vtkImageData()
    slicer.qMRMLUtils().qImageToVtkImageData(widget.grab().toImage(), image)
    column_count, row_count, _ = image.GetDimensions()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(row_count, column_count, -1)[::-1, :, :3].copy()


def save_screenshot(name, directory=SCREENSHOT_DIRECTORY):
    """Save the main window without its status bar."""
    window = slicer.util.mainWindow()
    Image.fromarray(grab_pixels(window)[: window.statusBar().y]).save(directory / f"{name}.png", optimize=True)


def get_visible_views():
    """Return the slice, 3D and plot views of the layout, by name."""
    slicer.app.processEvents()
    manager = slicer.app.layoutManager()
    views = {name: manager.sliceWidget(name).sliceView() for name in manager.sliceViewNames()}
    views |= {"3D": manager.threeDWidget(0).threeDView()} if manager.threeDViewCount else {}
    views |= {"Plot": manager.plotWidget(0).plotView()} if manager.plotViewCount else {}
    return {name: view for name, view in views.items() if view.isVisible()}


def count_pixels(view_name, color):
    """Return the number of a view's pixels that have `color`, whose components are in [0, 1]."""
    differences = grab_pixels(get_visible_views()[view_name]) - 255 * np.array(color)
    return int((np.abs(differences).max(axis=-1) < 16).sum())


def is_view_blank(view):
    """Return whether the central part of a view, which excludes its annotations and axes, has almost no edge."""
    pixels = grab_pixels(view).astype(int)
    row_margin, column_margin = np.array(pixels.shape[:2]) // 5
    center = pixels[row_margin:-row_margin, column_margin:-column_margin]
    return (np.abs(np.diff(center, axis=1)).max(axis=-1) > 24).sum() < 50


def get_axis_ranges():
    """Return the (minimum, maximum) of the plot's X axis and Y axis, as they are drawn."""
    view = get_visible_views()["Plot"]
    grab_pixels(view)
    axes = map(view.chart().GetAxis, (vtk.vtkAxis.BOTTOM, vtk.vtkAxis.LEFT))
    return [(axis.GetMinimum(), axis.GetMaximum()) for axis in axes]


def get_plotted_curves():
    """Return the (2, n) points of each series of the plot, except for the cursor, by legend text."""
    chart = slicer.app.layoutManager().plotWidget(0).mrmlPlotViewNode().GetPlotChartNode()
    curves = {}
    for series in map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes())):
        if series.GetYColumnName() != "now":
            column_names = series.GetXColumnName(), series.GetYColumnName()
            columns = [slicer.util.arrayFromTableColumn(series.GetTableNode(), name) for name in column_names]
            curves[series.GetName()] = np.array(columns)
    return curves


def get_toolbar_browser():
    return slicer.modules.sequences.toolBar().activeBrowserNode()


def get_listed_names(selector):
    """Return the names of the nodes that a node combo box offers."""
    slicer.app.processEvents()
    return sorted(selector.nodeFromIndex(index).GetName() for index in range(selector.nodeCount()))


def find_overflows_px():
    """Return by how many pixels the module panel's visible scroll areas can scroll, by name, for those that can."""
    settle_layouts()
    dock = slicer.util.findChild(slicer.util.mainWindow(), "PanelDockWidget")
    return {
        f"{area.name} {direction}": bar.maximum
        for area in slicer.util.findChildren(dock, className="QScrollArea")
        for direction, bar in (("height", area.verticalScrollBar()), ("width", area.horizontalScrollBar()))
        if area.isVisible() and bar.maximum
    }
