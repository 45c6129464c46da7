"""The audit names what is wrong with a fleet, and nothing else."""

import itertools
import random
from collections import Counter

import pytest

from tests.support import work
from tests.support.cloud import Cloud, guest, host


def found(cloud):
    findings = cloud.manager.fleet_audit()["findings"]
    return [(each["kind"], each["hosts"], each["instances"]) for each in findings]


def message(cloud):
    [finding] = cloud.manager.fleet_audit()["findings"]
    return finding["message"]


def member(uuid, policy="anti-affinity", name="g", **fields):
    return guest(uuid, group={"id": name, "policy": policy, **fields})


def health(cloud):
    return {each["id"]: each["health"] for each in cloud.groups()}


def test_a_full_or_disabled_host_and_an_empty_dead_one_are_no_fault():
    cloud = Cloud(
        [
            host("full", 8, instances=[member("a"), guest("b")]),
            host("off", enabled=False, instances=[member("c")]),
            host("dead", forced_down=True),
        ]
    )
    assert found(cloud) == found(Cloud()) == []


def test_an_overfull_host_is_named_with_its_excess():
    cloud = Cloud([host("a", 56, instances=[guest("x", 40), guest("Y", 32)]), host("b")])
    assert found(cloud) == [("overfull", ["a"], ["x", "Y"])]
    assert message(cloud).startswith("Host a is overfull by 16 GiB of memory. Run `rebalance`")


def test_a_secondary_that_could_not_take_over_is_overfull():
    mirrored = guest("m", 8, secondary="b")
    cloud = Cloud([host("a", instances=[mirrored]), host("b", 8, instances=[guest("x")])])
    assert found(cloud) == [("overfull", ["b"], ["m", "x"])]


def test_instances_on_a_dead_host_are_named_until_they_are_bound_elsewhere():
    cloud = Cloud([host("a", forced_down=True, instances=[guest("x"), guest("y")]), host("b")])
    assert found(cloud) == [("host_down", ["a"], ["x", "y"])]
    cloud.place(["x"])
    assert found(cloud) == [("host_down", ["a"], ["y"])]


def test_only_the_members_that_crowd_a_host_are_blamed():
    cloud = Cloud(
        [host("a", instances=[member("x"), member("y")]), host("b", instances=[member("z")])]
    )
    assert found(cloud) == [("broken_group", ["a"], ["x", "y"])]
    assert "Group g is anti-affinity by host, but too many" in message(cloud)
    assert health(cloud) == {"g": "broken"}


def test_only_the_members_of_partitions_that_meet_are_blamed_and_they_are_named():
    def side(uuid, partition, **fields):
        return member(uuid, "partition", partition=partition) | fields

    shared = host("a", instances=[side("x", "1", name="db-1"), side("y", "2")])
    cloud = Cloud([shared, host("b", instances=[side("z", "1")])])
    assert "share a host: db-1 (x) and y, on a." in message(cloud)


def test_a_soft_group_is_never_a_finding_but_its_health_shows():
    def pair(policy):
        return [member(f"{policy}{n}", policy, policy) for n in range(2)]

    cloud = Cloud([host("a", instances=pair("soft-affinity") + pair("soft-anti-affinity"))])
    assert found(cloud) == []
    assert health(cloud) == {"soft-affinity": "healthy", "soft-anti-affinity": "unmet"}


def _is_broken(policy, places, partitions, every_place):
    counts = Counter(places)
    return {
        "anti-affinity": max(counts.values()) > 1,
        "affinity": len(counts) > 1,
        "spread": max(counts.values()) - min(counts[each] for each in every_place) > 1,
        "partition": len(set(zip(places, partitions, strict=True))) > len(counts),
    }[policy]


