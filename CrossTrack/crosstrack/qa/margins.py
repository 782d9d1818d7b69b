"""The van Herk margin recipe for a patient population.

References
----------
M. van Herk, P. Remeijer, C. Rasch and J. V. Lebesque, "The probability of correct target dosage: dose-population
histograms for deriving treatment margins in radiotherapy", Int. J. Radiat. Oncol. Biol. Phys. 47(4), 1121-1135, 2000.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

SYSTEMATIC_WEIGHT = 2.5
RANDOM_WEIGHT = 0.7


@dataclass(frozen=True, eq=False)
class Margin:
    """The components of a margin. Each array is in mm, along R, A and S.

    Parameters
    ----------
    patients : int
        Number of patients.
    mean_mm : (3,) ndarray
        M, the mean of the patients' mean errors. The recipe assumes that it is corrected.
    systematic_mm : (3,) ndarray
        Sigma, the SD of the patients' mean errors.
    random_mm : (3,) ndarray
        sigma, the root mean square of the patients' SDs.
    """

    patients: int
    mean_mm: np.ndarray
    systematic_mm: np.ndarray
    random_mm: np.ndarray

    @property
    def margin_mm(self) -> np.ndarray:
        return SYSTEMATIC_WEIGHT * self.systematic_mm + RANDOM_WEIGHT * self.random_mm

    @property
    def systematic_error_percent(self) -> float:
        """The relative standard error of Sigma for this number of patients."""
        return 100 / (2 * (self.patients - 1)) ** 0.5


def compute_van_herk_margin(errors: Iterable[tuple[Hashable, Iterable[float], Iterable[float]]]) -> Margin | None:
    """Return the margin, or None for fewer than two patients.

    A patient's recordings have equal weight, and the variance between them is random error.

    Parameters
    ----------
    errors : iterable of (patient, mean, SD)
        One item per recording, with the mean (3,) and the SD (3,) of its error in mm.

    Examples
    --------
    >>> errors = [(patient, [mean_mm, 0, 0], [1, 0, 0]) for patient, mean_mm in zip("abc", (-1, 0, 1))]
    >>> compute_van_herk_margin(errors).margin_mm
    array([3.2, 0. , 0. ])
    """
    recordings_by_patient = defaultdict(list)
    for patient, mean_mm, sd_mm in errors:
        recordings_by_patient[patient].append([list(mean_mm), list(sd_mm)])
    if len(recordings_by_patient) < 2:
        return None
    patients = [np.array(recordings, float).swapaxes(0, 1) for recordings in recordings_by_patient.values()]
    means_mm = np.array([means.mean(axis=0) for means, _ in patients])
    variances = np.array([(sds**2).mean(axis=0) + means.var(axis=0) for means, sds in patients])
    return Margin(len(patients), means_mm.mean(axis=0), means_mm.std(axis=0, ddof=1), np.sqrt(variances.mean(axis=0)))
