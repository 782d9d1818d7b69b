"""A 4DCT as a sequence of volumes."""

import numpy as np
import slicer

from crosstrack.data.volume import Phases
from crosstrack.errors import error_context
from crosstrack.io.phase_labels import get_index_percents

from .Sequences import getIndex, getSequenceForProxy
from .Volumes import readVolumes


def getPhaseSequence(ct: slicer.vtkMRMLNode) -> slicer.vtkMRMLSequenceNode | None:
    """Return the 4DCT that `ct` is or is the proxy of, or None for a static CT."""
    return getSequenceForProxy(ct) if ct.GetClassName() == "vtkMRMLScalarVolumeNode" else ct


def readPhasePercents(sequence: slicer.vtkMRMLSequenceNode) -> list[float]:
    """Return the phase in percent of each item of `sequence`."""
    with error_context(sequence.GetName()):
        return get_index_percents(getIndex(sequence))


def readPhases(sequence: slicer.vtkMRMLSequenceNode) -> tuple[Phases, list[float]]:
    """Return a 4DCT in world RAS and in respiratory order, and the result of `readPhasePercents`."""
    volumes = readVolumes(sequence)
    percents = readPhasePercents(sequence)
    order = np.argsort(percents).tolist()
    return Phases(tuple(volumes[index] for index in order), tuple(percents[index] for index in order)), percents
