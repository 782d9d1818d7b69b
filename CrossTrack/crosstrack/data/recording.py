"""A sequence of frames that is read as it is needed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np

from ..errors import InputError, error_context
from .frame import Frame
from .plane import ImagePlane

type MetadataKind = Literal["scale", "pose", "timing"]


@dataclass(frozen=True)
class SequenceIndex:
    """How Slicer labels a sequence's items. Results reuse their input's, so that one browser plays both."""

    values: tuple[str, ...]
    name: str = "time"
    unit: str = "s"

    @classmethod
    def from_times(cls, times_s: Iterable[float]) -> "SequenceIndex":
        return cls(tuple(f"{time_s:.4f}" for time_s in times_s))

    def times_s(self) -> np.ndarray | None:
        """Return the values in seconds, or None where the index is not a time."""
        seconds = {"s": 1.0, "sec": 1.0, "second": 1.0, "seconds": 1.0, "ms": 1e-3, "min": 60.0}.get(self.unit.lower())
        if seconds is None:
            return None
        with error_context(f"The sequence's {self.name} values", ValueError):
            return np.array(self.values, dtype=float) * seconds


@dataclass(frozen=True, eq=False)
class Recording:
    """One plane's frames. Times and poses are known up front; each iteration reads the pixels again.

    Parameters
    ----------
    name : str
        The file or node, for messages.
    times_s : (n,) ndarray
        Never decreasing. Frame indices if `missing_metadata` has "timing".
    planes : sequence of n ImagePlane
        The same object throughout for a stationary probe. In pixels where `missing_metadata` has "scale".
    read_pixels : callable
        Returns an iterable of the n images.
    valid : (n,) bool ndarray, optional
    index : SequenceIndex, optional
        The source's own labels; by default the times.
    missing_metadata : mapping
        What the source does not specify, each with a hint on how the user can supply it.
    sources : tuple of Path
        The files read, for checksums.
    """

    name: str
    times_s: np.ndarray
    planes: Sequence[ImagePlane]
    read_pixels: Callable[[], Iterable[np.ndarray]]
    valid: np.ndarray | None = None
    index: SequenceIndex | None = None
    missing_metadata: Mapping[MetadataKind, str] = field(default_factory=dict)
    sources: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if len(self) == 0:
            raise InputError("The recording holds no frames.", self.name)
        if len(self.planes) != len(self):
            raise InputError(f"The recording has {len(self)} times for {len(self.planes)} frames.", self.name)
        disordered = np.flatnonzero(~np.isfinite(self.times_s) | (np.diff(self.times_s, prepend=-np.inf) < 0))
        if disordered.size:
            raise InputError(f"The time of frame {disordered[0]} is missing or runs backwards.", self.name)

    @classmethod
    def from_arrays(cls, images: Sequence | np.ndarray, times_s: Iterable[float], plane: ImagePlane) -> "Recording":
        """Wrap images that are already in memory, from a stationary probe."""
        return cls("images", np.fromiter(times_s, float), [plane] * len(images), lambda: images)

    def __len__(self) -> int:
        return len(self.times_s)

    def __iter__(self) -> Iterator[Frame]:
        valid = np.ones(len(self), bool) if self.valid is None else self.valid
        count = 0
        with error_context(self.name):
            for count, pixels in enumerate(self.read_pixels(), start=1):
                if count > len(self):
                    raise InputError(f"The recording holds more than the {len(self)} frames that its header declares.")
                yield Frame(pixels, float(self.times_s[count - 1]), self.planes[count - 1], bool(valid[count - 1]))
            if count < len(self):
                raise InputError(f"The recording ends after {count} of its {len(self)} frames; it may be truncated.")

    @property
    def sequence_index(self) -> SequenceIndex:
        if self.index is not None:
            return self.index
        if "timing" in self.missing_metadata:
            return SequenceIndex(tuple(map(str, range(len(self)))), "frame", "")
        return SequenceIndex.from_times(self.times_s)

    @property
    def valid_planes(self) -> Sequence[ImagePlane]:
        """The poses that may be used."""
        return self.planes if self.valid is None else list(compress(self.planes, self.valid))

    def require_geometry(self) -> None:
        """Raise `InputError` if the scale, pose or timing is missing."""
        if self.missing_metadata:
            hints = " ".join(dict.fromkeys(self.missing_metadata.values()))
            message = f"The recording gives no {' and no '.join(self.missing_metadata)}. {hints}"
            raise InputError(message, self.name, option="probe")
