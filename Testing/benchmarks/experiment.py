"""The paper's experiment, beside its published values."""

import numpy as np

from crosstrack.jobs.experiment import ROWS, compute_table_row, experiment
from crosstrack.simulation.experiment import PAPER_SETTINGS, SEQUENCES

from .common import require_data, write_table

_SEQUENCE_COLUMNS = ("Random Walks", "Random Walks, extended", "Baseline", "Default tracker")


def main():
    runs = experiment(require_data() / "ct" / "abdomen.nii.gz")

    def compute_mean(key, row, sequences=SEQUENCES):
        return np.mean([run[key] for run in runs if run["row"] == row and run["sequence"] in sequences])

    header = (
        "Method",
        "Distance (pixels)",
        "Paper",
        "Positive predictive value (%)",
        "Paper",
        "Sensitivity (%)",
        "Paper",
    )
    write_table("simulation", "experiment", header, [(row, *compute_table_row(runs, row)) for row in ROWS])
    rows = [(name, *(compute_mean("distance_px", row, [name]) for row in _SEQUENCE_COLUMNS)) for name in SEQUENCES]
    in_plane_px = [compute_mean("mean_mm", row) / PAPER_SETTINGS.pixel_mm for row in _SEQUENCE_COLUMNS]
    rows.append(("all six, in-plane frames only", *in_plane_px))
    write_table("simulation", "sequences", ("Sequence", *_SEQUENCE_COLUMNS), rows)


if __name__ == "__main__":
    main()
