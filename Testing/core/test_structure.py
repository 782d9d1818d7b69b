"""The layering of imports, the public docstrings, and the modules that commands load at startup."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import crosstrack
from crosstrack.cli.dispatch import COMMANDS
from support.phantom import make_moving_sphere

CORE = Path(crosstrack.__file__).parent
LAYERS = [
    {"errors", "progress", "options"},
    {"data"},
    {"imaging"},
    {"tracking", "contour", "simulation", "qa", "io"},
    {"planning"},
    {"live", "reports"},
    {"jobs"},
    {"cli"},
]


def iter_imported_packages(path):
    """Yield the top-level packages that a file imports, and the parts of the core."""
    package = path.relative_to(CORE).parent.parts
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) - node.level + 1] if node.level else ()
            yield (*parents, *(node.module or "").split("."))[0]


@pytest.mark.parametrize(
    ("package", "layer_index"), [(name, index) for index, layer in enumerate(LAYERS[1:], 1) for name in sorted(layer)]
)
def test_package_imports_only_lower_layers(package, layer_index):
    forbidden = set().union(*LAYERS[layer_index:], {"slicer", "qt", "ctk", "PyQt5"}) - {package}
    files = list((CORE / package).rglob("*.py"))
    assert files
    violations = [(path.name, name) for path in files for name in iter_imported_packages(path) if name in forbidden]
    assert violations == []


@pytest.mark.parametrize("name", crosstrack.__all__)
def test_public_name_has_docstring(name):
    # Read the source, because Python generates a `__doc__` for every dataclass.
    (definition,) = ast.parse(inspect.getsource(getattr(crosstrack, name))).body
    assert ast.get_docstring(definition)


def list_loaded_modules(*commands):
    script = f"""
import contextlib, sys
from crosstrack.cli.main import main
for arguments in {commands}:
    with contextlib.suppress(SystemExit):
        assert not main(arguments)
print(*sys.modules, file=sys.stderr)
"""
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    )


def test_help_loads_no_numerical_library():
    assert "numpy" not in list_loaded_modules(["--help"], *([command, "--help"] for command in COMMANDS))


def test_track_loads_no_large_library(tmp_path):
    case = make_moving_sphere(0.3).save(tmp_path)
    planes = [f"--plane={case}/plane{number}.seq.nrrd" for number in (1, 2)]
    loaded = list_loaded_modules(["track", *planes, f"--tumor={case}/tumor.seg.nrrd", f"--out={case}/result"])
    assert (case / "result" / "trajectory.csv").exists()
    assert not loaded & {"SimpleITK", "vtkmodules", "pydicom", "cv2", "maxflow", "matplotlib"}
