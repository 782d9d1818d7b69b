"""The rate at which a task updates the window, on a simulated clock."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from CrossTrackLib.Tasks import Status

STEP_S = 0.04


@pytest.fixture
def run_task(app, monkeypatch):
    """Return a function that runs a step for each of `labels`, and returns the statuses that were displayed."""
    from CrossTrackLib.ui import TaskRunner

    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(TaskRunner, "time", SimpleNamespace(perf_counter=lambda: clock.now_s))

    def run_steps(labels, update_s):
        statuses = []

        def iter_steps():
            for index, label in enumerate(labels):
                assert app.render_pause_count == 1
                clock.now_s += STEP_S
                yield Status(label, index, len(labels))

        def on_status(status):
            clock.now_s += update_s
            statuses.extend(filter(None, [status]))

        runner = TaskRunner.TaskRunner(app.getModuleWidget("SRSDP").ui, on_status)
        runner.start(iter_steps)
        app.wait_until(lambda: not runner.isBusy)
        return statuses

    return run_steps


@pytest.mark.parametrize(("update_s", "expected_step_count"), [(0.001, 1), (0.045, 5), (5, 10)])
def test_task_runner_adapts_interval_to_update_time(run_task, update_s, expected_step_count):
    statuses = run_task(["Tracking"] * 40, update_s)

    step_counts = [later.done - earlier.done for earlier, later in pairwise(statuses)]
    assert step_counts and step_counts == pytest.approx([expected_step_count] * len(step_counts), rel=0.1)


def test_task_runner_displays_every_label(run_task):
    labels = ["Reading", "Tracking", "Exporting"]

    assert [status.label for status in run_task(labels, update_s=5)] == labels
