"""Read the calibrations and clip rectangles of a PLUS device set configuration."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...data.affine import validate_affine
from ...errors import InputError, error_context
from ..limits import MAX_TEXT_BYTES, validate_byte_count


@dataclass(frozen=True)
class ClipRectangle:
    """A rectangle of the captured frame, in pixels of the frame grabber's `orientation`.

    `image` is the name of its coordinate frame.
    """

    image: str
    origin: tuple[int, ...]
    size: tuple[int, ...]
    orientation: str


@dataclass(frozen=True)
class PlusConfig:
    """The clip rectangles, and (4, 4) transforms keyed by the lower-case names of their source and target frames."""

    transforms: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    clips: list[ClipRectangle] = field(default_factory=list)


def read_plus_config(path: str | Path | None) -> PlusConfig:
    """Read a configuration file, or return an empty configuration if `path` is None."""
    if path is None:
        return PlusConfig()
    with error_context(path, ElementTree.ParseError, ValueError, LookupError):
        validate_byte_count(Path(path).stat().st_size, MAX_TEXT_BYTES)
        root = ElementTree.parse(path).getroot()
        if root.tag != "PlusConfiguration":
            raise InputError(f"The root element is <{root.tag}>; expected <PlusConfiguration>.")
        transforms = {}
        for element in root.iterfind("CoordinateDefinitions/Transform"):
            source, target = element.attrib["From"], element.attrib["To"]
            matrix = np.array(element.attrib["Matrix"].split(), float).reshape(4, 4)
            transforms[source.lower(), target.lower()] = validate_affine(
                fill_normal_axis(matrix), f"{source}To{target}"
            )
        clips = (_parse_clip_rectangle(root, source) for source in root.iterfind(".//DataSource[@ClipRectangleSize]"))
        return PlusConfig(transforms, [clip for clip in clips if min(clip.size) > 0])


def fill_normal_axis(matrices: np.ndarray) -> np.ndarray:
    """Set a zero third column of (..., 4, 4) matrices to the image normal, in place, and return them."""
    third_axis = matrices[..., :3, 2]
    normal = np.cross(matrices[..., :3, 0], matrices[..., :3, 1])
    matrices[..., :3, 2] = np.where(third_axis.any(axis=-1, keepdims=True), third_axis, normal)
    return matrices


def _parse_clip_rectangle(root: ElementTree.Element, source: ElementTree.Element) -> ClipRectangle:
    origin, size = (
        tuple(map(int, source.get(f"ClipRectangle{part}", "0 0").split()[:2])) for part in ("Origin", "Size")
    )
    return ClipRectangle(
        _find_image_name(root, source.get("Id", "")), origin, size, source.get("PortUsImageOrientation", "MF")
    )


def _find_image_name(root: ElementTree.Element, source: str) -> str:
    """Return the name under which a server publishes a video source, or else the conventional one."""
    channels = {
        channel.get("Id") for channel in root.iter("OutputChannel") if channel.get("VideoDataSourceId") == source
    }
    for device in root.iter("Device"):
        if any(channel.get("Id") in channels for channel in device.iter("InputChannel")):
            channels |= {channel.get("Id") for channel in device.iter("OutputChannel")}
    servers = (server for server in root.iter("PlusOpenIGTLinkServer") if server.get("OutputChannelId") in channels)
    names = (image.attrib["Name"] for server in servers for image in server.iter("Image"))
    return next(names, source.replace("Video", "Image")).lower()
