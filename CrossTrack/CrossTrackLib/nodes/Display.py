"""Colors, display nodes and geometry for displaying results."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from crosstrack.data import TumorModel, Volume

type Color = tuple[float, ...]

# Each color has one meaning in all views and plots. The first six and the yellow are from the Okabe-Ito palette, which
# remains distinguishable with color vision deficiency.
TRACKED_COLOR = (0.34, 0.71, 0.91)
GROUND_TRUTH_COLOR = (0.90, 0.62, 0.0)
WARNING_COLOR = (0.84, 0.37, 0.0)
PLAN_COLOR = (0.0, 0.62, 0.45)
ERROR_COLOR = (0.80, 0.47, 0.65)
LOST_COLOR = (0.7, 0.7, 0.7)
PATH_COLOR = (1.0, 1.0, 1.0)
ITV_COLOR = (0.94, 0.89, 0.26)
GATED_ITV_COLOR = (0.65, 0.42, 0.22)
MID_POSITION_COLOR = (0.72, 0.95, 0.65)
SKIN_COLOR = (0.93, 0.80, 0.70)
PROBE_COLOR = (0.75, 0.05, 0.65)
BEAM_COLOR = (0.90, 0.05, 0.15)
RESULT_COLORS = (TRACKED_COLOR, (0.58, 0.40, 1.0), (0.0, 0.30, 0.75), (0.10, 0.90, 0.85), (0.72, 0.72, 1.0))
"""One for each of the results on the same images."""


def createSurface(model: TumorModel) -> vtk.vtkPolyData:
    """Return the zero level set of the model's distance field, at the planned position (RAS, mm)."""
    distanceField = model.distance_field
    return createIsosurface(Volume(-distanceField.voxels, distanceField.ijk_to_ras))


def createIsosurface(depth: Volume) -> vtk.vtkPolyData:
    """Return the zero level set, in RAS mm, of a volume that is positive inside and aligned with R, A and S."""
    image = vtk.vtkImageData()
    image.SetDimensions(depth.voxels.shape[::-1])
    image.SetOrigin(depth.ijk_to_ras[:3, 3])
    image.SetSpacing(depth.spacing_mm)
    image.GetPointData().SetScalars(numpy_to_vtk(depth.voxels.ravel(), deep=True))
    contourFilter = vtk.vtkFlyingEdges3D()
    contourFilter.SetInputData(image)
    contourFilter.SetValue(0, 0.0)
    contourFilter.ComputeScalarsOff()
    contourFilter.Update()
    return contourFilter.GetOutput()


def showSurface(
    node: slicer.vtkMRMLModelNode, surface: vtk.vtkPolyData, transform: slicer.vtkMRMLTransformNode
) -> slicer.vtkMRMLModelDisplayNode:
    """Set a model node's surface and parent transform, and return its display node."""
    node.SetAndObservePolyData(surface)
    node.SetAndObserveTransformNodeID(transform.GetID())
    node.CreateDefaultDisplayNodes()
    return node.GetDisplayNode()


def showModel(
    node: slicer.vtkMRMLModelNode, surface: vtk.vtkPolyData, color: Color, opacity: float
) -> slicer.vtkMRMLModelDisplayNode:
    """Set a model node's surface and style, and return its display node. Dragged points do not snap to the model."""
    node.SetAndObservePolyData(surface)
    node.SetSelectable(False)
    if node.GetDisplayNode() is None:
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().CopyContent(createDisplayNode(color, opacity, 2))
        node.GetDisplayNode().SetBackfaceColorHSVOffset(0, 0, 0)
        node.GetDisplayNode().SetAmbient(0.35)
        node.GetDisplayNode().SetDiffuse(0.65)
    return node.GetDisplayNode()


def showPath(node: slicer.vtkMRMLModelNode) -> None:
    """Style a model node for the polyline of a trajectory."""
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetColor(PATH_COLOR)
    node.GetDisplayNode().SetLineWidth(2)
    node.GetDisplayNode().SetLighting(False)


