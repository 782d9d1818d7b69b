"""The skin, the treatment beams and the probe's housing as polygons in RAS mm."""

from collections.abc import Sequence

import numpy as np
import vtk
from scipy.spatial import KDTree
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from crosstrack.data.treatment import TreatmentBeam
from crosstrack.simulation.acoustic_window.search import WindowSearch
from crosstrack.simulation.anatomy.body_surface import get_body_surface
from crosstrack.simulation.ultrasound.placement import Placement
from crosstrack.simulation.ultrasound.transducers import Transducer

from . import Display

QUALITY_COLOR_ARRAY = "window quality"
_MAX_SAMPLE_DISTANCE_MM = 12.0
"""Skin that is farther from every searched position is shown as unusable."""
_BEAM_RANGE_MM = np.array([-260.0, 120.0])
"""The part of a beam that is drawn, along its axis from the isocenter."""
_HOUSING_ANGLES_RAD = np.linspace(0, 2 * np.pi, 25)


def createSkin(search: WindowSearch) -> vtk.vtkPolyData:
    """Return the skin, with RGB point colors that shade from its own color to the probe's with the window quality."""
    skin = Display.createIsosurface(get_body_surface(search.ct).depth)
    distancesMm, indices = KDTree(search.skin_map.points_ras).query(vtk_to_numpy(skin.GetPoints().GetData()))
    quality = np.where(distancesMm < _MAX_SAMPLE_DISTANCE_MM, search.skin_map.quality[indices], 0)
    weights = np.sqrt(quality / (quality.max() or 1))[:, np.newaxis]
    colors = numpy_to_vtk(np.uint8(255 * ((1 - weights) * Display.SKIN_COLOR + weights * Display.PROBE_COLOR)), True)
    colors.SetName(QUALITY_COLOR_ARRAY)
    skin.GetPointData().SetScalars(colors)
    return skin


def createBeams(beams: Sequence[TreatmentBeam]) -> vtk.vtkPolyData:
    """Return the four sides of each static field, and the surface that the axis of each arc sweeps."""
    strips = []
    for beam in beams:
        targetsRas = beam.isocenters_ras if beam.is_arc else beam.corners_ras[0, [0, 1, 2, 3, 0]]
        fractions = 1 + _BEAM_RANGE_MM / np.linalg.norm(beam.sources_ras[0] - beam.isocenter_ras)
        strips.append(beam.sources_ras[:, None] + fractions[:, None] * (targetsRas - beam.sources_ras)[:, None])
    return _createStrips(strips)


def createHousing(placement: Placement, transducer: Transducer) -> vtk.vtkPolyData:
    """Return the cylinder that encloses the probe."""
    directions = np.column_stack([np.cos(_HOUSING_ANGLES_RAD), np.sin(_HOUSING_ANGLES_RAD)])
    faceRas = placement.skin_ras + transducer.housing_diameter_mm / 2 * directions @ placement.compute_lateral_axes()
    backRas = faceRas - transducer.housing_length_mm * placement.axis_ras
    return _createStrips(
        [np.stack([faceRas, backRas], axis=1), np.stack([backRas, backRas[::-1]], axis=1)[: len(backRas) // 2 + 1]]
    )


def _createStrips(strips: Sequence[np.ndarray]) -> vtk.vtkPolyData:
    """Return a triangle strip through each (n, 2, 3) array of line segments."""
    cells = vtk.vtkCellArray()
    pointCount = 0
    for strip in strips:
        cells.InsertNextCell(2 * len(strip), range(pointCount, pointCount + 2 * len(strip)))
        pointCount += 2 * len(strip)
    polyData = vtk.vtkPolyData()
    polyData.SetPoints(Display.createVtkPoints(np.concatenate(strips)))
    polyData.SetStrips(cells)
    return polyData
