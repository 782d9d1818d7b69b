"""Embeddable images of the tumor's surroundings with contours, and without burned-in text."""

import base64
import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from ..data import Frame, ImagePlane
from ..data.plane import Window
from ..data.segment_mask import compute_mask_window
from ..imaging.intensity import window_to_uint8
from .annotations import ImageAnnotation

MAX_PLAYER_FRAMES = 180
MAX_PLAYER_BYTES = 9_000_000
MAX_SIDE_PX = 320
MAX_CURVE_POINTS = 160

_MIN_TEXT_CONTRAST = 20
"""Smallest difference in 8-bit intensity between a glyph's stroke and its background."""
_MAX_TEXT_VARIATION = 0.05
"""Largest temporal deviation of a stroke, per gray level of contrast above the minimum. It allows for JPEG noise."""
_TEXT_HEIGHT_FRACTION = 1 / 30
"""Height of a line of text, as a fraction of the frame's height."""

type CurvesByStyle = Mapping[str, Iterable[np.ndarray]]
"""Closed curves (n, 2) in the frame's columns and rows, by CSS class."""


@dataclass(frozen=True)
class Thumbnail:
    """A JPEG data URL, its size at the true aspect ratio, an SVG path for each contour style, and its annotation."""

    url: str
    width: float
    height: float
    contour_paths: Mapping[str, str]
    annotation: ImageAnnotation


@dataclass(frozen=True)
class ReportFrame:
    """One frame or frame pair of the player. A plane without an image has None for its thumbnail."""

    index: int
    chart_x: float
    caption: str
    thumbnails: Sequence[Thumbnail | None]
    is_false_lock: bool = False

    @property
    def size_bytes(self) -> int:
        thumbnails = filter(None, self.thumbnails)
        return sum(len(thumbnail.url) + sum(map(len, thumbnail.contour_paths.values())) for thumbnail in thumbnails)


class ThumbnailSeries:
    """Collects one plane's frames, and encodes them with everything masked but the tissue around the tumor.

    Parameters
    ----------
    shape : (int, int)
        Rows and columns of the frames.
    windows : iterable of Window
        The tumor's surroundings in each frame. Only their union is shown.
    label, missing_metadata
        As in `ImageAnnotation.from_plane`.
    """

    def __init__(
        self, shape: tuple[int, int], windows: Iterable[Window], label: str = "", missing_metadata: Collection[str] = ()
    ) -> None:
        self._label = label
        self._missing_metadata = missing_metadata
        region_mask = np.zeros(shape, bool)
        for window in windows:
            region_mask[window] = True
        self._window = compute_mask_window(region_mask) if region_mask.any() else None
        self._region_mask = region_mask[self._window]
        self._text_height_px = max(round(_TEXT_HEIGHT_FRACTION * shape[0]), 12)
        self._crops: dict[int, tuple[np.ndarray, ImagePlane, CurvesByStyle]] = {}

    def add_frame(self, index: int, frame: Frame, curves: CurvesByStyle) -> None:
        """Store the crop of a frame. Nothing is stored if the tumor's surroundings are outside the image."""
        if self._window is not None:
            self._crops[index] = frame.pixels[self._window].copy(), frame.plane.crop(self._window), curves

    def encode_thumbnails(self) -> dict[int, Thumbnail]:
        """Return the thumbnails by frame index."""
        if self._window is None or not self._crops:
            return {}
        # One intensity window for all frames keeps static pixels static.
        images = window_to_uint8(np.array([pixels for pixels, _, _ in self._crops.values()]))
        images[:, detect_burned_in_text(images, self._text_height_px) | ~self._region_mask] = 0
        corner = np.array([self._window[1].start, self._window[0].start]) - 0.5
        thumbnails = {}
        for pixels, (index, (_, plane, curves)) in zip(images, self._crops.items(), strict=True):
            image = Image.fromarray(pixels)
            scale = plane.spacing_mm / plane.spacing_mm.min()
            width, height = np.round(image.size * scale, 1).tolist()
            paths = {
                style: "".join(build_closed_path((curve - corner) * scale) for curve in style_curves)
                for style, style_curves in curves.items()
            }
            annotation = ImageAnnotation.from_plane(plane, self._label, self._missing_metadata)
            thumbnails[index] = Thumbnail(encode_data_url(image), width, height, paths, annotation)
        return thumbnails


def detect_burned_in_text(images: np.ndarray, text_height_px: int) -> np.ndarray:
    """Return the mask (rows, columns) of the blocks around thin, sharp strokes that do not change over time.

    Parameters
    ----------
    images : (n, rows, columns) or (n, rows, columns, 3) uint8 ndarray
    text_height_px : int
        Width of the dilation, which merges glyphs into illegible blocks.
    """
    samples = np.array([np.atleast_3d(image).max(axis=2) for image in images[:: len(images) // 32 + 1]], np.float32)
    median_image = np.median(samples, axis=0)
    stroke_width_px = max(text_height_px // 3, 5)
    top_hat = ndimage.white_tophat(median_image, stroke_width_px) + ndimage.black_tophat(median_image, stroke_width_px)
    contrast = np.minimum(top_hat, ndimage.morphological_gradient(median_image, size=3))
    deviation = np.abs(samples - median_image).mean(axis=0)
    is_static_stroke = deviation <= _MAX_TEXT_VARIATION * (contrast - _MIN_TEXT_CONTRAST)
    return ndimage.maximum_filter(is_static_stroke, size=text_height_px)


def select_player_frames(frame_count: int, required_indices: Iterable[int] = ()) -> list[int]:
    """Return the sorted union of `required_indices` and up to `MAX_PLAYER_FRAMES` evenly spaced indices."""
    spaced_indices = np.linspace(0, frame_count - 1, min(frame_count, MAX_PLAYER_FRAMES)).round().astype(int)
    return sorted({*required_indices, *spaced_indices.tolist()})


def limit_embedded_size(frames: Sequence[ReportFrame], required_indices: Collection[int]) -> list[ReportFrame]:
    """Subsample the frames evenly to about `MAX_PLAYER_BYTES`, keeping `required_indices`."""
    stride = sum(frame.size_bytes for frame in frames) // MAX_PLAYER_BYTES + 1
    return [frame for position, frame in enumerate(frames) if position % stride == 0 or frame.index in required_indices]


def encode_data_url(image: Image.Image) -> str:
    """Shrink `image` in place to at most `MAX_SIDE_PX`, and return it as a data URL."""
    image.thumbnail((MAX_SIDE_PX, MAX_SIDE_PX))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=72)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def build_closed_path(curve: np.ndarray) -> str:
    """Return the SVG path data of a closed curve of (n, 2) points."""
    points = curve[:: len(curve) // MAX_CURVE_POINTS + 1]
    return "M" + ("%.1f %.1f " * len(points)) % tuple(points.ravel().tolist()) + "z"
