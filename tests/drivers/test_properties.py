"""Seeded random fleets, judged by brute force."""

import os
from collections import Counter

import pytest

from scheduler_service.exceptions import NoValidHost
from tests.support.checker import Judge
from tests.support.cloud import Cloud, guest, host
from tests.support.scenarios import scenario
from tests.support.scorer import scorer

SEEDS = range(int(os.environ.get("TEST_SEEDS", 300)))


def outcome(fleet, request, **options):
    cloud = Cloud(fleet["hosts"], **options)
    before = cloud.export()
    try:
        return cloud, cloud.ask(None, **request)
    except NoValidHost as refusal:
        assert sum(refusal.causes.values()) == len(fleet["hosts"])
        assert cloud.export() == before
        return cloud, None


@pytest.mark.parametrize("mixed", [False, True])
def test_no_driver_breaks_a_rule_and_the_solver_refuses_only_the_impossible(driver, mixed):
    seen = Counter()
    for seed in SEEDS:
        fleet, request, options = scenario(seed, mixed=mixed)
        judge = Judge(fleet, request, options)
        _, answer = outcome(fleet, request, driver=driver, seed=seed, **options)
        seen[answer is None] += 1
        if answer is None:
            if driver == "solver" or len(judge.wanted) == 1:
                assert next(judge.solutions(), None) is None, seed
            continue
        chosen = [hosts[0] for hosts in answer]
        assert judge.fault(chosen) is None, seed
        for position, (_, *alternates) in enumerate(answer):
            assert len(set(alternates)) == len(alternates) <= 2, seed
            assert not set(alternates) & set(chosen), seed
            for alternate in alternates:
                swapped = [*chosen[:position], alternate, *chosen[position + 1 :]]
                assert judge.fault(swapped) is None, seed
    assert min(seen[True], seen[False]) > len(SEEDS) / 5


def test_the_solver_finds_the_best_score_for_identical_instances():
    solved = 0
    for seed in SEEDS:
        fleet, request, options = scenario(seed, moves=False)
        cloud, answer = outcome(fleet, request, driver="solver", **options)
        if answer:
            judge = Judge(fleet, request, options)
            worth = scorer(judge)
            best = max(map(worth, judge.solutions()))
            assert worth([hosts[0] for hosts in answer]) == pytest.approx(best, abs=1e-7), seed
            assert cloud.explain()["solver"] == {"status": "optimal", "gap": 0}, seed
            solved += 1
    assert solved > len(SEEDS) / 4


@pytest.mark.parametrize("mixed", [False, True])
def test_the_solver_opens_the_fewest_hosts(mixed):
    opened = Counter()
    for seed in SEEDS:
        fleet, request, options = scenario(seed, mixed=mixed)
        judge = Judge(fleet, request, options)
        cloud, answer = outcome(
            fleet, request, driver="solver", objective="fewest_hosts", **options
        )
        fewest = min(map(judge.hosts_opened, judge.solutions()), default=None)
        opened[fewest] += 1
        assert (answer is None) == (fewest is None), seed
        if answer:
            chosen = [hosts[0] for hosts in answer]
            assert (judge.fault(chosen), judge.hosts_opened(chosen)) == (None, fewest), seed
            assert cloud.explain()["solver"]["status"] == "optimal", seed
    assert min(opened[0], opened[1], opened[2]) > 0


def test_a_batch_of_one_gets_the_filter_drivers_host():
    for seed in SEEDS:
        fleet, request, options = scenario(seed)
        del request["instance_uuids"][1:]
        answers = [outcome(fleet, request, driver=d, **options)[1] for d in ("filter", "solver")]
        assert answers[0] == answers[1], seed


def test_a_batch_gets_what_single_requests_would_while_no_host_fills():
    """The filter driver's shortcuts within a batch must give what rescoring everything does."""
    compared = 0
    for seed in SEEDS:
        fleet, request, options = scenario(seed, moves=False)
        for entry in fleet["hosts"]:
            for name in ("VCPU", "MEMORY_MB"):
                entry["inventory"][name]["allocation_ratio"] = 50.0
        request["instance_uuids"] = [f"new{number}" for number in range(6)]
        _, together = outcome(fleet, request, **options)
        if together:
            cloud = Cloud(fleet["hosts"], **options)
            uuids = request.pop("instance_uuids")
            apart = [cloud.place([uuid], **request)[0] for uuid in uuids]
            assert [hosts[0] for hosts in together] == apart, seed
            compared += 1
    assert compared > len(SEEDS) / 4


def test_export_then_import_changes_nothing():
    for seed in SEEDS[:100]:
        exported = Cloud(scenario(seed)[0]["hosts"]).export()
        assert Cloud(exported["hosts"]).export() == exported, seed


@pytest.mark.parametrize(
    ("extra", "names", "fault"),
    [
        ({}, ["a", "a"], "overbooked"),
        ({"group": {"id": "g", "policy": "anti-affinity"}}, ["b", "b"], "anti-affinity"),
        ({"group": {"id": "g", "policy": "affinity"}}, ["a", "b"], "affinity"),
        ({"scheduler_hints": {"different_rack": ["old"]}}, ["b", "b"], "different_rack"),
    ],
)
def test_the_judge_can_fail(extra, names, fault):
    fleet = {"hosts": [host("a", 8, racks=["r"], instances=[guest("old")]), host("b", racks=["r"])]}
    request = {"resources": {"MEMORY_MB": 4096}, "instance_uuids": ["x", "y"], **extra}
    assert fault in Judge(fleet, request).fault(names)
