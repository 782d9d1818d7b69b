"""Read a tumor model from any file that holds structures."""

from collections.abc import Sequence
from pathlib import Path

from ..data import TumorModel, Volume
from ..errors import InputError, error_context
from .file_types import detect_file_type
from .images.base import open_image_file
from .images.label_maps import read_label_structures
from .structure import Structure


def read_model(
    path: str | Path, segment: str | None = None, *, surface_space: str | None = None, ct: str | Path | None = None
) -> TumorModel:
    """Read one structure as a tumor model.

    Parameters
    ----------
    path : path
        A .seg.nrrd, a mask or label map, an RTSTRUCT or DICOM SEG (or a directory with one), or a closed surface.
    segment : str, optional
        The structure's name in any letter case, or its label value. Required if the file has several.
    surface_space : {"RAS", "LPS"}, optional
        The coordinate system of a surface file that declares none; by default LPS, as in Slicer.
    ct : path, optional
        The DICOM images on which the structure was drawn, which determine its respiratory phase.

    Returns
    -------
    TumorModel
    """
    with error_context(path):
        return select_structure(read_structures(path, surface_space=surface_space, ct=ct), segment).require_model()


def read_structures(
    path: str | Path, *, surface_space: str | None = None, ct: str | Path | None = None, images: Sequence[Volume] = ()
) -> list[Structure]:
    """List a file's structures. `images` are those of `read_surface_structure`, the other options of `read_model`."""
    path = Path(path)
    with error_context(path, ValueError):
        kind, files = (
            detect_file_type(path, "dicom") if path.is_dir() else detect_file_type(path, "image", "dicom", "surface")
        )
        if kind == "dicom":
            from .dicom.structures import read_dicom_structures

            return read_dicom_structures(files, None if ct is None else Path(ct))
        if kind == "surface":
            from .meshes.surfaces import read_surface_structure

            return [read_surface_structure(path, surface_space, images)]
        return read_label_structures(open_image_file(path))


def select_structure(structures: list[Structure], segment: str | None) -> Structure:
    """Return the only structure, or the one that `segment` names."""
    names = ", ".join(f"'{structure.name}'" for structure in structures)
    if not structures:
        raise InputError("The segmentation is empty.")
    if segment is None:
        if len(structures) > 1:
            raise InputError(
                f"The file has {len(structures)} segments; select one with `segment`: {names}.", option="segment"
            )
        return structures[0]
    requested = segment.strip()
    matches = (
        [structure for structure in structures if structure.name == requested]
        or [structure for structure in structures if structure.name.strip().casefold() == requested.casefold()]
        or [structure for structure in structures if str(structure.label) == requested]
        or [structure for structure in structures if structure.file_stem.casefold() == requested.casefold() != ""]
    )
    if len(matches) > 1:
        labels = ", ".join(f"'{match.name}' (label {match.label})" for match in matches)
        raise InputError(
            f"'{segment}' matches several segments: {labels}. Specify the exact name or the label.", option="segment"
        )
    if not matches:
        raise InputError(f"There is no segment '{segment}'; expected one of: {names}.", option="segment")
    return matches[0]
