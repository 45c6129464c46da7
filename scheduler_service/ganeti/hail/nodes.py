"""Holds the nodes as NumPy columns, and works out how adding or removing an instance changes them.

Every function here broadcasts. Given all the nodes, it answers for each node as if only that node
had changed.
"""

from typing import Any, NamedTuple

import numpy as np

from scheduler_service.ganeti.hail.records import Instance
from scheduler_service.planning.by_ganeti.score import PLANNED, Components


class Use(NamedTuple):
    """The figures of each node that change when an instance is added or removed."""

    free_memory: Any
    free_disk: Any
    free_spindles: Any  # This matters only under exclusive storage.
    spindle_use: Any  # This matters only without exclusive storage.
    vcpus: Any


class Nodes(NamedTuple):
    """The nodes' figures. Each field is an array with one entry for each node."""

    online: Any
    memory: Any
    disk: Any
    cores: Any
    speed: Any
    spindles: Any
    exclusive: Any
    spindle_limit: Any
    vcpu_ratio: Any
    now: Use
    planned: Use  # The use once stopped instances have started and forthcoming ones exist.
    primaries: Any  # The number of instances whose primary this is.
    copies: Any  # The number of instances whose primary or secondary this is.
    reserve: Any  # The memory that the node must keep free to pass N+1.
    fails_n1: Any


def take(columns: Any, rows: Any) -> Any:
    """Return some rows of ``Nodes``. If ``rows`` is an array, the result is a copy."""
    return columns._make([take(c, rows) if isinstance(c, Use) else c[rows] for c in columns])


def put(columns: Any, row: int, values: Any) -> None:
    """Overwrite one row of ``Nodes`` in place."""
    for column, value in zip(columns, values, strict=True):
        if isinstance(column, Use):
            put(column, row, value)
        else:
            column[row] = value


def with_primary(nodes: Nodes, instance: Instance, count: int = 1) -> Nodes:
    """Return each node as it would be as the instance's primary. A ``count`` of -1 removes it."""

    def running(use: Use, memory: int) -> Use:
        return _with_disks(nodes, use, instance, count)._replace(
            free_memory=use.free_memory - count * memory,
            vcpus=use.vcpus + count * instance.counted_vcpus,
        )

    planned = running(nodes.planned, instance.memory)
    if instance.forthcoming:
        return nodes._replace(planned=planned)
    now = running(nodes.now, instance.running_memory)
    return nodes._replace(
        now=now,
        planned=planned,
        primaries=nodes.primaries + count,
        copies=nodes.copies + count,
        fails_n1=now.free_memory <= nodes.reserve,
    )


def with_secondary(nodes: Nodes, instance: Instance, reserve: Any, count: int = 1) -> Nodes:
    """Return each node as it would be as the instance's secondary. A ``count`` of -1 removes it.

    ``reserve`` is the memory that the node must keep free afterwards.
    """
    planned = _with_disks(nodes, nodes.planned, instance, count)
    if instance.forthcoming:
        return nodes._replace(planned=planned)
    return nodes._replace(
        now=_with_disks(nodes, nodes.now, instance, count),
        planned=planned,
        copies=nodes.copies + count,
        reserve=reserve,
        fails_n1=nodes.now.free_memory <= reserve,
    )


def _with_disks(nodes: Nodes, use: Use, instance: Instance, count: int) -> Use:
    if instance.spindles is not None:
        use = use._replace(free_spindles=use.free_spindles - count * instance.spindles)
    elif count > 0:  # Its need of spindles is unknown, so treat the node as overfull.
        use = use._replace(free_spindles=np.full_like(use.free_spindles, -1))
    if not instance.uses_disk:
        return use
    return use._replace(
        free_disk=use.free_disk - count * instance.disk,
        spindle_use=use.spindle_use + count * instance.spindle_use * ~nodes.exclusive,
    )


def share(part: Any, whole: Any, of_nothing: float = 0.0) -> Any:
    """Return ``part / whole``, or ``of_nothing`` where the whole is zero."""
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), of_nothing)


def secondary_components(nodes: Nodes) -> Components:
    """Return the components of the cluster score that change when a node becomes a secondary."""
    found = {
        "reserve": nodes.reserve * share(nodes.online, nodes.memory),
        "copies": nodes.copies,
        "at_risk": nodes.fails_n1 * (nodes.copies * nodes.online),
        "offline_copies": nodes.copies * ~nodes.online,
    }
    storage = np.where(nodes.exclusive, nodes.spindles, nodes.disk)
    for prefix, use in (("", nodes.now), (PLANNED, nodes.planned)):
        free_storage = np.where(nodes.exclusive, use.free_spindles, use.free_disk)
        found[prefix + "free_disk"] = share(free_storage, storage, of_nothing=1.0)
        found[prefix + "spindles"] = share(use.spindle_use, nodes.spindle_limit)
    return found


def score_components(nodes: Nodes) -> Components:
    """Return each node's components of the cluster score, except those that come from tags."""
    found = {
        **secondary_components(nodes),
        "primaries": nodes.primaries,
        "offline_primaries": nodes.primaries * ~nodes.online,
    }
    for prefix, use in (("", nodes.now), (PLANNED, nodes.planned)):
        found[prefix + "free_memory"] = share(use.free_memory, nodes.memory)
        found[prefix + "cpu"] = share(use.vcpus, nodes.cores) / nodes.speed
    return found
