"""Read frames from a Slicer sequence, from any other NRRD, MetaImage or NIfTI file, or from one such file per frame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError, error_context
from ...imaging.intensity import drop_alpha_channel
from ..frame_source import FrameSource, ImageRegion
from .base import ImageFile, ImageGeometry, is_mask_name, open_image_file


def open_image_sequence(file: ImageFile, frame_axis: int | None = None) -> FrameSource:
    """Open a sequence of 2D images, or one 3D image as a stack of frames without pose and timing.

    Parameters
    ----------
    file : ImageFile
    frame_axis : {0, 1, 2}, optional
        The axis (i, j, k) of a 3D image along which the frames are stacked. By default it is detected.
    """
    size, spacing_mm, affine = file.geometry.size, file.geometry.spacing_mm, file.geometry.ijk_to_ras
    if 1 not in size and len(file) > 1:
        raise InputError(f"The file is a sequence of 3D volumes of {' x '.join(map(str, size))}; expected 2D frames.")
    if frame_axis is None or 1 in size:
        frame_axis = _detect_frame_axis(file.geometry)
    axes = [axis for axis in range(3) if axis != frame_axis] + [frame_axis]
    if frame_axis != 2:
        spacing_mm = spacing_mm[axes] if spacing_mm is not None and len(spacing_mm) == 3 else None
    if size[frame_axis] > 1:
        view = ImageRegion(spacing_mm=None if spacing_mm is None else spacing_mm[:2])
    else:
        view = ImageRegion(spacing_mm=spacing_mm, ijk_to_ras=None if affine is None else affine[:, [*axes, 3]])

    def read_frames() -> Iterator[np.ndarray]:
        for item in file:
            yield from map(drop_alpha_channel, item if frame_axis == 2 else np.moveaxis(item, 2 - frame_axis, 0))

    index = file.index if size[frame_axis] == 1 else None
    times_s = None if index is None else index.times_s()
    shape = size[axes[1]], size[axes[0]]
    frame_count = len(file) * size[frame_axis]
    return FrameSource(file.path, "image sequence", frame_count, shape, read_frames, [view], times_s, index)


def open_frame_directory(directory: Path, paths: Sequence[Path]) -> FrameSource:
    """Open one 2D image file per frame, in the order of `paths`. Masks among the frames are ignored."""
    sources = []
    for path in [path for path in paths if not is_mask_name(path.name)] or paths:
        with error_context(path):
            sources.append(open_image_sequence(open_image_file(path)))
    first = sources[0]
    for source in sources:
        if source.frame_count > 1:
            raise InputError("The directory holds sequences or volumes. Specify the file that holds the frames.")
        if source.shape != first.shape or not _is_close(source.views[0].spacing_mm, first.views[0].spacing_mm):
            raise InputError("The image differs from the first frame in size or spacing.", source.path)
    is_stationary = all(_is_close(source.views[0].ijk_to_ras, first.views[0].ijk_to_ras) for source in sources)
    view = first.views[0] if is_stationary else replace(first.views[0], ijk_to_ras=None)

    def read_frames() -> Iterator[np.ndarray]:
        for source in sources:
            yield from source.read_frames()

    return FrameSource(directory, "image sequence", len(sources), first.shape, read_frames, [view])


def _is_close(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.shape == second.shape and bool(np.allclose(first, second, atol=0.01))


def _detect_frame_axis(geometry: ImageGeometry) -> int:
    """Return the axis of length 1, or else the one whose spacing is a slice thickness beside square pixels."""
    if 1 in geometry.size:
        return 2 if geometry.size[2] == 1 else geometry.size.index(1)
    spacing_mm = geometry.spacing_mm
    # TrackRAD2025 stores time on the first axis.
    if spacing_mm is not None and np.isclose(spacing_mm[1], spacing_mm[2]) and spacing_mm[0] > 2 * spacing_mm[1]:
        return 0
    return 2
