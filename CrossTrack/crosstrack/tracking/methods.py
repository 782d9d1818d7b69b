"""Registry and common interface of the 3D trackers."""

import math
from collections.abc import Mapping
from dataclasses import fields
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from ..errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..data import Estimate, FramePair, TumorModel, Volume

DEFAULT_METHOD = "fusion"

# Module, tracker class and description. Imported on use: PyMaxflow may be absent, and `--help` must start quickly.
METHODS = {
    "fusion": ("fusion.tracker", "FusionTracker", "tissue registration with a separately localized offset"),
    "random-walks": ("paper.tracker", "RandomWalksTracker", "joint segmentation and tracking with Random Walks"),
    "graph-cuts": ("paper.tracker", "GraphCutsTracker", "joint segmentation and tracking with Graph Cuts"),
    "baseline": ("paper.baseline", "BaselineTracker", "appearance-only baseline of the two above"),
}


class Tracker(Protocol):
    """Causal tracker, constructed as ``Tracker(model, start_ras, parameters)``."""

    parameters: Any
    """A frozen dataclass in mm and seconds, of the type that the class declares as `Parameters`."""

    def step(self, pair: "FramePair") -> "Estimate": ...


def get_tracker_class(method: str | None = None) -> Any:
    """Import and return the tracker class of `method`, by default that of `DEFAULT_METHOD`."""
    method = method or DEFAULT_METHOD
    if method not in METHODS:
        raise InputError(f"Unknown tracking method '{method}'. Expected one of: {', '.join(METHODS)}.")
    module_name, class_name, _ = METHODS[method]
    return getattr(import_module(f".{module_name}", __package__), class_name)


def create_tracker(
    model: "TumorModel",
    method: str | None = None,
    *,
    start_ras: "ArrayLike | None" = None,
    confirmed_start_ras: "ArrayLike | None" = None,
    reference_volume: "Volume | None" = None,
    parameters: Mapping[str, float] | None = None,
) -> Tracker:
    """Create a 3D tracker.

    Parameters
    ----------
    model : TumorModel
        The tumor at its planned position.
    method : str, optional
        A key of `METHODS`; by default `DEFAULT_METHOD`.
    start_ras : (3,) array_like, optional
        Center of the initial search, in mm; by default the planned position. It is only a hint.
    confirmed_start_ras : (3,) array_like, optional
        The operator's statement that the model's centroid is at this point in the first frame pair.
    reference_volume : Volume, optional
        A 3D image of the planes' modality in the model's coordinates, to which the planes are registered.
    parameters : mapping, optional
        Values that replace the method's defaults.

    Returns
    -------
    Tracker

    Raises
    ------
    InputError
        If a value is invalid, or the options contradict each other or do not apply to `method`.
    """
    from ..data.affine import validate_point
    from .integrity import MonitoredTracker

    tracker_class = get_tracker_class(method)
    method = method or DEFAULT_METHOD
    tracker_parameters = _build_parameters(tracker_class.Parameters, method, parameters or {})
    if confirmed_start_ras is not None and (start_ras is not None or reference_volume is not None):
        raise InputError("A confirmed start cannot be combined with a start hint or a reference volume. Specify one.")

    localization_options: dict[str, Any] = {}
    if confirmed_start_ras is not None:
        start_ras = confirmed_start_ras
        localization_options["is_start_confirmed"] = True
    if reference_volume is not None:
        localization_options["reference_volume"] = reference_volume
    if localization_options and method != DEFAULT_METHOD:
        raise InputError(f"A confirmed start or a reference volume requires method '{DEFAULT_METHOD}', not '{method}'.")

    start = validate_point(model.centroid_ras if start_ras is None else start_ras, "The start position")
    tracker = tracker_class(model, start, tracker_parameters, **localization_options)
    return tracker if method == DEFAULT_METHOD else MonitoredTracker(tracker, start)


def _build_parameters(parameters_class: Any, method: str, overrides: Mapping[str, float]) -> Any:
    defaults = {field.name: field.default for field in fields(parameters_class)}
    value_types: dict[str, Any] = {
        name: type(value) for name, value in defaults.items() if isinstance(value, int | float)
    }
    for name, value in overrides.items():
        if name not in value_types:
            raise InputError(f"Method '{method}' has no parameter '{name}'. Expected one of: {', '.join(value_types)}.")
        if not math.isfinite(value):
            raise InputError(f"The parameter '{name}' must be a number, not {value}.")
    return parameters_class(**{name: value_types[name](value) for name, value in overrides.items()})
