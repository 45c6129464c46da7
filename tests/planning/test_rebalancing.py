"""What ``rebalance`` mends, what it evens out, and what it leaves alone."""

import itertools

import pytest

from scheduler_service.exceptions import InvalidRequest
from tests.support import work
from tests.support.cloud import Cloud, guest, host

APART = {"id": "fw", "policy": "anti-affinity"}
SHY = {"id": "db", "policy": "soft-anti-affinity"}


def guests(prefix, count, gib=8, **fields):
    return [guest(f"{prefix}{number}", gib, **fields) for number in range(count)]


def rebalanced(*hosts, **options):
    return Cloud(hosts).manager.plan("rebalance", options)


def legs(plan):
    return [(move["instance_uuid"], move["from"], move["to"]) for move in plan["moves"]]


def test_unlike_hosts_that_are_equally_full_are_left_alone():
    big = [host(name, 768, instances=guests(name, 24, 16)) for name in ("big-a", "big-b")]
    small = [host(name, 256, instances=guests(name, 8, 16)) for name in ("small-a", "small-b")]
    assert rebalanced(*big, *small)["moves"] == []
    assert rebalanced(*big, *small, by="ganeti")["moves"]


def test_hosts_end_with_equal_shares_and_not_equal_counts():
    plan = rebalanced(host("big", 192), host("small", 64, instances=guests("vm", 8)))
    assert [each["after"]["instances"] for each in plan["hosts"]] == [6, 2]
    assert "The fullest host goes from 100% to 25% full" in plan["summary"]


def test_a_soft_group_stays_spread():
    hosts = [
        host(name, 128, instances=[guest(f"db-{name}", 16, group=SHY), *guests(name, others)])
        for name, others in zip("abcde", (6, 6, 6, 0, 0), strict=True)
    ]
    plan = rebalanced(*hosts)
    assert len(plan["moves"]) == 6
    assert not any(move["instance_uuid"].startswith("db") for move in plan["moves"])


def test_a_soft_group_stays_together():
    close = {"id": "app", "policy": "soft-affinity"}
    assert rebalanced(host("a", instances=guests("vm", 6, group=close)), host("b"))["moves"] == []


def test_one_move_mends_a_broken_group_in_a_balanced_fleet():
    plan = rebalanced(
        host("a", 512, instances=[guest("large", 8, group=APART), guest("small", 4, group=APART)]),
        host("b", 512, instances=[guest("other", 12)]),
    )
    assert legs(plan) == [("small", "a", "b")]
    assert plan["moves"][0]["why"] == "It breaks the anti-affinity of group fw."
    assert plan["summary"].startswith("The plan mends 1 broken group.")


def test_a_split_affinity_group_joins_its_larger_piece():
    close = {"id": "app", "policy": "affinity"}
    hosts = [host(n, instances=guests(n, count, group=close)) for n, count in (("a", 1), ("b", 2))]
    assert legs(rebalanced(*hosts)) == [("a0", "a", "b")]


def test_partitions_that_cannot_be_parted_move_no_other_member():
    def side(uuid, partition, **fields):
        return guest(
            uuid, group={"id": "cut", "policy": "partition", "partition": partition}, **fields
        )

    stuck = host("a", instances=[side("x", "1", movable=False), side("y", "2", movable=False)])
    plan = rebalanced(stuck, host("b", instances=[side("z", "1")]), host("c"), host("d"))
    assert (plan["moves"], "does not mend 1 broken group" in plan["summary"]) == ([], True)


def test_a_skewed_spread_is_evened():
    even = {"id": "web", "policy": "spread"}
    plan = rebalanced(host("a", 999, instances=guests("vm", 4, 1, group=even)), host("b", 999))
    assert [each["after"]["instances"] for each in plan["hosts"]] == [2, 2]


def test_an_overfull_host_loses_the_smallest_instance_that_is_enough():
    residents = [guest("huge", 40), guest("enough", 20), guest("tiny", 12)]
    plan = rebalanced(host("a", 56, instances=residents), host("b", 56), max_moves=1)
    assert legs(plan) == [("enough", "a", "b")]


def test_what_cannot_be_mended_is_said_and_does_not_stop_the_rest():
    stuck = host("a", 8, instances=[guest("x", 16, movable=False)])
    plan = rebalanced(stuck, host("b", instances=guests("vm", 2)), host("c"), claim=True)
    assert "does not mend 1 overfull host" in plan["summary"]
    assert (len(plan["moves"]), plan["claimed"]) == (1, True)


def test_a_dead_host_is_emptied_and_a_disabled_one_is_left_alone():
    plan = rebalanced(
        host("dead", forced_down=True, instances=[guest("x")]),
        host("off", enabled=False, instances=guests("vm", 8)),
        host("spare"),
    )
    assert [(move["instance_uuid"], move["how"]) for move in plan["moves"]] == [("x", "evacuate")]


def test_of_two_instances_that_must_be_apart_only_one_moves():
    def avoiding(uuid, other):
        return guest(uuid, 1, request={"scheduler_hints": {"different_host": [other]}})

    pair = [avoiding("x", "y"), avoiding("y", "x")]
    assert len(rebalanced(host("a", instances=pair), host("b"), host("c"))["moves"]) == 1


