"""The time of a study beside that of its cases' own commands, and the time to resume a completed study."""

import tempfile
from pathlib import Path

from support.phantom import make_moving_sphere

from .common import measure_crosstrack, require_data, write_table


def measure_study(label, case, directory):
    study, result = directory / "study.csv", directory / "result"
    planes = [word for path in sorted(case.glob("plane*")) for word in ("--plane", path)]
    track = measure_crosstrack("track", *planes, "--tumor", case / "tumor.seg.nrrd", "--out", result, repeats=2)
    evaluate = measure_crosstrack("evaluate", result, "--truth", case / "truth.csv", repeats=2)
    for count in (2, 20):
        study.write_text("case,folder\n" + "".join(f"p{number},{case}\n" for number in range(count)))
        command = ("batch", study, "--jobs", 1, "--out", directory / f"{case.name}-{count}")
        initial = measure_crosstrack(*command)
        resumed = measure_crosstrack(*command)
        yield label, count, track.cpu_s + evaluate.cpu_s, initial.cpu_s / count, resumed.cpu_s, initial.peak_mb


def main():
    long_case = require_data() / "biplane" / "paper-visible"
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        cases = {"6 frames": make_moving_sphere(0.6, fps=10).save(directory / "short"), "`paper-visible`": long_case}
        rows = [row for label, case in cases.items() for row in measure_study(label, case, directory)]
    header = ["Case", "Cases", "`track` and `evaluate` (s per case)", "`batch` (s per case)", "Resumed `batch` (s)"]
    write_table("cohorts", "Time", [*header, "Memory (MB)"], rows, digits=[0, 0, 2, 2, 2, 0])


if __name__ == "__main__":
    main()
