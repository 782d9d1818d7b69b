"""Limit OpenBLAS to one thread during this extension's computations.

The trackers multiply small matrices, for which threads only add contention. Slicer loads NumPy before any module, so
`OPENBLAS_NUM_THREADS` would have no effect, and it does not bundle threadpoolctl.
"""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy

_SYMBOL_FORMATS = ("scipy_openblas_{}_num_threads64_", "scipy_openblas_{}_num_threads", "openblas_{}_num_threads")


@contextmanager
def limitBlasThreads() -> Iterator[None]:
    """Use one BLAS thread inside the block, and restore the previous count afterward."""
    with ExitStack() as stack:
        for getThreadCount, setThreadCount in findThreadControls():
            stack.callback(setThreadCount, getThreadCount())
            setThreadCount(1)
        yield


@cache
def findThreadControls() -> list[tuple[Any, Any]]:
    """Return the thread count's getter and setter for each OpenBLAS in the NumPy and SciPy wheels."""
    controls = []
    for package in (Path(np.__file__).parent, Path(scipy.__file__).parent):
        for path in (*package.with_suffix(".libs").glob("*openblas*"), *package.glob(".dylibs/*openblas*")):
            library = ctypes.CDLL(str(path))
            symbols = [symbol for symbol in _SYMBOL_FORMATS if hasattr(library, symbol.format("get"))]
            controls += [(library[symbol.format("get")], library[symbol.format("set")]) for symbol in symbols]
    return controls
