"""Arrange Slicer's views around one or two image planes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import qt
import slicer

from crosstrack.data import ImagePlane
from crosstrack.errors import InputError
from crosstrack.simulation.ultrasound.placement import Placement

from ..nodes.Volumes import readPlane
from .Layouts import IMAGES_LAYOUT, ONE_PLANE_LAYOUT, PROBE_LAYOUT, TWO_PLANE_LAYOUT, addLayouts

_SLICE_VIEW_NAMES = ("Red", "Yellow")
_CT_VIEW_NAMES = ("Green", "Slice4")
_CAMERA_DISTANCE_MM = 210.0
_ZOOMED_FIELD_OF_VIEW_MM = 80.0
_CT_FIELD_OF_VIEW_MM = 140.0
_PROBE_FOCUS_DEPTH_MM = 50.0


class ViewController:
    """Keeps a slice view aligned with each image plane. Without a main window it does nothing."""

    def __init__(self) -> None:
        self._alignedPlanes: list[tuple[slicer.vtkMRMLVolumeNode, ImagePlane | None]] = []
        self._zoomCenterRas: np.ndarray | None = None
        self._hasCtViews = False
        self._realignTimer = qt.QTimer()
        self._realignTimer.setSingleShot(True)
        self._realignTimer.connect("timeout()", self._realignSliceViews)

    def showImages(
        self,
        layoutId: int,
        volumes: Sequence[slicer.vtkMRMLVolumeNode],
        chart: slicer.vtkMRMLPlotChartNode | None = None,
        focusRas: np.ndarray | None = None,
        *,
        zoomIn: bool = False,
    ) -> None:
        """Select a layout and fill its views. The 3D view, and with `zoomIn` the slice views, center on `focusRas`."""
        if len(volumes) == 1:
            layoutId = ONE_PLANE_LAYOUT if chart else slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView
        if not _selectLayout(layoutId, chart):
            return
        self._alignedPlanes = [(volume, None) for volume in volumes]
        self._zoomCenterRas = focusRas if zoomIn else None
        self._hasCtViews = layoutId == PROBE_LAYOUT
        for viewName, volume in zip(_SLICE_VIEW_NAMES, [*volumes, None], strict=False):
            _showVolume(viewName, volume, isVisibleIn3d=volume is not None)
        self.updateSliceViews()
        self.fitPlot()
        if planes := [plane for _, plane in self._alignedPlanes if plane is not None]:
            upRas = -planes[0].pixel_axes_ras[1] / planes[0].spacing_mm[1]
            directionRas = -sum(plane.normal for plane in planes) + 0.3 * upRas
            _positionCamera(_getCenterRas(planes[0]) if focusRas is None else focusRas, directionRas, upRas)

    def showProbe(
        self, previews: Sequence[slicer.vtkMRMLVolumeNode], ct: slicer.vtkMRMLVolumeNode, placement: Placement
    ) -> None:
        """Show each preview beside `ct` in the same plane, and the skin around `placement` in 3D."""
        if _selectLayout(PROBE_LAYOUT, None):
            for viewName in _CT_VIEW_NAMES:
                _showVolume(viewName, ct, isVisibleIn3d=False)
            self.showImages(PROBE_LAYOUT, previews)
            self._realignTimer.start(0)  # Slicer resets the offset of a new view from the event loop
            # From above and from the feet, as one stands at the couch, so that the housing does not hide the skin.
            directionRas = -0.6 * placement.axis_ras + (0.0, 0.3, -0.8)
            focusRas = placement.skin_ras + _PROBE_FOCUS_DEPTH_MM * placement.axis_ras
            _positionCamera(focusRas, directionRas, np.array([0.0, 1.0, 0.0]), 5.5 * _CAMERA_DISTANCE_MM)

    def showCt(
        self, volume: slicer.vtkMRMLVolumeNode, focusRas: np.ndarray | None, chart: slicer.vtkMRMLPlotChartNode | None
    ) -> None:
        """Show a coronal and a sagittal slice through `focusRas`.

        With a `chart` of the tumor's motion, the 3D view shows the structures from nearby, and otherwise the slices.
        """
        if not _selectLayout(TWO_PLANE_LAYOUT if chart else IMAGES_LAYOUT, chart):
            return
        self._alignedPlanes = []
        bounds = np.zeros(6)
        volume.GetRASBounds(bounds)
        sizeMm = np.ptp(bounds.reshape(3, 2), axis=1).max()
        centerRas = bounds.reshape(3, 2).mean(axis=1) if focusRas is None else focusRas
        for viewName, orientation in zip(_SLICE_VIEW_NAMES, ("Coronal", "Sagittal"), strict=True):
            sliceNode = _showVolume(viewName, volume, isVisibleIn3d=chart is None)
            sliceNode.SetOrientation(orientation)
            sliceNode.JumpSliceByCentering(*centerRas)
            _setFieldOfView(sliceNode, np.full(2, sizeMm if focusRas is None else _CT_FIELD_OF_VIEW_MM))
        self.fitPlot()
        distanceMm = _CAMERA_DISTANCE_MM * (0.7 if chart else 2.0)
        _positionCamera(centerRas, np.array([1.0, 1.0, 0.3]), np.array([0.0, 0.0, 1.0]), distanceMm)

    def isShowingChart(self, chart: slicer.vtkMRMLPlotChartNode | None) -> bool:
        return (plotView := _getPlotViewNode()) is not None and plotView.GetPlotChartNode() is chart

    def hideEmptyPlot(self) -> None:
        """Leave one of the modules' layouts if its plot has no chart, as after closing the scene."""
        layoutManager = slicer.app.layoutManager()
        if layoutManager is not None and layoutManager.layout in (TWO_PLANE_LAYOUT, ONE_PLANE_LAYOUT):
            plotView = _getPlotViewNode()
            if plotView is None or plotView.GetPlotChartNode() is None:
                _selectLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView, None)

    def showBrowser(self, browser: slicer.vtkMRMLSequenceBrowserNode) -> None:
        """Make `browser` the one that the Sequences toolbar plays."""
        if slicer.app.layoutManager() is not None:
            slicer.modules.sequences.showSequenceBrowser(browser)

    def fitPlot(self) -> None:
        """Fit the plot's axes to its data. Slicer keeps the previous range when a table changes."""
        layoutManager = slicer.app.layoutManager()
        if layoutManager is not None and layoutManager.plotViewCount:
            layoutManager.plotWidget(0).plotView().fitToContent()

    def updateSliceViews(self) -> None:
        """Realign the view of each image whose pose has changed, as with a tracked probe."""
        for viewIndex, (volume, previousPlane) in enumerate(self._alignedPlanes):
            with suppress(InputError):  # the volume is empty or not 2D, which the panel reports
                plane = readPlane(volume)
                if previousPlane is None or not plane.coincides_with(previousPlane):
                    resetZoom = previousPlane is None or self._hasCtViews  # a preview's size follows the tumor's depth
                    for viewNames in (_SLICE_VIEW_NAMES, _CT_VIEW_NAMES)[: 1 + self._hasCtViews]:
                        _alignSliceView(viewNames[viewIndex], plane, self._zoomCenterRas, resetZoom)
                    self._alignedPlanes[viewIndex] = volume, plane

    def _realignSliceViews(self) -> None:
        self._alignedPlanes = [(volume, None) for volume, _ in self._alignedPlanes]
        self.updateSliceViews()

    def reset(self) -> None:
        self._alignedPlanes = []


