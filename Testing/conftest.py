import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from support.shared_data import DATA

settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_directory(tmp_path_factory):
    """Keep the index of input paths out of the user's cache directory, also in subprocesses."""
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("CROSSTRACK_CACHE_DIR", str(directory))
        yield directory


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets."""
    if not DATA.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return DATA


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Accuracy on public data is slow and hardly depends on library versions, so only the readers repeat it."""
    for item in items:
        if "data" in getattr(item, "fixturenames", ()) and "/io/" not in item.nodeid:
            item.add_marker(pytest.mark.newest)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With the data sets, CI has every test's requirements, so a skipped test there counts as a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") and DATA.is_dir():
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report
