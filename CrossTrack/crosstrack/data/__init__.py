"""The data types that every method shares. Each checks itself once, when it is built."""

from .frame import Frame, FramePair
from .pairing import FramePairer, pair_by_time
from .plane import ImagePlane
from .recording import Recording
from .trace import Trace
from .trajectory import Estimate, Trajectory
from .tumor_model import TumorModel
from .volume import Volume

__all__ = [
    "Estimate",
    "Frame",
    "FramePair",
    "FramePairer",
    "ImagePlane",
    "Recording",
    "Trace",
    "Trajectory",
    "TumorModel",
    "Volume",
    "pair_by_time",
]
