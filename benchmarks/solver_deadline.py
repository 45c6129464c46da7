"""How closely the solver keeps to its time limit, on batches that are too hard for it.

Run: python -m benchmarks.solver_deadline
"""

import argparse
import gc
import random
import time

from scheduler_service.exceptions import NoValidHost, SolverTimeout
from tests.support.cloud import GIB, Cloud, host, ram

APART = {"id": "g", "policy": "anti-affinity", "scope": "rack", "max_per_domain": 6}
SPREAD = {"id": "g", "policy": "spread", "scope": "rack", "max_skew": 2}
PACKING = {"ram_weight_multiplier": -1.0, "cpu_weight_multiplier": -1.0}


def hosts(number, racks):
    """With two racks to a host, no direct method applies."""
    return [
        host(
            f"h{n}", 16 + n % 37, racks=[f"r{n % (number // 20)}", f"s{n % (number // 24)}"][:racks]
        )
        for n in range(number)
    ]


def parts(number, each, smallest=2):
    rng = random.Random(0)
    sizes = [(rng.randint(8, 36), rng.randint(smallest, smallest + 14)) for _ in range(number)]
    return [
        {"resources": {"VCPU": cpus, "MEMORY_MB": gib * GIB}, "num_instances": each}
        for cpus, gib in sizes
    ]


FEWEST = {"objective": "fewest_hosts"}
CASES = {
    "2,000 apart, 10,000 hosts": (hosts(10_000, 2), {}, 2000, {"group": APART}),
    "400 apart, 2,000 hosts, packing": (hosts(2000, 2), PACKING, 400, {"group": APART}),
    "1,000 spread, 10,000 hosts": (hosts(10_000, 2), {}, 1000, {"group": SPREAD}),
    "10,000 packed, 10,000 hosts": (hosts(10_000, 1), PACKING, 10_000, {}),
    "2,000 apart, fewest of 10,000": (hosts(10_000, 2), {}, 2000, {"group": APART, **FEWEST}),
    "200 x 10, fewest of 10,000": (hosts(10_000, 1), {}, 2000, {"parts": parts(200, 10), **FEWEST}),
    "500 x 1, fewest of 1,000": (hosts(1000, 1), {}, 500, {"parts": parts(500, 1), **FEWEST}),
    "100 x 20, tight on 1,000": (hosts(1000, 1), {}, 2000, {"parts": parts(100, 20, 9)}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limits", type=float, nargs="+", default=[2, 5])
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    arguments = parser.parse_args()
    for name in (list(CASES)[number] for number in arguments.cases):
        fleet, options, count, request = CASES[name]
        for limit in arguments.limits:
            cloud = Cloud(fleet, driver="solver", pulp_solver_timeout_seconds=limit, **options)
            cloud.place(dry_run=True)
            gc.freeze()  # As a worker does, once it has loaded the fleet.
            start = time.perf_counter()
            try:
                cloud.place(count, resources=ram(1), **request)
                outcome = None
            except (NoValidHost, SolverTimeout) as error:
                outcome = type(error).__name__
            share = (time.perf_counter() - start) / limit
            outcome = outcome or cloud.explain()["solver"]
            print(f"{name}: {share:.2f} of {limit} s, {outcome}", flush=True)


if __name__ == "__main__":
    main()
