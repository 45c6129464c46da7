"""How a call from Nova fails when something is down, and how the operator learns of it."""

import json
from contextlib import closing

import pytest

from scheduler_service.exceptions import Unavailable
from scheduler_service.formats import trace
from scheduler_service.model.history import Query
from scheduler_service.nova.wire.replies import NoValidHost
from tests.support import faults, nova, servers
from tests.support.openstack import new_uuid

pytestmark = pytest.mark.xdist_group("lab")


@pytest.fixture
def placement(cloud):
    proxy = cloud.enter_context(closing(faults.Proxy(cloud.placement_url)))
    proxy.options = {"placement": {"endpoint": proxy.url, "endpoint_override": proxy.url}}
    return proxy


def failing(proxy, is_chosen, status=500):
    """Have Placement seem to fail the calls that are chosen, after it has served them."""
    chosen = []
    proxy.on_request = lambda data: is_chosen(data) and chosen.append(data)

    def rewrite(data):
        if data.startswith(b"HTTP/1.1 2") and chosen:
            chosen.clear()
            return b"HTTP/1.1 %d Failed\r\nConnection: close\r\nContent-Length: 0\r\n\r\n" % status
        return data

    proxy.rewrite = rewrite


def test_an_outage_is_the_one_error_that_nova_handles_and_is_told_from_a_full_cloud(
    either, placement
):
    either.add_host("a")
    scheduler = either.scheduler(**placement.options)
    placement.is_down = True
    placement.cut()
    with pytest.raises(NoValidHost, match="may be room: Placement is unavailable") as raised:
        scheduler.boot([uuid := new_uuid()], gib=8)
    assert "127.0.0.1" not in str(raised.value)
    report = scheduler.explain()
    assert (report["outcome"], report["causes"]) == ("failed", {})
    assert "Placement cannot be reached" in report["message"]
    found = scheduler.manager.backend.decisions.search(Query(instance=uuid, only_unplaced=True))
    assert len(list(found)) == 1
    assert [each["kind"] for each in scheduler.manager.status()["warnings"]] == ["placement"]
    with pytest.raises(Unavailable):  # A caller that is not Nova can handle the real error.
        scheduler.place([new_uuid()])
    placement.is_down = False
    assert scheduler.boot([uuid], gib=8) == ["a"]
    assert scheduler.manager.status()["warnings"] == []


def test_a_bad_request_and_a_failed_rule_are_also_errors_that_nova_handles(cloud, manage):
    cloud.add_hosts("a", "b")
    scheduler = cloud.scheduler(options={"weight_setting": ["cpu.percent=1"]})
    with pytest.raises(NoValidHost, match="a filter or a weigher failed"):
        scheduler.boot()
    with pytest.raises(NoValidHost, match="the request is not valid"):
        scheduler.boot(flavor=nova.obj("Flavor", "9.0"))
    assert "unknown version 9.0 of Flavor" in manage(*cloud.flags(), "explain", "req-nova").out
    assert manage(*cloud.flags(), "explain", "req-nova", "--host", "a").status == 0
    assert list(trace.encode(scheduler.manager.backend.decisions.events(0))) == []


def is_claim(data):
    return b'"resources"' in data and b"consumer_generation" in data


@pytest.mark.parametrize("status", [500, 504])
def test_one_error_from_placement_fails_no_boot(either, placement, status):
    either.add_host("a", gib=4)
    scheduler, kinds = either.scheduler(**placement.options), [is_claim, lambda d: b"GET /" in d]

    def first_of_its_kind(data):
        return any(kind(data) and not kinds.remove(kind) for kind in kinds)

    failing(placement, first_of_its_kind, status)
    assert scheduler.boot([uuid := new_uuid()]) == ["a"]
    assert (either.claims(), is_claim in kinds) == ({uuid: ["a"]}, False)


def test_a_host_whose_claims_always_fail_is_passed_over_and_is_not_taken_for_full(cloud, placement):
    cloud.add_host("bad", gib=64)
    cloud.add_host("good", gib=4)
    scheduler = cloud.scheduler(**placement.options)
    failing(placement, lambda data: is_claim(data) and cloud.providers["bad"].encode() in data)
    assert scheduler.boot([uuid := new_uuid()]) == ["good"]
    with pytest.raises(NoValidHost, match="Placement is unavailable"):
        scheduler.boot()
    assert cloud.claims() == {uuid: ["good"]}


def test_a_groups_lock_is_taken_on_a_new_connection_or_else_its_lack_is_reported(cloud, manage):
    cloud.add_hosts("a", "b", "c")
    proxy = cloud.enter_context(closing(faults.Proxy(cloud.urls["api"])))
    options, locks = {"api_database": {"connection": proxy.url}}, []
    scheduler, members = cloud.scheduler(**options), [new_uuid() for _ in range(3)]
    group = cloud.add_group("anti-affinity", members)
    scheduler.boot(members[:1], instance_group=group)

    proxy.cut()  # MySQL does this to a connection that is idle.
    proxy.on_request = lambda data: b"FOR UPDATE" in data and locks.append(data)
    scheduler.boot(members[1:2], instance_group=group)
    assert (len(locks), scheduler.manager.status()["warnings"]) == (1, [])

    proxy.on_request = lambda data: b"FOR UPDATE" in data and proxy.cut()
    scheduler.boot(members[2:], instance_group=group)
    [warning] = scheduler.manager.status()["warnings"]
    assert (warning["kind"], "lock cannot be taken" in warning["message"]) == ("safeguard", True)
    checked = manage(*cloud.flags(**options), "config", "check", "--format", "json")
    assert "lock cannot be taken" in json.loads(checked.out)["warnings"][0]


def test_health_covers_placement_and_the_cells(cloud, placement):
    cell = cloud.enter_context(closing(faults.Proxy(cloud.urls["cell0"])))
    cloud.add_cell("cell0", cell.url)
    port = faults.free_port()
    files = cloud.config_files(scheduler={"metrics_bind": f"127.0.0.1:{port}"}, **placement.options)
    cloud.enter_context(servers.Daemon(files)).wait_ready()
    for is_down, health in (
        (True, "503 cell cell0 does not answer; Placement does not answer\n"),
        (False, "ok\n"),
    ):
        for proxy in (cell, placement):
            proxy.is_down = is_down
            proxy.cut()
        servers.wait_until(lambda health=health: servers.fetch(port, "/healthz") == health)
        served = servers.fetch(port, "/metrics").splitlines()
        assert f"scheduler_placement_up {float(not is_down)}" in served
        assert f"scheduler_cells_down {float(is_down)}" in served