def setBModeDisplay(volume: slicer.vtkMRMLScalarVolumeNode) -> None:
    """Show 8-bit pixels unscaled, and 0 as transparent, so that the 3D view shows a sector without a black frame."""
    volume.CreateDefaultDisplayNodes()
    volume.GetDisplayNode().SetAutoWindowLevel(False)
    volume.GetDisplayNode().SetWindowLevelMinMax(0, 255)
    volume.GetDisplayNode().SetThreshold(1, 255)
    volume.GetDisplayNode().SetApplyThreshold(True)


def setSoftTissueWindow(volume: slicer.vtkMRMLScalarVolumeNode) -> None:
    """Show a volume in HU with the abdominal soft-tissue window."""
    volume.GetDisplayNode().SetAutoWindowLevel(False)
    volume.GetDisplayNode().SetWindowLevel(400, 60)
    volume.GetDisplayNode().SetApplyThreshold(False)


def createTrackedDisplayNode(visible: bool, color: Color = TRACKED_COLOR) -> slicer.vtkMRMLModelDisplayNode:
    """Return the tracked surface's display style: `color` if `visible`, otherwise thin gray.

    The first result has the thickest contour, so that it remains visible under those that are compared with it.
    """
    if not visible:
        return createDisplayNode(LOST_COLOR, 0.3, 2)
    return createDisplayNode(color, 0.7, 4) if color == TRACKED_COLOR else createDisplayNode(color, 0.4, 2)


def createGroundTruthDisplayNode() -> slicer.vtkMRMLModelDisplayNode:
    """Return a style thinner than the tracked contour's, so that both are visible where they coincide."""
    displayNode = createDisplayNode(GROUND_TRUTH_COLOR, 0.25, 2)
    displayNode.SetVisibility3D(False)  # it would hide the tracked surface, with which it nearly coincides
    return displayNode


def createHiddenDisplayNode() -> slicer.vtkMRMLModelDisplayNode:
    displayNode = slicer.vtkMRMLModelDisplayNode()
    displayNode.SetVisibility(False)
    return displayNode


def createDisplayNode(color: Color, opacity: float, thicknessPx: int) -> slicer.vtkMRMLModelDisplayNode:
    """Return a style that shows a model in 3D and its contour in the slice views. The node is in no scene."""
    displayNode = slicer.vtkMRMLModelDisplayNode()
    displayNode.SetVisibility2D(True)
    displayNode.SetColor(color)
    displayNode.SetOpacity(opacity)
    displayNode.SetSliceIntersectionThickness(thicknessPx)
    return displayNode


def createVtkPoints(points: np.ndarray) -> vtk.vtkPoints:
    """Return a copy of (n, 3) points."""
    vtkPoints = vtk.vtkPoints()
    vtkPoints.SetData(numpy_to_vtk(np.ascontiguousarray(points, dtype=float).reshape(-1, 3), deep=True))
    return vtkPoints


def createPolyline(points: np.ndarray) -> vtk.vtkPolyData:
    """Return the polyline through (n, 3) points."""
    source = vtk.vtkPolyLineSource()
    source.SetPoints(createVtkPoints(points))
    source.Update()
    return source.GetOutput()


def styleMarkups(
    node: slicer.vtkMRMLMarkupsNode, color: Color, glyphScale: float, *, showLabels: bool = False
) -> slicer.vtkMRMLMarkupsDisplayNode:
    """Set the color and glyph size of a markups node, and return its display node."""
    node.CreateDefaultDisplayNodes()
    displayNode = node.GetDisplayNode()
    displayNode.SetSelectedColor(color)
    displayNode.SetGlyphScale(glyphScale)
    displayNode.SetPointLabelsVisibility(showLabels)
    displayNode.SetPropertiesLabelVisibility(False)
    return displayNode


def createPointNode(positionRas: np.ndarray | None, label: str = "") -> slicer.vtkMRMLMarkupsFiducialNode:
    """Return a locked point list that is in no scene. It is empty if `positionRas` is None."""
    node = slicer.vtkMRMLMarkupsFiducialNode()
    if positionRas is not None:
        node.AddControlPoint(positionRas, label)
    node.SetLocked(True)
    return node
