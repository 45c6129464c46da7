"""Mirrored instances."""

import pytest

from tests.support.cloud import GIB, Cloud


def node(name, gib=16, disk=100, **fields):
    return {"host": name, "inventory": size(gib, disk) | {"VCPU": 64}, **fields}


def size(gib, disk=10):
    return {"VCPU": 1, "MEMORY_MB": gib * GIB, "DISK_GB": disk}


def pairs(cloud):
    return {c["instance_uuid"]: (c["host"], c["secondary"]) for c in cloud.manager.claims()}


def select(cloud, uuids, **request):
    return cloud.call(
        "select_destinations",
        {"request_id": "req-1"},
        spec_obj={"resources": size(4), "mirrored": True, **request},
        instance_uuids=uuids,
        return_objects=True,
        return_alternates=True,
    )


def test_the_secondary_is_in_another_rack_where_it_can_be(driver):
    hosts = [
        node("a", racks=["r1"]),
        node("b", 64, 900, racks=["r1"]),
        node("c", 4, 10, racks=["r2"]),
    ]
    cloud = Cloud(hosts, driver=driver)
    cloud.place(["x", "y"], resources=size(4), mirrored=True, force_hosts=["a"])
    assert pairs(cloud) == {"x": ("a", "c"), "y": ("a", "b")}


def test_the_best_primary_is_passed_over_if_it_has_no_secondary(driver):
    """Only b has room to mirror, and it already stands by for all of a that it can."""
    mirrored = {"uuid": "old", "resources": size(8, 0), "secondary": "b"}
    hosts = [node("a", 64, 10, instances=[mirrored]), node("b", 11, 10), node("c", 4, 9)]
    cloud = Cloud(hosts, driver=driver)
    refusal = cloud.refusal(resources=size(4), mirrored=True)
    assert refusal.causes == {"MEMORY_MB": 1, "DISK_GB": 1, "secondary": 1}
    cloud.load({"hosts": [node("c", 4, 10)]})
    cloud.place(["new"], resources=size(4), mirrored=True, ignore_hosts=["a"])
    assert pairs(cloud)["new"] == ("c", "b")


def test_a_secondary_keeps_room_for_one_primary_until_the_claim_goes(driver):
    cloud = Cloud([node("a", 8), node("b", 8), node("s", 12)], driver=driver)
    for uuid, primary, other in ("xab", "yba"):
        cloud.place(
            [uuid], resources=size(8), mirrored=True, force_hosts=[primary], ignore_hosts=[other]
        )
    assert cloud.used("DISK_GB") == {"a": 10, "b": 10, "s": 20}
    assert cloud.refusal(resources=size(5)).causes == {"MEMORY_MB": 3}
    assert cloud.place(resources=size(4), dry_run=True) == ["s"]
    cloud.manager.release(["x"])
    assert cloud.refusal(resources=size(9)).causes == {"MEMORY_MB": 3}
    cloud.now += 3600  # The other lapses.
    assert cloud.place(resources=size(12, 100)) == ["s"]


def test_a_secondary_meets_the_requirements(driver):
    ssd = {"traits": ["CUSTOM_SSD"]}
    hosts = [node("a", **ssd), node("b", 99, 999), node("c", enabled=False, **ssd)]
    cloud = Cloud(hosts, driver=driver)
    refusal = cloud.refusal(resources=size(1), mirrored=True, required_traits=["CUSTOM_SSD"])
    assert refusal.causes == {"disabled": 1, "traits": 1, "secondary": 1}


def test_alternates_have_secondaries_and_a_repeat_gets_the_same(driver, connect):
    hosts = [node(name) for name in "abcde"]
    first = select(Cloud(hosts, backend=connect(), driver=driver), ["x", "y"])
    assert [len(entries) for entries in first] == [3, 3]
    assert all(entry["secondary"] != entry["host"] for entries in first for entry in entries)
    other = Cloud(backend=connect(), driver=driver)
    assert select(other, ["x", "y"]) == first
    assert pairs(other) == {e["instance_uuid"]: (e["host"], e["secondary"]) for e, *_ in first}


@pytest.fixture
def full_pair():
    held = {"uuid": "x", "resources": size(16, 100), "secondary": "b"}
    return Cloud([node("a", instances=[held]), node("b")])


def test_a_failover_needs_no_more_room_than_is_kept(full_pair):
    assert full_pair.place(["x"], resources=size(16, 100), force_hosts=["b"]) == ["b"]
    full_pair.manager.confirm(["x"])
    assert pairs(full_pair) == {"x": ("b", "a")}


def test_a_move_can_drop_the_mirror(full_pair):
    full_pair.place(["x"], resources=size(16, 100), force_hosts=["a"], mirrored=False)
    full_pair.refusal(resources=size(1))
    full_pair.manager.confirm(["x"])
    assert full_pair.place(resources=size(16, 100)) == ["b"]


def test_a_report_from_the_secondary_is_a_failover(full_pair):
    full_pair.call("report_host", host=node("b", instances=[{"uuid": "x"}]))
    assert pairs(full_pair) == {"x": ("b", "a")}


def test_export_keeps_the_pair_and_removing_the_secondary_ends_it(full_pair):
    assert pairs(Cloud(**full_pair.export())) == {"x": ("a", "b")}
    with pytest.raises(Exception, match="still holds claims"):
        full_pair.manager.remove_hosts(["b"])
    full_pair.manager.remove_hosts(["b"], force=True)
    full_pair.load({"hosts": [node("b")]})
    assert pairs(full_pair) == {"x": ("a", None)}
    assert full_pair.place(resources=size(16, 100)) == ["b"]
