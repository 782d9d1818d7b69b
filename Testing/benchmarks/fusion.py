"""Accuracy of the default tracker on real tissue, 4DCT slices and simulations, under faults, and in an ablation."""

import math
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from crosstrack import Trajectory, pair_by_time
from crosstrack.qa.tracking_metrics import compare_trajectories, compute_tracking_metrics
from crosstrack.tracking.fusion.parameters import FusionParameters
from crosstrack.tracking.fusion.tracker import FusionTracker
from support import perturbations
from support.phantom import Phantom

from . import _resliced_cases as resliced
from ._simulated_cases import (
    HELD_OUT_SEED,
    build_case,
    build_vessel_case,
    sample_clinic_settings,
    sample_paper_settings,
)
from .common import require_data, write_table

METRICS = ("mean_mm", "motion_mm", "recall")
ALL_SOURCES = ("operator", "reference", "model")
PERTURBATIONS = {
    "None": lambda case: case,
    "Start 10 mm from the plan": partial(perturbations.displace_model, distance_mm=10),
    "5 Hz": partial(perturbations.reduce_frame_rate, rate_hz=5),
    "A fifth of the frames dropped": partial(perturbations.drop_frames, fraction=0.2),
    "A fifth of the frames repeated": partial(perturbations.repeat_frames, fraction=0.2),
    "Interleaved planes": perturbations.interleave_planes,
    "0.2 mm pixels": partial(perturbations.resample_frames, pixel_mm=0.2),
    "1 mm pixels": partial(perturbations.resample_frames, pixel_mm=1),
    "Gain steps every second": perturbations.vary_gain,
    "Moving tracked probe": perturbations.move_probe,
    "Black for a second": lambda case: perturbations.replace_images(case, 1.5, 2.5, lambda frame: 0 * frame.pixels),
    "Burned-in circle, calipers and text": perturbations.burn_in_graphics,
    "Both planes frozen at 2 s": partial(perturbations.freeze_planes, start_s=2),
    "One plane frozen at 2 s": partial(perturbations.freeze_planes, start_s=2, plane_indices=(1,)),
    "Last second looped at 2 s": partial(perturbations.loop_last_second, start_s=2),
    "Same image in both planes": partial(perturbations.copy_plane_images, source_indices=(0, 0)),
    "Sagittal plane 0.4 s late": partial(perturbations.delay_plane, plane_index=1, delay_s=0.4),
    "Planes swapped": partial(perturbations.copy_plane_images, source_indices=(1, 0)),
    "Sagittal plane mirrored": partial(perturbations.mirror_plane, plane_index=1),
}
PERTURBED_CASES = ("paper-visible", "paper-two-bodies", "clinic-setup-error", "scanner-despeckled")
ABLATIONS = {
    "Loop closure on speckle": ("speckle_map", {"min_correlation": 2.0}),
    "Loop closure on anatomy": ("anatomy_map", {"min_correlation": 2.0}),
    "Keyframes (each frame against the last)": ("motion", {"max_latest_elevation_mm": 0.0}),
    "Suppression of shadow edges": ("gradient", {"shadow_coherence": math.inf}),
    "Intensity separation": ("tracks", {"separation_weight": 0.0}),
    "Bonus for pure speckle": ("tracks", {"homogeneity_bonus": 0.0}),
    "Rival hypotheses": ("tracks", {"max_hypothesis_count": 1}),
}
_build_short_case = partial(build_case, sample_clinic_settings, seconds=8)
HARD_CASES = {
    "60 Hz": partial(build_case, sample_paper_settings, fps=60, seconds=3),
    "Several small parts": partial(_build_short_case, shape="parts", shape_error_mm=0.3),
    "A forked vessel as the surrogate": partial(build_vessel_case, branch_count=3),
    "A straight vessel as the surrogate": partial(build_vessel_case, branch_count=2),
    "A 10 mm sphere": partial(_build_short_case, shape="ball", diameter_mm=10, shape_error_mm=0.3),
    "4 dB of contrast": partial(_build_short_case, echo_db=-4),
    "A model 2 mm from the true shape": partial(_build_short_case, shape_error_mm=2),
    "The probe over the ribs": partial(_build_short_case, beam=(0, -1, 0)),
    "No tumor in the images": partial(_build_short_case, echo_db=0, hu_offset=0, vessels=0),
}


def score_case(case, source, parameters=None):
    tracker = FusionTracker(
        case.model,
        case.truth.positions_ras[0] if source == "operator" else case.model.centroid_ras,
        parameters or FusionParameters(),
        is_start_confirmed=source == "operator",
        reference_volume=case.reference_volume if source == "reference" else None,
    )
    trajectory = Trajectory.from_estimates([tracker.step(pair) for pair in pair_by_time(case.recordings)])
    errors_mm = compare_trajectories(trajectory, case.truth).errors_mm
    return {
        **compute_tracking_metrics(trajectory, case.truth),
        "coverage": 100 * np.mean(errors_mm <= 2 * trajectory.sigmas_mm),
        "visible_count": int(trajectory.visible.sum()),
    }


