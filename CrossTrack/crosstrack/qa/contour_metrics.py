"""Overlap and boundary-distance metrics of tracked contours against reference masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..imaging.statistics import compute_dice

DISTANCES = ("mad", "hausdorff", "hausdorff95", "centroid")


def compare_contours(mask: np.ndarray, reference: np.ndarray, spacing: ArrayLike = (1.0, 1.0)) -> dict[str, float]:
    """Return the Dice coefficient and the `DISTANCES` between two masks.

    Directed distances run from each boundary pixel of one mask to the nearest boundary pixel of the other. `mad` is
    their mean over both directions, `hausdorff` their maximum, and `hausdorff95` the larger of the two directed
    95th percentiles.

    Parameters
    ----------
    mask, reference : (rows, columns) ndarray
        Nonzero inside.
    spacing : (2,) array_like
        Column and row spacing, in the unit of the distances.

    Returns
    -------
    dict
        The distances are NaN if either mask is empty. Two empty masks have a Dice coefficient of 1.

    Examples
    --------
    >>> square = np.pad(np.ones((10, 10), bool), 5)
    >>> scores = compare_contours(square, np.roll(square, 2, axis=1), spacing=(0.5, 1.0))
    >>> scores["dice"], scores["hausdorff"], scores["centroid"]
    (0.8, 1.0, 1.0)
    """
    from scipy import ndimage  # Imported on use, so that evaluating a trajectory does not load SciPy.

    mask = mask != 0
    reference = reference != 0
    if not (mask.any() and reference.any()):
        return {"dice": compute_dice(mask, reference), **dict.fromkeys(DISTANCES, float("nan"))}
    window = ndimage.find_objects((mask | reference).view(np.uint8))[0]
    mask = mask[window]
    reference = reference[window]
    sampling = np.asarray(spacing, float)[::-1]
    boundaries = [region & ~ndimage.binary_erosion(region) for region in (mask, reference)]
    directed_distances = [
        ndimage.distance_transform_edt(~target, sampling)[source] for source, target in (boundaries, boundaries[::-1])
    ]
    distances = np.concatenate(directed_distances)
    centroid_offset = np.subtract(ndimage.center_of_mass(mask), ndimage.center_of_mass(reference)) * sampling
    return {
        "dice": compute_dice(mask, reference),
        "mad": float(distances.mean()),
        "hausdorff": float(distances.max()),
        "hausdorff95": float(max(np.percentile(values, 95) for values in directed_distances)),
        "centroid": float(np.linalg.norm(centroid_offset)),
    }


@dataclass(frozen=True)
class FrameMetrics:
    """The result of `compare_contours` for one segment in one frame, and which of the two masks is not empty."""

    frame: int
    segment: str
    has_contour: bool
    has_reference: bool
    dice: float
    mad: float
    hausdorff: float
    hausdorff95: float
    centroid: float


@dataclass(frozen=True)
class ContourMetrics:
    """The metrics of a contour result, over the frames that have a reference mask and no initial mask.

    Parameters
    ----------
    unit : {"mm", "px"}
        Unit of the distances.
    lost_frames : int
        Number of frames of the whole run in which a scored segment was lost.
    """

    per_frame: Sequence[FrameMetrics]
    unit: str
    lost_frames: int
    warnings: Sequence[str] = ()

    @property
    def frames(self) -> int:
        """Number of scored frames."""
        return len({row.frame for row in self.per_frame})

    @property
    def missed_frames(self) -> int:
        """Number of rows in which exactly one of the two masks is empty."""
        return sum(row.has_contour != row.has_reference for row in self.per_frame)

    def compute_mean_and_sd(self, name: str) -> tuple[float | None, float | None]:
        """Return the mean and the sample SD of "dice" or of one of `DISTANCES`, over the rows that have it."""
        values = np.array([getattr(row, name) for row in self.per_frame])
        values = values[np.isfinite(values)]
        return float(values.mean()) if len(values) else None, float(values.std(ddof=1)) if len(values) > 1 else None

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of `metrics.json`. Distances in pixels have `_px` keys, and null `_mm` keys."""
        keys = {"dice": "dice", **{f"{name}_{self.unit}": name for name in DISTANCES}}
        null_row = dict.fromkeys(("dice", *(f"{name}_mm" for name in DISTANCES)))
        contents: dict[str, Any] = {f"{key}{suffix}": None for key in null_row for suffix in ("", "_sd")}
        for key, name in keys.items():
            contents[key], contents[f"{key}_sd"] = self.compute_mean_and_sd(name)
        rows = []
        for row in self.per_frame:
            values = {key: None if np.isnan(getattr(row, name)) else getattr(row, name) for key, name in keys.items()}
            rows.append({"frame": row.frame, "segment": row.segment, **null_row, **values})
        return contents | {
            "frames": self.frames,
            "missed_frames": self.missed_frames,
            "lost_frames": self.lost_frames,
            "unit": self.unit,
            "through_plane_mm": None,
            "warnings": list(self.warnings),
            "per_frame": rows,
        }
