import os
from contextlib import ExitStack, closing, contextmanager

import pytest

from scheduler_service.backends.sql.backend import SqlBackend
from tests.support import servers


@contextmanager
def needing():
    """What is missing is a reason to skip, except in CI."""
    try:
        yield
    except servers.Missing as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


def _server(stack, resource):
    with needing():
        return stack.enter_context(resource)


@pytest.fixture(autouse=True)
def _private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(params=["chance", "filter", "solver"])
def driver(request):
    return request.param


@pytest.fixture(params=["filter", "solver"])
def weighing_driver(request):
    return request.param


@pytest.fixture(params=["sqlite", "mariadb", "postgresql"])
def empty_database(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "sqlite":
            yield f"sqlite:///{tmp_path}/scheduler.sqlite"
        else:
            yield _server(stack, servers.database(request.param))


@pytest.fixture
def database(empty_database):
    with closing(SqlBackend(empty_database)) as backend:
        backend.sync()
    return empty_database


@pytest.fixture
def connect(database):
    """Each call gives a backend of its own on the one database, as another process would have."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(SqlBackend(database)))


@pytest.fixture(scope="session")
def broker():
    with ExitStack() as stack:
        yield _server(stack, servers.virtual_host())


@pytest.fixture
def refusing_port():
    with servers.refusing_port() as port:
        yield port
