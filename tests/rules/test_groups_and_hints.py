"""An instance may be in several groups, and a move keeps all that it was placed under."""

import pytest

from scheduler_service.drivers.selection import Call
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import request
from scheduler_service.model.group import Group
from scheduler_service.model.request import Part, Request
from scheduler_service.planning import losses
from tests.support.cloud import VM, Cloud, guest, host

OVER_ZONES = {"id": "zones", "policy": "spread", "scope": "zone"}
APART = {"id": "hosts", "policy": "anti-affinity"}


def zoned():
    return [host(f"{zone}{n}", 64 * n, availability_zone=zone) for zone in "ab" for n in (1, 2)]


def hinted(uuid, **hints):
    return guest(uuid, request={"scheduler_hints": hints})


def exported(cloud):
    return {each["uuid"]: each for entry in cloud.export()["hosts"] for each in entry["instances"]}


def evacuated(cloud, name):
    plan = cloud.manager.plan("evacuate", {"hosts": [name]})
    left = {entry["instance_uuid"]: entry["causes"] for entry in plan["unplaced"]}
    return {move["instance_uuid"]: move["to"] for move in plan["moves"]} | left


@pytest.mark.parametrize(
    "keys", [{"groups": [OVER_ZONES, APART]}, {"group": APART, "groups": [OVER_ZONES]}]
)
def test_instances_are_spread_over_zones_and_never_share_a_host(driver, keys):
    cloud = Cloud(zoned(), driver=driver)
    first = cloud.place(2, **keys)
    assert {name[0] for name in first} == {"a", "b"}
    assert sorted(first + cloud.place(2, **keys)) == ["a1", "a2", "b1", "b2"]
    assert cloud.refusal(**keys).causes == {"anti-affinity": 4}


def test_two_soft_groups_of_one_policy_both_count(weighing_driver):
    near = [{"id": name, "policy": "soft-affinity"} for name in "gh"]
    hosts = [
        host("a", 128, instances=[guest("x", group=near[0])]),
        host("b", instances=[guest("y", groups=near)]),
        host("c", 128, instances=[guest("z", group=near[1])]),
    ]
    cloud = Cloud(hosts, driver=weighing_driver)
    assert cloud.place(groups=near) == ["b"]
    assert cloud.explain()["finalists"][0]["scores"]["ServerGroupSoftAffinityWeigher"] == 2


def test_groups_and_hints_are_stored_exported_and_kept_by_a_move(connect):
    cloud = Cloud(zoned(), backend=connect())
    hints = {"different_host": ["y"], "prefer_current_host": True}
    cloud.place(["x"], groups=[OVER_ZONES, APART], scheduler_hints=hints, ignore_hosts=["b2"])
    cloud.place(["y"], group=APART, force_hosts=["b2"])
    cloud.manager.confirm(["x", "y"])
    other = Cloud(backend=connect())
    other.place(["x"], ignore_hosts=["a2"])
    other.manager.confirm(["x"])
    x, y = exported(other).values()
    assert (x["groups"], y["group"]) == ([OVER_ZONES, APART], APART)
    assert x["request"] == {"scheduler_hints": {"different_host": ["y"]}}
    assert Cloud(**other.export()).export() == other.export()


def test_an_import_keeps_the_groups_and_hints_that_it_leaves_out():
    cloud = Cloud(
        [host("a", instances=[hinted("x", same_host="y") | {"groups": [OVER_ZONES, APART]}])]
    )
    before = exported(cloud)
    cloud.load({"hosts": [host("a", instances=[guest("x")])]})
    assert exported(cloud) == before
    cloud.load({"hosts": [host("a", instances=[hinted("x") | {"group": None}])]})
    assert not exported(cloud)["x"].keys() & {"group", "groups", "request"}


def test_a_request_is_written_back_with_all_of_its_groups():
    document = {"resources": VM, "num_instances": 1, "groups": [OVER_ZONES, APART]}
    rulebook = Cloud().manager.sandbox().rulebook
    assert request.encode(request.decode(document, None, rulebook)) == document


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"group": APART, "groups": [APART | {"scope": "rack"}]}, r"groups\[0\]: .* given twice"),
        ({"groups": [APART | {"id": n} for n in range(17)]}, "groups.* 16"),
        ({"groups": [APART, {"id": "g", "policy": "near"}]}, r"groups\[1\].policy: near"),
        ({"request": {"scheduler_hints": {"query": "["}}}, "scheduler_hints: .* not JSON"),
        ({"request": {"scheduler_hints": {"build_near_host_ip": "x"}}}, "not make a network"),
        ({"request": {"scheduler_hints": {"near": "x"}}}, "unknown hint `near`"),
    ],
)
def test_bad_groups_and_hints_are_refused(keys, message):
    with pytest.raises(InvalidRequest, match=message):
        Cloud([host("a", instances=[guest("x", **keys)])])


