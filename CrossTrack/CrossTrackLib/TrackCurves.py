"""The curves in the plot of a 3D tracking result."""

from collections.abc import Sequence

import numpy as np

from crosstrack.qa.formatting import AXIS_LABELS

from .nodes import Display
from .nodes.Tables import Curve

ALL_AXES, ERROR = "All axes", "Error"
PLOT_MODES = (ALL_AXES, *AXIS_LABELS, ERROR)
_AXIS_COLUMNS = ("R", "A", "S")
_AXIS_LINE_STYLES = ("Dot", "Dash", "Solid")


def createAxisCurves(
    displacementsRas: np.ndarray,
    name: str,
    color: Display.Color,
    axes: Sequence[int] = range(3),
    *,
    columnPrefix: str = "",
    widthPx: float = 3.0,
) -> dict[str, Curve]:
    """Return a curve for each of `axes` of (n, 3) displacements in mm, by column name.

    The color identifies the source, as in the views, so the line style identifies the axis.
    """
    return {
        columnPrefix + _AXIS_COLUMNS[axis]: Curve(
            f"{AXIS_LABELS[axis]} {name}".strip(),
            displacementsRas[:, axis],
            color,
            _AXIS_LINE_STYLES[axis] if len(axes) > 1 else "Solid",
            widthPx,
        )
        for axis in axes
    }


def createLostCurve(visible: np.ndarray) -> dict[str, Curve]:
    """Return crosses at zero for the frames that are not (n,) `visible`."""
    return {"lost": Curve("lost", np.where(visible, np.nan, 0.0), Display.WARNING_COLOR, "None")}
