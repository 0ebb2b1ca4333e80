import gc
import os

import pytest

SERVICES = {"postgres", "local_model_url", "shared_browser"}
"""Fixtures that need an outside program."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if SERVICES.intersection(item.fixturenames) or parameters.get("location") == "postgres":
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    # Walking all that the tests import can take long enough for Temporal to see a deadlock.
    gc.collect()
    gc.freeze()


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def no_real_providers(monkeypatch):
    """A test never reaches a provider by way of the developer's own settings."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name.startswith("OTEL_") or name == "LOOPWRIGHT_MODEL":
            monkeypatch.delenv(name)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server, which a test may `restart()`."""
    from tests.support.postgres import Postgres, find_program

    if not find_program("initdb"):
        pytest.skip("needs PostgreSQL 15 or later: apt-get install postgresql")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty database."""
    yield (url := postgres.new_database())
    postgres.drop_database(url)


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """A path and then a URL, for a test that either store must pass."""
    return str(tmp_path / "runs.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture(scope="session")
def local_model_url():
    url = os.environ.get("LOOPWRIGHT_TEST_MODEL_URL")
    if not url:
        pytest.skip("needs the local model: run scripts/local-model/serve and set LOOPWRIGHT_TEST_MODEL_URL")
    return url


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """With LOOPWRIGHT_TEST_NO_SKIPS set, a skip is a failure, so a missing program cannot go unseen."""
    report = yield
    if report.skipped and os.environ.get("LOOPWRIGHT_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skips are not allowed here: {report.longrepr}"
    return report
