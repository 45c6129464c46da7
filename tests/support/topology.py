"""The public topology-vm sequences as a fleet and a trace, and an audit of what a replay did.

It shares no code with the product. RAM is read as GiB, affinity as one rack, anti-affinity as
different hosts, and a fault domain as a partition by rack.
"""

import csv
from collections import Counter, defaultdict

from tests.support import public_data

_GROUPS = {
    "affinity": {"policy": "affinity", "scope": "rack"},
    "anti-affinity": {"policy": "anti-affinity"},
    "fault_domain": {"policy": "partition", "scope": "rack"},
}


def rows(name):
    with open(public_data.find(f"traces/topology-vm/{name}.csv"), newline="") as file:
        return list(csv.DictReader(file))


def hosts(racks):
    """Those of the first racks, each as its name, rack, vCPUs and GiB."""
    listed = rows("hosts")
    kept = list(dict.fromkeys(row["rack"] for row in listed))[:racks]
    return [
        (
            row["host"],
            row["rack"],
            *(int(row[f"numa0_{n}"]) + int(row[f"numa1_{n}"]) for n in sizes),
        )
        for row in listed
        for sizes in [("vcpus", "ram")]
        if row["rack"] in kept
    ]


def fleet_file(listed):
    return {
        "hosts": [
            {"host": name, "racks": [rack], "inventory": {"VCPU": cpus, "MEMORY_MB": gib * 1024}}
            for name, rack, cpus, gib in listed
        ]
    }


def trace(requests):
    for row in requests:
        request = {"resources": {"VCPU": int(row["vcpus"]), "MEMORY_MB": int(row["ram"]) * 1024}}
        if strategy := row["strategy"]:
            request["group"] = {"id": f"{strategy}-{row['group']}", **_GROUPS[strategy]}
        if row["domain"]:
            request["group"]["partition"] = int(row["domain"])
        yield {"select": request}


def violations(listed, requests, results):
    free = {name: [cpus, gib] for name, _, cpus, gib in listed}
    rack_of = {name: rack for name, rack, *_ in listed}
    members, found = defaultdict(list), Counter()

    def allowed(row, names):
        cpus, gib, group = (
            int(row["vcpus"]),
            int(row["ram"]),
            members[row["strategy"], row["group"]],
        )
        names = [name for name in names if free[name][0] >= cpus and free[name][1] >= gib]
        if row["strategy"] == "anti-affinity":
            return set(names) - {host for host, _ in group}
        if row["strategy"] == "affinity" and group:
            return {name for name in names if rack_of[name] == rack_of[group[0][0]]}
        barred = {rack_of[host] for host, domain in group if domain != row["domain"]}
        return {name for name in names if rack_of[name] not in barred}

    for row, result in zip(requests, results, strict=True):
        if "error" in result:
            found["refused with a host"] += bool(allowed(row, free))
            continue
        [host] = (placement["host"] for placement in result["placements"])
        found["rule broken"] += not allowed(row, [host])
        free[host][0] -= int(row["vcpus"])
        free[host][1] -= int(row["ram"])
        if row["strategy"]:
            members[row["strategy"], row["group"]].append((host, row["domain"]))
    return dict(+found)