def _selectLayout(layoutId: int, chart: slicer.vtkMRMLPlotChartNode | None) -> bool:
    """Select a layout and the chart of its plot. Return False if there is no main window."""
    if (layoutManager := slicer.app.layoutManager()) is None:
        return False
    addLayouts()
    layoutManager.setLayout(layoutId)
    updateOffsetSliders()
    if (plotView := _getPlotViewNode()) is not None:
        plotView.SetPlotChartNodeID(chart and chart.GetID())
    return True


def updateOffsetSliders(*, isModuleSelected: bool = True) -> None:
    """Hide the slice offset sliders in layouts of three columns, where they leave no room for the 3D view."""
    if (layoutManager := slicer.app.layoutManager()) is not None:
        isVisible = not isModuleSelected or layoutManager.layout not in (TWO_PLANE_LAYOUT, PROBE_LAYOUT)
        for widget in filter(None, map(layoutManager.sliceWidget, (*_SLICE_VIEW_NAMES, *_CT_VIEW_NAMES))):
            widget.sliceController().showSliceOffsetSlider = isVisible


def _getPlotViewNode() -> Any:
    return slicer.mrmlScene.GetSingletonNode("PlotView1", "vtkMRMLPlotViewNode")


def _showVolume(viewName: str, volume: slicer.vtkMRMLVolumeNode | None, *, isVisibleIn3d: bool) -> Any:
    """Show only `volume` in a slice view, and return its slice node, or None if no layout has had that view."""
    if (widget := slicer.app.layoutManager().sliceWidget(viewName)) is None:
        return None
    widget.mrmlSliceCompositeNode().SetBackgroundVolumeID(volume and volume.GetID())
    widget.mrmlSliceCompositeNode().SetForegroundVolumeID(None)
    widget.mrmlSliceNode().SetSliceVisible(isVisibleIn3d)
    widget.mrmlSliceNode().SetSliceEdgeVisibility3D(False)  # its red and yellow have other meanings here
    return widget.mrmlSliceNode()


