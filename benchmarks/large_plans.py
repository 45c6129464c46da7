"""How the audit and plans grow from 1,000 hosts to 10,000. Times are seconds of CPU.

Run: python -m benchmarks.large_plans growth
     python -m benchmarks.large_plans losses [--release-python PATH]
"""

import argparse
import json
import os
import random
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks import fleets
from benchmarks.decision import RELEASE, build_release
from benchmarks.processes import measured
from tests.support.cloud import Cloud
from tests.support.servers import BIN

POLICIES = [*fleets.GROUPS, {"policy": "spread", "scope": "zone"}]


def plain(hosts):
    return fleets.fleet(hosts, 10 * hosts)


def faulty(hosts):
    """A quarter of the instances are in groups of four, and one in a hundred has a hint."""
    document, rng = plain(hosts), random.Random(0)
    instances = [each for host in document["hosts"] for each in host["instances"]]
    rng.shuffle(instances)
    for number, instance in enumerate(instances):
        instance["request"] = {"flavor_name": f"flavor-{rng.randrange(50)}"}
        if number < len(instances) / 4:
            group = {"id": f"group-{number // 4}", **POLICIES[number // 4 % len(POLICIES)]}
            instance |= {"project_id": f"project-{number // 40}", "group": group}
        if number % 100 == 99:
            hints = {"different_host": [instances[number - 1]["uuid"]]}
            instance["request"]["scheduler_hints"] = hints
    return document


def stuck(hosts):
    """The hosts are unevenly full, but each has one instance, so that no move would help."""
    document, rng = plain(hosts), random.Random(0)
    for host in document["hosts"]:
        host["inventory"] = {"VCPU": 64, "MEMORY_MB": 65536}
        size = {"VCPU": 4, "MEMORY_MB": rng.choice([8, 16, 32, 48]) * 1024}
        host["instances"] = [{"uuid": f"on-{host['host']}", "resources": size}]
    return document


def audit(manager):
    return f"{len(manager.fleet_audit()['findings'])} findings"


def plan(command, manager, **options):
    return f"{len(manager.plan(command, options)['moves'])} moves"


REBALANCE = partial(plan, "rebalance", max_moves=20)
JOBS = {
    plain: {"rebalance": REBALANCE, "evacuate": partial(plan, "evacuate", racks=["rack-0"])},
    faulty: {"audit": audit, "rebalance": REBALANCE},
    stuck: {"rebalance": REBALANCE},
}


def timed(job, manager):
    began = time.process_time()
    return job(manager), time.process_time() - began


def growth():
    """Time each job on a fleet that is loaded already, and take the best of three tries."""
    for fleet, jobs in JOBS.items():
        documents = map(fleet, (1000, 10_000))
        clouds = [Cloud(**each, enabled_filters=["DifferentHostFilter"]) for each in documents]
        for name, job in jobs.items():
            tries = [[timed(job, cloud.manager) for cloud in clouds] for _ in range(3)]
            (few, small), (many, large) = map(min, zip(*tries, strict=True))
            print(
                f"{name}, {fleet.__name__} fleet: {small:.2f} s ({few}) and {large:.2f} s "
                f"({many}), which is {large / small:.1f} times as long",
                flush=True,
            )


def losses(release_python):
    """Time the whole of ``fleet check --lose rack`` on 10,000 hosts, in both versions."""
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "fleet.json")).write_text(json.dumps(plain(10_000)))
        check = ["--fleet", path, "fleet", "check", "--lose", "rack", "--format", "json"]
        release = Path(release_python or build_release(directory)).with_name("scheduler-manage")
        runs = {"this tree": measured(BIN / "scheduler-manage", *check)}
        os.environ.pop("PYTHONPATH", None)  # Or else the release would import this tree.
        runs[RELEASE] = measured(release, *check)
    for name, run in runs.items():
        failing = len(json.loads(run.output)["failing"])
        print(f"{name}: {run.cpu_seconds:.1f} s, {run.megabytes:.0f} MB, {failing} failing")
    print(f"{runs[RELEASE].cpu_seconds / runs['this tree'].cpu_seconds:.1f} times faster")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["growth", "losses"])
    parser.add_argument(
        "--release-python", help="A Python with the release. By default, build one."
    )
    arguments = parser.parse_args()
    if arguments.what == "growth":
        growth()
    else:
        losses(arguments.release_python)


if __name__ == "__main__":
    main()
