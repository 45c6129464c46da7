"""Routed networks, against a real Placement and a stand-in for Neutron."""

import json
import logging
import re
from contextlib import closing

import pytest

from scheduler_service.nova.wire.replies import NoValidHost
from scheduler_service.nova.wire.spec import decode
from tests.support.cloud import host
from tests.support.neutron import TOKEN, Neutron
from tests.support.nova import NovaCloud, obj, spec
from tests.support.openstack import new_uuid

pytestmark = pytest.mark.xdist_group("lab")

OPTION = "query_placement_for_routed_network_aggregates"


@pytest.fixture
def neutron():
    with closing(Neutron()) as server:
        yield server


def routed(cloud, neutron, driver="filter", **options):
    return cloud.scheduler(driver, {OPTION: True}, neutron=neutron.options() | options)


def add_segment(cloud, *hosts):
    """Its aggregate is only in Placement. Without hosts, it has no aggregate."""
    name, aggregate = new_uuid(), new_uuid()
    uuid = cloud.add_provider(name, {"IPV4_ADDRESS": 250})
    for member in (name, *hosts) if hosts else ():
        path = f"/resource_providers/{cloud.providers[member]}/aggregates"
        cloud.put(member, "aggregates", [*cloud.call("GET", path)["aggregates"], aggregate])
    return uuid


def joining(*networks, port=None):
    entries = [{"network_id": network, "port_id": None} for network in networks]
    entries += [{"network_id": None, "port_id": port}] if port else []
    listed = [obj("NetworkRequest", "1.3", **entry) for entry in entries]
    return {"requested_networks": obj("NetworkRequestList", "1.1", objects=listed)}


def allowed(scheduler, *networks, **port):
    return sorted(scheduler.ranked([new_uuid()], **joining(*networks, **port)))


def test_a_batch_keeps_to_the_segments_of_its_network(cloud, neutron, driver):
    cloud.add_hosts("a", "b", gib=4)
    cloud.add_host("roomy", gib=64)
    network = joining(neutron.add_network(add_segment(cloud, "a"), add_segment(cloud, "b")))
    scheduler = routed(cloud, neutron, driver)
    assert sorted(scheduler.boot(2, **network)) == ["a", "b"]
    assert "roomy" not in {each["service_host"] for each in scheduler.reply[0]}
    with pytest.raises(NoValidHost):
        scheduler.boot(**network)
    assert scheduler.explain()["causes"] == {"routed_networks": 1, "MEMORY_MB": 2}
    with pytest.raises(NoValidHost, match="routed_networks"):
        scheduler.boot(force_hosts=["roomy"], **network)


def test_a_host_must_reach_every_network_and_port(either, neutron):
    either.add_hosts("a", "b", "c", "d")
    a, b, c, others = (add_segment(either, *hosts) for hosts in ("a", "b", "c", "bcd"))
    first, second = neutron.add_network(a, b, c), neutron.add_network(others)
    scheduler = routed(either, neutron)
    assert allowed(scheduler, first) == ["a", "b", "c"]
    assert allowed(scheduler, first, second) == ["b", "c"]
    assert allowed(scheduler, port=neutron.add_port(first)) == ["a", "b", "c"]
    assert allowed(scheduler, port=neutron.add_port(first, b, a)) == ["b"]
    assert allowed(
        scheduler, second, neutron.add_network(None), port=neutron.add_port(first, c)
    ) == ["c"]


def test_membership_is_placements_and_a_change_binds_the_very_next_boot(cloud, neutron):
    cloud.add_hosts("in-placement", "in-nova")
    segment = add_segment(cloud, "in-placement")
    [aggregate] = cloud.call("GET", f"/resource_providers/{segment}/aggregates")["aggregates"]
    cloud.add_aggregate("segment", ["in-nova"])
    cloud.sql("api", "UPDATE aggregates SET uuid = :uuid", uuid=aggregate)
    scheduler, network = routed(cloud, neutron), neutron.add_network(segment)
    assert allowed(scheduler, network) == ["in-placement"]
    cloud.put("in-nova", "aggregates", [aggregate])
    assert allowed(scheduler, network) == ["in-nova", "in-placement"]


def test_a_network_without_segments_restricts_nothing(cloud, neutron):
    cloud.add_hosts("a", "b")
    scheduler, plain = routed(cloud, neutron), neutron.add_network(None)
    assert (allowed(scheduler, "none", "auto"), neutron.asked) == (["a", "b"], [])
    assert allowed(scheduler, plain, port=neutron.add_port(plain, None)) == ["a", "b"]
    network = neutron.add_network(segment := add_segment(cloud, "a"))
    port = neutron.add_port(network, segment)
    neutron.has_segments = False
    assert allowed(scheduler, network, port=port) == ["a", "b"]


def test_a_segment_with_no_aggregate_is_a_refusal_that_explain_names(cloud, neutron):
    cloud.add_host("a")
    scheduler, sound = routed(cloud, neutron), add_segment(cloud, "a")
    for segment in (add_segment(cloud), new_uuid()):  # The second has no provider either.
        with pytest.raises(NoValidHost, match="Causes: routed_networks"):
            scheduler.boot(**joining(neutron.add_network(sound, segment)))
        assert f"segment {segment} has no aggregate" in json.dumps(scheduler.explain())
    assert cloud.claims() == {}


