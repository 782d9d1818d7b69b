"""Conversion between volume nodes or sequences and the core's frames, recordings and volumes."""

import json
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import slicer
import vtk

from crosstrack.data import Frame, ImagePlane, Recording, Volume
from crosstrack.data.recording import MetadataKind
from crosstrack.errors import InputError, error_context
from crosstrack.io.timestamps import describe_invalid_timing

from .Sequences import getIndex, getItems, getProxies, getSequenceForProxy, storeItem
from .Transforms import createLinearTransform, getWorldMatrices, getWorldMatrix
from .VtkArrays import copyVoxels, createImageData, getDimensions

# Volume nodes cannot represent missing metadata or invalid frames, so an imported sequence stores them as attributes.
_MISSING_METADATA_ATTRIBUTE = "CrossTrack.Lacks"
_INVALID_FRAMES_ATTRIBUTE = "CrossTrack.InvalidFrames"
_DICOM_TAGS = {"patient_position": "0018,5100", "frame_of_reference_uid": "0020,0052"}
_TIMING_HINT = "Specify the frame rate under Advanced, or index the sequence in seconds in the Sequences module."


def getImageSequenceError(node: slicer.vtkMRMLNode) -> str | None:
    """Return the reason why `node` cannot be read as a sequence of images, or None if it can."""
    if node.IsA("vtkMRMLMultiVolumeNode"):
        return (
            f"'{node.GetName()}' is a MultiVolume. Load it as a sequence: choose 'Sequence' as the description in Add "
            "Data, or 'volume sequence' as the preferred multi-volume import format under Settings > DICOM."
        )
    if not node.IsA("vtkMRMLSequenceNode"):
        return f"'{node.GetName()}' is not a sequence. Expected a sequence of volumes."
    if node.GetNumberOfDataNodes() == 0 or not node.GetNthDataNode(0).IsA("vtkMRMLScalarVolumeNode"):
        return f"'{node.GetName()}' contains no images. Expected a sequence of volumes."
    return None


def readRecording(sequence: slicer.vtkMRMLSequenceNode, frameRateHz: float | None = None) -> Recording:
    """Return a sequence's frames in world RAS. `frameRateHz` is used only if the index is no plausible time."""
    items = _getImageItems(sequence)
    index = getIndex(sequence)
    worldMatrices, hasPose = getWorldMatrices(sequence)
    invalidValues = set(json.loads(sequence.GetAttribute(_INVALID_FRAMES_ATTRIBUTE) or "[]"))
    missingMetadata: dict[MetadataKind, str] = json.loads(sequence.GetAttribute(_MISSING_METADATA_ATTRIBUTE) or "{}")
    with error_context(sequence.GetName()):
        planes: list[ImagePlane] = []
        for item, matrix in zip(items, worldMatrices, strict=True):
            planes.append(_createPlane(item, matrix, planes[-1] if planes else None))
        times_s = index.times_s()
        timingError = "" if times_s is None else describe_invalid_timing(times_s)
        if times_s is None or timingError:
            times_s = np.arange(len(items)) / (frameRateHz or 1.0)
            missingMetadata |= {} if frameRateHz else {"timing": f"{timingError} {_TIMING_HINT}".strip()}
    valid = hasPose & [value not in invalidValues for value in index.values]
    name = sequence.GetName()
    return Recording(name, times_s, planes, lambda: map(_copyPixels, items), valid, index, missingMetadata)


def readFrame(volume: slicer.vtkMRMLVolumeNode, time_s: float) -> Frame:
    """Return a copy of a volume node's current image."""
    plane = readPlane(volume)
    return Frame(_copyPixels(volume), time_s, plane)


def readPlane(volume: slicer.vtkMRMLVolumeNode) -> ImagePlane:
    """Return the current pose, in world RAS, of a volume that is one voxel thick."""
    with error_context(volume.GetName()):
        return _createPlane(volume, getWorldMatrix(volume))


def readPlaneGrid(sequence: slicer.vtkMRMLSequenceNode) -> ImagePlane:
    """Return the pixel grid of a sequence's first frame, scaled by the current parent transforms of its proxy."""
    nodeToWorld = next(map(getWorldMatrix, getProxies(sequence)), np.eye(4))
    return _createPlane(_getImageItems(sequence)[0], nodeToWorld)


def readVolume(node: slicer.vtkMRMLScalarVolumeNode) -> Volume:
    """Return a copy of a volume in world RAS."""
    with error_context(node.GetName()):
        return _createVolume(node, getWorldMatrix(node))


def readReferenceVolume(node: slicer.vtkMRMLScalarVolumeNode) -> Volume:
    """Return `readVolume`'s result for a static scalar volume, or raise `InputError`."""
    if not node.IsA("vtkMRMLScalarVolumeNode") or node.IsA("vtkMRMLLabelMapVolumeNode"):
        raise InputError(f"The reference volume '{node.GetName()}' is a {node.GetClassName()}. Expected a 3D image.")
    if getSequenceForProxy(node) is not None:
        raise InputError(
            f"The reference volume '{node.GetName()}' changes with a sequence browser. Expected a static volume: "
            "select the phase on which the tumor was contoured, and clone the volume in the Data module."
        )
    return readVolume(node)


def readVolumes(sequence: slicer.vtkMRMLSequenceNode) -> list[Volume]:
    """Return a copy of each volume of a sequence in world RAS."""
    items = _getImageItems(sequence)
    with error_context(sequence.GetName()):
        return list(map(_createVolume, items, getWorldMatrices(sequence)[0]))


