"""Read a closed surface (STL, PLY, VTK, VTP or OBJ) as a structure."""

import logging
import re
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkObject, vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkCleanPolyData, vtkFeatureEdges, vtkTriangleFilter
from vtkmodules.vtkImagingStencil import vtkImageStencilToImage, vtkPolyDataToImageStencil

from ...data import Volume
from ...data.affine import LPS_TO_RAS, translation
from ...errors import InputError, error_context
from ..limits import MAX_TEXT_BYTES, validate_byte_count
from ..phase_labels import parse_phase_percent
from ..structure import Structure
from .coordinate_system import validate_assumed_lps
from .ply import read_ply

_log = logging.getLogger(__name__)

_READERS = {
    ".stl": ("vtkIOGeometry", "vtkSTLReader"),
    ".obj": ("vtkIOGeometry", "vtkOBJReader"),
    ".vtk": ("vtkIOLegacy", "vtkPolyDataReader"),
    ".vtp": ("vtkIOXML", "vtkXMLPolyDataReader"),
}
_MIN_SPACING_MM = 0.3
_MAX_VOXELS_PER_AXIS = 200
_MIN_EXTENT_MM = 1.0
_MAX_COORDINATE_MM = 1e5
_LEGACY_CELLS = re.compile(rb"(?:VERTICES|LINES|POLYGONS|TRIANGLE_STRIPS)\s+\d+\s+(\d+).*\n")
_CORRUPT_MESSAGE = "The file holds no complete surface; it may be truncated or corrupt."


def read_surface_structure(path: Path, space: str | None = None, images: Sequence[Volume] = ()) -> Structure:
    """Read a surface in the coordinate system that it declares, or else in `space` ("RAS" or "LPS"; default LPS).

    The default is checked against `images`, on which the surface was drawn.
    """
    validate_byte_count(path.stat().st_size, MAX_TEXT_BYTES)
    with path.open("rb") as file:
        header_bytes = file.read(4096)
    _validate_header_counts(header_bytes, path)
    raw_surface = _read_ply_surface(path) if path.suffix.lower() == ".ply" else _read_vtk_surface(path)
    surface, declared_space, space = (
        _triangulate_closed_surface(raw_surface),
        _get_declared_space(header_bytes, raw_surface),
        space and space.upper(),
    )
    if space not in (None, "RAS", "LPS") or (declared_space and space and declared_space != space):
        raise InputError(
            f"The surface is in {declared_space or 'RAS or LPS'} coordinates, not in {space}.", option="surface_space"
        )
    if not (declared_space or space):
        _log.warning("%s: The surface declares no coordinate system. It is read as LPS, as in Slicer.", path)
    to_ras = np.eye(4) if (declared_space or space) == "RAS" else LPS_TO_RAS
    read_mask = cache(lambda: _voxelize_surface(surface, to_ras))
    if images and not (declared_space or space):
        validate_assumed_lps(read_mask(), images)
    return Structure(
        "surface",
        read_mask,
        phase_percent=parse_phase_percent(path.stem),
        space_assumed=not (declared_space or space),
        file_stem=path.stem,
    )


def _validate_header_counts(header_bytes: bytes, path: Path) -> None:
    """Compare the counts with the file size. VTK allocates for any count, and accepts a truncated STL."""
    size = path.stat().st_size
    counts = re.findall(rb"POINTS (\d+)|NumberOfPoints=\"(\d+)", header_bytes)
    if any(
        int(legacy_count) > size if legacy_count else int(xml_count) > 100 * size for legacy_count, xml_count in counts
    ):
        raise InputError(_CORRUPT_MESSAGE)
    is_binary_stl = path.suffix.lower() == ".stl" and not (
        header_bytes.lstrip().startswith(b"solid") and b"facet" in header_bytes
    )
    if is_binary_stl and 84 + 50 * int.from_bytes(header_bytes[80:84], "little") > size:
        raise InputError(_CORRUPT_MESSAGE)


def _validate_legacy_cells(content: bytes) -> None:
    """Check the vertex count of each cell in a .vtk file before version 5. VTK crashes on a wrong count."""
    is_binary = re.match(rb"(.*\n){2}\s*binary", content, re.IGNORECASE)
    for section in _LEGACY_CELLS.finditer(content) if re.match(rb".*Version\s+[1-4]", content) else ():
        size, remainder, position = int(section[1]), content[section.end() :], 0
        numbers = (
            np.frombuffer(remainder, ">u4", size).tolist() if is_binary else list(map(int, remainder.split()[:size]))
        )
        while position < size and numbers[position] >= 0:
            position += numbers[position] + 1
        if position != size or len(numbers) < size:
            raise InputError(_CORRUPT_MESSAGE)


