"""Build the extension with fake CMake macros, and run it from the single directory that Slicer would install."""

import re
import shutil
import subprocess
import sys

import pytest

from support.shared_data import ROOT

UNBUNDLED = ("cv2", "jinja2", "matplotlib", "maxflow", "nrrd", "fastcrc", "nibabel", "pyigtl", "skimage", "tqdm")
IMAGE_PATHS = [ROOT / "CrossTrack.png", *ROOT.glob("Resources/Screenshots/*.png")]
HIDE_UNBUNDLED = f"sys.modules.update(dict.fromkeys({UNBUNDLED}))"


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    if not shutil.which("cmake"):
        pytest.skip("CMake is not installed")
    build = tmp_path_factory.mktemp("build")
    command = ["cmake", "-S", ROOT, "-B", build, f"-DSlicer_DIR={ROOT / 'Testing/support/fake_slicer/cmake'}"]
    # The extension compiles nothing, so this machine needs no compiler.
    for language in ("C", "CXX"):
        command += [f"-DCMAKE_{language}_COMPILER={shutil.which('false')}", f"-DCMAKE_{language}_COMPILER_FORCED=1"]
    log = subprocess.run(command, capture_output=True, text=True)
    assert log.returncode == 0, log.stderr
    assert log.stdout.count("Self-test") == 2
    return build / "qt-scripted-modules"


def run_script(directories, script):
    """Run a script in a new interpreter that finds `directories` first, and the fake application."""
    preamble = f"import sys; sys.path[:0] = {[*map(str, directories), str(ROOT / 'Testing')]}\n"
    return subprocess.run([sys.executable, "-I", "-c", preamble + script], capture_output=True, text=True)


def assert_script_succeeds(directories, script):
    process = run_script(directories, script)
    assert process.returncode == 0, process.stderr[-3000:]


def test_build_installs_exactly_module_files(install_directory):
    def list_files(directory, *patterns):
        paths = (path for pattern in patterns for path in directory.glob(pattern))
        return {path.relative_to(directory) for path in paths if path.is_file() and "__pycache__" not in path.parts}

    parts = ("*.py", "*Lib/**/*", "crosstrack/**/*", "Resources/**/*")
    assert list_files(install_directory, "**/*") == list_files(ROOT / "CrossTrack", *parts) | list_files(
        ROOT / "SRSDP", *parts
    )
    assert {path.name for path in install_directory.glob("*.py")} == {"CrossTrack.py", "SRSDP.py"}
    assert {path.name for path in install_directory.glob("Resources/Icons/*")} == {"CrossTrack.png", "SRSDP.png"}


def test_installed_modules_pass_self_tests(install_directory, tmp_path):
    assert_script_succeeds(
        [install_directory],
        f"""
{HIDE_UNBUNDLED}
from support.fake_slicer.application import run_application
before = set(sys.modules)
with run_application() as application:
    heavy = {{"crosstrack", "scipy", "SimpleITK", "pydicom"}} & set(sys.modules) - before
    assert not heavy, f"startup imports {{heavy}}"
    application.getModuleWidget("SRSDP")
    del sys.modules["cv2"]  # the example's simulation requires it
    sys.modules["CrossTrack"].CrossTrackTest().runTest()
    application.file_dialog.answers = [{str(tmp_path)!r}]
    application.click(application.getModuleWidget("CrossTrack").ui.exportButton)
    for name in {UNBUNDLED}:
        if name != "cv2":
            del sys.modules[name]
    sys.modules["SRSDP"].SRSDPTest().runTest()
    assert not application.errors and not application.questions
own_modules = [module for name, module in sys.modules.items() if name.lower().startswith(("crosstrack", "srsdp"))]
assert all(module.__file__.startswith({str(install_directory)!r}) for module in own_modules)
""",
    )


def test_logic_classes_require_only_scene(install_directory, sphere_directory, tmp_path):
    assert_script_succeeds(
        [install_directory],
        f"""
import slicer, vtk
before = set(sys.modules)
slicer.mrmlScene = scene = slicer.vtkMRMLScene()
def load(kind, storage, name):
    node, reader = (scene.AddNewNodeByClass(f"vtkMRML{{stem}}Node") for stem in (kind, storage + "Storage"))
    reader.SetFileName({str(sphere_directory)!r} + "/" + name)
    assert reader.ReadData(node)
    return node
planes = [load("Sequence", "VolumeSequence", f"plane{{n}}.seq.nrrd") for n in (1, 2)]
tumor = load("Segmentation", "Segmentation", "tumor.seg.nrrd")

from CrossTrackLib import CrossTrackLogic
from SRSDPLib import SRSDPLogic
result = CrossTrackLogic().track(planes, tumor, tumor.GetSegmentation().GetNthSegmentID(0))
assert result.positions.GetNthDataNode(23).GetNumberOfControlPoints() == 1
CrossTrackLogic().export(result, {str(tmp_path)!r})
assert not {{"qt", "PyQt5", *{UNBUNDLED}}} & set(sys.modules) - before
assert SRSDPLogic().track(planes[1], tumor).segmentations.GetNumberOfDataNodes() == 24
""",
    )


def test_core_import_check_names_shadowing_copy(install_directory, tmp_path):
    (tmp_path / "crosstrack").mkdir()
    (tmp_path / "crosstrack/__init__.py").touch()
    process = run_script([tmp_path, install_directory], "from CrossTrackLib import CrossTrackLogic")
    assert f"The copy of crosstrack in {tmp_path / 'crosstrack'} shadows" in process.stderr


@pytest.mark.parametrize("field", ["ICONURL", "SCREENSHOTURLS"])
def test_catalog_image_fields_are_literal(field):
    """The extensions catalog extracts these values with a regular expression, without running CMake."""
    (value,) = re.findall(rf'set\(EXTENSION_{field} "([^"]+)"\)', (ROOT / "CMakeLists.txt").read_text())

    assert "${" not in value
    for url in value.split():
        assert any(url.endswith(path.relative_to(ROOT).as_posix()) for path in IMAGE_PATHS)