def _getCenterRas(plane: ImagePlane) -> np.ndarray:
    return plane.to_ras(np.subtract(plane.shape[::-1], 1) / 2)


def _setFieldOfView(sliceNode: slicer.vtkMRMLSliceNode, sizeMm: np.ndarray) -> None:
    """Zoom so that a rectangle of (width, height) `sizeMm` fits."""
    width, height, depth = sliceNode.GetFieldOfView()
    scale = max(sizeMm[0] / width, sizeMm[1] / height)
    sliceNode.SetFieldOfView(scale * width, scale * height, depth)
    sliceNode.SetXYZOrigin(0, 0, 0)


def _alignSliceView(viewName: str, plane: ImagePlane, zoomCenterRas: np.ndarray | None, resetZoom: bool) -> None:
    """Show an image in the scanner's orientation: first row at the top, first column on the left."""
    if (widget := slicer.app.layoutManager().sliceWidget(viewName)) is None:
        return
    centerRas = _getCenterRas(plane)
    sizeMm = plane.spacing_mm * plane.shape[::-1]
    if zoomCenterRas is not None:
        centerRas = zoomCenterRas - plane.normal * (plane.normal @ (zoomCenterRas - centerRas))
        sizeMm = np.minimum(sizeMm, _ZOOMED_FIELD_OF_VIEW_MM)
    rightRas = plane.pixel_axes_ras[0] / plane.spacing_mm[0]
    sliceToRas = np.eye(4)
    sliceToRas[:3] = np.column_stack([rightRas, np.cross(rightRas, plane.normal), -plane.normal, centerRas])
    sliceNode = widget.mrmlSliceNode()
    slicer.util.updateVTKMatrixFromArray(sliceNode.GetSliceToRAS(), sliceToRas)
    sliceNode.UpdateMatrices()
    if resetZoom:  # only initially, so that the user's zoom persists while a probe moves
        _setFieldOfView(sliceNode, sizeMm)


def _positionCamera(
    focusRas: np.ndarray, directionRas: np.ndarray, upRas: np.ndarray, distanceMm: float = _CAMERA_DISTANCE_MM
) -> None:
    """View `focusRas` in 3D from `directionRas`."""
    if (widget := slicer.app.layoutManager().threeDWidget(0)) is None:  # no layout has had a 3D view
        return
    view = widget.threeDView()
    view.mrmlViewNode().SetBoxVisible(False)
    view.mrmlViewNode().SetAxisLabelsVisible(False)
    camera = view.cameraNode()
    camera.SetFocalPoint(focusRas)
    camera.SetPosition(focusRas + distanceMm * directionRas / np.linalg.norm(directionRas))
    camera.SetViewUp(upRas)
    camera.ResetClippingRange()
