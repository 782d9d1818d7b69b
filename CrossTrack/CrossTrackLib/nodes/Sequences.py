"""Sequences, sequence browsers and proxy nodes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import slicer

from crosstrack.data.recording import SequenceIndex

from .NodeGroup import NodeGroup


def getBrowsers(sequence: slicer.vtkMRMLSequenceNode) -> list[slicer.vtkMRMLSequenceBrowserNode]:
    browsers = slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")
    return [browser for browser in browsers if browser.IsSynchronizedSequenceNode(sequence, True)]


def getProxies(sequence: slicer.vtkMRMLSequenceNode) -> list[Any]:
    proxies = (browser.GetProxyNode(sequence) for browser in getBrowsers(sequence))
    return [proxy for proxy in proxies if proxy is not None]


def getFirstProxies(sequences: Iterable[slicer.vtkMRMLSequenceNode]) -> list[Any]:
    """Return one proxy for each of `sequences` that has any."""
    return [proxy for sequence in sequences for proxy in getProxies(sequence)[:1]]


def getSequenceForProxy(proxy: slicer.vtkMRMLNode) -> slicer.vtkMRMLSequenceNode | None:
    """Return the sequence that a browser plays into `proxy`, or None."""
    for browser in slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode"):
        if (sequence := browser.GetSequenceNode(proxy)) is not None and browser.GetPlayback(sequence):
            return sequence
    return None


def getItems(sequence: slicer.vtkMRMLSequenceNode) -> list[Any]:
    return list(map(sequence.GetNthDataNode, range(sequence.GetNumberOfDataNodes())))


def getIndex(sequence: slicer.vtkMRMLSequenceNode) -> SequenceIndex:
    indexValues = tuple(map(sequence.GetNthIndexValue, range(sequence.GetNumberOfDataNodes())))
    return SequenceIndex(indexValues, sequence.GetIndexName(), sequence.GetIndexUnit())


def getCurrentIndexValue(browser: slicer.vtkMRMLSequenceBrowserNode) -> str | None:
    master = browser.GetMasterSequenceNode()
    itemIndex = browser.GetSelectedItemNumber()
    return master.GetNthIndexValue(itemIndex) if master and 0 <= itemIndex < master.GetNumberOfDataNodes() else None


def getCurrentItemIndex(browser: slicer.vtkMRMLSequenceBrowserNode, sequence: slicer.vtkMRMLSequenceNode) -> int | None:
    """Return the index of the item of `sequence` at exactly the browser's index value, or None."""
    indexValue = getCurrentIndexValue(browser)
    itemIndex = -1 if indexValue is None else sequence.GetItemNumberFromIndexValue(indexValue, True)
    return itemIndex if itemIndex >= 0 else None


def getDisplayedItemIndex(sequence: slicer.vtkMRMLSequenceNode) -> int:
    """Return the index of the item in the sequence's proxy, or 0 if it has no browser."""
    indexValue = next(filter(None, map(getCurrentIndexValue, getBrowsers(sequence))), None)
    return 0 if indexValue is None else max(sequence.GetItemNumberFromIndexValue(indexValue, False), 0)


def selectIndexValue(browser: slicer.vtkMRMLSequenceBrowserNode, indexValue: str) -> None:
    """Stop playback, and select the item at or before `indexValue`."""
    browser.SetPlaybackActive(False)
    browser.SetSelectedItemNumber(browser.GetMasterSequenceNode().GetItemNumberFromIndexValue(indexValue, False))


def ensureCommonBrowser(sequences: Sequence[slicer.vtkMRMLSequenceNode]) -> slicer.vtkMRMLSequenceBrowserNode:
    """Return the first sequence's browser, created if necessary, with all `sequences` synchronized to it."""
    master = sequences[0]
    browser = next(iter(getBrowsers(master)), None)
    if browser is None:
        browser = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode", f"{master.GetName()} browser")
        browser.SetAndObserveMasterSequenceNodeID(master.GetID())
        times_s = getIndex(master).times_s()
        if times_s is not None and times_s[-1] > times_s[0]:
            browser.SetPlaybackRateFps((len(times_s) - 1) / (times_s[-1] - times_s[0]))
    elif getIndex(browser.GetMasterSequenceNode()) != getIndex(master):
        browser.SetAndObserveMasterSequenceNodeID(master.GetID())  # results exist only at this sequence's index values
    for sequence in sequences:
        synchronizeSequence(browser, sequence)
    return browser


