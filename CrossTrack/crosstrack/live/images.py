"""Convert between OpenIGTLink IMAGE messages and frames."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..data import Frame, ImagePlane
from ..data.affine import LPS_TO_RAS
from ..errors import InputError
from .messages import TICKS_PER_SECOND, Message, pack_message

SUBVOLUME_TIMEOUT_S = 0.1
"""Maximum wait for further sub-volumes of an image, from the arrival of its first one."""

_IMAGE_HEADER = np.dtype(
    [
        ("version", ">u2"),
        ("component_count", "u1"),
        ("scalar_type", "u1"),
        ("byte_order", "u1"),
        ("coordinate_system", "u1"),
        ("size", ">u2", 3),
        ("voxel_axes", ">f4", (3, 3)),
        ("center", ">f4", 3),
        ("subvolume_start", ">u2", 3),
        ("subvolume_size", ">u2", 3),
    ]
)
_SCALAR_TYPES = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4", 10: "f4", 11: "f8"}
_SCALAR_CODES = {scalar_type: code for code, scalar_type in _SCALAR_TYPES.items()}
_LITTLE_ENDIAN = 2
_RAS = 1

# A stationary probe keeps one plane object, and with it everything that is cached for that plane.
_get_plane = lru_cache(maxsize=4)(ImagePlane.from_steps)


@dataclass(frozen=True, eq=False)
class Subvolume:
    """The content of an IMAGE message: a whole image or a box within it.

    Parameters
    ----------
    voxels : (i, j, k, components) ndarray
    start : (3,) ndarray
        Index of the first voxel within the whole image.
    image_size : (3,) ndarray
        Size of the whole image, in voxels.
    voxel_axes_ras : (3, 3) ndarray
        One row per index: its step in mm.
    center_ras : (3,) ndarray
        Center of the whole image, in mm.
    """

    voxels: np.ndarray
    start: np.ndarray
    image_size: np.ndarray
    voxel_axes_ras: np.ndarray
    center_ras: np.ndarray
    timestamp_ticks: int
    metadata: Mapping[str, str]

    @classmethod
    def from_message(cls, message: Message) -> "Subvolume":
        """Decode an IMAGE message, in RAS whichever coordinate system it declares."""
        try:
            content, metadata = message.split_body()
            header = np.frombuffer(content, _IMAGE_HEADER, count=1)[0]
            dtype = np.dtype(_SCALAR_TYPES[header["scalar_type"]])
            stored_dtype = dtype.newbyteorder("<" if header["byte_order"] == _LITTLE_ENDIAN else ">")
            voxels = np.frombuffer(content[_IMAGE_HEADER.itemsize :], stored_dtype).astype(dtype, copy=False)
            voxels = voxels.reshape(*header["subvolume_size"][::-1], header["component_count"]).swapaxes(0, 2)
        except (struct.error, ValueError, KeyError) as error:
            raise InputError(f"The IMAGE message is truncated or corrupt ({error}).") from error

        start = header["subvolume_start"].astype(int)
        image_size = header["size"].astype(int)
        if voxels.size == 0 or (start + voxels.shape[:3] > image_size).any():
            raise InputError(
                f"The sub-volume has size {voxels.shape[:3]} at index {start.tolist()}. "
                f"Expected a non-empty box within the image size {image_size.tolist()}."
            )
        axis_signs = np.ones(3) if header["coordinate_system"] == _RAS else LPS_TO_RAS.diagonal()[:3]
        voxel_axes_ras = header["voxel_axes"] * axis_signs
        center_ras = header["center"] * axis_signs
        return cls(voxels, start, image_size, voxel_axes_ras, center_ras, message.timestamp_ticks, metadata)

    @property
    def time_s(self) -> float:
        return self.timestamp_ticks / TICKS_PER_SECOND

    @property
    def voxel_count(self) -> int:
        return self.voxels[..., 0].size

    @property
    def is_whole_image(self) -> bool:
        return self.voxel_count == self.image_size.prod()

    def to_frame(self) -> Frame:
        """Return the transmitted pixels at their position in space, without any alpha channel."""
        size = self.voxels.shape[:3]
        if 1 not in size:
            raise InputError(f"The image is a volume of {size} voxels. Expected a single slice.")
        normal_axis = 2 - size[::-1].index(1)
        pixels = self.voxels.squeeze(normal_axis).swapaxes(0, 1)
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]

        origin_ras = self.center_ras + (self.start - (self.image_size - 1) / 2) @ self.voxel_axes_ras
        column_step, row_step = np.delete(self.voxel_axes_ras, normal_axis, axis=0)
        plane = _get_plane(tuple(origin_ras), tuple(column_step), tuple(row_step), pixels.shape[:2])
        return Frame(pixels, self.time_s, plane)


class SubvolumeAssembler:
    """Merges the sub-volumes of one device that share a timestamp.

    Pixels of earlier images are never reused: they would show the tissue at an earlier position.
    """

    def __init__(self) -> None:
        self._parts: list[Subvolume] = []
        self._deadline_s = 0.0

    def add_subvolume(self, part: Subvolume, now_s: float) -> list[list[Subvolume]]:
        """Add a sub-volume, and return the parts of each image that it completes or supersedes."""
        is_new_image = part.is_whole_image or any(
            pending.timestamp_ticks != part.timestamp_ticks or np.array_equal(pending.start, part.start)
            for pending in self._parts
        )
        images = self._flush_subvolumes() if is_new_image else []
        if not self._parts:
            self._deadline_s = now_s + SUBVOLUME_TIMEOUT_S
        self._parts.append(part)
        if sum(pending.voxel_count for pending in self._parts) >= part.image_size.prod():
            images += self._flush_subvolumes()
        return images

    def flush_expired(self, now_s: float) -> list[list[Subvolume]]:
        """Return the parts of the pending image if `SUBVOLUME_TIMEOUT_S` has passed."""
        return self._flush_subvolumes() if now_s > self._deadline_s else []

    def _flush_subvolumes(self) -> list[list[Subvolume]]:
        images = [self._parts] if self._parts else []
        self._parts = []
        return images


def merge_subvolumes(parts: list[Subvolume]) -> Subvolume:
    """Return the box that the parts of one image fill, or raise `InputError` if they do not form one."""
    first = parts[0]
    if len(parts) == 1:
        return first
    start = np.min([part.start for part in parts], axis=0)
    size = np.max([part.start + part.voxels.shape[:3] for part in parts], axis=0) - start
    layouts = {(part.voxels.dtype, part.voxels.shape[3], *part.image_size) for part in parts}

    if len(layouts) == 1 and size.prod() <= sum(part.voxel_count for part in parts):
        voxels = np.empty((*size, first.voxels.shape[3]), first.voxels.dtype, order="F")
        is_filled = np.zeros(size, bool)
        for part in parts:
            offset = part.start - start
            box = tuple(map(slice, offset, offset + part.voxels.shape[:3]))
            voxels[box] = part.voxels
            is_filled[box] = True
        if is_filled.all():
            return replace(first, voxels=voxels, start=start)
    raise InputError(f"The {len(parts)} sub-volumes at {first.time_s:.3f} s do not form one box of one pixel type.")


def pack_frame(frame: Frame, device: str, timestamp_ticks: int, header_version: int) -> bytes:
    """Return an IMAGE message with the ``Timestamp`` metadata of PLUS, from which Slicer reads a frame's time."""
    scalar_code = _SCALAR_CODES.get(frame.pixels.dtype.str[1:], _SCALAR_CODES["f4"])
    pixels = np.atleast_3d(frame.pixels).astype("<" + _SCALAR_TYPES[scalar_code], copy=False)
    row_count, column_count, component_count = pixels.shape
    size = (column_count, row_count, 1)
    voxel_axes_ras = frame.plane.ijk_to_ras[:3, :3].T
    center_ras = frame.plane.to_ras([(column_count - 1) / 2, (row_count - 1) / 2])

    fields = (1, component_count, scalar_code, _LITTLE_ENDIAN, _RAS, size, voxel_axes_ras, center_ras, 0, size)
    content = np.array(fields, _IMAGE_HEADER).tobytes() + pixels.tobytes()
    metadata = {"Timestamp": repr(timestamp_ticks / TICKS_PER_SECOND)}
    return pack_message("IMAGE", device, timestamp_ticks, content, header_version, metadata)
