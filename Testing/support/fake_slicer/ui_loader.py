"""Build the widgets of a `.ui` file, and reject any class, property, signal or slot that is not exposed."""

from xml.etree import ElementTree

from PyQt5 import QtCore, QtWidgets

from . import widgets
from .exposed_api import CLASSES, get_argument_counts, get_members
from .strict import StrictWrapper

_READERS = {
    "string": lambda element: element.text or "",
    "bool": lambda element: element.text == "true",
    "number": lambda element: int(element.text),
    "double": lambda element: float(element.text),
    "stringlist": lambda element: [child.text for child in element],
}
_MARGIN_NAMES = ("leftMargin", "topMargin", "rightMargin", "bottomMargin")


def load_ui(path):
    root = ElementTree.parse(path).getroot()
    declared = {element.findtext("class") for element in root.iter("customwidget")}
    class_names = {element.get("class") for element in root.iter("widget")}
    if undeclared := {name for name in class_names if not name.startswith("Q")} - declared:
        raise RuntimeError(f"{path} does not declare {undeclared}")
    wrappers = {}
    top_widget = _build_object(root.find("widget"), wrappers)
    for connection in root.iter("connection"):
        sender, signal, receiver, slot = map(connection.findtext, ("sender", "signal", "receiver", "slot"))
        slot = slot.partition("(")[0]
        if signal not in get_members(wrappers[sender]._class, "signals") or slot not in get_argument_counts(
            wrappers[receiver]._class
        ):
            raise RuntimeError(f"{path} cannot connect {signal} to {slot}")
        wrappers[sender].connect(signal, getattr(wrappers[receiver]._target, slot))
    return StrictWrapper(top_widget)


def _build_object(element, wrappers):
    class_name, name = element.get("class"), element.get("name")
    if class_name not in CLASSES or name in wrappers:
        raise RuntimeError(f"Cannot create the {class_name} '{name}'")
    target = (getattr(widgets, class_name, None) or getattr(QtWidgets, class_name))()
    target.setObjectName(name)
    wrapper = wrappers[name] = StrictWrapper(target)
    for child in element.findall("widget"):
        if isinstance(target, QtWidgets.QTabWidget):
            target.addTab(_build_object(child, wrappers), child.findtext("attribute[@name='title']/string"))
        else:
            target.setWidget(_build_object(child, wrappers))
    properties = {entry.get("name"): entry[0] for entry in element.findall("property")}
    if isinstance(target, QtWidgets.QLayout):  # -1 selects the style's margin
        target.setContentsMargins(
            *(int(properties.pop(key).text) if key in properties else -1 for key in _MARGIN_NAMES)
        )
    for property_name, value in properties.items():
        _set_property(wrapper, property_name, value)
    for item in element.findall("item"):
        _add_item(target, item, wrappers)
    if (layout := element.find("layout")) is not None:
        getattr(target, "body", target).setLayout(_build_object(layout, wrappers))
    return target


def _set_property(wrapper, name, value):
    if value.tag in _READERS:
        setattr(wrapper, name, _READERS[value.tag](value))
    elif value.tag == "sizepolicy":
        policies = (getattr(QtWidgets.QSizePolicy, value.get(key)) for key in ("hsizetype", "vsizetype"))
        wrapper._target.setSizePolicy(*policies)
    else:
        getattr(wrapper, name)
        owner, _, member = value.text.partition("::")
        wrapper._target.setProperty(name, getattr(QtCore.Qt if owner == "Qt" else getattr(QtWidgets, owner), member))


def _add_item(parent, item, wrappers):
    if isinstance(parent, QtWidgets.QComboBox):
        parent.addItem(item.findtext("property/string"))
    elif item[0].tag == "spacer":
        parent.addStretch()
    elif isinstance(parent, QtWidgets.QFormLayout):
        role = (
            parent.SpanningRole
            if item.get("colspan")
            else (parent.LabelRole, parent.FieldRole)[int(item.get("column"))]
        )
        (parent.setLayout if item[0].tag == "layout" else parent.setWidget)(
            int(item.get("row")), role, _build_object(item[0], wrappers)
        )
    else:
        (parent.addLayout if item[0].tag == "layout" else parent.addWidget)(_build_object(item[0], wrappers))
