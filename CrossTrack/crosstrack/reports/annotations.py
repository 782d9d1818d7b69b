"""The plane name, orientation letters and scale bar of an image."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..data import ImagePlane

_PLANE_NAMES = ("sagittal", "coronal", "axial")
_MIN_OBLIQUE_ANGLE_DEG = 10.0
_MIN_LETTER_COMPONENT = 0.35
"""A direction that is tilted toward a second axis by more than 20 degrees also gets that axis's letter."""
_MAX_BAR_FRACTION = 0.35


@dataclass(frozen=True)
class ImageAnnotation:
    """The text and the scale bar that `render_thumbnail` in `macros.html` draws on an image.

    Parameters
    ----------
    plane_name : str
    edge_letters : tuple of str
        Patient directions toward the left, right, top and bottom edge; empty if the orientation is unknown.
    bar_fraction : float
        Length of the scale bar, as a fraction of the image's width.
    bar_label : str
    """

    plane_name: str
    edge_letters: tuple[str, ...]
    bar_fraction: float
    bar_label: str

    @classmethod
    def from_plane(cls, plane: ImagePlane, label: str = "", missing_metadata: Collection[str] = ()) -> Self:
        """Annotate an image whose pixels are those of `plane`.

        Parameters
        ----------
        label : str
            Precedes the anatomical name of the plane, as in "Plane 1".
        missing_metadata : collection of str
            As in `Recording`. Without "pose" there are no letters, and without "scale" the bar is in pixels.

        Examples
        --------
        >>> ImageAnnotation.from_plane(ImagePlane.from_steps([0, 0, 0], [-0.5, 0, 0], [0, -0.5, 0], (80, 100)))
        ImageAnnotation(plane_name='Axial', edge_letters=('R', 'L', 'A', 'P'), bar_fraction=0.2, bar_label='10 mm')
        """
        spacing, unit = (1.0, "px") if "scale" in missing_metadata else (float(plane.spacing_mm[0]), "mm")
        width = plane.shape[1] * spacing
        decade = 10 ** float(np.floor(np.log10(_MAX_BAR_FRACTION * width)))
        bar_length = decade * max(factor for factor in (1, 2, 5) if factor <= 1e-9 + _MAX_BAR_FRACTION * width / decade)
        name, edge_letters = "orientation unknown", []
        if "pose" not in missing_metadata:
            is_oblique = np.abs(plane.normal).max() < np.cos(np.radians(_MIN_OBLIQUE_ANGLE_DEG))
            name = ("oblique " if is_oblique else "") + _PLANE_NAMES[np.abs(plane.normal).argmax()]
            directions = plane.pixel_axes_ras / plane.spacing_mm[:, None]
            edge_letters = [_format_direction(sign * direction) for direction in directions for sign in (-1, 1)]
        plane_name = f"{label}: {name}" if label else name.capitalize()
        return cls(plane_name, tuple(edge_letters), bar_length / width, f"{bar_length:g} {unit}")


def _format_direction(direction_ras: np.ndarray) -> str:
    """Return the letters of a unit vector (3,), largest component first, as in DICOM's Patient Orientation."""
    axes = [axis for axis in np.argsort(-np.abs(direction_ras)) if abs(direction_ras[axis]) >= _MIN_LETTER_COMPONENT]
    return "".join(("RAS" if direction_ras[axis] > 0 else "LPI")[axis] for axis in axes)
