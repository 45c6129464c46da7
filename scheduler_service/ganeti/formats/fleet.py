"""Converts a cluster in Ganeti's text format to a fleet file's document."""

import math
from collections import defaultdict
from typing import Any

from scheduler_service.ganeti.formats.text import parse
from scheduler_service.ganeti.hail.records import NO_NODE, Cluster, Instance, Node
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU
from scheduler_service.rules.filters.migration import ACCEPTED_TAGS, OWN_TAGS

_GIB = 1024


def document(text: str) -> dict[str, Any]:
    cluster = parse(text)
    copies: dict[int, list[Instance]] = defaultdict(list)
    for instance in cluster.instances:
        for row in instance.nodes:
            copies[row].append(instance)
    return {"hosts": [_host(cluster, row, copies[row]) for row in range(len(cluster.nodes))]}


def _host(cluster: Cluster, row: int, copies: list[Instance]) -> dict[str, Any]:
    node = cluster.nodes[row]
    group = cluster.groups[node.group]
    primaries = [instance for instance in copies if instance.primary == row]
    # What a node reports as free still includes what its stopped and forthcoming instances need.
    memory_for_instances = node.free_memory + sum(instance.running_memory for instance in primaries)
    disk_for_instances = node.free_disk // _GIB + sum(_disk(i) for i in copies if not i.forthcoming)
    tags = {OWN_TAGS: node.migration_tags, ACCEPTED_TAGS: node.accepted_tags - node.migration_tags}
    return {
        "host": node.name,
        "availability_zone": group.name,
        "racks": sorted(node.locations),
        "forced_down": not node.online,
        "inventory": {
            VCPU: _vcpus(node, group.policy.vcpu_ratio),
            MEMORY_MB: _stock(node.memory, memory_for_instances),
            DISK_GB: _stock(node.disk // _GIB, disk_for_instances),
        },
        "stats": {
            "spindle_capacity": node.spindles * group.policy.spindle_ratio,
            **{key: ",".join(sorted(listed)) for key, listed in tags.items() if listed},
        },
        "instances": [_instance(cluster, instance, group.name) for instance in primaries],
    }


def _stock(total: int, for_instances: int) -> dict[str, int]:
    return {"total": total, "reserved": min(max(total - for_instances, 0), total)}


def _vcpus(node: Node, vcpu_ratio: float) -> dict[str, float]:
    """Return a VCPU inventory whose capacity equals the node's capacity in Ganeti.

    Ganeti subtracts the reserved CPUs after it applies the ratio, but Placement subtracts them
    before. So the ratio is adjusted.
    """
    capacity = int(node.cores * vcpu_ratio) - node.reserved_cpus
    if capacity <= 0:
        return {"total": node.cores, "reserved": node.cores}
    reserved = min(node.reserved_cpus, node.cores - 1)
    ratio = capacity / (node.cores - reserved)
    if int((node.cores - reserved) * ratio) < capacity:
        ratio = math.nextafter(ratio, math.inf)
    return {
        "total": node.cores,
        "reserved": reserved,
        "allocation_ratio": ratio,
        "max_unit": capacity,
    }


def _disk(instance: Instance) -> int:
    return 0 if instance.shared else math.ceil(instance.disk / _GIB)


def _instance(cluster: Cluster, instance: Instance, zone: str) -> dict[str, Any]:
    resources = {VCPU: instance.vcpus, MEMORY_MB: instance.memory, DISK_GB: _disk(instance)}
    entry: dict[str, Any] = {
        "uuid": instance.name,
        "resources": {name: amount for name, amount in resources.items() if amount},
        "movable": instance.auto_balance and (instance.shared or instance.template == "drbd"),
        "request": {"availability_zone": zone},
    }
    if instance.secondary != NO_NODE:
        entry["secondary"] = cluster.nodes[instance.secondary].name
    tags = sorted(instance.exclusions)
    entry["groups"] = [{"id": tag, "policy": "anti-affinity"} for tag in tags]
    return entry
