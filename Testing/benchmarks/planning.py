"""Probe planning: an independent ray cast of its placements, its predictions by site, and its speed."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from crosstrack import TumorModel, Volume, read_model
from crosstrack.io.images.nrrd_writer import write_volume
from crosstrack.io.volumes import read_volume
from crosstrack.planning.planner import create_plan, prepare_search
from crosstrack.planning.settings import PlanSettings
from crosstrack.simulation.acoustic_window.results import Exclusion
from crosstrack.simulation.case import simulate_case
from crosstrack.simulation.settings import SimulationSettings
from support import planning as support

from .common import measure_crosstrack, require_data, write_table

LIVER_RAS = (62.0, 14.0, -240.0)
CHEST_LIVER_RAS = (88.0, 10.0, -270.0)
STATIC_FIELDS = (180, 220, 260, 20)
SITES = {
    "Shallow liver": (55, 60, -255),
    "Mid-liver": LIVER_RAS,
    "Posterior liver": (40, -45, -250),
    "Liver dome": (50, -20, -205),
    "Lung": (70, -40, -160),
}


def iter_ray_cast_cases(data):
    """Yield a name, the CT to plan on, the CT without devices, the tumor, and the gantry angles."""
    abdomen, liver = read_volume(data / "ct/abdomen.nii.gz"), TumorModel.sphere(LIVER_RAS, 20)
    for name, site_ras in SITES.items():
        yield f"Abdomen, {name.lower()}", abdomen, abdomen, TumorModel.sphere(site_ras, 20), STATIC_FIELDS
    yield "Abdomen, full arc", abdomen, abdomen, liver, range(0, 360, 2)
    _, a, s = support.compute_coordinates(abdomen)
    variations = {
        "sheet 6 mm above the skin": support.add_layer(abdomen, 6, 2, 0, a > 0),
        "3 mm mask, 2 mm above the skin": support.add_layer(abdomen, 2, 3, 150, a > 0),
        "10 mm plate on the best window": support.add_layer(abdomen, 0, 10, 130, (a > 30) & (np.abs(s + 245) < 25)),
        "field of view cut, padded with air": support.limit_field_of_view(abdomen, (-15, 0), 125, -1000),
        "sagittal voxel order": support.permute_axes(abdomen),
    }
    for name, ct in variations.items():
        yield f"Abdomen, {name}", ct, abdomen, liver, STATIC_FIELDS
    oblique = support.rotate_volume(abdomen, LIVER_RAS, (12, 8, 15))
    yield "Abdomen, oblique grid", oblique, oblique, liver, STATIC_FIELDS

    chest, liver = read_volume(data / "slicer/CTChest4.nrrd"), TumorModel.sphere(CHEST_LIVER_RAS, 20)
    yield "Thorax with couch, 10 mm slices, liver", chest, chest, liver, STATIC_FIELDS
    yield "Same, arm at the side", support.add_arm(chest, (185, 20)), chest, liver, ()
    cushion_region = support.compute_coordinates(chest)[1] < 50
    yield "Same, vacuum cushion", support.add_layer(chest, 0, 40, -900, cushion_region), chest, liver, ()
    for phase, site_ras in (("00", (220, 130, 35)), ("50", (220, 130, 120))):
        thorax = read_volume(data / f"4dct/learn2reg-1/phases/phase-{phase}.nrrd")
        yield (
            f"Second thorax, phase {phase}, below the diaphragm",
            thorax,
            thorax,
            TumorModel.sphere(site_ras, 20),
            STATIC_FIELDS,
        )
    thorax = read_volume(data / "rtstruct/ct")
    yield "Cropped thorax, lung tumor at the chest wall", thorax, thorax, read_model(data / "rtstruct/mask.nii.gz"), ()


def write_ray_cast_table(data):
    rows = []
    for name, ct, bare_ct, model, angles_deg in iter_ray_cast_cases(data):
        settings = PlanSettings(arc=[(181, 179)]) if len(angles_deg) > 10 else PlanSettings(gantry_angles=angles_deg)
        windows = prepare_search(ct, model, settings).search.find_windows()
        results = [
            support.cast_independent_rays(bare_ct, model.centroid_ras, window.to_dict(), angles_deg)
            for window in windows
        ]
        values = [None] * 5
        if results:
            skin_errors_mm, min_hu, max_hu, axis_distances_mm = zip(*results, strict=True)
            axis_distance_mm = min(axis_distances_mm) if angles_deg else None
            values = [windows[0].depth_mm, max(skin_errors_mm), min(min_hu), max(max_hu), axis_distance_mm]
        rows.append([name, len(windows), sum(bool(result.is_valid) for result in results), *values])
    header = ["Case", "Placements", "Confirmed", "Depth of the best (mm)", "Skin error (mm)", "Lowest HU", "Highest HU"]
    write_table("planning", "ray-cast", [*header, "To beam axis (mm)"], rows, digits=[0, 0, 0, 0, 1, 0, 0, 0])


def write_site_table(ct):
    rows = []
    for name, site_ras in SITES.items():
        plan = create_plan(ct, TumorModel.sphere(site_ras, 20), PlanSettings(placement_count=1))
        values = [None] * 5
        if plan.placements:
            window, prediction = plan.placements[0].window, plan.placements[0].prediction
            values = [window.depth_mm, 100 * window.shadow_fraction, prediction.mean_mm, prediction.duty_cycle_percent]
            values.append(prediction.min_contrast_db)
        rows.append([name, plan.headline, *values])
    header = ["Site", "Verdict", "Depth (mm)", "In shadow (%)", "Mean error (mm)", "Duty cycle (%)"]
    write_table("planning", "sites", [*header, "Lowest contrast (dB)"], rows, digits=[0, 0, 0, 0, 2, 0, 0])


def write_shadow_table(ct):
    """Compare the best window with the position, of those at a similar depth, that bone shadows most."""
    model = TumorModel.sphere(LIVER_RAS, 10)
    search = prepare_search(ct, model, PlanSettings(amplitude_mm=(0, 0, 0))).search
    clear = search.find_windows(1)[0]
    blocked = map(search.assess_point, search.skin_map.points_ras[search.skin_map.exclusions == Exclusion.BONE][::3])
    rib = max(blocked, key=lambda window: window.shadow_fraction - abs(window.depth_mm - clear.depth_mm) / 100)
    rows, levels_db = [], []
    for name, window in (("Best window", clear), ("Behind a rib", rib)):
        settings = SimulationSettings(seconds=1, fps=1, echo_db=0, probe_pose=window.placement.to_pose())
        case = simulate_case(ct, model, settings)
        levels = [next(iter(case.recordings[index])).pixels[case.compute_cross_section(index, 0)] for index in (0, 1)]
        levels_db.append(float(np.concatenate(levels).mean()) * settings.dynamic_range_db / 255)
        rows.append([name, window.depth_mm, 100 * window.shadow_fraction, levels_db[-1] - levels_db[0]])
    header = ["Placement", "Depth (mm)", "Predicted shadow (%)", "Displayed tumor level (dB)"]
    write_table("planning", "shadow", header, rows, digits=0)


def write_speed_table(abdomen):
    """Extend the abdomen to the size of a planning CT, with 0.98 mm pixels and noisy air."""
    scale = 0.98 / abdomen.spacing_mm[0]
    voxels = np.pad(
        ndimage.zoom(abdomen.voxels.clip(-1000), (1, 1 / scale, 1 / scale), order=1),
        ((11, 11), (0, 0), (0, 0)),
        "reflect",
    )
    padding = [(0, 0), *(((512 - size) // 2, (513 - size) // 2) for size in voxels.shape[1:])]
    voxels = np.pad(voxels, padding, constant_values=-1000)
    voxels += np.random.default_rng(0).integers(-8, 9, voxels.shape, np.int16)
    index_map = np.diag([scale, scale, 1, 1])
    index_map[:3, 3] = -scale * padding[2][0], -scale * padding[1][0], -11
    ct, model = Volume(voxels, abdomen.ijk_to_ras @ index_map), TumorModel.sphere(LIVER_RAS, 20)
    start_s = time.process_time()
    prepare_search(ct, model, PlanSettings(gantry_angles=STATIC_FIELDS)).search.find_windows()
    search_s = time.process_time() - start_s
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_volume(directory / "ct.nrrd", ct)
        write_volume(directory / "tumor.nrrd", replace(model.mask, voxels=model.mask.voxels.astype(np.uint8)))
        inputs = ["--ct", directory / "ct.nrrd", "--tumor", directory / "tumor.nrrd", "--gantry-angles", *STATIC_FIELDS]
        cost = measure_crosstrack("plan", *inputs, "--out", directory / "plan")
    rows = [["Body surface and search", search_s, None], ["Whole command, three placements", cost.cpu_s, cost.peak_mb]]
    write_table("planning", "speed", ["Step", "CPU time (s)", "Peak memory (MB)"], rows, digits=[0, 1, 0])


def main():
    data = require_data()
    abdomen = read_volume(data / "ct/abdomen.nii.gz")
    write_ray_cast_table(data)
    write_site_table(abdomen)
    write_shadow_table(abdomen)
    write_speed_table(abdomen)


if __name__ == "__main__":
    main()
