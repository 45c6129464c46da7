"""Every plan that is made can be run, on seeded fleets with groups, mirrors, hints and devices."""

import random

import pytest

from scheduler_service.formats import plan_file
from scheduler_service.running import rehearsal
from tests.support.cloud import Cloud
from tests.support.plans import Yard, unlike_fleet
from tests.support.properties import EXAMPLES

PLANS = [
    ("evacuate", {"hosts": ["h0"]}),
    ("evacuate", {"hosts": ["h0", "h1"], "claim": True}),
    ("rebalance", {}),
    ("rebalance", {"by": "ganeti", "max_moves": 6}),
    ("maintenance", {"max_down": 2}),
    ("consolidate", {"max_moves": 6}),
    ("make-room", {"request": {"resources": {"MEMORY_MB": 30}}, "max_moves": 4}),
]


@pytest.mark.parametrize(("command", "options"), PLANS)
def test_a_fresh_plan_is_never_taken_for_a_stale_one(command, options):
    moves = 0
    for seed in range(EXAMPLES // 75):
        fleet = unlike_fleet(rng := random.Random(seed), faulty=seed % 2)
        limits = {"max_parallel": rng.choice([None, 2]), "cross_zones": rng.random() < 0.5}
        manager = Cloud(**fleet).manager
        plan = plan_file.decode(manager.plan(command, options | limits))
        try:
            rehearsal.rehearse(manager.sandbox(), plan, plan.rounds)
        except rehearsal.Outdated as error:
            pytest.fail(f"seed {seed}: {error}")
        moves += len(list(plan.moves))
    assert moves


@pytest.mark.parametrize("arguments", [["evacuate", "h0"], ["maintenance", "--max-down=2"]])
def test_a_run_with_mirrors_ends_where_its_plan_says(site, arguments):
    yard = Yard(fleet := unlike_fleet(random.Random(5), faulty=False))
    site.load(*fleet["hosts"])
    plan = site.plan(*arguments, "--cross-zones")
    moves = [move for each in plan.get("rounds", [plan]) for move in each["moves"]]
    assert "failover" in {move["how"] for move in moves}
    assert site.run(*["--after-round", site.real.patch] * ("rounds" in plan)).report["counts"] == {
        "moved": len(moves)
    }
    for move in moves:
        yard.move(move)
    planned, found = (
        {c["uuid"]: (c["host"], c["secondary"]) for c in each.claims}
        for each in (yard, Yard(site.json("fleet", "export")))
    )
    assert found == planned
    site.check()