@pytest.mark.parametrize("seed", range(5))
def test_the_broken_groups_are_those_that_a_count_of_their_members_shows(seed):
    rng = random.Random(seed)
    hosts = [
        host(f"h{n}", 4096, racks=[f"r{n // 2}"], availability_zone=f"z{n // 4}", instances=[])
        for n in range(8)
    ]
    for each in hosts:
        each["inventory"]["VCPU"] = 1000
    broken, policies = set(), ["anti-affinity", "affinity", "spread", "partition"]
    kinds = itertools.product(policies, {"host": 1, "rack": 2, "zone": 4}.items(), range(8))
    for number, (policy, (scope, width), _) in enumerate(kinds):
        rows = rng.choices(range(8), k=rng.randint(1, 4))
        partitions = rng.choices("ab", k=len(rows))
        for n, (row, partition) in enumerate(zip(rows, partitions, strict=True)):
            more = {"partition": partition} if policy == "partition" else {}
            entry = member(f"g{number}-{n}", policy, f"g{number}", scope=scope, **more)
            hosts[row]["instances"].append(entry)
        if _is_broken(policy, [row // width for row in rows], partitions, range(8 // width)):
            broken.add(f"g{number}")
    cloud = Cloud(hosts)
    assert {instances[0].split("-")[0] for *_, instances in found(cloud)} == broken
    assert {name for name, state in health(cloud).items() if state == "broken"} == broken
    assert 20 < len(broken) < 70


def test_a_spread_leaves_out_the_zones_that_could_not_run_its_members():
    spread = {"group": {"id": "g", "policy": "spread", "scope": "zone"}}
    fast = {"required_traits": ["CUSTOM_FAST"]}
    hosts = [host(name, availability_zone=name) for name in "ab"]
    cloud = Cloud([hosts[0] | {"traits": ["CUSTOM_FAST"]}, hosts[1]])
    cloud.place(3, **spread, **fast)
    assert found(cloud) == []
    cloud.load({"hosts": [hosts[1] | {"traits": ["CUSTOM_FAST"]}]})
    assert [kind for kind, *_ in found(cloud)] == ["broken_group"]


def test_spreads_that_are_laid_out_alike_are_each_judged_by_their_own_needs():
    def pair(name, **needs):
        return [member(f"{name}{n}", "spread", name) | {"request": needs} for n in range(2)]

    picky = {"required_traits": ["CUSTOM_SSD"]}
    crowded = host("a", traits=["CUSTOM_SSD"], instances=pair("picky", **picky) + pair("easy"))
    assert health(Cloud([crowded, host("b")])) == {"picky": "healthy", "easy": "broken"}


def test_a_host_that_has_lost_a_trait_or_changed_zone_is_named_with_the_reason():
    cloud = Cloud([host("a", traits=["CUSTOM_FAST"], availability_zone="east")])
    cloud.place(["x", "y"], required_traits=["CUSTOM_FAST"], availability_zone="east")
    cloud.place(["plain"])
    assert found(cloud) == []
    cloud.load({"hosts": [host("a", traits=[], availability_zone="west")]})
    assert found(cloud) == [("misplaced", ["a"], ["x", "y"])]
    assert "the host is in zone west, not east, and lacks trait CUSTOM_FAST." in message(cloud)


def test_a_host_that_is_now_kept_for_one_project_may_not_run_the_others():
    guests = [guest(name, project_id=name) for name in ("owner", "other")] + [guest("nobody")]
    kept = {"name": "kept", "hosts": ["a"], "metadata": {"filter_tenant_id": "owner, friend"}}
    cloud = Cloud(
        [host("a", instances=guests)], [kept], enabled_filters=["AggregateMultiTenancyIsolation"]
    )
    assert found(cloud) == [("misplaced", ["a"], ["nobody", "other"])]


def test_hints_that_a_later_move_has_broken_are_named():
    filters = ["SameHostFilter", "DifferentHostFilter"]
    cloud = Cloud([host("a", instances=[guest("db")]), host("b")], enabled_filters=filters)
    cloud.place(["near"], scheduler_hints={"same_host": ["db"]})
    cloud.place(["far", "farther"], scheduler_hints={"different_host": ["db"]})
    assert found(cloud) == []
    cloud.load({"hosts": [host("a", instances=[]), host("b", instances=[guest("db")])]})
    assert found(cloud) == [
        ("misplaced", ["a"], ["near"]),
        ("misplaced", ["b"], ["far", "farther"]),
    ]
    cloud.call("release", instance_uuids=["db"])
    assert found(cloud) == []


def test_claims_that_reports_contradict_are_named():
    cloud = Cloud([host("a"), host("b", instances=[guest("lost")])])
    cloud.place(["x"], force_hosts=["a"])
    cloud.call("confirm", instance_uuids=["x"])
    cloud.call("report_host", host=host("b", instances=[guest("x")]), complete=True)
    assert found(cloud) == [("conflict", ["a", "b"], ["x"]), ("unreported", ["b"], ["lost"])]


@pytest.mark.parametrize("policy", ["anti-affinity", "spread"])
def test_like_instances_and_like_groups_are_put_to_the_rules_once(policy):
    def calls(count):
        cloud = Cloud(
            [
                host(
                    f"h{n}", instances=[member(f"m{n}", policy, name=f"g{n // 2}"), guest(f"x{n}")]
                )
                for n in range(count)
            ]
        )
        return work.calls(cloud.manager.fleet_audit)

    assert calls(400) - calls(200) < 200 * 100  # To ask the rules takes hundreds of calls.


def test_the_commands_print_the_findings_and_the_groups(manage, as_json, file_of):
    fleet = file_of({"hosts": [host("a", instances=[member("x"), member("y")])]})
    result = manage("fleet", "audit", "--fleet", fleet)
    assert result.status == 3
    assert result.out.startswith("The audit has 1 finding: 1 broken_group.")
    assert as_json("fleet", "audit", "--fleet", fleet)["findings"][0]["instances"] == ["x", "y"]
    assert manage("group", "list", "--fleet", fleet).out.split()[-3:] == ["2", "1", "broken"]
    assert manage("status", "--fleet", fleet).out.endswith("has 1 finding: 1 broken_group.\n")
    result = manage("fleet", "audit", "--fleet", file_of({"hosts": [host("a")]}))
    assert (result.status, result.out) == (0, "The audit found nothing wrong.\n")
