"""Result directories with specified errors, written without running a tracker."""

import re
from html.parser import HTMLParser

import numpy as np

from crosstrack.io.results.provenance import describe_input
from crosstrack.io.results.run_record import RunRecord
from crosstrack.io.results.tracking import write_track_result
from crosstrack.io.tables.writer import write_table


def read_files(directory):
    """Return the content of every file under `directory`, by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def save_trace(path, trace):
    columns = {"time_s": trace.times_s, **dict(zip(("r_mm", "a_mm", "s_mm"), trace.positions_ras.T, strict=True))}
    areas = np.empty((0, 0)) if trace.areas_mm2 is None else trace.areas_mm2
    write_table(path, columns | {f"area{number}_mm2": area for number, area in enumerate(areas.T, start=1)})
    return path


def save_trajectory(directory, trajectory):
    """Write a directory that contains only `trajectory.csv`."""
    directory.mkdir(exist_ok=True)
    write_table(directory / "trajectory.csv", trajectory.columns())
    return directory


def save_result(directory, trajectory, phantom, plane_files, command="track", **fields):
    """Write a complete result directory, as if `trajectory` had been tracked in a phantom's planes."""
    directory.mkdir(exist_ok=True)
    planes = [recording.planes[0] for recording in phantom.recordings[: len(plane_files) or 2]]
    write_track_result(directory, trajectory, phantom.model, [planes] * len(trajectory))
    fields = {"segment": phantom.model.name, "planned_ras": phantom.model.centroid_ras.tolist(), **fields}
    inputs = fields.pop("inputs", [describe_input("plane", path) for path in plane_files])
    RunRecord(command, "fusion", {"search_mm": 15.0}, inputs, **fields).write(directory)
    return directory


class Page(HTMLParser):
    """The visible text of a report, with single spaces, its tags, and the labels on its charts and images."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.svg_labels, self._words = [], [], []
        self.feed(re.sub(r"<style>.*?</style>", "", path.read_text(encoding="utf-8"), count=1, flags=re.DOTALL))
        self.text = re.sub(r" ([.,;])", r"\1", " ".join(self._words))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        if self.lasttag == "text" and data.strip():
            self.svg_labels.append(data)
        elif self.lasttag != "script":
            self._words += data.split()
