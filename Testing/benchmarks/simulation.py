"""The simulator: time and memory, ground truth error, image statistics beside a real sweep, shadows and depth."""

import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import crosstrack
from crosstrack.data import Volume
from crosstrack.io.volumes import read_volume
from crosstrack.simulation.anatomy.synthetic_abdomen import EXAMPLE, LIVER_RAS, build_synthetic_abdomen
from crosstrack.simulation.case import render_preview, simulate_case
from crosstrack.simulation.settings import LESIONS, SimulationSettings
from support.known_motion import resample_volume
from support.simulated import measure_saved_4dct_errors_mm, measure_speckle, write_volume

from .common import VALIDATION_DIRECTORY, measure_crosstrack, require_data, write_table

PAGE = "simulation"
MID_LIVER_RAS = (62, 14, -240)
SHADOW_SITES_RAS = {"Mid-liver": MID_LIVER_RAS, "Lateral": (85, 20, -255), "Posterior": (60, -10, -255)}
SWEEP_PIXEL_MM = 0.31482
SWEEP_VIDEO = slice(64677, 64677 + 1595427)
# Frame, row and column of model-labelled patches of homogeneous liver in the real sweep, 50 to 80 mm deep.
SWEEP_PATCHES = [(45, 230, 370), (45, 150, 330), (60, 200, 350), (130, 150, 430), (130, 190, 480)]
PATCH_SIZE = 56
INTENSITY_PER_DB = 255 / SimulationSettings().dynamic_range_db


def main():
    data = require_data()
    ct = read_volume(data / "ct" / "abdomen.nii.gz")
    with tempfile.TemporaryDirectory() as work_directory:
        for report in (report_image_statistics, report_ground_truth_error, report_costs):
            report(data, ct, Path(work_directory))
    report_rib_shadows(ct)
    report_depth_dependence()
    write_figure()


def report_costs(data, ct, work_directory):
    lung, large = data / "rtstruct", Volume(ct.voxels.repeat(10, axis=0), ct.ijk_to_ras @ np.diag([1, 1, 0.1, 1]))
    abdomen = ("--ct", data / "ct" / "abdomen.nii.gz", "--at", *MID_LIVER_RAS)
    inputs = {
        "CT of 11 million voxels": abdomen,
        "CT of 114 million voxels": ("--ct", write_volume(work_directory / "large.nrrd", large), *abdomen[2:]),
        "Lung CT in DICOM, a 358 ml RTSTRUCT": ("--ct", lung / "ct", "--tumor", *lung.glob("*.dcm")),
    }
    rows, duration_s = [], 10
    for name, arguments in inputs.items():
        command = ("simulate", *arguments, "--out", work_directory / "case", "--seconds")
        startup, cost = (measure_crosstrack(*command, seconds) for seconds in (0.1, duration_s + 0.1))
        pair_ms = cost.compute_ms_per_item(startup, 30 * duration_s)
        rows.append((name, startup.cpu_s, pair_ms, 1000 / 30 / pair_ms, cost.peak_mb))
    header = ("Input", "Start-up (s)", "Per frame pair (ms)", "Speed relative to real time", "Memory (MB)")
    write_table(PAGE, "cost", header, rows, digits=(0, 1, 1, 1, 0))


def report_ground_truth_error(data, ct, work_directory):
    cropped_ct = resample_volume(ct, MID_LIVER_RAS, ct.ijk_to_ras[:3, :3].T, (40, 130, 130))
    path = write_volume(work_directory / "part.nrrd", cropped_ct)
    trace = {"trace": data / "traces" / "liver" / "LiverTraj_Erratic70s_robot.txt", "trace_columns": "time,r,s,a"}
    strain = {"rotation_deg": (4, 0, 3), "stretch_percent": (0, 0, 8)}
    runs = {
        "Ball, the default curve": {},
        "V, a patient's trace": {"shape": "v", "diameter_mm": 32, "seconds": 20, **trace},
        "Pear with rotation and stretch": {"shape": "pear", "diameter_mm": 30, **strain},
    }
    rows, directory = [], work_directory / "saved"
    for name, options in runs.items():
        crosstrack.simulate(
            path, at=MID_LIVER_RAS, **options, fps=3, mode="ct", hu_offset=2000, save_4dct=True, out=directory
        )
        errors_mm = measure_saved_4dct_errors_mm(directory)
        rows.append((name, errors_mm.mean(), errors_mm.max()))
    write_table(PAGE, "ground truth", ("Case", "Mean (mm)", "Maximum (mm)"), rows, digits=3)


