"""Plans and capacity in a Nova cloud, against a real Placement and Nova's real schema."""

import json
from contextlib import closing

import pytest

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.nova.wire.replies import NoValidHost
from tests.nova.test_backend import gpus
from tests.nova.test_networks import add_segment, routed
from tests.support import nova
from tests.support.neutron import Neutron
from tests.support.openstack import new_uuid, utc

pytestmark = pytest.mark.xdist_group("lab")


def evacuation(scheduler, host="a"):
    """Return the target and the way of each server that moves, and the causes of the others."""
    plan = scheduler.manager.plan("evacuate", {"hosts": [host]})
    moves = {move["instance_uuid"]: (move["to"], move["how"]) for move in plan["moves"]}
    return moves, {each["instance_uuid"]: list(each["causes"])[-1] for each in plan["unplaced"]}


def add_server(cloud, host, allocations, **spec):
    """``allocations`` are by provider's name, and come beside 1 VCPU and 4 GiB on the host."""
    uuid = cloud.add_instance(host, **spec)
    held = cloud.call("GET", f"/allocations/{uuid}")
    held["allocations"] |= {cloud.providers[p]: {"resources": r} for p, r in allocations.items()}
    cloud.call("PUT", f"/allocations/{uuid}", held)
    return uuid


def share_a_pool(cloud, hosts, gb):
    cloud.add_hosts(*hosts, gib=64, disk=0)
    cloud.add_provider("pool", {"DISK_GB": gb}, ["MISC_SHARES_VIA_AGGREGATE"])
    aggregate = new_uuid()
    for name in (*hosts, "pool"):
        cloud.put(name, "aggregates", [aggregate])


def test_each_server_moves_in_the_way_that_its_state_allows_or_is_listed(cloud):
    cloud.add_hosts("a", "b", gib=64)
    states = ("active", "paused", "stopped", "suspended", "error")
    active, paused, stopped, suspended, error = uuids = [cloud.add_instance("a") for _ in states]
    for uuid, state in zip(uuids, states, strict=True):
        cloud.set_server(uuid, vm_state=state, display_name=f"web-{state}")
    tpm = cloud.add_instance("a", flavor=nova.flavor(extra_specs={"hw:tpm_version": "2.0"}))
    cloud.set_traits("b", ["COMPUTE_SECURITY_TPM_2_0"])
    cloud.set_server(busy := cloud.add_instance("a"), task_state="image_uploading")
    scheduler, live, cold = cloud.scheduler(), ("b", "live"), ("b", "cold")
    assert evacuation(scheduler) == (
        {active: live, paused: live, stopped: cold, tpm: cold},
        {suspended: "server_state", error: "server_state", busy: "busy"},
    )
    assert scheduler.manager.plan("relocate", {"uuid": active})["moves"][0]["name"] == "web-active"
    cloud.set_service("a", forced_down=True)
    assert evacuation(scheduler) == (
        dict.fromkeys([active, stopped, error, busy], ("b", "evacuate")),
        {paused: "server_state", suspended: "server_state", tpm: "immovable"},
    )


def test_a_server_that_has_just_changed_is_not_rebalanced(cloud):
    cloud.add_hosts("a", "b", gib=16)
    fresh, old = cloud.add_instance("a", gib=4), cloud.add_instance("a", gib=6)
    cloud.set_server(fresh, updated_at=utc(seconds_ago=1800))
    manager = cloud.scheduler().manager
    for minutes, moved in ((20, fresh), (40, old)):
        [move] = manager.plan("rebalance", {"cooldown": minutes})["moves"]
        assert move["instance_uuid"] == moved


def test_running_a_plan_needs_credentials_and_takes_no_program(cloud, manage, as_json, file_of):
    cloud.add_hosts("a", "b")
    cloud.add_instance("a")
    run = [*cloud.flags(), "plan", "run", file_of(as_json(*cloud.flags(), "evacuate", "a"))]
    assert "[nova] auth_type: plan run needs it" in manage(*run).err
    assert "Nova's API moves the servers" in manage(*run, "--command=true").err


def test_an_unconfirmed_migration_is_listed_under_its_server(either):
    either.add_hosts("a", "b", "c")
    either.start_move(server := either.add_instance("a"), "a")
    either.allocate(server, "b")
    either.sql("cell1", "UPDATE migrations SET status = 'finished', dest_compute = 'b'")
    either.set_server(server, vm_state="resized", host="b", node="b")
    scheduler = either.scheduler()
    for host in "ab":
        assert evacuation(scheduler, host) == ({}, {server: "unconfirmed"})


