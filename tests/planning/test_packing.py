"""What ``make-room`` and ``consolidate`` do, and what their commands print."""

import random

import pytest

from scheduler_service.exceptions import InvalidRequest
from tests.support.cloud import Cloud, guest, host, ram
from tests.support.plans import Yard
from tests.support.upkeep import APART

FAST = {"traits": ["CUSTOM_FAST"]}


def holding(name, gib, *sizes, **fields):
    guests = [guest(f"{name}{number}", size) for number, size in enumerate(sizes)]
    return host(name, gib, instances=guests, **{"traits": [], "availability_zone": "z", **fields})


def planned(command, *hosts, **options):
    plan = Cloud(hosts).manager.plan(command, options)
    if not any("devices" in each or "numa" in each for each in hosts):
        Yard({"hosts": hosts}).replay(plan["moves"], random.Random(0))
    return plan


def room_for(gib, *hosts, asking=None, **options):
    return planned(
        "make-room", *hosts, request={"resources": ram(gib), **(asking or {})}, **options
    )


def legs(plan):
    return [(move["instance_uuid"], move["to"], move["wave"]) for move in plan["moves"]]


def test_a_slot_that_no_single_move_frees():
    plan = room_for(16, holding("a", 16, 4, 4), holding("b", 16, 12), holding("c", 16, 12))
    assert sorted(legs(plan)) == [("a0", "b", 1), ("a1", "c", 1)]
    assert (plan["fits_before"], plan["fits_after"]) == (0, 1)
    assert plan["solver"] == {"status": "optimal", "gap": 0}
    assert plan["summary"].startswith("After the moves, 1 such instance fits, up from 0. No plan")


CHAIN = [holding("a", 16, 8, **FAST), holding("b", 16, 8, 4), holding("c", 16, 12)]


def test_one_move_makes_way_for_another():
    plan = room_for(16, *CHAIN, asking={"required_traits": FAST["traits"]})
    assert legs(plan) == [("b1", "c", 1), ("a0", "b", 2)]


def test_a_claimed_plan_does_not_count_on_room_that_it_frees():
    plan = room_for(16, *CHAIN, asking={"required_traits": FAST["traits"]}, claim=True)
    assert (plan["moves"], plan["goal_met"]) == ([], False)


def test_the_request_fits_once_the_claimed_moves_are_confirmed():
    cloud = Cloud([holding("a", 16, 4), holding("b", 16, 12)])
    assert "`make-room`" in str(cloud.refusal(resources=ram(16)))
    assert "`make-room`" in cloud.explain()["refusal"]["advice"]
    plan = cloud.manager.plan("make-room", {"request": {"resources": ram(16)}, "claim": True})
    cloud.manager.confirm([move["instance_uuid"] for move in plan["moves"]])
    assert cloud.place(resources=ram(16)) == [plan["moves"][0]["from"]]


def test_a_swap_that_cannot_be_made_is_not_planned_or_called_optimal():
    plan = room_for(3, holding("a", 12, 10), holding("b", 10, 8))
    assert (plan["moves"], plan["fits_after"], plan["solver"]["status"]) == ([], 0, "feasible")


@pytest.mark.parametrize(
    ("gib", "options", "fits", "words"),
    [
        (4, {}, 6, "6 such instances fit already."),
        (4, {"count": 7}, 6, "No plan could make room for more."),
        (17, {}, 0, "No host could take such an instance"),
        (16, {"max_moves": 0}, 0, "within the limit on moves"),
    ],
)
def test_a_plan_without_moves_says_why(gib, options, fits, words):
    plan = room_for(gib, holding("a", 16, 4), holding("b", 16, 4), **options)
    assert (plan["moves"], plan["fits_after"], words in plan["summary"]) == ([], fits, True)


def test_the_count_may_be_in_the_request():
    hosts = [holding(name, 16, 4) for name in "abcd"]
    assert room_for(16, *hosts, max_moves=9)["fits_after"] == 3
    assert room_for(16, *hosts, asking={"num_instances": 2}, max_moves=9)["fits_after"] == 2


def test_room_is_made_among_devices():
    gpus = [{"address": f"d{n}", "type": "GPU"} for n in range(2)]
    one = {"request": {"devices": [{"type": "GPU"}]}}
    hosts = [host(n, devices=gpus, instances=[guest(f"{n}0", **one), guest(f"{n}1")]) for n in "ab"]
    plan = room_for(4, *hosts, host("c"), asking={"devices": [{"type": "GPU", "count": 2}]})
    assert (legs(plan), plan["fits_after"]) == ([("a0", "b", 1)], 1)
    plan = room_for(4, *hosts, asking={"devices": [{"type": "GPU", "count": 3}]})
    assert plan["summary"].startswith("No host could take")


def test_room_is_made_in_a_numa_cell():
    cells = [{"id": n, "memory_mb": 8192, "shared_cpus": f"{8 * n}-{8 * n + 7}"} for n in (0, 1)]
    numa = {"extra_specs": {"hw:numa_nodes": "1"}}
    hosts = [
        host("a", 16, numa=cells, instances=[guest(f"a{n}", 3, request=numa) for n in (0, 1)]),
        host("b", 4, numa=[cells[0] | {"memory_mb": 4096}]),
    ]
    for number, each in enumerate(hosts[0]["instances"]):
        each["assignment"] = {"cells": [{"id": number, "memory_mb": 3072}]}
    plan = room_for(8, *hosts, asking=numa)
    assert (plan["fits_before"], len(plan["moves"]), plan["fits_after"]) == (0, 1, 1)


