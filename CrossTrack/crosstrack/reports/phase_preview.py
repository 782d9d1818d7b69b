"""A montage of the tumor contour on every phase of a 4DCT, for visual review of the registration.

Import this module on use: it loads matplotlib.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..data import Volume
from .ct_window import render_ct_section
from .preview import save_figure

_SECTION_PX = 200
_MAX_COLUMNS = 5
_PROPAGATED_COLOR = "#e69f00"
_PLANNED_COLOR = "#56b4e9"
_LEGEND = "Coronal and sagittal sections. Orange: propagated contour. Blue: planned contour."


def write_phase_preview(path: Path, phases: Sequence[tuple[str, Volume, Volume]], planned_mask: Volume) -> None:
    """Plot two fixed sections through the center of the grid of `planned_mask`, for each phase.

    Parameters
    ----------
    path : Path
        A PNG file.
    phases : sequence of (str, Volume, Volume)
        Each phase's caption, CT in HU, and propagated tumor mask.
    """
    center_ras = planned_mask.corners_ras.mean(axis=0)
    half_width_mm = np.ptp(planned_mask.corners_ras[:, 0]) / 2
    x_mm, y_mm = np.meshgrid(*[np.linspace(half_width_mm, -half_width_mm, _SECTION_PX)] * 2)
    zeros = np.zeros_like(x_mm)
    sections_ras = [center_ras + np.dstack([x_mm, zeros, y_mm]), center_ras + np.dstack([zeros, x_mm, y_mm])]

    column_count = min(len(phases), _MAX_COLUMNS)
    row_count = math.ceil(len(phases) / column_count)
    figure = Figure((4.2 * max(column_count, 2), 2.45 * row_count + 0.4), dpi=100, layout="constrained")
    figure.supxlabel(_LEGEND, fontsize=11)
    tiles = figure.subfigures(row_count, column_count, squeeze=False).flat
    for tile, (caption, ct, propagated_mask) in zip(tiles, phases, strict=False):
        tile.suptitle(caption, fontsize=10)
        for axes, points_ras in zip(tile.subplots(1, 2), sections_ras, strict=True):
            axes.imshow(render_ct_section(ct, points_ras), "gray", vmin=0, vmax=255)
            axes.contour(planned_mask.sample(points_ras), [0.5], colors=_PLANNED_COLOR, linewidths=0.8)
            axes.contour(propagated_mask.sample(points_ras), [0.5], colors=_PROPAGATED_COLOR, linewidths=1.8)
            axes.set_axis_off()
    save_figure(figure, path)
