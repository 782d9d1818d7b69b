"""What exported files state about their inputs. Node and file names may identify a patient, so none is included."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from crosstrack.io.results.simulation import SUMMARY_KEYS, read_simulation_summary

from .NodeGroup import KIND_ATTRIBUTE, findOwnerTable, readRecord

_SIMULATION_ATTRIBUTE = "CrossTrack.Simulation"
"""Summary of `simulation.json`, on a node that was imported from a simulated case."""
_SIMULATED_GROUP_KINDS = ("simulation", "outline example")
_SEGMENT_SOURCE_CLASSES = ("vtkMRMLSegmentationNode", "vtkMRMLModelNode", "vtkMRMLLabelMapVolumeNode")


def computeChecksum(arrays: Iterable[np.ndarray]) -> str:
    """Return the SHA-256 of the arrays' elements."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def getFilePath(node: slicer.vtkMRMLNode) -> Path | None:
    """Return the file from which a node was loaded or to which it was last saved, or None."""
    storageNode = node.GetStorageNode() if node.IsA("vtkMRMLStorableNode") else None
    return Path(storageNode.GetFullNameFromFileName()) if storageNode and storageNode.GetFileName() else None


def getExportName(segmentName: str, genericName: str) -> str:
    """Return `segmentName`, or `genericName` if it may be derived from the name of a node or a file.

    Slicer names a segment after the surface file, model or label map from which it is imported.
    """
    nodes = [node for className in _SEGMENT_SOURCE_CLASSES for node in slicer.util.getNodesByClass(className)]
    nodes = [node for node in nodes if findOwnerTable(node) is None]
    sourceNames = [node.GetName() for node in nodes] + [path.stem for path in map(getFilePath, nodes) if path]
    name = segmentName.casefold()
    isDerived = any(
        name in source or name.startswith(source) for source in map(str.casefold, filter(None, sourceNames))
    )
    return genericName if isDerived else segmentName


def findSimulationDescription(node: slicer.vtkMRMLNode) -> dict[str, Any] | None:
    """Return the summary of `simulation.json` for simulated images or a simulated ground truth, otherwise None."""
    owner = findOwnerTable(node)
    if owner is not None and owner.GetAttribute(KIND_ATTRIBUTE) in _SIMULATED_GROUP_KINDS:
        description = readRecord(owner).get("description", {"truth_source": "The images and contours are simulated."})
        return {key: description[key] for key in SUMMARY_KEYS if key in description}
    if text := node.GetAttribute(_SIMULATION_ATTRIBUTE):
        return json.loads(text)
    return read_simulation_summary(path) if (path := getFilePath(node)) else None


def storeSimulationDescription(node: slicer.vtkMRMLNode, path: Path) -> None:
    """Mark `node` as simulated if the simulator wrote the file at `path`."""
    if (description := read_simulation_summary(path)) is not None:
        node.SetAttribute(_SIMULATION_ATTRIBUTE, json.dumps(description))
