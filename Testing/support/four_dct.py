"""A small 4DCT with known motion, its DICOM form, and an independent RTSTRUCT reader."""

import shutil
import subprocess

import numpy as np
import pytest
import SimpleITK

from crosstrack.data import Volume
from crosstrack.data.volume import Phases
from crosstrack.simulation.anatomy.synthetic_abdomen import build_synthetic_abdomen

from .file_writers import FLIP, write_dicom
from .known_motion import compute_uniform_scale, generate_phases, resample_volume

CENTER_RAS = np.array([55.0, 10, 15])
PERCENTS = (0, 50)
DISPLACEMENTS_MM = np.array([(0, 3, -9), (0, 0, 0.0)])


def generate_two_phases():
    """Return axial phases, translated by `DISPLACEMENTS_MM`."""
    abdomen = build_synthetic_abdomen()
    grids = [resample_volume(abdomen, CENTER_RAS, np.diag([-2, -2, 2.5]), (36, 40, 40))] * len(PERCENTS)
    phases, _ = generate_phases(abdomen, CENTER_RAS, DISPLACEMENTS_MM, compute_uniform_scale, 10, grids)
    return Phases(phases.volumes, PERCENTS)


def write_dicom_phase(directory, volume, percent, **attributes):
    """Write a `Volume` as the CT series 1.2.3.<percent>. `attributes` replace the defaults."""
    axes_lps = volume.ijk_to_ras[:3, :3].T * FLIP
    for index, pixels in enumerate(volume.voxels):
        position_lps = volume.ijk_to_ras[:3, 3] * FLIP + index * axes_lps[2]
        defaults = {
            "StudyInstanceUID": "1.8",
            "FrameOfReferenceUID": "1.9",
            "SeriesInstanceUID": f"1.2.3.{percent:g}",
            "SeriesDescription": f"4DCT respiratory phase {percent:g}%",
            "InstanceNumber": index + 1,
            "PixelSpacing": volume.spacing_mm[1::-1].round(6).tolist(),
            "ImageOrientationPatient": (axes_lps[:2] / volume.spacing_mm[:2, None]).round(6).ravel().tolist(),
            "ImagePositionPatient": position_lps.round(4).tolist(),
        }
        path = directory / f"{percent:g}-{index}.dcm"
        write_dicom(path, "CT", pixels[None].astype(np.int16), **defaults | attributes)
    return directory


def read_with_plastimatch(rtstruct_path, ct_directory, output_directory):
    """Return the mask of each ROI on the grid of the CT, by name."""
    if shutil.which("plastimatch") is None:
        pytest.skip("plastimatch is not installed")
    command = ["plastimatch", "convert", "--input", rtstruct_path, "--referenced-ct", ct_directory]
    subprocess.run([*command, "--output-prefix", output_directory], check=True, capture_output=True)
    masks = {}
    for path in output_directory.glob("*.mha"):
        image = SimpleITK.ReadImage(path)
        ijk_to_ras = np.eye(4)
        ijk_to_ras[:3, :3] = FLIP[:, None] * np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
        ijk_to_ras[:3, 3] = FLIP * image.GetOrigin()
        masks[path.stem] = Volume(SimpleITK.GetArrayFromImage(image) > 0, ijk_to_ras)
    return masks
