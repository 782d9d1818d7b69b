"""Remove the nodes that remain when the user deletes a result in the Data module."""

from typing import Any

import qt
import slicer
import vtk

from ..nodes.NodeGroup import KIND_ATTRIBUTE, NodeGroup, removeNode
from ..nodes.Sequences import getProxies


class ResultCleanup(slicer.util.VTKObservationMixin):
    """Slicer deletes a hierarchy item's nodes singly, and a browser recreates a proxy deleted before its sequence."""

    def __init__(self, resultClass: type[NodeGroup]) -> None:
        slicer.util.VTKObservationMixin.__init__(self)
        self._resultClass = resultClass
        self._proxiesByResult: dict[NodeGroup, list[slicer.vtkMRMLNode]] = {}
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._onTimeout)
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.NodeAboutToBeRemovedEvent, self._onNodeRemoving)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _onNodeRemoving(self, scene: slicer.vtkMRMLScene, _event: Any, node: slicer.vtkMRMLNode) -> None:
        if scene.IsClosing():
            self._proxiesByResult.clear()
        elif node.GetAttribute(KIND_ATTRIBUTE) == self._resultClass.kind:  # the table is the item's first node
            self._proxiesByResult[self._resultClass.fromTable(node)] = []
            self._timer.start(0)
        for result, proxies in self._proxiesByResult.items():
            if node in result.sequences:
                proxies += getProxies(node)

    def _onTimeout(self) -> None:
        proxiesByResult, self._proxiesByResult = self._proxiesByResult, {}
        for result, proxies in proxiesByResult.items():
            if not result.hierarchyItem:  # deleting only the table keeps the other nodes
                result.remove()
                for proxy in proxies:
                    removeNode(proxy)