def test_an_instance_joins_the_one_that_its_hint_names_and_that_one_stays():
    follower = guest("x", 16, request={"scheduler_hints": {"same_host": ["y"]}})
    plan = rebalanced(host("a", instances=[follower]), host("b", instances=[guest("y", 16)]))
    assert legs(plan) == [("x", "a", "b")]


def test_instances_keep_their_zones_unless_they_may_cross():
    hosts = [host("a", availability_zone="z1", instances=guests("vm", 4)), host("b")]
    assert rebalanced(*hosts)["moves"] == rebalanced(*hosts, by="ganeti")["moves"] == []
    plan = rebalanced(*hosts, cross_zones=True)
    assert [(move["from_zone"], move["to_zone"]) for move in plan["moves"]] == [("z1", "nova")] * 2
    assert "It takes 2 instances to another zone." in plan["summary"]


@pytest.mark.parametrize(
    "fields", [{"group": APART | {"scope": "zone"}}, {"request": {"availability_zone": "z2"}}]
)
def test_a_fault_of_zones_is_mended_only_when_zones_may_be_crossed_and_says_so(fields):
    hosts = [host(name, instances=[guest(f"on-{name}", **fields)]) for name in "ab"]
    hosts.append(host("c", availability_zone="z2"))
    assert (
        "`rebalance --cross-zones`" in Cloud(hosts).manager.fleet_audit()["findings"][0]["message"]
    )
    plan = rebalanced(*hosts)
    assert (plan["moves"], "only with --cross-zones" in plan["summary"]) == ([], True)
    assert "does not mend" not in rebalanced(*hosts, cross_zones=True)["summary"]


def test_the_summary_speaks_of_each_zone_that_changes():
    full = host("c", 8, availability_zone="z2", instances=[guest("x", 8)])
    plan = rebalanced(host("a", instances=guests("vm", 4)), host("b"), full)
    assert plan["summary"].startswith("In zone nova, the fullest host goes from 50% to 25% full")


@pytest.mark.parametrize(("min_gain", "moves"), [(0, 4), (None, 3), (20, 2), (50, 0)])
def test_a_move_must_gain_enough(min_gain, moves):
    plan = rebalanced(
        host("a", 100, instances=guests("vm", 8, 4)), host("b", 100), min_gain=min_gain
    )
    assert len(plan["moves"]) == moves


def test_a_least_gain_also_binds_ganetis_score():
    hosts = [host("a", instances=guests("vm", 8)), host("b")]
    assert [len(rebalanced(*hosts, by="ganeti", min_gain=g)["moves"]) for g in (0, 40)] == [4, 0]


def test_of_two_moves_that_do_as_much_good_the_smaller_is_made():
    residents = [guest("large", 17), guest("small", 15), guest("fixed", 16, movable=False)]
    plan = rebalanced(host("a", instances=residents), host("b", instances=[guest("other", 16)]))
    assert legs(plan) == [("small", "a", "b")]


@pytest.mark.parametrize("picky", ["a", "z"])
def test_an_instance_that_may_go_to_the_emptiest_host_is_preferred(picky):
    ssd = ["CUSTOM_SSD"]
    residents = [
        guest(picky, request={"required_traits": ssd}),
        guest("free"),
        guest("x", movable=False),
    ]
    others = [host("b", 16), host("c", 16, traits=ssd, instances=[guest("other")])]
    plan = rebalanced(host("a", 16, traits=ssd, instances=residents), *others)
    assert legs(plan) == [("free", "a", "b")]


def test_by_load_the_busy_instances_are_spread():
    hosts = [host(n, instances=guests(n, 4, load=load)) for n, load in (("a", 8), ("b", 0))]
    assert rebalanced(*hosts)["moves"] == []
    plan = rebalanced(*hosts, by="load")
    assert legs(plan) == [("a0", "a", "b"), ("a1", "a", "b")]
    assert "The busiest host goes from 50% to 25% busy" in plan["summary"]


def test_by_load_needs_some_loads():
    with pytest.raises(InvalidRequest, match="no instance has a measured load"):
        rebalanced(host("a", instances=[guest("x")]), by="load")


def test_finding_that_no_move_helps_puts_no_question_to_the_rules_for_each_host():
    def calls(count):
        sizes = itertools.cycle([8, 16, 48])
        cloud = Cloud(
            [host(f"h{n}", instances=[guest(f"x{n}", next(sizes))]) for n in range(count)]
        )
        return work.calls(lambda: cloud.manager.plan("rebalance", {"max_moves": 1}))

    assert calls(400) - calls(200) < 200 * 250  # To ask the rules takes about a thousand calls.


def test_moves_that_are_claimed_already_count_as_made():
    cloud = Cloud([host("a", instances=guests("vm", 4)), host("b")])
    assert len(cloud.manager.plan("rebalance", {"claim": True})["moves"]) == 2
    assert cloud.manager.plan("rebalance", {"claim": True})["moves"] == []
