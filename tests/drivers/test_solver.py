"""Mixed batches, topology rules, the solver scheduler's names, and honest answers."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given

from scheduler_service.drivers.solver import knapsack
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.rpcapi import make_up_uuids
from tests.support.checker import Judge
from tests.support.cloud import GIB, Cloud, guest, host, ram
from tests.support.properties import RANDOMS, chance, examples
from tests.support.scorer import scorer

TENANT_RACKS = {"scheduler_solver_constraints": ["TenantRackConstraint"]}


def sizes(*gibs):
    return [{"resources": ram(gib)} for gib in gibs]


def racked(**racks):
    """Hosts a0, a1… in rack a, with so many GiB each."""
    return [
        host(f"{r}{n}", gib, racks=[r]) for r, gibs in racks.items() for n, gib in enumerate(gibs)
    ]


def test_parts_override_the_batch_and_are_answered_in_order(driver):
    hosts = [
        host("a", availability_zone="east"),
        host("b", traits=["CUSTOM_SSD"], availability_zone="west"),
    ]
    cloud = Cloud(hosts, driver=driver)
    parts = [
        {"num_instances": 2},
        {"availability_zone": None, "required_traits": ["CUSTOM_SSD"], "resources": ram(1)},
    ]
    assert cloud.place(["x", "y", "z"], availability_zone="east", parts=parts) == ["a", "a", "b"]
    assert cloud.used() == {"a": 8 * GIB, "b": GIB}
    assert cloud.explain()["request"]["parts"][1]["instance_uuids"] == ["z"]
    cloud.refusal(2, parts=sizes(1, 65))
    assert len(cloud.claims()) == 3


def test_the_client_names_the_instances_of_parts():
    uuids = make_up_uuids(
        {"num_instances": 2, "parts": [{}, {"instance_uuids": ["x"]}, {"num_instances": 1}]}
    )
    assert (len(set(uuids)), uuids[2]) == (4, "x")


def test_the_solver_fits_a_mixed_batch_that_one_at_a_time_does_not():
    hosts, parts = [host("a", 8), host("b", 6)], sizes(3, 3, 8)
    Cloud(hosts).refusal(3, parts=parts)
    cloud = Cloud(hosts, driver="solver")
    assert cloud.place(3, parts=parts) == ["b", "b", "a"]
    assert cloud.explain()["solver"]["status"] == "feasible"
    assert 0 <= cloud.explain()["solver"]["gap"] <= 1


def test_a_mixed_batch_finds_the_one_rack_that_holds_it():
    cloud = Cloud(racked(a=[11, 1, 1], b=[5, 5, 5], c=[8, 6]), driver="solver")
    together = {"id": "g", "policy": "affinity", "scope": "rack"}
    assert cloud.place(4, parts=sizes(3, 3, 4, 4), group=together) == ["c1", "c1", "c0", "c0"]


def test_fewest_hosts_fills_those_in_use_before_it_opens_any():
    hosts = [
        host("used", 12, instances=[guest("old")]),
        host("big", 20),
        *(host(f"s{n}", 8) for n in range(9)),
    ]
    cloud = Cloud(hosts, driver="solver")
    assert Counter(cloud.place(7, objective="fewest_hosts")) == {"used": 2, "big": 5}
    assert cloud.explain()["solver"] == {"status": "optimal", "gap": 0}


def test_fewest_hosts_finds_a_perfect_packing_that_greed_misses():
    rng, gibs = random.Random(3), []
    for _ in range(12):
        first, second = rng.randint(26, 37), rng.randint(26, 37)
        gibs += [first, second, 100 - first - second]
    rng.shuffle(gibs)
    cloud = Cloud(
        [host(f"h{n}", 100) for n in range(36)], driver="solver", objective="fewest_hosts"
    )
    assert len(set(cloud.place(36, parts=sizes(*gibs)))) == 12


def test_another_driver_says_that_it_ignores_the_objective():
    cloud = Cloud([host("a")])
    cloud.place(objective="fewest_hosts")
    assert cloud.explain()["ignored_hints"] == ["objective"]


def test_spread_keeps_its_skew_across_requests_and_stops_at_a_full_rack(driver):
    cloud = Cloud(racked(a=[512, 512], b=[8], c=[64]), driver=driver)
    group = {"id": "g", "policy": "spread", "scope": "rack", "max_skew": 2}
    placed = cloud.place(4, group=group) + cloud.place(6, group=group)
    assert Counter(name[0] for name in placed) == {"a": 4, "b": 2, "c": 4}
    assert cloud.refusal(group=group).causes == {"spread": 3, "MEMORY_MB": 1}
    assert "spread" in cloud.refusal(group=group, force_hosts=["a0"]).causes


def test_partitions_never_share_a_rack(driver):
    def member(partition):
        return {"id": "g", "policy": "partition", "scope": "rack", "partition": partition}

    cloud = Cloud(racked(a=[64, 64], b=[64, 64]), driver=driver)
    first, second = cloud.place(2, parts=[{"group": member(0)}, {"group": member("one")}])
    assert first[0] != second[0]
    assert {name[0] for name in cloud.place(3, group=member("0"))} == {first[0]}
    assert cloud.refusal(group=member(2)).causes == {"partition": 4}


def test_hints_bind_the_batchs_own_instances(driver):
    cloud = Cloud(racked(a=[512, 512], b=[64], c=[64]), driver=driver)
    apart = cloud.place(["x", "y", "z"], scheduler_hints={"different_rack": ["x", "y", "z"]})
    assert sorted(name[0] for name in apart) == ["a", "b", "c"]
    leader, *followers = cloud.place(["p", "q", "r"], scheduler_hints={"same_host": "p"})
    assert followers == [leader, leader]


def test_a_project_keeps_to_its_racks_until_it_leaves_them(driver):
    cloud = Cloud(
        racked(a=[16], b=[16], c=[16]), driver=driver, max_racks_per_tenant=2, **TENANT_RACKS
    )
    uuids = [f"vm{n}" for n in range(8)]
    assert len(set(cloud.place(uuids, project_id="p"))) == 2
    assert cloud.refusal(project_id="p").causes == {"tenant_racks": 1, "MEMORY_MB": 2}
    assert len(cloud.allowed(project_id="q")) == 1
    cloud.call("release", instance_uuids=uuids)
    assert len(cloud.allowed(project_id="p")) == 3


def test_the_solver_chooses_the_projects_rack_and_the_limit_binds_only_when_listed():
    hosts = racked(a=[16], b=[12, 12])
    assert "tenant_racks" in Cloud(hosts, **TENANT_RACKS).refusal(5).causes
    assert set(Cloud(hosts, driver="solver", **TENANT_RACKS).place(5)) == {"b0", "b1"}
    assert len(set(Cloud(hosts, driver="solver").place(5))) == 3


@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        ({"soft_same_host": "old"}, {"b": 3}),
        ({"soft_different_host": "old"}, {"a": 2, "c": 1}),
        ({"soft_same_host": ""}, {"a": 3}),
    ],
)
def test_soft_hints(weighing_driver, hints, expected):
    hosts = [host("a", 512), host("b", instances=[guest("old")]), host("c")]
    cloud = Cloud(
        hosts,
        driver=weighing_driver,
        scheduler_solver_costs=["AffinityCost", "AntiAffinityCost"],
        scheduler_solver_cost_weights=["AffinityCost:10", "AntiAffinityCost:10", "IoOpsCost:0"],
    )
    assert Counter(cloud.place(3, scheduler_hints=hints)) == expected
    cloud = Cloud(hosts, driver=weighing_driver)
    cloud.place(scheduler_hints=hints)
    assert cloud.explain()["ignored_hints"] == list(hints)


def test_a_cost_that_does_not_change_with_the_count_still_steers(weighing_driver):
    hosts = [
        *racked(a=[512], b=[64]),
        host("b1", 4, racks=["b"], instances=[guest("old", project_id="p")]),
    ]
    options = {"weight_classes": [], "scheduler_solver_costs": ["TenantRackAffinityCost"]}
    assert Cloud(hosts, driver=weighing_driver, **options).place(2, project_id="p") == ["b0", "b0"]


def test_the_solver_schedulers_names_are_aliases():
    rulebook = Cloud(
        enabled_filters=["SameRackFilter"],
        weight_classes=[],
        scheduler_solver_constraints=[
            "ActiveHostsConstraint",
            "VcpuConstraint",
            "SameRackConstraint",
            "AggregateMultiTenancyIsolationConstraint",
        ],
        scheduler_solver_costs=["RamCost", "IoOpsCost"],
        scheduler_solver_cost_weights=["RamCost:-2", "IoOpsCost:3"],
    ).manager.rulebook
    assert list(rulebook.filters) == ["SameRackFilter", "AggregateMultiTenancyIsolation"]
    assert rulebook.multipliers == {"RAMWeigher": -2, "IoOpsWeigher": -3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"scheduler_solver_constraints": ["ExactVcpuConstraint"]},
            "ExactVcpuConstraint is left out",
        ),
        ({"scheduler_solver_costs": ["VolumeAffinityCost"]}, "VolumeAffinityCost is left out"),
        ({"scheduler_solver_costs": ["RamCots"]}, "did you mean RamCost"),
        ({"scheduler_solver_cost_weights": ["AffinityCost:2"]}, "AffinityCost is off"),
    ],
)
def test_other_names_are_refused(options, message):
    with pytest.raises(InvalidConfiguration, match=message):
        Cloud(**options)


@pytest.mark.parametrize(
    ("count", "request_", "proof"),
    [
        (5, {}, "The allowed hosts have room for 4 of the 5 instances."),
        (3, {"group": {"id": "g", "policy": "affinity"}}, "the roomiest place can hold 2 of the 3"),
        (
            3,
            {"group": {"id": "g", "policy": "anti-affinity", "scope": "rack"}, "resources": ram(1)},
            "room for 2 of the 3",
        ),
        (
            3,
            {"parts": sizes(8, 7, 6)},
            "needs 21 GiB of memory, and the allowed hosts have 20 GiB",
        ),
        (3, {"parts": sizes(6, 6, 6)}, "proved that no choice of hosts fits"),
    ],
)
def test_a_refusal_comes_with_its_proof(count, request_, proof):
    refusal = Cloud(racked(a=[10, 10]), driver="solver").refusal(count, **request_)
    assert proof in str(refusal)
    assert sum(refusal.causes.values()) == 2


@pytest.mark.parametrize(
    "policy", [None, "spread", "anti-affinity", "soft-affinity", "soft-anti-affinity", "affinity"]
)
@examples(5)
@given(rng=RANDOMS)
def test_the_direct_methods_agree_with_the_mip_on_larger_fleets(policy, rng):
    """A host in two racks sends a problem to the MIP. No optimum would use this one."""
    quiet = {"stats": {"io_workload": 0, "failed_builds": 0}}
    hosts = [host(f"h{n:02}", rng.randint(12, 40), racks=[f"r{n % 6}"], **quiet) for n in range(48)]
    hosts.append(host("worst", 4, racks=["r0"], stats={"io_workload": 0, "failed_builds": 1}))
    options = {f"{stem}_weight_multiplier": rng.choice([-1, 1]) for stem in ("ram", "io_ops")}
    if chance(rng, 0.5) and policy != "spread":
        options |= {"max_racks_per_tenant": 3, **TENANT_RACKS}
    request = {
        "resources": ram(4),
        "instance_uuids": [f"vm{n}" for n in range(20)],
        "project_id": "p",
    }
    if policy:
        request["group"] = {"id": "g", "policy": policy, "scope": "rack"}
        request["group"] |= {"max_per_domain": 7} if policy == "anti-affinity" else {}
    direct = Cloud(hosts, driver="solver", **options).place(None, **request)
    hosts[-1]["racks"].append("r1")
    by_mip = Cloud(hosts, driver="solver", **options).place(None, **request)
    judge = Judge({"hosts": hosts}, request, options)
    assert judge.fault(direct) is judge.fault(by_mip) is None
    if not (policy or "").startswith("soft"):  # The second rack changes a soft policy's scale.
        assert scorer(judge)(direct) == pytest.approx(scorer(judge)(by_mip), abs=1e-6)


@examples(40)
@given(RANDOMS)
def test_pricing_loses_nothing_against_the_whole_dynamic_program(rng):
    steps = [[rng.randint(-9, 8) for _ in range(rng.randint(1, 6))] for _ in range(150)]
    tables = [np.cumsum([0, *each]) / 3 for each in steps]
    total = rng.randint(1, min(399, sum(map(len, steps))))
    counts = knapsack.share(tables, total, Deadline())
    assert sum(counts) == total
    best = knapsack.best_worths(tables, total, Deadline())[total]
    assert sum(t[count] for t, count in zip(tables, counts, strict=True)) == pytest.approx(best)


def test_a_long_solve_holds_up_nobody_and_its_answer_is_checked_again():
    rng = random.Random(0)
    parts = [
        {"resources": {"VCPU": rng.randint(15, 50), "MEMORY_MB": rng.randint(15, 50) * GIB}}
        for _ in range(150)
    ]
    hosts = [host(f"h{number:03}") for number in range(150)]
    cloud = Cloud(hosts, driver="solver", pulp_solver_timeout_seconds=3)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(cloud.place, 150, parts=parts, objective="fewest_hosts")
        time.sleep(1)
        assert cloud.place(resources=ram(64)) == ["h000"]
        assert not slow.done()
        assert "h000" not in slow.result()
        assert len(set(slow.result())) < 130  # The filter driver would spread over all 149.


def test_with_no_time_at_all_the_answer_is_the_filter_drivers():
    hosts = [host(f"h{n}", 16 + n, racks=[f"r{n % 5}", f"s{n % 4}"]) for n in range(20)]
    group = {"id": "g", "policy": "anti-affinity", "scope": "rack", "max_per_domain": 3}
    cloud = Cloud(hosts, driver="solver", pulp_solver_timeout_seconds=0.001)
    assert cloud.place(10, group=group) == Cloud(hosts).place(10, group=group)
    assert cloud.explain()["solver"]["status"] == "feasible"


def test_a_move_to_another_partition_holds_each_end_for_its_own(driver):
    def member(partition):
        return {"id": "g", "policy": "partition", "partition": partition}

    cloud = Cloud(
        [host("a", instances=[guest("x", group=member("old"))]), host("b")], driver=driver
    )
    cloud.place(["x"], group=member("new"), force_hosts=["b"])
    assert (cloud.allowed(group=member("old")), cloud.allowed(group=member("new"))) == (
        ["a"],
        ["b"],
    )


def test_a_forced_part_uses_up_the_limits_of_the_others(driver):
    cloud = Cloud(racked(a=[64], b=[512]), driver=driver, **TENANT_RACKS)
    assert cloud.place(2, parts=[{"force_hosts": ["a0"]}, {}]) == ["a0", "a0"]


def test_a_few_members_of_a_group_do_not_make_a_large_mixed_batch_hard():
    hosts = [host(f"h{n:03}", 10, racks=[f"r{n % 9}"]) for n in range(600)]
    pair = {"num_instances": 2, "group": {"id": "g", "policy": "anti-affinity", "scope": "rack"}}
    parts = [*sizes(1) * 400, pair, {"resources": ram(10), "num_instances": 300}]
    assert len(Cloud(hosts, driver="solver").place(702, parts=parts)) == 702
