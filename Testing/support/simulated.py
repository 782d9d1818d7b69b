"""A block phantom for the simulator, and measurements of its output that do not use its readers."""

from functools import cache

import nrrd
import numpy as np
from scipy import ndimage

from crosstrack.data import Volume
from crosstrack.simulation.case import simulate_case
from crosstrack.simulation.settings import SimulationSettings

_NOISE_FREE_SETTINGS = dict.fromkeys(("noise_db", "clutter_db", "fluctuation_db"), -100)
_BLOCK_SETTINGS = {"beam": (0, -1, 0), "field": "linear", "size": (128, 128), **_NOISE_FREE_SETTINGS}


@cache
def build_block(bar_hu=60, bar_window=np.s_[42:46, 36:44]):
    """Return homogeneous tissue with its skin at A = 54 mm, and a bar along S, by default at R = 20, A = 18 mm."""
    voxels = np.full((60, 70, 60), 60, np.int16)
    voxels[:, 62:] = -1000
    voxels[:, *bar_window] = bar_hu
    return Volume(voxels, np.array([[2, 0, 0, -59], [0, 2, 0, -69], [0, 0, 2, -59], [0, 0, 0, 1.0]]))


def simulate_block(ct=None, center_ras=(0, 0, 0), trace=None, **settings):
    """Image a block from anterior, without noise. A setting of None selects the product's default."""
    settings = SimulationSettings.from_options(**_BLOCK_SETTINGS | settings)
    return simulate_case(ct or build_block(), center_ras, settings, trace=trace)


def read_sequence(path):
    """Return a .seq.nrrd's items (n, k, j, i), its matrix from (i, j, k) to RAS, and its index values."""
    items, header = nrrd.read(str(path), index_order="C")
    affine = np.eye(4)
    affine[:3] = np.vstack([header["space directions"][:3], header["space origin"]]).T * [[-1], [-1], [1]]
    return items, affine, np.array(header["axis 3 index values"].split(), float)


def read_ground_truth(directory):
    return np.loadtxt(directory / "truth.csv", delimiter=",", skiprows=1, ndmin=2)


def compute_centroid(weights, affine):
    return (affine @ [*ndimage.center_of_mass(weights)[::-1], 1])[:3]


def measure_saved_4dct_errors_mm(directory):
    """Return the distance from the ground truth to the tumor in each saved volume. The tumor must exceed 1500 HU."""
    volumes, affine, times_s = read_sequence(directory / "4dct.seq.nrrd")
    truth, errors = read_ground_truth(directory), []
    for volume, time_s in zip(volumes, times_s, strict=True):
        (row,) = truth[np.abs(truth[:, 0] - time_s) < 1e-3]
        labels, _ = ndimage.label(volume > 250)
        tumor = labels == np.bincount(labels[volume > 1500]).argmax()
        errors.append(np.linalg.norm(compute_centroid(tumor * (volume - 250.0), affine) - row[1:4]))
    return np.array(errors)


def measure_speckle(patches, pixel_mm):
    """Return the axial and lateral width at half maximum of the autocorrelation in mm, and the SD in gray levels.

    `patches` are (n, rows, columns), with the scan lines along the columns. A high-pass filter of 5 mm removes shading.
    """
    patches = np.asarray(patches, float)
    speckle = patches - ndimage.gaussian_filter(patches, (0, 5 / pixel_mm, 5 / pixel_mm))
    widths_mm = []
    for lines in (speckle, speckle.swapaxes(1, 2)):
        curve = np.array([np.mean(lines[:, lag:] * lines[:, : lines.shape[1] - lag]) for lag in range(12)])
        half_maximum_lag = np.argmax(curve < curve[0] / 2)
        widths_mm.append(
            2
            * pixel_mm
            * np.interp(
                curve[0] / 2, curve[[half_maximum_lag, half_maximum_lag - 1]], [half_maximum_lag, half_maximum_lag - 1]
            )
        )
    return *widths_mm, speckle.std()


def write_volume(path, volume):
    """Write a `Volume` as NRRD."""
    lps = volume.ijk_to_ras[:3] * [[-1], [-1], [1]]
    header = {"space": "left-posterior-superior", "space directions": lps[:, :3].T, "space origin": lps[:, 3]}
    voxels = volume.voxels.astype(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    path.parent.mkdir(parents=True, exist_ok=True)
    nrrd.write(str(path), voxels, {**header, "encoding": "raw"}, index_order="C")
    return path
