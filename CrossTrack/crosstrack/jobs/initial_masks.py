"""Read the user's masks, and resample them to a frame's grid."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from ..data import ImagePlane, Recording, Volume
from ..data.segment_mask import Segment, resample_labels_to_plane
from ..errors import InputError, error_context
from ..io.file_types import detect_file_type, get_file_type
from ..io.images.base import open_image_file
from ..io.images.label_maps import is_segmentation
from ..io.recordings import open_recording
from ..io.results.contour import has_patient_geometry
from ..io.structure import Structure
from ..io.structures import read_structures, select_structure
from .contour_run import MAX_SEGMENT_COUNT, validate_frame_index


def read_initial_segments(
    path: str | Path,
    recording: Recording,
    frame_index: int,
    names: Sequence[str] = (),
    surface_space: str | None = None,
) -> list[Segment]:
    """Return the cross-sections of a file's structures with one frame.

    Parameters
    ----------
    path : path
        A mask, label map, segmentation, structure set or surface.
    recording : Recording
    frame_index : int
    names : sequence of str
        The structures to read; by default all that intersect the frame.
    surface_space : {"RAS", "LPS"}, optional
        As for `read_model`.
    """
    validate_frame_index(recording, frame_index)
    plane = recording.planes[frame_index]
    with error_context(path):
        structures = _read_pixel_aligned_structures(Path(path), recording, frame_index)
        if structures is None:
            images = []
            if detect_file_type(Path(path))[0] == "surface":
                frame = next(islice(recording, frame_index, None))
                images = [Volume(frame.grayscale[np.newaxis], plane.ijk_to_ras)]
            structures = read_structures(path, surface_space=surface_space, images=images)
        selected = [select_structure(structures, name) for name in names] or structures
        masks = [(structure, structure.read_mask()) for structure in selected]
        nonempty_masks = [(structure, mask) for structure, mask in masks if mask and mask.voxels.any()]
        if len(nonempty_masks) < max(len(names), 1):
            raise InputError("The mask is empty; expected at least one labeled pixel.")
        if not has_patient_geometry(recording) and not all(_matches_grid(mask, plane) for _, mask in nonempty_masks):
            raise InputError(
                "The mask is not on the frames' pixel grid, and the frames have no position in the patient. "
                "Specify a mask of the frames' size, or their geometry in a probe file (`probe`)."
            )
        if not names:
            # A structure set contains organs far from this frame; they are an error only if none intersects it.
            intersecting = [item for item in nonempty_masks if resample_labels_to_plane(item[1], plane).any()]
            nonempty_masks = intersecting or nonempty_masks
        labels = [structure.label or 0 for structure, _ in nonempty_masks]
        if 0 in labels or len(set(labels)) < len(labels):  # The layers of a segmentation repeat their labels.
            labels = list(range(1, len(labels) + 1))
        return [
            Segment.from_volume(structure.name, mask, plane, label)
            for (structure, mask), label in zip(nonempty_masks, labels, strict=True)
        ]


def find_frame_axis(frames_path: str | Path, mask_path: str | Path) -> int | None:
    """Return the axis (i, j, k) of a 3D image along which its mask has one frame, as in TrackRAD2025; or else None."""
    paths = Path(frames_path), Path(mask_path)
    if not all(path.is_file() and get_file_type(path) == "image" for path in paths):
        return None
    frames_size, mask_size = (open_image_file(path).geometry.size for path in paths)
    differing_axes = [axis for axis in range(3) if frames_size[axis] != mask_size[axis]]
    return differing_axes[0] if len(differing_axes) == 1 and mask_size[differing_axes[0]] == 1 else None


def _read_pixel_aligned_structures(path: Path, recording: Recording, frame_index: int) -> list[Structure] | None:
    """Return the structures of a label image that is matched pixel for pixel; None for one matched by geometry."""
    file_type, _ = detect_file_type(path, "image", "dicom", "picture", "surface")
    if file_type not in ("image", "picture") or (file_type == "image" and is_segmentation(open_image_file(path))):
        return None
    label_images = open_recording(path, labels=True)
    is_per_frame = len(label_images) == len(recording) > 1 and not has_patient_geometry(recording)
    has_geometry = has_patient_geometry(label_images) and has_patient_geometry(recording)
    if file_type == "image" and not is_per_frame and (len(label_images) > 1 or has_geometry):
        return None
    plane = recording.planes[frame_index]
    row_count, column_count = label_images.planes[0].shape
    if (row_count, column_count) != plane.shape:
        raise InputError(
            f"The mask has {column_count} x {row_count} pixels; expected the frames' "
            f"{plane.shape[1]} x {plane.shape[0]}."
        )
    label_frame = next(islice(label_images, frame_index if is_per_frame else 0, None))
    pixels = np.rint(label_frame.grayscale).astype(int)
    labels = np.unique(pixels[pixels != 0]).tolist()
    if len(labels) > MAX_SEGMENT_COUNT or path.suffix.lower() in (".jpg", ".jpeg"):
        raise InputError("The image contains gray values; expected a mask. Save it as PNG, without antialiasing.")
    volumes = {label: Volume((pixels == label)[None], plane.ijk_to_ras) for label in labels}
    return [Structure(f"label {label}", partial(volumes.get, label), label) for label in labels]


def _matches_grid(mask: Volume, plane: ImagePlane) -> bool:
    """Return whether a mask's voxels are the frame's pixels, possibly cropped."""
    voxel_to_pixel = plane.ras_to_pixel @ mask.ijk_to_ras
    has_same_axes = np.allclose(voxel_to_pixel[:3, :2], np.eye(3, 2), atol=1e-4)
    return has_same_axes and np.allclose(voxel_to_pixel[:3, 3], np.rint(voxel_to_pixel[:3, 3]), atol=1e-2)
