"""The CPU time for which each user action blocks the window before it shows a status."""

import time
from collections import defaultdict
from contextlib import contextmanager

import qt
import slicer

from benchmarks.common import write_table

_LATENCIES = defaultdict(list)


class _StatusObserver(qt.QObject):
    """Records when a label is first painted with a status other than "Ready"."""

    painted_at_s = None

    def eventFilter(self, label, event):
        if event.type() == qt.QEvent.Paint and label.text != "Ready" and self.painted_at_s is None:
            self.painted_at_s = time.thread_time()
        return False


@contextmanager
def measure_action(panel, action_name):
    """Measure the action in the block. The block calls the yielded function when the action's handler has returned."""
    observer, returned_at_s = _StatusObserver(), []
    panel.ui.statusLabel.installEventFilter(observer)
    start_s = time.thread_time()
    try:
        yield lambda: returned_at_s.append(time.thread_time())
    finally:
        panel.ui.statusLabel.removeEventFilter(observer)
    blocked_s = min(filter(None, [observer.painted_at_s, *returned_at_s])) - start_s
    _LATENCIES[panel.logic.moduleName, action_name].append((1000 * blocked_s, time.thread_time() - start_s))


def report_latencies(is_stored):
    """Print each action's maxima over the run and, if `is_stored`, write them to the validation page."""
    rows = [(*key, *map(max, zip(*values, strict=True))) for key, values in sorted(_LATENCIES.items())]
    if not is_stored:
        for row in rows:
            print("{}, {}: {:.0f} ms without a status, {:.1f} s in total".format(*row))
        return
    write_table(
        "slicer", "latency", ("Module", "Action", "Without a status (ms)", "Total (s)"), rows, digits=(0, 0, 0, 1)
    )
    application = (slicer.app.applicationVersion, slicer.app.repositoryRevision, qt.qVersion(), slicer.app.os)
    write_table("slicer", "application", ("Slicer", "Revision", "Qt", "System"), [application])