def test_a_call_with_one_group_has_the_fingerprint_that_earlier_releases_stored():
    part = Part((("VCPU", 1),), 1, ("x",), groups=(Group('a"}]', "anti-affinity"),))
    assert Call("req", Request((part,))).fingerprint == "19bce2ea8bb185c7a3694637"


def test_a_move_obeys_a_kept_hint_until_it_is_dropped(driver):
    hosts = [
        host("a", instances=[hinted("x", different_host="y")]),
        host("b", instances=[guest("y")]),
    ]
    cloud = Cloud(hosts, driver=driver)
    assert cloud.refusal(["x"], ignore_hosts=["a"]).causes["different_host"] == 1
    assert cloud.place(["x"], ignore_hosts=["a"], scheduler_hints={"different_host": []}) == ["b"]
    cloud.manager.confirm(["x"])
    assert "request" not in exported(cloud)["x"]


def test_an_instance_is_not_tied_to_one_that_has_been_released():
    cloud = Cloud([host("a", instances=[hinted("x", same_host=["x", "y"]), guest("y")]), host("b")])
    assert cloud.refusal(["x"], ignore_hosts=["a"]).causes["same_host"] == 1
    cloud.manager.release(["y"])
    assert evacuated(cloud, "a") == {"x": "b"}
    assert cloud.place(["x"], ignore_hosts=["a"]) == ["b"]


@pytest.mark.parametrize("hint", ["different_host", "different_rack"])
def test_a_plan_keeps_both_instances_of_a_hint_apart(hint):
    cloud = Cloud([host("a", 256, instances=[guest("Y")]), host("b", 128), host("c", 16)])
    assert cloud.place(["x"], scheduler_hints={hint: "y"}) == ["b"]
    cloud.manager.confirm(["x"])
    assert (evacuated(cloud, "b"), evacuated(cloud, "a")) == ({"x": "c"}, {"Y": "c"})


def test_instances_that_are_tied_through_groups_and_hints_move_as_one():
    g, h = ({"id": name, "policy": "affinity"} for name in "gh")
    tied = [
        guest("u", group=g),
        guest("v", group=h),
        guest("w", groups=[g, h]),
        hinted("x", same_host="v"),
    ]
    small = [host(name, 12) for name in "bcd"]
    cloud = Cloud([host("a", instances=tied), *small])
    assert [loss.name for loss in losses.failing(cloud.manager.sandbox(), "host")] == ["a"]
    assert not any(isinstance(outcome, str) for outcome in evacuated(cloud, "a").values())
    cloud.load({"hosts": [host("e", 16)]})
    assert evacuated(cloud, "a") == dict.fromkeys("uvwx", "e")


def test_a_move_keeps_the_hardware_that_was_asked_for():
    def machine(name, gib, **fields):
        cell = {"id": 0, "memory_mb": gib * 1024, "dedicated_cpus": "0-3"}
        inventory = {"PCPU": 4, "VCPU": 4, "MEMORY_MB": gib * 1024}
        return {"host": name, "inventory": inventory, "numa": [cell], **fields}

    gpu = [{"address": "0000:3b:00.0", "type": "GPU"}]
    cloud = Cloud([machine("a", 32, devices=gpu), machine("b", 64), machine("c", 16, devices=gpu)])
    needs = {"devices": [{"type": "GPU"}], "extra_specs": {"hw:cpu_policy": "dedicated"}}
    assert cloud.place(["x"], **needs) == ["a"]
    cloud.manager.confirm(["x"])
    held = exported(cloud)["x"]["assignment"]["devices"]
    for each in (cloud, Cloud(**cloud.export())):
        assert evacuated(each, "a") == {"x": "c"}
        assert each.place(["x"], ignore_hosts=["a"]) == ["c"]
        each.manager.confirm(["x"])
        assignment = exported(each)["x"]["assignment"]
        assert assignment["devices"] == held
        assert assignment["cells"][0]["pinned_cpus"]


def test_the_audit_judges_every_group_and_blames_the_instance_that_gave_a_hint():
    batch = [hinted(name, different_host=["u", "v"]) for name in "uv"]
    crowded = [guest(name, groups=[OVER_ZONES, APART]) for name in "pq"]
    cloud = Cloud(
        [
            host("a", instances=[batch[0], hinted("x", different_host="y"), guest("y")]),
            host("b", instances=[batch[1], *crowded]),
        ]
    )
    found = {each["kind"]: each["instances"] for each in cloud.manager.fleet_audit()["findings"]}
    assert found == {"misplaced": ["x"], "broken_group": ["p", "q"]}
