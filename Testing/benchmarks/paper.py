"""The CrossTrack method on held-out cases, with and without its extensions, and at other sizes."""

import time

from crosstrack import Trajectory, create_tracker, open_recording, pair_by_time, read_model, read_trace
from crosstrack.qa.tracking_metrics import compute_tracking_metrics
from crosstrack.simulation.anatomy.synthetic_abdomen import LIVER_RAS, build_synthetic_abdomen
from crosstrack.simulation.case import simulate_case
from crosstrack.simulation.settings import SimulationSettings
from crosstrack.tracking.methods import METHODS

from ._simulated_cases import HELD_OUT_SEED, build_case, sample_paper_settings
from .biplane import write_accuracy
from .common import require_data, write_table

VARIANTS = {
    **{
        f"`{method}`, {label}": (method, {"extended": extended})
        for method in ("random-walks", "graph-cuts", "baseline")
        for extended, label in enumerate(("as published", "extended"))
    },
    **{
        f"`random-walks`, `{name}=0`": ("random-walks", {name: 0}) for name in ("momentum", "path_cost", "prior_weight")
    },
}
SIZES = ((20, 0.5, (160, 160)), (20, 0.5, (800, 600)), (20, 0.15, (800, 600)), (60, 0.5, (800, 600)))


def track_pairs(pairs, model, method, parameters=None):
    tracker = create_tracker(model, method, parameters=parameters)
    return Trajectory.from_estimates([tracker.step(pair) for pair in pairs])


def write_methods(name, cases):
    results = {f"`{method}`": [] for method in METHODS}
    for case in cases:
        pairs = list(pair_by_time(case.recordings))
        for method, runs in zip(METHODS, results.values(), strict=True):
            runs.append(compute_tracking_metrics(track_pairs(pairs, case.model, method), case.truth))
    write_accuracy(name, results)


def write_sizes():
    rows = []
    for diameter_mm, pixel_mm, size in SIZES:
        case = simulate_case(
            build_synthetic_abdomen(),
            LIVER_RAS,
            SimulationSettings(1.5, diameter_mm=diameter_mm, pixel_mm=pixel_mm, size=size),
        )
        first, *pairs = pair_by_time(case.recordings)
        tracker = create_tracker(case.model, "random-walks")
        tracker.step(first)
        start_s = time.process_time()
        for pair in pairs:
            tracker.step(pair)
        rows.append(
            [diameter_mm, f"{size[0]} x {size[1]}", pixel_mm, 1e3 * (time.process_time() - start_s) / len(pairs)]
        )
    header = ["Tumor (mm)", "Image", "Pixel (mm)", "ms per pair"]
    write_table("tracking", "Sizes", header, rows, digits=[0, 0, 2, 1])


def write_variants():
    results = {label: [] for label in VARIANTS}
    for directory in sorted(require_data().glob("biplane/paper-*")):
        pairs = list(pair_by_time([open_recording(directory / f"plane{n}.seq.nrrd") for n in (1, 2)]))
        model, truth = read_model(directory / "tumor.seg.nrrd"), read_trace(directory / "truth.csv")
        for label, (method, parameters) in VARIANTS.items():
            results[label].append(compute_tracking_metrics(track_pairs(pairs, model, method, parameters), truth))
    write_accuracy("Variants", results)


def main():
    require_data()
    write_methods(
        "Random cases",
        (build_case(sample_paper_settings, HELD_OUT_SEED + seed, seconds=4) for seed in range(12)),
    )
    write_sizes()
    write_variants()


if __name__ == "__main__":
    main()
