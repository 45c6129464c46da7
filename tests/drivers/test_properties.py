"""Random fleets, judged by brute force."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler_service.exceptions import NoValidHost
from tests.support.checker import Judge
from tests.support.cloud import Cloud, guest, host
from tests.support.properties import EXAMPLES, examples
from tests.support.scenarios import scenarios
from tests.support.scorer import scorer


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

    @given(scenarios(mixed=mixed), st.integers(0, 99))
    def holds(scenario, seed):
        fleet, request, options = scenario
        judge = Judge(fleet, request, options)
        _, answer = outcome(fleet, request, driver=driver, seed=seed, **options)
        seen[answer is None] += 1
        if answer is None:
            if driver == "solver" or len(judge.wanted) == 1:
                assert next(judge.solutions(), None) is None
            return
        chosen = [hosts[0] for hosts in answer]
        assert judge.fault(chosen) is None
        for position, (_, *alternates) in enumerate(answer):
            assert len(set(alternates)) == len(alternates) <= 2
            assert not set(alternates) & set(chosen)
            for alternate in alternates:
                swapped = [*chosen[:position], alternate, *chosen[position + 1 :]]
                assert judge.fault(swapped) is None

    holds()
    assert min(seen[True], seen[False]) > EXAMPLES / 5


def test_the_solver_finds_the_best_score_for_identical_instances():
    solved = []

    @given(scenarios(moves=False))
    def holds(scenario):
        fleet, request, options = scenario
        cloud, answer = outcome(fleet, request, driver="solver", **options)
        if answer:
            judge = Judge(fleet, request, options)
            worth = scorer(judge)
            best = max(map(worth, judge.solutions()))
            assert worth([hosts[0] for hosts in answer]) == pytest.approx(best, abs=1e-7)
            assert cloud.explain()["solver"] == {"status": "optimal", "gap": 0}
            solved.append(request)

    holds()
    assert len(solved) > EXAMPLES / 4


@pytest.mark.parametrize("mixed", [False, True])
def test_the_solver_opens_the_fewest_hosts(mixed):
    opened = Counter()

    @given(scenarios(mixed=mixed))
    def holds(scenario):
        fleet, request, options = scenario
        judge = Judge(fleet, request, options)
        cloud, answer = outcome(
            fleet, request, driver="solver", objective="fewest_hosts", **options
        )
        fewest = min(map(judge.hosts_opened, judge.solutions()), default=None)
        opened[fewest] += 1
        assert (answer is None) == (fewest is None)
        if answer:
            chosen = [hosts[0] for hosts in answer]
            assert (judge.fault(chosen), judge.hosts_opened(chosen)) == (None, fewest)
            assert cloud.explain()["solver"]["status"] == "optimal"

    holds()
    assert min(opened[0], opened[1], opened[2]) > 0


@given(scenarios())
def test_a_batch_of_one_gets_the_filter_drivers_host(scenario):
    fleet, request, options = scenario
    del request["instance_uuids"][1:]
    answers = [outcome(fleet, request, driver=d, **options)[1] for d in ("filter", "solver")]
    assert answers[0] == answers[1]


def test_a_batch_gets_what_single_requests_would_while_no_host_fills():
    """The filter driver's shortcuts within a batch must give what rescoring everything does."""
    compared = []

    @given(scenarios(moves=False))
    def holds(scenario):
        fleet, request, options = scenario
        for entry in fleet["hosts"]:
            for name in ("VCPU", "MEMORY_MB"):
                entry["inventory"][name]["allocation_ratio"] = 50.0
        request["instance_uuids"] = [f"new{number}" for number in range(6)]
        _, together = outcome(fleet, request, **options)
        if together:
            cloud = Cloud(fleet["hosts"], **options)
            uuids = request.pop("instance_uuids")
            apart = [cloud.place([uuid], **request)[0] for uuid in uuids]
            assert [hosts[0] for hosts in together] == apart
            compared.append(request)

    holds()
    assert len(compared) > EXAMPLES / 4


@examples(100)
@given(scenarios())
def test_export_then_import_changes_nothing(scenario):
    exported = Cloud(scenario[0]["hosts"]).export()
    assert Cloud(exported["hosts"]).export() == exported


@pytest.mark.parametrize(
    ("extra", "names", "fault"),
    [
        ({}, ["a", "a"], "overbooked"),
        ({"group": {"id": "g", "policy": "anti-affinity"}}, ["b", "b"], "anti-affinity"),
        ({"group": {"id": "g", "policy": "affinity"}}, ["a", "b"], "affinity"),
        ({"scheduler_hints": {"different_rack": ["old"]}}, ["b", "b"], "different_rack"),
    ],
)
def test_the_judge_detects_a_broken_rule(extra, names, fault):
    fleet = {"hosts": [host("a", 8, racks=["r"], instances=[guest("old")]), host("b", racks=["r"])]}
    request = {"resources": {"MEMORY_MB": 4096}, "instance_uuids": ["x", "y"], **extra}
    assert fault in Judge(fleet, request).fault(names)