def writeVolume(node: slicer.vtkMRMLScalarVolumeNode, voxels: np.ndarray, ijkToRas: np.ndarray) -> None:
    """Replace a node's image with `voxels` [k, j, i] and its geometry with the (4, 4) matrix `ijkToRas`."""
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijkToRas))
    slicer.util.updateVolumeFromArray(node, voxels)
    node.CreateDefaultDisplayNodes()


def hasProbeMotion(recording: Recording) -> bool:
    return not all(previous.coincides_with(current) for previous, current in pairwise(recording.planes))


def storeFrames(
    recording: Recording, images: slicer.vtkMRMLSequenceNode, poses: slicer.vtkMRMLSequenceNode | None
) -> Iterator[None]:
    """Copy `recording` into the sequence `images`, one frame per iteration.

    Slicer saves one geometry per sequence, so probe motion relative to the first pose is stored in `poses`.
    """
    index = recording.sequence_index
    firstPlane = (recording.valid_planes or recording.planes)[0]
    for sequence in filter(None, (images, poses)):
        sequence.SetIndexName(index.name)
        sequence.SetIndexUnit(index.unit)
    # Missing timing is already represented by the index unit.
    missingMetadata = {kind: hint for kind, hint in recording.missing_metadata.items() if kind != "timing"}
    images.SetAttribute(_MISSING_METADATA_ATTRIBUTE, json.dumps(missingMetadata))
    invalidIndices = [] if recording.valid is None else np.flatnonzero(~recording.valid).tolist()
    images.SetAttribute(_INVALID_FRAMES_ATTRIBUTE, json.dumps([index.values[item] for item in invalidIndices]))
    rasToFirstIjk = np.linalg.inv(firstPlane.ijk_to_ras)
    for frame, indexValue in zip(recording, index.values, strict=True):
        storeItem(images, _createTemporaryNode(frame.pixels, firstPlane), indexValue)
        if poses is not None:
            storeItem(poses, createLinearTransform(frame.plane.ijk_to_ras @ rasToFirstIjk), indexValue)
        yield


def _createTemporaryNode(pixels: np.ndarray, plane: ImagePlane) -> slicer.vtkMRMLVolumeNode:
    node = slicer.vtkMRMLVectorVolumeNode() if pixels.ndim == 3 else slicer.vtkMRMLScalarVolumeNode()
    if pixels.ndim == 3:
        node.SetVoxelVectorType(node.VoxelVectorTypeColorRGB)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(plane.ijk_to_ras))
    node.SetAndObserveImageData(createImageData(pixels[np.newaxis]))
    return node


def _getImageItems(sequence: slicer.vtkMRMLSequenceNode) -> list[slicer.vtkMRMLVolumeNode]:
    if message := getImageSequenceError(sequence):
        raise InputError(message)
    return getItems(sequence)


def _getIjkToRas(node: slicer.vtkMRMLVolumeNode) -> np.ndarray:
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return np.reshape(matrix.GetData(), (4, 4))


def _createVolume(node: slicer.vtkMRMLVolumeNode, nodeToWorld: np.ndarray) -> Volume:
    return Volume(copyVoxels(node), nodeToWorld @ _getIjkToRas(node), **_readDicomAttributes(node))


def _readDicomAttributes(node: slicer.vtkMRMLVolumeNode) -> dict[str, str | None]:
    """Return the DICOM fields of `Volume` for a node that was loaded from Slicer's DICOM database."""
    instanceUids = (node.GetAttribute("DICOM.instanceUIDs") or "").split()
    database = getattr(slicer, "dicomDatabase", None)
    if not instanceUids or database is None or not database.isOpen:
        return {}
    return {field: database.instanceValue(instanceUids[0], tag) or None for field, tag in _DICOM_TAGS.items()}


def _findNormalAxis(dimensions: tuple[int, ...]) -> int:
    """Return the last of the axes i, j, k that is one voxel thick."""
    if 1 not in dimensions:
        raise InputError(f"A volume has {' x '.join(map(str, dimensions))} voxels. Expected a 2D image.")
    return 2 - dimensions[::-1].index(1)


def _createPlane(
    node: slicer.vtkMRMLVolumeNode, nodeToWorld: np.ndarray, previousPlane: ImagePlane | None = None
) -> ImagePlane:
    dimensions = getDimensions(node)
    normalAxis = _findNormalAxis(dimensions)
    columnAxis, rowAxis = (axis for axis in range(3) if axis != normalAxis)
    shape = (dimensions[rowAxis], dimensions[columnAxis])
    ijkToRas = (nodeToWorld @ _getIjkToRas(node))[:, [columnAxis, rowAxis, normalAxis, 3]]
    if previousPlane and previousPlane.shape == shape and np.array_equal(previousPlane.ijk_to_ras, ijkToRas):
        return previousPlane
    return ImagePlane(ijkToRas, shape)


def _copyPixels(node: slicer.vtkMRMLVolumeNode) -> np.ndarray:
    """Return gray (rows, columns) or RGB (rows, columns, 3) pixels, without any alpha channel."""
    voxels = copyVoxels(node)
    pixels = voxels.squeeze(2 - _findNormalAxis(voxels.shape[2::-1]))
    if pixels.ndim == 2:
        return pixels
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
