"""Preview images of the input that `inspect` read. Import this module on use: it loads matplotlib."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from ..data import Recording, TumorModel, Volume
from ..errors import InputError
from ..imaging.intensity import window_to_uint8
from ..io.atomic import atomic_output_file
from ..io.tables.trace_table import Samples

# The title, and the RAS axes along x and y. Both axes decrease, by the radiological convention.
_SECTIONS = (("Axial", 0, 1), ("Coronal", 0, 2), ("Sagittal", 1, 2))
_AXIS_LABELS = ("LR (+right)", "AP (+anterior)", "SI (+superior)")
_COLORS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#0072b2", "#b8a800", "#8c6bff")
_DPI = 72
_PANEL_PX = 360
_LEFT_PX, _RIGHT_PX, _TOP_PX, _BOTTOM_PX = 56, 20, 36, 90


def write_preview(
    path: str | Path,
    recordings: Sequence[Recording] = (),
    volume: Volume | None = None,
    models: Sequence[TumorModel] = (),
    samples: Samples | None = None,
) -> None:
    """Plot a trace, or each view's first valid frame, or three sections through a volume and its structures.

    Parameters
    ----------
    path : path
        A PNG or JPEG file.
    models : sequence of TumorModel
        The eight smallest are drawn, in sections through the centroid of the smallest.
    """
    if Path(path).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError("The name of a preview must end in .png or .jpg.", path)
    if samples is not None:
        figure = _plot_trace(samples)
    elif recordings:
        figure = _plot_frames(recordings)
    elif volume is not None or models:
        figure = _plot_sections(volume, sorted(models, key=lambda model: model.volume_ml)[: len(_COLORS)])
    else:
        raise InputError("The input has no image, structure or trace to preview.")
    with atomic_output_file(path) as staging_path:
        save_figure(figure, staging_path)


def save_figure(figure: Figure, path: Path) -> None:
    """Write an RGB image at the figure's own size. `Figure.savefig` adds alpha, and applies the user's matplotlibrc."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(path)


def _create_panels(count: int, width_px: int, height_px: int) -> tuple[Figure, list[Axes]]:
    """Return a row of axes of a fixed size in pixels, so that images are not resampled twice."""
    pitch_px = _LEFT_PX + width_px + _RIGHT_PX
    size_px = np.array([count * pitch_px, _TOP_PX + height_px + _BOTTOM_PX])
    figure = Figure(tuple(size_px / _DPI), _DPI)
    bounds_px = [(index * pitch_px + _LEFT_PX, _BOTTOM_PX, width_px, height_px) for index in range(count)]
    return figure, [figure.add_axes(tuple(bounds / np.tile(size_px, 2)), anchor="NW") for bounds in bounds_px]


def _add_legend(figure: Figure, labels: Sequence[str]) -> None:
    handles = [Line2D([], [], color=color, linewidth=3) for color in _COLORS[: len(labels)]]
    for text in figure.legend(handles, labels, loc="lower center", ncols=4, frameon=False).get_texts():
        text.set_parse_math(False)  # A structure's name may contain dollar signs.


def _plot_trace(samples: Samples) -> Figure:
    if samples.positions_ras is None:
        raise InputError(samples.missing_axes_message)
    figure, (axes,) = _create_panels(1, 3 * _PANEL_PX, _PANEL_PX)
    axes.set_prop_cycle(color=_COLORS)
    axes.plot(samples.times_s, samples.positions_ras - samples.positions_ras.mean(axis=0))
    axes.set(title="Displacement from the mean position", xlabel="Time (s)", ylabel="mm")
    _add_legend(figure, _AXIS_LABELS)
    return figure


def _plot_frames(recordings: Sequence[Recording]) -> Figure:
    figure, panels = _create_panels(len(recordings), 3 * _PANEL_PX // 2, 3 * _PANEL_PX // 2)
    for view_number, (axes, recording) in enumerate(zip(panels, recordings, strict=True), start=1):
        frame_index = 0 if recording.valid is None else int(recording.valid.argmax())
        frame = next(islice(recording, frame_index, None))
        width, height = frame.plane.spacing_mm * frame.plane.shape[::-1]
        unit = "pixels" if "scale" in recording.missing_metadata else "mm"
        axes.imshow(window_to_uint8(frame.pixels), "gray", vmin=0, vmax=255, extent=(0, width, height, 0))
        axes.set(title=f"View {view_number}, frame {frame_index}", xlabel=unit, ylabel=unit)
    return figure


def _plot_sections(volume: Volume | None, models: Sequence[TumorModel]) -> Figure:
    grids = [model.mask for model in models] if volume is None else [volume]
    corners_ras = np.concatenate([grid.corners_ras for grid in grids])
    low_ras = corners_ras.min(axis=0) - 3
    high_ras = corners_ras.max(axis=0) + 3
    center_ras = models[0].centroid_ras if models else (low_ras + high_ras) / 2
    spacing_mm = (high_ras - low_ras).max() / _PANEL_PX
    figure, panels = _create_panels(len(_SECTIONS), _PANEL_PX, _PANEL_PX)
    for axes, (title, x_axis, y_axis) in zip(panels, _SECTIONS, strict=True):
        x_mm, y_mm = (np.arange(high_ras[axis], low_ras[axis], -spacing_mm) for axis in (x_axis, y_axis))
        points_ras = np.tile(center_ras, (len(y_mm), len(x_mm), 1))
        points_ras[..., [x_axis, y_axis]] = np.stack(np.meshgrid(x_mm, y_mm), axis=-1)
        values = np.zeros(points_ras.shape[:2])
        if volume is not None:
            values = np.where(volume.contains(points_ras), volume.sample(points_ras), np.nan)
        extent_mm = (high_ras[x_axis], low_ras[x_axis], low_ras[y_axis], high_ras[y_axis])
        axes.imshow(window_to_uint8(values), "gray", vmin=0, vmax=255, extent=extent_mm)
        for model, color in zip(models, _COLORS, strict=False):
            coverage = model.mask.sample(points_ras) * model.mask.contains(points_ras)
            axes.contour(x_mm, y_mm, coverage, [0.5], colors=color, linewidths=2)
        axes.set(title=title, xlabel=f"{_AXIS_LABELS[x_axis]}, mm", ylabel=f"{_AXIS_LABELS[y_axis]}, mm")
    _add_legend(figure, [model.name for model in models])
    return figure