def report_image_statistics(data, ct, work_directory):
    (work_directory / "sweep.h264").write_bytes((data / "us-liver" / "liver_sweep.imf").read_bytes()[SWEEP_VIDEO])
    video = cv2.VideoCapture(str(work_directory / "sweep.h264"))
    frames = [video.read()[1][..., 0] for _ in range(max(SWEEP_PATCHES)[0] + 1)]
    real = [frames[n][row : row + PATCH_SIZE, column : column + PATCH_SIZE] for n, row, column in SWEEP_PATCHES]
    settings = SimulationSettings(echo_db=0, pixel_mm=SWEEP_PIXEL_MM, size=(PATCH_SIZE, PATCH_SIZE), seconds=1)
    # The sweep's probe is curved. The matrix probe finds the shortest path, which is as deep as the real patches.
    settings = replace(settings, probe_pose=simulate_case(ct, MID_LIVER_RAS).placement.to_pose(), transducer="curved")
    cases = [simulate_case(ct, MID_LIVER_RAS, replace(settings, seed=seed)) for seed in range(4)]

    def render_patches(**changes):
        return [case.with_settings(**changes).create_renderer(index)(0.5) for case in cases for index in (0, 1)]

    default = render_patches()
    gain_db = round((np.mean(real) - np.mean(default)) / INTENSITY_PER_DB)
    patches_by_name = {
        "Real sweep": real,
        "Simulated": default,
        f"Simulated, `--gain-db {gain_db}`": render_patches(gain_db=gain_db),
        "Simulated, no speckle filter": render_patches(speckle_filter=0),
    }
    rows = []
    for name, patches in patches_by_name.items():
        *sizes_mm, intensity_sd = measure_speckle(patches, SWEEP_PIXEL_MM)
        rows.append((name, *sizes_mm, np.mean(patches), intensity_sd, *np.percentile(patches, (5, 95))))
    header = ("Liver", "Axial size (mm)", "Lateral size (mm)", "Mean gray", "SD", "5th percentile", "95th percentile")
    write_table(PAGE, "image statistics", header, rows, digits=(0, 2, 2, 0, 1, 0, 0))


def find_axis_through_rib(ct, center_ras):
    """Return the direction, from the patient's right, for which the most rays to the tumor cross 300 HU or more."""
    azimuths, elevations = np.radians(np.mgrid[-10:60:3, -30:30:3]).reshape(2, -1, 1)
    directions = np.hstack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    starts_ras = center_ras + 4 * np.vstack([np.eye(3), -np.eye(3)])
    hu = ct.sample(starts_ras[:, None] + directions[:, None, None] * np.arange(10, 90)[:, None])
    return -directions[np.sum(hu > 300, axis=-1).clip(max=3).sum(axis=1).argmax()]


def report_rib_shadows(ct):
    rows = []
    for name, center_ras in SHADOW_SITES_RAS.items():
        levels_db = []
        for beam in (None, find_axis_through_rib(ct, center_ras)):
            case = simulate_case(ct, center_ras, SimulationSettings(beam=beam, diameter_mm=15, fps=1, seconds=1))
            pixels = [case.create_renderer(index)(0.0)[case.compute_cross_section(index, 0.0)] for index in (0, 1)]
            levels_db += [case.fields_of_view[0].pose.depth_mm, np.concatenate(pixels).mean() / INTENSITY_PER_DB]
        rows.append((name, *levels_db, levels_db[1] - levels_db[3]))
    header = ("Site", "Window: depth (mm)", "Level (dB)", "Rib: depth (mm)", "Level (dB)", "Difference (dB)")
    write_table(PAGE, "shadows", header, rows, digits=(0, 0, 1, 0, 1, 1))


def report_depth_dependence():
    voxels = np.full((40, 90, 40), 60, np.int16)
    voxels[:, :5] = -1000
    block = Volume(voxels, np.diag([3.0, -3, 3, 1]))
    rows = []
    for depth_mm in (50, 90, 130, 170):
        settings = SimulationSettings(beam=(0, -1, 0), size=(64, 64), amplitude_mm=(0, 0, 0), echo_db=0, seconds=1)
        case = simulate_case(block, (60, -13.5 - depth_mm, 60), settings)
        liver, lesion = (
            np.array([case.with_settings(echo_db=echo_db).create_renderer(index)(0.5) for index in (0, 1)], float)
            for echo_db in (0, -10)
        )
        contrast_db = (lesion - liver)[:, case.compute_cross_section(0, 0.5)].mean() / INTENSITY_PER_DB
        rows.append((depth_mm, *measure_speckle(liver, settings.pixel_mm)[:2], liver.mean(), contrast_db))
    header = ("Depth (mm)", "Axial size (mm)", "Lateral size (mm)", "Mean gray", "Displayed contrast (dB)")
    write_table(PAGE, "depth", header, rows, digits=(0, 2, 2, 0, 1))


def write_figure():
    """Write the manual's image: the example's planes and another transducer, above the lesion presets."""
    abdomen, settings = build_synthetic_abdomen(), replace(EXAMPLE, setup_error_mm=(0, 0, 0))
    sectors = [frame.pixels for frame in render_preview(abdomen, LIVER_RAS, settings)]
    sectors.append(
        render_preview(abdomen, LIVER_RAS, replace(settings, transducer="matrix", beam=(-1, -1.3, 0.1)))[1].pixels
    )
    close_up = replace(settings, shape="ball", pixel_mm=0.2, size=(288, 288))
    lesions = [render_preview(abdomen, LIVER_RAS, replace(close_up, lesion=name))[0].pixels for name in LESIONS]
    figure = Image.new("L", (4 * 296, 620))
    for row_y, images in ((8, sectors), (326, lesions)):
        for index, pixels in enumerate(images):
            center_x = (index + 0.5) * figure.width / len(images)
            figure.paste(Image.fromarray(pixels), (round(center_x - pixels.shape[1] / 2), row_y))
    figure.save(VALIDATION_DIRECTORY.parent / "images" / "simulation.png", optimize=True)


if __name__ == "__main__":
    main()
