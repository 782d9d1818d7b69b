import shutil
import subprocess
import sys
import zipfile

from support.shared_data import ROOT


def test_wheel_contains_exactly_the_core(tmp_path):
    shutil.copytree(
        ROOT / "CrossTrack", tmp_path / "CrossTrack", ignore=shutil.ignore_patterns("__pycache__", "*-info")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    module = tmp_path / "CrossTrack"
    core = {path.relative_to(module).as_posix() for path in module.glob("crosstrack/**/*") if path.is_file()}

    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(*tmp_path.glob("dist/*.whl")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == core
