"""Shared benchmark functions: Markdown tables, the resource usage of a command, and the hardware description."""

import json
import math
import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from support.shared_data import DATA

VALIDATION_DIRECTORY = Path(__file__).parents[2] / "docs" / "validation"

# A child's peak memory starts at its parent's, so a minimal interpreter launches the command.
_LAUNCHER = """
import os, sys
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=discard_stdout), 0)
megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print([usage.ru_utime + usage.ru_stime, megabytes])
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    """The resource usage of one complete process."""

    cpu_s: float
    peak_mb: float

    def compute_ms_per_item(self, startup, count):
        """Return the CPU time for each of `count` frames or pairs, excluding the `Cost` of `startup`."""
        return 1000 * (self.cpu_s - startup.cpu_s) / count


def measure_command(*command, repeats=1):
    """Run a command on one core, and return the `Cost` of its fastest run."""
    launch_command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    runs = [subprocess.run(launch_command, cwd=Path(__file__).parents[1], capture_output=True) for _ in range(repeats)]
    for run in runs:
        if run.returncode:  # On success, its warnings would only interrupt the tables.
            sys.exit(f"{' '.join(launch_command[4:])} failed:\n{run.stderr.decode(errors='replace')}")
    return min((Cost(*json.loads(run.stdout)) for run in runs), key=lambda cost: cost.cpu_s)


def measure_crosstrack(*arguments, repeats=1):
    """Return the `Cost` of `crosstrack ARGUMENTS`."""
    return measure_command(sys.executable, "-m", "crosstrack", *arguments, repeats=repeats)


def write_table(page, name, header, rows, *, digits=2):
    """Print a Markdown table, and store it in the validation page between `<!-- table: NAME -->` and `<!-- end -->`.

    Floats get `digits` decimals (one number, or one per column); None and NaN a dash. The page's block named
    `hardware`, if any, gets the description of this machine.
    """
    column_digits = [digits] * len(header) if isinstance(digits, int) else digits
    table = "\n".join(
        "| " + " | ".join(_format_cell(*pair) for pair in zip(row, column_digits, strict=True)) + " |"
        for row in (header, ["---"] * len(header), *rows)
    )
    print(f"### {page}: {name}\n\n{table}\n", flush=True)
    path = VALIDATION_DIRECTORY / f"{page}.md"
    text, block_count = _replace_block(path.read_text("utf-8"), name, table)
    if block_count != 1:
        sys.exit(f"{path} has {block_count} blocks named '{name}', but 1 is expected.")
    path.write_text(_replace_block(text, "hardware", describe_hardware())[0], "utf-8")


def _replace_block(text, name, content):
    start = f"<!-- table: {name} -->"
    return re.subn(
        f"{re.escape(start)}.*?<!-- end -->", lambda _: f"{start}\n\n{content}\n\n<!-- end -->", text, flags=re.S
    )


def _format_cell(value, digits):
    if value is None or isinstance(value, str | int):
        return "-" if value is None else str(value)
    return "-" if math.isnan(value) else f"{value:.{digits}f}"


def describe_hardware():
    """Return a sentence that names the processor and the versions that speed depends on."""
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    processor = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.processor())
    return (
        f"Measured on one of {os.cpu_count()} cores ({processor}), {platform.system()}, "
        f"Python {platform.python_version()}, NumPy {version('numpy')}, SciPy {version('scipy')}."
    )


def require_data():
    """Return the directory of public data sets; if it is absent, print a message and exit."""
    if not DATA.is_dir():
        print(f"Skipped: the public data sets are not in {DATA}.")
        sys.exit()
    return DATA
