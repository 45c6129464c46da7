"""Plans on seeded fleets of unlike hosts, judged by a checker that shares no code with them."""

import random

import pytest

from tests.support.cloud import Cloud
from tests.support.plans import Yard, unlike_fleet
from tests.support.properties import EXAMPLES

SEEDS = range(EXAMPLES // 20)


def planned(fleet, command="rebalance", **options):
    return Cloud(**fleet).manager.plan(command, options)


def audited(fleet):
    """Return each kind of finding with each host, or for a misplaced instance with that."""
    findings = Cloud(**fleet).manager.fleet_audit()["findings"]
    return {
        (each["kind"], subject)
        for each in findings
        for subject in {
            "misplaced": each["instances"],
            "broken_group": each["message"].split()[1:2],
        }.get(each["kind"], each["hosts"])
    }


def replayed(fleet, rng, command="rebalance", **options):
    """Make a plan with random limits on its waves, and return it with the fleet that it leaves."""
    limits = {"max_parallel": rng.choice([None, 2, 5]), "max_per_host": rng.choice([None, 1, 2])}
    crosses = rng.random() < 0.3
    yard, plan = Yard(fleet), planned(fleet, command, cross_zones=crosses, **limits, **options)
    yard.replay(plan["moves"], rng, **limits)
    for old, new in zip(Yard(fleet).claims, yard.claims, strict=True):
        zones = {yard.hosts[claim["host"]]["availability_zone"] for claim in (old, new)}
        assert crosses or len(zones) == 1
    for host in plan["hosts"]:
        shares = [each.share(host["host"]) for each in (Yard(fleet), yard)]
        assert [host["before"]["share"], host["after"]["share"]] == pytest.approx(shares, abs=1e-4)
    return plan, yard


@pytest.mark.parametrize("by", ["share", "load"])
def test_a_rebalancing_worsens_nothing_and_is_not_needed_twice(by):
    moves = 0
    for seed in SEEDS:
        fleet = unlike_fleet(rng := random.Random(seed), faulty=False)
        plan, yard = replayed(fleet, rng, by=by)
        assert yard.unhappy_pairs() <= Yard(fleet).unhappy_pairs(), seed
        assert audited(yard.fleet()) <= audited(fleet), seed
        assert planned(yard.fleet(), **plan["options"])["moves"] == [], seed
        moves += len(plan["moves"])
    assert moves > 3 * len(SEEDS)


def test_no_instance_is_levelled_onto_a_host_that_ends_fuller_than_its_source_was():
    judged = 0
    for seed in SEEDS:
        yard = Yard(unlike_fleet(random.Random(seed), faulty=False))
        for move in planned(yard.fleet())["moves"]:
            source_was = yard.share(move["from"])
            yard.move(move)
            if "% full" in move["why"] and move["role"] == "primary":
                assert yard.share(move["to"]) <= source_was, (seed, move)
                judged += 1
    assert judged > 3 * len(SEEDS)


def test_a_rebalancing_mends_most_faults_and_adds_none():
    found = left = 0
    for seed in SEEDS:
        fleet = unlike_fleet(rng := random.Random(seed), faulty=True)
        plan, yard = replayed(fleet, rng)
        before, after = audited(fleet), audited(yard.fleet())
        assert after <= before, seed
        assert ("does not mend" in plan["summary"]) == bool(after), seed
        assert planned(yard.fleet(), **plan["options"])["moves"] == [], seed
        most = rng.randint(0, 4)
        assert len(planned(fleet, max_moves=most)["moves"]) <= most, seed
        found, left = found + len(Yard(fleet).faults()), left + len(yard.faults())
    assert found > 2 * len(SEEDS) and left < found / 2


def test_an_evacuation_adds_no_fault_and_moves_or_lists_everyone():
    moves = 0
    for seed in SEEDS:
        fleet = unlike_fleet(rng := random.Random(seed), faulty=seed % 2 == 1)
        plan, yard = replayed(fleet, rng, "evacuate", racks=["r0"])
        assert yard.touching(plan["closed"]) == {e["instance_uuid"] for e in plan["unplaced"]}, seed
        moves += len(plan["moves"])
    assert moves > 3 * len(SEEDS)
