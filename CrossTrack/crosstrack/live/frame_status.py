"""Read a frame's validity from the status fields that PLUS sends with it."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from ..data import Frame, ImagePlane

_STATUS_FIELD = re.compile(r"(?P<transform>.*)TransformStatus|(Image)?Status", re.IGNORECASE)
_HANDHELD_TRANSFORM = re.compile(r"(?P<tool>stylus|needle|pointer)(tip)?\d*to.+")


def find_invalid_status(
    metadata: Mapping[str, str], device: str, ignored_transforms: Collection[str] = ()
) -> str | None:
    """Find a status field that invalidates an image or its pose.

    PLUS sends the status of every tracked tool, but not which transforms it combined into the image's pose. So all
    count, except those of a stylus, needle or pointer that `device` does not name.

    Parameters
    ----------
    metadata : mapping
        The frame's fields, such as ``{"ProbeToTrackerTransformStatus": "MISSING"}``.
    device : str
        The device name, which PLUS forms from the image's and the target's coordinate frames: ``Image_Reference``.
    ignored_transforms : collection of str
        Further transforms that the pose does not depend on, such as ``TableToTracker``.

    Returns
    -------
    str or None
        A message that names the field and its value, or None if the frame is valid.
    """
    ignored_names = {name.lower() for name in ignored_transforms}
    for key, value in metadata.items():
        field = _STATUS_FIELD.fullmatch(key)
        if field is None or value.strip(" \0").upper() == "OK":
            continue
        transform = (field["transform"] or "").lower()
        handheld = _HANDHELD_TRANSFORM.fullmatch(transform)
        if transform in ignored_names or (handheld and handheld["tool"] not in device.lower()):
            continue
        return f"The images of {device!r} are not used while {key!r} is {value!r}; expected 'OK'."
    return None


def create_invalid_frame(time_s: float) -> Frame:
    """Return a placeholder for a flagged frame, whose matrix may be singular."""
    return Frame(np.zeros((1, 1), np.uint8), time_s, ImagePlane(np.eye(4), (1, 1)), valid=False)
