"""Fleets and judges for maintenance, consolidate and make-room. Shares no code with the product."""

import random
from collections import Counter

GIB = 1024
HOST_KINDS = [(128, 256), (192, 384), (256, 512)]  # vCPUs, and GiB of memory.
FLAVORS = [(1, 2), (2, 4), (4, 8), (4, 16), (8, 16), (8, 32), (16, 32)]


def size(cpus, gib):
    return {"VCPU": cpus, "MEMORY_MB": gib * GIB}


def filled_fleet(count, share, seed, zones=2, grouped=0.0):
    """Return unlike hosts whose memory is ``share`` full on average, give or take a fifth."""
    rng, hosts = random.Random(seed), []
    for number in range(count):
        cpus, gib = rng.choice(HOST_KINDS)
        name, instances, used = f"h{number:05}", [], Counter()
        goal = min(share * rng.uniform(0.8, 1.2), 1) * gib
        while (flavor := rng.choice(FLAVORS))[1] / 2 + used["gib"] <= goal:
            used.update(cpus=flavor[0], gib=flavor[1])
            if used["cpus"] > cpus or used["gib"] > gib:
                break
            instances.append({"uuid": f"{name}-{len(instances)}", "resources": size(*flavor)})
            if rng.random() < grouped:
                group = f"g{number // 6}-{len(instances)}"
                instances[-1]["groups"] = [{"id": group, "policy": "anti-affinity"}]
        place = {"availability_zone": f"z{number % zones}", "racks": [f"r{number // 12}"]}
        hosts.append({"host": name, "inventory": size(cpus, gib), **place, "instances": instances})
    return {"hosts": hosts}


def replay_rounds(yard, plan, rng, **limits):
    """Replay a maintenance, check each round, and return the hosts that it takes down."""
    down = []
    for each in plan["rounds"]:
        hosts = set(each["hosts"])
        assert 0 < len(hosts) <= plan["options"]["max_down"]
        assert not any({claim["host"], claim["secondary"]} <= hosts for claim in yard.claims)
        yard.replay(each["moves"], rng, **limits)
        for claim in yard.claims:
            assert claim["host"] not in hosts, claim
        down += each["hosts"]
    return down
