"""Determine which readers apply to a file or directory."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .file_types import detect_file_type
from .images.base import ImageGeometry, is_plus_sequence, open_image_file
from .images.label_maps import NotALabelMapError, is_segmentation, read_label_structures
from .structure import Structure
from .structures import read_structures


@dataclass(frozen=True)
class FileCapabilities:
    """The readers that apply. A mask is both a volume and a structure, as is a directory with a CT and its RTSTRUCT.

    Parameters
    ----------
    has_trace, has_frames, has_volumes, has_plus_config : bool
        Whether it holds a trace, 2D frames, volumes or a PLUS configuration.
    geometry : ImageGeometry, optional
        The geometry of a segmentation, whose layers are not volumes.
    structures : list of Structure, optional
    """

    has_trace: bool = False
    has_frames: bool = False
    has_volumes: bool = False
    has_plus_config: bool = False
    geometry: ImageGeometry | None = None
    structures: list[Structure] | None = None


def get_file_capabilities(path: Path, surface_space: str | None = None, series: str | None = None) -> FileCapabilities:
    """Return the readers that apply to `path`. The options are those of `read_model` and `read_volume`."""
    file_type, paths = detect_file_type(path)
    if file_type == "dicom":
        return _get_dicom_capabilities(path, paths, series)
    if file_type == "image" and path.is_dir():
        is_planar = 1 in open_image_file(paths[0]).geometry.size
        return FileCapabilities(has_frames=is_planar, has_volumes=not is_planar)
    if file_type == "image":
        return _get_image_capabilities(path)
    if file_type == "surface":
        return FileCapabilities(structures=read_structures(path, surface_space=surface_space))
    has_frames = file_type in ("picture", "video")
    return FileCapabilities(
        has_trace=file_type == "trace", has_plus_config=file_type == "config", has_frames=has_frames
    )


def _get_image_capabilities(path: Path) -> FileCapabilities:
    file = open_image_file(path)
    if is_plus_sequence(file):
        return FileCapabilities(has_frames=True)
    if is_segmentation(file):
        return FileCapabilities(geometry=file.geometry, structures=read_label_structures(file))
    structures = None
    if file.geometry.ijk_to_ras is not None:
        with suppress(NotALabelMapError):
            structures = read_label_structures(file)
    is_planar = 1 in file.geometry.size
    return FileCapabilities(has_frames=is_planar, has_volumes=not is_planar, structures=structures)


def _get_dicom_capabilities(source: Path, paths: list[Path], series: str | None) -> FileCapabilities:
    from .dicom.cine import is_cine
    from .dicom.dataset import STRUCTURE_MODALITIES, DicomFile, dicom_error_context, select_image_slices
    from .dicom.structures import read_dicom_structures

    files = list(map(DicomFile, paths))
    structure_paths = [file.path for file in files if file.modality in STRUCTURE_MODALITIES]
    structures = [structure for path in structure_paths for structure in read_dicom_structures([path])]
    with dicom_error_context(source):
        slices = select_image_slices(files, series)
        has_frames = is_cine(slices) if slices else not structure_paths
    has_volumes = bool(slices) and not has_frames
    return FileCapabilities(
        has_frames=has_frames, has_volumes=has_volumes, structures=structures if structure_paths else None
    )
