"""A set of nodes that share a subject hierarchy item, persist in a saved scene, and are removed together."""

import json
import uuid
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakValueDictionary

import slicer

from crosstrack.errors import InputError

# These strings, the roles and the record keys are stored in saved scenes.
KIND_ATTRIBUTE = "CrossTrack.Kind"
_RECORD_ATTRIBUTE = "CrossTrack.Record"
_OWNED_PREFIX = "CrossTrackOwns."
_INPUT_PREFIX = "CrossTrackUses."
_HIERARCHY_UID_NAME = "CrossTrack"
_FORMAT_VERSION = 1


class Ownership(NamedTuple):
    """The kind of the group that owns a node, and the node's role, which is "table" for the group's own table."""

    kind: str
    role: str


class NodeGroup:
    """A table node that references owned nodes and input nodes by role, and stores a JSON record in an attribute."""

    kind: ClassVar[str]
    _instances: ClassVar[WeakValueDictionary] = WeakValueDictionary()

    def __init__(self, table: slicer.vtkMRMLTableNode) -> None:
        self.table = table
        self.record = readRecord(table)
        self.nodes = _getReferencedNodes(table, _OWNED_PREFIX)
        self._instances[table] = self

    @classmethod
    def fromTable(cls, table: slicer.vtkMRMLTableNode) -> Self:
        """Return the group of `table`. Scripts and panels get the same instance."""
        return cls._instances.get(table) or cls(table)

    @classmethod
    def create(cls, name: str, inputs: dict[str, slicer.vtkMRMLNode], hierarchyName: str, **record: Any) -> Self:
        """Add a table called `name` under a new subject hierarchy item, with `inputs` by role and `record`."""
        uid = uuid.uuid4().hex
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        hierarchyItem = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), hierarchyName)
        hierarchy.SetItemUID(hierarchyItem, _HIERARCHY_UID_NAME, uid)
        table = slicer.vtkMRMLTableNode()
        table.SetName(_makeUniqueName(name))
        table.SetLocked(True)
        table.SetAttribute(KIND_ATTRIBUTE, cls.kind)
        table.SetAttribute(_RECORD_ATTRIBUTE, json.dumps({"format": _FORMAT_VERSION, "uid": uid, **record}))
        slicer.mrmlScene.AddNode(table)
        group = cls(table)
        for role, node in inputs.items():
            group.setInput(role, node)
        group._addToHierarchy(table)
        return group

    @classmethod
    def findAll(cls) -> list[Self]:
        """Return all groups of this class in the scene."""
        tables = slicer.util.getNodesByClass("vtkMRMLTableNode")
        return [cls.fromTable(table) for table in tables if table.GetAttribute(KIND_ATTRIBUTE) == cls.kind]

    @classmethod
    def findByInputs(cls, inputs: dict[str, slicer.vtkMRMLNode], **record: Any) -> list[Self]:
        """Return the groups in the scene that have these `inputs` and these `record` values."""
        return [
            group
            for group in cls.findAll()
            if all(group.getInput(role) is node for role, node in inputs.items())
            and all(group.record.get(key) == value for key, value in record.items())
        ]

    def __getitem__(self, role: str) -> Any:
        if role not in self.nodes:
            raise InputError(f"The '{role}' node of '{self.table.GetName()}' has been deleted. Repeat the run.")
        return self.nodes[role]

    def has(self, *roles: str) -> bool:
        """Return whether a node of each role exists and is still in the scene."""
        return all(role in self.nodes and slicer.mrmlScene.IsNodePresent(self.nodes[role]) for role in roles)

    def owns(self, node: slicer.vtkMRMLNode) -> bool:
        return node is self.table or node in self.nodes.values()

    @property
    def sequences(self) -> list[slicer.vtkMRMLSequenceNode]:
        return [node for node in self.nodes.values() if node.IsA("vtkMRMLSequenceNode")]

    @property
    def inputs(self) -> dict[str, Any]:
        return _getReferencedNodes(self.table, _INPUT_PREFIX)

    def getInput(self, role: str) -> Any:
        """Return an input node, or None if it is no longer in the scene."""
        return self.table.GetNodeReference(_INPUT_PREFIX + role)

    def setInput(self, role: str, node: slicer.vtkMRMLNode) -> None:
        self.table.SetNodeReferenceID(_INPUT_PREFIX + role, node.GetID())

    def requireInput(self, role: str) -> Any:
        if (node := self.getInput(role)) is None:
            raise InputError(f"The input '{role}' of '{self.table.GetName()}' is no longer in the scene.")
        return node

    def dependsOn(self, group: "NodeGroup") -> bool:
        """Return whether `group` owns any input of this group."""
        return any(map(group.owns, self.inputs.values()))

    def updateRecord(self, **record: Any) -> None:
        self.record.update(record)
        self.table.SetAttribute(_RECORD_ATTRIBUTE, json.dumps(self.record))

    def add(self, role: str, className: str, name: str) -> Any:
        """Create a node that the group owns."""
        return self.addOwnedNode(role, slicer.mrmlScene.AddNewNodeByClass(className, _makeUniqueName(name)))

    def addOwnedNode(self, role: str, node: slicer.vtkMRMLNode) -> Any:
        """Take ownership of a node in the scene, and return it."""
        self.nodes[role] = node
        self.table.SetNodeReferenceID(_OWNED_PREFIX + role, node.GetID())
        self._addToHierarchy(node)
        return node

    def setVisible(self, visible: bool) -> None:
        for node in self.nodes.values():
            if node.IsA("vtkMRMLDisplayableNode") and not node.IsA("vtkMRMLTransformNode"):
                node.SetDisplayVisibility(visible)

    def discard(self, *roles: str) -> None:
        """Remove the nodes of `roles` that exist."""
        for role in roles:
            if role in self.nodes:
                removeNode(self.nodes.pop(role))

    def remove(self) -> None:
        """Remove the group's nodes and hierarchy item. Other nodes that the user has moved under that item remain."""
        # Remove browsers and sequences first, because a browser recreates the deleted proxy of its sequences.
        browsers = [node for node in self.nodes.values() if node.IsA("vtkMRMLSequenceBrowserNode")]
        for node in [*browsers, *self.sequences, *self.nodes.values(), self.table]:
            removeNode(node)
        if hierarchyItem := self.hierarchyItem:
            slicer.mrmlScene.GetSubjectHierarchyNode().RemoveItem(hierarchyItem, False, False)

    @property
    def hierarchyItem(self) -> int:
        """The ID of the subject hierarchy item that contains the nodes, or 0 if it has been deleted."""
        return slicer.mrmlScene.GetSubjectHierarchyNode().GetItemByUID(_HIERARCHY_UID_NAME, self.record["uid"])

    def _addToHierarchy(self, node: slicer.vtkMRMLNode) -> None:
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        hierarchy.CreateItem(self.hierarchyItem or hierarchy.GetSceneItemID(), node)


