"""What a physicist would script with OpenCV: a 2D tracker in each plane, joined by least squares.

Run as `python -m benchmarks.peers NAME --plane FILE --plane FILE --tumor FILE --out DIR`. Files are read as
`crosstrack track` reads them, so that the times differ by the tracking alone.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from crosstrack import Estimate, Trajectory, open_recording, pair_by_time, read_model
from crosstrack.io.tables.writer import write_table

MARGIN_MM = 3.0
SEARCH_MM = 6.0
MIN_CORRELATION = 0.3


class TemplateMatcher:
    """Normalized correlation with the first frame, near the last position. It has the methods of OpenCV's trackers."""

    def __init__(self, search_radius):
        self._search_radius = search_radius

    def init(self, image, box):
        left, top, width, height = self._box = box
        self._template = image[top : top + height, left : left + width]

    def update(self, image):
        left, top, width, height = self._box
        x, y = max(left - self._search_radius, 0), max(top - self._search_radius, 0)
        region = image[y : top + height + self._search_radius, x : left + width + self._search_radius]
        _, best, _, (dx, dy) = cv2.minMaxLoc(cv2.matchTemplate(region, self._template, cv2.TM_CCOEFF_NORMED))
        if best >= MIN_CORRELATION:
            self._box = (x + dx, y + dy, width, height)
        return best >= MIN_CORRELATION, self._box


PEERS = {
    "template": lambda plane: TemplateMatcher(round(SEARCH_MM / plane.spacing_mm.min())),
    "csrt": lambda plane: cv2.TrackerCSRT.create(),
}


def compute_initial_box(model, plane):
    """Return left, top, width and height of the planned cross-section, with a margin."""
    section = model.compute_cross_section(plane, model.centroid_ras)
    dilated = cv2.dilate(
        section.astype(np.uint8), np.ones((3, 3)), iterations=round(MARGIN_MM / plane.spacing_mm.min())
    )
    return cv2.boundingRect(dilated)


def compute_box_center(box):
    return np.add(box[:2], np.divide(box[2:], 2))


def track_frames(name, recordings, model):
    """Yield an estimate per pair. Each plane that holds its target gives two equations for the 3D shift."""
    planes = [recording.planes[0] for recording in recordings]
    trackers, starts = [PEERS[name](plane) for plane in planes], [compute_initial_box(model, plane) for plane in planes]
    shift = np.zeros(3)
    for frame_index, pair in enumerate(pair_by_time(recordings)):
        axes, displacements_mm = [], []
        for tracker, frame, start in zip(trackers, pair.frames, starts, strict=True):
            if frame_index == 0:
                tracker.init(frame.pixels, start)
            is_found, box = tracker.update(frame.pixels) if frame_index else (True, start)
            if is_found:
                axes.extend(frame.plane.pixel_axes_ras / frame.plane.spacing_mm[:, None])
                displacements_mm.extend((compute_box_center(box) - compute_box_center(start)) * frame.plane.spacing_mm)
        if axes:  # along an axis that no plane sees, the last shift holds
            shift = shift + np.linalg.lstsq(axes, displacements_mm - np.array(axes) @ shift, rcond=1e-3)[0]
        yield Estimate(pair.time_s, model.centroid_ras + shift, bool(axes))


def run_script():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PEERS)
    parser.add_argument("--plane", action="append", required=True)
    parser.add_argument("--tumor", required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    estimates = track_frames(arguments.name, list(map(open_recording, arguments.plane)), read_model(arguments.tumor))
    arguments.out.mkdir(exist_ok=True)
    write_table(arguments.out / "trajectory.csv", Trajectory.from_estimates(list(estimates)).columns())


if __name__ == "__main__":
    run_script()
