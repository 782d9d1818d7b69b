import pytest

from CrossTrackLib.BlasThreads import findThreadControls
from CrossTrackLib.Tasks import TaskCanceled, runToCompletion


@pytest.fixture
def canceled_result(logic, case, single_frame_steps):
    steps = logic.tracking(*case)
    result = next(status.result for status in steps if status.done == 9)
    with pytest.raises(StopIteration):
        steps.throw(TaskCanceled())
    return result


def test_canceled_result_keeps_processed_frames(logic, canceled_result, tmp_path):
    logic.export(canceled_result, tmp_path)

    assert canceled_result.table.GetNumberOfRows() == canceled_result.positions.GetNumberOfDataNodes() == 9
    assert len((tmp_path / "trajectory.csv").read_text().splitlines()) == 1 + 9


def test_canceled_result_is_hidden_on_unprocessed_frames(canceled_result):
    canceled_result.browser.SetSelectedItemNumber(15)

    assert canceled_result.currentRowIndex is None
    assert not canceled_result["surface"].GetDisplayVisibility()
    assert canceled_result["positions.shown"].GetNumberOfControlPoints() == 0


def test_canceled_result_summary_counts_all_frames(logic, canceled_result):
    review = logic.review(canceled_result)

    assert dict(review.rows)["Tracked"].endswith("of 24 frames; stopped after 9")
    assert any("interrupted" in warning for warning in review.warnings)


def test_run_to_completion_limits_blas_threads_only_during_task():
    controls = findThreadControls()
    assert len(controls) == 2  # NumPy's and SciPy's

    def get_thread_counts():
        return [get_count() for get_count, _ in controls]

    def count_threads_steps():
        yield
        return get_thread_counts()

    initial_counts = get_thread_counts()
    try:
        for _, set_count in controls:
            set_count(2)
        assert runToCompletion(count_threads_steps()) == [1, 1]
        assert get_thread_counts() == [2, 2]
    finally:
        for (_, set_count), count in zip(controls, initial_counts, strict=True):
            set_count(count)
