"""Rounds of maintenance, replayed by a checker that shares no code with the planner."""

import math
import random

import pytest

from scheduler_service.exceptions import InvalidRequest
from tests.support import ganeti
from tests.support.cloud import Cloud, guest, host
from tests.support.plans import Yard, unlike_fleet
from tests.support.properties import EXAMPLES
from tests.support.running import require_runnable
from tests.support.upkeep import filled_fleet, replay_rounds


def planned(*hosts, **options):
    return Cloud(hosts).manager.plan("maintenance", options)


def loaded(name, count, **fields):
    return host(name, instances=[guest(f"{name}-{n}", 8) for n in range(count)], **fields)


def moves_of(plan):
    return [move for each in plan["rounds"] for move in each["moves"]]


def test_every_state_is_valid_and_every_host_is_taken_down_once_or_listed():
    done = moves = 0
    for seed in range(EXAMPLES // 10):
        fleet = unlike_fleet(rng := random.Random(seed), faulty=seed % 3 == 0)
        limits = {"max_parallel": rng.choice([None, 5]), "max_per_host": rng.choice([None, 2])}
        options = {"max_down": rng.randint(1, 4), "cross_zones": seed % 2 == 0, **limits}
        plan = (manager := Cloud(**fleet).manager).plan("maintenance", options)
        require_runnable(manager, plan)
        down = replay_rounds(Yard(fleet), plan, rng, **limits)
        listed = [each["host"] for each in plan["skipped"]]
        assert sorted(down + listed) == sorted(each["host"] for each in fleet["hosts"]), seed
        done, moves = done + len(down), moves + len(moves_of(plan))
    assert done > 3 * EXAMPLES // 10 and moves > done


@pytest.mark.parametrize("seed", range(3))
def test_a_fleet_that_is_60_percent_full_takes_four_rounds_and_few_move_twice(seed):
    fleet = filled_fleet(24, 0.6, seed)
    plan = Cloud(**fleet).manager.plan("maintenance", {"max_down": 6})
    assert [len(each["hosts"]) for each in plan["rounds"]] == [6] * 4
    assert len(moves_of(plan)) <= 1.3 * len(Yard(fleet).claims)


def test_a_nearly_full_fleet_is_within_one_round_of_what_its_free_memory_allows():
    fleet = filled_fleet(30, 0.85, 1, zones=1)
    yard, plan = Yard(fleet), Cloud(**fleet).manager.plan("maintenance", {"max_down": 30})
    total = sum(each["inventory"]["MEMORY_MB"] for each in fleet["hosts"])
    free = total - sum(claim["resources"]["MEMORY_MB"] for claim in yard.claims)
    assert len(plan["rounds"]) <= math.ceil(total / free) + 1 and not plan["skipped"]


def test_mirrored_clusters_take_no_more_rounds_than_hroller(as_json, tmp_path):
    (path := tmp_path / "cluster.data").write_text(ganeti.make_cluster(12, "--format", "text"))
    plan = as_json("--fleet", path, "maintenance", "--max-down", 12)
    assert len(plan["rounds"]) <= len(ganeti.hroller(path)) and not plan["skipped"]
    yard = Yard(as_json("--fleet", path, "fleet", "export"))
    for each in plan["rounds"]:
        assert not any({c["host"], c["secondary"]} <= set(each["hosts"]) for c in yard.claims)
        for move in each["moves"]:
            yard.move(move)
        assert not any(claim["host"] in each["hosts"] for claim in yard.claims)


def test_room_limits_a_round():
    plan = planned(*(loaded(name, 6) for name in "abcdefgh"), max_down=8)
    assert [len(each["hosts"]) for each in plan["rounds"]] == [2] * 4
    assert "would allow 1 round, but room" in plan["summary"]
    assert "moves" not in plan


def test_an_empty_host_goes_first_so_that_nothing_moves_twice():
    plan = planned(loaded("a", 5), loaded("b", 5), loaded("c", 0), max_down=1)
    assert plan["rounds"][0] == {"hosts": ["c"], "moves": []}
    assert len(moves_of(plan)) == 10


def test_instances_go_to_a_host_that_is_not_named():
    hosts = [loaded("a", 2), loaded("b", 1), loaded("c", 4)]
    plan = Cloud(hosts).manager.plan("maintenance", {"hosts": ["A", "b"], "max_down": 1})
    assert [each["hosts"] for each in plan["rounds"]] == [["b"], ["a"]]
    assert len(moves_of(plan)) == 3


def test_hosts_that_cannot_be_emptied_are_listed_and_the_rest_are_done():
    pinned = host("a", instances=[guest("pinned", movable=False), guest("other")])
    plan = planned(pinned, loaded("b", 1), loaded("c", 1, forced_down=True), max_down=2)
    assert [each["hosts"] for each in plan["rounds"]] == [["b"]]
    assert [(each["host"], each["why"][:18]) for each in plan["skipped"]] == [
        ("a", "The plan finds no "),
        ("c", "It is down already"),
    ]
    assert [(e["instance_uuid"], *e["causes"]) for e in plan["unplaced"]] == [
        ("pinned", "immovable")
    ]
    assert [move["instance_uuid"] for move in moves_of(plan)] == ["b-0"]


def test_a_mirror_fails_over_and_copies_no_disk():
    plan = planned(host("a", instances=[guest("db", secondary="b")]), host("b"), max_down=2)
    assert len(plan["rounds"]) == 2
    assert {move["how"] for move in moves_of(plan)} == {"failover"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "max_down"),
        ({"max_down": 0}, "max_down"),
        ({"max_down": 1, "claim": True}, "cannot be claimed"),
        ({"max_down": 1, "hosts": ["z"]}, "no host named z"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InvalidRequest, match=message):
        Cloud([host("a")]).manager.plan("maintenance", options)


def test_an_empty_fleet_has_no_rounds():
    assert planned(max_down=1)["rounds"] == []
