"""A progress bar on standard error, if that is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..progress import Progress, no_progress


@contextmanager
def show_progress_bar(label: str, unit: str = "frame") -> Iterator[Progress]:
    """Yield a progress callback that draws a bar, or does nothing if standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield no_progress
        return
    from tqdm import tqdm

    with tqdm(desc=label, unit=unit, leave=False) as bar:

        def update_bar(completed_count: int, total_count: int) -> None:
            bar.total = total_count
            bar.update(completed_count - bar.n)

        yield update_bar
