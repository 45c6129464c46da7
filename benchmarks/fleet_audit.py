"""How the audit's CPU time grows from 1,000 hosts to 10,000.

Run: python -m benchmarks.fleet_audit
"""

import random
import time

from benchmarks import fleets
from scheduler_service.planning.audit import audit
from tests.support.cloud import Cloud

POLICIES = [*fleets.GROUPS, {"policy": "spread", "scope": "zone"}]


def fleet(hosts):
    """A quarter of the instances are in groups of four, and one in a hundred has a hint."""
    document, rng = fleets.fleet(hosts, 10 * hosts), random.Random(0)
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


def main():
    seconds = []
    for hosts in (1000, 10_000):
        cloud = Cloud(fleet(hosts)["hosts"], enabled_filters=["DifferentHostFilter"])
        sandbox, began = cloud.manager.sandbox(), time.process_time()
        findings = audit(sandbox)
        seconds.append(time.process_time() - began)
        print(f"{hosts} hosts: {len(findings)} findings in {seconds[-1]:.2f} s of CPU")
    print(f"That is {seconds[1] / seconds[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
