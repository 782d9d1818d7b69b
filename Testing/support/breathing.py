"""Synthetic respiratory traces with analytically known statistics."""

import numpy as np

from crosstrack.data import Trace, Trajectory


def make_trajectory(times_s, positions_ras, visible=True, sigma_mm=np.nan, **columns):
    """Return a trajectory. `visible` and `sigma_mm` may be scalars; `columns` are further fields of `Trajectory`."""
    times_s = np.asarray(times_s, float)
    return Trajectory(
        times_s,
        np.asarray(positions_ras, float),
        np.broadcast_to(visible, times_s.shape).astype(bool),
        np.broadcast_to(sigma_mm, times_s.shape).astype(float),
        **columns,
    )


def make_cycles(periods_s, amplitudes_mm, fps=25, direction=(0, 0, -1)):
    """Return consecutive raised cosines, each from end-exhale at the origin to end-exhale."""
    starts_s = np.concatenate([[0], np.cumsum(periods_s)])
    times_s = np.arange(round(starts_s[-1] * fps)) / fps
    phases = np.interp(times_s, starts_s, np.arange(len(starts_s)))
    displacements_mm = np.asarray(amplitudes_mm)[phases.astype(int)] * np.sin(np.pi * phases) ** 2
    return Trace(times_s, np.outer(displacements_mm, direction))


def make_irregular_trace(duration_s, fps=10, seed=0, direction=(0.1, 0.4, -0.9)):
    """Return cycles with random periods and amplitudes."""
    rng = np.random.default_rng(seed)
    cycle_count = int(duration_s / 3) + 1
    trace = make_cycles(rng.uniform(3, 5.5, cycle_count), rng.uniform(7, 13, cycle_count), fps, direction)
    sample_count = round(duration_s * fps)
    return Trace(trace.times_s[:sample_count], trace.positions_ras[:sample_count])


def make_breath_holds(levels_mm, drifts_mm, hold_s=20, fps=10, direction=(0, 0, -1), seed=0):
    """Return 20 s of irregular breathing before each hold and after the last, with ramps of 2 s.

    A level is the hold's mean displacement from end-exhale along `direction`, and its drift is the linear change.
    """
    pieces_mm = []
    for index in range(len(levels_mm) + 1):
        rng = np.random.default_rng([seed, index])
        periods_s = rng.uniform(3, 5, 5)
        cycles = make_cycles(20 * periods_s / periods_s.sum(), rng.uniform(7, 11, 5), fps, (0, 0, 1))
        pieces_mm.append(cycles.positions_ras[:, 2])
        if index < len(levels_mm):
            hold_mm = levels_mm[index] + drifts_mm[index] * np.linspace(-0.5, 0.5, round(hold_s * fps))
            ramp = np.sin(np.linspace(0, np.pi / 2, 2 * fps)) ** 2
            pieces_mm += [hold_mm[0] * ramp, hold_mm, hold_mm[-1] * ramp[::-1]]
    displacements_mm = np.concatenate(pieces_mm)
    return Trace(np.arange(len(displacements_mm)) / fps, np.outer(displacements_mm, direction))
