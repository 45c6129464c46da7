"""The audit of a Nova cloud, against a real Placement and Nova's real schema."""

import threading

import pytest

from scheduler_service.nova import backend
from tests.support import nova
from tests.support.openstack import new_uuid, utc

pytestmark = pytest.mark.xdist_group("lab")


@pytest.fixture(autouse=True)
def _short_pause(monkeypatch):
    monkeypatch.setattr(backend, "SECOND_LOOK_SECONDS", 0)


def found(scheduler):
    findings = scheduler.manager.fleet_audit()["findings"]
    return [(each["kind"], each["hosts"], each["instances"]) for each in findings]


def test_a_leak_a_missing_allocation_and_a_broken_group_are_named(either):
    either.add_hosts("a", "b", "c", gib=64)
    either.add_instance("a")
    scheduler = either.scheduler()
    assert found(scheduler) == []
    either.allocate(leak := new_uuid(), "a")
    either.run(missing := new_uuid(), "b")
    members = sorted(either.add_instance("c") for _ in range(2))
    assert [kind for kind, *_ in found(scheduler)] == ["leaked_allocation", "missing_allocation"]
    group = either.add_group("anti-affinity", members)["nova_object.data"]["uuid"]
    assert found(scheduler) == [
        ("broken_group", ["c"], members),
        ("leaked_allocation", ["a"], [leak]),
        ("missing_allocation", ["b"], [missing]),
    ]
    assert [(each["id"], each["health"]) for each in scheduler.groups()] == [(group, "broken")]
    messages = [each["message"] for each in scheduler.manager.fleet_audit()["findings"]]
    assert f"allocation delete {leak}" in messages[1]
    assert f"heal_allocations --force --instance {missing}" in messages[2]


def test_work_in_flight_is_no_finding(either):
    either.add_hosts("a", "b", gib=64)
    either.allocate(unscheduled := new_uuid(), "a")
    either.insert("api", "build_requests", instance_uuid=unscheduled, project_id="p")
    building, deleting, moving = (either.add_instance("a") for _ in range(3))
    either.set_server(building, vm_state="building", host=None, node=None)
    either.set_server(deleting, task_state="deleting")
    either.call("DELETE", f"/allocations/{deleting}")
    either.start_move(moving, "a")
    assert found(either.scheduler()) == []
    either.allocate(moving, "b")
    assert found(either.scheduler()) == []


def test_an_allocation_that_nova_is_about_to_delete_is_no_leak(cloud, monkeypatch):
    cloud.add_host("a")
    cloud.allocate(late := new_uuid(), "a")
    scheduler = cloud.scheduler()
    monkeypatch.setattr(backend, "SECOND_LOOK_SECONDS", 2)
    deletion = threading.Timer(0.5, cloud.call, ["DELETE", f"/allocations/{late}"])
    deletion.start()
    assert found(scheduler) == []
    deletion.join()


def test_what_a_server_left_behind_is_a_leak_unless_that_host_is_still_down(cloud):
    cloud.add_hosts("a", "b", gib=64)
    evacuated, deleted = cloud.add_instance("a"), cloud.add_instance("b")
    held = cloud.call("GET", f"/allocations/{evacuated}")
    held["allocations"][cloud.providers["b"]] = {"resources": {"VCPU": 1, "MEMORY_MB": 4096}}
    cloud.call("PUT", f"/allocations/{evacuated}", held)
    cloud.set_server(evacuated, host="b", node="b")
    cloud.set_server(deleted, deleted=1)
    cloud.set_service("a", forced_down=True)
    scheduler, leak = cloud.scheduler(), ("leaked_allocation", ["b"], [deleted])
    assert found(scheduler) == [leak]
    cloud.set_service("a", forced_down=False)
    assert found(scheduler) == [("leaked_allocation", ["a"], [evacuated]), leak]


def test_servers_are_judged_by_their_stored_requests_as_those_are_now(cloud):
    cloud.add_hosts("a", "dead", gib=64)
    cloud.add_aggregate("west", ["a"], availability_zone="west")
    pinned, free = cloud.add_instance("a", availability_zone="east"), cloud.add_instance("a")
    stranded = cloud.add_instance("dead")
    cloud.set_service("dead", last_seen_up=utc(10**8))
    scheduler, down = cloud.scheduler(), ("host_down", ["dead"], [stranded])
    assert found(scheduler) == [down, ("misplaced", ["a"], [pinned])]
    cloud.sql("api", "UPDATE request_specs SET spec = replace(spec, 'east', 'west')")
    cloud.set_server(pinned, updated_at=utc())
    assert found(scheduler) == [down]
    assert free not in str(scheduler.manager.fleet_audit())


def test_a_trait_of_a_shared_pool_is_not_missed_on_the_host(cloud):
    cloud.add_host("a")
    cloud.add_provider("pool", {"DISK_GB": 100}, ["MISC_SHARES_VIA_AGGREGATE", "CUSTOM_SSD"])
    cloud.add_instance("a", flavor=nova.flavor(extra_specs={"trait:CUSTOM_SSD": "required"}))
    assert found(cloud.scheduler()) == []
