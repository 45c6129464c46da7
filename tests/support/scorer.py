"""The solver's objective for new, identical instances, worked out apart from the product."""

from collections import Counter

from tests.support.checker import domains, groups_of, stock

DEFAULTS = {"ram": 1, "cpu": 1, "disk": 1, "io_ops": -1}


def scorer(judge):
    """A function from a host for each instance to the sum of their marginal scores."""
    [ask, *_] = (ask for _, ask in judge.wanted)
    count, groups = len(judge.wanted), groups_of(ask).values()
    # Spread can forbid a host at first and allow it later, so it does not bound the counts.
    alone = ask | {"group": None, "groups": [g for g in groups if g["policy"] != "spread"]}

    def takes(host, number):
        return not judge.fault_among([(uuid, alone, host) for uuid, _ in judge.wanted[:number]])

    room = {name: sum(takes(h, n + 1) for n in range(count)) for name, h in judge.hosts.items()}
    room = {name: number for name, number in room.items() if number}
    tables = [_table(judge, ask, room, stem) for stem in [*DEFAULTS, "build_failure"]]
    soft = [_soft_policy(judge, ask, g, room) for g in groups if g["policy"].startswith("soft")]

    def worth(names):
        total = sum(
            t[name][n] for t in tables for name, k in Counter(names).items() for n in range(k)
        )
        return total + sum(policy(names) for policy in soft)

    return worth


def _table(judge, ask, room, stem):
    """For each host, what one weigher gives its first instance, its second, and so on."""

    def raw(host, added):
        claims = [claim for h, claim in judge.claims if h is host]
        if stem == "build_failure":
            return host["stats"]["failed_builds"]
        if stem == "io_ops":
            pending = sum(claim.get("state") == "pending" for claim in claims)
            return host["stats"]["io_workload"] + pending + added
        name = {"ram": "MEMORY_MB", "cpu": "VCPU", "disk": "DISK_GB"}[stem]
        units = stock(host, name)
        whole = (
            units["total"] * units["allocation_ratio"]
            if stem == "cpu"
            else units["total"] - units["reserved"]
        )
        used = sum({claim["uuid"]: claim["resources"].get(name, 0) for claim in claims}.values())
        return max(whole - used - added * ask["resources"].get(name, 0), 0)

    raws = {name: [raw(judge.hosts[name], n) for n in range(most)] for name, most in room.items()}
    values = [value for each in raws.values() for value in each]
    low, high = min(values) if stem == "build_failure" else 0, max(values)
    multiplier = judge.options.get(f"{stem}_weight_multiplier", DEFAULTS.get(stem, -1e6))
    return {
        name: [multiplier * (v - low) / (high - low or 1) for v in each]
        for name, each in raws.items()
    }


def _soft_policy(judge, ask, group, room):
    scope, sign = group["scope"], 1 if group["policy"] == "soft-affinity" else -1
    where = {name: domains(judge.hosts[name], scope) for name in room}
    held = {
        (claim["uuid"], domain)
        for host, claim in judge.claims
        if group["id"] in groups_of(claim) and claim["project_id"] == ask["project_id"]
        for domain in domains(host, scope)
    }
    members = Counter(domain for _, domain in held)
    seats = Counter(domain for name in room for domain in list(where[name]) * room[name])
    most = {domain: members[domain] + min(seats[domain], len(judge.wanted)) - 1 for domain in seats}
    values = [
        sign * sum(level[d] for d in where[name]) for name in room for level in (members, most)
    ]
    low, high = min(values), max(values)

    def worth(names):
        present, total = members.copy(), 0
        for name in names:
            total += (sign * sum(present[domain] for domain in where[name]) - low) / (
                high - low or 1
            )
            present.update(where[name])
        return total

    return worth
