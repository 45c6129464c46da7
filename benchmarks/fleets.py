"""Made-up fleets and requests: four kinds of host, twenty hosts to a rack, and three zones."""

import itertools
import random
import uuid

HOST_KINDS = [(32, 256, 2000), (48, 384, 3000), (64, 512, 4000), (96, 768, 8000)]
FLAVORS = [
    {"VCPU": cpus, "MEMORY_MB": gib * 1024, "DISK_GB": disk}
    for cpus, gib, disk in [(1, 2, 20), (2, 4, 40), (4, 8, 80), (4, 16, 80), (8, 32, 160)]
]
GROUPS = [
    {"policy": "anti-affinity"},
    {"policy": "anti-affinity", "scope": "rack"},
    {"policy": "soft-anti-affinity"},
    {"policy": "soft-affinity"},
]


def fleet(hosts, instances, seed=0):
    rng = random.Random(seed)
    entries = []
    for number in range(hosts):
        cpus, gib, disk = rng.choice(HOST_KINDS)
        entries.append(
            {
                "host": f"compute-{number:06}",
                "racks": [f"rack-{number // 20}"],
                "availability_zone": f"az-{number // 20 % 3}",
                "inventory": {
                    "VCPU": {"total": cpus, "allocation_ratio": 4.0},
                    "MEMORY_MB": {"total": gib * 1024 - rng.randrange(2048), "reserved": 512},
                    "DISK_GB": disk,
                },
                "stats": {"io_workload": rng.choice([0, 0, 0, 1, 2])},
                "instances": [],
            }
        )
    for _ in range(instances):
        rng.choice(entries)["instances"].append(
            {
                "uuid": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
                "resources": rng.choice(FLAVORS),
                "project_id": f"project-{rng.randrange(1000)}",
            }
        )
    return {"hosts": entries}


def one_flavor():
    """The same request, for ever."""
    return itertools.repeat({"resources": FLAVORS[1]})


def mixed_requests(seed=0):
    """Requests in 20 flavors from 200 projects, for ever. One in ten joins its project's group."""
    rng = random.Random(seed)
    flavors = [
        {
            "flavor_name": f"{family}.{cpus}",
            "resources": {"VCPU": cpus, "MEMORY_MB": cpus * gib * 1024, "DISK_GB": 20 * cpus},
        }
        for family, gib in (("tiny", 1), ("compute", 2), ("general", 4), ("memory", 8))
        for cpus in (1, 2, 4, 8, 16)
    ]
    while True:
        project = rng.randrange(200)
        request = {**rng.choice(flavors), "project_id": f"project-{project}"}
        if rng.random() < 0.1:
            request["group"] = {"id": "web", **GROUPS[project % len(GROUPS)]}
        yield request