def test_neutron_is_not_asked_with_the_option_off_or_for_a_rebuild(cloud, neutron):
    cloud.add_hosts("a", "b")
    network = joining(neutron.add_network(add_segment(cloud, "a")))
    assert cloud.scheduler(neutron=neutron.options()).boot(force_hosts=["b"], **network) == ["b"]
    rebuild = {"force_hosts": ["b"], "scheduler_hints": {"_nova_check_type": ["rebuild"]}}
    assert routed(cloud, neutron).boot([cloud.add_instance("b")], **rebuild, **network) == ["b"]
    assert neutron.asked == []


def test_neutron_is_asked_once_for_a_call_and_before_the_group_is_locked(cloud, neutron):
    cloud.add_host("a", gib=4)
    network, occupant = neutron.add_network(add_segment(cloud, "a")), cloud.add_instance("a")
    scheduler, group = routed(cloud, neutron), cloud.add_group("anti-affinity", [])
    unlocked, probe = [], "SELECT id FROM instance_groups FOR UPDATE SKIP LOCKED"
    neutron.before_answering = lambda: unlocked.append(len(cloud.sql("api", probe)))
    cloud.delete(occupant)  # The first attempt does not see this room, so there is a second.
    assert scheduler.boot(instance_group=group, **joining(network, network)) == ["a"]
    assert unlocked == [1]


def test_a_repeated_call_gets_its_first_answer(cloud, neutron):
    cloud.add_hosts("a", "b")
    network = joining(neutron.add_network(add_segment(cloud, "a", "b")))
    scheduler, uuids = routed(cloud, neutron), [new_uuid()]
    assert scheduler.boot(uuids, **network) == scheduler.boot(uuids, **network)
    [stored] = scheduler.manager.backend.decisions.of_request(scheduler.last_request_id)
    assert len(stored.request.nova.networks) == 1


def test_a_failing_neutron_is_named_and_nothing_is_claimed(cloud, neutron, refusing_port, caplog):
    cloud.add_host("a")
    caplog.set_level(logging.DEBUG)
    network, down = joining(neutron.add_network(None)), f"http://127.0.0.1:{refusing_port}"
    keystone = {"auth_type": "v3password", "auth_url": f"{down}/v3", "password": TOKEN}
    for options, answer, words in (
        ({"endpoint": down}, None, "Neutron cannot be reached"),
        (keystone | {"user_id": "nova"}, None, "Neutron cannot be reached"),
        ({"token": f"old-{TOKEN}"}, None, r"Neutron answered 401.*credentials in \[neutron\]"),
        ({}, (503, {}), "Neutron answered 503"),
        ({}, (404, "<html>"), "Neutron answered 404, but not in its own form"),
        ({}, (200, {"subnets": [7]}), "Neutron answered, but not in its own form"),
    ):
        scheduler, neutron.fixed_answer = routed(cloud, neutron, **options), answer
        with pytest.raises(NoValidHost, match="is unavailable") as raised:
            scheduler.boot(**network)
        assert re.search(words, why := scheduler.explain()["message"])
        assert TOKEN not in f"{raised.value} {why} {caplog.text}"
    assert cloud.claims() == {}
    assert scheduler.boot() == ["a"]


def test_a_port_that_does_not_exist_is_an_invalid_request(cloud, neutron):
    scheduler = routed(cloud, neutron)
    with pytest.raises(NoValidHost, match="the request is not valid"):
        scheduler.boot(**joining(port="gone"))
    assert "Port gone could not be found" in scheduler.explain()["message"]


def test_config_check_tries_neutron_only_with_the_option_on(cloud, neutron, manage):
    def check(is_on=True, **options):
        flags = cloud.flags(scheduler={OPTION: is_on}, neutron=neutron.options() | options)
        return manage(*flags, "config", "check")

    assert (check(False, auth_type="unknown").status, neutron.asked) == (0, [])
    done = check()
    assert (done.status, OPTION in done.out) == (0, False)
    for options in ({"token": f"old-{TOKEN}"}, {"token": f"a${TOKEN}"}, {"auth_type": "unknown"}):
        done = check(**options)
        assert done.status in (1, 2)
        assert ("[neutron]" in done.err, TOKEN in done.err) == (True, False)
    neutron.has_segments = False
    assert "Neutron has no segment extension" in check().out


def test_without_placement_only_a_request_for_a_real_network_is_unsupported():
    scheduler = NovaCloud([host("a")], **{OPTION: True})
    assert allowed(scheduler, "none", "auto") == ["a"]
    with pytest.raises(NoValidHost, match="unsupported:routed_networks"):
        allowed(scheduler, port=new_uuid())


@pytest.mark.parametrize(
    ("value", "traits"), [("True", ("COMPUTE_REMOTE_MANAGED_PORTS",)), ("False", None)]
)
def test_a_remote_managed_port_requires_its_trait(value, traits):
    port = obj("InstancePCIRequest", "1.3", count=1, spec=[{"remote_managed": value}])
    asked = spec(pci_requests=obj("InstancePCIRequests", "1.1", requests=[port]))
    [part] = decode(asked, ["vm"], NovaCloud([]).manager.settings).parts
    assert part.requirements.required_traits == traits