def run_job(job):
    """Build one case, and return (table, row label, metrics) for each of its runs."""
    table, label, build, sources, is_ablated = job
    case = build()
    if table == "Perturbations":
        return [(table, name, score_case(perturb(case), "model")) for name, perturb in PERTURBATIONS.items()]
    case = perturbations.load_into_memory(Phantom(case.recordings, case.model, case.truth, case.reference_volume))
    results = [(table, f"{label} | {source}", score_case(case, source)) for source in sources]
    if is_ablated:
        results.append(("Ablation", "Nothing", results[-1][2]))
        defaults = FusionParameters()
        for name, (group, changes) in ABLATIONS.items():
            parameters = replace(defaults, **{group: replace(getattr(defaults, group), **changes)})
            results.append(("Ablation", name, score_case(case, sources[-1], parameters)))
    return results


def list_jobs(data):
    """Yield (table, row label, case builder, localization sources, whether to ablate) for each case."""
    held_out_seeds = range(HELD_OUT_SEED, HELD_OUT_SEED + 50)
    for use, subjects in (("held-out", resliced.HELD_OUT_SUBJECTS), ("tuning", resliced.TUNING_SUBJECTS)):
        for subject in subjects:
            builders = [partial(perturbations.load_case, path) for path in data.glob(f"real-ultrasound/{subject}-*")]
            builders += [
                partial(resliced.build_glioma_case, subject, seed) for seed in held_out_seeds[: 12 // len(subjects)]
            ]
            yield from (("Real tissue", f"Gliomas, {use} subjects", build, ALL_SOURCES, False) for build in builders)
    for seed in held_out_seeds:
        yield (
            "Real tissue",
            "Healthy liver, new positions",
            partial(resliced.build_tumor_free_case, seed),
            ["model"],
            False,
        )
    for seed in held_out_seeds[:12]:
        yield (
            "Real tissue",
            "Lesions painted into the liver",
            partial(resliced.build_painted_case, seed),
            ["operator", "model"],
            False,
        )
    for subject, use in (("102", "held-out"), ("118", "tuning")):
        for seed in held_out_seeds[:8]:
            build = partial(resliced.build_four_dct_case, subject, seed)
            yield "Real tissue", f"4DCT slices, {use} patient", build, ["operator", "reference"], False

    for path in sorted(data.glob("biplane/*")):
        build = partial(perturbations.load_case, path)
        yield "Simulations", f"`{path.name.split('-')[0]}-*`, tuned on", build, ["model"], False
        if path.name in PERTURBED_CASES:
            yield "Perturbations", "", build, ["model"], False
    for seed in held_out_seeds[:8]:
        yield "Simulations", "Paper-like, held out", partial(build_case, sample_paper_settings, seed), ["model"], False
        yield "Simulations", "Clinic-like, held out", partial(build_case, sample_clinic_settings, seed), ["model"], True
        yield (
            "Simulations",
            "Scanner-like, held out",
            partial(resliced.build_painted_case, seed, in_liver=False),
            ["model"],
            False,
        )
    for label, build in HARD_CASES.items():
        yield from (("Hard cases", label, partial(build, seed), ["model"], False) for seed in held_out_seeds[:4])


def summarize_runs(runs):
    values = {key: [run[key] for run in runs if run[key] is not None] for key in (*METRICS, "coverage")}
    means = [float(np.mean(column)) if column else None for column in values.values()]
    median_mm = float(np.median(values["mean_mm"])) if values["mean_mm"] else None
    return [len(runs), median_mm, *means, *(sum(run[key] for run in runs) for key in ("visible_count", "false_locks"))]


def main():
    tables = defaultdict(lambda: defaultdict(list))
    with ProcessPoolExecutor() as executor:
        for results in executor.map(run_job, list_jobs(require_data())):
            for table, label, metrics in results:
                tables[table][label].append(metrics)
    columns = ["Cases", "Median case (mm)", "Mean (mm)", "Bias-corrected (mm)", "Sensitivity (%)", "Within 2 sigma (%)"]
    for title, runs_by_label in tables.items():
        rows = [[*label.split(" | "), *summarize_runs(runs)] for label, runs in runs_by_label.items()]
        label_columns = ["Suite", "Localization"] if " | " in next(iter(runs_by_label)) else [title]
        digits = [0] * len(label_columns) + [0, 2, 2, 2, 1, 1, 0, 0]
        write_table("fusion", title, [*label_columns, *columns, "Visible frames", "False locks"], rows, digits=digits)


if __name__ == "__main__":
    main()
