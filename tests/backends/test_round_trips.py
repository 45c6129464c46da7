"""What a call and a host's report ask of the database, counted on the wire."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from scheduler_service.backends.sql.backend import SqlBackend
from tests.conftest import needing
from tests.support.cloud import Cloud, guest, host
from tests.support.faults import Proxy

on_mariadb = pytest.mark.parametrize("empty_database", ["mariadb"], indirect=True)
REPORT = host("a", instances=[guest("x"), guest("y")])


@pytest.fixture
def wire(database):
    """A backend, and the messages that it has sent to the database."""
    with needing(), closing(Proxy(database)) as proxy, closing(SqlBackend(proxy.url)) as backend:
        sent = []
        proxy.on_request = sent.append
        yield SimpleNamespace(backend=backend, sent=sent, proxy=proxy)


@on_mariadb
def test_a_selection_takes_one_round_trip_to_lock_and_one_to_store(wire):
    cloud = Cloud([host("a")], backend=wire.backend)
    cloud.place()
    wire.sent.clear()
    cloud.place()
    assert len(wire.sent) == 2


@on_mariadb
@pytest.mark.parametrize("complete", [False, True])
def test_a_report_that_changes_nothing_only_reads_the_version(wire, complete):
    cloud = Cloud(backend=wire.backend)
    cloud.call("report_host", host=REPORT, complete=complete, heartbeat=True)
    wire.sent.clear()
    cloud.call("report_host", host=REPORT, complete=complete, heartbeat=True)
    [message] = wire.sent
    assert b"SELECT scheduler_fleet.version" in message
    assert b"UPDATE" not in message


def test_a_report_undoes_a_change_that_its_worker_has_not_yet_seen(connect):
    one, two = Cloud([host("a", 8)], backend=connect()), Cloud(backend=connect())
    two.call("report_host", host=host("a", 4))
    one.call("report_host", host=host("a", 8))
    assert two.place(resources={"MEMORY_MB": 8192}) == ["a"]


def test_a_report_disputes_a_move_that_its_worker_has_not_yet_seen(connect):
    home = host("a", instances=[guest("x")])
    one, two = Cloud([home, host("b")], backend=connect()), Cloud(backend=connect())
    two.call("report_host", host=host("b", instances=[guest("x")]))
    assert two.used() == {"a": 0, "b": 4096}
    one.call("report_host", host=home)
    assert two.used() == {"a": 4096, "b": 4096}


def test_a_report_is_a_heartbeat_only_if_it_says_so():
    cloud = Cloud([host("a"), host("b")])
    for name in "ab":
        cloud.call("heartbeat", host=name)
    cloud.now += 61
    cloud.call("report_host", host=host("a"), heartbeat=True)
    cloud.call("report_host", host=host("b"))
    assert cloud.allowed() == ["a"]


@on_mariadb
def test_a_worker_reads_each_batch_of_heartbeats_once(wire, connect):
    names = [f"host-{number}" for number in range(100)]
    one, two = Cloud(map(host, names), backend=connect()), Cloud(backend=wire.backend)
    answers = []
    wire.proxy.on_answer = lambda data: answers.append(data)
    two.manager.refresh()
    for name in names:
        one.now += 0.001
        one.call("heartbeat", host=name)
    answers.clear()
    for _ in range(4):
        one.now = two.now = one.now + 1
        one.manager.refresh()
        two.manager.refresh()
    assert b"".join(answers).count(b"host-99") == 1
    assert all(view["last_heartbeat"] for view in two.manager.hosts())