def synchronizeSequence(browser: slicer.vtkMRMLSequenceBrowserNode, sequence: slicer.vtkMRMLSequenceNode) -> None:
    """Add `sequence` and the sequences of its parent transforms to `browser`, reusing their proxies."""
    proxy = next(iter(getProxies(sequence)), None)
    hasSameUnit = sequence.GetIndexUnit() == (browser.GetMasterSequenceNode() or sequence).GetIndexUnit()
    if hasSameUnit and not browser.IsSynchronizedSequenceNode(sequence, True):
        for otherBrowser in getBrowsers(sequence):
            # It would otherwise overwrite its selected item with whatever `browser` writes into the shared proxy.
            otherBrowser.SetSaveChanges(sequence, False)
        if proxy is None:
            browser.AddSynchronizedSequenceNodeID(sequence.GetID())
        else:
            browser.AddProxyNode(proxy, sequence, False)
    while proxy is not None and (proxy := proxy.GetParentTransformNode()) is not None:
        if (transformSequence := getSequenceForProxy(proxy)) is not None:
            synchronizeSequence(browser, transformSequence)


def addOutputSequence(
    group: NodeGroup, role: str, name: str, proxy: Any, firstIndexValue: str, *, holdLastItem: bool = False
) -> Any:
    """Add a sequence that the group's browser plays into `proxy`, and return it.

    At an index value without an item the proxy is cleared, unless `holdLastItem` is set. The sequence starts with an
    empty item at `firstIndexValue` for the caller to replace, because a browser logs errors for an empty sequence.
    """
    browser = group.requireInput("browser")
    master = browser.GetMasterSequenceNode()
    sequence = group.add(role, "vtkMRMLSequenceNode", f"{name} sequence")
    sequence.SetIndexName(master.GetIndexName())
    sequence.SetIndexUnit(master.GetIndexUnit())
    sequence.SetIndexType(master.GetIndexType())
    storeItem(sequence, type(proxy)(), firstIndexValue)
    if proxy.IsA("vtkMRMLMarkupsNode"):  # saving looks up the length unit there, and otherwise warns for each item
        sequence.GetSequenceScene().AddNode(slicer.vtkMRMLSelectionNode())
    with slicer.util.NodeModify(browser):
        browser.AddProxyNode(proxy, sequence, False)
        if not holdLastItem:
            browser.SetMissingItemMode(sequence, browser.MissingItemSetToDefault)
    return sequence


def addSequenceWithProxy(group: NodeGroup, role: str, className: str, name: str, firstIndexValue: str) -> Any:
    """Add an output sequence in `role` and its proxy in the role "<role>.shown". Return the proxy."""
    proxy = group.add(f"{role}.shown", className, name)
    addOutputSequence(group, role, name, proxy, firstIndexValue)
    return proxy


def storeItem(sequence: slicer.vtkMRMLSequenceNode, node: slicer.vtkMRMLNode, indexValue: str) -> Any:
    """Store a copy of `node` at `indexValue`, and return the copy."""
    if not node.GetName():
        node.SetName(f"item {indexValue}")  # Slicer crashes on saving an unnamed item
    return sequence.SetDataNodeAtValue(node, indexValue)


@contextmanager
def batchModify(nodes: Iterable[slicer.vtkMRMLNode]) -> Iterator[None]:
    """Defer the modified events of `nodes`, so that browsers and views update once."""
    with ExitStack() as stack:
        for node in nodes:
            stack.enter_context(slicer.util.NodeModify(node))
        yield
