"""Long tasks as generators, which a panel advances from a timer and a script runs to completion."""

import time
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

from .BlasThreads import limitBlasThreads

TIME_SLICE_S = 0.04
"""Time after which a task returns control to the event loop."""
_MAX_ITEMS_PER_SLICE = 20  # bounds the caller's time for storing them


class Status(NamedTuple):
    """Progress of a task. `total` is 0 if unknown. A tracking task adds its `result` and its newest `rowIndex`."""

    label: str
    done: int = 0
    total: int = 0
    result: Any = None
    rowIndex: int = 0


type Steps[Value] = Generator[Status, None, Value]


class TaskCanceled(Exception):
    """Thrown into a task that the user has canceled. A task with a partial result catches it."""


def runToCompletion[Value](steps: Steps[Value]) -> Value:
    """Exhaust `steps`, and return the generator's value."""
    try:
        with limitBlasThreads():
            while True:
                next(steps)
    except StopIteration as stop:
        return stop.value


def runInTimeSlices(label: str, items: Iterable, total: int) -> Steps[None]:
    """Exhaust `items`, yielding after each `TIME_SLICE_S` or `_MAX_ITEMS_PER_SLICE`, and after the last item."""
    doneCount = reportedCount = 0
    deadline = time.perf_counter() + TIME_SLICE_S
    for doneCount, _ in enumerate(items, start=1):
        if doneCount - reportedCount >= _MAX_ITEMS_PER_SLICE or time.perf_counter() > deadline:
            yield Status(label, doneCount, total)
            reportedCount = doneCount
            deadline = time.perf_counter() + TIME_SLICE_S
    if doneCount > reportedCount:
        yield Status(label, doneCount, total)
