"""Advance a task from a timer, with a progress bar and a Cancel button."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import qt
import slicer

from crosstrack.errors import InputError

from .. import Tasks
from ..BlasThreads import limitBlasThreads
from ..Tasks import Status, Steps, TaskCanceled
from .DependencyInstaller import findMissingModule, installModule

type Task = Callable[[], Steps[Any]]

_MAX_SLICES_PER_UPDATE = 10
_WORK_TO_UPDATE_RATIO = 4


class TaskRunner:
    """Runs one task at a time and displays its errors. A task that needs a package restarts once that is installed.

    Parameters
    ----------
    ui
        Has `statusLabel`, `progressBar` and `cancelButton`.
    onStatus : callable
        Called with the status of each step, and with None when a task starts or ends.
    """

    def __init__(self, ui: Any, onStatus: Callable[[Status | None], None]) -> None:
        self._ui = ui
        self._onStatus = onStatus
        self._task: Task
        self._steps: Steps[Any] | None = None
        self._isCanceled = self._isStepping = False
        self._pausedAtS = self._nextUpdateS = 0.0
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._onTimeout)
        ui.cancelButton.connect("clicked()", self.cancel)
        self._showStatus(None)

    @property
    def isBusy(self) -> bool:
        return self._steps is not None

    def start(self, task: Task) -> None:
        if not self.isBusy:
            self._task = task
            self._steps = task()
            self._isCanceled = False
            self._pausedAtS = time.perf_counter()
            self._showStatus(Status("Starting"))
            self._onStatus(None)
            self._timer.start(0)

    def cancel(self) -> None:
        """Request cancellation. The task may keep its partial result."""
        self._isCanceled = True

    def abort(self) -> None:
        """End the task immediately, before its nodes are removed."""
        self._isCanceled = True
        if self.isBusy and not self._isStepping:  # otherwise `reportProgress` ends it
            self._timer.stop()
            self._finishTask()

    def reportProgress(self, done: int, total: int) -> None:
        """Process events during a single long step, and raise `TaskCanceled` if the user has canceled."""
        if time.perf_counter() >= self._nextUpdateS:
            self._pausedAtS = time.perf_counter()
            self._showStatus(Status(self._ui.statusLabel.text, done, total))
            slicer.app.processEvents()
            self._scheduleUpdate()
        if self._isCanceled:
            raise TaskCanceled

    @contextmanager
    def runBlocking(self, label: str) -> Iterator[None]:
        """Show `label` as the status during a short computation that blocks the event loop."""
        previousLabel = self._ui.statusLabel.text
        self._ui.statusLabel.text = label
        self._ui.statusLabel.repaint()
        try:
            with limitBlasThreads(), slicer.util.RenderBlocker():
                yield
        finally:
            self._ui.statusLabel.text = previousLabel

    def _onTimeout(self) -> None:
        try:
            self._scheduleUpdate()
            with slicer.util.RenderBlocker():  # Slicer would render all views for each sequence that is modified
                status = self._advanceUntilUpdate()
                self._pausedAtS = time.perf_counter()
                self._showStatus(status)
                self._onStatus(status)
        except (StopIteration, TaskCanceled):
            self._finishTask()
        except Exception as error:
            self._finishTask()
            self._handleError(error)
        else:
            self._timer.start(0)

    def _scheduleUpdate(self) -> None:
        """Update less often where it is slow. Without a GPU, even the progress bar redraws the whole window."""
        nowS = time.perf_counter()
        maxIntervalS = _MAX_SLICES_PER_UPDATE * Tasks.TIME_SLICE_S
        self._nextUpdateS = nowS + min(_WORK_TO_UPDATE_RATIO * (nowS - self._pausedAtS), maxIntervalS)

    def _advanceUntilUpdate(self) -> Status:
        """Run steps until the next update is due or the label changes. The status keeps the newest result."""
        status = self._advanceTask()
        while status.label == self._ui.statusLabel.text and time.perf_counter() < self._nextUpdateS:
            previousStatus, status = status, self._advanceTask()
            if status.result is None:
                status = status._replace(result=previousStatus.result, rowIndex=previousStatus.rowIndex)
        return status

    def _advanceTask(self) -> Status:
        assert self._steps is not None
        isCanceled, self._isCanceled = self._isCanceled, False
        self._isStepping = True
        try:
            with limitBlasThreads():
                return self._steps.throw(TaskCanceled()) if isCanceled else next(self._steps)
        finally:
            self._isStepping = False

    def _handleError(self, error: Exception) -> None:
        if moduleName := findMissingModule(error):
            if failureMessage := installModule(moduleName):
                self._ui.statusLabel.text = failureMessage
            else:
                self.start(self._task)
        elif isinstance(error, InputError | OSError):
            slicer.util.errorDisplay(str(error))
        else:
            with slicer.util.tryWithErrorDisplay("An unexpected error stopped the task."):
                raise error

    def _finishTask(self) -> None:
        steps, self._steps = self._steps, None
        if steps is not None:
            steps.close()
        self._showStatus(None)
        self._onStatus(None)

    def _showStatus(self, status: Status | None) -> None:
        ui = self._ui
        previousLabel = ui.statusLabel.text
        ui.statusLabel.text = status.label if status else "Ready"
        ui.progressBar.setRange(0, status.total if status else 1)  # an empty range shows a busy indicator
        ui.progressBar.value = status.done if status else 0
        ui.progressBar.textVisible = bool(status and status.total)
        ui.cancelButton.enabled = status is not None
        if status is not None and status.label != previousLabel:
            ui.statusLabel.parentWidget().repaint()  # the next step may start before the next paint event
