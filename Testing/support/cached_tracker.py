"""Reuse the 3D trackers' estimates between tests of the code around them.

A tracker is deterministic, so its estimate is a function of its arguments and of all frames so far. Those are the key.
A test that passes it anything else, as an error in the code under test would, therefore runs the real tracker.
"""

import hashlib
from functools import cached_property, partial

import numpy as np
import pytest

from crosstrack.tracking import methods

_parameters, _estimates = {}, {}


class CachedTracker:
    def __init__(self, model, method=None, **options):
        self._create_tracker = partial(methods.create_tracker, model, method, **options)
        self._skipped_pairs = []
        method = method or methods.DEFAULT_METHOD
        self._digest = hashlib.sha256(repr((method, options.get("parameters") or {})).encode())
        for volume in (model.mask, options.get("reference_volume")):
            self._add_to_key(*((None,) if volume is None else (volume.voxels, volume.ijk_to_ras)))
        self._add_to_key(options.get("start_ras"), options.get("confirmed_start_ras"))
        key = self._digest.digest()
        if key not in _parameters or method != methods.DEFAULT_METHOD:  # another method may miss its package
            _parameters[key] = self._tracker.parameters
        self.parameters = _parameters[key]

    @cached_property
    def _tracker(self):
        return self._create_tracker()

    def step(self, pair):
        for frame in pair.frames:
            values = (None,) if frame is None else (frame.pixels, frame.plane.ijk_to_ras, frame.time_s, frame.valid)
            self._add_to_key(*values)
        key = self._digest.digest()
        self._skipped_pairs.append(pair)
        if key not in _estimates:
            *_, _estimates[key] = map(self._tracker.step, self._skipped_pairs)
            self._skipped_pairs.clear()
        return _estimates[key]

    def _add_to_key(self, *values):
        for array in (np.asarray(np.nan if value is None else value) for value in values):
            self._digest.update(repr((array.shape, array.dtype)).encode() + array.tobytes())


@pytest.fixture(autouse=True)
def cached_tracker(monkeypatch):
    for module_name in ("jobs.tracking_run", "tracking.start_proposal"):
        monkeypatch.setattr(f"crosstrack.{module_name}.create_tracker", CachedTracker)
