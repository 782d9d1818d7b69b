"""Conversion between segments and masks or tumor models."""

import numpy as np
import slicer

from crosstrack.data import ImagePlane, TumorModel, Volume
from crosstrack.data.affine import translation
from crosstrack.errors import InputError

from .Display import PLAN_COLOR, Color
from .Transforms import getWorldMatrix
from .VtkArrays import copyVoxels, createImageData

_SPHERE_DIAMETER_ATTRIBUTE = "CrossTrack.SphereDiameterMm"
_LABELMAP = slicer.vtkSegmentationConverter.GetSegmentationBinaryLabelmapRepresentationName()


def findSegment(node: slicer.vtkMRMLSegmentationNode, idOrName: str | None) -> str:
    """Return the ID of the segment with this ID or case-insensitive name; for None, that of the only segment."""
    if not node.IsA("vtkMRMLSegmentationNode"):
        raise InputError(f"'{node.GetName()}' is not a segmentation. Import it into one in the Segmentations module.")
    names = {segmentId: getSegmentName(node, segmentId) for segmentId in node.GetSegmentation().GetSegmentIDs()}
    if idOrName in names:
        return str(idOrName)
    matches = [segmentId for segmentId, name in names.items() if not idOrName or name.casefold() == idOrName.casefold()]
    if len(matches) != 1:
        contents = f"no segment '{idOrName}'" if idOrName and not matches else f"{len(matches)} segments"
        hint = f"Expected one of: {', '.join(names.values())}." if names else "Expected at least one."
        raise InputError(f"The segmentation '{node.GetName()}' has {contents}. {hint}")
    return matches[0]


def getSegmentName(node: slicer.vtkMRMLSegmentationNode, segmentId: str) -> str:
    return node.GetSegmentation().GetSegment(segmentId).GetName() or segmentId


def readMask(
    node: slicer.vtkMRMLSegmentationNode, segmentId: str, nodeToWorld: np.ndarray | None = None
) -> Volume | None:
    """Return a segment on its own grid in world RAS, or None if it is empty or absent.

    `nodeToWorld` is a (4, 4) matrix that replaces the node's parent transforms.
    """
    if nodeToWorld is None:
        nodeToWorld = getWorldMatrix(node)
    segmentation = node.GetSegmentation()
    if segmentation.GetSegment(segmentId) is None:
        return None
    if not segmentation.ContainsRepresentation(_LABELMAP):
        segmentation = _convertToLabelmap(segmentation, segmentId)
    segment = segmentation.GetSegment(segmentId)
    labelmap = segment.GetRepresentation(_LABELMAP)
    if labelmap is None or labelmap.IsEmpty():
        return None
    # Segments may share a layer, and a layer's extent need not start at (0, 0, 0).
    ijkToNode = slicer.util.vtkMatrixFromArray(np.eye(4))
    labelmap.GetImageToWorldMatrix(ijkToNode)
    ijkToRas = nodeToWorld @ slicer.util.arrayFromVTKMatrix(ijkToNode) @ translation(labelmap.GetExtent()[::2])
    mask = copyVoxels(labelmap) == segment.GetLabelValue()
    return Volume(mask, ijkToRas) if mask.any() else None


def requireMask(node: slicer.vtkMRMLSegmentationNode, segmentId: str) -> Volume:
    """Return `readMask`'s result, or raise `InputError` if the segment is empty."""
    if (mask := readMask(node, segmentId)) is None:
        raise InputError(f"The segment '{getSegmentName(node, segmentId)}' of '{node.GetName()}' is empty.")
    return mask


def readModel(node: slicer.vtkMRMLSegmentationNode, idOrName: str | None) -> TumorModel:
    """Return a segment as a tumor model in world RAS."""
    segmentId = findSegment(node, idOrName)
    return TumorModel(requireMask(node, segmentId), getSegmentName(node, segmentId))


def addSegment(
    node: slicer.vtkMRMLSegmentationNode,
    segmentId: str,
    name: str,
    color: Color,
    mask: np.ndarray,
    ijkToRas: np.ndarray,
) -> None:
    """Add `mask` [k, j, i], with (4, 4) geometry `ijkToRas`, as a segment in its own cropped layer."""
    occupiedIndices = [np.flatnonzero(mask.any(axis=otherAxes)) for otherAxes in ((1, 2), (0, 2), (0, 1))]
    bounds = [(int(indices[0]), int(indices[-1])) if indices.size else (0, 0) for indices in occupiedIndices]
    croppedMask = mask[tuple(slice(first, last + 1) for first, last in bounds)]
    labelmap = slicer.vtkOrientedImageData()
    labelmap.DeepCopy(createImageData(croppedMask.astype(np.uint8), [first for first, _ in reversed(bounds)]))
    labelmap.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(ijkToRas))
    segment = slicer.vtkSegment()
    segment.SetName(name)
    segment.SetColor(*color)
    segment.AddRepresentation(_LABELMAP, labelmap)
    node.GetSegmentation().AddSegment(segment, segmentId)


def addSphereSegmentation(model: TumorModel, diameterMm: float) -> slicer.vtkMRMLSegmentationNode:
    """Return a segmentation of a spherical `model`. One with the same center and diameter is reused."""
    for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
        mask = readMask(node, model.name) if getSphereDiameterMm(node) == diameterMm else None
        if mask is not None and np.allclose(TumorModel(mask).centroid_ras, model.centroid_ras, rtol=0, atol=1e-3):
            return node
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", f"{diameterMm:g} mm sphere")
    node.SetAttribute(_SPHERE_DIAMETER_ATTRIBUTE, str(diameterMm))
    addSegment(node, model.name, model.name, PLAN_COLOR, model.mask.voxels, model.mask.ijk_to_ras)
    showAsContour(node)
    return node


def getSphereDiameterMm(node: slicer.vtkMRMLSegmentationNode) -> float | None:
    """Return the diameter of a node from `addSphereSegmentation`, and None for any other."""
    return float(text) if (text := node.GetAttribute(_SPHERE_DIAMETER_ATTRIBUTE)) else None


def showAsContour(node: slicer.vtkMRMLSegmentationNode, thicknessPx: int = 2) -> None:
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetVisibility2DFill(False)
    node.GetDisplayNode().SetSliceIntersectionThickness(thicknessPx)


def setReferenceGeometry(node: slicer.vtkMRMLSegmentationNode, plane: ImagePlane) -> None:
    """Set the grid on which Segment Editor paints to the pixels of `plane`."""
    grid = slicer.vtkOrientedImageData()
    grid.SetDimensions(*plane.shape[::-1], 1)
    grid.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(plane.ijk_to_ras))
    converter = slicer.vtkSegmentationConverter
    parameterName = converter.GetReferenceImageGeometryParameterName()
    node.GetSegmentation().SetConversionParameter(parameterName, converter.SerializeImageGeometry(grid))


def _convertToLabelmap(segmentation: slicer.vtkSegmentation, segmentId: str) -> slicer.vtkSegmentation:
    """Convert a closed surface or planar contours on a copy, so that the user's node is not modified."""
    segment = slicer.vtkSegment()
    segment.DeepCopy(segmentation.GetSegment(segmentId))
    copy = slicer.vtkSegmentation()
    copy.SetSourceRepresentationName(segmentation.GetSourceRepresentationName())
    copy.CopyConversionParameters(segmentation)
    copy.AddSegment(segment, segmentId)
    copy.CreateRepresentation(_LABELMAP)
    return copy
