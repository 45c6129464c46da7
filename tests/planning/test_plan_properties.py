"""Seeded properties of mirrored pairs, plans and capacity."""

import os
import random
from contextlib import suppress
from functools import partial

import pytest

from scheduler_service.exceptions import NoValidHost
from scheduler_service.formats import plans
from scheduler_service.planning import evacuation, losses, rebalancing
from scheduler_service.planning.moves import PlanOptions
from tests.support.cloud import Cloud
from tests.support.plans import Yard, random_fleet, random_request

SEEDS = range(int(os.environ.get("TEST_SEEDS", 200)) // 4)


def filled(hosts, requests):
    cloud = Cloud(hosts, driver="chance")
    for number, request in enumerate(requests):
        with suppress(NoValidHost):
            cloud.place([f"vm{number}"], **request)
            cloud.manager.confirm([f"vm{number}"])
    return cloud.export()


def planned(fleet, planner, max_parallel=None):
    return plans.plan(planner(Cloud(**fleet).manager.sandbox(), options=PlanOptions(max_parallel)))


def check(cloud):
    yard = Yard(cloud.export())
    yard.check()
    yard.check_groups(with_affinity=False)


def test_batches_and_moves_never_take_the_room_that_secondaries_keep(driver):
    placed = 0
    for seed in SEEDS:
        rng, fleet = random.Random(seed), random_fleet(seed, filled)
        cloud, known = Cloud(**fleet, driver=driver), [c["uuid"] for c in Yard(fleet).claims]
        for step in range(6):
            parts = [random_request(rng) | {"num_instances": rng.randint(1, 2)} for _ in range(2)]
            uuids = [f"new{step}-{n}" for n in range(sum(part["num_instances"] for part in parts))]
            if known and rng.random() < 0.5:
                uuids = rng.sample(known, min(len(known), 2))
                parts = [{"resources": random_request(rng)["resources"]} for _ in uuids]
            with suppress(NoValidHost):
                placed += len(cloud.place(uuids, parts=parts))
                check(cloud)
                rng.choice([cloud.manager.confirm, cloud.manager.revert, list])(uuids)
                check(cloud)
    assert placed > 4 * len(SEEDS)


def test_an_evacuation_breaks_no_rule_on_the_way_and_accounts_for_everyone():
    moved = 0
    for seed in SEEDS:
        rng, fleet = random.Random(seed), random_fleet(seed, filled)
        yard, most = Yard(fleet), rng.choice([None, 1, 3])
        hosts = rng.sample(list(yard.hosts), rng.randint(1, 2))
        residents = yard.touching(hosts)
        plan = planned(fleet, partial(evacuation.evacuate, hosts=hosts), most)
        yard.replay(plan["moves"], rng, most)
        assert yard.touching(hosts) == {entry["instance_uuid"] for entry in plan["unplaced"]}, seed
        assert all(entry["causes"] for entry in plan["unplaced"]), seed
        assert {move["instance_uuid"] for move in plan["moves"]} <= residents
        moved += len(plan["moves"])
    assert moved > 3 * len(SEEDS)


def test_a_rebalancing_breaks_no_rule_and_is_not_needed_twice():
    rebalance = partial(rebalancing.rebalance, max_moves=None)
    for seed in SEEDS:
        rng, fleet = random.Random(seed), random_fleet(seed, filled)
        yard, plan = Yard(fleet), planned(fleet, rebalance, 4)
        yard.replay(plan["moves"], rng, 4)
        assert plan["score_after"] < plan["score_before"] or not plan["moves"], seed
        again = planned(yard.fleet(), rebalance)
        assert again["moves"] == [], seed
        assert again["score_before"] == pytest.approx(plan["score_after"])
        most = rng.randint(0, 5)
        assert len(planned(fleet, partial(rebalance, max_moves=most))["moves"]) <= most


@pytest.mark.parametrize("kind", ["evacuate", "rebalance"])
def test_a_claimed_plan_holds_both_ends_and_confirms_to_where_it_said(kind):
    claimed = 0
    for seed in SEEDS:
        fleet = random_fleet(seed, filled)
        cloud, yard = Cloud(**fleet), Yard(fleet)
        planner = {
            "evacuate": partial(evacuation.evacuate, hosts=["h1"]),
            "rebalance": partial(rebalancing.rebalance, max_moves=8),
        }[kind]
        plan = plans.plan(
            cloud.manager.claim_plan(partial(planner, options=PlanOptions(to_claim=True)))
        )
        check(cloud)
        if plan["unplaced"]:
            assert cloud.export() == fleet
            continue
        yard.replay(plan["moves"], random.Random(seed))
        cloud.manager.confirm(sorted({move["instance_uuid"] for move in plan["moves"]}))
        ends = [
            {claim["uuid"]: (claim["host"], claim["secondary"]) for claim in each.claims}
            for each in (yard, Yard(cloud.export()))
        ]
        assert ends[0] == ends[1], seed
        claimed += bool(plan["moves"])
    assert claimed > len(SEEDS) // 3


def test_checking_losses_leaves_no_trace_and_agrees_with_a_plain_evacuation():
    for seed in SEEDS[::3]:
        fleet = random_fleet(seed, lambda hosts, requests: filled(hosts, _plain(requests)))
        sandbox = Cloud(**fleet).manager.sandbox()
        before = dict(sandbox.state.instances), dict(sandbox.state.hosts)
        failing = losses.failing(sandbox, "rack")
        assert (sandbox.state.instances, sandbox.state.hosts) == before
        for rack in ("r0", "r1"):
            hosts = [host["host"] for host in fleet["hosts"] if rack in host["racks"]]
            left = planned(fleet, partial(evacuation.evacuate, hosts=hosts))["unplaced"]
            if not any("immovable" in entry["causes"] for entry in left):
                assert bool(left) == (rack in failing), seed


def _plain(requests):
    return [{k: v for k, v in each.items() if k not in ("mirrored", "group")} for each in requests]


@pytest.mark.parametrize("overlapping", [False, True])
def test_capacity_is_the_number_that_can_be_placed(weighing_driver, overlapping):
    for seed in SEEDS:
        rng, fleet = random.Random(seed), random_fleet(seed, filled)
        for host in fleet["hosts"] if overlapping else ():
            host["racks"] = [*host["racks"], *rng.sample(["s0", "s1", "s2"], rng.randint(0, 1))]
        rules = ["TenantRackConstraint"] * (rng.random() < 0.2)
        options = {"scheduler_solver_constraints": rules, "max_racks_per_tenant": 2}
        cloud = Cloud(**fleet, driver=weighing_driver, **options)
        request = random_request(rng) | {"project_id": rng.choice([None, "fresh"])}
        answer = cloud.call("capacity", request=request)
        assert answer["causes"], seed
        if not (request.get("mirrored") and weighing_driver == "solver"):
            cloud.refusal(answer["fits"] + 1, **request)
        if answer["fits"]:
            assert len(cloud.place(answer["fits"], **request)) == answer["fits"]
            Yard(cloud.export()).check()