def hasRole(node: slicer.vtkMRMLNode, role: str) -> bool:
    """Return whether any group owns `node` in `role`."""
    tables = slicer.util.getNodesByClass("vtkMRMLTableNode")
    return any(table.GetNodeReference(_OWNED_PREFIX + role) is node for table in tables)


def findOwnerTable(node: slicer.vtkMRMLNode) -> slicer.vtkMRMLTableNode | None:
    """Return the table of the group that owns `node`, which may be `node` itself, or None."""
    tables = [table for table in slicer.util.getNodesByClass("vtkMRMLTableNode") if table.GetAttribute(KIND_ATTRIBUTE)]
    owners = (table for table in tables if node in (table, *_getReferencedNodes(table, _OWNED_PREFIX).values()))
    return next(owners, None)


def findOwnerships() -> dict[slicer.vtkMRMLNode, Ownership]:
    """Return the ownership of every node that belongs to a group."""
    return {
        node: Ownership(kind, role)
        for table in slicer.util.getNodesByClass("vtkMRMLTableNode")
        if (kind := table.GetAttribute(KIND_ATTRIBUTE))
        for role, node in {"table": table, **_getReferencedNodes(table, _OWNED_PREFIX)}.items()
    }


def readRecord(table: slicer.vtkMRMLTableNode) -> dict[str, Any]:
    return json.loads(table.GetAttribute(_RECORD_ATTRIBUTE))


def removeNode(node: slicer.vtkMRMLNode) -> None:
    """Remove a node from all browsers, the subject hierarchy and the scene, if it is present."""
    if not slicer.mrmlScene.IsNodePresent(node):
        return
    if node.IsA("vtkMRMLSequenceNode"):
        for browser in slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode"):
            if browser.IsSynchronizedSequenceNode(node, True):
                browser.RemoveSynchronizedSequenceNode(node.GetID())
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if hierarchyItem := hierarchy.GetItemByDataNode(node):
        hierarchy.RemoveItem(hierarchyItem, False, False)  # only the desktop application does this automatically
    slicer.mrmlScene.RemoveNode(node)


def _getReferencedNodes(table: slicer.vtkMRMLTableNode, prefix: str) -> dict[str, Any]:
    roles = map(table.GetNthNodeReferenceRole, range(table.GetNumberOfNodeReferenceRoles()))
    nodes = {role.removeprefix(prefix): table.GetNodeReference(role) for role in roles if role.startswith(prefix)}
    return {role: node for role, node in nodes.items() if node is not None}


def _makeUniqueName(name: str) -> str:
    """Return the first free name. The scene's own generator never reuses the suffix of a deleted node."""
    candidate, suffix = name, 1
    while slicer.mrmlScene.GetFirstNodeByName(candidate) is not None:
        suffix += 1
        candidate = f"{name} {suffix}"
    return candidate
