"""Fakes of the CTK and Slicer widgets that the panels use."""

import slicer
from PyQt5 import QtCore, QtWidgets
from PyQt5.QtCore import pyqtSignal


def _add_row_layout(parent, *widgets):
    layout = QtWidgets.QHBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)


class _CollapsibleWidget(QtWidgets.QWidget):
    """A header above `body`, which takes the layout from the `.ui` file."""

    header_style = ""

    def __init__(self):
        super().__init__()
        self.header, self.body, self._caption = QtWidgets.QLabel(), QtWidgets.QWidget(), ""
        self.header.setStyleSheet(self.header_style)
        layout = QtWidgets.QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.header)
        layout.addWidget(self.body)

    def _update_header(self, caption, collapsed):
        self._caption = caption
        self.body.setHidden(collapsed)
        self.header.setText(f"{'▸' if collapsed else '▾'} {caption}")

    collapsed = property(
        lambda self: self.body.isHidden(), lambda self, value: self._update_header(self._caption, value)
    )
    text = title = property(lambda self: self._caption, lambda self, value: self._update_header(value, self.collapsed))


class ctkCollapsibleButton(_CollapsibleWidget):
    header_style = "background: #dcdcdc; border: 1px solid #b4b4b4; border-radius: 2px; padding: 3px"


class ctkCollapsibleGroupBox(_CollapsibleWidget):
    header_style = "padding: 2px"


class ctkPathLineEdit(QtWidgets.QWidget):
    currentPathChanged = pyqtSignal(str)
    showHistoryButton = True

    def __init__(self):
        super().__init__()
        self.line = QtWidgets.QLineEdit()
        self.line.textChanged.connect(self.currentPathChanged)
        _add_row_layout(self, self.line, QtWidgets.QToolButton(text="..."))

    currentPath = property(lambda self: self.line.text(), lambda self, path: self.line.setText(path))


class qMRMLWidget(QtWidgets.QWidget):
    mrmlSceneChanged = pyqtSignal(object)

    def setMRMLScene(self, scene):
        self.mrmlSceneChanged.emit(scene)


class qMRMLSortFilterProxyModel(QtCore.QObject):
    filterChanged = pyqtSignal()
    _hidden_ids = ()

    @property
    def hiddenNodeIDs(self):
        return self._hidden_ids

    @hiddenNodeIDs.setter
    def hiddenNodeIDs(self, node_ids):
        self._hidden_ids = tuple(node_ids)
        self.filterChanged.emit()


class qMRMLNodeComboBox(QtWidgets.QWidget):
    """Lists the nodes that pass its filters. As in Slicer, removing the selected node selects its neighbor."""

    currentNodeChanged = pyqtSignal(object)
    noneEnabled, addEnabled, removeEnabled, showChildNodeTypes = False, True, True, True
    noneDisplay = "None"

    def __init__(self):
        super().__init__()
        self.nodeTypes, self.attributes, self.scene, self.nodes, self.current = [], [], None, [], None
        self.combo_box, self._observer_tags = QtWidgets.QComboBox(), []
        self.combo_box.setSizeAdjustPolicy(self.combo_box.AdjustToMinimumContentsLengthWithIcon)
        _add_row_layout(self, self.combo_box)
        self.filter_model = qMRMLSortFilterProxyModel()
        self.filter_model.filterChanged.connect(self._update_nodes)

    def sortFilterProxyModel(self):
        return self.filter_model

    def setMRMLScene(self, scene):
        for tag in self._observer_tags:
            self.scene.RemoveObserver(tag)
        self.scene = scene
        events = () if scene is None else (scene.NodeAddedEvent, scene.NodeRemovedEvent)
        self._observer_tags = [scene.AddObserver(event, lambda *_: self._update_nodes()) for event in events]
        self._update_nodes()

    def addAttribute(self, node_type, name, value):
        self.attributes.append((node_type, name, value))

    def currentNode(self):
        return self.current

    def setCurrentNode(self, node):
        self._update_nodes()
        self._select_node(node if node in self.nodes else None)

    def _accepts_node(self, node):
        has_valid_type = self.showChildNodeTypes or node.GetClassName() in self.nodeTypes
        filters = [(name, value) for node_type, name, value in self.attributes if node.IsA(node_type)]
        is_hidden = node.GetHideFromEditors() or node.GetID() in self.filter_model.hiddenNodeIDs
        return has_valid_type and not is_hidden and all(node.GetAttribute(n) == v for n, v in filters)

    def _update_nodes(self):
        row = self.nodes.index(self.current) if self.current in self.nodes else 0
        candidates = [node for kind in self.nodeTypes if self.scene for node in slicer.util.getNodesByClass(kind)]
        self.nodes = [None] * self.noneEnabled + [
            node for node in dict.fromkeys(candidates) if self._accepts_node(node)
        ]
        is_removed = self.current not in self.nodes and self.nodes and self.scene
        self._select_node(self.nodes[min(row, len(self.nodes) - 1)] if is_removed else self.current)

    def _select_node(self, node):
        previous, self.current = self.current, node
        self.combo_box.clear()
        self.combo_box.addItem(node.GetName() if node else self.noneDisplay)
        if node is not previous:
            self.currentNodeChanged.emit(node)


