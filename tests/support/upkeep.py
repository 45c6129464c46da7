"""Fleets and judges for maintenance, consolidate and make-room. Shares no code with the product."""

import math
import random
from collections import Counter

from tests.support.plans import Yard
from tests.support.properties import chance

APART = {"id": "apart", "policy": "anti-affinity"}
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
        place["traits"] = []
        hosts.append({"host": name, "inventory": size(cpus, gib), **place, "instances": instances})
    return {"hosts": hosts}


def fragmented_fleet(count, seed, lost):
    """Return hosts that were filled to the brim, and then lost this share of their instances."""
    fleet, rng = filled_fleet(count, 2, seed), random.Random(seed)
    for host in fleet["hosts"]:
        host["instances"] = [each for each in host["instances"] if rng.random() >= lost]
    return fleet


def replay_rounds(yard, plan, rng, **limits):
    """Replay a maintenance, check each round, and return the hosts that it takes down."""
    down = []
    for each in plan["rounds"]:
        hosts = set(each["hosts"])
        assert 0 < len(hosts) <= plan["options"]["max_down"]
        assert not any({claim["host"], claim["secondary"]} <= hosts for claim in yard.claims)
        assert hosts.isdisjoint(move["to"] for move in each["moves"])
        yard.replay(each["moves"], rng, **limits)
        for claim in yard.claims:
            assert claim["host"] not in hosts, claim
        down += each["hosts"]
    return down


def small_fleet(rng, hosts):
    """Return a few tightly packed hosts, with some traits, an anti-affinity group and fixtures."""
    yard = Yard(
        {
            "hosts": [
                {
                    "host": f"h{number}",
                    "availability_zone": "z0",
                    "traits": ["CUSTOM_SSD"] * chance(rng, 0.7),
                    "inventory": {"VCPU": rng.choice([8, 12]), "MEMORY_MB": rng.choice([10, 12])},
                }
                for number in range(hosts)
            ]
        }
    )
    for number in range(2 * hosts):
        claim = {
            "uuid": f"vm{number}",
            "host": f"h{number if number < hosts else rng.randrange(hosts)}",
            "secondary": None,
            "resources": {"VCPU": rng.randint(1, 4), "MEMORY_MB": rng.randint(1, 6)},
            "request": {"required_traits": ["CUSTOM_SSD"] * chance(rng, 0.15)},
            "groups": [APART] * chance(rng, 0.2),
            "movable": not chance(rng, 0.07),
        }
        yard.claims.append(claim)
        if yard.faults():
            yard.claims.pop()
    return yard.fleet()


def reachable(fleet, most_moves, may_use=lambda host: True):
    """Yield the fewest valid moves that reach each arrangement, with a yard in that arrangement."""
    yard = Yard(fleet)
    targets = [name for name in yard.hosts if may_use(name)]
    level = [tuple(claim["host"] for claim in yard.claims)]
    seen = set(level)
    for moves in range(most_moves + 1):
        valid = []
        for places in level:
            for claim, name in zip(yard.claims, places, strict=True):
                claim["host"] = name
            if not yard.faults():
                valid.append(places)
                yield moves, yard
        following = {
            (*places[:number], name, *places[number + 1 :])
            for places in valid
            for number, claim in enumerate(yard.claims)
            if claim["movable"]
            for name in targets
        }
        level = sorted(following - seen)
        seen |= following


def slots(yard, request):
    """Count how many instances of a size fit. A request may join the anti-affinity group."""
    free = {name: dict(host["inventory"]) for name, host in yard.hosts.items()}
    most = dict.fromkeys(free, 1 if request.get("groups") else math.inf)
    for claim in yard.claims:
        for kind, amount in claim["resources"].items():
            free[claim["host"]][kind] -= amount
        if request.get("groups") and claim["groups"]:
            most[claim["host"]] = 0
    sizes = request["resources"].items()
    return sum(min(most[name], *(own[k] // n for k, n in sizes)) for name, own in free.items())


def in_use(yard):
    return {name for claim in yard.claims for name in (claim["host"], claim["secondary"]) if name}
