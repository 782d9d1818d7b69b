"""The fake must reject what desktop Slicer rejects, and expose only members that desktop Slicer has."""

import ast
import inspect
import json
from xml.etree import ElementTree

import pytest
import slicer

from support.fake_slicer import application, exposed_api, scripted, strict
from support.shared_data import ROOT, SHARED

SOURCES = [
    ROOT / "CrossTrack/CrossTrack.py",
    *ROOT.glob("CrossTrack/CrossTrackLib/**/*.py"),
    *ROOT.glob("SRSDP/**/*.py"),
]
# PythonQt adds these to every QObject.
FROM_PYTHONQT = {"connect", "name"}
# The API listing omits these classes. `make test-desktop` checks them.
UNLISTED_CLASSES = {"QScrollArea", "qMRMLSortFilterProxyModel"}


@pytest.fixture(scope="module")
def api(data):
    return json.loads((SHARED / "slicer-api.json").read_text())


def get_slicer_members(api, class_name, kind):
    """Return the members that a class has in both Slicer 5.10 and 5.12."""
    entry = api["classes"].get(class_name, {kind: {}, "bases": []})
    members = {}
    for base in entry["bases"]:
        members |= get_slicer_members(api, base, kind)
    for name, value in entry[kind].items():
        if name not in entry.get("not_in_5_10", ()):
            members[name] = value if kind == "properties" else members.get(name, []) + value
    return members


def count_arguments(signature):
    return 0 if signature.endswith("()") else signature.count(",") + 1


def parse_parameter_names(signature):
    return [argument.arg for argument in ast.parse(f"def f{signature}: pass").body[0].args.args]


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("ui.applyButton.enbaled", AttributeError),
        ("ui.applyButton.enbaled = True", AttributeError),
        ("ui.plane1Selector.setNoneEnabled(True)", AttributeError),
        ("ui.secondsSpinBox.value()", TypeError),
        ("ui.secondsSpinBox.value = '7'", AttributeError),
        ("ui.methodComboBox.count = 2", AttributeError),
        ("ui.plane1Selector.setCurrentNode(node=None)", TypeError),
        ("ui.plane1Selector.currentNode(0)", ValueError),
        ("qt.QTimer().singleShot = True", AttributeError),
        ("qt.pyqtSignal", AttributeError),
        ("slicer.app.layoutManager.setLayout(3)", AttributeError),
    ],
)
def test_strict_wrapper_rejects_invalid_access(app, statement, error):
    import qt

    ui = slicer.util.childWidgetVariables(slicer.util.loadUI(ROOT / "CrossTrack/Resources/UI/CrossTrack.ui"))
    with pytest.raises(error):
        exec(statement, {"ui": ui, "qt": qt, "slicer": slicer})


def test_strict_wrapper_logs_slot_errors(app):
    button = app.getModuleWidget("SRSDP").ui.cancelButton
    assert button.connect("clickd()", print) is False
    button.connect("clicked()", lambda: 1 / 0)
    button.enabled = True
    button.click()
    assert ["clickd" in strict.logged_errors.pop(0), "ZeroDivisionError" in strict.logged_errors.pop()] == [True, True]


def test_load_ui_rejects_unknown_property(app, tmp_path):
    text = (ROOT / "SRSDP/Resources/UI/SRSDP.ui").read_text()
    (tmp_path / "wrong.ui").write_text(text.replace('"noneEnabled"', '"noneAllowed"'))
    with pytest.raises(AttributeError, match="noneAllowed"):
        slicer.util.loadUI(tmp_path / "wrong.ui")


@pytest.mark.parametrize("class_name", sorted(exposed_api.CLASSES.keys() - UNLISTED_CLASSES))
def test_exposed_members_exist_in_slicer(api, class_name):
    assert class_name in api["classes"]
    properties, methods, signals = (
        get_slicer_members(api, class_name, kind) for kind in ("properties", "methods", "signals")
    )
    assert set(exposed_api.get_members(class_name, "properties")) - FROM_PYTHONQT <= set(properties)
    assert set(exposed_api.get_members(class_name, "signals")) <= set().union(*signals.values())
    for name, counts in exposed_api.get_argument_counts(class_name).items():
        if name not in FROM_PYTHONQT:
            assert name not in properties
            assert counts <= set(map(count_arguments, methods[name])), name


@pytest.mark.parametrize("module", ["CrossTrack", "SRSDP"])
def test_ui_files_set_only_writable_properties(api, module):
    for widget in ElementTree.parse(ROOT / module / "Resources/UI" / f"{module}.ui").iter("widget"):
        properties = get_slicer_members(api, widget.get("class"), "properties")
        if widget.get("class") not in UNLISTED_CLASSES:
            assert all(properties[entry.get("name")]["writable"] for entry in widget.findall("property"))


def test_replaced_functions_match_slicer_signatures(api):
    util, classes = api["python"]["slicer.util"], api["python"]["slicer.ScriptedLoadableModule"]["classes"]
    for name in exposed_api.REPLACED_UTIL_FUNCTIONS:
        fake_parameters = inspect.getfullargspec(getattr(application.qSlicerApplication, name)).args[1:]
        for signature in (util["functions"][name], util["signature_in_5_10"].get(name, util["functions"][name])):
            assert fake_parameters == parse_parameter_names(signature)[: len(fake_parameters)]
    for class_name, kind in inspect.getmembers(
        scripted, lambda kind: getattr(kind, "__module__", "") == scripted.__name__
    ):
        for name, method in vars(kind).items():
            if inspect.isfunction(method):
                assert inspect.getfullargspec(method).args == parse_parameter_names(classes[class_name][name])


def test_modules_use_only_utilities_of_both_versions(api):
    util = api["python"]["slicer.util"]
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "slicer.util"}
    assert "loadUI" in used
    assert used <= {*util["functions"], *util["classes"]} - set(util["not_in_5_10"])
