"""The contour trackers and the reference methods: docs/validation/contour.md."""

import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from crosstrack.contour.methods import get_tracker_class
from crosstrack.data.recording import SequenceIndex
from crosstrack.data.segment_mask import SegmentMask
from crosstrack.imaging.statistics import compute_dice
from crosstrack.io.images.nrrd_writer import open_sequence_writer
from crosstrack.io.volumes import read_volume
from crosstrack.qa.contour_metrics import compare_contours

from . import _contour_clips as clips
from ._contour_reference_methods import REFERENCE_METHODS
from ._contour_synthetic import make_mr_clip, make_vehicle_clip
from .common import measure_crosstrack, require_data, write_table

TRACKERS = {
    **REFERENCE_METHODS,
    "srs": get_tracker_class("srs"),
    "srs-dp": get_tracker_class("srs-dp"),
    "default": get_tracker_class(),
}
_MIN_AREA_MM2 = 25


def read_sets(data):
    """Return the held-out patients of each public set, and the one video."""
    sets = {path.name: clips.read_public_set(path) for path in (data / "contours").iterdir()}
    acdc_patients = sorted({clip.name.split("-")[0] for clip in sets["acdc"]})
    prefixes = {
        "acdc": tuple(acdc_patients[1::2]),
        "sunnybrook": "SCD0000401",
        "camus-more": ("patient0004", "patient0005"),
        "4d-lung": "",
        "davis": "",
    }
    return {name: [clip for clip in sets[name] if clip.name.startswith(prefix)] for name, prefix in prefixes.items()}


class ScoredFrame(NamedTuple):
    mask: np.ndarray
    reference: np.ndarray
    is_uncertain: bool

    @property
    def dice(self):
        return compute_dice(self.mask, self.reference)


@cache
def track_clip(method, clip):
    """Return a `ScoredFrame` for each labeled frame after the first."""
    tracker = TRACKERS[method](clip.frames[0], clip.masks[0], clip.spacing)
    frames = []
    for index in range(1, len(clip.frames)):
        result = tracker.step(clip.frames[index])
        if index in clip.masks:
            reference = clip.masks[index]
            if isinstance(result, SegmentMask):
                frames.append(ScoredFrame(result.to_mask(reference.shape), reference, result.uncertain))
            else:
                frames.append(ScoredFrame(result, reference, False))
    return frames


def compute_mean_dice(method, cases):
    return float(np.mean([np.mean([frame.dice for frame in track_clip(method, clip)]) for clip in cases]))


def make_synthetic_sets(ct, video):
    """Return the sets with exact masks. Their seeds were not used in development."""
    tumors = [make_mr_clip(ct, seed, frame_count=20) for seed in range(200, 208)]
    articulated = clips.make_videos(range(100, 108), count=24)
    return {
        "MR tumor": tumors,
        "MR tumor with a margin": [clips.add_margin(clip) for clip in tumors[:4]],
        "MR vessel": [make_mr_clip(ct, seed, is_vessel=True, frame_count=20) for seed in range(300, 308)],
        "vehicle": [make_vehicle_clip(video, seed) for seed in range(100, 104)],
        "articulated": articulated[::2],
        "articulated, occluded": articulated[1::2],
    }


def write_dice_table(name, sets, methods):
    rows = []
    for set_name, cases in sets.items():
        scores = {method: compute_mean_dice(method, cases) for method in methods}
        flow_error = 1 - max(scores.get(method, 0) for method in ("DIS flow", "demons"))
        rows.append([set_name, len(cases), *scores.values(), (1 - scores["default"]) / flow_error])
    header = ["Dice", "Cases", *methods, "Error ratio"]
    write_table("contour", name, header, rows, digits=[3] * (len(header) - 1) + [2])


def write_flag_table(sets):
    rows = []
    for name, cases in sets.items():
        frames = [frame for clip in cases for frame in track_clip("default", clip)]
        contoured = [frame for frame in frames if frame.mask.any()]
        false_locks = [frame for frame in contoured if frame.dice < 0.5]
        flow_frames = [frame for clip in cases for frame in track_clip("DIS flow", clip)]
        counts = [
            len(frames) - len(contoured),
            sum(frame.is_uncertain for frame in contoured),
            len(false_locks),
            sum(not frame.is_uncertain for frame in false_locks),
            sum(frame.dice < 0.5 for frame in flow_frames),
        ]
        rows.append([name, len(frames), *counts])
    header = ["Frames", "Scored", "Lost", "Uncertain", "Dice < 0.5", "Of these, unflagged", "DIS flow: Dice < 0.5"]
    write_table("contour", "flags", header, rows)


def write_perturbation_table(sets):
    perturbations = {
        "reversed": clips.reverse_clip,
        "from the middle frame": clips.start_at_middle_label,
        "every fourth frame": clips.subsample_clip,
        "half the resolution": lambda clip: clips.resize_clip(clip, 0.5, 0.5),
        "pixel aspect ratio 1.5": lambda clip: clips.resize_clip(clip, 1, 1 / 1.5),
        "noise": clips.add_noise,
        "gain falls to 30%": clips.reduce_gain,
        "1.5 radii per frame": clips.add_fast_motion,
    }
    groups = {
        "Cine MR": sets["acdc"][::8] + sets["sunnybrook"][::5],
        "camus-more": sets["camus-more"],
        "4d-lung": sets["4d-lung"],
        "MR tumor": sets["MR tumor"][:3],
    }

    def format_cell(cases):
        if any(len(clip.masks) < 2 for clip in cases):
            return None
        return " / ".join(f"{compute_mean_dice(method, cases):.3f}" for method in ("DIS flow", "default"))

    rows = [
        [name, *(format_cell(list(map(perturb, cases))) for cases in groups.values())]
        for name, perturb in perturbations.items()
    ]
    write_table("contour", "perturbations", ["Dice, DIS flow / default", *groups], rows)


