"""4DCT phase registration: landmark error beside elastix, known motion, failure detection and cost."""

import csv
import resource
import time
from functools import partial

import itk
import numpy as np
from scipy import ndimage

from crosstrack.data import TumorModel, Volume
from crosstrack.data.affine import transform_points, translation
from crosstrack.data.volume import Phases
from crosstrack.io.volumes import read_phases, read_volume
from crosstrack.simulation.motion.analysis import analyze_motion
from support import known_motion

from .common import require_data, write_table

REFERENCE_PERCENT = 50
DISPLACEMENT_MM = np.array([2, 4, -15])
ELASTIX_GRID_SPACING_MM = 15.0


def main():
    data = require_data()
    report_landmarks(data)
    report_known_motion(data)
    report_failure_detection(data)


def read_landmarks(directory, prefix=""):
    """Return the phases and the (phases, n, 3) landmarks whose names start with `prefix`."""
    phases = read_phases(directory / "phases")
    with (directory / "landmarks.csv").open(encoding="utf-8") as file:
        rows = sorted(
            (row for row in csv.DictReader(file) if row["name"].startswith(prefix)), key=lambda row: row["name"]
        )
    landmarks_ras = [
        [[row["r_mm"], row["a_mm"], row["s_mm"]] for row in rows if float(row["phase_percent"]) == percent]
        for percent in phases.percents
    ]
    return phases, np.array(landmarks_ras, float)


def propagate_with_crosstrack(phases, reference_index, points_ras):
    analysis = analyze_motion(phases, points_ras=points_ras, reference_phase=phases.percents[reference_index])
    return analysis.point_trajectories_ras


def propagate_with_elastix(phases, reference_index, points_ras, *, use_lung_mask):
    """Use elastix's default B-spline parameters with normalized correlation, in RAS."""

    def convert_to_image(volume, voxels):
        image = itk.image_from_array(np.ascontiguousarray(voxels))
        image.SetSpacing(volume.spacing_mm.tolist())
        image.SetOrigin(volume.ijk_to_ras[:3, 3].tolist())
        image.SetDirection(itk.matrix_from_array(np.ascontiguousarray(volume.ijk_to_ras[:3, :3] / volume.spacing_mm)))
        return image

    parameters = itk.ParameterObject.New()
    parameters.AddParameterMap(parameters.GetDefaultParameterMap("bspline", 4, ELASTIX_GRID_SPACING_MM))
    parameters.SetParameter(0, "Metric", ["AdvancedNormalizedCorrelation", "TransformBendingEnergyPenalty"])
    parameters.SetParameter(0, "MaximumNumberOfIterations", "500")
    parameters.SetParameter(0, "ImageSampler", "RandomSparseMask" if use_lung_mask else "RandomCoordinate")
    parameters.SetParameter(0, "WriteResultImage", "false")
    images = [convert_to_image(volume, volume.voxels.astype(np.float32)) for volume in phases.volumes]
    reference, trajectories_ras = phases.volumes[reference_index], np.array([points_ras] * len(images))
    for index in np.delete(np.arange(len(images)), reference_index):
        method = itk.ElastixRegistrationMethod.New(images[reference_index], images[index], parameter_object=parameters)
        if use_lung_mask:
            method.SetFixedMask(convert_to_image(reference, segment_lungs(reference, points_ras).astype(np.uint8)))
        method.Update()
        transform = method.GetCombinationTransform()
        trajectories_ras[index] = [list(transform.TransformPoint(point.tolist())) for point in points_ras]
    return trajectories_ras


def segment_lungs(ct, seeds_ras):
    """Return the low-density components around `seeds_ras`, closed over the vessels."""
    labels, _ = ndimage.label(ndimage.binary_opening((ct.voxels < -400) & (ct.voxels > -1024)))
    seed_kji = np.rint(transform_points(ct.ras_to_ijk, seeds_ras)).astype(int).T[::-1]
    seed_labels = ndimage.maximum_filter(labels, 3)[tuple(seed_kji)]
    return ndimage.binary_closing(np.isin(labels, seed_labels[seed_labels > 0]), iterations=3)


def report_landmarks(data):
    lung_pair, markers = (
        read_landmarks(data / "4dct" / "learn2reg-1"),
        read_landmarks(data / "4dct" / "4d-lung-p102", "Marker"),
    )
    phases, landmarks_ras = markers
    marker_pair = Phases(phases.volumes[::5], phases.percents[::5]), landmarks_ras[::5]
    masked, unmasked = (partial(propagate_with_elastix, use_lung_mask=flag) for flag in (True, False))
    runs = [
        ("Patient 102, all phases", "CrossTrack", markers, REFERENCE_PERCENT, propagate_with_crosstrack),
        ("Patient 102, exhale to inhale", "CrossTrack", marker_pair, REFERENCE_PERCENT, propagate_with_crosstrack),
        ("Learn2Reg, inhale to exhale", "CrossTrack", lung_pair, 0, propagate_with_crosstrack),
        ("Learn2Reg, exhale to inhale", "CrossTrack", lung_pair, REFERENCE_PERCENT, propagate_with_crosstrack),
        ("Learn2Reg, exhale to inhale", "elastix, lung mask", lung_pair, REFERENCE_PERCENT, masked),
        ("Patient 102, exhale to inhale", "elastix", marker_pair, REFERENCE_PERCENT, unmasked),
    ]
    write_table(
        "motion",
        "Landmarks",
        (
            "Data",
            "Method",
            "Initial (mm)",
            "Mean (mm)",
            "Median (mm)",
            "Maximum (mm)",
            "CPU time (s)",
            "Process peak (MB)",
        ),
        (measure_landmark_errors(*run) for run in runs),
        digits=(0, 0, 2, 2, 2, 1, 0, 0),
    )


