"""The interface of a result's evaluation, shared by both modules."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from crosstrack.errors import InputError
from crosstrack.qa.evaluation import ContourEvaluation, RunConditions, TrackingEvaluation
from crosstrack.qa.formatting import SummaryRow

from .BaseResult import BaseResult
from .nodes.NodeGroup import KIND_ATTRIBUTE, findOwnerTable
from .nodes.Provenance import findSimulationDescription


class BaseEvaluation[Result: BaseResult, CoreEvaluation: TrackingEvaluation | ContourEvaluation](ABC):
    """The core's evaluation of a result, against an optional ground-truth node.

    Attributes
    ----------
    evaluation : TrackingEvaluation or ContourEvaluation
        The object from which the command line also derives its metrics, warnings and report.
    isLost : (n,) bool ndarray
        For each row, whether the images do not support the result.
    isUncertain : (n,) bool ndarray or False
        For each row, whether they support it only weakly. Only contour tracking sets this flag.
    """

    evaluation: CoreEvaluation
    isLost: np.ndarray
    isUncertain: Any = False

    def __init__(self, result: Result, groundTruthNode: slicer.vtkMRMLNode | None) -> None:
        if groundTruthNode is not None and result.owns(groundTruthNode):
            raise InputError(f"'{groundTruthNode.GetName()}' is part of this result, so it cannot be its ground truth.")
        self.result = result
        self.groundTruthNode = groundTruthNode

    @property
    @abstractmethod
    def rows(self) -> list[SummaryRow]:
        """The summary table. It has no accuracy metrics without a ground truth."""

    @abstractmethod
    def describeRow(self, rowIndex: int) -> str:
        """Return one line of text about a frame."""

    @abstractmethod
    def show(self) -> None:
        """Display the ground truth together with the result."""

    @abstractmethod
    def writeReport(self, path: Path, **options: Any) -> Path:
        """Write the QA report. `options` are those of `crosstrack.jobs.report.write_report`."""

    @property
    def metrics(self) -> dict[str, Any] | None:
        """The contents of `metrics.json`, or None without a ground truth."""
        return None if self.evaluation.metrics is None else self.evaluation.metrics.to_dict()

    @property
    def warnings(self) -> list[str]:
        return self.evaluation.collect_warnings()

    @property
    def worstRowIndex(self) -> int | None:
        """The first of the report's worst frames, or None if it has none."""
        return next(iter(self.evaluation.select_worst_frames()), None)

    def findNextFlaggedRow(self, afterRowIndex: int | None) -> int | None:
        """Return the next lost or uncertain row, wrapping around at the end, or None if there is none."""
        rowIndices = np.flatnonzero(self.isLost | self.isUncertain)
        if rowIndices.size == 0:
            return None
        nextIndex = np.searchsorted(rowIndices, -1 if afterRowIndex is None else afterRowIndex, "right")
        return int(rowIndices[nextIndex % rowIndices.size])

    def _createConditions(self, **fields: Any) -> RunConditions:
        """Return the `RunConditions` with `fields`, and with the origin of the images and of the ground truth."""
        node = self.groundTruthNode
        simulation = self.result.simulationDescription or (node and findSimulationDescription(node))
        owner = node and findOwnerTable(node)
        isTracked = owner is not None and owner.GetAttribute(KIND_ATTRIBUTE) == self.result.kind
        return RunConditions(simulation=simulation, is_truth_tracked=isTracked, **fields)