def test_a_member_of_the_requests_group_moves_to_where_the_request_would_not_fit():
    hosts = [host("a", instances=[guest("member", groups=[APART])]), host("b", 4)]
    plan = Cloud(hosts).manager.plan(
        "make-room", {"request": {"resources": ram(8), "groups": [APART]}}
    )
    assert legs(plan) == [("member", "b", 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "request"),
        ({"request": {}}, "resources"),
        ({"request": {"resources": {"VCPU": -1}}}, "VCPU"),
        ({"request": {"parts": [{"resources": ram(1)}] * 2}}, "one kind of instance"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(InvalidRequest, match=message):
        Cloud([host("a")]).manager.plan("make-room", options)


def test_a_fleet_with_no_hosts_or_no_instances_needs_no_moves():
    for hosts in ([], [host("a", 4)]):
        assert Cloud(hosts).manager.plan("consolidate", {})["emptied"] == []
        plan = Cloud(hosts).manager.plan("make-room", {"request": {"resources": ram(8)}})
        assert (plan["moves"], plan["goal_met"]) == ([], False)


LIGHT = [
    holding("a", 16, 4),
    holding("b", 16, 2, 2),
    holding("c", 16, 2, 1, 1),
    holding("d", 16, 4),
]


def test_consolidate_stops_at_each_limit():
    assert planned("consolidate", *LIGHT)["emptied"] == ["a", "b", "d"]
    assert planned("consolidate", *LIGHT, max_moves=3)["emptied"] == ["a", "d"]
    assert len(planned("consolidate", *LIGHT, hosts=1)["moves"]) == 1
    assert not planned("consolidate", *LIGHT, hosts=4)["goal_met"]


def test_the_hosts_that_stay_on_can_lose_one():
    assert planned("consolidate", *LIGHT, keep_spare=True)["emptied"] == ["a", "d"]
    # Totals would let one go, but no two of these could then stand in for the third.
    hosts = [holding(name, 16, 9) for name in "ab"] + [holding(name, 16, 1) for name in "cd"]
    assert len(planned("consolidate", *hosts, keep_spare=True)["emptied"]) == 1
    hosts = [host(n, instances=[guest(n, groups=[APART] * (n < "c"))]) for n in "abcd"]
    assert len(Cloud(hosts).manager.plan("consolidate", {"keep_spare": True})["emptied"]) == 1


def test_an_empty_host_is_neither_filled_nor_counted():
    plan = planned("consolidate", holding("a", 16, 12), holding("b", 16, 12), holding("c", 64))
    assert (plan["emptied"], plan["moves"]) == ([], [])
    assert "Nothing runs on c already." in plan["summary"]


def test_consolidate_names_the_hosts_that_an_instance_keeps_in_use():
    hosts = [host(name, instances=[guest(name, movable=False)]) for name in "ab"]
    summary = Cloud(hosts).manager.plan("consolidate", {})["summary"]
    assert "An instance that is pending, or may not move, keeps a and b in use." in summary


def test_the_solver_packs_what_the_greedy_way_cannot():
    hosts = [holding("a", 14, 5, 3, 3, 3), holding("b", 16, 10), holding("c", 16, 8)]
    assert planned("consolidate", *hosts)["emptied"] == ["a"]


def test_a_consolidation_can_be_claimed():
    cloud = Cloud(LIGHT)
    assert cloud.manager.plan("consolidate", {"hosts": 2, "claim": True})["claimed"]
    assert [uuid for uuid, _, state in cloud.claims() if state == "pending"] == ["a0", "d0"]


def test_the_commands(manage, as_json, file_of):
    fleet = ("--fleet", file_of({"hosts": LIGHT}))
    assert "empties a and d, of 4 hosts" in manage(*fleet, "consolidate", "--hosts", 2).out
    assert as_json(*fleet, "make-room", "--ram", "16G", "--count", 2)["fits_after"] == 2
    request = file_of({"resources": ram(16)}, "request.json")
    assert as_json(*fleet, "make-room", request, "--max-moves", 2)["fits_after"] == 2
    assert "\nRound 2 takes down " in manage(*fleet, "maintenance", "--max-down", 2).out
    for status, *command in (
        (0, "make-room", "--ram", "16G"),
        (3, "make-room", "--ram", "17G"),
        (3, "consolidate", "--hosts", 4),
        (2, "make-room"),
        (2, "maintenance"),
    ):
        assert manage(*fleet, *command).status == status


def test_a_fleet_of_mirrors_keeps_two_hosts():
    pairs = [host(a, instances=[guest(a, secondary=b)]) for a, b in ("ab", "bc", "ca")]
    plan = Cloud(pairs).manager.plan("consolidate", {})
    assert (len(plan["emptied"]), plan["solver"]["status"]) == (1, "feasible")