def measure_landmark_errors(name, method, dataset, reference_percent, propagate):
    phases, landmarks_ras = dataset
    reference_index, start_s = phases.percents.index(reference_percent), time.process_time()
    trajectories_ras = propagate(phases, reference_index, landmarks_ras[reference_index])
    cpu_s, peak_mb = time.process_time() - start_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    initial_mm, errors_mm = (
        np.delete(np.linalg.norm(estimate_ras - landmarks_ras, axis=-1), reference_index, axis=0)
        for estimate_ras in (landmarks_ras[reference_index], trajectories_ras)
    )
    return name, method, initial_mm.mean(), errors_mm.mean(), np.median(errors_mm), errors_mm.max(), cpu_s, peak_mb


def report_known_motion(data):
    abdomen, lung = read_volume(data / "ct" / "abdomen.nii.gz"), read_volume(data / "rtstruct" / "ct")
    abdomen = known_motion.resample_volume(
        abdomen, abdomen.corners_ras.mean(axis=0), np.diag([1.4, -1.4, 2.5]), (88, 159, 203)
    )
    dome = read_phases(data / "4dct" / "lung-base.seq.nrrd").volumes[5]
    sites = {
        "Liver, contrast agent": (abdomen, (50, 10, -205)),
        "Liver, no contrast agent": (dome, (-60, -50, 40)),
        "Lung tumor": (lung, (85, -5, -30)),
    }
    motions = {
        "Graded, 16 mm": (known_motion.compute_graded_scale, DISPLACEMENT_MM),
        "Local, 16 mm": (known_motion.compute_local_scale, DISPLACEMENT_MM),
        "Graded, 39 mm": (known_motion.compute_graded_scale, 2.5 * DISPLACEMENT_MM),
    }
    rows = [
        (name, *(measure_centroid_error_mm(*site, *motion) for motion in motions.values()))
        for name, site in sites.items()
    ]
    write_table("motion", "Known motion", ("Site", *motions), rows)


def measure_centroid_error_mm(ct, center_ras, compute_scale, displacement_mm):
    phases, centroids_ras = known_motion.generate_phases(
        ct, center_ras, [(0, 0, 0), displacement_mm], compute_scale, 20
    )
    contour = analyze_motion(phases, TumorModel.sphere(center_ras, 20), reference_phase=0).contours[1]
    return float(np.linalg.norm(contour.centroid_ras - centroids_ras[1]))


def report_failure_detection(data):
    """Register locally around single landmarks, in both directions, and then with corrupted phases."""
    phases, landmarks_ras = read_landmarks(data / "4dct" / "learn2reg-1")
    inhale, exhale = phases.volumes
    corrupted = {
        "Phase mirrored": Volume(inhale.voxels[:, :, ::-1], inhale.ijk_to_ras),
        "Phase shifted by 70 mm": Volume(inhale.voxels, translation((0, 0, -70)) @ inhale.ijk_to_ras),
    }
    rows = [
        ("Exhale to inhale", *measure_local_errors(exhale, inhale, landmarks_ras[1, ::9], landmarks_ras[0, ::9])),
        ("Inhale to exhale", *measure_local_errors(inhale, exhale, landmarks_ras[0, 4::9], landmarks_ras[1, 4::9])),
    ]
    for name, volume in corrupted.items():
        rows.append((name, *measure_local_errors(exhale, volume, landmarks_ras[1, ::27], np.full((3, 3), np.nan))))
    write_table(
        "motion", "Failure detection", ("Pair", "Targets", "Rejected", "Accepted: mean (mm)", "Maximum (mm)"), rows
    )


def measure_local_errors(reference, phase, centers_ras, expected_ras):
    analyses = (
        analyze_motion(Phases((reference, phase), (0, 50)), TumorModel.sphere(center, 16), reference_phase=0)
        for center in centers_ras
    )
    centroids_ras = np.array([analysis.contours[1].centroid_ras for analysis in analyses])
    is_accepted = np.isfinite(centroids_ras[:, 0])
    errors_mm = np.linalg.norm(centroids_ras - expected_ras, axis=1)[is_accepted]
    statistics = (errors_mm.mean(), errors_mm.max()) if errors_mm.size else (None, None)
    return len(centers_ras), int((~is_accepted).sum()), *statistics


if __name__ == "__main__":
    main()
