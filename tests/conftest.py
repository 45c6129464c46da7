import json
import os
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.cmd import manage as command
from tests.support import properties, public_data, servers

properties.use_fixed_seed()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.skipped and not isinstance(call.excinfo.value.__cause__, public_data.MissingData):
        _fail_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if report.skipped:
        _fail_in_ci(report)
    return report


def _fail_in_ci(report):
    """Turn a skip into a failure, so that CI cannot pass by leaving tests out."""
    if os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        _file, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason}. Under CI=true, only a test of public data may skip."


@contextmanager
def needing():
    """Skip the test if the block finds that a server, a program or public data is missing."""
    try:
        yield
    except servers.Missing as error:
        raise pytest.skip.Exception(str(error)) from error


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


@pytest.fixture
def manage(capsys):
    def run(*arguments):
        try:
            status = command.main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def as_json(manage):
    return lambda *arguments: json.loads(manage(*arguments, "--format", "json").out)


@pytest.fixture
def file_of(tmp_path):
    def write(document, name="input.json"):
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return write