def test_a_server_with_no_allocation_is_moved_at_its_flavors_size(either):
    for name, gib in {"a": 8, "leaky": 64, "c": 4}.items():
        either.add_host(name, gib)
    either.allocate(new_uuid(), "leaky", 61)
    either.allocate(new_uuid(), "a")
    scheduler, servers = either.scheduler(), [new_uuid(), new_uuid()]
    for uuid in servers:
        either.run(uuid, "a")
        either.insert("api", "request_specs", instance_uuid=uuid, spec=json.dumps(nova.spec()))
    moves, left = evacuation(scheduler)
    assert ([*moves.values()], [*left.values()]) == ([("c", "live")], ["MEMORY_MB"])
    assert {*moves, *left} == set(servers)


def test_an_affinity_group_that_nova_could_not_move_is_listed_with_advice(cloud):
    cloud.add_hosts("a", "b", gib=64)
    members = [cloud.add_instance("a") for _ in range(2)]
    group, scheduler = cloud.add_group("affinity", members), cloud.scheduler()
    with pytest.raises(NoValidHost):
        scheduler.ranked(members[:1], instance_group=group, ignore_hosts=["a"])
    assert evacuation(scheduler) == ({}, dict.fromkeys(members, "moved_alone"))
    [first, _] = scheduler.manager.plan("evacuate", {"hosts": ["a"]})["unplaced"]
    assert "one server at a time" in first["advice"]


def test_a_move_keeps_the_hints_that_nova_will_send_again(cloud):
    cloud.add_host("a")
    cloud.add_host("roomy", gib=64)
    cloud.add_host("small")
    hints = {"different_host": [cloud.add_instance("roomy")]}
    shy = cloud.add_instance("a", scheduler_hints=hints)
    scheduler = cloud.scheduler(options={"enabled_filters": ["DifferentHostFilter"]})
    assert evacuation(scheduler) == ({shy: ("small", "live")}, {})
    assert scheduler.ranked([shy], scheduler_hints=hints, ignore_hosts=["a"]) == ["small"]


def test_only_a_stopped_server_may_go_to_an_older_hypervisor(cloud):
    cloud.add_host("a", hypervisor_version=9)
    cloud.add_host("b", hypervisor_version=8)
    running, stopped = cloud.add_instance("a"), cloud.add_instance("a")
    cloud.set_server(stopped, vm_state="stopped")
    assert evacuation(cloud.scheduler()) == (
        {stopped: ("b", "cold")},
        {running: "older_hypervisor"},
    )


def test_a_move_stays_on_the_segment_of_each_port(cloud):
    cloud.add_hosts("a", "near")
    cloud.add_host("far", gib=64)
    with closing(Neutron()) as neutron:
        here, there = add_segment(cloud, "a", "near"), add_segment(cloud, "far")
        network, servers = neutron.add_network(here, there), []
        for _ in range(2):
            servers.append(uuid := cloud.add_instance("a"))
            subnets = [{"cidr": "10.0.0.0/24", "ips": [{}]}]
            port = {"id": neutron.add_port(network, here)}
            info = json.dumps([port | {"network": {"id": network, "subnets": subnets}}])
            cloud.insert("cell1", "instance_info_caches", instance_uuid=uuid, network_info=info)
        assert evacuation(routed(cloud, neutron)) == (dict.fromkeys(servers, ("near", "live")), {})
        assert sum("/ports/" in path for path in neutron.asked) == 1


def test_moves_fit_on_single_cards_and_take_each_card_once(either):
    gpus(either)
    either.add_host("a", gib=64)
    either.add_provider("a-0", {"VGPU": 4}, parent="a")
    flavor = nova.flavor(extra_specs={"resources:VGPU": "2"})
    for _ in range(2):
        add_server(either, "a", {"a-0": {"VGPU": 2}}, flavor=flavor)
    moves, left = evacuation(either.scheduler())
    assert ([*moves.values()], [*left.values()]) == ([("one", "live")], ["providers"])


