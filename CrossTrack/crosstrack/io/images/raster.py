"""Read a 2D image file, a directory of them, or a multi-page TIFF or GIF."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from ...errors import InputError, error_context
from ..frame_source import FrameSource
from ..limits import validate_frame_limits

_LIBRARY_ERRORS = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)


def open_raster_images(path: Path, files: Sequence[Path], *, labels: bool = False) -> FrameSource:
    """Open `files` under `path` as frames without scale; DPI values describe printing. See `open_recordings`."""
    with error_context(files[0], *_LIBRARY_ERRORS), Image.open(files[0]) as first_image:
        size, page_count = first_image.size, getattr(first_image, "n_frames", 1) if len(files) == 1 else 1
        is_color = Image.getmodebase(first_image.mode) != "L"
    validate_frame_limits(len(files) * page_count, *size)

    def read_frames() -> Iterator[np.ndarray]:
        for file in files:
            with error_context(file, *_LIBRARY_ERRORS), Image.open(file) as image:
                for _, page in zip(range(page_count), ImageSequence.Iterator(image), strict=False):
                    if page.size != size:
                        raise InputError(
                            f"The image has {page.width} x {page.height} pixels; expected {size[0]} x {size[1]}."
                        )
                    yield np.array(page) if labels and page.mode == "P" else _convert_page(page, is_color)

    return FrameSource(path, "pictures", len(files) * page_count, size[::-1], read_frames)


def _convert_page(page: Image.Image, is_color: bool) -> np.ndarray:
    if page.mode.startswith(("I", "F")):
        pixels = np.array(page)
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return np.array(page.convert("RGB" if is_color else "L"))
