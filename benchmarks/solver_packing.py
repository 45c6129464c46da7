"""Fewest hosts, on published vector packing instances whose optima are known.

Run: python -m benchmarks.solver_packing
"""

import argparse
import gzip
import json
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.support import public_data
from tests.support.cloud import Cloud


def solve(seconds, instance):
    def amounts(vector):
        return {f"CUSTOM_D{number}": amount for number, amount in enumerate(vector)}

    capacity, items = instance["capacity"], instance["items"]
    hosts = [{"host": f"h{number}", "inventory": amounts(capacity)} for number in range(len(items))]
    cloud = Cloud(
        hosts, driver="solver", objective="fewest_hosts", pulp_solver_timeout_seconds=seconds
    )
    start = time.perf_counter()
    placed = cloud.place(len(items), parts=[{"resources": amounts(item)} for item in items])
    elapsed = time.perf_counter() - start
    loads = defaultdict(Counter)
    for host, item in zip(placed, items, strict=True):
        loads[host].update(dict(enumerate(item)))
    assert all(load[d] <= most for load in loads.values() for d, most in enumerate(capacity))
    status = cloud.explain()["solver"]["status"]
    assert status != "optimal" or len(loads) == instance["optimum"], instance["name"]
    return len(loads), status == "optimal", elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=40, help="instances of each family")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processes", type=int, default=1)
    arguments = parser.parse_args()
    families = defaultdict(list)
    with gzip.open(public_data.find("traces/vector-packing/instances.jsonl.gz")) as lines:
        for instance in map(json.loads, lines):
            families[instance["name"].split("/")[0]].append(instance)

    with ProcessPoolExecutor(arguments.processes) as pool:
        for family, instances in families.items():
            sample = random.Random(arguments.seed).sample(instances, arguments.sample)
            used, proved, times = zip(
                *pool.map(partial(solve, arguments.seconds), sample), strict=True
            )
            heuristic, optimum = (
                sum(i[key] for i in sample) for key in ("best_heuristic", "optimum")
            )
            worse = [
                i["name"] for i, n in zip(sample, used, strict=True) if n > i["best_heuristic"]
            ]
            print(
                f"{family}: ours {sum(used)}, heuristic {heuristic}, optimum {optimum}; "
                f"{(heuristic - sum(used)) / (heuristic - optimum or 1):.0%} of the gap closed; "
                f"worse on {worse or 'none'}; proved {sum(proved)}; slowest {max(times):.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
