"""Random cases from the product's simulator. Seeds below `HELD_OUT_SEED` were used for tuning."""

import dataclasses
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from crosstrack import Trace, TumorModel, Volume, read_trace
from crosstrack.data.affine import translation
from crosstrack.io.volumes import read_volume
from crosstrack.simulation.anatomy.synthetic_abdomen import LIVER_RAS, build_synthetic_abdomen
from crosstrack.simulation.case import simulate_case
from crosstrack.simulation.settings import LESIONS, SimulationSettings
from support.phantom import Phantom
from support.shared_data import DATA

HELD_OUT_SEED = 4000
_DIAMETER_RANGES_MM = {"ball": (14, 26), "pear": (24, 32), "v": (26, 34), "two-bodies": (26, 34)}


@cache
def _load_anatomies():
    """Return each CT with a point in its liver."""
    patient = read_volume(DATA / "ct" / "abdomen.nii.gz"), np.array([62, 14, -240])
    return patient, (build_synthetic_abdomen(), np.array(LIVER_RAS))


@cache
def _load_traces():
    paths = sorted((DATA / "traces" / "liver").glob("*.txt")) + sorted((DATA / "traces" / "6dof").glob("*[0-9].txt"))
    return [read_trace(path, "time,r,s,a") for path in paths]


def sample_trace(rng, seconds):
    """Return a random interval of a patient's trace that starts near the middle of its motion."""
    traces = [trace for trace in _load_traces() if trace.duration_s > seconds + 4]
    trace = traces[rng.integers(len(traces))]
    times_s = np.arange(0, seconds + 0.5, 0.2)
    intervals = [trace.at(rng.uniform(3, trace.duration_s - seconds - 1) + times_s) for _ in range(6)]
    return Trace(times_s, min(intervals, key=lambda points: np.linalg.norm(points[0] - np.median(points, axis=0))))


def sample_offset(rng, min_mm, max_mm):
    direction = rng.normal(size=3)
    return tuple(direction / np.linalg.norm(direction) * rng.uniform(min_mm, max_mm))


def _sample_common_settings(rng, seed):
    shape = list(_DIAMETER_RANGES_MM)[seed % 4]
    return {
        "seed": seed,
        "size": (160, 160),
        "shape": shape,
        "diameter_mm": rng.uniform(*_DIAMETER_RANGES_MM[shape]),
        "orientation_deg": tuple(rng.uniform(-40, 40, 3)),
        "echo_db": rng.choice([-1, 1]) * rng.uniform(9, 12),
        "rib_shadow": [(rng.integers(1, 3), rng.uniform(-15, 15), 10)] if rng.random() < 0.25 else (),
    }


def sample_paper_settings(seed):
    """A 2 s cycle at 30 Hz and an exact model, starting 0.5 to 3 mm from the planned position."""
    rng = np.random.default_rng([1, seed])
    amplitude_mm = (rng.uniform(-8, 8), rng.uniform(2, 4), -rng.uniform(8, 15))
    breathing = {"seconds": 6, "period_s": 2, "exponent": 1, "amplitude_mm": amplitude_mm}
    return {**_sample_common_settings(rng, seed), **breathing, "setup_error_mm": sample_offset(rng, 0.5, 3)}, None


def sample_clinic_settings(seed, seconds=12):
    """A patient's trace at 15 Hz, any lesion type, shape error, strain, vessels, gain steps and setup error."""
    rng = np.random.default_rng([2, seed])
    settings = {
        **_sample_common_settings(rng, seed // 2 * 4 + seed % 2),
        "seed": seed,
        "seconds": seconds,
        "fps": 15,
        "diameter_mm": rng.uniform(22, 32),
        "echo_db": rng.choice([-1, 1]) * rng.uniform(6, 11),
        "shape_error_mm": rng.uniform(0.6, 1.1),
        "setup_error_mm": sample_offset(rng, 0.5, 10),
        "rotation_deg": tuple(rng.uniform(-2, 2, 3)),
        "stretch_percent": tuple(rng.uniform(-3, 3, 3)),
        "lesion": LESIONS[rng.integers(len(LESIONS))],
        "vessels": rng.integers(3),
        "gain_step_db": rng.choice([0, 4]),
        "contact_lost_s": [(5, 6.6)] if rng.random() < 0.25 else (),
    }
    return settings, sample_trace(rng, seconds)


def build_case(sample_settings, seed, make_model=tuple, **overrides):
    """Simulate the case that `sample_settings` gives for `seed`. `make_model` maps a center to the lesion."""
    settings, trace = sample_settings(seed)
    ct, liver_ras = _load_anatomies()[seed // 4 % 2]
    tumor = make_model(liver_ras + np.random.default_rng(seed).uniform(-6, 6, 3))
    settings = dataclasses.replace(SimulationSettings(**settings), **overrides)
    return simulate_case(ct, tumor, settings, trace=trace, embed=True)


def build_vessel_case(seed, branch_count):
    """An 8 mm vessel, straight (2 branches) or forked (3), of which only the central 12 mm are contoured."""
    angles = 2 * np.pi * np.arange(branch_count) / branch_count
    directions = Rotation.random(random_state=seed).apply(np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]))
    points = np.moveaxis(np.indices((81,) * 3)[::-1], 0, -1) - 40.0
    distances_mm = np.linalg.norm(points, axis=-1)
    lumen = distances_mm**2 - np.maximum(points @ directions.T, 0).max(axis=-1) ** 2 < 4**2

    def make_vessel(center_ras, length_mm=35):
        return TumorModel(Volume(lumen & (distances_mm < length_mm), translation(center_ras - 40)))

    case = build_case(sample_clinic_settings, seed, make_vessel, echo_db=-15, shape_error_mm=0, vessels=0, seconds=8)
    model = make_vessel(case.model.centroid_ras, 12)
    model = model.transform(translation(case.model.centroid_ras - model.centroid_ras))
    return Phantom(case.recordings, model, case.truth)
