"""The public traces with GPUs and NUMA cells as fleets and requests, and audits of their replays.

This shares no code with the product. An audit returns what it found wrong, and the share of the
GPUs or of the RAM that was allocated at the first refusal and at the end.
"""

import csv
import gzip
import random
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support import public_data, topology

SLOTS = 1000  # A GPU is shared out in thousandths.


class Audit(NamedTuple):
    faults: dict
    first_refusal: float | None
    end: float
    placed: int


def gpu_nodes():
    with open(public_data.find("traces/gpu/nodes.csv"), newline="") as file:
        return list(csv.DictReader(file))


def gpu_tasks(workload, nodes, seed):
    """The paper's experiment: add random tasks until 130% of the GPUs is asked for, and shuffle."""
    with gzip.open(public_data.find(f"traces/gpu/tasks-{workload}.csv.gz"), "rt") as file:
        listed = list(csv.DictReader(file))
    rng, tasks = random.Random(seed), listed.copy()
    short = 1.3 * SLOTS * sum(int(node["gpu"]) for node in nodes) - sum(map(_slots, tasks))
    while short > 0:
        tasks.append(rng.choice(listed))
        short -= _slots(tasks[-1])
    rng.shuffle(tasks)
    return tasks


def _slots(task):
    return int(task["num_gpu"]) * int(task["gpu_milli"])


def _amounts(row):
    """A VCPU stands for a thousandth of a CPU."""
    amounts = {"VCPU": int(row["cpu_milli"]), "MEMORY_MB": int(row["memory_mib"])}
    return {name: amount for name, amount in amounts.items() if amount}


def gpu_fleet(nodes):
    def devices(node):
        like = {"type": "GPU", "model": node["model"], "slots": SLOTS}
        return [{"address": f"gpu{n}", **like} for n in range(int(node["gpu"]))]

    return {
        "hosts": [{"host": n["sn"], "inventory": _amounts(n), "devices": devices(n)} for n in nodes]
    }


def gpu_trace(tasks):
    for task in tasks:
        request = {"resources": _amounts(task)}
        if _slots(task):
            wanted = {"type": "GPU", "count": int(task["num_gpu"]), "slots": int(task["gpu_milli"])}
            models = {"models": task["gpu_spec"].split("|")} if task["gpu_spec"] else {}
            request["devices"] = [wanted | models]
        yield {"select": request}


def gpu_audit(nodes, tasks, results):
    free = {node["sn"]: _amounts(node) for node in nodes}
    gpus = {node["sn"]: {f"gpu{n}": SLOTS for n in range(int(node["gpu"]))} for node in nodes}
    models = {node["sn"]: node["model"] for node in nodes}
    total, given, first = SLOTS * sum(map(len, gpus.values())), 0, None
    faults, hopeless = Counter(), set()  # Nothing leaves, so a size with no host never gets one.

    def has_room(name, amounts, count, share, spec):
        return (
            all(free[name][kind] >= amount for kind, amount in amounts)
            and (not (count and spec) or models[name] in spec.split("|"))
            and sum(left >= share for left in gpus[name].values()) >= count
        )

    for task, result in zip(tasks, results, strict=True):
        share = int(task["gpu_milli"])
        count = int(task["num_gpu"]) if share else 0
        size = (tuple(_amounts(task).items()), count, share, task["gpu_spec"])
        if "error" in result:
            first = given / total if first is None else first
            if size not in hopeless and any(has_room(name, *size) for name in free):
                faults["refused with a host"] += 1
            else:
                hopeless.add(size)
            continue
        [placement] = result["placements"]
        name, taken = placement["host"], placement.get("assignment", {}).get("devices", [])
        faults["no room on the host"] += not has_room(name, *size)
        asked = len({each["address"] for each in taken if each["slots"] == share})
        faults["not the GPUs asked for"] += not asked == len(taken) == count
        for kind, amount in size[0]:
            free[name][kind] -= amount
        for each in taken:
            gpus[name][each["address"]] -= each["slots"]
            faults["slot given twice"] += gpus[name][each["address"]] < 0
            given += each["slots"]
    return Audit(dict(+faults), first, given / total, sum("error" not in r for r in results))


def numa_hosts(racks):
    """Return the rack of each host in the first racks, and the vCPUs and GiB of its cells."""
    kept = {name for name, *_ in topology.hosts(racks)}
    return {
        row["host"]: (
            row["rack"],
            [(int(row[f"numa{n}_vcpus"]), int(row[f"numa{n}_ram"])) for n in (0, 1)],
        )
        for row in topology.rows("hosts")
        if row["host"] in kept
    }


def numa_fleet(hosts):
    def entry(name, rack, cells):
        cpus, gib = map(sum, zip(*cells, strict=True))
        firsts = (0, cells[0][0])
        numa = [
            {"id": n, "memory_mb": ram * 1024, "shared_cpus": f"{first}-{first + vcpus - 1}"}
            for n, (first, (vcpus, ram)) in enumerate(zip(firsts, cells, strict=True))
            if vcpus
        ]
        inventory = {"VCPU": cpus, "MEMORY_MB": gib * 1024}
        return {"host": name, "racks": [rack], "inventory": inventory, "numa": numa}

    return {"hosts": [entry(name, *host) for name, host in hosts.items()]}


def numa_requests(sequence, with_groups):
    rows = topology.rows(f"requests-{sequence}")
    return rows if with_groups else [r | {"strategy": "", "group": "", "domain": ""} for r in rows]


def numa_trace(requests):
    for row, line in zip(requests, topology.trace(requests), strict=True):
        yield {"select": line["select"] | {"extra_specs": {"hw:numa_nodes": row["numa"]}}}


def numa_audit(hosts, requests, results):
    free = {name: list(map(list, cells)) for name, (_, cells) in hosts.items()}
    total, given, first = sum(gib for cells in free.values() for _, gib in cells), 0, None
    members, faults = defaultdict(list), Counter()

    def allowed(row, names, count, cpus, gib):
        group = members[row["strategy"], row["group"]]
        if row["strategy"] == "anti-affinity":
            names = set(names) - {host for host, _ in group}
        elif row["strategy"] == "affinity" and group:
            names = [name for name in names if hosts[name][0] == hosts[group[0][0]][0]]
        elif barred := {hosts[host][0] for host, domain in group if domain != row["domain"]}:
            names = [name for name in names if hosts[name][0] not in barred]
        return any(sum(c >= cpus and m >= gib for c, m in free[name]) >= count for name in names)

    for row, result in zip(requests, results, strict=True):
        count = int(row["numa"])
        cpus, gib = int(row["vcpus"]) // count, int(row["ram"]) // count
        if "error" in result:
            first = given / total if first is None else first
            faults["refused with a host"] += allowed(row, free, count, cpus, gib)
            continue
        [placement] = result["placements"]
        name, cells = placement["host"], placement["assignment"]["cells"]
        faults["rule broken"] += not allowed(row, [name], count, cpus, gib)
        asked = {
            c["id"] for c in cells if (c["shared_vcpus"], c["memory_mb"]) == (cpus, gib * 1024)
        }
        faults["not the cells asked for"] += not len(asked) == len(cells) == count
        for left in (free[name][cell["id"]] for cell in cells):
            left[:] = left[0] - cpus, left[1] - gib
            faults["CPU or memory given twice"] += min(left) < 0
            given += gib
        if row["strategy"]:
            members[row["strategy"], row["group"]].append((name, row["domain"]))
    return Audit(dict(+faults), first, given / total, sum("error" not in r for r in results))
