"""The calls of hosts' timers are served from memory only if they would change nothing."""

from contextlib import closing

import pytest

from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.daemon.metrics import CallMetrics
from scheduler_service.daemon.rpc import routine
from scheduler_service.exceptions import InvalidRequest
from tests.conftest import needing
from tests.support import servers
from tests.support.cloud import Cloud, guest
from tests.support.deployment import Deployment
from tests.support.faults import Proxy

HOST = {"host": "a", "inventory": {"VCPU": 8, "MEMORY_MB": 4096}}
TIMER = {"complete": False, "totals_only": True, "heartbeat": True}
on_mariadb = pytest.mark.parametrize("empty_database", ["mariadb"], indirect=True)


def is_served(cloud, method="report_host", namespace="fleet", **arguments):
    message = {"method": method, "namespace": namespace, "version": "1.0", "args": arguments}
    return routine.serve(cloud.manager, CallMetrics(), message)


@pytest.fixture
def cloud():
    cloud = Cloud([HOST, HOST | {"host": "b"}])
    cloud.call("heartbeat", host="b")  # This is stored, so the next ones can wait.
    return cloud


def test_a_timers_call_and_a_bare_heartbeat_are_served_from_memory(cloud):
    assert is_served(cloud, host=HOST, **TIMER)
    assert is_served(cloud, "heartbeat", host="A")
    assert cloud.manager.hosts("a")[0]["last_heartbeat"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"host": HOST | {"host": "new"}},
        {"host": HOST | {"inventory": {"VCPU": 9}}},
        {"host": HOST | {"inventory": {"VCPU": 8.0}}},
        {"host": HOST | {"inventory": {"DISK_GB": 8}}},
        {"host": HOST | {"inventory": {}}},
        {"host": HOST | {"instances": [guest("x")]}},
        {"host": "a"},
        {"complete": True},
        {"totals_only": False},
        {"heartbeat": False},
        {"namespace": None},
    ],
)
def test_any_other_report_is_left_for_the_ordinary_way(cloud, arguments):
    assert not is_served(cloud, **{"host": HOST, **TIMER} | arguments)


def test_a_heartbeat_is_left_for_the_ordinary_way_once_it_is_time_to_store_some(cloud):
    cloud.now += 1
    assert not is_served(cloud, host=HOST, **TIMER)


@on_mariadb
def test_a_daemon_answers_timers_with_few_queries_and_still_shares_and_checks_them(
    tmp_path, broker, database
):
    hosts = [HOST | {"host": f"h{number}"} for number in range(200)]
    with (
        needing(),
        closing(Proxy(database)) as proxy,
        Deployment(tmp_path, broker, database, hosts) as deployment,
        closing(SqlBackend(database)) as other,
    ):
        deployment.start(connection=proxy.url)
        sent, api = [], deployment.api
        api.ping()
        proxy.on_request = sent.append
        for host in hosts:
            api.report_host(None, host, **TIMER)
        assert len(sent) < len(hosts)
        servers.wait_until(lambda: len(other.store.heartbeats(0)) == len(hosts))

        api.report_host(None, hosts[0] | {"inventory": {"VCPU": 16}}, **TIMER)
        assert deployment.cloud.manager.hosts("h0")[0]["resources"]["VCPU"]["capacity"] == 16
        with pytest.raises(InvalidRequest, match="another name"):
            api.report_host(None, HOST | {"host": "h1.example.com"}, **TIMER)