def test_a_server_on_a_shared_pool_moves_only_to_a_host_with_disk_for_it(cloud):
    share_a_pool(cloud, ["a", "b"], 100)
    cloud.add_host("diskless", gib=256, disk=0)
    server = add_server(cloud, "a", {"pool": {"DISK_GB": 40}}, flavor=nova.flavor(root_gb=40))
    assert evacuation(cloud.scheduler()) == ({server: ("b", "live")}, {})


def test_capacity_is_what_single_cards_can_give(either):
    gpus(either)
    scheduler = either.scheduler()
    for amount, fits in ((1, 4), (2, 1)):
        request = {"resources": {"VCPU": 1, "VGPU": amount}}
        assert scheduler.call("capacity", request=request)["fits"] == fits
    scheduler.boot(specs={"resources:VGPU": "2"})
    assert scheduler.call("capacity", request=request)["fits"] == 0


def test_capacity_counts_a_shared_pool_once(cloud):
    share_a_pool(cloud, ["a", "b"], 100)
    cloud.add_aggregate("east", ["a"], availability_zone="east")
    request = {"resources": {"VCPU": 1, "DISK_GB": 40}}
    assert cloud.scheduler().call("capacity", request=request, by="zone") == {
        "fits": 2,
        "causes": {"providers": 2},
        "by": {"east": 2, "nova": 2},
    }


def test_a_flavors_name_brings_its_sizes_and_its_extra_specs(cloud, as_json):
    cloud.add_hosts("a", "b")
    cloud.set_traits("b", ["CUSTOM_FAST"])
    cloud.add_flavor("fast", **{"trait:CUSTOM_FAST": "required"})
    flags, scheduler = cloud.flags(), cloud.scheduler()
    assert as_json(*flags, "capacity", "--flavor", "fast")["fits"] == 16
    tried = as_json(*flags, "select", "--flavor", "fast", "--dry-run")
    assert tried["placements"][0]["host"] == "b"
    larger = {"flavor_name": "fast", "resources": {"MEMORY_MB": 4096}}
    assert scheduler.call("capacity", request=larger)["fits"] == 2
    with pytest.raises(InvalidRequest, match="no flavor is named fats"):
        scheduler.call("capacity", request={"flavor_name": "fats"})


def test_a_maintenance_keeps_each_server_to_the_hypervisors_that_it_can_move_to(cloud):
    cloud.add_host("a", gib=64, hypervisor_version=9)
    cloud.add_host("b", gib=64, hypervisor_version=8)
    active, stopped = (cloud.add_instance("a") for _ in range(2))
    cloud.set_server(stopped, vm_state="stopped")
    manager, options = cloud.scheduler().manager, {"hosts": ["a"], "max_down": 1}
    assert [e["instance_uuid"] for e in manager.plan("maintenance", options)["unplaced"]] == [
        active
    ]
    cloud.set_server(active, vm_state="stopped")
    [only] = manager.plan("maintenance", options)["rounds"]
    assert [(move["to"], move["how"]) for move in only["moves"]] == [("b", "cold")] * 2


def test_room_is_made_for_a_flavor_and_hosts_are_emptied(cloud):
    cloud.add_hosts("a", "b", gib=16)
    cloud.add_flavor("whole", **{"resources:MEMORY_MB": "14336"})
    busy, free = cloud.add_instance("a", gib=4), cloud.add_instance("b", gib=6)
    cloud.set_server(busy, task_state="image_uploading")
    manager = cloud.scheduler().manager
    plan = manager.plan("make-room", {"request": {"flavor_name": "whole"}})
    assert ([move["instance_uuid"] for move in plan["moves"]], plan["fits_after"]) == ([free], 1)
    assert manager.plan("consolidate", {})["emptied"] == ["b"]


@pytest.mark.parametrize(("pool_gb", "fits"), [(100, 1), (25, 0)])
def test_room_is_made_for_a_request_on_a_shared_pool_unless_the_pool_is_full(cloud, pool_gb, fits):
    share_a_pool(cloud, ("a", "b"), pool_gb)
    for name in "ab":
        add_server(cloud, name, {"pool": {"DISK_GB": 10}})
    request = {"resources": {"VCPU": 1, "MEMORY_MB": 62 * 1024, "DISK_GB": 10}}
    plan = cloud.scheduler().manager.plan("make-room", {"request": request})
    assert (plan["fits_before"], plan["fits_after"], len(plan["moves"])) == (0, fits, fits)
