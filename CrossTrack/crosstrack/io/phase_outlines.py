"""Read a structure in every phase of a 4DCT."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data import TumorModel, Volume
from ..errors import InputError, error_context
from .file_types import detect_file_type, get_file_type
from .images.base import open_image_file
from .images.label_maps import is_segmentation
from .phase_labels import infer_phase_percents, parse_phase_labels, parse_phase_percent
from .structures import read_structures, select_structure
from .volumes import read_phases


def read_phase_model(
    path: str | Path,
    segment: str | None,
    surface_space: str | None,
    ct: str | Path | None,
    images: Sequence[Volume] = (),
) -> TumorModel:
    """Read a model as `read_model` does, and determine its phase.

    DICOM references to the images of a phase take precedence. Otherwise the phase is that of the file's labels, the
    structure name and the file name, or None if these disagree. `images` are as for `read_phase_structures`.
    """
    return _read_phase_files([Path(path)], segment, surface_space, ct, images)[0]


def read_phase_structures(
    paths: Sequence[str | Path],
    segment: str | None,
    surface_space: str | None,
    ct: str | Path | None,
    images: Sequence[Volume] = (),
) -> list[TumorModel]:
    """Read a model for each phase.

    Parameters
    ----------
    paths : sequence of path
        One file per phase, a directory of such files, a sequence of masks, or one file with a segment per phase.
    segment, surface_space, ct
        As for `read_model`. In one file with a segment per phase, `segment` is the common part of their names.
    images : sequence of Volume
        The CT or its phases, against which the default coordinate system of a surface is checked.

    Returns
    -------
    list of TumorModel
        Files are sorted by the numbers in their names, if any. A model's `phase_percent` overrides its position.
    """
    file_paths = [Path(path) for path in paths]
    if len(file_paths) == 1:
        with error_context(file_paths[0]):
            file_paths = detect_file_type(file_paths[0], "image", "dicom", "surface")[1]
    if len(file_paths) == 1:
        (path,) = file_paths
        with error_context(path):
            return _read_mask_sequence(path) if _is_mask_sequence(path) else _read_phase_segments(path, segment)
    if percents := infer_phase_percents([path.name for path in file_paths]):
        file_paths = [file_paths[index] for index in np.argsort(percents)]
    return _read_phase_files(file_paths, segment, surface_space, ct, images)


def _read_phase_files(
    paths: Sequence[Path],
    segment: str | None,
    surface_space: str | None,
    ct: str | Path | None,
    images: Sequence[Volume] = (),
) -> list[TumorModel]:
    models = []
    for path, file_name_percent in zip(paths, parse_phase_labels([path.name for path in paths]), strict=True):
        with error_context(path):
            structure = select_structure(
                read_structures(path, surface_space=surface_space, ct=ct, images=images), segment
            )
            model = structure.require_model()
        if not structure.is_phase_referenced:
            percents = {model.phase_percent, parse_phase_percent(model.name), file_name_percent} - {None}
            model = replace(model, phase_percent=percents.pop() if len(percents) == 1 else None)
        models.append(model)
    return models


def _is_mask_sequence(path: Path) -> bool:
    if get_file_type(path) != "image":
        return False
    file = open_image_file(path)
    return len(file) > 1 and not is_segmentation(file)


def _read_mask_sequence(path: Path) -> list[TumorModel]:
    phases = read_phases(path)
    if any(len(np.unique(mask.voxels)) > 2 for mask in phases.volumes):
        raise InputError("The sequence holds several labels or gray values; expected one binary mask per phase.")
    masks = zip(phases.volumes, phases.percents, strict=True)
    return [TumorModel(mask, f"phase {percent:g}%") for mask, percent in masks]


def _read_phase_segments(path: Path, segment: str | None) -> list[TumorModel]:
    """Take the phases from the segment names. A phase of the whole file is only that of its reference images."""
    structures = read_structures(path)
    structures = [structure for structure in structures if (segment or "").casefold() in structure.name.casefold()]
    structures = [
        structure for structure in structures if parse_phase_percent(structure.name) is not None
    ] or structures
    names = [structure.name for structure in structures]
    percents = infer_phase_percents(names) if len(names) > 1 else None
    if percents is None:
        raise InputError(
            "The file does not hold one structure per phase, with names such as 'GTV 30%'. Specify one file per "
            "phase, or select the structures by the common part of their names with `segment`.",
            option="segment",
        )
    labeled_percents = parse_phase_labels(names)
    return [
        replace(structures[index].require_model(), phase_percent=labeled_percents[index])
        for index in np.argsort(percents)
    ]
