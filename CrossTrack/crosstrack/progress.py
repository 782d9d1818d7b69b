"""The callback through which a long job reports its progress."""

from collections.abc import Callable

type Progress = Callable[[int, int], None]
"""Called with the number of completed steps and the total number of steps."""


def no_progress(completed_count: int, total_count: int) -> None:
    """Ignore progress."""