class qMRMLSegmentSelectorWidget(qMRMLWidget):
    currentNodeChanged, currentSegmentChanged = pyqtSignal(object), pyqtSignal(str)
    horizontalLayout = False

    def __init__(self):
        super().__init__()
        self.selector, self.combo_box, self.segment_id = qMRMLNodeComboBox(), QtWidgets.QComboBox(), ""
        self.selector.nodeTypes = ["vtkMRMLSegmentationNode"]
        self.selector.currentNodeChanged.connect(self._on_node_changed)
        self.mrmlSceneChanged.connect(self.selector.setMRMLScene)
        self.selector.setObjectName("MRMLNodeComboBox_Segmentation")
        _add_row_layout(self, self.selector, self.combo_box)

    noneEnabled = property(
        lambda self: self.selector.noneEnabled, lambda self, on: setattr(self.selector, "noneEnabled", on)
    )

    def currentNode(self):
        return self.selector.currentNode()

    def setCurrentNode(self, node):
        self.selector.setCurrentNode(node)

    def currentSegmentID(self):
        return self.segment_id

    def setCurrentSegmentID(self, segment_id):
        segment = self.currentNode() and self.currentNode().GetSegmentation().GetSegment(segment_id)
        if segment or not segment_id:
            previous, self.segment_id = self.segment_id, segment_id
            self.combo_box.clear()
            self.combo_box.addItem(segment.GetName() if segment else "None")
            if segment_id != previous:
                self.currentSegmentChanged.emit(segment_id)

    def _on_node_changed(self, node):
        # As in Slicer: the selected ID is kept if the new node has it, and otherwise the first segment is selected.
        ids = node.GetSegmentation().GetSegmentIDs() if node else ()
        if ids and (self.segment_id or not self.noneEnabled):
            self.setCurrentSegmentID(self.segment_id if self.segment_id in ids else ids[0])
        self.currentNodeChanged.emit(node)


class qMRMLSequenceBrowserPlayWidget(qMRMLWidget):
    RecordingControlsVisible, browser = True, None

    def __init__(self):
        super().__init__()
        style = QtWidgets.QStyle
        icons = (style.SP_MediaSkipBackward, style.SP_MediaSeekBackward, style.SP_MediaPlay, style.SP_MediaSeekForward)
        _add_row_layout(self, *(QtWidgets.QPushButton(self.style().standardIcon(icon), "") for icon in icons))

    def setMRMLSequenceBrowserNode(self, browser):
        self.browser = browser
        self.setEnabled(browser is not None)


class qMRMLSequenceBrowserSeekWidget(qMRMLWidget):
    browser = None

    def __init__(self):
        super().__init__()
        self.slider = QtWidgets.QSlider(QtCore.Qt.Horizontal)
        _add_row_layout(self, self.slider)

    def setMRMLSequenceBrowserNode(self, browser):
        self.browser = browser
        self.setEnabled(browser is not None)

    def paintEvent(self, event):
        if self.browser is not None:
            self.slider.setRange(0, self.browser.GetNumberOfItems() - 1)
            self.slider.setValue(self.browser.GetSelectedItemNumber())
