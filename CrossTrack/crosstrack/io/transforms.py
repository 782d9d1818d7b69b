"""Read the rigid transform from plan to room coordinates."""

from pathlib import Path

import numpy as np

from ..data.affine import LPS_TO_RAS, translation, validate_affine
from ..errors import InputError, error_context
from .tables.reader import read_table
from .text import read_text

_ITK_SUFFIXES = (".tfm", ".h5", ".hdf5", ".mat")
_MAX_SCALE_ERROR = 0.02


def read_rigid_transform(path: str | Path) -> np.ndarray:
    """Return the 4 x 4 RAS matrix, as Slicer's Transforms module shows it, from an ITK file or four rows of text."""
    path = Path(path)
    with error_context(path):
        path.stat()
        if path.suffix.lower() in _ITK_SUFFIXES or read_text(path).startswith("#Insight Transform File"):
            matrix = _read_itk_transform(path)
        else:
            table = read_table(path)
            matrix = np.column_stack([table.parse_numbers(column) for column in range(table.width)])
        matrix = validate_affine(matrix, "The transform")
        scale_factors = np.linalg.svd(matrix[:3, :3], compute_uv=False)
        if np.linalg.det(matrix) < 0 or np.abs(scale_factors - 1).max() > _MAX_SCALE_ERROR:
            raise InputError("The transform mirrors or scales; expected only rotation and translation.")
        return matrix


def _read_itk_transform(path: Path) -> np.ndarray:
    """Return the RAS modeling transform. ITK stores its inverse, the resampling transform, in LPS."""
    import SimpleITK as sitk

    with error_context(path, RuntimeError):
        transform = sitk.ReadTransform(str(path))
        if transform.GetDimension() != 3 or not transform.IsLinear():
            raise InputError(f"The file holds a {transform.GetName()}; expected a linear 3D transform.")
        origin, *axis_points = np.array([transform.TransformPoint(point) for point in np.eye(4, 3, k=-1).tolist()])
    room_to_plan = translation(origin)
    room_to_plan[:3, :3] = (np.array(axis_points) - origin).T
    return LPS_TO_RAS @ np.linalg.inv(validate_affine(room_to_plan, "The transform")) @ LPS_TO_RAS
