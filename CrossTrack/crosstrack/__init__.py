"""Track respiratory tumor motion in 3D from two image planes, and a deforming contour in 2D.

Every command of the command line is a function here::

    import crosstrack

    trajectory = crosstrack.track(["plane1.seq.nrrd", "plane2.seq.nrrd"], "tumor.seg.nrrd", out="result")
    metrics = crosstrack.evaluate("result", truth="truth.csv")

Units are millimeters and seconds; points are world RAS.
"""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` would delay the entry point's handling of Ctrl-C.
if TYPE_CHECKING:
    from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `--help` and Slicer's start-up load no numerical library.
_LAZY_EXPORTS = {
    "InputError": "errors",
    "track": "jobs.track",
    "evaluate": "jobs.evaluate",
    "motion": "jobs.motion",
    "plan": "jobs.plan",
    "simulate": "jobs.simulate",
    "track_contour": "jobs.contour",
    "inspect": "jobs.inspect",
    "report": "jobs.report",
    "compare": "jobs.compare",
    "commission": "jobs.commissioning.job",
    "predict": "jobs.predict",
    "batch": "jobs.batch.runner",
    "demo": "jobs.demo",
    "experiment": "jobs.experiment",
    "track_live": "jobs.live",
    "replay": "jobs.replay",
    "Predictor": "qa.prediction",
    "create_tracker": "tracking.methods",
    "read_model": "io.structures",
    "read_trace": "io.traces",
    "open_recording": "io.recordings",
    "pair_by_time": "data.pairing",
    "Alignment": "qa.settings",
    "Beam": "qa.settings",
    "CommissioningTolerances": "qa.settings",
    "Tolerances": "qa.settings",
    "SignatureBlock": "reports.signature",
    "Estimate": "data.trajectory",
    "Frame": "data.frame",
    "FramePair": "data.frame",
    "ImagePlane": "data.plane",
    "Recording": "data.recording",
    "Trace": "data.trace",
    "Trajectory": "data.trajectory",
    "TumorModel": "data.tumor_model",
    "Volume": "data.volume",
}
__all__ = sorted(_LAZY_EXPORTS)


def __getattr__(name: str) -> "Any":
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_LAZY_EXPORTS[name]}", __name__), name)
