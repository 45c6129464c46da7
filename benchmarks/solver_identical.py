"""Identical instances: the solver driver beside the original formulation and the filter driver.

Run: python -m benchmarks.solver_identical    (it needs PuLP 3, which has CBC)
"""

import random
import statistics
import time
import uuid

import pulp

from benchmarks import fleets
from scheduler_service.formats import request
from tests.support.cloud import Cloud

SIZE = fleets.FLAVORS[2]
# This weigher does not change with the count, which the original formulation needs.
FLAT = {"weight_classes": ["HypervisorVersionWeigher"]}
PACKING = {f"{stem}_weight_multiplier": -1 for stem in ("ram", "cpu", "disk")} | {
    "io_ops_weight_multiplier": 0
}


def fleet_of(hosts):
    fleet, rng = fleets.fleet(hosts, 10 * hosts), random.Random(0)
    for host in fleet["hosts"]:
        host["hypervisor_version"] = rng.randrange(10**6)
    return fleet


def timed(cloud, count, runs=9, **fields):
    """The median time of the manager's whole selection, and its last decision."""
    times = []
    for _ in range(runs):
        uuids = [str(uuid.uuid4()) for _ in range(count)]
        asked = request.decode({"resources": SIZE, **fields}, uuids, cloud.manager.rulebook)
        start = time.perf_counter()
        decision = cloud.manager.select("req-benchmark", asked)
        times.append(time.perf_counter() - start)
        cloud.manager.release(uuids)
    return statistics.median(times) * 1000, decision


def original(cloud, versions, count):
    """A binary for each host and instance, solved by CBC."""
    free = {
        view["host"]: {
            name: use["capacity"] - use["used"] for name, use in view["resources"].items()
        }
        for view in cloud.manager.hosts()
    }
    start = time.perf_counter()
    model, instances, top = (
        pulp.LpProblem("original", pulp.LpMaximize),
        range(count),
        max(versions.values()),
    )
    x = {
        (h, i): model.add_variable(f"x_{h[-6:]}_{i}", cat="Binary") for h in free for i in instances
    }
    model += pulp.lpSum(versions[host] / top * variable for (host, _), variable in x.items())
    for instance in instances:
        model += pulp.lpSum(x[host, instance] for host in free) == 1
    for host, room in free.items():
        for name, amount in SIZE.items():
            model += pulp.lpSum(amount * x[host, i] for i in instances) <= max(room[name], 0)
    model.solve(pulp.PULP_CBC_CMD(msg=False))
    total = sum(versions[host] for (host, _), variable in x.items() if variable.varValue > 0.5)
    return (time.perf_counter() - start) * 1000, total


def main():
    fleet = fleet_of(1000)
    versions = {host["host"]: host["hypervisor_version"] for host in fleet["hosts"]}
    cloud = Cloud(**fleet, driver="solver", **FLAT)
    ours, decision = timed(cloud, 100)
    total = sum(versions[each.destination.host] for each in decision.placements)
    theirs, their_total = original(cloud, versions, 100)
    print(f"1,000 x 100: ours {ours:.1f} ms, CBC {theirs:.0f} ms, {theirs / ours:.0f} times faster")
    print(f"  objective: ours {total}, CBC {their_total}")

    fleet = fleet_of(10_000)
    rack = {"id": "g", "scope": "rack"}
    cases = [
        ("a flat weigher", FLAT, 1000, {}),
        ("the default weighers", {}, 1000, {}),
        ("packing weights", PACKING, 1000, {}),
        ("spread over racks", {}, 1000, {"group": {**rack, "policy": "spread"}}),
        ("100 in one rack", {}, 100, {"group": {**rack, "policy": "affinity"}}),
    ]
    for title, options, count, fields in cases:
        (solver, decision), (in_turn, _) = (
            timed(Cloud(**fleet, driver=driver, **options), count, 5, **fields)
            for driver in ("solver", "filter")
        )
        print(
            f"10,000 hosts, {title}: solver {solver:.0f} ms ({decision.solver.status}), "
            f"filter {in_turn:.0f} ms, ratio {solver / in_turn:.2f}"
        )


if __name__ == "__main__":
    main()