def write_ultrasound_table(ct):
    rows = []
    for name, cases in zip(("through-plane", "mostly in-plane"), clips.simulate_tumor_clips(ct), strict=True):
        for method in ("static mask", "DIS flow", "default"):
            frames = [(frame, clip.spacing) for clip in cases for frame in track_clip(method, clip)]
            in_plane = [pair for pair in frames if pair[0].reference.sum() * pair[1].prod() >= _MIN_AREA_MM2]
            scores = [compare_contours(frame.mask, frame.reference, spacing) for frame, spacing in in_plane]
            out_of_plane = [frame for frame, _ in frames if not frame.reference.any()]
            flags = (
                [not frame.mask.any() for frame, _ in in_plane],
                [frame.mask.any() for frame in out_of_plane],
                [not frame.is_uncertain for frame in out_of_plane if frame.mask.any()],
            )
            means = [float(np.nanmean([score[key] for score in scores])) for key in ("dice", "centroid")]
            rows.append([name, method, *means, *(f"{sum(values)} of {len(values)}" for values in flags)])
    header = ["Motion", "Method", "Dice", "Centroid error, mm", "Lost in plane", "Contoured out of plane", "Unflagged"]
    write_table("contour", "ultrasound", header, rows, digits=[0, 0, 3, 2, 0, 0, 0])


def write_srs_table(sets):
    rows = []
    slices = sets["acdc"] + sets["sunnybrook"]
    for name, cases in (("as acquired", slices), ("clutter", [clips.add_clutter(clip) for clip in slices[::3]])):
        for method in ("srs", "srs-dp"):
            frames = [frame for clip in cases for frame in track_clip(method, clip)]
            scores = [compare_contours(frame.mask, frame.reference) for frame in frames]
            columns = [np.array([score[key] for score in scores]) for key in ("dice", "mad", "hausdorff")]
            cells = [
                f"{np.nanmean(column):.{digits}f} ± {np.nanstd(column, ddof=1):.{digits}f}"
                for column, digits in zip(columns, (3, 2, 2), strict=True)
            ]
            rows.append([name, method, *cells, int(np.isnan(columns[1]).sum())])
    write_table("contour", "srs", ["Images", "Method", "F-measure", "MAD, px", "HD, px", "Lost"], rows)


def measure_tracker_ms(method, clip):
    start_s = time.process_time()
    track_clip.__wrapped__(method, clip)
    return 1000 * (time.process_time() - start_s) / (len(clip.frames) - 1)


def measure_command_ms(clip, cycle_count=6):
    """Time `crosstrack contour` per frame on the clip looped forward and backward, less a run on two frames."""
    indices = [*range(len(clip.frames)), *range(len(clip.frames) - 2, 0, -1)] * cycle_count
    costs = []
    with tempfile.TemporaryDirectory() as directory:
        frames_path, mask_path, result_path = (Path(directory, name) for name in ("frames.seq.nrrd", "mask.png", "out"))
        cv2.imwrite(str(mask_path), np.uint8(clip.masks[0]))
        for count in (2, len(indices)):
            times = SequenceIndex.from_times(np.arange(count) / 25)
            with open_sequence_writer(frames_path, np.eye(4), clip.masks[0].shape, clip.frames.dtype, times) as append:
                for index in indices[:count]:
                    append(clip.frames[index])
            costs.append(measure_crosstrack("contour", frames_path, "--initial", mask_path, "--out", result_path))
    return costs[1].compute_ms_per_item(costs[0], len(indices) - 2)


def write_speed_table(sets):
    rows = []
    for name in ("acdc", "MR tumor", "camus-more", "4d-lung", "davis"):
        clip = max(sets[name], key=lambda case: case.masks[0].sum()).select_frames(range(8))
        times_ms = [
            min(measure_tracker_ms(method, clip) for _ in range(2)) for method in ("DIS flow", "srs-dp", "default")
        ]
        size = " x ".join(map(str, clip.masks[0].shape[::-1]))
        rows.append([name, size, int(clip.masks[0].sum()), *times_ms, measure_command_ms(clip)])
    header = ["ms per frame", "Frame", "Target, px", "DIS flow", "srs-dp", "default", "command"]
    write_table("contour", "speed", header, rows, digits=1)


def main():
    cv2.setNumThreads(1)
    data = require_data()
    ct = read_volume(data / "ct" / "abdomen.nii.gz")
    public_sets = read_sets(data)
    synthetic_sets = make_synthetic_sets(ct, public_sets["davis"][0])
    sets = public_sets | synthetic_sets
    write_dice_table("public", public_sets, list(TRACKERS))
    write_dice_table("synthetic", synthetic_sets, ["static mask", "DIS flow", "default"])
    write_flag_table(sets)
    write_perturbation_table(sets)
    write_ultrasound_table(ct)
    write_srs_table(sets)
    write_speed_table(sets)


if __name__ == "__main__":
    main()
