"""``make-room`` and ``consolidate`` on seeded fleets, against brute force and a checker."""

import random
from collections import Counter

from tests.support.cloud import Cloud
from tests.support.plans import Yard, unlike_fleet
from tests.support.properties import EXAMPLES, chance
from tests.support.running import require_runnable
from tests.support.upkeep import APART, in_use, reachable, slots, small_fleet

SEEDS = range(EXAMPLES // 10)


def replayed(fleet, rng, command, seconds=20, **options):
    """Return a plan with random limits on its waves, and the valid fleet that it leaves."""
    limits = {"max_parallel": rng.choice([None, 5]), "max_per_host": rng.choice([None, 2])}
    manager = Cloud(**fleet, pulp_solver_timeout_seconds=seconds).manager
    yard, plan = Yard(fleet), manager.plan(command, options | limits)
    yard.replay(plan["moves"], rng, **limits)
    assert len(plan["moves"]) <= options.get("max_moves", len(plan["moves"]))
    assert not {move["to"] for move in plan["moves"]} & set(plan["closed"])
    require_runnable(manager, plan)
    return plan, yard


def random_request(rng):
    sizes = {"VCPU": rng.randint(2, 7), "MEMORY_MB": rng.randint(5, 10)}
    return {"resources": sizes, "groups": [APART] * chance(rng, 0.2)}


def test_make_room_takes_the_fewest_moves():
    seen = Counter()
    for seed in SEEDS:
        fleet = small_fleet(rng := random.Random(seed), 4)
        request = random_request(rng)
        count = slots(Yard(fleet), request) + rng.randint(1, 2)
        plan, yard = replayed(fleet, rng, "make-room", request=request, count=count, max_moves=3)
        assert plan["fits_before"] == slots(Yard(fleet), request), seed
        assert plan["fits_after"] == slots(yard, request), seed
        fewest = next((n for n, each in reachable(fleet, 3) if slots(each, request) >= count), None)
        assert (len(plan["moves"]) if plan["goal_met"] else None) == fewest, seed
        seen.update([fewest, plan["solver"]["status"]])
    assert seen[1] and seen[2] and seen[None] and seen["optimal"] > 0.8 * len(SEEDS), seen


def test_make_room_frees_the_most_for_its_moves():
    gained = 0
    for seed in SEEDS:
        fleet = small_fleet(rng := random.Random(seed), 4)
        request, budget = random_request(rng), rng.randint(1, 2)
        plan, yard = replayed(fleet, rng, "make-room", request=request, max_moves=budget)
        most = max(slots(each, request) for _, each in reachable(fleet, budget))
        assert plan["fits_after"] == slots(yard, request) == most, seed
        gained += most - plan["fits_before"]
    assert gained > len(SEEDS) / 3


def test_consolidate_empties_the_most_hosts():
    seen = Counter()
    for seed in SEEDS:
        fleet = small_fleet(rng := random.Random(seed), 4)
        used, budget = in_use(Yard(fleet)), rng.randint(2, 4)
        plan, yard = replayed(fleet, rng, "consolidate", max_moves=budget)
        assert set(plan["emptied"]) == used - in_use(yard) and in_use(yard) <= used, seed
        states = reachable(fleet, budget, used.__contains__)
        assert len(plan["emptied"]) == max(len(used - in_use(each)) for _, each in states), seed
        seen.update([len(plan["emptied"]), plan["solver"]["status"]])
    assert seen[1] and seen[2] and seen["optimal"] > 0.8 * len(SEEDS), seen


def test_both_add_no_fault_among_mirrors_groups_zones_and_devices():
    emptied = gained = 0
    for seed in SEEDS[::2]:
        fleet = unlike_fleet(rng := random.Random(seed), faulty=seed % 3 == 0)
        options = {"seconds": 2, "cross_zones": chance(rng, 0.5), "max_moves": rng.randint(3, 12)}
        plan, yard = replayed(fleet, rng, "consolidate", **options)
        assert not yard.touching(plan["emptied"]), seed
        emptied += len(plan["emptied"])

        devices = {"devices": [{"type": "GPU", "count": 2}]} if chance(rng, 0.3) else {}
        request = {"resources": {"VCPU": 8, "MEMORY_MB": 14}, **devices}
        plan, yard = replayed(fleet, rng, "make-room", request=request, **options)
        manager = Cloud(**yard.fleet()).manager
        assert plan["fits_after"] == manager.capacity(manager.request(request), ()).fits, seed
        assert (plan["fits_after"] > plan["fits_before"]) == bool(plan["moves"]), seed
        gained += plan["fits_after"] - plan["fits_before"]
    assert min(emptied, gained) > len(SEEDS) / 4
