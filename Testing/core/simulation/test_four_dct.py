import json
from functools import cache

import numpy as np
import pytest
from PIL import Image

import crosstrack
from crosstrack import InputError
from crosstrack.cli.main import main
from crosstrack.data import TumorModel, Volume
from crosstrack.data.recording import SequenceIndex
from crosstrack.data.volume import Phases
from crosstrack.io.phase_outlines import read_phase_structures
from crosstrack.io.results.simulation import write_volumes
from crosstrack.io.volumes import read_phases
from crosstrack.simulation.anatomy.synthetic_abdomen import build_synthetic_abdomen
from crosstrack.simulation.case import simulate_case
from crosstrack.simulation.phase_choice import find_reference_index, sort_by_phase
from crosstrack.simulation.settings import SimulationSettings
from crosstrack.simulation.summary import describe_case
from support.file_writers import compute_slice_contours, write_rtstruct
from support.known_motion import (
    compute_graded_scale,
    compute_insert_scale,
    generate_phases,
    insert_sphere,
    resample_volume,
)
from support.simulated import compute_centroid, read_ground_truth, read_sequence, write_volume

CENTER_RAS = np.array([55.0, 10, 15])
DISPLACEMENTS_MM = np.array([(0, 0, 0), (1, 2, -6), (2, 4, -13.0)])
FAST_OPTIONS = {"seconds": 3, "fps": 2, "period_s": 3, "beam": (0, -1, 0), "size": (64, 64)}


def resample_abdomen(axes_mm=((2, 0, 0), (0, 2, 0), (0, 0, 2.5)), shape=(44, 50, 50), offset=0):
    return resample_volume(build_synthetic_abdomen(), CENTER_RAS + offset, np.array(axes_mm), shape)


@cache
def generate_known_phases():
    """Three noisy phases, each on a grid of its own: axial, with permuted axes, and coarser with an offset."""
    grids = [
        resample_abdomen(),
        resample_abdomen([(0, -2, 0), (0, 0, 2), (-2.5, 0, 0)]),
        resample_abdomen(np.diag([2.4, 2.4, 3]), offset=3.3),
    ]
    return generate_phases(build_synthetic_abdomen(), CENTER_RAS, DISPLACEMENTS_MM, compute_graded_scale, 10, grids)


@pytest.fixture(scope="module")
def four_dct(tmp_path_factory):
    directory = tmp_path_factory.mktemp("4dct")
    for volume, percent in zip(generate_known_phases()[0].volumes, (0, 33, 67), strict=True):
        write_volume(directory / f"ct_{percent}%.nrrd", volume)
    return directory


def build_sphere_mask(center):
    return TumorModel.sphere(center, 20).mask


def test_simulate_recovers_known_motion_from_phases_on_different_grids(four_dct, tmp_path, capsys):
    centroids_ras = generate_known_phases()[1]
    outline = write_volume(tmp_path / "gtv.nrrd", build_sphere_mask(centroids_ras[1]))
    options = ["--reference-phase", "33%", "--seconds", "3", "--fps", "1", "--period-s", "3", "--size", "64", "64"]
    assert main(["simulate", "--4dct", str(four_dct), "--tumor", str(outline), *options, "--out", str(tmp_path)]) == 0

    assert np.linalg.norm(read_ground_truth(tmp_path)[:, 1:4] - centroids_ras[[1, 2, 0]], axis=1).max() < 0.5
    masks, affine, percents = read_sequence(tmp_path / "tumor-phases.seq.nrrd")
    assert percents.tolist() == [0, 33, 67]
    assert np.array([compute_centroid(mask, affine) for mask in masks]) == pytest.approx(centroids_ras, abs=0.5)
    description = json.loads((tmp_path / "simulation.json").read_text())
    assert description["truth_kind"] == "registration"
    assert all(0 < phase["inverse_inconsistency_mm"] < 0.5 for phase in description["phases"][::2])
    assert all(0 < abs(phase["volume_change_percent"]) < 10 for phase in description["phases"][::2])
    assert "only a reference" in capsys.readouterr().out
    assert (np.asarray(Image.open(tmp_path / "phases.png").convert("RGB")) == (230, 159, 0)).all(axis=-1).sum() > 1000


