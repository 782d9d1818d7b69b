"""Read a CT, or the phases of a 4DCT."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..data import Volume
from ..data.volume import Phases
from ..errors import InputError, error_context
from .file_types import detect_file_type
from .images.base import ImageFile, ImageGeometry, is_mask_name, is_plus_sequence, open_image_file
from .limits import validate_byte_count
from .phase_labels import (
    compute_even_percents,
    get_index_percents,
    is_derived,
    parse_phase_percent,
    require_phase_percents,
)


@dataclass(frozen=True)
class VolumeSeries:
    """The headers of one volume or of a 4DCT.

    Parameters
    ----------
    format : str
        The name of the file format.
    geometry : ImageGeometry
        Of the first volume.
    read : callable
        Returns the volumes.
    percents : sequence of float, optional
        The phase of each volume; None for a single volume.
    duration_s : float, optional
    """

    format: str
    geometry: ImageGeometry
    read: Callable[[], Iterable[Volume]]
    percents: Sequence[float] | None = None
    duration_s: float | None = None


def read_volume(path: str | Path, series: str | None = None) -> Volume:
    """Read one 3D image.

    Parameters
    ----------
    path : path
        A DICOM directory, or an enhanced DICOM, NRRD, NIfTI or MetaImage file.
    series : str, optional
        Comma-separated series numbers, series UIDs or study UIDs, for a directory that holds several.

    Returns
    -------
    Volume
    """
    with error_context(path):
        volume_series = open_volume_series(Path(path), series)
        if volume_series.percents is not None:
            raise InputError(f"The input is a 4DCT of {len(volume_series.percents)} phases; expected one volume.")
        (volume,) = volume_series.read()
        return volume


def read_phases(path: str | Path, series: str | None = None) -> Phases:
    """Read a 4DCT from a DICOM directory, a 4D file or a directory with one file per phase. See `read_volume`."""
    with error_context(path):
        volume_series = open_volume_series(Path(path), series)
        percents = volume_series.percents
        if percents is None:
            raise InputError("The input holds one volume; expected a 4DCT of several phases.")
        validate_byte_count(2 * len(percents) * int(np.prod(volume_series.geometry.size)))
        volumes = list(volume_series.read())
        order = np.argsort(percents).tolist()
        return Phases(tuple(volumes[index] for index in order), tuple(percents[index] for index in order))


def open_volume_series(path: Path, series: str | None = None) -> VolumeSeries:
    """Read the headers of a volume or a 4DCT. See `read_volume`."""
    file_type, paths = detect_file_type(path, "image", "dicom")
    if file_type == "dicom":
        from .dicom.volumes import open_dicom_volumes

        return VolumeSeries("DICOM", *open_dicom_volumes(path, paths, series))
    return _open_file_series(open_image_file(paths[0])) if len(paths) == 1 else _open_directory_series(paths)


def _open_file_series(file: ImageFile) -> VolumeSeries:
    if is_plus_sequence(file):
        raise InputError("The file is a PLUS recording; expected a volume.")
    percents, duration_s = None, None
    if len(file) > 1:
        percents = compute_even_percents(len(file)) if file.index is None else get_index_percents(file.index)
        times_s = None if file.index is None else file.index.times_s()
        duration_s = None if times_s is None else float(np.ptp(times_s))
    return VolumeSeries("image", file.geometry, lambda: map(file.geometry.build_volume, file), percents, duration_s)


def _open_directory_series(paths: list[Path]) -> VolumeSeries:
    paths = [path for path in paths if not is_derived(path.name) and not is_mask_name(path.name)]
    labeled_paths = [path for path in paths if parse_phase_percent(path.name) is not None]
    paths = labeled_paths if len(labeled_paths) > 1 else paths
    files = [open_image_file(path) for path in paths]
    if len(files) == 1:
        return _open_file_series(files[0])
    if not files or any(len(file) > 1 for file in files):
        raise InputError("The directory does not hold one volume per phase. Specify one file.")

    def read_volumes() -> Iterable[Volume]:
        for file in files:
            with error_context(file.path):
                yield from map(file.geometry.build_volume, file)

    percents = require_phase_percents([path.name for path in paths])
    return VolumeSeries("a file per phase", files[0].geometry, read_volumes, percents)
