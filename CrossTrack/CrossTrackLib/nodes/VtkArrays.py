"""Copy voxels between VTK and NumPy in a time that is independent of the scene's size.

Since VTK 9.4, the Python wrapper keeps a "ghost" entry for every released `vtkImageData` and `vtkPointData`, and scans
all entries whenever it adds one, so `slicer.util.arrayFromVolume` takes quadratic time over a sequence. These functions
never wrap those objects of a node: they read through an exporter and write through one reused image.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import get_numpy_array_type, numpy_to_vtk

from crosstrack.errors import InputError

type ImageSourceNode = slicer.vtkMRMLVolumeNode | slicer.vtkOrientedImageData

_EMPTY_IMAGE_MESSAGE = "The volume has no pixels."
_exporter = vtk.vtkImageExport()
_sharedImage = vtk.vtkImageData()
_sharedPointData = _sharedImage.GetPointData()


def getDimensions(source: ImageSourceNode) -> tuple[int, int, int]:
    """Return the voxel counts along i, j and k."""
    with _connectExporter(source) as dimensions:
        return dimensions


def copyVoxels(source: ImageSourceNode) -> np.ndarray:
    """Return a copy, indexed [k, j, i] or [k, j, i, component]."""
    with _connectExporter(source) as dimensions:
        componentCount = _exporter.GetDataNumberOfScalarComponents()
        voxels = np.empty((*dimensions[::-1], componentCount), get_numpy_array_type(_exporter.GetDataScalarType()))
        _exporter.Export(voxels)
    return voxels[..., 0] if componentCount == 1 else voxels


def createImageData(voxels: np.ndarray, extentStart: Sequence[int] = (0, 0, 0)) -> vtk.vtkImageData:
    """Return `voxels` [k, j, i] or [k, j, i, component] as an image that is valid until the next call.

    `extentStart` is the (i, j, k) index of the first voxel.
    """
    voxels = np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("="))
    extentEnd = np.add(extentStart, voxels.shape[2::-1]) - 1
    _sharedImage.SetExtent(np.column_stack([extentStart, extentEnd]).ravel().tolist())
    _sharedPointData.SetScalars(numpy_to_vtk(voxels.reshape(_sharedImage.GetNumberOfPoints(), -1), deep=True))
    return _sharedImage


@contextmanager
def _connectExporter(source: ImageSourceNode) -> Iterator[tuple[int, int, int]]:
    if isinstance(source, slicer.vtkOrientedImageData):
        _exporter.SetInputData(source)
    elif (connection := source.GetImageDataConnection()) is not None:
        _exporter.SetInputConnection(connection)
    else:
        raise InputError(_EMPTY_IMAGE_MESSAGE)
    try:
        dimensions = _exporter.GetDataDimensions()
        if min(dimensions) < 1 or _exporter.GetPointerToData() is None:
            raise InputError(_EMPTY_IMAGE_MESSAGE)
        yield dimensions
    finally:
        _exporter.RemoveAllInputConnections(0)