def test_phase_deformation_matches_ground_truth_between_phases():
    case = simulate_case(generate_known_phases()[0], CENTER_RAS, SimulationSettings(**FAST_OPTIONS, hu_offset=2000))
    assert np.linalg.norm(case.truth.positions_ras[::2] - generate_known_phases()[1], axis=1).max() < 0.5
    for time_s in (1.5, 2.0):
        volume = case.render_volume(time_s)
        measured_ras = compute_centroid(np.maximum(volume.voxels - 800, 0), volume.ijk_to_ras)
        assert np.linalg.norm(measured_ras - case.motion.compute_position(time_s)) < 0.2


def test_registration_recovers_moving_phantom_insert():
    phases, _ = generate_phases(
        insert_sphere(resample_abdomen(), CENTER_RAS, 30),
        CENTER_RAS,
        [(0, 0, 0), (0, 0, -19)],
        compute_insert_scale,
        10,
    )
    check = simulate_case(
        phases, TumorModel(build_sphere_mask(CENTER_RAS), "GTV", 0), SimulationSettings(**FAST_OPTIONS)
    ).phase_checks[1]
    assert check.centroid_ras - CENTER_RAS == pytest.approx((0, 0, -19), abs=0.3)


def test_simulate_case_rejects_registration_that_loses_lesion():
    phases = Phases((insert_sphere(resample_abdomen(), CENTER_RAS, 0), resample_abdomen()), (0, 50))
    with pytest.raises(InputError, match="registration failed: in phase 50%"):
        simulate_case(phases, TumorModel(build_sphere_mask(CENTER_RAS), "GTV", 0), SimulationSettings(**FAST_OPTIONS))


def test_simulate_case_uses_supplied_contours_where_registration_fails():
    phases = Phases((insert_sphere(resample_abdomen(), CENTER_RAS, 0), resample_abdomen()), (0, 50))
    contours = [TumorModel(build_sphere_mask(np.add(CENTER_RAS, (0, 0, s_mm)))) for s_mm in (0, -8)]

    case = simulate_case(phases, contours[0], SimulationSettings(**FAST_OPTIONS), reference_phase=0, outlines=contours)

    assert case.motion.compute_position(1.5) == pytest.approx(np.add(CENTER_RAS, (0, 0, -8)))
    assert case.motion.to_reference(np.zeros((1, 3)), 1.5)[0] == pytest.approx((0, 0, 8))
    assert any("registration failed" in text and "phase 50%" in text for text in describe_case(case)["warnings"])


def test_simulate_takes_ground_truth_from_supplied_contours(four_dct, tmp_path):
    contoured_ras = generate_known_phases()[1] + [(0, 0, 0), (0, 0, 1), (5, 0, 0)]
    for index, center_ras in enumerate(contoured_ras):
        write_volume(tmp_path / f"gtv{index}.nrrd", build_sphere_mask(center_ras))
    case = crosstrack.simulate(four_dct=four_dct, outlines=[tmp_path], **FAST_OPTIONS)
    assert case.truth.positions_ras[::2] == pytest.approx(contoured_ras, abs=0.2)
    assert describe_case(case)["truth_kind"] == "outlines"
    assert describe_case(case)["warnings"][-1].endswith("propagated contour in phase 67%.")


