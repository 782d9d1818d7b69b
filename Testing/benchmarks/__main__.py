"""Run the named benchmarks, or all of them: `python -m benchmarks [NAME ...]`."""

import argparse
import subprocess
import sys
from pathlib import Path

from .common import describe_hardware

DIRECTORY = Path(__file__).parent


def main():
    available_names = [
        path.stem for path in sorted(DIRECTORY.glob("[!_]*.py")) if "\ndef main(" in path.read_text("utf-8")
    ]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(available_names)}")
    parser.add_argument("--slicer-python", default=sys.executable, help="a Python with slicer-core, for 'slicer'")
    arguments = parser.parse_args()
    names = arguments.names or available_names
    if unknown_names := [name for name in names if name not in available_names]:
        parser.error(f"There is no benchmark '{unknown_names[0]}'. Expected one of: {', '.join(available_names)}")

    print(describe_hardware())
    failed_names = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        python = arguments.slicer_python if name == "slicer" else sys.executable
        # Separate processes keep each benchmark's import time and peak memory independent.
        if subprocess.run([python, "-m", f"benchmarks.{name}"], cwd=DIRECTORY.parent).returncode:
            failed_names.append(name)
    if failed_names:
        sys.exit(f"Failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
