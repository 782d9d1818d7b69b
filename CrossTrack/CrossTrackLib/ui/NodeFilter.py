"""Restrict node selectors by content, which their own filters on class and attribute cannot test."""

from collections.abc import Callable, Sequence
from typing import Any

import qt
import slicer

from ..nodes.NodeGroup import Ownership, findOwnerships

type NodePredicate = Callable[[slicer.vtkMRMLNode, Ownership | None], bool]


class NodeFilter(slicer.util.VTKObservationMixin):
    """Hides the nodes that a selector's predicate rejects, except for its selected node.

    Parameters
    ----------
    predicates : sequence of (selector, callable)
        A selector is a node combo box or a segment selector. See `nodes.Candidates` for predicates.
    """

    def __init__(self, predicates: Sequence[tuple[Any, NodePredicate]]) -> None:
        slicer.util.VTKObservationMixin.__init__(self)
        self._predicates = [(_getComboBox(selector), predicate) for selector, predicate in predicates]
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self.updateSelectors)
        scene = slicer.mrmlScene
        for event in (scene.NodeAddedEvent, scene.EndBatchProcessEvent):
            self.addObserver(scene, event, self._onNodeAdded)
        self.addObserver(scene, scene.StartCloseEvent, self._onSceneClosing)
        self._onNodeAdded()

    def cleanup(self) -> None:
        self._timer.stop()
        self.removeObservers()

    def updateSelectors(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing():
            return
        ownerships = findOwnerships()
        for comboBox, predicate in self._predicates:
            nodes = {node for nodeType in comboBox.nodeTypes for node in slicer.util.getNodesByClass(nodeType)}
            nodes.discard(comboBox.currentNode())
            _hideNodes(comboBox, [node.GetID() for node in nodes if not predicate(node, ownerships.get(node))])

    def _onNodeAdded(self, *_event: Any) -> None:
        self._timer.start(0)  # a node gets its content after it has been added

    def _onSceneClosing(self, *_event: Any) -> None:
        for comboBox, _ in self._predicates:
            _hideNodes(comboBox, [])  # the next scene reuses the IDs


def _getComboBox(selector: Any) -> Any:
    isSegmentSelector = selector.name.endswith("SegmentSelector")
    return slicer.util.findChild(selector, "MRMLNodeComboBox_Segmentation") if isSegmentSelector else selector


def _hideNodes(comboBox: Any, nodeIds: list[str]) -> None:
    model = comboBox.sortFilterProxyModel()
    if set(model.hiddenNodeIDs) != set(nodeIds):
        model.hiddenNodeIDs = nodeIds
