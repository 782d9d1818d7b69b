"""The interface of a tracking result in the scene, shared by both modules."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from crosstrack.errors import InputError

from .nodes.NodeGroup import NodeGroup
from .nodes.Provenance import findSimulationDescription
from .nodes.Sequences import getCurrentItemIndex, getFirstProxies, selectIndexValue


class BaseResult(NodeGroup, ABC):
    """The nodes of one run, played by one browser. A row is one frame, or one frame pair, of the result."""

    @property
    @abstractmethod
    def imageSequences(self) -> list[slicer.vtkMRMLSequenceNode]:
        """The input images, one sequence per plane."""

    @property
    @abstractmethod
    def rowSequence(self) -> slicer.vtkMRMLSequenceNode:
        """The sequence whose items correspond to the rows."""

    @property
    @abstractmethod
    def segmentKey(self) -> tuple[Any, ...]:
        """The input segmentation, followed by the IDs of the tracked segments."""

    @abstractmethod
    def save(self, outputDirectory: str | Path, metrics: Mapping[str, Any] | None, inputPaths: list[Path]) -> None:
        """Write the command's result files, and `metrics.json` if given, without replacing any of `inputPaths`."""

    @property
    def focusRas(self) -> np.ndarray | None:
        """The point on which the views are centered, if any."""
        return None

    @property
    def browser(self) -> slicer.vtkMRMLSequenceBrowserNode:
        return self.requireInput("browser")

    @property
    def images(self) -> list[slicer.vtkMRMLVolumeNode]:
        """The proxy volume of each plane."""
        return getFirstProxies(self.imageSequences)

    @property
    def simulationDescription(self) -> dict[str, Any] | None:
        """The summary of `simulation.json` if the images are simulated, otherwise None."""
        return self.record.get("simulation") or findSimulationDescription(self.imageSequences[0])

    @property
    def currentRowIndex(self) -> int | None:
        """The row of the displayed frame, or None if it has none."""
        return getCurrentItemIndex(self.browser, self.rowSequence)

    def selectRow(self, rowIndex: int) -> None:
        selectIndexValue(self.browser, self.rowSequence.GetNthIndexValue(rowIndex))

    def _validateGeometry(self, geometry: Sequence[float]) -> None:
        """Raise `InputError` if the inputs' current `geometry` differs from that at the time of the run."""
        if not np.allclose(self.record["geometry"], geometry, rtol=1e-5, atol=0.01):
            raise InputError(
                f"The inputs of '{self.table.GetName()}' have been moved or changed since the run. "
                "Undo the change, or track again."
            )