@pytest.mark.parametrize("layout", ["numbered files", "files by percent", "segments", "sequence"])
def test_sort_by_phase_orders_contours_of_every_file_layout(tmp_path, layout):
    centroids_ras, percents = CENTER_RAS + DISPLACEMENTS_MM, (5, 40, 70)
    if layout == "segments":
        rois = {f"GTV {percents[n]}%": compute_slice_contours(build_sphere_mask(centroids_ras[n])) for n in (2, 0, 1)}
        paths = [
            write_rtstruct(
                tmp_path / "rs.dcm", {"Liver": compute_slice_contours(build_sphere_mask(CENTER_RAS)), **rois}
            )
        ]
    elif layout == "sequence":
        masks = [insert_sphere(resample_abdomen(), center_ras, 9000) for center_ras in centroids_ras]
        masks = [Volume(mask.voxels > 4500, mask.ijk_to_ras) for mask in masks]
        write_volumes(tmp_path / "gtv.seq.nrrd", masks[0], masks, SequenceIndex(("0", "1", "2")))
        paths = [tmp_path / "gtv.seq.nrrd"]
    else:
        names = ("8", "9", "10") if layout == "numbered files" else ("5%", "40%", "70%")
        paths = sorted(
            write_volume(tmp_path / f"gtv_{n}.nrrd", build_sphere_mask(p))
            for n, p in zip(names, centroids_ras, strict=True)
        )
    outlines = sort_by_phase(
        Phases((resample_abdomen(),) * 3, percents), read_phase_structures(paths, None, None, None)
    )
    assert np.array([outline.centroid_ras for outline in outlines]) == pytest.approx(centroids_ras, abs=0.3)


@pytest.mark.parametrize(
    ("name", "options", "expected_message"),
    [
        ("gtv.nrrd", {}, "Specify the reference phase, one of 0, 33, 67"),
        ("gtv.nrrd", {"reference_phase": 50}, "no phase 50%"),
        ("gtv_33%.nrrd", {"reference_phase": 0}, "contoured on phase 33%"),
        ("gtv_33%.nrrd", {"amplitude_mm": (0, 0, 5)}, "no effect with a 4DCT"),
    ],
)
def test_simulate_rejects_missing_or_conflicting_4dct_options(four_dct, tmp_path, name, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        crosstrack.simulate(
            four_dct=four_dct, tumor=write_volume(tmp_path / name, build_sphere_mask(CENTER_RAS)), **options
        )


def test_simulate_requires_reference_phase_for_conflicting_labels(four_dct, tmp_path):
    path = write_rtstruct(
        tmp_path / "rs.dcm",
        {"GTV 0%": compute_slice_contours(build_sphere_mask(CENTER_RAS))},
        StructureSetLabel="CT 67%",
    )
    with pytest.raises(InputError, match="Specify the reference phase"):
        crosstrack.simulate(four_dct=four_dct, tumor=path)


def test_find_reference_index_uses_phase_of_contour():
    assert (
        find_reference_index(
            Phases((resample_abdomen(),) * 3, (0, 30, 60)),
            TumorModel(build_sphere_mask(CENTER_RAS), "", 60),
            None,
            required=True,
        )
        == 2
    )


def test_sort_by_phase_rejects_missing_contour():
    with pytest.raises(InputError, match="each of the phases 0, 30, 60; 2 were given"):
        sort_by_phase(Phases((resample_abdomen(),) * 3, (0, 30, 60)), [TumorModel(build_sphere_mask(CENTER_RAS))] * 2)


def test_phase_deformation_follows_diaphragm_of_real_4dct(data):
    real = read_phases(data / "4dct" / "lung-base.seq.nrrd")
    phases = Phases((real.volumes[3], real.volumes[7]), (30, 70))
    columns = np.moveaxis(np.mgrid[-75:-34:8, -80:-39:8, 10:70:0.1], 0, -1)
    case = simulate_case(phases, (-55, -60, 24), SimulationSettings(**FAST_OPTIONS))
    volumes = (*phases.volumes, case.render_volume(0.4 * 3))
    first, second, simulated = (0.1 * np.argmax(volume.sample(columns) < -200, axis=-1) for volume in volumes)
    assert np.median(first - second) > 6
    assert np.abs(simulated - second).mean() < 0.5
    assert 6 < 24 - case.motion.compute_position(0.4 * 3)[2] < 11
    assert case.phase_checks[1].inconsistency_mm < 0.5
