"""Registry and common interface of the contour trackers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from ..errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from ..data.segment_mask import SegmentMask

DEFAULT_METHOD = "keyframe"

# Module, tracker class and description. Imported on use, so that `--help` starts quickly.
METHODS = {
    "keyframe": (
        "keyframe.tracker",
        "KeyframeTracker",
        "deformable registration to a keyframe, refined by segmentation",
    ),
    "srs": ("srs.tracker", "SrsTracker", "simultaneous registration and segmentation (Ehrhardt et al.)"),
    "srs-dp": ("srs.tracker", "DynamicPriorTracker", "SRS with a dynamic prior (Ghosh et al.)"),
}


class ContourTracker(Protocol):
    """Causal tracker, constructed as ``Tracker(pixels, mask, spacing)``.

    `pixels` is the initial frame, (rows, columns) or RGB. `mask` is the boolean mask of the target in that frame.
    `spacing` is the distance between columns and between rows, in any unit.
    """

    parameters: Any
    """Class attribute: the method's constants, as a frozen dataclass."""

    def step(self, pixels: "np.ndarray") -> "SegmentMask": ...


def get_tracker_class(method: str | None = None) -> Any:
    """Import and return the tracker class of `method`, by default that of `DEFAULT_METHOD`."""
    method = method or DEFAULT_METHOD
    if method not in METHODS:
        raise InputError(f"Unknown contour method '{method}'. Expected one of: {', '.join(METHODS)}.")
    module_name, class_name, _ = METHODS[method]
    return getattr(import_module(f".{module_name}", __package__), class_name)
