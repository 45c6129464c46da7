"""Mixed batches of 95% of what a nearly full fleet can take, under the solver and filter drivers.

Run: python -m benchmarks.solver_nearly_full
"""

import argparse
import itertools
import random
import statistics
import time
from collections import Counter

import numpy as np
import pulp

from scheduler_service.exceptions import NoValidHost, SolverTimeout
from tests.support.cloud import Cloud

CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")
FLAVORS = np.array([(1, 2, 20), (2, 8, 40), (4, 4, 160), (6, 24, 60), (8, 16, 120)]) * (1, 1024, 1)
HOST = np.array([96, 384 * 1024, 4000])


def patterns(free):
    """Every way of filling this room to which nothing more can be added."""
    counts = np.array(list(itertools.product(*(range((free // f).min() + 1) for f in FLAVORS))))
    left = free - counts @ FLAVORS
    return counts[(left >= 0).all(axis=1) & ~(left[:, None] >= FLAVORS).all(axis=2).any(axis=1)]


def most_that_fits(rooms, mix):
    """An upper bound on the multiple of the mix that fits, 95% of which is shown to fit."""
    model = pulp.LpProblem("most", pulp.LpMaximize)
    scale, supply = model.add_variable("scale", 0), [[] for _ in FLAVORS]
    for number, (free, hosts) in enumerate(Counter(map(tuple, rooms)).items()):
        ways = patterns(np.array(free)).tolist()
        used = [
            model.add_variable(f"p{number}_{way}", 0, hosts, "Integer") for way in range(len(ways))
        ]
        model += pulp.lpSum(used) <= hosts
        for way, variable in zip(ways, used, strict=True):
            for terms, count in zip(supply, way, strict=True):
                terms.append(count * variable)
    for terms, share in zip(supply, mix, strict=True):
        model += pulp.lpSum(terms) >= share * scale
    model += 1 * scale
    model.solve(pulp.HiGHS(msg=False, mip=False))
    bound = scale.varValue
    model.solve(pulp.HiGHS(msg=False, gapRel=0.04))
    assert scale.varValue >= 0.95 * bound
    return bound


def case(seed, hosts):
    rng = random.Random(seed)
    choices = [(4, 8, 12, 16, 20), (8192, 16384, 32768, 49152, 65536), (100, 200, 300, 400)]
    rooms = [[rng.choice(amounts) for amounts in choices] for _ in range(hosts)]
    mix = [rng.uniform(0.5, 3) for _ in FLAVORS]
    scale = 0.95 * most_that_fits(rooms, mix)
    fleet = [
        {
            "host": f"h{number}",
            "inventory": dict(zip(CLASSES, HOST.tolist(), strict=True)),
            "instances": [
                {
                    "uuid": f"old{number}",
                    "resources": dict(zip(CLASSES, (HOST - free).tolist(), strict=True)),
                }
            ],
        }
        for number, free in enumerate(rooms)
    ]
    parts = [
        {"resources": dict(zip(CLASSES, flavor, strict=True)), "num_instances": int(share * scale)}
        for flavor, share in zip(FLAVORS.tolist(), mix, strict=True)
    ]
    return fleet, parts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=100)
    parser.add_argument("--hosts", type=int, default=200)
    arguments = parser.parse_args()
    placed, times, sizes = Counter(), [], []
    for seed in range(arguments.batches):
        fleet, parts = case(seed, arguments.hosts)
        sizes.append(sum(part["num_instances"] for part in parts))
        for driver in ("filter", "solver"):
            cloud, start = Cloud(fleet, driver=driver), time.perf_counter()
            try:
                cloud.place(sizes[-1], parts=parts)
            except (NoValidHost, SolverTimeout):
                continue
            finally:
                times += [time.perf_counter() - start] * (driver == "solver")
            uses = [use for view in cloud.manager.hosts() for use in view["resources"].values()]
            assert all(use["used"] <= use["capacity"] for use in uses)
            placed[driver] += 1
    print(f"of {arguments.batches} batches of {min(sizes)} to {max(sizes)} instances:")
    print(f"  the solver placed {placed['solver']}, and the filter driver {placed['filter']}")
    print(f"  the solver took {statistics.median(times):.2f} s, and at most {max(times):.2f} s")


if __name__ == "__main__":
    main()