def _read_vtk_surface(path: Path) -> vtkPolyData:
    if path.suffix.lower() == ".vtk":
        content = path.read_bytes()
        if dataset := re.search(rb"DATASET\s+(\w*STRUCTURED_\w+|RECTILINEAR_GRID)", content[:1024]):
            raise InputError(f"The VTK dataset is {dataset[1].decode()}; expected POLYDATA.")
        with error_context(path, ValueError, IndexError, OverflowError):
            _validate_legacy_cells(content)
    module, name = _READERS[path.suffix.lower()]
    reader = getattr(import_module(f"vtkmodules.{module}"), name)()
    reader.SetFileName(str(path))
    warning_display = vtkObject.GetGlobalWarningDisplay()
    vtkObject.GlobalWarningDisplayOff()  # an InputError reports the failure instead
    try:
        reader.Update()
    finally:
        vtkObject.SetGlobalWarningDisplay(warning_display)
    return reader.GetOutput()


def _read_ply_surface(path: Path) -> vtkPolyData:
    coordinates, vertex_indices, offsets = read_ply(path)
    surface, points, polygons = vtkPolyData(), vtkPoints(), vtkCellArray()
    points.SetData(numpy_to_vtk(coordinates.astype(float), deep=True))
    polygons.SetData(*(numpy_to_vtkIdTypeArray(ids, deep=True) for ids in (offsets, vertex_indices)))
    surface.SetPoints(points)
    surface.SetPolys(polygons)
    return surface


def _triangulate_closed_surface(surface: vtkPolyData) -> vtkPolyData:
    """Return triangles with shared vertices. Raise `InputError` if the surface is not closed."""
    _validate_cells(surface)
    triangles, merged, edges = vtkTriangleFilter(), vtkCleanPolyData(), vtkFeatureEdges()
    triangles.SetInputData(surface)
    merged.SetInputConnection(triangles.GetOutputPort())
    edges.SetInputConnection(merged.GetOutputPort())
    edges.ExtractAllEdgeTypesOff()
    edges.BoundaryEdgesOn()
    edges.Update()
    if merged.GetOutput().GetNumberOfPolys() == 0:
        raise InputError("The file has points but no complete polygons, so it encloses no volume.")
    if count := edges.GetOutput().GetNumberOfLines():
        raise InputError(f"The surface is not closed: it has {count} boundary edges, so it encloses no volume.")
    return merged.GetOutput()


def _validate_cells(surface: vtkPolyData) -> None:
    """Check coordinates and point indices. VTK's readers do not, and its filters dereference any index."""
    count = surface.GetNumberOfPoints()
    if count == 0 or not (np.abs(vtk_to_numpy(surface.GetPoints().GetData())) < _MAX_COORDINATE_MM).all():
        raise InputError(_CORRUPT_MESSAGE)
    for cells in (surface.GetVerts(), surface.GetLines(), surface.GetPolys(), surface.GetStrips()):
        vertex_indices = vtk_to_numpy(cells.GetConnectivityArray())
        if not cells.IsValid() or ((vertex_indices < 0) | (vertex_indices >= count)).any():
            raise InputError(_CORRUPT_MESSAGE)
    surface.GetPointData().Initialize()  # normals and colors may be truncated, and are not needed
    surface.GetCellData().Initialize()


def _get_declared_space(header_bytes: bytes, surface: vtkPolyData) -> str | None:
    """Return the coordinate system that Slicer writes as SPACE=LPS in a comment or in the field data."""
    if match := re.search(rb"SPACE=(RAS|LPS)", header_bytes):
        return match[1].decode()
    field = surface.GetFieldData().GetAbstractArray("SPACE")
    return str(field.GetValue(0)) if field and field.GetValue(0) in ("RAS", "LPS") else None


def _voxelize_surface(surface: vtkPolyData, to_ras: np.ndarray) -> Volume:
    low, high = np.reshape(surface.GetBounds(), (3, 2)).T
    if (extent_mm := (high - low).max()) < _MIN_EXTENT_MM:
        raise InputError(f"The extent of the surface is {extent_mm:.2g}; expected coordinates in mm.")
    spacing_mm = max(_MIN_SPACING_MM, extent_mm / _MAX_VOXELS_PER_AXIS)
    origin = low - 0.37 * spacing_mm  # keeps voxel centers off the round coordinates of vertices
    counts = ((high - origin) / spacing_mm).astype(int) + 2
    stencil, image = vtkPolyDataToImageStencil(), vtkImageStencilToImage()
    stencil.SetInputData(surface)
    stencil.SetOutputOrigin(*origin)
    stencil.SetOutputSpacing(spacing_mm, spacing_mm, spacing_mm)
    stencil.SetOutputWholeExtent(0, counts[0] - 1, 0, counts[1] - 1, 0, counts[2] - 1)
    image.SetInputConnection(stencil.GetOutputPort())
    image.Update()
    voxels = vtk_to_numpy(image.GetOutput().GetPointData().GetScalars()).reshape(counts[::-1]) != 0
    return Volume(voxels, to_ras @ translation(origin) @ np.diag([spacing_mm] * 3 + [1]))
