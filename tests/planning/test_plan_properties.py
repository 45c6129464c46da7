"""Properties of mirrored pairs, plans and capacity."""

import copy
import random
from contextlib import suppress
from functools import cache, partial
from statistics import mean

import pytest

from scheduler_service.exceptions import NoValidHost
from scheduler_service.planning import losses
from tests.support.cloud import Cloud
from tests.support.plans import Yard, random_hosts, random_request
from tests.support.properties import EXAMPLES, chance, sample


def cases(usual, without=()):
    """Yield fleet files, each with a random generator. A failure's output ends with its seed.

    Hypothesis is not used, because it would spend minutes on shrinking each failure.
    """
    for seed in range(max(usual * EXAMPLES // 300, 1)):
        print("seed", seed)
        yield copy.deepcopy(filled(seed, without)), random.Random(f"plan {seed}")


@cache
def filled(seed, without):
    """Return a fleet file on which random requests, less some keys, were placed."""
    rng = random.Random(seed)
    cloud = Cloud(hosts := random_hosts(rng), driver="chance")
    for number in range(len(hosts) * rng.randint(1, 5)):
        request = {k: v for k, v in random_request(rng).items() if k not in without}
        with suppress(NoValidHost):
            cloud.place([f"vm{number}"], **request)
            cloud.manager.confirm([f"vm{number}"])
    fleet = cloud.export()
    for instance in (each for host in fleet["hosts"] for each in host["instances"]):
        instance["movable"] = not chance(rng, 0.05)
    return fleet


def planned(fleet, command, **options):
    return Cloud(**fleet).manager.plan(command, options)


def check(cloud):
    yard = Yard(cloud.export())
    yard.check()
    yard.check_groups(with_affinity=False)


def test_batches_and_moves_never_take_the_room_that_secondaries_keep(driver):
    placed = []
    for fleet, rng in cases(20):
        placed.append(0)
        cloud, known = Cloud(**fleet, driver=driver), [c["uuid"] for c in Yard(fleet).claims]
        for step in range(6):
            parts = [random_request(rng) | {"num_instances": rng.randint(1, 2)} for _ in range(2)]
            uuids = [f"new{step}-{n}" for n in range(sum(part["num_instances"] for part in parts))]
            if known and chance(rng, 0.5):
                uuids = sample(rng, known, min(len(known), 2))
                parts = [{"resources": random_request(rng)["resources"]} for _ in uuids]
            with suppress(NoValidHost):
                placed[-1] += len(cloud.place(uuids, parts=parts))
                check(cloud)
                rng.choice([cloud.manager.confirm, cloud.manager.revert, list])(uuids)
                check(cloud)
    assert mean(placed) > 4


def test_an_evacuation_breaks_no_rule_on_the_way_and_accounts_for_everyone():
    moved = []
    for fleet, rng in cases(20):
        yard, most = Yard(fleet), rng.choice([None, 1, 3])
        hosts = sample(rng, list(yard.hosts), rng.randint(1, 2))
        residents = yard.touching(hosts)
        plan = planned(fleet, "evacuate", hosts=hosts, max_parallel=most)
        yard.replay(plan["moves"], rng, most)
        assert yard.touching(hosts) == {entry["instance_uuid"] for entry in plan["unplaced"]}
        assert all(entry["causes"] for entry in plan["unplaced"])
        assert {move["instance_uuid"] for move in plan["moves"]} <= residents
        moved.append(len(plan["moves"]))
    assert mean(moved) > 3


def test_a_rebalancing_by_ganetis_score_breaks_no_rule_and_is_not_needed_twice():
    for fleet, rng in cases(10):
        rebalance = partial(planned, command="rebalance", by="ganeti")
        yard, plan = Yard(fleet), rebalance(fleet, max_parallel=4)
        yard.replay(plan["moves"], rng, 4)
        assert plan["score_after"] < plan["score_before"] or not plan["moves"]
        again = rebalance(yard.fleet())
        assert again["moves"] == []
        assert again["score_before"] == pytest.approx(plan["score_after"])
        most = rng.randint(0, 5)
        assert len(rebalance(fleet, max_moves=most)["moves"]) <= most


@pytest.mark.parametrize("kind", ["evacuate", "rebalance"])
def test_a_claimed_plan_holds_both_ends_and_confirms_to_where_it_said(kind):
    claimed = []
    for fleet, rng in cases(20):
        cloud, yard = Cloud(**fleet), Yard(fleet)
        options = {"hosts": ["h1"]} if kind == "evacuate" else {"max_moves": 8}
        plan = cloud.manager.plan(kind, options | {"claim": True})
        check(cloud)
        claimed.append(bool(plan["moves"]) and not plan["unplaced"])
        if plan["unplaced"]:
            assert cloud.export() == fleet
            return
        yard.replay(plan["moves"], rng)
        cloud.manager.confirm(sorted({move["instance_uuid"] for move in plan["moves"]}))
        ends = [
            {claim["uuid"]: (claim["host"], claim["secondary"]) for claim in each.claims}
            for each in (yard, Yard(cloud.export()))
        ]
        assert ends[0] == ends[1]
    assert mean(claimed) > 1 / 3


def test_checking_losses_leaves_no_trace_and_agrees_with_a_plain_evacuation():
    for fleet, _ in cases(10, without=("mirrored", "groups")):
        sandbox = Cloud(**fleet).manager.sandbox()
        before = dict(sandbox.state.instances), dict(sandbox.state.hosts)
        failing = [loss.name for loss in losses.failing(sandbox, "rack", cross_zones=True)]
        assert (sandbox.state.instances, sandbox.state.hosts) == before
        for rack in ("r0", "r1"):
            hosts = [host["host"] for host in fleet["hosts"] if rack in host["racks"]]
            left = planned(fleet, "evacuate", hosts=hosts, cross_zones=True)["unplaced"]
            if not any("immovable" in entry["causes"] for entry in left):
                assert bool(left) == (rack in failing)


@pytest.mark.parametrize("overlapping", [False, True])
def test_capacity_is_the_number_that_can_be_placed(weighing_driver, overlapping):
    for fleet, rng in cases(20):
        for host in fleet["hosts"] if overlapping else ():
            host["racks"] = [*host["racks"], *sample(rng, ["s0", "s1", "s2"], rng.randint(0, 1))]
        rules = ["TenantRackConstraint"] * chance(rng, 0.2)
        options = {"scheduler_solver_constraints": rules, "max_racks_per_tenant": 2}
        cloud = Cloud(**fleet, driver=weighing_driver, **options)
        request = random_request(rng) | {"project_id": rng.choice([None, "fresh"])}
        answer = cloud.call("capacity", request=request)
        assert answer["causes"]
        if not (request.get("mirrored") and weighing_driver == "solver"):
            cloud.refusal(answer["fits"] + 1, **request)
        if answer["fits"]:
            assert len(cloud.place(answer["fits"], **request)) == answer["fits"]
            Yard(cloud.export()).check()
